//! Exports of a source table as files: what they hold decides how they are read, never their names.

mod parquet;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use snowsink_decode::export::{CsvExport, CsvFormat, Destination, ExportBatch, ExportOptions, ExportRows};
use snowsink_decode::{Key, meta};
use snowsink_tables::{Ddl, DdlError};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use self::parquet::Parquet;
use snowsink_engine::file::{copy_if_piped, text};
use snowsink_engine::settings::Route;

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

/// The batches of one reading.
pub struct Batches<'a> {
    export: &'a Export,
    rows: Box<dyn ExportRows + 'a>,
}

/// What Snowflake knows of the table. Changes nothing.
pub async fn destination(ddl: &Ddl, route: &Route) -> Result<Destination, DdlError> {
    let columns = ddl.observe(&route.spec).await?.unwrap_or_default();
    let key = match ddl.latest(&route.spec).await? {
        None => Key::Unknown,
        Some(latest) if latest.key == [meta::HASH] => Key::Hash,
        Some(latest) => Key::Columns(latest.key),
    };
    Ok(Destination { options: route.decode.clone(), columns, key, began_ms: None })
}

fn state_of(path: &Path) -> io::Result<(u64, Option<SystemTime>)> {
    let metadata = std::fs::metadata(path)?;
    Ok((metadata.len(), metadata.modified().ok()))
}

fn open_text(path: &Path) -> Result<text::Text, String> {
    text::open(path).map_err(|error| error.to_string())
}

impl Export {
    /// `-` is standard input. A CSV file is read through once.
    pub fn open(name: &Path, destination: &Destination, options: &ExportOptions) -> Result<Self, String> {
        let failed = |error: io::Error| format!("cannot read {}: {error}", name.display());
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
            _ => CsvFormat::survey(|| open_text(path), destination, options)
                .map(|csv| Format::Csv(Box::new(csv))),
        };
        let format = format.map_err(|why| format!("{}: {why}", name.display()))?;
        Ok(Self { name: name.into(), copy, state, format, options: options.clone() })
    }

    fn path(&self) -> &Path {
        self.copy.as_ref().map_or(&self.name, NamedTempFile::path)
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> String {
        format!("{}: {problem}", self.name.display())
    }

    /// A stored format, since a channel is named after it: XXH3-128 of the file's bytes, in hex.
    pub fn fingerprint(&self) -> Result<String, String> {
        let mut file = File::open(self.path()).map_err(|error| self.error(error))?;
        let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; 1 << 17]);
        loop {
            match file.read(&mut buffer).map_err(|error| self.error(error))? {
                0 => return Ok(format!("{:032x}", hasher.digest128())),
                len => hasher.update(&buffer[..len]),
            }
        }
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

    pub fn read(&self, first_row: u64, destination: &Destination) -> Result<Batches<'_>, String> {
        let rows = match &self.format {
            Format::Parquet(parquet) => parquet.read(self.path(), first_row, destination, &self.options),
            Format::Csv(csv) => open_text(self.path())
                .and_then(|input| CsvExport::new(input, csv, first_row, destination, &self.options))
                .map(|rows| Box::new(rows) as Box<dyn ExportRows>),
        };
        Ok(Batches { export: self, rows: rows.map_err(|why| self.error(why))? })
    }
}

impl Batches<'_> {
    pub fn next(&mut self, bytes: usize) -> Result<Option<ExportBatch>, String> {
        let batch = self.rows.next_batch(bytes);
        if state_of(self.export.path()).ok() != Some(self.export.state) {
            return Err(self
                .export
                .error("the file changed while it was read; wait until the export has ended"));
        }
        batch.map_err(|why| self.export.error(why))
    }
}
