//! Snowflake as the lanes must expect it: it commits late, fences on open, and drops what it does not know.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use snowsink_decode::{Column, Shape, meta};
use snowsink_engine::partition::{Fault, LastRow, LastRowLookup, Request};
use snowsink_snowflake::{ChannelStatus, Opened, Remedy};

use crate::topic::{Fate, Topic};

pub struct Row {
    pub offset: i64,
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
    /// The last request taken: its continuation token and its id.
    last_request: Option<(String, u128)>,
    columns: Vec<String>,
    uncommitted: VecDeque<Accepted>,
    token: Option<String>,
    rejected: u64,
    invalid: bool,
}

#[derive(Default)]
pub struct Snowflake {
    pub columns: Option<Vec<Column>>,
    /// In the order of their commits.
    pub rows: Vec<Row>,
    /// Offsets whose rows it will not cast, and those of them that it has dropped.
    pub unacceptable: BTreeSet<i64>,
    pub rejected: BTreeSet<i64>,
    pub dead_letters: BTreeSet<i64>,
    /// Which of the two possible answers a resent request gets.
    pub accepts_resends: bool,
    channels: BTreeMap<usize, Channel>,
    continuations: u64,
}

impl Snowflake {
    pub fn ensure(&mut self, shape: &Shape) -> Vec<Column> {
        let columns = self.columns.get_or_insert_default();
        let new: Vec<_> = shape
            .columns
            .iter()
            .filter(|new| columns.iter().all(|old| old.name != new.name))
            .cloned()
            .collect();
        columns.extend(new);
        columns.clone()
    }

    pub fn open(&mut self, shard: usize) -> Opened {
        self.continuations += 1;
        let channel = self.channels.entry(shard).or_default();
        channel.uncommitted.clear();
        (channel.continuation, channel.last_request, channel.invalid) = (self.continuations, None, false);
        channel.columns = self.columns.iter().flatten().map(|column| column.name.clone()).collect();
        Opened { continuation: channel.continuation.to_string(), status: channel.status() }
    }

    pub fn append(&mut self, request: &Request, commits_at: Duration) -> Result<String, Fault> {
        let channel = self.channels.get_mut(&request.shard).ok_or(Fault::new(Remedy::Reopen, "404"))?;
        let this = Some((request.continuation.clone(), request.id));
        if channel.last_request == this && self.accepts_resends {
            return Ok(channel.continuation.to_string());
        }
        if request.continuation != channel.continuation.to_string() {
            return Err(Fault::new(Remedy::Fenced, "stale continuation token"));
        }
        self.continuations += 1;
        (channel.continuation, channel.last_request) = (self.continuations, this);
        // An invalid channel answers 200 too.
        if !channel.invalid {
            let ndjson = zstd::bulk::decompress(&request.body, request.uncompressed_len).expect("zstd");
            let rows = str::from_utf8(&ndjson)
                .expect("UTF-8")
                .lines()
                .map(|line| row(line, &channel.columns))
                .collect();
            channel.uncommitted.push_back(Accepted {
                token: request.end_token.to_string(),
                rows,
                commits_at,
            });
        }
        Ok(channel.continuation.to_string())
    }

    pub fn status(&self, shard: usize) -> Option<ChannelStatus> {
        self.channels.get(&shard).map(Channel::status)
    }

    pub fn invalidate(&mut self, shard: usize) {
        if let Some(channel) = self.channels.get_mut(&shard) {
            channel.uncommitted.clear();
            channel.invalid = true;
        }
    }

    /// As after 30 idle days.
    pub fn lose_channels(&mut self) {
        self.channels.clear();
    }

    pub fn witness(&self) -> LastRowLookup {
        let last = self.rows.iter().max_by_key(|row| row.offset);
        let last = last.map(|row| LastRow {
            epoch: 0,
            offset: row.offset,
            hash: row.hash,
            source_ts_ms: row.source_ts_ms,
        });
        last.map_or(LastRowLookup::NoRows, LastRowLookup::LastRow)
    }

    /// Commits what is due, and checks each row as it lands.
    pub fn commit(&mut self, now: Duration, topic: &Topic) -> Result<(), String> {
        let mut landed = Vec::new();
        for channel in self.channels.values_mut() {
            while let Some(accepted) = channel.uncommitted.pop_front_if(|accepted| accepted.commits_at <= now)
            {
                channel.token = Some(accepted.token);
                channel.rejected +=
                    accepted.rows.iter().filter(|row| self.unacceptable.contains(&row.offset)).count() as u64;
                landed.extend(accepted.rows);
            }
        }
        for row in landed {
            let offset = row.offset;
            let entry = topic
                .entry(offset)
                .filter(|entry| entry.fate == Fate::Row)
                .ok_or(format!("offset {offset} makes no row"))?;
            if self.has(offset) {
                return Err(format!("offset {offset} is stored twice"));
            }
            if let Some(column) = row.lost_column {
                return Err(format!("offset {offset} lost its column {column}"));
            }
            // A record without a key is ordered against all others.
            let mut earlier = topic.below(offset).filter(|other| match other.fate {
                Fate::Row => other.key == entry.key || other.key.is_none() || entry.key.is_none(),
                Fate::DeadLetter => true,
                Fate::Nothing => false,
            });
            if let Some(other) = earlier.find(|other| !self.has(other.offset)) {
                return Err(format!("offset {offset} landed while offset {} is not safe", other.offset));
            }
            if self.unacceptable.contains(&offset) {
                self.rejected.insert(offset);
            } else {
                self.rows.push(row);
            }
        }
        Ok(())
    }

    pub fn has(&self, offset: i64) -> bool {
        self.rows.iter().any(|row| row.offset == offset)
            || self.rejected.contains(&offset)
            || self.dead_letters.contains(&offset)
    }
}

impl Channel {
    fn status(&self) -> ChannelStatus {
        ChannelStatus {
            code: if self.invalid { "ERR_CHANNEL_MUST_BE_REOPENED" } else { "SUCCESS" }.into(),
            committed_token: self.token.clone(),
            rows_error_count: self.rejected,
            ..ChannelStatus::default()
        }
    }
}

fn row(line: &str, columns: &[String]) -> Row {
    let fields: BTreeMap<&str, &serde_json::value::RawValue> =
        serde_json::from_str(line).expect("a JSON object");
    let number =
        |name| fields.get(name).map(|value| value.get().trim_matches('"').parse::<i128>().expect("a number"));
    let unknown =
        fields.keys().find(|name| !meta::is_reserved(name) && !columns.iter().any(|column| column == *name));
    Row {
        offset: number(meta::OFFSET).expect("an offset") as i64,
        hash: number(meta::HASH),
        source_ts_ms: number(meta::SOURCE_TS_MS).map(|ms| ms as i64),
        lost_column: unknown.map(|name| name.to_string()),
    }
}
