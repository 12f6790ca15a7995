//! When each source last wrote an event or a heartbeat to Kafka.
//!
//! It asks the brokers' time indexes and fetches no record. So every process knows it, whichever partitions it owns,
//! and also after a restart.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::cluster::Cluster;
use crate::clock::now_ms;
use crate::source::api::LastEvents;
use crate::source::error::SourceError;
use crate::source::topics::Topics;
use crate::topic::TopicPartition;

const HEARTBEAT_PREFIX: &str = "__debezium-heartbeat.";

#[derive(Default)]
pub struct Freshness {
    /// The `topic.prefix` of each connector that has a heartbeat topic.
    connectors: BTreeSet<String>,
    last_events: LastEvents,
}

impl Freshness {
    /// The connector whose `topic.prefix` the topic has, or else the first part of its name.
    pub fn source_of<'a>(&self, topic: &'a str) -> &'a str {
        let topic = topic.strip_prefix(HEARTBEAT_PREFIX).unwrap_or(topic);
        let mut prefixes = std::iter::successors(Some(topic), |name| Some(name.rsplit_once('.')?.0));
        prefixes.find(|name| self.connectors.contains(*name) || !name.contains('.')).unwrap_or(topic)
    }

    /// Looks at the sources of these partitions. Their heartbeats count even where the sink does not read them.
    pub fn look(&mut self, cluster: &Cluster, read: &[TopicPartition]) -> Result<&LastEvents, SourceError> {
        let heartbeats =
            cluster.partitions(&Topics::new([&*format!("^{}", regex::escape(HEARTBEAT_PREFIX))])?)?;
        self.connectors = heartbeats.iter().map(|at| at.topic[HEARTBEAT_PREFIX.len()..].into()).collect();
        let mut sources = BTreeMap::<&str, BTreeSet<&TopicPartition>>::new();
        for at in read {
            sources.entry(self.source_of(&at.topic)).or_default().insert(at);
        }
        for at in &heartbeats {
            sources.get_mut(self.source_of(&at.topic)).map(|partitions| partitions.insert(at));
        }

        let search = |(source, partitions): (&&str, _)| {
            Search::new(partitions, self.last_events.get(*source).copied().flatten(), now_ms())
        };
        let mut searches: Vec<_> = sources.iter().map(search).collect();
        loop {
            let asked: HashMap<_, _> = searches.iter().flat_map(Search::questions).collect();
            if asked.is_empty() {
                break;
            }
            let found = cluster.with_records_since(&asked)?;
            searches.iter_mut().for_each(|search| search.narrow(|at| found.contains(at)));
        }
        let found = searches.iter().map(|search| (search.found > 0).then_some(search.found * 1000));
        self.last_events = sources.keys().map(|source| source.to_string()).zip(found).collect();
        Ok(&self.last_events)
    }
}

/// A binary search for the latest second from which on some partition has a record.
struct Search<'a> {
    /// Those that may have the newest record.
    partitions: Vec<&'a TopicPartition>,
    /// The answer is in `found..end`.
    found: i64,
    end: i64,
    /// The first question is for anything new at all, which settles an idle source at once.
    is_first: bool,
}

impl<'a> Search<'a> {
    fn new(partitions: &BTreeSet<&'a TopicPartition>, known_ms: Option<i64>, now_ms: i64) -> Self {
        let partitions = partitions.iter().copied().collect();
        Self { partitions, found: known_ms.unwrap_or(0) / 1000, end: now_ms / 1000 + 1, is_first: true }
    }

    fn second(&self) -> Option<i64> {
        let second = if self.is_first { self.found + 1 } else { self.found.midpoint(self.end) };
        (self.found + 1 < self.end).then_some(second)
    }

    fn questions(&self) -> impl Iterator<Item = (&'a TopicPartition, i64)> {
        self.partitions.iter().filter_map(|at| Some((*at, self.second()? * 1000)))
    }

    fn narrow(&mut self, has_record: impl Fn(&TopicPartition) -> bool) {
        let Some(second) = self.second() else { return };
        self.is_first = false;
        if self.partitions.iter().any(|at| has_record(at)) {
            self.partitions.retain(|at| has_record(at));
            self.found = second;
        } else {
            self.end = second;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_belongs_to_the_connector_with_the_longest_prefix() {
        let connectors = ["eu", "eu.shop"].map(String::from).into();
        let freshness = Freshness { connectors, ..Freshness::default() };
        for (topic, source) in [
            ("eu.shop.public.orders", "eu.shop"),
            ("__debezium-heartbeat.eu.shop", "eu.shop"),
            ("eu.shopping.orders", "eu"),
            ("us.public.orders", "us"),
            ("clicks", "clicks"),
        ] {
            assert_eq!(freshness.source_of(topic), source);
        }
    }
}
