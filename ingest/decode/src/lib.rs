//! Kafka records to Arrow changelog batches. There is no I/O here.
//!
//! [`Decoder::push`] takes a record through these modules:
//!
//! 1. `format` reads its bytes into wire values (`value`), with their fields (`layout`) and source `metadata`.
//! 2. `envelope` says which change that is. Some records are first unwrapped, in `wrapped`.
//! 3. `types` gives each value its logical type.
//! 4. `mapping` applies the table's column rules and filters.
//! 5. `batch` writes the rows. It calls the last two for each value, so that nothing is copied in between.
//!
//! Rows that are already parsed, such as those of a CSV file, enter through [`rows`].

mod batch;
mod decoder;
mod digits;
mod envelope;
mod error;
mod format;
#[doc(hidden)]
pub mod fuzzing;
mod json_text;
mod layout;
pub mod limits;
mod mapping;
mod metadata;
mod options;
mod record;
pub mod rows;
mod schema_id;
#[doc(hidden)]
pub mod simd;
mod types;
mod value;
mod wrapped;

pub use decoder::Decoder;
pub use error::{DecodeError, OptionsError};
pub use format::schemas::{Registered, Schemas};
pub use options::{ColumnRule, DecodeOptions, Filter, Format, OnTypeChange, Records, Tombstones};
pub use record::{Batch, Counts, Headers, Origin, Record};
pub use schema_id::SchemaId;
pub use snowsink_model::{
    Column, ColumnType, FieldOrder, Key, OrderState, OrderTrail, Shape, TableFormat, array_has_placeholder,
    meta,
};
