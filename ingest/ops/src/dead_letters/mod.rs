//! Lists the records that could not become rows, and replays them after a fix.

mod landed;
mod letter;
mod replay;
mod store;

pub use letter::Letter;
pub use replay::{Outcome, replay};
pub use store::list;
pub(crate) use store::{Store, pages};
