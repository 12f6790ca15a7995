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

pub struct Log {
    pub entries: Vec<Entry>,
    /// May lie past the last record, as it does after a transaction's marker.
    pub end: i64,
}

impl Log {
    /// Inserts of different keys, so many at each of these seconds.
    pub fn of_inserts(bursts: &[(u64, usize)]) -> Self {
        let times = bursts.iter().flat_map(|(second, count)| vec![Duration::from_secs(*second); *count]);
        let entries = Vec::from_iter((0..).zip(times).map(|(offset, produced_at)| {
            let (key, value) = (
                Some(format!(r#"{{"id":{offset}}}"#)),
                Some(change(offset, "c", &format!(r#"{{"id":{offset}}}"#))),
            );
            Entry { offset, key, value, fate: Fate::Row, produced_at }
        }));
        Self { end: entries.len() as i64, entries }
    }

    pub fn draw(rng: &mut Rng, over: Duration) -> Self {
        let count = rng.u32(1..30);
        let (mut offset, mut produced_at, mut columns) = (rng.i64(0..3), Duration::ZERO, 0);
        let mut entries = Vec::new();
        for _ in 0..count {
            if rng.u8(..4) == 0 {
                produced_at += over.mul_f64(rng.f64() * 4.0 / f64::from(count));
            }
            columns += u32::from(rng.u8(..20) == 0);
            let id = rng.u8(..8);
            let key = Some(format!(r#"{{"id":{id}}}"#));
            let added: String = (0..columns).map(|column| format!(r#","c{column}":1"#)).collect();
            let (key, value, fate) = match rng.u8(..30) {
                // A heartbeat.
                0..3 => (None, Some(r#"{"ts_ms":1}"#.into()), Fate::Nothing),
                3 => (key, Some("{broken".into()), Fate::DeadLetter),
                4 => (None, Some(change(offset, "t", "null")), Fate::Row),
                _ => (key, Some(change(offset, "c", &format!(r#"{{"id":{id}{added}}}"#))), Fate::Row),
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

fn change(offset: i64, op: &str, after: &str) -> String {
    let source = format!(r#"{{"connector":"postgresql","ts_ms":{}}}"#, 1000 + offset);
    format!(r#"{{"before":null,"after":{after},"source":{source},"ts_ms":1,"op":"{op}"}}"#)
}
