//! Users' public keys, and the tokens that the emulator issues.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private, Public};
use openssl::sha::sha256;
use openssl::sign::Signer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::account::clock::real_ms;
use crate::names::{OAUTH_CLIENT_ID, USER};
use crate::refusal::Refusal;

#[derive(Clone)]
pub(crate) struct PublicKey {
    pub key: PKey<Public>,
    pub fingerprint: String,
}

/// Reads the base64 of a DER public key, as `RSA_PUBLIC_KEY` holds it.
pub(crate) fn public_key(text: &str) -> Option<PublicKey> {
    // OpenSSL takes far longer to read a key than to check a signature with it.
    thread_local!(static KNOWN: RefCell<HashMap<String, Option<PublicKey>>> = RefCell::default());
    let read = || {
        let der = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
        Some(PublicKey {
            key: PKey::public_key_from_der(&der).ok()?,
            fingerprint: BASE64_STANDARD.encode(sha256(&der)),
        })
    };
    KNOWN.with_borrow_mut(|known| known.entry(text.to_owned()).or_insert_with(read).clone())
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(crate) enum Purpose {
    AccessToken,
    OAuth,
    Scoped,
}

/// The claims of a token that the emulator issued.
#[derive(Deserialize, Serialize)]
struct Issued {
    sub: String,
    iat: i64,
    exp: i64,
    purpose: Purpose,
    role: Option<String>,
    generation: u64,
}

pub(crate) struct Identity {
    pub user: String,
    /// The role that the token is limited to.
    pub role: Option<String>,
}

/// Signs tokens with a secret derived from the folder's key, so that they outlive a restart.
pub(crate) struct Issuer {
    secret: PKey<Private>,
    generation: AtomicU64,
}

impl Issuer {
    pub fn new(private_key_pem: &[u8]) -> Result<Issuer, ErrorStack> {
        Ok(Issuer { secret: PKey::hmac(&sha256(private_key_pem))?, generation: AtomicU64::new(0) })
    }

    fn sign(&self, text: &str) -> Result<String, ErrorStack> {
        Ok(BASE64_URL.encode(
            Signer::new(MessageDigest::sha256(), &self.secret)?.sign_oneshot_to_vec(text.as_bytes())?,
        ))
    }

    fn token(&self, claims: &Issued) -> Result<String, ErrorStack> {
        let parts = [json!({ "alg": "HS256", "typ": "JWT" }), json!(claims)];
        let signed = parts.map(|part| BASE64_URL.encode(part.to_string())).join(".");
        Ok(format!("{signed}.{}", self.sign(&signed)?))
    }

    /// The programmatic access token of `SNOWSINK`, which does not expire.
    pub fn access_token(&self) -> Result<String, ErrorStack> {
        self.token(&Issued {
            sub: USER.into(),
            iat: 0,
            exp: i64::MAX,
            purpose: Purpose::AccessToken,
            role: None,
            generation: 0,
        })
    }

    /// A scoped or OAuth token.
    pub fn issue(&self, purpose: Purpose, to: Identity, lifetime_s: u64) -> Result<String, ErrorStack> {
        let (iat, generation) = (real_ms() / 1000, self.generation.load(Ordering::Relaxed));
        let exp = iat.saturating_add_unsigned(lifetime_s);
        self.token(&Issued { sub: to.user, iat, exp, purpose, role: to.role, generation })
    }

    pub fn client_secret(&self) -> Result<String, ErrorStack> {
        self.sign(OAUTH_CLIENT_ID)
    }

    /// Ends every scoped and OAuth token issued so far.
    pub fn expire_all(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub fn verify(&self, token: &str, accepted: &[Purpose]) -> Result<Identity, Refusal> {
        let genuine = token
            .rsplit_once('.')
            .is_some_and(|(signed, signature)| self.sign(signed).is_ok_and(|own| same(&own, signature)));
        let claims =
            jwt_part::<Issued>(token, 1).filter(|claims| genuine && accepted.contains(&claims.purpose));
        let claims = claims.ok_or_else(|| Refusal::new(401, "390303", "Invalid access token."))?;
        let outdated = claims.purpose != Purpose::AccessToken
            && claims.generation < self.generation.load(Ordering::Relaxed);
        if outdated || claims.exp <= real_ms() / 1000 {
            return Err(Refusal::new(401, "390318", "The access token has expired."));
        }
        Ok(Identity { user: claims.sub, role: claims.role })
    }
}

pub(crate) fn same(a: &str, b: &str) -> bool {
    a.len() == b.len() && openssl::memcmp::eq(a.as_bytes(), b.as_bytes())
}

pub(crate) fn jwt_part<T: DeserializeOwned>(token: &str, index: usize) -> Option<T> {
    serde_json::from_slice(&BASE64_URL.decode(token.split('.').nth(index)?).ok()?).ok()
}
