//! Reads and writes JSON text, for the JSON format and for VARIANT values.
//!
//! A scanning function takes a position and returns the one after what it read, or `None` for malformed text.

use std::fmt;

use serde::de::{self, Deserializer as _};
use serde_json::value::RawValue;

use crate::digits::{self, non_digits};
use crate::limits::MAX_NESTING;
use crate::simd::{BLOCK, marks, marks_at, next_special, special, squeeze};
use crate::value::Value;

/// Finds the closing quote of the string whose inside begins at `at`, and says whether it has escapes.
/// `PAIRED` also refuses half a surrogate pair.
#[inline(always)]
pub(crate) fn string_end<const PAIRED: bool>(bytes: &[u8], at: usize) -> Option<(usize, bool)> {
    let stop = match bytes.get(at..).and_then(|rest| rest.first_chunk::<16>()).map(special) {
        Some(found @ 1..) => at + found.trailing_zeros() as usize,
        _ => next_special(bytes, at),
    };
    match bytes.get(stop) {
        Some(b'"') => Some((stop, false)),
        _ => Some((escaped_string_end::<PAIRED>(bytes, stop)?, true)),
    }
}

/// Goes on from a string's first escape to its closing quote.
pub(crate) fn escaped_string_end<const PAIRED: bool>(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let marks = marks_at(bytes, at);
        // `\"` fills JSON that is held in a string, so it is passed over without a branch. In `\\"`
        // the first backslash stops the scan before the second can be misread.
        let before_quote = marks.backslashes & marks.quotes >> 1;
        let stops = marks.quotes & !(before_quote << 1) | marks.backslashes & !before_quote | marks.controls;
        if stops == 0 {
            at += BLOCK;
            continue;
        }
        if marks.quotes & stops & stops.wrapping_neg() != 0 {
            return Some(at + stops.trailing_zeros() as usize);
        }
        let (mut pending, mut used) = (u64::from(marks.special()), 0);
        while pending != 0 {
            used = pending.trailing_zeros() as usize;
            used += match *bytes.get(at + used..)? {
                [b'\\', letter, ..] if UNESCAPED[usize::from(letter)] != 0 => 2,
                [b'"', ..] => return Some(at + used),
                ref escape if PAIRED => unicode_escape(escape)?.1,
                ref escape => hex_unit(escape).map(|_| 6)?,
            };
            pending &= !0 << used;
        }
        at += used.max(BLOCK);
    }
}

/// What a backslash and this letter stand for, or 0.
const UNESCAPED: [u8; 256] = {
    let (letters, meanings) = (b"\"\\/bfnrt", b"\"\\/\x08\x0c\n\r\t");
    let (mut table, mut at) = ([0; 256], 0);
    while at < letters.len() {
        table[letters[at] as usize] = meanings[at];
        at += 1;
    }
    table
};

#[inline]
fn hex_unit(escape: &[u8]) -> Option<u32> {
    let [b'\\', b'u', digits @ ..] = escape.get(..6)? else { return None };
    const HEX: [u8; 256] = {
        let (mut table, mut byte) = ([0xff; 256], 0);
        while byte < 256 {
            if let Some(digit) = (byte as u8 as char).to_digit(16) {
                table[byte] = digit as u8;
            }
            byte += 1;
        }
        table
    };
    let digits = <[u8; 4]>::try_from(digits).ok()?.map(|digit| u32::from(HEX[usize::from(digit)]));
    (digits[0] | digits[1] | digits[2] | digits[3] < 16)
        .then(|| digits.iter().fold(0, |unit, digit| unit << 4 | digit))
}

/// The character that a `\u` escape or a pair of them stands for, and their length.
#[inline]
fn unicode_escape(escape: &[u8]) -> Option<(char, usize)> {
    match hex_unit(escape)? {
        high @ 0xd800..0xdc00 => {
            let low = hex_unit(&escape[6..]).filter(|low| (0xdc00..0xe000).contains(low))?;
            Some((char::from_u32(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))?, 12))
        }
        unit => Some((char::from_u32(unit)?, 6)),
    }
}

/// `None` for half a surrogate pair, which UTF-8 cannot hold.
pub(crate) fn unescape<'a>(escaped: &str, out: &'a mut Vec<u8>) -> Option<&'a str> {
    let input = escaped.as_bytes();
    if out.len() < input.len() + 3 * BLOCK {
        out.resize(input.len() + 3 * BLOCK, 0);
    }
    // The end is read from a padded copy, so that every copy can be a whole block.
    let mut tail = [0; 4 * BLOCK];
    let (read, written) = unescape_blocks(input, input.len().saturating_sub(2 * BLOCK - 1), out)?;
    let rest = &input[read..];
    tail[..rest.len()].copy_from_slice(rest);
    let (read, more) = unescape_blocks(&tail, rest.len(), &mut out[written..])?;
    let text = &out[..written + more - (read - rest.len())];
    debug_assert!(str::from_utf8(text).is_ok());
    // SAFETY: this is all of a `str`, in order, with escapes, which are ASCII, replaced by whole characters.
    Some(unsafe { str::from_utf8_unchecked(text) })
}

/// A string's text, in `unescaped` if it has escapes. `None` for any other value.
#[inline(always)]
pub(crate) fn text_of<'a>(value: &Value<'a>, unescaped: &'a mut Vec<u8>) -> Option<&'a str> {
    match *value {
        Value::Text(text) => Some(text),
        Value::Escaped(text) => unescape(text, unescaped),
        _ => None,
    }
}

/// Goes on until at least `until` bytes are read, and looks two blocks ahead. Counts bytes read and written.
#[inline(always)]
fn unescape_blocks(input: &[u8], until: usize, out: &mut [u8]) -> Option<(usize, usize)> {
    let (mut read, mut written) = (0, 0);
    while read < until {
        let window: &[u8; 2 * BLOCK] = input.get(read..)?.first_chunk()?;
        let room: &mut [u8; 2 * BLOCK] = out.get_mut(written..)?.first_chunk_mut()?;
        let block = window.first_chunk()?;
        let marks = marks(block);
        let mut backslashes = marks.backslashes;
        let (mut from, mut to) = (0, 0);
        if backslashes == 0 {
            room[..BLOCK].copy_from_slice(block);
        } else if backslashes & !(marks.quotes >> 1 | u32::from(window[BLOCK] == b'"') << 31) == 0 {
            (from, to) = (BLOCK, squeeze(block, backslashes, room.first_chunk_mut()?));
        } else {
            while backslashes != 0 {
                let at = backslashes.trailing_zeros() as usize;
                room[to % BLOCK..][..BLOCK].copy_from_slice(&window[from % BLOCK..][..BLOCK]);
                to = (to + at - from) % BLOCK;
                room[to] = UNESCAPED[usize::from(window[at + 1])];
                if room[to] != 0 {
                    (from, to) = (at + 2, to + 1);
                    backslashes &= !(3 << at);
                } else {
                    let (character, used) = unicode_escape(&window[at..])?;
                    (from, to) = (at + used, to + character.encode_utf8(&mut room[to..]).len());
                    backslashes &= (!0u64 << from) as u32;
                }
            }
            if from < BLOCK {
                room[to..][..BLOCK].copy_from_slice(&window[from..][..BLOCK]);
            }
        }
        let plain = BLOCK.saturating_sub(from);
        (read, written) = (read + from + plain, written + to + plain);
    }
    Some((read, written))
}

/// Appends `text` as a JSON string, escaping only what must be. `__HASH` depends on these spellings.
pub(crate) fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let (bytes, mut start, mut at) = (text.as_bytes(), 0, 0);
    loop {
        at = next_special(bytes, at);
        out.push_str(&text[start..at]);
        match bytes.get(at) {
            None => return out.push('"'),
            Some(b'"') => out.push_str("\\\""),
            Some(b'\\') => out.push_str("\\\\"),
            Some(b'\n') => out.push_str("\\n"),
            Some(b'\r') => out.push_str("\\r"),
            Some(b'\t') => out.push_str("\\t"),
            Some(control) => {
                out.push_str("\\u00");
                digits::write_hex(&[*control], out);
            }
        }
        at += 1;
        start = at;
    }
}

/// One or more digits.
#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while let Some(word) = bytes.get(at..)?.first_chunk() {
        let others = non_digits(u64::from_le_bytes(*word));
        if others != 0 {
            at += others.trailing_zeros() as usize / 8;
            return (at > start).then_some(at);
        }
        at += 8;
    }
    at += bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    (at > start).then_some(at)
}

#[inline(always)]
pub(crate) fn number_end(bytes: &[u8], at: usize) -> Option<usize> {
    let start = at + usize::from(bytes.get(at) == Some(&b'-'));
    let mut at = digits_end(bytes, start)?;
    if bytes[start] == b'0' && at > start + 1 {
        return None;
    }
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(bytes, at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        at = digits_end(bytes, at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

#[inline(always)]
pub(crate) fn word_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\n' | b'\r') = bytes.get(at) {
        at += 1;
    }
    at
}

/// Reads the value that begins at `at`, inside `depth` arrays and objects.
#[inline]
pub(crate) fn value(text: &str, at: usize, depth: usize) -> Option<(Value<'_>, usize)> {
    let mut value = Value::Absent;
    value_into(text, at, depth, &mut value).map(|end| (value, end))
}

/// Each arm stores its own value, which is quicker than to merge them first.
#[inline(always)]
pub(crate) fn value_into<'a>(text: &'a str, at: usize, depth: usize, value: &mut Value<'a>) -> Option<usize> {
    let bytes = text.as_bytes();
    let first = *bytes.get(at)?;
    if first == b'"' {
        let (end, escaped) = string_end::<false>(bytes, at + 1)?;
        let inside = text.get(at + 1..end)?;
        *value = if escaped { Value::Escaped(inside) } else { Value::Text(inside) };
        Some(end + 1)
    } else if first <= b'9' {
        let end = number_end(bytes, at)?;
        *value = Value::Number(text.get(at..end)?);
        Some(end)
    } else if bytes[at..].starts_with(b"null") {
        *value = Value::Null;
        Some(at + 4)
    } else if first | 0x20 == b'{' {
        let end = nested_end(text, at, depth + 1)?;
        *value = Value::Nested(text.get(at..end)?);
        Some(end)
    } else {
        *value = Value::Bool(first == b't');
        word_end(bytes, at)
    }
}

fn nested_end(text: &str, at: usize, depth: usize) -> Option<usize> {
    if depth > MAX_NESTING {
        return None;
    }
    let bytes = text.as_bytes();
    let closer = bytes[at] + 2;
    let mut at = skip_space(bytes, at + 1);
    if *bytes.get(at)? == closer {
        return Some(at + 1);
    }
    loop {
        if closer == b'}' {
            at = name(text, at)?.1;
        }
        at = skip_space(bytes, value(text, at, depth)?.1);
        match *bytes.get(at)? {
            b',' => at = skip_space(bytes, at + 1),
            byte => return (byte == closer).then_some(at + 1),
        }
    }
}

/// Reads `"name":` and the space after it. The name keeps its quotes and escapes.
#[inline]
pub(crate) fn name(text: &str, at: usize) -> Option<(&str, usize)> {
    let bytes = text.as_bytes();
    if *bytes.get(at)? != b'"' {
        return None;
    }
    let end = string_end::<false>(bytes, at + 1)?.0 + 1;
    let colon = skip_space(bytes, end);
    (*bytes.get(colon)? == b':').then(|| (&text[at..end], skip_space(bytes, colon + 1)))
}

/// The value that a well-formed piece of JSON stands for.
pub(crate) fn classify(raw: &str) -> Value<'_> {
    match raw.as_bytes().first() {
        None => Value::Absent,
        Some(b'"') if raw.contains('\\') => Value::Escaped(&raw[1..raw.len() - 1]),
        Some(b'"') => Value::Text(&raw[1..raw.len() - 1]),
        Some(b'{' | b'[') => Value::Nested(raw),
        Some(b'n') => Value::Null,
        Some(b't') => Value::Bool(true),
        Some(b'f') => Value::Bool(false),
        Some(_) => Value::Number(raw),
    }
}

/// The names and values in a well-formed object or array. An array's items have `Absent` names.
pub(crate) struct Items<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Items<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 1 }
    }

    /// Names and values as they are written.
    pub fn spans(mut self) -> impl Iterator<Item = (&'a str, &'a str)> {
        std::iter::from_fn(move || self.step().map(|(name, raw, _)| (name, raw)))
    }

    fn step(&mut self) -> Option<(&'a str, &'a str, Value<'a>)> {
        let bytes = self.text.as_bytes();
        let at = skip_space(bytes, self.at);
        let (key, start) = if *bytes.first()? == b'{' { name(self.text, at)? } else { ("", at) };
        let (item, end) = value(self.text, start, 0)?;
        self.at = skip_space(bytes, end) + 1;
        Some((key, &self.text[start..end], item))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = (Value<'a>, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.step().map(|(name, _, item)| (classify(name), item))
    }
}

/// The last member of that name in a well-formed object.
pub(crate) fn member<'a>(object: &'a str, name: &str) -> Value<'a> {
    let is_named = |key: &Value<'_>| text_of(key, &mut Vec::new()) == Some(name);
    Items::new(object).filter(|(key, _)| is_named(key)).last().map_or(Value::Absent, |(_, value)| value)
}

/// Appends a comma, unless an array or object has just begun.
pub fn separate(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

/// Begins an object's member.
pub fn write_name(name: &str, out: &mut String) {
    separate(out);
    write_string(name, out);
    out.push(':');
}

/// Names, and values as they are written.
pub(crate) type Members<'a> = Vec<(String, &'a str)>;

/// The members of an object in their order, repeated names and all.
pub(crate) fn members(object: &str) -> serde_json::Result<Members<'_>> {
    struct Visitor;
    impl<'de> de::Visitor<'de> for Visitor {
        type Value = Members<'de>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((name, raw)) = map.next_entry::<String, &RawValue>()? {
                members.push((name, raw.get()));
            }
            Ok(members)
        }
    }
    serde_json::Deserializer::from_str(object).deserialize_map(Visitor)
}

pub(crate) fn nests_too_deeply(text: &str) -> bool {
    let (mut depth, mut in_string, mut bytes) = (0usize, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => drop(bytes.next()),
            (false, b'[' | b'{') if depth == MAX_NESTING => return true,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
