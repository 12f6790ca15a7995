//! Where records come from: Kafka, or a dump of it.

pub mod dump;
pub mod kafka;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use snowsink_decode::{Headers, Record};

use crate::inbox::{Offsets, PartitionId};
use crate::partition::GroupOffset;
use crate::token::LogIdentity;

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

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.partition)
    }
}

/// Topic names, and regular expressions, which start with `^`.
#[derive(Debug, Clone, Default)]
pub struct Topics {
    names: Vec<String>,
    patterns: Vec<regex::Regex>,
}

impl Topics {
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let mut topics = Self::default();
        for entry in entries {
            if entry.starts_with('^') {
                let pattern = regex::Regex::new(entry);
                topics
                    .patterns
                    .push(pattern.map_err(|error| format!("the topic pattern is not valid: {error}"))?);
            } else if is_topic_name(entry) {
                topics.names.push(entry.into());
            } else {
                return Err(format!(
                    "{entry:?} is not a topic name; a regular expression must start with `^`"
                ));
            }
        }
        Ok(topics)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn patterns(&self) -> &[regex::Regex] {
        &self.patterns
    }

    /// A pattern never takes Kafka's own topics.
    pub fn matches(&self, topic: &str) -> bool {
        let internal = ["__consumer_offsets", "__transaction_state", "__share_group_state", "_schemas"];
        self.names.iter().any(|name| name == topic)
            || !internal.contains(&topic) && self.patterns.iter().any(|pattern| pattern.is_match(topic))
    }
}

fn is_topic_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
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
    fn start(&mut self, lane: PartitionId, at: &TopicPartition, from: Option<i64>) -> Result<(), String>;
    /// Nothing that was fetched before this call is delivered after it.
    fn stop(&mut self, at: &TopicPartition);
    /// Delivers a few items without waiting, and says whether more may be ready.
    fn poll(&mut self, deliver: &mut dyn FnMut(PartitionId, Item<'_>)) -> Result<bool, String>;
    /// Stands in for `poll` while no records are wanted.
    fn keep_alive(&mut self) {}
}

/// What the source knows of a partition, apart from its records.
#[derive(Debug, Clone)]
pub struct SourceMetadata {
    pub identity: LogIdentity,
    /// All partitions of the topic.
    pub partitions: Vec<i32>,
    pub group: Option<GroupOffset>,
}

pub type Reply<T> = Box<dyn FnOnce(T) + Send>;

/// Answers come in the order of the questions, and reflect the source as it was after the question.
pub trait SourceAdmin: Send + Sync {
    fn facts(&self, at: &TopicPartition, reply: Reply<Result<SourceMetadata, String>>);
    /// The topic's identity, or `None` if it is gone.
    fn identify(&self, topic: &Arc<str>, reply: Reply<Option<LogIdentity>>);
    fn commit(&self, at: &TopicPartition, mark: GroupOffset);
    /// Sends the last commits and leaves the group.
    fn close(&self);
}

pub struct Opened {
    pub feeds: Vec<Box<dyn RecordSource>>,
    pub catalog: Arc<dyn SourceAdmin>,
    /// Where each partition ends, if the run is finite.
    pub until: Option<Offsets>,
}
