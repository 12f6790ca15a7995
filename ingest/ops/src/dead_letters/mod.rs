//! Lists the records that could not become rows, and replays them after a fix.

mod replay;
mod store;

pub use replay::{Outcome, replay};
pub use store::{Letter, list};
