//! Pure functions from the wanted and the observed state to the next statements.

mod changelog;
mod defined;
mod drop;
mod hidden_fields;
mod merged;
pub(crate) mod options;
mod planner;

pub(crate) use changelog::{NewRows, changelog_objects, check_suffix, check_topic, missing_metadata};
pub use drop::DropPlan;
pub(crate) use drop::drop;
pub use planner::Step;
pub(crate) use planner::{CHANGES_ARE_LOST, Context, MISSED_ROWS, Planner, Strategy, hold};
