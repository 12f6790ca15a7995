//! Where records come from: Kafka, or a dump of it.

mod api;
pub mod dump;
mod error;
pub mod kafka;
mod thread;
mod topics;

#[cfg(test)]
pub(crate) use api::Reply;
pub(crate) use api::{Events, OpenSource, SourceAdmin, SourceEvent, SourceMetadata, Subscription};
pub use api::{HeaderList, Input, Item, PartitionId, RecordSource};
pub use error::SourceError;
pub(crate) use thread::spawn;
pub use topics::Topics;
