//! Writes values of the common types to their builder and to the hash in one step.
//!
//! A fast path does exactly what the general path in `rows` would, or else nothing. The fuzzers check that.

use snowsink_model::ColumnType;

use super::builder::Builder;
use super::hash::{RowHash, ShortLabel, Tag};
use super::padded_text::PaddedText;
use super::prefetch::Prefetch;
use super::slot::{Class, Slot};
use crate::digits;
use crate::json_text::text_of;
use crate::types::document::Checker;
use crate::types::{Instant, Kind, Placeholder, Unit, decimal, number, time};
use crate::value::Value;

#[derive(Clone, Copy)]
pub(super) struct FastPath {
    conversion: Conversion,
    field: u32,
    builder: u32,
    label: ShortLabel,
}

#[derive(Clone, Copy)]
enum Conversion {
    None,
    Integer,
    /// `is_inferred` sends a whole number to another column.
    Float {
        is_inferred: bool,
    },
    Boolean,
    Text,
    /// `is_inferred` sends a string to another column.
    Json {
        is_inferred: bool,
    },
    Decimal {
        scale: u8,
    },
    Date,
    Timestamp(Unit),
    ZonedTimestamp,
    Millis,
}

/// What fast paths reuse from row to row.
#[derive(Default)]
pub(super) struct Scratch {
    unescaped: Vec<u8>,
    checker: Checker,
}

/// The row that is being written.
pub(super) struct Target<'a> {
    pub row: usize,
    pub builders: &'a mut [Builder],
    pub hash: &'a mut RowHash,
    pub scratch: &'a mut Scratch,
    pub placeholder: &'a Placeholder,
    /// What most of the values borrow from.
    pub record: &'a [u8],
}

impl FastPath {
    /// Without a schema it serves values of `class`, once they have a column.
    pub fn new(slot: &Slot, class: Class, builders: &[Builder]) -> Self {
        let none =
            Self { conversion: Conversion::None, field: u32::MAX, builder: 0, label: ShortLabel::NONE };
        let &[field] = slot.fields.as_slice() else { return none };
        let label = slot.hash_label.as_ref().and_then(|label| label.short());
        let (Some(label), Some(builder), None) = (label, slot.builders[class as usize], &slot.transform)
        else {
            return none;
        };
        if slot.holds_digits {
            return none;
        }
        let is_inferred = slot.kind == Kind::Inferred;
        let (conversion, ty) = match (&slot.kind, class) {
            (Kind::Integer, _) | (Kind::Inferred, Class::Integer) => {
                (Conversion::Integer, ColumnType::INTEGER)
            }
            (Kind::Float64, _) | (Kind::Inferred, Class::Float) => {
                (Conversion::Float { is_inferred }, ColumnType::Float)
            }
            (Kind::Boolean, _) | (Kind::Inferred, Class::Boolean) => {
                (Conversion::Boolean, ColumnType::Boolean)
            }
            (Kind::Text, _) | (Kind::Inferred, Class::Text) => (Conversion::Text, ColumnType::Varchar),
            (Kind::Json, _) | (Kind::Inferred, Class::Nested) => {
                (Conversion::Json { is_inferred }, ColumnType::Variant)
            }
            (&Kind::Decimal { scale: scale @ 1..=8, digits: false, .. }, _) => {
                (Conversion::Decimal { scale: scale as u8 }, ColumnType::Number { scale: scale as u8 })
            }
            (Kind::Date, _) => (Conversion::Date, ColumnType::Date),
            (&Kind::Timestamp(unit), _) => (Conversion::Timestamp(unit), ColumnType::TimestampNtz),
            (Kind::ZonedTimestamp(_), _) => (Conversion::ZonedTimestamp, ColumnType::TimestampTz),
            (Kind::Inferred, Class::Instant) => (Conversion::Millis, ColumnType::TimestampTz),
            _ => return none,
        };
        let column = &builders[builder as usize];
        let is_in_range = !column.counts_nanos || slot.kind == Kind::Timestamp(Unit::Nano);
        if column.takes_any(ty) && is_in_range {
            Self { conversion, field: field as u32, builder, label }
        } else {
            none
        }
    }

    #[inline(always)]
    fn take(&self, value: &Value<'_>, target: &mut Target<'_>) -> Option<()> {
        let Target { row, builders, hash, scratch, placeholder, record } = target;
        let (row, label, builder) = (*row, &self.label, builders.get_mut(self.builder as usize)?);
        match self.conversion {
            Conversion::None => None,
            Conversion::Integer => {
                let int = whole(value)?;
                builder.try_word(row, int).then(|| hash.word(label, Tag::Integer, int))
            }
            Conversion::Text => {
                let text = text_of(value, &mut scratch.unescaped)?;
                if placeholder.is_text(text) || !builder.holds_text(text.len()) {
                    return None;
                }
                let text = PaddedText::new(text, record);
                builder.try_text(row, text).then(|| hash.text(label, Tag::Text, text))
            }
            Conversion::Json { is_inferred } => {
                let text = match *value {
                    Value::Nested(text) => text,
                    _ if is_inferred => return None,
                    _ => text_of(value, &mut scratch.unescaped)?,
                };
                if placeholder.is_text(text) || placeholder.is_json(text) || !scratch.checker.accepts(text) {
                    return None;
                }
                let text = PaddedText::new(text, record);
                builder.try_text(row, text).then(|| hash.text(label, Tag::Json, text))
            }
            Conversion::Boolean => {
                let Value::Bool(truth) = *value else { return None };
                builder.try_word(row, truth.into()).then(|| hash.boolean(label, truth))
            }
            Conversion::Float { is_inferred } => {
                let bits = float(value, is_inferred)?.to_bits() as i64;
                builder.try_word(row, bits).then(|| hash.word(label, Tag::Float, bits))
            }
            Conversion::Decimal { scale } => {
                let unscaled = match *value {
                    Value::Bytes(bytes) if !placeholder.is_bytes(bytes) => decimal::from_short_bytes(bytes)?,
                    Value::Text(text) if !placeholder.is_text(text) => decimal::from_short_base64(text)?,
                    _ => return None,
                };
                builder.try_wide(row, unscaled.into()).then(|| hash.short_decimal(label, unscaled, scale))
            }
            Conversion::Date => {
                let days = time::date_from_days(whole(value)?)?.into();
                builder.try_word(row, days).then(|| hash.word(label, Tag::Date, days))
            }
            Conversion::Timestamp(unit) => {
                timestamp(builder, row, hash, label, Instant::from_count(whole(value)?, unit, false)?)
            }
            Conversion::Millis => {
                let Value::Millis(ms) = *value else { return None };
                timestamp(builder, row, hash, label, Instant::from_count(ms, Unit::Milli, true)?)
            }
            Conversion::ZonedTimestamp => match *value {
                Value::Text(text) if !placeholder.is_text(text) => timestamp(
                    builder,
                    row,
                    hash,
                    label,
                    Instant::parse_usual(text).or_else(|| Instant::parse(text, true))?,
                ),
                _ => None,
            },
        }
    }
}

/// The field whose null leaves the slot nothing to do, or else no field.
pub(super) fn optional_field(slot: &Slot) -> u32 {
    match *slot.fields.as_slice() {
        [field] if !slot.is_key && !slot.is_required => field as u32,
        _ => u32::MAX,
    }
}

/// The slots that have something to do. There is no branch, since nulls come and go from row to row.
#[inline(always)]
pub(super) fn busy_slots<'a>(
    optional_fields: &[u32],
    values: &[Value<'_>],
    room: &'a mut Vec<u32>,
) -> &'a [u32] {
    room.resize(optional_fields.len(), 0);
    let (slots, mut count) = (room.as_mut_slice(), 0);
    for (slot, field) in (0..).zip(optional_fields) {
        slots[count] = slot;
        count += usize::from(!values.get(*field as usize).is_some_and(Value::is_null));
    }
    &slots[..count]
}

/// Takes the fast paths of `slots` until one declines, and counts them.
#[inline(never)]
pub(super) fn run(
    fast_paths: &[FastPath],
    slots: &[u32],
    values: &[Value<'_>],
    target: &mut Target<'_>,
    upcoming: &mut Prefetch,
) -> usize {
    for (taken, slot) in slots.iter().enumerate() {
        let fast_path = &fast_paths[*slot as usize];
        let Some(value) = values.get(fast_path.field as usize) else { return taken };
        upcoming.step();
        if fast_path.take(value, target).is_none() {
            return taken;
        }
    }
    slots.len()
}

#[inline(always)]
fn timestamp(
    builder: &mut Builder,
    row: usize,
    hash: &mut RowHash,
    label: &ShortLabel,
    at: Instant,
) -> Option<()> {
    let is_plain = at.nanos.is_multiple_of(1000) && at.offset.unwrap_or(0) == 0;
    (is_plain && builder.try_word(row, at.seconds * 1_000_000 + i64::from(at.nanos / 1000)))
        .then(|| hash.instant(label, at.seconds, at.nanos))
}

#[inline(always)]
fn whole(value: &Value<'_>) -> Option<i64> {
    match *value {
        Value::Int(int) => Some(int),
        Value::Number(text) => digits::parse_i64(text),
        _ => None,
    }
}

#[inline]
fn float(value: &Value<'_>, is_inferred: bool) -> Option<f64> {
    match *value {
        Value::Float(float) => Some(float).filter(|float| !float.is_nan()),
        Value::Number(text) if !is_inferred || text.bytes().any(|byte| byte == b'.') => {
            let float: f64 = text.parse().ok()?;
            (float.is_finite() && number::survives_as_double(text, float)).then_some(float)
        }
        _ => None,
    }
}
