//! The objects that a table needs in Snowflake, and their upkeep.
//!
//! `observe` reads what exists, `plan` turns that and the wanted state into statements, and `converge` runs
//! them and looks again until none is left. No step relies on an earlier one having been ours, which is
//! what makes a crash or a second process safe. `source` keeps what the records have told, `migrations`
//! reads the source's migrations from that, and `sql` has the merge rules. `upkeep` resyncs, compacts and erases, and
//! `queries` has all other SQL.

mod clone_trial;
mod columns;
mod comment;
mod converge;
mod doubt;
mod error;
mod health;
mod iceberg;
mod migrations;
mod observe;
mod plan;
pub mod queries;
mod run;
mod safety;
mod schema_returns;
mod settings;
mod source;
mod spec;
mod sql;
mod upkeep;

pub use doubt::Doubt;
pub use error::{DdlError, InvalidSpec};
pub use health::Health;
pub use observe::Execute;
pub use plan::{DropPlan, Step};
pub use run::{Ddl, Ensured, Latest, Status};
pub use spec::{CurrentMode, Deletes, Grant, Keyless, Order, TableSpec, default_table_name};
pub use sql::KeyPart;
pub use upkeep::{Compaction, Copied, Erasure, Removed, Resync};
