//! The front end for exports of a source table: Parquet, as Arrow batches, and CSV.
//!
//! An export spells its values as its writer liked. The changelog's columns say what each one means,
//! so that a row gets the columns and the `__HASH` that the stream would give it.

mod arrow;
mod cell;
mod csv;
mod fields;
mod spelling;
mod times;

use std::sync::Arc;

pub use self::arrow::ArrowExport;
use self::cell::{Arena, Cell};
pub use self::csv::{CsvExport, CsvFormat};
use crate::mapping::{Rules, same_name};
use crate::table::{Fact, Facts, Message, Table};
use crate::value::{Field, Layout, RecordKey, Value, recycle};
use crate::{Batch, Column, DecodeError, DecodeOptions, Key, Origin, Record, meta};

/// The `__PARTITION` of an export's rows. Their `__OFFSET` counts the file's rows from 0.
pub const PARTITION: i32 = -1;
const MAX_REPORTED_ROWS: u64 = 20;

/// The table that an export is read for.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    pub options: Arc<DecodeOptions>,
    /// The changelog's source columns.
    pub columns: Vec<Column>,
    pub key: Key,
    /// When the load began: the rows' `__POPSINK_TS_MS`.
    pub began_ms: Option<i64>,
}

/// What the user says where a file cannot tell.
#[derive(Debug, Clone, Default)]
pub struct ExportOptions {
    pub delimiter: Option<u8>,
    /// The one spelling of NULL.
    pub null: Option<String>,
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// For instants that are written without an offset.
    pub time_zone: Option<jiff::tz::TimeZone>,
    /// Rescue the values that cannot be read, and skip the rows that cannot be loaded.
    pub lenient: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum DecimalMark {
    #[default]
    Point,
    Comma,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// An export's rows, in the order of the file.
pub trait ExportRows: Send {
    /// About `bytes` of changelog rows. Skipped and filtered rows can leave a batch empty.
    /// An error names the place and the fix.
    fn next_batch(&mut self, bytes: usize) -> Result<Option<ExportBatch>, String>;
}

pub struct ExportBatch {
    pub batch: Batch,
    /// The number of the first row that is still unread.
    pub next_row: u64,
    /// Rows that could not be loaded, under [`ExportOptions::lenient`].
    pub skipped: u64,
}

/// Hands an export's rows to the table.
struct Loader {
    table: Table,
    layout: Layout,
    /// For each of the export's columns. `None` for one that holds nothing to load.
    fields: Vec<Option<Field>>,
    member: Option<usize>,
    key_fields: Vec<usize>,
    began_ms: Option<i64>,
    lenient: bool,
    spare: Vec<Value<'static>>,
    next_row: u64,
    batch_start: u64,
    skipped: u64,
    reported: u64,
    warnings: Vec<String>,
}

impl Loader {
    fn new(
        destination: &Destination,
        fields: Vec<Option<Field>>,
        lenient: bool,
        first_row: u64,
    ) -> Result<Self, String> {
        let named: Vec<Field> = fields.iter().flatten().cloned().collect();
        let member = named.iter().position(|field| same_name(&field.name, meta::MEMBER));
        let mut options = DecodeOptions::clone(&destination.options);
        options.exclude.extend(member.map(|_| meta::MEMBER.to_owned()));
        if options.member_in_key && member.is_none() {
            return Err(format!(
                "the table's key includes the member, so the export needs a column {}",
                meta::MEMBER
            ));
        }
        if let (false, Key::Columns(key)) =
            (Rules::new(destination.options.clone())?.has_key(), &destination.key)
        {
            let columns = destination.columns.iter().filter(|column| key.contains(&column.name));
            options.key = columns.map(|column| column.source_name.clone()).collect();
        }
        let is_derived = |name: &str| options.columns.iter().any(|(column, _)| same_name(column, name));
        let mut key_fields = Vec::new();
        for name in &options.key {
            match named.iter().position(|field| same_name(&field.name, name)) {
                Some(at) => key_fields.push(at),
                None if is_derived(name) => {}
                None => {
                    return Err(format!(
                        "the export has no values for `{name}`, which is in the table's key"
                    ));
                }
            }
        }
        let origin = Origin { partition: PARTITION, ..Origin::default() };
        Ok(Self {
            table: Table::new(Arc::new(options), origin, &destination.columns),
            layout: Layout::new("", named),
            fields,
            member,
            key_fields,
            began_ms: destination.began_ms,
            lenient,
            spare: Vec::new(),
            next_row: first_row,
            batch_start: first_row,
            skipped: 0,
            reported: 0,
            warnings: Vec::new(),
        })
    }

    /// `cells` has an entry for each column that has a field.
    fn push(&mut self, cells: &[Cell<'_>], arena: &Arena, place: impl Fn() -> String) -> Result<(), String> {
        let mut values = recycle(std::mem::take(&mut self.spare));
        values.extend(cells.iter().map(|cell| cell.value(arena)));
        let mut facts = Facts::default();
        (facts[Fact::Op], facts[Fact::SourceMs]) = (Value::Text("r"), Value::Int(0));
        facts[Fact::Member] = self.member.map_or(Value::Absent, |at| values[at]);
        let record = Record {
            offset: self.next_row as i64,
            timestamp_ms: self.began_ms,
            key: None,
            value: None,
            headers: &(),
        };
        let message =
            Message::Envelope { layout: &self.layout, before: None, after: Some(&values), facts: &facts };
        let pushed =
            match !self.key_fields.is_empty() && self.key_fields.iter().all(|at| values[*at].is_null()) {
                true => Err(DecodeError::BadRecord("the key is empty".into())),
                false => self.table.push(&record, RecordKey::Null, message),
            };
        self.spare = recycle(values);
        self.next_row += 1;
        match pushed {
            Ok(_) => Ok(()),
            Err(DecodeError::BadRecord(why)) => self.refuse(format!("{}: {why}", place())),
            Err(error) => Err(format!("{}: {error}", place())),
        }
    }

    /// Gives up a row, which has been counted already.
    #[cold]
    fn refuse(&mut self, problem: String) -> Result<(), String> {
        if !self.lenient {
            return Err(format!("{problem}. Correct the export, or skip such rows with --lenient"));
        }
        self.skipped += 1;
        self.reported += 1;
        if self.reported <= MAX_REPORTED_ROWS {
            self.warnings.push(format!("skipped {problem}"));
        }
        Ok(())
    }

    fn finish(&mut self) -> Option<ExportBatch> {
        if std::mem::replace(&mut self.batch_start, self.next_row) == self.next_row {
            return None;
        }
        let mut batch = self.table.finish();
        batch.warnings.append(&mut self.warnings);
        Some(ExportBatch { batch, next_row: self.next_row, skipped: std::mem::take(&mut self.skipped) })
    }
}
