//! A wire value and its kind make a datum: the value as the source meant it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::document::{self, Checker};
use super::placeholder::Placeholder;
use super::time::{self, Instant};
use super::{Kind, number, variant};
use crate::json::scan;
use crate::value::Value;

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
    /// `text` is what Snowflake takes, and `source` what came.
    Json {
        text: &'a str,
        source: &'a str,
        exact: bool,
    },
    /// A TOAST placeholder.
    Unchanged,
    /// No value of its kind. Holds what came, as JSON.
    Unfit(&'a str),
}

/// The buffers that a scalar datum borrows from.
#[derive(Default)]
pub(crate) struct Scratch {
    unescaped: Vec<u8>,
    bytes: Vec<u8>,
    text: String,
    unfit: String,
    checker: Checker,
}

/// The buffers that any datum borrows from.
#[derive(Default)]
pub(crate) struct Work {
    scratch: Scratch,
    rendered: String,
}

impl Work {
    pub fn decode<'a>(&'a mut self, kind: &Kind, value: Value<'a>, placeholder: &Placeholder) -> Datum<'a> {
        match (kind, value) {
            (Kind::Array(_) | Kind::Map(..) | Kind::Struct(_), Value::Nested(_) | Value::Rendered(..)) => {
                self.nested(kind, value, placeholder)
            }
            _ => self.scratch.decode(kind, value, placeholder),
        }
    }

    fn nested<'a>(&'a mut self, kind: &Kind, value: Value<'a>, placeholder: &Placeholder) -> Datum<'a> {
        let (text, exact) = match value {
            Value::Rendered(text, exact) => (text, exact),
            _ => {
                self.rendered.clear();
                let exact = variant::render(kind, value, &mut self.rendered, &mut self.scratch);
                (self.rendered.as_str(), exact)
            }
        };
        match placeholder.is_json(text) || placeholder.is_array_of(kind, text) {
            true => Datum::Unchanged,
            false => Datum::Json { text, source: text, exact },
        }
    }
}

impl Scratch {
    /// Decodes anything but an array, map or struct with a schema.
    pub fn decode<'a>(&'a mut self, kind: &Kind, value: Value<'a>, placeholder: &Placeholder) -> Datum<'a> {
        let Self { unescaped, bytes, text: out, unfit, checker } = self;
        let value = match value {
            Value::Absent | Value::Null => return Datum::Null,
            Value::Escaped(escaped) => match scan::unescape(escaped, unescaped) {
                Some(text) => Value::Text(text),
                None => return as_it_came(Value::Text(escaped), unfit),
            },
            _ => value,
        };
        if placeholder.is(kind, value) {
            return Datum::Unchanged;
        }
        let datum = match (kind, value) {
            (Kind::Text | Kind::Inferred, Value::Text(text)) => Some(Datum::Text(text)),
            (Kind::Json, Value::Text(text))
            | (Kind::Json | Kind::Inferred | Kind::Any, Value::Nested(text)) => {
                document::check(text, checker, out)
            }
            (Kind::Json | Kind::Inferred | Kind::Any, Value::Rendered(text, exact)) => {
                Some(Datum::Json { text, source: text, exact })
            }
            (Kind::Json | Kind::Any, Value::Number(text)) => document::check(text, checker, out),
            (Kind::Json | Kind::Any, _) => {
                out.clear();
                write_wire(value, out);
                Some(Datum::Json { text: out, source: out, exact: true })
            }
            (Kind::Inferred, _) => infer(value, out),
            (Kind::Text, _) => as_text(value, out),
            (Kind::Boolean, _) => boolean(value).map(Datum::Bool),
            (Kind::Integer, _) => exact_number(value, out),
            (Kind::Unsigned, _) => match value.as_i64() {
                Some(int) => Some(Datum::Decimal(i128::from(int as u64), 0)),
                None => exact_number(value, out),
            },
            (Kind::Float32, _) => {
                float::<f32>(value, |wide| wide as f32).map(|f| Datum::Float(number::widen(f)))
            }
            (Kind::Float64, _) => float::<f64>(value, |wide| wide).map(Datum::Float),
            (Kind::Bytes, Value::Bytes(bytes)) => Some(Datum::Bytes(bytes)),
            (Kind::Bytes, Value::Text(text)) => from_base64(text, bytes).map(Datum::Bytes),
            (Kind::Bits, Value::Bytes(sent)) => {
                sent.clone_into(bytes);
                Some(highest_first(sent.len(), bytes))
            }
            (Kind::Bits, Value::Text(text)) => {
                from_base64(text, bytes).map(<[u8]>::len).map(|len| highest_first(len, bytes))
            }
            (&Kind::Decimal { scale, .. }, Value::Bytes(bytes)) => number::from_bytes(bytes, scale, out),
            // Base64 has no point, so a string with one can only be digits.
            (&Kind::Decimal { scale, digits: false, .. }, Value::Text(text)) => {
                match from_base64(text, bytes) {
                    Some(bytes) => number::from_bytes(bytes, scale, out),
                    None if text.contains('.') => number::from_text(text, out),
                    None => None,
                }
            }
            (Kind::Decimal { .. } | Kind::VariableDecimal, Value::Nested(text)) => {
                variable_scale(text, bytes, out)
            }
            (Kind::Decimal { .. } | Kind::VariableDecimal, _) => exact_number(value, out),
            (Kind::Date, Value::Text(text)) => time::parse_date(text).map(Datum::Date),
            (Kind::Date, _) => value.as_i64().and_then(time::date_from_days).map(Datum::Date),
            (Kind::Time(_), Value::Text(text)) => time::parse_time(text).map(Datum::Time),
            (&Kind::Time(unit), _) => {
                value.as_i64().and_then(|n| time::time_from_count(n, unit)).map(Datum::Time)
            }
            (&Kind::Timestamp(unit) | &Kind::ZonedTimestamp(unit), _) => {
                let zoned = matches!(kind, Kind::ZonedTimestamp(_));
                match value {
                    Value::Text(text) => Instant::parse(text, zoned),
                    _ => value.as_i64().and_then(|count| Instant::from_count(count, unit, zoned)),
                }
                .map(Datum::Timestamp)
            }
            (Kind::Bytes | Kind::Bits | Kind::Array(_) | Kind::Map(..) | Kind::Struct(_), _) => None,
        };
        datum.unwrap_or_else(|| as_it_came(value, unfit))
    }
}

#[cold]
fn as_it_came<'a>(value: Value<'_>, out: &'a mut String) -> Datum<'a> {
    out.clear();
    write_wire(value, out);
    Datum::Unfit(out)
}

/// Writes a value as `JsonConverter` would, but as a string where Snowflake might change or refuse it.
fn write_wire(value: Value<'_>, out: &mut String) {
    match value {
        Value::Absent | Value::Null => out.push_str("null"),
        Value::Bool(truth) => Datum::Bool(truth).write_json(out),
        Value::Int(int) => Datum::Int(int).write_json(out),
        Value::Float(float) => Datum::Float(float).write_json(out),
        Value::Number(text) if number::fits_variant(text) => out.push_str(text),
        Value::Number(text) | Value::Text(text) | Value::Escaped(text) => scan::write_string(text, out),
        Value::Nested(text) | Value::Rendered(text, _) => scan::write_string(text, out),
        Value::Bytes(bytes) | Value::Scaled(bytes, _) => scan::write_string(&STANDARD.encode(bytes), out),
    }
}

fn infer<'a>(value: Value<'a>, out: &'a mut String) -> Option<Datum<'a>> {
    match value {
        Value::Bool(truth) => Some(Datum::Bool(truth)),
        Value::Float(float) => Some(Datum::Float(float)),
        Value::Bytes(bytes) => Some(Datum::Bytes(bytes)),
        Value::Number(text) if text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
            let float: f64 = text.parse().ok().filter(|float: &f64| float.is_finite())?;
            Some(match number::survives_as_double(text, float) {
                true => Datum::Float(float),
                false => Datum::Rounded(float, text),
            })
        }
        _ => exact_number(value, out),
    }
}

fn as_text<'a>(value: Value<'a>, out: &'a mut String) -> Option<Datum<'a>> {
    let datum = match value {
        Value::Number(text) | Value::Nested(text) | Value::Rendered(text, _) => {
            return Some(Datum::Text(text));
        }
        Value::Bytes(bytes) => return simdutf8::basic::from_utf8(bytes).ok().map(Datum::Text),
        Value::Bool(truth) => Datum::Bool(truth),
        Value::Int(int) => Datum::Int(int),
        Value::Float(float) => Datum::Float(float),
        _ => return None,
    };
    out.clear();
    datum.write_text(out);
    Some(Datum::Text(out))
}

fn boolean(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Bool(truth) => Some(truth),
        Value::Int(int @ (0 | 1)) => Some(int == 1),
        Value::Text(text) | Value::Number(text) => {
            let among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
            let truth = among(["true", "t", "yes", "1"]);
            (truth || among(["false", "f", "no", "0"])).then_some(truth)
        }
        _ => None,
    }
}

fn exact_number<'a>(value: Value<'_>, out: &'a mut String) -> Option<Datum<'a>> {
    match value {
        Value::Int(int) => Some(Datum::Int(int)),
        Value::Number(text) | Value::Text(text) => {
            number::parse_i64(text).map(Datum::Int).or_else(|| number::from_text(text, out))
        }
        Value::Float(float) => number::from_text(ryu::Buffer::new().format(float), out),
        Value::Scaled(bytes, scale) => number::from_bytes(bytes, scale, out),
        _ => None,
    }
}

/// Digits that overflow are refused: only `Infinity` means infinity.
fn float<F: std::str::FromStr + Into<f64> + Copy>(value: Value<'_>, narrow: fn(f64) -> F) -> Option<F> {
    match value {
        Value::Float(float) => Some(narrow(float)),
        Value::Int(int) => Some(narrow(int as f64)),
        Value::Number(text) | Value::Text(text) => {
            let is_word = || !text.bytes().any(|byte| byte.is_ascii_digit());
            text.parse::<F>().ok().filter(|float| (*float).into().is_finite() || is_word())
        }
        _ => None,
    }
}

#[inline]
fn from_base64<'a>(text: &str, bytes: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let room = text.len() / 4 * 3 + 3;
    if bytes.len() < room {
        bytes.resize(room, 0);
    }
    let len = STANDARD.decode_slice(text, bytes).ok()?;
    Some(&bytes[..len])
}

fn highest_first(len: usize, bytes: &mut [u8]) -> Datum<'_> {
    bytes[..len].reverse();
    Datum::Bytes(&bytes[..len])
}

/// `{"scale": 3, "value": "AeJA"}`
fn variable_scale<'a>(text: &str, bytes: &mut Vec<u8>, out: &'a mut String) -> Option<Datum<'a>> {
    let scale = scan::member(text, "scale").as_i64()?.try_into().ok()?;
    let unscaled = match scan::member(text, "value") {
        Value::Text(unscaled) => from_base64(unscaled, bytes),
        Value::Escaped(escaped) => from_base64(scan::unescape(escaped, &mut Vec::new())?, bytes),
        _ => None,
    };
    number::from_bytes(unscaled?, scale, out)
}

impl<'a> Datum<'a> {
    /// Whether there is something for a column to hold.
    #[inline(always)]
    pub fn is_value(&self) -> bool {
        !matches!(self, Self::Null | Self::Unchanged | Self::Unfit(_))
    }

    /// The text that came, if the value is only near it.
    #[inline(always)]
    pub fn lost_digits(&self) -> Option<&'a str> {
        match *self {
            Self::Json { source, exact: false, .. } | Self::Rounded(_, source) => Some(source),
            _ => None,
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
            Self::Bytes(bytes) => out.extend(
                bytes
                    .iter()
                    .flat_map(|byte| [byte >> 4, byte & 15])
                    .map(|nibble| char::from(b"0123456789abcdef"[usize::from(nibble)])),
            ),
            Self::Date(days) => time::write_date(days, out),
            Self::Time(nanos) => time::write_time(nanos, out),
            Self::Timestamp(instant) => instant.write(out),
        }
    }

    /// The value as it stands in a VARIANT.
    pub fn write_json(&self, out: &mut String) {
        match *self {
            Self::Null | Self::Unchanged => out.push_str("null"),
            Self::Text(text) => scan::write_string(text, out),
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
