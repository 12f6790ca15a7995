//! One file through its channel. Whatever goes wrong, the cure is to reopen and go by the token.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::bounded;
use snowsink_decode::export::Destination;
use snowsink_decode::{Key, Shape};
use snowsink_snowflake::ndjson::Body;
use snowsink_snowflake::{ChannelStatus, ObjectName, Remedy};

use super::stages::{Encoded, Tally, decode, encode};
use super::{FileReport, Shared, witness};
use crate::export::Export;
use snowsink_engine::backoff::Backoff;
use snowsink_engine::channel_name::{ChannelRole, channel_name};
use snowsink_engine::partition::{Fault, Request};
use snowsink_engine::settings::OnRejectedRow;
use snowsink_engine::source::TopicPartition;
use snowsink_engine::target::Target;
use snowsink_engine::token::{LogIdentity, Token};

/// A stored format: a token's `topic` is this, and then the rows' `__POPSINK_TS_MS`.
const LOAD_PREFIX: &str = "backfill-";
/// Failures in a row, with nothing committed in between, after which a load gives up.
const ATTEMPTS: u32 = 8;
const COMMIT_POLL: Duration = Duration::from_millis(100);

pub(super) struct Load<'a> {
    shared: &'a Shared<'a>,
    target: &'a Target,
    export: &'a Export,
    pipe: ObjectName,
    channel_name: String,
    channel: Option<Channel>,
    /// When this load began, which an earlier run may have settled.
    began_ms: i64,
    /// The channel's rejected rows that are not this load's.
    rejected_before: u64,
    /// The rows up to here are committed.
    committed: u64,
    /// What this run has sent, by the row that follows each batch. A reopen takes back what was lost.
    sent: Vec<(u64, Tally)>,
    shown: u64,
    report: FileReport,
}

struct Channel {
    continuation: String,
    /// A channel drops the values of columns that were added after it was opened.
    columns: HashSet<String>,
    /// The rows up to here have been appended.
    appended: u64,
    /// When the channel's pace allows the next request.
    free_at: Instant,
    polled_at: Instant,
    /// When it last committed something, or had nothing to commit.
    moved_at: Instant,
}

fn fatal(problem: impl ToString) -> Fault {
    Fault::new(Remedy::Fatal, problem)
}

impl<'a> Load<'a> {
    pub fn new(shared: &'a Shared<'a>, export: &'a Export, fingerprint: &str, began_ms: i64) -> Self {
        let target = &*shared.backfill.target;
        Self {
            shared,
            target,
            export,
            pipe: shared.backfill.route.spec.pipe(),
            channel_name: channel_name(
                &target.settings.name,
                &TopicPartition::new(fingerprint, 0),
                ChannelRole::Backfill,
            ),
            channel: None,
            began_ms,
            rejected_before: 0,
            committed: 0,
            sent: Vec::new(),
            shown: 0,
            report: FileReport { name: export.name.clone(), rows: export.rows(), ..FileReport::default() },
        }
    }

    pub fn run(mut self) -> Result<FileReport, String> {
        let (mut backoff, mut failures, mut highest) = (Backoff::default(), 0, 0);
        while let Err(fault) = self.attempt() {
            if self.committed > highest {
                (failures, highest) = (0, self.committed);
                backoff.reset();
            }
            failures += 1;
            match fault.remedy {
                Remedy::Fatal | Remedy::TooLarge => return Err(fault.message),
                Remedy::Fenced => {
                    return Err(self.export.error("another backfill of this file has taken over"));
                }
                _ if failures == ATTEMPTS => return Err(self.export.error(fault.message)),
                _ => tracing::warn!(
                    "{}; going on from the last committed row",
                    self.export.error(fault.message)
                ),
            }
            self.target.ddl.forget(&self.shared.backfill.route.spec);
            std::thread::sleep(backoff.next_wait());
        }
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
        let Shared { runtime, planned, backfill, .. } = self.shared;
        let observed = runtime.block_on(self.target.ddl.observe_for_channels(&backfill.route.spec))?;
        self.channel = None;
        self.committed = 0;
        let mut has_token = false;
        if let Some(columns) = &observed {
            has_token =
                runtime.block_on(self.open(columns.iter().map(|column| column.name.clone()).collect()))?;
        }
        let mut columns = observed.clone().unwrap_or_default();
        let is_new = |name: &String| observed.iter().flatten().all(|column| column.name != *name);
        columns.extend(planned.columns.iter().filter(|column| is_new(&column.name)).cloned());
        let destination = Destination { columns, began_ms: Some(self.began_ms), ..planned.clone() };

        self.sent.retain(|(next_row, _)| *next_row <= self.committed);
        if self.sent.is_empty() {
            self.report.earlier = self.committed;
        }
        if observed.is_some()
            && !has_token
            && !backfill.again
            && witness::has_file(self.shared, self.export, &destination)
        {
            self.report.earlier = self.export.rows();
            return Ok(());
        }
        self.show(self.committed);

        let (shared, export, first_row) = (self.shared, self.export, self.committed);
        std::thread::scope(|scope| {
            let ((to_encoder, batches), (to_sender, encoded)) = (bounded(1), bounded(2));
            scope.spawn(move || decode(shared, export, first_row, &destination, &to_encoder));
            scope.spawn(move || encode(shared, export, &batches, &to_sender));
            let mut ensured = None;
            for next in encoded {
                runtime.block_on(self.send(next.map_err(fatal)?, &mut ensured))?;
            }
            runtime.block_on(self.drain())
        })
    }

    /// Whether the channel has a token of this load, after which `committed` follows it.
    async fn open(&mut self, columns: HashSet<String>) -> Result<bool, Fault> {
        let opened = self.target.open(&self.pipe, &self.channel_name, true).await?;
        let text = opened.status.committed_token.as_deref();
        let token =
            text.map(str::parse::<Token>).transpose().map_err(|error| fatal(self.export.error(error)))?;
        let began_ms =
            token.as_ref().and_then(|token| token.identity.topic.strip_prefix(LOAD_PREFIX)?.parse().ok());
        let token = token
            .filter(|_| began_ms == Some(self.began_ms) || began_ms.is_some() && !self.shared.backfill.again);
        self.began_ms = began_ms.filter(|_| token.is_some()).unwrap_or(self.began_ms);
        self.rejected_before = token.as_ref().map_or(opened.status.rows_error_count, |token| token.rejected);
        self.committed = token.as_ref().map_or(0, |token| (token.offset + 1) as u64);
        let now = Instant::now();
        self.channel = Some(Channel {
            continuation: opened.continuation,
            columns,
            appended: self.committed,
            free_at: now,
            polled_at: now,
            moved_at: now,
        });
        self.note_rejected(&opened.status)?;
        Ok(token.is_some())
    }

    fn token(&self, offset: i64) -> Token {
        let identity =
            LogIdentity { cluster: String::new(), topic: format!("{LOAD_PREFIX}{}", self.began_ms) };
        Token { rejected: self.rejected_before, ..Token::new(offset, identity, 0) }
    }

    async fn ensure(&mut self, shape: &Shape) -> Result<(), Fault> {
        // A key that the stream has told is not an export's to change.
        let key = if self.shared.planned.key == Key::Unknown { shape.key.clone() } else { Key::Unknown };
        let wanted = Shape { key, ..shape.clone() };
        let columns = self.target.ensure(&self.shared.backfill.route, "", &wanted, Some(0)).await?.columns;
        if let Some(other) =
            columns.iter().find(|it| shape.columns.iter().any(|own| own.name == it.name && own.ty != it.ty))
        {
            return Err(Fault::new(Remedy::Reopen, format!("{} was just added as {}", other.name, other.ty)));
        }
        if self
            .channel
            .as_ref()
            .is_some_and(|channel| shape.columns.iter().all(|it| channel.columns.contains(&it.name)))
        {
            return Ok(());
        }
        self.drain().await?;
        let before = (self.committed, self.began_ms);
        self.open(columns.into_iter().map(|column| column.name).collect()).await?;
        match (self.committed, self.began_ms) == before {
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
            self.append(body).await?;
        }
        self.sent.extend(rest.map(|rest| (next_row, rest)));
        self.show(next_row);
        Ok(())
    }

    async fn append(&mut self, body: Body) -> Result<(), Fault> {
        let (start_token, end_token) = (self.token(body.first_offset), self.token(body.last_offset));
        let tuning = &self.target.settings.tuning;
        let channel =
            self.channel.as_mut().ok_or_else(|| Fault::new(Remedy::Reopen, "the channel is not open"))?;
        if tuning.channel_bytes_per_second > 0 {
            tokio::time::sleep_until(channel.free_at.into()).await;
            let share = body.uncompressed_len as f64 / tuning.channel_bytes_per_second as f64;
            channel.free_at = Instant::now() + Duration::from_secs_f64(share);
        }
        if channel.appended == self.committed {
            channel.moved_at = Instant::now();
        }
        let request = Request {
            shard: 0,
            start_token,
            end_token,
            body: body.bytes,
            rows: body.rows,
            uncompressed_len: body.uncompressed_len,
            continuation: channel.continuation.clone(),
            id: fastrand::u128(..),
            attempt: 0,
        };
        channel.continuation = self.target.append_patiently(&self.pipe, &self.channel_name, request).await?;
        channel.appended = body.last_offset as u64 + 1;
        if channel.polled_at.elapsed() >= tuning.status_interval { self.poll().await } else { Ok(()) }
    }

    /// Waits until all that was appended is committed.
    async fn drain(&mut self) -> Result<(), Fault> {
        let mut wait = COMMIT_POLL;
        while self.channel.as_ref().is_some_and(|channel| channel.appended > self.committed) {
            tokio::time::sleep(wait.min(self.target.settings.tuning.status_interval)).await;
            wait = wait.saturating_add(COMMIT_POLL);
            self.poll().await?;
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), Fault> {
        let (name, before) = (self.channel_name.clone(), self.committed);
        match self.target.statuses(&self.pipe, std::slice::from_ref(&name)).await {
            Ok(mut statuses) => {
                let status = statuses
                    .remove(&name)
                    .ok_or_else(|| Fault::new(Remedy::Reopen, "the channel is gone"))?;
                let token = status.committed_token.as_deref().and_then(|text| text.parse::<Token>().ok());
                let own = token.filter(|token| token.identity == self.token(0).identity);
                self.committed = own.map_or(before, |token| (token.offset + 1) as u64);
                self.note_rejected(&status)?;
                if let Some(remedy) = status.remedy().filter(|remedy| *remedy != Remedy::Retry) {
                    return Err(Fault::new(
                        remedy,
                        format!("the status of the channel {name} is {}", status.code),
                    ));
                }
            }
            Err(fault) if fault.remedy == Remedy::Retry => {}
            Err(fault) => return Err(fault),
        }
        let Some(channel) = &mut self.channel else { return Ok(()) };
        channel.polled_at = Instant::now();
        if self.committed > before {
            channel.moved_at = Instant::now();
        }
        match channel.moved_at.elapsed() > self.target.settings.tuning.commit_timeout {
            true => Err(Fault::new(Remedy::Reopen, format!("Snowflake does not commit the channel {name}"))),
            false => Ok(()),
        }
    }

    fn note_rejected(&mut self, status: &ChannelStatus) -> Result<(), Fault> {
        let rejected = status.rows_error_count.saturating_sub(self.rejected_before);
        if rejected <= self.report.rejected {
            return Ok(());
        }
        (self.report.rejected, self.report.rejection) = (rejected, status.last_error_message.clone());
        let cause = status.last_error_message.as_deref().unwrap_or("it gives no reason");
        let problem = self.export.error(format!("Snowflake has rejected {rejected} row(s): {cause}"));
        match self.shared.backfill.route.on_rejected_row {
            OnRejectedRow::Stop => return Err(fatal(problem)),
            OnRejectedRow::Warn => tracing::warn!("{problem}"),
        }
        Ok(())
    }

    fn show(&mut self, next_row: u64) {
        let change = next_row.wrapping_sub(std::mem::replace(&mut self.shown, next_row));
        self.shared.backfill.progress.rows_done.fetch_add(change, Relaxed);
    }
}
