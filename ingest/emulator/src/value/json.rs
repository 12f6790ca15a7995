//! VARIANT values. `serde_json::Value` would round numbers to 64 bits and accept a key given twice.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Decimal, Value};
use crate::sql_error::{Result, SqlError};

const MAX_DEPTH: usize = 1000;

/// Equal values have equal text: keys are sorted and numbers have one spelling.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    Decimal(Decimal),
    Double(f64),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn parse(text: &str) -> Result<Json> {
        Self::from_raw(serde_json::from_str(text).map_err(malformed)?)
    }

    pub fn from_raw(raw: &RawValue) -> Result<Json> {
        Self::nested(raw.get(), 0)
    }

    fn nested(text: &str, depth: usize) -> Result<Json> {
        if depth > MAX_DEPTH {
            return Err(malformed("nested too deeply"));
        }
        Ok(match text.as_bytes().first() {
            Some(b'n') => Json::Null,
            Some(b't') => Json::Bool(true),
            Some(b'f') => Json::Bool(false),
            Some(b'"') => Json::String(serde_json::from_str(text).map_err(malformed)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(malformed)?;
                Json::Array(
                    items.iter().map(|item| Self::nested(item.get(), depth + 1)).collect::<Result<_>>()?,
                )
            }
            Some(b'{') => {
                let mut object = BTreeMap::new();
                for (key, value) in Members::parse(text.as_bytes())?.0 {
                    if object.insert(key.0.to_string(), Self::nested(value.get(), depth + 1)?).is_some() {
                        return Err(duplicate_key(&key.0));
                    }
                }
                Json::Object(object)
            }
            _ => match Decimal::parse(text, None) {
                Some(exact) => Json::Decimal(exact),
                None => Json::double(text.parse().map_err(malformed)?)?,
            },
        })
    }

    fn double(number: f64) -> Result<Json> {
        if number.is_finite() { Ok(Json::Double(number)) } else { Err(malformed("number out of range")) }
    }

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

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        let (brackets, items): ([char; 2], Vec<(Option<&String>, &Json)>) = match self {
            Json::Null => return f.write_str("null"),
            Json::Bool(flag) => return write!(f, "{flag}"),
            Json::Decimal(number) => return write!(f, "{number}"),
            Json::Double(number) => return write!(f, "{number:e}"),
            Json::String(text) => return write_string(f, text),
            Json::Array(items) => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
            Json::Object(members) => (['{', '}'], members.iter().map(|(k, v)| (Some(k), v)).collect()),
        };
        let new_line = |f: &mut fmt::Formatter<'_>, depth: usize| {
            if f.alternate() && !items.is_empty() { write!(f, "\n{:1$}", "", depth * 2) } else { Ok(()) }
        };
        f.write_char(brackets[0])?;
        for (index, (key, item)) in items.iter().enumerate() {
            f.write_str(if index > 0 { "," } else { "" })?;
            new_line(f, depth + 1)?;
            if let Some(key) = key {
                write_string(f, key)?;
                f.write_str(if f.alternate() { ": " } else { ":" })?;
            }
            item.write(f, depth + 1)?;
        }
        new_line(f, depth)?;
        f.write_char(brackets[1])
    }
}

/// `{:#}` indents as Snowflake's results do.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

fn write_string(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?)
}

fn malformed(cause: impl fmt::Display) -> SqlError {
    SqlError::new("100069", "22P02", format_args!("Error parsing JSON: {cause}"))
}

pub(crate) fn duplicate_key(key: &str) -> SqlError {
    malformed(format_args!("duplicate object attribute \"{key}\""))
}

/// An object's members in their order, with the values left as text.
pub(crate) struct Members<'a>(pub Vec<(Key<'a>, &'a RawValue)>);

#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> Members<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self> {
        serde_json::from_str(str::from_utf8(text).map_err(malformed)?).map_err(malformed)
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
