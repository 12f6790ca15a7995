//! Rows of a report on standard output, for people or for programs.

use std::io::Write;

use serde::Serialize;
use serde_json::{Value, json};

use crate::output;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    /// One JSON array of objects.
    Json,
    /// One JSON object for each row.
    Jsonl,
}

/// `header` names the fields of each row that are printed.
pub fn print<const N: usize>(
    format: Format,
    header: [&str; N],
    rows: &[impl Serialize],
) -> std::io::Result<()> {
    let rows: Vec<_> =
        rows.iter().map(|row| json!(row)).map(|mut row| header.map(|name| row[name].take())).collect();
    let text = |cell: &Value| match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let object = |row: &[Value; N]| Value::from_iter(header.into_iter().zip(row.iter().cloned()));
    let mut out = std::io::BufWriter::new(output::Stdout);
    match format {
        Format::Table => {
            writeln!(out, "{}", output::table(&header, rows.iter().map(|row| row.iter().map(text))))?
        }
        Format::Json => writeln!(out, "{:#}", Value::from_iter(rows.iter().map(object)))?,
        Format::Jsonl => rows.iter().try_for_each(|row| writeln!(out, "{}", object(row)))?,
    }
    out.flush()
}
