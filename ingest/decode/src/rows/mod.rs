//! Changelog rows from values that are already parsed, such as the rows of an export.
//!
//! A row gets the columns and the `__HASH` that the stream would give it.

mod decoder;
mod fields;
pub mod text;

pub use self::decoder::RowDecoder;
pub use self::fields::{Expected, KnownFields, as_written};
pub use crate::mapping::same_name;
pub use crate::metadata::log_position;
pub use crate::types::{Instant, Kind, Unit};
pub use crate::value::Value;
