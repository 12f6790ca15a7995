//! The user's RSA key and the JWTs that it signs.

use std::fmt;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;

use crate::error::Error;
use crate::secret::Secret;
use crate::text::decode_text;

const MIN_BITS: u32 = 2048;
const MAKE_ONE: &str = "make one with `openssl genrsa 2048 | openssl pkcs8 -topk8 -nocrypt -out rsa_key.p8`";

#[derive(Clone)]
pub struct PrivateKey {
    key: PKey<Private>,
    public_der: Vec<u8>,
}

impl PrivateKey {
    /// Reads PKCS#8 or PKCS#1, plain or encrypted: as PEM or DER, or as either of them in base64.
    /// DER in base64 is the body of a PEM file, which is how Snowflake's Kafka connector takes a key.
    pub fn parse(bytes: &[u8], passphrase: Option<&str>) -> Result<Self, Error> {
        // A passphrase from a file ends in a line break.
        let passphrase = passphrase.unwrap_or_default().trim_end_matches(['\r', '\n']);
        if is_der(bytes) {
            return Self::checked(open(bytes, passphrase)?);
        }
        let text = decode_text(bytes).map_err(|error| Error::settings(error.to_string()))?;
        let key = match text.trim() {
            "" => return Err(Error::settings(format!("the private key is empty; {MAKE_ONE}"))),
            pem if pem.contains("-----BEGIN") => pem.into(),
            base64 => {
                BASE64_STANDARD.decode(String::from_iter(base64.split_whitespace())).map_err(|_| damaged())?
            }
        };
        Self::checked(open(&key, passphrase)?)
    }

    pub fn generate() -> Result<Self, Error> {
        Self::checked(Rsa::generate(MIN_BITS).and_then(PKey::from_rsa).map_err(openssl_failed)?)
    }

    fn checked(key: PKey<Private>) -> Result<Self, Error> {
        if key.id() != Id::RSA {
            return Err(Error::settings(format!("the private key is not an RSA key; {MAKE_ONE}")));
        }
        if key.bits() < MIN_BITS {
            return Err(Error::settings(format!(
                "the private key has {} bits, and Snowflake needs at least {MIN_BITS}; {MAKE_ONE}",
                key.bits()
            )));
        }
        Ok(Self { public_der: key.public_key_to_der().map_err(openssl_failed)?, key })
    }

    /// Unencrypted PKCS#8.
    pub fn to_pem(&self) -> Result<Vec<u8>, Error> {
        self.key.private_key_to_pem_pkcs8().map_err(openssl_failed)
    }

    /// The value for `ALTER USER … SET RSA_PUBLIC_KEY`.
    pub fn public_key(&self) -> String {
        BASE64_STANDARD.encode(&self.public_der)
    }

    /// What `DESCRIBE USER` shows as `RSA_PUBLIC_KEY_FP`.
    pub fn fingerprint(&self) -> String {
        format!("SHA256:{}", BASE64_STANDARD.encode(openssl::sha::sha256(&self.public_der)))
    }

    /// `subject` is `ACCOUNT.USER`, and the times are in seconds.
    pub(crate) fn sign_jwt(&self, subject: &str, issued: i64, expires: i64) -> Result<Secret, Error> {
        let issuer = format!("{subject}.{}", self.fingerprint());
        let claims = serde_json::json!({ "iss": issuer, "sub": subject, "iat": issued, "exp": expires });
        let header = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256","typ":"JWT"}"#);
        let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let signature = Signer::new(MessageDigest::sha256(), &self.key)
            .and_then(|mut signer| signer.sign_oneshot_to_vec(signed.as_bytes()))
            .map_err(openssl_failed)?;
        Ok(Secret::new(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({})", self.fingerprint())
    }
}

fn openssl_failed(error: ErrorStack) -> Error {
    Error::settings(format!("OpenSSL cannot use the private key: {error}"))
}

/// `key` is PEM or DER.
fn open(key: &[u8], passphrase: &str) -> Result<PKey<Private>, Error> {
    // OpenSSL asks for the passphrase only once it has recognised an encrypted key.
    let mut is_encrypted = false;
    let supply = |mut buffer: &mut [u8]| {
        is_encrypted = true;
        Ok(buffer.write(passphrase.as_bytes()).unwrap_or_default())
    };
    let opened = if is_der(key) {
        PKey::private_key_from_der(key).or_else(|_| PKey::private_key_from_pkcs8_callback(key, supply))
    } else {
        PKey::private_key_from_pem_callback(key, supply)
    };
    opened.map_err(
        |cause| if is_encrypted { not_decrypted(&cause, passphrase) } else { not_a_private_key(key) },
    )
}

/// Whether the bytes begin as an ASN.1 sequence with a long length, which no text does.
fn is_der(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x81 | 0x82, ..])
}

fn not_decrypted(cause: &ErrorStack, passphrase: &str) -> Error {
    let is_unsupported = |error: &openssl::error::Error| {
        error.reason() == Some("unsupported") && error.library() == Some("digital envelope routines")
    };
    Error::settings(if passphrase.is_empty() {
        "the private key is encrypted; put its passphrase in SNOWFLAKE_PRIVATE_KEY_PASSPHRASE"
    } else if cause.errors().iter().any(is_unsupported) {
        "the private key is encrypted with an obsolete cipher; convert it with \
         `openssl pkcs8 -provider legacy -provider default -topk8 -v2 aes256 -in OLD -out NEW`"
    } else {
        "the passphrase does not open the private key; \
         check SNOWFLAKE_PRIVATE_KEY_PASSPHRASE or `private_key_passphrase_file`"
    })
}

fn not_a_private_key(key: &[u8]) -> Error {
    let pem = str::from_utf8(key).unwrap_or_default();
    let is_other_pem = pem.contains("-----BEGIN") && !pem.contains("PRIVATE");
    if is_other_pem || PKey::public_key_from_der(key).is_ok() {
        Error::settings("this is a public key or a certificate; give the private key, usually rsa_key.p8")
    } else if pem.contains("BEGIN OPENSSH") {
        Error::settings(
            "the private key is in OpenSSH's format; convert a copy with `ssh-keygen -p -m PKCS8 -f COPY`",
        )
    } else {
        damaged()
    }
}

fn damaged() -> Error {
    Error::settings(
        "the private key is damaged or cut short; give the whole file with its line breaks and no indentation, \
         or on one line the output of `base64 -w0 rsa_key.p8`",
    )
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use openssl::ec::{EcGroup, EcKey};
    use openssl::nid::Nid;
    use openssl::symm::Cipher;

    use super::*;

    static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::generate().unwrap());

    fn pem_forms() -> [(String, Option<&'static str>); 5] {
        let (key, rsa) = (&KEY.key, KEY.key.rsa().unwrap());
        [
            (key.private_key_to_pem_pkcs8(), None),
            (rsa.private_key_to_pem(), Some("not needed")),
            (key.private_key_to_pem_pkcs8_passphrase(Cipher::des_ede3_cbc(), b"s3cret"), Some("s3cret")),
            (key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"s3cret"), Some("s3cret\r\n")),
            (rsa.private_key_to_pem_passphrase(Cipher::aes_128_cbc(), b"s3cret"), Some("s3cret")),
        ]
        .map(|(pem, passphrase)| (String::from_utf8(pem.unwrap()).unwrap(), passphrase))
    }

    fn refusal(bytes: impl AsRef<[u8]>, passphrase: Option<&str>) -> String {
        PrivateKey::parse(bytes.as_ref(), passphrase).unwrap_err().to_string()
    }

    #[test]
    fn every_form_gives_the_same_key_however_it_was_saved() {
        for (pem, passphrase) in pem_forms() {
            let savings: [Vec<u8>; 5] = [
                pem.clone().into(),
                format!("\u{feff}{}", pem.replace('\n', "\r\n")).into(),
                format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
                format!(
                    "Bag Attributes\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{pem}"
                )
                .into(),
                BASE64_STANDARD.encode(&pem).into(),
            ];
            for (index, saved) in savings.iter().enumerate() {
                let key = PrivateKey::parse(saved, passphrase)
                    .unwrap_or_else(|error| panic!("{index}: {error}\n{pem}"));
                assert_eq!(key.fingerprint(), KEY.fingerprint());
            }
        }
        for der in [KEY.key.private_key_to_der(), KEY.key.private_key_to_pkcs8()] {
            assert_eq!(PrivateKey::parse(&der.unwrap(), None).unwrap().fingerprint(), KEY.fingerprint());
        }
    }

    #[test]
    fn the_body_of_a_pem_file_is_enough() {
        for (pem, passphrase) in &pem_forms()[..4] {
            let body: Vec<&str> = pem.lines().filter(|line| !line.starts_with("-----")).collect();
            for separator in ["\n", " ", ""] {
                let key = PrivateKey::parse(body.join(separator).as_bytes(), *passphrase).unwrap();
                assert_eq!(key.fingerprint(), KEY.fingerprint());
            }
        }
    }

    #[test]
    fn mangled_pem_is_refused_with_the_fix() {
        for (pem, passphrase) in pem_forms() {
            for line_break in ["\\n", " ", "\n    "] {
                assert!(refusal(pem.replace('\n', line_break), passphrase).contains("with its line breaks"));
            }
            let unmarked: Vec<u8> = pem.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert!(refusal(unmarked, passphrase).contains("save it as UTF-8"));
        }
    }

    #[test]
    fn a_missing_passphrase_and_a_wrong_one_are_told_apart() {
        for (pem, _) in &pem_forms()[2..] {
            assert!(refusal(pem, None).contains("is encrypted; put its passphrase"));
            assert!(refusal(pem, Some("wrong")).contains("does not open"));
        }
    }

    #[test]
    fn what_cannot_sign_for_snowflake_is_named() {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        for (saved, cause) in [
            (EcKey::generate(&curve).unwrap().private_key_to_pem().unwrap(), "not an RSA key"),
            (Rsa::generate(1024).unwrap().private_key_to_pem().unwrap(), "1024 bits"),
            (KEY.key.public_key_to_pem().unwrap(), "is a public key"),
            (KEY.public_key().into(), "is a public key"),
            (KEY.to_pem().unwrap()[..900].into(), "cut short"),
            (" \n".into(), "is empty"),
        ] {
            assert!(refusal(saved, None).contains(cause), "{cause}");
        }
    }

    #[test]
    fn debug_output_shows_only_the_fingerprint() {
        assert_eq!(format!("{:?}", *KEY), format!("PrivateKey({})", KEY.fingerprint()));
    }
}
