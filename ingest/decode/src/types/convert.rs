//! Applies a logical type to any wire value. Arrays, maps and structs become VARIANT text, decoded inside.
//!
//! `__HASH` covers this text, so every format must write the same: no white space, a struct's
//! fields in the schema's order with nulls kept, and a map as an object sorted by key.

use std::collections::BTreeMap;

use super::datum::Datum;
use super::kind::Kind;
use super::number;
use super::placeholder::Placeholder;
use super::scalar::Scratch;
use crate::json_text::{self, Items, separate, write_name};
use crate::limits::MAX_ROW_BYTES;
use crate::value::Value;

/// Owns the buffers that a [`Datum`] borrows from.
#[derive(Default)]
pub(crate) struct Converter {
    scratch: Scratch,
    rendered: String,
}

impl Converter {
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
                let exact = render(kind, value, &mut self.rendered, &mut self.scratch);
                (self.rendered.as_str(), exact)
            }
        };
        match placeholder.is_json(text) || placeholder.is_array_of(kind, text) {
            true => Datum::Unchanged,
            false => Datum::Json { text, source: text, exact },
        }
    }
}

impl Placeholder {
    /// An array of dates, times or decimals has one item for each byte. `text` is the array rendered.
    fn is_array_of(&self, kind: &Kind, text: &str) -> bool {
        let Kind::Array(items) = kind else { return false };
        let is_numeric = matches!(**items, Kind::Decimal { .. });
        let is_temporal = matches!(**items, Kind::Date | Kind::Time(_) | Kind::Timestamp(_));
        if !(is_numeric || is_temporal)
            || self.bytes.is_empty()
            || Items::new(text).count() != self.bytes.len()
        {
            return false;
        }
        let (mut expected, mut scratch) = (String::new(), Scratch::default());
        Items::new(text).spans().zip(&self.bytes).all(|((_, item), byte)| {
            expected.clear();
            render(items, Value::Int(i64::from(*byte as i8)), &mut expected, &mut scratch);
            expected == if is_numeric { number::trim_fraction(item) } else { item }
        })
    }
}

/// Appends a value. Returns false if some part was no value of its kind, and stands as it came.
pub(crate) fn render(kind: &Kind, value: Value<'_>, out: &mut String, scratch: &mut Scratch) -> bool {
    // The row will be refused. Stop before a few bytes of scale turn into gigabytes of zeros.
    if out.len() > MAX_ROW_BYTES {
        return false;
    }
    let mut exact = true;
    match (kind, value) {
        (Kind::Array(items), Value::Nested(text)) if text.starts_with('[') => {
            out.push('[');
            for (_, item) in Items::new(text) {
                separate(out);
                exact &= render(items, item, out, scratch);
            }
            out.push(']');
        }
        (Kind::Map(keys, values), Value::Nested(text)) => {
            let start = out.len();
            out.push('{');
            for (key, value) in Items::new(text) {
                // A map whose keys are not strings comes as an array of pairs.
                let (key, value) = match (key, value) {
                    (Value::Absent, Value::Nested(pair)) => {
                        let mut parts = Items::new(pair).map(|(_, part)| part);
                        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
                    }
                    entry => entry,
                };
                exact &= render_key(keys, key, out, scratch);
                exact &= render(values, value, out, scratch);
            }
            close_map(start, out);
        }
        (Kind::Struct(fields), Value::Nested(text)) if text.starts_with('{') => {
            out.push('{');
            for (name, kind) in fields {
                write_name(name, out);
                exact &= render(kind, json_text::member(text, name), out, scratch);
            }
            out.push('}');
        }
        _ => {
            let datum = scratch.decode(kind, value, Placeholder::none());
            datum.write_json(out);
            exact = !matches!(datum, Datum::Unfit(_) | Datum::Json { exact: false, .. });
        }
    }
    exact
}

/// Begins a map's entry.
pub(crate) fn render_key(kind: &Kind, key: Value<'_>, out: &mut String, scratch: &mut Scratch) -> bool {
    separate(out);
    let start = out.len();
    let exact = render(kind, key, out, scratch);
    end_key(start, out);
    exact
}

/// Ends the key that was written from `start` on. A key that is no string becomes one.
pub(crate) fn end_key(start: usize, out: &mut String) {
    if !out[start..].starts_with('"') {
        let bare = out.split_off(start);
        json_text::write_string(&bare, out);
    }
    out.push(':');
}

/// Ends the map whose `{` is at `start`, sorted by key. Of two equal keys the last wins.
pub fn close_map(start: usize, out: &mut String) {
    out.push('}');
    let keys = Items::new(&out[start..]).spans().map(|(key, _)| key);
    if keys.is_sorted_by(|left, right| left < right) {
        return;
    }
    let unsorted = out.split_off(start);
    out.push('{');
    for (key, value) in Items::new(&unsorted).spans().collect::<BTreeMap<_, _>>() {
        separate(out);
        out.extend([key, ":", value]);
    }
    out.push('}');
}
