//! How an emulator is started.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::faults::Fault;
use crate::settings::{Quirk, Settings};

#[derive(Clone, Debug)]
pub struct Options {
    pub data: PathBuf,
    pub listen: SocketAddr,
    pub tls: bool,
    /// Count streamed rows without storing them.
    pub discard: bool,
    /// Enforce 20 MB/s per channel.
    pub rate_limit: bool,
    /// The time from an append's 200 to its commit.
    pub commit_delay: Duration,
    pub faults: Vec<Fault>,
    /// For the faults that have a probability.
    pub seed: u64,
    pub quirks: Vec<Quirk>,
}

impl Options {
    /// A free port on loopback, with the rate limit and late commits.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Options {
            data: data.into(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: false,
            discard: false,
            rate_limit: true,
            commit_delay: Duration::from_secs(1),
            faults: Vec::new(),
            seed: 0,
            quirks: Vec::new(),
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            commit_delay_ms: self.commit_delay.as_millis() as u64,
            stall_commits: false,
            rate_limit: self.rate_limit,
            sync_wait_ms: 45_000,
            page_rows: 1000,
            token_lifetime_s: 3600,
            quirks: self.quirks.iter().copied().collect(),
        }
    }
}
