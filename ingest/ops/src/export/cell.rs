//! One value of an export's row, on its way to the table.

use std::ops::Range;

use snowsink_decode::ColumnType;
use snowsink_decode::rows::text::write_variant;
use snowsink_decode::rows::{Kind, Value};

/// Holds a row's values that had to be written anew.
#[derive(Default)]
pub(super) struct Arena {
    pub text: String,
    pub bytes: Vec<u8>,
}

/// A value, or its place in the [`Arena`], which cannot be borrowed while it still grows.
#[derive(Clone)]
pub(super) enum Cell<'a> {
    Value(Value<'a>),
    Text(Range<usize>),
    Rendered(Range<usize>, bool),
    Bytes(Range<usize>),
    Scaled(Range<usize>, i32),
}

impl Arena {
    pub fn clear(&mut self) {
        self.text.clear();
        self.bytes.clear();
    }

    fn keep_text(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    fn keep_bytes(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn text(&mut self, text: &str) -> Cell<'static> {
        Cell::Text(self.keep_text(text))
    }

    pub fn rendered(&mut self, json: &str, exact: bool) -> Cell<'static> {
        Cell::Rendered(self.keep_text(json), exact)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Cell<'static> {
        Cell::Bytes(self.keep_bytes(bytes))
    }

    pub fn scaled(&mut self, big_endian: &[u8], scale: i32) -> Cell<'static> {
        Cell::Scaled(self.keep_bytes(big_endian), scale)
    }

    #[inline]
    pub fn decimal(&mut self, unscaled: i128, scale: u8) -> Cell<'static> {
        match i64::try_from(unscaled) {
            Ok(int) if scale == 0 => Cell::Value(Value::Int(int)),
            Ok(int) => self.scaled(&int.to_be_bytes(), scale.into()),
            Err(_) => self.scaled(&unscaled.to_be_bytes(), scale.into()),
        }
    }

    /// Copies the text that a cell borrows.
    pub fn own(&mut self, cell: Cell<'_>) -> Cell<'static> {
        match cell {
            Cell::Value(Value::Text(text)) => self.text(text),
            Cell::Value(Value::Rendered(text, exact)) => self.rendered(text, exact),
            Cell::Value(Value::Bool(truth)) => Cell::Value(Value::Bool(truth)),
            Cell::Value(Value::Int(int)) => Cell::Value(Value::Int(int)),
            Cell::Value(other) => {
                debug_assert!(other.is_null(), "text is never read as {other:?}");
                Cell::NULL
            }
            Cell::Text(range) => Cell::Text(range),
            Cell::Rendered(range, exact) => Cell::Rendered(range, exact),
            Cell::Bytes(range) => Cell::Bytes(range),
            Cell::Scaled(range, scale) => Cell::Scaled(range, scale),
        }
    }
}

impl<'a> Cell<'a> {
    pub const NULL: Self = Self::Value(Value::Null);

    /// A value that is invalid for the kind, so that the decoder puts the text in `__RESCUED`.
    pub fn unfit(kind: &Kind, text: &'a str) -> Self {
        let is_variant = kind.column_type() == Some(ColumnType::Variant);
        Self::Value(if is_variant { Value::Text(text) } else { Value::Rendered(text, false) })
    }

    #[inline]
    pub fn value<'b>(&'b self, arena: &'b Arena) -> Value<'b> {
        match self {
            Self::Value(value) => *value,
            Self::Text(range) => Value::Text(&arena.text[range.clone()]),
            Self::Rendered(range, exact) => Value::Rendered(&arena.text[range.clone()], *exact),
            Self::Bytes(range) => Value::Bytes(&arena.bytes[range.clone()]),
            Self::Scaled(range, scale) => Value::Scaled(&arena.bytes[range.clone()], *scale),
        }
    }

    /// Appends the cell as a part of a VARIANT, and says whether that is exact.
    pub fn render(&self, kind: &Kind, arena: &Arena, out: &mut String) -> bool {
        match self {
            Self::Rendered(range, exact) if kind.column_type() == Some(ColumnType::Variant) => {
                out.push_str(&arena.text[range.clone()]);
                *exact
            }
            _ => write_variant(kind, self.value(arena), out),
        }
    }
}
