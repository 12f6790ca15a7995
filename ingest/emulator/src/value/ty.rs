//! Snowflake's data types.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::decimal::{MAX_DIGITS, MAX_SCALE};
use crate::sql_error::{Result, SqlError};

const MAX_TEXT: u32 = 134_217_728;
const MAX_BINARY: u32 = 67_108_864;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(crate) enum Ty {
    /// The type of a bare NULL.
    Null,
    Bool,
    /// Precision and scale.
    Number(u8, u8),
    Float,
    Text(u32),
    Binary(u32),
    Date,
    Time(u8),
    Timestamp(Zone, u8),
    Variant,
    Array,
    Object,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Zone {
    Ntz,
    Ltz,
    Tz,
}

impl Ty {
    pub const INTEGER: Ty = Ty::Number(MAX_DIGITS, 0);
    pub const TEXT: Ty = Ty::Text(MAX_TEXT);
    pub const BINARY: Ty = Ty::Binary(MAX_BINARY);
    pub const NTZ: Ty = Ty::Timestamp(Zone::Ntz, 9);
    pub const LTZ: Ty = Ty::Timestamp(Zone::Ltz, 9);
    pub const TZ: Ty = Ty::Timestamp(Zone::Tz, 9);

    pub fn decimal(scale: u8) -> Ty {
        Ty::Number(MAX_DIGITS, scale)
    }

    /// Reads a type as SQL spells it, such as `number(12, 2)`.
    pub fn parse(text: &str) -> Result<Ty> {
        let invalid =
            || SqlError::compilation("002040", "42601", format_args!("Unsupported data type '{text}'."));
        let upper = text.to_uppercase();
        let (name, sizes) = upper.split_once('(').unwrap_or((&upper, ")"));
        let sizes = sizes.strip_suffix(')').ok_or_else(invalid)?.split(',').filter(|size| !size.is_empty());
        let sizes: Vec<u32> =
            sizes.map(|size| size.trim().parse().map_err(|_| invalid())).collect::<Result<_>>()?;
        let size = |at: usize, default: u32, most: u32| {
            Some(sizes.get(at).copied().unwrap_or(default)).filter(|&size| size <= most).ok_or_else(invalid)
        };
        let fraction = || size(0, 9, 9).map(|digits| digits as u8);
        Ok(match (name.trim(), sizes.len()) {
            ("NUMBER" | "DECIMAL" | "DEC" | "NUMERIC", ..=2) => {
                let precision = size(0, MAX_DIGITS.into(), MAX_DIGITS.into())?;
                Ty::Number(precision as u8, size(1, 0, precision.min(MAX_SCALE.into()))? as u8)
            }
            ("INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT" | "BYTEINT", 0) => Ty::INTEGER,
            ("FLOAT" | "FLOAT4" | "FLOAT8" | "DOUBLE" | "DOUBLE PRECISION" | "REAL", 0) => Ty::Float,
            ("VARCHAR" | "STRING" | "TEXT" | "NVARCHAR", ..=1) => Ty::Text(size(0, 16_777_216, MAX_TEXT)?),
            ("CHAR" | "CHARACTER", ..=1) => Ty::Text(size(0, 1, MAX_TEXT)?),
            ("BINARY" | "VARBINARY", ..=1) => Ty::Binary(size(0, 8_388_608, MAX_BINARY)?),
            ("BOOLEAN", 0) => Ty::Bool,
            ("DATE", 0) => Ty::Date,
            ("TIME", ..=1) => Ty::Time(fraction()?),
            ("TIMESTAMP" | "TIMESTAMP_NTZ" | "TIMESTAMPNTZ" | "DATETIME", ..=1) => {
                Ty::Timestamp(Zone::Ntz, fraction()?)
            }
            ("TIMESTAMP_LTZ" | "TIMESTAMPLTZ", ..=1) => Ty::Timestamp(Zone::Ltz, fraction()?),
            ("TIMESTAMP_TZ" | "TIMESTAMPTZ", ..=1) => Ty::Timestamp(Zone::Tz, fraction()?),
            ("VARIANT", 0) => Ty::Variant,
            ("ARRAY", 0) => Ty::Array,
            ("OBJECT", 0) => Ty::Object,
            _ => return Err(invalid()),
        })
    }

    pub fn is_json(self) -> bool {
        matches!(self, Ty::Variant | Ty::Array | Ty::Object)
    }

    pub fn precision(self) -> Option<u8> {
        if let Ty::Number(precision, _) = self { Some(precision) } else { None }
    }

    pub fn scale(self) -> Option<u8> {
        match self {
            Ty::Number(_, scale) | Ty::Time(scale) | Ty::Timestamp(_, scale) => Some(scale),
            _ => None,
        }
    }

    /// Whether every value of this type is one of `wider`, stored the same way.
    pub fn fits_in(self, wider: Ty) -> bool {
        match (self, wider) {
            (Ty::Null, _) | (Ty::Array | Ty::Object, Ty::Variant) => true,
            (Ty::Number(p, s), Ty::Number(q, t)) => s == t && p <= q,
            (Ty::Text(a), Ty::Text(b)) | (Ty::Binary(a), Ty::Binary(b)) => a <= b,
            (Ty::Time(a), Ty::Time(b)) => a <= b,
            (Ty::Timestamp(y, a), Ty::Timestamp(z, b)) => y == z && a <= b,
            _ => self == wider,
        }
    }

    /// The type that holds both, as for the branches of a CASE.
    pub fn unify(self, other: Ty) -> Result<Ty> {
        let one_way = |a: Ty, b: Ty| match (a, b) {
            _ if a.fits_in(b) => Some(b),
            (Ty::Number(_, s), Ty::Number(_, t)) => Some(Ty::decimal(s.max(t))),
            (Ty::Timestamp(y, _), Ty::Timestamp(z, _)) => Some(Ty::Timestamp(y.max(z), 9)),
            (Ty::Text(_), Ty::Number(_, scale)) => Some(Ty::decimal(scale.max(5))),
            (Ty::Number(..), Ty::Float | Ty::Bool)
            | (Ty::Date, Ty::Timestamp(..))
            | (Ty::Text(_), Ty::Float | Ty::Bool | Ty::Date | Ty::Time(_) | Ty::Timestamp(..))
            | (Ty::Variant, Ty::Text(_) | Ty::Date | Ty::Time(_) | Ty::Timestamp(..))
            | (Ty::Number(..) | Ty::Float | Ty::Bool, Ty::Variant) => Some(b),
            _ => None,
        };
        if other.fits_in(self) {
            return Ok(self);
        }
        one_way(self, other).or_else(|| one_way(other, self)).ok_or_else(|| {
            let message =
                format_args!("Can not convert a value of type [{other}] into expected type [{self}]");
            SqlError::compilation("001038", "22023", message)
        })
    }

    /// The name in the SQL API's `rowType`.
    pub fn api_name(self) -> &'static str {
        match self {
            Ty::Bool => "boolean",
            Ty::Number(..) => "fixed",
            Ty::Float => "real",
            Ty::Null | Ty::Text(_) => "text",
            Ty::Binary(_) => "binary",
            Ty::Date => "date",
            Ty::Time(_) => "time",
            Ty::Timestamp(Zone::Ntz, _) => "timestamp_ntz",
            Ty::Timestamp(Zone::Ltz, _) => "timestamp_ltz",
            Ty::Timestamp(Zone::Tz, _) => "timestamp_tz",
            Ty::Variant => "variant",
            Ty::Array => "array",
            Ty::Object => "object",
        }
    }
}

/// As DESCRIBE prints it.
impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.api_name().to_uppercase();
        match self {
            Ty::Null => f.write_str("NULL"),
            Ty::Float => f.write_str("FLOAT"),
            Ty::Number(precision, scale) => write!(f, "NUMBER({precision},{scale})"),
            Ty::Text(length) => write!(f, "VARCHAR({length})"),
            Ty::Binary(length) => write!(f, "BINARY({length})"),
            Ty::Time(digits) | Ty::Timestamp(_, digits) => write!(f, "{name}({digits})"),
            _ => f.write_str(&name),
        }
    }
}
