//! The I/O with Snowflake.

mod api;
mod channel;
mod client;
mod connect;
pub(crate) mod dead_letters;
mod ledger;
mod maintenance;
mod partitioned;
mod rejected_rows;
mod self_test;
mod takeover;

pub use api::Snowflake;
pub use channel::{Channel, Uncommitted};
pub use client::Target;
pub(crate) use connect::{Connect, Connector};
pub use dead_letters::HEADER_PREFIX;
pub use rejected_rows::REJECTED_ROW;
pub use takeover::OtherWriter;
