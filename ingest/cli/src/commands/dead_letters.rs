//! `snowsink dead-letters`

use anyhow::{Result, ensure};
use serde_json::json;
use snowsink_engine::source::Topics;
use snowsink_ops::dead_letters::{self, Letter, Listed, Outcome};

use super::common::Common;
use crate::config::Config;
use crate::{listing, logging};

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

fn list(args: &Common, all: bool) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let context = args.target.open(&config)?;
    context.deployment.sign_in()?;
    let listed = dead_letters::list(&context.deployment, chosen_topics(args, &config))?;
    let row = |Listed { letter, table, has_landed }: &Listed| {
        json!({
            "table": table.name,
            "topic": *letter.at.topic,
            "partition": letter.at.partition,
            "offset": letter.offset,
            "epoch": letter.epoch,
            "state": if *has_landed { "landed" } else { "waiting" },
            "has_payload": letter.has_payload(),
            "reason": letter.reason,
        })
    };
    let rows: Vec<_> = listed.iter().filter(|it| all || !it.has_landed).map(row).collect();
    let header = ["table", "topic", "partition", "offset", "epoch", "state", "has_payload", "reason"];
    listing::print(args.format, header, &rows)?;
    let landed = listed.iter().filter(|it| it.has_landed).count();
    logging::tell(&format!("{} dead letter(s) waiting, {landed} landed since", listed.len() - landed));
    Ok(())
}

fn replay(args: &Common) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let context = args.target.open(&config)?;
    let source = args.source.open_if_given(&config)?;
    let report = dead_letters::replay(&context.deployment, source.as_ref(), chosen_topics(args, &config))?;
    let row = |(Letter { at, offset, epoch, .. }, outcome): &(Letter, Outcome)| {
        let (state, reason) = match outcome {
            Outcome::Replayed => ("replayed", None),
            Outcome::LandedBefore => ("landed", None),
            Outcome::NoRow => ("no row", None),
            Outcome::Waiting(reason) => ("waiting", Some(reason)),
        };
        json!({
            "topic": *at.topic,
            "partition": at.partition,
            "offset": offset,
            "epoch": epoch,
            "state": state,
            "reason": reason,
        })
    };
    let mut rows: Vec<_> = report.outcomes.iter().map(row).collect();
    let [replayed, landed, no_row, waiting] = ["replayed", "landed", "no row", "waiting"]
        .map(|state| rows.iter().filter(|row| row["state"] == state).count());
    rows.retain(|row| row["state"] != "landed");
    listing::print(args.format, ["topic", "partition", "offset", "epoch", "state", "reason"], &rows)?;
    logging::tell(&format!(
        "{replayed} replayed, {landed} landed before, {no_row} make no row, {waiting} still waiting"
    ));
    let failures: Vec<_> =
        report.failures.iter().map(|(topic, error)| format!("topic {topic}: {error}")).collect();
    ensure!(failures.is_empty(), "{}\nRun the replay again: it sends nothing twice", failures.join("\n"));
    ensure!(waiting == 0, "{waiting} dead letter(s) could not be replayed");
    Ok(())
}
