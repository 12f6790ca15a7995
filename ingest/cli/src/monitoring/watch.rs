//! The state that the HTTP handlers share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use snowsink_engine::Monitor;
use snowsink_snowflake::ObjectName;

use super::history::History;
use crate::config::Routing;

/// What the handlers look at.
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
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn age_seconds(since: Option<Instant>) -> Option<f64> {
    since.map(|since| since.elapsed().as_secs_f64())
}

/// How far a dynamic table is behind the clock.
pub fn staleness_seconds(data_timestamp_ms: i64) -> f64 {
    (jiff::Timestamp::now().as_millisecond() - data_timestamp_ms).max(0) as f64 / 1e3
}

pub fn dotted(table: &ObjectName) -> String {
    format!("{}.{}.{}", table.database, table.schema, table.name)
}
