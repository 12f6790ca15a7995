//! Puts a partitioned table in doubt when its changes arrive under its partitions' names.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};
use snowsink_snowflake::{ObjectName, SqlClient};
use snowsink_tables::queries::partitions::{self, Lookalike};
use snowsink_tables::{CurrentMode, Ddl, Doubt, TableSpec};

use crate::fault::Fault;

/// What the last look at a table found, so that the warehouse is woken only by news.
#[derive(Clone)]
enum Seen {
    /// It gets changes under its own name.
    Changes,
    Lookalikes(Vec<Lookalike>),
}

#[derive(Default)]
pub struct PartitionWatch(Mutex<HashMap<ObjectName, Seen>>);

impl PartitionWatch {
    fn seen(&self) -> MutexGuard<'_, HashMap<ObjectName, Seen>> {
        self.0.lock()
    }

    /// A look that fails is made again at the next check.
    pub async fn look(&self, sql: &SqlClient, ddl: &Ddl, spec: &TableSpec) {
        let before = match self.seen().get(&spec.table).cloned() {
            _ if spec.mode() == CurrentMode::None || spec.shared => return,
            Some(Seen::Changes) => return,
            Some(Seen::Lookalikes(before)) => before,
            None => Vec::new(),
        };
        match look_for_news(sql, ddl, spec, &before).await {
            Ok(seen) => drop(self.seen().insert(spec.table.clone(), seen)),
            Err(fault) => tracing::warn!(table = spec.table.name, "cannot look for its partitions: {fault}"),
        }
    }
}

async fn look_for_news(
    sql: &SqlClient,
    ddl: &Ddl,
    spec: &TableSpec,
    before: &[Lookalike],
) -> Result<Seen, Fault> {
    let lookalikes = partitions::lookalikes(sql, spec).await?;
    let grown: Vec<_> = lookalikes.iter().filter(|it| !before.contains(it)).collect();
    if grown.is_empty() {
        return Ok(Seen::Lookalikes(lookalikes));
    }
    if ddl.doubt_since(spec, Doubt::Partitions).await?.is_some() {
        // So that clearing the doubt covers every change until now.
        ddl.raise_doubt(spec, Doubt::Partitions).await?;
    } else if partitions::has_changes(sql, spec).await? {
        return Ok(Seen::Changes);
    } else {
        for lookalike in grown {
            let Some(changed_ms) = lookalike.change_missed_by(sql, spec).await? else { continue };
            if ddl.note_doubt(spec, Doubt::Partitions, changed_ms).await? {
                ddl.raise_doubt(spec, Doubt::Partitions).await?;
                tracing::warn!(table = spec.table.name, "{} seems to have its changes", lookalike.changelog);
                break;
            }
        }
    }
    Ok(Seen::Lookalikes(lookalikes))
}
