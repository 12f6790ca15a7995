//! Takes each message and each deadline to the partitions that it concerns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use snowsink_snowflake::ObjectName;
use snowsink_tables::Health;
use tokio::sync::mpsc::UnboundedReceiver;

use super::actions::Services;
use super::message::Message;
use super::owned_partition::OwnedPartition;
use super::table::TableStatus;
use crate::batch::Report;
use crate::channel_name::{ChannelRole, channel_name};
use crate::clock;
use crate::monitor::Snapshot;
use crate::partition::{Action, Event, Notice, PartitionConfig, PartitionWriter};
use crate::settings::{OnRejectedRow, Tuning};
use crate::source::{LastEvents, PartitionId, SourceError, SourceEvent};
use crate::target::Snowflake;
use crate::topic::{Offsets, TopicPartition};
use crate::worker::{Address, Command, WorkerEvent};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A report visits every partition, so many partitions get fewer.
const REPORT_INTERVAL_PER_PARTITION: Duration = Duration::from_micros(500);
const SLOWEST_REPORTS: Duration = Duration::from_secs(1);
/// One part in so many of the memory budget may wait for one partition's channels.
const BACKLOG_SHARE: usize = 16;

struct Revocation {
    ids: Vec<PartitionId>,
    deadline: Instant,
    _guard: Box<dyn Send>,
}

pub struct Coordinator<S> {
    services: Services<S>,
    ids: HashMap<TopicPartition, PartitionId>,
    owned: BTreeMap<PartitionId, OwnedPartition>,
    assignments: u32,
    tables: BTreeMap<ObjectName, TableStatus>,
    deadlines: BTreeSet<(Instant, PartitionId)>,
    revocation: Option<Revocation>,
    stop_by: Option<Instant>,
    assigned: bool,
    ends: Offsets,
    last_events: LastEvents,
    group_offsets: Offsets,
    outage: Option<SourceError>,
    offsets_done: u64,
    memory_is_tight: bool,
}

impl<S: Snowflake> Coordinator<S> {
    pub fn new(services: Services<S>) -> Self {
        Self {
            ends: services.until.clone().unwrap_or_default(),
            services,
            ids: HashMap::new(),
            owned: BTreeMap::new(),
            assignments: 0,
            tables: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            revocation: None,
            stop_by: None,
            assigned: false,
            last_events: LastEvents::new(),
            group_offsets: Offsets::new(),
            outage: None,
            offsets_done: 0,
            memory_is_tight: false,
        }
    }

    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) -> Result<Snapshot, SourceError> {
        let (mut next_status, mut next_report) = (clock::now(), clock::now());
        loop {
            let next_tick = self.deadlines.first().map_or(next_report, |(deadline, _)| *deadline);
            let wake_at = next_tick.min(next_status).min(next_report);
            if let Ok(Some(message)) = tokio::time::timeout_at(wake_at.into(), inbox.recv()).await {
                self.receive(message, clock::now())?;
            }
            let now = clock::now();
            let due: Vec<_> =
                self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now).copied().collect();
            due.into_iter().for_each(|(_, id)| self.handle(id, Event::Tick, now));
            self.watch_memory(now);
            if now >= next_status {
                self.poll_statuses();
                next_status = now + self.status_interval();
            }
            if now >= next_report {
                self.publish(now);
                let interval = REPORT_INTERVAL_PER_PARTITION * self.ids.len() as u32;
                next_report = now + interval.clamp(REPORT_INTERVAL, SLOWEST_REPORTS);
            }
            self.release_if_drained(now);
            if self.is_done(now) {
                return Ok(self.finish().await);
            }
        }
    }

    fn tuning(&self) -> &Tuning {
        &self.services.snowflake.settings().tuning
    }

    /// Shorter when someone is waiting for the end.
    fn status_interval(&self) -> Duration {
        let hurried = self.services.until.is_some() || self.stop_by.is_some() || self.revocation.is_some();
        self.tuning().status_interval / if hurried { 5 } else { 1 }
    }

    fn receive(&mut self, message: Message, now: Instant) -> Result<(), SourceError> {
        match message {
            Message::Source(event) => self.on_source_event(event, now)?,
            Message::Worker(address, _)
            | Message::Partition(address, _)
            | Message::SchemaFetched(address, _)
                if self.owned.get(&address.id).is_none_or(|owned| owned.address != address) => {}
            Message::Worker(Address { id, .. }, WorkerEvent::Read { mut report, identity }) => {
                match self.count(id, &mut report, now) {
                    Some(reason) => self.halt_table(id, reason, now),
                    None => self.handle(id, Event::Read { report, identity }, now),
                }
            }
            Message::Worker(Address { id, .. }, WorkerEvent::NeedSchema(schema)) => {
                match (self.services.snowflake.settings().registry.serves(schema), self.owned.get_mut(&id)) {
                    (Ok(()), Some(owned)) => self.services.fetch_schema(owned, schema),
                    (Ok(()), None) => {}
                    (Err(why), _) => self.handle(id, Event::Halt(why.to_string()), now),
                }
            }
            Message::Partition(address, event) => self.handle(address.id, event, now),
            Message::SchemaFetched(address, failure) => self.schema_fetched(address, failure, now),
            Message::StatusAnswered(table) => self.with_table(&table, |table| table.is_polling = false),
            Message::CurrentState(table, health) => self.with_table(&table, |table| table.checked(health)),
            Message::CurrentProblem(table, problem) => self.with_table(&table, |table| {
                let known = table.report.current.clone().unwrap_or_default();
                table.checked(Health { problem: Some(problem), ..known });
            }),
            // A second signal does not wait.
            Message::Stop if self.stop_by.is_some() => self.stop_by = Some(now),
            Message::Stop => {
                self.stop_by = Some(now + self.tuning().drain_timeout);
                self.tell_each(|_| true, || Event::Drain, now);
            }
        }
        Ok(())
    }

    fn on_source_event(&mut self, event: SourceEvent, now: Instant) -> Result<(), SourceError> {
        match event {
            SourceEvent::Assigned(partitions) => {
                self.assigned = true;
                partitions.into_iter().for_each(|at| self.assign(at, now));
            }
            SourceEvent::Revoked { partitions, lost, guard } => {
                let ids: Vec<_> = partitions.iter().filter_map(|at| self.ids.get(at).copied()).collect();
                tracing::info!("{} {} partition(s)", if lost { "lost" } else { "handing over" }, ids.len());
                if !lost {
                    ids.iter().for_each(|id| self.handle(*id, Event::Drain, now));
                }
                let deadline = if lost { now } else { now + self.tuning().drain_timeout };
                self.revocation = Some(Revocation { ids, deadline, _guard: guard });
            }
            SourceEvent::Ends(ends) if self.services.until.is_none() => self.ends = ends,
            SourceEvent::Ends(_) => {}
            SourceEvent::LastEvents(last_events) => self.last_events = last_events,
            SourceEvent::Identities(topics) => {
                let is_recreated = |owned: &OwnedPartition| {
                    topics.get(&*owned.at.topic).is_some_and(|it| owned.writer.reads_other_than(it))
                };
                self.tell_each(is_recreated, || Event::Recreated, now);
            }
            SourceEvent::GroupOffsets(offsets) => self.group_offsets = offsets,
            SourceEvent::Outage(outage) => {
                match (&self.outage, &outage) {
                    (None, Some(error)) => tracing::warn!("{error}"),
                    (Some(_), None) => tracing::info!("Kafka answers again"),
                    _ => {}
                }
                self.outage = outage;
            }
            SourceEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn with_table(&mut self, name: &ObjectName, change: impl FnOnce(&mut TableStatus)) {
        self.tables.get_mut(name).map(change);
    }

    /// Gives one event to a partition's state machine, and carries out the actions that follow.
    fn handle(&mut self, id: PartitionId, event: Event, now: Instant) {
        let Some(owned) = self.owned.get_mut(&id) else { return };
        let Some(table) = self.tables.get_mut(&owned.route.spec.table) else { return };
        owned.writer.set_memory_is_tight(self.memory_is_tight);
        owned.writer.handle(event, now);

        while let Some((generation, action)) = owned.writer.next_action() {
            owned.enter(generation);
            if let Action::CommitOffset(offset) = &action {
                while let Some((_, stats)) = owned.stats.pop_front_if(|(next, _)| *next <= offset.next) {
                    table.committed(&stats);
                }
                self.offsets_done += owned.position.map_or(0, |before| (offset.next - before).max(0) as u64);
                (owned.position, owned.stuck_since) = (Some(offset.next), None);
                table.has_changelog |= offset.token.offset >= 0;
                if offset.token.offset >= 0 && table.is_check_due(now) {
                    table.maintenance = self.services.start_maintenance(owned.route.spec.clone());
                }
            }
            match action {
                Action::Notice(notice) => table.notice(&owned.at, notice, now),
                action => self.services.perform(owned, action, now),
            }
        }
        owned.enter(owned.writer.generation());

        let failure = owned.writer.problem().filter(|_| owned.writer.is_failed());
        if let Some(reason) = failure.filter(|_| !owned.reported_failure) {
            table.stopped(&owned.at, reason);
        }
        owned.reported_failure = failure.is_some();
        let deadline = owned.writer.deadline();
        if deadline != owned.deadline {
            std::mem::replace(&mut owned.deadline, deadline).map(|old| self.deadlines.remove(&(old, id)));
            self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        }
    }

    fn tell_each(
        &mut self,
        chosen: impl Fn(&OwnedPartition) -> bool,
        event: impl Fn() -> Event,
        now: Instant,
    ) {
        let ids: Vec<_> = self.owned.iter().filter(|(_, owned)| chosen(owned)).map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.handle(id, event(), now));
    }

    fn assign(&mut self, at: TopicPartition, now: Instant) {
        let is_past_the_end = self.services.until.as_ref().is_some_and(|until| !until.contains_key(&at));
        if self.stop_by.is_some() || is_past_the_end {
            return;
        }
        let route = self.services.snowflake.settings().router.route(&at.topic);
        let config = PartitionConfig {
            shards: route.channels_per_partition,
            limits: self.tuning().channel_limits(),
            backlog_bytes: self.tuning().memory_bytes / BACKLOG_SHARE,
            stop_on_rejected_row: route.on_rejected_row == OnRejectedRow::Stop,
        };
        let table =
            self.tables.entry(route.spec.table.clone()).or_insert_with(|| TableStatus::new(route.clone()));
        let first_event = table.halted.clone().map_or(Event::Tick, Event::Halt);
        let next_id = self.ids.len();
        let id = *self.ids.entry(at.clone()).or_insert(next_id);
        self.remove(id);
        self.assignments += 1;
        let address = Address { id, assignment: self.assignments, generation: 0 };
        let mut owned = OwnedPartition::new(at, route, PartitionWriter::new(config, now), address);
        if owned.at.partition == 0 {
            self.services.start_merges(&mut owned);
        }
        self.owned.insert(id, owned);
        self.handle(id, first_event, now);
    }

    fn remove(&mut self, id: PartitionId) {
        let Some(owned) = self.owned.remove(&id) else { return };
        owned.deadline.map(|deadline| self.deadlines.remove(&(deadline, id)));
        (self.services.tell_worker)(id, Command::Stop(id));
    }

    /// Takes a reader's report into the table's counts. Says why the table must stop, if it must.
    fn count(&mut self, id: PartitionId, report: &mut Report, now: Instant) -> Option<String> {
        let owned = self.owned.get_mut(&id)?;
        match report {
            Report::Batch(batch) => {
                let halt = self.tables.get_mut(&owned.route.spec.table)?.sample(&owned.at, batch, now);
                owned.stats.push_back((batch.next, std::mem::take(&mut batch.stats)));
                halt
            }
            Report::Stopped(reason) => Some(format!("{} {reason}", owned.at)),
            _ => None,
        }
    }

    /// Stops all partitions of the table of `id`, as the others would go on to a table that lacks this one's rows.
    fn halt_table(&mut self, id: PartitionId, reason: String, now: Instant) {
        let Some(name) = self.owned.get(&id).map(|owned| owned.route.spec.table.clone()) else { return };
        let Some(table) = self.tables.get_mut(&name) else { return };
        let reason = table.halted.get_or_insert(reason).clone();
        self.tell_each(|owned| owned.route.spec.table == name, || Event::Halt(reason.clone()), now);
    }

    fn schema_fetched(&mut self, address: Address, failure: Option<String>, now: Instant) {
        let Some(owned) = self.owned.get_mut(&address.id) else { return };
        owned.schema_problem = failure.clone();
        match failure.zip(self.tables.get_mut(&owned.route.spec.table)) {
            None => (self.services.tell_worker)(address.id, Command::SchemaArrived(address)),
            Some((cause, table)) => table.notice(&owned.at, Notice::Retrying(cause), now),
        }
    }

    /// One request for each pipe that has uncommitted rows.
    fn poll_statuses(&mut self) {
        let sink = &self.services.snowflake.settings().name;
        let mut by_table: BTreeMap<&ObjectName, Vec<_>> = BTreeMap::new();
        for owned in self.owned.values() {
            if let Some(shards) = owned.writer.awaits_status() {
                let names = (0..shards).map(|shard| channel_name(sink, &owned.at, ChannelRole::Shard(shard)));
                by_table.entry(&owned.route.spec.table).or_default().push((owned.address, names.collect()));
            }
        }
        for (name, partitions) in by_table {
            if let Some(table) = self.tables.get_mut(name).filter(|table| !table.is_polling) {
                table.is_polling = true;
                self.services.poll_statuses(&table.route.spec, partitions);
            }
        }
    }

    fn watch_memory(&mut self, now: Instant) {
        let tight = self.services.budget.is_tight();
        if tight != std::mem::replace(&mut self.memory_is_tight, tight) {
            self.tell_each(|owned| owned.writer.oldest_uncommitted().is_some(), || Event::Tick, now);
        }
    }

    fn release_if_drained(&mut self, now: Instant) {
        let is_drained = |id: &PartitionId| self.owned.get(id).is_none_or(|owned| owned.writer.is_over());
        let over = self.revocation.take_if(|it| now >= it.deadline || it.ids.iter().all(is_drained));
        over.iter().flat_map(|revocation| &revocation.ids).for_each(|id| self.remove(*id));
    }

    fn is_done(&self, now: Instant) -> bool {
        let drained = || self.owned.values().all(|owned| owned.writer.is_over());
        if let Some(stop_by) = self.stop_by {
            return now >= stop_by || drained();
        }
        let Some(until) = &self.services.until else { return false };
        let is_ours = |at| self.ids.get(at).is_some_and(|id| self.owned.contains_key(id));
        let is_covered =
            |(at, end): (_, &i64)| is_ours(at) || self.group_offsets.get(at).copied().unwrap_or(0) >= *end;
        self.assigned && self.revocation.is_none() && drained() && until.iter().all(is_covered)
    }

    async fn finish(&mut self) -> Snapshot {
        let waiting = self.owned.values().filter(|owned| !owned.writer.is_over()).count();
        if waiting > 0 {
            tracing::warn!(
                "{waiting} partition(s) did not drain in time; the next run reads their last rows again"
            );
        }
        self.tables.values_mut().for_each(|table| table.maintenance.abort_all());
        if self.stop_by.is_none() {
            let snowflake = &*self.services.snowflake;
            let tables =
                self.tables.values_mut().filter(|table| table.has_changelog).map(|table| async move {
                    match snowflake.finish(&table.route.spec).await {
                        Ok(health) => table.checked(health),
                        Err(fault) => table.halted = table.halted.take().or(Some(fault.message)),
                    }
                });
            futures_util::future::join_all(tables).await;
        }
        self.publish(clock::now());
        Snapshot::clone(&self.services.monitor.snapshot())
    }

    /// Sums the partitions up for the monitor.
    fn publish(&mut self, now: Instant) {
        let is_paced = self.tuning().channel_bytes_per_second > 0 && !self.memory_is_tight;
        self.tables.values_mut().for_each(|table| table.begin_report(now));
        for owned in self.owned.values_mut() {
            let Some(table) = self.tables.get_mut(&owned.route.spec.table) else { continue };
            table.add_to_report(owned, self.ends.get(&owned.at).copied().unwrap_or(0), is_paced, now);
        }
        for table in self.tables.values_mut().filter(|table| table.report.partitions == 0) {
            drop(std::mem::take(&mut table.maintenance));
        }
        let shown = self.tables.iter().filter(|(_, table)| table.is_shown());
        self.services.monitor.publish(Snapshot {
            tables: shown.map(|(name, table)| (name.clone(), table.report.clone())).collect(),
            assigned: self.assigned,
            offsets_done: self.offsets_done,
            lag: self.tables.values().map(|table| table.report.lag).sum(),
            queued_bytes: self.services.budget.queued(),
            source_trouble: self.outage.as_ref().map(ToString::to_string),
            last_events: self.last_events.clone(),
        });
    }
}
