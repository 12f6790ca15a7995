//! Debezium's placeholder for an unchanged TOAST value, in the encoding of each type.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use openssl::hash::{MessageDigest, hash};

use super::kind::Kind;
use crate::error::OptionsError;
use crate::json_text;
use crate::value::Value;

const DEFAULT: &str = "__debezium_unavailable_value";

#[derive(Debug, Default)]
pub(crate) struct Placeholder {
    pub(super) bytes: Vec<u8>,
    texts: Vec<String>,
    documents: Vec<String>,
    /// Bit `len % 64` is set for each of the forms above, so most values are cleared by their length.
    lengths: u64,
    /// The same for their first bytes.
    initials: u64,
}

impl Placeholder {
    /// Matches nothing.
    pub fn none() -> &'static Self {
        static NONE: Placeholder = Placeholder {
            bytes: Vec::new(),
            texts: Vec::new(),
            documents: Vec::new(),
            lengths: 0,
            initials: 0,
        };
        &NONE
    }

    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<Placeholder> = LazyLock::new(|| Placeholder::of(DEFAULT.into()));
        &STANDARD
    }

    /// Takes the connector's `unavailable.value.placeholder`, where `hex:` begins bytes.
    pub fn parse(setting: &str) -> Result<Self, OptionsError> {
        let bytes = match setting.strip_prefix("hex:") {
            Some(digits) => hex::decode(digits).unwrap_or_default(),
            None => setting.into(),
        };
        match bytes.is_empty() {
            true => {
                Err("`unavailable_value_placeholder` must be some text, or `hex:` and pairs of digits".into())
            }
            false => Ok(Self::of(bytes)),
        }
    }

    fn of(bytes: Vec<u8>) -> Self {
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let mut quoted = String::new();
        json_text::write_string(&text, &mut quoted);
        let mut texts = vec![text];
        // The forms of each `binary.handling.mode`. Those of a short placeholder could be real text.
        if bytes.len() >= 8 {
            texts.extend([STANDARD.encode(&bytes), URL_SAFE.encode(&bytes), hex::encode(&bytes)]);
        }
        let codes = |suffix: &str| {
            let codes: Vec<_> = bytes.iter().map(|byte| format!("{}{suffix}", *byte as i8)).collect();
            format!("[{}]", codes.join(","))
        };
        let mut documents =
            vec![format!("[{quoted}]"), format!("{{{quoted}:{quoted}}}"), codes(""), codes(".0")];
        documents.extend(texts[1..].iter().chain(&name_uuid(&bytes)).map(|text| format!("[\"{text}\"]")));
        let bits = |of: fn(&str) -> usize| {
            texts.iter().chain(&documents).fold(0, |bits, form| bits | 1 << (of(form) % 64))
        };
        let (lengths, initials) = (bits(str::len), bits(initial));
        Self { bytes, texts, documents, lengths, initials }
    }

    #[inline]
    pub fn is(&self, kind: &Kind, value: Value<'_>) -> bool {
        match value {
            Value::Text(text) => {
                self.is_text(text)
                    || match kind {
                        Kind::Json => self.is_json(text),
                        Kind::Bytes => text.len() <= 12 && self.is_base64(text),
                        _ => false,
                    }
            }
            Value::Nested(text) | Value::Rendered(text, _) => self.is_json(text),
            Value::Bytes(bytes) | Value::Scaled(bytes, _) => self.is_bytes(bytes),
            _ => false,
        }
    }

    #[inline(always)]
    fn may_be(&self, text: &str) -> bool {
        (self.lengths >> (text.len() % 64)) & (self.initials >> (initial(text) % 64)) & 1 == 1
    }

    #[inline(always)]
    pub fn is_bytes(&self, bytes: &[u8]) -> bool {
        !bytes.is_empty() && bytes == self.bytes
    }

    #[inline(always)]
    pub fn is_text(&self, text: &str) -> bool {
        self.may_be(text) && self.texts.iter().any(|form| form == text)
    }

    fn is_base64(&self, text: &str) -> bool {
        let mut bytes = [0; 12];
        !text.is_empty()
            && STANDARD.decode_slice(text, &mut bytes).is_ok_and(|len| bytes[..len] == self.bytes)
    }

    /// Also an hstore in `hstore.handling.mode=json`, and any array without a schema.
    #[inline]
    pub fn is_json(&self, text: &str) -> bool {
        self.may_be(text) && self.documents.iter().any(|form| form == text)
    }
}

#[inline(always)]
fn initial(text: &str) -> usize {
    text.bytes().next().map_or(0, usize::from)
}

/// The version 3 UUID of these bytes, which stands in a `uuid[]`.
fn name_uuid(bytes: &[u8]) -> Option<String> {
    let digest = hash(MessageDigest::md5(), bytes).ok()?;
    Some(uuid::Builder::from_md5_bytes(*digest.first_chunk()?).into_uuid().to_string())
}
