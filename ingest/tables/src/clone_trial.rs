//! Tries out on scratch objects that a table made from its clone misses no change. No source shows the sequence.

use snowsink_snowflake::ObjectName;

use crate::error::DdlError;
use crate::observe::{Execute, Observer};
use crate::queries::probes::{self, DynamicTable};

impl<S: Execute> Observer<'_, S> {
    /// A refused statement means no.
    pub async fn clone_misses_nothing(&self) -> Result<bool, DdlError> {
        let prefix = format!("SNOWSINK_SELF_TEST_{:X}", uuid::Uuid::new_v4().as_u128() >> 80);
        let [table, source, clone] =
            ["DYNAMIC", "SOURCE", "CLONE"].map(|part| self.spec.table.sibling(format!("{prefix}_{part}")));
        let dynamic =
            DynamicTable { table, source, warehouse: self.spec.warehouse.clone().unwrap_or_default() };
        let outcome = self.try_clone(&dynamic, &clone).await;
        for (kind, name) in [("DYNAMIC TABLE", &dynamic.table), ("TABLE", &dynamic.source), ("TABLE", &clone)]
        {
            if let Err(error) = self.run(format!("drop {name}"), &probes::drop(kind, name)).await {
                tracing::warn!("{error}");
            }
        }
        match outcome {
            Err(error) if error.is_refusal() => Ok(false),
            outcome => outcome,
        }
    }

    /// The second row comes between the last refresh and the new definition.
    async fn try_clone(&self, dynamic: &DynamicTable, clone: &ObjectName) -> Result<bool, DdlError> {
        let DynamicTable { table, source, .. } = dynamic;
        let run = |sql: String| async move { self.run("try out a backfill from a clone".into(), &sql).await };
        let (create_source, first_row) = (probes::create_tracked_table(source), probes::insert(source, 1));
        for sql in [create_source, first_row, dynamic.create(), dynamic.refresh(), dynamic.suspend()] {
            run(sql).await?;
        }
        let shown = run(probes::show("DYNAMIC TABLES", table)).await?;
        let Some(refreshed_ms) = shown.iter().find_map(|row| row.timestamp_ms("data_timestamp")) else {
            return Ok(false);
        };
        for sql in [
            probes::insert(source, 2),
            probes::create_clone(clone, table),
            probes::add_column(clone),
            dynamic.replace_from(clone, refreshed_ms),
            dynamic.refresh(),
        ] {
            run(sql).await?;
        }
        Ok(run(probes::select("ID", table)).await?.data.len() == 2)
    }
}
