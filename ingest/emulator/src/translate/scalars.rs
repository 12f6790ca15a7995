//! Functions with fixed types that are null when any argument is: text, bytes and semi-structured data.

use std::cell::RefCell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::hash::{MessageDigest, hash};
use regex::Regex;

use super::{Translator, Typed};
use crate::sql_error::{Result, SqlError};
use crate::value::{Json, Ty, Value};

const TEXT: Ty = Ty::TEXT;
const INT: Ty = Ty::Number(18, 0);
const BYTES: Ty = Ty::BINARY;
const ANY: Ty = Ty::Variant;
const MAX_REPEATED_BYTES: usize = 16 << 20;

type Body = fn(&Arguments) -> Result<Value>;

/// How many arguments are required, the types of all, the result's type, and the function.
fn definition(name: &str) -> Option<(usize, &'static [Ty], Ty, Body)> {
    Some(match name {
        "UPPER" => (1, &[TEXT], TEXT, |a| Ok(a.text(0).to_uppercase().into())),
        "LOWER" => (1, &[TEXT], TEXT, |a| Ok(a.text(0).to_lowercase().into())),
        "LENGTH" | "LEN" => (1, &[TEXT], INT, |a| Ok(Value::count(a.text(0).chars().count()))),
        "OCTET_LENGTH" => (1, &[TEXT], INT, |a| Ok(Value::count(a.text(0).len()))),
        "REVERSE" => (1, &[TEXT], TEXT, |a| Ok(String::from_iter(a.text(0).chars().rev()).into())),
        "CONCAT" => (1, &[TEXT; 200], TEXT, |a| Ok(a.texts(0).concat().into())),
        "CONCAT_WS" => (2, &[TEXT; 200], TEXT, |a| Ok(a.texts(1).join(a.text(0)).into())),
        "TRIM" => {
            (1, &[TEXT; 2], TEXT, |a| Ok(a.text(0).trim_matches(|c| a.text_or(1, " ").contains(c)).into()))
        }
        "LTRIM" => (1, &[TEXT; 2], TEXT, |a| {
            Ok(a.text(0).trim_start_matches(|c| a.text_or(1, " ").contains(c)).into())
        }),
        "RTRIM" => (1, &[TEXT; 2], TEXT, |a| {
            Ok(a.text(0).trim_end_matches(|c| a.text_or(1, " ").contains(c)).into())
        }),
        "REPLACE" => (2, &[TEXT; 3], TEXT, |a| {
            Ok(a.text(0)
                .replacen(a.text(1), a.text(2), if a.text(1).is_empty() { 0 } else { usize::MAX })
                .into())
        }),
        "CONTAINS" => (2, &[TEXT; 2], Ty::Bool, |a| Ok(Value::Bool(a.text(0).contains(a.text(1))))),
        "STARTSWITH" => (2, &[TEXT; 2], Ty::Bool, |a| Ok(Value::Bool(a.text(0).starts_with(a.text(1))))),
        "ENDSWITH" => (2, &[TEXT; 2], Ty::Bool, |a| Ok(Value::Bool(a.text(0).ends_with(a.text(1))))),
        "POSITION" | "CHARINDEX" => (2, &[TEXT; 2], INT, |a| {
            Ok(Value::count(a.text(1).find(a.text(0)).map_or(0, |at| a.text(1)[..at].chars().count() + 1)))
        }),
        "SUBSTR" | "SUBSTRING" => {
            (2, &[TEXT, INT, INT], TEXT, |a| Ok(substring(a.text(0), a.int(1), a.int_or(2, i64::MAX))))
        }
        "LEFT" => (2, &[TEXT, INT], TEXT, |a| Ok(substring(a.text(0), 1, a.int(1)))),
        "RIGHT" => (2, &[TEXT, INT], TEXT, |a| {
            Ok(substring(a.text(0), -a.int(1).min(a.text(0).chars().count() as i64), a.int(1)))
        }),
        "REPEAT" => {
            (2, &[TEXT, INT], TEXT, |a| Ok(a.text(0).repeat(bounded(a.int(1), a.text(0).len())?).into()))
        }
        "LPAD" => (2, &[TEXT, INT, TEXT], TEXT, |a| Ok(substring(&(padding(a)? + a.text(0)), 1, a.int(1)))),
        "RPAD" => (2, &[TEXT, INT, TEXT], TEXT, |a| {
            Ok(substring(&(a.text(0).to_owned() + &padding(a)?), 1, a.int(1)))
        }),
        "SPLIT" => (2, &[TEXT; 2], Ty::Array, |a| {
            Ok(array(split(a).into_iter().map(|part| Json::String(part.into()))))
        }),
        "SPLIT_PART" => (3, &[TEXT, TEXT, INT], TEXT, |a| {
            let parts = split(a);
            let at = if a.int(2) < 0 { parts.len() as i64 + a.int(2) } else { a.int(2).max(1) - 1 };
            Ok(parts.get(at as usize).copied().unwrap_or("").into())
        }),
        "LIKE" => {
            (2, &[TEXT; 3], Ty::Bool, |a| like(a.text(0), a.text(1), a.text(2), false).map(Value::Bool))
        }
        "ILIKE" => {
            (2, &[TEXT; 3], Ty::Bool, |a| like(a.text(0), a.text(1), a.text(2), true).map(Value::Bool))
        }
        "RLIKE" | "REGEXP_LIKE" => (2, &[TEXT; 2], Ty::Bool, |a| {
            with_regex(&format!("^(?:{})$", a.text(1)), |regex| Value::Bool(regex.is_match(a.text(0))))
        }),
        "REGEXP_SUBSTR" => (2, &[TEXT; 2], TEXT, |a| {
            with_regex(a.text(1), |regex| regex.find(a.text(0)).map(|m| m.as_str()).into())
        }),
        "HEX_ENCODE" => (1, &[BYTES], TEXT, |a| Ok(hex::encode_upper(a.bytes(0)).into())),
        "BASE64_ENCODE" => (1, &[BYTES], TEXT, |a| Ok(BASE64_STANDARD.encode(a.bytes(0)).into())),
        "HEX_DECODE_BINARY" => (1, &[TEXT], BYTES, |a| Value::parse(a.text(0), BYTES)),
        "BASE64_DECODE_BINARY" => (1, &[TEXT], BYTES, |a| {
            BASE64_STANDARD.decode(a.text(0)).map(Value::Binary).map_err(SqlError::data)
        }),
        "TRY_HEX_DECODE_BINARY" => {
            (1, &[TEXT], BYTES, |a| Ok(Value::parse(a.text(0), BYTES).unwrap_or_default()))
        }
        "TRY_BASE64_DECODE_BINARY" => {
            (1, &[TEXT], BYTES, |a| Ok(BASE64_STANDARD.decode(a.text(0)).ok().map(Value::Binary).into()))
        }
        "MD5" => (1, &[BYTES], TEXT, |a| digest(MessageDigest::md5(), a.bytes(0))),
        "SHA2" => (1, &[BYTES], TEXT, |a| digest(MessageDigest::sha256(), a.bytes(0))),
        "SQRT" => (1, &[Ty::Float], Ty::Float, |a| Ok(Value::Float(a.float(0).sqrt()))),
        "POW" | "POWER" => (2, &[Ty::Float; 2], Ty::Float, |a| Ok(Value::Float(a.float(0).powf(a.float(1))))),
        "PARSE_JSON" => (1, &[TEXT], ANY, |a| Json::parse(a.text(0)).map(Value::Variant)),
        "TRY_PARSE_JSON" => (1, &[TEXT], ANY, |a| Ok(Json::parse(a.text(0)).ok().map(Value::Variant).into())),
        "TO_JSON" => (1, &[ANY], TEXT, |a| Ok(a.json(0).to_string().into())),
        "TYPEOF" => (1, &[ANY], TEXT, |a| Ok(type_name(a.json(0)).into())),
        "IS_NULL_VALUE" => (1, &[ANY], Ty::Bool, |a| Ok(Value::Bool(*a.json(0) == Json::Null))),
        "IS_ARRAY" => (1, &[ANY], Ty::Bool, |a| Ok(Value::Bool(a.items(0).is_some()))),
        "IS_OBJECT" => (1, &[ANY], Ty::Bool, |a| Ok(Value::Bool(matches!(a.json(0), Json::Object(_))))),
        "STRIP_NULL_VALUE" => (1, &[ANY], ANY, |a| Ok(a.json(0).clone().unwrap())),
        "GET" => (2, &[ANY; 2], ANY, |a| {
            let member = match (a.json(0), a.json(1)) {
                (Json::Object(members), Json::String(key)) => members.get(key),
                (Json::Array(items), Json::Decimal(at)) => {
                    usize::try_from(at.floor().units).ok().and_then(|at| items.get(at))
                }
                _ => None,
            };
            Ok(member.cloned().map(Value::Variant).into())
        }),
        "OBJECT_KEYS" => (1, &[ANY], Ty::Array, |a| match a.json(0) {
            Json::Object(members) => Ok(array(members.keys().cloned().map(Json::String))),
            _ => Ok(Value::Null),
        }),
        "ARRAY_SIZE" => (1, &[ANY], INT, |a| Ok(a.items(0).map(|items| Value::count(items.len())).into())),
        "ARRAY_CONTAINS" => (2, &[ANY; 2], Ty::Bool, |a| {
            Ok(a.items(1).map(|items| Value::Bool(items.contains(a.json(0)))).into())
        }),
        "ARRAY_CAT" => (2, &[ANY; 2], Ty::Array, |a| {
            Ok(a.items(0).zip(a.items(1)).map(|(x, y)| array([x, y].concat())).into())
        }),
        "ARRAY_TO_STRING" => (2, &[ANY, TEXT], TEXT, |a| {
            let texts = a.items(0).unwrap_or(&[]).iter().map(|item| item.clone().unwrap().into_text());
            Ok(texts.collect::<Result<Vec<_>>>()?.join(a.text(1)).into())
        }),
        _ => return None,
    })
}

impl Translator<'_> {
    pub(super) fn plain_function(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let count = arguments.len();
        let found =
            definition(name).filter(|(required, types, ..)| (*required..=types.len()).contains(&count));
        let Some((_, types, returns, body)) = found else {
            return Err(SqlError::unsupported(format_args!(
                "the function {name} with {count} such argument(s)"
            )));
        };
        let mut cast = Vec::new();
        for (at, (argument, &ty)) in arguments.into_iter().zip(types).enumerate() {
            // Snowflake makes no variant of text, and no text of bytes, unless it is asked to.
            let needs_cast = matches!((argument.ty, ty), (Ty::Text(_), ANY) | (Ty::Binary(_), TEXT));
            if needs_cast && (name, at) != ("GET", 1) {
                let message = format_args!("Invalid argument types for function '{name}': {}", argument.ty);
                return Err(SqlError::compilation("001044", "42P13", message));
            }
            cast.push(self.cast(argument, ty));
        }
        Ok(self.call(name, cast, returns, move |values| body(&Arguments(values))))
    }
}

/// Already cast to the declared types. One that was left out reads as empty or zero.
struct Arguments(Vec<Value>);

impl Arguments {
    fn text_or<'a>(&'a self, at: usize, default: &'a str) -> &'a str {
        if let Some(Value::Text(text)) = self.0.get(at) { text } else { default }
    }

    fn text(&self, at: usize) -> &str {
        self.text_or(at, "")
    }

    fn texts(&self, from: usize) -> Vec<&str> {
        (from..self.0.len()).map(|at| self.text(at)).collect()
    }

    fn int_or(&self, at: usize, default: i64) -> i64 {
        if let Some(Value::Number(number)) = self.0.get(at) { number.units as i64 } else { default }
    }

    fn int(&self, at: usize) -> i64 {
        self.int_or(at, 0)
    }

    fn float(&self, at: usize) -> f64 {
        if let Some(Value::Float(number)) = self.0.get(at) { *number } else { 0.0 }
    }

    fn bytes(&self, at: usize) -> &[u8] {
        if let Some(Value::Binary(bytes)) = self.0.get(at) { bytes } else { &[] }
    }

    fn json(&self, at: usize) -> &Json {
        if let Some(Value::Variant(json)) = self.0.get(at) { json } else { &Json::Null }
    }

    fn items(&self, at: usize) -> Option<&[Json]> {
        if let Json::Array(items) = self.json(at) { Some(items) } else { None }
    }
}

fn array(items: impl IntoIterator<Item = Json>) -> Value {
    Value::Variant(Json::Array(items.into_iter().collect()))
}

fn substring(text: &str, start: i64, length: i64) -> Value {
    let skip = if start < 0 { text.chars().count() as i64 + start } else { start.max(1) - 1 };
    String::from_iter(text.chars().skip(skip as usize).take(length.max(0) as usize)).into()
}

fn split(a: &Arguments) -> Vec<&str> {
    if a.text(1).is_empty() { vec![a.text(0)] } else { a.text(0).split(a.text(1)).collect() }
}

fn padding(a: &Arguments) -> Result<String> {
    let missing = bounded(a.int(1) - a.text(0).chars().count() as i64, 1)?;
    Ok(a.text_or(2, " ").chars().cycle().take(missing).collect())
}

fn bounded(times: i64, bytes: usize) -> Result<usize> {
    let times = Some(times.max(0) as usize).filter(|times| times.saturating_mul(bytes) <= MAX_REPEATED_BYTES);
    times.ok_or_else(|| SqlError::data("String is too long and would be truncated"))
}

fn digest(kind: MessageDigest, bytes: &[u8]) -> Result<Value> {
    Ok(hex::encode(hash(kind, bytes).map_err(SqlError::internal)?).into())
}

fn type_name(json: &Json) -> &'static str {
    match json {
        Json::Null => "NULL_VALUE",
        Json::Bool(_) => "BOOLEAN",
        Json::Decimal(number) if number.scale == 0 => "INTEGER",
        Json::Decimal(_) => "DECIMAL",
        Json::Double(_) => "DOUBLE",
        Json::String(_) => "VARCHAR",
        Json::Array(_) => "ARRAY",
        Json::Object(_) => "OBJECT",
    }
}

/// `escape` is empty or one character.
pub(crate) fn like(text: &str, pattern: &str, escape: &str, ignore_case: bool) -> Result<bool> {
    let fold = |text: &str| if ignore_case { text.to_lowercase() } else { text.to_owned() };
    let (text, pattern): (Vec<char>, _) = (fold(text).chars().collect(), fold(pattern));
    // `reached[n]`: the pattern so far matches the first n characters.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        let wanted = match symbol {
            _ if escape.starts_with(symbol) => {
                Some(symbols.next().ok_or_else(|| SqlError::data("LIKE pattern ends in its escape"))?)
            }
            '%' => {
                (1..reached.len()).for_each(|n| reached[n] |= reached[n - 1]);
                continue;
            }
            '_' => None,
            literal => Some(literal),
        };
        for n in (0..text.len()).rev() {
            reached[n + 1] = reached[n] && wanted.is_none_or(|wanted| wanted == text[n]);
        }
        reached[0] = false;
        if !reached.contains(&true) {
            return Ok(false);
        }
    }
    Ok(reached[text.len()])
}

/// Keeps the last pattern compiled, as it is mostly the same for every row.
fn with_regex<T>(pattern: &str, work: impl FnOnce(&Regex) -> T) -> Result<T> {
    thread_local!(static LAST: RefCell<Option<Regex>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| {
        let regex =
            last.take().filter(|regex| regex.as_str() == pattern).map_or_else(|| Regex::new(pattern), Ok);
        Ok(work(last.insert(regex.map_err(SqlError::data)?)))
    })
}
