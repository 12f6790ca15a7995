//! What the HTTP handlers share: the engine's snapshots, their recent past, and the verdicts on its health.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use snowsink_engine::{Monitor, Snapshot, TableReport, TableState, now_ms};
use snowsink_snowflake::ObjectName;

use crate::config::Routing;

pub const INTERVAL: Duration = Duration::from_secs(2);
const MAX_POINTS: usize = 300;
/// Commits come in bursts some seconds apart, so a rate is taken over this many intervals.
const RATE_INTERVALS: usize = 5;

pub struct Watch {
    pub name: String,
    pub monitor: Monitor,
    pub routing: Arc<Routing>,
    pub stall: Duration,
    pub started: Instant,
    pub history: Mutex<History>,
}

impl Watch {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Why the sink is not alive, if it is not.
    ///
    /// Only what a restart could cure: the engine reports several times a second, whatever Kafka and Snowflake do.
    pub fn hung(&self) -> Vec<String> {
        let silence = self.history().last_report.elapsed();
        let is_hung = self.monitor.snapshot().assigned && silence > self.stall.max(Duration::from_secs(60));
        is_hung
            .then(|| format!("the engine has been silent for {} s", silence.as_secs()))
            .into_iter()
            .collect()
    }

    /// Why the sink is not ready, if it is not. A table in trouble must not hold up a rollout while others work.
    pub fn unready(&self) -> Vec<String> {
        let snapshot = self.monitor.snapshot();
        let waiting =
            (!snapshot.assigned).then(|| "the consumer group has not assigned partitions yet".into());
        let tables = snapshot.tables.iter();
        let tables: Option<Vec<_>> =
            tables.map(|(name, table)| Some(format!("{} {}", dotted(name), self.obstacle(table)?))).collect();
        let tables = tables.unwrap_or_default();
        self.hung().into_iter().chain(snapshot.source_trouble.clone().or(waiting)).chain(tables).collect()
    }

    /// Seconds since each source's last event or heartbeat. One that has none has been silent since the start.
    pub fn source_ages<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = (&'a str, f64)> {
        let uptime = self.started.elapsed().as_secs_f64();
        snapshot.last_events.iter().map(move |(source, ms)| (&**source, ms.map_or(uptime, staleness_seconds)))
    }

    /// What follows the table's name, if it has stopped or stalled.
    pub fn obstacle(&self, table: &TableReport) -> Option<String> {
        let reason = table.reason.as_deref();
        if table.state == TableState::Failed {
            return Some(format!("has stopped: {}", reason.unwrap_or_default()));
        }
        let idle = table.last_progress?.elapsed();
        (table.lag > 0 && idle > self.stall).then(|| {
            let usual = match table.oldest_uncommitted {
                Some(_) => "Snowflake has not committed the rows that it was sent",
                None => "no records arrive from Kafka",
            };
            let (lag, seconds) = (table.lag, idle.as_secs());
            format!(
                "is {lag} offset(s) behind and has not moved for {seconds} s: {}",
                reason.unwrap_or(usual)
            )
        })
    }
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Point {
    time_ms: i64,
    rows_per_second: f64,
    lag: u64,
}

/// The recent past, so that the page's plots are full when it opens.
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
        self.points.push_back(Point { time_ms: now_ms(), rows_per_second, lag: snapshot.lag });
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

pub fn age_seconds(since: Option<Instant>) -> Option<f64> {
    since.map(|since| since.elapsed().as_secs_f64())
}

/// How far a dynamic table or a source is behind the clock.
pub fn staleness_seconds(data_timestamp_ms: i64) -> f64 {
    (now_ms() - data_timestamp_ms).max(0) as f64 / 1e3
}

pub fn dotted(table: &ObjectName) -> String {
    format!("{}.{}.{}", table.database, table.schema, table.name)
}
