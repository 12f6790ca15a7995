//! JSON documents on their way into a VARIANT. Snowflake drops the row for a repeated key or broken
//! text, and a line break would end the row early.

use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use super::datum::Datum;
use super::number;
use crate::json_text;
use crate::limits::MAX_NESTING;

/// Decides in one pass, without allocating, that a document can go as it is.
#[derive(Default)]
pub(crate) struct Checker {
    /// Fingerprints of the keys of the objects that are open.
    keys: Vec<u64>,
}

/// `None` if `source` is no JSON, or nests too deeply.
#[inline]
pub(crate) fn check<'a>(source: &'a str, checker: &mut Checker, out: &'a mut String) -> Option<Datum<'a>> {
    if checker.accepts(source) {
        return Some(Datum::Json { text: source, source, exact: true });
    }
    let exact = rewrite(source, out)?;
    Some(Datum::Json { text: out, source, exact })
}

impl Checker {
    /// False means only that [`rewrite`] must decide.
    pub fn accepts(&mut self, text: &str) -> bool {
        self.keys.clear();
        self.value(text, spaces(text.as_bytes(), 0), 0).map(|end| spaces(text.as_bytes(), end))
            == Some(text.len())
    }

    #[inline(always)]
    fn value(&mut self, text: &str, at: usize, depth: usize) -> Option<usize> {
        let bytes = text.as_bytes();
        match *bytes.get(at)? {
            b'"' => Some(json_text::string_end::<true>(bytes, at + 1)?.0 + 1),
            b'{' | b'[' if depth == MAX_NESTING => None,
            b'{' => self.object(text, at + 1, depth + 1),
            b'[' => self.array(text, at + 1, depth + 1),
            b't' | b'f' | b'n' => json_text::word_end(bytes, at),
            _ => json_text::number_end(bytes, at).filter(|end| number::fits_variant(&text[at..*end])),
        }
    }

    fn array(&mut self, text: &str, at: usize, depth: usize) -> Option<usize> {
        let bytes = text.as_bytes();
        let mut at = spaces(bytes, at);
        if *bytes.get(at)? == b']' {
            return Some(at + 1);
        }
        loop {
            at = spaces(bytes, self.value(text, at, depth)?);
            match *bytes.get(at)? {
                b',' => at = spaces(bytes, at + 1),
                b']' => return Some(at + 1),
                _ => return None,
            }
        }
    }

    fn object(&mut self, text: &str, at: usize, depth: usize) -> Option<usize> {
        let bytes = text.as_bytes();
        let mut at = spaces(bytes, at);
        if *bytes.get(at)? == b'}' {
            return Some(at + 1);
        }
        let first_key = self.keys.len();
        loop {
            if *bytes.get(at)? != b'"' {
                return None;
            }
            // An escape could spell a key a second way.
            let (end, false) = json_text::string_end::<true>(bytes, at + 1)? else { return None };
            self.keys.push(fingerprint(&bytes[at + 1..], end - at - 1));
            at = spaces(bytes, end + 1);
            if *bytes.get(at)? != b':' {
                return None;
            }
            at = spaces(bytes, self.value(text, spaces(bytes, at + 1), depth)?);
            match *bytes.get(at)? {
                b',' => at = spaces(bytes, at + 1),
                b'}' => break,
                _ => return None,
            }
        }
        let distinct = all_differ(&mut self.keys[first_key..]);
        self.keys.truncate(first_key);
        distinct.then_some(at + 1)
    }
}

/// Of the first `len` bytes. A short key, which has no zero byte, is its own fingerprint.
#[inline(always)]
fn fingerprint(rest: &[u8], len: usize) -> u64 {
    let word = match rest.first_chunk() {
        _ if len > 8 => return XxHash3_64::oneshot(&rest[..len]),
        Some(word) => u64::from_le_bytes(*word) & u64::MAX.unbounded_shr(64 - 8 * len as u32),
        None => rest[..len].iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(8)
}

#[inline]
fn all_differ(keys: &mut [u64]) -> bool {
    // Distinct bits prove it for most small objects, with no comparison.
    let mut seen = [0u64; 4];
    let mut doubt = 0;
    for key in keys.iter() {
        let (word, bit) = (&mut seen[(key >> 6) as usize & 3], 1 << (key & 63));
        doubt |= *word & bit;
        *word |= bit;
    }
    doubt == 0 || {
        keys.sort_unstable();
        keys.is_sorted_by(|left, right| left < right)
    }
}

#[inline(always)]
fn spaces(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at) == Some(&b' ') {
        at += 1;
    }
    at
}

/// Writes the document on one line with each key once. Returns whether its numbers are all exact.
#[cold]
pub(crate) fn rewrite(source: &str, out: &mut String) -> Option<bool> {
    out.clear();
    if json_text::nests_too_deeply(source) {
        return None;
    }
    write_value(serde_json::from_str::<&RawValue>(source).ok()?.get(), out)
}

fn write_value(text: &str, out: &mut String) -> Option<bool> {
    let mut exact = true;
    match text.as_bytes().first()? {
        b'{' => {
            let members = json_text::members(text).ok()?;
            let last: std::collections::HashMap<&str, usize> =
                members.iter().enumerate().map(|(at, (name, _))| (name.as_str(), at)).collect();
            out.push('{');
            for (at, (name, value)) in members.iter().enumerate() {
                if last[name.as_str()] == at {
                    json_text::write_name(name, out);
                    exact &= write_value(value, out)?;
                }
            }
            out.push('}');
        }
        b'[' => {
            out.push('[');
            for item in serde_json::from_str::<Vec<&RawValue>>(text).ok()? {
                json_text::separate(out);
                exact &= write_value(item.get(), out)?;
            }
            out.push(']');
        }
        b'"' => json_text::write_string(&serde_json::from_str::<String>(text).ok()?, out),
        b't' | b'f' | b'n' => out.push_str(text),
        _ => {
            exact = number::fits_variant(text);
            match text.parse::<f64>().ok()? {
                _ if exact => out.push_str(text),
                nearest if nearest.is_finite() => number::write_float(nearest, out),
                _ => json_text::write_string(text, out),
            }
        }
    }
    Some(exact)
}
