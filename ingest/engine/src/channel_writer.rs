//! The one way that rows get into Snowflake: append, retry, and wait for the commit, on one open channel.
//!
//! It does no I/O. Its owner sends each [`Request`], polls the channel's status, and hands in both answers.
//! After any fault but [`Remedy::Retry`] the owner must drop it, reopen the channel and go by the committed token.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use snowsink_snowflake::ndjson::Body;
use snowsink_snowflake::{ChannelStatus, Opened, Remedy};

use crate::backoff::Backoff;
use crate::fault::Fault;
use crate::token::Token;

/// Snowflake allows a channel 10 requests a second.
const REQUEST_SPACING: Duration = Duration::from_millis(100);
/// Stays a little under the limit, since Snowflake's clock and ours differ.
const PACE_MARGIN: f64 = 0.98;

#[derive(Debug, Clone, Copy)]
pub struct ChannelLimits {
    /// Uncompressed. 0 sends as fast as Snowflake answers.
    pub bytes_per_second: u64,
    /// How long Snowflake may hold rows without committing any.
    pub commit_timeout: Duration,
}

/// One append. It is sent again only if it is known not to have been taken.
#[derive(Debug, Clone)]
pub struct Request {
    pub body: Body,
    pub continuation: String,
    pub start_token: Token,
    pub end_token: Token,
    pub attempt: u32,
}

/// A request whose rows are safe.
#[derive(Debug, Clone, PartialEq)]
pub struct Commit {
    pub rows: usize,
    pub value_bytes: usize,
    /// From its acceptance.
    pub latency: Duration,
}

/// A request that got its 200, which does not make its rows safe.
#[derive(Debug)]
struct Accepted {
    /// Its body is dropped, since after a fault the rows are read again.
    request: Request,
    read_at: Instant,
    accepted_at: Instant,
}

#[derive(Debug)]
pub struct ChannelWriter {
    limits: ChannelLimits,
    continuation: String,
    /// As Snowflake last reported it.
    status: ChannelStatus,
    committed: Option<Token>,
    /// With the time when their rows were read. The first stays here until Snowflake has accepted it.
    queue: VecDeque<(Request, Instant)>,
    queued_bytes: usize,
    in_flight: bool,
    not_before: Instant,
    backoff: Backoff,
    accepted: VecDeque<Accepted>,
    last_commit: Instant,
}

impl ChannelWriter {
    pub fn new(opened: Opened, limits: ChannelLimits, now: Instant) -> Self {
        Self {
            limits,
            continuation: opened.continuation,
            committed: Token::committed_in(&opened.status),
            status: opened.status,
            queue: VecDeque::new(),
            queued_bytes: 0,
            in_flight: false,
            not_before: now,
            backoff: Backoff::default(),
            accepted: VecDeque::new(),
            last_commit: now,
        }
    }

    /// `end_token` must differ from that of every earlier request, as it is how the commit is recognised.
    pub fn push(&mut self, body: Body, start_token: Token, end_token: Token, read_at: Instant) {
        self.queued_bytes += body.bytes.len();
        let continuation = String::new();
        self.queue.push_back((Request { body, continuation, start_token, end_token, attempt: 0 }, read_at));
    }

    /// When the next request may go, if there is one.
    pub fn ready_at(&self) -> Option<Instant> {
        (!self.in_flight && !self.queue.is_empty()).then_some(self.not_before)
    }

    /// The request to send now. Its answer goes to [`Self::appended`].
    pub fn next_request(&mut self, now: Instant) -> Option<Request> {
        self.ready_at().filter(|at| *at <= now)?;
        let (request, _) = self.queue.front()?;
        if self.limits.bytes_per_second > 0 {
            let rate = self.limits.bytes_per_second as f64 * PACE_MARGIN;
            let share = Duration::from_secs_f64(request.body.uncompressed_len as f64 / rate);
            self.not_before = now + share.max(REQUEST_SPACING);
        }
        self.in_flight = true;
        Some(Request { continuation: self.continuation.clone(), ..request.clone() })
    }

    /// Takes the next continuation token, or the failure. After `Remedy::Retry` the request comes up again.
    pub fn appended(&mut self, result: Result<String, Fault>, now: Instant) -> Result<(), Fault> {
        self.in_flight = false;
        let Some((mut request, read_at)) = self.queue.pop_front() else { return Ok(()) };
        match result {
            Ok(continuation) => {
                self.continuation = continuation;
                self.backoff = Backoff::default();
                self.queued_bytes -= std::mem::take(&mut request.body.bytes).len();
                self.accepted.push_back(Accepted { request, read_at, accepted_at: now });
                Ok(())
            }
            Err(fault) => {
                request.attempt += 1;
                self.not_before = self.not_before.max(now + self.backoff.next_wait());
                self.queue.push_front((request, read_at));
                Err(fault)
            }
        }
    }

    /// Takes the channel's status, which is `None` if Snowflake does not know the channel. Only this makes a row
    /// safe. It adds to `commits` also when it then fails.
    pub fn polled(
        &mut self,
        status: Option<ChannelStatus>,
        commits: &mut Vec<Commit>,
        now: Instant,
    ) -> Result<(), Fault> {
        let reopen = |cause: String| Fault::new(Remedy::Reopen, cause);
        let status = status.ok_or_else(|| reopen("Snowflake no longer knows the channel".into()))?;
        if let Some(text) = &status.committed_token {
            match text.parse() {
                Ok(token) => self.confirm(token, commits, now)?,
                // The open found this token, and its owner chose to write over it.
                Err(_) if status.committed_token == self.status.committed_token => {}
                Err(_) => return Err(Fault::fenced()),
            }
        }
        self.status = status;
        match self.status.remedy() {
            None | Some(Remedy::Retry) if self.has_timed_out(now) => {
                let seconds = self.limits.commit_timeout.as_secs();
                Err(reopen(format!("Snowflake has committed nothing for {seconds} s")))
            }
            None | Some(Remedy::Retry) => Ok(()),
            Some(remedy) => Err(Fault::new(remedy, format!("the channel's status is {}", self.status.code))),
        }
    }

    /// Only a token of our own confirms anything. Another writer's may have the same offset and mean other rows,
    /// as when it has another number of shards.
    fn confirm(&mut self, token: Token, commits: &mut Vec<Commit>, now: Instant) -> Result<(), Fault> {
        let among_accepted = self.accepted.iter().position(|it| it.request.end_token == token);
        // A request can be committed before its answer comes, or although that was lost.
        let is_unanswered = self.queue.front().is_some_and(|(request, _)| request.end_token == token);
        let is_no_news =
            |known: &Token| *known == token || known.epoch == token.epoch && known.offset > token.offset;
        let count = match among_accepted {
            Some(position) => position + 1,
            None if is_unanswered => self.accepted.len(),
            None if self.committed.as_ref().is_some_and(is_no_news) => return Ok(()),
            None => return Err(Fault::fenced()),
        };
        commits.extend(self.accepted.drain(..count).map(|Accepted { request, accepted_at, .. }| Commit {
            rows: request.body.rows,
            value_bytes: request.body.value_bytes,
            latency: now.saturating_duration_since(accepted_at),
        }));
        (self.committed, self.last_commit) = (Some(token), now);
        Ok(())
    }

    pub fn has_timed_out(&self, now: Instant) -> bool {
        let waiting_since = self.accepted.front().map(|it| it.accepted_at.max(self.last_commit));
        waiting_since.is_some_and(|since| now >= since + self.limits.commit_timeout)
    }

    pub fn committed(&self) -> Option<&Token> {
        self.committed.as_ref()
    }

    pub fn status(&self) -> &ChannelStatus {
        &self.status
    }

    /// The token that the channel has once all requests are committed.
    pub fn last_token(&self) -> Option<&Token> {
        let queued = self.queue.back().map(|(request, _)| request);
        let last = queued.or(self.accepted.back().map(|it| &it.request));
        last.map(|request| &request.end_token).or(self.committed())
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub fn awaits_commit(&self) -> bool {
        !self.accepted.is_empty()
    }

    /// Whether all that was pushed is committed.
    pub fn is_flushed(&self) -> bool {
        self.queue.is_empty() && self.accepted.is_empty()
    }

    /// How often the next request has failed.
    pub fn failures(&self) -> u32 {
        self.queue.front().map_or(0, |(request, _)| request.attempt)
    }

    /// The offset of the oldest row that is not committed, and when it was read.
    pub fn oldest_uncommitted(&self) -> Option<(i64, Instant)> {
        let accepted = self.accepted.front().map(|it| (&it.request, it.read_at));
        let oldest = accepted.or(self.queue.front().map(|(request, read_at)| (request, *read_at)));
        oldest.map(|(request, read_at)| (request.body.first_offset, read_at))
    }
}
