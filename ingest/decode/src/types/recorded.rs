//! A field's kind, from what its column's comment records.

use snowsink_model::{Column, ColumnType};

use super::kind::Kind;
use super::time::Unit;

/// A comment has our name for the type, or the database's own, such as `_INT4` or `FLOAT4(8,8)`.
pub(crate) fn recorded_kind(column: &Column) -> Option<Kind> {
    let recorded = column.source_type.split(", ").next().unwrap_or_default().to_ascii_lowercase();
    let base = recorded.split('(').next().unwrap_or_default();
    let by_base = |base: &str| match base {
        "int2" | "int4" | "int8" | "serial" | "bigserial" => Some(Kind::Integer),
        "bits" | "bit" | "varbit" => Some(Kind::Bits),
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
