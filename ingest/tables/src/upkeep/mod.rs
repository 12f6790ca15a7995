//! The jobs that change a changelog after its rows have landed.

mod compact;
mod erase;
mod resync;

pub use compact::Compaction;
pub use erase::Erasure;
pub use resync::{Copied, Resync};

use std::collections::BTreeMap;

use crate::converge::Settled;
use crate::error::DdlError;
use crate::observe::Execute;
use crate::run::Ddl;
use crate::spec::TableSpec;
use crate::sql::Model;

/// What these jobs have taken out of a changelog.
pub struct Removed {
    /// Rows that landed before this time may have been compacted away.
    pub compacted_before_ms: Option<i64>,
    /// Each with the time of its erasure.
    pub erased_fields: BTreeMap<String, i64>,
}

impl<S: Execute> Ddl<S> {
    pub async fn removed(&self, spec: &TableSpec) -> Result<Removed, DdlError> {
        let source = self.preview(spec).await?.1.source;
        Ok(Removed { compacted_before_ms: source.compacted_before_ms, erased_fields: source.erased_fields })
    }

    /// Does what is due: a resync whose snapshot has come, and the daily compaction. It asks Snowflake nothing
    /// otherwise. `is_caught_up` says that the sink has committed all that there is to read. Returns whether
    /// a resync was due.
    pub async fn upkeep(&self, spec: &TableSpec, is_caught_up: bool) -> Result<bool, DdlError> {
        let source = self.remembered(spec);
        let resyncs = resync::ended_snapshot(&source).is_some();
        if resyncs {
            self.resync_with_snapshot(spec, is_caught_up).await?;
        }
        let Some(days) = spec.keep_days.filter(|days| compact::is_due(&source, *days)) else {
            return Ok(resyncs);
        };
        // One table at a time keeps the warehouse free for refreshes. The others' turn comes with their next check.
        let turn =
            if is_caught_up { Some(self.rebuilding.lock().await) } else { self.rebuilding.try_lock().ok() };
        if turn.is_some()
            && let Compaction::Deleted(rows) = self.compact(spec, days).await?
        {
            tracing::info!("compacted {}: {rows} row(s) deleted", spec.changelog());
        }
        Ok(resyncs)
    }

    /// The table as it is. Fails unless the settings are those that it was made with, since the merge rules decide
    /// which rows a job touches.
    async fn as_configured(&self, spec: &TableSpec) -> Result<Settled, DdlError> {
        let (pending, settled) = self.preview(spec).await?;
        if let Some(step) = pending.iter().find(|step| step.replaces) {
            return Err(DdlError::Conflict(format!(
                "these settings would {}; use the sink's configuration, or run the sink with this one first",
                step.action
            )));
        }
        match settled.problem() {
            Some(problem) => Err(problem.clone()),
            None => Ok(settled),
        }
    }
}

impl Settled {
    /// Fails unless some comment can tell every process what has been done to the changelog.
    fn own_model<'a>(&'a self, spec: &'a TableSpec) -> Result<Model<'a>, DdlError> {
        let name = spec.changelog();
        let refusal = match (&self.objects.changelog, spec.model(&self.objects, &self.source)) {
            (None, _) => format!("there is no changelog {name}; check the table's name"),
            (Some(changelog), _) if changelog.source().is_none() && self.derived.definition().is_none() => {
                format!(
                    "{name} was made by another program, so this needs a current-state table of snowsink's"
                )
            }
            (_, Some(model)) if !model.absent().is_empty() => {
                format!("{name} lacks {}; let its owner add that", model.absent().join(", "))
            }
            (_, None) => {
                format!("the key of {} is not known yet; set `key`, or let a row arrive", spec.table)
            }
            (_, Some(model)) => return Ok(model),
        };
        Err(DdlError::Conflict(refusal))
    }
}
