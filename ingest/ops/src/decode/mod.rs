//! Decodes topics as the sink would decode them into empty changelogs, without Snowflake.

mod parquet;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use snowsink_decode::Batch;
use snowsink_engine::source::Topics;
use snowsink_engine::{Registry, Route, TopicPartition};
use snowsink_snowflake::ObjectName;
use tokio::runtime::Handle;

pub use self::parquet::ParquetFiles;
pub use self::table::DecodedTable;
use crate::deployment::TableRouter;
use crate::error::{Result, refuse};
use crate::scanner::{OwnedRecord, RecordDecoder};
use crate::source::Source;

/// Records wait until a partition has this many, or all partitions have this many bytes.
const CHUNK_RECORDS: usize = 2048;
const WAITING_BYTES: usize = 16 << 20;

pub struct Decode<'a> {
    pub router: &'a dyn TableRouter,
    pub registry: &'a Registry,
    pub runtime: &'a Handle,
    /// The most rows of each table.
    pub limit: usize,
    /// Takes each batch, with the table as it is after it.
    pub write: &'a mut dyn FnMut(&DecodedTable, &Batch) -> Result<()>,
}

struct Reading<'a> {
    decode: Decode<'a>,
    routes: HashMap<String, Arc<Route>>,
    tables: BTreeMap<ObjectName, DecodedTable>,
    waiting: BTreeMap<TopicPartition, Vec<OwnedRecord>>,
    waiting_bytes: usize,
}

impl Decode<'_> {
    pub fn run(
        self,
        source: &Source,
        wanted: &Topics,
        dead_letter_topic: Option<&str>,
    ) -> Result<Vec<DecodedTable>> {
        let topics = source.topics_for_tables(wanted, dead_letter_topic)?;
        if topics.is_empty() && !source.is_dump() {
            refuse!("no topic in Kafka matches the topics asked for");
        }
        self.router.learn(&mut topics.iter().map(|topic| &*topic.name));
        let routes: HashMap<_, _> =
            topics.iter().map(|it| (it.name.clone(), self.router.route(&it.name))).collect();
        let default = self.router.default_spec().table;
        let names = routes.values().map(|route| &route.spec.table);
        let tables =
            names.map(|name| (name.clone(), DecodedTable::new(name, &default, self.limit))).collect();
        let mut reading =
            Reading { decode: self, routes, tables, waiting: BTreeMap::new(), waiting_bytes: 0 };

        let partitions: Vec<_> = topics.iter().flat_map(|topic| &topic.partitions).collect();
        for partitions in partitions.chunks(source.partitions_per_scan()) {
            let wanted = partitions.iter().filter(|partition| reading.room(&partition.at) > 0);
            let ranges: Vec<_> = wanted.map(|partition| (*partition, 0..partition.end)).collect();
            source.scan(ranges, |record| reading.take(record))?;
            reading.flush()?;
        }
        Ok(reading.tables.into_values().collect())
    }
}

impl Reading<'_> {
    /// How many more rows are wanted of a partition's table.
    fn room(&self, at: &TopicPartition) -> usize {
        self.tables[&self.routes[&*at.topic].spec.table].room()
    }

    fn take(&mut self, record: OwnedRecord) -> Result<ControlFlow<()>> {
        let (at, room) = (record.at.clone(), self.room(&record.at));
        self.waiting_bytes += size(&record);
        let waiting = self.waiting.entry(at.clone()).or_default();
        waiting.push(record);
        if waiting.len() >= room.min(CHUNK_RECORDS) {
            let records = std::mem::take(waiting);
            self.decode(&at, &records)?;
        }
        if self.waiting_bytes > WAITING_BYTES {
            self.flush()?;
        }
        Ok(if self.room(&at) > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    fn flush(&mut self) -> Result<()> {
        std::mem::take(&mut self.waiting).iter().try_for_each(|(at, records)| self.decode(at, records))
    }

    fn decode(&mut self, at: &TopicPartition, records: &[OwnedRecord]) -> Result<()> {
        self.waiting_bytes -= records.iter().map(size).sum::<usize>();
        let (Decode { registry, runtime, write, .. }, route) = (&mut self.decode, &self.routes[&*at.topic]);
        let Some(table) = self.tables.get_mut(&route.spec.table).filter(|table| table.room() > 0) else {
            return Ok(());
        };
        let batch = table
            .decode(at, route, records, |known| RecordDecoder::new(registry, runtime, route, at, 0, known));
        batch.map_or(Ok(()), |batch| write(table, &batch))
    }
}

fn size(record: &OwnedRecord) -> usize {
    size_of::<OwnedRecord>() + [&record.key, &record.value].into_iter().flatten().map(Vec::len).sum::<usize>()
}
