//! Jittered, growing waits between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// With the jitter, waits go from 0.1 to 30 seconds.
pub fn retry_policy() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(15))
        .with_jitter()
        .without_max_times()
}

/// The same waits, for a state machine, which cannot sleep.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn next_wait(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self(retry_policy().build())
    }
}
