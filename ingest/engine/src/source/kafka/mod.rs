//! Kafka as a source: one member of the consumer group, and a fetcher for each worker.

mod client;
mod cluster;
mod decompression;
mod describe;
mod fetcher;
mod inspector;
mod member;
mod native;
mod oauth;
mod source;
mod watcher;

pub use client::KafkaSettings;
pub(crate) use client::{Logs, create};
pub use cluster::Cluster;
pub use fetcher::Fetcher;
pub use oauth::{TokenSource, Tokens};
pub(crate) use source::{Group, open};
