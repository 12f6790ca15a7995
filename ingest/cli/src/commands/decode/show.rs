//! Rows and columns on standard output. Values are spelled by the encoder, exactly as they would be sent.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use arrow_array::RecordBatch;
use serde_json::json;
use serde_json::value::RawValue;
use snowsink_decode::{Column, Key, meta};
use snowsink_snowflake::ndjson::{BinaryFormat, Encoder};

use super::table::{Output, Table};
use crate::output::{self, count};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Each table's columns and its first rows: 10, unless there is a limit.
    Table,
    /// One JSON object for each row, and at the end one for each table with its columns.
    Jsonl,
}

const MAX_CELL_CHARS: usize = 40;

/// A row's JSON values, by column.
type Row = HashMap<String, Box<RawValue>>;

pub struct Printer<W> {
    format: Format,
    /// How many rows of each table to print.
    shown: usize,
    kept: HashMap<String, Vec<Row>>,
    encoder: Encoder,
    out: W,
}

impl<W: Write> Printer<W> {
    pub fn new(format: Format, shown: usize, out: W) -> Self {
        Self { format, shown, kept: HashMap::new(), encoder: Encoder::new(BinaryFormat::Hex), out }
    }

    fn for_people(&mut self, table: &Table, key: &[String]) -> Result<()> {
        let key_of = |column: &Column| if key.contains(&column.name) { "key" } else { "" };
        let describe = |column: &Column| {
            let Column { name, ty, source_name, source_type, .. } = column;
            [name.clone(), ty.to_string(), key_of(column).into(), source_name.clone(), source_type.clone()]
        };
        let keyless = if table.key == Key::Hash { ", no key" } else { "" };
        writeln!(self.out, "{}: {} rows{keyless}", table.label.escape_debug(), count(table.rows as u64))?;
        let header = ["column", "type", "key", "source field", "source type"];
        writeln!(self.out, "{}", output::table(&header, table.columns.iter().map(describe)))?;

        if let Some(rows) = self.kept.remove(&table.label) {
            let notes = [meta::TOPIC, meta::MEMBER, meta::UNCHANGED, meta::RESCUED, meta::BEFORE_DATA];
            let header: Vec<&str> = [meta::OP, meta::PARTITION, meta::OFFSET]
                .into_iter()
                .chain(table.columns.iter().map(|column| column.name.as_str()))
                .chain(notes.into_iter().filter(|name| rows.iter().any(|row| row.contains_key(*name))))
                .collect();
            let cells = rows.iter().map(|row| {
                header.iter().map(|name| row.get(*name).map_or("NULL".into(), |value| cell(value)))
            });
            writeln!(self.out, "{}", output::table(&header, cells))?;
        }
        Ok(writeln!(self.out)?)
    }
}

impl<W: Write> Output for Printer<W> {
    fn write(&mut self, table: &Table, rows: &RecordBatch) -> Result<()> {
        let wanted = self.shown.saturating_sub(table.rows - rows.num_rows()).min(rows.num_rows());
        let text = self.encoder.ndjson(&rows.slice(0, wanted), jiff::Timestamp::now().as_millisecond())?;
        let label = json!(table.label);
        for line in str::from_utf8(text)?.lines() {
            match self.format {
                Format::Jsonl => writeln!(self.out, r#"{{"table":{label},"row":{line}}}"#)?,
                Format::Table => {
                    self.kept.entry(table.label.clone()).or_default().push(serde_json::from_str(line)?)
                }
            }
        }
        Ok(self.out.flush()?)
    }

    fn finish(&mut self, table: &Table) -> Result<()> {
        let key = if let Key::Columns(names) = &table.key { names.as_slice() } else { &[] };
        if self.format == Format::Table {
            self.for_people(table, key)?;
        } else {
            let describe = |Column { name, ty, source_name, source_type, .. }: &Column| {
                let ty = ty.to_string();
                json!({"name": name, "type": ty, "source_name": source_name, "source_type": source_type})
            };
            let columns: Vec<_> = table.columns.iter().map(describe).collect();
            writeln!(
                self.out,
                "{}",
                json!({"table": table.label, "rows": table.rows, "key": key, "columns": columns})
            )?;
        }
        Ok(self.out.flush()?)
    }
}

fn cell(value: &RawValue) -> String {
    let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
