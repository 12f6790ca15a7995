//! Arrow batches to request bodies: NDJSON in zstd frames, each within Snowflake's size limit.

mod columns;
mod error;
mod scalar;
#[cfg(test)]
mod tests;
mod text;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use snowsink_decode::meta;
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective;
use zstd::zstd_safe::{self, CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

use self::columns::RowWriter;
pub use self::error::EncodeError;
use self::text::Text;
pub use crate::sql::BinaryFormat;

pub const MAX_BODY_BYTES: usize = 4_194_304;
/// A channel takes 20 MB a second before compression, so a larger body might be refused for ever.
const MAX_UNCOMPRESSED_BYTES: usize = 16_000_000;
pub const ZSTD_LEVEL: i32 = 1;
/// 4 MiB, which holds a usual batch. Once its window has wrapped around, zstd takes a slower search.
const ZSTD_WINDOW_LOG: u32 = 22;
/// One zstd block. Text is compressed in slices of this size, while it is still in the cache.
const SLICE_BYTES: usize = 128 * 1024;
/// More than the empty block that ends a frame.
const FRAME_END_BYTES: usize = 16;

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
        let mut bodies = Vec::new();
        if batch.num_rows() == 0 {
            return Ok(bodies);
        }
        let offsets = batch.column_by_name(meta::OFFSET).filter(|column| column.null_count() == 0);
        let offsets = offsets
            .and_then(|column| column.as_primitive_opt::<Int64Type>())
            .ok_or(EncodeError::NoOffsets)?;
        let mut writer = RowWriter::new(batch, now_ms, self.binary)?;
        self.text.clear();
        self.frame.reset()?;
        self.frame.accepted_uncompressed = ACCEPTED_UNCOMPRESSED_BYTES.load(Relaxed);

        let mut slice = Span::default();
        let mut row = 0;
        for record in offsets.values().chunk_by(|a, b| a == b) {
            let start = self.text.len();
            let value_bytes = writer.write(row..row + record.len(), &mut self.text)?;
            row += record.len();
            if self.text.len() > SLICE_BYTES && start > 0 {
                self.frame.add(
                    &self.text.as_bytes()[..start],
                    std::mem::take(&mut slice),
                    false,
                    &mut bodies,
                )?;
                self.text.discard_first(start);
            }
            slice.extend(Span {
                rows: record.len(),
                value_bytes,
                first_offset: record[0],
                last_offset: record[0],
            });
        }
        self.frame.add(self.text.as_bytes(), slice, true, &mut bodies)?;

        // One huge record must not keep its memory for ever.
        self.text.shrink_to(4 * SLICE_BYTES);
        self.frame.bytes.shrink_to(2 * MAX_BODY_BYTES);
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
            RowWriter::new(batch, now_ms, self.binary)?.write(0..batch.num_rows(), &mut self.text)?;
        }
        Ok(self.text.as_bytes())
    }
}

/// What is known of a run of whole records.
#[derive(Clone, Copy, Default)]
struct Span {
    rows: usize,
    value_bytes: usize,
    first_offset: i64,
    last_offset: i64,
}

impl Span {
    fn extend(&mut self, next: Span) {
        if self.rows == 0 {
            self.first_offset = next.first_offset;
        }
        self.last_offset = next.last_offset;
        self.rows += next.rows;
        self.value_bytes += next.value_bytes;
    }
}

/// The body being compressed. Each slice is flushed, so its size is always known exactly.
struct Frame {
    zstd: CCtx<'static>,
    bytes: Vec<u8>,
    uncompressed_len: usize,
    /// Fixed for a whole batch.
    accepted_uncompressed: usize,
    span: Span,
}

impl Frame {
    fn new() -> Self {
        Self {
            zstd: CCtx::create(),
            bytes: Vec::new(),
            uncompressed_len: 0,
            accepted_uncompressed: usize::MAX,
            span: Span::default(),
        }
    }

    /// Also forgets whatever a failed batch left behind.
    fn reset(&mut self) -> Result<(), EncodeError> {
        self.bytes.clear();
        self.uncompressed_len = 0;
        self.span = Span::default();
        self.zstd.reset(ResetDirective::SessionOnly).map_err(zstd_failed)?;
        self.zstd.set_parameter(CParameter::CompressionLevel(ZSTD_LEVEL)).map_err(zstd_failed)?;
        self.zstd.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG)).map_err(zstd_failed)?;
        Ok(())
    }

    fn add(
        &mut self,
        text: &[u8],
        span: Span,
        last: bool,
        bodies: &mut Vec<Body>,
    ) -> Result<(), EncodeError> {
        let surely_fits = self.bytes.len() + zstd_safe::compress_bound(text.len()) + FRAME_END_BYTES
            <= MAX_BODY_BYTES
            && self.uncompressed_len + text.len() <= MAX_UNCOMPRESSED_BYTES.min(self.accepted_uncompressed);
        if !surely_fits && self.span.rows > 0 {
            bodies.push(self.finish(&[])?);
        }
        self.span.extend(span);
        if last {
            bodies.push(self.finish(text)?);
            return Ok(());
        }
        self.compress(text, ZSTD_EndDirective::ZSTD_e_flush)
    }

    fn finish(&mut self, text: &[u8]) -> Result<Body, EncodeError> {
        self.compress(text, ZSTD_EndDirective::ZSTD_e_end)?;
        let Span { rows, value_bytes, first_offset, last_offset } = self.span;
        // A copy of the exact size, since a body waits in memory until Snowflake commits it.
        let bytes = Bytes::copy_from_slice(&self.bytes);
        let body = Body {
            bytes,
            uncompressed_len: self.uncompressed_len,
            value_bytes,
            rows,
            first_offset,
            last_offset,
        };
        self.reset()?;
        Ok(body)
    }

    fn compress(&mut self, text: &[u8], directive: ZSTD_EndDirective) -> Result<(), EncodeError> {
        self.uncompressed_len += text.len();
        let mut input = InBuffer::around(text);
        loop {
            self.bytes.reserve(zstd_safe::compress_bound(text.len().min(SLICE_BYTES)) + FRAME_END_BYTES);
            let written = self.bytes.len();
            let mut output = OutBuffer::around_pos(&mut self.bytes, written);
            let unwritten =
                self.zstd.compress_stream2(&mut output, &mut input, directive).map_err(zstd_failed)?;
            if unwritten == 0 && input.pos() == text.len() {
                return Ok(());
            }
        }
    }
}

fn zstd_failed(code: usize) -> EncodeError {
    EncodeError::Compression(zstd_safe::get_error_name(code))
}
