//! Types by name: as the configuration declares them, and as a column's comment records them.

use snowsink_model::{Column, ColumnType};

use super::kind::Kind;
use super::time::Unit;
use crate::error::OptionsError;

impl Kind {
    pub(crate) fn parse(declared: &str) -> Result<Self, OptionsError> {
        parse(&declared.to_ascii_lowercase()).ok_or_else(|| {
            OptionsError(format!(
                "`{declared}` is not a type; use boolean, integer, real, double, decimal(P,S), string, bytes, \
                 date, time, timestamp, timestamptz, json or variant"
            ))
        })
    }

    /// How to read a field of this kind that was declared as `declared`, and its column's type.
    /// A logical type in the schema says how the bytes are meant, so it is never overruled.
    pub(crate) fn declared_as(&self, declared: &Self) -> (Self, Option<ColumnType>) {
        match (self, declared) {
            (Self::Text, &Self::Decimal { scale, precision, .. }) => {
                (Self::Decimal { scale, precision, digits: true }, declared.column_type())
            }
            (
                Self::Decimal { .. } | Self::VariableDecimal,
                Self::Decimal { .. } | Self::VariableDecimal | Self::Integer | Self::Text,
            ) => (self.clone(), declared.column_type()),
            (Self::Inferred | Self::Integer | Self::Float64 | Self::Text | Self::Bytes, _) => {
                (declared.clone(), declared.column_type())
            }
            _ => (self.clone(), self.column_type()),
        }
    }
}

fn parse(text: &str) -> Option<Kind> {
    let text = text.trim();
    if let Some(items) = text.strip_suffix("[]") {
        return Some(Kind::Array(Box::new(parse(items)?)));
    }
    let (name, arguments) = match text.split_once('(') {
        Some((head, rest)) => {
            let (inside, tail) = rest.split_once(')')?;
            let numbers: Option<Vec<i32>> = inside.split(',').map(|part| part.trim().parse().ok()).collect();
            (format!("{head} {tail}"), numbers?)
        }
        None => (text.to_owned(), Vec::new()),
    };
    let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
    let (name, suffix) = match name.rsplit_once('_') {
        Some((name, "s")) => (name, Some(Unit::Second)),
        Some((name, "ms")) => (name, Some(Unit::Milli)),
        Some((name, "us")) => (name, Some(Unit::Micro)),
        Some((name, "ns")) => (name, Some(Unit::Nano)),
        _ => (name.as_str(), None),
    };
    // Debezium's adaptive mode picks the unit from the column's precision.
    let unit = |default| match (suffix, arguments.as_slice()) {
        (unit, []) => Some(unit.unwrap_or(default)),
        (None, [0..=3]) => Some(Unit::Milli),
        (None, [4..=6]) => Some(Unit::Micro),
        (None, [7..=9]) => Some(Unit::Nano),
        _ => None,
    };
    let decimal =
        |precision: i32, scale| Kind::Decimal { scale, precision: Some(precision as u32), digits: false };
    Some(match (name, arguments.as_slice()) {
        ("time" | "timetz" | "time with time zone" | "time without time zone", _) => {
            Kind::Time(unit(Unit::Micro)?)
        }
        ("timestamp" | "timestamp_ntz" | "timestamp without time zone", _) => {
            Kind::Timestamp(unit(Unit::Micro)?)
        }
        ("datetime", _) => Kind::Timestamp(unit(Unit::Milli)?),
        ("timestamptz" | "timestamp_tz" | "timestamp with time zone", _) => {
            Kind::ZonedTimestamp(unit(Unit::Micro)?)
        }
        _ if suffix.is_some() => return None,
        ("decimal" | "numeric" | "number", []) => Kind::VariableDecimal,
        ("decimal" | "numeric" | "number", &[precision @ 1..=1000]) => decimal(precision, 0),
        ("decimal" | "numeric" | "number", &[precision @ 1..=1000, scale @ -1000..=1000]) => {
            decimal(precision, scale)
        }
        ("boolean" | "bool", []) => Kind::Boolean,
        (
            "integer" | "int" | "tinyint" | "smallint" | "bigint" | "long" | "int16" | "int32" | "int64",
            [],
        ) => Kind::Integer,
        ("bigint unsigned", []) => Kind::Unsigned,
        ("real" | "float4" | "float32", []) => Kind::Float32,
        ("double" | "double precision" | "float" | "float8" | "float64", []) => Kind::Float64,
        ("string" | "text" | "varchar" | "char" | "character" | "character varying" | "uuid", [] | [_]) => {
            Kind::Text
        }
        ("bytes" | "binary" | "varbinary" | "bytea" | "blob", [] | [_]) => Kind::Bytes,
        ("bits", []) => Kind::Bits,
        ("date", []) => Kind::Date,
        ("json" | "jsonb", []) => Kind::Json,
        ("variant", []) => Kind::Any,
        _ => return None,
    })
}

/// A comment has our name for the type, or the database's own, such as `_INT4` or `FLOAT4(8,8)`.
pub(crate) fn recorded_kind(column: &Column) -> Option<Kind> {
    let recorded = column.source_type.split(", ").next().unwrap_or_default().to_ascii_lowercase();
    let base = recorded.split('(').next().unwrap_or_default();
    let by_base = |base: &str| match base {
        "int2" | "int4" | "int8" | "serial" | "bigserial" => Some(Kind::Integer),
        "bit" | "varbit" => Some(Kind::Bits),
        _ => Kind::parse(base).ok(),
    };
    match base.strip_prefix('_') {
        Some(items) => Some(Kind::Array(Box::new(by_base(items).unwrap_or(Kind::Text)))),
        None => Kind::parse(&recorded).ok().or_else(|| by_base(base)),
    }
}

pub(crate) fn kind_of(column: &Column) -> Option<Kind> {
    let recorded = recorded_kind(column).filter(|kind| kind.column_type() == Some(column.ty));
    recorded.or(Some(match column.ty {
        ColumnType::Number { scale: 0 } => Kind::Integer,
        ColumnType::Number { scale } => Kind::Decimal { scale: scale.into(), precision: None, digits: true },
        ColumnType::Float => Kind::Float64,
        ColumnType::Boolean => Kind::Boolean,
        ColumnType::Varchar => Kind::Text,
        ColumnType::Binary => Kind::Bytes,
        ColumnType::Date => Kind::Date,
        ColumnType::Time => Kind::Time(Unit::Nano),
        ColumnType::TimestampNtz => Kind::Timestamp(Unit::Micro),
        ColumnType::TimestampTz => Kind::ZonedTimestamp(Unit::Micro),
        ColumnType::Variant => Kind::Json,
        ColumnType::Other => return None,
    }))
}
