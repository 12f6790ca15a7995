//! Snowflake as the sink must expect it: it commits late, fences on open, and drops what it does not know.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use snowsink_decode::{Column, Shape, meta};
use snowsink_snowflake::{ChannelStatus, Opened, Remedy};
use snowsink_tables::queries::changelog::RejectedRow;

use super::log::{Fate, Log};
use crate::channel_writer::Request;
use crate::fault::Fault;
use crate::resume::{LastRow, LastRowLookup};

/// A partition and an offset.
pub type Place = (usize, i64);

pub struct Row {
    place: Place,
    is_dead_letter: bool,
    hash: Option<i128>,
    source_ts_ms: Option<i64>,
    lost_column: Option<String>,
}

struct Accepted {
    token: String,
    rows: Vec<Row>,
    commits_at: Duration,
}

#[derive(Default)]
struct Channel {
    continuation: u64,
    columns: Vec<String>,
    uncommitted: VecDeque<Accepted>,
    status: ChannelStatus,
}

#[derive(Default)]
pub struct Account {
    pub columns: Option<Vec<Column>>,
    rows: BTreeMap<Place, Row>,
    /// Rows that it will not cast, and those of them that it has dropped.
    pub unacceptable: BTreeSet<Place>,
    rejected: BTreeSet<Place>,
    pub dead_letters: BTreeSet<Place>,
    pub is_in_doubt: bool,
    /// The channel and the place of each rejected row.
    error_table: Vec<(String, Place)>,
    /// Channels whose names end like this commit nothing.
    pub stalled: Option<&'static str>,
    channels: BTreeMap<String, Channel>,
    continuations: u64,
}

impl Account {
    pub fn ensure(&mut self, shape: &Shape) -> Vec<Column> {
        let columns = self.columns.get_or_insert_default();
        let is_new = |new: &&Column| columns.iter().all(|old| old.name != new.name);
        let new: Vec<_> = shape.columns.iter().filter(is_new).cloned().collect();
        columns.extend(new);
        columns.clone()
    }

    pub fn open(&mut self, name: &str, fail_on_uncommitted_rows: bool) -> Result<Opened, Fault> {
        let channel = self.channels.entry(name.into()).or_default();
        if fail_on_uncommitted_rows && !channel.uncommitted.is_empty() {
            return Err(Fault::new(Remedy::RetryOpen, "the channel has uncommitted rows"));
        }
        self.continuations += 1;
        channel.uncommitted.clear();
        channel.continuation = self.continuations;
        channel.status.code.clear();
        channel.columns = self.columns.iter().flatten().map(|column| column.name.clone()).collect();
        Ok(Opened { continuation: channel.continuation.to_string(), status: channel.status.clone() })
    }

    pub fn append(&mut self, name: &str, request: &Request, commits_at: Duration) -> Result<String, Fault> {
        let channel = self.channels.get_mut(name).ok_or(Fault::new(Remedy::Reopen, "404"))?;
        if request.continuation != channel.continuation.to_string() {
            return Err(Fault::new(Remedy::Fenced, "stale continuation token"));
        }
        self.continuations += 1;
        channel.continuation = self.continuations;
        // An invalid channel answers 200 too.
        if channel.status.remedy().is_none() {
            let ndjson =
                zstd::bulk::decompress(&request.body.bytes, request.body.uncompressed_len).expect("zstd");
            let lines = str::from_utf8(&ndjson).expect("UTF-8").lines();
            let rows = lines.map(|line| row(line, &channel.columns)).collect();
            channel.uncommitted.push_back(Accepted {
                token: request.end_token.to_string(),
                rows,
                commits_at,
            });
        }
        Ok(channel.continuation.to_string())
    }

    /// With `is_hasty` it passes off the last accepted request as committed.
    pub fn status(&self, name: &str, is_hasty: bool) -> Option<ChannelStatus> {
        let Channel { status, uncommitted, .. } = self.channels.get(name)?;
        let accepted = uncommitted.back().filter(|_| is_hasty).map(|it| it.token.clone());
        Some(ChannelStatus { committed_token: accepted.or(status.committed_token.clone()), ..status.clone() })
    }

    pub fn invalidate_a_channel(&mut self) {
        if let Some(channel) = fastrand::choice(self.channels.values_mut()) {
            channel.uncommitted.clear();
            channel.status.code = "ERR_CHANNEL_MUST_BE_REOPENED".into();
        }
    }

    /// As after 30 idle days.
    pub fn lose_channels(&mut self) {
        self.channels.retain(|name, _| name.ends_with("_DEAD"));
    }

    pub fn last_row(&self, partition: usize) -> LastRowLookup {
        let last = self.rows.range((partition, 0)..(partition + 1, 0)).next_back();
        last.map_or(LastRowLookup::NoRows, |((_, offset), row)| {
            LastRowLookup::Row(LastRow {
                is_erased: false,
                epoch: 0,
                offset: *offset,
                hash: row.hash,
                source_ts_ms: row.source_ts_ms,
            })
        })
    }

    pub fn row_count(&self) -> u64 {
        self.rows.len() as u64
    }

    pub fn rejected_rows(&self, channel: &str, offsets: Range<i64>) -> Vec<RejectedRow> {
        let rows =
            self.error_table.iter().filter(|(name, (_, offset))| name == channel && offsets.contains(offset));
        rows.map(|(_, (_, offset))| RejectedRow { offset: *offset, reason: "it does not cast".into() })
            .collect()
    }

    /// Commits what is due, in the order of time. Gives the first promise that a row breaks as it lands.
    pub fn commit(&mut self, now: Duration, logs: &[Log]) -> Option<String> {
        loop {
            let is_stalled = |name: &str| self.stalled.is_some_and(|end| name.ends_with(end));
            let channels = self.channels.iter_mut().filter(|(name, _)| !is_stalled(name));
            let next = channels.filter_map(|(name, it)| Some((it.uncommitted.front()?.commits_at, name, it)));
            let (_, name, channel) = next.filter(|(at, ..)| *at <= now).min_by_key(|(at, ..)| *at)?;
            let Accepted { token, rows, .. } = channel.uncommitted.pop_front()?;
            let is_rejected = |row: &&Row| !row.is_dead_letter && self.unacceptable.contains(&row.place);
            let rejected = rows.iter().filter(is_rejected).count();
            self.error_table.extend(rows.iter().filter(is_rejected).map(|row| (name.clone(), row.place)));
            channel.status.committed_token = Some(token);
            channel.status.rows_error_count += rejected as u64;
            channel.status.rows_inserted += (rows.len() - rejected) as u64;
            for row in rows {
                let (partition, offset) = row.place;
                if let Some(problem) = self.land(row, &logs[partition]) {
                    return Some(format!("partition {partition} offset {offset} {problem}"));
                }
            }
        }
    }

    fn land(&mut self, row: Row, log: &Log) -> Option<String> {
        let place @ (partition, offset) = row.place;
        let fate =
            if row.is_dead_letter && !self.rejected.contains(&place) { Fate::DeadLetter } else { Fate::Row };
        let Some(entry) = log.entry(offset).filter(|entry| entry.fate == fate) else {
            return Some(format!("must not be a {fate:?}"));
        };
        // A rejected row is sent again if its token is lost.
        if self.has(place) && (row.is_dead_letter || !self.rejected.contains(&place)) {
            return Some("is stored twice".into());
        }
        if row.is_dead_letter {
            self.dead_letters.insert(place);
            return (!self.is_in_doubt).then(|| "is a dead letter, and the table is not in doubt".into());
        }
        if let Some(column) = row.lost_column {
            return Some(format!("lost its column {column}"));
        }
        let has_passed = |place| self.has(place) || self.rejected.contains(&place);
        // A record without a key is ordered against all others.
        let mut earlier = log.below(offset).filter(|other| match other.fate {
            Fate::Row => other.key == entry.key || other.key.is_none() || entry.key.is_none(),
            Fate::DeadLetter => true,
            Fate::Nothing => false,
        });
        if let Some(other) = earlier.find(|other| !has_passed((partition, other.offset))) {
            return Some(format!("landed while offset {} is not safe", other.offset));
        }
        if self.unacceptable.contains(&place) {
            self.rejected.insert(place);
        } else {
            self.rows.insert(place, row);
        }
        None
    }

    pub fn has(&self, place: Place) -> bool {
        self.rows.contains_key(&place) || self.dead_letters.contains(&place)
    }
}

fn row(line: &str, columns: &[String]) -> Row {
    let fields: BTreeMap<&str, &serde_json::value::RawValue> =
        serde_json::from_str(line).expect("a JSON object");
    let number =
        |name| fields.get(name).map(|it| it.get().trim_matches('"').parse::<i128>().expect("a number"));
    let unknown =
        fields.keys().find(|name| !meta::is_reserved(name) && !columns.iter().any(|it| it == *name));
    Row {
        place: (
            number(meta::PARTITION).expect("a partition") as usize,
            number(meta::OFFSET).expect("an offset") as i64,
        ),
        is_dead_letter: fields.contains_key("REASON"),
        hash: number(meta::HASH),
        source_ts_ms: number(meta::SOURCE_TS_MS).map(|ms| ms as i64),
        lost_column: unknown.map(|name| name.to_string()),
    }
}
