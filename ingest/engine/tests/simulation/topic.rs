//! One partition's records, drawn from a seed, and what must become of each.

use std::time::Duration;

use fastrand::Rng;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Row,
    DeadLetter,
    Nothing,
}

pub struct Entry {
    pub offset: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    pub fate: Fate,
    pub produced_at: Duration,
}

pub struct Topic {
    pub entries: Vec<Entry>,
    /// May lie past the last record, as it does after a transaction's marker.
    pub end: i64,
}

impl Topic {
    pub fn draw(rng: &mut Rng, over: Duration) -> Self {
        let count = rng.u32(1..50);
        let (mut offset, mut produced_at, mut columns) = (rng.i64(0..3), Duration::ZERO, 0);
        let mut entries = Vec::new();
        for _ in 0..count {
            if rng.u8(..4) == 0 {
                produced_at += over.mul_f64(rng.f64() * 4.0 / f64::from(count));
            }
            columns += u32::from(rng.u8(..20) == 0);
            let id = rng.u8(..8);
            let key = Some(format!(r#"{{"id":{id}}}"#));
            let source =
                format!(r#""source":{{"connector":"postgresql","ts_ms":{}}},"ts_ms":1"#, 1000 + offset);
            let added: String = (0..columns).map(|column| format!(r#","c{column}":1"#)).collect();
            let (key, value, fate) = match rng.u8(..30) {
                // A heartbeat.
                0..3 => (None, Some(r#"{"ts_ms":1}"#.into()), Fate::Nothing),
                3 => (key, Some("{broken".into()), Fate::DeadLetter),
                4 => (None, Some(format!(r#"{{"before":null,"after":null,{source},"op":"t"}}"#)), Fate::Row),
                _ => (
                    key,
                    Some(format!(r#"{{"before":null,"after":{{"id":{id}{added}}},{source},"op":"c"}}"#)),
                    Fate::Row,
                ),
            };
            entries.push(Entry { offset, key, value, fate, produced_at: produced_at.min(over) });
            // Compaction and transaction markers leave holes.
            offset += if rng.u8(..6) == 0 { rng.i64(2..5) } else { 1 };
        }
        Self { entries, end: offset }
    }

    pub fn entry(&self, offset: i64) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.offset == offset)
    }

    pub fn below(&self, offset: i64) -> impl Iterator<Item = &Entry> {
        self.entries.iter().take_while(move |entry| entry.offset < offset)
    }
}
