//! Worker threads. Each fetches, decodes and encodes its own partitions, so a record never changes threads.

mod reader;
mod shards;
mod thread;

pub use reader::{Flow, Reader, ReaderContext};
pub use shards::shard_of;
pub use thread::{Address, Command, ReadRequest, Worker, WorkerEvent};
