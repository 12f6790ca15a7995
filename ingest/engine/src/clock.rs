//! The two clocks.

use std::time::Instant;

/// Through tokio, so that the simulation can run it faster.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub fn now_ms() -> i64 {
    // Rows carry the time, and a simulation must replay byte for byte.
    if cfg!(test) { 0 } else { jiff::Timestamp::now().as_millisecond() }
}
