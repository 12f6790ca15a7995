//! Loads exports into a changelog, beside a running sink, and then refreshes the current state.
//!
//! Each file has a channel named after its content, whose token counts its rows. That is all the state
//! there is: the same file again finds its token, and so does a load that was cut short.

mod job;
mod load;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use snowsink_engine::target::Target;
use snowsink_engine::{Route, now_ms};
use snowsink_tables::{Doubt, TableSpec};

use self::job::Job;
pub use self::job::Progress;
pub use self::load::FileReport;
use self::load::Load;
use crate::deployment::Deployment;
use crate::error::{Context, Result, refuse};
use crate::export::{self, Export, ExportOptions};

/// A crashed backfill holds merges for no longer than this.
const HOLD: Duration = Duration::from_secs(600);
const RENEW_HOLD_EVERY: Duration = Duration::from_secs(120);
/// Each takes some tens of megabytes.
const MAX_FILES_AT_ONCE: usize = 4;

/// Checks all files, loads them side by side, and refreshes the current state. With `again`, files are loaded even
/// if they have been before.
pub fn run(
    deployment: &Deployment,
    route: &Route,
    paths: &[PathBuf],
    options: &ExportOptions,
    again: bool,
    progress: &Progress,
) -> Result<Vec<FileReport>> {
    let target = &Arc::new(deployment.target()?);
    let (ddl, spec, lenient) = (&target.ddl, &route.spec, options.lenient);
    if let Some(refusal) = &route.refusal {
        refuse!("{refusal}");
    }
    let (planned, warned) = (deployment.block_on(export::destination(ddl, route))?, Mutex::default());
    let mut job = Job { deployment, target, route, lenient, again, progress, planned, warned };
    let mut files: Vec<(Export, String)> = Vec::new();
    for path in paths {
        let export = Export::open(path, &job.planned, options)?;
        let fingerprint = export.fingerprint()?;
        if let Some((first, _)) = files.iter().find(|(_, known)| *known == fingerprint) {
            tracing::warn!("{} is the same as {}, and is left out", path.display(), first.name.display());
            continue;
        }
        job.check(&export)?;
        progress.rows.fetch_add(export.rows(), Relaxed);
        files.push((export, fingerprint));
    }

    deployment.block_on(hold_merges(target, spec));
    let holder = deployment.runtime.spawn(keep_holding(target.clone(), spec.clone()));
    progress.is_loading.store(true, Relaxed);
    let reports = load_all(&job, &files);
    holder.abort();
    ddl.forget(spec);
    let released = deployment.block_on(ddl.hold_merges(spec, None));
    let reports = reports?;

    progress.is_refreshing.store(true, Relaxed);
    let refreshed = deployment.block_on(async {
        released?;
        ddl.end_doubt(spec, Doubt::ExpiredBeginning, now_ms()).await?;
        ddl.refresh(spec).await
    });
    refreshed
        .context(format!("the rows are in {}, but the current state is not up to date", spec.changelog()))?;
    Ok(reports)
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

fn load_all(job: &Job<'_>, files: &[(Export, String)]) -> Result<Vec<FileReport>> {
    let (next, has_failed, began_ms) = (AtomicUsize::new(0), AtomicBool::new(false), now_ms());
    let work = || {
        let mut done = Vec::new();
        while !has_failed.load(Relaxed) {
            let at = next.fetch_add(1, Relaxed);
            let Some((export, fingerprint)) = files.get(at) else { break };
            // The time also tells one file's rows from another's.
            let report = Load::new(job, export, fingerprint, began_ms + at as i64).run();
            has_failed.fetch_or(report.is_err(), Relaxed);
            done.push((at, report));
        }
        done
    };
    let workers = job.target.settings.tuning.workers.min(MAX_FILES_AT_ONCE).min(files.len());
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined.flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, report)| Ok(report?)).collect()
}
