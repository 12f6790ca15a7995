//! One column of the open batch. Its rows begin as nulls, so a null costs nothing.

use std::collections::HashMap;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringArray,
    Time64NanosecondArray, TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use snowsink_model::{Column, ColumnType};

use super::padded_text::PaddedText;
use crate::digits::POWERS;
use crate::limits::{MAX_BINARY_BYTES, MAX_VARCHAR_CHARS};
use crate::simd;
use crate::types::{Datum, Instant, Unit, decimal, number};

pub(crate) struct Builder {
    ty: ColumnType,
    limit: u32,
    /// Its timestamps must fit 64 bits of nanoseconds.
    pub counts_nanos: bool,
    /// A bit for each row that has a value.
    filled: Vec<u64>,
    cells: Cells,
    /// Rows and bytes of the last batch, so that the next one allocates once.
    expected: (usize, usize),
}

/// Integers move to `Wide`, and timestamps to `Text`, for the rest of a batch in which one needs it.
#[repr(u8)] // A plain tag is quicker to match than one folded into a field.
enum Cells {
    Words(Vec<i64>),
    Wide(Vec<i128>),
    /// Where each row ends, or zero for a null, and the rows' values.
    Text(Vec<i32>, String),
    Bytes(Vec<i32>, Vec<u8>),
}

impl Builder {
    pub fn of(column: &Column) -> Self {
        Self { counts_nanos: column.counts_nanos(), ..Self::new(column.ty, column.limit) }
    }

    pub fn new(ty: ColumnType, limit: Option<u32>) -> Self {
        let widest = match ty {
            ColumnType::Number { .. } => 38,
            ColumnType::Varchar => MAX_VARCHAR_CHARS,
            ColumnType::Binary => MAX_BINARY_BYTES,
            _ => 9,
        };
        let cells = match ty {
            ColumnType::Number { scale: 1.. } => Cells::Wide(Vec::new()),
            ColumnType::Varchar | ColumnType::Variant => Cells::Text(Vec::new(), String::new()),
            ColumnType::Binary => Cells::Bytes(Vec::new(), Vec::new()),
            _ => Cells::Words(Vec::new()),
        };
        let limit = limit.map_or(widest, |limit| limit.min(widest));
        Self { ty, limit, counts_nanos: false, filled: Vec::new(), cells, expected: (0, 0) }
    }

    /// Sets a row that lies past all earlier ones. Returns false if the column cannot hold the value exactly.
    #[inline(always)]
    pub fn set(&mut self, row: usize, datum: &Datum<'_>) -> bool {
        match (self.ty, *datum) {
            (ColumnType::Number { .. }, Datum::Int(int))
                if matches!(self.cells, Cells::Words(_)) && self.limit > 18 =>
            {
                self.word(row, int);
            }
            (ColumnType::Varchar, Datum::Text(text)) if text.len() <= self.limit as usize => {
                self.text(row, text)
            }
            (ColumnType::Variant, Datum::Json { text, .. }) => self.text(row, text),
            (ColumnType::Boolean, Datum::Bool(truth)) => self.word(row, truth.into()),
            (ColumnType::Date, Datum::Date(days)) => self.word(row, days.into()),
            (ColumnType::Float, Datum::Float(float) | Datum::Rounded(float, _)) => {
                self.word(row, float.to_bits() as i64);
            }
            (ColumnType::Number { scale }, Datum::Decimal(unscaled, from)) => {
                return self.number(row, number::rescale(unscaled, from, scale));
            }
            (ColumnType::TimestampNtz | ColumnType::TimestampTz, Datum::Timestamp(instant)) => {
                return self.timestamp(row, instant);
            }
            (_, datum) => return self.convert(row, datum),
        }
        true
    }

    fn convert(&mut self, row: usize, datum: Datum<'_>) -> bool {
        match (self.ty, datum) {
            (ColumnType::Number { scale }, Datum::Int(int)) => {
                return self.number(row, number::rescale(int.into(), 0, scale));
            }
            (ColumnType::Number { .. }, Datum::Digits(digits)) => {
                return match decimal::from_text(number::trim_fraction(digits), &mut String::new()) {
                    Some(Datum::Decimal(unscaled, scale)) => self.set(row, &Datum::Decimal(unscaled, scale)),
                    _ => false,
                };
            }
            (ColumnType::Float, Datum::Int(int)) if int.unsigned_abs() <= 1 << 53 => {
                self.word(row, (int as f64).to_bits() as i64);
            }
            (ColumnType::Time, Datum::Time(nanos)) if self.keeps_fraction(nanos) => self.word(row, nanos),
            (ColumnType::Binary, Datum::Bytes(bytes)) if bytes.len() <= self.limit as usize => {
                self.fill(row);
                let Cells::Bytes(ends, all) = &mut self.cells else { return false };
                all.extend_from_slice(bytes);
                ends[row] = all.len() as i32;
            }
            (ColumnType::Varchar, Datum::Text(_) | Datum::Int(_) | Datum::Decimal(..) | Datum::Digits(_)) => {
                let mut chars = 0;
                self.written(row, |out| {
                    let start = out.len();
                    datum.write_text(out);
                    chars = out[start..].chars().count();
                });
                if chars > self.limit as usize {
                    self.undo(row..row + 1);
                    return false;
                }
            }
            (ColumnType::Variant, _) => self.written(row, |out| datum.write_json(out)),
            _ => return false,
        }
        true
    }

    #[inline]
    fn number(&mut self, row: usize, unscaled: Option<i128>) -> bool {
        let bound = POWERS[self.limit as usize] as u128;
        let Some(unscaled) = unscaled.filter(|unscaled| unscaled.unsigned_abs() < bound) else {
            return false;
        };
        match i64::try_from(unscaled) {
            Ok(int) if matches!(self.cells, Cells::Words(_)) => self.word(row, int),
            _ => self.wide(row, unscaled),
        }
        true
    }

    #[inline]
    fn keeps_fraction(&self, nanos: i64) -> bool {
        self.limit == 9 || nanos % POWERS[9 - self.limit as usize] as i64 == 0
    }

    #[inline]
    fn timestamp(&mut self, row: usize, instant: Instant) -> bool {
        if !self.keeps_fraction(instant.nanos.into()) || self.counts_nanos && !instant.fits_nanos() {
            return false;
        }
        if matches!(self.cells, Cells::Words(_))
            && instant.nanos.is_multiple_of(1000)
            && instant.offset.unwrap_or(0) == 0
        {
            self.word(row, instant.seconds * 1_000_000 + i64::from(instant.nanos / 1000));
        } else {
            self.timestamp_as_text(row, instant);
        }
        true
    }

    /// Arrow has no type with an offset for each value, nor one with nanoseconds up to the year 9999.
    fn timestamp_as_text(&mut self, row: usize, instant: Instant) {
        if let Cells::Words(words) = &self.cells {
            let (mut ends, mut text) = (Vec::with_capacity(words.len()), String::new());
            for (row, micros) in words.iter().enumerate() {
                let earlier = Instant::from_count(*micros, Unit::Micro, self.ty == ColumnType::TimestampTz);
                let earlier = earlier.filter(|_| self.filled[row / 64] >> (row % 64) & 1 == 1);
                ends.push(earlier.map_or(0, |earlier| {
                    earlier.write(&mut text);
                    text.len() as i32
                }));
            }
            self.cells = Cells::Text(ends, text);
        }
        self.written(row, |out| instant.write(out));
    }

    /// Whether the column holds every value of this type, given that text is short and numbers fit a word.
    pub fn takes_any(&self, ty: ColumnType) -> bool {
        self.ty == ty
            && match ty {
                ColumnType::Number { .. } => self.limit > 18,
                ColumnType::TimestampNtz | ColumnType::TimestampTz => self.limit >= 6,
                _ => true,
            }
    }

    pub fn holds_text(&self, len: usize) -> bool {
        len <= self.limit as usize
    }

    /// The `try_` methods return false unless the column is stored that way and has room for the row.
    #[inline(always)]
    pub fn try_word(&mut self, row: usize, word: i64) -> bool {
        let Cells::Words(words) = &mut self.cells else { return false };
        claim(&mut self.filled, words, row).map(|cell| *cell = word).is_some()
    }

    #[inline(always)]
    pub fn try_wide(&mut self, row: usize, unscaled: i128) -> bool {
        let Cells::Wide(wide) = &mut self.cells else { return false };
        claim(&mut self.filled, wide, row).map(|cell| *cell = unscaled).is_some()
    }

    #[inline(always)]
    pub(super) fn try_text(&mut self, row: usize, text: PaddedText<'_>) -> bool {
        let Cells::Text(ends, all) = &mut self.cells else { return false };
        let Some(end) = claim(&mut self.filled, ends, row) else { return false };
        simd::prefetch(all.as_bytes(), all.len(), 256);
        text.append_to(all);
        *end = all.len() as i32;
        true
    }

    /// For a column known to be stored as words.
    #[inline(always)]
    pub fn word(&mut self, row: usize, word: i64) {
        if !self.try_word(row, word) {
            self.make_room(row);
            assert!(self.try_word(row, word), "the column is not stored as words");
        }
    }

    /// For a NUMBER column, and a value known to fit.
    #[inline(always)]
    pub fn wide(&mut self, row: usize, unscaled: i128) {
        if !self.try_wide(row, unscaled) {
            self.widen();
            self.make_room(row);
            assert!(self.try_wide(row, unscaled), "the column is not a NUMBER");
        }
    }

    #[cold]
    fn widen(&mut self) {
        if let Cells::Words(words) = &self.cells {
            self.cells = Cells::Wide(words.iter().copied().map(i128::from).collect());
        }
    }

    /// For a VARCHAR or VARIANT column, and a value known to fit.
    #[inline(always)]
    pub fn text(&mut self, row: usize, text: &str) {
        self.written(row, |out| out.push_str(text));
    }

    /// `write` must only append.
    #[inline(always)]
    fn written(&mut self, row: usize, write: impl FnOnce(&mut String)) {
        self.fill(row);
        let Cells::Text(ends, text) = &mut self.cells else {
            unreachable!("the column is not stored as text")
        };
        write(text);
        ends[row] = text.len() as i32;
    }

    /// Records that a row has a value.
    #[inline(always)]
    fn fill(&mut self, row: usize) {
        self.make_room(row);
        self.filled[row / 64] |= 1 << (row % 64);
    }

    #[inline(always)]
    fn make_room(&mut self, row: usize) {
        if row / 64 >= self.filled.len() {
            self.grow(row);
        }
    }

    /// The expected room is reserved at once, but touched only as needed: a large batch may be followed by one row.
    #[cold]
    fn grow(&mut self, row: usize) {
        let (expected_rows, expected_bytes) = self.expected;
        match &mut self.cells {
            Cells::Text(_, text) if self.filled.is_empty() => text.reserve(expected_bytes),
            Cells::Bytes(_, bytes) if self.filled.is_empty() => bytes.reserve(expected_bytes),
            _ => {}
        }
        let most = if row < expected_rows { expected_rows } else { usize::MAX };
        let rows = (2 * row + 1).min(most).next_multiple_of(64);
        self.resize(rows, expected_rows.next_multiple_of(64));
    }

    fn resize(&mut self, rows: usize, capacity: usize) {
        fn resize<T: Clone + Default>(cells: &mut Vec<T>, len: usize, capacity: usize) {
            cells.reserve_exact(len.max(capacity).saturating_sub(cells.len()));
            cells.resize(len, T::default());
        }
        resize(&mut self.filled, rows.div_ceil(64), capacity / 64);
        match &mut self.cells {
            Cells::Words(words) => resize(words, rows, capacity),
            Cells::Wide(wide) => resize(wide, rows, capacity),
            Cells::Text(ends, _) | Cells::Bytes(ends, _) => resize(ends, rows, capacity),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.filled.iter().all(|bits| *bits == 0)
    }

    /// The last row that has a value, among the first `rows`.
    fn last_filled(&self, rows: usize) -> Option<usize> {
        let words = self.filled.iter().take(rows.div_ceil(64)).enumerate().rev();
        let mut masked = words.map(|(at, bits)| (at, bits & u64::MAX >> (64 * at + 64).saturating_sub(rows)));
        masked.find_map(|(at, bits)| Some(64 * at + bits.checked_ilog2()? as usize))
    }

    /// Resets `rows` to null. They must be the last that were set.
    pub fn undo(&mut self, rows: Range<usize>) {
        let mut had_text = false;
        for row in rows.start..rows.end.min(64 * self.filled.len()) {
            self.filled[row / 64] &= !(1 << (row % 64));
            if let Cells::Text(ends, _) | Cells::Bytes(ends, _) = &mut self.cells {
                had_text |= take(&mut ends[row]) > 0;
            }
        }
        if had_text {
            let last = self.last_filled(rows.start);
            let end = |ends: &[i32]| last.map_or(0, |row| ends[row] as usize);
            match &mut self.cells {
                Cells::Text(ends, text) => text.truncate(end(ends)),
                Cells::Bytes(ends, bytes) => bytes.truncate(end(ends)),
                Cells::Words(_) | Cells::Wide(_) => {}
            }
        }
    }

    /// Takes the column, unless it has no value.
    pub fn finish(&mut self, name: &str, rows: usize) -> Option<(Field, ArrayRef)> {
        let empty = Self { counts_nanos: self.counts_nanos, ..Self::new(self.ty, Some(self.limit)) };
        let mut full = std::mem::replace(self, empty);
        if full.is_empty() {
            return None;
        }
        full.resize(rows, 0);
        let with_room = |size: usize| size + size / 8;
        let bytes = match &full.cells {
            Cells::Text(_, text) => text.len(),
            Cells::Bytes(_, bytes) => bytes.len(),
            Cells::Words(_) | Cells::Wide(_) => 0,
        };
        self.expected = (with_room(rows), with_room(bytes));
        let array = full.into_array(rows);
        let mut field = Field::new(name, array.data_type().clone(), true);
        if self.ty == ColumnType::Variant {
            field = field
                .with_metadata(HashMap::from([("ARROW:extension:name".to_owned(), "arrow.json".to_owned())]));
        }
        Some((field, array))
    }

    fn into_array(self, rows: usize) -> ArrayRef {
        let Self { ty, filled, cells, .. } = self;
        let filled: Vec<u64> = filled.into_iter().map(u64::to_le).collect();
        let nulls = NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(filled), 0, rows));
        let nulls = (nulls.null_count() > 0).then_some(nulls);
        let offsets = |ends: Vec<i32>| {
            let (mut offsets, mut latest) = (Vec::with_capacity(rows + 1), 0);
            offsets.push(0);
            offsets.extend_from_slice(&ends);
            if nulls.is_some() {
                for end in &mut offsets {
                    latest = latest.max(*end);
                    *end = latest;
                }
            }
            OffsetBuffer::new(offsets.into())
        };
        match (cells, ty) {
            (Cells::Text(ends, text), _) => {
                let (ends, text) = (offsets(ends), Buffer::from_vec(text.into_bytes()));
                debug_assert!(StringArray::try_new(ends.clone(), text.clone(), nulls.clone()).is_ok());
                // SAFETY: `text` was a `String`, and each end was its length between two appends. The
                // batch's size is capped below `i32::MAX`, and `resize` gave ends and nulls `rows` rows.
                Arc::new(unsafe { StringArray::new_unchecked(ends, text, nulls) })
            }
            (Cells::Bytes(ends, bytes), _) => {
                Arc::new(BinaryArray::new(offsets(ends), Buffer::from_vec(bytes), nulls))
            }
            (Cells::Wide(wide), _) => {
                let scale = if let ColumnType::Number { scale } = ty { scale as i8 } else { 0 };
                Arc::new(
                    Decimal128Array::new(wide.into(), nulls).with_data_type(DataType::Decimal128(38, scale)),
                )
            }
            (Cells::Words(words), ColumnType::Float) => {
                Arc::new(Float64Array::new(Buffer::from_vec(words).into(), nulls))
            }
            (Cells::Words(words), ColumnType::Boolean) => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| words[row] != 0), nulls))
            }
            (Cells::Words(words), ColumnType::Date) => {
                Arc::new(Date32Array::new(words.iter().map(|days| *days as i32).collect(), nulls))
            }
            (Cells::Words(words), ColumnType::Time) => {
                Arc::new(Time64NanosecondArray::new(words.into(), nulls))
            }
            (Cells::Words(words), ColumnType::TimestampNtz) => {
                Arc::new(TimestampMicrosecondArray::new(words.into(), nulls))
            }
            (Cells::Words(words), ColumnType::TimestampTz) => {
                Arc::new(TimestampMicrosecondArray::new(words.into(), nulls).with_timezone("UTC"))
            }
            (Cells::Words(words), _) => Arc::new(Int64Array::new(words.into(), nulls)),
        }
    }
}

/// The row's cell, now marked as filled, if there is room for it.
#[inline(always)]
fn claim<'a, T>(filled: &mut [u64], cells: &'a mut [T], row: usize) -> Option<&'a mut T> {
    simd::prefetch(cells, row, 128);
    let (bits, cell) = (filled.get_mut(row / 64)?, cells.get_mut(row)?);
    debug_assert!(*bits >> (row % 64) & 1 == 0, "a column was set twice in one row");
    *bits |= 1 << (row % 64);
    Some(cell)
}
