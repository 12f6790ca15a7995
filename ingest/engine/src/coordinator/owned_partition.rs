//! A partition that the consumer group has assigned to this process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

use crate::batch::BatchStats;
use crate::partition::PartitionWriter;
use crate::settings::Route;
use crate::topic::TopicPartition;
use crate::worker::Address;

pub struct OwnedPartition {
    pub at: TopicPartition,
    pub route: Arc<Route>,
    pub writer: PartitionWriter,
    /// Its generation is the one that `stats` and `requests` belong to.
    pub address: Address,
    /// Each with the offset where its batch ends, and counted once the committable offset has passed that.
    pub stats: VecDeque<(i64, BatchStats)>,
    /// They must not outlive their generation, as they would fence a later writer.
    pub requests: JoinSet<()>,
    /// The owner of a table's partition 0 runs its scheduled merges.
    pub merges: JoinSet<()>,
    pub deadline: Option<Instant>,
    /// Why the reader waits for a schema.
    pub schema_problem: Option<String>,
    pub reported_failure: bool,
    /// The committable offset as last seen, and since when it has stood with work to do.
    pub position: Option<i64>,
    pub stuck_since: Option<Instant>,
}

impl OwnedPartition {
    pub fn new(at: TopicPartition, route: Arc<Route>, writer: PartitionWriter, address: Address) -> Self {
        Self {
            at,
            route,
            writer,
            address,
            stats: VecDeque::new(),
            requests: JoinSet::new(),
            merges: JoinSet::new(),
            deadline: None,
            schema_problem: None,
            reported_failure: false,
            position: None,
            stuck_since: None,
        }
    }

    /// Forgets what belongs to earlier generations, and the requests that have ended.
    pub fn enter(&mut self, generation: u32) {
        if generation != std::mem::replace(&mut self.address.generation, generation) {
            self.requests.abort_all();
            self.stats.clear();
            self.schema_problem = None;
        }
        while self.requests.try_join_next().is_some() {}
    }

    /// How many offsets are not committed, given the partition's end as last seen.
    pub fn lag(&self, end: i64) -> u64 {
        let read = self.stats.back().map_or(0, |(next, _)| *next);
        (end.max(read) - self.position.unwrap_or(0)).max(0) as u64
    }
}
