//! Standard output: tables and numbers for people, and JSON for programs.

use std::io::{self, ErrorKind, Write};

use comfy_table::Table;
use comfy_table::presets::UTF8_FULL_CONDENSED;
use serde::Serialize;
use serde_json::{Value, json};
use snowsink_snowflake::Rows;

/// Standard output for a command that must do its work, and exit as that went, even if nobody reads on.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(outcome: io::Result<T>, as_if: T) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(as_if) } else { Err(error) })
}

pub fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let mut table = Table::new();
    table.load_style(UTF8_FULL_CONDENSED).set_header(header.iter().map(|name| printable(name)));
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(&cell)));
    }
    table.to_string()
}

pub fn result_table(rows: &Rows) -> String {
    let header: Vec<_> = rows.columns.iter().map(|column| column.name.as_str()).collect();
    table(&header, rows.iter().map(|row| row.texts().map(|cell| cell.unwrap_or_else(|| "NULL".into()))))
}

/// Data must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\n' { c.escape_default().collect() } else { String::from(c) };
    text.chars().map(escape).collect()
}

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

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
pub fn listing<const N: usize>(format: Format, header: [&str; N], rows: &[impl Serialize]) -> io::Result<()> {
    let rows: Vec<_> =
        rows.iter().map(|row| json!(row)).map(|mut row| header.map(|name| row[name].take())).collect();
    let text = |cell: &Value| match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let object = |row: &[Value; N]| Value::from_iter(header.into_iter().zip(row.iter().cloned()));
    let mut out = io::BufWriter::new(Stdout);
    match format {
        Format::Table => writeln!(out, "{}", table(&header, rows.iter().map(|row| row.iter().map(text))))?,
        Format::Json => writeln!(out, "{:#}", Value::from_iter(rows.iter().map(object)))?,
        Format::Jsonl => rows.iter().try_for_each(|row| writeln!(out, "{}", object(row)))?,
    }
    out.flush()
}

/// A closed pipe must not change the exit code of a check, or keep it from tidying up, so failing to print is no error.
pub fn say(text: &str) {
    _ = writeln!(io::stdout(), "{text}");
}
