//! What the engine tells the outside about itself: for the progress bar, the summary and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use snowsink_decode::Counts;
use snowsink_snowflake::ObjectName;
use snowsink_tables::Health;

use crate::batch::BatchStats;
use crate::source::LastEvents;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum TableState {
    #[default]
    New,
    Snapshot,
    Streaming,
    Retrying,
    Failed,
}

impl TableState {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Snapshot => "snapshot",
            Self::Streaming => "streaming",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
        }
    }
}

/// Counts since the process started, of what it saw committed.
#[derive(Clone, Default)]
pub struct Totals {
    pub records: u64,
    pub rows: u64,
    pub counts: Counts,
    pub dead_letters: u64,
    /// Rows that Snowflake dropped.
    pub rejected: u64,
    pub retries: u64,
    pub input_bytes: u64,
    pub wire_bytes: u64,
    /// The values without their keys, uncompressed, which is what Snowflake bills.
    pub billed_bytes: u64,
    /// Requests committed, and the sum of their times from acceptance to commit.
    pub commits: u64,
    pub commit_latency: Duration,
}

impl Totals {
    pub(crate) fn add(&mut self, stats: &BatchStats) {
        self.records += stats.records;
        self.dead_letters += stats.bad;
        self.input_bytes += stats.input_bytes;
        self.wire_bytes += stats.wire_bytes;
        let (sum, more) = (&mut self.counts, &stats.counts);
        sum.reads += more.reads;
        sum.creates += more.creates;
        sum.updates += more.updates;
        sum.deletes += more.deletes;
        sum.truncates += more.truncates;
        sum.rescued += more.rescued;
        sum.filtered += more.filtered;
        sum.lost_placeholders += more.lost_placeholders;
    }
}

#[derive(Clone, Default)]
pub struct TableReport {
    pub state: TableState,
    /// Why it is retrying or has failed.
    pub reason: Option<String>,
    pub totals: Totals,
    /// The partitions that this process owns, and how many offsets in them are not committed.
    pub partitions: usize,
    pub lag: u64,
    pub oldest_uncommitted: Option<Instant>,
    /// When the table last moved, or had nothing to do.
    pub last_progress: Option<Instant>,
    /// A partition waits for its channels' limit.
    pub held_back: bool,
    /// The current-state table, once it has been checked.
    pub current: Option<Health>,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    /// Topics that make no rows, such as heartbeats, have no entry.
    pub tables: BTreeMap<ObjectName, TableReport>,
    /// Whether the group has handed out its partitions, be it none to this process.
    pub assigned: bool,
    /// Over all topics: the offsets committed since the start, and those that are not yet.
    pub offsets_done: u64,
    pub lag: u64,
    /// Request bodies and dead letters in memory.
    pub queued_bytes: usize,
    pub source_trouble: Option<String>,
    pub last_events: LastEvents,
}

/// The latest snapshot, renewed a few times a second.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Arc<Snapshot>>>);

impl Monitor {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.lock().clone()
    }

    pub(crate) fn publish(&self, snapshot: Snapshot) {
        *self.0.lock() = Arc::new(snapshot);
    }
}
