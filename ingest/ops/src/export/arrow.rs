//! Typed exports: the Arrow batches that a Parquet file is read into.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, BinaryArray, FixedSizeBinaryArray, RecordBatch, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, i256};
use arrow_schema::{DataType, Field as ArrowField, Schema, TimeUnit};
use snowsink_decode::rows::text::{
    close_map, plain_text, separate, widen, write_map_key, write_name, write_uuid,
};
use snowsink_decode::rows::{Expected, Kind, KnownFields, Unit, Value};

use super::cell::{Arena, Cell};
use super::error::{Problem, advice, is_no, shown};
use super::headings::{count_among, resolve};
use super::loader::{ExportBatch, ExportRows, Loader};
use super::options::{Destination, ExportOptions};
use super::spelling::{Spelling, at_scale_of};

pub(super) struct ArrowExport<I> {
    input: I,
    loader: Loader,
    spelling: Spelling,
    columns: Vec<Loaded>,
}

/// A column of the file that is loaded.
struct Loaded {
    place: usize,
    name: String,
    /// Its type in the file, and in the table.
    own: Kind,
    kind: Kind,
    is_undecoded: bool,
}

impl<I> ArrowExport<I> {
    /// `input` begins at `first_row`. `schema` marks JSON and UUID columns with Arrow's extension names.
    pub fn new(
        input: I,
        schema: &Schema,
        first_row: u64,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<Self, Problem> {
        let known = KnownFields::new(destination.options.clone(), &destination.columns)?;
        let headings: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        if known.has_columns() && count_among(&known, headings.iter().copied()) == 0 {
            return Err("none of its columns is in the table; check --table".into());
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (place, (name, field)) in resolve(&known, &headings)?.iter().zip(schema.fields()).enumerate() {
            let own = own_kind(field).ok_or_else(|| {
                Problem(format!(
                    "column `{name}` has the type {}, which cannot be loaded; export it as text",
                    field.data_type()
                ))
            })?;
            let Expected { kind, is_undecoded } = known
                .expected(name, Some(&own))
                .unwrap_or(Expected { kind: own.clone(), is_undecoded: false });
            if is_undecoded && kind == Kind::Text && !matches!(own, Kind::Text | Kind::Json | Kind::Inferred)
            {
                return Err(Problem(format!(
                    "column `{name}` is {own} here and text in the table. {}",
                    advice(name, true)
                )));
            }
            let kind = match (kind, &own) {
                (Kind::Timestamp(_), Kind::Timestamp(unit) | Kind::ZonedTimestamp(unit)) => {
                    Kind::Timestamp(*unit)
                }
                (Kind::ZonedTimestamp(_), Kind::ZonedTimestamp(_)) => own.clone(),
                (kind, _) => kind,
            };
            // pandas stores its row labels under such names.
            if !name.starts_with("__index_level_") {
                fields.push((name.clone(), kind.clone()));
                columns.push(Loaded { place, name: name.clone(), own, kind, is_undecoded });
            }
        }
        let loader = Loader::new(destination, &fields, options.lenient, first_row)?;
        Ok(Self { input, loader, spelling: Spelling::new(options), columns })
    }

    fn push(&mut self, batch: &RecordBatch) -> Result<(), Problem> {
        let mut columns = Vec::new();
        for Loaded { place, name, own, kind, is_undecoded } in &self.columns {
            let column = Column::new(batch.column(*place), own)
                .ok_or_else(|| Problem(format!("column `{name}` changes its type")))?;
            columns.push((column.is_direct(kind), column, kind, name, *is_undecoded));
        }
        let (mut cells, mut arena) = (Vec::with_capacity(columns.len()), Arena::default());
        for row in 0..batch.num_rows() {
            let number = self.loader.next_row + 1;
            cells.clear();
            arena.clear();
            for (is_direct, column, kind, name, is_undecoded) in &columns {
                cells.push(match column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    true => Cell::NULL,
                    false if *is_direct => column.own(row, &mut arena),
                    false => match column.converted(row, kind, &self.spelling, &mut arena) {
                        Ok(cell) => cell,
                        Err((text, _)) if self.loader.lenient => arena.own(Cell::unfit(kind, &text)),
                        Err((text, why)) => {
                            let (text, advice) = (shown(&text), advice(name, *is_undecoded));
                            return Err(Problem(format!(
                                "row {number}, column `{name}`: {text} {why}. {advice}"
                            )));
                        }
                    },
                });
            }
            self.loader.push(&cells, &arena, || format!("row {number}"))?;
        }
        Ok(())
    }
}

impl<I: Iterator<Item = Result<RecordBatch, Problem>> + Send> ExportRows for ArrowExport<I> {
    fn next_batch(&mut self, bytes: usize) -> Result<Option<ExportBatch>, Problem> {
        while self.loader.decoder.bytes() < bytes {
            let Some(batch) = self.input.next() else { break };
            self.push(&batch?)?;
        }
        Ok(self.loader.finish())
    }
}

fn unit_of(unit: &TimeUnit) -> Unit {
    match unit {
        TimeUnit::Second => Unit::Second,
        TimeUnit::Millisecond => Unit::Milli,
        TimeUnit::Microsecond => Unit::Micro,
        TimeUnit::Nanosecond => Unit::Nano,
    }
}

/// The kind that Debezium gives a column of this type.
fn own_kind(field: &ArrowField) -> Option<Kind> {
    Some(match (field.data_type(), field.extension_type_name()) {
        (DataType::Utf8, Some("arrow.json")) => Kind::Json,
        (DataType::FixedSizeBinary(16), Some("arrow.uuid")) | (DataType::Utf8, _) => Kind::Text,
        (DataType::Null, _) => Kind::Inferred,
        (DataType::Boolean, _) => Kind::Boolean,
        (DataType::UInt64, _) => Kind::Unsigned,
        (ty, _) if ty.is_integer() => Kind::Integer,
        (DataType::Duration(_), _) => Kind::Integer,
        (DataType::Float16 | DataType::Float32, _) => Kind::Float32,
        (DataType::Float64, _) => Kind::Float64,
        (&DataType::Decimal128(precision, scale) | &DataType::Decimal256(precision, scale), _)
            if scale >= 0 =>
        {
            Kind::Decimal { scale: scale.into(), precision: Some(precision.into()), digits: true }
        }
        (DataType::Binary | DataType::FixedSizeBinary(_), _) => Kind::Bytes,
        (DataType::Date32, _) => Kind::Date,
        (DataType::Time32(TimeUnit::Millisecond) | DataType::Time64(_), _) => Kind::Time(Unit::Nano),
        (DataType::Timestamp(unit, None), _) => Kind::Timestamp(unit_of(unit)),
        (DataType::Timestamp(unit, Some(_)), _) => Kind::ZonedTimestamp(unit_of(unit)),
        (DataType::List(items), _) => Kind::Array(Box::new(own_kind(items)?)),
        (DataType::Struct(fields), _) => Kind::Struct(
            fields
                .iter()
                .map(|field| Some((field.name().clone(), own_kind(field)?)))
                .collect::<Option<_>>()?,
        ),
        (DataType::Map(entries, _), _) => match own_kind(entries)? {
            Kind::Struct(parts) => {
                Kind::Map(Box::new(parts.first()?.1.clone()), Box::new(parts.get(1)?.1.clone()))
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// One array, with its type resolved.
struct Column<'a> {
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
    fn new(array: &'a dyn Array, own: &'a Kind) -> Option<Self> {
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
    fn is_direct(&self, kind: &Kind) -> bool {
        match (self.own, kind) {
            (Kind::Array(_) | Kind::Map(..) | Kind::Struct(_), _) => false,
            (Kind::Decimal { scale: own, .. }, Kind::Decimal { scale, .. }) => own == scale,
            (Kind::ZonedTimestamp(own), Kind::Timestamp(unit)) => own == unit,
            (Kind::Text | Kind::Json, Kind::Text | Kind::Json) => matches!(self.values, Values::Text(_)),
            (Kind::Float64, Kind::Float32) => true,
            (own, kind) => own == kind,
        }
    }

    /// The value under the column's own kind. It is neither null nor nested.
    #[inline(always)]
    fn own(&self, row: usize, arena: &mut Arena) -> Cell<'a> {
        Cell::Value(match &self.values {
            Values::Bool(values) => Value::Bool(values.value(row)),
            Values::Int(values) => Value::Int(values[row]),
            Values::Duration(values) => Value::Int(values[row]),
            Values::Float(values) => Value::Float(values[row]),
            Values::Text(values) => Value::Text(values.value(row)),
            Values::Bytes(values) => Value::Bytes(values.value(row)),
            Values::Fixed(values) => Value::Bytes(values.value(row)),
            Values::Unsigned(values) => return arena.decimal(values[row].into(), 0),
            Values::Decimal(values, scale) => return arena.decimal(values[row], *scale),
            Values::Wide(values, scale) => return arena.scaled(&values[row].to_be_bytes(), (*scale).into()),
            Values::Null | Values::List(..) | Values::Map(..) | Values::Struct(_) => Value::Null,
        })
    }

    /// Converts a value to the table's kind, through its text if there is no direct conversion.
    fn converted(
        &self,
        row: usize,
        kind: &Kind,
        spelling: &Spelling,
        arena: &mut Arena,
    ) -> Result<Cell<'a>, Unreadable> {
        let is_exact = matches!(kind, Kind::Integer | Kind::Unsigned | Kind::Decimal { .. });
        let own = self.own(row, arena);
        let text = match (&self.values, &own) {
            (Values::List(..) | Values::Map(..) | Values::Struct(_), _) => {
                let mut json = String::new();
                let exact = self.render_nested(row, kind, spelling, &mut json)?;
                if matches!(kind, Kind::Json | Kind::Text | Kind::Array(_) | Kind::Map(..) | Kind::Struct(_))
                {
                    return Ok(arena.rendered(&json, exact));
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
                if is_exact && let Ok(cell) = at_scale_of(kind, values[row], scale, arena) =>
            {
                return Ok(cell);
            }
            _ => self.text(&own, arena)?,
        };
        let plain;
        let spelling = match self.values {
            Values::Text(_) => spelling,
            _ => {
                plain = Spelling { decimal_mark: Default::default(), ..spelling.clone() };
                &plain
            }
        };
        match spelling.read(kind, &text, arena) {
            Ok(cell) => Ok(arena.own(cell)),
            Err(why) => Err((text, why)),
        }
    }

    fn text(&self, own: &Cell<'_>, arena: &Arena) -> Result<String, Unreadable> {
        match own.value(arena) {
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
                    let mut arena = Arena::default();
                    let key = keys.own(entry, &mut arena);
                    exact &= write_map_key(keys.own, key.value(&arena), out);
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
        let mut arena = Arena::default();
        let cell = match self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => Cell::NULL,
            false if self.is_direct(kind) => self.own(row, &mut arena),
            false => self.converted(row, kind, spelling, &mut arena)?,
        };
        Ok(cell.render(kind, &arena, out))
    }
}
