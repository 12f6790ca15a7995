//! One table's partitions, and the columns that they have made so far.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use snowsink_decode::{Batch, Column, DecodeError, Shape};
use snowsink_engine::{OnBadRecord, Route, TopicPartition};
use snowsink_snowflake::ObjectName;

use crate::scanner::{OwnedRecord, RecordDecoder, add_columns};

/// For each table. The rest are only counted.
const LOGGED_BAD_RECORDS: usize = 20;

#[derive(Default)]
pub struct DecodedTable {
    /// Its name, with database and schema where they are not the default ones.
    pub label: String,
    /// The key, and the source columns so far. They only grow.
    pub shape: Shape,
    pub rows: usize,
    pub bad_records: usize,
    pub failure: Option<String>,
    limit: usize,
    /// The first topic that made a row.
    topic: Option<Arc<str>>,
    decoders: HashMap<TopicPartition, RecordDecoder>,
    warned: HashSet<String>,
}

impl DecodedTable {
    pub(super) fn new(table: &ObjectName, default: &ObjectName, limit: usize) -> Self {
        let ObjectName { database, schema, name } = table;
        let label = if default.sibling(name) == *table {
            name.clone()
        } else {
            format!("{database}.{schema}.{name}")
        };
        Self { label, limit, ..Self::default() }
    }

    pub(super) fn room(&self) -> usize {
        if self.failure.is_some() { 0 } else { self.limit - self.rows }
    }

    /// `None` if the records give the table no rows. `decoder` makes one that knows these columns.
    pub(super) fn decode(
        &mut self,
        at: &TopicPartition,
        route: &Route,
        records: &[OwnedRecord],
        decoder: impl Fn(&[Column]) -> RecordDecoder,
    ) -> Option<Batch> {
        let (room, known) = (self.room(), &self.shape.columns);
        let partition = self.decoders.entry(at.clone()).or_insert_with(|| decoder(known));
        let (mut batch, mut bad, mut stop) = decode_chunk(partition, route, records, room);
        // Another partition has meanwhile given the same name another type.
        let clashes = |new: &Column| known.iter().any(|old| old.name == new.name && old.ty != new.ty);
        if batch.shape.columns.iter().any(clashes) {
            *partition = decoder(known);
            (batch, bad, stop) = decode_chunk(partition, route, records, room);
        }
        for warning in batch.warnings.drain(..).filter(|warning| self.warned.insert(warning.clone())) {
            tracing::warn!(table = self.label, "{at}: {warning}");
        }
        for why in bad.iter().take(LOGGED_BAD_RECORDS.saturating_sub(self.bad_records)) {
            tracing::warn!(table = self.label, "{at} {why}");
        }
        self.bad_records += bad.len();

        batch.rows = batch.rows.slice(0, batch.rows.num_rows().min(room));
        self.failure = stop.map(|why| format!("{at} {why}"));
        if batch.rows.num_rows() == 0 {
            return None;
        }
        if let Some(refusal) = self.refusal(at, route) {
            self.failure = Some(refusal);
            return None;
        }
        add_columns(&mut self.shape, &batch.shape);
        self.rows += batch.rows.num_rows();
        Some(batch)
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

/// About `room` rows at most, what is wrong with each bad record, and why the table would stop.
fn decode_chunk(
    partition: &mut RecordDecoder,
    route: &Route,
    records: &[OwnedRecord],
    room: usize,
) -> (Batch, Vec<String>, Option<String>) {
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
    (partition.decoder.finish(), bad, stop)
}
