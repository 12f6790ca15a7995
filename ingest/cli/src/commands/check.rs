//! `snowsink check`

use anyhow::{Result, ensure};
use snowsink_ops::check::{self, Entry, Level, Report};

use crate::context::{Signals, TargetArgs};
use crate::output;
use crate::source::{SampleArgs, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    sampling: SampleArgs,
    /// Also check the Debezium connector's settings, from Kafka Connect's REST API or a JSON or .properties file.
    #[arg(long, value_name = "URL|FILE")]
    connector: Option<String>,
    /// Also test snowsink's assumptions about Snowflake, or just those named, in scratch objects that are then
    /// dropped. It runs the warehouse for some minutes.
    #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(check::probe_names()))]
    probe: Option<Vec<String>>,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let source = args.source.open_with_topics(&config)?;
    let (deployment, mut report) = (&args.target.open(&config)?, Report::new(print));
    if let Some(place) = &args.connector {
        check::connector(deployment, place, &mut report);
    }
    let checked =
        check::run(deployment, source.as_ref(), args.sampling.sample, config.topics_are_chosen, &mut report);
    if let Some(names) = &args.probe {
        let mut signals = deployment.block_on(async { Signals::new() })?;
        deployment.block_on(checked.probe(deployment, names, async || signals.next().await, &mut report))?;
    }
    let [ok, skipped, warnings, failed] =
        [Level::Ok, Level::Skip, Level::Warn, Level::Fail].map(|level| report.count(level));
    say(&format!("{ok} passed, {warnings} warning(s), {failed} failed, {skipped} skipped"));
    ensure!(failed == 0, "{failed} check(s) failed");
    Ok(())
}

fn print(entry: Entry<'_>) {
    let label = |level| match level {
        Level::Ok => "ok",
        Level::Skip => "skip",
        Level::Warn => "warn",
        Level::Fail => "FAIL",
    };
    match entry {
        Entry::Finding { level, subject, text } => say(&format!("{:<5} {subject}: {text}", label(level))),
        Entry::Fix(fix) => say(&format!("      fix: {fix}")),
    }
}

fn say(line: &str) {
    output::say(&output::printable(&line.replace('\n', " ")));
}
