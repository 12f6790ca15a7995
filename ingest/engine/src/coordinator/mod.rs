//! The task that owns the state machines of all partitions. It hands them events and the time, and passes their
//! actions to the workers, to Kafka and to Snowflake. It waits for nothing but its inbox.

mod actions;
mod event_loop;
mod message;
mod owned_partition;
mod table;

pub use actions::Services;
pub use event_loop::Coordinator;
pub use message::{Inbox, Message};
