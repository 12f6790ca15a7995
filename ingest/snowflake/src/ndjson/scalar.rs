//! Numbers, dates and times as JSON text.

use snowsink_decode::simd::{ZEROS, digits_of};

use crate::calendar::civil_date;

/// As much as a byte can count, and a store beyond that. So no store needs a check of its own.
pub const ROOM: usize = 256 + 192;

const E8: u64 = 100_000_000;
const E19: u128 = 10_000_000_000_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// 0000-01-01 to 9999-12-31.
const DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// Writes one member, of less than 256 bytes.
pub struct Scalar<'a> {
    room: &'a mut [u8; ROOM],
    len: u8,
}

impl<'a> Scalar<'a> {
    #[inline(always)]
    pub fn new(room: &'a mut [u8; ROOM]) -> Self {
        Self { room, len: 0 }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// Stores all of `block` and keeps its first `len` bytes.
    #[inline(always)]
    pub fn store<const N: usize>(&mut self, block: &[u8; N], len: usize) {
        self.room[usize::from(self.len)..][..N].copy_from_slice(block);
        self.len += len as u8;
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.store(bytes, N);
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        self.room[usize::from(self.len)..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }

    #[inline(always)]
    pub fn boolean(&mut self, value: bool) {
        self.store(if value { b"true    " } else { b"false   " }, 5 - usize::from(value));
    }

    #[inline(always)]
    pub fn integer(&mut self, value: i64) {
        self.store(b"-", usize::from(value < 0));
        self.unsigned(value.unsigned_abs());
    }

    #[inline(always)]
    fn unsigned(&mut self, value: u64) {
        if value < E8 {
            return self.leading_digits(value);
        }
        let high = value / E8;
        if high < E8 {
            self.leading_digits(high);
        } else {
            self.leading_digits(high / E8);
            self.last_digits(high % E8, 8);
        }
        self.last_digits(value % E8, 8);
    }

    /// A value below 10^8, without leading zeros.
    #[inline(always)]
    fn leading_digits(&mut self, value: u64) {
        let digits = digits_of(value);
        let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
        self.store(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros);
    }

    /// The last `count` (1 to 8) digits of a value below 10^8.
    #[inline(always)]
    fn last_digits(&mut self, value: u64, count: usize) {
        self.store(&((digits_of(value) | ZEROS) >> (8 * (8 - count))).to_le_bytes(), count);
    }

    /// `scale` is at most 38.
    #[inline(always)]
    pub fn decimal(&mut self, unscaled: i128, scale: usize) {
        self.store(b"-", usize::from(unscaled < 0));
        let magnitude = unscaled.unsigned_abs();
        match (u64::try_from(magnitude), scale) {
            (Ok(small), 0) => self.unsigned(small),
            // One set of digits has both parts, which saves a division.
            (Ok(small @ ..E8), 1..=7) => {
                let digits = digits_of(small);
                let zeros = (digits | 1 << (8 * (7 - scale))).trailing_zeros() as usize / 8;
                self.store(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - scale - zeros);
                self.fixed(b".");
                self.store(&((digits | ZEROS) >> (8 * (8 - scale))).to_le_bytes(), scale);
            }
            (Ok(small), 1..=8) => {
                const UNITS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, E8];
                self.unsigned(small / UNITS[scale]);
                self.fixed(b".");
                self.last_digits(small % UNITS[scale], scale);
            }
            (Err(_), 0) => {
                let (high, low) = split_e19(magnitude);
                self.unsigned(high);
                self.last_digits(low / E8 / E8, 3);
                self.last_digits(low / E8 % E8, 8);
                self.last_digits(low % E8, 8);
            }
            _ => self.long_decimal(magnitude, scale),
        }
    }

    #[inline(always)]
    fn long_decimal(&mut self, magnitude: u128, scale: usize) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(magnitude).as_bytes();
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        self.bytes(if whole.is_empty() { b"0" } else { whole });
        self.fixed(b".");
        self.store(&[b'0'; 38], scale - fraction.len());
        self.bytes(fraction);
    }

    #[inline(always)]
    pub fn float(&mut self, value: f64) {
        match value {
            f64::INFINITY => self.fixed(b"\"inf\""),
            f64::NEG_INFINITY => self.fixed(b"\"-inf\""),
            _ if value.is_nan() => self.fixed(b"\"NaN\""),
            _ => self.bytes(zmij::Buffer::new().format_finite(value).as_bytes()),
        }
    }

    /// Like the two after it, returns whether Snowflake can take the value.
    #[inline(always)]
    #[must_use]
    pub fn date(&mut self, days: i64) -> bool {
        if !DAYS.contains(&days) {
            return false;
        }
        let (year, month, day) = civil_date(days as i32);
        let d = (digits_of(u64::from(year as u32 * 10_000 + month * 100 + day)) | ZEROS).to_le_bytes();
        self.fixed(&[d[0], d[1], d[2], d[3], b'-', d[4], d[5], b'-', d[6], d[7]]);
        true
    }

    /// A time of day in units of 10^-`DIGITS` seconds.
    #[inline(always)]
    #[must_use]
    pub fn time<const DIGITS: u32>(&mut self, value: i64) -> bool {
        let unit = 10_u64.pow(DIGITS);
        let (seconds, fraction) = (value as u64 / unit, value as u64 % unit);
        if seconds >= SECONDS_PER_DAY as u64 {
            return false;
        }
        let d = (digits_of(seconds / 3600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60) | ZEROS)
            .to_le_bytes();
        self.fixed(&[d[2], d[3], b':', d[4], d[5], b':', d[6], d[7]]);
        if fraction != 0 {
            self.fixed(b".");
            if DIGITS <= 6 {
                self.last_digits(fraction, DIGITS as usize);
            } else {
                self.last_digits(fraction / 1000, 6);
                if fraction % 1000 != 0 {
                    self.last_digits(fraction % 1000, 3);
                }
            }
        }
        true
    }

    #[inline(always)]
    #[must_use]
    pub fn timestamp<const DIGITS: u32>(&mut self, value: i64) -> bool {
        let per_day = SECONDS_PER_DAY * 10_i64.pow(DIGITS);
        let date_fits = self.date(value.div_euclid(per_day));
        self.fixed(b"T");
        date_fits && self.time::<DIGITS>(value.rem_euclid(per_day))
    }
}

/// Divides a value of up to 2^127 by 10^19, which `/` does with a slow call. Every row has such a `__HASH`.
#[inline(always)]
fn split_e19(value: u128) -> (u64, u64) {
    // Möller and Granlund's division by a word whose top bit is set.
    const DIVISOR: u64 = E19 as u64;
    const RECIPROCAL: u128 = u128::MAX / E19 - (1 << 64);
    let estimate = (RECIPROCAL * (value >> 64)).wrapping_add(value);
    let quotient = ((estimate >> 64) as u64).wrapping_add(1);
    let rest = (value as u64).wrapping_sub(quotient.wrapping_mul(DIVISOR));
    let one_less = (quotient.wrapping_sub(1), rest.wrapping_add(DIVISOR));
    let (quotient, rest) =
        std::hint::select_unpredictable(rest > estimate as u64, one_less, (quotient, rest));
    if rest >= DIVISOR { (quotient + 1, rest - DIVISOR) } else { (quotient, rest) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_division_agrees_with_the_plain_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let value = rng.u128(E19..1 << 127) >> [0, rng.u32(..63)][rng.usize(..2)];
            let whole = value / E19 * E19;
            for value in [value, whole, whole.saturating_sub(1), 1 << 127] {
                assert_eq!(split_e19(value), ((value / E19) as u64, (value % E19) as u64));
            }
        }
    }
}
