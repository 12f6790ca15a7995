//! `snowsink backfill`

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use snowsink_ops::ExportOptions;
use snowsink_ops::backfill::{self, FileReport, Progress};

use crate::context::TargetArgs;
use crate::logging;
use crate::output::{self, count};
use crate::source::require_exports;

/// How often progress is logged where no bar can be drawn.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(long, value_name = "TABLE")]
    table: String,
    /// Load the files even if they have been loaded before.
    #[arg(long)]
    again: bool,
    /// Parquet or CSV, which may be compressed with gzip or zstd. `-` is standard input.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    export: ExportOptions,
}

pub fn run(args: Args) -> Result<()> {
    require_exports(&args.files)?;
    let (context, began) = (args.target.context()?, Instant::now());
    context.sign_in()?;
    let (route, progress) = (context.route_to(&args.table)?, Arc::<Progress>::default());
    let load = || backfill::run(&context, &route, &args.files, &args.export, args.again, &progress);
    let reports = logging::with_progress(&context.runtime, true, updater(progress.clone()), load).map_err(
        |problem| {
            let is_partial = progress.rows_done.load(Relaxed) > 0 && !progress.is_refreshing.load(Relaxed);
            let hint =
                if is_partial { "\nSome rows are loaded. The same command goes on after them" } else { "" };
            anyhow!("{problem}{hint}")
        },
    )?;

    let changelog = route.spec.changelog();
    if !logging::is_json() {
        logging::tell(&table(&reports));
    }
    let sum = |part: fn(&FileReport) -> u64| reports.iter().map(part).sum::<u64>();
    let earlier = match sum(|report| report.earlier) {
        0 => String::new(),
        rows => format!("; {} had been loaded before", count(rows)),
    };
    let (loaded, seconds) = (count(sum(|report| report.loaded)), began.elapsed().as_secs_f64());
    logging::tell(&format!("{loaded} rows into {} in {seconds:.1} s{earlier}", changelog.name));
    if let Some(report) = reports.iter().find(|report| report.rejected > 0) {
        bail!(
            "Snowflake rejected {} row(s), the last because: {}. They are in ERROR_TABLE({changelog}), if the table has ERROR_LOGGING; once the cause \
             is gone, load the file with --again",
            count(sum(|report| report.rejected)),
            report.rejection.as_deref().unwrap_or("(no reason given)"),
        );
    }
    Ok(())
}

fn updater(progress: Arc<Progress>) -> impl FnMut(&ProgressBar) {
    let mut logged = Instant::now();
    move |bar| {
        let (done, rows) = (progress.rows_done.load(Relaxed), progress.rows.load(Relaxed));
        let message = match (progress.is_loading.load(Relaxed), progress.is_refreshing.load(Relaxed)) {
            (false, _) => "checking the files".into(),
            (_, false) => format!("{} of {} rows", count(done), count(rows)),
            (_, true) => "refreshing the current state".into(),
        };
        if bar.is_hidden() && logged.elapsed() >= LOG_EVERY {
            logged = Instant::now();
            tracing::info!("{message}");
        }
        bar.set_length(rows.max(1));
        bar.set_position(done);
        bar.set_message(message);
    }
}

fn table(reports: &[FileReport]) -> String {
    let line = |report: &FileReport| {
        let FileReport { rows, earlier, loaded, filtered, skipped, rescued, rejected, .. } = *report;
        let numbers = [rows, earlier, loaded, filtered, skipped, rescued, rejected].map(count);
        [report.name.display().to_string()].into_iter().chain(numbers)
    };
    let header =
        ["file", "rows", "loaded before", "loaded", "filtered", "skipped", "rescued values", "rejected"];
    output::table(&header, reports.iter().map(line))
}
