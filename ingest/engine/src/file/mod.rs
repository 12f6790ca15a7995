//! Files that the user names: dumps and exports.

pub mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tempfile::NamedTempFile;

/// A pipe can be read only once, so it is copied. `-` is standard input.
pub fn copy_if_piped(path: &Path) -> io::Result<Option<NamedTempFile>> {
    let mut input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if std::fs::metadata(path)?.is_file() => return Ok(None),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut input, &mut copy)?;
    Ok(Some(copy))
}
