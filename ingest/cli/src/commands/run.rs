//! `snowsink run`

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use snowsink_engine::source::{Input, Topics};
use snowsink_engine::{Monitor, Sink, Snapshot, TableReport, TableState, Totals};
use snowsink_ops::Deployment;

use crate::config::{Config, Listen, Overrides};
use crate::context::{Signals, TargetArgs};
use crate::logging::{self, usage};
use crate::monitoring;
use crate::output::{self, count};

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
    let socket = monitoring::bind(args.listen.or(config.monitoring.listen), input.is_finite())?;
    sink(&*args.target.open(&config)?, &config, input, socket)
}

/// Runs the sink with a progress bar, and closes with a summary.
pub fn sink(context: &Deployment, config: &Config, input: Input, socket: Option<TcpListener>) -> Result<()> {
    let (began, finite) = (Instant::now(), input.is_finite());
    let sink = Sink::new(context.settings.clone(), context.session.clone(), input);
    if let Some(socket) = socket {
        monitoring::serve(socket, config, sink.monitor(), &context.runtime)?;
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
    let monitor = sink.monitor();
    let update = move |bar: &ProgressBar| draw(bar, &monitor);
    let snapshot = logging::with_progress(&context.runtime, finite, update, || sink.run(&context.runtime))?;
    summarise(&snapshot, began.elapsed());
    let failed = snapshot
        .tables
        .iter()
        .filter_map(|(name, table)| Some(format!("{}: {}", name.name, failure(table)?)));
    let failed: Vec<_> = failed.collect();
    ensure!(!finite || failed.is_empty(), "{} table(s) failed\n{}", failed.len(), failed.join("\n"));
    Ok(())
}

/// Why the table has stopped, or why its current-state table or its history has.
fn failure(table: &TableReport) -> Option<&str> {
    match table.state {
        TableState::Failed => Some(table.reason.as_deref().unwrap_or_default()),
        _ => table.current.as_ref().filter(|health| health.is_stopped)?.problem.as_deref(),
    }
}

fn draw(bar: &ProgressBar, monitor: &Monitor) {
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
