//! Turns one partition's records into request bodies: decodes into the open batch, and encodes that when it closes.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use snowsink_decode::{DecodeError, Decoder, OrderTrail, Origin, Record, SchemaId, Schemas, meta};
use snowsink_snowflake::BinaryFormat;
use snowsink_snowflake::ndjson::{EncodeError, Encoder, MAX_BODY_BYTES};

use super::shards::{Sharder, Split};
use crate::batch::{BatchStats, Checkpoint, DeadLetter, EncodedBatch, ReadPlan, Report};
use crate::budget::Budget;
use crate::clock::now_ms;
use crate::resume::LastRow;
use crate::settings::{OnBadRecord, Route};
use crate::source::{HeaderList, payload_of};
use crate::token::RecordId;
use crate::topic::TopicPartition;

/// Reading through a gap of this many offsets costs less than starting again after it.
const NEAR: i64 = 5000;

/// What a worker lends to each of its readers.
pub struct ReaderContext {
    encoder: Encoder,
    pub(super) budget: Budget,
    batch_bytes: usize,
    /// Filled by a reader, and emptied by the worker after each call.
    pub reports: Vec<Report>,
}

impl ReaderContext {
    pub fn new(binary_format: BinaryFormat, budget: Budget, batch_bytes: usize) -> Self {
        Self { encoder: Encoder::new(binary_format), budget, batch_bytes, reports: Vec::new() }
    }
}

#[derive(Debug, thiserror::Error)]
enum BatchError {
    #[error(transparent)]
    Filter(#[from] arrow_schema::ArrowError),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error("{}", .0.reason)]
    TooLarge(Box<DeadLetter>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Go,
    /// The record was not taken. Hand it in again once this schema has been fetched.
    NeedSchema(SchemaId),
    /// The record was not taken. Start again at `Reader::next_offset`.
    Restart,
    Done,
}

type RowFilter = Box<dyn Fn(&RecordBatch) -> Result<RecordBatch, arrow_schema::ArrowError> + Send>;

pub struct Reader {
    route: Arc<Route>,
    decoder: Decoder,
    sharder: Option<Sharder>,
    row_filter: Option<RowFilter>,
    /// The offset to read next. `None` until the earliest record is known.
    next: Option<i64>,
    until: Option<i64>,
    /// After a lost token: the changelog's last row, which the first record must make.
    expect: Option<LastRow>,
    /// The first offset of the open batch, and when it was read.
    open: Option<(i64, Instant)>,
    dead_letters: Vec<DeadLetter>,
    dead_bytes: usize,
    /// The decoder's state before each record of the open batch.
    orders: OrderTrail,
    /// The last record before the open batch, and those in it.
    records: Vec<RecordId>,
    /// It is fetched first, to see that the log is still the one that was read.
    to_confirm: Option<RecordId>,
    is_dump: bool,
    has_reported_gap: bool,
    stats: BatchStats,
}

impl Reader {
    /// `until` is the offset at which a finite run ends.
    pub fn new(
        at: &TopicPartition,
        route: Arc<Route>,
        plan: ReadPlan,
        until: Option<i64>,
        schemas: Schemas,
    ) -> Self {
        let origin = Origin {
            topic: at.topic.to_string(),
            partition: at.partition,
            partitions: plan.partitions,
            epoch: plan.epoch,
            shared_table: route.spec.shared,
        };
        Self {
            decoder: Decoder::new(route.decode.clone(), origin, &plan.columns, schemas).resuming(plan.order),
            sharder: Sharder::new(plan.committed, plan.shards),
            row_filter: None,
            route,
            next: plan.from,
            until,
            expect: plan.expect,
            open: None,
            dead_letters: Vec::new(),
            dead_bytes: 0,
            orders: OrderTrail::default(),
            records: Vec::from_iter(plan.known.filter(|known| Some(known.offset) < plan.from)),
            to_confirm: plan.known,
            is_dump: plan.is_dump,
            has_reported_gap: false,
            stats: BatchStats::default(),
        }
    }

    /// Only the rows of a batch that `filter` gives back are sent. It is for a reader with one shard.
    pub fn filter_rows(
        &mut self,
        filter: impl Fn(&RecordBatch) -> Result<RecordBatch, arrow_schema::ArrowError> + Send + 'static,
    ) {
        self.row_filter = Some(Box::new(filter));
    }

    pub fn prefetch(&mut self, upcoming: &[u8]) {
        self.decoder.prefetch(upcoming);
    }

    pub fn next_offset(&self) -> Option<i64> {
        self.to_confirm.map(|known| known.offset).or(self.next)
    }

    /// Kafka may cut a log short while nobody fetches it.
    pub fn pause(&mut self) {
        if !self.is_dump {
            self.to_confirm = self.to_confirm.or(self.records.last().copied());
        }
    }

    /// How many records of the open batch have made rows.
    pub fn good_records(&self) -> u64 {
        self.stats.good
    }

    pub fn open_since(&self) -> Option<Instant> {
        self.open.map(|(_, since)| since)
    }

    pub fn open_bytes(&self) -> usize {
        if self.open.is_some() { self.decoder.bytes() + self.dead_bytes } else { 0 }
    }

    pub fn record(
        &mut self,
        record: &Record<'_>,
        headers: &dyn HeaderList,
        now: Instant,
        context: &mut ReaderContext,
    ) -> Flow {
        let offset = record.offset;
        if let Some(known) = self.to_confirm.take_if(|known| offset >= known.offset) {
            let flow = self.confirm(known, Some(record), now, context);
            if flow != Flow::Go {
                return flow;
            }
        }
        if self.to_confirm.is_some() || self.next.is_some_and(|next| offset < next) {
            return Flow::Go;
        }
        if let Some(until) = self.until.filter(|until| offset >= *until) {
            return self.caught_up(until, now, context);
        }
        if record.value.is_some()
            && self.sharder.as_ref().is_some_and(|sharder| sharder.needs_new_batch(record.key))
            && self.close_batch(context) == Flow::Done
        {
            return Flow::Done;
        }
        if self.is_dump {
            self.report_gap(offset);
        }
        self.orders.push(offset, self.decoder.state());
        match self.decoder.push(record) {
            Err(DecodeError::NeedSchema(id)) => {
                self.next = Some(offset);
                return Flow::NeedSchema(id);
            }
            pushed if self.expect.is_some() => {
                if pushed.is_err() || !self.is_the_expected_row(offset) {
                    return self.end(Report::Unexpected, context);
                }
            }
            Ok(rows) => {
                self.stats.good += u64::from(rows > 0);
                if let Some(sharder) = &mut self.sharder {
                    sharder.place(offset, record.key, rows);
                }
            }
            Err(DecodeError::BadRecord(reason)) if self.route.on_bad_record != OnBadRecord::Stop => {
                self.keep_dead_letter(record, headers, reason, &context.budget);
            }
            Err(DecodeError::BadRecord(reason) | DecodeError::StopTable(reason)) => {
                return self.end(Report::Stopped(format!("offset {offset}: {reason}")), context);
            }
        }
        self.records.push(RecordId::of(record, self.is_dump));
        self.stats.records += 1;
        self.stats.input_bytes +=
            (record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len)) as u64;
        self.open.get_or_insert((offset, now));
        let next = offset.saturating_add(1);
        self.next = Some(next);

        if self.until.is_some_and(|until| next >= until) {
            return self.end(Report::Ended, context);
        }
        let shards = self.sharder.as_ref().map_or(1, Sharder::shards);
        if self.open_bytes() >= context.batch_bytes * shards { self.close_batch(context) } else { Flow::Go }
    }

    /// Compares `known` with the first record from its offset on, if there is one.
    fn confirm(
        &mut self,
        known: RecordId,
        found: Option<&Record<'_>>,
        now: Instant,
        context: &mut ReaderContext,
    ) -> Flow {
        let offset = known.offset;
        match found.map(|record| RecordId::of(record, self.is_dump)) {
            Some(found) if found == known => {}
            Some(found) if found.offset == offset => return self.end(Report::Replaced { offset }, context),
            _ => self.stats.warnings.push(format!(
                "the last record that was read, offset {offset}, is gone from the source. If it was compacted \
                 away, later ones may have been too"
            )),
        }
        let is_near = self.next.is_some_and(|next| (1..NEAR).contains(&(next - offset)));
        self.go_on(is_near, now, context)
    }

    fn go_on(&mut self, is_near: bool, now: Instant, context: &mut ReaderContext) -> Flow {
        match self.end_if_done(now, context) {
            Flow::Go if !is_near => Flow::Restart,
            flow => flow,
        }
    }

    /// Kafka does not have `Self::next_offset`.
    pub fn out_of_range(&mut self, now: Instant, context: &mut ReaderContext) -> Flow {
        let is_needed = |known: &RecordId| {
            Some(known.offset) >= self.next || self.until.is_some_and(|until| known.offset >= until)
        };
        match self.to_confirm.take() {
            // It may have expired. If the log is too short, the next fetch says so.
            Some(known) if !is_needed(&known) => self.go_on(false, now, context),
            _ => self.end(Report::OutOfRange { wanted: self.next.unwrap_or(0) }, context),
        }
    }

    fn report_gap(&mut self, offset: i64) {
        if let Some(next) = self.next.filter(|next| *next < offset && !self.has_reported_gap) {
            self.has_reported_gap = true;
            self.stats.warnings.push(format!(
                "the dump has a gap at offsets {next} to {}. Unless they made no rows, or were transaction \
                 markers or compacted away, the table lacks their changes",
                offset - 1
            ));
        }
    }

    /// Nothing below `next` is left to read, which passes over transaction markers and compacted records.
    pub fn caught_up(&mut self, next: i64, now: Instant, context: &mut ReaderContext) -> Flow {
        match self.to_confirm {
            // The log is cut short, or a new leader is behind. The record that comes at this offset will tell.
            Some(known) if next <= known.offset && self.until.is_none() => return Flow::Go,
            Some(known) if next <= known.offset => {
                return self.end(Report::Replaced { offset: known.offset }, context);
            }
            Some(known) => {
                self.to_confirm = None;
                let flow = self.confirm(known, None, now, context);
                if flow != Flow::Go {
                    return flow;
                }
            }
            None => {}
        }
        let next = self.until.map_or(next, |until| next.min(until));
        let ends = self.until.is_some_and(|until| next >= until);
        if self.expect.is_some() {
            return self.end(Report::Unexpected, context);
        }
        if self.next < Some(next) {
            self.open.get_or_insert((self.next.unwrap_or(next), now));
            self.next = Some(next);
        }
        if ends { self.end(Report::Ended, context) } else { Flow::Go }
    }

    /// Ends a finite run that has nothing to read.
    pub fn end_if_done(&mut self, now: Instant, context: &mut ReaderContext) -> Flow {
        match (self.until, self.to_confirm) {
            (Some(until), Some(RecordId { offset, .. })) if self.is_dump && offset >= until => {
                self.end(Report::Replaced { offset }, context)
            }
            (Some(until), None) if self.next.unwrap_or(0) >= until => self.caught_up(until, now, context),
            _ => Flow::Go,
        }
    }

    /// Closes the open batch, and then says why nothing more will come.
    pub fn end(&mut self, last: Report, context: &mut ReaderContext) -> Flow {
        if self.close_batch(context) == Flow::Go {
            context.reports.push(last);
        }
        Flow::Done
    }

    pub fn close_batch(&mut self, context: &mut ReaderContext) -> Flow {
        let (Some((first, _)), Some(next)) = (self.open.take(), self.next) else { return Flow::Go };
        self.dead_bytes = 0;
        let (dead_letters, stats) = (std::mem::take(&mut self.dead_letters), std::mem::take(&mut self.stats));
        let mut batch = EncodedBatch { first, next, dead_letters, stats, ..EncodedBatch::default() };
        let encoded = self.encode(&mut batch, context);
        batch.checkpoints = self.checkpoints(&batch);
        self.records.drain(..self.records.len().saturating_sub(1));
        let flow = if encoded.is_ok() { Flow::Go } else { Flow::Done };
        context.reports.push(match encoded {
            Ok(()) => Report::Batch(Box::new(batch)),
            Err(BatchError::TooLarge(row)) => {
                Report::Stopped(format!("offset {}: {}", row.offset, row.reason))
            }
            Err(error) => Report::Stopped(format!("offsets {first} to {}: {error}", next - 1)),
        });
        flow
    }

    /// A partition resumes before or after a body, at a dead letter, or after the batch.
    fn checkpoints(&mut self, batch: &EncodedBatch) -> Vec<(i64, Checkpoint)> {
        let trail = self.orders.take();
        let bodies = batch.bodies.iter().flat_map(|(_, body)| [body.first_offset, body.last_offset + 1]);
        let mut offsets: Vec<_> =
            bodies.chain(batch.dead_letters.iter().map(|letter| letter.offset)).collect();
        offsets.push(batch.next);
        offsets.sort_unstable();
        offsets.dedup();
        let checkpoint = |next: i64| Checkpoint {
            order: trail.before(next).unwrap_or(*self.decoder.state()),
            record: self.records[..self.records.partition_point(|it| it.offset < next)].last().copied(),
        };
        offsets.into_iter().map(|next| (next, checkpoint(next))).collect()
    }

    fn encode(&mut self, batch: &mut EncodedBatch, context: &mut ReaderContext) -> Result<(), BatchError> {
        let stats = &mut batch.stats;
        let has_rows = self.decoder.rows() > 0;
        let decoded = self.decoder.finish();
        stats.counts = decoded.counts;
        stats.warnings.extend(decoded.warnings);
        if !has_rows {
            return Ok(());
        }
        let last_row = decoded.rows.num_rows() - 1;
        batch.as_of_ms =
            number(&decoded.rows, meta::SOURCE_TS_MS, last_row).and_then(|ms| ms.try_into().ok());
        let rows = if let Some(filter) = &self.row_filter { filter(&decoded.rows)? } else { decoded.rows };
        let split = match &mut self.sharder {
            Some(sharder) => sharder.split(),
            None => Split { parts: vec![(0..rows.num_rows() as u32).collect()], shards: 1, barrier: false },
        };
        (batch.shape, batch.shards, batch.barrier) = (Some(decoded.shape), split.shards, split.barrier);
        let parts = context.encoder.encode_parts(&rows, &split.parts, now_ms())?;
        for (shard, bodies) in parts.into_iter().enumerate() {
            for mut body in bodies {
                let Some(size) = context.encoder.excess(&body) else {
                    stats.wire_bytes += body.bytes.len() as u64;
                    body.bytes = context.budget.charge(body.bytes);
                    batch.bodies.push((shard, body));
                    continue;
                };
                let when = if size == body.bytes.len() { "after" } else { "before" };
                let reason = format!(
                    "the row takes {size} bytes {when} compression, and Snowflake accepts {MAX_BODY_BYTES} in a \
                     request; exclude its largest column"
                );
                let letter = DeadLetter { offset: body.first_offset, reason, ..DeadLetter::default() };
                if self.route.on_bad_record == OnBadRecord::Stop {
                    return Err(BatchError::TooLarge(Box::new(letter)));
                }
                (stats.good, stats.bad) = (stats.good.saturating_sub(1), stats.bad + 1);
                batch.dead_letters.push(letter);
            }
        }
        batch.dead_letters.sort_by_key(|letter| letter.offset);
        if let Some(sharder) = self.sharder.as_mut().filter(|_| !batch.bodies.is_empty()) {
            sharder.sent();
        }
        Ok(())
    }

    fn keep_dead_letter(
        &mut self,
        record: &Record<'_>,
        headers: &dyn HeaderList,
        reason: String,
        budget: &Budget,
    ) {
        let payload =
            self.route.dead_letter_payload.then(|| payload_of(record, headers, |bytes| budget.charge(bytes)));
        let letter = DeadLetter { offset: record.offset, timestamp_ms: record.timestamp_ms, reason, payload };
        self.dead_bytes += letter.bytes();
        self.dead_letters.push(letter);
        self.stats.bad += 1;
    }

    /// Empties the batch, since the changelog has this record's rows already.
    fn is_the_expected_row(&mut self, offset: i64) -> bool {
        let rows = self.decoder.finish().rows;
        self.expect.take().is_some_and(|expected| {
            let same = |row| {
                (expected.is_erased || number(&rows, meta::HASH, row) == expected.hash)
                    && number(&rows, meta::SOURCE_TS_MS, row) == expected.source_ts_ms.map(i128::from)
            };
            expected.offset == offset && (0..rows.num_rows()).any(same)
        })
    }
}

fn number(rows: &RecordBatch, column: &str, row: usize) -> Option<i128> {
    let values = rows.column_by_name(column).filter(|values| values.is_valid(row))?;
    let wide = values.as_primitive_opt::<Decimal128Type>().map(|values| values.value(row));
    wide.or_else(|| values.as_primitive_opt::<Int64Type>().map(|values| values.value(row).into()))
}
