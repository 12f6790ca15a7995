//! `[snowflake]`: its keys, and the connection that they describe.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use snowsink_snowflake::{ClientCredentials, Connection, Credentials, PrivateKey, Secret, quote};

use super::text::{ConfigText, read_text};

pub const DEFAULT_SCHEMA: &str = "PUBLIC";
const PASSPHRASE_VARIABLE: &str = "SNOWFLAKE_PRIVATE_KEY_PASSPHRASE";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Snowflake {
    account: Option<String>,
    user: Option<String>,
    role: Option<String>,
    pub database: Option<String>,
    pub schema: Option<String>,
    pub warehouse: Option<String>,
    pub external_volume: Option<String>,
    private_key: Option<String>,
    private_key_file: Option<PathBuf>,
    private_key_passphrase_file: Option<PathBuf>,
    access_token: Option<String>,
    access_token_file: Option<PathBuf>,
    oauth: Option<OAuth>,
    url: Option<String>,
    ca_file: Option<PathBuf>,
    proxy: Option<String>,
    statement_timeout_seconds: Option<NonZeroU32>,
    pub append_suffix: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OAuth {
    token_url: String,
    client_id: String,
    client_secret: Option<String>,
    client_secret_file: Option<PathBuf>,
    scope: Option<String>,
}

impl Snowflake {
    pub fn connection(&self, text: &ConfigText) -> Result<Connection, String> {
        let required = |key, value: &Option<String>| value.clone().ok_or_else(|| missing(key));
        let (account, user) = (required("account", &self.account)?, required("user", &self.user)?);
        let exact = |name: &Option<String>| name.as_deref().map(quote::resolve);
        Ok(Connection {
            role: self.role.clone(),
            url: self.url.clone(),
            ca_pem: self.ca_file.as_ref().map(|path| text.read_file("ca_file", path)).transpose()?,
            database: Some(quote::resolve(&required("database", &self.database)?)),
            schema: exact(&self.schema).or(Some(DEFAULT_SCHEMA.into())),
            warehouse: exact(&self.warehouse),
            // `${HTTPS_PROXY:-}` leaves an empty one.
            proxy: self.proxy.clone().filter(|proxy| !proxy.trim().is_empty()),
            statement_timeout: self
                .statement_timeout_seconds
                .map(|seconds| Duration::from_secs(seconds.get().into())),
            ..Connection::new(&account, &user, self.credentials(text)?)
        })
    }

    fn credentials(&self, text: &ConfigText) -> Result<Credentials, String> {
        let has_key = self.private_key.is_some() || self.private_key_file.is_some();
        let token = secret(text, "access_token", &self.access_token, &self.access_token_file)?;
        match (has_key, token, &self.oauth) {
            (_, None, None) => self.private_key(text).map(Credentials::KeyPair),
            (false, Some(token), None) => Ok(Credentials::AccessToken(token)),
            (false, None, Some(oauth)) => {
                let secret = secret(text, "client_secret", &oauth.client_secret, &oauth.client_secret_file)?;
                Ok(Credentials::OAuth(ClientCredentials {
                    token_url: oauth.token_url.clone(),
                    client_id: oauth.client_id.clone(),
                    client_secret: secret.ok_or_else(|| missing("oauth.client_secret"))?,
                    scope: oauth.scope.clone(),
                }))
            }
            _ => Err("[snowflake] has several ways to sign in; \
                      keep one of the private key, the access token and `oauth`"
                .into()),
        }
    }

    fn private_key(&self, text: &ConfigText) -> Result<PrivateKey, String> {
        let (key, place) = match (&self.private_key, &self.private_key_file) {
            (Some(key), None) => (key.clone().into_bytes(), "`private_key`".into()),
            (None, Some(path)) => (text.read_file("private_key_file", path)?, path.display().to_string()),
            (None, None) => return Err(missing("private_key_file")),
            (Some(_), Some(_)) => return Err("set `private_key` or `private_key_file`, not both".into()),
        };
        let passphrase = match &self.private_key_passphrase_file {
            Some(path) => Some(secret_file(text, "private_key_passphrase_file", path)?),
            None => std::env::var(PASSPHRASE_VARIABLE).ok(),
        };
        PrivateKey::parse(&key, passphrase.as_deref()).map_err(|error| format!("{place}: {error}"))
    }
}

fn missing(key: &str) -> String {
    format!("[snowflake] needs `{key}`; or use `--local DIR` to try it without Snowflake")
}

/// The value of `key`, or the content of the file that `key_file` names.
fn secret(
    text: &ConfigText,
    key: &str,
    value: &Option<String>,
    file: &Option<PathBuf>,
) -> Result<Option<Secret>, String> {
    let secret = match (value, file) {
        (None, None) => return Ok(None),
        (Some(value), None) => Secret::new(value),
        (None, Some(path)) => Secret::new(secret_file(text, &format!("{key}_file"), path)?),
        (Some(_), Some(_)) => return Err(format!("set `{key}` or `{key}_file`, not both")),
    };
    match secret.expose() {
        "" => Err(format!("the secret for `{key}` is empty")),
        _ => Ok(Some(secret)),
    }
}

/// Its errors leave out the file's name, which may be the secret itself, put under the wrong key.
fn secret_file(text: &ConfigText, key: &str, path: &Path) -> Result<String, String> {
    read_text(&text.folder().join(path))
        .map_err(|error| format!("cannot read the file that `{key}` names: {error}"))
}
