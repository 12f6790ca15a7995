//! HTTP clients and replies of bounded size. Snowflake's error bodies come in several shapes.

use std::error::Error as _;
use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, Proxy, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Error;
use crate::text::decode_text;

/// Tokens and host names take a few kilobytes.
pub(crate) const MAX_TOKEN_REPLY_BYTES: usize = 1 << 20;
/// Under the minute after which load balancers drop an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_QUOTED_CHARS: usize = 2000;

/// Parses the URL of the given setting. A bare host means HTTPS.
pub(crate) fn parse_url(setting: &str, typed: &str) -> Result<Url, Error> {
    let typed = typed.trim();
    let whole = if typed.contains("://") { typed.to_owned() } else { format!("https://{typed}") };
    // The text may hold a password, so the error does not repeat it.
    let url =
        Url::parse(&whole).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
    let url = url.ok_or_else(|| {
        Error::settings(format!("`{setting}` is not a URL; write it as https://host[:port]"))
    })?;
    if url.scheme() == "http" && !is_loopback(&url) {
        tracing::warn!("`{setting}` is plain HTTP, so credentials cross the network unencrypted");
    }
    Ok(url)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// How to reach a server: Snowflake, an identity provider or a schema registry.
pub struct HttpSettings<'a> {
    /// Replaces the proxy that the environment names.
    pub proxy: Option<&'a str>,
    /// The content of a `ca_file`.
    pub ca_pem: Option<&'a [u8]>,
    pub connect_timeout: Duration,
    pub timeout: Duration,
}

impl HttpSettings<'_> {
    /// A connection pool that follows no redirects. For loopback it ignores the environment's proxy.
    pub fn client(&self, is_loopback: bool) -> Result<Client, Error> {
        self.client_on_demand(is_loopback)?()
    }

    /// Checks the settings now, and leaves the rest for a caller that may never need it: loading the system's
    /// certificates takes a tenth of a second.
    pub fn client_on_demand(
        &self,
        is_loopback: bool,
    ) -> Result<impl FnOnce() -> Result<Client, Error> + Send + use<>, Error> {
        let mut builder = Client::builder()
            .user_agent(concat!("snowsink/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(self.connect_timeout)
            .timeout(self.timeout)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if let Some(proxy) = self.proxy {
            let malformed =
                || Error::settings("`proxy` is not a URL; write it as http://[user:password@]host:port");
            if proxy.split_once("://").is_some_and(|(scheme, _)| !matches!(scheme.trim(), "http" | "https")) {
                return Err(malformed());
            }
            builder = builder.proxy(Proxy::all(proxy.trim()).map_err(|_| malformed())?);
        } else if is_loopback {
            builder = builder.no_proxy();
        }
        if let Some(pem) = self.ca_pem {
            builder = builder.tls_certs_merge(certificates(pem)?);
        }
        let failed = |error| Error::settings(format!("cannot set up TLS: {}", root_cause(&error)));
        Ok(move || builder.build().map_err(failed))
    }
}

/// One certificate in DER, or several in PEM.
fn certificates(saved: &[u8]) -> Result<Vec<Certificate>, Error> {
    if let Ok(certificate) = Certificate::from_der(saved) {
        return Ok(vec![certificate]);
    }
    let pem = decode_text(saved).map_err(|error| Error::settings(format!("`ca_file`: {error}")))?;
    Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::settings("`ca_file` holds no certificate; give a PEM file with a BEGIN CERTIFICATE line")
    })
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error(transparent)]
    Connection(#[from] reqwest::Error),
    #[error("more than {0} bytes")]
    TooLarge(usize),
    #[error("broken gzip: {0}")]
    Gzip(#[from] io::Error),
}

/// The body of a reply, which may have `max_bytes` both before and after decompression.
pub async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, BodyError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > max_bytes {
            return Err(BodyError::TooLarge(max_bytes));
        }
        body.extend_from_slice(&chunk);
    }
    // Snowflake compresses the later partitions of a result whether or not that was asked for.
    if !body.starts_with(&[0x1f, 0x8b]) {
        return Ok(body);
    }
    let mut plain = Vec::new();
    MultiGzDecoder::new(&body[..]).take(max_bytes as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > max_bytes { Err(BodyError::TooLarge(max_bytes)) } else { Ok(plain) }
}

pub(crate) struct Reply {
    pub status: u16,
    body: Vec<u8>,
}

/// Any HTTP status is `Ok`. It fails only without a complete reply.
pub(crate) async fn send(request: RequestBuilder, max_reply_bytes: usize) -> Result<Reply, Error> {
    let response = request.send().await.map_err(unanswered)?;
    let status = response.status().as_u16();
    match read_body(response, max_reply_bytes).await {
        Ok(body) => Ok(Reply { status, body }),
        Err(BodyError::Connection(error)) => Err(unanswered(error)),
        Err(error) => Err(Error::transient(format!("the reply is {error}"))),
    }
}

fn unanswered(error: reqwest::Error) -> Error {
    let host =
        error.url().map_or("the server", Url::authority).rsplit('@').next().unwrap_or_default().to_owned();
    let error = error.without_url();
    let cause = root_cause(&error);
    if error.is_builder() {
        Error::settings(format!("the request cannot be built: {cause}"))
            .with_fix("look for line breaks or other stray characters in the credentials")
    } else if cause.contains("certificate verify failed") {
        Error::unsent(format!("the TLS certificate of {host} is not trusted: {cause}")).with_fix(
            "install the system's CA certificates, or set `ca_file` if a proxy or an emulator signs with its own",
        )
    } else if error.is_connect() {
        Error::unsent(format!("no connection to {host}: {cause}")).with_fix(
            "check `account` (or `url`), DNS, the firewall and `proxy`; \
             over PrivateLink the ingest host needs a DNS record of its own",
        )
    } else if error.is_timeout() {
        Error::transient(format!("{host} did not answer in time"))
    } else {
        Error::transient(format!("the connection to {host} broke: {cause}"))
    }
}

/// The innermost cause, since the outer ones only say "error sending request".
pub fn root_cause(error: &reqwest::Error) -> String {
    std::iter::successors(error.source(), |&cause| cause.source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| {
            // serde's own text may quote a value, which may be a token or a user's data.
            Error::transient(format!("the reply is not the expected JSON (at byte {})", error.column()))
                .with_fix("check that `url` and `proxy` lead to Snowflake")
        })
    }

    /// A value that comes as plain text, as a JSON string, or under one of `keys`.
    pub fn text_or_field(&self, keys: &[&str]) -> Option<String> {
        let text = match serde_json::from_slice(&self.body) {
            Ok(Value::String(text)) => text,
            Ok(object @ Value::Object(_)) => field(&object, keys)?,
            _ => String::from_utf8_lossy(&self.body).into_owned(),
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn field(&self, keys: &[&str]) -> Option<String> {
        field(&serde_json::from_slice(&self.body).ok()?, keys)
    }

    /// The reply as an error whose remedy follows from the status alone.
    pub fn refusal(&self) -> Error {
        let message =
            self.text_or_field(&["message", "error_description", "error_message"]).unwrap_or_default();
        let is_symbol = |word: &&str| {
            word.contains('_') && word.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
        };
        let code = self
            .field(&["error_code", "code", "error"])
            .filter(|code| *code != self.status.to_string())
            .or_else(|| message.split([' ', ':']).next().filter(is_symbol).map(str::to_owned));
        let message = if message.is_empty() || message.starts_with('<') {
            let status = reqwest::StatusCode::from_u16(self.status).ok();
            status.and_then(|status| status.canonical_reason()).unwrap_or("refused").to_owned()
        } else {
            message.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_QUOTED_CHARS).collect()
        };
        Error::refused(self.status, code, self.field(&["sqlState"]), message)
    }
}

/// The first of `keys` that holds a number or some text.
pub(crate) fn field(object: &Value, keys: &[&str]) -> Option<String> {
    keys.iter().find_map(|key| match object.get(key)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}
