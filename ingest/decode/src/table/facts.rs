//! What a record says about its change, apart from the row: the operation, the time and the log position.

use std::ops::{Index, IndexMut};

use crate::Headers;
use crate::json::scan;
use crate::types::number::POWERS;
use crate::value::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fact {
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

/// Each fact's name in `source`, and its two names as a field or header of a flattened record.
const SOURCE: [(Fact, &str, [&str; 2]); 13] = [
    (Fact::SourceMs, "ts_ms", ["__source_ts_ms"; 2]),
    (Fact::Lsn, "lsn", ["__lsn", "__source_lsn"]),
    (Fact::File, "file", ["__file", "__source_file"]),
    (Fact::Pos, "pos", ["__pos", "__source_pos"]),
    (Fact::Row, "row", ["__row", "__source_row"]),
    (Fact::Scn, "scn", ["__scn", "__source_scn"]),
    (Fact::CommitLsn, "commit_lsn", ["__commit_lsn", "__source_commit_lsn"]),
    (Fact::Member, "member", ["__member", "__source_member"]),
    (Fact::Sequence, "sequence", ["__sequence", "__source_sequence"]),
    (Fact::Snapshot, "snapshot", ["__snapshot", "__source_snapshot"]),
    (Fact::ChangeLsn, "change_lsn", ["__change_lsn", "__source_change_lsn"]),
    (Fact::EventSerial, "event_serial_no", ["__event_serial_no", "__source_event_serial_no"]),
    (Fact::CommitScn, "commit_scn", ["__commit_scn", "__source_commit_scn"]),
];
const TOP: [(Fact, &str, [&str; 2]); 3] = [
    (Fact::Op, "op", ["__op"; 2]),
    (Fact::ProcessedMs, "ts_ms", ["__ts_ms", "__popsink_ts_ms"]),
    (Fact::Deleted, "__deleted", ["__deleted"; 2]),
];

impl Fact {
    /// Whether a metadata column has it, so that a flattened record's field makes no column of its own.
    pub fn has_column(self) -> bool {
        self as u8 <= Self::Member as u8
    }

    pub fn of_envelope_field(name: &str) -> Option<Self> {
        TOP[..2].iter().find(|(_, known, _)| *known == name).map(|(fact, ..)| *fact)
    }

    pub fn of_source_field(name: &str) -> Option<Self> {
        SOURCE.iter().find(|(_, known, _)| *known == name).map(|(fact, ..)| *fact)
    }

    pub fn of_flattened_field(name: &str) -> Option<Self> {
        let is_named = |names: &[&str; 2]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        TOP.iter().chain(&SOURCE).find(|(.., names)| is_named(names)).map(|(fact, ..)| *fact)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Facts<'a>([Value<'a>; TOP.len() + SOURCE.len()]);

impl<'a> Index<Fact> for Facts<'a> {
    type Output = Value<'a>;

    #[inline]
    fn index(&self, fact: Fact) -> &Value<'a> {
        &self.0[fact as usize]
    }
}

impl IndexMut<Fact> for Facts<'_> {
    #[inline]
    fn index_mut(&mut self, fact: Fact) -> &mut Self::Output {
        &mut self.0[fact as usize]
    }
}

impl<'a> Facts<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (Fact, Value<'a>)> {
        TOP.iter().chain(&SOURCE).map(|(fact, ..)| (*fact, self[*fact]))
    }

    /// Takes from the headers what the fields left out. Headers are costly, so the rest are
    /// asked for only if the operation, the deletion mark or the time is among them.
    pub fn complete_from(&mut self, headers: &'a dyn Headers) {
        let mut look_up = |(fact, _, [short, long]): &(Fact, &str, [&str; 2])| {
            if !self[*fact].is_null() {
                return false;
            }
            let header = headers.get(short).or_else(|| (short != long).then(|| headers.get(long)).flatten());
            self[*fact] = header.map_or(Value::Absent, scalar);
            header.is_some()
        };
        if look_up(&TOP[0]) | look_up(&TOP[2]) | look_up(&SOURCE[0]) {
            for fact in TOP[1..2].iter().chain(&SOURCE[1..]) {
                look_up(fact);
            }
        }
    }

    /// `__SOURCE_POS`, a stored format that docs/types.md gives.
    #[inline(always)]
    pub fn position(&self) -> Option<i128> {
        match self[Fact::Lsn].as_i64() {
            Some(lsn) => Some(i128::from(lsn as u64)),
            None => self.other_position().filter(|position| (0..POWERS[38]).contains(position)),
        }
    }

    fn other_position(&self) -> Option<i128> {
        if let (Value::Text(file) | Value::Escaped(file), Some(pos)) =
            (self[Fact::File], self[Fact::Pos].as_i64())
        {
            let file: u32 = file.rsplit('.').next()?.parse().ok()?;
            let row = self[Fact::Row].as_i64().unwrap_or(0);
            return Some(i128::from(file) * POWERS[24] + i128::from(pos) * POWERS[9] + i128::from(row));
        }
        number(self[Fact::CommitLsn]).or_else(|| number(self[Fact::Scn]))
    }

    /// `__SOURCE_SEQ`: orders the changes that share a commit's `__SOURCE_POS`.
    #[inline(always)]
    pub fn place_in_commit(&self) -> Option<i128> {
        if self[Fact::ChangeLsn].is_null() {
            return None;
        }
        let serial = self[Fact::EventSerial].as_i64().unwrap_or(0).clamp(0, 999);
        let place = number(self[Fact::ChangeLsn])?.checked_mul(1000)?.checked_add(serial.into())?;
        (0..POWERS[38]).contains(&place).then_some(place)
    }

    /// The whole position. PostgreSQL's `lsn` and Oracle's `scn` alone run backwards when transactions overlap.
    #[inline(always)]
    pub fn commit_order(&self, position: i128, place_in_commit: Option<i128>) -> [i128; 2] {
        match (self[Fact::Sequence], place_in_commit) {
            (Value::Text(sequence) | Value::Escaped(sequence), _) => [last_commit(sequence).into(), position],
            (_, Some(place)) => [position, place],
            _ => [number(self[Fact::CommitScn]).unwrap_or(0), position],
        }
    }
}

/// The first item of PostgreSQL's `["26634912","26634976"]`, or 0 for a null.
#[inline]
fn last_commit(sequence: &str) -> u64 {
    let item = sequence.bytes().skip_while(|byte| matches!(byte, b'[' | b'\\' | b'"' | b' '));
    item.take_while(u8::is_ascii_digit)
        .fold(0, |lsn: u64, digit| lsn.wrapping_mul(10).wrapping_add((digit - b'0').into()))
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
    match scan::value(text, 0, 0) {
        Some((Value::Nested(wrapper), _)) => scan::member(wrapper, "payload"),
        Some((value, end)) if end == text.len() => value,
        _ => Value::Text(text),
    }
}
