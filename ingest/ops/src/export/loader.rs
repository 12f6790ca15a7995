//! Hands an export's rows to the decoder, and skips those that `--lenient` allows.

use snowsink_decode::rows::{Kind, RowDecoder};
use snowsink_decode::{Batch, DecodeError};

use super::cell::Cell;
use super::error::{Problem, advice, shown};
use super::options::Destination;

/// The `__PARTITION` of an export's rows. Their `__OFFSET` counts the file's rows from 0.
const PARTITION: i32 = -1;
const MAX_REPORTED_ROWS: u64 = 20;

/// Pushes a file's next rows to the loader. False at the end. An error names the place and the fix.
pub(super) type ReadMore<'a> = Box<dyn FnMut(&mut Loader) -> Result<bool, Problem> + Send + 'a>;

pub(crate) struct ExportBatch {
    pub batch: Batch,
    /// The number of the first row that is still unread.
    pub next_row: u64,
    /// Rows that could not be loaded, under `--lenient`.
    pub skipped: u64,
    /// From a database: each row's key, with a space after it.
    pub keys: String,
}

/// Takes a batch, and says whether to go on.
pub(crate) type Emit<'a> = dyn FnMut(ExportBatch) -> bool + 'a;

/// Where reading goes on.
#[derive(Default)]
pub(crate) struct Place {
    pub row: u64,
    pub bookmark: Option<String>,
}

/// A column of the file that is loaded.
pub(super) struct Loaded {
    pub place: usize,
    pub name: String,
    /// Its type in the table.
    pub kind: Kind,
    pub is_undecoded: bool,
}

pub(crate) struct Loader {
    decoder: RowDecoder,
    lenient: bool,
    pub next_row: u64,
    batch_start: u64,
    skipped: u64,
    reported: u64,
    warnings: Vec<String>,
}

impl Loader {
    /// `fields` are the names and types of the columns that are loaded.
    pub fn new(
        destination: &Destination,
        fields: &[(String, Kind)],
        lenient: bool,
        first_row: u64,
    ) -> Result<Self, Problem> {
        let Destination { options, columns, key, began_ms, is_whole_copy } = destination;
        let mut decoder = RowDecoder::new(options, columns, key, fields, PARTITION, *began_ms)?;
        if *is_whole_copy {
            decoder.mark_as_whole_copy();
        }
        Ok(Self {
            decoder,
            lenient,
            next_row: first_row,
            batch_start: first_row,
            skipped: 0,
            reported: 0,
            warnings: Vec::new(),
        })
    }

    /// `cells` has an entry for each field.
    pub fn push(&mut self, cells: &[Cell<'_>], place: impl Fn() -> String) -> Result<(), Problem> {
        let pushed = self.decoder.push(self.next_row as i64, cells.iter().map(Cell::value));
        self.next_row += 1;
        match pushed {
            Ok(()) => Ok(()),
            Err(DecodeError::BadRecord(why)) => self.refuse(format!("{}: {why}", place())),
            Err(error) => Err(Problem(format!("{}: {error}", place()))),
        }
    }

    /// Skips a row or fails. The row has been counted already.
    #[cold]
    pub fn refuse(&mut self, problem: String) -> Result<(), Problem> {
        if !self.lenient {
            return Err(Problem(format!("{problem}. Correct the export, or skip such rows with --lenient")));
        }
        self.skipped += 1;
        self.reported += 1;
        if self.reported <= MAX_REPORTED_ROWS {
            self.warnings.push(format!("skipped {problem}"));
        }
        Ok(())
    }

    /// Rescues a value that cannot be read, or fails. `place` names its row.
    #[cold]
    pub(super) fn rescue(
        &self,
        place: &str,
        column: &Loaded,
        text: &str,
        why: Problem,
    ) -> Result<Cell<'static>, Problem> {
        let Loaded { name, kind, is_undecoded, .. } = column;
        if self.lenient {
            return Ok(Cell::unfit(kind, text));
        }
        Err(Problem(format!(
            "{place}, column `{name}`: {} {why}. {}",
            shown(text),
            advice(name, *is_undecoded)
        )))
    }

    /// About `bytes` of changelog rows. Skipped and filtered rows can leave a batch empty.
    pub(super) fn next_batch(
        &mut self,
        read: &mut ReadMore<'_>,
        bytes: usize,
    ) -> Result<Option<ExportBatch>, Problem> {
        while self.bytes() < bytes && read(self)? {}
        Ok(self.finish())
    }

    pub fn bytes(&self) -> usize {
        self.decoder.bytes()
    }

    /// `None` if no row has been read since the last batch.
    pub fn finish(&mut self) -> Option<ExportBatch> {
        if std::mem::replace(&mut self.batch_start, self.next_row) == self.next_row {
            return None;
        }
        let mut batch = self.decoder.finish();
        batch.warnings.append(&mut self.warnings);
        Some(ExportBatch {
            batch,
            next_row: self.next_row,
            skipped: std::mem::take(&mut self.skipped),
            keys: String::new(),
        })
    }
}
