//! Input events and output actions of the partition state machine.

use std::sync::Arc;

use snowsink_decode::{Column, Shape};
use snowsink_snowflake::ChannelStatus;

use crate::batch::{DeadLetter, ReadPlan, Report};
use crate::channel_writer::{Commit, Request};
use crate::fault::Fault;
use crate::resume::ResumeEvidence;
use crate::target::Connect;
use crate::token::{GroupOffset, LogIdentity};

#[derive(Debug)]
pub enum Event {
    /// Its deadline has come.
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
    /// The topic was deleted and created again.
    Recreated,
    /// The partition is revoked or the process is stopping: finish what was read.
    Drain,
    /// The table has stopped, for this reason.
    Halt(String),
}

#[derive(Debug)]
pub enum Action {
    /// Open the channels if the pipe exists, and gather what tells where to resume.
    Connect(Connect),
    /// Run the DDL that rows of this shape need. `as_of_ms` is when the source had the shape, so that a lagging
    /// partition cannot bring back an old key.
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
    Append {
        shard: usize,
        request: Box<Request>,
    },
    StoreDeadLetters {
        letters: Vec<DeadLetter>,
        identity: LogIdentity,
        epoch: u32,
    },
    /// All before this offset is safe, and the consumer group may say so.
    CommitOffset(Box<GroupOffset>),
    Notice(Notice),
}

/// For the log and the metrics.
#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    Warning(String),
    Retrying(String),
    /// Snowflake dropped so many rows, the last for this reason.
    Rejected {
        rows: u64,
        message: Option<String>,
    },
    Committed(Commit),
}
