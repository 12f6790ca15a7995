//! The values of the Arrow arrays that a Parquet file is read into.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, BinaryArray, FixedSizeBinaryArray, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, i256};
use arrow_schema::{DataType, Field, TimeUnit};
use snowsink_decode::rows::text::{
    close_map, plain_text, separate, widen, write_map_key, write_name, write_uuid,
};
use snowsink_decode::rows::{Kind, Unit, Value};

use super::cell::Cell;
use super::error::{Problem, is_no};
use super::spelling::{Spelling, at_scale_of};

fn unit_of(unit: &TimeUnit) -> Unit {
    match unit {
        TimeUnit::Second => Unit::Second,
        TimeUnit::Millisecond => Unit::Milli,
        TimeUnit::Microsecond => Unit::Micro,
        TimeUnit::Nanosecond => Unit::Nano,
    }
}

/// The kind that Debezium gives a column of this type.
pub(super) fn own_kind(field: &Field) -> Option<Kind> {
    Some(match field.data_type() {
        DataType::Utf8 => Kind::Text,
        DataType::Null => Kind::Inferred,
        DataType::Boolean => Kind::Boolean,
        DataType::UInt64 => Kind::Unsigned,
        ty if ty.is_integer() => Kind::Integer,
        DataType::Duration(_) => Kind::Integer,
        DataType::Float16 | DataType::Float32 => Kind::Float32,
        DataType::Float64 => Kind::Float64,
        &DataType::Decimal128(precision, scale) | &DataType::Decimal256(precision, scale) if scale >= 0 => {
            Kind::Decimal { scale: scale.into(), precision: Some(precision.into()), digits: true }
        }
        DataType::Binary | DataType::FixedSizeBinary(_) => Kind::Bytes,
        DataType::Date32 => Kind::Date,
        DataType::Time32(TimeUnit::Millisecond) | DataType::Time64(_) => Kind::Time(Unit::Nano),
        DataType::Timestamp(unit, None) => Kind::Timestamp(unit_of(unit)),
        DataType::Timestamp(unit, Some(_)) => Kind::ZonedTimestamp(unit_of(unit)),
        DataType::List(items) => Kind::Array(Box::new(own_kind(items)?)),
        DataType::Struct(fields) => Kind::Struct(
            fields
                .iter()
                .map(|field| Some((field.name().clone(), own_kind(field)?)))
                .collect::<Option<_>>()?,
        ),
        DataType::Map(entries, _) => match own_kind(entries)? {
            Kind::Struct(parts) => {
                Kind::Map(Box::new(parts.first()?.1.clone()), Box::new(parts.get(1)?.1.clone()))
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// One array, with its type resolved.
pub(super) struct Column<'a> {
    own: &'a Kind,
    nulls: Option<NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Null,
    Bool(&'a BooleanBuffer),
    /// Also dates and times, in the unit of the column's kind.
    Int(Cow<'a, [i64]>),
    /// In microseconds, as Debezium sends an interval.
    Duration(Vec<i64>),
    Unsigned(&'a [u64]),
    Float(Cow<'a, [f64]>),
    Decimal(&'a [i128], u8),
    Wide(&'a [i256], u8),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    Fixed(&'a FixedSizeBinaryArray),
    List(&'a [i32], Box<Column<'a>>),
    Map(&'a [i32], Box<[Column<'a>; 2]>),
    Struct(Vec<(&'a str, Column<'a>)>),
}

/// A value's text, and what is wrong with it.
type Unreadable = (String, Problem);

fn slice<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
    array.as_primitive::<T>().values()
}

fn times<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, factor: i64) -> Vec<i64> {
    slice::<T>(array).iter().map(|value| (*value).into().saturating_mul(factor)).collect()
}

impl<'a> Column<'a> {
    pub fn new(array: &'a dyn Array, own: &'a Kind) -> Option<Self> {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        let floats = |floats: &mut dyn Iterator<Item = f32>| Values::Float(floats.map(f64::from).collect());
        let values = match (array.data_type(), own) {
            (DataType::Null, _) => Values::Null,
            (DataType::Boolean, _) => Values::Bool(array.as_boolean().values()),
            (DataType::Int8, _) => Values::Int(times::<Int8Type>(array, 1).into()),
            (DataType::Int16, _) => Values::Int(times::<Int16Type>(array, 1).into()),
            (DataType::Int32, _) => Values::Int(times::<Int32Type>(array, 1).into()),
            (DataType::Int64, _) => Values::Int(slice::<Int64Type>(array).into()),
            (DataType::UInt8, _) => Values::Int(times::<UInt8Type>(array, 1).into()),
            (DataType::UInt16, _) => Values::Int(times::<UInt16Type>(array, 1).into()),
            (DataType::UInt32, _) => Values::Int(times::<UInt32Type>(array, 1).into()),
            (DataType::UInt64, _) => Values::Unsigned(slice::<UInt64Type>(array)),
            (DataType::Float16, _) => {
                floats(&mut slice::<Float16Type>(array).iter().map(|half| half.to_f32()))
            }
            (DataType::Float32, _) => floats(&mut slice::<Float32Type>(array).iter().copied()),
            (DataType::Float64, _) => Values::Float(slice::<Float64Type>(array).into()),
            (DataType::Decimal128(_, scale), _) => {
                Values::Decimal(slice::<Decimal128Type>(array), *scale as u8)
            }
            (DataType::Decimal256(_, scale), _) => Values::Wide(slice::<Decimal256Type>(array), *scale as u8),
            (DataType::Utf8, _) => Values::Text(array.as_string()),
            (DataType::Binary, _) => Values::Bytes(array.as_binary()),
            (DataType::FixedSizeBinary(_), _) => Values::Fixed(array.as_fixed_size_binary()),
            (DataType::Date32, _) => Values::Int(times::<Date32Type>(array, 1).into()),
            (DataType::Time32(Millisecond), _) => {
                Values::Int(times::<Time32MillisecondType>(array, 1_000_000).into())
            }
            (DataType::Time64(Microsecond), _) => {
                Values::Int(times::<Time64MicrosecondType>(array, 1_000).into())
            }
            (DataType::Time64(Nanosecond), _) => Values::Int(slice::<Time64NanosecondType>(array).into()),
            (DataType::Timestamp(unit, _), _) => Values::Int(Cow::Borrowed(match unit {
                Second => slice::<TimestampSecondType>(array),
                Millisecond => slice::<TimestampMillisecondType>(array),
                Microsecond => slice::<TimestampMicrosecondType>(array),
                Nanosecond => slice::<TimestampNanosecondType>(array),
            })),
            (DataType::Duration(unit), _) => Values::Duration(match unit {
                Second => times::<DurationSecondType>(array, 1_000_000),
                Millisecond => times::<DurationMillisecondType>(array, 1_000),
                Microsecond => times::<DurationMicrosecondType>(array, 1),
                Nanosecond => {
                    slice::<DurationNanosecondType>(array).iter().map(|nanos| nanos / 1_000).collect()
                }
            }),
            (DataType::List(_), Kind::Array(items)) => {
                let list = array.as_list::<i32>();
                Values::List(list.value_offsets(), Box::new(Self::new(list.values(), items)?))
            }
            (DataType::Map(..), Kind::Map(keys, values)) => {
                let map = array.as_map();
                Values::Map(
                    map.value_offsets(),
                    Box::new([Self::new(map.keys(), keys)?, Self::new(map.values(), values)?]),
                )
            }
            (DataType::Struct(_), Kind::Struct(kinds)) => {
                let parts = array.as_struct().columns().iter().zip(kinds);
                let parts = parts.map(|(part, (name, kind))| Some((name.as_str(), Self::new(part, kind)?)));
                Values::Struct(parts.collect::<Option<_>>()?)
            }
            _ => return None,
        };
        Some(Self { own, nulls: array.logical_nulls(), values })
    }

    /// Whether the table can take the values as they are.
    pub fn is_direct(&self, kind: &Kind) -> bool {
        match (self.own, kind) {
            (Kind::Array(_) | Kind::Map(..) | Kind::Struct(_), _) => false,
            (Kind::Decimal { scale: own, .. }, Kind::Decimal { scale, .. }) => own == scale,
            (Kind::ZonedTimestamp(own), Kind::Timestamp(unit)) => own == unit,
            (Kind::Text | Kind::Json, Kind::Text | Kind::Json) => matches!(self.values, Values::Text(_)),
            (Kind::Float64, Kind::Float32) => true,
            (own, kind) => own == kind,
        }
    }

    /// The value as the table's `kind`, for which the caller has asked `is_direct` once.
    #[inline(always)]
    pub fn cell(
        &self,
        row: usize,
        kind: &Kind,
        is_direct: bool,
        spelling: &Spelling,
    ) -> Result<Cell<'a>, Unreadable> {
        match self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => Ok(Cell::NULL),
            false if is_direct => Ok(self.own(row)),
            false => self.converted(row, kind, spelling),
        }
    }

    /// The value under the column's own kind. It is neither null nor nested.
    #[inline(always)]
    fn own(&self, row: usize) -> Cell<'a> {
        Cell::Value(match &self.values {
            Values::Bool(values) => Value::Bool(values.value(row)),
            Values::Int(values) => Value::Int(values[row]),
            Values::Duration(values) => Value::Int(values[row]),
            Values::Float(values) => Value::Float(values[row]),
            Values::Text(values) => Value::Text(values.value(row)),
            Values::Bytes(values) => Value::Bytes(values.value(row)),
            Values::Fixed(values) => Value::Bytes(values.value(row)),
            Values::Unsigned(values) => return Cell::decimal(values[row].into(), 0),
            Values::Decimal(values, scale) => return Cell::decimal(values[row], *scale),
            Values::Wide(values, scale) => {
                return Cell::WideDecimal(values[row].to_be_bytes().into(), *scale);
            }
            Values::Null | Values::List(..) | Values::Map(..) | Values::Struct(_) => Value::Null,
        })
    }

    /// Converts a value to the table's kind, through its text if there is no direct conversion.
    fn converted(&self, row: usize, kind: &Kind, spelling: &Spelling) -> Result<Cell<'a>, Unreadable> {
        let is_exact = matches!(kind, Kind::Integer | Kind::Unsigned | Kind::Decimal { .. });
        let own = self.own(row);
        let text = match (&self.values, &own) {
            (Values::List(..) | Values::Map(..) | Values::Struct(_), _) => {
                let mut json = String::new();
                let exact = self.render_nested(row, kind, spelling, &mut json)?;
                if matches!(kind, Kind::Json | Kind::Text | Kind::Array(_) | Kind::Map(..) | Kind::Struct(_))
                {
                    return Ok(Cell::Rendered(json, exact));
                }
                json
            }
            (Values::Duration(micros), _) if matches!(kind, Kind::Time(_)) => {
                return Ok(Cell::Value(Value::Int(micros[row].saturating_mul(1_000))));
            }
            // pandas keeps integers with gaps as floats, which round above 2^53.
            (_, &Cell::Value(Value::Float(float))) if is_exact && float.is_nan() => return Ok(Cell::NULL),
            (_, &Cell::Value(Value::Float(float)))
                if is_exact && float.is_finite() && float.abs() >= (1u64 << 53) as f64 =>
            {
                return Err((float.to_string(), "is a float too large to be exact".into()));
            }
            (_, &Cell::Value(Value::Float(float)))
                if *self.own == Kind::Float32 && *kind == Kind::Float64 =>
            {
                return Ok(Cell::Value(Value::Float(widen(float as f32))));
            }
            (&Values::Decimal(values, scale), _)
                if is_exact && let Ok(cell) = at_scale_of(kind, values[row], scale) =>
            {
                return Ok(cell);
            }
            _ => self.text(&own)?,
        };
        let plain;
        let spelling = match self.values {
            Values::Text(_) => spelling,
            _ => {
                plain = Spelling { decimal_mark: Default::default(), ..spelling.clone() };
                &plain
            }
        };
        spelling.read(kind, &text).map_err(|why| (text, why))
    }

    fn text(&self, own: &Cell<'_>) -> Result<String, Unreadable> {
        match own.value() {
            Value::Text(text) => Ok(text.into()),
            Value::Bytes(bytes)
                if *self.own == Kind::Text
                    && let Some(uuid) = bytes.first_chunk() =>
            {
                let mut text = String::new();
                write_uuid(uuid, &mut text);
                Ok(text)
            }
            Value::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => Ok(text.into()),
                Err(_) => Err((hex::encode(bytes), is_no(&Kind::Text))),
            },
            value => Ok(plain_text(self.own, value)),
        }
    }

    fn render_nested(
        &self,
        row: usize,
        kind: &Kind,
        spelling: &Spelling,
        out: &mut String,
    ) -> Result<bool, Unreadable> {
        let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        let (mut exact, start) = (true, out.len());
        match &self.values {
            Values::List(offsets, items) => {
                let kind = if let Kind::Array(kind) = kind { kind } else { items.own };
                out.push('[');
                for item in span(offsets) {
                    separate(out);
                    exact &= items.render(item, kind, spelling, out)?;
                }
                out.push(']');
            }
            Values::Map(offsets, entries) => {
                let [keys, values] = &**entries;
                out.push('{');
                for entry in span(offsets) {
                    exact &= write_map_key(keys.own, keys.own(entry).value(), out);
                    exact &= values.render(entry, values.own, spelling, out)?;
                }
                close_map(start, out);
            }
            Values::Struct(parts) => {
                out.push('{');
                for (name, part) in parts {
                    write_name(name, out);
                    exact &= part.render(row, part.own, spelling, out)?;
                }
                out.push('}');
            }
            _ => {}
        }
        Ok(exact)
    }

    fn render(
        &self,
        row: usize,
        kind: &Kind,
        spelling: &Spelling,
        out: &mut String,
    ) -> Result<bool, Unreadable> {
        Ok(self.cell(row, kind, self.is_direct(kind), spelling)?.render(kind, out))
    }
}
