//! Lists the records that could not become rows, and replays them after a fix.

mod list;
mod replay;
mod store;

pub use list::{Listed, list};
pub use replay::{Outcome, ReplayReport, replay};
pub use store::Letter;
