//! The phases of a partition, and what each event does to them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use snowsink_decode::Column;
use snowsink_snowflake::{ChannelStatus, Remedy};

use super::generation::{Generation, Need};
use super::protocol::{Action, Event, Notice};
use crate::backoff::Backoff;
use crate::batch::{ReadPlan, Report};
use crate::channel_writer::{ChannelLimits, ChannelWriter};
use crate::fault::Fault;
use crate::resume::{self, Basis, LastRow, Refusal, ResumeEvidence, SET_OFFSETS, Start};
use crate::target::{Connect, Uncommitted};
use crate::token::{GroupOffset, LogIdentity};

/// The wait after a refusal that someone may mend in Snowflake, such as a missing grant.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// A paused process that wakes up may write past the owner once or twice. More is a second deployment.
const MAX_OVERTAKEN: u32 = 5;

#[derive(Debug, Clone)]
pub struct PartitionConfig {
    pub shards: usize,
    pub limits: ChannelLimits,
    /// The partition pauses when this much waits to be sent.
    pub backlog_bytes: usize,
    pub stop_on_rejected_row: bool,
}

#[derive(Debug)]
enum Phase {
    Waiting { until: Instant },
    Connecting,
    Running(Box<Generation>),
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

/// Answers to the actions of an earlier [`Self::generation`] must not be handed in.
#[derive(Debug)]
pub struct PartitionWriter {
    config: PartitionConfig,
    generation: u32,
    phase: Phase,
    ending: Option<Ending>,
    draining: bool,
    halted: Option<String>,
    /// Why the partition is not moving. Cleared by the next sign of health.
    problem: Option<String>,
    backoff: Backoff,
    /// The commit timeout doubles each time it runs out, so that slow commits are not discarded for ever.
    limits: ChannelLimits,
    /// The epoch and offset of the last token that was sent, and how often others went beyond it.
    highest_sent: Option<(u32, i64)>,
    overtaken: u32,
    /// For each shard, the count of rejected rows that has been reported.
    reported_rejected: Vec<u64>,
    /// The changelog was seen empty, and nothing has been sent since.
    is_known_new: bool,
    /// What the next open does with the rows that Snowflake has accepted.
    uncommitted: Uncommitted,
    group_offset: Option<GroupOffset>,
    memory_is_tight: bool,
    actions: VecDeque<(u32, Action)>,
}

impl PartitionWriter {
    pub fn new(config: PartitionConfig, now: Instant) -> Self {
        Self {
            generation: 0,
            phase: Phase::Waiting { until: now },
            ending: None,
            draining: false,
            halted: None,
            problem: None,
            backoff: Backoff::default(),
            limits: config.limits,
            highest_sent: None,
            overtaken: 0,
            reported_rejected: Vec::new(),
            is_known_new: false,
            uncommitted: Uncommitted::Await,
            group_offset: None,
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
            Event::Connected(Ok(evidence)) => self.connected(*evidence, now),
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

    /// While memory is tight, a partition with anything waiting pauses. Takes effect at the next event.
    pub fn set_memory_is_tight(&mut self, tight: bool) {
        self.memory_is_tight = tight;
    }

    /// When `Event::Tick` is due.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Waiting { until } => Some(*until),
            Phase::Failed { retry_at } => *retry_at,
            Phase::Running(current) => {
                let sends = current.channels.iter().filter_map(ChannelWriter::ready_at);
                sends.chain(current.store_at).min()
            }
            Phase::Connecting | Phase::Finished => None,
        }
    }

    /// How many channels to ask the status of, while any of them has uncommitted rows.
    pub fn awaits_status(&self) -> Option<usize> {
        let channels = &self.current()?.channels;
        channels.iter().any(ChannelWriter::awaits_commit).then_some(channels.len())
    }

    pub fn is_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed { .. })
    }

    /// Nothing is in flight, and nothing will be unless a failed partition tries again.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Failed { .. })
    }

    pub fn reads_other_than(&self, identity: &LogIdentity) -> bool {
        self.current().is_some_and(|current| current.reading && !current.start.identity.is_same_log(identity))
    }

    /// Paused although nothing is wrong: the channels take rows more slowly than they come.
    pub fn is_held_back(&self) -> bool {
        self.problem.is_none()
            && self.current().is_some_and(|current| current.paused && !current.preparing && !current.barrier)
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    pub fn oldest_uncommitted(&self) -> Option<Instant> {
        self.current()?.oldest_row()
    }

    fn current(&self) -> Option<&Generation> {
        if let Phase::Running(current) = &self.phase { Some(current) } else { None }
    }

    fn act(&mut self, action: Action) {
        self.actions.push_back((self.generation, action));
    }

    fn connected(&mut self, evidence: ResumeEvidence, now: Instant) {
        let mut start = match resume::decide(&evidence, self.config.shards) {
            Ok(start) => start,
            Err(Refusal::ForNow(reason)) => return self.fail(reason, Some(now + RETRY_AFTER_REFUSAL)),
            Err(Refusal::UntilTheUserActs(reason)) => return self.fail(reason, None),
        };
        self.is_known_new = (self.is_known_new || evidence.is_empty) && start.last_row() < 0;
        self.uncommitted = Uncommitted::Await;
        if self.is_overtaken_too_often(&start) {
            let reason = "another writer keeps using this partition's channel. Stop the other deployment, or \
                          give it a `name` of its own";
            return self.fail(reason.into(), Some(now + RETRY_AFTER_REFUSAL));
        }
        let channels =
            evidence.channels.into_iter().map(|opened| ChannelWriter::new(opened, self.limits, now));
        let (channels, columns) = (Vec::from_iter(channels), evidence.columns.unwrap_or_default());
        let repair = |cause| Fault::new(Remedy::RepairObjects, cause);
        match &mut self.phase {
            Phase::Running(_) if channels.is_empty() => {
                self.recover(repair("the changelog or its pipe is missing"), now)
            }
            Phase::Running(current) if current.continues_at(&start, channels.len()) => {
                (current.start.basis, current.start.expired_partitions) =
                    (start.basis, start.expired_partitions);
                current.reopened(channels, columns);
                if current.cannot_send() {
                    self.recover(repair("the changelog has lost a column"), now);
                }
            }
            Phase::Running(_) if let Some(reason) = self.halted.clone() => self.fail(reason, None),
            Phase::Running(_) if self.draining => self.enter(Phase::Finished),
            _ => {
                self.enter(Phase::Connecting);
                if let Some(warning) = start.warning.take() {
                    self.act(Action::Notice(Notice::Warning(warning)));
                }
                self.act(Action::Read(Box::new(ReadPlan {
                    from: start.from,
                    epoch: start.epoch,
                    partitions: evidence.partitions,
                    order: start.order,
                    columns: columns.clone(),
                    committed: start.committed.clone(),
                    shards: self.config.shards,
                    expect: start.expect.clone(),
                    known: start.known,
                    is_dump: start.identity.is_dump(),
                })));
                self.phase = Phase::Running(Box::new(Generation::new(start, channels, columns)));
            }
        }
        self.report_rejections();
        // No later token may be sent, as it would record these rows as known.
        let has_rejected = |channel: &ChannelWriter| {
            channel.status().rows_error_count > channel.committed().map_or(0, |it| it.rejected)
        };
        if self.config.stop_on_rejected_row
            && self.current().is_some_and(|it| it.channels.iter().any(has_rejected))
        {
            let reason = "Snowflake rejected rows, and `on_rejected_row` is \"stop\". They are dead letters now. To go on, \
                          run with \"warn\" until the next row has been sent";
            self.fail(reason.into(), None);
        }
    }

    fn is_overtaken_too_often(&mut self, start: &Start) -> bool {
        let stored = (start.epoch, start.last_row());
        if self.highest_sent.take().is_some_and(|sent| sent.0 == stored.0 && sent < stored) {
            self.overtaken += 1;
        }
        self.overtaken >= MAX_OVERTAKEN && std::mem::take(&mut self.overtaken) > 0
    }

    fn ensured(&mut self, columns: &[Column], now: Instant) {
        let Phase::Running(current) = &mut self.phase else { return };
        if !current.ensured(columns) {
            let cause = "another writer gave a new column a different type, so its rows are decoded again";
            self.recover(Fault::new(Remedy::Reopen, cause), now);
        }
    }

    fn appended(&mut self, shard: usize, result: Result<String, Fault>, now: Instant) {
        let Phase::Running(current) = &mut self.phase else { return };
        if let Some(Err(fault)) = current.channels.get_mut(shard).map(|channel| channel.appended(result, now))
        {
            self.retry_or_recover(fault, now);
            // The earlier requests may be fine, and if each lost reply discarded them, none might ever commit.
            self.uncommitted = Uncommitted::Await;
        }
    }

    fn status(&mut self, result: Result<Vec<Option<ChannelStatus>>, Fault>, now: Instant) {
        let Phase::Running(current) = &mut self.phase else { return };
        // An answer from before a reopen says nothing about the channels as they are now.
        if !current.channels.iter().any(ChannelWriter::awaits_commit) {
            return;
        }
        let statuses = match result {
            Ok(statuses) => statuses,
            Err(fault) => return self.retry_or_recover(fault, now),
        };
        let (mut commits, mut fault) = (Vec::new(), None);
        for (channel, status) in current.channels.iter_mut().zip(statuses) {
            fault = fault.or(channel.polled(status, &mut commits, now).err());
        }
        if current.channels.iter().any(|channel| channel.has_timed_out(now)) {
            let doubled = self.limits.commit_timeout.saturating_mul(2);
            self.limits.commit_timeout = doubled.min(self.config.limits.commit_timeout * 64);
        }
        if !commits.is_empty() && current.channels.iter().all(|channel| channel.failures() == 0) {
            (self.problem, self.backoff) = (None, Backoff::default());
        }
        commits.into_iter().for_each(|commit| self.act(Action::Notice(Notice::Committed(commit))));
        match (self.report_rejections(), fault) {
            (_, Some(fault)) => self.recover(fault, now),
            // The connect makes dead letters of them. Until then neither a token nor the group may pass them.
            (true, None) if matches!(self.ending, Some(Ending::Fail(_))) => self.conclude(now),
            (true, None) => {
                self.enter(if self.draining { Phase::Finished } else { Phase::Waiting { until: now } })
            }
            (false, None) => {}
        }
    }

    /// Whether there are rejected rows that neither a token nor this process knew of.
    fn report_rejections(&mut self) -> bool {
        let Phase::Running(current) = &self.phase else { return false };
        let actions_before = self.actions.len();
        self.reported_rejected.resize(current.channels.len(), 0);
        for (channel, reported) in current.channels.iter().zip(&mut self.reported_rejected) {
            let ChannelStatus { rows_error_count: count, last_error_message: message, .. } = channel.status();
            let known =
                std::mem::replace(reported, *count).max(channel.committed().map_or(0, |it| it.rejected));
            if *count > known {
                let notice = Notice::Rejected { rows: count - known, message: message.clone() };
                self.actions.push_back((self.generation, Action::Notice(notice)));
            }
        }
        self.actions.len() > actions_before
    }

    fn read(&mut self, report: Report, identity: Option<LogIdentity>, now: Instant) {
        let Phase::Running(current) = &mut self.phase else { return };
        if !current.reading {
            return;
        }
        if identity.is_some_and(|identity| !identity.is_same_log(&current.start.identity)) {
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
        let ending = match (report, &current.start.expect) {
            (Report::Batch(batch), _) => {
                current.start.expect = None;
                return current.push(*batch, now);
            }
            (Report::Ended, _) => Ending::Finish,
            (Report::Stopped(reason), _) => Ending::Fail(reason),
            (Report::OutOfRange { .. } | Report::Unexpected, Some(row)) => Ending::Fail(unproven(row)),
            (Report::Unexpected, None) => Ending::Restart,
            (Report::Replaced { offset }, _) => Ending::Fail(format!(
                "the source does not have the record that was read at offset {offset}: the log was replaced or cut short, or \
                 this is another dump. If its records are new, load them with `snowsink offsets set TOPIC=earliest \
                 --new-epoch`; otherwise {SET_OFFSETS}"
            )),
            (Report::OutOfRange { wanted: 0 }, None) if current.start.basis == Basis::Reload => {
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
            Phase::Running(current) if current.reading => {
                current.reading = matches!(tell_reader, Action::FinishReading);
                self.act(tell_reader);
            }
            Phase::Running(_) => {}
            Phase::Failed { retry_at } => *retry_at = None,
            Phase::Waiting { .. } | Phase::Connecting | Phase::Finished => self.conclude(now),
        }
    }

    fn conclude(&mut self, now: Instant) {
        match self.ending.take() {
            Some(Ending::Fail(reason)) => self.fail(reason, None),
            Some(Ending::Restart) if !self.draining => self.enter(Phase::Waiting { until: now }),
            _ => {
                self.problem = None;
                self.enter(Phase::Finished);
            }
        }
    }

    /// Ends the current generation, along with every answer that is still on its way.
    fn enter(&mut self, phase: Phase) {
        if self.current().is_some_and(|current| current.reading) {
            self.act(Action::StopReading);
        }
        self.generation += 1;
        self.ending = None;
        self.phase = phase;
    }

    fn fail(&mut self, reason: String, retry_at: Option<Instant>) {
        self.problem = Some(reason);
        self.enter(Phase::Failed { retry_at: retry_at.filter(|_| !self.draining) });
    }

    fn note_retry(&mut self, reason: String) {
        self.act(Action::Notice(Notice::Retrying(reason.clone())));
        self.problem = Some(reason);
    }

    /// The channel writer itself repeats a request that may be repeated.
    fn retry_or_recover(&mut self, fault: Fault, now: Instant) {
        if fault.remedy == Remedy::Retry { self.note_retry(fault.message) } else { self.recover(fault, now) }
    }

    fn recover(&mut self, fault: Fault, now: Instant) {
        if matches!(fault.remedy, Remedy::Fatal | Remedy::TooLarge) {
            return self.fail(fault.message, Some(now + RETRY_AFTER_REFUSAL));
        }
        self.note_retry(fault.message);
        self.uncommitted = Uncommitted::Discard;
        let until = now + self.backoff.next_wait();
        // A process that is giving up the partition must not fence the next owner.
        self.enter(if self.draining { Phase::Finished } else { Phase::Waiting { until } });
    }

    fn dead_letters_stored(&mut self, result: Result<(), Fault>, now: Instant) {
        let Phase::Running(current) = &mut self.phase else { return };
        match result {
            Ok(()) => current.stored(),
            Err(fault) if fault.remedy == Remedy::Fatal => self.recover(fault, now),
            Err(fault) => {
                current.store_again_at(now + self.backoff.next_wait());
                self.note_retry(fault.message);
            }
        }
    }

    fn connect(&mut self, has_rows: bool) {
        let after_fault = self.problem.is_some() && !has_rows;
        let (shards, is_known_new, uncommitted) = (self.config.shards, self.is_known_new, self.uncommitted);
        self.act(Action::Connect(Connect { shards, has_rows, after_fault, is_known_new, uncommitted }));
    }

    fn advance(&mut self, now: Instant) {
        if self.current().is_some() {
            self.advance_current(now);
        }
        if let Phase::Waiting { until: due } | Phase::Failed { retry_at: Some(due) } = self.phase
            && due <= now
        {
            if let Some(reason) = self.halted.clone() {
                return self.fail(reason, None);
            }
            self.phase = Phase::Connecting;
            self.connect(false);
        }
    }

    fn advance_current(&mut self, now: Instant) {
        let Phase::Running(current) = &mut self.phase else { return };
        let mut actions = Vec::from_iter(current.next_store(now));
        let need = current.release();
        for (shard, channel) in current.channels.iter_mut().enumerate() {
            if let Some(request) = channel.next_request(now) {
                let sent = (request.end_token.epoch, request.end_token.offset);
                (self.highest_sent, self.is_known_new) = (self.highest_sent.max(Some(sent)), false);
                actions.push(Action::Append { shard, request: Box::new(request) });
            }
        }

        let limit = if self.memory_is_tight { 0 } else { self.config.backlog_bytes };
        let paused = current.backlog_bytes() > if current.paused { limit / 2 } else { limit };
        if current.reading && paused != std::mem::replace(&mut current.paused, paused) {
            actions.push(if paused { Action::Pause } else { Action::Resume });
        }
        if let Some(offset) =
            current.group_offset().filter(|offset| self.group_offset.as_ref() != Some(offset))
        {
            self.group_offset = Some(offset.clone());
            actions.push(Action::CommitOffset(Box::new(offset)));
        }
        if current.is_flushed() {
            self.problem = None;
        }
        let done = current.is_flushed() && !current.reading;

        actions.into_iter().for_each(|action| self.act(action));
        match need {
            Some(Need::Ensure { shape, as_of_ms }) => self.act(Action::Ensure { shape, as_of_ms }),
            Some(Need::Reopen) => self.connect(true),
            None if done => self.conclude(now),
            None => {}
        }
    }
}
