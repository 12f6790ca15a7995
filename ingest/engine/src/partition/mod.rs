//! A lane is one topic partition with its channels. Events and the time go in, actions come out.
//!
//! Nearly every fault has one cure: forget all that is not committed, reopen the channels, and
//! read again from the token that Snowflake gives. Answers to actions of an earlier
//! [`PartitionWriter::generation`] must not be handed in.

mod channel;
mod protocol;
pub mod resume;
mod run;
mod snowflake_replies;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub use protocol::*;
use resume::{Basis, SET_OFFSETS};
pub use run::holds;
use run::{Need, Run};
use snowsink_snowflake::Remedy;

use crate::backoff::Backoff;
use crate::token::LogIdentity;

/// How long a lane rests after a refusal that someone may mend in Snowflake, such as a missing grant.
const REFUSAL_REST: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct PartitionConfig {
    pub shards: usize,
    pub channel_bytes_per_second: u64,
    pub commit_timeout: Duration,
    /// The partition pauses when this much waits to be sent.
    pub backlog_bytes: usize,
    pub stop_on_rejected_row: bool,
}

#[derive(Debug)]
enum Phase {
    Resting { until: Instant },
    Connecting,
    Running(Box<Run>),
    Failed { retry_at: Option<Instant> },
    Finished,
}

/// What happens once all that was read is committed.
#[derive(Debug, Clone, PartialEq)]
enum Ending {
    Finish,
    Restart,
    Fail(String),
}

#[derive(Debug)]
pub struct PartitionWriter {
    config: PartitionConfig,
    generation: u32,
    phase: Phase,
    ending: Option<Ending>,
    draining: bool,
    halted: Option<String>,
    /// Why the lane is not moving. Cleared by the next sign of health.
    trouble: Option<String>,
    backoff: Backoff,
    request_ids: fastrand::Rng,
    /// Doubles each time it runs out, so that slow commits are not discarded for ever.
    commit_timeout: Duration,
    /// The epoch and offset of the last token that this lane sent, and how often others went beyond it.
    highest_sent: Option<(u32, i64)>,
    overtaken: u32,
    reported_rejected: Vec<u64>,
    mark: Option<GroupOffset>,
    memory_is_tight: bool,
    actions: VecDeque<(u32, Action)>,
}

impl PartitionWriter {
    pub fn new(config: PartitionConfig, seed: u64, now: Instant) -> Self {
        Self {
            generation: 0,
            phase: Phase::Resting { until: now },
            ending: None,
            draining: false,
            halted: None,
            trouble: None,
            backoff: Backoff::new(seed),
            request_ids: fastrand::Rng::with_seed(!seed),
            commit_timeout: config.commit_timeout,
            highest_sent: None,
            overtaken: 0,
            reported_rejected: Vec::new(),
            mark: None,
            memory_is_tight: false,
            actions: VecDeque::new(),
            config,
        }
    }

    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The next thing to do, with the generation that its answer belongs to.
    pub fn next_action(&mut self) -> Option<(u32, Action)> {
        self.actions.pop_front()
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Tick => {}
            Event::Connected(Ok(found)) => self.connected(*found, now),
            Event::Ensured(Ok(columns)) => self.ensured(&columns, now),
            Event::Connected(Err(fault)) | Event::Ensured(Err(fault)) => self.recover(fault, now),
            Event::Read { report, identity } => self.read(report, identity, now),
            Event::Appended { shard, result } => self.appended(shard, result, now),
            Event::Status(result) => self.status(result, now),
            Event::DeadLettersStored(result) => self.dead_letters_stored(result, now),
            Event::Recreated => self.end(Ending::Restart, Action::StopReading, now),
            Event::Drain => {
                self.draining = true;
                self.end(Ending::Finish, Action::FinishReading, now);
            }
            Event::Halt(reason) => {
                self.halted = Some(reason.clone());
                self.end(Ending::Fail(reason), Action::StopReading, now);
            }
        }
        self.advance(now);
    }

    /// While memory is tight, a lane with anything waiting pauses. Takes effect at the next event.
    pub fn set_memory_is_tight(&mut self, tight: bool) {
        self.memory_is_tight = tight;
    }

    /// When `Event::Tick` is due.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Resting { until } => Some(*until),
            Phase::Failed { retry_at } => *retry_at,
            Phase::Running(run) => {
                let sends = run.channels.iter().filter_map(channel::Channel::ready_at);
                sends.chain(run.store_at).min()
            }
            Phase::Connecting | Phase::Finished => None,
        }
    }

    /// How many channels to ask the status of, while any of them has uncommitted rows.
    pub fn awaits_status(&self) -> Option<usize> {
        let channels = &self.run()?.channels;
        channels.iter().any(channel::Channel::awaits_commit).then_some(channels.len())
    }

    pub fn is_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed { .. })
    }

    /// Nothing is in flight, and nothing will be unless a failed lane tries again.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Failed { .. })
    }

    pub fn reads_other_than(&self, identity: &LogIdentity) -> bool {
        self.run().is_some_and(|run| run.reading && !run.start.identity.is_same_log(identity))
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Resting { .. } | Phase::Connecting)
    }

    /// Paused although nothing is wrong: the channels take rows more slowly than they come.
    pub fn is_held_back(&self) -> bool {
        self.trouble.is_none() && self.run().is_some_and(|run| run.paused && !run.preparing && !run.barrier)
    }

    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// The last position that was known to be safe.
    pub fn mark(&self) -> Option<&GroupOffset> {
        self.mark.as_ref()
    }

    pub fn oldest_uncommitted(&self) -> Option<Instant> {
        self.run()?.oldest_row()
    }

    fn run(&self) -> Option<&Run> {
        if let Phase::Running(run) = &self.phase { Some(run) } else { None }
    }

    fn act(&mut self, action: Action) {
        self.actions.push_back((self.generation, action));
    }

    fn read(&mut self, report: Report, identity: Option<LogIdentity>, now: Instant) {
        let Phase::Running(run) = &mut self.phase else { return };
        if !run.reading {
            return;
        }
        if identity.is_some_and(|identity| !identity.is_same_log(&run.start.identity)) {
            // The topic was recreated, so these offsets may count in either log.
            return self.end(Ending::Restart, Action::StopReading, now);
        }
        let unproven = |row: &LastRow| {
            format!(
                "the channel has no offset token, and the source does not have the changelog's last row at \
                 offset {}, so it may be another topic; {SET_OFFSETS}. After Popsink, use `snowsink \
                 offsets import`",
                row.offset
            )
        };
        let ending = match (report, &run.start.expect) {
            (Report::Batch(cut), _) => {
                run.start.expect = None;
                return run.push(cut, now);
            }
            (Report::Ended, _) => Ending::Finish,
            (Report::Stopped(reason), _) => Ending::Fail(reason),
            (Report::OutOfRange { .. } | Report::Unexpected, Some(row)) => Ending::Fail(unproven(row)),
            (Report::Unexpected, None) => Ending::Restart,
            (Report::OutOfRange { wanted: 0 }, None) if run.start.basis == Basis::Reload => {
                Ending::Fail(format!(
                    "the changelog was dropped or emptied, and Kafka no longer has the topic from its beginning. \
                 Restore the changelog, or {SET_OFFSETS} and load the older rows with `snowsink backfill`"
                ))
            }
            (Report::OutOfRange { wanted }, None) => Ending::Fail(format!(
                "Kafka does not have offset {wanted}, which comes next: records expired before they were \
                 read, or the log was cut short. Take a new snapshot or backfill the table, and {SET_OFFSETS}"
            )),
        };
        self.end(ending, Action::StopReading, now);
    }

    /// Lets what was read commit first. A failure outranks any other ending.
    fn end(&mut self, ending: Ending, tell_reader: Action, now: Instant) {
        if !matches!(self.ending, Some(Ending::Fail(_))) {
            self.ending = Some(ending);
        }
        match &mut self.phase {
            Phase::Running(run) if run.reading => {
                run.reading = matches!(tell_reader, Action::FinishReading);
                self.act(tell_reader);
            }
            Phase::Running(_) => {}
            Phase::Failed { retry_at } => *retry_at = None,
            Phase::Resting { .. } | Phase::Connecting | Phase::Finished => self.conclude(now),
        }
    }

    fn conclude(&mut self, now: Instant) {
        match self.ending.take() {
            Some(Ending::Fail(reason)) => self.fail(reason, None),
            Some(Ending::Restart) if !self.draining => self.enter(Phase::Resting { until: now }),
            _ => {
                self.trouble = None;
                self.enter(Phase::Finished);
            }
        }
    }

    /// Leaves the current run behind, along with every answer that is still on its way.
    fn enter(&mut self, phase: Phase) {
        if self.run().is_some_and(|run| run.reading) {
            self.act(Action::StopReading);
        }
        self.generation += 1;
        self.ending = None;
        self.phase = phase;
    }

    fn fail(&mut self, reason: String, retry_at: Option<Instant>) {
        self.trouble = Some(reason);
        self.enter(Phase::Failed { retry_at: retry_at.filter(|_| !self.draining) });
    }

    fn note_retry(&mut self, reason: String) -> Duration {
        self.act(Action::Notice(Notice::Retrying(reason.clone())));
        self.trouble = Some(reason);
        self.backoff.next_wait()
    }

    fn recover(&mut self, fault: Fault, now: Instant) {
        if matches!(fault.remedy, Remedy::Fatal | Remedy::TooLarge) {
            return self.fail(fault.message, Some(now + REFUSAL_REST));
        }
        let until = now + self.note_retry(fault.message);
        // A lane that is giving up its partition must not fence the next owner.
        self.enter(if self.draining { Phase::Finished } else { Phase::Resting { until } });
    }

    fn dead_letters_stored(&mut self, result: Result<(), Fault>, now: Instant) {
        match result {
            Err(fault) if fault.remedy == Remedy::Fatal => self.recover(fault, now),
            Err(fault) => {
                let again = now + self.note_retry(fault.message);
                if let Phase::Running(run) = &mut self.phase {
                    run.store_again_at(again);
                }
            }
            Ok(()) => {
                if let Phase::Running(run) = &mut self.phase {
                    run.stored();
                }
            }
        }
    }

    fn connect(&mut self, has_rows: bool) {
        let after_fault = self.trouble.is_some() && !has_rows;
        self.act(Action::Connect { shards: self.config.shards, has_rows, after_fault });
    }

    fn advance(&mut self, now: Instant) {
        if self.run().is_some() {
            self.advance_run(now);
        }
        if let Phase::Resting { until: due } | Phase::Failed { retry_at: Some(due) } = self.phase
            && due <= now
        {
            if let Some(reason) = self.halted.clone() {
                return self.fail(reason, None);
            }
            self.phase = Phase::Connecting;
            self.connect(false);
        }
    }

    fn advance_run(&mut self, now: Instant) {
        let Phase::Running(run) = &mut self.phase else { return };
        let mut actions = Vec::from_iter(run.next_store(now));
        let need = run.release();
        if run.channels.iter().any(|channel| channel.ready_at().is_some_and(|at| at <= now)) {
            let (base, floor) = (run.base_token(), run.durable().map_or(-1, |next| next - 1));
            let pace = self.config.channel_bytes_per_second;
            let channels = run.channels.iter_mut();
            let requests = channels.filter_map(|c| {
                c.next_request(&base, (floor, &run.orders), pace, &mut self.request_ids, now)
            });
            actions.extend(requests.map(Box::new).map(Action::Append));
            let highest = run.channels.iter().map(|channel| (base.epoch, channel.highest_sent)).max();
            self.highest_sent = self.highest_sent.max(highest);
        }

        let limit = if self.memory_is_tight { 0 } else { self.config.backlog_bytes };
        let paused = run.backlog_bytes() > if run.paused { limit / 2 } else { limit };
        if run.reading && paused != std::mem::replace(&mut run.paused, paused) {
            actions.push(if paused { Action::Pause } else { Action::Resume });
        }
        if let Some(mark) = run.group_offset().filter(|mark| self.mark.as_ref() != Some(mark)) {
            self.mark = Some(mark.clone());
            actions.push(Action::Commit(Box::new(mark)));
        }
        if run.is_settled() {
            self.trouble = None;
        }
        let done = run.is_settled() && !run.reading;

        actions.into_iter().for_each(|action| self.act(action));
        match need {
            Some(Need::Ensure { shape, as_of_ms }) => self.act(Action::Ensure { shape, as_of_ms }),
            Some(Need::Reopen) => self.connect(true),
            None if done => self.conclude(now),
            None => {}
        }
    }
}
