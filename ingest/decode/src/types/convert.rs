//! Applies a logical type to any wire value.

use super::datum::Datum;
use super::kind::Kind;
use super::placeholder::Placeholder;
use super::scalar::Scratch;
use super::{number, variant};
use crate::json_text::Items;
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
            variant::render(items, Value::Int(i64::from(*byte as i8)), &mut expected, &mut scratch);
            expected == if is_numeric { number::trim_fraction(item) } else { item }
        })
    }
}
