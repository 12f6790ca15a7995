//! The merge rules, as SQL.
//!
//! The decoder has found the changes that their offsets do not order, so most tables need only pick each key's
//! last row. `model` says what else a table needs, and each step is left out unless it does. In the order that
//! rows pass:
//!
//! - `rows` reads the changelog in the columns of `T`, which `fields` makes from the source's migrations;
//! - `truncates` marks the rows that one has removed, or that one of the `resyncs` has replaced;
//! - `order` ranks the changes of keys that need more than offsets;
//! - `placeholders` finds unsent values;
//! - `latest` picks each key's row, and `copies` matches the rows of a table without a key.
//!
//! `merge` applies the steps to new rows, and `history` keeps every version. Only `merge` and `placeholders`
//! use what a dynamic table cannot refresh incrementally. `compaction` and `erasures` change the changelog itself.

mod audit;
mod compaction;
mod copies;
mod erasures;
mod fields;
mod history;
mod identity;
mod latest;
mod merge;
mod model;
mod order;
mod placeholders;
mod resyncs;
mod rows;
mod schema_returns;
mod text;
mod truncates;
mod types;

pub use erasures::KeyPart;
pub(crate) use model::{DROPPED_SUFFIX, Model};
pub(crate) use resyncs::Marker;
pub(crate) use text::{backfill_from, copy_into};
