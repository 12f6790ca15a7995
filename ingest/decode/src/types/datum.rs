//! A value with its logical type applied.

use super::number;
use super::time::{self, Instant};
use crate::{digits, json_text};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// Up to 38 digits, and their scale.
    Decimal(i128, u8),
    /// A wider number, written out.
    Digits(&'a str),
    Float(f64),
    /// A JSON number with more digits than a double keeps.
    Rounded(f64, &'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    Date(i32),
    Time(i64),
    Timestamp(Instant),
    /// `text` is what Snowflake takes, and `source` is the original.
    Json {
        text: &'a str,
        source: &'a str,
        exact: bool,
    },
    /// A TOAST placeholder.
    Unchanged,
    /// Not a valid value of its type. Holds the original as JSON, for `__RESCUED`.
    Unfit(&'a str),
}

impl<'a> Datum<'a> {
    /// Whether there is something for a column to hold.
    #[inline(always)]
    pub fn is_value(&self) -> bool {
        !matches!(self, Self::Null | Self::Unchanged | Self::Unfit(_))
    }

    /// The original text, if the value was rounded.
    #[inline(always)]
    pub fn lost_digits(&self) -> Option<&'a str> {
        match *self {
            Self::Json { source, exact: false, .. } | Self::Rounded(_, source) => Some(source),
            _ => None,
        }
    }

    /// A time without its nanoseconds, and any other value as it is.
    pub fn in_microseconds(self) -> Self {
        match self {
            Self::Time(nanos) => Self::Time(nanos - nanos % 1000),
            Self::Timestamp(at) => Self::Timestamp(Instant { nanos: at.nanos - at.nanos % 1000, ..at }),
            other => other,
        }
    }

    /// The plain text of a value: digits, ISO 8601, lower-case hex, or a document's source.
    pub fn write_text(&self, out: &mut String) {
        match *self {
            Self::Null | Self::Unchanged => {}
            Self::Bool(truth) => out.push_str(if truth { "true" } else { "false" }),
            Self::Int(int) => out.push_str(itoa::Buffer::new().format(int)),
            Self::Decimal(unscaled, scale) => number::write_decimal(unscaled, scale, out),
            Self::Float(float) => number::write_float(float, out),
            Self::Digits(text) | Self::Rounded(_, text) | Self::Text(text) | Self::Unfit(text) => {
                out.push_str(text)
            }
            Self::Json { source, .. } => out.push_str(source),
            Self::Bytes(bytes) => digits::write_hex(bytes, out),
            Self::Date(days) => time::write_date(days, out),
            Self::Time(nanos) => time::write_time(nanos, out),
            Self::Timestamp(instant) => instant.write(out),
        }
    }

    /// The value as it stands in a VARIANT.
    pub fn write_json(&self, out: &mut String) {
        match *self {
            Self::Null | Self::Unchanged => out.push_str("null"),
            Self::Text(text) => json_text::write_string(text, out),
            Self::Json { text, .. } | Self::Unfit(text) => out.push_str(text),
            Self::Bool(_) | Self::Int(_) | Self::Decimal(_, ..=37) => self.write_text(out),
            Self::Float(float) if float.is_finite() => self.write_text(out),
            _ => {
                out.push('"');
                self.write_text(out);
                out.push('"');
            }
        }
    }
}
