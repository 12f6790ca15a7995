//! One module for each command.

mod backfill;
mod check;
mod connector;
mod dead_letters;
mod decode;
#[cfg(feature = "emulator")]
mod demo;
#[cfg(feature = "emulator")]
mod emulator;
mod init;
mod offsets;
mod plan;
mod run;
mod sql;
mod status;
mod tables;
mod upkeep;
mod verify;

use std::io::Write;

use clap::{CommandFactory, Parser};

use crate::confirm::Confirmation;
use crate::logging;
use crate::source::Common;

/// Streams Debezium change events from Kafka into Snowflake, exactly once.
#[derive(Parser)]
#[command(name = "snowsink", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub logging: logging::Args,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stream real Debezium events through an embedded Kafka into the emulator, and show the tables.
    #[cfg(feature = "emulator")]
    Demo,
    /// Write a configuration and a key pair, and print the SQL that sets Snowflake up for them.
    Init(init::Args),
    /// Try Kafka, the registry, the key, the grants and the records, and give the fix for each failure.
    Check(check::Args),
    /// Print the DDL that a run would issue, and change nothing.
    Plan(plan::Args),
    /// Run the sink.
    Run(run::Args),
    /// Show each table's positions, lag and current state, without opening a channel.
    #[command(mut_arg("format", |format| format.help("As a table for people, or as JSON")))]
    Status(Common),
    /// Load a source table from its database, or from an export in Parquet or CSV, beside a running sink.
    Backfill(backfill::Args),
    /// Make a current-state table equal a copy of its source. Later changes still win.
    Resync(backfill::ResyncArgs),
    /// Delete the old changelog rows that a rebuild does not need.
    Compact(upkeep::CompactArgs),
    /// Remove a key's values, or a column's, from all that snowsink keeps of a table.
    Erase(upkeep::EraseArgs),
    /// Compare Kafka with the changelogs, and the current state with its changelog or its source.
    Verify(verify::Args),
    /// Make current-state tables anew from their changelogs.
    Rebuild {
        #[command(flatten)]
        args: tables::Args,
        /// Rebuild even if the table has rows that its changelog no longer has. They are lost.
        #[arg(long)]
        accept_loss: bool,
    },
    /// Take tables out of doubt, once they are known to equal the source.
    ClearDoubt(tables::Args),
    /// Drop tables with all their objects, after asking.
    Drop {
        #[command(flatten)]
        args: tables::Args,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Show where each partition stands, set that, or import it from another sink.
    Offsets(offsets::Args),
    /// List the records that could not become rows, or replay them after a fix.
    DeadLetters(dead_letters::Args),
    /// Show the rows and column types that a dump or topics would give, or write them as Parquet.
    Decode(decode::Args),
    /// Run one SQL statement.
    Sql(sql::Args),
    /// Serve a local Snowflake.
    #[cfg(feature = "emulator")]
    Emulator(emulator::Args),
    /// Print a script that completes commands in a shell.
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            #[cfg(feature = "emulator")]
            Self::Demo => demo::run(),
            Self::Init(args) => init::run(args),
            Self::Check(args) => check::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Run(args) => run::run(args),
            Self::Status(args) => status::run(args),
            Self::Backfill(args) => backfill::run(args),
            Self::Resync(args) => backfill::resync(args),
            Self::Compact(args) => upkeep::compact(args),
            Self::Erase(args) => upkeep::erase(args),
            Self::Verify(args) => verify::run(args),
            Self::Rebuild { args, accept_loss } => tables::rebuild(args, accept_loss),
            Self::ClearDoubt(args) => tables::clear_doubt(args),
            Self::Drop { args, confirmation } => tables::drop(args, confirmation),
            Self::Offsets(args) => offsets::run(args),
            Self::DeadLetters(args) => dead_letters::run(args),
            Self::Decode(args) => decode::run(args),
            Self::Sql(args) => sql::run(args),
            #[cfg(feature = "emulator")]
            Self::Emulator(args) => emulator::run(args),
            Self::Completions { shell } => {
                // Into memory first, since the generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "snowsink", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    }
}
