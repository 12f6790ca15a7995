//! The recent past, so that the page's plots are full when it opens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use snowsink_engine::Snapshot;
use snowsink_snowflake::ObjectName;

pub const INTERVAL: Duration = Duration::from_secs(2);
const MAX_POINTS: usize = 300;
/// Commits come in bursts some seconds apart, so a rate is taken over this many intervals.
const RATE_INTERVALS: usize = 5;

#[derive(Clone, Copy, serde::Serialize)]
pub struct Point {
    time_ms: i64,
    rows_per_second: f64,
    lag: u64,
}

pub struct History {
    pub points: VecDeque<Point>,
    /// When the engine was last seen to have published.
    pub last_report: Instant,
    /// Oldest first, and never empty.
    recent: VecDeque<(Instant, Arc<Snapshot>)>,
}

impl History {
    pub fn new(first: Arc<Snapshot>, now: Instant) -> Self {
        Self { points: VecDeque::new(), last_report: now, recent: [(now, first)].into() }
    }

    pub fn record(&mut self, snapshot: Arc<Snapshot>, now: Instant) {
        if self.recent.back().is_some_and(|(_, last)| !Arc::ptr_eq(last, &snapshot)) {
            self.last_report = now;
        }
        self.recent.push_back((now, snapshot.clone()));
        self.recent.drain(..self.recent.len().saturating_sub(RATE_INTERVALS + 1));
        let rows_per_second =
            snapshot.tables.keys().fold(0.0, |sum, table| sum + self.rows_per_second(table));
        let time_ms = jiff::Timestamp::now().as_millisecond();
        self.points.push_back(Point { time_ms, rows_per_second, lag: snapshot.lag });
        self.points.drain(..self.points.len().saturating_sub(MAX_POINTS));
    }

    pub fn rows_per_second(&self, table: &ObjectName) -> f64 {
        let (Some((began, first)), Some((ended, last))) = (self.recent.front(), self.recent.back()) else {
            return 0.0;
        };
        let rows = |snapshot: &Snapshot| snapshot.tables.get(table).map_or(0, |table| table.totals.rows);
        rows(last).saturating_sub(rows(first)) as f64 / (*ended - *began).max(INTERVAL).as_secs_f64()
    }
}
