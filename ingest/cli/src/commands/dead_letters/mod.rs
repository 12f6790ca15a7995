//! `snowsink dead-letters`

mod replay;
mod store;

use anyhow::Result;
use serde_json::json;
use snowsink_engine::target::Target;

use super::common::Common;
use crate::config::Config;
use crate::context::Context;
use crate::{listing, logging, position};
use store::{Letter, Store};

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

fn open(args: &Common) -> Result<(Config, Context, Target)> {
    let config = args.target.load(&args.source.overrides)?;
    let context = args.target.open(&config)?;
    let target = position::target(&context)?;
    Ok((config, context, target))
}

/// The dead letters of all topics, unless `--topics` narrows them.
fn chosen_letters(args: &Common, config: &Config, store: &Store<'_>) -> Result<Vec<Letter>> {
    let mut letters = store.letters()?;
    if !args.source.overrides.topics.is_empty() {
        letters.retain(|letter| config.kafka.topics.matches(&letter.at.topic));
    }
    Ok(letters)
}

pub fn run(args: Args) -> Result<()> {
    match args.command.unwrap_or(Command::List(args.list)) {
        Command::List(args) => list(&args),
        Command::Replay(args) => replay::run(&args),
    }
}

fn list(args: &List) -> Result<()> {
    let (config, context, target) = open(&args.common)?;
    let store = Store::new(&config, &context, &target)?;
    let letters = chosen_letters(&args.common, &config, &store)?;
    let (mut rows, mut waiting) = (Vec::new(), 0);
    for page in store::pages(&letters) {
        let route = target.settings.router.route(&page[0].at.topic);
        let landed =
            context.runtime.block_on(store::landed(&target, &route.spec, page)).map_err(position::failure)?;
        for letter in page {
            let has_landed = landed.contains(&letter.offset);
            waiting += usize::from(!has_landed);
            rows.extend((args.all || !has_landed).then(|| {
                [
                    json!(route.spec.table.name),
                    json!(*letter.at.topic),
                    json!(letter.at.partition),
                    json!(letter.offset),
                    json!(letter.epoch),
                    json!(if has_landed { "landed" } else { "waiting" }),
                    json!(letter.has_payload()),
                    json!(letter.reason),
                ]
            }));
        }
    }
    let header = ["table", "topic", "partition", "offset", "epoch", "state", "has_payload", "reason"];
    listing::print(args.common.format, header, &rows)?;
    logging::tell(&format!("{waiting} dead letter(s) waiting, {} landed since", letters.len() - waiting));
    Ok(())
}
