//! Keeps the current-state tables in order while the sink runs.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use snowsink_tables::{DdlError, Health, TableSpec};

use super::Target;
use crate::backoff::Backoff;
use crate::inbox::Inbox;
use crate::now_ms;

const RECHECK_AFTER_PROBLEM: Duration = Duration::from_secs(30);
/// Looking again at a refused rebuild wakes the warehouse.
const CHECKS_SKIPPED_FOR_THE_USER: u32 = 12;
/// Keeps a schedule that is open every second from asking Snowflake as often.
const PAUSE_BETWEEN_MERGES: Duration = Duration::from_secs(2);
/// With the backoff, about two minutes. After that the schedule decides again.
const MERGE_ATTEMPTS: usize = 12;
/// The step of a five-field schedule, so one that is open has a merge due within it.
const MINUTE_MS: i64 = 60_000;

impl Target {
    async fn maintain(&self, spec: &TableSpec) -> Health {
        let _turn = self.tables_in_sql.acquire().await;
        let health = self.ddl.maintain(spec).await;
        health.unwrap_or_else(|error| Health { problem: Some(error.to_string()), ..Health::default() })
    }

    /// The last step of a finite run. A refresh or merge that fails is the error.
    pub async fn finish(&self, spec: &TableSpec) -> Result<Health, String> {
        let health = self.maintain(spec).await;
        if health.problem.is_none() {
            let _turn = self.tables_in_sql.acquire().await;
            if self.settings.refresh_at_end {
                self.ddl.refresh(spec).await.map_err(|error| error.to_string())?;
            } else if !self.owes_a_merge(spec) {
                self.ddl.show_first_rows(spec).await.map_err(|error| error.to_string())?;
            } else {
                self.ddl.merge(spec).await.map_err(|error| error.to_string())?;
            }
        }
        Ok(health)
    }

    /// Nobody merges after the sink has gone, so only a schedule that is closed puts the last merge off.
    fn owes_a_merge(&self, spec: &TableSpec) -> bool {
        let now_ms = now_ms();
        let due_ms = self.ddl.next_merge(spec, now_ms);
        due_ms.is_some_and(|due_ms| spec.schedule.is_none() || due_ms <= now_ms + MINUTE_MS)
    }
}

/// Checks and repairs one table until it is aborted. A finite run leaves the first check to its end.
pub async fn keep(target: Arc<Target>, spec: TableSpec, finite: bool, inbox: Sender<Inbox>) {
    let interval = target.settings.tuning.check_interval;
    let mut wait = if finite { interval } else { Duration::ZERO };
    loop {
        tokio::time::sleep(wait).await;
        let first_rows = target.ddl.show_first_rows(&spec).await;
        let mut health = target.maintain(&spec).await;
        health.problem = health.problem.or(first_rows.err().map(|error| error.to_string()));
        let longest = match health.problem {
            Some(_) if health.awaits_user => interval * CHECKS_SKIPPED_FOR_THE_USER,
            Some(_) => interval.min(RECHECK_AFTER_PROBLEM),
            None => interval,
        };
        // Hundreds of tables that started together drift apart.
        wait = longest.mul_f64(0.75 + fastrand::f64() / 4.0);
        drop(inbox.send(Inbox::CurrentState(spec.table.clone(), health)));
    }
}

/// Merges one table on its schedule until it is aborted. Ends at once unless `current = "merge"`.
pub async fn merge(target: Arc<Target>, spec: TableSpec, inbox: Sender<Inbox>) {
    while let Some(due_ms) = target.ddl.next_merge(&spec, now_ms()) {
        let wait = Duration::from_millis(u64::try_from(due_ms - now_ms()).unwrap_or(0));
        tokio::time::sleep(wait.max(PAUSE_BETWEEN_MERGES)).await;
        let mut backoff = Backoff::default();
        // It takes no turn in `tables_in_sql`: a merge can run for long, and new columns must not wait for it.
        for _ in 0..MERGE_ATTEMPTS {
            let Err(error) = target.ddl.merge(&spec).await else { break };
            drop(inbox.send(Inbox::CurrentProblem(spec.table.clone(), error.to_string())));
            if matches!(error, DdlError::UnsafeRebuild(_)) {
                break;
            }
            tokio::time::sleep(backoff.next_wait()).await;
        }
    }
}
