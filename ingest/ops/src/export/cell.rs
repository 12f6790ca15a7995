//! One value of an export's row, on its way to the table.

use snowsink_decode::ColumnType;
use snowsink_decode::rows::text::write_variant;
use snowsink_decode::rows::{Kind, Value};

/// A [`Value`] as the file has it, or the owned form of one that had to be written anew.
pub(crate) enum Cell<'a> {
    Value(Value<'a>),
    Text(String),
    /// JSON, and whether it is exact.
    Rendered(String, bool),
    Bytes(Vec<u8>),
    /// A decimal's big-endian digits and its scale. Most fit here, which saves an allocation.
    Decimal([u8; 8], u8),
    WideDecimal(Vec<u8>, u8),
}

impl Cell<'_> {
    pub const NULL: Self = Self::Value(Value::Null);

    #[inline]
    pub fn decimal(unscaled: i128, scale: u8) -> Self {
        match i64::try_from(unscaled) {
            Ok(int) if scale == 0 => Self::Value(Value::Int(int)),
            Ok(int) => Self::Decimal(int.to_be_bytes(), scale),
            Err(_) => Self::WideDecimal(unscaled.to_be_bytes().into(), scale),
        }
    }

    /// A value that is invalid for the kind, so that the decoder puts the text in `__RESCUED`.
    pub fn unfit(kind: &Kind, text: &str) -> Self {
        if is_variant(kind) { Self::Text(text.into()) } else { Self::Rendered(text.into(), false) }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Value(value) => *value,
            Self::Text(text) => Value::Text(text),
            Self::Rendered(json, exact) => Value::Rendered(json, *exact),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Decimal(digits, scale) => Value::Scaled(digits, (*scale).into()),
            Self::WideDecimal(digits, scale) => Value::Scaled(digits, (*scale).into()),
        }
    }

    /// Appends the cell as a part of a VARIANT, and says whether that is exact.
    pub fn render(&self, kind: &Kind, out: &mut String) -> bool {
        match self {
            Self::Rendered(json, exact) if is_variant(kind) => {
                out.push_str(json);
                *exact
            }
            _ => write_variant(kind, self.value(), out),
        }
    }
}

fn is_variant(kind: &Kind) -> bool {
    kind.column_type() == Some(ColumnType::Variant)
}
