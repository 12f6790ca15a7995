//! A dump of Kafka topics, as `kcat -J` writes it.

mod lines;
mod source;

pub use lines::{DumpReader, DumpRecord, OwnedHeaders};
pub use source::Dump;
pub(crate) use source::open;
