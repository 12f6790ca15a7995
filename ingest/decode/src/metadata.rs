//! The source metadata of a change: the operation, the time and the log position.

use std::ops::{Index, IndexMut};

use crate::digits::{self, POWERS};
use crate::json_text;
use crate::record::Headers;
use crate::value::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MetaField {
    Op,
    Deleted,
    /// The envelope's own `ts_ms`.
    ProcessedMs,
    SourceMs,
    Lsn,
    File,
    Pos,
    Row,
    Scn,
    CommitLsn,
    Member,
    Sequence,
    Snapshot,
    ChangeLsn,
    EventSerial,
    CommitScn,
}

/// Each field's name in `source`, and its two names as a field or header of a flattened record.
const SOURCE: [(MetaField, &str, [&str; 2]); 13] = [
    (MetaField::SourceMs, "ts_ms", ["__source_ts_ms"; 2]),
    (MetaField::Lsn, "lsn", ["__lsn", "__source_lsn"]),
    (MetaField::File, "file", ["__file", "__source_file"]),
    (MetaField::Pos, "pos", ["__pos", "__source_pos"]),
    (MetaField::Row, "row", ["__row", "__source_row"]),
    (MetaField::Scn, "scn", ["__scn", "__source_scn"]),
    (MetaField::CommitLsn, "commit_lsn", ["__commit_lsn", "__source_commit_lsn"]),
    (MetaField::Member, "member", ["__member", "__source_member"]),
    (MetaField::Sequence, "sequence", ["__sequence", "__source_sequence"]),
    (MetaField::Snapshot, "snapshot", ["__snapshot", "__source_snapshot"]),
    (MetaField::ChangeLsn, "change_lsn", ["__change_lsn", "__source_change_lsn"]),
    (MetaField::EventSerial, "event_serial_no", ["__event_serial_no", "__source_event_serial_no"]),
    (MetaField::CommitScn, "commit_scn", ["__commit_scn", "__source_commit_scn"]),
];
const TOP: [(MetaField, &str, [&str; 2]); 3] = [
    (MetaField::Op, "op", ["__op"; 2]),
    (MetaField::ProcessedMs, "ts_ms", ["__ts_ms", "__popsink_ts_ms"]),
    (MetaField::Deleted, "__deleted", ["__deleted"; 2]),
];

impl MetaField {
    /// Whether a metadata column has it, so that a flattened record's field makes no column of its own.
    pub fn has_column(self) -> bool {
        self as u8 <= Self::Member as u8
    }

    pub fn of_envelope_field(name: &str) -> Option<Self> {
        TOP[..2].iter().find(|(_, known, _)| *known == name).map(|(meta_field, ..)| *meta_field)
    }

    pub fn of_source_field(name: &str) -> Option<Self> {
        SOURCE.iter().find(|(_, known, _)| *known == name).map(|(meta_field, ..)| *meta_field)
    }

    pub fn source_names() -> impl Iterator<Item = &'static str> {
        SOURCE.iter().map(|(_, name, _)| *name)
    }

    pub fn of_flattened_field(name: &str) -> Option<Self> {
        let is_named = |names: &[&str; 2]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        TOP.iter().chain(&SOURCE).find(|(.., names)| is_named(names)).map(|(meta_field, ..)| *meta_field)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SourceMetadata<'a>([Value<'a>; TOP.len() + SOURCE.len()]);

impl<'a> Index<MetaField> for SourceMetadata<'a> {
    type Output = Value<'a>;

    #[inline]
    fn index(&self, meta_field: MetaField) -> &Value<'a> {
        &self.0[meta_field as usize]
    }
}

impl IndexMut<MetaField> for SourceMetadata<'_> {
    #[inline]
    fn index_mut(&mut self, meta_field: MetaField) -> &mut Self::Output {
        &mut self.0[meta_field as usize]
    }
}

impl<'a> SourceMetadata<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (MetaField, Value<'a>)> {
        TOP.iter().chain(&SOURCE).map(|(meta_field, ..)| (*meta_field, self[*meta_field]))
    }

    /// Takes from the headers what the fields left out. Headers are costly, so the rest are
    /// asked for only if the operation, `__deleted` or the time is among them.
    pub fn complete_from(&mut self, headers: &'a dyn Headers) {
        let mut look_up = |(meta_field, _, [short, long]): &(MetaField, &str, [&str; 2])| {
            if !self[*meta_field].is_null() {
                return false;
            }
            let header = headers.get(short).or_else(|| (short != long).then(|| headers.get(long)).flatten());
            self[*meta_field] = header.map_or(Value::Absent, scalar);
            header.is_some()
        };
        if look_up(&TOP[0]) | look_up(&TOP[2]) | look_up(&SOURCE[0]) {
            for meta_field in TOP[1..2].iter().chain(&SOURCE[1..]) {
                look_up(meta_field);
            }
        }
    }

    /// `__SOURCE_POS`, a stored format that docs/guarantees.md gives.
    #[inline(always)]
    pub fn position(&self) -> Option<i128> {
        match self[MetaField::Lsn].as_i64() {
            Some(lsn) => Some(i128::from(lsn as u64)),
            None => self.other_position().filter(|position| (0..POWERS[38]).contains(position)),
        }
    }

    fn other_position(&self) -> Option<i128> {
        if let (Value::Text(file) | Value::Escaped(file), Some(pos)) =
            (self[MetaField::File], self[MetaField::Pos].as_i64())
        {
            let row = self[MetaField::Row].as_i64().unwrap_or(0);
            return Some(log_position(file, pos)? + i128::from(row));
        }
        number(self[MetaField::CommitLsn]).or_else(|| number(self[MetaField::Scn]))
    }

    /// `__SOURCE_SEQ`: orders the changes that share a commit's `__SOURCE_POS`.
    #[inline(always)]
    pub fn place_in_commit(&self) -> Option<i128> {
        if self[MetaField::ChangeLsn].is_null() {
            return None;
        }
        let serial = self[MetaField::EventSerial].as_i64().unwrap_or(0).clamp(0, 999);
        let place = number(self[MetaField::ChangeLsn])?.checked_mul(1000)?.checked_add(serial.into())?;
        (0..POWERS[38]).contains(&place).then_some(place)
    }

    /// The whole position. PostgreSQL's `lsn` and Oracle's `scn` alone run backwards when transactions overlap.
    #[inline(always)]
    pub fn commit_order(&self, position: i128, place_in_commit: Option<i128>) -> [i128; 2] {
        match (self[MetaField::Sequence], place_in_commit) {
            (Value::Text(sequence) | Value::Escaped(sequence), _) => [last_commit(sequence).into(), position],
            (_, Some(place)) => [position, place],
            _ => [number(self[MetaField::CommitScn]).unwrap_or(0), position],
        }
    }
}

/// The first item of PostgreSQL's `["26634912","26634976"]`, or 0 for a null.
#[inline]
fn last_commit(sequence: &str) -> u64 {
    let start = sequence.bytes().take_while(|byte| matches!(byte, b'[' | b'\\' | b'"' | b' ')).count();
    let item = &sequence.as_bytes()[start..];
    let (lsn, rest) =
        match item.first_chunk().and_then(|word| digits::eight_digits(u64::from_le_bytes(*word))) {
            Some(first_eight) => (first_eight, &item[8..]),
            None => (0, item),
        };
    let rest = rest.iter().take_while(|byte| byte.is_ascii_digit());
    rest.fold(lsn, |lsn, digit| lsn.wrapping_mul(10).wrapping_add((digit - b'0').into()))
}

/// Decimal digits, or hex digits in groups as in SQL Server's `0000003a:00000100:0002`.
#[inline]
fn number(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Text(lsn) if lsn.contains(':') => lsn
            .chars()
            .filter(|digit| *digit != ':')
            .try_fold(0i128, |total, digit| total.checked_mul(16)?.checked_add(digit.to_digit(16)?.into())),
        Value::Text(digits) | Value::Number(digits) => digits.parse().ok(),
        Value::Int(int) => Some(int.into()),
        _ => None,
    }
}

/// A header or a key of one value: bare text, or JSON with or without a schema.
pub(crate) fn scalar(bytes: &[u8]) -> Value<'_> {
    let Ok(text) = str::from_utf8(bytes) else { return Value::Absent };
    match json_text::value(text, 0, 0) {
        Some((Value::Nested(wrapper), _)) => json_text::member(wrapper, "payload"),
        Some((value, end)) if end == text.len() => value,
        _ => Value::Text(text),
    }
}

/// The `__SOURCE_POS` of the first row of an event in MySQL's binary log.
pub fn log_position(file: &str, position: i64) -> Option<i128> {
    let file: u32 = file.rsplit('.').next()?.parse().ok()?;
    Some(i128::from(file) * POWERS[24] + i128::from(position) * POWERS[9])
}
