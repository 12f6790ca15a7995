//! Whole sink processes under virtual time, against a model of Snowflake and of Kafka.
//!
//! The coordinator, the workers, the state machines, the connect and the dead-letter channel are the real code.

mod client;
mod cluster;
mod log;
mod random;
mod scenarios;
mod snowflake;
mod world;
