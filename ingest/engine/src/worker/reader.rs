//! Turns one partition's records into request bodies: decodes into the open batch, and encodes that when it closes.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use bytes::Bytes;
use snowsink_decode::{DecodeError, Decoder, OrderState, OrderTrail, Origin, Record, Schemas, meta};
use snowsink_snowflake::BinaryFormat;
use snowsink_snowflake::ndjson::{EncodeError, Encoder, MAX_BODY_BYTES};

use super::shards::{Sharder, Split};
use crate::batch::{BatchStats, DeadLetter, EncodedBatch, Payload, ReadPlan, Report};
use crate::budget::Budget;
use crate::clock::now_ms;
use crate::resume::LastRow;
use crate::settings::{OnBadRecord, Route};
use crate::source::HeaderList;
use crate::topic::TopicPartition;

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
    Split(#[from] arrow_schema::ArrowError),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error("{}", .0.reason)]
    TooLarge(DeadLetter),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Go,
    /// The record was not taken. Hand it in again once this schema has been fetched.
    NeedSchema(u32),
    Done,
}

pub struct Reader {
    route: Arc<Route>,
    decoder: Decoder,
    sharder: Option<Sharder>,
    /// The offset to read next. `None` until the earliest record is known.
    next: Option<i64>,
    until: Option<i64>,
    expect: Option<LastRow>,
    /// The first offset of the open batch, and when it was read.
    open: Option<(i64, Instant)>,
    dead_letters: Vec<DeadLetter>,
    dead_bytes: usize,
    /// The decoder's state before each record of the open batch.
    orders: OrderTrail,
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
            route,
            next: plan.from,
            until,
            expect: plan.expect,
            open: None,
            dead_letters: Vec::new(),
            dead_bytes: 0,
            orders: OrderTrail::default(),
            stats: BatchStats::default(),
        }
    }

    pub fn prefetch(&mut self, upcoming: &[u8]) {
        self.decoder.prefetch(upcoming);
    }

    pub fn next_offset(&self) -> Option<i64> {
        self.next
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
        if self.next.is_some_and(|next| offset < next) {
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

    /// Nothing below `next` is left to read, which passes over transaction markers and compacted records.
    pub fn caught_up(&mut self, next: i64, now: Instant, context: &mut ReaderContext) -> Flow {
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
        match self.until {
            Some(until) if self.next.unwrap_or(0) >= until => self.caught_up(until, now, context),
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
        batch.orders = self.resumable_orders(&batch);
        let flow = if encoded.is_ok() { Flow::Go } else { Flow::Done };
        context.reports.push(match encoded {
            Ok(()) => Report::Batch(batch),
            Err(BatchError::TooLarge(row)) => {
                Report::Stopped(format!("offset {}: {}", row.offset, row.reason))
            }
            Err(error) => Report::Stopped(format!("offsets {first} to {}: {error}", next - 1)),
        });
        flow
    }

    /// A partition resumes before or after a body, at a dead letter, or after the batch.
    fn resumable_orders(&mut self, batch: &EncodedBatch) -> Vec<(i64, OrderState)> {
        let trail = self.orders.take();
        let bodies = batch.bodies.iter().flat_map(|(_, body)| [body.first_offset, body.last_offset + 1]);
        let mut offsets: Vec<_> =
            bodies.chain(batch.dead_letters.iter().map(|letter| letter.offset)).collect();
        offsets.push(batch.next);
        offsets.sort_unstable();
        offsets.dedup();
        offsets.into_iter().map(|next| (next, trail.before(next).unwrap_or(*self.decoder.state()))).collect()
    }

    fn encode(&mut self, batch: &mut EncodedBatch, context: &mut ReaderContext) -> Result<(), BatchError> {
        let stats = &mut batch.stats;
        let has_rows = self.decoder.rows() > 0;
        let decoded = self.decoder.finish();
        (stats.counts, stats.warnings) = (decoded.counts, decoded.warnings);
        if !has_rows {
            return Ok(());
        }
        let last_row = decoded.rows.num_rows() - 1;
        batch.as_of_ms =
            number(&decoded.rows, meta::SOURCE_TS_MS, last_row).and_then(|ms| ms.try_into().ok());
        let split = match &mut self.sharder {
            Some(sharder) => sharder.split(&decoded.rows)?,
            None => Split { parts: vec![(0, decoded.rows)], shards: 1, barrier: false },
        };
        (batch.shape, batch.shards, batch.barrier) = (Some(decoded.shape), split.shards, split.barrier);
        let now_ms = now_ms();
        for (shard, rows) in split.parts {
            for mut body in context.encoder.encode(&rows, now_ms)? {
                if body.bytes.len() <= MAX_BODY_BYTES {
                    stats.wire_bytes += body.bytes.len() as u64;
                    body.bytes = context.budget.charge(body.bytes);
                    batch.bodies.push((shard, body));
                    continue;
                }
                let reason = format!(
                    "the row takes {} bytes after compression, and Snowflake accepts {MAX_BODY_BYTES} in a \
                     request; exclude its largest column",
                    body.bytes.len()
                );
                let letter = DeadLetter { offset: body.first_offset, reason, ..DeadLetter::default() };
                if self.route.on_bad_record == OnBadRecord::Stop {
                    return Err(BatchError::TooLarge(letter));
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
        let keep = |bytes: &[u8]| budget.charge(Bytes::copy_from_slice(bytes));
        let payload = self.route.dead_letter_payload.then(|| Payload {
            key: record.key.map(keep),
            value: record.value.map(keep),
            headers: headers
                .all()
                .into_iter()
                .map(|(name, value)| (name, value.map(|it| budget.charge(it))))
                .collect(),
        });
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
                (number(&rows, meta::HASH, row), number(&rows, meta::SOURCE_TS_MS, row))
                    == (expected.hash, expected.source_ts_ms.map(i128::from))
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
