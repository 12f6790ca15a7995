//! The values of a binary record that cannot borrow from its bytes, and are written out as text.

use crate::limits::MAX_ROW_BYTES;
use crate::value::Value;

/// A value, or where to find it once the record's text is complete.
pub(super) enum Found<'a> {
    Value(Value<'a>),
    Written(Span),
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
    pub is_json: bool,
    pub exact: bool,
}

impl Span {
    pub fn value(self, text: &str) -> Value<'_> {
        let text = &text[self.start..self.end];
        if self.is_json { Value::Rendered(text, self.exact) } else { Value::Text(text) }
    }
}

/// How much text a record may make. Nulls and names take no bytes, so a few bytes could stand for any amount.
#[inline]
pub(super) fn allowance(record_len: usize) -> usize {
    record_len.saturating_mul(256).min(MAX_ROW_BYTES) + (1 << 20)
}
