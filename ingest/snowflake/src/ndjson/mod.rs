//! Arrow batches to request bodies: NDJSON in zstd frames, each within Snowflake's size limit.

mod columns;
mod error;
mod frame;
mod row_zstd;
mod scalar;
#[cfg(test)]
mod tests;
mod text;
mod trials;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use snowsink_decode::meta;

use self::columns::RowWriter;
pub use self::error::EncodeError;
use self::frame::{Frame, Span};
use self::row_zstd::{MAX_BLOCK_BYTES, MAX_TEXT_BYTES};
use self::text::Text;
pub use crate::sql::BinaryFormat;

pub const MAX_BODY_BYTES: usize = 4_194_304;
/// A channel takes 20 MB a second before compression, so a larger body might be refused for ever.
const MAX_UNCOMPRESSED_BYTES: usize = 16_000_000;
pub const ZSTD_LEVEL: i32 = 1;

/// What Snowflake accepts before compression. It is the account's, so all encoders share it.
static ACCEPTED_UNCOMPRESSED_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// From now on, [`MAX_BODY_BYTES`] also limits a body before its compression.
pub(crate) fn limit_before_compression() {
    ACCEPTED_UNCOMPRESSED_BYTES.store(MAX_BODY_BYTES, Relaxed);
}

/// One request's worth of rows.
#[derive(Debug, Clone)]
pub struct Body {
    /// One zstd frame.
    pub bytes: Bytes,
    pub uncompressed_len: usize,
    /// What Snowflake bills: the values, without keys and punctuation.
    pub value_bytes: usize,
    pub rows: usize,
    pub first_offset: i64,
    pub last_offset: i64,
}

/// One per worker thread: it keeps its zstd context and buffers from batch to batch.
pub struct Encoder {
    binary: BinaryFormat,
    text: Text,
    frame: Frame,
}

impl Encoder {
    pub fn new(binary: BinaryFormat) -> Self {
        Self { binary, text: Text::default(), frame: Frame::new() }
    }

    /// Adds `__SNOWFLAKE_TS_MS`, leaves out nulls, and cuts between records so that no body passes
    /// [`MAX_BODY_BYTES`]. A record that is too large alone gets a body of its own, over the limit.
    pub fn encode(&mut self, batch: &RecordBatch, now_ms: i64) -> Result<Vec<Body>, EncodeError> {
        let all = (0..batch.num_rows() as u32).collect();
        Ok(self.encode_parts(batch, &[all], now_ms)?.remove(0))
    }

    /// Like [`encode`](Self::encode), for each of several lists of rows.
    pub fn encode_parts(
        &mut self,
        batch: &RecordBatch,
        parts: &[Vec<u32>],
        now_ms: i64,
    ) -> Result<Vec<Vec<Body>>, EncodeError> {
        if batch.num_rows() == 0 {
            return Ok(vec![Vec::new(); parts.len()]);
        }
        let offsets = batch.column_by_name(meta::OFFSET).filter(|column| column.null_count() == 0);
        let offsets = offsets
            .and_then(|column| column.as_primitive_opt::<Int64Type>())
            .ok_or(EncodeError::NoOffsets)?;
        let writer = RowWriter::new(batch, now_ms, self.binary)?;
        self.frame.accepted_uncompressed = ACCEPTED_UNCOMPRESSED_BYTES.load(Relaxed);
        let bodies = parts.iter().map(|rows| self.encode_part(&writer, offsets.values(), rows)).collect();
        // One huge record must not keep its memory for ever.
        self.text.shrink_to(MAX_TEXT_BYTES + 4 * MAX_BLOCK_BYTES);
        bodies
    }

    fn encode_part(
        &mut self,
        writer: &RowWriter<'_>,
        offsets: &[i64],
        rows: &[u32],
    ) -> Result<Vec<Body>, EncodeError> {
        self.text.clear();
        self.frame.begin_batch(writer.table());
        let (mut bodies, mut slice) = (Vec::new(), Span::default());
        for record in rows.chunk_by(|a, b| offsets[*a as usize] == offsets[*b as usize]) {
            let (start, offset) = (self.text.len(), offsets[record[0] as usize]);
            let value_bytes = writer.write(record, &mut self.text)?;
            let text_bytes = self.text.len() - start;
            // Text is compressed a block at a time, while it is still in the cache.
            if slice.rows > 0 && slice.text_bytes + text_bytes > MAX_BLOCK_BYTES {
                self.frame.add(&mut self.text, std::mem::take(&mut slice), false, &mut bodies)?;
            }
            slice.extend(Span {
                rows: record.len(),
                text_bytes,
                value_bytes,
                first_offset: offset,
                last_offset: offset,
            });
        }
        if slice.rows > 0 {
            self.frame.add(&mut self.text, slice, true, &mut bodies)?;
        }
        Ok(bodies)
    }

    /// The size that is over the limit, if a body of the last batch is too large. It then holds one record.
    pub fn excess(&self, body: &Body) -> Option<usize> {
        let compressed = Some(body.bytes.len()).filter(|bytes| *bytes > MAX_BODY_BYTES);
        compressed.or(Some(body.uncompressed_len).filter(|bytes| *bytes > self.frame.accepted_uncompressed))
    }

    /// The text that [`encode`](Self::encode) compresses, whole.
    pub fn ndjson(&mut self, batch: &RecordBatch, now_ms: i64) -> Result<&[u8], EncodeError> {
        self.text.clear();
        if batch.num_rows() > 0 {
            let all: Vec<u32> = (0..batch.num_rows() as u32).collect();
            RowWriter::new(batch, now_ms, self.binary)?.write(&all, &mut self.text)?;
        }
        Ok(self.text.as_bytes())
    }
}
