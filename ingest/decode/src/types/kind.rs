//! The logical types, and the column type of each.

use std::fmt;

use snowsink_model::ColumnType;

use super::time::Unit;

#[derive(Debug, Clone, PartialEq)]
#[repr(u8)] // A plain tag is quicker to match than one folded into a field.
pub enum Kind {
    /// No schema: each value tells its own type.
    Inferred,
    /// Any value, kept as it is in a VARIANT.
    Any,
    Boolean,
    Integer,
    /// 64 unsigned bits, which Debezium sends as a signed number.
    Unsigned,
    Float32,
    Float64,
    Text,
    Bytes,
    /// A string of bits, which Debezium sends with its lowest byte first.
    Bits,
    /// `digits` says that a string holds digits, not base64.
    Decimal {
        scale: i32,
        precision: Option<u32>,
        digits: bool,
    },
    VariableDecimal,
    /// This and the times take a count of their unit, or ISO 8601 text.
    Date,
    Time(Unit),
    Timestamp(Unit),
    ZonedTimestamp(Unit),
    /// A string that holds a JSON document.
    Json,
    Array(Box<Kind>),
    Map(Box<Kind>, Box<Kind>),
    Struct(Vec<(String, Kind)>),
}

impl Kind {
    /// The type of a new column. `None` when the values decide.
    pub fn column_type(&self) -> Option<ColumnType> {
        Some(match *self {
            Self::Inferred => return None,
            Self::Boolean => ColumnType::Boolean,
            Self::Integer | Self::Unsigned => ColumnType::INTEGER,
            Self::Float32 | Self::Float64 => ColumnType::Float,
            Self::Bytes | Self::Bits => ColumnType::Binary,
            Self::Decimal { scale: scale @ 0..=37, precision: None | Some(..=38), .. } => {
                ColumnType::Number { scale: scale as u8 }
            }
            Self::Text | Self::Decimal { .. } | Self::VariableDecimal => ColumnType::Varchar,
            Self::Date => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Timestamp(_) => ColumnType::TimestampNtz,
            Self::ZonedTimestamp(_) => ColumnType::TimestampTz,
            Self::Any | Self::Json | Self::Array(_) | Self::Map(..) | Self::Struct(_) => ColumnType::Variant,
        })
    }

    /// The most digits that a number of this kind has before its point, if that is known.
    pub(crate) fn whole_digits(&self) -> Option<i64> {
        match *self {
            Self::Integer => Some(19),
            Self::Unsigned => Some(20),
            Self::Decimal { scale, precision: Some(precision), .. } => {
                Some(i64::from(precision) - i64::from(scale))
            }
            _ => None,
        }
    }
}

/// The name by which the kind is declared.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Decimal { scale, precision, .. } => {
                return write!(f, "decimal({},{scale})", precision.unwrap_or(38));
            }
            Self::Time(unit) => return write!(f, "time_{unit}"),
            Self::Timestamp(unit) => return write!(f, "timestamp_{unit}"),
            Self::Array(items) => return write!(f, "{items}[]"),
            Self::Inferred => "inferred",
            Self::Any => "variant",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Unsigned => "bigint unsigned",
            Self::Float32 => "real",
            Self::Float64 => "double",
            Self::Text => "string",
            Self::Bytes => "bytes",
            Self::Bits => "bits",
            Self::VariableDecimal => "decimal",
            Self::Date => "date",
            Self::ZonedTimestamp(_) => "timestamptz",
            Self::Json => "json",
            Self::Map(..) => "map",
            Self::Struct(_) => "struct",
        })
    }
}
