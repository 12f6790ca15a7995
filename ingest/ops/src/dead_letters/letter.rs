//! A dead letter as it is read back.

use snowsink_engine::TopicPartition;
use snowsink_engine::source::dump::OwnedHeaders;

use crate::scanner::OwnedRecord;

/// A dead letter, without its payload.
#[derive(Clone)]
pub struct Letter {
    pub at: TopicPartition,
    pub epoch: u32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub reason: String,
    pub(super) payload: Option<Kept>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kept {
    InTable,
    OnTopic { partition: i32, offset: i64 },
}

impl Letter {
    pub fn has_payload(&self) -> bool {
        self.payload.is_some()
    }

    pub(crate) fn is_on_topic(&self) -> bool {
        matches!(self.payload, Some(Kept::OnTopic { .. }))
    }

    pub(super) fn record(
        &self,
        key: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        headers: OwnedHeaders,
    ) -> OwnedRecord {
        OwnedRecord {
            at: self.at.clone(),
            offset: self.offset,
            timestamp_ms: self.timestamp_ms,
            key,
            value,
            headers,
        }
    }
}
