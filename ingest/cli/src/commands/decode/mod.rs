//! `snowsink decode`

mod parquet;
mod show;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::io::BufWriter;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Result, bail};
use snowsink_engine::{Router, TopicPartition};
use snowsink_ops::{OwnedRecord, Source, Topic};
use snowsink_snowflake::ObjectName;

use self::show::Format;
use self::table::{Output, ReaderContext, Table};
use crate::config::Config;
use crate::output::count;
use crate::source::SourceArgs;
use crate::usage::usage;
use crate::{context, logging};

const SHOWN_ROWS: usize = 10;
/// Records wait until a partition has this many, or all partitions have this many bytes.
const CHUNK_RECORDS: usize = 2048;
const WAITING_BYTES: usize = 16 << 20;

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

pub fn run(args: Args) -> Result<()> {
    let config = Config::load(args.config.as_deref(), false, &args.source.overrides).map_err(usage)?;
    let (source, wanted) = (args.source.open(&config)?, args.source.topics(&config)?);
    let topics = source.topics_for_tables(&wanted, config.dead_letter_topic.as_deref())?;
    if topics.is_empty() && !source.is_dump() {
        bail!("no topic in Kafka matches the topics asked for");
    }
    config.routing.learn(&mut topics.iter().map(|topic| topic.name.as_str()));

    let limit = args.limit.map(NonZeroUsize::get);
    let shown = match (&args.parquet, args.format) {
        (Some(_), _) => 0,
        (None, Format::Table) => limit.unwrap_or(SHOWN_ROWS),
        (None, Format::Jsonl) => usize::MAX,
    };
    let mut outputs: Vec<Box<dyn Output>> = Vec::new();
    if let Some(folder) = &args.parquet {
        outputs.push(Box::new(parquet::Files::new(folder)?));
    }
    // With no files to finish, a reader that has gone ends the command.
    let out: Box<dyn std::io::Write> = if args.parquet.is_some() {
        Box::new(crate::output::Stdout)
    } else {
        Box::new(std::io::stdout().lock())
    };
    outputs.push(Box::new(show::Printer::new(args.format, shown, BufWriter::new(out))));

    let runtime = context::runtime()?;
    let tools =
        ReaderContext { registry: config.registry.clone(), runtime: runtime.handle().clone(), outputs };
    let mut reading = Reading::new(&config, &topics, limit.unwrap_or(usize::MAX), tools);
    reading.read(&source, &topics)?;
    reading.finish()
}

struct Reading {
    tables: BTreeMap<ObjectName, Table>,
    table_of: HashMap<String, ObjectName>,
    waiting: BTreeMap<TopicPartition, Vec<OwnedRecord>>,
    waiting_bytes: usize,
    tools: ReaderContext,
}

impl Reading {
    fn new(config: &Config, topics: &[Topic], limit: usize, tools: ReaderContext) -> Self {
        let (mut tables, mut table_of) = (BTreeMap::new(), HashMap::new());
        for topic in topics {
            let route = config.routing.route(&topic.name);
            let name = route.spec.table.clone();
            let label = match config.routing.in_default_schema(&name.name) == name {
                true => name.name.clone(),
                false => format!("{}.{}.{}", name.database, name.schema, name.name),
            };
            let table = tables.entry(name.clone()).or_insert_with(|| Table::new(label, limit));
            table.routes.insert(topic.name.clone(), route);
            table_of.insert(topic.name.clone(), name);
        }
        Self { tables, table_of, waiting: BTreeMap::new(), waiting_bytes: 0, tools }
    }

    fn read(&mut self, source: &Source, topics: &[Topic]) -> Result<()> {
        let partitions: Vec<_> = topics.iter().flat_map(|topic| &topic.partitions).collect();
        for partitions in partitions.chunks(source.partitions_per_scan()) {
            let wanted = partitions.iter().filter(|partition| self.room(&partition.at.topic) > 0);
            let ranges: Vec<_> = wanted.map(|partition| (*partition, 0..partition.end)).collect();
            source.scan(ranges, |record| {
                let topic = record.at.topic.clone();
                self.take(record)?;
                anyhow::Ok(if self.room(&topic) > 0 {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
            self.flush()?;
        }
        Ok(())
    }

    /// How many more rows are wanted of a topic.
    fn room(&self, topic: &str) -> usize {
        self.table_of.get(topic).map_or(0, |name| self.tables[name].room())
    }

    fn take(&mut self, record: OwnedRecord) -> Result<()> {
        let (at, room) = (record.at.clone(), self.room(&record.at.topic));
        if room == 0 {
            return Ok(());
        }
        self.waiting_bytes += size(&record);
        let waiting = self.waiting.entry(at.clone()).or_default();
        waiting.push(record);
        if waiting.len() >= room.min(CHUNK_RECORDS) {
            let records = std::mem::take(waiting);
            self.decode(&at, &records)?;
        }
        if self.waiting_bytes > WAITING_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        std::mem::take(&mut self.waiting).iter().try_for_each(|(at, records)| self.decode(at, records))
    }

    fn decode(&mut self, at: &TopicPartition, records: &[OwnedRecord]) -> Result<()> {
        self.waiting_bytes -= records.iter().map(size).sum::<usize>();
        let table = self.table_of.get(&*at.topic).and_then(|name| self.tables.get_mut(name));
        table.map_or(Ok(()), |table| table.decode(at, records, &mut self.tools))
    }

    fn finish(mut self) -> Result<()> {
        let filled: Vec<_> = self.tables.values().filter(|table| table.rows > 0).collect();
        for table in &filled {
            self.tools.outputs.iter_mut().try_for_each(|output| output.finish(table))?;
        }
        let sum = |part: fn(&Table) -> usize| count(self.tables.values().map(part).sum::<usize>() as u64);
        let (rows, bad) = (sum(|table| table.rows), sum(|table| table.bad_records));
        logging::tell(&format!("{rows} rows for {} table(s), {bad} bad record(s)", filled.len()));
        let failure = |table: &Table| Some(format!("{}: {}", table.label, table.failure.as_ref()?));
        let failed: Vec<_> = self.tables.values().filter_map(failure).collect();
        if !failed.is_empty() {
            bail!("{} table(s) would stop\n{}", failed.len(), failed.join("\n"));
        }
        Ok(())
    }
}

fn size(record: &OwnedRecord) -> usize {
    size_of::<OwnedRecord>() + [&record.key, &record.value].into_iter().flatten().map(Vec::len).sum::<usize>()
}
