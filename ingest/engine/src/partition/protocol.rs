//! What a lane hears and what it says.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use snowsink_decode::{Column, OrderState, Shape};
use snowsink_snowflake::ndjson::Body;
use snowsink_snowflake::{ChannelStatus, Opened, Remedy};

use crate::token::{LogIdentity, Token};

#[derive(Debug)]
pub enum Event {
    /// The lane's deadline has come.
    Tick,
    Connected(Result<Box<ResumeEvidence>, Fault>),
    /// The changelog's columns after `Action::Ensure`.
    Ensured(Result<Vec<Column>, Fault>),
    /// From the reader. `identity` is the topic's, as seen after the records were read.
    Read {
        report: Report,
        identity: Option<LogIdentity>,
    },
    Appended {
        shard: usize,
        result: Result<String, Fault>,
    },
    /// One entry for each shard. `None` where Snowflake does not know the channel.
    Status(Result<Vec<Option<ChannelStatus>>, Fault>),
    DeadLettersStored(Result<(), Fault>),
    /// The topic is no longer the one that the lane reads.
    Recreated,
    /// The partition is revoked or the process is stopping: finish what was read.
    Drain,
    /// The table has stopped, for this reason.
    Halt(String),
}

#[derive(Debug)]
pub enum Action {
    /// Open at least `shards` channels if the pipe exists, and gather what tells where to resume.
    Connect {
        shards: usize,
        has_rows: bool,
        after_fault: bool,
    },
    /// `as_of_ms` is when the source had this shape, so that a lagging partition cannot bring back an old key.
    Ensure {
        shape: Arc<Shape>,
        as_of_ms: Option<i64>,
    },
    Read(Box<ReadPlan>),
    Pause,
    Resume,
    /// Close the open batch, then report `Report::Ended`.
    FinishReading,
    /// Stop reading and forget the open batch.
    StopReading,
    Append(Box<Request>),
    StoreDeadLetters {
        letters: Vec<DeadLetter>,
        identity: LogIdentity,
        epoch: u32,
    },
    /// All before `mark.next` is safe, and the consumer group may say so.
    Commit(Box<GroupOffset>),
    Notice(Notice),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    Warning(String),
    Retrying(String),
    /// Snowflake dropped `rows` rows whose offsets lie in `after + 1..=upto`.
    Rejected {
        rows: u64,
        after: i64,
        upto: i64,
        message: Option<String>,
    },
    Committed {
        rows: usize,
        value_bytes: usize,
        latency: Duration,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub remedy: Remedy,
    pub message: String,
}

impl Fault {
    pub fn new(remedy: Remedy, message: impl ToString) -> Self {
        Self { remedy, message: message.to_string() }
    }
}

/// One append. A retry keeps everything but `attempt`.
#[derive(Debug, Clone)]
pub struct Request {
    pub shard: usize,
    pub body: Bytes,
    pub rows: usize,
    pub uncompressed_len: usize,
    pub continuation: String,
    pub start_token: Token,
    pub end_token: Token,
    pub id: u128,
    pub attempt: u32,
}

/// The consumer group's position, with the token that was the truth when it was committed.
#[derive(Debug, Clone, PartialEq)]
pub struct GroupOffset {
    pub next: i64,
    pub token: Token,
}

/// Everything that tells where a partition resumes.
#[derive(Debug, Clone)]
pub struct ResumeEvidence {
    pub identity: LogIdentity,
    pub group: Option<GroupOffset>,
    /// The changelog's columns from before the channels were opened. `None` without a changelog.
    pub columns: Option<Vec<Column>>,
    pub channels: Vec<Opened>,
    /// The tokens of the topic's other partitions, where this one has none for `identity`.
    pub siblings: Vec<Token>,
    pub witness: LastRowLookup,
    pub partitions: u32,
    /// From the changelog, where no token has the decoder's state.
    pub stored_order: Option<OrderState>,
}

/// What the changelog itself says about a partition that has no token.
#[derive(Debug, Clone, PartialEq)]
pub enum LastRowLookup {
    NotAsked,
    Unavailable(String),
    NoRows,
    LastRow(LastRow),
}

#[derive(Debug, Clone, PartialEq)]
pub struct LastRow {
    pub epoch: u32,
    pub offset: i64,
    pub hash: Option<i128>,
    pub source_ts_ms: Option<i64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReadPlan {
    /// `None` is the earliest record there is.
    pub from: Option<i64>,
    pub epoch: u32,
    /// How many the topic has.
    pub partitions: u32,
    pub order: OrderState,
    pub columns: Vec<Column>,
    /// For each shard of the stored layout, the offset up to which it has its rows already.
    pub committed: Vec<i64>,
    /// The layout to change to, once all shards have caught up.
    pub shards: usize,
    /// The first record must make this row, which the changelog has, and is then left out.
    pub expect: Option<LastRow>,
}

#[derive(Debug)]
pub enum Report {
    Batch(EncodedBatch),
    /// Nothing more will be read: the end of a finite run, or the answer to `FinishReading`.
    Ended,
    /// Kafka does not have the offset that comes next.
    OutOfRange {
        wanted: i64,
    },
    /// The first record is not the one that `ReadPlan::expect` describes.
    Unexpected,
    /// The table cannot go on past the records cut so far.
    Stopped(String),
}

/// What the records in `first..next` came to. Cuts follow each other without gaps.
#[derive(Debug, Default)]
pub struct EncodedBatch {
    pub first: i64,
    pub next: i64,
    /// `None` when no record made a row.
    pub shape: Option<Arc<Shape>>,
    /// The source's time of the last row.
    pub as_of_ms: Option<i64>,
    /// Bodies and their shards, in offset order within a shard.
    pub bodies: Vec<(usize, Body)>,
    /// The layout that the tokens state.
    pub shards: usize,
    /// Goes on shard 0 alone, after all before it and before all after it has committed.
    pub barrier: bool,
    pub dead_letters: Vec<DeadLetter>,
    /// The decoder's state before each offset that a token or the group may resume from, in offset order.
    pub orders: Vec<(i64, OrderState)>,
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
