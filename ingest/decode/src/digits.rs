//! Reads decimal digits eight at a time, and writes hex digits.

use uuid::Uuid;

use crate::simd::ZEROS;

pub(crate) const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

#[inline(always)]
pub(crate) fn parse_i64(text: &str) -> Option<i64> {
    let bytes = text.as_bytes();
    // Two loads that overlap cover the digits. Those that both hold are shifted out, and zeros in.
    let padded =
        |word: u64, len: usize| word.unbounded_shl(64 - 8 * len as u32) | ZEROS.unbounded_shr(8 * len as u32);
    let unsigned = match (bytes.len(), bytes.first_chunk(), bytes.last_chunk()) {
        (len @ ..=16, Some(first), Some(last)) => eight_digits(padded(u64::from_le_bytes(*first), len - 8))
            .zip(eight_digits(u64::from_le_bytes(*last)))
            .map(|(high, low)| high * 100_000_000 + low),
        (len @ 4..8, ..) => {
            let four = |at: usize| {
                u64::from(u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]))
            };
            eight_digits(padded(four(0) | four(len - 4) << (8 * (len - 4)), len))
        }
        (len @ 1..4, ..) => {
            let one = |at: usize| u64::from(bytes[at]) << (8 * at);
            eight_digits(padded(one(0) | one(len / 2) | one(len - 1), len))
        }
        _ => None,
    };
    unsigned.map(|unsigned| unsigned as i64).or_else(|| parse_any_i64(text))
}

#[inline(never)]
fn parse_any_i64(text: &str) -> Option<i64> {
    text.parse().ok()
}

/// Neighbours are joined into pairs, fours and then all eight.
#[inline(always)]
pub(crate) fn eight_digits(word: u64) -> Option<u64> {
    let pairs = (word ^ ZEROS).wrapping_mul(2561) >> 8;
    let fours = (pairs & 0x00ff_00ff_00ff_00ff).wrapping_mul(6_553_601) >> 16;
    (non_digits(word) == 0).then_some((fours & 0x0000_ffff_0000_ffff).wrapping_mul(42_949_672_960_001) >> 32)
}

/// Sets the top bit of each byte that is no ASCII digit.
#[inline]
pub(crate) fn non_digits(word: u64) -> u64 {
    let values = word ^ ZEROS;
    (((values & 0x7f7f_7f7f_7f7f_7f7f) + 0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080
}

pub(crate) fn write_hex(bytes: &[u8], out: &mut String) {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(nibbles.map(|nibble| char::from(b"0123456789abcdef"[usize::from(nibble)])));
}

pub fn write_uuid(bytes: &[u8; 16], out: &mut String) {
    out.push_str(Uuid::from_bytes(*bytes).hyphenated().encode_lower(&mut Uuid::encode_buffer()));
}
