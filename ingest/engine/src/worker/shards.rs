//! Spreads one partition over several channels, so that each key keeps its order.

use twox_hash::XxHash3_64;

/// Marks a row that its channel has already.
const COMMITTED: u8 = u8::MAX;

/// A stored format: after a restart each record must find the channel that it had before.
pub fn shard_of(key: Option<&[u8]>, shards: usize) -> usize {
    key.map_or(0, |key| (XxHash3_64::oneshot(key) % shards as u64) as usize)
}

#[derive(Debug)]
pub struct Sharder {
    /// One entry for each shard in use: the offset up to which it has its rows.
    committed: Vec<i64>,
    wanted: usize,
    /// The shard of each row of the open batch.
    rows: Vec<u8>,
    first_offset: i64,
    keyed: Option<bool>,
    /// The first batch after an open is a barrier. Its acceptance on shard 0 shows that no later owner
    /// has opened the channels, and so that none has changed their number.
    next_is_barrier: bool,
}

pub struct Split {
    /// The rows that go to each shard, in order.
    pub parts: Vec<Vec<u32>>,
    pub shards: usize,
    pub barrier: bool,
}

impl Sharder {
    /// `None` when the partition has one channel and keeps it.
    pub fn new(committed: Vec<i64>, wanted: usize) -> Option<Self> {
        let sharded = committed.len() > 1 || wanted > 1;
        sharded.then_some(Self {
            committed,
            wanted,
            rows: Vec::new(),
            first_offset: 0,
            keyed: None,
            next_is_barrier: true,
        })
    }

    pub fn shards(&self) -> usize {
        self.committed.len()
    }

    /// A record without a key, such as a truncate, concerns all shards, so it shares no batch with keyed ones.
    pub fn needs_new_batch(&self, key: Option<&[u8]>) -> bool {
        !self.rows.is_empty() && self.keyed != Some(key.is_some())
    }

    pub fn place(&mut self, offset: i64, key: Option<&[u8]>, rows: usize) {
        if rows == 0 {
            return;
        }
        if self.rows.is_empty() {
            self.first_offset = offset;
            self.next_is_barrier |= self.keyed.is_some_and(|keyed| keyed != key.is_some());
        }
        self.keyed = Some(key.is_some());
        let shard = shard_of(key, self.committed.len());
        let place = if offset <= self.committed[shard] { COMMITTED } else { shard as u8 };
        self.rows.extend(std::iter::repeat_n(place, rows));
    }

    pub fn split(&mut self) -> Split {
        let caught_up = self.committed.iter().all(|committed| *committed < self.first_offset);
        let changes_layout = caught_up && self.committed.len() != self.wanted;
        let barrier = self.next_is_barrier || changes_layout;
        let mut parts = vec![Vec::new(); self.committed.len()];
        for (row, &shard) in (0..).zip(&self.rows).filter(|(_, shard)| **shard != COMMITTED) {
            parts[if barrier { 0 } else { usize::from(shard) }].push(row);
        }
        if changes_layout {
            self.committed = vec![-1; self.wanted];
        }
        self.next_is_barrier = barrier;
        self.rows.clear();
        Split { parts, shards: self.committed.len(), barrier }
    }

    /// The last split came to at least one request. Until one does, batches stay barriers.
    pub fn sent(&mut self) {
        self.next_is_barrier = false;
    }
}
