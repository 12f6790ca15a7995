//! `snowsink run`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use snowsink_engine::Sink;
use snowsink_engine::source::{Input, Topics};
use snowsink_engine::{Monitor, Snapshot, TableReport, TableState, Totals};

use crate::config::Overrides;
use crate::context::{Context, Signals, TargetArgs};
use crate::listen::Listen;
use crate::logging;
use crate::monitoring::Listener;
use crate::output::{self, count};
use crate::usage::usage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    overrides: Overrides,
    /// Read a dump in the layout of `kcat -J`, plain, gzip or zstd, in place of Kafka. `-` is standard input.
    #[arg(long, value_name = "DUMP")]
    from: Option<PathBuf>,
    /// Stop when all that Kafka held at the start is committed.
    #[arg(long)]
    once: bool,
    /// Where to serve the status page and the metrics: a port on loopback, an address, or `off`.
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Listen>,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = args.target.load(&args.overrides)?;
    let input = match args.from {
        Some(dump) if dump.as_os_str() != "-" && !dump.exists() => {
            return Err(usage(format!("there is no dump {}", dump.display())));
        }
        Some(dump) => {
            if !config.topics_are_chosen {
                config.kafka.topics = Topics::default();
            }
            Input::Dump(dump)
        }
        None => {
            config
                .require_kafka()
                .map_err(|problem| usage(format!("{problem}; or read a dump with `--from`")))?;
            Input::Kafka { once: args.once }
        }
    };
    let listener = Listener::bind(&config, args.listen, input.is_finite())?;
    sink(&args.target.open(&config)?, input, listener)
}

/// Runs the sink with a progress bar, and closes with a summary.
pub fn sink(context: &Context, input: Input, listener: Option<Listener>) -> Result<()> {
    let (began, finite) = (Instant::now(), input.is_finite());
    let sink = Sink::new(context.deployment.settings.clone(), context.deployment.session.clone(), input);
    if let Some(listener) = listener {
        listener.serve(sink.monitor(), &context.runtime)?;
    }
    let stopper = sink.stopper();
    let mut signals = context.runtime.block_on(async { Signals::new() })?;
    context.runtime.spawn(async move {
        loop {
            signals.next().await;
            tracing::info!("stopping once what has been read is committed; a second signal stops at once");
            stopper();
        }
    });
    let bar = progress_bar(finite)?;
    let drawing = context.runtime.spawn(draw(bar.clone(), sink.monitor()));
    let outcome = sink.run(context.runtime.handle());
    drawing.abort();
    bar.finish_and_clear();

    let snapshot = outcome?;
    summarise(&snapshot, began.elapsed());
    let failed = snapshot.tables.iter().filter(|(_, table)| table.state == TableState::Failed);
    let failed: Vec<_> = failed
        .map(|(name, table)| format!("{}: {}", name.name, table.reason.as_deref().unwrap_or_default()))
        .collect();
    if finite && !failed.is_empty() {
        bail!("{} table(s) failed\n{}", failed.len(), failed.join("\n"));
    }
    Ok(())
}

pub fn progress_bar(finite: bool) -> Result<ProgressBar> {
    let template = if finite {
        "{elapsed_precise} [{bar:30}] {percent:>3}% {msg}"
    } else {
        "{elapsed_precise} {spinner} {msg}"
    };
    let bar = ProgressBar::new(1).with_style(ProgressStyle::with_template(template)?.progress_chars("=> "));
    Ok(if logging::is_json() { ProgressBar::hidden() } else { logging::PROGRESS.add(bar) })
}

async fn draw(bar: ProgressBar, monitor: Monitor) {
    while !bar.is_hidden() {
        let snapshot = monitor.snapshot();
        let rows = sum(&snapshot, |totals| totals.rows);
        let troubled = snapshot.tables.values().filter(|table| table.reason.is_some()).count();
        let troubled = if troubled > 0 { format!(", {troubled} in trouble") } else { String::new() };
        bar.set_length((snapshot.offsets_done + snapshot.lag).max(1));
        bar.set_position(snapshot.offsets_done);
        bar.set_message(format!(
            "{} rows, {} table(s){troubled}, lag {}",
            count(rows),
            snapshot.tables.len(),
            count(snapshot.lag)
        ));
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn sum(snapshot: &Snapshot, part: impl Fn(&Totals) -> u64) -> u64 {
    snapshot.tables.values().map(|table| part(&table.totals)).sum()
}

fn summarise(snapshot: &Snapshot, elapsed: Duration) {
    let line = |(name, table): (&snowsink_snowflake::ObjectName, &TableReport)| {
        let Totals { rows, counts, dead_letters, rejected, .. } = &table.totals;
        let numbers = [*rows, counts.rescued, *dead_letters, *rejected].map(count);
        [name.name.clone(), table.state.name().into()].into_iter().chain(numbers)
    };
    let total = format!(
        "{} rows into {} table(s) in {:.1} s, {} dead letter(s)",
        count(sum(snapshot, |totals| totals.rows)),
        snapshot.tables.len(),
        elapsed.as_secs_f64(),
        count(sum(snapshot, |totals| totals.dead_letters)),
    );
    if logging::is_json() {
        return tracing::info!(
            rows = sum(snapshot, |totals| totals.rows),
            dead_letters = sum(snapshot, |totals| totals.dead_letters),
            input_bytes = sum(snapshot, |totals| totals.input_bytes),
            wire_bytes = sum(snapshot, |totals| totals.wire_bytes),
            "{total}"
        );
    }
    let header = ["table", "state", "rows", "rescued values", "dead letters", "rejected rows"];
    if !snapshot.tables.is_empty() {
        logging::tell(&output::table(&header, snapshot.tables.iter().map(line)));
    }
    logging::tell(&total);
}
