//! What an export is read for, and how.

use std::sync::Arc;

use jiff::tz::TimeZone;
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
    /// Whether the rows are a resync's, for a table without a key.
    pub is_whole_copy: bool,
}

// What the user says where a file cannot tell.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reading an export")]
pub struct ExportOptions {
    /// What separates a CSV file's fields: one character, or `tab`.
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// How a CSV file spells NULL in text columns, such as '\N', NULL or ''.
    #[arg(long, value_name = "TEXT")]
    pub(crate) null: Option<String>,
    /// What comes before the fraction of a number.
    #[arg(long, value_enum, value_name = "MARK")]
    pub(crate) decimal_mark: Option<DecimalMark>,
    /// How to read a date such as 01/02/2024.
    #[arg(long, value_enum, value_name = "ORDER")]
    pub(crate) date_order: Option<DateOrder>,
    /// The zone of instants that are written without an offset, such as UTC or Europe/Paris.
    #[arg(long, value_name = "ZONE", value_parser = time_zone)]
    pub(crate) time_zone: Option<TimeZone>,
    /// Keep unreadable values in __RESCUED and skip rows that cannot be loaded, in place of stopping.
    #[arg(long)]
    pub(crate) lenient: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Default, clap::ValueEnum)]
pub enum DecimalMark {
    #[default]
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character that is no quote or line end, or `tab`"),
    }
}

fn time_zone(name: &str) -> Result<TimeZone, jiff::Error> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)
}
