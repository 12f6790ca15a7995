//! `snowsink decode`. Values are spelled by the encoder, exactly as they would be sent.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use serde_json::value::RawValue;
use snowsink_decode::{Batch, Column, Key, meta};
use snowsink_engine::now_ms;
use snowsink_ops::decode::{Decode, DecodedTable, ParquetFiles};
use snowsink_snowflake::ndjson::{BinaryFormat, Encoder};

use crate::config::Config;
use crate::context;
use crate::logging::{tell, usage};
use crate::output::{self, count};
use crate::source::SourceArgs;

const SHOWN_ROWS: usize = 10;
const MAX_CELL_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file, for its Kafka, schema registry, tables and mapping.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Write one Parquet file for each table into this folder, and print only the columns.
    #[arg(long, value_name = "DIR")]
    parquet: Option<PathBuf>,
    /// Read no more of a table once it has this many rows.
    #[arg(long, value_name = "ROWS")]
    limit: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Each table's columns and its first rows: 10, unless there is a limit.
    Table,
    /// One JSON object for each row, and at the end one for each table with its columns.
    Jsonl,
}

pub fn run(args: Args) -> Result<()> {
    let config = Config::load(args.config.as_deref(), false, &args.source.overrides).map_err(usage)?;
    let (source, wanted) = (args.source.open(&config)?, args.source.topics(&config)?);
    let limit = args.limit.map(NonZeroUsize::get);
    let shown = match (&args.parquet, args.format) {
        (Some(_), _) => 0,
        (None, Format::Table) => limit.unwrap_or(SHOWN_ROWS),
        (None, Format::Jsonl) => usize::MAX,
    };
    let mut files = args.parquet.as_deref().map(ParquetFiles::new).transpose()?;
    // With no files to finish, a reader that has gone ends the command.
    let out: Box<dyn Write> = if files.is_some() { Box::new(output::Stdout) } else { Box::new(io::stdout()) };
    let (encoder, out) = (Encoder::new(BinaryFormat::Hex), BufWriter::new(out));
    let mut printer = Printer { format: args.format, shown, kept: HashMap::new(), encoder, out };

    let runtime = context::runtime()?;
    let decode = Decode {
        router: &*config.routing,
        registry: &config.registry,
        runtime: runtime.handle(),
        limit: limit.unwrap_or(usize::MAX),
        write: &mut |table, batch| {
            files.iter_mut().try_for_each(|files| files.write(table, &batch.rows))?;
            Ok(printer.write(table, batch)?)
        },
    };
    let tables = decode.run(&source, &wanted, config.dead_letter_topic.as_deref())?;

    let filled: Vec<_> = tables.iter().filter(|table| table.rows > 0).collect();
    for table in &filled {
        files.iter_mut().try_for_each(|files| files.finish(table))?;
        printer.finish(table)?;
    }
    let sum = |part: fn(&DecodedTable) -> usize| count(tables.iter().map(part).sum::<usize>() as u64);
    let (rows, bad) = (sum(|table| table.rows), sum(|table| table.bad_records));
    tell(&format!("{rows} rows for {} table(s), {bad} bad record(s)", filled.len()));
    let failure = |table: &DecodedTable| Some(format!("{}: {}", table.label, table.failure.as_ref()?));
    let failed: Vec<_> = tables.iter().filter_map(failure).collect();
    ensure!(failed.is_empty(), "{} table(s) would stop\n{}", failed.len(), failed.join("\n"));
    Ok(())
}

/// A row's JSON values, by column.
type Row = HashMap<String, Box<RawValue>>;

struct Printer {
    format: Format,
    /// How many rows of each table to print.
    shown: usize,
    kept: HashMap<String, Vec<Row>>,
    encoder: Encoder,
    out: BufWriter<Box<dyn Write>>,
}

impl Printer {
    fn for_people(&mut self, table: &DecodedTable, key: &[String]) -> io::Result<()> {
        let key_of = |column: &Column| if key.contains(&column.name) { "key" } else { "" };
        let describe = |column: &Column| {
            let Column { name, ty, source_name, source_type, .. } = column;
            [name.clone(), ty.to_string(), key_of(column).into(), source_name.clone(), source_type.clone()]
        };
        let keyless = if table.shape.key == Key::Hash { ", no key" } else { "" };
        writeln!(self.out, "{}: {} rows{keyless}", table.label.escape_debug(), count(table.rows as u64))?;
        let header = ["column", "type", "key", "source field", "source type"];
        writeln!(self.out, "{}", output::table(&header, table.shape.columns.iter().map(describe)))?;

        if let Some(rows) = self.kept.remove(&table.label) {
            let notes = [meta::TOPIC, meta::MEMBER, meta::UNCHANGED, meta::RESCUED, meta::BEFORE_DATA];
            let header: Vec<&str> = [meta::OP, meta::PARTITION, meta::OFFSET]
                .into_iter()
                .chain(table.shape.columns.iter().map(|column| column.name.as_str()))
                .chain(notes.into_iter().filter(|name| rows.iter().any(|row| row.contains_key(*name))))
                .collect();
            let cells = rows.iter().map(|row| {
                header.iter().map(|name| row.get(*name).map_or("NULL".into(), |value| cell(value)))
            });
            writeln!(self.out, "{}", output::table(&header, cells))?;
        }
        writeln!(self.out)
    }

    fn write(&mut self, table: &DecodedTable, Batch { rows, .. }: &Batch) -> io::Result<()> {
        let wanted = self.shown.saturating_sub(table.rows - rows.num_rows()).min(rows.num_rows());
        let text = self.encoder.ndjson(&rows.slice(0, wanted), now_ms()).map_err(io::Error::other)?;
        let label = json!(table.label);
        for line in String::from_utf8_lossy(text).lines() {
            match self.format {
                Format::Jsonl => writeln!(self.out, r#"{{"table":{label},"row":{line}}}"#)?,
                Format::Table => {
                    self.kept.entry(table.label.clone()).or_default().push(serde_json::from_str(line)?)
                }
            }
        }
        self.out.flush()
    }

    fn finish(&mut self, table: &DecodedTable) -> io::Result<()> {
        let key = if let Key::Columns(names) = &table.shape.key { names.as_slice() } else { &[] };
        if self.format == Format::Table {
            self.for_people(table, key)?;
        } else {
            let describe = |Column { name, ty, source_name, source_type, .. }: &Column| {
                let ty = ty.to_string();
                json!({"name": name, "type": ty, "source_name": source_name, "source_type": source_type})
            };
            let columns: Vec<_> = table.shape.columns.iter().map(describe).collect();
            writeln!(
                self.out,
                "{}",
                json!({"table": table.label, "rows": table.rows, "key": key, "columns": columns})
            )?;
        }
        self.out.flush()
    }
}

fn cell(value: &RawValue) -> String {
    let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
