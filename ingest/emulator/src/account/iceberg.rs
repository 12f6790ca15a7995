//! The columns and values that a Snowflake-managed Iceberg table can have. No Iceberg file is written.

use super::catalog::{Column, Object};
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::{Ty, Value, Zone};

/// The property that every Iceberg table has, and no other.
pub(crate) const VERSION: &str = "ICEBERG_VERSION";

impl Object {
    pub fn is_iceberg(&self) -> bool {
        self.properties.contains_key(VERSION)
    }

    /// The column as this table stores it, if it can.
    pub(super) fn admit(&self, column: Column) -> Result<Column> {
        let Some(version) = self.property(VERSION) else { return Ok(Column { iceberg: false, ..column }) };
        let is_known = match column.ty {
            Ty::Text(_) => column.ty == Ty::TEXT,
            Ty::Binary(_) => column.ty == Ty::BINARY,
            Ty::Time(digits) => digits == 6,
            Ty::Timestamp(zone, digits) => zone != Zone::Tz && (digits == 6 || digits == 9 && version == "3"),
            Ty::Variant => version == "3",
            Ty::Array | Ty::Object => false,
            _ => true,
        };
        if !is_known {
            let message = format_args!("Unsupported data type '{}' for iceberg tables.", column.ty);
            return Err(SqlError::invalid(message));
        }
        if column.key.is_some() && matches!(column.ty, Ty::Float | Ty::Variant) {
            let message =
                format_args!("A {} column cannot identify the rows of an Iceberg table.", column.ty);
            return Err(SqlError::invalid(message));
        }
        Ok(Column { iceberg: true, ..column })
    }
}

/// A type as the DDL of an Iceberg table spells it. Its sizes have other defaults there.
pub(crate) fn parse_type(text: &str) -> Result<Ty> {
    let ty = Ty::parse(text)?;
    let is_narrow = match ty {
        Ty::Float => !text.starts_with("DOUBLE"),
        Ty::Number(..) => !text.contains(','),
        _ => false,
    };
    refuse(is_narrow, &format!("{text} in an Iceberg table, where it has fewer digits or no meaning"))?;
    Ok(match ty {
        _ if text.contains('(') => ty,
        Ty::Text(2..) => Ty::TEXT,
        Ty::Binary(_) => Ty::BINARY,
        Ty::Time(_) => Ty::Time(6),
        Ty::Timestamp(zone, _) => Ty::Timestamp(zone, 6),
        _ => ty,
    })
}

/// Nanoseconds are counted in 64 bits.
pub(super) fn check(column: &Column, value: &Value) -> Result<()> {
    match (column.ty, value) {
        (Ty::Timestamp(_, 9), Value::Timestamp(at)) if i64::try_from(at.nanos).is_err() => Err(
            SqlError::data(format_args!("The value is out of range for the Iceberg column {}", column.name)),
        ),
        _ => Ok(()),
    }
}
