//! Questions to the cluster: its topics, their ends, and a consumer group's offsets. Every call blocks.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{KafkaSettings, Logs, create, serve_events};
use super::describe::describe_topics;
use crate::source::error::SourceError;
use crate::source::topics::Topics;
use crate::token::{GroupOffset, LogIdentity};
use crate::topic::{Offsets, TopicPartition};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A topic's identity and its number of partitions, or why the broker would not say.
pub type TopicMetadata = Result<(LogIdentity, usize), SourceError>;

/// A client that never joins the group.
pub struct Cluster {
    consumer: BaseConsumer<Logs>,
    brokers: String,
    /// The broker that last described topics. Left alone, librdkafka asks the controller, which some lack.
    describer: Mutex<Option<i32>>,
}

impl Cluster {
    pub fn new(settings: &KafkaSettings, group: &str) -> Result<Self, SourceError> {
        let mut config = settings.config(&[("isolation.level", "read_committed")]);
        // A second client with the member's static id would fence it.
        config.remove("group.instance.id").set("group.id", group).set("enable.auto.commit", "false");
        let cluster = Self {
            consumer: create(&config, Logs::new(settings), BaseConsumer::client)?,
            brokers: settings.brokers.clone(),
            describer: Mutex::default(),
        };
        // With OAUTHBEARER it does not connect before it has been given a token.
        cluster.keep_alive();
        Ok(cluster)
    }

    /// Lets the client log and renew its token. Call it now and then.
    pub fn keep_alive(&self) {
        serve_events(&self.consumer);
    }

    fn failed(&self, error: impl std::fmt::Display) -> SourceError {
        self.keep_alive();
        let cause =
            self.consumer.context().last_failure().map(|cause| format!(" ({cause})")).unwrap_or_default();
        SourceError::Unreachable { brokers: self.brokers.clone(), cause: format!("{error}{cause}") }
    }

    /// Every partition of the topics that match, in order.
    pub fn partitions(&self, topics: &Topics) -> Result<Vec<TopicPartition>, SourceError> {
        self.keep_alive();
        let metadata = self.consumer.fetch_metadata(None, TIMEOUT).map_err(|error| self.failed(error))?;
        let mut found = Vec::new();
        for topic in metadata.topics().iter().filter(|topic| topics.matches(topic.name())) {
            let first = TopicPartition::new(topic.name(), 0);
            found.extend(
                topic.partitions().iter().map(|p| TopicPartition { partition: p.id(), ..first.clone() }),
            );
        }
        found.sort();
        Ok(found)
    }

    fn live_broker(&self) -> Result<i32, SourceError> {
        let metadata = self.consumer.fetch_metadata(None, TIMEOUT).map_err(|error| self.failed(error))?;
        let ids: Vec<i32> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        let answered = Some(metadata.orig_broker_id()).filter(|id| ids.contains(id));
        answered.or_else(|| fastrand::choice(ids)).ok_or_else(|| self.failed("it names no broker"))
    }

    /// A topic that does not exist has no entry.
    pub fn describe(&self, topics: &[&str]) -> Result<HashMap<String, TopicMetadata>, SourceError> {
        let client = self.consumer.client();
        let mut describer = self.describer.lock();
        let broker = describer.take().map_or_else(|| self.live_broker(), Ok)?;
        let described =
            describe_topics(client, broker, topics, TIMEOUT).map_err(|error| self.failed(error))?;
        *describer = Some(broker);
        let cluster =
            client.fetch_cluster_id(TIMEOUT).ok_or_else(|| self.failed("it gives no cluster id"))?;
        let topics = described.into_iter().map(|(name, topic)| {
            (name, topic.map(|topic| (LogIdentity::kafka(&cluster, topic.id), topic.partitions)))
        });
        Ok(topics.collect())
    }

    /// The offset after the last record that a consumer can read.
    pub fn ends(&self, partitions: &[TopicPartition]) -> Result<Offsets, SourceError> {
        self.offsets_at(partitions, Offset::End)
    }

    pub fn beginnings(&self, partitions: &[TopicPartition]) -> Result<Offsets, SourceError> {
        self.offsets_at(partitions, Offset::Beginning)
    }

    fn offsets_at(&self, partitions: &[TopicPartition], which: Offset) -> Result<Offsets, SourceError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let mut asked = list_of(partitions);
        let answer =
            asked.set_all_offsets(which).and_then(|()| self.consumer.offsets_for_times(asked, TIMEOUT));
        let answer = answer.map_err(|error| self.failed(error))?;
        let entry = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            let at = TopicPartition::new(element.topic(), element.partition());
            match (element.error(), element.offset()) {
                (Ok(()), Offset::Offset(offset)) => Ok((at, offset)),
                (Ok(()), _) => Err(SourceError::Kafka(format!("Kafka gives no offset for {at}"))),
                (Err(error), _) => {
                    Err(SourceError::Kafka(format!("Kafka gives no offset for {at}: {error}")))
                }
            }
        };
        answer.elements().iter().map(entry).collect()
    }

    /// Those of the partitions that have a record with at least this timestamp.
    pub(super) fn with_records_since(
        &self,
        asked: &HashMap<&TopicPartition, i64>,
    ) -> Result<HashSet<TopicPartition>, SourceError> {
        let mut list = TopicPartitionList::with_capacity(asked.len());
        let answer = asked
            .iter()
            .try_for_each(|(at, ms)| list.add_partition_offset(&at.topic, at.partition, Offset::Offset(*ms)))
            .and_then(|()| self.consumer.offsets_for_times(list, TIMEOUT));
        let mut found = HashSet::new();
        for element in answer.map_err(|error| self.failed(error))?.elements() {
            let at = TopicPartition::new(element.topic(), element.partition());
            element
                .error()
                .map_err(|error| SourceError::Kafka(format!("Kafka cannot search {at} by time: {error}")))?;
            found.extend(matches!(element.offset(), Offset::Offset(_)).then_some(at));
        }
        Ok(found)
    }

    /// The group's offsets that snowsink committed. Those of other programs prove nothing.
    pub fn group_offsets(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<HashMap<TopicPartition, GroupOffset>, SourceError> {
        if partitions.is_empty() {
            return Ok(HashMap::new());
        }
        let answer = self.consumer.committed_offsets(list_of(partitions), TIMEOUT);
        let answer = answer.map_err(|error| {
            SourceError::Kafka(format!("cannot read the consumer group's offsets: {error}"))
        })?;
        let mut offsets = HashMap::new();
        for element in answer.elements() {
            let at = TopicPartition::new(element.topic(), element.partition());
            element.error().map_err(|error| {
                SourceError::Kafka(format!("cannot read the consumer group's offset of {at}: {error}"))
            })?;
            if let Offset::Offset(next) = element.offset()
                && let Ok(token) = element.metadata().parse()
            {
                offsets.insert(at, GroupOffset { next, token });
            }
        }
        Ok(offsets)
    }

    /// Kafka refuses this while the group has members.
    pub fn set_group_offsets(
        &self,
        offsets: &HashMap<TopicPartition, GroupOffset>,
    ) -> Result<(), SourceError> {
        commit(&self.consumer, offsets).map_err(|error| SourceError::Kafka(error.to_string()))
    }

    /// The client ids of the group's members.
    pub fn members(&self, group: &str) -> Result<Vec<String>, SourceError> {
        let list =
            self.consumer.fetch_group_list(Some(group), TIMEOUT).map_err(|error| self.failed(error))?;
        let members = list.groups().iter().flat_map(|group| group.members());
        Ok(members.map(|member| member.client_id().to_owned()).collect())
    }
}

fn list_of(partitions: &[TopicPartition]) -> TopicPartitionList {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for at in partitions {
        list.add_partition(&at.topic, at.partition);
    }
    list
}

pub(super) fn commit<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    offsets: &HashMap<TopicPartition, GroupOffset>,
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::with_capacity(offsets.len());
    for (at, offset) in offsets {
        let mut element = list.add_partition(&at.topic, at.partition);
        element.set_offset(Offset::Offset(offset.next))?;
        element.set_metadata(offset.token.to_string());
    }
    consumer.commit(&list, CommitMode::Sync)
}
