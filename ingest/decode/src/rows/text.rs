//! Reads and writes text as the decoder does, where `__HASH` depends on the spelling.

use crate::json_text::{self, Items};
use crate::types::document::{self, Checker};
use crate::types::{Converter, Datum, Kind, Placeholder, Scratch, convert, decimal};
use crate::value::Value;

pub use crate::digits::write_uuid;
pub use crate::json_text::{separate, write_name};
pub use crate::types::convert::close_map;
pub use crate::types::number::{rescale, widen};
pub use crate::types::time::{parse_date, parse_time};

pub enum Number {
    /// The unscaled value and the scale.
    Decimal(i128, u8),
    /// It has more than 38 digits.
    Wide,
}

pub fn parse_number(text: &str) -> Option<Number> {
    decimal::from_text(text, &mut String::new()).map(|datum| match datum {
        Datum::Decimal(unscaled, scale) => Number::Decimal(unscaled, scale),
        _ => Number::Wide,
    })
}

/// Digits, ISO 8601, lower-case hex, or a document's source.
pub fn plain_text(kind: &Kind, value: Value<'_>) -> String {
    let mut text = String::new();
    Converter::default().decode(kind, value, Placeholder::none()).write_text(&mut text);
    text
}

/// Appends a value as a part of a VARIANT, and says whether that is exact.
pub fn write_variant(kind: &Kind, value: Value<'_>, out: &mut String) -> bool {
    convert::render(kind, value, out, &mut Scratch::default())
}

/// The same for the key of a map's entry.
pub fn write_map_key(kind: &Kind, key: Value<'_>, out: &mut String) -> bool {
    convert::render_key(kind, key, out, &mut Scratch::default())
}

pub fn is_json(text: &str) -> bool {
    document::check(text, &mut Checker::default(), &mut String::new()).is_some()
}

/// The items of a well-formed array. Strings lose their quotes unless the items `are_documents`.
pub fn json_items(array: &str, are_documents: bool) -> Vec<Option<String>> {
    let item = |(_, raw): (&str, &str)| match json_text::classify(raw) {
        Value::Null => None,
        Value::Text(_) | Value::Escaped(_) if !are_documents => serde_json::from_str(raw).ok(),
        _ => Some(raw.to_owned()),
    };
    Items::new(array).spans().map(item).collect()
}
