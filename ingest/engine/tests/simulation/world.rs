//! The agenda of one simulation, its mishaps, and the verdict at its end.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use snowsink_engine::budget::Budget;
use snowsink_engine::partition::{Event, GroupOffset, Request};
use snowsink_engine::settings::Route;
use snowsink_engine::worker::ReaderContext;
use snowsink_snowflake::ndjson::Encoder;
use snowsink_snowflake::{BinaryFormat, ObjectName};
use snowsink_tables::TableSpec;

use crate::process::{Connecting, Process, Ticket};
use crate::snowflake::Snowflake;
use crate::topic::{Fate, Topic};

/// Things go wrong for this long. After that the sink must finish by itself.
const TROUBLED: Duration = Duration::from_secs(40);
const PATIENCE: Duration = Duration::from_secs(3600);

/// A mistake that the simulation must notice, made by lying to the lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defect {
    ResumesFromTheGroup,
    CommitsOn200,
}

#[derive(Debug)]
pub enum Step {
    // These happen in a process, and wait while it is frozen.
    Answer(Ticket, Event),
    Tick(usize),
    Read(usize),
    AskStatus(usize),
    Open(Ticket, Box<Connecting>),
    /// It learns that its partition is gone.
    Evict(usize),
    // These reach Snowflake even if their process is dead by then.
    Append(Ticket, Box<Request>),
    StoreDeadLetters(Ticket, Vec<i64>),
    Commit,
    Mishap,
    /// The group gives the partition to a new process, unless it has an owner that is not draining.
    Assign {
        instead_of: Option<usize>,
    },
}

impl Step {
    fn process(&self) -> Option<usize> {
        match self {
            Self::Answer((id, _), _) | Self::Open((id, _), _) => Some(*id),
            Self::Tick(id) | Self::Read(id) | Self::AskStatus(id) | Self::Evict(id) => Some(*id),
            _ => None,
        }
    }
}

/// Keeps what is costly to make from one seed to the next.
pub struct Simulator {
    tools: ReaderContext,
    defect: Option<Defect>,
}

pub struct World<'a> {
    pub rng: Rng,
    pub epoch: Instant,
    pub now: Duration,
    pub topic: Topic,
    pub snowflake: Snowflake,
    pub group: Option<GroupOffset>,
    pub processes: Vec<Process>,
    pub owner: Option<usize>,
    pub most_shards: usize,
    pub reported_rejected: u64,
    pub violation: Option<String>,
    pub defect: Option<Defect>,
    pub route: Arc<Route>,
    pub tools: &'a mut ReaderContext,
    /// Scales the chance of every fault, so that seeds range from calm to hopeless.
    roughness: u32,
    loses_tokens: bool,
    agenda: BTreeMap<(Duration, u64), Step>,
    scheduled: u64,
    traces: bool,
}

impl Simulator {
    pub fn new(defect: Option<Defect>) -> Self {
        let (encoder, budget) = (Encoder::new(BinaryFormat::Hex), Budget::new(usize::MAX));
        Self { tools: ReaderContext { encoder, budget, batch_bytes: 1 << 20, reports: Vec::new() }, defect }
    }

    /// A fingerprint of all that happened, or the first broken promise.
    pub fn run(&mut self, seed: u64) -> Result<u64, String> {
        let mut rng = Rng::with_seed(seed);
        let topic = Topic::draw(&mut rng, TROUBLED);
        let most_shards = [1, 1, 2, 4][rng.usize(..4)];
        // With shards a lost token rightly stops the lane. It also takes the count of rejected rows along.
        let loses_tokens = most_shards == 1 && rng.u8(..3) == 0;
        let mut snowflake = Snowflake::default();
        snowflake.accepts_resends = rng.bool();
        snowflake.unacceptable = topic
            .entries
            .iter()
            .map(|entry| entry.offset)
            .filter(|_| !loses_tokens && rng.u8(..40) == 0)
            .collect();
        let world = World {
            roughness: rng.u32(..4),
            rng,
            epoch: Instant::now(),
            now: Duration::ZERO,
            topic,
            snowflake,
            group: None,
            processes: Vec::new(),
            owner: None,
            most_shards,
            reported_rejected: 0,
            violation: None,
            defect: self.defect,
            route: Arc::new(Route::new(TableSpec::new(ObjectName::new("D", "S", "T")))),
            tools: &mut self.tools,
            loses_tokens,
            agenda: BTreeMap::new(),
            scheduled: 0,
            traces: std::env::var_os("SNOWSINK_TRACE").is_some(),
        };
        world.run()
    }
}

impl World<'_> {
    pub fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    /// Whether a fault with about this chance in a hundred strikes now.
    pub fn strikes(&mut self, percent: u32) -> bool {
        self.now < TROUBLED && self.rng.u32(..200) < percent * self.roughness
    }

    pub fn delay(&mut self) -> Duration {
        let hangs = self.strikes(3);
        Duration::from_millis(self.rng.u64(1..if hangs { 8_000 } else { 150 }))
    }

    pub fn schedule(&mut self, at: Duration, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((at.max(self.now), self.scheduled), step);
    }

    pub fn soon(&mut self, step: Step) {
        let at = self.now + self.delay();
        self.schedule(at, step);
    }

    pub fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.traces {
            println!("{:9.3} {what}", self.now.as_secs_f64());
        }
    }

    fn run(mut self) -> Result<u64, String> {
        self.start_process();
        for _ in 0..self.rng.u8(..14) {
            let at = TROUBLED.mul_f64(self.rng.f64());
            self.schedule(at, Step::Mishap);
        }
        let mut fingerprint = DefaultHasher::new();
        while let Some(((at, _), step)) = self.agenda.pop_first() {
            if at > PATIENCE {
                return Err("the sink never comes to rest".into());
            }
            self.now = at;
            (at, std::mem::discriminant(&step)).hash(&mut fingerprint);
            self.take(step)?;
            self.violation.take().map_or(Ok(()), Err)?;
        }
        self.verdict().map(|()| fingerprint.finish())
    }

    fn take(&mut self, step: Step) -> Result<(), String> {
        if let Some(process) = step.process().map(|id| &self.processes[id]) {
            if !process.alive {
                return Ok(());
            }
            if process.frozen_until > self.now {
                self.schedule(process.frozen_until, step);
                return Ok(());
            }
        }
        self.trace(format_args!("{step:?}"));
        match step {
            Step::Answer(ticket, event) if self.is_current(ticket) => self.tell(ticket.0, event),
            Step::Open(ticket, connecting) if self.is_current(ticket) => self.open(ticket, connecting),
            Step::Answer(..) | Step::Open(..) => {}
            Step::Tick(id) => self.tell(id, Event::Tick),
            Step::Read(id) => self.read(id),
            Step::AskStatus(id) => self.ask_status(id),
            Step::Evict(id) => self.processes[id].alive = false,
            Step::Append(ticket, request) => self.append(ticket, &request),
            Step::StoreDeadLetters(ticket, offsets) => {
                let stored = self.unless_lost(()).map(|()| self.snowflake.dead_letters.extend(offsets));
                self.soon(Step::Answer(ticket, Event::DeadLettersStored(stored)));
            }
            Step::Commit => self.snowflake.commit(self.now, &self.topic)?,
            Step::Mishap => self.mishap(),
            Step::Assign { instead_of } if self.owner == instead_of => {
                instead_of.into_iter().for_each(|id| self.processes[id].alive = false);
                self.start_process();
            }
            Step::Assign { .. } => {}
        }
        Ok(())
    }

    fn mishap(&mut self) {
        let Some(owner) = self.owner else { return };
        let mut within = |seconds: u64| self.now + Duration::from_millis(self.rng.u64(..seconds * 1000));
        let (shortly, later, lingering) = (within(2), within(8), within(6));
        match self.rng.u8(..7) {
            0 | 1 => {
                self.trace(format_args!("process {owner} crashes"));
                (self.processes[owner].alive, self.owner) = (false, None);
                self.schedule(shortly, Step::Assign { instead_of: None });
            }
            2 => {
                self.trace(format_args!("process {owner} must hand over, whether or not it drains in time"));
                self.tell(owner, Event::Drain);
                self.schedule(later, Step::Assign { instead_of: Some(owner) });
            }
            3 | 4 => {
                self.trace(format_args!("process {owner} freezes, and will wake thinking it is the owner"));
                (self.processes[owner].frozen_until, self.owner) = (later, None);
                self.schedule(shortly, Step::Assign { instead_of: None });
                self.schedule(later + (lingering - self.now), Step::Evict(owner));
            }
            5 if self.loses_tokens => self.snowflake.lose_channels(),
            _ => self.snowflake.invalidate(self.rng.usize(..self.most_shards)),
        }
    }

    fn verdict(&self) -> Result<(), String> {
        let trouble = self.owner.and_then(|id| self.processes[id].lane.trouble());
        let mut entries = self.topic.entries.iter().filter(|entry| entry.fate != Fate::Nothing);
        if let Some(entry) = entries.find(|entry| !self.snowflake.has(entry.offset)) {
            return Err(format!("offset {} never landed; the lane says {trouble:?}", entry.offset));
        }
        if self.group.as_ref().map(|mark| mark.next) != Some(self.topic.end) {
            return Err(format!(
                "the group ends at {:?}, not {}; the lane says {trouble:?}",
                self.group, self.topic.end
            ));
        }
        if self.reported_rejected < self.snowflake.rejected.len() as u64 {
            return Err("a rejected row went unreported".into());
        }
        Ok(())
    }
}
