//! What has been observed in a table's records. Each trait adds SQL that other tables do not need.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Nothing here is ever taken back, so the traits that several processes found can be joined in any order.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    /// Truncates, or the snapshots of a keyless table, which empty it too.
    #[serde(skip_serializing_if = "is_default")]
    pub truncates: bool,
    /// Rows with the hint `late`.
    #[serde(skip_serializing_if = "is_default")]
    pub late_changes: bool,
    /// Rows with the hint `tombstone`.
    #[serde(skip_serializing_if = "is_default")]
    pub tombstones: bool,
    /// Rows with the hint `key_update`.
    #[serde(skip_serializing_if = "is_default")]
    pub key_updates: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub backfills: bool,
    /// Whole copies of the source, each of which replaces what came before it.
    #[serde(skip_serializing_if = "is_default")]
    pub resyncs: bool,
    /// Rows whose values have been erased.
    #[serde(skip_serializing_if = "is_default")]
    pub erasures: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub null_keys: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub several_partitions: bool,
    /// A key's records are not all where Kafka's default partitioner puts them today.
    #[serde(skip_serializing_if = "is_default")]
    pub scattered_keys: bool,
    /// With more than one of either, a key has been in more than one partition.
    #[serde(skip_serializing_if = "is_default")]
    pub partition_counts: BTreeSet<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub key_encodings: BTreeSet<u32>,
    /// Records go back and forth between schemas, which no migration explains.
    #[serde(skip_serializing_if = "is_default")]
    pub mixed_schemas: bool,
    /// Fields that have come as a TOAST placeholder.
    #[serde(skip_serializing_if = "is_default")]
    pub placeholders: BTreeSet<String>,
    /// A placeholder has stood for a value that is under another key.
    #[serde(skip_serializing_if = "is_default")]
    pub placeholders_across_keys: bool,
    /// PostgreSQL has updated a key. The create may land long after the delete, and need the values from before it.
    #[serde(skip_serializing_if = "is_default")]
    pub deletes_with_new_key: bool,
    /// Fields that the before-images of a keyless table may lack.
    #[serde(skip_serializing_if = "is_default")]
    pub unsent_in_before: BTreeSet<String>,
    /// Fields without a TOAST placeholder that have had a value long enough to be TOASTed.
    #[serde(skip_serializing_if = "is_default")]
    pub long_values: BTreeSet<String>,
    /// Such fields that were null in an update without a before-image, and the time of the last one.
    #[serde(skip_serializing_if = "is_default")]
    pub unproven_nulls: BTreeMap<String, i64>,
    /// Fields that records without a schema have had a null in.
    #[serde(skip_serializing_if = "is_default")]
    pub nullable: BTreeSet<String>,
    /// By column, the longest of the decimals that it holds as text.
    #[serde(skip_serializing_if = "is_default")]
    pub digits: BTreeMap<String, Digits>,
    /// The source's time of the last row of the latest full snapshot.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot_ended_ms: Option<i64>,
    /// Why the current state may differ from the source, and the time of the last record that said so.
    #[serde(skip_serializing_if = "is_default")]
    pub doubts: BTreeMap<String, i64>,
}

/// The number of digits before and after the decimal point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Digits {
    pub whole: u32,
    pub fraction: u32,
}

impl Digits {
    /// Stands for text that is no number.
    pub const ANY_TEXT: Self = Self { whole: 1000, fraction: 0 };

    /// Rounded up, so that the maximum seldom changes.
    pub fn at_least(whole: usize, fraction: usize) -> Self {
        let whole = if whole > 36 { whole } else { whole.next_multiple_of(6) };
        Self { whole: whole.min(1000) as u32, fraction: fraction.next_multiple_of(4).min(1000) as u32 }
    }

    pub fn widen(&mut self, other: Self) {
        *self = Self { whole: self.whole.max(other.whole), fraction: self.fraction.max(other.fraction) };
    }
}

impl Traits {
    pub fn join(&mut self, other: &Self) {
        self.truncates |= other.truncates;
        self.late_changes |= other.late_changes;
        self.tombstones |= other.tombstones;
        self.key_updates |= other.key_updates;
        self.backfills |= other.backfills;
        self.resyncs |= other.resyncs;
        self.erasures |= other.erasures;
        self.snapshot_ended_ms = self.snapshot_ended_ms.max(other.snapshot_ended_ms);
        self.null_keys |= other.null_keys;
        self.several_partitions |= other.several_partitions;
        self.scattered_keys |= other.scattered_keys;
        self.partition_counts.extend(&other.partition_counts);
        self.key_encodings.extend(&other.key_encodings);
        self.mixed_schemas |= other.mixed_schemas;
        self.placeholders.extend(other.placeholders.iter().cloned());
        self.placeholders_across_keys |= other.placeholders_across_keys;
        self.deletes_with_new_key |= other.deletes_with_new_key;
        self.unsent_in_before.extend(other.unsent_in_before.iter().cloned());
        self.nullable.extend(other.nullable.iter().cloned());
        for (column, digits) in &other.digits {
            self.digits.entry(column.clone()).or_default().widen(*digits);
        }
        for (cause, ms) in &other.doubts {
            keep_latest(&mut self.doubts, cause.clone(), *ms);
        }
        self.long_values.extend(other.long_values.iter().cloned());
        for (field, ms) in &other.unproven_nulls {
            keep_latest(&mut self.unproven_nulls, field.clone(), *ms);
        }
        for (field, ms) in self.unproven_nulls.iter().filter(|(field, _)| self.long_values.contains(*field)) {
            let cause = format!(
                "{field} was null in an update, which is also how Debezium sends a long value of its type that did not \
                 change; set REPLICA IDENTITY FULL at the source"
            );
            keep_latest(&mut self.doubts, cause, *ms);
        }
    }
}

fn keep_latest(times: &mut BTreeMap<String, i64>, key: String, ms: i64) {
    let latest = times.entry(key).or_insert(ms);
    *latest = (*latest).max(ms);
}

/// Keeps default values out of stored JSON.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
