//! Standard error: logs, the progress bar below them, and the error that ends a command.

use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::runtime::Handle;
use tracing_subscriber::EnvFilter;

const LEVEL_VARIABLE: &str = "SNOWSINK_LOG";

/// Draws only when standard error is a terminal.
static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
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
    // The logs of AWS's SDK can quote credentials.
    let filter = filter.add_directive("aws_=off".parse()?);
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

pub fn tell_error(error: &str) {
    if is_json() { tracing::error!("{error}") } else { tell(&format!("error: {error}")) }
}

/// Bad usage or configuration, which exits with 2 where any other failure exits with 1.
pub fn usage(problem: impl std::fmt::Display) -> anyhow::Error {
    snowsink_ops::Error::Usage(problem.to_string()).into()
}

/// Shows a bar while `work` runs, and has `update` fill it in five times a second.
pub fn with_progress<T>(
    runtime: &Handle,
    is_finite: bool,
    mut update: impl FnMut(&ProgressBar) + Send + 'static,
    work: impl FnOnce() -> T,
) -> T {
    let template = if is_finite {
        "{elapsed_precise} [{bar:30}] {percent:>3}% {msg}"
    } else {
        "{elapsed_precise} {spinner} {msg}"
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    let bar =
        if is_json() { ProgressBar::hidden() } else { PROGRESS.add(ProgressBar::new(1).with_style(style)) };
    let drawn = bar.clone();
    let drawing = runtime.spawn(async move {
        loop {
            update(&drawn);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    let outcome = work();
    drawing.abort();
    bar.finish_and_clear();
    outcome
}

/// Hides the progress bar while the user types.
pub fn without_progress<T>(work: impl FnOnce() -> T) -> T {
    PROGRESS.suspend(work)
}
