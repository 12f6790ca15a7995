//! What a lane makes of Snowflake's answers.

use std::time::Instant;

use snowsink_decode::Column;
use snowsink_snowflake::{ChannelStatus, Remedy};

use super::channel::Channel;
use super::protocol::{Action, Fault, Notice, ReadPlan, ResumeEvidence};
use super::resume::{self, Refusal, SET_OFFSETS, Start};
use super::run::Run;
use super::{Ending, PartitionWriter, Phase, REFUSAL_REST};
use crate::token::{Token, TokenError};

/// A paused process that wakes up may overtake the owner once or twice. More is a second deployment.
const MAX_OVERTAKEN: u32 = 5;

fn token_of(status: &ChannelStatus) -> Result<Option<Token>, TokenError> {
    status.committed_token.as_deref().map(str::parse).transpose()
}

impl PartitionWriter {
    pub(super) fn connected(&mut self, found: ResumeEvidence, now: Instant) {
        let tokens = found.channels.iter().map(|opened| token_of(&opened.status));
        let tokens = match tokens.collect::<Result<Vec<_>, _>>() {
            Ok(tokens) => tokens,
            Err(error) => return self.fail(format!("{error}; {SET_OFFSETS}"), None),
        };
        let mut start = match resume::decide(&found, &tokens, self.config.shards) {
            Ok(start) => start,
            Err(Refusal::ForNow(reason)) => return self.fail(reason, Some(now + REFUSAL_REST)),
            Err(Refusal::UntilTheUserActs(reason)) => return self.fail(reason, None),
        };
        if self.is_overtaken_too_often(&start) {
            let reason = "another writer keeps using this partition's channel. Stop the other deployment, or \
                          give it a `name` of its own";
            return self.fail(reason.into(), Some(now + REFUSAL_REST));
        }

        let mut channels = Vec::new();
        let mut rejections = Vec::new();
        for (shard, (opened, token)) in found.channels.into_iter().zip(tokens).enumerate() {
            let known = token.as_ref().map_or(0, |token| token.rejected);
            let known = known.max(self.reported_rejected.get(shard).copied().unwrap_or(0));
            let current = token.filter(|token| token.epoch == start.epoch);
            let committed = current.map_or(-1, |token| token.offset);
            let count = opened.status.rows_error_count;
            if count > known {
                let message = opened.status.last_error_message;
                rejections.push(Notice::Rejected {
                    rows: count - known,
                    after: -1,
                    upto: committed,
                    message,
                });
            }
            channels.push(Channel::new(shard, opened.continuation, committed, count, now));
        }
        self.reported_rejected = channels.iter().map(|channel| channel.rejected).collect();

        if channels.is_empty() && matches!(self.phase, Phase::Running(_)) {
            return self
                .recover(Fault::new(Remedy::RepairObjects, "the changelog or its pipe is missing"), now);
        }
        let warning = start.warning.take();
        let columns = found.columns.unwrap_or_default();
        match &mut self.phase {
            Phase::Running(run) if continues(run, &start, &channels) => {
                run.start.basis = start.basis;
                run.reopened(channels, columns);
                if run.cannot_send() {
                    self.recover(Fault::new(Remedy::RepairObjects, "the changelog has lost a column"), now);
                }
            }
            Phase::Running(_) if self.draining => self.enter(Phase::Finished),
            _ => {
                self.enter(Phase::Connecting);
                self.actions
                    .extend(warning.map(|text| (self.generation, Action::Notice(Notice::Warning(text)))));
                self.begin(start, channels, columns, found.partitions);
            }
        }
        self.report_rejections(rejections, now);
    }

    fn begin(&mut self, start: Start, channels: Vec<Channel>, columns: Vec<Column>, partitions: u32) {
        self.act(Action::Read(Box::new(ReadPlan {
            from: start.from,
            epoch: start.epoch,
            partitions,
            order: start.order,
            columns: columns.clone(),
            committed: start.committed.clone(),
            shards: self.config.shards,
            expect: start.expect.clone(),
        })));
        self.phase = Phase::Running(Box::new(Run::new(start, channels, columns)));
    }

    fn is_overtaken_too_often(&mut self, start: &Start) -> bool {
        let stored = (start.epoch, start.last_row());
        if self.highest_sent.take().is_some_and(|sent| sent.0 == stored.0 && sent < stored) {
            self.overtaken += 1;
        }
        self.overtaken >= MAX_OVERTAKEN && std::mem::take(&mut self.overtaken) > 0
    }

    pub(super) fn ensured(&mut self, columns: &[Column], now: Instant) {
        let Phase::Running(run) = &mut self.phase else { return };
        if !run.ensured(columns) {
            let cause = "another writer gave a new column a different type, so its rows are decoded again";
            self.recover(Fault::new(Remedy::Reopen, cause), now);
        }
    }

    pub(super) fn appended(&mut self, shard: usize, result: Result<String, Fault>, now: Instant) {
        let outcome = match result {
            Ok(continuation) => Ok(continuation),
            Err(fault) if fault.remedy == Remedy::Retry => Err(now + self.note_retry(fault.message)),
            Err(fault) => return self.recover(fault, now),
        };
        let Phase::Running(run) = &mut self.phase else { return };
        let Some(channel) = run.channels.get_mut(shard) else { return };
        match outcome {
            Ok(continuation) => channel.accepted(continuation, now),
            Err(again) => channel.retry_at(again),
        }
    }

    pub(super) fn status(&mut self, result: Result<Vec<Option<ChannelStatus>>, Fault>, now: Instant) {
        // An answer from before a reopen says nothing about the channels as they are now.
        if self.awaits_status().is_none() {
            return;
        }
        let statuses = match result {
            Ok(statuses) => statuses,
            Err(fault) if fault.remedy == Remedy::Retry => {
                self.note_retry(fault.message);
                return;
            }
            Err(fault) => return self.recover(fault, now),
        };
        let mut rejections = Vec::new();
        let mut fault = None;
        for (shard, status) in statuses.into_iter().enumerate() {
            fault = fault.or(self.channel_status(shard, status, &mut rejections, now).err());
        }
        self.report_rejections(rejections, now);
        if let Some(fault) = fault.filter(|_| !self.is_over()) {
            self.recover(fault, now);
        }
    }

    fn channel_status(
        &mut self,
        shard: usize,
        status: Option<ChannelStatus>,
        rejections: &mut Vec<Notice>,
        now: Instant,
    ) -> Result<(), Fault> {
        let reopen = |cause: &str| Fault::new(Remedy::Reopen, cause);
        let Phase::Running(run) = &mut self.phase else { return Ok(()) };
        let Some(channel) = run.channels.get_mut(shard) else { return Ok(()) };
        let status = status.ok_or_else(|| reopen("Snowflake no longer knows the channel"))?;
        let token = token_of(&status).map_err(|error| reopen(&error.to_string()))?;
        let ours =
            |token: &Token| token.epoch == run.start.epoch && token.identity.is_same_log(&run.start.identity);

        let before = channel.committed;
        let mut landed = Vec::new();
        if let Some(token) = token.filter(ours) {
            if channel.is_foreign(&token) {
                return Err(Fault::new(Remedy::Fenced, "another writer has used the channel"));
            }
            landed = channel.confirm(&token, run.barrier, now);
        }
        if status.rows_error_count > channel.rejected {
            let rows =
                status.rows_error_count - std::mem::replace(&mut channel.rejected, status.rows_error_count);
            let message = status.last_error_message.clone();
            rejections.push(Notice::Rejected { rows, after: before, upto: channel.highest_sent, message });
            self.reported_rejected[shard] = status.rows_error_count;
        }
        let stalled = channel.waiting_since().is_some_and(|since| now >= since + self.commit_timeout);
        if !landed.is_empty() {
            if !run.channels.iter().any(Channel::is_retrying) {
                self.trouble = None;
                self.backoff.reset();
            }
            self.actions.extend(landed.into_iter().map(|notice| (self.generation, Action::Notice(notice))));
        }

        match status.remedy() {
            None | Some(Remedy::Retry) if stalled => {
                let cause =
                    format!("Snowflake has committed nothing for {} s", self.commit_timeout.as_secs());
                self.commit_timeout =
                    self.commit_timeout.saturating_mul(2).min(self.config.commit_timeout * 64);
                Err(reopen(&cause))
            }
            None | Some(Remedy::Retry) => Ok(()),
            Some(remedy) => Err(Fault::new(remedy, format!("the channel's status is {}", status.code))),
        }
    }

    fn report_rejections(&mut self, rejections: Vec<Notice>, now: Instant) {
        if rejections.is_empty() {
            return;
        }
        rejections.into_iter().for_each(|notice| self.act(Action::Notice(notice)));
        if self.config.stop_on_rejected_row {
            let reason = "Snowflake rejected rows, and `on_rejected_row` is \"stop\". They are in the changelog's \
                          error table. To go on, run with \"warn\" until the next row has been sent";
            // No later token may be sent, as it would record these rows as known.
            self.ending = Some(Ending::Fail(reason.into()));
            self.conclude(now);
        }
    }
}

/// Whether the cuts that wait are still what comes next after the channels were reopened.
///
/// Shards always read again, since their first request after an open must be a barrier cut.
fn continues(run: &Run, start: &Start, channels: &[Channel]) -> bool {
    channels.len() == 1
        && start.committed == [run.last_row()]
        && run.start.committed.len() == 1
        && (start.epoch, &start.identity) == (run.start.epoch, &run.start.identity)
        && start.expect.is_none()
        && (start.basis == resume::Basis::Reload) <= (run.start.basis == resume::Basis::Reload)
}
