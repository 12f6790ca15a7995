//! Where dead letters go: a table in Snowflake, or a Kafka topic.

pub mod table;
pub mod topic;

/// Begins the name of each header that a dead letter gains on the topic.
pub const HEADER_PREFIX: &str = "__snowsink.";
