//! What is told of a current-state table, from how it was last found.

use crate::converge::Settled;
use crate::error::DdlError;
use crate::observe::Derived;
use crate::plan::Step;
use crate::spec::CurrentMode;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    pub problem: Option<String>,
    /// The problem is one that only the user can end, and that takes a query to look at again.
    pub awaits_user: bool,
    /// Why the table may differ from the source.
    pub doubts: Vec<String>,
    /// `RUNNING`, `SUSPENDED`, `HELD` or `STALE`. `None` when there is no current-state table.
    pub state: Option<String>,
    /// The time up to which a dynamic table has been refreshed.
    pub data_timestamp_ms: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    pub health: Health,
    /// The mode that the table was made with, which a run may be about to change.
    pub mode: Option<CurrentMode>,
    /// Rises with each change of columns.
    pub generation: Option<u32>,
    /// Why the last refresh, or the task's last run, failed.
    pub last_error: Option<String>,
    /// What a run would do first.
    pub pending: Vec<Step>,
}

pub(crate) fn health(settled: &Settled, now_ms: i64) -> Health {
    let Derived { current, stream, task, .. } = &settled.derived;
    let dynamic = current.as_ref().and_then(|current| current.dynamic.as_ref());
    let state = match stream {
        Some(stream) if stream.is_stale => "STALE",
        Some(stream) if stream.is_held(now_ms) => "HELD",
        _ if dynamic.is_some_and(|it| it.is_suspended) || task.as_ref().is_some_and(|it| !it.is_started) => {
            "SUSPENDED"
        }
        _ => "RUNNING",
    };
    let resumed =
        settled.last_failure.as_ref().map(|failure| format!("it was suspended after this: {failure}"));
    Health {
        problem: settled.problem().map(ToString::to_string).or(resumed),
        awaits_user: matches!(settled.problem(), Some(DdlError::UnsafeRebuild(_))),
        doubts: settled.doubts.keys().cloned().collect(),
        state: settled.derived.definition().map(|_| state.into()),
        data_timestamp_ms: dynamic.and_then(|dynamic| dynamic.data_timestamp_ms),
    }
}
