//! Reads exact numbers from text, bytes and base64.

use num_bigint::BigInt;

use super::datum::Datum;
use super::number::{trim_fraction, write_plain};
use crate::digits::POWERS;
use crate::limits::MAX_DECIMAL_DIGITS;

/// Reads decimal text, with or without an exponent.
pub(crate) fn from_text<'a>(text: &str, out: &'a mut String) -> Option<Datum<'a>> {
    let (negative, text) = match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let scale = fraction.len() as i64 - i64::from(exponent);
    let significant = digits().skip_while(|digit| *digit == b'0');
    if significant.clone().count() <= 38 && (0..=38).contains(&scale) {
        let unscaled = significant.fold(0, |total, digit| total * 10 + i128::from(digit - b'0'));
        return Some(Datum::Decimal(if negative { -unscaled } else { unscaled }, scale as u8));
    }
    let significant: String = significant.map(char::from).collect();
    wide(negative && !significant.is_empty(), &significant, scale, out)
}

/// Reads a big-endian two's complement unscaled value.
#[inline]
pub(crate) fn from_bytes<'a>(bytes: &[u8], scale: i32, out: &'a mut String) -> Option<Datum<'a>> {
    let sign = i128::from(*bytes.first()? as i8 >> 7);
    if bytes.len() <= 16 && (0..=38).contains(&scale) {
        let unscaled = bytes.iter().fold(sign, |total, byte| total << 8 | i128::from(*byte));
        if unscaled.unsigned_abs() < POWERS[38] as u128 {
            return Some(Datum::Decimal(unscaled, scale as u8));
        }
    }
    from_long_bytes(bytes, scale, out)
}

/// The same for up to six bytes, as most are.
#[inline(always)]
pub(crate) fn from_short_bytes(bytes: &[u8]) -> Option<i64> {
    let len = bytes.len();
    let byte = |at: usize| u64::from(bytes[at]) << (56 - 8 * at);
    let bits = match len {
        1..=3 => byte(0) | byte(len / 2) | byte(len - 1),
        4..=6 => byte(0) | byte(1) | byte(2) | byte(len - 3) | byte(len - 2) | byte(len - 1),
        _ => return None,
    };
    Some(bits as i64 >> (64 - 8 * len))
}

/// Reads the base64 of an unscaled value of up to six bytes, as most are. `None` leaves it to the general way.
#[inline]
pub(crate) fn from_short_base64(text: &str) -> Option<i64> {
    const SEXTETS: [u8; 256] = {
        let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        let (mut table, mut at) = ([0xff; 256], 0);
        while at < alphabet.len() {
            table[alphabet[at] as usize] = at as u8;
            at += 1;
        }
        table
    };
    let (head, &[a, b, c, d]) =
        text.as_bytes().split_last_chunk().filter(|(head, _)| matches!(head.len(), 0 | 4))?;
    let (pads_one, pads_two) = (d == b'=', (c == b'=') & (d == b'='));
    let last = [a, b, if pads_two { b'A' } else { c }, if pads_one { b'A' } else { d }];
    let (mut bits, mut all) = (0u64, 0);
    for symbol in head.iter().chain(&last) {
        let sextet = SEXTETS[usize::from(*symbol)];
        (bits, all) = (bits << 6 | u64::from(sextet), all | sextet);
    }
    let (padding, unused) = (8 * (u32::from(pads_one) + u32::from(pads_two)), 64 - 6 * text.len() as u32);
    (all < 64 && bits.trailing_zeros() >= padding).then(|| (bits << unused) as i64 >> (unused + padding))
}

#[cold]
fn from_long_bytes<'a>(bytes: &[u8], scale: i32, out: &'a mut String) -> Option<Datum<'a>> {
    if bytes.len() > MAX_DECIMAL_DIGITS / 2 {
        return None;
    }
    from_text(&format!("{}e{}", BigInt::from_signed_bytes_be(bytes), -i64::from(scale)), out)
}

fn wide<'a>(negative: bool, digits: &str, scale: i64, out: &'a mut String) -> Option<Datum<'a>> {
    if digits.len().max(scale.unsigned_abs() as usize) > MAX_DECIMAL_DIGITS {
        return None;
    }
    out.clear();
    match digits {
        "" => write_plain(false, "0", scale.max(0), out),
        _ => write_plain(negative, digits, scale, out),
    }
    // PostgreSQL's negative scales reach Debezium as 1,048 and more. The zeros mean nothing.
    Some(Datum::Digits(if scale > 1000 { trim_fraction(out) } else { out }))
}
