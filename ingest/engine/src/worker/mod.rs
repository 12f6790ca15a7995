//! Worker threads. Each pulls its own partitions from the source, so a record never changes threads.

mod reader;
mod shards;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
pub use reader::{BatchStats, Flow, Reader, ReaderContext};
pub use shards::shard_of;
use snowsink_decode::Schemas;

use crate::inbox::{Inbox, PartitionId, Ticket};
use crate::partition::{ReadPlan, Report};
use crate::settings::Route;
use crate::source::{Item, RecordSource, SourceAdmin, TopicPartition};

/// The longest sleep, after which the feed gets to do its housekeeping.
const IDLE: Duration = Duration::from_millis(500);
const BUDGET_RECHECK: Duration = Duration::from_millis(20);

pub enum Command {
    Read(Box<Assignment>),
    Pause(PartitionId),
    Resume(PartitionId),
    /// The schema that `Inbox::NeedSchema` asked for is there.
    SchemaArrived(Ticket),
    Finish(PartitionId),
    Stop(PartitionId),
    /// The feed has something.
    Wake,
    Exit,
}

pub struct Assignment {
    pub ticket: Ticket,
    pub at: TopicPartition,
    pub route: Arc<Route>,
    pub plan: ReadPlan,
    pub until: Option<i64>,
}

struct Slot {
    ticket: Ticket,
    at: TopicPartition,
    reader: Reader,
    paused: bool,
    awaits_schema: bool,
    done: bool,
    /// Whether the feed is delivering, as opposed to whether it should.
    fed: bool,
}

impl Slot {
    fn wants_records(&self) -> bool {
        !(self.paused || self.awaits_schema || self.done)
    }
}

/// A worker's readers, apart from its feed so that the feed can call into them.
pub struct Readers {
    slots: Vec<Option<Slot>>,
    tools: ReaderContext,
    /// Lanes whose open batch began at that time, oldest first. An entry may be out of date.
    by_age: VecDeque<(Instant, PartitionId)>,
    open_bytes: usize,
    /// Lanes whose feed may need starting or stopping.
    changed: Vec<PartitionId>,
    catalog: Arc<dyn SourceAdmin>,
    inbox: Sender<Inbox>,
}

impl Readers {
    pub fn new(tools: ReaderContext, catalog: Arc<dyn SourceAdmin>, inbox: Sender<Inbox>) -> Self {
        Self {
            slots: Vec::new(),
            tools,
            by_age: VecDeque::new(),
            open_bytes: 0,
            changed: Vec::new(),
            catalog,
            inbox,
        }
    }

    fn slot(&mut self, lane: PartitionId) -> Option<&mut Slot> {
        self.slots.get_mut(lane)?.as_mut()
    }

    /// Calls a lane's reader, and keeps the books on whatever it did.
    #[inline]
    fn with(&mut self, lane: PartitionId, call: impl FnOnce(&mut Reader, &mut ReaderContext) -> Flow) {
        let Some(Some(slot)) = self.slots.get_mut(lane) else { return };
        if slot.done {
            return;
        }
        let (bytes_before, since_before) = (slot.reader.open_bytes(), slot.reader.open_since());
        let flow = call(&mut slot.reader, &mut self.tools);
        self.open_bytes = self.open_bytes + slot.reader.open_bytes() - bytes_before;
        if let Some(since) = slot.reader.open_since().filter(|since| Some(*since) != since_before) {
            self.by_age.push_back((since, lane));
        }
        for (report, tally) in self.tools.reports.drain(..) {
            let (ticket, inbox) = (slot.ticket, self.inbox.clone());
            let forward = move |identity| drop(inbox.send(Inbox::Read { ticket, report, tally, identity }));
            self.catalog.identify(&slot.at.topic, Box::new(forward));
        }
        match flow {
            Flow::Go => return,
            Flow::Done => slot.done = true,
            Flow::NeedSchema(id) => {
                slot.awaits_schema = true;
                drop(self.inbox.send(Inbox::NeedSchema { ticket: slot.ticket, id }));
            }
        }
        self.changed.push(lane);
    }

    fn deliver(&mut self, lane: PartitionId, item: Item<'_>, now: Instant) {
        if !self.slot(lane).is_some_and(|slot| slot.wants_records()) {
            return;
        }
        self.with(lane, |reader, tools| match item {
            Item::Record(record, headers, upcoming) => {
                reader.prefetch(upcoming);
                reader.record(record, headers, now, tools)
            }
            Item::CaughtUp { next } => reader.caught_up(next, now, tools),
            Item::OutOfRange => {
                reader.end(Report::OutOfRange { wanted: reader.next_offset().unwrap_or(0) }, tools)
            }
            Item::Broken(reason) => reader.end(Report::Stopped(reason), tools),
        });
    }

    /// Closes batches that are old enough, and more while the open ones take too much memory.
    fn close_batches(&mut self, opened_by: Option<Instant>, max_open_bytes: usize) {
        let due = |since: Instant, open_bytes| Some(since) <= opened_by || open_bytes > max_open_bytes;
        while let Some((since, lane)) = self.by_age.pop_front_if(|(since, _)| due(*since, self.open_bytes)) {
            self.with(
                lane,
                |reader, tools| if reader.open_since() == Some(since) { reader.cut(tools) } else { Flow::Go },
            );
        }
    }
}

pub struct Worker {
    pub feed: Box<dyn RecordSource>,
    pub readers: Readers,
    pub commands: Receiver<Command>,
    pub schemas: Schemas,
    pub flush_interval: Duration,
    pub max_open_bytes: usize,
}

impl Worker {
    pub fn run(mut self) -> Result<(), String> {
        let mut wait = Duration::ZERO;
        loop {
            let first = match self.commands.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                first => first.ok(),
            };
            for command in first.into_iter().chain(self.commands.clone().try_iter()) {
                if matches!(command, Command::Exit) {
                    return Ok(());
                }
                self.obey(command)?;
            }

            let now = Instant::now();
            wait = if self.readers.tools.budget.is_spent() {
                self.feed.keep_alive();
                BUDGET_RECHECK
            } else if self.feed.poll(&mut |lane, item| self.readers.deliver(lane, item, now))? {
                Duration::ZERO
            } else {
                IDLE
            };
            self.readers.close_batches(now.checked_sub(self.flush_interval), self.max_open_bytes);
            self.update_feed()?;
            if let Some((oldest, _)) = self.readers.by_age.front() {
                wait = wait.min((*oldest + self.flush_interval).saturating_duration_since(now));
            }
        }
    }

    fn obey(&mut self, command: Command) -> Result<(), String> {
        let mut change = |lane, change: &dyn Fn(&mut Slot)| {
            self.readers.slot(lane).map(change);
            self.readers.changed.push(lane);
        };
        match command {
            Command::Read(assignment) => self.begin(*assignment),
            Command::Pause(lane) => change(lane, &|slot| slot.paused = true),
            Command::Resume(lane) => change(lane, &|slot| slot.paused = false),
            Command::SchemaArrived(ticket) => {
                change(ticket.lane, &|slot| slot.awaits_schema &= slot.ticket != ticket)
            }
            Command::Finish(lane) => {
                self.readers.with(lane, |reader, tools| reader.end(Report::Ended, tools))
            }
            Command::Stop(lane) => self.remove(lane),
            Command::Wake | Command::Exit => {}
        }
        self.update_feed()
    }

    fn begin(&mut self, Assignment { ticket, at, route, plan, until }: Assignment) {
        let lane = ticket.lane;
        self.remove(lane);
        if self.readers.slots.len() <= lane {
            self.readers.slots.resize_with(lane + 1, || None);
        }
        let reader = Reader::new(&at, route, plan, until, self.schemas.clone());
        let slot = Slot { ticket, at, reader, paused: false, awaits_schema: false, done: false, fed: false };
        self.readers.slots[lane] = Some(slot);
        self.readers.with(lane, |reader, tools| reader.end_if_done(Instant::now(), tools));
        self.readers.changed.push(lane);
    }

    fn remove(&mut self, lane: PartitionId) {
        let Some(slot) = self.readers.slots.get_mut(lane).and_then(Option::take) else { return };
        self.readers.open_bytes -= slot.reader.open_bytes();
        if slot.fed {
            self.feed.stop(&slot.at);
        }
    }

    /// A pause is a stop, and a resume a fresh start at the next offset: there is no seek to race with.
    fn update_feed(&mut self) -> Result<(), String> {
        while let Some(lane) = self.readers.changed.pop() {
            let Some(slot) = self.readers.slot(lane).filter(|slot| slot.fed != slot.wants_records()) else {
                continue;
            };
            slot.fed = !slot.fed;
            if slot.fed {
                self.feed.start(lane, &slot.at, slot.reader.next_offset())?;
            } else {
                self.feed.stop(&slot.at);
            }
        }
        Ok(())
    }
}
