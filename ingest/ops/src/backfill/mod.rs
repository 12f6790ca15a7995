//! Loads exports into a changelog, beside a running sink, and then refreshes the current state.
//!
//! Each file has a channel named after its content, whose token counts its rows. That is all the state
//! there is: the same file again finds its token, and so does a load that was cut short.

mod load;
mod stages;
mod witness;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use snowsink_decode::export::{Destination, ExportOptions};
use snowsink_decode::{Column, Key};
use snowsink_tables::{Keyless, TableSpec};
use tokio::runtime::Handle;

use self::load::Load;
use crate::export::{self, Export};
use snowsink_engine::now_ms;
use snowsink_engine::settings::Route;
use snowsink_engine::target::Target;

/// A crashed backfill holds merges for no longer than this.
const HOLD: Duration = Duration::from_secs(600);
const RENEW_HOLD_EVERY: Duration = Duration::from_secs(120);
/// Each takes some tens of megabytes.
const MAX_FILES_AT_ONCE: usize = 4;

pub struct Backfill {
    pub target: Arc<Target>,
    pub route: Route,
    pub options: ExportOptions,
    /// Load files even if they have been loaded before.
    pub again: bool,
    pub progress: Arc<Progress>,
}

#[derive(Default)]
pub struct Progress {
    /// The rows of the files checked so far.
    pub rows: AtomicU64,
    pub rows_done: AtomicU64,
    pub is_loading: AtomicBool,
    pub is_refreshing: AtomicBool,
}

#[derive(Debug, Clone, Default)]
pub struct FileReport {
    pub name: PathBuf,
    pub rows: u64,
    /// Rows that an earlier run had dealt with.
    pub earlier: u64,
    pub loaded: u64,
    pub filtered: u64,
    pub skipped: u64,
    pub rescued: u64,
    /// Rows that Snowflake did not store, and what it said of the last.
    pub rejected: u64,
    pub rejection: Option<String>,
}

/// What the files of one backfill share.
struct Shared<'a> {
    backfill: &'a Backfill,
    runtime: &'a Handle,
    /// The table, with the columns that the files add.
    planned: Destination,
    warned: Mutex<HashSet<String>>,
    has_failed: AtomicBool,
}

impl Backfill {
    /// Blocks, so it must not be called from within `runtime`.
    pub fn run(&self, runtime: &Handle, paths: &[PathBuf]) -> Result<Vec<FileReport>, String> {
        let (ddl, spec) = (&self.target.ddl, &self.route.spec);
        if let Some(refusal) = &self.route.refusal {
            return Err(refusal.clone());
        }
        let planned =
            runtime.block_on(export::destination(ddl, &self.route)).map_err(|error| error.to_string())?;
        let mut shared = Shared {
            backfill: self,
            runtime,
            planned,
            warned: Mutex::default(),
            has_failed: AtomicBool::new(false),
        };
        let mut files: Vec<(Export, String)> = Vec::new();
        for path in paths {
            let export = Export::open(path, &shared.planned, &self.options)?;
            let fingerprint = export.fingerprint()?;
            if let Some((first, _)) = files.iter().find(|(_, known)| *known == fingerprint) {
                tracing::warn!("{} is the same as {}, and is left out", path.display(), first.name.display());
                continue;
            }
            shared.check(&export)?;
            self.progress.rows.fetch_add(export.rows(), Relaxed);
            files.push((export, fingerprint));
        }

        runtime.block_on(hold_merges(&self.target, spec));
        let holder = runtime.spawn(keep_holding(self.target.clone(), spec.clone()));
        self.progress.is_loading.store(true, Relaxed);
        let reports = shared.load_all(&files);
        holder.abort();
        ddl.forget(spec);
        let released = runtime.block_on(ddl.hold_merges(spec, None));
        let reports = reports?;

        self.progress.is_refreshing.store(true, Relaxed);
        released.and_then(|()| runtime.block_on(ddl.refresh(spec))).map_err(|error| {
            format!("the rows are in {}, but the current state is not up to date: {error}", spec.changelog())
        })?;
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

impl Shared<'_> {
    fn warn(&self, export: &Export, warning: &str) {
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.into()) {
            tracing::warn!("{}", export.error(warning));
        }
    }

    /// Finds the file's columns. Text is read to its end, since a corrected file would be a new one.
    fn check(&mut self, export: &Export) -> Result<(), String> {
        let Backfill { options, route, target, .. } = self.backfill;
        export.warnings().iter().for_each(|warning| self.warn(export, warning));
        let (mut batches, mut shape) = (export.read(0, &self.planned)?, None);
        while let Some(next) = batches.next(target.settings.tuning.batch_bytes)? {
            shape = (next.batch.rows.num_rows() > 0).then_some(next.batch.shape).or(shape);
            if shape.is_some() && (options.lenient || !export.is_text()) {
                break;
            }
        }
        let Some(shape) = shape else {
            self.warn(export, "there is no row to load");
            return Ok(());
        };

        let known = &self.planned.columns;
        let is_new = |column: &&Column| known.iter().all(|other| other.name != column.name);
        let new: Vec<Column> = shape.columns.iter().filter(is_new).cloned().collect();
        if !new.is_empty() && (export.is_text() || !known.is_empty()) {
            let names: Vec<_> = new.iter().map(|column| format!("{} {}", column.name, column.ty)).collect();
            let basis = match export.is_text() {
                true => ". A type that is not declared under `columns` is taken from the values",
                false => "",
            };
            self.warn(export, &format!("the table gains {}{basis}", names.join(", ")));
        }
        let is_lacking =
            |name: &&str| !name.starts_with("__") && shape.columns.iter().all(|it| it.field().0 != *name);
        let mut lacking: Vec<_> = known.iter().map(|column| column.field().0).filter(is_lacking).collect();
        lacking.dedup();
        if !lacking.is_empty() {
            let keyless =
                if shape.key == Key::Hash { ", so that later changes may not match them" } else { "" };
            self.warn(
                export,
                &format!("there is no {}, which stays null in these rows{keyless}", lacking.join(", ")),
            );
        }
        if shape.key == Key::Hash && route.spec.keyless != Keyless::Collapse && !known.is_empty() {
            self.warn(export, "without a key, a row that is the same as one that the stream has brought is taken for that one");
        }
        self.planned.columns.extend(new);
        Ok(())
    }

    fn load_all(&self, files: &[(Export, String)]) -> Result<Vec<FileReport>, String> {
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
        done.into_iter().map(|(_, report)| report).collect()
    }
}
