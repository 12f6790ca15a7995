//! What passes between a partition's state machine and its reader.

use std::sync::Arc;

use bytes::Bytes;
use snowsink_decode::{Column, Counts, OrderState, Shape};
use snowsink_snowflake::ndjson::Body;

use crate::resume::LastRow;
use crate::token::{LogIdentity, RecordId};
use crate::topic::TopicPartition;

/// What a token remembers of the records before an offset.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Checkpoint {
    pub order: OrderState,
    pub record: Option<RecordId>,
}

/// Where a reader starts, and what it must know of the rows before.
#[derive(Debug, Clone, PartialEq)]
pub struct ReadPlan {
    /// `None` is the earliest record there is.
    pub from: Option<i64>,
    pub epoch: u32,
    /// How many the topic has.
    pub partitions: u32,
    pub order: OrderState,
    pub columns: Vec<Column>,
    /// For each shard in use, the offset up to which it has its rows already.
    pub committed: Vec<i64>,
    /// The number of shards to change to, once all have caught up.
    pub shards: usize,
    /// The first record must make this row, which the changelog has, and is then left out.
    pub expect: Option<LastRow>,
    /// A record that was read before. The source must not have another in its place.
    pub known: Option<RecordId>,
    pub is_dump: bool,
}

impl Default for ReadPlan {
    fn default() -> Self {
        let (from, epoch, partitions, order, columns, expect, known, is_dump) = Default::default();
        Self {
            from,
            epoch,
            partitions,
            order,
            columns,
            committed: vec![-1],
            shards: 1,
            expect,
            known,
            is_dump,
        }
    }
}

/// From the reader. After any but `Batch`, nothing more comes.
#[derive(Debug)]
pub enum Report {
    Batch(Box<EncodedBatch>),
    /// The end of a finite run, or the answer to `Action::FinishReading`.
    Ended,
    /// Kafka does not have the offset that comes next.
    OutOfRange {
        wanted: i64,
    },
    /// The first record is not the one that `ReadPlan::expect` describes.
    Unexpected,
    /// The source does not have `ReadPlan::known` at this offset.
    Replaced {
        offset: i64,
    },
    /// The table cannot go on past the batches so far.
    Stopped(String),
}

/// Request bodies and dead letters for the offsets `first..next`. Batches follow each other without gaps.
#[derive(Debug, Default)]
pub struct EncodedBatch {
    pub first: i64,
    pub next: i64,
    /// `None` when no record made a row.
    pub shape: Option<Arc<Shape>>,
    /// The source's time of the last row.
    pub as_of_ms: Option<i64>,
    /// `(shard, body)` pairs, in offset order within a shard.
    pub bodies: Vec<(usize, Body)>,
    /// The number of shards that its tokens state.
    pub shards: usize,
    /// It goes on shard 0 after all earlier batches have committed, and later ones wait for its commit.
    pub barrier: bool,
    pub dead_letters: Vec<DeadLetter>,
    /// For each offset that a token or the group may resume from, in offset order.
    pub checkpoints: Vec<(i64, Checkpoint)>,
    pub stats: BatchStats,
}

/// For the metrics and the log.
#[derive(Debug, Clone, Default)]
pub struct BatchStats {
    pub records: u64,
    /// Records that made a row, and records that could not.
    pub good: u64,
    pub bad: u64,
    pub input_bytes: u64,
    pub wire_bytes: u64,
    pub counts: Counts,
    pub warnings: Vec<String>,
}

/// Dead letters of one partition, in offset order.
#[derive(Debug)]
pub struct DeadLetterBatch {
    pub at: TopicPartition,
    pub identity: LogIdentity,
    pub epoch: u32,
    pub letters: Vec<DeadLetter>,
}

/// A record that cannot become a row.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeadLetter {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub reason: String,
    /// `None` when the payload is not kept.
    pub payload: Option<Payload>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Payload {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl DeadLetter {
    pub fn bytes(&self) -> usize {
        let parts = self.payload.iter().flat_map(|payload| [&payload.key, &payload.value]);
        let headers = self.payload.iter().flat_map(|payload| &payload.headers);
        let headers = headers.map(|(name, value)| name.len() + value.as_ref().map_or(0, Bytes::len));
        size_of::<Self>() + self.reason.len() + parts.flatten().map(Bytes::len).chain(headers).sum::<usize>()
    }
}

/// Whether `columns` has each of the shape's columns, with the type that the rows were made for.
pub fn holds(columns: &[Column], shape: &Shape) -> bool {
    let key = |column: &'_ Column| (column.name.clone(), column.ty, column.limit);
    let have: std::collections::HashSet<_> = columns.iter().map(key).collect();
    shape.columns.iter().all(|column| have.contains(&key(column)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_count_towards_the_size_of_a_dead_letter() {
        let payload =
            Payload { headers: vec![("trace".into(), Some(vec![0; 1000].into()))], ..Payload::default() };
        let letter = DeadLetter { payload: Some(payload), ..DeadLetter::default() };
        assert_eq!(letter.bytes(), DeadLetter::default().bytes() + 1005);
    }
}
