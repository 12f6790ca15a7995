//! Kafka as a source: one member of the consumer group, and a fetcher for each worker.

mod client;
mod cluster;
mod describe;
mod fetcher;
mod inspector;
mod member;
mod native;
mod oauth;
mod watcher;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use client::{KafkaSettings, Logs, create};
pub use cluster::Cluster;
use crossbeam_channel::{Receiver, Sender};
pub use fetcher::Fetcher;
use inspector::Question;
use member::{Member, Shared};
pub use oauth::{ClientCredentials, TokenSource, Tokens};
use rdkafka::consumer::BaseConsumer;
use watcher::Watcher;

use super::{Opened, RecordSource, Reply, SourceAdmin, SourceMetadata, TopicPartition};
use crate::channel_name::short_hash;
use crate::inbox::{self, Inbox};
use crate::partition::GroupOffset;
use crate::settings::Settings;
use crate::token::LogIdentity;
use crate::worker::Command;

/// Leaving the group is a courtesy that must not hold up the exit when Kafka is away.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const MEMBER_PREFIX: &str = "snowsink-to-";

/// Handles what a client that is not the group's member has queued: logs, errors and token renewals.
fn serve_events(consumer: &BaseConsumer<Logs>) {
    // A poll handles one event, and does not tell a log line from an empty queue.
    (0..16).for_each(|_| drop(consumer.poll(Duration::ZERO)));
}

pub(crate) fn open(
    settings: &Settings,
    once: bool,
    workers: &[Sender<Command>],
    inbox: &Sender<Inbox>,
) -> Result<Opened, String> {
    let kafka = &settings.kafka;
    let cluster = Arc::new(Cluster::new(kafka, &settings.name)?);
    let watcher = Watcher { cluster: cluster.clone(), settings: settings.clone(), once };
    let partitions = watcher.partitions()?;
    let missing = kafka.topics.names().iter().find(|name| !partitions.iter().any(|at| *at.topic == ***name));
    let absent = match missing {
        Some(name) => Some(format!("Kafka has no topic {name}, or this user may not see it")),
        None => partitions.is_empty().then(|| "no topic in Kafka matches the topics asked for".to_owned()),
    };
    match absent {
        Some(problem) if once => return Err(problem),
        Some(problem) => tracing::warn!("{problem}; waiting for it to appear"),
        None => {}
    }
    let client_id = format!("{MEMBER_PREFIX}{}", short_hash(&settings.destination()));
    // Brokers that will not describe the group cannot be checked.
    let members = cluster.members(&settings.name).unwrap_or_default();
    if members.iter().any(|member| member.starts_with(MEMBER_PREFIX) && *member != client_id) {
        return Err(format!(
            "another snowsink is in the consumer group {:?} and writes to another account, database or schema. \
             Each would get only some partitions, so give this one a `name` of its own",
            settings.name
        ));
    }
    let until = once.then(|| cluster.ends(&partitions)).transpose()?;

    let fetcher = |worker: &Sender<Command>| {
        let worker = worker.clone();
        Ok(Box::new(Fetcher::new(kafka, move || drop(worker.send(Command::Wake)))?) as Box<dyn RecordSource>)
    };
    let feeds = workers.iter().map(fetcher).collect::<Result<_, String>>()?;

    let shared = Arc::new(Shared::default());
    let member = Member::new(kafka, &settings.name, &client_id, inbox.clone(), shared.clone())?;
    let (subscribe, subscriptions) = crossbeam_channel::unbounded();
    let (in_group, left) = crossbeam_channel::bounded::<()>(0);
    inbox::spawn("kafka-member", inbox, move || {
        let _until_it_has_left = in_group;
        member.run(&subscriptions)
    })?;
    let (ask, questions) = crossbeam_channel::unbounded();
    inbox::spawn("kafka-inspector", inbox, move || {
        inspector::run(&cluster, &questions);
        Ok(())
    })?;
    let (watcher_inbox, closed) = (inbox.clone(), left.clone());
    inbox::spawn("kafka-watcher", inbox, move || {
        watcher.run(partitions, &subscribe, &watcher_inbox, &closed);
        Ok(())
    })?;
    Ok(Opened { feeds, catalog: Arc::new(KafkaCatalog { ask, shared, left }), until })
}

struct KafkaCatalog {
    ask: Sender<Question>,
    shared: Arc<Shared>,
    /// Disconnects when the member has left the group.
    left: Receiver<()>,
}

impl SourceAdmin for KafkaCatalog {
    fn facts(&self, at: &TopicPartition, reply: Reply<Result<SourceMetadata, String>>) {
        drop(self.ask.send(Question::SourceMetadata(at.clone(), reply)));
    }

    fn identify(&self, topic: &Arc<str>, reply: Reply<Option<LogIdentity>>) {
        drop(self.ask.send(Question::Identity(topic.clone(), reply)));
    }

    fn commit(&self, at: &TopicPartition, mark: GroupOffset) {
        self.shared.marks().insert(at.clone(), mark);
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
