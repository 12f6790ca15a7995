//! The flags that say how to read an export, where the file cannot tell.

use std::path::PathBuf;

use anyhow::Result;
use snowsink_ops::export::{DateOrder, DecimalMark, ExportOptions};

use crate::usage::usage;

#[derive(clap::Args)]
#[group(id = "export")]
#[command(next_help_heading = "Reading an export")]
pub struct ExportArgs {
    /// What separates a CSV file's fields: one character, or `tab`.
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// How a CSV file spells NULL in text columns, such as '\N', NULL or ''.
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,
    /// What comes before the fraction of a number.
    #[arg(long, value_enum, value_name = "MARK")]
    decimal_mark: Option<Mark>,
    /// How to read a date such as 01/02/2024.
    #[arg(long, value_enum, value_name = "ORDER")]
    date_order: Option<Order>,
    /// The zone of instants that are written without an offset, such as UTC or Europe/Paris.
    #[arg(long, value_name = "ZONE", value_parser = time_zone)]
    time_zone: Option<jiff::tz::TimeZone>,
    /// Keep unreadable values in __RESCUED and skip rows that cannot be loaded, in place of stopping.
    #[arg(long)]
    lenient: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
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

fn time_zone(name: &str) -> Result<jiff::tz::TimeZone, jiff::Error> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)
}

impl ExportArgs {
    /// Also makes sure that the files are there.
    pub fn options(&self, files: &[PathBuf]) -> Result<ExportOptions> {
        for file in files.iter().filter(|file| file.as_os_str() != "-") {
            if !file.exists() {
                return Err(usage(format!("there is no file {}", file.display())));
            }
            if file.is_dir() {
                return Err(usage(format!(
                    "{0} is a folder; name its files, as in {0}/*.parquet",
                    file.display()
                )));
            }
        }
        Ok(ExportOptions {
            delimiter: self.delimiter,
            null: self.null.clone(),
            decimal_mark: self.decimal_mark.map(|mark| match mark {
                Mark::Point => DecimalMark::Point,
                Mark::Comma => DecimalMark::Comma,
            }),
            date_order: self.date_order.map(|order| match order {
                Order::DayFirst => DateOrder::DayFirst,
                Order::MonthFirst => DateOrder::MonthFirst,
            }),
            time_zone: self.time_zone.clone(),
            lenient: self.lenient,
        })
    }
}
