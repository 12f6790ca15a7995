//! `snowsink offsets`

use std::time::Duration;

use anyhow::Result;
use snowsink_engine::source::Topics;
use snowsink_ops::offsets::{Choice, Connector, ImportOptions, Imported, MoveOptions, Moved, Survey};

use super::common::Common;
use crate::listing::{self, Format};
use crate::logging::tell;
use crate::usage::usage;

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
    Set(SetArgs),
    /// Go on where another sink has stopped.
    #[command(subcommand)]
    Import(Import),
}

#[derive(clap::Subcommand)]
enum Import {
    /// From the offset tokens of the Snowflake Kafka Connector's channels, which are read and never opened.
    KafkaConnector(ConnectorArgs),
    /// From the offsets in the changelogs that Popsink has written.
    Popsink(PopsinkArgs),
}

#[derive(clap::Args)]
#[group(id = "set")]
struct SetArgs {
    /// Such as `orders=earliest`, `orders:2=1500` or `'^shop\..*=latest'`. An offset is the first one to be
    /// read. Where several match a partition, the last one counts.
    #[arg(required = true, value_name = "TOPIC[:PARTITION]=OFFSET|earliest|latest")]
    choices: Vec<Choice>,
    /// Go back over records that the changelog has. Their rows are then in it twice.
    #[arg(long)]
    reread: bool,
    /// The offsets have started over, though the topic looks the same: after a restore, or on brokers that have
    /// no topic ids.
    #[arg(long)]
    new_epoch: bool,
    /// Show what would be set, and set nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[group(id = "kafka-connector")]
struct ConnectorArgs {
    /// The connector's `name`.
    #[arg(long, value_name = "NAME")]
    connector: String,
    /// The database of the connector's tables. The default is that of each changelog.
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The schema of the connector's tables. The default is that of each changelog.
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[group(id = "popsink")]
struct PopsinkArgs {
    /// Let snowsink replace each of Popsink's dynamic tables with its own, when the table's next row comes.
    #[arg(long)]
    take_over_dynamic_tables: bool,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct ImportArgs {
    /// Start a partition that has records, but no offset to import, at its earliest record.
    #[arg(long)]
    missing_from_earliest: bool,
    /// The other sink's offsets must stand still for this long.
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    settle: u64,
    /// Show what would be set, and set nothing.
    #[arg(long)]
    dry_run: bool,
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
            Ok(listing::print(common.format, header, &rows)?)
        }
        Command::Set(SetArgs { choices, reread, new_epoch, dry_run, common }) => {
            let named = Topics::new(choices.iter().map(|choice| &*choice.topic)).map_err(usage)?;
            let options = MoveOptions { reread, new_epoch, dry_run };
            let moved = with_survey(&common, Some(named), |survey| survey.set(&choices, &options))?;
            print_moves(&moved, dry_run, common.format)
        }
        Command::Import(Import::KafkaConnector(args)) => {
            let connector = Connector { name: args.connector, database: args.database, schema: args.schema };
            args.import.run(&args.common, |survey, options| survey.import_connector(&connector, options))
        }
        Command::Import(Import::Popsink(args)) => {
            let take_over = args.take_over_dynamic_tables;
            args.import.run(&args.common, |survey, options| survey.import_popsink(take_over, options))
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
    context.deployment.sign_in()?;
    Ok(operation(&Survey::of(&context.deployment, &source, &wanted)?)?)
}

impl ImportArgs {
    fn run(
        &self,
        common: &Common,
        import: impl FnOnce(&Survey<'_>, &ImportOptions) -> Result<Imported, snowsink_ops::Error>,
    ) -> Result<()> {
        let Self { missing_from_earliest, settle, dry_run } = *self;
        let options = ImportOptions { missing_from_earliest, settle: Duration::from_secs(settle), dry_run };
        let imported = with_survey(common, None, |survey| import(survey, &options))?;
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
}

fn print_moves(moved: &[Moved], dry_run: bool, format: Format) -> Result<()> {
    let header = ["table", "topic", "partition", "token_before", "epoch", "next", "earliest", "end"];
    listing::print(format, header, moved)?;
    tell(&format!("{} {} partition(s)", if dry_run { "would set" } else { "set" }, moved.len()));
    Ok(())
}
