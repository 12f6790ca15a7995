//! The state machine of one Kafka partition. Events and the time go in, and actions come out.
//!
//! Nearly every fault has one cure: forget all that is not committed, reopen the channels, and read again from
//! the token that Snowflake gives. Each such restart begins a new generation.

mod generation;
mod protocol;
mod writer;

pub use protocol::{Action, Event, Notice};
pub use writer::{PartitionConfig, PartitionWriter};
