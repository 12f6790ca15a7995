//! A value as it was on the wire, in any format.

use crate::digits;

/// A value before its logical type is applied. Every `Kind` takes each form that can stand for
/// it: a decimal may be base64 `Text`, `Bytes` or a `Number`.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Value<'a> {
    /// The record does not have this field.
    #[default]
    Absent,
    Null,
    Bool(bool),
    Int(i64),
    /// A 32-bit float is widened with `f64::from`.
    Float(f64),
    /// A well-formed JSON number.
    Number(&'a str),
    Text(&'a str),
    /// The inside of a well-formed JSON string that has escapes.
    Escaped(&'a str),
    Bytes(&'a [u8]),
    /// A decimal's big-endian unscaled value, and its own scale.
    Scaled(&'a [u8], i32),
    /// An exact decimal's digits, where no schema says that they are one.
    Digits(&'a str),
    /// An instant in milliseconds since 1970, where no schema says that it is one.
    Millis(i64),
    /// The source left it out of an update, since it did not change.
    Unchanged,
    /// A well-formed JSON array or object, as Connect's `JsonConverter` writes it.
    Nested(&'a str),
    /// An array, map or struct already written with `types::convert`, and whether
    /// every part of it was exact.
    Rendered(&'a str, bool),
}

impl Value<'_> {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Absent | Self::Null)
    }

    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Int(int) => Some(int),
            Self::Number(text) | Self::Text(text) => digits::parse_i64(text),
            _ => None,
        }
    }
}

/// Empties a vector and frees it of its borrow, so that the next record reuses its memory.
pub(crate) fn recycle<'b>(mut values: Vec<Value<'_>>) -> Vec<Value<'b>> {
    values.clear();
    values.into_iter().map(|_| Value::Absent).collect()
}
