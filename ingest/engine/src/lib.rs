//! Reads Kafka partitions and writes them to Snowpipe Streaming channels, exactly once.
//!
//! A record passes `source`, `worker`, `partition`, `channel_writer` and `target`, in that order. The `coordinator`
//! carries the messages between them, and `sink` starts it all.

#[cfg(feature = "aws")]
mod aws;
mod backoff;
mod batch;
mod budget;
mod channel_name;
mod channel_writer;
mod clock;
mod coordinator;
mod fault;
pub mod file;
mod monitor;
mod partition;
mod registry;
pub mod resume;
mod settings;
#[cfg(test)]
mod simulation;
mod sink;
pub mod source;
pub mod target;
mod token;
mod topic;
mod worker;

#[cfg(feature = "aws")]
pub use aws::{Aws, AwsError};
pub use backoff::retry_policy;
pub use batch::{EncodedBatch, ReadPlan, Report, holds};
pub use budget::Budget;
pub use channel_name::{ChannelRole, MAX_SINK_NAME_CHARS, channel_name, short_hash};
pub use clock::now_ms;
pub use fault::Fault;
pub use monitor::{Monitor, Snapshot, TableReport, TableState, Totals};
pub use registry::{Registry, RegistryAuth, RegistryError};
pub use settings::{OnBadRecord, OnRejectedRow, Route, Router, Settings, Tuning};
pub use sink::{Sink, SinkError};
pub use token::{GroupOffset, LogIdentity, MAX_SHARDS, Token};
pub use topic::{Offsets, TopicPartition};
pub use worker::{Flow, Reader, ReaderContext, shard_of};
