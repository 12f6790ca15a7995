//! Sources, lanes, workers and offsets: Kafka to Snowflake, exactly once.
//!
//! [`lane`] decides, [`worker`] decodes and compresses, [`source`] and [`target`] do the I/O, and
//! the coordinator carries messages between them.

pub mod backoff;
pub mod budget;
pub mod channel_name;
mod coordinator;
pub mod file;
pub mod inbox;
pub mod monitor;
pub mod partition;
pub mod registry;
pub mod settings;
mod sink;
pub mod source;
pub mod target;
pub mod token;
pub mod worker;

pub use sink::{Sink, Stopper};

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
