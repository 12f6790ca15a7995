//! The `snowsink` command.

mod commands;
mod config;
mod confirm;
mod context;
mod logging;
mod monitoring;
mod output;
mod source;

use std::process::ExitCode;

use clap::Parser;
use snowsink_ops::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    let Err(error) = logging::start(&cli.logging).and_then(|()| cli.command.run()) else {
        return ExitCode::SUCCESS;
    };
    // As in `snowsink sql … | head`. Commands with work left to do write to `output::Stdout`, which hides this.
    let printing = if let Some(Error::Output(error)) = error.downcast_ref() {
        Some(error)
    } else {
        error.downcast_ref()
    };
    if printing.is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    logging::tell_error(&format!("{error:#}"));
    ExitCode::from(if matches!(error.downcast_ref(), Some(Error::Usage(_))) { 2 } else { 1 })
}
