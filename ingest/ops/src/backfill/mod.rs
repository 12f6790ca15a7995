//! Loads exports into a changelog, beside a running sink, and then refreshes the current state.
//!
//! Each file has a channel named after its content, whose token counts its rows. That is all the state
//! there is: the same file again finds its token, and so does a load that was cut short.

mod earlier_load;
mod job;
mod load;
mod run;
mod stages;

pub use job::{Backfill, FileReport, Progress};
