//! Writes and rescales numbers.

use std::fmt::Write;

use crate::digits::POWERS;

pub(super) fn write_plain(negative: bool, digits: &str, scale: i64, out: &mut String) {
    let zeros = |count: usize, out: &mut String| (0..count).for_each(|_| out.push('0'));
    if negative {
        out.push('-');
    }
    if scale <= 0 {
        out.push_str(digits);
        return zeros(scale.unsigned_abs() as usize, out);
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale as usize));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    out.push('.');
    zeros(scale as usize - fraction.len(), out);
    out.push_str(fraction);
}

pub(crate) fn write_decimal(unscaled: i128, scale: u8, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    write_plain(unscaled < 0, digits, i64::from(scale), out);
}

/// Drops the zeros that end a fraction, and a point that is left over.
pub(crate) fn trim_fraction(text: &str) -> &str {
    match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.'),
        false => text,
    }
}

/// The same value at another scale, if that is exact.
#[inline]
pub fn rescale(unscaled: i128, from: u8, to: u8) -> Option<i128> {
    match from.cmp(&to) {
        std::cmp::Ordering::Equal => Some(unscaled),
        std::cmp::Ordering::Less => unscaled.checked_mul(*POWERS.get(usize::from(to - from))?),
        std::cmp::Ordering::Greater => {
            let divisor = POWERS[usize::from(from - to)];
            (unscaled % divisor == 0).then(|| unscaled / divisor)
        }
    }
}

/// The double that prints as this float does: 0.1 stays 0.1.
pub fn widen(float: f32) -> f64 {
    match float.is_finite() {
        true => zmij::Buffer::new().format_finite(float).parse().unwrap_or(f64::from(float)),
        false => f64::from(float),
    }
}

pub(crate) fn write_float(float: f64, out: &mut String) {
    if float.is_finite() {
        // `__HASH` covers this text, which has no sign on a positive exponent.
        out.extend(zmij::Buffer::new().format_finite(float).split('+'));
    } else if float.is_nan() {
        out.push_str("NaN");
    } else {
        let _ = write!(out, "{}Infinity", if float < 0.0 { "-" } else { "" });
    }
}

/// Whether `float`, parsed from the JSON number `text`, is all that the text said.
/// A printed double has at most 17 digits, and not every printer picks the shortest.
pub(crate) fn survives_as_double(text: &str, float: f64) -> bool {
    if text.len() <= 17 && float.is_normal() {
        return true;
    }
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text).trim_matches(['-', '0', '.']);
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    float.is_finite() && digits <= 17 && (float != 0.0 || digits == 0)
}

/// Whether VARIANT, which has NUMBER(38) and FLOAT, holds this JSON number.
#[inline]
pub(crate) fn fits_variant(text: &str) -> bool {
    let has_exponent = text.bytes().any(|byte| byte > b'9');
    if !has_exponent && (text.len() <= 38 || text.bytes().filter(u8::is_ascii_digit).count() <= 38) {
        return true;
    }
    text.parse().is_ok_and(|float| survives_as_double(text, float))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_text_of_a_float_is_pinned() {
        for text in
            ["0.0", "-0.0", "0.1", "0.00001", "1e-6", "1000000000000000.0", "1e16", "-1.5e300", "5e-324"]
        {
            let mut written = String::new();
            super::write_float(text.parse().unwrap(), &mut written);
            assert_eq!(written, text);
        }
    }
}
