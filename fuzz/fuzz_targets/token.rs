//! Any text is refused, or is a token that is written and read back unchanged.
#![no_main]

// The file alone, so that fuzzing does not have to build librdkafka.
#[allow(dead_code)]
#[path = "../../ingest/engine/src/token.rs"]
mod token;

use token::{LogIdentity, Token};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let on_any_cluster = Token::new(data.len() as i64, LogIdentity::kafka(&text, data.len() as u128), 1);
    for token in text.parse().into_iter().chain([on_any_cluster]) {
        assert_eq!(token.to_string().parse().as_ref(), Ok(&token));
    }
});
