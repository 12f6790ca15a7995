//! `snowsink backfill`

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use indicatif::ProgressBar;
use snowsink_ops::backfill::{Backfill, FileReport, Progress};

use super::named;
use super::run::progress_bar;
use crate::config::Overrides;
use crate::context::TargetArgs;
use crate::export::ExportArgs;
use crate::logging;
use crate::output::{self, count};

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
    export: ExportArgs,
}

pub fn run(args: Args) -> Result<()> {
    let options = args.export.options(&args.files)?;
    let config = args.target.load(&Overrides::default())?;
    let (context, began) = (args.target.open(&config)?, Instant::now());
    let target = Arc::new(context.deployment.target()?);
    let route = named::route(&config.routing, &context.deployment, &args.table)?;
    let backfill = Backfill { target, route, options, again: args.again, progress: Arc::default() };

    let bar = progress_bar(true)?;
    let drawing = context.runtime.spawn(draw(bar.clone(), backfill.progress.clone()));
    let outcome = backfill.run(context.runtime.handle(), &args.files);
    drawing.abort();
    bar.finish_and_clear();
    let Progress { rows_done, is_refreshing, .. } = &*backfill.progress;
    let reports =
        outcome.map_err(|problem| match rows_done.load(Relaxed) > 0 && !is_refreshing.load(Relaxed) {
            true => {
                Error::msg(format!("{problem}\nSome rows are loaded. The same command goes on after them"))
            }
            false => Error::msg(problem),
        })?;

    let changelog = backfill.route.spec.changelog();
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

async fn draw(bar: ProgressBar, progress: Arc<Progress>) {
    let mut logged = Instant::now();
    loop {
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
        tokio::time::sleep(Duration::from_millis(200)).await;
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
