//! `snowsink backfill` and `resync`

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use snowsink_engine::Route;
use snowsink_ops::backfill::{self, PartReport, Progress};
use snowsink_ops::{DatabaseOptions, DatabaseUrl, Deployment, ExportOptions};

use crate::confirm::Confirmation;
use crate::context::TargetArgs;
use crate::logging::{self, usage};
use crate::output::{self, count};
use crate::source::require_exports;

const URL_VARIABLE: &str = "SNOWSINK_SOURCE";
/// How often progress is logged where no bar can be drawn.
const LOG_EVERY: Duration = Duration::from_secs(10);

// The table, and the copy of its source.
#[derive(clap::Args)]
#[group(skip)]
pub struct CopyArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(long, value_name = "TABLE")]
    table: String,
    /// Read the table from this PostgreSQL, MySQL or MariaDB database. Without a value, from that in $SNOWSINK_SOURCE.
    #[arg(long, value_name = "URL", group = "copy")]
    source: Option<Option<String>>,
    /// Parquet or CSV, which may be compressed with gzip or zstd. `-` is standard input.
    #[arg(value_name = "FILE", group = "copy")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    export: ExportOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("copy").required(true)))]
pub struct Args {
    /// Load the rows even if they have been loaded before.
    #[arg(long)]
    again: bool,
    /// Accepted for scripts. A backfill does not ask.
    #[arg(long, short, hide = true)]
    yes: bool,
    #[command(flatten)]
    copy: CopyArgs,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("copy").required(true)))]
pub struct ResyncArgs {
    /// Take the connector's next full snapshot of the table as the copy. The sink does the rest when it has come.
    #[arg(long, group = "copy")]
    next_snapshot: bool,
    /// When the export was begun, such as 2026-03-01T09:30:00Z. Without this, the time of its oldest file.
    #[arg(long, value_name = "TIME", conflicts_with_all = ["source", "next_snapshot"])]
    as_of: Option<jiff::Timestamp>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    copy: CopyArgs,
}

impl CopyArgs {
    /// Checks the files or the URL before anything is connected to.
    fn url(&self) -> Result<Option<DatabaseUrl>> {
        if self.files.iter().any(|file| file.to_string_lossy().contains("://")) {
            return Err(usage("a database's URL goes after --source"));
        }
        require_exports(&self.files)?;
        let Some(typed) = &self.source else { return Ok(None) };
        let text = typed.clone().or(std::env::var(URL_VARIABLE).ok()).filter(|text| !text.trim().is_empty());
        Ok(Some(DatabaseUrl::parse(
            &text.ok_or_else(|| usage(format!("give --source a URL, or set {URL_VARIABLE}")))?,
        )?))
    }
}

pub fn run(Args { again, copy, .. }: Args) -> Result<()> {
    let url = copy.url()?;
    load(&copy, "Some rows are loaded. The same command goes on after them", |context, route, progress| {
        match &url {
            Some(url) => backfill::from_database(context, route, (url, &copy.database), again, progress),
            None => backfill::from_files(context, route, &copy.files, &copy.export, again, progress),
        }
    })
}

pub fn resync(ResyncArgs { next_snapshot, as_of, confirmation, copy }: ResyncArgs) -> Result<()> {
    let (url, confirm) = (copy.url()?, &|plan: &str| confirmation.ask(plan));
    if next_snapshot {
        let context = copy.target.context()?;
        let spec = context.route_to(&copy.table)?.spec;
        context.require_changelog(&spec)?;
        confirm(&format!(
            "This makes {} equal its next full snapshot, and removes all other rows.",
            spec.table
        ))?;
        context.block_on(context.ddl.await_snapshot(&spec))?;
        logging::tell(
            "Now have Debezium take a blocking snapshot of the whole table. An incremental one does not count.",
        );
        return Ok(());
    }
    load(&copy, "Run the same command again", |context, route, progress| match &url {
        Some(url) => backfill::resync_with_database(context, route, (url, &copy.database), progress, confirm),
        None => {
            backfill::resync_with_files(context, route, (&copy.files, &copy.export), as_of, progress, confirm)
        }
    })?;
    logging::tell(&format!("{} is resynced", copy.table));
    Ok(())
}

/// Shows the progress of `work`, and then its reports. `if_partial` follows an error in the middle.
fn load(
    args: &CopyArgs,
    if_partial: &str,
    work: impl FnOnce(&Deployment, &Route, &Progress) -> Result<Vec<PartReport>, snowsink_ops::Error>,
) -> Result<()> {
    let (context, began) = (args.target.context()?, Instant::now());
    context.sign_in()?;
    let (route, progress) = (context.route_to(&args.table)?, Arc::<Progress>::default());
    let work = || work(&context, &route, &progress);
    let reports = logging::with_progress(&context.runtime, true, updater(progress.clone()), work).map_err(
        |problem| {
            let is_partial = progress.rows_done.load(Relaxed) > 0 && !progress.is_refreshing.load(Relaxed);
            if is_partial { anyhow!("{problem}\n{if_partial}") } else { anyhow!("{problem}") }
        },
    )?;

    let changelog = route.spec.changelog();
    if !logging::is_json() {
        logging::tell(&table(&reports));
    }
    let sum = |part: fn(&PartReport) -> u64| reports.iter().map(part).sum::<u64>();
    let earlier = match sum(|report| report.earlier) {
        0 => String::new(),
        rows => format!("; {} had been loaded before", count(rows)),
    };
    let (loaded, seconds) = (count(sum(|report| report.loaded)), began.elapsed().as_secs_f64());
    logging::tell(&format!("{loaded} rows into {} in {seconds:.1} s{earlier}", changelog.name));
    if let Some(report) = reports.iter().find(|report| report.rejected > 0) {
        bail!(
            "Snowflake rejected {} row(s), the last because: {}. They are in ERROR_TABLE({changelog}), if the table has ERROR_LOGGING; once the cause \
             is gone, load it with --again",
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
            (false, _) => "checking the copy".into(),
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

fn table(reports: &[PartReport]) -> String {
    let line = |report: &PartReport| {
        let PartReport { rows, earlier, loaded, filtered, skipped, rescued, rejected, .. } = *report;
        let numbers = [rows, earlier, loaded, filtered, skipped, rescued, rejected].map(count);
        [report.name.clone()].into_iter().chain(numbers)
    };
    let header =
        ["from", "rows", "loaded before", "loaded", "filtered", "skipped", "rescued values", "rejected"];
    output::table(&header, reports.iter().map(line))
}
