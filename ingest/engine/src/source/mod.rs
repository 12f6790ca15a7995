//! Where records come from: Kafka, or a dump of it.

mod api;
pub mod dump;
mod error;
pub mod kafka;
mod payloads;
mod thread;
mod topics;

pub use api::LastEvents;
pub(crate) use api::{Events, OpenSource, SourceAdmin, SourceEvent, Subscription, ask};
pub use api::{HeaderList, Input, Item, PartitionId, RecordSource};
#[cfg(test)]
pub(crate) use api::{PartitionMetadata, Reply};
pub use error::SourceError;
#[cfg(test)]
pub(crate) use payloads::add_payloads;
pub(crate) use payloads::payload_of;
pub(crate) use thread::spawn;
pub use topics::Topics;
