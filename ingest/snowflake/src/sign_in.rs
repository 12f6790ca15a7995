//! Signing in to the account host and to the ingest host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Url};

use crate::account::Account;
use crate::connection::{Connection, Credentials};
use crate::error::{Error, Remedy};
use crate::http::{self, HttpSettings, MAX_TOKEN_REPLY_BYTES, Reply};
use crate::oauth::{ClientCredentials, Grant, IdentityProvider};
use crate::quote;
use crate::token::{Bearer, TokenCache};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Room for 4 MB on a slow link, and for the 45 s that the SQL API may hold a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
/// Under Snowflake's limit of an hour, with room for a clock that is ahead.
const JWT_VALIDITY_SECONDS: i64 = 50 * 60;
/// Snowflake documents refusing a JWT that is over 60 s old.
const JWT_REUSE: Duration = Duration::from_secs(20);

/// Holds the tokens of a session, and renews them.
pub(crate) struct Authenticator {
    pub connection: Connection,
    /// The exact name.
    pub role: Option<String>,
    pub http: Client,
    account_url: Url,
    /// `ACCOUNT.USER`.
    subject: String,
    identity_provider: Option<IdentityProvider>,
    login: TokenCache<Bearer>,
    ingest: TokenCache<Ingest>,
    /// Once the account has answered, a 404 is transient and does not mean a wrong account name.
    account_found: AtomicBool,
}

/// The ingest host and the token that is scoped to it.
pub(crate) struct Ingest {
    /// Scheme, host and port, with no slash at the end.
    pub origin: String,
    pub bearer: Bearer,
}

impl Authenticator {
    pub fn new(connection: Connection) -> Result<Self, Error> {
        let account = Account::parse(&connection.account)?;
        let account_url = http::parse_url("url", connection.url.as_deref().unwrap_or(&account.host))?;
        let user = connection.user.trim().trim_matches('"').to_uppercase();
        if user.is_empty() && matches!(connection.credentials, Credentials::KeyPair(_)) {
            return Err(Error::settings(
                "`user` is empty; set it to the LOGIN_NAME that DESCRIBE USER shows",
            ));
        }
        let role = connection.role.as_deref().map(quote::resolve).filter(|role| !role.is_empty());
        if let Some(role) = role.as_deref().filter(|role| role.contains(char::is_whitespace)) {
            return Err(Error::settings(format!(
                "Snowpipe Streaming cannot ask for the role `{role}`, as its name has a space; \
                 make it the user's DEFAULT_ROLE and leave `role` out"
            )));
        }
        let settings = HttpSettings {
            proxy: connection.proxy.as_deref(),
            ca_pem: connection.ca_pem.as_deref(),
            connect_timeout: CONNECT_TIMEOUT,
            timeout: REQUEST_TIMEOUT,
        };
        let identity_provider = match &connection.credentials {
            Credentials::OAuth(client) => {
                let scope = client.scope.clone().or_else(|| role.as_deref().map(role_scope));
                Some(IdentityProvider::new(ClientCredentials { scope, ..client.clone() }, &settings)?)
            }
            _ => None,
        };
        Ok(Self {
            http: settings.client(http::is_loopback(&account_url))?,
            subject: format!("{}.{user}", account.name),
            connection,
            role,
            account_url,
            identity_provider,
            login: TokenCache::default(),
            ingest: TokenCache::default(),
            account_found: AtomicBool::new(false),
        })
    }

    pub fn account_url(&self, path: &str) -> String {
        format!("{}{path}", self.account_url.origin().ascii_serialization())
    }

    /// Sends a request to the account host, and once more with a new token after a 401.
    pub async fn send_to_account(
        &self,
        request: impl Fn(&Bearer) -> RequestBuilder,
        max_reply_bytes: usize,
    ) -> Result<Reply, Error> {
        let bearer = self.login.get(self.sign_in()).await?;
        let mut reply = http::send(request(&bearer), max_reply_bytes).await?;
        if reply.status == 401 {
            self.login.discard(&bearer);
            let bearer = self.login.get(self.sign_in()).await?;
            reply = http::send(request(&bearer), max_reply_bytes).await?;
        }
        if reply.is_success() {
            self.account_found.store(true, Ordering::Relaxed);
        }
        Ok(reply)
    }

    async fn sign_in(&self) -> Result<(Bearer, Duration), Error> {
        match &self.connection.credentials {
            Credentials::KeyPair(key) => {
                let now = jiff::Timestamp::now().as_second();
                let token = key.sign_jwt(&self.subject, now, now + JWT_VALIDITY_SECONDS)?;
                Ok((Bearer { token, kind: "KEYPAIR_JWT" }, JWT_REUSE))
            }
            Credentials::AccessToken(token) => {
                Ok((Bearer { token: token.clone(), kind: "PROGRAMMATIC_ACCESS_TOKEN" }, JWT_REUSE))
            }
            Credentials::OAuth(_) => {
                let provider = self.identity_provider.as_ref().expect("made together with OAuth credentials");
                provider.grant().await.map(Bearer::granted)
            }
        }
    }

    pub async fn ingest(&self) -> Result<Arc<Ingest>, Error> {
        self.ingest
            .get(Box::pin(async {
                let host =
                    self.discover_host().await.map_err(|error| error.during("find the ingest host"))?;
                self.scope_token(&host).await.map_err(|error| error.during("get a streaming token"))
            }))
            .await
    }

    /// The next call finds the host again and gets a new token.
    pub fn forget_ingest(&self, refused: &Arc<Ingest>) {
        self.ingest.discard(refused);
    }

    async fn discover_host(&self) -> Result<String, Error> {
        let url = self.account_url("/v2/streaming/hostname");
        let reply = self.send_sign_in(|bearer| bearer.authorize(self.http.get(&url))).await?;
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte);
        let host = reply.text_or_field(&["hostname"]).map(|host| host.replace('_', "-"));
        host.filter(|host| host.bytes().all(allowed)).ok_or_else(|| {
            Error::transient("the reply is no host name")
                .with_fix("check that `url` and `proxy` lead to Snowflake")
        })
    }

    async fn scope_token(&self, host: &str) -> Result<(Ingest, Duration), Error> {
        let scope = self
            .role
            .as_deref()
            .map_or_else(|| host.to_owned(), |role| format!("{host} {}", role_scope(role)));
        let url = self.account_url("/oauth/token");
        let exchange = |bearer: &Bearer, token_type: &str| {
            self.http.post(&url).form(&[
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", bearer.token.expose()),
                ("subject_token_type", token_type),
                ("scope", &scope),
            ])
        };
        let request = |bearer: &Bearer| match self.connection.credentials {
            Credentials::KeyPair(_) => bearer
                .authorize(self.http.post(&url))
                .form(&[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("scope", &scope)]),
            Credentials::AccessToken(_) => exchange(bearer, "programmatic_access_token"),
            Credentials::OAuth(_) => exchange(bearer, "urn:ietf:params:oauth:token-type:access_token"),
        };
        let (bearer, lifetime) = Bearer::granted(Grant::read(&self.send_sign_in(request).await?)?);

        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let port =
            self.account_url.port().filter(|_| !has_port).map(|port| format!(":{port}")).unwrap_or_default();
        Ok((Ingest { origin: format!("{}://{host}{port}", self.account_url.scheme()), bearer }, lifetime))
    }

    async fn send_sign_in(&self, request: impl Fn(&Bearer) -> RequestBuilder) -> Result<Reply, Error> {
        let reply = self.send_to_account(request, MAX_TOKEN_REPLY_BYTES).await?;
        if reply.is_success() { Ok(reply) } else { Err(self.explain(reply.refusal())) }
    }

    /// Adds the fix to a refusal by the account host.
    pub fn explain(&self, error: Error) -> Error {
        let user = self.connection.user.trim();
        let fix = match (error.status(), error.code(), &self.connection.credentials) {
            (_, Some("390186" | "390189"), _) => {
                let role = self.role.as_deref().map_or_else(|| "<role>".to_owned(), quote::identifier_if_needed);
                format!("check `role`, or run GRANT ROLE {role} TO USER {user}")
            }
            (_, Some("390422"), _) => "allow this machine's address in the user's network policy".to_owned(),
            (Some(401), _, Credentials::KeyPair(key)) => format!(
                "check that `account` and `user` give {}, that DESCRIBE USER {user} shows the key {}, \
                 and that this machine's clock is right",
                self.subject,
                key.fingerprint()
            ),
            (Some(401), _, Credentials::AccessToken(_)) => {
                "check that the access token has not expired, and that the user has a network policy".to_owned()
            }
            (Some(401), _, Credentials::OAuth(_)) => {
                "find the cause with SYSTEM$VERIFY_EXTERNAL_OAUTH_TOKEN, and check that the scope names the role".to_owned()
            }
            (Some(404), ..) if self.account_found.load(Ordering::Relaxed) => return error.with_remedy(Remedy::Retry),
            (Some(403), ..) => "check `account`, and that the network policy allows this machine".to_owned(),
            (Some(300..=399 | 404), ..) => {
                format!("no account answers at {}; check `account` (or `url`)", self.account_url(""))
            }
            _ => return error,
        };
        error.with_fix(fix)
    }
}

fn role_scope(role: &str) -> String {
    format!("session:role:{}", quote::identifier_if_needed(role))
}
