//! The I/O with Snowflake.

mod api;
mod channel;
mod client;
mod connect;
pub(crate) mod dead_letters;
mod maintenance;

pub use api::Snowflake;
pub use channel::{Channel, Uncommitted};
pub use client::Target;
pub(crate) use connect::{ConnectRequest, connect};
pub use dead_letters::HEADER_PREFIX;
