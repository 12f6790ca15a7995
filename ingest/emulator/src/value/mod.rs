//! Values, how they convert, and how SQLite and the SQL API carry them.

pub(crate) mod decimal;
pub(crate) mod json;
pub(crate) mod stored;
pub(crate) mod time;
mod ty;

use std::cmp::Ordering;

use crate::sql_error::{Result, SqlError};
pub(crate) use decimal::Decimal;
pub(crate) use json::Json;
pub(crate) use time::Timestamp;
use time::{DAY, SECOND};
pub(crate) use ty::{Ty, Zone};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Decimal),
    Float(f64),
    Text(String),
    Binary(Vec<u8>),
    /// Days since the epoch.
    Date(i64),
    /// Nanoseconds since midnight.
    Time(i64),
    Timestamp(Timestamp),
    Variant(Json),
}

impl Value {
    pub fn integer(number: impl Into<i128>) -> Value {
        Value::Number(Decimal::integer(number))
    }

    pub fn count(number: usize) -> Value {
        Value::integer(number as u64)
    }

    pub fn instant(millis: i64) -> Value {
        Value::Timestamp(Timestamp::from_millis(millis))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// The type of a literal with this value.
    pub fn ty(&self) -> Ty {
        match self {
            Value::Null => Ty::Null,
            Value::Bool(_) => Ty::Bool,
            Value::Number(number) => Ty::Number(number.digits(), number.scale),
            Value::Float(_) => Ty::Float,
            Value::Text(_) => Ty::TEXT,
            Value::Binary(_) => Ty::BINARY,
            Value::Date(_) => Ty::Date,
            Value::Time(_) => Ty::Time(9),
            Value::Timestamp(Timestamp { offset_minutes: None, .. }) => Ty::NTZ,
            Value::Timestamp(_) => Ty::TZ,
            Value::Variant(_) => Ty::Variant,
        }
    }

    pub fn cast(self, to: Ty) -> Result<Value> {
        Ok(match (self, to) {
            (Value::Null, _) => Value::Null,
            (value, Ty::Variant) => Value::Variant(Json::from_value(value)?),
            (value, Ty::Array) => match Json::from_value(value)? {
                Json::Null => Value::Null,
                array @ Json::Array(_) => Value::Variant(array),
                item => Value::Variant(Json::Array(vec![item])),
            },
            (object @ Value::Variant(Json::Object(_)), Ty::Object) => object,
            (Value::Variant(json), _) if !matches!(json, Json::Array(_) | Json::Object(_)) => {
                json.unwrap().cast(to)?
            }
            (value, Ty::Text(most)) => {
                let text = value.into_text()?;
                if text.len() > most as usize && text.chars().count() > most as usize {
                    return Err(too_long("String"));
                }
                Value::Text(text)
            }
            (Value::Text(text), _) => Value::parse(&text, to)?,
            (Value::Binary(bytes), Ty::Binary(most)) if bytes.len() > most as usize => {
                return Err(too_long("Binary value"));
            }
            (same @ Value::Binary(_), Ty::Binary(_))
            | (same @ Value::Bool(_), Ty::Bool)
            | (same @ Value::Float(_), Ty::Float)
            | (same @ Value::Date(_), Ty::Date) => same,
            (Value::Bool(flag), Ty::Number(..)) => Value::integer(flag).cast(to)?,
            (Value::Number(number), Ty::Bool) => Value::Bool(number.units != 0),
            (Value::Number(number), Ty::Float) => Value::Float(number.to_float()),
            (Value::Number(number), Ty::Number(precision, scale)) => {
                let fitting = Some(number.rescale(scale)?).filter(|number| number.fits(precision));
                Value::Number(fitting.ok_or_else(decimal::out_of_range)?)
            }
            (Value::Number(seconds), Ty::Timestamp(..)) => {
                let nanos = seconds.rescale(9)?.units;
                time::civil(nanos / DAY)?;
                Value::Timestamp(Timestamp { nanos, offset_minutes: None }).cast(to)?
            }
            (Value::Float(number), Ty::Number(..)) => Value::parse(&format!("{number:e}"), to)?,
            (Value::Date(days), Ty::Timestamp(..)) => {
                Value::Timestamp(Timestamp::from_wall_clock(i128::from(days) * DAY, None)).cast(to)?
            }
            (Value::Time(nanos), Ty::Time(digits)) => Value::Time(truncate(nanos.into(), digits) as i64),
            (Value::Timestamp(at), Ty::Date) => Value::Date(at.wall_clock().div_euclid(DAY) as i64),
            (Value::Timestamp(at), Ty::Time(_)) => {
                Value::Time(at.wall_clock().rem_euclid(DAY) as i64).cast(to)?
            }
            (Value::Timestamp(at), Ty::Timestamp(zone, digits)) => {
                let (nanos, offset_minutes) = match zone {
                    Zone::Ntz => (at.wall_clock(), None),
                    Zone::Ltz => (at.nanos, Some(0)),
                    Zone::Tz => (at.nanos, at.offset_minutes.or(Some(0))),
                };
                Value::Timestamp(Timestamp { nanos: truncate(nanos, digits), offset_minutes })
            }
            (value, _) => {
                let message = format_args!("Failed to cast a value of type {} to {to}", value.ty());
                return Err(SqlError::new("100071", "22000", message));
            }
        })
    }

    /// Casts text to a type other than text.
    pub fn parse(text: &str, to: Ty) -> Result<Value> {
        let trimmed = text.trim_ascii();
        let (code, noun, value) = match to {
            Ty::Number(_, scale) => {
                ("100038", "Numeric value", Decimal::parse(trimmed, Some(scale)).map(Value::Number))
            }
            Ty::Float => ("100038", "Numeric value", trimmed.parse().ok().map(Value::Float)),
            Ty::Bool => ("100037", "Boolean value", parse_bool(trimmed).map(Value::Bool)),
            Ty::Binary(_) => ("100115", "Hex-encoded value", hex::decode(text).ok().map(Value::Binary)),
            Ty::Date => ("100040", "Date", Timestamp::parse(trimmed).map(Value::Timestamp)),
            Ty::Time(_) => ("100108", "Time", time::parse_time(trimmed).map(Value::Time)),
            Ty::Timestamp(..) => ("100035", "Timestamp", Timestamp::parse(trimmed).map(Value::Timestamp)),
            _ => ("100071", "Value", None),
        };
        let unrecognized = || SqlError::new(code, "22018", format_args!("{noun} '{text}' is not recognized"));
        value.ok_or_else(unrecognized)?.cast(to)
    }

    /// As a cast to VARCHAR gives it; empty for null.
    pub fn into_text(self) -> Result<String> {
        Ok(match self {
            Value::Null => String::new(),
            Value::Text(text) | Value::Variant(Json::String(text)) => text,
            Value::Bool(flag) => flag.to_string(),
            Value::Number(number) => number.to_string(),
            Value::Float(number) => format!("{number:?}").trim_end_matches(".0").to_owned(),
            Value::Binary(bytes) => hex::encode_upper(bytes),
            Value::Date(days) => time::civil(days.into())?.to_string(),
            Value::Time(nanos) => time::time_text(nanos.into()),
            Value::Timestamp(at) => at.to_text()?,
            Value::Variant(json) => json.to_string(),
        })
    }

    /// As the SQL API gives it in a column of type `ty`.
    pub fn into_api_text(self, ty: Ty) -> Result<Option<String>> {
        let seconds = |units: i128| Decimal { units, scale: 9 };
        Ok(Some(match self {
            Value::Null => return Ok(None),
            Value::Date(days) => days.to_string(),
            Value::Time(nanos) => seconds(nanos.into()).to_string(),
            Value::Timestamp(at) if matches!(ty, Ty::Timestamp(Zone::Tz, _)) => {
                format!("{} {}", seconds(at.nanos), at.offset_minutes.unwrap_or(0) + 1440)
            }
            Value::Timestamp(at) => seconds(at.nanos).to_string(),
            Value::Variant(json) => format!("{json:#}"),
            other => other.into_text()?,
        }))
    }

    /// Orders values of any types that can be compared. Null is the greatest, then NaN.
    pub fn compare(&self, other: &Value) -> Result<Ordering> {
        Ok(match (self, other) {
            (Value::Null, _) | (_, Value::Null) => self.is_null().cmp(&other.is_null()),
            (Value::Variant(a), Value::Variant(b)) => match (a.clone().unwrap(), b.clone().unwrap()) {
                (x, y) if json_rank(a) == json_rank(b) && !matches!(x, Value::Variant(_)) => x.compare(&y)?,
                _ => (json_rank(a), a.to_string()).cmp(&(json_rank(b), b.to_string())),
            },
            (Value::Variant(_), Value::Text(b)) => self.clone().into_text()?.cmp(b),
            (Value::Variant(_), Value::Bool(_) | Value::Number(_) | Value::Float(_)) => {
                self.compare(&other.clone().cast(Ty::Variant)?)?
            }
            (Value::Variant(_), _) => self.clone().cast(other.ty())?.compare(other)?,
            (Value::Text(a), Value::Number(b)) if let Some(a) = Decimal::parse(a, None) => a.compare(*b),
            (_, Value::Variant(_)) | (Value::Number(_), Value::Text(_)) => other.compare(self)?.reverse(),
            (Value::Number(a), Value::Number(b)) => a.compare(*b),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
            (Value::Text(a), Value::Text(b)) => a.cmp(b),
            (Value::Binary(a), Value::Binary(b)) => a.cmp(b),
            (Value::Date(a), Value::Date(b)) | (Value::Time(a), Value::Time(b)) => a.cmp(b),
            (Value::Timestamp(a), Value::Timestamp(b)) => a.nanos.cmp(&b.nanos),
            _ => {
                let common = self.ty().unify(other.ty())?;
                self.clone().cast(common)?.compare(&other.clone().cast(common)?)?
            }
        })
    }
}

impl Json {
    /// Dates, times and bytes become strings, where Snowflake would keep their type.
    pub fn from_value(value: Value) -> Result<Json> {
        match value {
            Value::Null => Ok(Json::Null),
            Value::Bool(flag) => Ok(Json::Bool(flag)),
            Value::Number(number) => Json::parse(&number.to_string()),
            Value::Float(number) if number.is_finite() => Json::parse(&format!("{number:e}")),
            Value::Variant(json) => Ok(json),
            other => other.into_text().map(Json::String),
        }
    }

    /// A scalar as the SQL value it holds; JSON null is SQL null.
    pub fn unwrap(self) -> Value {
        match self {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Decimal(number) => Value::Number(number),
            Json::Double(number) => Value::Float(number),
            Json::String(text) => Value::Text(text),
            nested => Value::Variant(nested),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Text(text)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

fn json_rank(json: &Json) -> u8 {
    match json {
        Json::Bool(_) => 0,
        Json::Decimal(_) | Json::Double(_) => 1,
        Json::String(_) => 2,
        Json::Object(_) => 3,
        Json::Array(_) => 4,
        Json::Null => 5,
    }
}

fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn truncate(nanos: i128, digits: u8) -> i128 {
    nanos - nanos.rem_euclid(SECOND / 10i128.pow(digits.into()))
}

fn too_long(noun: &str) -> SqlError {
    SqlError::new("100078", "22000", format_args!("{noun} is too long and would be truncated"))
}
