//! A batch's columns, resolved once, and the loop that writes them row by row.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float64Type, Int64Type, Time64NanosecondType,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow_array::{Array, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Field, TimeUnit};
use snowsink_decode::{meta, simd};

use super::error::EncodeError;
use super::scalar;
use super::text::{BLOCK, Text};
use crate::sql::BinaryFormat;

/// More than any number, date or time takes, and than a store writes beyond a string.
const MAX_SCALAR_BYTES: usize = 64;

/// The widths of the copies of text, which make no branch on its length. With a key and an end they fit a `Scalar`.
const SHORT_TEXT: usize = 64;
const LONG_TEXT: usize = 192;

/// How many bytes ahead of the row a column is prefetched. Otherwise a wide table's writer mostly waits for memory.
const AHEAD: usize = 128;

/// Writes each row as `{`, then `"KEY":value,` for each column that varies, then the tail.
pub struct RowWriter<'a> {
    columns: Vec<Column<'a>>,
    /// For each row, `words` words with a bit for each column that has a value there.
    filled: Vec<u64>,
    words: usize,
    /// The columns that are the same in all rows, `__SNOWFLAKE_TS_MS`, and the end of the line.
    tail: Vec<u8>,
    tail_value_bytes: usize,
    /// Enough for a whole row, but for its strings and binaries.
    row_room: usize,
}

impl<'a> RowWriter<'a> {
    /// The batch has at least one row.
    pub fn new(batch: &'a RecordBatch, now_ms: i64, binary: BinaryFormat) -> Result<Self, EncodeError> {
        let mut columns = Vec::with_capacity(batch.num_columns());
        let mut constants = Text::default();
        let mut tail_value_bytes = 0;
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if array.logical_null_count() == array.len() || field.name() == meta::SNOWFLAKE_TS_MS {
                continue;
            }
            let column = Column::new(field, array, columns.len() as u16, binary)?;
            if column.is_constant() {
                constants.reserve(column.room() + scalar::ROOM);
                tail_value_bytes += column.write(0, &mut constants, column.room())?;
            } else {
                columns.push(column);
            }
        }
        let now = now_ms.to_string();
        let end = format!("\"{}\":{now}}}\n", meta::SNOWFLAKE_TS_MS);
        let tail = [constants.as_bytes(), end.as_bytes()].concat();
        let row_room = 1 + columns.iter().map(Column::room).sum::<usize>() + tail.len() + scalar::ROOM;
        let words = columns.len().div_ceil(64);
        let filled = filled(&columns, batch.num_rows(), words);
        Ok(Self { columns, filled, words, tail, tail_value_bytes: tail_value_bytes + now.len(), row_room })
    }

    /// Tells most tables apart, by their first columns.
    pub fn table(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.columns.iter().take(8).for_each(|column| column.name.hash(&mut hasher));
        hasher.finish()
    }

    /// Returns how many of the bytes written are values.
    pub fn write(&self, rows: &[u32], text: &mut Text) -> Result<usize, EncodeError> {
        let mut value_bytes = rows.len() * self.tail_value_bytes;
        for row in rows.iter().map(|row| *row as usize) {
            text.reserve(self.row_room);
            text.fixed(b"{");
            for (columns, &filled) in self.columns.chunks(64).zip(&self.filled[row * self.words..]) {
                let mut filled = filled;
                while filled != 0 {
                    value_bytes +=
                        columns[filled.trailing_zeros() as usize].write(row, text, self.row_room)?;
                    filled &= filled - 1;
                }
            }
            text.bytes(&self.tail);
        }
        Ok(value_bytes)
    }
}

/// Turns the columns' null masks into the rows', so that a wide row costs only what its values do.
fn filled(columns: &[Column<'_>], rows: usize, words: usize) -> Vec<u64> {
    let is_dense = |column: &Column<'_>| column.nulls.is_none_or(|nulls| nulls.null_count() < rows / 2);
    let usual = |columns: &[Column<'_>]| {
        columns.iter().rev().fold(0, |bits, column| bits << 1 | u64::from(is_dense(column)))
    };
    let mut filled = columns.chunks(64).map(usual).collect::<Vec<_>>().repeat(rows);
    for (at, column) in columns.iter().enumerate() {
        let Some(nulls) = column.nulls else { continue };
        let unusual = if is_dense(column) { !nulls.inner() } else { nulls.inner().clone() };
        unusual.set_indices().for_each(|row| filled[row * words + at / 64] ^= 1 << (at % 64));
    }
    filled
}

struct Column<'a> {
    name: &'a str,
    number: u16,
    /// `"NAME":` and the value's opening quote: up to a block in `key`, and what comes before that in `long_key`.
    long_key: Vec<u8>,
    key: [u8; BLOCK],
    key_len: u8,
    /// The closing quote, the zone before it and the comma after it.
    end: [u8; 4],
    end_len: u8,
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

#[derive(Clone, Copy)]
enum Values<'a> {
    Integer(&'a [i64]),
    Decimal(&'a [i128], usize),
    Float(&'a [f64]),
    Boolean(&'a BooleanBuffer),
    /// Text that needs no escape, or JSON. It is `Short` if most values fit one small copy.
    Short(VarLen<'a>),
    Long(VarLen<'a>),
    Escaped(VarLen<'a>),
    Binary(VarLen<'a>, BinaryFormat),
    Date(&'a [i32]),
    Time(&'a [i64]),
    Millis(&'a [i64]),
    Micros(&'a [i64]),
    Nanos(&'a [i64]),
}

/// Values of varying length, end to end in one buffer.
#[derive(Clone, Copy)]
struct VarLen<'a> {
    offsets: &'a [i32],
    bytes: &'a [u8],
}

impl<'a> VarLen<'a> {
    #[inline(always)]
    fn range(self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// Like [`range`](Self::range), for a caller that goes on to later rows.
    #[inline(always)]
    fn next_range(self, row: usize) -> Range<usize> {
        let range = self.range(row);
        simd::prefetch(self.offsets, row, AHEAD);
        simd::prefetch(self.bytes, range.end, 2 * AHEAD);
        simd::prefetch(self.bytes, range.end, 2 * AHEAD + 64);
        range
    }

    fn get(self, row: usize) -> &'a [u8] {
        &self.bytes[self.range(row)]
    }
}

impl<'a> Values<'a> {
    fn new(field: &Field, array: &'a dyn Array, binary: BinaryFormat) -> Option<Self> {
        fn numbers<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        Some(match *array.data_type() {
            DataType::Int64 => Self::Integer(numbers::<Int64Type>(array)),
            DataType::Decimal128(_, scale @ 0..=38) => {
                Self::Decimal(numbers::<Decimal128Type>(array), scale as usize)
            }
            DataType::Float64 => Self::Float(numbers::<Float64Type>(array)),
            DataType::Boolean => Self::Boolean(array.as_boolean().values()),
            DataType::Utf8 => {
                let strings = array.as_string::<i32>();
                let items = VarLen { offsets: strings.value_offsets(), bytes: strings.value_data() };
                let all = &items.bytes[items.offsets[0] as usize..items.offsets[array.len()] as usize];
                if !is_json(field) && simd::next_special(all, 0) < all.len() {
                    Self::Escaped(items)
                } else if all.len() <= (array.len() - array.null_count()) * SHORT_TEXT * 3 / 4 {
                    Self::Short(items)
                } else {
                    Self::Long(items)
                }
            }
            DataType::Binary => {
                let binaries = array.as_binary::<i32>();
                Self::Binary(
                    VarLen { offsets: binaries.value_offsets(), bytes: binaries.value_data() },
                    binary,
                )
            }
            DataType::Date32 => Self::Date(numbers::<Date32Type>(array)),
            DataType::Time64(TimeUnit::Nanosecond) => Self::Time(numbers::<Time64NanosecondType>(array)),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                Self::Millis(numbers::<TimestampMillisecondType>(array))
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Micros(numbers::<TimestampMicrosecondType>(array))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                Self::Nanos(numbers::<TimestampNanosecondType>(array))
            }
            _ => return None,
        })
    }
}

impl<'a> Column<'a> {
    fn new(
        field: &'a Field,
        array: &'a dyn Array,
        number: u16,
        binary: BinaryFormat,
    ) -> Result<Self, EncodeError> {
        let name = field.name();
        let values = Values::new(field, array, binary).ok_or_else(|| EncodeError::UnsupportedType {
            column: name.clone(),
            data_type: array.data_type().to_string(),
        })?;
        let (quote, end, end_len) = match values {
            Values::Integer(_) | Values::Decimal(..) | Values::Float(_) | Values::Boolean(_) => {
                ("", b",   ", 1)
            }
            Values::Short(_) | Values::Long(_) if is_json(field) => ("", b",   ", 1),
            _ if matches!(array.data_type(), DataType::Timestamp(_, Some(_))) => ("\"", b"Z\", ", 3),
            _ => ("\"", b"\",  ", 2),
        };
        let mut key = Vec::with_capacity(BLOCK);
        serde_json::to_writer(&mut key, name).expect("a string is JSON, and a Vec takes any write");
        key.push(b':');
        key.extend(quote.as_bytes());
        let last = key.split_off(key.len().saturating_sub(BLOCK));
        let (long_key, key_len) = (key, last.len() as u8);
        let key = std::array::from_fn(|at| last.get(at).copied().unwrap_or(0));
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { name, number, long_key, key, key_len, end: *end, end_len, nulls, values })
    }

    /// What [`write`](Self::write) needs beside the bytes of a string or binary.
    fn room(&self) -> usize {
        self.long_key.len() + BLOCK + MAX_SCALAR_BYTES + self.end.len()
    }

    /// Looks only at the types that metadata has, and stops at the first difference.
    fn is_constant(&self) -> bool {
        self.nulls.is_none()
            && match self.values {
                Values::Integer(values) => values.iter().all(|&value| value == values[0]),
                Values::Boolean(values) => [0, values.len()].contains(&values.count_set_bits()),
                Values::Short(items) | Values::Long(items) | Values::Escaped(items) => {
                    (1..items.offsets.len() - 1).all(|row| items.get(row) == items.get(0))
                }
                _ => false,
            }
    }

    /// Writes `"KEY":value,` and returns the value's length. `text` has [`room`](Self::room) for
    /// it, and after a string or binary has `spare` bytes of room again.
    #[inline(always)]
    fn write(&self, row: usize, text: &mut Text, spare: usize) -> Result<usize, EncodeError> {
        if !self.long_key.is_empty() {
            text.bytes(&self.long_key);
        }
        // The key, a short value and the end are written with one check of the room.
        macro_rules! member {
            ($has_words:expr, |$out:ident| $write:expr) => {{
                let start = text.len() + usize::from(self.key_len);
                let (is_written, len) = text.scalar(
                    #[inline(always)]
                    |$out| {
                        $out.store(&self.key, self.key_len.into());
                        let is_written = $write;
                        let len = $out.len() - usize::from(self.key_len);
                        $out.store(&self.end, self.end_len.into());
                        (is_written, len)
                    },
                );
                text.anchor(start, self.number, if $has_words { len } else { 0 });
                (is_written, len)
            }};
        }
        macro_rules! copy {
            ($items:expr, $width:expr) => {{
                let value = $items.next_range(row);
                let block = $items.bytes.get(value.start..).and_then(<[u8]>::first_chunk::<{ $width }>);
                let Some(block) = block.filter(|_| value.len() <= $width) else {
                    return self.write_long(row, text, spare);
                };
                text.reserve($width + spare);
                return Ok(member!(true, |out| out.store(block, value.len())).1);
            }};
        }
        let (in_range, len) = match self.values {
            Values::Integer(values) => return Ok(member!(false, |out| out.integer(next(values, row))).1),
            Values::Decimal(values, scale) => {
                return Ok(member!(false, |out| out.decimal(next(values, row), scale)).1);
            }
            Values::Float(values) => return Ok(member!(false, |out| out.float(next(values, row))).1),
            Values::Boolean(values) => return Ok(member!(false, |out| out.boolean(values.value(row))).1),
            Values::Short(items) => copy!(items, SHORT_TEXT),
            Values::Long(items) => copy!(items, LONG_TEXT),
            Values::Escaped(_) | Values::Binary(..) => return self.write_long(row, text, spare),
            Values::Date(values) => member!(false, |out| out.date(next(values, row).into())),
            Values::Time(values) => member!(false, |out| out.time::<9>(next(values, row))),
            Values::Millis(values) => member!(false, |out| out.timestamp::<3>(next(values, row))),
            Values::Micros(values) => member!(false, |out| out.timestamp::<6>(next(values, row))),
            Values::Nanos(values) => member!(false, |out| out.timestamp::<9>(next(values, row))),
        };
        if in_range { Ok(len) } else { Err(EncodeError::OutOfRange { column: self.name.to_owned() }) }
    }

    /// The rest of [`write`](Self::write) for a string or binary of any length.
    #[inline(never)]
    fn write_long(&self, row: usize, text: &mut Text, spare: usize) -> Result<usize, EncodeError> {
        text.store(&self.key, self.key_len.into());
        let start = text.len();
        match self.values {
            Values::Short(items) | Values::Long(items) => {
                text.reserve(items.get(row).len() + spare);
                text.bytes(items.get(row));
            }
            Values::Escaped(items) => {
                let value = items.next_range(row);
                text.escaped(&items.bytes[value.start..], value.len(), spare);
            }
            Values::Binary(items, format) => {
                let value = items.get(row);
                text.reserve(2 * value.len() + spare);
                match format {
                    BinaryFormat::Hex => text.hex(value),
                    BinaryFormat::Base64 => text.base64(value),
                    BinaryFormat::Utf8 if str::from_utf8(value).is_ok() => {
                        text.escaped(value, value.len(), spare)
                    }
                    BinaryFormat::Utf8 => return Err(EncodeError::NotUtf8 { column: self.name.to_owned() }),
                }
            }
            _ => unreachable!("other values are short"),
        }
        let len = text.len() - start;
        text.anchor(start, self.number, len);
        text.store(&self.end, self.end_len.into());
        Ok(len)
    }
}

#[inline(always)]
fn next<T: Copy>(values: &[T], row: usize) -> T {
    simd::prefetch(values, row, AHEAD);
    values[row]
}

fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.json")
}
