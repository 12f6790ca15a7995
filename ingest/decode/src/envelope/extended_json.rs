//! MongoDB's extended JSON, in its strict, relaxed and canonical modes, as plain values.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::digits;
use crate::json_text::{self, skip_space};
use crate::limits::MAX_NESTING;
use crate::types::{Datum, Instant, Unit, decimal, number};
use crate::value::Value;

/// A top-level value, or its place in [`Plain`].
pub(super) enum Found<'a> {
    Value(Value<'a>),
    Text(Range<usize>),
    Digits(Range<usize>),
    Nested(Range<usize>),
    Bytes(Range<usize>),
}

/// What a record's values are written to, where they cannot borrow from it.
#[derive(Default)]
pub(super) struct Plain {
    text: String,
    bytes: Vec<u8>,
}

/// Calls `member` with each name as it is written, and with where its value begins. That returns where the value ends.
#[inline]
pub(super) fn members<'a>(
    text: &'a str,
    at: usize,
    mut member: impl FnMut(&'a str, usize) -> Option<usize>,
) -> Option<usize> {
    items(text, at, b'{', |at| json_text::name(text, at).and_then(|(name, start)| member(name, start)))
}

#[inline]
fn items(text: &str, at: usize, opener: u8, mut item: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
    let (bytes, closer) = (text.as_bytes(), opener + 2);
    let mut at = (*bytes.get(at)? == opener).then(|| skip_space(bytes, at + 1))?;
    if *bytes.get(at)? == closer {
        return Some(at + 1);
    }
    loop {
        at = skip_space(bytes, item(at)?);
        match *bytes.get(at)? {
            b',' => at = skip_space(bytes, at + 1),
            byte => return (byte == closer).then_some(at + 1),
        }
    }
}

impl Plain {
    pub fn clear(&mut self) {
        self.text.clear();
        self.bytes.clear();
    }

    pub fn value<'a>(&'a self, found: &Found<'a>) -> Value<'a> {
        match found {
            Found::Value(value) => *value,
            Found::Text(place) => Value::Text(&self.text[place.clone()]),
            Found::Digits(place) => Value::Digits(&self.text[place.clone()]),
            Found::Nested(place) => Value::Nested(&self.text[place.clone()]),
            Found::Bytes(place) => Value::Bytes(&self.bytes[place.clone()]),
        }
    }

    /// Reads the value at `at`, and says where it ends. `None` if it is malformed or nests too deeply.
    #[inline]
    pub fn read<'a>(&mut self, text: &'a str, at: usize, depth: usize) -> Option<(Found<'a>, usize)> {
        let float = |float: f64, word: &str| {
            text[at..].starts_with(word).then(|| (Found::Value(Value::Float(float)), at + word.len()))
        };
        match text.as_bytes().get(at..)? {
            [b'{' | b'[', ..] => self.typed(text, at).or_else(|| self.nested(text, at, depth + 1)),
            // The strict mode writes these as Java does.
            [b'N', ..] => float(f64::NAN, "NaN"),
            [b'I', ..] => float(f64::INFINITY, "Infinity"),
            [b'-', b'I', ..] => float(f64::NEG_INFINITY, "-Infinity"),
            _ => json_text::value(text, at, 0).map(|(value, end)| (Found::Value(value), end)),
        }
    }

    /// An object that stands for one value, such as `{"$oid": "…"}`. Types without a plain value stay objects.
    fn typed<'a>(&mut self, text: &'a str, at: usize) -> Option<(Found<'a>, usize)> {
        if !text.as_bytes()[skip_space(text.as_bytes(), at + 1)..].starts_with(b"\"$") {
            return None;
        }
        let (mut parts, mut count) = ([("", Value::Absent); 2], 0);
        let end = members(text, at, |name, start| {
            let (value, end) = json_text::value(text, start, MAX_NESTING - 1)?;
            (*parts.get_mut(count)?, count) = ((&name[1..name.len() - 1], value), count + 1);
            Some(end)
        })?;
        let value = match parts[..count] {
            [("$oid" | "$symbol" | "$uuid", text @ (Value::Text(_) | Value::Escaped(_)))] => text,
            [("$numberLong" | "$numberInt", digits)] => Value::Int(digits.as_i64()?),
            [("$numberDouble", Value::Text(digits))] => Value::Float(digits.parse().ok()?),
            [("$numberDecimal", Value::Text(digits))] => return Some((self.decimal(digits), end)),
            [("$date", Value::Text(iso))] => {
                let instant = Instant::parse(iso, true)?;
                Value::Millis(instant.seconds * 1000 + i64::from(instant.nanos / 1_000_000))
            }
            [("$date", Value::Nested(long))] => {
                Value::Millis(json_text::member(long, "$numberLong").as_i64()?)
            }
            [("$date", ms)] => Value::Millis(ms.as_i64()?),
            [("$undefined", _)] => Value::Null,
            [("$binary", base64), ("$type", subtype)] => return Some((self.binary(base64, subtype)?, end)),
            [("$binary", Value::Nested(inner))] => {
                let [base64, subtype] = ["base64", "subType"].map(|name| json_text::member(inner, name));
                return Some((self.binary(base64, subtype)?, end));
            }
            _ => return None,
        };
        Some((Found::Value(value), end))
    }

    fn decimal<'a>(&mut self, digits: &'a str) -> Found<'a> {
        let start = self.text.len();
        match decimal::from_text(digits, &mut String::new()) {
            Some(datum) => datum.write_text(&mut self.text),
            None => return Found::Value(Value::Text(digits)),
        }
        Found::Digits(start..self.text.len())
    }

    fn binary<'a>(&mut self, base64: Value<'_>, subtype: Value<'_>) -> Option<Found<'a>> {
        let start = self.bytes.len();
        STANDARD.decode_vec(json_text::text_of(&base64, &mut Vec::new())?, &mut self.bytes).ok()?;
        let (Value::Text("04" | "4"), Ok(uuid)) = (subtype, self.bytes[start..].try_into()) else {
            return Some(Found::Bytes(start..self.bytes.len()));
        };
        let start = self.text.len();
        digits::write_uuid(uuid, &mut self.text);
        Some(Found::Text(start..self.text.len()))
    }

    /// Writes an array or a document as plain JSON.
    fn nested<'a>(&mut self, text: &str, at: usize, depth: usize) -> Option<(Found<'a>, usize)> {
        let (start, opener) = (self.text.len(), text.as_bytes()[at]);
        if depth > MAX_NESTING {
            return None;
        }
        self.text.push(opener.into());
        let end = items(text, at, opener, |mut at| {
            json_text::separate(&mut self.text);
            if opener == b'{' {
                let (name, start) = json_text::name(text, at)?;
                self.text.extend([name, ":"]);
                at = start;
            }
            self.append(text, at, depth)
        })?;
        self.text.push((opener + 2).into());
        Some((Found::Nested(start..self.text.len()), end))
    }

    fn append(&mut self, text: &str, at: usize, depth: usize) -> Option<usize> {
        let (found, end) = self.read(text, at, depth)?;
        let out = &mut self.text;
        match found {
            Found::Nested(_) => {}
            Found::Digits(place) if number::fits_variant(&out[place.clone()]) => {}
            Found::Digits(place) | Found::Text(place) => {
                out.insert(place.start, '"');
                out.push('"');
            }
            Found::Bytes(place) => Datum::Bytes(&self.bytes[place]).write_json(out),
            Found::Value(Value::Text(inside) | Value::Escaped(inside)) => out.extend(["\"", inside, "\""]),
            Found::Value(Value::Int(int)) => Datum::Int(int).write_json(out),
            Found::Value(Value::Float(float)) => Datum::Float(float).write_json(out),
            Found::Value(Value::Millis(ms)) => Instant::from_count(ms, Unit::Milli, true)
                .map_or(Datum::Int(ms), Datum::Timestamp)
                .write_json(out),
            Found::Value(Value::Null) => out.push_str("null"),
            Found::Value(_) => out.push_str(&text[at..end]),
        }
        Some(end)
    }
}
