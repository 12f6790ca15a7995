//! Changelog rows from values that are already parsed, such as the rows of an export.
//!
//! A row gets the columns and the `__HASH` that the stream would give it.

mod decoder;
mod fields;
pub mod text;

pub use self::decoder::RowDecoder;
pub use self::fields::{Expected, KnownFields, as_written};
pub use crate::mapping::rules::same_name;
pub use crate::types::kind::Kind;
pub use crate::types::time::{Instant, Unit};
pub use crate::value::Value;
