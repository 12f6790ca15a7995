//! The state of streaming channels: what is stored, and the appends that wait for their commit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::catalog::Name;
use super::payload::Payload;
use crate::refusal::Refusal;
use crate::sql_error::Result;
use crate::value::stored::from_json;

const BYTES_PER_SECOND: f64 = 20_000_000.0;
pub(crate) const MUST_REOPEN: &str = "ERR_CHANNEL_MUST_BE_REOPENED";

/// What is stored of a channel, in the same transaction as its rows.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct StoredChannel {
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

impl StoredChannel {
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
    pub stored: StoredChannel,
    /// The status code that says why it must be opened again.
    pub invalid: Option<String>,
    /// The role that opened it, and the names of the columns that it saw then.
    pub(super) role: String,
    pub(super) columns: Vec<String>,
    /// The inserted and rejected rows before the last commit, and the time of that commit.
    pub earlier_counts: Option<(u64, u64, Instant)>,
    pub(super) accepted: u64,
    pub(super) last_digest: Option<u32>,
    pub(super) pending: VecDeque<Append>,
    /// Bytes it may send at once, as of an instant.
    pub(super) allowance: (f64, Instant),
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
    pub(super) offset_token: Option<String>,
    #[serde(default)]
    fail_on_uncommitted_rows: bool,
}

type Key = (i64, String);

#[derive(Default)]
pub(crate) struct Channels {
    pub(super) all: BTreeMap<Key, Channel>,
    /// When to look at a channel's pending appends.
    pub(super) due: BTreeSet<(Instant, Key)>,
}

impl Channel {
    pub(super) fn new(stored: StoredChannel, invalid: Option<String>) -> Self {
        Channel {
            stored,
            invalid,
            role: String::new(),
            columns: Vec::new(),
            earlier_counts: None,
            accepted: 0,
            last_digest: None,
            pending: VecDeque::new(),
            allowance: (BYTES_PER_SECOND, Instant::now()),
        }
    }

    pub fn continuation(&self) -> String {
        format!("{}_{}", self.stored.client_sequencer, self.accepted)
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
    pub(super) fn spend(&mut self, bytes: f64, now: Instant) -> bool {
        let (left, since) = self.allowance;
        let left = (left + now.duration_since(since).as_secs_f64() * BYTES_PER_SECOND).min(BYTES_PER_SECOND);
        let allowed = left >= bytes.min(BYTES_PER_SECOND);
        self.allowance = (if allowed { left - bytes } else { left }, now);
        allowed
    }

    pub(super) fn refuse_if_uncommitted(&self, request: &OpenRequest) -> Result<(), Refusal> {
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
        for stored in db.prepare("SELECT json FROM channels")?.query_and_then([], from_json)? {
            let stored: StoredChannel = stored?;
            let key = (stored.pipe_id, stored.name.clone());
            channels.all.insert(key, Channel::new(stored, Some(MUST_REOPEN.into())));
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
    pub fn destroy(&mut self, db: &Connection, chosen: impl Fn(&StoredChannel) -> bool) -> Result<usize> {
        let keys: Vec<Key> = self.all.iter().filter(|c| chosen(&c.1.stored)).map(|c| c.0.clone()).collect();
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
