//! One sink process: a lane, its reader, and the part of the shell that carries out their actions.

use std::time::Duration;

use snowsink_decode::{Record, Schemas};
use snowsink_engine::partition::{
    Action, Event, Fault, LastRowLookup, Notice, PartitionConfig, PartitionWriter, ResumeEvidence,
};
use snowsink_engine::source::TopicPartition;
use snowsink_engine::token::{LogIdentity, Token};
use snowsink_engine::worker::{Flow, Reader};
use snowsink_snowflake::{ChannelStatus, Remedy};

use crate::topic::Fate;
use crate::world::{Defect, Step, World};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// Which process, and which generation of its lane.
pub type Ticket = (usize, u32);

pub struct Process {
    pub lane: PartitionWriter,
    reader: Option<Reader>,
    paused: bool,
    /// Whether a `Step::Read` or a `Step::AskStatus` is on the agenda.
    reads: bool,
    asks: bool,
    tick_at: Option<Duration>,
    pub alive: bool,
    pub frozen_until: Duration,
}

/// A connect in the making. Each open is a step of its own, so that others can come between.
#[derive(Debug)]
pub struct Connecting {
    found: ResumeEvidence,
    shards: usize,
    has_rows: bool,
}

fn identity() -> LogIdentity {
    LogIdentity::kafka("cluster", 7)
}

impl World<'_> {
    pub fn start_process(&mut self) {
        let config = PartitionConfig {
            shards: self.rng.usize(1..=self.most_shards),
            channel_bytes_per_second: [0, 2_000, 20_000_000][self.rng.usize(..3)],
            commit_timeout: Duration::from_secs(5),
            backlog_bytes: [0, 600, 1 << 20][self.rng.usize(..3)],
            stop_on_rejected_row: false,
        };
        let lane = PartitionWriter::new(config, self.rng.u64(..), self.instant());
        let (reader, frozen_until) = (None, Duration::ZERO);
        self.processes.push(Process {
            lane,
            reader,
            paused: false,
            reads: false,
            asks: false,
            tick_at: None,
            alive: true,
            frozen_until,
        });
        self.owner = Some(self.processes.len() - 1);
        self.tell(self.processes.len() - 1, Event::Tick);
    }

    pub fn is_current(&self, (process, generation): Ticket) -> bool {
        self.processes[process].alive && self.processes[process].lane.generation() == generation
    }

    pub fn tell(&mut self, id: usize, event: Event) {
        let (now, tight) = (self.instant(), self.strikes(5));
        self.processes[id].lane.set_memory_is_tight(tight);
        self.processes[id].lane.handle(event, now);
        while let Some((generation, action)) = self.processes[id].lane.next_action() {
            self.perform((id, generation), action);
        }
        let process = &mut self.processes[id];
        let tick_at = process.lane.deadline().map(|deadline| deadline.saturating_duration_since(self.epoch));
        let tick_moved = std::mem::replace(&mut process.tick_at, tick_at) != tick_at;
        let starts_asking =
            process.lane.awaits_status().is_some() && !std::mem::replace(&mut process.asks, true);
        if let Some(at) = tick_at.filter(|_| tick_moved) {
            self.schedule(at, Step::Tick(id));
        }
        if starts_asking {
            self.schedule(self.now + STATUS_INTERVAL, Step::AskStatus(id));
        }
    }

    fn perform(&mut self, ticket: Ticket, action: Action) {
        self.trace(format_args!("{ticket:?} {action:?}"));
        let id = ticket.0;
        match action {
            Action::Connect { shards, has_rows, .. } => {
                let (group, columns) = (self.group.clone(), self.snowflake.columns.clone());
                let shards = if columns.is_some() { shards } else { 0 };
                let (channels, siblings, witness) = (Vec::new(), Vec::new(), LastRowLookup::NotAsked);
                let found = ResumeEvidence {
                    identity: identity(),
                    group,
                    columns,
                    channels,
                    siblings,
                    witness,
                    partitions: 1,
                    stored_order: None,
                };
                self.soon(Step::Open(ticket, Box::new(Connecting { found, shards, has_rows })));
            }
            Action::Ensure { shape, .. } => {
                let columns = self.snowflake.ensure(&shape);
                let result = self.unless_lost(columns);
                self.soon(Step::Answer(ticket, Event::Ensured(result)));
            }
            Action::Read(plan) => {
                let reader = Reader::new(
                    &TopicPartition::new("t", 0),
                    self.route.clone(),
                    *plan,
                    None,
                    Schemas::default(),
                );
                (self.processes[id].reader, self.processes[id].paused) = (Some(reader), false);
                self.keep_reading(id, self.now);
            }
            Action::Pause => self.processes[id].paused = true,
            Action::Resume => {
                self.processes[id].paused = false;
                self.keep_reading(id, self.now);
            }
            Action::FinishReading => {
                if let Some(mut reader) = self.processes[id].reader.take() {
                    reader.end(snowsink_engine::partition::Report::Ended, self.tools);
                    self.forward_reports(ticket);
                }
            }
            Action::StopReading => self.processes[id].reader = None,
            Action::Append(request) => self.soon(Step::Append(ticket, request)),
            Action::StoreDeadLetters { letters, .. } => {
                self.soon(Step::StoreDeadLetters(
                    ticket,
                    letters.iter().map(|letter| letter.offset).collect(),
                ));
            }
            Action::Commit(mark) => {
                let unsafe_entry = self
                    .topic
                    .below(mark.next)
                    .find(|entry| entry.fate != Fate::Nothing && !self.snowflake.has(entry.offset));
                if let Some(entry) = unsafe_entry {
                    self.violation.get_or_insert(format!(
                        "the group is at {} while offset {} is not safe",
                        mark.next, entry.offset
                    ));
                }
                // The broker refuses a former owner, and a commit may be slow to come.
                if self.owner == Some(id) && (mark.next == self.topic.end || !self.strikes(30)) {
                    self.group = Some(*mark);
                }
            }
            Action::Notice(Notice::Rejected { rows, .. }) => self.reported_rejected += rows,
            Action::Notice(_) => {}
        }
    }

    /// The work was done, but its answer may not arrive.
    pub fn unless_lost<T>(&mut self, answer: T) -> Result<T, Fault> {
        if self.strikes(8) { Err(Fault::new(Remedy::Retry, "timed out")) } else { Ok(answer) }
    }

    pub fn open(&mut self, ticket: Ticket, mut connecting: Box<Connecting>) {
        let Connecting { found, shards, has_rows } = &mut *connecting;
        if found.channels.len() < *shards {
            let mut opened = self.snowflake.open(found.channels.len());
            if self.defect == Some(Defect::ResumesFromTheGroup) {
                let from_group =
                    found.group.as_ref().map(|mark| Token { offset: mark.next - 1, ..mark.token.clone() });
                opened.status.committed_token =
                    Some(from_group.unwrap_or(Token::new(-1, identity(), 0)).to_string());
            }
            let token =
                opened.status.committed_token.as_ref().map(|token| token.parse::<Token>().expect("a token"));
            *shards = token.map_or(0, |token| token.shards).max(*shards);
            return match self.unless_lost(opened) {
                Ok(opened) => {
                    found.channels.push(opened);
                    self.soon(Step::Open(ticket, connecting));
                }
                Err(fault) => self.soon(Step::Answer(ticket, Event::Connected(Err(fault)))),
            };
        }
        let has_sent = found.group.as_ref().is_some_and(|mark| mark.token.offset >= 0);
        if (*has_rows || has_sent)
            && found.channels.iter().all(|opened| opened.status.committed_token.is_none())
        {
            found.witness = self.snowflake.witness();
            let has_token = self.snowflake.status(0).is_some_and(|status| status.committed_token.is_some());
            if matches!(found.witness, LastRowLookup::LastRow(_)) && !found.channels.is_empty() && has_token {
                let fenced = Fault::new(Remedy::Fenced, "another writer has used the channel");
                return self.soon(Step::Answer(ticket, Event::Connected(Err(fenced))));
            }
        }
        self.soon(Step::Answer(ticket, Event::Connected(Ok(Box::new(connecting.found)))));
    }

    pub fn append(&mut self, ticket: Ticket, request: &snowsink_engine::partition::Request) {
        let result = if self.strikes(10) {
            // 408, 429 and 5xx; then 404 and 410; then a missing pipe.
            let remedy = [Remedy::Retry, Remedy::Retry, Remedy::Retry, Remedy::Reopen, Remedy::RepairObjects]
                [self.rng.usize(..5)];
            Err(Fault::new(remedy, "refused"))
        } else if self.strikes(1) {
            Err(Fault::new(Remedy::Fatal, "401"))
        } else {
            let delay = Duration::from_millis(if self.strikes(5) {
                self.rng.u64(..12_000)
            } else {
                self.rng.u64(..2_000)
            });
            self.schedule(self.now + delay, Step::Commit);
            self.snowflake.append(request, self.now + delay).and_then(|next| self.unless_lost(next))
        };
        let accepted = result.is_ok();
        self.soon(Step::Answer(ticket, Event::Appended { shard: request.shard, result }));
        if accepted && request.shard == 0 && self.defect == Some(Defect::CommitsOn200) {
            let committed_token = Some(request.end_token.to_string());
            let status =
                ChannelStatus { code: "SUCCESS".into(), committed_token, ..ChannelStatus::default() };
            self.soon(Step::Answer(ticket, Event::Status(Ok(vec![Some(status)]))));
        }
    }

    pub fn ask_status(&mut self, id: usize) {
        let lane = &self.processes[id].lane;
        let (ticket, shards) = ((id, lane.generation()), lane.awaits_status());
        self.processes[id].asks = shards.is_some();
        if let Some(shards) = shards {
            let statuses = (0..shards).map(|shard| self.snowflake.status(shard)).collect();
            let result = self.unless_lost(statuses);
            self.soon(Step::Answer(ticket, Event::Status(result)));
            self.schedule(self.now + STATUS_INTERVAL, Step::AskStatus(id));
        }
    }

    fn keep_reading(&mut self, id: usize, not_before: Duration) {
        if !std::mem::replace(&mut self.processes[id].reads, true) {
            let delay = self.delay();
            self.schedule(not_before.max(self.now) + delay, Step::Read(id));
        }
    }

    /// Reads a few records, and closes the batch or leaves it open.
    pub fn read(&mut self, id: usize) {
        let (instant, process) = (self.instant(), &mut self.processes[id]);
        process.reads = false;
        let Some(reader) = &mut process.reader else { return };
        let next = reader.next_offset();
        let mut unread = self.topic.entries.iter().filter(|entry| Some(entry.offset) >= next).peekable();
        let mut flow = Flow::Go;
        for _ in 0..if process.paused { 0 } else { self.rng.u8(1..8) } {
            let Some(entry) = unread.next_if(|entry| entry.produced_at <= self.now && flow == Flow::Go)
            else {
                break;
            };
            let (key, value) =
                (entry.key.as_deref().map(str::as_bytes), entry.value.as_deref().map(str::as_bytes));
            let record = Record { offset: entry.offset, timestamp_ms: None, key, value, headers: &() };
            flow = reader.record(&record, &(), instant, self.tools);
        }
        let more_at = unread.peek().map(|entry| entry.produced_at).filter(|_| !process.paused);
        if unread.peek().is_none() && flow == Flow::Go {
            flow = reader.caught_up(self.topic.end, instant, self.tools);
        }
        if flow == Flow::Go && (more_at.is_none_or(|at| at > self.now) || self.rng.bool()) {
            flow = reader.cut(self.tools);
        }
        let ticket = (id, process.lane.generation());
        match more_at {
            _ if flow != Flow::Go => process.reader = None,
            Some(at) => self.keep_reading(id, at),
            None => {}
        }
        self.forward_reports(ticket);
    }

    /// Reports keep their order, as they do on their way through the inspector.
    fn forward_reports(&mut self, ticket: Ticket) {
        for (report, _) in std::mem::take(&mut self.tools.reports) {
            self.schedule(self.now, Step::Answer(ticket, Event::Read { report, identity: Some(identity()) }));
        }
    }
}
