//! From a value as the database sends it to the one that Debezium makes of it.

use std::fmt::Write;

use itertools::Itertools;
use serde_json::Map;
use snowsink_decode::rows::text::{separate, write_name};
use snowsink_decode::rows::{Kind, Value};

use crate::export::Cell;

const DAY_MICROS: i64 = 86_400_000_000;
/// PostgreSQL counts from the year 2000.
const DAYS_TO_2000: i64 = 10_957;
/// The calendar repeats after 400 years.
const CYCLE_MICROS: i64 = 146_097 * DAY_MICROS;
/// What Debezium makes of `infinity` and `-infinity`.
const INFINITE_DAYS: [i64; 2] = [-2_147_472_692, -2_147_472_691];
const INFINITE_MICROS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

/// How a column's values come. Those from `Boolean` on are PostgreSQL's binary forms.
#[derive(Debug, Clone, PartialEq)]
pub enum Wire {
    Text,
    Bytes,
    /// In digits.
    Integer,
    /// In digits, of which those above 63 bits are negative in the stream.
    WrappedInteger,
    /// In digits, or `NaN` or an infinity, which Debezium sends as null.
    Decimal,
    /// The same, less the zeros that end a fraction.
    TrimmedDecimal,
    /// Zeros and ones, which fill at least this many bytes.
    Bits(usize),
    /// As a JSON object.
    Hstore,
    /// As MySQL prints it. Its log has no spaces, and `__HASH` covers the text.
    SpacedJson,
    Boolean,
    /// A big-endian integer, divided by this.
    Count(i64),
    Float,
    Date,
    /// Microseconds, divided by this.
    Timestamp(i64),
    ZonedTimestamp,
    Interval,
    Point,
    Array(Box<Wire>),
}

impl Wire {
    /// `None` if the bytes are not of this form.
    #[inline]
    pub fn cell<'a>(&self, kind: &Kind, raw: &'a [u8]) -> Option<Cell<'a>> {
        let text = || simdutf8::basic::from_utf8(raw).ok();
        Some(Cell::Value(match self {
            Self::Text => Value::Text(text()?),
            Self::Bytes => Value::Bytes(raw),
            Self::Integer => text()?.parse().map_or(Value::Number(text()?), Value::Int),
            Self::WrappedInteger => Value::Int(text()?.parse::<u64>().ok()? as i64),
            Self::Decimal | Self::TrimmedDecimal => match text()? {
                digits if !digits.ends_with(|last: char| last.is_ascii_digit()) => Value::Null,
                digits if *self == Self::TrimmedDecimal && digits.contains('.') => {
                    Value::Text(digits.trim_end_matches('0').trim_end_matches('.'))
                }
                digits => Value::Text(digits),
            },
            Self::Boolean => Value::Bool(raw != [0]),
            Self::Count(divisor) => Value::Int(integer(raw)? / divisor),
            Self::Float => Value::Float(float(raw)?),
            Self::Date => Value::Int(match i32::from_be_bytes(raw.try_into().ok()?) {
                i32::MAX => INFINITE_DAYS[0],
                i32::MIN => INFINITE_DAYS[1],
                days => i64::from(days) + DAYS_TO_2000,
            }),
            Self::Timestamp(divisor) => Value::Int(micros(raw)?.div_euclid(*divisor)),
            Self::ZonedTimestamp => match micros(raw)? {
                micros @ -62_135_596_800_000_000..253_402_300_800_000_000 => Value::Int(micros),
                micros => return far_instant(micros).map(Cell::Text),
            },
            _ => return self.rare_cell(kind, raw),
        }))
    }

    fn rare_cell(&self, kind: &Kind, raw: &[u8]) -> Option<Cell<'static>> {
        Some(match (self, kind) {
            (Self::Bits(width), _) => {
                let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
                let mut lowest_first: Vec<u8> = raw.rchunks(8).map(byte).collect();
                let used = lowest_first.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
                lowest_first.resize(used.max(*width), 0);
                Cell::Bytes(lowest_first)
            }
            (Self::Hstore, _) => Cell::Text(as_java_map(serde_json::from_slice(raw).ok()?)),
            (Self::SpacedJson, _) => Cell::Text(without_spaces(std::str::from_utf8(raw).ok()?)),
            (Self::Interval, _) => {
                let [micros, days, months] = [..8, ..12, ..16].map(|end| raw.get(end));
                let (micros, days, months) =
                    (integer(micros?)?, integer(&days?[8..])?, integer(&months?[12..])?);
                // Debezium's month is a twelfth of 365.25 days.
                let days =
                    days.saturating_mul(DAY_MICROS).saturating_add(months.saturating_mul(2_629_800_000_000));
                Cell::Value(Value::Int(days.saturating_add(micros)))
            }
            (Self::Point, Kind::Struct(fields)) => {
                let (x, y) = (float(raw.get(..8)?)?, float(raw.get(8..)?)?);
                let well_known = [&[1, 1, 0, 0, 0][..], &x.to_le_bytes(), &y.to_le_bytes()].concat();
                let values = [Value::Float(x), Value::Float(y), Value::Bytes(&well_known), Value::Null];
                let mut json = String::from("{");
                for ((name, kind), value) in fields.iter().zip(values) {
                    write_name(name, &mut json);
                    Cell::Value(value).render(kind, &mut json);
                }
                Cell::Rendered(json + "}", true)
            }
            (Self::Array(wire), Kind::Array(kind)) => {
                let (mut json, mut is_exact) = (String::from("["), true);
                // One dimension takes a header of five words, and an empty array has only three.
                let mut rest = raw.get(20..).unwrap_or_default();
                while let Some((length, after)) = rest.split_first_chunk() {
                    let length = usize::try_from(i32::from_be_bytes(*length)).ok();
                    let item;
                    (item, rest) = after.split_at_checked(length.unwrap_or(0))?;
                    separate(&mut json);
                    is_exact &=
                        length.map_or(Some(Cell::NULL), |_| wire.cell(kind, item))?.render(kind, &mut json);
                }
                Cell::Rendered(json + "]", is_exact)
            }
            _ => return None,
        })
    }
}

#[inline]
fn integer(raw: &[u8]) -> Option<i64> {
    Some(match *raw {
        [high, low] => i16::from_be_bytes([high, low]).into(),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        _ => i64::from_be_bytes(raw.try_into().ok()?),
    })
}

#[inline]
fn float(raw: &[u8]) -> Option<f64> {
    raw.try_into().map(|it| f32::from_be_bytes(it).into()).or(raw.try_into().map(f64::from_be_bytes)).ok()
}

/// Since 1970.
#[inline]
fn micros(raw: &[u8]) -> Option<i64> {
    Some(match i64::from_be_bytes(raw.try_into().ok()?) {
        i64::MAX => INFINITE_MICROS[0],
        i64::MIN => INFINITE_MICROS[1],
        micros => micros.saturating_add(DAYS_TO_2000 * DAY_MICROS),
    })
}

/// An instant outside the years 1 to 9999, as Debezium spells it. It lands in `__RESCUED`.
#[cold]
fn far_instant(micros: i64) -> Option<String> {
    if let Some(at) = INFINITE_MICROS.iter().position(|infinite| *infinite == micros) {
        return Some(["infinity", "-infinity"][at].into());
    }
    let near = jiff::Timestamp::from_microsecond(micros.rem_euclid(CYCLE_MICROS)).ok()?.to_string();
    let (year, rest) = near.trim_end_matches('Z').split_at_checked(4)?;
    let year = year.parse::<i64>().ok()? + micros.div_euclid(CYCLE_MICROS) * 400;
    let mut text = if year == 0 { "0000".into() } else { format!("{year:+05}") };
    write!(text, "{}.{:06}Z", rest.get(..15)?, micros.rem_euclid(1_000_000)).ok()?;
    Some(text)
}

/// `__HASH` covers the text, and Debezium writes an hstore in the order of Java's `HashMap`.
fn as_java_map(map: Map<String, serde_json::Value>) -> String {
    let buckets = (map.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    let bucket = |key: &str| {
        let hash =
            key.encode_utf16().fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ hash >> 16) % buckets
    };
    serde_json::Value::Object(map.into_iter().sorted_by_key(|(key, _)| bucket(key)).collect()).to_string()
}

/// Numbers and escapes keep their spelling.
fn without_spaces(json: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let is_kept = |c: &char| {
        in_string ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        in_string || *c != ' '
    };
    json.chars().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_loses_only_the_spaces_between_its_tokens() {
        let printed = r#"{"a b": [1.50, "c \" d\\", " "], "e": {}}"#;
        assert_eq!(super::without_spaces(printed), r#"{"a b":[1.50,"c \" d\\"," "],"e":{}}"#);
    }
}
