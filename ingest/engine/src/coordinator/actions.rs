//! Carries out the partitions' actions. Each answer comes back to the inbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::Retryable;
use snowsink_decode::SchemaId;
use snowsink_tables::TableSpec;
use tokio::task::JoinSet;

use super::message::{Inbox, Message};
use super::owned_partition::OwnedPartition;
use crate::backoff::retry_policy;
use crate::batch::DeadLetterBatch;
use crate::budget::Budget;
use crate::channel_name::{ChannelRole, channel_name};
use crate::monitor::Monitor;
use crate::partition::{Action, Event};
use crate::source::{PartitionId, SourceAdmin};
use crate::target::{Connector, Snowflake};
use crate::topic::Offsets;
use crate::worker::{Address, Command, ReadRequest};

const RECHECK_AFTER_PROBLEM: Duration = Duration::from_secs(30);
/// Looking again at a refused rebuild wakes the warehouse.
const CHECKS_SKIPPED_FOR_THE_USER: u32 = 12;

/// All that the coordinator acts through.
pub struct Services<S> {
    pub snowflake: Arc<S>,
    pub admin: Arc<dyn SourceAdmin>,
    /// Sends a command to the worker that reads the partition.
    pub tell_worker: Box<dyn Fn(PartitionId, Command) + Send>,
    pub inbox: Inbox,
    pub budget: Budget,
    pub monitor: Monitor,
    /// Where each partition ends, if the run is finite.
    pub until: Option<Offsets>,
}

impl<S: Snowflake> Services<S> {
    pub(super) fn perform(&self, owned: &mut OwnedPartition, action: Action, now: Instant) {
        let (snowflake, inbox) = (self.snowflake.clone(), self.inbox.clone());
        let (route, at, address) = (owned.route.clone(), owned.at.clone(), owned.address);
        let tell_worker = |command| (self.tell_worker)(address.id, command);
        let answer = move |event| inbox.send(Message::Partition(address, event));
        match action {
            Action::Connect(request) => {
                let admin = self.admin.clone();
                owned.requests.spawn(async move {
                    let connector =
                        Connector { snowflake: &*snowflake, admin: &*admin, route: &route, at: &at };
                    answer(Event::Connected(connector.connect(request, now).await.map(Box::new)));
                });
            }
            // DDL is not cut short when the generation ends.
            Action::Ensure { shape, as_of_ms } => {
                let inbox = self.inbox.clone();
                tokio::spawn(async move {
                    let ensured = snowflake.ensure(&route, &at.topic, &shape, as_of_ms).await;
                    answer(Event::Ensured(ensured.map(|ensured| {
                        if ensured.health.problem.is_some() || !ensured.health.doubts.is_empty() {
                            inbox.send(Message::CurrentState(route.spec.table.clone(), ensured.health));
                        }
                        ensured.columns
                    })));
                });
            }
            Action::Append { shard, request } => {
                let (rows, offset) = (request.body.rows, request.end_token.offset);
                let channel = channel_name(&snowflake.settings().name, &at, ChannelRole::Shard(shard));
                owned.requests.spawn(async move {
                    let result = snowflake.append(&route.spec.pipe(), &channel, *request).await;
                    if result.is_ok() {
                        let (topic, partition) = (&*at.topic, at.partition);
                        tracing::debug!(target: "append", topic, partition, shard, offset, rows, "appended");
                    }
                    answer(Event::Appended { shard, result });
                });
            }
            Action::StoreDeadLetters { letters, identity, epoch } => {
                let batch = DeadLetterBatch { at, identity, epoch, letters };
                owned.requests.spawn(async move {
                    answer(Event::DeadLettersStored(snowflake.store_dead_letters(&route, &batch).await));
                });
            }
            Action::Read(plan) => {
                let until = self.until.as_ref().and_then(|until| until.get(&at).copied());
                tell_worker(Command::Read(Box::new(ReadRequest { address, at, route, plan: *plan, until })));
            }
            Action::Pause => tell_worker(Command::Pause(address.id)),
            Action::Resume => tell_worker(Command::Resume(address.id)),
            Action::FinishReading => tell_worker(Command::Finish(address.id)),
            Action::StopReading => tell_worker(Command::Stop(address.id)),
            Action::CommitOffset(mut offset) => {
                offset.token.target = Some(snowflake.settings().target_of(&route.spec));
                self.admin.commit(&at, *offset);
            }
            Action::Notice(_) => {}
        }
    }

    /// One request for the channels of all these partitions, which write to one table.
    pub(super) fn poll_statuses(&self, spec: &TableSpec, partitions: Vec<(Address, Vec<String>)>) {
        let (snowflake, inbox) = (self.snowflake.clone(), self.inbox.clone());
        let (table, pipe) = (spec.table.clone(), spec.pipe());
        tokio::spawn(async move {
            let channels: Vec<String> = partitions.iter().flat_map(|(_, names)| names).cloned().collect();
            let mut answer = snowflake.statuses(&pipe, &channels).await;
            for (address, names) in partitions {
                let statuses = answer.as_mut().map(|all| names.iter().map(|name| all.remove(name)).collect());
                inbox.send(Message::Partition(address, Event::Status(statuses.map_err(|it| it.clone()))));
            }
            inbox.send(Message::StatusAnswered(table));
        });
    }

    /// The partition waits for as long as it takes: an outage must not turn good records into bad ones.
    pub(super) fn fetch_schema(&self, owned: &mut OwnedPartition, id: SchemaId) {
        let (registry, inbox, address) =
            (self.snowflake.settings().registry.clone(), self.inbox.clone(), owned.address);
        owned.requests.spawn(async move {
            let report = |failure| inbox.send(Message::SchemaFetched(address, failure));
            let fetch = (|| registry.fetch(id)).retry(retry_policy());
            report(
                fetch.notify(|error, _| report(Some(error.to_string()))).await.err().map(|it| it.to_string()),
            );
        });
    }

    pub(super) fn start_merges(&self, owned: &mut OwnedPartition) {
        let (snowflake, inbox, route) = (self.snowflake.clone(), self.inbox.clone(), owned.route.clone());
        owned.merges.spawn(async move {
            let report = |problem| inbox.send(Message::CurrentProblem(route.spec.table.clone(), problem));
            snowflake.merge_on_schedule(&route.spec, report).await;
        });
    }

    /// Checks and repairs a current-state table now and again. A finite run leaves the first check to its end.
    pub(super) fn start_maintenance(&self, spec: TableSpec) -> JoinSet<()> {
        let (snowflake, inbox) = (self.snowflake.clone(), self.inbox.clone());
        let interval = snowflake.settings().tuning.check_interval;
        let mut wait = if self.until.is_some() { interval } else { Duration::ZERO };
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(wait).await;
                let health = snowflake.maintain(&spec).await;
                let longest = match health.problem {
                    Some(_) if health.awaits_user => interval * CHECKS_SKIPPED_FOR_THE_USER,
                    Some(_) => interval.min(RECHECK_AFTER_PROBLEM),
                    None => interval,
                };
                // Hundreds of tables that started together drift apart.
                wait = longest.mul_f64(0.75 + fastrand::f64() / 4.0);
                inbox.send(Message::CurrentState(spec.table.clone(), health));
            }
        });
        tasks
    }
}
