//! What an export is read for, and how.

use std::sync::Arc;

use snowsink_decode::{Column, DecodeOptions, Key};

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
