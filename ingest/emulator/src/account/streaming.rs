//! Snowpipe Streaming: opening channels, appending, fencing and late commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::params;

use super::Account;
use super::catalog::{CLUSTER_BY, Kind, Name, Object, Pipe, Space};
use super::channels::{Append, Channel, MUST_REOPEN, OpenRequest, StoredChannel};
use super::clock::DAY_MS;
use crate::refusal::Refusal;
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};

const MAX_CHANNELS_PER_PIPE: usize = 2000;
const MAX_BODY_BYTES: u64 = 4_194_304;
const IDLE_LIMIT_MS: i64 = 30 * DAY_MS;

/// Who asks, and about which pipe and channel.
pub(crate) struct Address<'a> {
    pub role: &'a str,
    pub pipe: Name,
    /// In upper case. Empty in a request about a whole pipe.
    pub channel: String,
}

impl Account {
    /// The pipe and its table, if the role may stream through them. A default pipe appears on first use.
    pub fn streaming_target(&mut self, to: &Address<'_>) -> Result<(Arc<Object>, Arc<Object>), Refusal> {
        let (role, name) = (to.role, &to.pipe);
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
                let pipe = self.new_object(name.clone(), "", Kind::Pipe(pipe));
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
        let sorts = definition.as_ref().is_some_and(|copy| copy.contains("CLUSTER_AT_INGEST_TIME = TRUE"));
        if sorts && table.property(CLUSTER_BY).is_none() {
            return Err(Refusal::new(409, "ERR_PIPE_IN_INVALID_STATE", "The table has no clustering key."));
        }
        Ok((pipe, table))
    }

    pub fn open_channel(&mut self, to: &Address<'_>, request: OpenRequest) -> Result<&Channel, Refusal> {
        let (pipe, table) = self.streaming_target(to)?;
        let key = (pipe.id, to.channel.clone());
        let mut stored = match self.channels.all.get(&key) {
            Some(channel) if self.has(Quirk::OpenIgnoresUncommitted) => channel.stored.clone(),
            Some(channel) => channel.refuse_if_uncommitted(&request).map(|()| channel.stored.clone())?,
            None => self.new_channel(&pipe, &table, &to.channel)?,
        };
        stored.client_sequencer = self.clock.stamp();
        stored.row_sequencer = 0;
        stored.used_ms = self.clock.now_ms();
        stored.token = request.offset_token.or(stored.token);
        self.atomically(|account| account.store_channel(&stored))?;

        let known = match &pipe.kind {
            Kind::Pipe(pipe) if pipe.definition.is_some() && self.has(Quirk::PipeIgnoresNewColumns) => {
                pipe.target.columns
            }
            _ => usize::MAX,
        };
        let columns = table.table()?.columns.iter().take(known).map(|column| column.name.clone()).collect();
        let mut channel = Channel { role: to.role.into(), columns, ..Channel::new(stored, None) };
        if let Some(old) = self.channels.all.remove(&key) {
            channel.earlier_counts = old.earlier_counts;
            if self.has(Quirk::OpenKeepsUncommitted) {
                channel.pending =
                    old.pending.into_iter().map(|it| Append { end_token: None, ..it }).collect();
            }
        }
        Ok(self.channels.all.entry(key).insert_entry(channel).into_mut())
    }

    fn new_channel(&self, pipe: &Object, table: &Object, name: &str) -> Result<StoredChannel, Refusal> {
        let siblings = self.channels.all.range((pipe.id, String::new())..(pipe.id + 1, String::new()));
        if siblings.count() >= MAX_CHANNELS_PER_PIPE {
            return Err(Refusal::new(400, "ERR_CHANNEL_LIMIT_EXCEEDED", "A pipe can have 2000 channels."));
        }
        Ok(StoredChannel {
            name: name.into(),
            pipe: pipe.name.clone(),
            pipe_id: pipe.id,
            table_id: table.id,
            created_ms: self.clock.now_ms(),
            ..StoredChannel::default()
        })
    }

    /// Returns the next continuation token. The rows are not committed yet.
    pub fn append(
        &mut self,
        to: &Address<'_>,
        continuation: &str,
        mut append: Append,
    ) -> Result<String, Refusal> {
        let key = (self.streaming_target(to)?.0.id, to.channel.clone());
        let discards = self.discards(&to.pipe);
        let (resend_refused, stores_twice) =
            (self.has(Quirk::ResendRefused), self.has(Quirk::ResendStoredTwice));
        if self.has(Quirk::BodyLimitBeforeCompression) && append.payload.uncompressed_bytes > MAX_BODY_BYTES {
            return Err(Refusal::new(413, "REQUEST_BODY_TOO_LARGE", "The request body is too large."));
        }
        let Some(channel) = self.channels.all.get_mut(&key) else {
            let message = SqlError::missing("Channel", &to.channel);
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
        if client != channel.stored.client_sequencer {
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
        let resent = row + 1 == channel.accepted && channel.last_digest == Some(append.payload.digest);
        if row < channel.accepted && !(resent && stores_twice) {
            let used = stale("This continuation token has been used.");
            return if resent && !resend_refused { Ok(channel.continuation()) } else { Err(used) };
        }
        if self.settings.rate_limit
            && !channel.spend(append.payload.uncompressed_bytes as f64, Instant::now())
        {
            return Err(Refusal::new(429, "390701", "The channel is over its limit of 20 MB/s."));
        }
        if discards {
            append.payload.discard();
        }
        channel.accepted = row + 1;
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
        to: &Address<'_>,
        names: Vec<String>,
    ) -> Result<Vec<&Channel>, Refusal> {
        if names.len() > 50 && self.has(Quirk::SmallStatusBatch) {
            return Err(Refusal::new(400, "ERR_TOO_MANY_CHANNELS", "One request can name 50 channels."));
        }
        let pipe = self.streaming_target(to)?.0.id;
        Ok(names.into_iter().filter_map(|name| self.channels.all.get(&(pipe, name))).collect())
    }

    pub fn drop_channel(&mut self, to: &Address<'_>, request: &OpenRequest) -> Result<(), Refusal> {
        let key = (self.streaming_target(to)?.0.id, to.channel.clone());
        let gone =
            || Refusal::new(404, "ERR_CHANNEL_NO_LONGER_EXISTS", SqlError::missing("Channel", &to.channel));
        self.channels.all.get(&key).ok_or_else(gone)?.refuse_if_uncommitted(request)?;
        self.channels.destroy(&self.db, |channel| channel.pipe_id == key.0 && channel.name == key.1)?;
        Ok(())
    }

    pub fn expire_idle_channels(&mut self) -> Result<usize> {
        let oldest = self.clock.now_ms() - IDLE_LIMIT_MS;
        self.channels.destroy(&self.db, |channel| channel.used_ms < oldest)
    }

    pub fn next_commit(&self) -> Option<Instant> {
        self.channels.due.first().filter(|_| !self.settings.stall_commits).map(|(due, _)| *due)
    }

    pub fn commit_due(&mut self) {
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
            let before = channel.stored.clone();
            channel.earlier_counts = (self.has(Quirk::CountsFollowToken))
                .then(|| (before.rows_inserted, before.rows_error_count, Instant::now()));
            let committed = self.atomically(|account| {
                for append in appends {
                    account.ingest(&mut channel, &append)?;
                    channel.stored.row_sequencer += 1;
                    channel.stored.token = append.end_token.or(channel.stored.token.take());
                }
                channel.stored.used_ms = account.clock.now_ms();
                account.store_channel(&channel.stored)
            });
            if let Err(error) = committed {
                tracing::warn!(%error, channel = key.1, "the emulator could not commit");
                channel.stored = before;
                channel.invalidate(if error.code.starts_with("ERR_") { &error.code } else { MUST_REOPEN });
            }
        }
        self.channels.all.insert(key, channel);
    }

    fn store_channel(&self, channel: &StoredChannel) -> Result<()> {
        let row = params![channel.pipe_id, channel.name, serde_json::to_string(channel)?];
        self.db.prepare_cached("REPLACE INTO channels VALUES (?, ?, ?)")?.execute(row)?;
        Ok(())
    }
}
