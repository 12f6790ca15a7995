//! Keeps a current-state table in order while the sink runs.

use std::time::Duration;

use backon::Retryable;
use snowsink_tables::{Ddl, DdlError, Health, TableSpec};

use crate::backoff::retry_policy;
use crate::clock::now_ms;

/// Keeps a schedule that is open every second from asking Snowflake as often.
const PAUSE_BETWEEN_MERGES: Duration = Duration::from_secs(2);
/// With the backoff, about two minutes. After that the schedule decides again.
const MERGE_RETRIES: usize = 11;
/// The step of a five-field schedule, so one that is open has a merge due within it.
const MINUTE_MS: i64 = 60_000;

pub async fn check(ddl: &Ddl, spec: &TableSpec) -> Health {
    let health = ddl.maintain(spec).await;
    health.unwrap_or_else(|error| Health {
        problem: Some(error.to_string()),
        is_stopped: true,
        ..Health::default()
    })
}

pub async fn finish(ddl: &Ddl, spec: &TableSpec, refresh: bool) -> Result<Health, DdlError> {
    let mut health = check(ddl, spec).await;
    if !health.is_stopped && ddl.upkeep(spec, true).await? {
        health = check(ddl, spec).await;
    }
    match health.is_stopped {
        true => {}
        false if refresh => ddl.refresh(spec).await?,
        false if owes_a_merge(ddl, spec) => _ = ddl.merge(spec).await?,
        false => ddl.show_first_rows(spec).await?,
    }
    Ok(health)
}

/// Nobody merges after the sink has gone, so only a schedule that is closed puts the last merge off.
fn owes_a_merge(ddl: &Ddl, spec: &TableSpec) -> bool {
    let now_ms = now_ms();
    ddl.next_merge(spec, now_ms).is_some_and(|due_ms| spec.schedule.is_none() || due_ms <= now_ms + MINUTE_MS)
}

pub async fn merge_on_schedule(ddl: &Ddl, spec: &TableSpec, report: impl Fn(String)) {
    while let Some(due_ms) = ddl.next_merge(spec, now_ms()) {
        let wait = Duration::from_millis(u64::try_from(due_ms - now_ms()).unwrap_or(0));
        tokio::time::sleep(wait.max(PAUSE_BETWEEN_MERGES)).await;
        let merge = || async { ddl.merge(spec).await.inspect_err(|error| report(error.to_string())) };
        let may_pass = |error: &DdlError| !matches!(error, DdlError::UnsafeRebuild(_));
        drop(merge.retry(retry_policy().with_max_times(MERGE_RETRIES)).when(may_pass).await);
    }
}
