//! One open channel: its queue of bodies, the request in flight, and what awaits its commit.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use snowsink_snowflake::ndjson::Body;

use super::protocol::{Notice, Request};
use super::run::Orders;
use crate::token::Token;

/// Snowflake allows a channel 10 requests a second.
const REQUEST_SPACING: Duration = Duration::from_millis(100);
/// Stays a little under the limit, since Snowflake's clock and ours differ.
const PACE_MARGIN: f64 = 0.98;

#[derive(Debug)]
pub struct Queued {
    pub body: Body,
    pub shards: usize,
    pub barrier: bool,
    /// When the lane got it.
    pub since: Instant,
}

/// Accepted by Snowflake, which is not yet safe.
#[derive(Debug)]
struct Sent {
    first_offset: i64,
    token_offset: i64,
    shards: usize,
    rows: usize,
    value_bytes: usize,
    since: Instant,
    at: Instant,
}

#[derive(Debug)]
enum Attempt {
    None,
    InFlight(Request),
    Again(Request),
}

#[derive(Debug)]
pub struct Channel {
    shard: usize,
    continuation: String,
    /// The offset in the last token that Snowflake committed.
    pub committed: i64,
    /// The offset in the last token that left here, whether or not it arrived.
    pub highest_sent: i64,
    /// The part of `rows_error_count` that has been reported.
    pub rejected: u64,
    /// The first body stays here until Snowflake has accepted it.
    queue: VecDeque<Queued>,
    pub queued_bytes: usize,
    attempt: Attempt,
    not_before: Instant,
    sent: VecDeque<Sent>,
    last_commit: Instant,
}

impl Channel {
    pub fn new(shard: usize, continuation: String, committed: i64, rejected: u64, now: Instant) -> Self {
        Self {
            shard,
            continuation,
            committed,
            highest_sent: committed,
            rejected,
            queue: VecDeque::new(),
            queued_bytes: 0,
            attempt: Attempt::None,
            not_before: now,
            sent: VecDeque::new(),
            last_commit: now,
        }
    }

    pub fn push(&mut self, queued: Queued) {
        self.queued_bytes += queued.body.bytes.len();
        self.queue.push_back(queued);
    }

    pub fn is_settled(&self) -> bool {
        self.queue.is_empty() && self.sent.is_empty()
    }

    pub fn awaits_commit(&self) -> bool {
        !self.sent.is_empty()
    }

    pub fn is_retrying(&self) -> bool {
        matches!(&self.attempt, Attempt::InFlight(request) | Attempt::Again(request) if request.attempt > 0)
    }

    /// The offset and the age of the oldest row that is not committed.
    pub fn oldest(&self) -> Option<(i64, Instant)> {
        let sent = self.sent.front().map(|sent| (sent.first_offset, sent.since));
        sent.or_else(|| self.queue.front().map(|queued| (queued.body.first_offset, queued.since)))
    }

    /// Since when Snowflake has held rows without committing any.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.sent.front().map(|sent| sent.at.max(self.last_commit))
    }

    /// When the next request may go, if there is one.
    pub fn ready_at(&self) -> Option<Instant> {
        let free = !matches!(self.attempt, Attempt::InFlight(_));
        (free && !self.queue.is_empty()).then_some(self.not_before)
    }

    /// The request to send now. `floor` is the offset up to which all shards have committed.
    pub fn next_request(
        &mut self,
        base: &Token,
        (floor, orders): (i64, &Orders),
        bytes_per_second: u64,
        ids: &mut fastrand::Rng,
        now: Instant,
    ) -> Option<Request> {
        self.ready_at().filter(|at| *at <= now)?;
        let Queued { body, shards, barrier, .. } = self.queue.front()?;
        let request = match std::mem::replace(&mut self.attempt, Attempt::None) {
            Attempt::Again(request) => request,
            _ => {
                let token = |offset: i64| Token {
                    // A barrier cut during a replay can lie below this channel's own token.
                    offset: offset.max(self.highest_sent),
                    rejected: self.rejected,
                    shards: *shards,
                    floor: (*shards > 1).then_some(if *barrier { offset } else { floor }),
                    ..base.clone()
                };
                let end_token = token(body.last_offset);
                let order = Some(orders.before(end_token.offset + 1));
                let floor_order = end_token.floor.map(|floor| orders.before(floor + 1));
                Request {
                    shard: self.shard,
                    body: body.bytes.clone(),
                    rows: body.rows,
                    uncompressed_len: body.uncompressed_len,
                    continuation: self.continuation.clone(),
                    start_token: token(body.first_offset),
                    end_token: Token { order, floor_order, ..end_token },
                    id: ids.u128(..),
                    attempt: 0,
                }
            }
        };
        if bytes_per_second > 0 {
            let seconds = body.uncompressed_len as f64 / (bytes_per_second as f64 * PACE_MARGIN);
            self.not_before = now + Duration::from_secs_f64(seconds).max(REQUEST_SPACING);
        }
        self.highest_sent = request.end_token.offset;
        self.attempt = Attempt::InFlight(request.clone());
        Some(request)
    }

    pub fn accepted(&mut self, continuation: String, now: Instant) {
        let Attempt::InFlight(request) = std::mem::replace(&mut self.attempt, Attempt::None) else { return };
        let Some(Queued { body, since, barrier, shards }) = self.queue.pop_front() else { return };
        self.continuation = continuation;
        self.queued_bytes -= body.bytes.len();
        let token_offset = if barrier { body.last_offset } else { request.end_token.offset };
        let Body { first_offset, rows, value_bytes, .. } = body;
        self.sent.push_back(Sent { first_offset, token_offset, shards, rows, value_bytes, since, at: now });
    }

    pub fn retry_at(&mut self, when: Instant) {
        if let Attempt::InFlight(request) = std::mem::replace(&mut self.attempt, Attempt::None) {
            self.attempt = Attempt::Again(Request { attempt: request.attempt + 1, ..request });
            self.not_before = self.not_before.max(when);
        }
    }

    /// Whether someone else wrote this token. One that reaches our rows under another layout must not pass
    /// for ours: its writer discarded our change of layout, and has not fenced the shards that we would use.
    pub fn is_foreign(&self, token: &Token) -> bool {
        let other_layout = |sent: &Sent| token.shards != sent.shards && token.offset >= sent.first_offset;
        token.offset > self.highest_sent || self.sent.front().is_some_and(other_layout)
    }

    /// Takes Snowflake's word for what is committed. Only this makes a row safe.
    ///
    /// A barrier body has landed once the floor has passed it, as its token's offset may not move.
    pub fn confirm(&mut self, token: &Token, barrier: bool, now: Instant) -> Vec<Notice> {
        self.committed = self.committed.max(token.offset);
        let upto = if barrier { token.floor.unwrap_or(token.offset) } else { token.offset };
        let mut landed = Vec::new();
        while let Some(sent) = self.sent.pop_front_if(|sent| sent.token_offset <= upto) {
            let latency = now.saturating_duration_since(sent.at);
            landed.push(Notice::Committed { rows: sent.rows, value_bytes: sent.value_bytes, latency });
            self.last_commit = now;
        }
        landed
    }
}
