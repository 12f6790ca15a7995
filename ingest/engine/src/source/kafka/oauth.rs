//! Tokens for SASL OAUTHBEARER. librdkafka is built without curl, so it cannot fetch them itself.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::bindings as rd;
use rdkafka::client::OAuthToken;
use serde_json::Value;
use snowsink_snowflake::{
    ClientCredentials, Grant, HttpSettings, IdentityProvider, Secret, decode_text, jwt_claims,
};

use crate::now_ms;
use crate::source::error::SourceError;

/// For a token that does not say when it expires.
const ASSUMED_LIFETIME_MS: i64 = 300_000;
/// The thread that waits also serves a Kafka client, so this stays well under the group's timeouts.
const TIMEOUT: Duration = Duration::from_secs(8);

pub enum TokenSource {
    /// Read again at each renewal, so that another program can rotate it.
    File(PathBuf),
    Provider {
        credentials: ClientCredentials,
        ca_pem: Option<Vec<u8>>,
    },
    /// Amazon MSK's IAM.
    #[cfg(feature = "aws")]
    Aws(crate::Aws),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TokenError {
    #[error("cannot read `token_file` {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Provider(#[from] snowsink_snowflake::Error),
    #[cfg(feature = "aws")]
    #[error(transparent)]
    Aws(#[from] crate::AwsError),
    #[error("librdkafka refuses the token: {0}")]
    Refused(String),
    #[error("cannot start the request: {0}")]
    Runtime(io::Error),
    #[error("expected one token, with no spaces")]
    Malformed,
    #[error("the token has expired; renew it, or check this machine's clock")]
    Expired,
}

/// Shared by all of a process's Kafka clients, so that they make one request between them.
pub struct Tokens {
    source: TokenSource,
    /// SASL extensions, as names and values by turns.
    extensions: Vec<CString>,
    granted: Mutex<Option<Token>>,
}

#[derive(Clone)]
struct Token {
    value: Secret,
    subject: String,
    obtained_ms: i64,
    expires_ms: i64,
}

impl Tokens {
    pub fn new(source: TokenSource, extensions: &BTreeMap<String, String>) -> Result<Self, SourceError> {
        // RFC 7628's rules.
        let is_name = |name: &str| {
            !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic())
        };
        let is_value = |value: &str| value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if let Some((name, _)) = extensions.iter().find(|(name, value)| !is_name(name) || !is_value(value)) {
            let rule = "a name has only letters and is not `auth`, and a value only printable ASCII";
            return Err(SourceError::Settings(format!("the SASL extension `{name}`: {rule}")));
        }
        let texts = extensions.iter().flat_map(|(name, value)| [name, value]);
        let extensions = texts.filter_map(|text| CString::new(text.as_str()).ok()).collect();
        Ok(Self { source, extensions, granted: Mutex::default() })
    }

    /// Blocks. librdkafka asks again after four fifths of the time that is left, or 10 s after a failure.
    pub(super) fn get(&self) -> Result<OAuthToken, TokenError> {
        let Token { value, subject, expires_ms, .. } = match &self.source {
            TokenSource::File(path) => read(path)?,
            TokenSource::Provider { credentials, ca_pem } => self.granted_by(async {
                let ca_pem = ca_pem.as_deref();
                let settings =
                    HttpSettings { proxy: None, ca_pem, connect_timeout: TIMEOUT, timeout: TIMEOUT };
                Ok(IdentityProvider::new(credentials.clone(), &settings)?.grant().await?)
            })?,
            #[cfg(feature = "aws")]
            TokenSource::Aws(aws) => self.granted_by(async {
                let (token, lifetime) = aws.msk_token().await?;
                Ok(Grant { token, expires_in: Some(lifetime) })
            })?,
        };
        Ok(OAuthToken { token: value.expose().into(), principal_name: subject, lifetime_ms: expires_ms })
    }

    pub(super) fn has_extensions(&self) -> bool {
        !self.extensions.is_empty()
    }

    /// Gives librdkafka a token together with the extensions, which the `rdkafka` crate cannot.
    ///
    /// # Safety
    /// `client` must be live.
    pub(super) unsafe fn hand_over(
        &self,
        client: *mut rd::rd_kafka_t,
        token: OAuthToken,
    ) -> Result<(), TokenError> {
        let [value, subject] =
            [token.token, token.principal_name].map(|text| CString::new(text).unwrap_or_default());
        let mut extensions: Vec<_> = self.extensions.iter().map(|text| text.as_ptr()).collect();
        let mut problem = [0u8; 256];
        // SAFETY: librdkafka copies the texts, and writes no more than the buffer's length.
        let code = unsafe {
            rd::rd_kafka_oauthbearer_set_token(
                client,
                value.as_ptr(),
                token.lifetime_ms,
                subject.as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                problem.as_mut_ptr().cast(),
                problem.len(),
            )
        };
        match code {
            rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(TokenError::Refused(
                CStr::from_bytes_until_nul(&problem).unwrap_or_default().to_string_lossy().into(),
            )),
        }
    }

    fn granted_by(
        &self,
        grant: impl Future<Output = Result<Grant, TokenError>> + Send,
    ) -> Result<Token, TokenError> {
        let mut granted = self.granted.lock();
        let is_young = |token: &Token| now_ms() < token.obtained_ms.midpoint(token.expires_ms);
        if let Some(token) = granted.clone().filter(is_young) {
            return Ok(token);
        }
        // On a thread of its own, as the caller may be inside a runtime.
        let request = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            Token::new(runtime.map_err(TokenError::Runtime)?.block_on(grant)?)
        };
        let token = std::thread::scope(|scope| scope.spawn(request).join());
        Ok(granted.insert(token.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?).clone())
    }
}

fn read(path: &Path) -> Result<Token, TokenError> {
    let text = std::fs::read(path).and_then(|bytes| decode_text(&bytes).map_err(io::Error::other));
    let text = text.map_err(|cause| TokenError::File { path: path.into(), cause })?;
    Token::new(Grant { token: Secret::new(text), expires_in: None })
}

impl Token {
    fn new(Grant { token: value, expires_in }: Grant) -> Result<Self, TokenError> {
        if value.expose().is_empty() || !value.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TokenError::Malformed);
        }
        let (claims, now) = (jwt_claims(value.expose()).unwrap_or_default(), now_ms());
        let claimed = seconds(&claims["exp"]).map(|time| time.saturating_mul(1000));
        let stated =
            expires_in.map(|span| now.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)));
        let expires_ms = claimed.into_iter().chain(stated).min().unwrap_or(now + ASSUMED_LIFETIME_MS);
        if expires_ms <= now {
            return Err(TokenError::Expired);
        }
        // librdkafka counts in microseconds, which a far expiry would overflow.
        let expires_ms = expires_ms.min(now + 86_400_000);
        let subject = claims["sub"].as_str().unwrap_or("snowsink").into();
        Ok(Self { value, subject, obtained_ms: now, expires_ms })
    }
}

/// Some providers send numbers as text.
fn seconds(value: &Value) -> Option<i64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(|seconds| seconds as i64)
}
