//! Exact numbers of up to 38 digits.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, Sign};

use crate::sql_error::{Result, SqlError};

pub(crate) const MAX_DIGITS: u8 = 38;
pub(crate) const MAX_SCALE: u8 = 37;

/// `units` × 10^-`scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Decimal {
    pub units: i128,
    pub scale: u8,
}

impl Decimal {
    pub fn integer(units: impl Into<i128>) -> Self {
        Decimal { units: units.into(), scale: 0 }
    }

    /// Rounds to `scale`; without one it takes the least scale that loses nothing.
    /// `None` if the text is no number or has too many digits.
    pub fn parse(text: &str, scale: Option<u8>) -> Option<Self> {
        let (negative, rest) = match text.as_bytes() {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] | rest => (false, rest),
        };
        let (mut end, mut point, mut exponent) = (0, None, 0);
        while end < rest.len() {
            match rest[end] {
                b'0'..=b'9' => {}
                b'.' if point.is_none() => point = Some(end),
                b'e' | b'E' => {
                    exponent = i64::from(str::from_utf8(&rest[end + 1..]).ok()?.parse::<i32>().ok()?);
                    break;
                }
                _ => return None,
            }
            end += 1;
        }
        let (whole, fraction) = point.map_or((&rest[..end], &[][..]), |at| (&rest[..at], &rest[at + 1..end]));
        let length = (whole.len() + fraction.len()) as i64;
        if length == 0 {
            return None;
        }
        let digit = |at: i64| match at as usize {
            _ if at < 0 || at >= length => 0,
            at if at < whole.len() => whole[at] - b'0',
            at => fraction[at - whole.len()] - b'0',
        };
        let before_point = whole.len() as i64 + exponent;
        let scale = match scale {
            Some(scale) => scale,
            None => {
                let last = (0..length).rfind(|&at| digit(at) != 0);
                let needed = last.map_or(0, |at| at + 1 - before_point).max(0);
                u8::try_from(needed).ok().filter(|&scale| scale <= MAX_SCALE)?
            }
        };
        let kept = before_point + i64::from(scale);
        let mut units = 0i128;
        // Past the written digits come zeros, of which 39 overflow any number but zero.
        for at in 0..kept.min(length + 39) {
            units = units.checked_mul(10)?.checked_add(digit(at).into())?;
        }
        units = units.checked_add((digit(kept) >= 5).into())?;
        Some(Decimal { units: if negative { -units } else { units }, scale }).filter(|n| n.fits(MAX_DIGITS))
    }

    pub fn fits(self, precision: u8) -> bool {
        self.units.unsigned_abs() < 10u128.pow(precision.into())
    }

    pub fn digits(self) -> u8 {
        (self.units.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1)
            .max(self.scale + 1)
            .min(MAX_DIGITS)
    }

    pub fn to_float(self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    pub fn rescale(self, scale: u8) -> Result<Self> {
        if scale == self.scale {
            return Ok(self);
        }
        Self::ratio(self.units.into(), power(self.scale), scale)
    }

    pub fn add(self, other: Self) -> Result<Self> {
        let scale = self.scale.max(other.scale);
        let sum = self.rescale(scale)?.units.checked_add(other.rescale(scale)?.units);
        sum.map(|units| Decimal { units, scale }).filter(|n| n.fits(MAX_DIGITS)).ok_or_else(out_of_range)
    }

    pub fn negate(self) -> Self {
        Decimal { units: -self.units, ..self }
    }

    pub fn multiply(self, other: Self, scale: u8) -> Result<Self> {
        Self::ratio(BigInt::from(self.units) * other.units, power(self.scale + other.scale), scale)
    }

    pub fn divide(self, other: Self, scale: u8) -> Result<Self> {
        Self::ratio(power(other.scale) * self.units, power(self.scale) * other.units, scale)
    }

    pub fn remainder(self, other: Self) -> Result<Self> {
        let scale = self.scale.max(other.scale);
        let units = self.rescale(scale)?.units.checked_rem(other.rescale(scale)?.units);
        Ok(Decimal { units: units.ok_or_else(division_by_zero)?, scale })
    }

    pub fn floor(self) -> Self {
        Decimal::integer(self.units.div_euclid(10i128.pow(self.scale.into())))
    }

    pub fn compare(self, other: Self) -> Ordering {
        (power(other.scale) * self.units).cmp(&(power(self.scale) * other.units))
    }

    /// Rounds halves away from zero.
    fn ratio(numerator: BigInt, denominator: BigInt, scale: u8) -> Result<Self> {
        if denominator.sign() == Sign::NoSign {
            return Err(division_by_zero());
        }
        let doubled: BigInt = numerator * power(scale) * 2 / denominator;
        let away = if doubled.sign() == Sign::Minus { -1 } else { 1 };
        let units = i128::try_from((doubled + away) / 2).ok();
        units.map(|units| Decimal { units, scale }).filter(|n| n.fits(MAX_DIGITS)).ok_or_else(out_of_range)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scale == 0 {
            return self.units.fmt(f);
        }
        let (sign, size) = (if self.units < 0 { "-" } else { "" }, self.units.unsigned_abs());
        let (unit, width) = (10u128.pow(self.scale.into()), usize::from(self.scale));
        write!(f, "{sign}{}.{:0width$}", size / unit, size % unit)
    }
}

fn power(exponent: u8) -> BigInt {
    BigInt::from(10).pow(exponent.into())
}

pub(crate) fn out_of_range() -> SqlError {
    SqlError::new("100046", "22003", "Number out of representable range")
}

pub(crate) fn division_by_zero() -> SqlError {
    SqlError::new("100051", "22012", "Division by zero")
}
