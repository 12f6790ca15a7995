//! Joins the consumer group, and starts the Kafka clients and their threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::client::KafkaSettings;
use super::cluster::Cluster;
use super::fetcher::Fetcher;
use super::inspector::{self, Question};
use super::member::{Member, Shared};
use super::watcher::Watcher;
use crate::batch::DeadLetter;
use crate::source::api::{
    Events, OpenSource, PartitionMetadata, RecordSource, Reply, SourceAdmin, Subscription,
};
use crate::source::error::SourceError;
use crate::source::payloads::add_payloads_from;
use crate::source::thread::spawn;
use crate::token::{GroupOffset, LogIdentity};
use crate::topic::TopicPartition;

/// Leaving the group is a courtesy that must not hold up the exit when Kafka is away.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const MEMBER_PREFIX: &str = "snowsink-to-";

pub struct Group<'a> {
    pub name: &'a str,
    /// A hash of where its members write.
    pub destination: String,
}

/// Makes a fetcher for each of `wakers`, which it calls when records arrive.
pub fn open(
    kafka: &KafkaSettings,
    group: Group<'_>,
    subscription: Subscription,
    once: bool,
    wakers: impl Iterator<Item = impl Fn() + Send + Sync + 'static>,
    events: &Events,
) -> Result<OpenSource, SourceError> {
    let cluster = Arc::new(Cluster::new(kafka, group.name)?);
    let refresh_ms =
        kafka.properties.get("topic.metadata.refresh.interval.ms").and_then(|ms| ms.parse().ok());
    let watcher = Watcher {
        cluster: cluster.clone(),
        subscription,
        refresh_interval: refresh_ms.map(Duration::from_millis),
        once,
    };
    let partitions = watcher.partitions()?;
    let missing = kafka.topics.names().iter().find(|name| !partitions.iter().any(|at| *at.topic == ***name));
    let absent = match missing {
        Some(name) => Some(format!("Kafka has no topic {name}, or this user may not see it")),
        None => partitions.is_empty().then(|| "no topic in Kafka matches the topics asked for".to_owned()),
    };
    match absent {
        Some(problem) if once => return Err(SourceError::Kafka(problem)),
        Some(problem) => tracing::warn!("{problem}; waiting for it to appear"),
        None => {}
    }
    let client_id = format!("{MEMBER_PREFIX}{}", group.destination);
    // Brokers that will not describe the group cannot be checked.
    let members = cluster.members(group.name).unwrap_or_default();
    if members.iter().any(|member| member.starts_with(MEMBER_PREFIX) && *member != client_id) {
        return Err(SourceError::Settings(format!(
            "another snowsink is in the consumer group {:?} and writes to another account, database or schema. \
             Each would get only some partitions, so give this one a `name` of its own",
            group.name
        )));
    }
    let until = once.then(|| cluster.ends(&partitions)).transpose()?;

    let fetcher = |wake| Ok(Box::new(Fetcher::new(kafka, wake)?) as Box<dyn RecordSource>);
    let sources = wakers.map(fetcher).collect::<Result<_, SourceError>>()?;

    let shared = Arc::new(Shared::default());
    let member = Member::new(kafka, group.name, &client_id, events.clone(), shared.clone())?;
    let (subscribe, subscriptions) = crossbeam_channel::unbounded();
    let (in_group, left) = crossbeam_channel::bounded::<()>(0);
    spawn("kafka-member", events, move || {
        let _until_it_has_left = in_group;
        member.run(&subscriptions)
    })?;
    let (ask, questions) = crossbeam_channel::unbounded();
    spawn("kafka-inspector", events, move || {
        inspector::run(&cluster, &questions);
        Ok(())
    })?;
    let (watcher_events, closed) = (events.clone(), left.clone());
    spawn("kafka-watcher", events, move || {
        watcher.run(partitions, &subscribe, &watcher_events, &closed);
        Ok(())
    })?;
    Ok(OpenSource {
        sources,
        admin: Arc::new(KafkaAdmin { settings: kafka.clone(), ask, shared, left }),
        until,
    })
}

struct KafkaAdmin {
    settings: KafkaSettings,
    ask: Sender<Question>,
    shared: Arc<Shared>,
    /// Disconnects when the member has left the group.
    left: Receiver<()>,
}

impl SourceAdmin for KafkaAdmin {
    fn metadata(&self, at: &TopicPartition, reply: Reply<Result<PartitionMetadata, SourceError>>) {
        drop(self.ask.send(Question::Metadata(at.clone(), reply)));
    }

    fn identify(&self, topic: &Arc<str>, reply: Reply<Option<LogIdentity>>) {
        drop(self.ask.send(Question::Identity(topic.clone(), reply)));
    }

    fn add_payloads(&self, at: &TopicPartition, letters: Vec<DeadLetter>, reply: Reply<Vec<DeadLetter>>) {
        let settings = self.settings.clone();
        add_payloads_from(move || Fetcher::new(&settings, || {}), at.clone(), letters, reply);
    }

    fn commit(&self, at: &TopicPartition, offset: GroupOffset) {
        self.shared.offsets().insert(at.clone(), offset);
    }

    fn close(&self) {
        self.shared.closing.store(true, Relaxed);
        drop(self.ask.send(Question::Close));
        if self.left.recv_timeout(LEAVE_TIMEOUT).is_err_and(|error| error.is_timeout()) {
            tracing::warn!(
                "Kafka did not take the group's last offsets. Nothing is lost: Snowflake has the position"
            );
        }
    }
}
