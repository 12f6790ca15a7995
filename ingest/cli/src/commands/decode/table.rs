//! One table's partitions, decoded as the sink would decode them into an empty changelog.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use arrow_array::RecordBatch;
use snowsink_decode::{Batch, Column, DecodeError, Key};
use snowsink_engine::{OnBadRecord, Registry, Route, TopicPartition};
use snowsink_ops::{OwnedRecord, RecordDecoder};
use tokio::runtime::Handle;

/// For each table. The rest are only counted.
const LOGGED_BAD_RECORDS: usize = 20;

/// Where rows go.
pub trait Output {
    fn write(&mut self, table: &Table, rows: &RecordBatch) -> Result<()>;
    /// Called for each table that has rows, when all are written.
    fn finish(&mut self, table: &Table) -> Result<()>;
}

pub struct ReaderContext {
    pub registry: Registry,
    pub runtime: Handle,
    pub outputs: Vec<Box<dyn Output>>,
}

#[derive(Default)]
pub struct Table {
    /// Its name, with database and schema where they are not the default ones.
    pub label: String,
    pub routes: HashMap<String, Arc<Route>>,
    /// The source columns so far. They only grow.
    pub columns: Vec<Column>,
    pub key: Key,
    pub rows: usize,
    pub bad_records: usize,
    pub failure: Option<String>,
    limit: usize,
    /// The first topic that made a row.
    topic: Option<Arc<str>>,
    decoders: HashMap<TopicPartition, RecordDecoder>,
    warned: HashSet<String>,
}

/// Some records, decoded.
struct Chunk {
    batch: Batch,
    bad: Vec<String>,
    stop: Option<String>,
}

impl Table {
    pub fn new(label: String, limit: usize) -> Self {
        Self { label, limit, ..Self::default() }
    }

    pub fn room(&self) -> usize {
        if self.failure.is_some() { 0 } else { self.limit - self.rows }
    }

    pub fn decode(
        &mut self,
        at: &TopicPartition,
        records: &[OwnedRecord],
        tools: &mut ReaderContext,
    ) -> Result<()> {
        let Some(route) = self.routes.get(&*at.topic).filter(|_| self.room() > 0).cloned() else {
            return Ok(());
        };
        let mut chunk = self.attempt(at, &route, records, tools);
        // Another partition has meanwhile given the same name another type.
        let clashes = |new: &Column| self.columns.iter().any(|old| old.name == new.name && old.ty != new.ty);
        if chunk.batch.shape.columns.iter().any(clashes) {
            self.decoders.remove(at);
            chunk = self.attempt(at, &route, records, tools);
        }
        let Chunk { batch, bad, stop } = chunk;
        for warning in batch.warnings.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            tracing::warn!(table = self.label, "{at}: {warning}");
        }
        for why in bad.iter().take(LOGGED_BAD_RECORDS.saturating_sub(self.bad_records)) {
            tracing::warn!(table = self.label, "{at} {why}");
        }
        self.bad_records += bad.len();

        let rows = batch.rows.slice(0, batch.rows.num_rows().min(self.room()));
        self.failure = stop.map(|why| format!("{at} {why}"));
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if let Some(refusal) = self.refusal(at, &route) {
            self.failure = Some(refusal);
            return Ok(());
        }
        for column in &batch.shape.columns {
            if self.columns.iter().all(|known| known.name != column.name) {
                self.columns.push(column.clone());
            }
        }
        if batch.shape.key != Key::Unknown {
            self.key = batch.shape.key.clone();
        }
        self.rows += rows.num_rows();
        tools.outputs.iter_mut().try_for_each(|output| output.write(self, &rows))
    }

    fn attempt(
        &mut self,
        at: &TopicPartition,
        route: &Route,
        records: &[OwnedRecord],
        tools: &ReaderContext,
    ) -> Chunk {
        let room = self.room();
        let partition = self.decoders.entry(at.clone()).or_insert_with(|| {
            RecordDecoder::new(&tools.registry, &tools.runtime, route, at, 0, &self.columns)
        });
        let (mut bad, mut stop) = (Vec::new(), None);
        for record in records {
            match partition.push(record) {
                Ok(_) => {}
                Err(DecodeError::BadRecord(why)) if route.on_bad_record != OnBadRecord::Stop => {
                    bad.push(format!("offset {}: {why}", record.offset));
                }
                Err(why) => stop = Some(format!("offset {}: {why}", record.offset)),
            }
            if stop.is_some() || partition.decoder.rows() >= room {
                break;
            }
        }
        Chunk { batch: partition.decoder.finish(), bad, stop }
    }

    /// Why the sink would not let this topic's rows in.
    fn refusal(&mut self, at: &TopicPartition, route: &Route) -> Option<String> {
        let first = self.topic.get_or_insert_with(|| at.topic.clone());
        let clash = (*first != at.topic && !route.spec.shared).then(|| {
            format!(
                "the topics {first} and {} would share this table; give each its own under [tables], or list both \
                 in one table's `topics`",
                at.topic
            )
        });
        route.refusal.clone().or(clash)
    }
}
