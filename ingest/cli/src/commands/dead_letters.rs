//! `snowsink dead-letters`

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use snowsink_engine::Router;
use snowsink_engine::source::Topics;
use snowsink_ops::dead_letters::{self, Letter, Outcome};

use crate::config::Config;
use crate::logging;
use crate::output::listing;
use crate::source::Common;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the records that could not become rows. This is the default.
    List(List),
    /// Decode them again, send those that make rows now, and refresh their current-state tables.
    Replay(Common),
}

#[derive(clap::Args)]
struct List {
    #[command(flatten)]
    common: Common,
    /// Also list those whose rows are in the changelog by now.
    #[arg(long)]
    all: bool,
}

pub fn run(args: Args) -> Result<()> {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(args) => list(&args.common, args.all),
        Command::Replay(args) => replay(&args),
    }
}

/// Only `--topics` narrows the dead letters. The configuration's topics do not.
fn chosen_topics<'a>(args: &Common, config: &'a Config) -> Option<&'a Topics> {
    (!args.source.overrides.topics.is_empty()).then_some(&config.kafka.topics)
}

/// Each listing prints some of these fields.
fn row(config: &Config, letter: &Letter, state: &str, reason: Option<&String>) -> Value {
    json!({
        "table": config.routing.route(&letter.at.topic).spec.table.name,
        "topic": *letter.at.topic,
        "partition": letter.at.partition,
        "offset": letter.offset,
        "epoch": letter.epoch,
        "state": state,
        "has_payload": letter.has_payload(),
        "reason": reason,
    })
}

fn list(args: &Common, all: bool) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let listed = dead_letters::list(&*args.target.open(&config)?, chosen_topics(args, &config))?;
    let row = |(letter, has_landed): &(Letter, bool)| {
        row(&config, letter, if *has_landed { "landed" } else { "waiting" }, Some(&letter.reason))
    };
    let rows: Vec<_> = listed.iter().filter(|(_, has_landed)| all || !has_landed).map(row).collect();
    let header = ["table", "topic", "partition", "offset", "epoch", "state", "has_payload", "reason"];
    listing(args.format, header, &rows)?;
    let landed = listed.iter().filter(|(_, has_landed)| *has_landed).count();
    logging::tell(&format!("{} dead letter(s) waiting, {landed} landed since", listed.len() - landed));
    Ok(())
}

fn replay(args: &Common) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let context = args.target.open(&config)?;
    let source = args.source.open_if_given(&config)?;
    let report = dead_letters::replay(&context, source.as_ref(), chosen_topics(args, &config))?;
    let row = |(letter, outcome): &(Letter, Outcome)| match outcome {
        Outcome::Replayed => row(&config, letter, "replayed", None),
        Outcome::LandedBefore => row(&config, letter, "landed", None),
        Outcome::NoRow => row(&config, letter, "no row", None),
        Outcome::Waiting(reason) => row(&config, letter, "waiting", Some(reason)),
    };
    let mut rows: Vec<_> = report.outcomes.iter().map(row).collect();
    let [replayed, landed, no_row, waiting] = ["replayed", "landed", "no row", "waiting"]
        .map(|state| rows.iter().filter(|row| row["state"] == state).count());
    rows.retain(|row| row["state"] != "landed");
    listing(args.format, ["topic", "partition", "offset", "epoch", "state", "reason"], &rows)?;
    logging::tell(&format!(
        "{replayed} replayed, {landed} landed before, {no_row} make no row, {waiting} still waiting"
    ));
    let failures: Vec<_> =
        report.failures.iter().map(|(topic, error)| format!("topic {topic}: {error}")).collect();
    ensure!(failures.is_empty(), "{}\nRun the replay again: it sends nothing twice", failures.join("\n"));
    ensure!(waiting == 0, "{waiting} dead letter(s) could not be replayed");
    Ok(())
}
