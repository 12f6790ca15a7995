//! The one way in which operations read and decode records, from Kafka or from a dump.

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use snowsink_decode::{Column, DecodeError, Decoder, Key, Origin, Shape};
use snowsink_engine::source::dump::{Dump, OwnedHeaders};
use snowsink_engine::source::kafka::{Fetcher, KafkaSettings};
use snowsink_engine::source::{Item, RecordSource};
use snowsink_engine::{Registry, Route, TopicPartition};
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::source::{Partition, Source};

pub use snowsink_engine::source::dump::DumpRecord as OwnedRecord;

/// How long Kafka may take to send the next record of a partition that has one.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// Reading through a gap of this many offsets costs less than starting again after it.
const NEAR: i64 = 5000;

type Ranges<'a> = Vec<(&'a TopicPartition, Range<i64>)>;

impl Source {
    /// Visits the records in these ranges, which are read together and must be of different partitions. Each
    /// partition's records come in order, until `visit` breaks off that partition.
    pub(crate) fn scan<'a>(
        &self,
        ranges: impl IntoIterator<Item = (&'a Partition, Range<i64>)>,
        mut visit: impl FnMut(OwnedRecord) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let available = |(partition, range): (&'a Partition, Range<i64>)| {
            (&partition.at, range.start.max(partition.earliest)..range.end.min(partition.end))
        };
        let ranges: Ranges<'_> =
            ranges.into_iter().map(available).filter(|(_, range)| !range.is_empty()).collect();
        match self {
            _ if ranges.is_empty() => Ok(()),
            Self::Kafka(_, settings) => scan_kafka(settings, ranges, &mut visit),
            Self::Dump(dump) => scan_dump(dump, ranges, &mut visit),
        }
    }

    /// How many partitions a long scan should read together. One pass over a dump serves all its partitions,
    /// and Kafka's are read in turn to bound the memory.
    pub(crate) fn partitions_per_scan(&self) -> usize {
        if self.is_dump() { usize::MAX } else { 1 }
    }

    /// Visits every record that the partition has in `range`.
    pub(crate) fn for_each(
        &self,
        partition: &Partition,
        range: Range<i64>,
        mut visit: impl FnMut(OwnedRecord),
    ) -> Result<()> {
        self.scan([(partition, range)], |record| {
            visit(record);
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The records at these ascending offsets. Those that the source no longer has are left out.
    pub(crate) fn records(&self, partition: &Partition, offsets: &[i64]) -> Result<Vec<OwnedRecord>> {
        let mut records = Vec::new();
        for run in offsets.chunk_by(|a, b| self.is_dump() || b - a <= NEAR) {
            self.for_each(partition, run[0]..run[run.len() - 1] + 1, |record| {
                records.extend(run.binary_search(&record.offset).is_ok().then_some(record));
            })?;
        }
        Ok(records)
    }
}

fn scan_dump(
    dump: &Dump,
    ranges: Ranges<'_>,
    visit: &mut impl FnMut(OwnedRecord) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut open: HashMap<_, _> = ranges.into_iter().map(|(at, range)| (at.clone(), range)).collect();
    let mut reader = dump.read()?;
    while !open.is_empty()
        && let Some(record) = reader.next_record()?
    {
        let at = record.at.clone();
        if open.get(&at).is_some_and(|range| range.contains(&record.offset)) && visit(record)?.is_break() {
            open.remove(&at);
        }
    }
    Ok(())
}

/// A partition whose records expire ends early. That is reported once the others have been read.
fn scan_kafka(
    settings: &KafkaSettings,
    ranges: Ranges<'_>,
    visit: &mut impl FnMut(OwnedRecord) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (wake, woken) = std::sync::mpsc::sync_channel(1);
    let mut fetcher = Fetcher::new(settings, move || _ = wake.try_send(()))?;
    // The offsets that are still to be read, by the fetcher's id for the partition.
    let mut open: BTreeMap<_, _> = ranges.into_iter().enumerate().collect();
    for (id, (at, range)) in &open {
        fetcher.start(*id, at, Some(range.start))?;
    }
    let (mut heard, mut expired, mut failure) = (Instant::now(), None, None);
    loop {
        let more = fetcher.poll(&mut |id, item| {
            let Some((at, range)) =
                open.get_mut(&id).filter(|(_, range)| failure.is_none() && !range.is_empty())
            else {
                return;
            };
            match item {
                Item::Record(record, headers, _) if range.contains(&record.offset) => {
                    let visited = visit(OwnedRecord {
                        at: (*at).clone(),
                        offset: record.offset,
                        timestamp_ms: record.timestamp_ms,
                        key: record.key.map(Vec::from),
                        value: record.value.map(Vec::from),
                        headers: OwnedHeaders(headers.all()),
                    });
                    match visited {
                        Ok(ControlFlow::Continue(())) => range.start = record.offset + 1,
                        Ok(ControlFlow::Break(())) => range.start = range.end,
                        Err(error) => failure = Some(error),
                    }
                }
                Item::Record(record, ..) => range.start = range.start.max(record.offset),
                Item::CaughtUp { .. } => range.start = range.end,
                Item::OutOfRange => (expired, range.start) = (Some((*at).clone()), range.end),
                Item::Broken(reason) => failure = Some(Error::Input(format!("{at}: {reason}"))),
            }
            // After the visit, whose time is not Kafka's.
            heard = Instant::now();
        });
        if let Some(failure) = failure.take() {
            return Err(failure);
        }
        let more = more?;
        open.values().filter(|(_, range)| range.is_empty()).for_each(|(at, _)| fetcher.stop(at));
        open.retain(|_, (_, range)| !range.is_empty());
        let Some((at, range)) = open.values().next() else {
            return expired.map_or(Ok(()), |at| Err(Error::Expired(at)));
        };
        if heard.elapsed() > FETCH_TIMEOUT {
            let fix = "check that its leader's advertised address can be reached";
            return Err(Error::Input(format!("Kafka does not send offset {} of {at}; {fix}", range.start)));
        }
        if !more {
            _ = woken.recv_timeout(Duration::from_millis(200));
        }
    }
}

/// Decodes one partition's records as the sink would, and waits for the schemas that they need.
pub struct RecordDecoder {
    pub decoder: Decoder,
    registry: Registry,
    runtime: Handle,
}

impl RecordDecoder {
    /// Fields are bound to the `known` columns, as to those of a changelog.
    pub fn new(
        registry: &Registry,
        runtime: &Handle,
        route: &Route,
        at: &TopicPartition,
        epoch: u32,
        known: &[Column],
    ) -> Self {
        let (topic, shared_table) = (at.topic.to_string(), route.spec.shared);
        let origin = Origin { topic, partition: at.partition, epoch, shared_table, ..Origin::default() };
        let decoder = Decoder::new(route.decode.clone(), origin, known, registry.schemas());
        Self { decoder, registry: registry.clone(), runtime: runtime.clone() }
    }

    /// Returns how many rows the record made.
    pub fn push(&mut self, record: &OwnedRecord) -> Result<usize, DecodeError> {
        self.registry.push(&self.runtime, &mut self.decoder, &record.as_record())
    }
}

/// Adds the columns of a batch that are new to `all`, and takes its key if it has one.
pub fn add_columns(all: &mut Shape, batch: &Shape) {
    for column in &batch.columns {
        if all.columns.iter().all(|known| known.name != column.name) {
            all.columns.push(column.clone());
        }
    }
    if batch.key != Key::Unknown {
        all.key = batch.key.clone();
    }
}
