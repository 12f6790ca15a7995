//! `snowsink offsets`

use anyhow::Result;
use snowsink_engine::source::Topics;
use snowsink_ops::offsets::{
    Choice, Connector, ImportOptions, Imported, MoveOptions, PartitionOffsets, Survey,
};

use crate::logging::{tell, usage};
use crate::output::{Format, listing};
use crate::source::Common;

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
    Set {
        /// Such as `orders=earliest`, `orders:2=1500` or `'^shop\..*=latest'`. An offset is the first one to be
        /// read. Where several match a partition, the last one counts.
        #[arg(required = true, value_name = "TOPIC[:PARTITION]=OFFSET|earliest|latest")]
        choices: Vec<Choice>,
        #[command(flatten)]
        options: MoveOptions,
        #[command(flatten)]
        common: Common,
    },
    /// Go on where another sink has stopped.
    #[command(subcommand)]
    Import(Import),
}

#[derive(clap::Subcommand)]
enum Import {
    /// From the offset tokens of the Snowflake Kafka Connector's channels, which are read and never opened.
    KafkaConnector {
        #[command(flatten)]
        connector: Connector,
        #[command(flatten)]
        options: ImportOptions,
        #[command(flatten)]
        common: Common,
    },
    /// From the offsets in the changelogs that Popsink has written.
    Popsink {
        /// Let snowsink replace each of Popsink's dynamic tables with its own, when the table's next row comes.
        #[arg(long)]
        take_over_dynamic_tables: bool,
        #[command(flatten)]
        options: ImportOptions,
        #[command(flatten)]
        common: Common,
    },
}

pub fn run(args: Args) -> Result<()> {
    match args.command.unwrap_or(Command::Show(args.common)) {
        Command::Show(common) => {
            let rows = with_survey(&common, None, |survey| Ok(survey.show()))?;
            let header = [
                "table",
                "topic",
                "partition",
                "epoch",
                "token",
                "group",
                "next",
                "earliest",
                "end",
                "lag",
                "note",
            ];
            Ok(listing(common.format, header, &rows)?)
        }
        Command::Set { choices, options, common } => {
            let named = Topics::new(choices.iter().map(|choice| &*choice.topic)).map_err(usage)?;
            let moved = with_survey(&common, Some(named), |survey| survey.set(&choices, &options))?;
            print_moves(&moved, options.dry_run, common.format)
        }
        Command::Import(Import::KafkaConnector { connector, options, common }) => {
            import(&common, options.dry_run, |survey| survey.import_connector(&connector, &options))
        }
        Command::Import(Import::Popsink { take_over_dynamic_tables: take_over, options, common }) => {
            import(&common, options.dry_run, |survey| survey.import_popsink(take_over, &options))
        }
    }
}

/// Surveys the topics that a run would read, unless `only` names others.
fn with_survey<T>(
    args: &Common,
    only: Option<Topics>,
    operation: impl FnOnce(&Survey<'_>) -> Result<T, snowsink_ops::Error>,
) -> Result<T> {
    let config = args.target.load(&args.source.overrides)?;
    let source = args.source.open(&config)?;
    let wanted = only.map_or_else(|| args.source.topics(&config), Ok)?;
    let context = args.target.open(&config)?;
    Ok(operation(&Survey::of(&context, &source, &wanted)?)?)
}

fn import(
    common: &Common,
    dry_run: bool,
    import: impl FnOnce(&Survey<'_>) -> Result<Imported, snowsink_ops::Error>,
) -> Result<()> {
    let imported = with_survey(common, None, import)?;
    if imported.kept > 0 {
        tell(&format!("{} partition(s) keep the position that snowsink has for them", imported.kept));
    }
    print_moves(&imported.moved, dry_run, common.format)?;
    if imported.left_dynamic_tables {
        tell(
            "Popsink's dynamic tables are left alone, and will not get new columns. Run this again with \
                 `--take-over-dynamic-tables`, or set `current = \"none\"`",
        );
    }
    Ok(())
}

fn print_moves(moved: &[PartitionOffsets], dry_run: bool, format: Format) -> Result<()> {
    let header = ["table", "topic", "partition", "token_before", "epoch", "next", "earliest", "end"];
    listing(format, header, moved)?;
    tell(&format!("{} {} partition(s)", if dry_run { "would set" } else { "set" }, moved.len()));
    Ok(())
}
