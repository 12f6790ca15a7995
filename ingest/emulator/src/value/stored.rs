//! Values inside SQLite. Within one type, SQLite's own order and equality are Snowflake's.
//!
//! A NUMBER is its unscaled value, and a timestamp its nanoseconds, as 16 bytes that sort like the
//! integer; a zoned timestamp has its offset after them. NaN is text, which sorts after every number.
//! This is part of the folder's format.

use rusqlite::ToSql;
use rusqlite::types::{Assign, ValueRef};
use serde::de::DeserializeOwned;

use super::{Decimal, Json, Timestamp, Ty, Value};
use crate::sql_error::{Result, SqlError};

impl Value {
    pub fn from_stored(stored: ValueRef<'_>, ty: Ty) -> Result<Value> {
        let text = |bytes| str::from_utf8(bytes).map_err(SqlError::internal);
        Ok(match (stored, ty) {
            (ValueRef::Null, _) => Value::Null,
            (ValueRef::Integer(flag), Ty::Bool) => Value::Bool(flag != 0),
            (ValueRef::Integer(days), Ty::Date) => Value::Date(days),
            (ValueRef::Integer(nanos), Ty::Time(_)) => Value::Time(nanos),
            // Only SQLite's own counts and ranks, on their way into the stored form.
            (ValueRef::Integer(count), Ty::Number(_, 0)) => Value::integer(count),
            (ValueRef::Real(number), Ty::Float) => Value::Float(number),
            (ValueRef::Text(_), Ty::Float) => Value::Float(f64::NAN),
            (ValueRef::Text(bytes), Ty::Text(_)) => Value::from(text(bytes)?),
            (ValueRef::Text(bytes), _) if ty.is_json() => Value::Variant(Json::parse(text(bytes)?)?),
            (ValueRef::Blob(bytes), Ty::Binary(_)) => Value::Binary(bytes.to_vec()),
            (ValueRef::Blob(bytes), Ty::Number(_, scale)) if let Ok(bytes) = bytes.try_into() => {
                Value::Number(Decimal { units: from_sortable(bytes), scale })
            }
            (ValueRef::Blob(bytes), Ty::Timestamp(..))
                if let Some((nanos, offset)) = bytes.split_first_chunk() =>
            {
                let offset_minutes = offset.try_into().ok().map(i16::from_be_bytes);
                Value::Timestamp(Timestamp { nanos: from_sortable(*nanos), offset_minutes })
            }
            _ => return Err(SqlError::internal(format_args!("a stored value is not of type {ty}"))),
        })
    }

    fn with_stored<T>(&self, take: impl FnOnce(ValueRef<'_>) -> T) -> T {
        match self {
            Value::Null => take(ValueRef::Null),
            Value::Bool(flag) => take(ValueRef::Integer((*flag).into())),
            Value::Date(count) | Value::Time(count) => take(ValueRef::Integer(*count)),
            Value::Float(number) if number.is_nan() => take("NaN".into()),
            Value::Float(number) => take(ValueRef::Real(*number)),
            Value::Text(text) => take(text.as_str().into()),
            Value::Variant(json) => take(json.to_string().as_str().into()),
            Value::Binary(bytes) => take(ValueRef::Blob(bytes)),
            Value::Number(Decimal { units: wide, .. })
            | Value::Timestamp(Timestamp { nanos: wide, offset_minutes: None }) => {
                take(ValueRef::Blob(&sortable(*wide)))
            }
            Value::Timestamp(Timestamp { nanos, offset_minutes: Some(offset) }) => {
                take(ValueRef::Blob(&[&sortable(*nanos)[..], &offset.to_be_bytes()].concat()))
            }
        }
    }

    /// The stored form as an SQLite literal.
    pub fn to_sqlite(&self) -> String {
        self.with_stored(|stored| match stored {
            ValueRef::Null => "NULL".to_owned(),
            // A bare integer in ORDER BY or GROUP BY would be a column's position.
            ValueRef::Integer(number) => format!("({number} + 0)"),
            ValueRef::Real(number) => format!("({})", format!("{number:e}").replace("inf", "9e999")),
            ValueRef::Text(text) => format!("(x'{}' || '')", hex::encode(text)),
            ValueRef::Blob(bytes) => format!("x'{}'", hex::encode(bytes)),
        })
    }
}

impl ToSql for Value {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.with_stored(|stored| stored.to_sql(assign))
    }
}

/// Reads `types.len()` values, from the column `first` on.
pub(crate) fn values_of(
    row: &rusqlite::Row<'_>,
    first: usize,
    types: impl Iterator<Item = Ty>,
) -> Result<Vec<Value>> {
    types.zip(first..).map(|(ty, at)| Value::from_stored(row.get_ref(at)?, ty)).collect()
}

/// Reads the first column, as the tables of objects, channels, runs and the clock hold it.
pub(crate) fn from_json<T: DeserializeOwned>(row: &rusqlite::Row<'_>) -> Result<T> {
    Ok(serde_json::from_str(&row.get::<_, String>(0)?)?)
}

fn sortable(number: i128) -> [u8; 16] {
    (number ^ i128::MIN).to_be_bytes()
}

fn from_sortable(bytes: [u8; 16]) -> i128 {
    i128::from_be_bytes(bytes) ^ i128::MIN
}
