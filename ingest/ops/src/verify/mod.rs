//! Compares the source with the changelog, the changelog with the current state, and the current state with an
//! export. No channel is opened, so it can run beside the sink.

mod changelog;
mod current;
mod export;
mod report;
mod values;

pub use changelog::{OffsetRange, compare_changelogs};
pub use current::compare_current;
pub use export::compare_export;
pub use report::{Comparison, Report};
