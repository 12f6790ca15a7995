//! `snowsink emulator`

use std::path::PathBuf;
use std::time::Duration;

use snowsink_emulator::{Emulator, Fault, Options, Quirk};

use crate::context;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds its tables. It gets snowsink.toml, a working configuration, when all is ready.
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// 0 picks a free port.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Serve HTTPS, with a certificate that DIR/ca.pem signs.
    #[arg(long)]
    tls: bool,
    /// Count rows without storing them.
    #[arg(long)]
    discard: bool,
    /// Let a channel take more than 20 MB a second.
    #[arg(long)]
    no_rate_limit: bool,
    /// The time from an append to its commit.
    #[arg(long, value_name = "MS", default_value_t = 1000)]
    commit_delay_ms: u32,
    /// Inject a fault, such as `status,status=429,route=append,times=3`. May be repeated.
    #[arg(long, value_name = "RULE")]
    fault: Vec<Fault>,
    /// Inject all the faults that a client should survive, into about this share of the appends.
    #[arg(long, value_name = "PROBABILITY", value_parser = chaos)]
    chaos: Option<Chaos>,
    /// The seed for faults that have a probability.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Behave against one assumption about Snowflake, such as `create_or_alter_refused`. May be repeated.
    #[arg(long, value_name = "NAME")]
    quirk: Vec<Quirk>,
}

#[derive(Clone, Default)]
struct Chaos(Vec<Fault>);

fn chaos(probability: &str) -> Result<Chaos, String> {
    Fault::chaos(probability.parse().map_err(|_| "expected a number from 0 to 1")?)
        .map(Chaos)
        .map_err(|error| error.to_string())
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut options = Options {
        tls: args.tls,
        discard: args.discard,
        rate_limit: !args.no_rate_limit,
        commit_delay: Duration::from_millis(args.commit_delay_ms.into()),
        faults: [args.fault, args.chaos.unwrap_or_default().0].concat(),
        seed: args.seed,
        quirks: args.quirk,
        ..Options::new(args.data)
    };
    options.listen.set_port(args.port);
    context::runtime()?.block_on(async {
        let mut signals = context::Signals::new()?;
        let emulator = Emulator::start(options).await?;
        let config = emulator.write_config()?;
        tracing::info!("serving {}; use it with --config {}", emulator.endpoint().url, config.display());
        signals.next().await;
        emulator.shutdown().await;
        Ok(())
    })
}
