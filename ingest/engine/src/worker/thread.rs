//! One worker's loop: obey the coordinator, poll the source, and close the batches that are due.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use snowsink_decode::{SchemaId, Schemas};

use super::reader::{Flow, Reader, ReaderContext};
use crate::batch::{ReadPlan, Report};
use crate::settings::{Route, Settings};
use crate::source::{Item, PartitionId, RecordSource, SourceAdmin, SourceError};
use crate::token::LogIdentity;
use crate::topic::TopicPartition;

/// The longest sleep, after which the source gets to do its housekeeping.
const IDLE: Duration = Duration::from_millis(500);
const BUDGET_RECHECK: Duration = Duration::from_millis(20);

/// Whom an answer is for. The coordinator drops one whose address is no longer the partition's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub id: PartitionId,
    /// Tells apart the times that the partition was assigned to this process.
    pub assignment: u32,
    pub generation: u32,
}

pub enum WorkerEvent {
    /// `identity` is the topic's, as seen after the records were read.
    Read {
        report: Report,
        identity: Option<LogIdentity>,
    },
    NeedSchema(SchemaId),
}

type Notify = Arc<dyn Fn(Address, WorkerEvent) + Send + Sync>;

pub enum Command {
    Read(Box<ReadRequest>),
    Pause(PartitionId),
    Resume(PartitionId),
    /// The schema that `WorkerEvent::NeedSchema` asked for is there.
    SchemaArrived(Address),
    Finish(PartitionId),
    Stop(PartitionId),
    /// The source has something.
    Wake,
    Exit,
}

pub struct ReadRequest {
    pub address: Address,
    pub at: TopicPartition,
    pub route: Arc<Route>,
    pub plan: ReadPlan,
    pub until: Option<i64>,
}

struct Slot {
    address: Address,
    at: TopicPartition,
    reader: Reader,
    paused: bool,
    awaits_schema: bool,
    must_restart: bool,
    done: bool,
    /// Whether the source is delivering, as opposed to whether it should.
    is_started: bool,
}

impl Slot {
    fn wants_records(&self) -> bool {
        !(self.paused || self.awaits_schema || self.must_restart || self.done)
    }
}

/// A worker's readers, apart from its source so that the source can call into them.
struct Readers {
    slots: Vec<Option<Slot>>,
    context: ReaderContext,
    /// Partitions whose open batch began at that time, oldest first. An entry may be out of date.
    by_age: VecDeque<(Instant, PartitionId)>,
    open_bytes: usize,
    /// Partitions whose source may need starting or stopping.
    changed: Vec<PartitionId>,
    admin: Arc<dyn SourceAdmin>,
    notify: Notify,
}

impl Readers {
    fn slot(&mut self, id: PartitionId) -> Option<&mut Slot> {
        self.slots.get_mut(id)?.as_mut()
    }

    /// Calls a partition's reader, and keeps the books on whatever it did.
    #[inline]
    fn with(&mut self, id: PartitionId, call: impl FnOnce(&mut Reader, &mut ReaderContext) -> Flow) {
        let Some(Some(slot)) = self.slots.get_mut(id) else { return };
        if slot.done {
            return;
        }
        let (bytes_before, since_before) = (slot.reader.open_bytes(), slot.reader.open_since());
        let flow = call(&mut slot.reader, &mut self.context);
        self.open_bytes = self.open_bytes + slot.reader.open_bytes() - bytes_before;
        if let Some(since) = slot.reader.open_since().filter(|since| Some(*since) != since_before) {
            self.by_age.push_back((since, id));
        }
        for report in self.context.reports.drain(..) {
            let (address, notify) = (slot.address, self.notify.clone());
            let forward = move |identity| notify(address, WorkerEvent::Read { report, identity });
            self.admin.identify(&slot.at.topic, Box::new(forward));
        }
        match flow {
            Flow::Go => return,
            Flow::Done => slot.done = true,
            Flow::Restart => slot.must_restart = true,
            Flow::NeedSchema(schema) => {
                slot.awaits_schema = true;
                (self.notify)(slot.address, WorkerEvent::NeedSchema(schema));
            }
        }
        self.changed.push(id);
    }

    fn deliver(&mut self, id: PartitionId, item: Item<'_>, now: Instant) {
        if !self.slot(id).is_some_and(|slot| slot.wants_records()) {
            return;
        }
        self.with(id, |reader, context| match item {
            Item::Record(record, headers, upcoming) => {
                reader.prefetch(upcoming);
                reader.record(record, headers, now, context)
            }
            Item::CaughtUp { next } => reader.caught_up(next, now, context),
            Item::OutOfRange => reader.out_of_range(now, context),
            Item::Broken(reason) => reader.end(Report::Stopped(reason), context),
        });
    }

    /// Closes batches that are old enough, and more while the open ones take too much memory.
    fn close_batches(&mut self, opened_by: Option<Instant>, max_open_bytes: usize) {
        let due = |since: Instant, open_bytes| Some(since) <= opened_by || open_bytes > max_open_bytes;
        while let Some((since, id)) = self.by_age.pop_front_if(|(since, _)| due(*since, self.open_bytes)) {
            self.with(id, |reader, context| {
                if reader.open_since() == Some(since) { reader.close_batch(context) } else { Flow::Go }
            });
        }
    }
}

pub struct Worker {
    source: Box<dyn RecordSource>,
    readers: Readers,
    schemas: Schemas,
    flush_interval: Duration,
    max_open_bytes: usize,
}

impl Worker {
    /// `workers` is how many share the memory budget.
    pub fn new(
        source: Box<dyn RecordSource>,
        context: ReaderContext,
        admin: Arc<dyn SourceAdmin>,
        notify: Notify,
        settings: &Settings,
        workers: usize,
    ) -> Self {
        let max_open_bytes = context.budget.for_open_batches() / workers;
        let (slots, by_age, open_bytes, changed) = Default::default();
        let readers = Readers { slots, context, by_age, open_bytes, changed, admin, notify };
        let (schemas, flush_interval) = (settings.registry.schemas(), settings.tuning.flush_interval);
        Self { source, readers, schemas, flush_interval, max_open_bytes }
    }

    pub fn run(mut self, commands: &Receiver<Command>) -> Result<(), SourceError> {
        let mut wait = Duration::ZERO;
        loop {
            let first = match commands.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                first => first.ok(),
            };
            for command in first.into_iter().chain(commands.try_iter()) {
                if matches!(command, Command::Exit) {
                    return Ok(());
                }
                self.obey(command, Instant::now())?;
            }
            wait = self.poll(Instant::now())?;
        }
    }

    /// Says how long it may wait for a command before the next call.
    pub fn poll(&mut self, now: Instant) -> Result<Duration, SourceError> {
        let wait = if self.readers.context.budget.is_spent() {
            self.source.keep_alive();
            BUDGET_RECHECK
        } else if self.source.poll(&mut |id, item| self.readers.deliver(id, item, now))? {
            Duration::ZERO
        } else {
            IDLE
        };
        self.readers.close_batches(now.checked_sub(self.flush_interval), self.max_open_bytes);
        self.update_source()?;
        let flush_at = self.readers.by_age.front().map(|(oldest, _)| *oldest + self.flush_interval);
        Ok(flush_at.map_or(wait, |at| wait.min(at.saturating_duration_since(now))))
    }

    pub fn obey(&mut self, command: Command, now: Instant) -> Result<(), SourceError> {
        let mut change = |id, change: &dyn Fn(&mut Slot)| {
            self.readers.slot(id).map(change);
            self.readers.changed.push(id);
        };
        match command {
            Command::Read(request) => self.begin(*request, now),
            Command::Pause(id) => change(id, &|slot| {
                slot.paused = true;
                slot.reader.pause();
            }),
            Command::Resume(id) => change(id, &|slot| slot.paused = false),
            Command::SchemaArrived(address) => {
                change(address.id, &|slot| slot.awaits_schema &= slot.address != address)
            }
            Command::Finish(id) => {
                self.readers.with(id, |reader, context| reader.end(Report::Ended, context))
            }
            Command::Stop(id) => self.remove(id),
            Command::Wake | Command::Exit => {}
        }
        self.update_source()
    }

    fn begin(&mut self, ReadRequest { address, at, route, plan, until }: ReadRequest, now: Instant) {
        let id = address.id;
        self.remove(id);
        if self.readers.slots.len() <= id {
            self.readers.slots.resize_with(id + 1, || None);
        }
        let reader = Reader::new(&at, route, plan, until, self.schemas.clone());
        let slot = Slot {
            address,
            at,
            reader,
            paused: false,
            awaits_schema: false,
            must_restart: false,
            done: false,
            is_started: false,
        };
        self.readers.slots[id] = Some(slot);
        self.readers.with(id, |reader, context| reader.end_if_done(now, context));
        self.readers.changed.push(id);
    }

    fn remove(&mut self, id: PartitionId) {
        let Some(slot) = self.readers.slots.get_mut(id).and_then(Option::take) else { return };
        self.readers.open_bytes -= slot.reader.open_bytes();
        if slot.is_started {
            self.source.stop(&slot.at);
        }
    }

    /// A pause is a stop, and a resume a fresh start at the next offset: there is no seek to race with.
    fn update_source(&mut self) -> Result<(), SourceError> {
        while let Some(id) = self.readers.changed.pop() {
            let Some(slot) = self.readers.slot(id) else { continue };
            if slot.is_started && !slot.wants_records() {
                self.source.stop(&slot.at);
                slot.is_started = false;
            }
            slot.must_restart = false;
            if !slot.is_started && slot.wants_records() {
                self.source.start(id, &slot.at, slot.reader.next_offset())?;
                slot.is_started = true;
            }
        }
        Ok(())
    }
}
