//! Hashing and encrypting a value.

use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::{PKey, Private};
use openssl::symm::{Cipher, encrypt_aead};

use crate::digits;
use crate::error::OptionsError;
use crate::options::{ColumnRule, HashMethod, Passphrase};

// These are a stored format, which docs/types.md gives.
const VERSION: u8 = 1;
const SALT: &[u8] = b"snowsink-v1";
const ROUNDS: usize = 100_000;

pub(crate) struct Mask {
    digest: Option<HashMethod>,
    passphrase: Option<Passphrase>,
    keys: OnceLock<Result<Keys, ErrorStack>>,
}

struct Keys {
    cipher: [u8; 32],
    fingerprint: PKey<Private>,
}

impl Mask {
    pub fn new(rule: &ColumnRule) -> Result<Option<Self>, OptionsError> {
        let passphrase = match (rule.encrypt, &rule.encrypt_key) {
            (None, None) => None,
            (Some(_), Some(key)) if !key.0.is_empty() => Some(key.clone()),
            (Some(_), _) => return Err("`encrypt` needs an `encrypt_key`".into()),
            (None, Some(_)) => return Err("`encrypt_key` needs `encrypt = \"aes-256-gcm\"`".into()),
        };
        let masks = rule.hash.is_some() || passphrase.is_some();
        Ok(masks.then(|| Self { digest: rule.hash, passphrase, keys: OnceLock::new() }))
    }

    pub fn encrypts(&self) -> bool {
        self.passphrase.is_some()
    }

    /// Replaces `text`. A ciphertext is never the same twice, so encryption also gives a keyed
    /// fingerprint to stand for the value in `__HASH`.
    pub fn apply(&self, text: &mut String, fingerprint: &mut [u8; 32]) -> Result<(), ErrorStack> {
        if let Some(method) = self.digest {
            let digest = match method {
                HashMethod::Md5 => MessageDigest::md5(),
                HashMethod::Sha256 => MessageDigest::sha256(),
                HashMethod::Sha512 => MessageDigest::sha512(),
            };
            let digest = hash(digest, text.as_bytes())?;
            text.clear();
            digits::write_hex(&digest, text);
        }
        let Some(passphrase) = &self.passphrase else { return Ok(()) };
        let keys = self.keys.get_or_init(|| Keys::derive(passphrase)).as_ref().map_err(Clone::clone)?;
        openssl::sign::Signer::new(MessageDigest::sha256(), &keys.fingerprint)?
            .sign_oneshot(fingerprint, text.as_bytes())?;
        let (mut nonce, mut tag) = ([0; 12], [0; 16]);
        openssl::rand::rand_bytes(&mut nonce)?;
        let sealed =
            encrypt_aead(Cipher::aes_256_gcm(), &keys.cipher, Some(&nonce), &[], text.as_bytes(), &mut tag)?;
        text.clear();
        STANDARD.encode_string([&[VERSION], &nonce[..], &sealed, &tag].concat(), text);
        Ok(())
    }
}

impl Keys {
    fn derive(passphrase: &Passphrase) -> Result<Self, ErrorStack> {
        let mut halves = [[0; 32]; 2];
        let secret = passphrase.0.as_bytes();
        openssl::pkcs5::pbkdf2_hmac(
            secret,
            SALT,
            ROUNDS,
            MessageDigest::sha256(),
            halves.as_flattened_mut(),
        )?;
        Ok(Self { cipher: halves[0], fingerprint: PKey::hmac(&halves[1])? })
    }
}
