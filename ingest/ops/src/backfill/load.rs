//! One file through its channel. Whatever goes wrong, the cure is to reopen and go by the token.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use backon::BlockingRetryable;
use crossbeam_channel::bounded;
use snowsink_decode::{Column, Key, Shape};
use snowsink_engine::target::{Channel, Snowflake, Target, Uncommitted};
use snowsink_engine::{
    ChannelRole, Fault, LogIdentity, OnRejectedRow, Token, TopicPartition, channel_name, retry_policy,
};
use snowsink_snowflake::Remedy;

use super::earlier_load;
use super::job::{FileReport, Job};
use super::stages::{Encoded, Tally, decode, encode};
use crate::export::{Destination, Export};

/// A stored format: a token's `topic` is this, and then the rows' `__POPSINK_TS_MS`.
const LOAD_PREFIX: &str = "backfill-";
/// Failures in a row, with nothing committed in between, after which a load gives up.
const ATTEMPTS: u32 = 8;

pub(super) struct Load<'a> {
    job: &'a Job<'a>,
    target: &'a Target,
    export: &'a Export,
    channel_name: String,
    channel: Option<Channel<'a, Target>>,
    /// A channel drops the values of columns that were added after it was opened.
    columns_at_open: HashSet<String>,
    /// When this load began, which an earlier run may have settled.
    began_ms: i64,
    /// The channel's rejected rows that are not this load's.
    rejected_before: u64,
    /// What this run has sent, by the row that follows each batch. A reopen takes back what was lost.
    sent: Vec<(u64, Tally)>,
    shown: u64,
    report: FileReport,
}

fn fatal(problem: impl ToString) -> Fault {
    Fault::new(Remedy::Fatal, problem)
}

impl<'a> Load<'a> {
    pub fn new(job: &'a Job<'a>, export: &'a Export, fingerprint: &str, began_ms: i64) -> Self {
        let target = &*job.backfill.target;
        Self {
            job,
            target,
            export,
            channel_name: channel_name(
                &target.settings.name,
                &TopicPartition::new(fingerprint, 0),
                ChannelRole::Backfill,
            ),
            channel: None,
            began_ms,
            rejected_before: 0,
            columns_at_open: HashSet::new(),
            sent: Vec::new(),
            shown: 0,
            report: FileReport { name: export.name.clone(), rows: export.rows(), ..FileReport::default() },
        }
    }

    pub fn run(mut self) -> Result<FileReport, Fault> {
        let (export, failures, mut highest) = (self.export, Cell::new(0), 0);
        let attempt = || {
            self.attempt().inspect_err(|_| {
                failures.set(if self.committed() > highest { 1 } else { failures.get() + 1 });
                highest = highest.max(self.committed());
                self.target.forget(&self.job.backfill.route.spec);
            })
        };
        let is_final =
            |fault: &Fault| matches!(fault.remedy, Remedy::Fatal | Remedy::TooLarge | Remedy::Fenced);
        attempt
            .retry(retry_policy())
            .when(|fault| !is_final(fault) && failures.get() < ATTEMPTS)
            .notify(|fault, _| {
                tracing::warn!("{}; going on from the last committed row", export.error(fault))
            })
            .call()
            .map_err(|fault| match fault.remedy {
                Remedy::Fatal | Remedy::TooLarge => fault,
                Remedy::Fenced => fatal(export.error("another backfill of this file has taken over")),
                _ => fatal(export.error(fault)),
            })?;
        for (_, tally) in &self.sent {
            self.report.loaded += tally.rows;
            self.report.filtered += tally.counts.filtered;
            self.report.rescued += tally.counts.rescued;
            self.report.skipped += tally.skipped;
        }
        self.show(self.export.rows());
        Ok(self.report)
    }

    fn attempt(&mut self) -> Result<(), Fault> {
        let Job { runtime, planned, backfill, .. } = self.job;
        let observed = runtime.block_on(self.target.ddl.observe_for_channels(&backfill.route.spec))?;
        self.channel = None;
        if let Some(columns) = &observed {
            runtime.block_on(self.open(columns))?;
        }
        let mut columns = observed.clone().unwrap_or_default();
        let is_new = |name: &String| observed.iter().flatten().all(|column| column.name != *name);
        columns.extend(planned.columns.iter().filter(|column| is_new(&column.name)).cloned());
        let destination = Destination { columns, began_ms: Some(self.began_ms), ..planned.clone() };

        let committed = self.committed();
        self.sent.retain(|(next_row, _)| *next_row <= committed);
        if self.sent.is_empty() {
            self.report.earlier = self.committed();
        }
        if observed.is_some()
            && self.committed() == 0
            && !backfill.again
            && earlier_load::has_file(self.job, self.export, &destination)
        {
            self.report.earlier = self.export.rows();
            return Ok(());
        }
        self.show(self.committed());

        let (job, export, first_row) = (self.job, self.export, self.committed());
        std::thread::scope(|scope| {
            let ((to_encoder, batches), (to_sender, encoded)) = (bounded(1), bounded(2));
            scope.spawn(move || decode(job, export, first_row, &destination, &to_encoder));
            scope.spawn(move || encode(job, export, &batches, &to_sender));
            let mut ensured = None;
            for next in encoded {
                runtime.block_on(self.send(next.map_err(fatal)?, &mut ensured))?;
            }
            runtime.block_on(self.flush())
        })
    }

    /// Takes over the load that the channel's token belongs to, unless the file is to be loaded again.
    async fn open(&mut self, columns: &[Column]) -> Result<(), Fault> {
        let pipe = self.job.backfill.route.spec.pipe();
        let channel = Channel::open(self.target, pipe, self.channel_name.clone(), Uncommitted::Await).await?;
        let text = channel.status().committed_token.as_deref();
        let token =
            text.map(str::parse::<Token>).transpose().map_err(|error| fatal(self.export.error(error)))?;
        let earlier = token.and_then(|token| token.identity.topic.strip_prefix(LOAD_PREFIX)?.parse().ok());
        self.began_ms = earlier.filter(|_| !self.job.backfill.again).unwrap_or(self.began_ms);
        let rejected = channel.status().rows_error_count;
        self.channel = Some(channel);
        self.rejected_before = self.own_token().map_or(rejected, |token| token.rejected);
        self.columns_at_open = columns.iter().map(|column| column.name.clone()).collect();
        self.note_rejected()
    }

    fn own_token(&self) -> Option<&Token> {
        self.channel.as_ref()?.committed().filter(|token| token.identity == self.token(0).identity)
    }

    /// How many of the file's rows are safe.
    fn committed(&self) -> u64 {
        self.own_token().map_or(0, |token| (token.offset + 1) as u64)
    }

    fn token(&self, offset: i64) -> Token {
        let identity =
            LogIdentity { cluster: String::new(), topic: format!("{LOAD_PREFIX}{}", self.began_ms) };
        Token { rejected: self.rejected_before, ..Token::new(offset, identity, 0) }
    }

    async fn ensure(&mut self, shape: &Shape) -> Result<(), Fault> {
        // A key that the stream has told is not an export's to change.
        let key = if self.job.planned.key == Key::Unknown { shape.key.clone() } else { Key::Unknown };
        let wanted = Shape { key, ..shape.clone() };
        let columns = self.target.ensure(&self.job.backfill.route, "", &wanted, Some(0)).await?.columns;
        if let Some(other) =
            columns.iter().find(|it| shape.columns.iter().any(|own| own.name == it.name && own.ty != it.ty))
        {
            return Err(Fault::new(Remedy::Reopen, format!("{} was just added as {}", other.name, other.ty)));
        }
        if self.channel.is_some() && shape.columns.iter().all(|it| self.columns_at_open.contains(&it.name)) {
            return Ok(());
        }
        self.flush().await?;
        let before = (self.committed(), self.began_ms);
        self.open(&columns).await?;
        match (self.committed(), self.began_ms) == before {
            true => Ok(()),
            false => Err(Fault::new(Remedy::Reopen, "the channel's token has moved")),
        }
    }

    async fn send(&mut self, encoded: Encoded, ensured: &mut Option<Arc<Shape>>) -> Result<(), Fault> {
        let Encoded { bodies, shape, next_row, rest } = encoded;
        if !bodies.is_empty() && ensured.as_ref().is_none_or(|ensured| !Arc::ptr_eq(ensured, &shape)) {
            self.ensure(&shape).await?;
            *ensured = Some(shape);
        }
        let mut rest = Some(rest);
        for body in bodies {
            let tally = Tally { rows: body.rows as u64, ..rest.take().unwrap_or_default() };
            self.sent.push((body.last_offset as u64 + 1, tally));
            let (start_token, end_token) = (self.token(body.first_offset), self.token(body.last_offset));
            let channel =
                self.channel.as_mut().ok_or(Fault::new(Remedy::Reopen, "the channel is not open"))?;
            channel.send(body, start_token, end_token).await?;
            self.note_rejected()?;
        }
        self.sent.extend(rest.map(|rest| (next_row, rest)));
        self.show(next_row);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Fault> {
        if let Some(channel) = &mut self.channel {
            channel.flush().await?;
        }
        self.note_rejected()
    }

    fn note_rejected(&mut self) -> Result<(), Fault> {
        let Some(status) = self.channel.as_ref().map(Channel::status) else { return Ok(()) };
        let rejected = status.rows_error_count.saturating_sub(self.rejected_before);
        if rejected <= self.report.rejected {
            return Ok(());
        }
        (self.report.rejected, self.report.rejection) = (rejected, status.last_error_message.clone());
        let cause = status.last_error_message.as_deref().unwrap_or("it gives no reason");
        let problem = self.export.error(format!("Snowflake has rejected {rejected} row(s): {cause}"));
        match self.job.backfill.route.on_rejected_row {
            OnRejectedRow::Stop => return Err(fatal(problem)),
            OnRejectedRow::Warn => tracing::warn!("{problem}"),
        }
        Ok(())
    }

    fn show(&mut self, next_row: u64) {
        let change = next_row.wrapping_sub(std::mem::replace(&mut self.shown, next_row));
        self.job.backfill.progress.rows_done.fetch_add(change, Relaxed);
    }
}
