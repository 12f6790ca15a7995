//! Where dead letters go: a table in Snowflake, or a Kafka topic.

mod doubt;
pub mod table;
pub mod topic;

pub use doubt::in_doubt;

/// Begins the name of each header that a dead letter gains on the topic.
pub const HEADER_PREFIX: &str = "__snowsink.";
