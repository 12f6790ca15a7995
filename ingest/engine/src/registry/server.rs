//! One member of a registry: its address, its credentials, and one request to it.

use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use snowsink_snowflake::{Secret, is_loopback, root_cause};

use super::RegistryAuth;

const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(super) struct Server {
    /// Has no credentials, so it may be shown.
    pub url: Url,
    auth: RegistryAuth,
}

#[derive(Deserialize)]
pub(super) struct Answer {
    pub schema: String,
    #[serde(rename = "schemaType")]
    pub schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone, PartialEq, Eq, Hash)]
pub(super) struct Reference {
    pub subject: String,
    pub version: i64,
}

#[derive(Deserialize, Default)]
struct Complaint {
    error_code: Option<u32>,
    message: Option<String>,
}

pub(super) struct Failure {
    /// The registry's own code, which a proxy's 404 does not have.
    pub code: Option<u32>,
    pub text: String,
}

impl Server {
    pub fn new(typed: &str, auth: &RegistryAuth) -> Result<Self, String> {
        let (scheme, rest) = typed.split_once("://").unwrap_or(("https", typed));
        // EncodedBatch by hand, since API secrets hold `/` and `#`, which a URL parser would take for the path.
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
            _ => return Err("there are credentials both in the URL and beside it; keep one set".into()),
        };
        let url = Url::parse(&format!("{scheme}://{address}")).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none()
        });
        let url =
            url.ok_or("the URL is not valid; write it as https://[user:password@]host[:port][/path]")?;
        if matches!(&auth, RegistryAuth::Bearer(token) if HeaderValue::from_str(token.expose()).is_err()) {
            return Err("`token` has a character that an HTTP header cannot hold".into());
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
    ) -> Result<Answer, Failure> {
        let failure = |code, what: String| Failure {
            code,
            text: format!("the schema registry at {} {what}", self.url),
        };
        let unanswered = |error| failure(None, format!("does not answer: {}", explain(&error)));
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        let request =
            http.get(url).header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        let request = match &self.auth {
            RegistryAuth::None => request,
            RegistryAuth::Basic { user, password } => request.basic_auth(user, Some(password.expose())),
            RegistryAuth::Bearer(token) => request.bearer_auth(token.expose()),
        };
        let (mut response, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(failure(None, format!("answers with more than {MAX_ANSWER_BYTES} bytes")));
            }
        }

        const CHECK_URL: &str = "check the URL, which for Apicurio ends in /apis/ccompat/v7";
        let status = response.status();
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|_| failure(None, format!("answers with no schema; {CHECK_URL}")));
        }
        let Complaint { error_code, message } = serde_json::from_slice(&body).unwrap_or_default();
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
        Err(failure(
            error_code.filter(|_| status == StatusCode::NOT_FOUND),
            format!("answers {status}{detail}"),
        ))
    }
}

pub(super) fn explain(error: &reqwest::Error) -> String {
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
