//! What snowsink does beside streaming. Each operation returns a report, and prints nothing.
//!
//! An operation works on a [`Deployment`], and reads Kafka or a dump through [`Source::scan`].

pub mod backfill;
pub mod check;
pub mod dead_letters;
mod deployment;
mod error;
pub mod export;
pub mod offsets;
mod position;
mod retry;
pub mod sample;
mod scanner;
mod source;
pub mod status;
pub mod verify;

pub use deployment::{Deployment, TABLES_AT_ONCE, TableRouter};
pub use error::Error;
pub use scanner::{OwnedRecord, RecordDecoder};
pub use source::{Partition, Source, Topic};
