//! Snowflake's streaming and SQL APIs, and the NDJSON encoder.

mod account;
mod calendar;
mod credentials;
mod error;
mod http;
mod key;
mod name;
pub mod ndjson;
pub mod quote;
mod rows;
mod session;
mod sql;
mod streaming;
mod token;

pub use account::Account;
pub use credentials::{Credentials, Secret};
pub use error::{Error, Remedy};
pub use http::{certificates, is_loopback, root_cause};
pub use key::PrivateKey;
pub use name::ObjectName;
pub use rows::{ResultColumn, Row, Rows};
pub use session::{Connection, Session};
pub use sql::{BinaryFormat, SqlClient};
pub use streaming::{Append, ChannelStatus, OpenOptions, Opened, StreamingClient};
pub use token::jwt_claims;
