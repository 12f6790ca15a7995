//! The OAuth client-credentials grant, for Snowflake and for Kafka.

use std::fmt;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Url};

use crate::error::Error;
use crate::http::{self, HttpSettings, MAX_TOKEN_REPLY_BYTES, Reply};
use crate::secret::Secret;

#[derive(Clone)]
pub struct ClientCredentials {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for ClientCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientCredentials").finish_non_exhaustive()
    }
}

/// The reply of a token endpoint.
pub struct Grant {
    pub token: Secret,
    pub expires_in: Option<Duration>,
}

impl Grant {
    pub(crate) fn read(reply: &Reply) -> Result<Self, Error> {
        let token = reply
            .text_or_field(&["token", "access_token"])
            .filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| Error::transient("the reply holds no token"))?;
        let seconds = reply.field(&["expires_in"]).and_then(|seconds| seconds.parse().ok());
        let expires_in = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(Self { token: Secret::new(token), expires_in })
    }
}

pub struct IdentityProvider {
    http: Client,
    url: Url,
    credentials: ClientCredentials,
}

impl IdentityProvider {
    pub fn new(credentials: ClientCredentials, settings: &HttpSettings<'_>) -> Result<Self, Error> {
        let url = http::parse_url("token_url", &credentials.token_url)?;
        Ok(Self { http: settings.client(http::is_loopback(&url))?, url, credentials })
    }

    pub async fn grant(&self) -> Result<Grant, Error> {
        self.request_token().await.map_err(|error| error.during("get a token from the identity provider"))
    }

    async fn request_token(&self) -> Result<Grant, Error> {
        let ClientCredentials { client_id, client_secret, scope, .. } = &self.credentials;
        let post = || self.http.post(self.url.clone());
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(scope.as_deref().map(|scope| ("scope", scope)));
        let mut reply = send(post().basic_auth(client_id, Some(client_secret.expose())).form(&form)).await?;
        // A provider registers a client for one of two ways to present its secret.
        if matches!(reply.status, 400 | 401) {
            form.extend([("client_id", client_id.as_str()), ("client_secret", client_secret.expose())]);
            reply = send(post().form(&form)).await?;
        }
        if !reply.is_success() {
            let fix = "check the token URL, the client's id and secret, and the scope";
            return Err(reply.refusal().with_fix(fix));
        }
        Grant::read(&reply)
    }
}

async fn send(request: RequestBuilder) -> Result<Reply, Error> {
    let reply = http::send(request, MAX_TOKEN_REPLY_BYTES).await;
    reply.map_err(|error| error.with_fix("check `token_url`, `ca_file` and the network"))
}
