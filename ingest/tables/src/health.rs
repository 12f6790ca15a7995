//! What is told of a current-state table, from how it was last found.

use crate::converge::Settled;
use crate::error::DdlError;
use crate::observe::Derived;
use crate::run::now_ms;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    pub problem: Option<String>,
    /// The problem keeps the table or its history from following the changelog. Any other is a warning.
    pub is_stopped: bool,
    /// The problem is one that only the user can end, and that takes a query to look at again.
    pub awaits_user: bool,
    /// Why the table may differ from the source.
    pub doubts: Vec<String>,
    /// `RUNNING`, `SUSPENDED`, `HELD` or `STALE`. `None` when there is no current-state table.
    pub state: Option<String>,
    /// The time up to which a dynamic table has been refreshed.
    pub data_timestamp_ms: Option<i64>,
}

pub(crate) fn health(settled: &Settled) -> Health {
    let Derived { stream, task, .. } = &settled.derived;
    let dynamic = settled.derived.dynamic();
    let state = match stream {
        Some(stream) if stream.is_stale => "STALE",
        Some(stream) if stream.is_held(now_ms()) => "HELD",
        _ if dynamic.is_some_and(|it| it.is_suspended) || task.as_ref().is_some_and(|it| !it.is_started) => {
            "SUSPENDED"
        }
        _ => "RUNNING",
    };
    Health {
        problem: settled.problem().map(ToString::to_string),
        is_stopped: settled.problem().is_some(),
        awaits_user: matches!(settled.problem(), Some(DdlError::UnsafeRebuild(_))),
        doubts: settled.doubts.keys().cloned().collect(),
        state: settled.derived.definition().map(|_| state.into()),
        data_timestamp_ms: dynamic.and_then(|dynamic| dynamic.data_timestamp_ms),
    }
}
