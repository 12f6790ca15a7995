//! The `snowsink` command.

mod commands;
mod config;
mod context;
mod export;
mod listen;
mod listing;
mod logging;
mod monitoring;
mod output;
mod source;
mod usage;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    let Err(error) = logging::start(&cli.logging).and_then(|()| cli.command.run()) else {
        return ExitCode::SUCCESS;
    };
    // As in `snowsink sql … | head`. Commands with work left to do write to `output::Stdout`, which hides this.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    logging::last_words(&format!("{error:#}"));
    ExitCode::from(if usage::is_usage(&error) { 2 } else { 1 })
}
