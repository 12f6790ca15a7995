//! VARIANT values. `serde_json::Value` would round numbers to 64 bits and accept a key given twice.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::decimal::Decimal;
use crate::sql_error::{Result, SqlError};

const MAX_DEPTH: usize = 1000;

/// Equal values have equal text: keys are sorted and numbers have one spelling.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    Decimal(#[serde(serialize_with = "plain")] Decimal),
    Double(#[serde(serialize_with = "with_exponent")] f64),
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
                None => match text.parse::<f64>().map_err(malformed)? {
                    number if number.is_finite() => Json::Double(number),
                    _ => return Err(malformed("number out of range")),
                },
            },
        })
    }
}

/// `{:#}` indents as Snowflake's results do.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text =
            if f.alternate() { serde_json::to_string_pretty(self) } else { serde_json::to_string(self) };
        f.write_str(&text.map_err(|_| fmt::Error)?)
    }
}

fn plain<S: Serializer>(number: &impl ToString, serializer: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(number.to_string()).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

fn with_exponent<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    plain(&format_args!("{number:e}"), serializer)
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
