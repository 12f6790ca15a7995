//! The record of refreshes and task runs.

use std::collections::BTreeMap;

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Account;
use super::catalog::{Name, Object, Space};
use super::clock::{DAY_MS, last_stamp_of};
use crate::sql_error::{Result, SqlError};
use crate::value::stored::from_json;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Run {
    pub object: Name,
    pub object_id: i64,
    pub is_task: bool,
    pub query_id: String,
    pub started_ms: i64,
    pub ended_ms: i64,
    pub trigger: String,
    /// `NO_DATA`, `INCREMENTAL` or `FULL` for a refresh; `SKIPPED` for a task whose condition was false.
    pub action: String,
    pub error: Option<SqlError>,
    /// The rows that `CHANGES` gave, and those of each CTE by its name.
    pub changes_read: u64,
    pub cte_rows: BTreeMap<String, u64>,
    pub inserted: usize,
    pub deleted: usize,
}

impl Run {
    pub fn start(object: &Object, trigger: &str, started_ms: i64) -> Run {
        Run {
            object: object.name.clone(),
            object_id: object.id,
            is_task: object.space() == Space::Task,
            query_id: uuid::Uuid::new_v4().to_string(),
            trigger: trigger.into(),
            started_ms,
            ..Run::default()
        }
    }
}

impl Account {
    pub fn record(&self, run: &mut Run) -> Result<()> {
        run.ended_ms = self.clock.now_ms();
        self.db.execute("DELETE FROM runs WHERE id < ?", [last_stamp_of(run.ended_ms - 7 * DAY_MS)])?;
        self.db.execute(
            "INSERT INTO runs VALUES (?, ?)",
            params![self.clock.stamp(), serde_json::to_string(run)?],
        )?;
        Ok(())
    }

    /// Newest first, and only of objects that still exist and that the role can see. `name` has no schema.
    pub fn runs(
        &self,
        role: &str,
        name: Option<&str>,
        since_ms: i64,
        limit: usize,
        wanted: impl Fn(&Run) -> bool,
    ) -> Result<Vec<Run>> {
        let named = if name.is_some() { "json ->> '$.object[#-1]' = ?" } else { "? IS NULL" };
        let sql = format!("SELECT json FROM runs WHERE {named} AND id > ? ORDER BY id DESC");
        let mut select = self.db.prepare_cached(&sql)?;
        let is_visible = |run: &Run| {
            let space = if run.is_task { Space::Task } else { Space::Relation };
            self.find(role, space, &run.object).is_ok_and(|object| object.id == run.object_id)
        };
        let runs = select.query_and_then((name, last_stamp_of(since_ms - 1)), from_json::<Run>)?;
        runs.filter(|run| run.as_ref().map_or(true, |run| wanted(run) && is_visible(run)))
            .take(limit)
            .collect()
    }
}
