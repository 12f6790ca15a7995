//! Kafka records to Arrow changelog batches. There is no I/O here.
//!
//! A front end (`json`, `avro`) reads a record's bytes into wire values (`value`). The `table` gives them their
//! logical `types`, applies the `mapping`, and builds the rows.

mod avro;
mod decoder;
pub mod export;
mod frame;
#[doc(hidden)]
pub mod fuzzing;
mod json;
mod json_schema;
pub mod limits;
mod mapping;
mod options;
mod prefetch;
mod ranges;
mod record;
mod schemas;
#[doc(hidden)]
pub mod simd;
mod table;
mod types;
mod value;

pub use decoder::Decoder;
pub use options::{
    ColumnRule, ConcatPart, DecodeOptions, EncryptMethod, Filter, Format, HashMethod, Literal, OnTypeChange,
    Passphrase, Records, Tombstones,
};
pub use record::{Batch, Counts, DecodeError, Headers, Origin, Record};
pub use schemas::{Registered, Schemas};
pub use snowsink_model::{Column, ColumnType, Key, OrderState, OrderTrail, Shape, meta};
