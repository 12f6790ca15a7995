//! Loads a copy of a source table into its changelog, beside a running sink, and then refreshes the current state.
//!
//! Each file has a channel named after its content, and each key range one named after its table. Their tokens count
//! the rows. That is all the state there is: the same copy again finds its tokens, and so does a load that was cut short.

mod job;
mod load;
mod resync;
mod table;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use snowsink_decode::Shape;
use snowsink_engine::target::Target;
use snowsink_engine::{ChannelRole, Route, TopicPartition, channel_name, now_ms};
use snowsink_tables::{Doubt, TableSpec};

use self::job::Job;
pub use self::job::Progress;
use self::load::Load;
pub use self::load::PartReport;
pub use self::resync::{Confirm, resync_with_database, resync_with_files};
pub use self::table::from_database;
use crate::deployment::Deployment;
use crate::error::{Context, Result, refuse};
use crate::export::{Export, ExportOptions};
use crate::part::Part;

/// A crashed backfill holds merges for no longer than this.
const HOLD: Duration = Duration::from_secs(600);
const RENEW_HOLD_EVERY: Duration = Duration::from_secs(120);
/// Each takes some tens of megabytes.
const MAX_FILES_AT_ONCE: usize = 4;

/// Checks all files, loads them side by side, and refreshes the current state. With `again`, files are loaded even
/// if they have been before.
pub fn from_files(
    deployment: &Deployment,
    route: &Route,
    paths: &[PathBuf],
    options: &ExportOptions,
    again: bool,
    progress: &Progress,
) -> Result<Vec<PartReport>> {
    let mut job = Job { lenient: options.lenient, again, ..Job::new(deployment, route, progress)? };
    let is_known = !job.planned.columns.is_empty();
    let (parts, _) = job.check_files(paths, options)?;
    let written = parts.iter().filter_map(|(part, _)| match part {
        Part::File(export) => export.written_ms().map(|[_, last_ms]| (part, last_ms)),
        _ => None,
    });
    if is_known && let Some((oldest, written_ms)) = written.min_by_key(|(_, ms)| *ms) {
        job.refuse_erased(oldest, written_ms)?;
    }
    let reports = job.load(&parts, now_ms())?;
    job.refresh().map(|()| reports)
}

/// A part, and the name of its channel.
type Named<'a> = (Part<'a>, String);

impl Job<'_> {
    fn channel_name(&self, fingerprint: &str, range: usize) -> String {
        let at = TopicPartition::new(fingerprint, range as i32);
        channel_name(&self.target.settings.name, &at, ChannelRole::Backfill)
    }

    /// Also gives the shape of each file that has rows.
    fn check_files(
        &mut self,
        paths: &[PathBuf],
        options: &ExportOptions,
    ) -> Result<(Vec<Named<'static>>, Vec<Arc<Shape>>)> {
        let (mut files, mut shapes) = (Vec::<Named<'_>>::new(), Vec::new());
        for path in paths {
            let export = Export::open(path, &self.planned, options)?;
            let channel = self.channel_name(&export.fingerprint()?, 0);
            if let Some((first, _)) = files.iter().find(|(_, known)| *known == channel) {
                tracing::warn!("{} is the same as {first}, and is left out", path.display());
                continue;
            }
            shapes.extend(self.check(&export)?);
            self.progress.rows.fetch_add(export.rows(), Relaxed);
            files.push((Part::File(export), channel));
        }
        Ok((files, shapes))
    }

    fn refuse_erased(&self, copy: impl Display, taken_ms: i64) -> Result<()> {
        let spec = &self.route.spec;
        if self.deployment.block_on(self.target.ddl.has_erased_since(spec, taken_ms))? {
            refuse!(
                "{copy} is older than a change of a key that has been erased from {}, and may bring that key back; \
                 take a new export",
                spec.table
            );
        }
        Ok(())
    }

    /// The first part's rows get `began_ms`, which tells them from those of the next, which get a millisecond more.
    fn load(&self, parts: &[Named<'_>], began_ms: i64) -> Result<Vec<PartReport>> {
        let (Self { deployment, target, .. }, spec) = (self, &self.route.spec);
        deployment.block_on(hold_merges(target, spec));
        let holder = deployment.runtime.spawn(keep_holding(target.clone(), spec.clone()));
        self.progress.is_loading.store(true, Relaxed);
        let reports = load_all(self, parts, began_ms);
        holder.abort();
        target.ddl.forget(spec);
        let released = deployment.block_on(target.ddl.hold_merges(spec, None));
        let reports = reports?;
        self.progress.is_refreshing.store(true, Relaxed);
        released.context(self.not_refreshed()).map(|()| reports)
    }

    fn refresh(&self) -> Result<()> {
        let (ddl, spec) = (&self.target.ddl, &self.route.spec);
        let refreshed = self.deployment.block_on(async {
            ddl.end_doubt(spec, Doubt::ExpiredBeginning, now_ms()).await?;
            ddl.refresh(spec).await
        });
        refreshed.context(self.not_refreshed())
    }

    fn not_refreshed(&self) -> String {
        format!("the rows are in {}, but the current state is not up to date", self.route.spec.changelog())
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

fn load_all(job: &Job<'_>, parts: &[Named<'_>], began_ms: i64) -> Result<Vec<PartReport>> {
    let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let last_ms = began_ms + parts.len() as i64 - 1;
    let work = || {
        let mut done = Vec::new();
        while !has_failed.load(Relaxed) {
            let at = next.fetch_add(1, Relaxed);
            let Some((part, channel)) = parts.get(at) else { break };
            let report = Load::new(job, part, channel.clone(), began_ms + at as i64, last_ms).run();
            has_failed.fetch_or(report.is_err(), Relaxed);
            done.push((at, report));
        }
        done
    };
    let workers = match parts {
        [(Part::File(_), _), ..] => {
            job.target.settings.tuning.workers.min(MAX_FILES_AT_ONCE).min(parts.len())
        }
        _ => parts.len(),
    };
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined.flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, report)| Ok(report?)).collect()
}
