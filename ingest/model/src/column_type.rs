//! Snowflake's column types.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A Snowflake column type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Number {
        scale: u8,
    },
    Float,
    Boolean,
    Varchar,
    Binary,
    Date,
    Time,
    TimestampNtz,
    TimestampTz,
    Variant,
    /// Found in a table that someone else made. No value is ever written to it.
    Other,
}

impl ColumnType {
    pub const INTEGER: Self = Self::Number { scale: 0 };

    pub fn is_timestamp(self) -> bool {
        matches!(self, Self::TimestampNtz | Self::TimestampTz)
    }
}

/// The type as it is written in DDL.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number { scale } => return write!(f, "NUMBER(38,{scale})"),
            Self::Float => "FLOAT",
            Self::Boolean => "BOOLEAN",
            Self::Varchar => "VARCHAR",
            Self::Binary => "BINARY",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::TimestampNtz => "TIMESTAMP_NTZ",
            Self::TimestampTz => "TIMESTAMP_TZ",
            Self::Variant => "VARIANT",
            Self::Other => "OTHER",
        })
    }
}
