//! Checks all files, loads them side by side, and refreshes the current state.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use snowsink_engine::now_ms;
use snowsink_engine::target::Target;
use snowsink_tables::TableSpec;
use tokio::runtime::Handle;

use super::job::{Backfill, FileReport, Job};
use super::load::Load;
use crate::error::{Context, Result, refuse};
use crate::export::{self, Export};

/// A crashed backfill holds merges for no longer than this.
const HOLD: Duration = Duration::from_secs(600);
const RENEW_HOLD_EVERY: Duration = Duration::from_secs(120);
/// Each takes some tens of megabytes.
const MAX_FILES_AT_ONCE: usize = 4;

impl Backfill {
    /// Blocks, so it must not be called from within `runtime`.
    pub fn run(&self, runtime: &Handle, paths: &[PathBuf]) -> Result<Vec<FileReport>> {
        let (ddl, spec) = (&self.target.ddl, &self.route.spec);
        if let Some(refusal) = &self.route.refusal {
            refuse!("{refusal}");
        }
        let planned = runtime.block_on(export::destination(ddl, &self.route))?;
        let mut job = Job {
            backfill: self,
            runtime,
            planned,
            warned: Mutex::default(),
            has_failed: AtomicBool::new(false),
        };
        let mut files: Vec<(Export, String)> = Vec::new();
        for path in paths {
            let export = Export::open(path, &job.planned, &self.options)?;
            let fingerprint = export.fingerprint()?;
            if let Some((first, _)) = files.iter().find(|(_, known)| *known == fingerprint) {
                tracing::warn!("{} is the same as {}, and is left out", path.display(), first.name.display());
                continue;
            }
            job.check(&export)?;
            self.progress.rows.fetch_add(export.rows(), Relaxed);
            files.push((export, fingerprint));
        }

        runtime.block_on(hold_merges(&self.target, spec));
        let holder = runtime.spawn(keep_holding(self.target.clone(), spec.clone()));
        self.progress.is_loading.store(true, Relaxed);
        let reports = job.load_all(&files);
        holder.abort();
        ddl.forget(spec);
        let released = runtime.block_on(ddl.hold_merges(spec, None));
        let reports = reports?;

        self.progress.is_refreshing.store(true, Relaxed);
        let refreshed = released.and_then(|()| runtime.block_on(ddl.refresh(spec)));
        refreshed.context(format!(
            "the rows are in {}, but the current state is not up to date",
            spec.changelog()
        ))?;
        Ok(reports)
    }
}

/// Each merge of backfilled rows reads their keys' history, so one at the end is cheapest. Failing to hold the
/// others is no reason to stop.
async fn hold_merges(target: &Target, spec: &TableSpec) {
    let until_ms = now_ms() + HOLD.as_millis() as i64;
    if let Err(error) = target.ddl.hold_merges(spec, Some(until_ms)).await {
        tracing::warn!("cannot hold the merges of {}: {error}", spec.table);
    }
}

async fn keep_holding(target: Arc<Target>, spec: TableSpec) {
    loop {
        tokio::time::sleep(RENEW_HOLD_EVERY).await;
        hold_merges(&target, &spec).await;
    }
}

impl Job<'_> {
    fn load_all(&self, files: &[(Export, String)]) -> Result<Vec<FileReport>> {
        let (next, began_ms) = (AtomicUsize::new(0), now_ms());
        let work = || {
            let mut done = Vec::new();
            while !self.has_failed.load(Relaxed) {
                let at = next.fetch_add(1, Relaxed);
                let Some((export, fingerprint)) = files.get(at) else { break };
                // The time also tells one file's rows from another's.
                let report = Load::new(self, export, fingerprint, began_ms + at as i64).run();
                self.has_failed.fetch_or(report.is_err(), Relaxed);
                done.push((at, report));
            }
            done
        };
        let workers = self.backfill.target.settings.tuning.workers.min(MAX_FILES_AT_ONCE).min(files.len());
        let mut done: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined.flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        done.sort_by_key(|(at, _)| *at);
        done.into_iter().map(|(_, report)| Ok(report?)).collect()
    }
}
