//! Shows where each partition stands, sets that, or imports it from another sink.

mod connector;
mod import;
mod moves;
mod popsink;
mod set;
mod survey;

pub use connector::Connector;
pub use import::{ImportOptions, Imported};
pub use moves::{MoveOptions, Moved};
pub use set::Choice;
pub use survey::{PartitionOffsets, Survey};
