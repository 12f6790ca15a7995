//! Bearer tokens, and a cache that renews a value before it expires.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::RequestBuilder;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Error;
use crate::oauth::Grant;
use crate::secret::Secret;

/// For a token that does not say. The shortest lifetime reported for Snowflake's is ten minutes.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(3600);
/// How long all callers get the error of a failed renewal, so that 2,000 channels do not each try in turn.
const FAILURE_MEMORY: Duration = Duration::from_millis(250);
/// The pause between attempts to renew a value that is still good.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct Bearer {
    pub token: Secret,
    /// As `X-Snowflake-Authorization-Token-Type` names it.
    pub kind: &'static str,
}

impl Bearer {
    pub fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        request.bearer_auth(self.token.expose()).header("X-Snowflake-Authorization-Token-Type", self.kind)
    }

    /// The token that a token endpoint granted, and how long it lasts.
    pub fn granted(Grant { token, expires_in }: Grant) -> (Self, Duration) {
        let lifetime = jwt_lifetime(token.expose()).into_iter().chain(expires_in).min();
        (Self { token, kind: "OAUTH" }, lifetime.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME))
    }
}

/// The claims of a JWT. Its signature is not checked.
pub fn jwt_claims(token: &str) -> Option<serde_json::Value> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&claims).ok()
}

/// Measured from `iat` where there is one, so that our own clock may be wrong.
fn jwt_lifetime(token: &str) -> Option<Duration> {
    let claims = jwt_claims(token)?;
    // Some of Snowflake's tokens count in milliseconds.
    let seconds =
        |claim: &str| claims[claim].as_f64().map(|time| if time > 1e11 { time / 1e3 } else { time });
    let issued = seconds("iat").unwrap_or_else(|| jiff::Timestamp::now().as_second() as f64);
    Duration::try_from_secs_f64(seconds("exp")? - issued).ok()
}

/// A value with a lifetime, fetched by one caller on behalf of all.
pub(crate) struct TokenCache<T> {
    held: parking_lot::Mutex<Option<Held<T>>>,
    /// Locked for the length of a fetch. Holds the last failure and when it came.
    fetching: Mutex<Option<(Error, Instant)>>,
}

struct Held<T> {
    value: Arc<T>,
    renew_at: Instant,
    expires_at: Instant,
}

impl<T> Default for TokenCache<T> {
    fn default() -> Self {
        Self { held: parking_lot::Mutex::new(None), fetching: Mutex::new(None) }
    }
}

impl<T> TokenCache<T> {
    /// `fetch` runs once four fifths of the lifetime have passed. Until the end of it, neither a
    /// slow fetch nor a failed one holds up the other callers.
    pub async fn get(
        &self,
        fetch: impl Future<Output = Result<(T, Duration), Error>>,
    ) -> Result<Arc<T>, Error> {
        if let Some(fresh) = self.before(|held| held.renew_at) {
            return Ok(fresh);
        }
        let mut failure = match (self.fetching.try_lock(), self.before(|held| held.expires_at)) {
            (Ok(turn), _) => turn,
            (Err(_), Some(ageing)) => return Ok(ageing),
            (Err(_), None) => self.fetching.lock().await,
        };
        if let Some(fresh) = self.before(|held| held.renew_at) {
            return Ok(fresh);
        }
        if let Some((error, at)) = &*failure
            && at.elapsed() < FAILURE_MEMORY
        {
            return Err(error.clone());
        }

        let asked_at = Instant::now();
        match fetch.await {
            Ok((value, lifetime)) => {
                let value = Arc::new(value);
                let (renew_at, expires_at) = (asked_at + lifetime * 4 / 5, asked_at + lifetime);
                *self.held.lock() = Some(Held { value: value.clone(), renew_at, expires_at });
                Ok(value)
            }
            Err(error) => match self.held.lock().as_mut().filter(|held| Instant::now() < held.expires_at) {
                Some(held) => {
                    tracing::warn!("{error}; going on with the current token");
                    held.renew_at = held.expires_at.min(Instant::now() + RENEWAL_PAUSE);
                    Ok(held.value.clone())
                }
                None => {
                    *failure = Some((error.clone(), Instant::now()));
                    Err(error)
                }
            },
        }
    }

    /// Drops a value that the server refused, unless another caller has replaced it already.
    pub fn discard(&self, refused: &Arc<T>) {
        self.held.lock().take_if(|held| Arc::ptr_eq(&held.value, refused));
    }

    fn before(&self, deadline: fn(&Held<T>) -> Instant) -> Option<Arc<T>> {
        self.held
            .lock()
            .as_ref()
            .filter(|held| Instant::now() < deadline(held))
            .map(|held| held.value.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jwt(claims: &str) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims))
    }

    /// A cache whose value 1 is due for renewal and has `left` to live.
    fn ageing(left: Duration) -> TokenCache<u32> {
        let cache = TokenCache::default();
        *cache.held.lock() =
            Some(Held { value: Arc::new(1), renew_at: Instant::now(), expires_at: Instant::now() + left });
        cache
    }

    async fn fails() -> Result<(u32, Duration), Error> {
        Err(Error::transient("down"))
    }

    #[test]
    fn a_lifetime_is_read_in_seconds_or_milliseconds() {
        let ten_minutes = Some(Duration::from_secs(600));
        assert_eq!(jwt_lifetime(&jwt(r#"{"iat":1700000000,"exp":1700000600}"#)), ten_minutes);
        assert_eq!(jwt_lifetime(&jwt(r#"{"iat":1700000000000,"exp":1700000600000}"#)), ten_minutes);
        assert_eq!(jwt_lifetime(&jwt(r#"{"exp":5}"#)), None);
        assert_eq!(jwt_lifetime("opaque"), None);
    }

    #[tokio::test]
    async fn a_value_is_renewed_before_it_expires_and_then_kept() {
        let cache = ageing(MAX_LIFETIME);
        assert_eq!(*cache.get(async { Ok((2, MAX_LIFETIME)) }).await.unwrap(), 2);
        assert_eq!(*cache.get(async { Ok((3, MAX_LIFETIME)) }).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_failed_renewal_matters_only_once_the_value_has_expired() {
        assert_eq!(*ageing(MAX_LIFETIME).get(fails()).await.unwrap(), 1);
        assert_eq!(ageing(Duration::ZERO).get(fails()).await.unwrap_err().message(), "down");
    }

    #[tokio::test]
    async fn a_late_refusal_of_the_old_value_keeps_the_new_one() {
        let cache = TokenCache::default();
        let old = cache.get(async { Ok((1, MAX_LIFETIME)) }).await.unwrap();
        cache.discard(&old);
        cache.get(async { Ok((2, MAX_LIFETIME)) }).await.unwrap();
        cache.discard(&old);
        assert_eq!(*cache.get(fails()).await.unwrap(), 2);
    }
}
