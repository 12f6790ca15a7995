//! Reads exports of a source table, in CSV or Parquet. A file's content decides its format, not its name.
//!
//! An export spells its values as its writer liked. The changelog's columns say what each one means, so that a
//! row gets the columns and the `__HASH` that the stream would give it.

mod arrow;
mod cell;
mod csv;
mod error;
mod headings;
mod loader;
mod options;
mod parquet;
mod spelling;
mod times;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use snowsink_decode::{Key, meta};
use snowsink_engine::Route;
use snowsink_engine::file::{copy_if_piped, text};
use snowsink_tables::Ddl;
use tempfile::NamedTempFile;
use twox_hash::XxHash3_128;

pub(crate) use self::cell::Cell;
use self::csv::CsvFormat;
use self::error::Problem;
pub(crate) use self::loader::{Emit, ExportBatch, Loader, Place};
pub use self::options::{Destination, ExportOptions};
use self::parquet::Parquet;
use crate::error::{Error, Result};

pub struct Export {
    pub name: PathBuf,
    copy: Option<NamedTempFile>,
    state: (u64, Option<SystemTime>),
    format: Format,
    options: ExportOptions,
}

enum Format {
    Parquet(Parquet),
    Csv(Box<CsvFormat>),
}

/// What Snowflake knows of the table. Changes nothing.
pub async fn destination(ddl: &Ddl, route: &Route) -> Result<Destination> {
    let columns = ddl.observe(&route.spec).await?.unwrap_or_default();
    let key = match ddl.latest(&route.spec).await? {
        None => Key::Unknown,
        Some(latest) if latest.key == [meta::HASH] => Key::Hash,
        Some(latest) => Key::Columns(latest.key),
    };
    Ok(Destination { options: route.decode.clone(), columns, key, ..Destination::default() })
}

fn state_of(path: &Path) -> io::Result<(u64, Option<SystemTime>)> {
    let metadata = std::fs::metadata(path)?;
    Ok((metadata.len(), metadata.modified().ok()))
}

impl Export {
    /// `-` is standard input. A CSV file is read through once.
    pub fn open(name: &Path, destination: &Destination, options: &ExportOptions) -> Result<Self> {
        let failed = |error: io::Error| Error::Input(format!("cannot read {}: {error}", name.display()));
        let copy = copy_if_piped(name).map_err(failed)?;
        let path = copy.as_ref().map_or(name, NamedTempFile::path);
        let state = state_of(path).map_err(failed)?;
        let mut start = Vec::new();
        File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).map_err(failed)?;
        let format = match start.as_slice() {
            b"PAR1" => Parquet::open(path).map(Format::Parquet),
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => {
                Err("this is a workbook or an archive; save the table as CSV".into())
            }
            _ => CsvFormat::survey(|| text::open(path), destination, options)
                .map(|csv| Format::Csv(Box::new(csv))),
        };
        let format = format.map_err(|problem| problem.in_file(name))?;
        Ok(Self { name: name.into(), copy, state, format, options: options.clone() })
    }

    fn path(&self) -> &Path {
        self.copy.as_ref().map_or(&self.name, NamedTempFile::path)
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Problem(problem.to_string()).in_file(&self.name)
    }

    /// A stored format, since a channel is named after it: XXH3-128 of the file's bytes, in hex.
    pub fn fingerprint(&self) -> Result<String> {
        let failed = |error: io::Error| self.error(error);
        let mut file = File::open(self.path()).map_err(failed)?;
        let (mut hasher, mut buffer) = (XxHash3_128::new(), vec![0; 1 << 17]);
        loop {
            match file.read(&mut buffer).map_err(failed)? {
                0 => return Ok(format!("{:032x}", hasher.finish_128())),
                len => hasher.write(&buffer[..len]),
            }
        }
    }

    /// When the file was made and when it was last written. `None` for a pipe.
    pub fn written_ms(&self) -> Option<[i64; 2]> {
        let metadata = std::fs::metadata(&self.name).ok().filter(|_| self.copy.is_none())?;
        let ms = |time| Some(jiff::Timestamp::try_from(time).ok()?.as_millisecond());
        let last = metadata.modified().ok()?;
        Some([ms(metadata.created().map_or(last, |created| created.min(last)))?, ms(last)?])
    }

    pub fn rows(&self) -> u64 {
        match &self.format {
            Format::Parquet(parquet) => parquet.rows(),
            Format::Csv(csv) => csv.rows,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.format, Format::Csv(_))
    }

    pub fn warnings(&self) -> &[String] {
        if let Format::Csv(csv) = &self.format { csv.warnings() } else { &[] }
    }

    /// The rows from `first_row` on, in batches of about `bytes`.
    pub fn read(
        &self,
        first_row: u64,
        destination: &Destination,
        bytes: usize,
    ) -> Result<impl Iterator<Item = Result<ExportBatch>> + Send + use<'_>> {
        let open = || match &self.format {
            Format::Parquet(parquet) => parquet.read(self.path(), first_row, destination, &self.options),
            Format::Csv(csv) => csv.read(text::open(self.path())?, first_row, destination, &self.options),
        };
        let (mut loader, mut read_more) = open().map_err(|problem| self.error(problem))?;
        Ok(std::iter::from_fn(move || {
            let batch = loader.next_batch(&mut read_more, bytes);
            if state_of(self.path()).ok() != Some(self.state) {
                return Some(Err(
                    self.error("the file changed while it was read; wait until the export has ended")
                ));
            }
            batch.map_err(|problem| self.error(problem)).transpose()
        }))
    }
}
