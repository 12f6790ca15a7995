//! Kafka as a source: one member of the consumer group, and a fetcher for each worker.

mod client;
mod cluster;
mod compressed;
mod decompressor;
mod describe;
mod fetcher;
mod freshness;
mod inspector;
mod member;
mod message;
mod native;
mod oauth;
mod record_batch;
mod source;
mod watcher;

pub use client::KafkaSettings;
pub(crate) use client::{Logs, create};
pub use cluster::Cluster;
pub use fetcher::Fetcher;
pub use freshness::Freshness;
pub use oauth::{TokenSource, Tokens};
pub(crate) use source::{Group, open};
