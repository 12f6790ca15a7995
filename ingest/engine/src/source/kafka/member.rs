//! The member of the consumer group. It fetches nothing, so a stalled Snowflake cannot make it time out.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::{Mutex, MutexGuard};
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::client::{KafkaSettings, Logs, create};
use super::cluster::commit;
use crate::source::api::{Events, SourceEvent};
use crate::source::error::SourceError;
use crate::token::GroupOffset;
use crate::topic::TopicPartition;

const POLL: Duration = Duration::from_millis(50);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A commit fails while the group rebalances, and the last one has no later one to make up for it.
const LAST_COMMIT_ATTEMPTS: usize = 20;

#[derive(Default)]
pub struct Shared {
    offsets: Mutex<HashMap<TopicPartition, GroupOffset>>,
    pub closing: AtomicBool,
}

impl Shared {
    /// The positions that the group has not been told yet.
    pub fn offsets(&self) -> MutexGuard<'_, HashMap<TopicPartition, GroupOffset>> {
        self.offsets.lock()
    }

    /// Whether all is committed now.
    fn commit(&self, consumer: &BaseConsumer<MemberContext>) -> bool {
        let offsets = self.offsets().clone();
        if offsets.is_empty() {
            return true;
        }
        let outcome = commit(consumer, &offsets);
        match &outcome {
            Ok(()) => self.offsets().retain(|at, offset| offsets.get(at) != Some(offset)),
            Err(error) => tracing::debug!("the group's offsets are not committed yet: {error}"),
        }
        outcome.is_ok()
    }
}

struct MemberContext {
    logs: Logs,
    events: Events,
    shared: Arc<Shared>,
}

impl AsRef<Logs> for MemberContext {
    fn as_ref(&self) -> &Logs {
        &self.logs
    }
}

impl ClientContext for MemberContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.logs.generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logs.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logs.error(error, reason);
    }
}

impl ConsumerContext for MemberContext {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        change: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let elements = list.elements();
        let partitions: Vec<_> =
            elements.iter().map(|at| TopicPartition::new(at.topic(), at.partition())).collect();
        let cooperative = matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative);
        let nothing = TopicPartitionList::new();
        let answered = if change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            (self.events)(SourceEvent::Assigned(partitions));
            if cooperative { consumer.incremental_assign(&nothing) } else { consumer.assign(&nothing) }
        } else {
            self.give_up(consumer, partitions);
            if cooperative { consumer.incremental_unassign(&nothing) } else { consumer.unassign() }
        };
        if let Err(error) = answered {
            tracing::warn!("Kafka: the rebalance was not acknowledged: {error}");
        }
    }
}

impl MemberContext {
    fn give_up(&self, consumer: &BaseConsumer<Self>, partitions: Vec<TopicPartition>) {
        let lost = consumer.assignment_lost();
        if !self.shared.closing.load(Relaxed) {
            let (guard, drained) = crossbeam_channel::bounded::<()>(0);
            (self.events)(SourceEvent::Revoked {
                partitions: partitions.clone(),
                lost,
                guard: Box::new(guard),
            });
            while drained.recv_timeout(POLL).is_err_and(|error| error.is_timeout())
                && !self.shared.closing.load(Relaxed)
            {}
            if !lost {
                self.shared.commit(consumer);
            }
        }
        let mut offsets = self.shared.offsets();
        partitions.iter().for_each(|at| drop(offsets.remove(at)));
    }
}

pub struct Member {
    consumer: BaseConsumer<MemberContext>,
}

impl Member {
    pub fn new(
        settings: &KafkaSettings,
        group: &str,
        client_id: &str,
        events: Events,
        shared: Arc<Shared>,
    ) -> Result<Self, SourceError> {
        let mut defaults = vec![("client.id", client_id)];
        // With the newer protocol these are the broker's to set.
        if settings.properties.get("group.protocol").is_none_or(|protocol| protocol != "consumer") {
            defaults.extend([
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("session.timeout.ms", "20000"),
                ("heartbeat.interval.ms", "1500"),
            ]);
        }
        let mut config = settings.config(&defaults);
        config.set("group.id", group).set("enable.auto.commit", "false");
        Ok(Self {
            consumer: create(
                &config,
                MemberContext { logs: Logs::new(settings), events, shared },
                BaseConsumer::client,
            )?,
        })
    }

    /// Stays in the group until `Shared::closing`, subscribed to the topics last received.
    pub fn run(self, subscriptions: &Receiver<Vec<String>>) -> Result<(), SourceError> {
        let shared = &self.consumer.context().shared;
        let mut committed = Instant::now();
        while !shared.closing.load(Relaxed) {
            match subscriptions.try_iter().last() {
                Some(topics) if topics.is_empty() => self.consumer.unsubscribe(),
                Some(topics) => {
                    let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
                    self.consumer
                        .subscribe(&topics)
                        .map_err(|error| SourceError::Kafka(format!("Kafka: {error}")))?;
                }
                None => {}
            }
            self.poll()?;
            if committed.elapsed() >= COMMIT_INTERVAL {
                shared.commit(&self.consumer);
                committed = Instant::now();
            }
        }
        for _ in 0..LAST_COMMIT_ATTEMPTS {
            if shared.commit(&self.consumer) {
                break;
            }
            self.poll()?;
        }
        Ok(())
    }

    fn poll(&self) -> Result<(), SourceError> {
        let Some(Err(error)) = self.consumer.poll(POLL) else { return Ok(()) };
        if let Some((_, reason)) = self.consumer.client().fatal_error() {
            return Err(SourceError::Kafka(format!("Kafka: {reason}")));
        }
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::GroupAuthorizationFailed) => Err(SourceError::Kafka(format!(
                "Kafka: {error}. Allow this user to read the consumer group that `name` sets"
            ))),
            Some(RDKafkaErrorCode::InvalidSessionTimeout | RDKafkaErrorCode::InconsistentGroupProtocol) => {
                Err(SourceError::Kafka(format!(
                    "Kafka refuses this member of the group: {error}. Check the Kafka properties"
                )))
            }
            _ => Ok(()),
        }
    }
}
