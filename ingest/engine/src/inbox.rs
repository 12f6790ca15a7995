//! The messages that reach the coordinator.

use std::collections::HashMap;

use crossbeam_channel::Sender;
use snowsink_snowflake::ObjectName;
use snowsink_tables::Health;

use crate::partition::{Event, Report};
use crate::source::TopicPartition;
use crate::token::LogIdentity;
use crate::worker::BatchStats;

/// A partition keeps its id for the life of the process, also while another process owns it.
pub type PartitionId = usize;

/// Says whom an answer is for. An answer whose ticket is no longer the lane's is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    pub lane: PartitionId,
    /// Counts the times that the partition was assigned to this process.
    pub tenure: u32,
    pub generation: u32,
}

pub type Offsets = HashMap<TopicPartition, i64>;

pub enum Inbox {
    Assigned(Vec<TopicPartition>),
    /// The group waits until `released` is dropped. Lost partitions may have a new owner already.
    Revoked {
        partitions: Vec<TopicPartition>,
        lost: bool,
        released: Sender<()>,
    },
    /// Where the partitions end now.
    Ends(Offsets),
    /// The topics' identities, as they were a moment ago.
    Identities(HashMap<String, LogIdentity>),
    /// In a finite run, the group's offsets: how far other processes have come.
    GroupOffsets(Offsets),
    /// Why the source cannot be reached, or `None` when it can again.
    SourceTrouble(Option<String>),
    Lane(Ticket, Event),
    Read {
        ticket: Ticket,
        report: Report,
        tally: BatchStats,
        identity: Option<LogIdentity>,
    },
    NeedSchema {
        ticket: Ticket,
        id: u32,
    },
    /// The outcome of one attempt to fetch a schema. Attempts go on until one succeeds.
    SchemaFetched {
        ticket: Ticket,
        result: Result<(), String>,
    },
    StatusAnswered(ObjectName),
    CurrentState(ObjectName, Health),
    /// Something is wrong with the current-state table, while its changelog is fine.
    CurrentProblem(ObjectName, String),
    Stop,
    Fatal(String),
}

/// Starts a thread whose failure, or panic, ends the run instead of leaving it stuck.
pub fn spawn(
    name: &str,
    inbox: &Sender<Inbox>,
    work: impl FnOnce() -> Result<(), String> + Send + 'static,
) -> Result<std::thread::JoinHandle<()>, String> {
    let (inbox, panicked) =
        (inbox.clone(), format!("the thread `{name}` panicked, which is a bug in snowsink"));
    let guarded = move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        if let Err(reason) = outcome.unwrap_or(Err(panicked)) {
            drop(inbox.send(Inbox::Fatal(reason)));
        }
    };
    std::thread::Builder::new()
        .name(name.into())
        .spawn(guarded)
        .map_err(|error| format!("cannot start a thread: {error}"))
}
