//! The thread that owns all lanes. It hands them events and the time, and never waits for anything else.

mod actions;
mod report;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use snowsink_snowflake::ObjectName;
use snowsink_tables::Health;
use table::Table;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};

use crate::budget::Budget;
use crate::inbox::{Inbox, Offsets, PartitionId, Ticket};
use crate::monitor::{Monitor, Snapshot};
use crate::partition::{Event, PartitionConfig, PartitionWriter, Report};
use crate::settings::{OnRejectedRow, Route};
use crate::source::{SourceAdmin, TopicPartition};
use crate::target::Target;
use crate::target::upkeep;
use crate::worker::{BatchStats, Command};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A report visits every lane, so many lanes get fewer.
const REPORT_INTERVAL_PER_LANE: Duration = Duration::from_micros(500);
const SLOWEST_REPORTS: Duration = Duration::from_secs(1);
/// The share of the memory budget that may wait for one partition's channels.
const BACKLOG_SHARE: usize = 16;

/// All that the coordinator acts through.
pub struct Wiring {
    pub target: Arc<Target>,
    pub catalog: Arc<dyn SourceAdmin>,
    pub workers: Vec<Sender<Command>>,
    pub runtime: Handle,
    pub inbox: Sender<Inbox>,
    pub budget: Budget,
    pub monitor: Monitor,
    /// Where each partition ends, if the run is finite.
    pub until: Option<Offsets>,
}

/// A partition that this process owns.
struct Seat {
    at: TopicPartition,
    route: Arc<Route>,
    lane: PartitionWriter,
    tenure: u32,
    /// The generation that `tallies` and `tasks` belong to.
    generation: u32,
    /// Counted once the lane's safe position has passed the offset.
    tallies: VecDeque<(i64, BatchStats)>,
    /// Requests that must not outlive their generation, as they would fence a later writer.
    tasks: Vec<AbortHandle>,
    /// Whoever reads a table's partition 0 runs its merges, which end when this is dropped.
    _merges: JoinSet<()>,
    deadline: Option<Instant>,
    /// Why the reader waits for a schema.
    schema_trouble: Option<String>,
    reported_failure: bool,
    /// The safe position as last seen, and since when it has stood with work to do.
    position: Option<i64>,
    stuck_since: Option<Instant>,
}

impl Seat {
    fn ticket(&self, lane: PartitionId) -> Ticket {
        Ticket { lane, tenure: self.tenure, generation: self.lane.generation() }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

struct Revocation {
    lanes: Vec<PartitionId>,
    deadline: Instant,
    _released: Sender<()>,
}

pub struct Coordinator {
    wiring: Wiring,
    ids: HashMap<TopicPartition, PartitionId>,
    seats: BTreeMap<PartitionId, Seat>,
    tenures: u32,
    tables: BTreeMap<ObjectName, Table>,
    deadlines: BTreeSet<(Instant, PartitionId)>,
    revocation: Option<Revocation>,
    stop_by: Option<Instant>,
    assigned: bool,
    ends: Offsets,
    group_offsets: Offsets,
    source_trouble: Option<String>,
    offsets_done: u64,
    memory_is_tight: bool,
}

impl Coordinator {
    pub fn new(wiring: Wiring) -> Self {
        Self {
            ends: wiring.until.clone().unwrap_or_default(),
            wiring,
            ids: HashMap::new(),
            seats: BTreeMap::new(),
            tenures: 0,
            tables: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            revocation: None,
            stop_by: None,
            assigned: false,
            group_offsets: Offsets::new(),
            source_trouble: None,
            offsets_done: 0,
            memory_is_tight: false,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Inbox>) -> Result<Snapshot, String> {
        let (mut next_status, mut next_report) = (Instant::now(), Instant::now());
        loop {
            let next_lane = self.deadlines.first().map_or(next_report, |(deadline, _)| *deadline);
            if let Ok(message) = inbox.recv_deadline(next_lane.min(next_status).min(next_report)) {
                self.receive(message, Instant::now())?;
            }
            let now = Instant::now();
            let due: Vec<_> =
                self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now).copied().collect();
            due.into_iter().for_each(|(_, lane)| self.handle(lane, Event::Tick, now));
            self.watch_memory(now);
            if now >= next_status {
                self.ask_statuses();
                next_status = now + self.status_interval();
            }
            if now >= next_report {
                let snapshot = self.snapshot(now);
                self.wiring.monitor.publish(snapshot);
                next_report = now
                    + (REPORT_INTERVAL_PER_LANE * self.ids.len() as u32)
                        .clamp(REPORT_INTERVAL, SLOWEST_REPORTS);
            }
            self.release_if_drained(now);
            if self.is_done(now) {
                return Ok(self.finish());
            }
        }
    }

    /// Shorter when someone is waiting for the end.
    fn status_interval(&self) -> Duration {
        let hurried = self.wiring.until.is_some() || self.stop_by.is_some() || self.revocation.is_some();
        self.wiring.target.settings.tuning.status_interval / if hurried { 5 } else { 1 }
    }

    fn receive(&mut self, message: Inbox, now: Instant) -> Result<(), String> {
        let drain_by = now + self.wiring.target.settings.tuning.drain_timeout;
        match message {
            Inbox::Assigned(partitions) => {
                self.assigned = true;
                partitions.into_iter().for_each(|at| self.assign(at, now));
            }
            Inbox::Revoked { partitions, lost, released } => {
                let lanes: Vec<_> = partitions.iter().filter_map(|at| self.ids.get(at).copied()).collect();
                tracing::info!("{} {} partition(s)", if lost { "lost" } else { "handing over" }, lanes.len());
                if !lost {
                    lanes.iter().for_each(|lane| self.handle(*lane, Event::Drain, now));
                }
                self.revocation = Some(Revocation {
                    lanes,
                    deadline: if lost { now } else { drain_by },
                    _released: released,
                });
            }
            Inbox::Ends(ends) if self.wiring.until.is_none() => self.ends = ends,
            Inbox::Ends(_) => {}
            Inbox::Identities(topics) => {
                let is_stale = |seat: &Seat| {
                    topics.get(&*seat.at.topic).is_some_and(|it| seat.lane.reads_other_than(it))
                };
                self.each_lane(is_stale, || Event::Recreated, now);
            }
            Inbox::GroupOffsets(offsets) => self.group_offsets = offsets,
            Inbox::SourceTrouble(trouble) => {
                match (&self.source_trouble, &trouble) {
                    (None, Some(trouble)) => tracing::warn!("{trouble}"),
                    (Some(_), None) => tracing::info!("Kafka answers again"),
                    _ => {}
                }
                self.source_trouble = trouble;
            }
            Inbox::Lane(ticket, event) if self.holder(ticket).is_some() => {
                self.handle(ticket.lane, event, now)
            }
            Inbox::Lane(..) => {}
            Inbox::Read { ticket, report, tally, identity } => {
                if self.take_tally(ticket, &report, tally, now) {
                    self.handle(ticket.lane, Event::Read { report, identity }, now);
                }
            }
            Inbox::NeedSchema { ticket, id } => self.fetch_schema(ticket, id, now),
            Inbox::SchemaFetched { ticket, result } => self.schema_fetched(ticket, result, now),
            Inbox::StatusAnswered(table) => self.with_table(&table, |table| table.asking_status = false),
            Inbox::CurrentState(table, health) => self.with_table(&table, |table| table.checked(health)),
            Inbox::CurrentProblem(table, problem) => {
                self.with_table(&table, |table| {
                    table.checked(Health {
                        problem: Some(problem),
                        ..table.report.current.clone().unwrap_or_default()
                    })
                });
            }
            // A second signal does not wait.
            Inbox::Stop if self.stop_by.is_some() => self.stop_by = Some(now),
            Inbox::Stop => {
                self.stop_by = Some(drain_by);
                self.each_lane(|_| true, || Event::Drain, now);
            }
            Inbox::Fatal(reason) => return Err(reason),
        }
        Ok(())
    }

    fn with_table(&mut self, name: &ObjectName, change: impl FnOnce(&mut Table)) {
        self.tables.get_mut(name).map(change);
    }

    fn holder(&mut self, ticket: Ticket) -> Option<&mut Seat> {
        self.seats.get_mut(&ticket.lane).filter(|seat| seat.ticket(ticket.lane) == ticket)
    }

    fn each_lane(&mut self, chosen: impl Fn(&Seat) -> bool, event: impl Fn() -> Event, now: Instant) {
        let lanes: Vec<_> =
            self.seats.iter().filter(|(_, seat)| chosen(seat)).map(|(lane, _)| *lane).collect();
        lanes.into_iter().for_each(|lane| self.handle(lane, event(), now));
    }

    fn assign(&mut self, at: TopicPartition, now: Instant) {
        let settings = &self.wiring.target.settings;
        let is_past_the_end = self.wiring.until.as_ref().is_some_and(|until| !until.contains_key(&at));
        if self.stop_by.is_some() || is_past_the_end {
            return;
        }
        let route = settings.router.route(&at.topic);
        let config = PartitionConfig {
            shards: route.channels_per_partition,
            channel_bytes_per_second: settings.tuning.channel_bytes_per_second,
            commit_timeout: settings.tuning.commit_timeout,
            backlog_bytes: settings.tuning.memory_bytes / BACKLOG_SHARE,
            stop_on_rejected_row: route.on_rejected_row == OnRejectedRow::Stop,
        };
        let table = self.tables.entry(route.spec.table.clone()).or_insert_with(|| Table::new(route.clone()));
        let first_event = table.halted.clone().map_or(Event::Tick, Event::Halt);
        let next_id = self.ids.len();
        let id = *self.ids.entry(at.clone()).or_insert(next_id);
        self.remove(id);
        self.tenures += 1;
        let mut merges = JoinSet::new();
        if at.partition == 0 {
            let Wiring { target, inbox, runtime, .. } = &self.wiring;
            merges.spawn_on(upkeep::merge(target.clone(), route.spec.clone(), inbox.clone()), runtime);
        }
        let seat = Seat {
            at,
            route,
            lane: PartitionWriter::new(config, fastrand::u64(..), now),
            tenure: self.tenures,
            generation: 0,
            tallies: VecDeque::new(),
            tasks: Vec::new(),
            _merges: merges,
            deadline: None,
            schema_trouble: None,
            reported_failure: false,
            position: None,
            stuck_since: None,
        };
        self.seats.insert(id, seat);
        self.handle(id, first_event, now);
    }

    fn remove(&mut self, lane: PartitionId) {
        let Some(seat) = self.seats.remove(&lane) else { return };
        seat.deadline.map(|deadline| self.deadlines.remove(&(deadline, lane)));
        self.wiring.tell_worker(lane, Command::Stop(lane));
    }

    /// Whether the lane is to get the report.
    fn take_tally(&mut self, ticket: Ticket, report: &Report, tally: BatchStats, now: Instant) -> bool {
        let Some(seat) = self.seats.get_mut(&ticket.lane).filter(|seat| seat.ticket(ticket.lane) == ticket)
        else {
            return false;
        };
        let name = seat.route.spec.table.clone();
        let Some(table) = self.tables.get_mut(&name) else { return false };
        let halt = match report {
            Report::Batch(cut) => {
                let example = cut
                    .dead_letters
                    .first()
                    .map(|dead| format!("{} offset {}: {}", seat.at, dead.offset, dead.reason));
                let halt = table.sample(&tally, example, now);
                seat.tallies.push_back((cut.next, tally));
                halt
            }
            Report::Stopped(reason) => Some(format!("{} {reason}", seat.at)),
            _ => None,
        };
        let Some(reason) = halt else { return true };
        let reason = table.halted.get_or_insert(reason).clone();
        // Its other partitions would go on to a table that this one has left behind.
        self.each_lane(|seat| seat.route.spec.table == name, || Event::Halt(reason.clone()), now);
        false
    }

    fn watch_memory(&mut self, now: Instant) {
        let tight = self.wiring.budget.is_tight();
        if tight != std::mem::replace(&mut self.memory_is_tight, tight) {
            self.each_lane(|seat| seat.lane.oldest_uncommitted().is_some(), || Event::Tick, now);
        }
    }

    fn release_if_drained(&mut self, now: Instant) {
        let is_drained = |lane: &PartitionId| self.seats.get(lane).is_none_or(|seat| seat.lane.is_over());
        let over = self
            .revocation
            .take_if(|revocation| now >= revocation.deadline || revocation.lanes.iter().all(is_drained));
        over.iter().flat_map(|revocation| &revocation.lanes).for_each(|lane| self.remove(*lane));
    }

    fn is_done(&self, now: Instant) -> bool {
        let drained = || self.seats.values().all(|seat| seat.lane.is_over());
        if let Some(stop_by) = self.stop_by {
            return now >= stop_by || drained();
        }
        let Some(until) = &self.wiring.until else { return false };
        let is_ours = |at| self.ids.get(at).is_some_and(|lane| self.seats.contains_key(lane));
        let is_covered =
            |(at, end): (_, &i64)| is_ours(at) || self.group_offsets.get(at).copied().unwrap_or(0) >= *end;
        self.assigned && self.revocation.is_none() && drained() && until.iter().all(is_covered)
    }

    fn finish(&mut self) -> Snapshot {
        let waiting = self.seats.values().filter(|seat| !seat.lane.is_over()).count();
        if waiting > 0 {
            tracing::warn!(
                "{waiting} partition(s) did not drain in time; the next run reads their last rows again"
            );
        }
        self.tables.values_mut().filter_map(|table| table.upkeep.take()).for_each(|upkeep| upkeep.abort());
        if self.stop_by.is_none() {
            let target = &self.wiring.target;
            let tables =
                self.tables.values_mut().filter(|table| table.has_changelog).map(|table| async move {
                    match target.finish(&table.route.spec).await {
                        Ok(health) => table.checked(health),
                        Err(reason) => table.halted = table.halted.take().or(Some(reason)),
                    }
                });
            self.wiring.runtime.block_on(futures_util::future::join_all(tables));
        }
        let snapshot = self.snapshot(Instant::now());
        self.wiring.monitor.publish(snapshot.clone());
        snapshot
    }
}
