//! `snowsink offsets`

mod connector;
mod moves;
mod popsink;
mod set;
mod takeover;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use snowsink_engine::partition::resume::Basis;
use snowsink_engine::settings::Route;
use snowsink_engine::source::Topics;
use snowsink_engine::target::Target;

use super::common::Common;
use crate::context::Context;
use crate::listing;
use crate::position::{self, Position};
use crate::source::{Partition, Source, Topic};

const TOPICS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show where each partition stands. This is the default.
    Show(Common),
    /// Choose where partitions go on. The sink must be stopped.
    Set(set::Args),
    /// Go on where another sink has stopped.
    #[command(subcommand)]
    Import(Import),
}

#[derive(clap::Subcommand)]
enum Import {
    /// From the offset tokens of the Snowflake Kafka Connector's channels, which are read and never opened.
    KafkaConnector(connector::Args),
    /// From the offsets in the changelogs that Popsink has written.
    Popsink(popsink::Args),
}

pub fn run(args: Args) -> Result<()> {
    match args.command.unwrap_or(Command::Show(args.common)) {
        Command::Show(common) => show(&common),
        Command::Set(args) => set::run(&args),
        Command::Import(Import::KafkaConnector(args)) => connector::run(&args),
        Command::Import(Import::Popsink(args)) => popsink::run(&args),
    }
}

/// The source and Snowflake, as they were at one look.
struct Survey {
    topics: Vec<Standing>,
    source: Source,
    target: Target,
    context: Context,
}

/// One topic, with a position for each of its partitions.
struct Standing {
    topic: Topic,
    route: Arc<Route>,
    positions: Vec<Position>,
}

impl Standing {
    fn partitions(&self) -> impl Iterator<Item = (&Partition, &Position)> {
        self.topic.partitions.iter().zip(&self.positions)
    }
}

impl Survey {
    /// Of the topics that a run would read, unless `only` names others.
    fn of(args: &Common, only: Option<Topics>) -> Result<Self> {
        let config = args.target.load(&args.source.overrides)?;
        let source = args.source.open(&config)?;
        let wanted = only.map_or_else(|| args.source.topics(&config), Ok)?;
        let context = args.target.open(&config)?;
        let target = position::target(&context)?;

        let topics = source.topics_for_tables(&wanted, config.dead_letter_topic.as_deref())?;
        if topics.is_empty() {
            bail!("no topic of the source matches the topics asked for");
        }
        let router = &context.settings.router;
        router.learn(&mut topics.iter().map(|topic| &*topic.name));
        let look = async |topic: Topic| {
            let route = router.route(&topic.name);
            let partitions: Vec<_> = topic.partitions.iter().map(|it| (&it.at, it.group.as_ref())).collect();
            let positions = Position::of(&target, &route.spec, &partitions).await?;
            anyhow::Ok(Standing { topic, route, positions })
        };
        let topics = context
            .runtime
            .block_on(stream::iter(topics).map(look).buffered(TOPICS_AT_ONCE).try_collect())?;
        Ok(Self { topics, source, target, context })
    }
}

fn show(args: &Common) -> Result<()> {
    let survey = Survey::of(args, None)?;
    let rows = survey.topics.iter().flat_map(|standing| {
        standing.partitions().map(move |(partition, position)| row(standing, partition, position))
    });
    let header =
        ["table", "topic", "partition", "epoch", "token", "group", "next", "earliest", "end", "lag", "note"];
    Ok(listing::print(args.format, header, &rows.collect::<Vec<_>>())?)
}

fn row(standing: &Standing, partition: &Partition, position: &Position) -> [Value; 11] {
    let Partition { at, earliest, end, .. } = partition;
    let (token, group) = (position.newest(), position.group.as_ref());
    let siblings = standing.positions.iter().filter_map(Position::newest).collect();
    let start = position.start(&standing.topic.identity, siblings, standing.route.channels_per_partition);
    let (next, note) = match &start {
        Err(refusal) => (None, Some(refusal.clone())),
        Ok(start) if start.basis == Basis::Unchecked && group.is_some_and(|mark| mark.token.offset >= 0) => {
            (None, Some("the token is lost; the next run asks the changelog".into()))
        }
        Ok(start) => {
            let next = start.from.unwrap_or(*earliest);
            let note = if next < *earliest {
                Some(format!("offsets {next} to {} expired before they were read", earliest - 1))
            } else if next > *end && !standing.topic.identity.is_dump() {
                Some("the source ends before this offset".into())
            } else if start.basis == Basis::Chosen {
                Some("set by hand; no row has followed yet".into())
            } else {
                start.warning.clone()
            };
            (Some(next), note)
        }
    };
    [
        json!(standing.route.spec.table.name),
        json!(*at.topic),
        json!(at.partition),
        json!(start.ok().map(|start| start.epoch).or(token.as_ref().map(|token| token.epoch))),
        json!(token.map(|token| token.offset)),
        json!(group.map(|mark| mark.next)),
        json!(next),
        json!(earliest),
        json!(end),
        json!(next.map(|next| (end - next).max(0))),
        json!(note),
    ]
}
