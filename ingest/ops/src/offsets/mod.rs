//! Shows where each partition stands, sets that, or imports it from another sink.

mod import;
mod moves;
mod survey;

pub use import::{Connector, ImportOptions, Imported};
pub use moves::{Choice, MoveOptions};
pub use survey::{PartitionOffsets, Survey};
