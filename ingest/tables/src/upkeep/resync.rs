//! Makes a whole copy of the source replace what the changelog had before it.

use std::collections::BTreeMap;
use std::ops::Range;

use snowsink_model::Key;
use snowsink_snowflake::Rows;

use crate::converge::Settled;
use crate::doubt::ends_with_resync;
use crate::error::DdlError;
use crate::observe::Execute;
use crate::run::{Ddl, now_ms};
use crate::source::{SnapshotResync, Source};
use crate::spec::TableSpec;
use crate::sql::Marker;

/// A snapshot's last row can overtake those of other partitions, so it counts as whole once none has come for this long.
const SNAPSHOT_QUIET_MS: i64 = 60_000;

/// What a resync is about to replace. It is noted before the copy is read, so that all later changes win.
#[derive(Default)]
pub struct Resync {
    ends: Rows,
    doubts: BTreeMap<String, i64>,
    pub is_shared: bool,
}

impl Resync {
    pub fn replaces_same(&self, other: &Self) -> bool {
        self.ends.data.iter().all(|end| other.ends.data.contains(end))
    }
}

/// A copy that has been loaded as backfill rows.
#[derive(Default)]
pub struct Copied {
    pub taken_ms: i64,
    /// Whether that time is only a file's.
    pub is_time_assumed: bool,
    /// The copy has every change before this `__SOURCE_POS`. Without a key, it has no other.
    pub position: Option<i128>,
    /// The `__POPSINK_TS_MS` of its loads.
    pub loads: Range<i64>,
    pub rows: u64,
}

/// When the snapshot ended that a resync waits for.
pub(super) fn ended_snapshot(source: &Source) -> Option<i64> {
    let awaited = source.snapshot_resync.as_ref().filter(|resync| !resync.is_done)?;
    source.traits.snapshot_ended_ms.filter(|ms| Some(*ms) > awaited.after_ms)
}

fn curable_doubts(settled: &Settled) -> BTreeMap<String, i64> {
    settled.doubts.clone().into_iter().filter(|(cause, _)| ends_with_resync(cause)).collect()
}

impl<S: Execute> Ddl<S> {
    /// The source's fields, as the stream has last shown them. Empty if it has not.
    pub async fn streamed_fields(&self, spec: &TableSpec) -> Result<Vec<String>, DdlError> {
        let source = self.preview(spec).await?.1.source;
        let schema = source.schemas.last().filter(|known| known.schema.id != 0);
        Ok(schema.iter().flat_map(|known| &known.schema.fields).map(|field| field.name.clone()).collect())
    }

    /// `taken_ms` is the time of a copy that exists already. Changes nothing.
    pub async fn begin_resync(&self, spec: &TableSpec, taken_ms: Option<i64>) -> Result<Resync, DdlError> {
        let (observer, changelog, settled) =
            (self.observer(spec), spec.changelog(), self.as_configured(spec).await?);
        if settled.objects.changelog.is_none() {
            return Ok(Resync { is_shared: spec.shared, ..Resync::default() });
        }
        let model = settled.own_model(spec)?;
        let action = format!("find where the partitions of {changelog} end");
        if let Some(ms) = taken_ms
            && observer.count(action.clone(), &model.later_copies_query(ms)).await? > 0
        {
            return Err(DdlError::Conflict(format!(
                "{} has been resynced with a newer copy; take a new one",
                spec.table
            )));
        }
        Ok(Resync {
            ends: observer.run(action, &model.ends_query(taken_ms)).await?,
            doubts: curable_doubts(&settled),
            is_shared: settled.source.shared,
        })
    }

    /// Lets the copy replace what `resync` noted, at the next refresh. Until this succeeds, no row is removed.
    pub async fn finish_resync(
        &self,
        spec: &TableSpec,
        resync: Resync,
        copied: &Copied,
    ) -> Result<(), DdlError> {
        let (observer, changelog) = (self.observer(spec), spec.changelog());
        let settled = self.record(spec, |source| source.traits.resyncs = true).await?;
        settled.problem().cloned().map_or(Ok(()), Err)?;
        let (model, Copied { taken_ms, position, loads, rows, .. }) = (settled.own_model(spec)?, copied);
        let marker =
            Marker { taken_ms: *taken_ms, position: *position, loads: loads.clone(), now_ms: now_ms() };
        let action = format!("check the copy in {changelog}");
        let stored = observer.count(action.clone(), &model.copied_rows_query(loads)).await?;
        if stored != *rows {
            return Err(DdlError::Conflict(format!(
                "no row was removed: {changelog} has {stored} of the copy's {rows} rows; run it again"
            )));
        }
        if copied.is_time_assumed && model.key != Key::Hash {
            let outdated = observer.count(action, &model.outdated_keys_query(&marker)).await?;
            if outdated > 0 {
                return Err(DdlError::Conflict(format!(
                    "no row was removed: the export has {outdated} row(s) as they were before a change that is older than the file, so it \
                     was taken earlier than the file's time says; give that time with --as-of"
                )));
            }
        }
        observer.run(format!("resync {}", spec.table), &model.insert_markers(&marker, &resync.ends)).await?;
        self.record(spec, |source| source.cleared.extend(resync.doubts)).await.map(drop)
    }

    /// Makes the sink resync the table once the connector has sent a full snapshot of it.
    pub async fn await_snapshot(&self, spec: &TableSpec) -> Result<(), DdlError> {
        let settled = self.as_configured(spec).await?;
        settled.own_model(spec)?;
        let (after_ms, doubts) = (settled.source.traits.snapshot_ended_ms, curable_doubts(&settled));
        let asked_ms =
            now_ms().max(settled.source.snapshot_resync.as_ref().map_or(0, |last| last.asked_ms + 1));
        let resync = SnapshotResync { asked_ms, is_done: false, after_ms, doubts };
        self.record(spec, |source| source.snapshot_resync = Some(resync)).await.map(drop)
    }

    pub(super) async fn resync_with_snapshot(
        &self,
        spec: &TableSpec,
        is_caught_up: bool,
    ) -> Result<(), DdlError> {
        let (observer, settled) = (self.observer(spec), self.as_configured(spec).await?);
        let (Some(ended_ms), Some(asked)) =
            (ended_snapshot(&settled.source), &settled.source.snapshot_resync)
        else {
            return Ok(());
        };
        let (model, action) =
            (settled.own_model(spec)?, format!("find the snapshot in {}", spec.changelog()));
        let times = observer.run(action.clone(), &model.snapshot_query(asked.after_ms, ended_ms)).await?;
        let time = |at: usize| times.data.first()?.get(at)?.as_deref()?.parse::<i64>().ok();
        let is_whole = time(1).is_some_and(|ms| is_caught_up || ms < now_ms() - SNAPSHOT_QUIET_MS);
        let Some(taken_ms) = time(0).filter(|_| is_whole) else { return Ok(()) };
        let ends = observer.run(action, &model.ends_query(Some(taken_ms))).await?;
        let resync = Resync { ends, doubts: asked.doubts.clone(), ..Resync::default() };
        let loads = asked.asked_ms..asked.asked_ms;
        self.finish_resync(
            spec,
            resync,
            &Copied { taken_ms, is_time_assumed: false, position: None, loads, rows: 0 },
        )
        .await?;
        let done = SnapshotResync { is_done: true, doubts: BTreeMap::new(), ..asked.clone() };
        self.record(spec, |source| source.snapshot_resync = Some(done)).await?;
        tracing::info!("resynced {} with its snapshot", spec.table);
        self.refresh(spec).await
    }
}
