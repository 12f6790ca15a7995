//! Signing in: key-pair JWTs, programmatic access tokens, OAuth, and the scoped tokens of the streaming API.

use std::collections::HashMap;

use axum::extract::Query;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL};
use openssl::hash::MessageDigest;
use openssl::sign::Verifier;
use serde::Deserialize;
use serde_json::json;

use super::server::{Request, Server};
use crate::account::Account;
use crate::account::clock::real_ms;
use crate::cursor::Cursor;
use crate::faults::Route;
use crate::names::{ACCOUNT, OAUTH_CLIENT_ID, USER};
use crate::refusal::{Answer, Refusal, reply};
use crate::settings::Quirk;
use crate::sql_error::SqlError;
use crate::tokens::{Identity, PublicKey, Purpose, jwt_part, public_key, same};

const TOKEN_TYPE_HEADER: &str = "x-snowflake-authorization-token-type";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const OAUTH_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:access_token";
const JWT_MAX_AGE_S: i64 = 3600;
/// Documented for signing in, though clients are seen to use older ones.
const STREAMING_JWT_MAX_AGE_S: i64 = 60;
const CLOCK_SKEW_S: i64 = 60;

/// The claims of a client's key-pair JWT.
#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    iat: i64,
    exp: i64,
    scp: Option<String>,
}

impl Account {
    fn verify_jwt(&self, token: &str, max_age_s: i64) -> Result<Identity, Refusal> {
        let invalid = |reason| Refusal::new(401, "390144", format_args!("JWT token is invalid: {reason}."));
        let claims: Claims = jwt_part(token, 1).ok_or_else(|| invalid("its claims cannot be read"))?;
        if jwt_part::<serde_json::Value>(token, 0).is_none_or(|header| header["alg"] != "RS256") {
            return Err(invalid("its algorithm is not RS256"));
        }
        let user = claims.sub.strip_prefix(&format!("{ACCOUNT}."));
        let user = user.ok_or_else(|| invalid("it names another account"))?;
        let keys =
            ["RSA_PUBLIC_KEY", "RSA_PUBLIC_KEY_2"].map(|key| public_key(&self.user_property(user, key)?));
        let is_issuer = |key: &PublicKey| claims.iss == format!("{}.SHA256:{}", claims.sub, key.fingerprint);
        let key = keys.into_iter().flatten().find(is_issuer);
        let key =
            key.ok_or_else(|| invalid("its issuer is not a user and the fingerprint of that user's key"))?;
        let (signed, signature) = token.rsplit_once('.').unwrap_or_default();
        let signature = BASE64_URL.decode(signature).unwrap_or_default();
        let verified = Verifier::new(MessageDigest::sha256(), &key.key)
            .and_then(|mut v| v.verify_oneshot(&signature, signed.as_bytes()));
        if !verified.unwrap_or(false) {
            return Err(invalid("its signature is wrong"));
        }
        // Snowflake's own SDK counts in milliseconds, and keeps its JWT for longer.
        let (unit, max_age_s) =
            if claims.iat > 100_000_000_000 { (1000, JWT_MAX_AGE_S) } else { (1, max_age_s) };
        let now = real_ms() / 1000;
        if claims.exp / unit <= now || !(now - max_age_s..=now + CLOCK_SKEW_S).contains(&(claims.iat / unit))
        {
            return Err(invalid("it has expired, or was not issued just now"));
        }
        Ok(Identity { user: user.into(), role: claims.scp.as_deref().and_then(role_in) })
    }
}

fn role_in(scope: &str) -> Option<String> {
    let role = scope.split(' ').find_map(|part| part.strip_prefix("session:role:"))?;
    Some(Cursor::name_in(role).map_or_else(|_| role.to_owned(), |parts| parts.join(".")))
}

impl Request {
    fn bearer(&self) -> Result<&str, Refusal> {
        let token = self.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        token.ok_or_else(|| {
            Refusal::new(401, "390146", "Bearer token is missing in the HTTP request authorization header.")
        })
    }

    fn form(&self) -> HashMap<String, String> {
        let uri = Uri::try_from(format!("/?{}", String::from_utf8_lossy(&self.body).replace(' ', "+"))).ok();
        uri.and_then(|uri| Query::try_from_uri(&uri).ok()).map(|Query(form)| form).unwrap_or_default()
    }

    /// The host that the client called, without the port.
    fn host(&self) -> &str {
        let authority = self.header("host").unwrap_or("localhost");
        authority
            .rsplit_once(':')
            .filter(|(_, port)| !port.ends_with(']'))
            .map_or(authority, |(host, _)| host)
    }
}

impl Server {
    /// Signs in on the account host. The type header is optional, and binding when it is there.
    pub(super) async fn sign_in(&self, request: &Request) -> Result<Identity, Refusal> {
        let token = request.bearer()?;
        match request.header(TOKEN_TYPE_HEADER) {
            Some("OAUTH") => self.issuer.verify(token, &[Purpose::OAuth]),
            Some("PROGRAMMATIC_ACCESS_TOKEN") => self.issuer.verify(token, &[Purpose::AccessToken]),
            None if let Ok(identity) = self.issuer.verify(token, &[Purpose::OAuth, Purpose::AccessToken]) => {
                Ok(identity)
            }
            _ => {
                let for_streaming = matches!(request.route, Route::Hostname | Route::Token);
                let (token, max_age_s) =
                    (token.to_owned(), if for_streaming { STREAMING_JWT_MAX_AGE_S } else { JWT_MAX_AGE_S });
                self.worker.run(move |account| account.verify_jwt(&token, max_age_s)).await?
            }
        }
    }

    /// The role of a request to the ingest host, which takes no JWT.
    pub(super) async fn streaming_role(&self, request: &Request) -> Result<String, Refusal> {
        match self.issuer.verify(request.bearer()?, &[Purpose::Scoped, Purpose::AccessToken])? {
            Identity { role: Some(role), .. } => Ok(role),
            identity => self.role_of(identity).await,
        }
    }

    async fn role_of(&self, Identity { user, role }: Identity) -> Result<String, Refusal> {
        let role = self.worker.run(move |account| account.assume_role(&user, role.as_deref())).await?;
        role.map_err(|error| Refusal::new(401, &error.code, &error.message))
    }

    fn text_or_json(&self, key: &str, text: &str) -> Response {
        if self.has(Quirk::JsonAuthReplies) {
            reply(200, json!({ key: text }))
        } else {
            text.to_owned().into_response()
        }
    }

    pub(super) async fn hostname(&self, request: &Request) -> Answer {
        self.sign_in(request).await?;
        Ok(self.text_or_json("hostname", request.host()))
    }

    pub(super) async fn scoped_token(&self, request: &Request) -> Answer {
        let form = request.form();
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let identity = match (field("grant_type"), field("subject_token_type")) {
            (JWT_BEARER, _) if request.header(TOKEN_TYPE_HEADER).is_none_or(|kind| kind == "KEYPAIR_JWT") => {
                self.sign_in(request).await?
            }
            (TOKEN_EXCHANGE, "programmatic_access_token") => {
                self.issuer.verify(field("subject_token"), &[Purpose::AccessToken])?
            }
            (TOKEN_EXCHANGE, OAUTH_TOKEN_TYPE) => {
                self.issuer.verify(field("subject_token"), &[Purpose::OAuth])?
            }
            _ => {
                return Err(Refusal::new(
                    400,
                    "unsupported_grant_type",
                    "This grant does not go with this kind of token.",
                ));
            }
        };
        if !field("scope").split(' ').any(|part| part.starts_with(request.host())) {
            return Err(Refusal::new(400, "invalid_scope", "The scope must name the ingest host."));
        }
        let user = identity.user.clone();
        let role =
            self.role_of(Identity { role: role_in(field("scope")).or(identity.role), ..identity }).await?;
        let (token, described) = self.issue(Purpose::Scoped, Identity { user, role: Some(role) })?;
        Ok(if field("grant_type") == JWT_BEARER { self.text_or_json("token", &token) } else { described })
    }

    /// Plays an identity provider that knows one client, which acts as `SNOWSINK`.
    pub(super) fn identity_provider(&self, request: &Request) -> Answer {
        let form = request.form();
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let basic = request
            .header("authorization")
            .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let given = basic.and_then(|pair| String::from_utf8(pair).ok());
        let given = given.unwrap_or_else(|| format!("{}:{}", field("client_id"), field("client_secret")));
        let secret = self.issuer.client_secret().map_err(SqlError::internal)?;
        if !same(&given, &format!("{OAUTH_CLIENT_ID}:{secret}")) {
            let description = "Unknown client or wrong secret.";
            return Ok(reply(401, json!({ "error": "invalid_client", "error_description": description })));
        }
        if field("grant_type") != "client_credentials" {
            return Ok(reply(400, json!({ "error": "unsupported_grant_type" })));
        }
        Ok(self.issue(Purpose::OAuth, Identity { user: USER.into(), role: role_in(field("scope")) })?.1)
    }

    /// The token, and the OAuth reply that grants it.
    fn issue(&self, purpose: Purpose, identity: Identity) -> Result<(String, Response), Refusal> {
        let lifetime = self.settings.lock().token_lifetime_s;
        let token = self.issuer.issue(purpose, identity, lifetime).map_err(SqlError::internal)?;
        let granted =
            reply(200, json!({ "access_token": token, "token_type": "Bearer", "expires_in": lifetime }));
        Ok((token, granted))
    }
}
