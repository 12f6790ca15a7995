//! What the records have told of the source table. The changelog's comment keeps it, so that `T` can be made
//! again without them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use snowsink_model::{FieldOrder, Key, Moment, SourceField, SourceSchema, Traits};

use crate::doubt::plain_text_cause;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    /// The newest records' key or the configured one, by the changelog's columns.
    pub key: Key,
    /// Columns that the source no longer has. Kept only with `rename_dropped_columns`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// The source's time of the records that told those two. Older ones, from a slower partition, change nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of_ms: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_by: Vec<String>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "store", deserialize_with = "load")]
    pub schemas: Vec<RecordedSchema>,
    pub traits: Traits,
    /// Whether several topics have ever been let in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The topic that had the table to itself until then, and whose rows have no `__TOPIC`. The pipe's comment
    /// cannot stand for it, since any topic may make the pipe again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unnamed_topic: Option<String>,
    /// `None` in the comments of format version 1.
    pub unhinted_rows: Option<UnhintedRows>,
    /// The doubts that the user has cleared, each with the time that it had then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cleared: BTreeMap<String, i64>,
    /// The latest `resync --next-snapshot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_resync: Option<SnapshotResync>,
    /// Rows that landed before this time may have been compacted away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compacted_before_ms: Option<i64>,
    /// For each field, the `__POPSINK_TS_MS` of the last backfill that stored it unmasked.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backfilled_plain: BTreeMap<String, i64>,
    /// The fields that have been erased, each with the time when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub erased_fields: BTreeMap<String, i64>,
}

/// A resync that waits for a snapshot. The fields' order makes the greater of two the later.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SnapshotResync {
    pub asked_ms: i64,
    pub is_done: bool,
    /// When the last snapshot before it ended, by the source's clock.
    pub after_ms: Option<i64>,
    /// Those that the snapshot will end.
    pub doubts: BTreeMap<String, i64>,
}

/// Rows that format version 1 or another program wrote, with no `__ORDER_HINT` and no traits recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UnhintedRows {
    Unsurveyed,
    None,
    /// Their offsets order each key's changes.
    InOrder,
    OutOfOrder,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RecordedSchema {
    pub schema: SourceSchema,
    /// Rows that name no schema, such as a backfill's, count under the last one recorded before they were loaded.
    pub recorded_ms: i64,
}

impl Source {
    /// Whether the order of the schemas in time says nothing, since several tables feed this one.
    pub fn has_parallel_schemas(&self) -> bool {
        self.shared || self.traits.mixed_schemas
    }

    /// A doubt for each field that is masked now, by the records or by `configured`, and was once stored as it came.
    pub fn plain_text_doubts(&self, configured: &[String]) -> BTreeMap<String, i64> {
        let latest = self.schemas.last().into_iter().flat_map(|known| &known.schema.fields);
        let masked = latest.filter(|field| field.masked).map(|field| &field.name).chain(configured);
        let doubt = |name: &String| {
            // The schema of the rows that are older than the record does not tell what was masked.
            let is_plain = |known: &RecordedSchema| {
                known.schema.id != 0 && known.schema.fields.iter().any(|it| it.name == *name && !it.masked)
            };
            // Plain rows go on landing until the next schema comes.
            let last = self.schemas.iter().rposition(is_plain);
            let streamed =
                last.and_then(|at| self.schemas[at..].iter().take(2).map(|it| it.recorded_ms).max());
            Some((plain_text_cause(name), streamed.max(self.backfilled_plain.get(name).copied())?))
        };
        masked.filter_map(doubt).collect()
    }

    /// Whether a release that knows only version 2 of the comment would misread the changelog.
    pub fn needs_version_3(&self) -> bool {
        let Self { traits, snapshot_resync, compacted_before_ms, .. } = self;
        traits.resyncs || traits.erasures || snapshot_resync.is_some() || compacted_before_ms.is_some()
    }

    /// Puts each schema in its place in time, unless it is known there. Partitions tell in any order, but each tells
    /// its own in theirs.
    pub fn record<'s>(&mut self, schemas: impl IntoIterator<Item = (&'s SourceSchema, i64)>) {
        let mut previous = None;
        for (seen, now_ms) in schemas {
            self.place_in_time(seen, previous, now_ms);
            previous = if seen.is_late { previous } else { Some(seen) };
            // A hidden field can come with no change of id.
            for known in self.schemas.iter_mut().filter(|known| known.schema.id == seen.id) {
                known.schema.hidden.extend(seen.hidden.iter().cloned());
            }
        }
    }

    fn place_in_time(&mut self, seen: &SourceSchema, previous: Option<&SourceSchema>, now_ms: i64) {
        let is_parallel = self.has_parallel_schemas();
        // The id leaves out defaults and NOT NULL, in which a column that was dropped and added again may differ.
        let is_new_variant = matches!(seen.order, FieldOrder::Fixed | FieldOrder::Movable)
            && !(is_parallel || seen.is_late)
            && !self
                .schemas
                .iter()
                .any(|known| (known.schema.id, &known.schema.fields) == (seen.id, &seen.fields));
        let is_it = |known: &RecordedSchema| known.schema.id == seen.id && !is_new_variant;
        if let Some(known) = self.schemas.iter_mut().find(|known| is_it(known)).filter(|_| is_parallel) {
            known.schema.follows =
                if known.schema.follows == 0 { seen.follows } else { known.schema.follows };
            return;
        }
        if self.schemas.iter().any(|known| is_it(known) && (seen.is_late || known.schema.since == seen.since))
        {
            return;
        }
        let place = self.schemas.iter().rposition(|known| !seen.since.is_before(&known.schema.since));
        let place = if is_parallel { self.schemas.len() } else { place.map_or(0, |before| before + 1) };
        // The source has left a schema and come back to it, and a faster partition told only of the return.
        let is_left = |known: &&RecordedSchema| known.schema.id == seen.follows && !seen.is_late;
        let is_told = self.schemas[..place].iter().any(|known| is_left(&known));
        let left = self.schemas.get(place).filter(is_left).filter(|_| !is_told).map(|known| &known.schema);
        // One that has the time of the next was put there in this way, and is no return.
        let is_inferred =
            left.zip(self.schemas.get(place + 1)).is_some_and(|(left, next)| left.since == next.schema.since);
        let end = place + usize::from(is_inferred);
        if self.schemas.iter().take(end + 1).skip(place.saturating_sub(1)).any(is_it) {
            return;
        }
        let own_time = previous.filter(|it| it.id == seen.follows && it.since.is_before(&seen.since));
        let since = own_time.unwrap_or(seen).since.clone();
        let left = left.map(|left| SourceSchema { since, follows: 0, ..left.clone() });
        let new = left.into_iter().chain([SourceSchema { is_late: false, ..seen.clone() }]);
        self.schemas.splice(place..end, new.map(|schema| RecordedSchema { schema, recorded_ms: now_ms }));
    }

    /// Two processes may write the comment at once. The one that lost puts its part back with this.
    pub fn join(&mut self, other: &Self) {
        self.traits.join(&other.traits);
        self.shared |= other.shared;
        self.snapshot_resync = self.snapshot_resync.take().max(other.snapshot_resync.clone());
        self.compacted_before_ms = self.compacted_before_ms.max(other.compacted_before_ms);
        self.unnamed_topic = self.unnamed_topic.take().or_else(|| other.unnamed_topic.clone());
        self.unhinted_rows = self.unhinted_rows.max(other.unhinted_rows);
        self.record(other.schemas.iter().map(|known| (&known.schema, known.recorded_ms)));
        keep_later(&mut self.cleared, other.cleared.clone());
        keep_later(&mut self.backfilled_plain, other.backfilled_plain.clone());
        keep_later(&mut self.erased_fields, other.erased_fields.clone());
    }

    /// Starts the record of a changelog that was there before it, and has columns for these fields.
    pub fn begin_after_rows(&mut self, fields: Vec<String>) {
        let fields = fields.into_iter().map(|name| SourceField { name, ..SourceField::default() }).collect();
        let since = Moment { source_ms: i64::MIN, ..Moment::default() };
        let schema = SourceSchema { key: self.key.clone(), fields, since, ..SourceSchema::default() };
        self.schemas.insert(0, RecordedSchema { schema, recorded_ms: 0 });
        self.unhinted_rows = Some(UnhintedRows::Unsurveyed);
    }
}

pub(crate) fn keep_later(times: &mut BTreeMap<String, i64>, others: impl IntoIterator<Item = (String, i64)>) {
    for (name, ms) in others {
        let kept = times.entry(name).or_insert(ms);
        *kept = ms.max(*kept);
    }
}

/// A schema without the first and last fields that it has in common with the one before it.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    schema: SourceSchema,
    same: [usize; 2],
    recorded_ms: i64,
}

fn store<S: Serializer>(schemas: &[RecordedSchema], serializer: S) -> Result<S::Ok, S::Error> {
    let mut before: &[SourceField] = &[];
    serializer.collect_seq(schemas.iter().map(|RecordedSchema { schema, recorded_ms }| {
        let (old, new) = (std::mem::replace(&mut before, &schema.fields), &schema.fields);
        let first = old.iter().zip(new).take_while(|(old, new)| old == new).count();
        let from_end = old[first..].iter().rev().zip(new[first..].iter().rev());
        let last = from_end.take_while(|(old, new)| old == new).count();
        let schema = SourceSchema { fields: new[first..new.len() - last].to_vec(), ..schema.clone() };
        Stored { schema, same: [first, last], recorded_ms: *recorded_ms }
    }))
}

fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RecordedSchema>, D::Error> {
    let mut schemas: Vec<RecordedSchema> = Vec::new();
    for Stored { mut schema, same: [first, last], recorded_ms } in Vec::<Stored>::deserialize(deserializer)? {
        let old = schemas.last().map_or(&[][..], |before| &before.schema.fields);
        let ends = old.get(..first).zip(old.len().checked_sub(last).map(|start| &old[start..]));
        let (first, last) = ends.ok_or_else(|| serde::de::Error::custom("a schema has too few fields"))?;
        schema.fields = [first, &schema.fields, last].concat();
        schemas.push(RecordedSchema { schema, recorded_ms });
    }
    Ok(schemas)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// What a partition tells: each schema's id and time.
    fn told(follows: u32, schemas: &[(u32, i64)]) -> Vec<SourceSchema> {
        let before = std::iter::once(follows).chain(schemas.iter().map(|(id, _)| *id));
        let schema = |(&(id, ms), follows): (&(u32, i64), u32)| SourceSchema {
            id,
            follows,
            since: Moment { source_ms: ms, position: Some(ms.to_string()), emitted_ms: ms },
            ..SourceSchema::default()
        };
        schemas.iter().zip(before).map(schema).collect()
    }

    fn recorded(partitions: &[&Vec<SourceSchema>]) -> Vec<u32> {
        let mut source = Source::default();
        partitions.iter().for_each(|schemas| source.record(schemas.iter().map(|schema| (schema, 0))));
        let mut joined = Source::default();
        joined.join(&source);
        assert_eq!(joined.schemas, source.schemas);
        source.schemas.iter().map(|known| known.schema.id).collect()
    }

    #[test]
    fn slow_partitions_make_no_second_return_of_one_that_a_fast_one_told_first() {
        let fast = told(0, &[(1, 50)]);
        let from_the_start = |id, ms| told(0, &[(1, 10), (id, ms)]);
        let after_a_restart = |id, ms| told(1, &[(id, ms)]);
        for (slow, slower, ids) in [
            (from_the_start(2, 40), from_the_start(2, 30), &[1, 2, 1][..]),
            (from_the_start(2, 40), told(0, &[(2, 30)]), &[1, 2, 1]),
            (from_the_start(2, 40), from_the_start(3, 30), &[1, 3, 2, 1]),
            (after_a_restart(2, 40), after_a_restart(2, 30), &[1, 2, 1]),
            (after_a_restart(2, 40), after_a_restart(3, 30), &[1, 3, 2, 1]),
        ] {
            assert_eq!(recorded(&[&fast, &slow, &slower]), ids, "{slow:?} {slower:?}");
        }
    }

    #[test]
    fn a_return_is_recorded_once_in_whatever_order_the_partitions_tell() {
        let partitions =
            [told(0, &[(1, 50)]), told(0, &[(1, 10), (2, 40)]), told(0, &[(1, 11), (2, 30), (1, 60)])];
        for order in partitions.iter().permutations(3) {
            assert_eq!(recorded(&order), [1, 2, 1], "{order:?}");
        }
    }
}
