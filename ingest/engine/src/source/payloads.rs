//! Copies of records, for dead letters.

use std::time::{Duration, Instant};

use bytes::Bytes;
use snowsink_decode::Record;

use super::api::{HeaderList, Item, RecordSource};
use super::error::SourceError;
use crate::batch::{DeadLetter, Payload};
use crate::topic::TopicPartition;

const REREAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REREAD_BYTES: usize = 64 << 20;

/// `keep` sees each part, so that it can be charged to a budget.
pub fn payload_of(record: &Record<'_>, headers: &dyn HeaderList, keep: impl Fn(Bytes) -> Bytes) -> Payload {
    let copy = |bytes: &[u8]| keep(Bytes::copy_from_slice(bytes));
    let headers = headers.all().into_iter().map(|(name, value)| (name, value.map(&keep)));
    Payload { key: record.key.map(copy), value: record.value.map(copy), headers: headers.collect() }
}

/// Reads the records of these letters again. Those that it cannot get stay without a payload, and a replay then
/// looks for them in the source.
pub fn add_payloads(
    source: &mut dyn RecordSource,
    at: &TopicPartition,
    letters: &mut [DeadLetter],
) -> Result<(), SourceError> {
    let (Some(first), Some(last)) = (letters.first(), letters.last()) else { return Ok(()) };
    let (last, began, mut bytes, mut is_done) = (last.offset, Instant::now(), 0, false);
    source.start(0, at, Some(first.offset))?;
    while !is_done && bytes < MAX_REREAD_BYTES && began.elapsed() < REREAD_TIMEOUT {
        let has_more = source.poll(&mut |_, item| {
            let Item::Record(record, headers, _) = item else { return is_done = true };
            if let Ok(place) = letters.binary_search_by_key(&record.offset, |letter| letter.offset) {
                letters[place].timestamp_ms = record.timestamp_ms;
                letters[place].payload = Some(payload_of(record, headers, |bytes| bytes));
                bytes += letters[place].bytes();
            }
            is_done |= record.offset >= last;
        })?;
        if !has_more && !is_done {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}

/// The same on a thread of its own, with a source of its own.
pub fn add_payloads_from<S: RecordSource>(
    open: impl FnOnce() -> Result<S, SourceError> + Send + 'static,
    at: TopicPartition,
    mut letters: Vec<DeadLetter>,
    reply: super::api::Reply<Vec<DeadLetter>>,
) {
    tokio::task::spawn_blocking(move || {
        if let Err(error) = open().and_then(|mut source| add_payloads(&mut source, &at, &mut letters)) {
            tracing::warn!("{at}: some dead letters get no payload: {error}");
        }
        reply(letters);
    });
}
