//! Kafka or a dump against the changelog. Records are decoded as the sink would decode them, a window of
//! offsets at a time, and each window's rows are read back from Snowflake.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use snowsink_decode::meta::{self, EPOCH, TOPIC};
use snowsink_decode::{Column, DecodeError, OrderState};
use snowsink_engine::{ChannelRole, MAX_SHARDS, OnBadRecord, Route, Token, TopicPartition, shard_of};
use snowsink_tables::queries::changelog::{LastOffsets, TopicRows};
use snowsink_tables::queries::dead_letters::Scope;

use super::report::{Comparison, Report};
use super::values::{Fields, Row, contrast, is_delete, offset_of};
use crate::deployment::Deployment;
use crate::error::{Error, Result, refuse};
use crate::position::{Position, known_tokens};
use crate::scanner::{OwnedRecord, RecordDecoder};
use crate::source::{Partition, Source, Topic};

const NAME: &str = "topic = changelog";
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_RECORDS: usize = 50_000;
/// A dump's partitions are read together, and share this.
const ALL_WINDOWS_BYTES: usize = 128 << 20;

// The part of each topic that is compared.
#[derive(clap::Args)]
pub struct OffsetRange {
    /// Only this partition of each topic. May be repeated.
    #[arg(long = "partition", value_name = "N")]
    partitions: Vec<i32>,
    /// Begin each partition here, and not at its earliest record.
    #[arg(long, value_name = "OFFSET")]
    first_offset: Option<i64>,
    /// End each partition here, and not at its latest record.
    #[arg(long, value_name = "OFFSET")]
    last_offset: Option<i64>,
    /// Count records that the sink has not committed yet as missing.
    #[arg(long)]
    complete: bool,
}

impl OffsetRange {
    pub fn validate(&self, has_source: bool) -> Result<()> {
        let Self { partitions, first_offset, last_offset, complete } = self;
        let is_limited = !partitions.is_empty() || first_offset.or(*last_offset).is_some();
        Err(Error::Usage(if first_offset.zip(*last_offset).is_some_and(|(first, last)| first > last) {
            "`--first-offset` is above `--last-offset`".into()
        } else if !has_source && (is_limited || *complete) {
            "a range of offsets and `--complete` need a source: set `brokers`, or use `--from`".into()
        } else {
            return Ok(());
        }))
    }

    fn of(&self, partition: &Partition) -> Range<i64> {
        let is_wanted = self.partitions.is_empty() || self.partitions.contains(&partition.at.partition);
        let end = self.last_offset.map_or(partition.end, |last| last.saturating_add(1).min(partition.end));
        self.first_offset.unwrap_or(0).max(partition.earliest)..if is_wanted { end } else { 0 }
    }
}

pub fn compare_changelogs(
    deployment: &Deployment,
    source: &Source,
    topics: &[Topic],
    range: &OffsetRange,
    report: &mut Report,
) -> Result<()> {
    let mut checks = Vec::new();
    for topic in topics {
        checks.extend(checks_of(deployment, topic, range)?);
    }
    for checks in checks.chunks_mut(source.partitions_per_scan()) {
        let window_bytes = WINDOW_BYTES.min(ALL_WINDOWS_BYTES / checks.len());
        let ranges: Vec<_> = checks.iter().map(|check| (check.partition, check.range.clone())).collect();
        let mut by_partition: HashMap<_, _> =
            checks.iter_mut().map(|check| (check.at().clone(), check)).collect();
        source.scan(ranges, |record| {
            if let Some(check) = by_partition.get_mut(&record.at) {
                check.push(&record, window_bytes, report)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        checks.iter_mut().try_for_each(|check| check.finish(report))?;
    }
    Ok(())
}

/// The tokens are read before any row, so every row that they cover must be there.
fn checks_of<'a>(
    deployment: &'a Deployment,
    topic: &'a Topic,
    range: &OffsetRange,
) -> Result<Vec<PartitionCheck<'a>>> {
    let Deployment { settings, ddl, sql, runtime, .. } = deployment;
    let route = deployment.router.route(&topic.name);
    let spec = &route.spec;
    let positions = runtime.block_on(Position::of_topic(deployment, spec, topic))?;
    let columns = runtime.block_on(ddl.observe(spec))?;
    let owns_unnamed =
        runtime.block_on(deployment.unnamed_topic(spec))?.is_none_or(|first| first == topic.name);
    let rows = columns.is_some().then(|| TopicRows::new(sql, spec, &topic.name, owns_unnamed));

    let is_current = |token: &Token| {
        !token.identity.is_same_source(&topic.identity) || token.identity.is_same_log(&topic.identity)
    };
    let (current, outdated): (Vec<_>, Vec<_>) = known_tokens(&positions).partition(is_current);
    let told =
        current.iter().map(|token| token.epoch).max().or(outdated.iter().map(|token| token.epoch + 1).max());
    // The changelog is asked only for what no token tells.
    let lacks_token = |epoch| positions.iter().any(|position| committed_by_shard(position, epoch).is_none());
    let last_offsets = match &rows {
        Some(rows) if told.is_none_or(|epoch| !range.complete && lacks_token(epoch)) => {
            runtime.block_on(rows.last_offsets())?
        }
        _ => LastOffsets::new(),
    };
    let epoch = told.or(last_offsets.keys().map(|(_, epoch)| *epoch).max()).unwrap_or(0);

    let removed = runtime.block_on(ddl.removed(spec))?;
    let compacted = match (&rows, removed.compacted_before_ms) {
        (Some(rows), Some(ms)) => runtime.block_on(rows.last_offsets_before(ms))?,
        _ => LastOffsets::new(),
    };

    let known: &[Column] = columns.as_deref().unwrap_or_default();
    let mut checks = Vec::new();
    for (partition, position) in
        topic.partitions.iter().zip(&positions).filter(|(it, _)| !range.of(it).is_empty())
    {
        let committed = match committed_by_shard(position, epoch) {
            _ if range.complete || columns.is_none() => vec![i64::MAX],
            Some(committed) => committed,
            None => vec![last_offsets.get(&(partition.at.partition, epoch)).copied().unwrap_or(-1)],
        };
        let group =
            position.group.as_ref().filter(|group| group.token.epoch == epoch && is_current(&group.token));
        let passed = group.map_or(-1, |group| group.next - 1);
        checks.push(PartitionCheck {
            deployment,
            partition,
            range: range.of(partition),
            epoch,
            committed: committed.into_iter().map(|offset| offset.max(passed)).collect(),
            compacted_below: compacted.get(&(partition.at.partition, epoch)).copied().unwrap_or(0),
            erased_fields: removed.erased_fields.clone(),
            rows: rows.clone(),
            records: RecordDecoder::new(&settings.registry, runtime, &route, &partition.at, epoch, known),
            fields: Fields::new(known, &route.decode),
            route: route.clone(),
            window: BTreeMap::new(),
            missing: None,
            after_version_1_delete: false,
        });
    }
    Ok(checks)
}

/// For each shard, the offset up to which it has all its rows.
fn committed_by_shard(position: &Position, epoch: u32) -> Option<Vec<i64>> {
    let newest = position.newest().filter(|token| token.epoch == epoch)?;
    let token = |shard| position.token(ChannelRole::Shard(shard)).filter(|token| token.epoch == epoch);
    let floor = (0..MAX_SHARDS).filter_map(|shard| token(shard)?.floor).max().unwrap_or(-1);
    Some((0..newest.shards).map(|shard| token(shard).map_or(-1, |token| token.offset).max(floor)).collect())
}

/// The comparison of one partition.
struct PartitionCheck<'a> {
    deployment: &'a Deployment,
    partition: &'a Partition,
    route: Arc<Route>,
    /// The offsets that are still to be compared.
    range: Range<i64>,
    epoch: u32,
    committed: Vec<i64>,
    /// A compaction keeps the last of the rows that it could delete.
    compacted_below: i64,
    /// Each with the time of its erasure.
    erased_fields: BTreeMap<String, i64>,
    /// `None` when there is no changelog.
    rows: Option<TopicRows>,
    records: RecordDecoder,
    fields: Fields,
    window: BTreeMap<i64, Offset>,
    /// A run of missing records, not yet reported: its first and last offset, and their number.
    missing: Option<(i64, i64, u64)>,
    /// The last stored row is a delete that format version 1 wrote.
    after_version_1_delete: bool,
}

#[derive(Default)]
struct Offset {
    in_source: bool,
    is_committed: bool,
    is_tombstone: bool,
    /// A tombstone that comes first here makes a row that the sink, which saw more, may not have made.
    may_follow_its_delete: bool,
    problem: Option<DecodeError>,
    expected: Vec<Row>,
    stored: Vec<Row>,
}

impl PartitionCheck<'_> {
    fn at(&self) -> &TopicPartition {
        &self.partition.at
    }

    fn push(&mut self, record: &OwnedRecord, window_bytes: usize, report: &mut Report) -> Result<()> {
        if !self.range.contains(&record.offset) {
            return Ok(());
        }
        let is_first = *self.records.decoder.state() == OrderState::default();
        let problem = self.records.push(record).err();
        let is_committed =
            record.offset <= self.committed[shard_of(record.key.as_deref(), self.committed.len())];
        // The sink got past this record, so the settings are not the sink's, or the registry is away.
        if let (Some(DecodeError::StopTable(why)), true) = (&problem, is_committed) {
            refuse!("{} offset {} cannot be decoded: {why}", self.at(), record.offset);
        }
        let is_tombstone = record.value.is_none();
        self.window.insert(
            record.offset,
            Offset {
                in_source: true,
                is_committed,
                is_tombstone,
                may_follow_its_delete: is_tombstone && is_first,
                problem,
                ..Offset::default()
            },
        );
        if self.records.decoder.bytes() >= window_bytes || self.window.len() >= WINDOW_RECORDS {
            self.compare_below(record.offset + 1, report)?;
        }
        Ok(())
    }

    fn finish(&mut self, report: &mut Report) -> Result<()> {
        self.compare_below(self.range.end, report)?;
        if self.missing.is_some() {
            self.report_missing(report.of(&self.route.spec.table, NAME));
        }
        Ok(())
    }

    fn compare_below(&mut self, end: i64, report: &mut Report) -> Result<()> {
        let offsets = std::mem::replace(&mut self.range.start, end)..end;
        let mut window = std::mem::take(&mut self.window);
        for row in self.fields.decoded(&self.records.decoder.finish()) {
            window.entry(offset_of(&row)).or_default().expected.push(row);
        }
        if let Some(rows) = &self.rows {
            let stored =
                self.deployment.block_on(rows.in_range(self.at().partition, self.epoch, &offsets))?;
            for row in self.fields.stored(&stored) {
                window.entry(offset_of(&row)).or_default().stored.push(row);
            }
        }
        // Heartbeats and the like make no row and no table.
        window.retain(|_, it| !it.expected.is_empty() || !it.stored.is_empty() || it.problem.is_some());
        window.retain(|_, it| !(it.may_follow_its_delete && it.stored.is_empty()));
        window.retain(|_, it| !self.repeats_version_1_delete(it));
        let lacks_rows = window.values().any(|it| it.stored.is_empty());
        let dead_letters = if lacks_rows { self.dead_letters(&offsets)? } else { HashSet::new() };
        for (offset, found) in window {
            self.judge(
                offset,
                found,
                dead_letters.contains(&offset),
                report.of(&self.route.spec.table, NAME),
            );
        }
        Ok(())
    }

    /// A token of version 1 does not say that its record was a delete, so a sink that resumes from it makes a row
    /// of the tombstone too. Must see the offsets in order.
    fn repeats_version_1_delete(&mut self, found: &Offset) -> bool {
        let Some(last) = found.stored.last() else { return false };
        let is_repeat = self.after_version_1_delete
            && found.is_tombstone
            && found.expected.is_empty()
            && found.stored.len() == 1
            && is_delete(last);
        self.after_version_1_delete = !is_repeat && is_delete(last) && !last.contains_key(meta::SCHEMA_ID);
        is_repeat
    }

    fn dead_letters(&self, offsets: &Range<i64>) -> Result<HashSet<i64>> {
        let (table, scope, at) =
            (self.deployment.dead_letter_table(), Scope::Table(&self.route.spec.table), self.at());
        Ok(self.deployment.block_on(table.stored_offsets(
            scope,
            &at.topic,
            at.partition,
            self.epoch,
            offsets,
        ))?)
    }

    fn judge(&mut self, offset: i64, found: Offset, is_dead_letter: bool, comparison: &mut Comparison) {
        let Offset { in_source, is_committed, is_tombstone, problem, mut expected, mut stored, .. } = found;
        if stored.iter().any(|row| row.get(meta::OP).is_some_and(|op| op == "E")) {
            return comparison.note("record(s) erased", 1);
        }
        if offset < self.compacted_below && stored.len() < expected.len() && !is_dead_letter {
            expected.retain(|row| stored.iter().any(|kept| is_delete(kept) == is_delete(row)));
            if stored.is_empty() {
                return comparison.note("record(s) compacted away", 1);
            }
        }
        let is_absent = stored.is_empty() && !is_dead_letter;
        if is_absent && is_committed && problem.is_none() {
            let (first, _, records) = self.missing.unwrap_or((offset, offset, 0));
            self.missing = Some((first, offset, records + 1));
            comparison.rows += expected.len() as u64;
            return;
        }
        self.report_missing(comparison);
        let place = format!("{} offset {offset}", self.at());
        match problem {
            _ if is_absent && !is_committed => return comparison.note("record(s) not committed yet", 1),
            _ if stored.is_empty() && is_dead_letter => return comparison.note("dead letter(s)", 1),
            Some(_) if is_absent && self.route.on_bad_record == OnBadRecord::Topic => {
                return comparison.note("bad record(s), which go to a topic", 1);
            }
            Some(why) if is_absent => {
                return comparison
                    .differ(1, || format!("{place} is missing, also from the dead letters: {why}"));
            }
            Some(why) => return comparison.differ(1, || format!("{place} has a row, but differs: {why}")),
            None => {}
        }

        // A record makes one row, or a delete and a create.
        let deletes = stored.iter().filter(|row| is_delete(row)).count();
        let has_before = stored.iter().chain(&expected).all(|row| row.contains_key(meta::BEFORE_DATA));
        let old_bits =
            stored.iter_mut().map(|row| self.fields.reorder_old_bits(row)).filter(|it| *it).count();
        let erased = self.erased_in(&stored);
        for row in stored.iter_mut().chain(&mut expected) {
            row.retain(|name, _| !erased.contains(&&**name));
            row.retain(|name, _| is_compared(name, is_tombstone, has_before && old_bits == 0));
            if old_bits > 0 {
                row.remove(meta::HASH);
            }
            // A placeholder names the columns that its field had at the time.
            row.entry(meta::UNCHANGED.into()).and_modify(|names| *names = without_later_columns(names));
        }
        expected.sort_by_key(is_delete);
        stored.sort_by_key(is_delete);
        comparison.rows += expected.len() as u64;
        let (has, makes) = (stored.len(), expected.len());
        if deletes.max(has - deletes) > 1 {
            comparison.differ(1, || format!("{place} is doubled: the changelog has {has} rows for it"));
        } else if !in_source {
            comparison.note("row(s) whose record the source no longer has", has as u64);
        } else if has != makes {
            let verdict = if has < makes { "is missing a row" } else { "has a row too many" };
            comparison.differ(1, || {
                format!("{place} {verdict}: the record makes {makes}, and the changelog has {has}")
            });
        } else if let Some((stored, expected)) =
            stored.iter().zip(&expected).find(|(stored, expected)| stored != expected)
        {
            comparison.differ(1, || {
                format!("{place} differs: {}", contrast([stored, expected], ["the changelog", "the source"]))
            });
        }
    }

    /// The fields that `erase --column` has taken from these rows, and the metadata that was made from them.
    fn erased_in(&self, stored: &[Row]) -> Vec<&str> {
        let landed_ms = stored.first().and_then(|row| row.get(meta::SNOWFLAKE_TS_MS)?.parse::<i64>().ok());
        let is_erased = |(name, ms): &(&String, &i64)| {
            landed_ms <= Some(**ms) && stored.iter().all(|row| !row.contains_key(name.as_str()))
        };
        let mut names = Vec::from_iter(self.erased_fields.iter().filter(is_erased).map(|(name, _)| &**name));
        if !names.is_empty() {
            names.extend(self.route.spec.masked.iter().map(String::as_str));
            names.extend([meta::HASH, meta::BEFORE_DATA, meta::RESCUED, meta::UNCHANGED]);
        }
        names
    }

    fn report_missing(&mut self, comparison: &mut Comparison) {
        let Some((first, last, records)) = self.missing.take() else { return };
        let absent = if self.rows.is_none() { ", and there is no changelog" } else { "" };
        comparison.differ(records, || match records {
            1 => format!("{} offset {first} is missing{absent}", self.at()),
            _ => format!("{} offsets {first} to {last} are missing ({records} records){absent}", self.at()),
        });
    }
}

/// Leaves out what depends on when the row was written, or on the settings of that time.
fn is_compared(column: &str, is_tombstone: bool, has_before: bool) -> bool {
    match column {
        meta::SNOWFLAKE_TS_MS | TOPIC | EPOCH => false,
        // These depend on the records before, or are missing from the rows of format version 1.
        meta::SCHEMA_ID | meta::ORDER_HINT | meta::SOURCE_SEQ | meta::RUN_ID => false,
        // A tombstone takes these from the records that the sink had read before it.
        meta::SOURCE_TS_MS | meta::SOURCE_POS => !is_tombstone,
        meta::BEFORE_DATA => has_before,
        _ => true,
    }
}

fn without_later_columns(names: &str) -> String {
    let all: Vec<String> = serde_json::from_str(names).unwrap_or_else(|_| vec![names.into()]);
    let is_later = |name: &str| {
        name.rsplit_once("__")
            .is_some_and(|(stem, place)| place.parse::<u32>().is_ok() && all.iter().any(|it| it == stem))
    };
    all.iter().map(String::as_str).filter(|name| !is_later(name)).collect::<Vec<_>>().join(", ")
}
