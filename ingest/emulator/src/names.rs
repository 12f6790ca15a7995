//! The objects that every emulated account starts with.

pub const ACCOUNT: &str = "LOCAL";
pub const USER: &str = "SNOWSINK";
pub const DATABASE: &str = "LOCAL";
pub const SCHEMA: &str = "PUBLIC";
pub const WAREHOUSE: &str = "LOCAL_WH";
pub const ROLE: &str = "INGEST";
/// The one client of the built-in identity provider, at `/oauth/token-request`.
pub(crate) const OAUTH_CLIENT_ID: &str = "snowsink";
