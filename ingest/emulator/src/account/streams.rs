//! Append-only streams: a position in a table's rows.

use std::sync::Arc;

use super::Account;
use super::catalog::{Kind, Name, Object, Space, Stream};
use super::clock::DAY_MS;
use crate::sql_error::{Result, SqlError};

impl Account {
    pub fn stale_after_ms(&self, stream: &Stream) -> i64 {
        let table = self.catalog.source(&stream.source);
        let days =
            |key, default| table.as_ref().and_then(|t| t.property(key)?.parse().ok()).unwrap_or(default);
        let kept: i64 = table
            .as_ref()
            .map_or(1, |table| self.retention_days(table))
            .max(days("MAX_DATA_EXTENSION_TIME_IN_DAYS", 14));
        stream.fresh_ms + kept * DAY_MS
    }

    /// The table behind a stream that is not stale.
    pub fn stream_source(&self, name: &Name, stream: &Stream) -> Result<Arc<Object>> {
        let table = self.catalog.source(&stream.source).filter(|table| table.flag("CHANGE_TRACKING"));
        table.filter(|_| self.clock.now_ms() <= self.stale_after_ms(stream)).ok_or_else(|| {
            SqlError::new("091111", "02000", format_args!("Stream '{name}' has become stale. Recreate it."))
        })
    }

    /// Moves a stream to a stamp, which also keeps it from going stale.
    pub fn advance_stream(&mut self, name: &Name, to: i64) -> Result<()> {
        let Some(stream) = self.catalog.get(Space::Relation, name) else { return Ok(()) };
        let now = self.clock.now_ms();
        self.edit(&stream, |object| {
            if let Kind::Stream(stream) = &mut object.kind {
                (stream.cursor, stream.fresh_ms) = (to, now);
            }
        })
    }
}
