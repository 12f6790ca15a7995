//! Kafka or a dump, and the topics and offsets that it has.

use std::collections::{BTreeMap, HashMap};

use snowsink_engine::source::Topics;
use snowsink_engine::source::dump::Dump;
use snowsink_engine::source::kafka::{Cluster, KafkaSettings};
use snowsink_engine::{GroupOffset, LogIdentity, Offsets, TopicPartition};

use crate::error::{Error, Result};

pub enum Source {
    Kafka(Cluster, KafkaSettings),
    Dump(Dump),
}

pub struct Topic {
    pub name: String,
    pub identity: LogIdentity,
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    pub at: TopicPartition,
    /// The source has the offsets `earliest..end`.
    pub earliest: i64,
    pub end: i64,
    pub group: Option<GroupOffset>,
}

impl Source {
    pub fn kafka(settings: &KafkaSettings, group: &str) -> Result<Self> {
        Ok(Self::Kafka(Cluster::new(settings, group)?, settings.clone()))
    }

    pub(crate) fn is_dump(&self) -> bool {
        matches!(self, Self::Dump(_))
    }

    /// The topics that match, by name.
    fn topics(&self, wanted: &Topics) -> Result<Vec<Topic>> {
        match self {
            Self::Kafka(cluster, _) => kafka_topics(cluster, wanted),
            Self::Dump(dump) => {
                let ends = dump.ranges(wanted)?.into_iter().map(|(at, range)| (at, range.end)).collect();
                by_topic(&Offsets::new(), ends, HashMap::new(), |_| Ok(LogIdentity::dump()))
            }
        }
    }

    /// Those of them that go to tables. A pattern may match the topic of the dead letters, which does not.
    pub(crate) fn topics_for_tables(
        &self,
        wanted: &Topics,
        dead_letters: Option<&str>,
    ) -> Result<Vec<Topic>> {
        let mut topics = self.topics(wanted)?;
        topics.retain(|topic| dead_letters != Some(&topic.name));
        Ok(topics)
    }

    pub(crate) fn topic(&self, name: &str) -> Result<Option<Topic>> {
        let all = match self {
            Self::Kafka(..) => self.topics(&Topics::new([name])?)?,
            Self::Dump(_) => self.topics(&Topics::default())?,
        };
        Ok(all.into_iter().find(|topic| topic.name == name))
    }
}

fn kafka_topics(cluster: &Cluster, wanted: &Topics) -> Result<Vec<Topic>> {
    let partitions = cluster.partitions(wanted)?;
    let mut names: Vec<&str> = partitions.iter().map(|at| &*at.topic).collect();
    names.dedup();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let described = cluster.describe(&names)?;
    let identity = |name: &str| match described.get(name) {
        Some(metadata) => Ok(metadata.clone()?.0),
        None => Err(Error::Input(format!("the topic {name} was just deleted; try again"))),
    };
    let (beginnings, ends) = (cluster.beginnings(&partitions)?, cluster.ends(&partitions)?);
    by_topic(&beginnings, ends, cluster.group_offsets(&partitions)?, identity)
}

fn by_topic(
    beginnings: &Offsets,
    ends: Offsets,
    mut group_offsets: HashMap<TopicPartition, GroupOffset>,
    identity: impl Fn(&str) -> Result<LogIdentity>,
) -> Result<Vec<Topic>> {
    let mut topics: BTreeMap<String, Vec<Partition>> = BTreeMap::new();
    for (at, end) in BTreeMap::from_iter(ends) {
        let (earliest, group) = (beginnings.get(&at).copied().unwrap_or(0), group_offsets.remove(&at));
        topics.entry(at.topic.to_string()).or_default().push(Partition { at, earliest, end, group });
    }
    let topic = |(name, partitions): (String, _)| Ok(Topic { identity: identity(&name)?, name, partitions });
    topics.into_iter().map(topic).collect()
}
