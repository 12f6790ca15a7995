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
use snowsink_tables::{Ddl, DdlError};
use tempfile::NamedTempFile;
use twox_hash::XxHash3_128;

use self::csv::{CsvExport, CsvFormat};
use self::error::Problem;
use self::loader::ExportRows;
use self::parquet::Parquet;

pub use self::error::ExportError;
pub use self::loader::{ExportBatch, PARTITION};
pub use self::options::{DateOrder, DecimalMark, Destination, ExportOptions};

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

impl Export {
    /// `-` is standard input. A CSV file is read through once.
    pub fn open(
        name: &Path,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<Self, ExportError> {
        let failed = |error: io::Error| ExportError::Open { file: name.into(), error };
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

    pub fn error(&self, problem: impl ToString) -> ExportError {
        Problem(problem.to_string()).in_file(&self.name)
    }

    /// A stored format, since a channel is named after it: XXH3-128 of the file's bytes, in hex.
    pub fn fingerprint(&self) -> Result<String, ExportError> {
        let failed = |error| Problem::from(error).in_file(&self.name);
        let mut file = File::open(self.path()).map_err(failed)?;
        let (mut hasher, mut buffer) = (XxHash3_128::new(), vec![0; 1 << 17]);
        loop {
            match file.read(&mut buffer).map_err(failed)? {
                0 => return Ok(format!("{:032x}", hasher.finish_128())),
                len => hasher.write(&buffer[..len]),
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

    pub fn read(&self, first_row: u64, destination: &Destination) -> Result<Batches<'_>, ExportError> {
        let rows = match &self.format {
            Format::Parquet(parquet) => parquet.read(self.path(), first_row, destination, &self.options),
            Format::Csv(csv) => text::open(self.path())
                .map_err(Problem::from)
                .and_then(|input| CsvExport::new(input, csv, first_row, destination, &self.options))
                .map(|rows| Box::new(rows) as Box<dyn ExportRows>),
        };
        Ok(Batches { export: self, rows: rows.map_err(|problem| problem.in_file(&self.name))? })
    }
}

impl Batches<'_> {
    pub fn next(&mut self, bytes: usize) -> Result<Option<ExportBatch>, ExportError> {
        let batch = self.rows.next_batch(bytes);
        if state_of(self.export.path()).ok() != Some(self.export.state) {
            return Err(ExportError::Changed { file: self.export.name.clone() });
        }
        batch.map_err(|problem| problem.in_file(&self.export.name))
    }
}
