//! Snowflake's streaming and SQL APIs, and the NDJSON encoder.

mod account;
mod calendar;
mod connection;
mod error;
mod http;
mod key;
mod name;
pub mod ndjson;
mod oauth;
pub mod quote;
mod rows;
mod secret;
mod session;
mod sign_in;
mod sql;
mod streaming;
mod text;
mod token;

pub use account::Account;
pub use connection::{Connection, Credentials};
pub use error::{Error, Remedy};
pub use http::{BodyError, HttpSettings, is_loopback, read_body, root_cause};
pub use key::PrivateKey;
pub use name::ObjectName;
pub use oauth::{ClientCredentials, Grant, IdentityProvider};
pub use rows::{ResultColumn, Row, Rows};
pub use secret::Secret;
pub use session::Session;
pub use sql::{BinaryFormat, SqlClient};
pub use streaming::{Append, ChannelStatus, OpenOptions, Opened, StreamingClient};
pub use text::{NotText, decode_text};
pub use token::jwt_claims;
