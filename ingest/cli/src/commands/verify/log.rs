//! Kafka or a dump against the changelog. Records are decoded as the sink would decode them, a window of
//! offsets at a time, and each window's rows are read back from Snowflake.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Error, Result};
use snowsink_decode::meta::{self, EPOCH, OFFSET, PARTITION, TOPIC};
use snowsink_decode::{Column, DecodeError, Decoder, OrderState, Origin};
use snowsink_engine::channel_name::ChannelRole;
use snowsink_engine::settings::{OnBadRecord, Route};
use snowsink_engine::source::TopicPartition;
use snowsink_engine::token::{MAX_SHARDS, Token};
use snowsink_engine::worker::shard_of;
use snowsink_snowflake::quote::literal;

use super::Snowflake;
use super::report::{Comparison, Report};
use super::values::{Fields, Row, contrast};
use crate::position::{Position, is_of_topic};
use crate::source::{OwnedRecord, Partition, Source, Topic};
use crate::usage;

const NAME: &str = "source = changelog";
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_RECORDS: usize = 50_000;
/// A dump's partitions are read together, and share this.
const ALL_WINDOWS_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
#[group(id = "range")]
pub struct Range {
    /// Only this partition of each topic. May be repeated.
    #[arg(long = "partition", value_name = "N")]
    partitions: Vec<i32>,
    /// Begin each partition here, and not at its earliest record.
    #[arg(long, value_name = "OFFSET")]
    first_offset: Option<i64>,
    /// End each partition here, and not at its latest record.
    #[arg(long, value_name = "OFFSET")]
    last_offset: Option<i64>,
}

impl Range {
    pub fn validate(&self) -> Result<()> {
        match self.first_offset.zip(self.last_offset) {
            Some((first, last)) if first > last => Err(usage("`--first-offset` is above `--last-offset`")),
            _ => Ok(()),
        }
    }

    pub fn is_limited(&self) -> bool {
        !self.partitions.is_empty() || self.first_offset.or(self.last_offset).is_some()
    }

    fn of(&self, partition: &Partition) -> std::ops::Range<i64> {
        let is_wanted = self.partitions.is_empty() || self.partitions.contains(&partition.at.partition);
        let end = self.last_offset.map_or(partition.end, |last| last.saturating_add(1).min(partition.end));
        self.first_offset.unwrap_or(0).max(partition.earliest)..if is_wanted { end } else { 0 }
    }
}

pub fn compare(
    snowflake: &Snowflake<'_>,
    source: &Source,
    topics: &[Topic],
    range: &Range,
    complete: bool,
    report: &mut Report,
) -> Result<()> {
    let mut lanes = BTreeMap::new();
    for topic in topics {
        lanes.extend(
            lanes_of(snowflake, topic, range, complete)?.into_iter().map(|lane| (lane.at().clone(), lane)),
        );
    }
    match source {
        Source::Dump(dump) => {
            let (mut reader, window) =
                (dump.read().map_err(Error::msg)?, ALL_WINDOWS_BYTES / lanes.len().max(1));
            while let Some(record) = reader.next_record().map_err(Error::msg)? {
                if let Some(lane) = lanes.get_mut(&record.at) {
                    lane.push(&record, window.min(WINDOW_BYTES), report)?;
                }
            }
            lanes.values_mut().try_for_each(|lane| lane.finish(report))
        }
        Source::Kafka(..) => lanes.into_values().try_for_each(|mut lane| {
            let mut outcome = Ok(());
            source.scan_while(lane.partition, lane.range.clone(), |record| {
                outcome = lane.push(&record, WINDOW_BYTES, report);
                outcome.is_ok()
            })?;
            outcome.and_then(|()| lane.finish(report))
        }),
    }
}

/// The tokens are read before any row, so every row that they cover must be there.
fn lanes_of<'a>(
    snowflake: &'a Snowflake<'a>,
    topic: &'a Topic,
    range: &Range,
    complete: bool,
) -> Result<Vec<Lane<'a>>> {
    let Snowflake { target, runtime } = snowflake;
    let route = target.settings.router.route(&topic.name);
    let spec = &route.spec;
    let asked: Vec<_> =
        topic.partitions.iter().map(|partition| (&partition.at, partition.group.as_ref())).collect();
    let positions = runtime.block_on(Position::of(target, spec, &asked))?;
    let columns = runtime.block_on(target.ddl.observe(spec))?;
    let of_topic = is_of_topic(&topic.name, runtime.block_on(target.ddl.first_topic(spec))?.as_deref());

    let is_current = |token: &Token| {
        !token.identity.is_same_source(&topic.identity) || token.identity.is_same_log(&topic.identity)
    };
    let marks = positions.iter().filter_map(|position| Some(position.group.as_ref()?.token.clone()));
    let (current, outdated): (Vec<_>, Vec<_>) =
        positions.iter().filter_map(Position::newest).chain(marks).partition(is_current);
    let told =
        current.iter().map(|token| token.epoch).max().or(outdated.iter().map(|token| token.epoch + 1).max());
    let highest = |column: &str, condition: &str| -> Result<Option<i64>> {
        let query = format!("SELECT MAX({column}) AS N FROM {} WHERE {condition}", spec.changelog());
        let rows = columns.as_ref().map(|_| snowflake.query(&query)).transpose()?.unwrap_or_default();
        Ok(rows.iter().next().and_then(|row| row.get("N")?.parse().ok()))
    };
    let epoch = match told {
        Some(epoch) => epoch,
        None => highest(EPOCH, &of_topic)?.unwrap_or(0).try_into()?,
    };

    let mut lanes = Vec::new();
    for (partition, position) in
        topic.partitions.iter().zip(&positions).filter(|(it, _)| !range.of(it).is_empty())
    {
        let rows = format!(
            "{PARTITION} = {} AND COALESCE({EPOCH}, 0) = {epoch} AND {of_topic} AND {}",
            partition.at.partition,
            meta::IS_STREAMED
        );
        let committed = match committed_by_stripe(position, epoch) {
            _ if complete || columns.is_none() => vec![i64::MAX],
            Some(committed) => committed,
            None => vec![highest(OFFSET, &rows)?.unwrap_or(-1)],
        };
        let mark =
            position.group.as_ref().filter(|mark| mark.token.epoch == epoch && is_current(&mark.token));
        let passed = mark.map_or(-1, |mark| mark.next - 1);
        let known: &[Column] = columns.as_deref().unwrap_or_default();
        let origin = Origin {
            topic: topic.name.clone(),
            partition: partition.at.partition,
            epoch,
            shared_table: spec.shared,
            ..Origin::default()
        };
        lanes.push(Lane {
            snowflake,
            partition,
            range: range.of(partition),
            epoch,
            committed: committed.into_iter().map(|offset| offset.max(passed)).collect(),
            rows: columns.is_some().then_some(rows),
            decoder: Decoder::new(route.decode.clone(), origin, known, target.settings.registry.schemas()),
            fields: Fields::new(known, &route.decode),
            route: route.clone(),
            window: BTreeMap::new(),
            missing: None,
        });
    }
    Ok(lanes)
}

/// For each shard, the offset up to which it has all its rows.
fn committed_by_stripe(position: &Position, epoch: u32) -> Option<Vec<i64>> {
    let newest = position.newest().filter(|token| token.epoch == epoch)?;
    let token = |shard| position.token(ChannelRole::Shard(shard)).filter(|token| token.epoch == epoch);
    let floor = (0..MAX_SHARDS).filter_map(|shard| token(shard)?.floor).max().unwrap_or(-1);
    Some((0..newest.shards).map(|shard| token(shard).map_or(-1, |token| token.offset).max(floor)).collect())
}

struct Lane<'a> {
    snowflake: &'a Snowflake<'a>,
    partition: &'a Partition,
    route: Arc<Route>,
    /// The offsets that are still to be compared.
    range: std::ops::Range<i64>,
    epoch: u32,
    committed: Vec<i64>,
    /// The condition for this lane's rows. `None` when there is no changelog.
    rows: Option<String>,
    decoder: Decoder,
    fields: Fields,
    window: BTreeMap<i64, Offset>,
    /// A run of missing records, not yet reported: its first and last offset, and their number.
    missing: Option<(i64, i64, u64)>,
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

fn offset_of(row: &Row) -> i64 {
    row.get(OFFSET).and_then(|text| text.parse().ok()).unwrap_or(-1)
}

impl Lane<'_> {
    fn at(&self) -> &TopicPartition {
        &self.partition.at
    }

    fn push(&mut self, record: &OwnedRecord, window_bytes: usize, report: &mut Report) -> Result<()> {
        if !self.range.contains(&record.offset) {
            return Ok(());
        }
        let Snowflake { target, runtime } = self.snowflake;
        let is_first = *self.decoder.state() == OrderState::default();
        let problem =
            target.settings.registry.push(runtime.handle(), &mut self.decoder, &record.as_record()).err();
        let is_committed =
            record.offset <= self.committed[shard_of(record.key.as_deref(), self.committed.len())];
        // The sink got past this record, so the settings are not the sink's, or the registry is away.
        if let (Some(DecodeError::StopTable(why)), true) = (&problem, is_committed) {
            anyhow::bail!("{} offset {} cannot be decoded: {why}", self.at(), record.offset);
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
        if self.decoder.bytes() >= window_bytes || self.window.len() >= WINDOW_RECORDS {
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
        let offsets =
            format!("{OFFSET} >= {} AND {OFFSET} < {end}", std::mem::replace(&mut self.range.start, end));
        let mut window = std::mem::take(&mut self.window);
        for row in self.fields.decoded(&self.decoder.finish()) {
            window.entry(offset_of(&row)).or_default().expected.push(row);
        }
        if let Some(rows) = &self.rows {
            let query = format!("SELECT * FROM {} WHERE {rows} AND {offsets}", self.route.spec.changelog());
            for row in self.fields.stored(&self.snowflake.query(&query)?) {
                window.entry(offset_of(&row)).or_default().stored.push(row);
            }
        }
        // Heartbeats and the like make no row and no table.
        window.retain(|_, it| !it.expected.is_empty() || !it.stored.is_empty() || it.problem.is_some());
        window.retain(|_, it| !(it.may_follow_its_delete && it.stored.is_empty()));
        // A tombstone that came first after a token of version 1 repeats its delete.
        window.retain(|_, it| !(it.is_tombstone && it.expected.is_empty() && it.stored.len() == 1));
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

    fn dead_letters(&self, offsets: &str) -> Result<HashSet<i64>> {
        let (settings, at) = (&self.snowflake.target.settings, self.at());
        let query = format!(
            "SELECT {OFFSET} FROM {} WHERE TABLE_NAME = {} AND {TOPIC} = {} AND {PARTITION} = {} AND {EPOCH} = {} AND {offsets}",
            settings.dead_letter_table,
            literal(&self.route.spec.table.to_string()),
            literal(&at.topic),
            at.partition,
            self.epoch,
        );
        match self.snowflake.query(&query) {
            Err(error) if error.is_missing() => Ok(HashSet::new()),
            rows => Ok(rows?.iter().filter_map(|row| row.get(OFFSET)?.parse().ok()).collect()),
        }
    }

    fn judge(&mut self, offset: i64, found: Offset, is_dead_letter: bool, comparison: &mut Comparison) {
        let Offset { in_source, is_committed, is_tombstone, problem, mut expected, mut stored, .. } = found;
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
        let is_delete = |row: &Row| row.get(meta::DELETED).is_some_and(|truth| truth == "true");
        let deletes = stored.iter().filter(|row| is_delete(row)).count();
        let has_before = stored.iter().chain(&expected).all(|row| row.contains_key(meta::BEFORE_DATA));
        let old_bits =
            stored.iter_mut().map(|row| self.fields.reorder_old_bits(row)).filter(|it| *it).count();
        for row in stored.iter_mut().chain(&mut expected) {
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
