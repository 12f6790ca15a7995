//! Logs go to standard error, above the progress bar if there is one.

use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::MultiProgress;
use tracing_subscriber::EnvFilter;

use crate::usage::usage;

const LEVEL_VARIABLE: &str = "SNOWSINK_LOG";

/// Draws only when standard error is a terminal.
pub static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// How logs are written. SNOWSINK_LOG=debug shows more of them.
    #[arg(long, global = true, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

struct AboveProgress;

impl Write for AboveProgress {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        PROGRESS.suspend(|| std::io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start(args: &Args) -> anyhow::Result<()> {
    let level = std::env::var(LEVEL_VARIABLE).unwrap_or_else(|_| "info".into());
    let filter = EnvFilter::try_new(level).map_err(|error| usage(format!("{LEVEL_VARIABLE}: {error}")))?;
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| AboveProgress);
    match FORMAT.get_or_init(|| args.log_format) {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

/// Text for a person, such as a summary. With JSON logs it is a log record too.
pub fn tell(text: &str) {
    if is_json() {
        tracing::info!("{text}")
    } else {
        drop(AboveProgress.write(format!("{text}\n").as_bytes()))
    }
}

pub fn last_words(error: &str) {
    if is_json() { tracing::error!("{error}") } else { tell(&format!("error: {error}")) }
}
