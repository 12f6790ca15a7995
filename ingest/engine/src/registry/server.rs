//! One member of a registry: its address, its credentials, and one request to it.

use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Response, StatusCode, Url};
use serde::Deserialize;
use snowsink_snowflake::{BodyError, Secret, is_loopback, read_body, root_cause};

use super::error::RegistryError;

const MAX_REPLY_BYTES: usize = 16 << 20;
const SCHEMA_NOT_FOUND: u32 = 40403;
const CONTENT_NOT_FOUND: [&str; 3] =
    ["ArtifactNotFoundException", "ContentNotFoundException", "VersionNotFoundException"];
const CHECK_URL: &str = "check the URL, which for Apicurio ends in /apis/ccompat/v7";

#[derive(Debug, Clone, Default)]
pub enum RegistryAuth {
    /// Unless the URL has a user and a password.
    #[default]
    None,
    Basic {
        user: String,
        password: Secret,
    },
    Bearer(Secret),
}

pub(super) struct Server {
    /// Has no credentials, so it may be shown.
    pub url: Url,
    auth: RegistryAuth,
}

#[derive(Deserialize)]
pub(super) struct SchemaReply {
    pub schema: String,
    #[serde(rename = "schemaType")]
    pub schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
#[serde(untagged)]
pub(super) enum Reference {
    Subject {
        subject: String,
        version: i64,
    },
    /// Apicurio's group, artifact and version.
    #[serde(skip)]
    Artifact([String; 3]),
}

#[derive(Deserialize, Default)]
struct ErrorReply {
    error_code: Option<u32>,
    message: Option<String>,
    /// Apicurio's class of error.
    name: Option<String>,
}

impl Server {
    pub fn new(typed: &str, auth: &RegistryAuth) -> Result<Self, RegistryError> {
        let invalid = |problem: &str| RegistryError::Settings(problem.into());
        let (scheme, rest) = typed.split_once("://").unwrap_or(("https", typed));
        // Split by hand, since API secrets hold `/` and `#`, which a URL parser would take for the path.
        let (auth, address) = match (rest.rsplit_once('@'), auth) {
            (None, _) => (auth.clone(), rest),
            (Some((credentials, address)), RegistryAuth::None) => {
                let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
                (
                    RegistryAuth::Basic {
                        user: decoded(user).into(),
                        password: Secret::new(decoded(password)),
                    },
                    address,
                )
            }
            _ => return Err(invalid("there are credentials both in the URL and beside it; keep one set")),
        };
        let url = Url::parse(&format!("{scheme}://{address}")).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none()
        });
        let url = url.ok_or_else(|| {
            invalid("the URL is not valid; write it as https://[user:password@]host[:port][/path]")
        })?;
        if matches!(&auth, RegistryAuth::Bearer(token) if HeaderValue::from_str(token.expose()).is_err()) {
            return Err(invalid("`token` has a character that an HTTP header cannot hold"));
        }
        let server = Self { url, auth };
        if server.url.scheme() == "http"
            && !is_loopback(&server.url)
            && !matches!(server.auth, RegistryAuth::None)
        {
            tracing::warn!(
                "the schema registry is plain HTTP, so its credentials cross the network unencrypted"
            );
        }
        Ok(server)
    }

    pub async fn get(
        &self,
        http: &reqwest::Client,
        path: &[&str],
        query: Option<&str>,
    ) -> Result<SchemaReply, RegistryError> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        let body =
            self.get_body(http, url, "application/vnd.schemaregistry.v1+json, application/json").await?;
        serde_json::from_slice(&body).map_err(|_| {
            RegistryError::Request(self.describe(format!("answers with no schema; {CHECK_URL}")))
        })
    }

    pub fn describe(&self, what: String) -> String {
        format!("the schema registry at {} {what}", self.url)
    }

    pub fn unanswered(&self, error: &reqwest::Error) -> RegistryError {
        RegistryError::Request(self.describe(format!("does not answer: {}", explain(error))))
    }

    pub async fn exchange(
        &self,
        sent: reqwest::Result<Response>,
    ) -> Result<(StatusCode, Vec<u8>), RegistryError> {
        let response = sent.map_err(|error| self.unanswered(&error))?;
        let status = response.status();
        match read_body(response, MAX_REPLY_BYTES).await {
            Ok(body) => Ok((status, body)),
            Err(BodyError::Connection(error)) => Err(self.unanswered(&error)),
            Err(error) => Err(RegistryError::Request(self.describe(format!("answers with {error}")))),
        }
    }

    pub async fn get_body(
        &self,
        http: &reqwest::Client,
        url: Url,
        accept: &str,
    ) -> Result<Vec<u8>, RegistryError> {
        let request = http.get(url).header(ACCEPT, accept);
        let request = match &self.auth {
            RegistryAuth::None => request,
            RegistryAuth::Basic { user, password } => request.basic_auth(user, Some(password.expose())),
            RegistryAuth::Bearer(token) => request.bearer_auth(token.expose()),
        };
        let (status, body) = self.exchange(request.send().await).await?;
        if status.is_success() {
            return Ok(body);
        }
        let ErrorReply { error_code, message, name } = serde_json::from_slice(&body).unwrap_or_default();
        let error_code = name
            .filter(|name| CONTENT_NOT_FOUND.contains(&&**name))
            .map_or(error_code, |_| Some(SCHEMA_NOT_FOUND));
        let detail = match (status, message) {
            // Its own words are left out, as they may repeat the credentials.
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                "; check `user` and `password`, or `token`, under [schema_registry]".into()
            }
            (StatusCode::NOT_FOUND, _) if error_code.is_none_or(|code| code == 404) => {
                format!("; {CHECK_URL}")
            }
            (_, Some(message)) => format!(": {}", printable(&message)),
            _ if status.is_redirection() => format!("; {CHECK_URL}"),
            _ => String::new(),
        };
        let message = self.describe(format!("answers {status}{detail}"));
        Err(match (status, error_code) {
            (StatusCode::NOT_FOUND, Some(SCHEMA_NOT_FOUND)) => RegistryError::UnknownSchema(message),
            _ => RegistryError::Request(message),
        })
    }
}

fn explain(error: &reqwest::Error) -> String {
    let cause = root_cause(error);
    if cause.contains("certificate verify failed") {
        format!("{cause}; set `ca_file` under [schema_registry]")
    } else {
        cause
    }
}

/// A registry's own text, on one short line.
pub(super) fn printable(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
