//! `__HASH`. The encoding is a stored format: docs/guarantees.md specifies it, and tests pin it.

use twox_hash::{XxHash3_64, XxHash3_128};

use super::padded_text::{PaddedText, WIDTH};
use crate::digits::{self, POWERS};
use crate::simd::{ZEROS, digits_of};
use crate::types::{Datum, number};

#[derive(Default)]
pub(crate) struct RowHash {
    /// Longer than the `len` bytes that count, so that a short piece can be written as one store.
    encoded: Vec<u8>,
    len: usize,
    digits: String,
}

const SHORT_LABEL: usize = 48;
/// Fits a label of any `u8` length, which saves a bounds check, then a tag, a length and a short value.
const ROOM: usize = 256 + 8 + WIDTH;

/// What comes before each of a column's values.
pub(crate) struct Label(Vec<u8>);

pub(crate) fn label(column: &str) -> Label {
    Label([&(column.len() as u32).to_le_bytes(), column.as_bytes()].concat())
}

/// A label that can be written with moves of one size.
#[derive(Clone, Copy)]
pub(super) struct ShortLabel {
    bytes: [u8; SHORT_LABEL],
    len: u8,
}

impl Label {
    pub(super) fn short(&self) -> Option<ShortLabel> {
        let mut bytes = [0; SHORT_LABEL];
        bytes.get_mut(..self.0.len())?.copy_from_slice(&self.0);
        Some(ShortLabel { bytes, len: self.0.len() as u8 })
    }
}

impl ShortLabel {
    pub const NONE: Self = Self { bytes: [0; SHORT_LABEL], len: 0 };
}

impl RowHash {
    #[inline]
    pub fn begin(&mut self) {
        self.len = 0;
    }

    /// Columns must come in the byte order of their names.
    pub fn add(&mut self, label: &Label, datum: &Datum<'_>) {
        match *datum {
            Datum::Null => {}
            Datum::Bool(truth) => self.put(label, b'b', [truth.into()], &[]),
            Datum::Int(int) => self.put(label, b'i', int.to_le_bytes(), &[]),
            Datum::Decimal(unscaled, scale) => self.decimal(label, unscaled, scale),
            Datum::Digits(digits) | Datum::Rounded(_, digits) => self.exact(label, digits),
            Datum::Float(float) => {
                let bits = if float.is_nan() { 0x7ff8 << 48 } else { float.to_bits() };
                self.put(label, b'f', bits.to_le_bytes(), &[]);
            }
            Datum::Text(text) => self.sized(label, b's', text.as_bytes()),
            Datum::Bytes(bytes) => self.sized(label, b'x', bytes),
            Datum::Date(days) => self.put(label, b'd', i64::from(days).to_le_bytes(), &[]),
            Datum::Time(nanos) => self.put(label, b'c', nanos.to_le_bytes(), &[]),
            Datum::Timestamp(instant) => {
                self.put(label, b't', instant.seconds.to_le_bytes(), &instant.nanos.to_le_bytes())
            }
            Datum::Json { source, .. } => self.sized(label, b'j', source.as_bytes()),
            Datum::Unchanged => self.put(label, b'u', [], &[]),
            Datum::Unfit(json) => self.sized(label, b'r', json.as_bytes()),
        }
    }

    /// About the size of the row's values.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The low 126 bits, which fit NUMBER(38,0).
    #[inline]
    pub fn finish(&self) -> i128 {
        (XxHash3_128::oneshot(&self.encoded[..self.len]) & u128::MAX >> 2) as i128
    }

    fn decimal(&mut self, label: &Label, unscaled: i128, mut scale: u8) {
        let Ok(mut small) = i64::try_from(unscaled) else {
            let mut digits = std::mem::take(&mut self.digits);
            digits.clear();
            number::write_decimal(unscaled, scale, &mut digits);
            self.exact(label, &digits);
            return self.digits = digits;
        };
        while scale > 0 && small % 10 == 0 {
            (small, scale) = (small / 10, scale - 1);
        }
        if scale == 0 {
            return self.put(label, b'i', small.to_le_bytes(), &[]);
        }
        let mut text = [b'-'; 64];
        let (mut rest, mut at, point) =
            (small.unsigned_abs(), text.len(), text.len() - 1 - usize::from(scale));
        while rest > 0 || at >= point {
            at -= 1 + usize::from(at == point + 1);
            (text[at], rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        text[point] = b'.';
        self.sized(label, b'n', &text[at - usize::from(small < 0)..]);
    }

    fn exact(&mut self, label: &Label, digits: &str) {
        let digits = if digits.contains(['e', 'E']) { digits } else { number::trim_fraction(digits) };
        match digits::parse_i64(digits) {
            Some(int) => self.put(label, b'i', int.to_le_bytes(), &[]),
            None => self.sized(label, b'n', digits.as_bytes()),
        }
    }

    fn sized(&mut self, label: &Label, tag: u8, value: &[u8]) {
        self.put(label, tag, (value.len() as u32).to_le_bytes(), value);
    }

    fn put<const N: usize>(&mut self, label: &Label, tag: u8, head: [u8; N], rest: &[u8]) {
        for piece in [&label.0, [tag].as_slice(), &head, rest] {
            self.room(piece.len())[..piece.len()].copy_from_slice(piece);
            self.len += piece.len();
        }
    }

    #[inline(always)]
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.encoded.len() < self.len + bytes {
            self.grow(bytes);
        }
        &mut self.encoded[self.len..][..bytes]
    }

    #[cold]
    fn grow(&mut self, bytes: usize) {
        let needed = self.len + bytes;
        self.encoded.resize(needed + needed / 4 + 256, 0);
    }
}

/// The same encoding as [`RowHash::add`], for the fast paths.
impl RowHash {
    #[inline(always)]
    pub(super) fn word(&mut self, label: &ShortLabel, tag: Tag, word: i64) {
        self.labelled(label, tag as u8, 0, 8)[..8].copy_from_slice(&word.to_le_bytes());
    }

    #[inline(always)]
    pub(super) fn boolean(&mut self, label: &ShortLabel, truth: bool) {
        self.labelled(label, b'b', 0, 1)[0] = truth.into();
    }

    #[inline(always)]
    pub(super) fn instant(&mut self, label: &ShortLabel, seconds: i64, nanos: u32) {
        let room = self.labelled(label, b't', 0, 12);
        room[..8].copy_from_slice(&seconds.to_le_bytes());
        room[8..12].copy_from_slice(&nanos.to_le_bytes());
    }

    #[inline(always)]
    pub(super) fn text(&mut self, label: &ShortLabel, tag: Tag, text: PaddedText<'_>) {
        let room = self.labelled(label, tag as u8, text.len(), 4 + text.len());
        room[..4].copy_from_slice(&(text.len() as u32).to_le_bytes());
        text.copy_to(&mut room[4..]);
    }

    /// For up to 16 digits, and a `scale` of 1 to 8.
    #[inline(always)]
    pub(super) fn short_decimal(&mut self, label: &ShortLabel, unscaled: i64, scale: u8) {
        let unit = POWERS[usize::from(scale)] as u64;
        let (whole, fraction) = (unscaled.unsigned_abs() / unit, unscaled.unsigned_abs() % unit);
        if fraction == 0 {
            return self.word(label, Tag::Integer, whole as i64 * unscaled.signum());
        }
        let start = self.len;
        let room = self.labelled(label, b'n', 0, 4);
        let (mut at, high) = (4 + usize::from(unscaled < 0), whole / 100_000_000);
        room[4] = b'-';
        let mut put = |digits: u64, len: usize| {
            room[at..][..8].copy_from_slice(&digits.to_le_bytes());
            at += len;
        };
        let low = digits_of(whole % 100_000_000);
        let first = if high == 0 { low } else { digits_of(high) };
        let zeros = (first | 1 << 56).trailing_zeros() as usize / 8;
        put((first | ZEROS) >> (8 * zeros), 8 - zeros);
        if high > 0 {
            put(low | ZEROS, 8);
        }
        put(b'.'.into(), 1);
        let fraction = digits_of(fraction) >> (8 * (8 - scale));
        put(fraction | ZEROS, 8 - fraction.leading_zeros() as usize / 8);
        room[..4].copy_from_slice(&(at as u32 - 4).to_le_bytes());
        self.len = start + usize::from(label.len) + 1 + at;
    }

    /// Writes a label and a tag, counts `len` more bytes, and returns the room for them.
    #[inline(always)]
    fn labelled(&mut self, label: &ShortLabel, tag: u8, more_room: usize, len: usize) -> &mut [u8] {
        let (start, named) = (self.len, usize::from(label.len));
        let end = start + ROOM + more_room;
        if self.encoded.len() < end {
            self.grow(end - start);
        }
        self.len += named + 1 + len;
        let room = &mut self.encoded[start..end];
        room[..SHORT_LABEL].copy_from_slice(&label.bytes);
        room[named] = tag;
        &mut room[named + 1..]
    }
}

#[derive(Clone, Copy)]
pub(super) enum Tag {
    Integer = b'i' as isize,
    Float = b'f' as isize,
    Date = b'd' as isize,
    Text = b's' as isize,
    Json = b'j' as isize,
}

/// A stored format, since tokens and rows hold it.
#[inline]
pub(super) fn digest(bytes: &[u8]) -> u32 {
    XxHash3_64::oneshot(bytes) as u32
}
