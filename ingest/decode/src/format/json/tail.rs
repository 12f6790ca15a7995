//! Skips the parsing of an envelope's tail: all that follows its images.
//!
//! The tail is a third of a record, and nearly always the previous record's with other digits. One comparison
//! proves that, and the source metadata is then at known places.

use std::ops::Range;

use crate::format::ranges::Ranges;
use crate::json_text;
use crate::metadata::{MetaField, SourceMetadata};
use crate::value::Value;

/// A range for each byte, such that any text within them has the tokens of the text it was learned from.
#[derive(Default)]
pub(super) struct TailPattern {
    ranges: Ranges,
    metadata: Vec<(MetaField, Range<usize>, Token)>,
}

#[derive(Clone, Copy)]
enum Token {
    Number,
    Text,
    Escaped,
}

impl TailPattern {
    /// Sets the metadata, if `tail` matches.
    #[inline]
    pub fn read<'a>(&mut self, tail: &'a str, metadata: &mut SourceMetadata<'a>) -> bool {
        if !self.ranges.admits(tail.as_bytes()) {
            return false;
        }
        for (meta_field, place, token) in &self.metadata {
            let text = &tail[place.clone()];
            metadata[*meta_field] = match token {
                Token::Number => Value::Number(text),
                Token::Text => Value::Text(text),
                Token::Escaped => Value::Escaped(text),
            };
        }
        true
    }

    /// Takes the shape of a well-formed `tail` that gave all of `metadata`.
    #[cold]
    pub fn learn(&mut self, tail: &str, metadata: &SourceMetadata<'_>) {
        if !self.ranges.restart(tail.as_bytes()) {
            return;
        }
        self.metadata.clear();
        for (meta_field, value) in metadata.iter() {
            let (text, token) = match value {
                Value::Absent | Value::Null => continue,
                Value::Number(text) => (text, Token::Number),
                Value::Text(text) => (text, Token::Text),
                Value::Escaped(text) => (text, Token::Escaped),
                _ => return self.ranges.admit_nothing(),
            };
            let start = text.as_ptr().addr() - tail.as_ptr().addr();
            self.metadata.push((meta_field, start..start + text.len(), token));
        }
        let bytes = tail.as_bytes();
        let mut at = 0;
        while at < bytes.len() {
            at = match bytes[at] {
                b'"' => match json_text::string_end::<false>(bytes, at + 1) {
                    Some((end, _)) if bytes.get(json_text::skip_space(bytes, end + 1)) == Some(&b':') => {
                        end + 1
                    }
                    Some((end, _)) => self.loosen_string(bytes, at + 1..end),
                    None => return self.ranges.admit_nothing(),
                },
                b'0'..=b'9' => {
                    let is_digit = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
                    let leads = !is_digit(at.wrapping_sub(1)) && is_digit(at + 1);
                    self.ranges.allow(at, if leads { b'1' } else { b'0' }..=b'9');
                    at + 1
                }
                _ => at + 1,
            };
        }
    }

    /// Returns the place after the closing quote.
    fn loosen_string(&mut self, bytes: &[u8], inside: Range<usize>) -> usize {
        let mut at = inside.start;
        while at < inside.end {
            match bytes[at] {
                b'\\' => at += if bytes[at + 1] == b'u' { 5 } else { 1 },
                b'0'..=b'9' => self.ranges.allow(at, b'0'..=b'9'),
                b'a'..=b'z' => self.ranges.allow(at, b'a'..=b'z'),
                _ => {}
            }
            at += 1;
        }
        inside.end + 1
    }
}
