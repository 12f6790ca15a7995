//! Looks now and then at which topics there are, how far their partitions reach, and how fresh they are.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::cluster::Cluster;
use super::freshness::Freshness;
use crate::source::api::{Events, SourceEvent, Subscription};
use crate::source::error::SourceError;
use crate::token::LogIdentity;
use crate::topic::TopicPartition;

const WATCH_INTERVAL: Duration = Duration::from_secs(10);
const WATCH_TICK: Duration = Duration::from_secs(1);

/// Expands the patterns here, so that there is one dialect of regular expressions.
pub struct Watcher {
    pub cluster: Arc<Cluster>,
    pub subscription: Subscription,
    /// The user's `topic.metadata.refresh.interval.ms`.
    pub refresh_interval: Option<Duration>,
    pub once: bool,
}

impl Watcher {
    pub fn partitions(&self) -> Result<Vec<TopicPartition>, SourceError> {
        Ok(self.subscription.select(self.cluster.partitions(&self.subscription.topics)?))
    }

    /// A recreated topic that is as long as the old one sends the fetcher nothing that would tell.
    fn identities(&self, topics: &BTreeSet<String>) -> HashMap<String, LogIdentity> {
        let described = self.cluster.describe(&Vec::from_iter(topics.iter().map(String::as_str)));
        described.into_iter().flatten().filter_map(|(name, topic)| Some((name, topic.ok()?.0))).collect()
    }

    pub fn run(
        &self,
        mut partitions: Vec<TopicPartition>,
        subscribe: &Sender<Vec<String>>,
        events: &Events,
        closed: &Receiver<()>,
    ) {
        let mut subscribed = BTreeSet::new();
        let (mut freshness, mut has_warned) = (Freshness::default(), false);
        let mut looked: Option<Instant> = None;
        let interval = self.refresh_interval.map_or(WATCH_INTERVAL, |refresh| refresh.min(WATCH_INTERVAL));
        loop {
            if looked.is_none_or(|at| at.elapsed() >= interval) {
                let listed =
                    if self.once || looked.is_none() { Ok(partitions.clone()) } else { self.partitions() };
                let ends = listed.and_then(|listed| {
                    let topics: BTreeSet<String> = listed.iter().map(|at| at.topic.to_string()).collect();
                    if topics != subscribed {
                        drop(subscribe.send(topics.iter().cloned().collect()));
                    }
                    (subscribed, partitions) = (topics, listed);
                    if looked.is_some() {
                        events(SourceEvent::Identities(self.identities(&subscribed)));
                    }
                    self.cluster.ends(&partitions)
                });
                let asks_freshness = ends.is_ok() && !self.once;
                events(SourceEvent::Outage(ends.map(|ends| events(SourceEvent::Ends(ends))).err()));
                match asks_freshness.then(|| freshness.look(&self.cluster, &partitions)) {
                    Some(Ok(last_events)) => events(SourceEvent::LastEvents(last_events.clone())),
                    Some(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                        tracing::warn!("cannot tell the sources' age: {error}");
                    }
                    _ => {}
                }
                looked = Some(Instant::now());
            }
            if closed.recv_timeout(WATCH_TICK).is_err_and(|error| error.is_disconnected()) {
                return;
            }
            self.cluster.keep_alive();
            if self.once
                && let Ok(offsets) = self.cluster.group_offsets(&partitions)
            {
                events(SourceEvent::GroupOffsets(
                    offsets.into_iter().map(|(at, offset)| (at, offset.next)).collect(),
                ));
            }
        }
    }
}
