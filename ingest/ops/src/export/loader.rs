//! Hands an export's rows to the decoder, and skips those that `--lenient` allows.

use snowsink_decode::rows::{Kind, RowDecoder};
use snowsink_decode::{Batch, DecodeError};

use super::cell::{Arena, Cell};
use super::error::Problem;
use super::options::Destination;

/// The `__PARTITION` of an export's rows. Their `__OFFSET` counts the file's rows from 0.
pub const PARTITION: i32 = -1;
const MAX_REPORTED_ROWS: u64 = 20;

/// An export's rows, in the order of the file.
pub(super) trait ExportRows: Send {
    /// About `bytes` of changelog rows. Skipped and filtered rows can leave a batch empty.
    /// An error names the place and the fix.
    fn next_batch(&mut self, bytes: usize) -> Result<Option<ExportBatch>, Problem>;
}

pub struct ExportBatch {
    pub batch: Batch,
    /// The number of the first row that is still unread.
    pub next_row: u64,
    /// Rows that could not be loaded, under [`ExportOptions::lenient`].
    pub skipped: u64,
}

pub(super) struct Loader {
    pub decoder: RowDecoder,
    pub lenient: bool,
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
        let Destination { options, columns, key, began_ms } = destination;
        Ok(Self {
            decoder: RowDecoder::new(options, columns, key, fields, PARTITION, *began_ms)?,
            lenient,
            next_row: first_row,
            batch_start: first_row,
            skipped: 0,
            reported: 0,
            warnings: Vec::new(),
        })
    }

    /// `cells` has an entry for each field.
    pub fn push(
        &mut self,
        cells: &[Cell<'_>],
        arena: &Arena,
        place: impl Fn() -> String,
    ) -> Result<(), Problem> {
        let pushed = self.decoder.push(self.next_row as i64, cells.iter().map(|cell| cell.value(arena)));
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

    pub fn finish(&mut self) -> Option<ExportBatch> {
        if std::mem::replace(&mut self.batch_start, self.next_row) == self.next_row {
            return None;
        }
        let mut batch = self.decoder.finish();
        batch.warnings.append(&mut self.warnings);
        Some(ExportBatch { batch, next_row: self.next_row, skipped: std::mem::take(&mut self.skipped) })
    }
}
