//! One unbroken stretch of reading and sending, from a known position until something goes wrong.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use snowsink_decode::{Column, OrderState, Shape};

use super::channel::{Channel, Queued};
use super::protocol::{Action, DeadLetter, EncodedBatch, GroupOffset};
use super::resume::{Basis, Start};
use crate::token::Token;

/// Keeps a write of dead letters to a size that one attempt can carry.
const DEAD_LETTER_BYTES_AT_ONCE: usize = 2 << 20;

/// What the first waiting cut needs before it can be sent.
#[derive(Debug, Clone, PartialEq)]
pub enum Need {
    Ensure { shape: Arc<Shape>, as_of_ms: Option<i64> },
    Reopen,
}

/// The decoder's state before some offsets, lowest first. Never empty.
#[derive(Debug)]
pub struct Orders(VecDeque<(i64, OrderState)>);

impl Orders {
    pub fn before(&self, next: i64) -> OrderState {
        self.0[self.0.partition_point(|(offset, _)| *offset <= next).saturating_sub(1)].1
    }

    fn forget_below(&mut self, next: i64) {
        while self.0.get(1).is_some_and(|(offset, _)| *offset <= next) {
            self.0.pop_front();
        }
    }
}

#[derive(Debug)]
pub struct Run {
    pub start: Start,
    /// Empty until the pipe exists.
    pub channels: Vec<Channel>,
    /// A channel drops the keys of columns that were added after it opened.
    columns_at_open: Vec<Column>,
    ensured: Option<Arc<Shape>>,
    open_for_ensured: bool,
    /// An `Ensure` or a `Connect` is under way.
    pub preparing: bool,
    /// A barrier cut is out, and nothing else goes until it has committed.
    pub barrier: bool,
    pub paused: bool,
    pub reading: bool,
    cuts: VecDeque<(EncodedBatch, Instant)>,
    waiting_bytes: usize,
    dead_letters: VecDeque<DeadLetter>,
    /// How many of `dead_letters` are being stored.
    storing: usize,
    pub store_at: Option<Instant>,
    read_upto: Option<i64>,
    pub orders: Orders,
    shards: usize,
}

impl Run {
    pub fn new(start: Start, channels: Vec<Channel>, columns_at_open: Vec<Column>) -> Self {
        Self {
            // A position that rests on a record yet to be checked must not reach the group.
            read_upto: start.from.filter(|_| start.expect.is_none()),
            shards: start.committed.len(),
            orders: Orders([(i64::MIN, start.order)].into()),
            start,
            channels,
            columns_at_open,
            ensured: None,
            open_for_ensured: false,
            preparing: false,
            barrier: false,
            paused: false,
            reading: true,
            cuts: VecDeque::new(),
            waiting_bytes: 0,
            dead_letters: VecDeque::new(),
            storing: 0,
            store_at: None,
        }
    }

    pub fn push(&mut self, mut cut: EncodedBatch, now: Instant) {
        self.orders.forget_below(self.durable().unwrap_or(i64::MIN));
        self.orders.0.extend(cut.orders.drain(..));
        self.read_upto = self.read_upto.max(Some(cut.next));
        self.waiting_bytes += cut.dead_letters.iter().map(DeadLetter::bytes).sum::<usize>();
        self.dead_letters.extend(cut.dead_letters.drain(..));
        if !cut.bodies.is_empty() {
            self.waiting_bytes += body_bytes(&cut);
            self.cuts.push_back((cut, now));
        }
    }

    fn channels_settled(&self) -> bool {
        self.channels.iter().all(Channel::is_settled)
    }

    pub fn is_settled(&self) -> bool {
        self.cuts.is_empty() && self.dead_letters.is_empty() && self.channels_settled()
    }

    pub fn backlog_bytes(&self) -> usize {
        self.waiting_bytes + self.channels.iter().map(|channel| channel.queued_bytes).sum::<usize>()
    }

    pub fn oldest_row(&self) -> Option<Instant> {
        let in_channels = self.channels.iter().filter_map(Channel::oldest).map(|(_, since)| since);
        in_channels.chain(self.cuts.front().map(|(_, since)| *since)).min()
    }

    /// The offset of the last row that Snowflake has committed, or -1.
    pub fn last_row(&self) -> i64 {
        self.channels.iter().map(|channel| channel.committed).fold(self.start.last_row(), i64::max)
    }

    /// Every record below this offset is committed, is a stored dead letter, or makes no row.
    pub fn durable(&self) -> Option<i64> {
        let unsafe_offsets = (self.channels.iter().filter_map(Channel::oldest).map(|(offset, _)| offset))
            .chain(self.cuts.front().map(|(cut, _)| cut.first))
            .chain(self.dead_letters.front().map(|letter| letter.offset));
        self.read_upto.map(|read| unsafe_offsets.fold(read, i64::min))
    }

    pub fn base_token(&self) -> Token {
        Token::new(-1, self.start.identity.clone(), self.start.epoch)
    }

    pub fn group_offset(&self) -> Option<GroupOffset> {
        let (next, offset) = (self.durable()?, self.last_row());
        // Until the changelog is seen to be empty, the group must keep the evidence that it was not.
        if self.start.basis == Basis::Reload && next == 0 {
            return None;
        }
        let chosen = self.start.basis == Basis::Chosen && offset == self.start.last_row();
        let order = Some(self.orders.before(next));
        Some(GroupOffset {
            next,
            token: Token { offset, shards: self.shards, chosen, order, ..self.base_token() },
        })
    }

    /// Hands waiting cuts to their channels, as far as is safe.
    pub fn release(&mut self) -> Option<Need> {
        while let Some((cut, _)) = self.cuts.front() {
            let settled = self.channels_settled();
            self.barrier &= !settled;
            let behind_dead_letter = self.dead_letters.front().is_some_and(|dead| dead.offset < cut.next);
            if self.preparing || self.barrier || behind_dead_letter {
                return None;
            }
            let need = self.need_of(cut);
            if need.is_some() || cut.barrier && !settled {
                self.preparing = settled;
                return need.filter(|_| settled);
            }
            let (cut, since) = self.cuts.pop_front()?;
            self.waiting_bytes -= body_bytes(&cut);
            (self.barrier, self.shards) = (cut.barrier, cut.shards);
            for (shard, body) in cut.bodies {
                self.channels[shard].push(Queued { body, shards: cut.shards, barrier: cut.barrier, since });
            }
        }
        None
    }

    fn need_of(&self, cut: &EncodedBatch) -> Option<Need> {
        let shape = cut.shape.as_ref()?;
        if self.ensured.as_ref() != Some(shape) {
            return Some(Need::Ensure { shape: shape.clone(), as_of_ms: cut.as_of_ms });
        }
        self.cannot_send().then_some(Need::Reopen)
    }

    /// Whether the channels are unfit for rows of the shape last ensured.
    pub fn cannot_send(&self) -> bool {
        self.channels.is_empty() || self.start.basis == Basis::Unchecked || !self.open_for_ensured
    }

    /// Takes the answer to `Need::Ensure`. False if the table cannot hold the rows as they were made.
    pub fn ensured(&mut self, columns: &[Column]) -> bool {
        self.ensured = self.cuts.front().and_then(|(cut, _)| cut.shape.clone());
        self.prepared();
        self.ensured.as_ref().is_some_and(|shape| holds(columns, shape))
    }

    /// Takes the answer to `Need::Reopen`.
    pub fn reopened(&mut self, channels: Vec<Channel>, columns: Vec<Column>) {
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

fn body_bytes(cut: &EncodedBatch) -> usize {
    cut.bodies.iter().map(|(_, body)| body.bytes.len()).sum()
}

/// Whether `columns` has each of the shape's columns, with the type that the rows were made for.
pub fn holds(columns: &[Column], shape: &Shape) -> bool {
    let key = |column: &'_ Column| (column.name.clone(), column.ty, column.limit);
    let have: std::collections::HashSet<_> = columns.iter().map(key).collect();
    shape.columns.iter().all(|column| have.contains(&key(column)))
}
