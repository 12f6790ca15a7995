//! Change events to Arrow changelog batches.
//!
//! [`table::TableDecoder`] finds the `plan` for an event's layout. `change` decides which rows the event makes, and
//! `rows` writes each to the column builders and the hash. The other modules keep what the current state needs.

mod builder;
mod change;
mod columns;
mod fast_path;
pub(crate) mod hash;
mod order;
mod padded_text;
mod partitioning;
mod plan;
mod prefetch;
mod rows;
mod schema_history;
mod schema_id;
mod slot;
pub(crate) mod table;
mod toasted_nulls;
