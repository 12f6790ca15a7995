//! One part through its channel. Whatever goes wrong, the cure is to reopen and go by the token.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::sync_channel;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use backon::BlockingRetryable;
use snowsink_decode::meta::{HASH, OFFSET};
use snowsink_decode::{Column, Key, Shape};
use snowsink_engine::target::{Channel, Snowflake, Target, Uncommitted};
use snowsink_engine::{Fault, LogIdentity, OnRejectedRow, Token, now_ms, retry_policy};
use snowsink_snowflake::Remedy;
use snowsink_snowflake::ndjson::{Body, Encoder};
use snowsink_tables::queries::changelog::BackfillRows;

use super::job::Job;
use crate::error::Result;
use crate::export::{Destination, Export, ExportBatch, Place};
use crate::part::Part;

/// A stored format: a token's `topic` is this, and then the rows' `__POPSINK_TS_MS`.
const LOAD_PREFIX: &str = "backfill-";
/// Failures in a row, with nothing committed in between, after which a load gives up.
const ATTEMPTS: u32 = 8;
/// How much of a file is compared with an earlier load in one query.
const COMPARED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct PartReport {
    pub name: String,
    pub rows: u64,
    /// Rows that an earlier run had dealt with.
    pub earlier: u64,
    pub loaded: u64,
    pub filtered: u64,
    pub skipped: u64,
    pub rescued: u64,
    /// Rows that Snowflake did not store, and what it said of the last.
    pub rejected: u64,
    pub rejection: Option<String>,
}

/// What one request adds to the report.
#[derive(Default)]
struct RowCounts {
    loaded: u64,
    filtered: u64,
    rescued: u64,
    skipped: u64,
}

struct Encoded {
    /// Each with the bookmark of its last row.
    bodies: Vec<(Body, Option<String>)>,
    shape: Arc<Shape>,
    next_row: u64,
    /// Without the rows of the bodies.
    rest: RowCounts,
}

pub(super) struct Load<'a> {
    job: &'a Job<'a>,
    part: &'a Part<'a>,
    channel_name: String,
    channel: Option<Channel<'a, Target>>,
    /// A channel drops the values of columns that were added after it was opened.
    columns_at_open: HashSet<String>,
    /// When this load began, which an earlier run may have settled.
    began_ms: i64,
    /// That of the job's last part.
    last_ms: i64,
    /// The channel's rejected rows that are not this load's.
    rejected_before: u64,
    /// What this run has sent, by the row that follows each batch. A reopen takes back what was lost.
    sent: Vec<(u64, RowCounts)>,
    shown: u64,
    report: PartReport,
}

/// When the load that wrote the token began.
pub(super) fn began_ms(token: &Token) -> Option<i64> {
    token.identity.topic.strip_prefix(LOAD_PREFIX)?.parse().ok()
}

fn fatal(problem: impl ToString) -> Fault {
    Fault::new(Remedy::Fatal, problem)
}

impl<'a> Load<'a> {
    pub fn new(
        job: &'a Job<'a>,
        part: &'a Part<'a>,
        channel_name: String,
        began_ms: i64,
        last_ms: i64,
    ) -> Self {
        Self {
            job,
            part,
            channel_name,
            channel: None,
            began_ms,
            last_ms,
            rejected_before: 0,
            columns_at_open: HashSet::new(),
            sent: Vec::new(),
            shown: 0,
            report: PartReport { name: part.to_string(), ..PartReport::default() },
        }
    }

    pub fn run(mut self) -> Result<PartReport, Fault> {
        let (part, failures, mut highest) = (self.part, Cell::new(0), 0);
        let attempt = || {
            self.attempt().inspect_err(|_| {
                failures.set(if self.committed() > highest { 1 } else { failures.get() + 1 });
                highest = highest.max(self.committed());
                self.job.target.forget(&self.job.route.spec);
            })
        };
        let is_final =
            |fault: &Fault| matches!(fault.remedy, Remedy::Fatal | Remedy::TooLarge | Remedy::Fenced);
        attempt
            .retry(retry_policy())
            .when(|fault| !is_final(fault) && failures.get() < ATTEMPTS)
            .notify(|fault, _| tracing::warn!("{}; going on from the last committed row", part.error(fault)))
            .call()
            .map_err(|fault| match fault.remedy {
                Remedy::Fatal | Remedy::TooLarge => fault,
                Remedy::Fenced => fatal(part.error("another backfill of it has taken over")),
                _ => fatal(part.error(fault)),
            })?;
        for (_, counts) in &self.sent {
            self.report.loaded += counts.loaded;
            self.report.filtered += counts.filtered;
            self.report.rescued += counts.rescued;
            self.report.skipped += counts.skipped;
        }
        self.report.rows = self.sent.last().map_or(self.report.earlier, |(next_row, _)| *next_row);
        self.show(self.report.rows);
        Ok(self.report)
    }

    fn attempt(&mut self) -> Result<(), Fault> {
        let Job { deployment, planned, route, again, .. } = self.job;
        let observed = deployment.block_on(self.job.target.ddl.observe_for_channels(&route.spec))?;
        self.channel = None;
        if let Some(columns) = &observed {
            deployment.block_on(self.open(columns))?;
        }
        let mut columns = observed.clone().unwrap_or_default();
        let is_new = |name: &String| observed.iter().flatten().all(|column| column.name != *name);
        columns.extend(planned.columns.iter().filter(|column| is_new(&column.name)).cloned());
        let destination = Destination { columns, began_ms: Some(self.began_ms), ..planned.clone() };

        let committed = self.committed();
        self.sent.retain(|(next_row, _)| *next_row <= committed);
        if self.sent.is_empty() {
            self.report.earlier = committed;
        }
        if let Part::File(export) = self.part
            && observed.is_some()
            && committed == 0
            && !again
            && self.was_loaded(export, &destination)
        {
            self.report.earlier = export.rows();
            return Ok(());
        }
        self.show(committed);

        let (job, part, bytes) = (self.job, self.part, self.job.target.settings.tuning.batch_bytes);
        let from =
            Place { row: committed, bookmark: self.own_token().and_then(|token| token.bookmark.clone()) };
        // Decoding and encoding each take a thread, which ends when its receiver has gone.
        std::thread::scope(|scope| {
            let ((to_encoder, decoded), (to_sender, encoded)) = (sync_channel(1), sync_channel(2));
            scope.spawn(move || {
                let read =
                    part.read(&from, &destination, bytes, &mut |batch| to_encoder.send(Ok(batch)).is_ok());
                read.map_err(|error| to_encoder.send(Err(error)).is_ok())
            });
            scope.spawn(move || {
                let mut encoder = Encoder::new(job.target.binary_format());
                decoded.iter().all(|batch| to_sender.send(encode(job, part, &mut encoder, batch)).is_ok())
            });
            let mut ensured = None;
            for next in encoded {
                deployment.block_on(self.send(next.map_err(fatal)?, &mut ensured))?;
            }
            deployment.block_on(self.flush())
        })
    }

    /// Snowflake forgets a channel after 30 idle days, and the changelog can still show that a file was loaded.
    /// In doubt the file is loaded, which loses nothing.
    fn was_loaded(&self, export: &Export, destination: &Destination) -> bool {
        let Job { deployment, route, .. } = self.job;
        let stored = BackfillRows { sql: &deployment.sql, spec: &route.spec };
        deployment.block_on(has_file(&stored, export, destination)).unwrap_or_else(|error| {
            let warning = format!("cannot tell whether it was loaded more than 30 days ago: {error}");
            self.job.warn(self.part, &warning);
            false
        })
    }

    /// Takes over the load that the channel's token belongs to, unless the file is to be loaded again.
    async fn open(&mut self, columns: &[Column]) -> Result<(), Fault> {
        let pipe = self.job.route.spec.pipe();
        let channel =
            Channel::open(&*self.job.target, pipe, self.channel_name.clone(), Uncommitted::Await).await?;
        let text = channel.status().committed_token.as_deref();
        let token =
            text.map(str::parse::<Token>).transpose().map_err(|error| fatal(self.part.error(error)))?;
        // A table's ranges have settled it together.
        let takes_over = !self.job.again && matches!(self.part, Part::File(_));
        self.began_ms = token.as_ref().and_then(began_ms).filter(|_| takes_over).unwrap_or(self.began_ms);
        let rejected = channel.status().rows_error_count;
        self.channel = Some(channel);
        self.rejected_before = self.own_token().map_or(rejected, |token| token.rejected);
        self.columns_at_open = columns.iter().map(|column| column.name.clone()).collect();
        self.note_rejected()
    }

    fn own_token(&self) -> Option<&Token> {
        self.channel.as_ref()?.committed().filter(|token| token.identity == self.token(0).identity)
    }

    /// How many of the part's rows are safe.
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
        let columns = self.job.target.ensure(self.job.route, "", &wanted, Some(0)).await?.columns;
        self.job.target.ddl.note_backfill(&self.job.route.spec, &shape.columns, self.last_ms).await?;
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
        for (body, bookmark) in bodies {
            let counts = RowCounts { loaded: body.rows as u64, ..rest.take().unwrap_or_default() };
            self.sent.push((body.last_offset as u64 + 1, counts));
            let (start_token, end_token) =
                (self.token(body.first_offset), Token { bookmark, ..self.token(body.last_offset) });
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
        let problem = self.part.error(format!("Snowflake has rejected {rejected} row(s): {cause}"));
        match self.job.route.on_rejected_row {
            OnRejectedRow::Stop => return Err(fatal(problem)),
            OnRejectedRow::Warn => tracing::warn!("{problem}"),
        }
        Ok(())
    }

    fn show(&mut self, next_row: u64) {
        let change = next_row.wrapping_sub(std::mem::replace(&mut self.shown, next_row));
        self.job.progress.rows_done.fetch_add(change, Relaxed);
    }
}

fn encode(
    job: &Job<'_>,
    part: &Part<'_>,
    encoder: &mut Encoder,
    next: Result<ExportBatch>,
) -> Result<Encoded> {
    let ExportBatch { batch, next_row, mut skipped, keys } = next?;
    batch.warnings.iter().for_each(|warning| job.warn(part, warning));
    let mut bodies = encoder.encode(&batch.rows, now_ms()).map_err(|error| part.error(error))?;
    for body in bodies.extract_if(.., |body| encoder.excess(body).is_some()) {
        let problem = format!("row {} is larger than a request may be", body.first_offset + 1);
        if !job.lenient {
            return Err(
                part.error(format!("{problem}; exclude its largest column, or skip it with --lenient"))
            );
        }
        job.warn(part, &format!("{problem}, and is skipped"));
        skipped += 1;
    }
    let rest =
        RowCounts { loaded: 0, filtered: batch.counts.filtered, rescued: batch.counts.rescued, skipped };
    let bookmark = |body: &Body| {
        let rows_after = (next_row as i64 - 1 - body.last_offset) as usize;
        part.bookmark(keys.rsplit(' ').nth(rows_after + 1)?)
    };
    let bodies =
        bodies.into_iter().map(|body| (bookmark(&body), body)).map(|(mark, body)| (body, mark)).collect();
    Ok(Encoded { bodies, shape: batch.shape, next_row, rest })
}

/// Whether one earlier load holds exactly this file's rows.
async fn has_file(stored: &BackfillRows<'_>, export: &Export, destination: &Destination) -> Result<bool> {
    // The first look is brief, since a new file fails it.
    let mut first_rows =
        export.read(0, destination, 1)?.map(|next| next.map(|next| hashes(&next).first().copied()));
    let Some((offset, hash)) = first_rows.find_map(Result::transpose).transpose()? else { return Ok(false) };
    'loads: for load in stored.loads_with_row(offset, hash.unwrap_or_default()).await? {
        let mut first_row = 0;
        for next in export.read(0, destination, COMPARED_BYTES)? {
            let next = next?;
            if stored.hashes(load, first_row..next.next_row).await? != hashes(&next) {
                continue 'loads;
            }
            first_row = next.next_row;
        }
        if !stored.has_rows_from(load, first_row).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Each row's offset and `__HASH`.
fn hashes(next: &ExportBatch) -> Vec<(i64, Option<i128>)> {
    let column = |name| next.batch.rows.column_by_name(name);
    let (Some(offsets), Some(hashes)) = (column(OFFSET), column(HASH)) else { return Vec::new() };
    let offsets = offsets.as_primitive::<Int64Type>().values().iter().copied();
    offsets.zip(hashes.as_primitive::<Decimal128Type>()).collect()
}
