//! Deletes the old changelog rows that nothing needs.

use snowsink_model::Key;

use crate::error::DdlError;
use crate::observe::Execute;
use crate::run::{Ddl, now_ms};
use crate::source::Source;
use crate::spec::TableSpec;

const DAY_MS: i64 = 86_400_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compaction {
    Deleted(u64),
    /// The history is made from every change, so none can go.
    HasHistory,
}

pub(super) fn is_due(source: &Source, keep_days: u32) -> bool {
    let due_ms = now_ms() - (i64::from(keep_days) + 1) * DAY_MS;
    source.key != Key::Unknown && source.compacted_before_ms.is_none_or(|ms| ms < due_ms)
}

impl<S: Execute> Ddl<S> {
    pub async fn compact(&self, spec: &TableSpec, keep_days: u32) -> Result<Compaction, DdlError> {
        let (observer, changelog) = (self.observer(spec), spec.changelog());
        let history = observer.derived(true).await?.history;
        if spec.history || history.is_some_and(|history| history.owner.definition().is_some()) {
            return Ok(Compaction::HasHistory);
        }
        self.as_configured(spec).await?.own_model(spec)?;
        let before_ms = now_ms() - i64::from(keep_days) * DAY_MS;
        // Each row of `T` must keep the change that made it.
        self.refresh(spec).await?;
        // First, so that `verify` knows of it whatever fails later, and so that a failure is not repeated before a day.
        let settled = self.record(spec, |source| source.compacted_before_ms = Some(before_ms)).await?;
        let model = settled.own_model(spec)?;
        if let Some(trial) = model.compaction_trial(before_ms) {
            let changed = observer.count(format!("try the compaction of {changelog}"), &trial).await?;
            if changed > 0 {
                return Err(DdlError::Conflict(format!(
                    "nothing was deleted from {changelog}, as a rebuild would then give {changed} different row(s); \
                     run `snowsink resync`, which makes the older changes needless"
                )));
            }
        }
        observer
            .count(format!("compact {changelog}"), &model.compaction(before_ms))
            .await
            .map(Compaction::Deleted)
    }
}
