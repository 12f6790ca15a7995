//! Applies a logical type to a scalar wire value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::datum::Datum;
use super::document::{self, Checker};
use super::kind::Kind;
use super::placeholder::Placeholder;
use super::time::{self, Instant, Unit};
use super::{decimal, number};
use crate::value::Value;
use crate::{digits, json_text};

/// The buffers that a scalar datum borrows from.
#[derive(Default)]
pub(crate) struct Scratch {
    unescaped: Vec<u8>,
    bytes: Vec<u8>,
    text: String,
    unfit: String,
    checker: Checker,
}

impl Scratch {
    /// Decodes anything but an array, map or struct with a schema.
    pub fn decode<'a>(&'a mut self, kind: &Kind, value: Value<'a>, placeholder: &Placeholder) -> Datum<'a> {
        let Self { unescaped, bytes, text: out, unfit, checker } = self;
        let value = match value {
            Value::Absent | Value::Null => return Datum::Null,
            Value::Escaped(escaped) => match json_text::unescape(escaped, unescaped) {
                Some(text) => Value::Text(text),
                None => return unfit_value(Value::Text(escaped), unfit),
            },
            Value::Unchanged => return Datum::Unchanged,
            Value::Digits(digits) if *kind == Kind::Inferred => return Datum::Digits(digits),
            Value::Digits(digits) => Value::Number(digits),
            Value::Millis(ms) => match Instant::from_count(ms, Unit::Milli, true) {
                Some(instant) if *kind == Kind::Inferred => return Datum::Timestamp(instant),
                Some(_) if *kind == Kind::Integer => Value::Int(ms),
                Some(instant) => Value::Text(as_declared(kind, instant, unescaped)),
                None => return unfit_value(value, unfit),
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
            (&Kind::Decimal { scale, .. }, Value::Bytes(bytes)) => decimal::from_bytes(bytes, scale, out),
            // Base64 has no point, so a string with one can only be digits.
            (&Kind::Decimal { scale, digits: false, .. }, Value::Text(text)) => {
                match from_base64(text, bytes) {
                    Some(bytes) => decimal::from_bytes(bytes, scale, out),
                    None if text.contains('.') => decimal::from_text(text, out),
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
        datum.unwrap_or_else(|| unfit_value(value, unfit))
    }
}

/// The text that a field of this kind would have for the instant.
#[cold]
fn as_declared<'a>(kind: &Kind, instant: Instant, out: &'a mut Vec<u8>) -> &'a str {
    let mut text = String::new();
    match (kind, instant.local()) {
        (Kind::Date, (days, 0)) => time::write_date(days, &mut text),
        _ => instant.write(&mut text),
    }
    *out = text.into_bytes();
    str::from_utf8(out).unwrap_or_default()
}

#[cold]
fn unfit_value<'a>(value: Value<'_>, out: &'a mut String) -> Datum<'a> {
    out.clear();
    write_wire(value, out);
    Datum::Unfit(out)
}

/// Writes a value as `JsonConverter` would, but as a string where Snowflake might change or refuse it.
fn write_wire(value: Value<'_>, out: &mut String) {
    match value {
        Value::Absent | Value::Null | Value::Unchanged => out.push_str("null"),
        Value::Bool(truth) => Datum::Bool(truth).write_json(out),
        Value::Int(int) | Value::Millis(int) => Datum::Int(int).write_json(out),
        Value::Float(float) => Datum::Float(float).write_json(out),
        Value::Number(text) if number::fits_variant(text) => out.push_str(text),
        Value::Number(text) | Value::Digits(text) | Value::Text(text) | Value::Escaped(text) => {
            json_text::write_string(text, out)
        }
        Value::Nested(text) | Value::Rendered(text, _) => json_text::write_string(text, out),
        Value::Bytes(bytes) | Value::Scaled(bytes, _) => {
            json_text::write_string(&STANDARD.encode(bytes), out)
        }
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
            digits::parse_i64(text).map(Datum::Int).or_else(|| decimal::from_text(text, out))
        }
        Value::Float(float) => decimal::from_text(zmij::Buffer::new().format(float), out),
        Value::Scaled(bytes, scale) => decimal::from_bytes(bytes, scale, out),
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
    let scale = json_text::member(text, "scale").as_i64()?.try_into().ok()?;
    let unscaled =
        from_base64(json_text::text_of(&json_text::member(text, "value"), &mut Vec::new())?, bytes);
    decimal::from_bytes(unscaled?, scale, out)
}
