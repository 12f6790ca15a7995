//! The settings of a session.

use std::fmt;
use std::time::Duration;

use crate::key::PrivateKey;
use crate::oauth::ClientCredentials;
use crate::secret::Secret;

#[derive(Debug, Clone)]
pub enum Credentials {
    KeyPair(PrivateKey),
    /// A programmatic access token.
    AccessToken(Secret),
    /// For an identity provider that Snowflake trusts.
    OAuth(ClientCredentials),
}

/// The account, the user and the network settings.
#[derive(Clone)]
pub struct Connection {
    pub account: String,
    /// The login name.
    pub user: String,
    /// As typed: folded to upper case unless quoted. `None` is the user's default role.
    pub role: Option<String>,
    pub credentials: Credentials,
    /// Replaces the address that `account` gives.
    pub url: Option<String>,
    /// Certificates to trust beside the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// Replaces the proxy that the environment names.
    pub proxy: Option<String>,
    /// The context of SQL statements, in exact names.
    pub database: Option<String>,
    pub schema: Option<String>,
    pub warehouse: Option<String>,
    pub statement_timeout: Option<Duration>,
}

impl Connection {
    pub fn new(account: &str, user: &str, credentials: Credentials) -> Self {
        Self {
            account: account.to_owned(),
            user: user.to_owned(),
            role: None,
            credentials,
            url: None,
            ca_pem: None,
            proxy: None,
            database: None,
            schema: None,
            warehouse: None,
            statement_timeout: None,
        }
    }
}

/// Leaves out the URLs, which may hold passwords.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Connection");
        fields.field("account", &self.account).field("user", &self.user).field("role", &self.role);
        fields.finish_non_exhaustive()
    }
}
