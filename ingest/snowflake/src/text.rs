//! The text of a small file: a key, a certificate, a token or a configuration.

use encoding_rs::UTF_8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the text is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8")]
pub struct NotText;

/// Refuses NUL, because UTF-16 without a byte-order mark is often valid UTF-8 that is full of it.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') { Err(NotText) } else { Ok(text.into_owned()) }
}
