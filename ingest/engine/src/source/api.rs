//! What Kafka and a dump both provide.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use snowsink_decode::{Headers, Record};
use snowsink_snowflake::Remedy;

use super::error::SourceError;
use super::topics::Topics;
use crate::batch::DeadLetter;
use crate::fault::Fault;
use crate::token::{GroupOffset, LogIdentity};
use crate::topic::{Offsets, TopicPartition};

/// A small number that a partition keeps for the life of the process, also while another process owns it.
pub type PartitionId = usize;

#[derive(Clone)]
pub enum Input {
    /// With `once`, the run ends when all that Kafka held at the start is committed.
    Kafka {
        once: bool,
    },
    Dump(PathBuf),
}

impl Input {
    pub fn is_finite(&self) -> bool {
        !matches!(self, Self::Kafka { once: false })
    }
}

/// A record's headers, all of which a dead letter keeps.
pub trait HeaderList: Headers {
    fn all(&self) -> Vec<(String, Option<Bytes>)>;
}

impl HeaderList for () {
    fn all(&self) -> Vec<(String, Option<Bytes>)> {
        Vec::new()
    }
}

pub enum Item<'a> {
    /// The last part is the value that comes next, if it is at hand, for the decoder to prefetch.
    Record(&'a Record<'a>, &'a dyn HeaderList, &'a [u8]),
    /// Nothing below `next` is left to read.
    CaughtUp {
        next: i64,
    },
    OutOfRange,
    /// The partition cannot be read any further.
    Broken(String),
}

/// One worker's connection to the source.
pub trait RecordSource: Send {
    /// Delivers the partition from this offset on, or from its earliest record.
    fn start(&mut self, id: PartitionId, at: &TopicPartition, from: Option<i64>) -> Result<(), SourceError>;
    /// Nothing that was fetched before this call is delivered after it.
    fn stop(&mut self, at: &TopicPartition);
    /// Delivers a few items without waiting, and says whether more may be ready.
    fn poll(&mut self, deliver: &mut dyn FnMut(PartitionId, Item<'_>)) -> Result<bool, SourceError>;
    /// Stands in for `poll` while no records are wanted.
    fn keep_alive(&mut self) {}
}

/// What the source knows of a partition, apart from its records.
#[derive(Debug, Clone)]
pub struct PartitionMetadata {
    pub identity: LogIdentity,
    /// How many the topic has.
    pub partitions: u32,
    pub group: Option<GroupOffset>,
    /// The earliest offset of each of the topic's partitions. It may be empty if the group knows of rows from this one.
    pub beginnings: Vec<i64>,
}

pub type Reply<T> = Box<dyn FnOnce(T) + Send>;

/// Waits for the reply to a call.
pub async fn ask<T: Send + 'static>(call: impl FnOnce(Reply<T>)) -> Result<T, Fault> {
    let (reply, answer) = tokio::sync::oneshot::channel();
    call(Box::new(move |value| drop(reply.send(value))));
    answer.await.map_err(|_| Fault::new(Remedy::Retry, "the source is closed"))
}

/// Metadata and the consumer group. Replies come in the order of the calls, and are never from a cache.
pub trait SourceAdmin: Send + Sync {
    fn metadata(&self, at: &TopicPartition, reply: Reply<Result<PartitionMetadata, SourceError>>);
    /// The topic's identity, or `None` if it is gone.
    fn identify(&self, topic: &Arc<str>, reply: Reply<Option<LogIdentity>>);
    /// Gives back the letters, each with its record if that can still be read.
    fn add_payloads(&self, at: &TopicPartition, letters: Vec<DeadLetter>, reply: Reply<Vec<DeadLetter>>);
    fn commit(&self, at: &TopicPartition, offset: GroupOffset);
    /// Sends the last commits and leaves the group.
    fn close(&self);
}

/// What the source tells the coordinator unasked.
pub enum SourceEvent {
    Assigned(Vec<TopicPartition>),
    /// The rebalance waits until `guard` is dropped. Lost partitions may have a new owner already.
    Revoked {
        partitions: Vec<TopicPartition>,
        lost: bool,
        guard: Box<dyn Send>,
    },
    /// Where the partitions end now.
    Ends(Offsets),
    LastEvents(LastEvents),
    /// Each topic's identity, as it was a moment ago.
    Identities(HashMap<String, LogIdentity>),
    /// In a finite run, the group's offsets: how far other processes have come.
    GroupOffsets(Offsets),
    /// Why the source cannot be reached, or `None` when it can again.
    Outage(Option<SourceError>),
    Failed(SourceError),
}

/// By source, the time of its newest record, to the second. `None` if none has been seen in Kafka.
pub type LastEvents = BTreeMap<String, Option<i64>>;

pub type Events = Arc<dyn Fn(SourceEvent) + Send + Sync>;

type OnListed = Arc<dyn Fn(&[TopicPartition]) + Send + Sync>;

/// The topics that a run reads.
#[derive(Clone)]
pub struct Subscription {
    pub topics: Topics,
    /// A pattern may match it, but it is never read.
    pub dead_letter_topic: Option<String>,
    /// Hears of all partitions before any of them is assigned.
    pub on_listed: OnListed,
}

impl Subscription {
    pub fn select(&self, mut partitions: Vec<TopicPartition>) -> Vec<TopicPartition> {
        partitions.retain(|at| self.dead_letter_topic.as_deref() != Some(&at.topic));
        partitions.sort();
        (self.on_listed)(&partitions);
        partitions
    }
}

pub struct OpenSource {
    /// One for each worker.
    pub sources: Vec<Box<dyn RecordSource>>,
    pub admin: Arc<dyn SourceAdmin>,
    /// Where each partition ends, if the run is finite.
    pub until: Option<Offsets>,
}
