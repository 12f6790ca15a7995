//! One generation of a partition: reading and sending from a known position, until something goes wrong.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use snowsink_decode::{Column, Shape};

use super::protocol::Action;
use crate::batch::{Checkpoint, DeadLetter, EncodedBatch, holds};
use crate::channel_writer::ChannelWriter;
use crate::resume::{Basis, Start};
use crate::token::{GroupOffset, Token};

/// Keeps a write of dead letters to a size that one attempt can carry.
const DEAD_LETTER_BYTES_AT_ONCE: usize = 2 << 20;

/// What the first waiting batch needs before it can be sent.
#[derive(Debug, Clone, PartialEq)]
pub enum Need {
    Ensure { shape: Arc<Shape>, as_of_ms: Option<i64> },
    Reopen,
}

/// `(offset, letter)` pairs, lowest first. Never empty.
#[derive(Debug)]
struct Checkpoints(VecDeque<(i64, Checkpoint)>);

impl Checkpoints {
    fn before(&self, next: i64) -> Checkpoint {
        self.0[self.0.partition_point(|(offset, _)| *offset <= next).saturating_sub(1)].1
    }

    fn forget_below(&mut self, next: i64) {
        while self.0.get(1).is_some_and(|(offset, _)| *offset <= next) {
            self.0.pop_front();
        }
    }
}

#[derive(Debug)]
pub struct Generation {
    pub start: Start,
    /// Empty until the pipe exists.
    pub channels: Vec<ChannelWriter>,
    /// A channel drops the keys of columns that were added after it opened.
    columns_at_open: Vec<Column>,
    ensured: Option<Arc<Shape>>,
    open_for_ensured: bool,
    /// An `Ensure` or a `Connect` is under way.
    pub preparing: bool,
    /// A barrier batch is out, and nothing else goes until it has committed.
    pub barrier: bool,
    pub paused: bool,
    pub reading: bool,
    batches: VecDeque<(EncodedBatch, Instant)>,
    waiting_bytes: usize,
    dead_letters: VecDeque<DeadLetter>,
    /// How many of `dead_letters` are being stored.
    storing: usize,
    pub store_at: Option<Instant>,
    read_upto: Option<i64>,
    checkpoints: Checkpoints,
    shards: usize,
}

impl Generation {
    pub fn new(start: Start, channels: Vec<ChannelWriter>, columns_at_open: Vec<Column>) -> Self {
        let record = start.known.filter(|known| Some(known.offset) < start.from);
        Self {
            // A position that rests on a record yet to be checked must not reach the group.
            read_upto: start.from.filter(|_| start.expect.is_none()),
            shards: start.committed.len(),
            checkpoints: Checkpoints([(i64::MIN, Checkpoint { order: start.order, record })].into()),
            start,
            channels,
            columns_at_open,
            ensured: None,
            open_for_ensured: false,
            preparing: false,
            barrier: false,
            paused: false,
            reading: true,
            batches: VecDeque::new(),
            waiting_bytes: 0,
            dead_letters: VecDeque::new(),
            storing: 0,
            store_at: None,
        }
    }

    pub fn push(&mut self, mut batch: EncodedBatch, now: Instant) {
        self.checkpoints.forget_below(self.committable_offset().unwrap_or(i64::MIN));
        self.checkpoints.0.extend(batch.checkpoints.drain(..));
        self.read_upto = self.read_upto.max(Some(batch.next));
        self.waiting_bytes += batch.dead_letters.iter().map(DeadLetter::bytes).sum::<usize>();
        self.dead_letters.extend(batch.dead_letters.drain(..));
        if !batch.bodies.is_empty() {
            self.waiting_bytes += body_bytes(&batch);
            self.batches.push_back((batch, now));
        }
    }

    fn channels_are_flushed(&self) -> bool {
        self.channels.iter().all(ChannelWriter::is_flushed)
    }

    pub fn is_flushed(&self) -> bool {
        self.batches.is_empty() && self.dead_letters.is_empty() && self.channels_are_flushed()
    }

    pub fn backlog_bytes(&self) -> usize {
        self.waiting_bytes + self.channels.iter().map(ChannelWriter::queued_bytes).sum::<usize>()
    }

    pub fn oldest_row(&self) -> Option<Instant> {
        let in_channels =
            self.channels.iter().filter_map(ChannelWriter::oldest_uncommitted).map(|(_, since)| since);
        in_channels.chain(self.batches.front().map(|(_, since)| *since)).min()
    }

    /// The offset of the last row that Snowflake has committed, or -1.
    pub fn last_row(&self) -> i64 {
        self.channels.iter().map(|it| self.offset_of(it.committed())).fold(self.start.last_row(), i64::max)
    }

    /// A token of an earlier epoch counts in another log.
    pub fn offset_of(&self, token: Option<&Token>) -> i64 {
        token.filter(|token| token.epoch == self.start.epoch).map_or(-1, |token| token.offset)
    }

    /// Every record below this offset is committed, is a stored dead letter, or makes no row.
    fn committable_offset(&self) -> Option<i64> {
        let unsafe_offsets =
            (self.channels.iter().filter_map(ChannelWriter::oldest_uncommitted).map(|(offset, _)| offset))
                .chain(self.batches.front().map(|(batch, _)| batch.first))
                .chain(self.dead_letters.front().map(|letter| letter.offset));
        self.read_upto.map(|read| unsafe_offsets.fold(read, i64::min))
    }

    fn base_token(&self) -> Token {
        let Start { identity, epoch, expired_partitions, .. } = &self.start;
        Token { expired_partitions: *expired_partitions, ..Token::new(-1, identity.clone(), *epoch) }
    }

    pub fn group_offset(&self) -> Option<GroupOffset> {
        let (next, offset) = (self.committable_offset()?, self.last_row());
        // Until the changelog is seen to be empty, the group must keep the evidence that it was not.
        if self.start.basis == Basis::Reload && next == 0 {
            return None;
        }
        let chosen = self.start.basis == Basis::Chosen && offset == self.start.last_row();
        let Checkpoint { order, record } = self.checkpoints.before(next);
        Some(GroupOffset {
            next,
            token: Token {
                offset,
                shards: self.shards,
                chosen,
                order: Some(order),
                record,
                ..self.base_token()
            },
        })
    }

    /// Hands waiting batches to their channels, as far as is safe.
    pub fn release(&mut self) -> Option<Need> {
        while let Some((batch, _)) = self.batches.front() {
            let flushed = self.channels_are_flushed();
            self.barrier &= !flushed;
            let behind_dead_letter = self.dead_letters.front().is_some_and(|dead| dead.offset < batch.next);
            if self.preparing || self.barrier || behind_dead_letter {
                return None;
            }
            let need = self.need_of(batch);
            if need.is_some() || batch.barrier && !flushed {
                self.preparing = flushed;
                return need.filter(|_| flushed);
            }
            let floor = self.committable_offset().map_or(-1, |next| next - 1);
            let (batch, read_at) = self.batches.pop_front()?;
            self.queue(batch, floor, read_at);
        }
        None
    }

    /// Gives each body its tokens. `floor` is the offset up to which all shards have committed.
    fn queue(&mut self, batch: EncodedBatch, floor: i64, read_at: Instant) {
        self.waiting_bytes -= body_bytes(&batch);
        (self.barrier, self.shards) = (batch.barrier, batch.shards);
        for (shard, body) in batch.bodies {
            let channel = &self.channels[shard];
            // While other shards catch up, rejected rows that are dealt with may lie above the floor.
            let is_ahead = self.start.committed.get(shard).is_some_and(|committed| *committed > floor);
            let (rejected, checked) = match channel.committed().filter(|_| is_ahead) {
                Some(earlier) if earlier.epoch == self.start.epoch => (earlier.rejected, earlier.checked),
                _ => (channel.status().rows_error_count, Some(floor)),
            };
            let token = |offset: i64| Token {
                // While shards catch up after a restart, a barrier can lie below shard 0's token.
                offset: offset.max(self.offset_of(channel.last_token())),
                rejected,
                checked,
                shards: batch.shards,
                floor: (batch.shards > 1).then_some(if batch.barrier { offset } else { floor }),
                ..self.base_token()
            };
            let (start_token, mut end_token) = (token(body.first_offset), token(body.last_offset));
            let Checkpoint { order, record } = self.checkpoints.before(end_token.offset + 1);
            (end_token.order, end_token.record) = (Some(order), record);
            end_token.floor_order = end_token.floor.map(|floor| self.checkpoints.before(floor + 1).order);
            self.channels[shard].push(body, start_token, end_token, read_at);
        }
    }

    fn need_of(&self, batch: &EncodedBatch) -> Option<Need> {
        let shape = batch.shape.as_ref()?;
        if self.ensured.as_ref() != Some(shape) {
            return Some(Need::Ensure { shape: shape.clone(), as_of_ms: batch.as_of_ms });
        }
        self.cannot_send().then_some(Need::Reopen)
    }

    /// Whether the waiting batches are still what comes next, after the channels were reopened at `start`.
    ///
    /// With shards they never are, since the first request after an open must be a barrier.
    pub fn continues_at(&self, start: &Start, channels: usize) -> bool {
        channels == 1
            && start.committed == [self.last_row()]
            && self.start.committed.len() == 1
            && (start.epoch, &start.identity) == (self.start.epoch, &self.start.identity)
            && start.expect.is_none()
            && (start.basis != Basis::Reload || self.start.basis == Basis::Reload)
    }

    /// Whether the channels are unfit for rows of the shape last ensured.
    pub fn cannot_send(&self) -> bool {
        self.channels.is_empty() || self.start.basis == Basis::Unchecked || !self.open_for_ensured
    }

    /// Takes the answer to `Need::Ensure`. False if the table cannot hold the rows as they were made.
    pub fn ensured(&mut self, columns: &[Column]) -> bool {
        self.ensured = self.batches.front().and_then(|(batch, _)| batch.shape.clone());
        self.prepared();
        self.ensured.as_ref().is_some_and(|shape| holds(columns, shape))
    }

    /// Takes the answer to `Need::Reopen`.
    pub fn reopened(&mut self, channels: Vec<ChannelWriter>, columns: Vec<Column>) {
        (self.channels, self.columns_at_open) = (channels, columns);
        self.prepared();
    }

    fn prepared(&mut self) {
        self.preparing = false;
        self.open_for_ensured =
            self.ensured.as_ref().is_some_and(|shape| holds(&self.columns_at_open, shape));
    }

    pub fn next_store(&mut self, now: Instant) -> Option<Action> {
        if self.storing > 0 || self.dead_letters.is_empty() || self.store_at.is_some_and(|at| at > now) {
            return None;
        }
        self.store_at = None;
        let mut bytes = 0;
        let fits = |letter: &&DeadLetter| {
            let before = bytes;
            bytes += letter.bytes();
            before < DEAD_LETTER_BYTES_AT_ONCE
        };
        let letters: Vec<_> = self.dead_letters.iter().take_while(fits).cloned().collect();
        self.storing = letters.len();
        Some(Action::StoreDeadLetters {
            letters,
            identity: self.start.identity.clone(),
            epoch: self.start.epoch,
        })
    }

    pub fn stored(&mut self) {
        let stored = self.dead_letters.drain(..std::mem::take(&mut self.storing));
        self.waiting_bytes -= stored.map(|letter| letter.bytes()).sum::<usize>();
    }

    pub fn store_again_at(&mut self, when: Instant) {
        (self.storing, self.store_at) = (0, Some(when));
    }
}

fn body_bytes(batch: &EncodedBatch) -> usize {
    batch.bodies.iter().map(|(_, body)| body.bytes.len()).sum()
}
