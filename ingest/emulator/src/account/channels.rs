//! Streaming channels: opening, appending, fencing and late commits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::Account;
use super::catalog::{Kind, Name, Object, Pipe, Properties, Space};
use super::clock::DAY_MS;
use super::payload::Payload;
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};

const BYTES_PER_SECOND: f64 = 20_000_000.0;
const MAX_CHANNELS_PER_PIPE: usize = 2000;
const IDLE_LIMIT_MS: i64 = 30 * DAY_MS;
pub(crate) const MUST_REOPEN: &str = "ERR_CHANNEL_MUST_BE_REOPENED";

/// An error of the streaming API.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: impl ToString) -> Self {
        Refusal { status, code: code.into(), message: message.to_string() }
    }
}

impl From<SqlError> for Refusal {
    fn from(error: SqlError) -> Self {
        Refusal::new(500, "ERR_GENERAL_EXCEPTION_RETRY_REQUEST", error)
    }
}

/// What is stored of a channel, in the same transaction as its rows.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Durable {
    pub name: String,
    pub pipe: Name,
    pub pipe_id: i64,
    pub table_id: i64,
    pub created_ms: i64,
    pub used_ms: i64,
    /// Changes at each open, which fences the earlier writer.
    pub client_sequencer: i64,
    pub row_sequencer: u64,
    pub token: Option<String>,
    pub rows_inserted: u64,
    pub rows_error_count: u64,
    pub last_error: Option<RowError>,
}

impl Durable {
    pub fn belongs_to(&self, pipe_or_table: i64) -> bool {
        self.pipe_id == pipe_or_table || self.table_id == pipe_or_table
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct RowError {
    pub message: String,
    pub token: Option<String>,
    pub at_ms: i64,
}

pub(crate) struct Channel {
    pub durable: Durable,
    /// The status code that says why it must be opened again.
    pub invalid: Option<String>,
    /// The role that opened it, and the names of the columns that it saw then.
    pub(super) role: String,
    pub(super) columns: Vec<String>,
    accepted: u64,
    last_digest: Option<u32>,
    pending: VecDeque<Append>,
    /// Bytes it may send at once, as of an instant.
    allowance: (f64, Instant),
}

pub(crate) struct Append {
    pub payload: Payload,
    pub start_token: Option<String>,
    pub end_token: Option<String>,
    /// When it arrived, and then when it is due.
    pub at: Instant,
}

#[derive(Default, Deserialize)]
pub(crate) struct OpenRequest {
    offset_token: Option<String>,
    #[serde(default)]
    fail_on_uncommitted_rows: bool,
}

type Key = (i64, String);

#[derive(Default)]
pub(crate) struct Channels {
    all: BTreeMap<Key, Channel>,
    /// When to look at a channel's pending appends.
    due: std::collections::BTreeSet<(Instant, Key)>,
}

impl Channel {
    fn new(durable: Durable, invalid: Option<String>) -> Self {
        Channel {
            durable,
            invalid,
            role: String::new(),
            columns: Vec::new(),
            accepted: 0,
            last_digest: None,
            pending: VecDeque::new(),
            allowance: (BYTES_PER_SECOND, Instant::now()),
        }
    }

    pub fn continuation(&self) -> String {
        format!("{}_{}", self.durable.client_sequencer, self.accepted)
    }

    pub fn uncommitted_rows(&self) -> u64 {
        self.pending.iter().map(|append| append.payload.rows).sum()
    }

    /// Its uncommitted rows are lost.
    pub fn invalidate(&mut self, code: &str) {
        self.invalid = Some(code.to_owned());
        self.pending.clear();
    }

    /// A request over a whole second's worth passes when the allowance is full, and leaves a debt.
    fn spend(&mut self, bytes: f64, now: Instant) -> bool {
        let (left, since) = self.allowance;
        let left = (left + now.duration_since(since).as_secs_f64() * BYTES_PER_SECOND).min(BYTES_PER_SECOND);
        let allowed = left >= bytes.min(BYTES_PER_SECOND);
        self.allowance = (if allowed { left - bytes } else { left }, now);
        allowed
    }

    fn refuse_if_uncommitted(&self, request: &OpenRequest) -> Result<(), Refusal> {
        if request.fail_on_uncommitted_rows && !self.pending.is_empty() {
            return Err(Refusal::new(
                409,
                "ERR_CHANNEL_HAS_UNCOMMITTED_DATA",
                "The channel has uncommitted rows.",
            ));
        }
        Ok(())
    }
}

impl Channels {
    /// A restart lost whatever was uncommitted, and writers learn of it from the status.
    pub fn load(db: &Connection) -> Result<Channels> {
        let mut channels = Channels::default();
        for json in db.prepare("SELECT json FROM channels")?.query_map([], |row| row.get::<_, String>(0))? {
            let durable: Durable = serde_json::from_str(&json?)?;
            let key = (durable.pipe_id, durable.name.clone());
            channels.all.insert(key, Channel::new(durable, Some(MUST_REOPEN.into())));
        }
        Ok(channels)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.all.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Channel> {
        self.all.values_mut()
    }

    /// Deletes channels with their tokens, and returns how many.
    pub fn destroy(&mut self, db: &Connection, doomed: impl Fn(&Durable) -> bool) -> Result<usize> {
        let keys: Vec<Key> = self.all.iter().filter(|c| doomed(&c.1.durable)).map(|c| c.0.clone()).collect();
        for key in &keys {
            db.execute("DELETE FROM channels WHERE pipe = ? AND name = ?", params![key.0, key.1])?;
            self.all.remove(key);
        }
        Ok(keys.len())
    }

    pub fn destroy_all_of(&mut self, db: &Connection, pipe_or_table: i64) -> Result<usize> {
        self.destroy(db, |channel| channel.belongs_to(pipe_or_table))
    }
}

impl Account {
    /// The pipe and its table, if the role may stream through them. A default pipe appears on first use.
    pub fn streaming_target(
        &mut self,
        role: &str,
        name: &Name,
    ) -> Result<(Arc<Object>, Arc<Object>), Refusal> {
        let no_pipe = || {
            Refusal::new(404, "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED", SqlError::missing("Pipe", name))
        };
        let no_table = |table: &Name| {
            Refusal::new(404, "ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED", SqlError::missing("Table", table))
        };
        self.container(role, name).map_err(|_| no_pipe())?;
        let pipe = match self.catalog.get(Space::Pipe, name) {
            Some(pipe) => pipe,
            None => {
                let table = name.parent().child(name.last().strip_suffix("-STREAMING").ok_or_else(no_pipe)?);
                let found = self.find(role, Space::Relation, &table).and_then(|table| table.as_source());
                let pipe = Pipe {
                    definition: None,
                    target: found.map_err(|_| no_table(&table))?,
                    case_sensitive: false,
                };
                let pipe = self.new_object(name.clone(), "", Properties::new(), Kind::Pipe(pipe));
                self.atomically(|account| account.put(pipe))?
            }
        };
        let Kind::Pipe(Pipe { definition, target, .. }) = &pipe.kind else { return Err(no_pipe()) };
        if definition.is_some() && !self.can(role, "OPERATE", &pipe) {
            return Err(no_pipe());
        }
        // A pipe follows its table's name, though its channels end with the table.
        let table = self.catalog.get(Space::Relation, &target.name);
        let table = table.filter(|table| table.noun() == "TABLE" && self.can(role, "INSERT", table));
        let table = table.ok_or_else(|| no_table(&target.name))?;
        Ok((pipe, table))
    }

    pub fn open_channel(
        &mut self,
        role: &str,
        pipe: &Name,
        name: &str,
        request: OpenRequest,
    ) -> Result<&Channel, Refusal> {
        let (pipe, table) = self.streaming_target(role, pipe)?;
        let (key, now) = ((pipe.id, name.to_uppercase()), self.clock.now_ms());
        let mut durable = match self.channels.all.get(&key) {
            Some(channel) if self.has(Quirk::OpenIgnoresUncommitted) => channel.durable.clone(),
            Some(channel) => channel.refuse_if_uncommitted(&request).map(|()| channel.durable.clone())?,
            None => {
                let siblings =
                    self.channels.all.range((pipe.id, String::new())..(pipe.id + 1, String::new()));
                if siblings.count() >= MAX_CHANNELS_PER_PIPE {
                    return Err(Refusal::new(
                        400,
                        "ERR_CHANNEL_LIMIT_EXCEEDED",
                        "A pipe can have 2000 channels.",
                    ));
                }
                let (name, pipe_id, table_id) = (key.1.clone(), pipe.id, table.id);
                Durable {
                    name,
                    pipe: pipe.name.clone(),
                    pipe_id,
                    table_id,
                    created_ms: now,
                    ..Durable::default()
                }
            }
        };
        durable.client_sequencer = self.clock.stamp();
        durable.row_sequencer = 0;
        durable.used_ms = now;
        durable.token = request.offset_token.or(durable.token);
        self.atomically(|account| account.store_channel(&durable))?;

        let known = match &pipe.kind {
            Kind::Pipe(pipe) if pipe.definition.is_some() && self.has(Quirk::PipeIgnoresNewColumns) => {
                pipe.target.columns
            }
            _ => usize::MAX,
        };
        let columns = table.table()?.columns.iter().take(known).map(|column| column.name.clone()).collect();
        let channel = Channel { role: role.into(), columns, ..Channel::new(durable, None) };
        Ok(self.channels.all.entry(key).insert_entry(channel).into_mut())
    }

    /// Returns the next continuation token. The rows are not committed yet.
    pub fn append(
        &mut self,
        role: &str,
        pipe: &Name,
        name: &str,
        continuation: &str,
        mut append: Append,
    ) -> Result<String, Refusal> {
        let key = (self.streaming_target(role, pipe)?.0.id, name.to_uppercase());
        let resend_refused = self.has(Quirk::ResendRefused);
        let Some(channel) = self.channels.all.get_mut(&key) else {
            let message = SqlError::missing("Channel", name);
            return Err(Refusal::new(404, "ERR_CHANNEL_DOES_NOT_EXIST_OR_IS_NOT_AUTHORIZED", message));
        };
        let parts = continuation
            .split_once('_')
            .and_then(|(a, b)| Some((a.parse::<i64>().ok()?, b.parse::<u64>().ok()?)));
        let Some((client, row)) = parts else {
            return Err(Refusal::new(
                400,
                "INVALID_CONTINUATION_TOKEN",
                "The continuation token is missing or malformed.",
            ));
        };
        let stale = |message| Refusal::new(400, "STALE_CONTINUATION_TOKEN_SEQUENCER", message);
        if client != channel.durable.client_sequencer {
            return Err(stale("The channel has been opened again since this continuation token was issued."));
        }
        if let Some(code) = &channel.invalid {
            return Err(Refusal::new(409, code, "The channel is invalid and must be opened again."));
        }
        if row > channel.accepted {
            return Err(Refusal::new(
                409,
                "ERR_CHANNEL_MUST_BE_REOPENED_DUE_TO_ROW_SEQ_GAP",
                "An append is missing.",
            ));
        }
        if row < channel.accepted {
            let resent = row + 1 == channel.accepted && channel.last_digest == Some(append.payload.digest);
            let used = stale("This continuation token has been used.");
            return if resent && !resend_refused { Ok(channel.continuation()) } else { Err(used) };
        }
        if self.settings.rate_limit
            && !channel.spend(append.payload.uncompressed_bytes as f64, Instant::now())
        {
            return Err(Refusal::new(429, "390701", "The channel is over its limit of 20 MB/s."));
        }
        if self.discard {
            append.payload.discard();
        }
        channel.accepted += 1;
        channel.last_digest = Some(append.payload.digest);
        append.at += Duration::from_millis(self.settings.commit_delay_ms);
        append.at = channel.pending.back().map_or(append.at, |earlier| earlier.at.max(append.at));
        self.channels.due.insert((append.at, key));
        channel.pending.push_back(append);
        Ok(channel.continuation())
    }

    /// Names match exactly here, and unknown ones are left out.
    pub fn channel_statuses(
        &mut self,
        role: &str,
        pipe: &Name,
        names: Vec<String>,
    ) -> Result<Vec<&Channel>, Refusal> {
        if names.len() > 50 && self.has(Quirk::SmallStatusBatch) {
            return Err(Refusal::new(400, "ERR_TOO_MANY_CHANNELS", "One request can name 50 channels."));
        }
        let pipe = self.streaming_target(role, pipe)?.0.id;
        Ok(names.into_iter().filter_map(|name| self.channels.all.get(&(pipe, name))).collect())
    }

    pub fn drop_channel(
        &mut self,
        role: &str,
        pipe: &Name,
        name: &str,
        request: &OpenRequest,
    ) -> Result<(), Refusal> {
        let key = (self.streaming_target(role, pipe)?.0.id, name.to_uppercase());
        let gone = || Refusal::new(404, "ERR_CHANNEL_NO_LONGER_EXISTS", SqlError::missing("Channel", name));
        self.channels.all.get(&key).ok_or_else(gone)?.refuse_if_uncommitted(request)?;
        self.channels.destroy(&self.db, |channel| channel.pipe_id == key.0 && channel.name == key.1)?;
        Ok(())
    }

    pub fn expire_idle_channels(&mut self) -> Result<usize> {
        let oldest = self.clock.now_ms() - IDLE_LIMIT_MS;
        self.channels.destroy(&self.db, |channel| channel.used_ms < oldest)
    }

    pub(super) fn next_commit(&self) -> Option<Instant> {
        self.channels.due.first().filter(|_| !self.settings.stall_commits).map(|(due, _)| *due)
    }

    pub(super) fn commit_due(&mut self) {
        let now = Instant::now();
        while self.next_commit().is_some_and(|due| due <= now) {
            self.commit_next(Some(now));
        }
    }

    /// Commits every pending append, due or not.
    pub fn commit_all(&mut self) {
        while !self.channels.due.is_empty() {
            self.commit_next(None);
        }
    }

    fn commit_next(&mut self, until: Option<Instant>) {
        let Some((_, key)) = self.channels.due.pop_first() else { return };
        let Some(mut channel) = self.channels.all.remove(&key) else { return };
        let due =
            channel.pending.iter().take_while(|append| until.is_none_or(|now| append.at <= now)).count();
        let appends: Vec<Append> = channel.pending.drain(..due).collect();
        if !appends.is_empty() {
            let before = channel.durable.clone();
            let committed = self.atomically(|account| {
                for append in appends {
                    account.ingest(&mut channel, &append)?;
                    channel.durable.row_sequencer += 1;
                    channel.durable.token = append.end_token.or(channel.durable.token.take());
                }
                channel.durable.used_ms = account.clock.now_ms();
                account.store_channel(&channel.durable)
            });
            if let Err(error) = committed {
                tracing::warn!(%error, channel = key.1, "the emulator could not commit");
                channel.durable = before;
                channel.invalidate(if error.code.starts_with("ERR_") { &error.code } else { MUST_REOPEN });
            }
        }
        self.channels.all.insert(key, channel);
    }

    fn store_channel(&self, channel: &Durable) -> Result<()> {
        let row = params![channel.pipe_id, channel.name, serde_json::to_string(channel)?];
        self.db.prepare_cached("REPLACE INTO channels VALUES (?, ?, ?)")?.execute(row)?;
        Ok(())
    }
}
