//! What snowsink does beside streaming. Each operation returns a report, and prints nothing.
//!
//! An operation works on a [`Deployment`], and reads Kafka or a dump through a [`Source`].

pub mod backfill;
pub mod check;
mod database;
pub mod dead_letters;
pub mod decode;
mod deployment;
pub mod erase;
mod error;
mod export;
pub mod offsets;
mod part;
mod plan;
mod position;
mod sample;
mod scanner;
mod source;
pub mod status;
pub mod verify;

pub use database::{DatabaseOptions, DatabaseUrl};
pub use deployment::{Deployment, TableRouter};
pub use error::Error;
pub use export::ExportOptions;
pub use plan::plan;
pub use source::Source;
