//! Looks now and then at which topics there are, and how far their partitions reach.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::Cluster;
use crate::inbox::Inbox;
use crate::settings::Settings;
use crate::source::TopicPartition;
use crate::token::LogIdentity;

const WATCH_INTERVAL: Duration = Duration::from_secs(10);
const WATCH_TICK: Duration = Duration::from_secs(1);

/// Expands the patterns here, so that there is one dialect of regular expressions.
pub struct Watcher {
    pub cluster: Arc<Cluster>,
    pub settings: Settings,
    pub once: bool,
}

impl Watcher {
    pub fn partitions(&self) -> Result<Vec<TopicPartition>, String> {
        let mut partitions = self.cluster.partitions(&self.settings.kafka.topics)?;
        partitions.retain(|at| self.settings.dead_letter_topic.as_deref() != Some(&at.topic));
        self.settings.router.learn(&mut partitions.iter().map(|at| &*at.topic));
        Ok(partitions)
    }

    /// A recreated topic that is as long as the old one sends the fetcher nothing that would tell.
    fn identities(&self, topics: &BTreeSet<String>) -> HashMap<String, LogIdentity> {
        let described = self.cluster.describe(&Vec::from_iter(topics.iter().map(String::as_str)));
        described.into_iter().flatten().filter_map(|(name, facts)| Some((name, facts.ok()?.0))).collect()
    }

    pub fn run(
        &self,
        mut partitions: Vec<TopicPartition>,
        subscribe: &Sender<Vec<String>>,
        inbox: &Sender<Inbox>,
        closed: &Receiver<()>,
    ) {
        let mut subscribed = BTreeSet::new();
        let mut looked: Option<Instant> = None;
        let refresh = self.settings.kafka.properties.get("topic.metadata.refresh.interval.ms");
        let refresh = refresh.and_then(|ms| ms.parse().ok()).map(Duration::from_millis);
        let interval = refresh.map_or(WATCH_INTERVAL, |refresh| refresh.min(WATCH_INTERVAL));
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
                        drop(inbox.send(Inbox::Identities(self.identities(&subscribed))));
                    }
                    self.cluster.ends(&partitions)
                });
                drop(
                    inbox.send(Inbox::SourceTrouble(
                        ends.map(|ends| drop(inbox.send(Inbox::Ends(ends)))).err(),
                    )),
                );
                looked = Some(Instant::now());
            }
            if closed.recv_timeout(WATCH_TICK).is_err_and(|error| error.is_disconnected()) {
                return;
            }
            self.cluster.keep_alive();
            if self.once
                && let Ok(marks) = self.cluster.group_offsets(&partitions)
            {
                drop(inbox.send(Inbox::GroupOffsets(
                    marks.into_iter().map(|(at, mark)| (at, mark.next)).collect(),
                )));
            }
        }
    }
}
