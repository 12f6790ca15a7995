//! Compresses slices of text into bodies, by the quicker of two compressors where that costs no bytes.

use bytes::Bytes;
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective;
use zstd::zstd_safe::{self, CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

use super::error::EncodeError;
use super::row_zstd::{self, MAX_BLOCK_BYTES, MAX_TEXT_BYTES};
use super::text::Text;
use super::trials::{Method, Trials};
use super::{Body, MAX_BODY_BYTES, MAX_UNCOMPRESSED_BYTES, ZSTD_LEVEL};

/// 4 MiB, which holds a usual batch. Once its window has wrapped around, libzstd takes a slower search.
const ZSTD_WINDOW_LOG: u32 = 22;
/// More than the empty block and the checksum that end a frame.
const FRAME_END_BYTES: usize = 16;
/// For a smaller batch, building codes for every symbol takes longer than libzstd does.
const SMALL_BATCH_BYTES: usize = 48 * 1024;

/// What is known of a run of whole records.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub rows: usize,
    pub text_bytes: usize,
    pub value_bytes: usize,
    pub first_offset: i64,
    pub last_offset: i64,
}

impl Span {
    pub fn extend(&mut self, next: Span) {
        if self.rows == 0 {
            self.first_offset = next.first_offset;
        }
        self.last_offset = next.last_offset;
        self.rows += next.rows;
        self.text_bytes += next.text_bytes;
        self.value_bytes += next.value_bytes;
    }
}

/// The body being compressed. Each slice is flushed, so its size is always known exactly.
pub struct Frame {
    library: CCtx<'static>,
    by_rows: row_zstd::Compressor,
    trials: Trials,
    /// Tells this batch's table from others, for the trials.
    table: u64,
    /// Chosen at the batch's first slice.
    method: Option<Method>,
    bytes: Vec<u8>,
    span: Span,
    /// Fixed for a whole batch.
    pub accepted_uncompressed: usize,
}

impl Frame {
    pub fn new() -> Self {
        let (trials, table, method, bytes, span) = Default::default();
        Self {
            library: CCtx::create(),
            by_rows: row_zstd::Compressor::new(),
            trials,
            table,
            method,
            bytes,
            span,
            accepted_uncompressed: usize::MAX,
        }
    }

    /// Also forgets whatever a failed batch left behind.
    pub fn begin_batch(&mut self, table: u64) {
        (self.table, self.method, self.span) = (table, None, Span::default());
    }

    /// Takes the next slice of `text`, which `span` describes.
    pub fn add(
        &mut self,
        text: &mut Text,
        span: Span,
        last: bool,
        bodies: &mut Vec<Body>,
    ) -> Result<(), EncodeError> {
        let len = span.text_bytes;
        let method = match self.method {
            _ if len > MAX_BLOCK_BYTES => Method::Library,
            Some(method) => method,
            None if last && len < SMALL_BATCH_BYTES => Method::Library,
            None => self.choose(text, len)?,
        };
        let surely_fits = self.bytes.len() + zstd_safe::compress_bound(len) + FRAME_END_BYTES
            <= MAX_BODY_BYTES
            && self.span.text_bytes + len <= MAX_UNCOMPRESSED_BYTES.min(self.accepted_uncompressed);
        if self.span.rows > 0 && !(surely_fits && self.method == Some(method)) {
            bodies.push(self.finish(&[])?);
        }
        self.method = Some(method);
        if self.span.rows == 0 {
            text.drop_taken();
            self.begin(method)?;
        }
        self.span.extend(span);
        match method {
            Method::ByRows => {
                if text.taken() + len > MAX_TEXT_BYTES {
                    text.drop_taken();
                    self.by_rows.forget_text();
                }
                self.by_rows.add(text.block(len), &mut self.bytes);
                text.take(len);
                if last {
                    bodies.push(self.finish(&[])?);
                }
            }
            Method::Library if last => bodies.push(self.finish(text.take(len))?),
            Method::Library => {
                self.compress(text.take(len), ZSTD_EndDirective::ZSTD_e_flush)?;
                // libzstd keeps its own copy.
                text.drop_taken();
            }
        }
        Ok(())
    }

    /// Now and then compresses a table's first slice both ways.
    fn choose(&mut self, text: &mut Text, len: usize) -> Result<Method, EncodeError> {
        if let Some(method) = self.trials.recall(self.table) {
            return Ok(method);
        }
        self.begin(Method::ByRows)?;
        self.by_rows.add(text.block(len), &mut self.bytes);
        let by_rows = self.bytes.len();
        self.begin(Method::Library)?;
        self.compress(&text.as_bytes()[..len], ZSTD_EndDirective::ZSTD_e_end)?;
        Ok(self.trials.judge(self.table, by_rows, self.bytes.len()))
    }

    fn begin(&mut self, method: Method) -> Result<(), EncodeError> {
        self.bytes.clear();
        match method {
            Method::ByRows => self.by_rows.begin(&mut self.bytes),
            Method::Library => {
                self.library.reset(ResetDirective::SessionOnly).map_err(zstd_failed)?;
                self.library.set_parameter(CParameter::CompressionLevel(ZSTD_LEVEL)).map_err(zstd_failed)?;
                self.library.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG)).map_err(zstd_failed)?;
            }
        }
        Ok(())
    }

    /// `rest` is text that libzstd has yet to get.
    fn finish(&mut self, rest: &[u8]) -> Result<Body, EncodeError> {
        match self.method {
            Some(Method::ByRows) => self.by_rows.end(&mut self.bytes),
            _ => self.compress(rest, ZSTD_EndDirective::ZSTD_e_end)?,
        }
        let Span { rows, text_bytes, value_bytes, first_offset, last_offset } =
            std::mem::take(&mut self.span);
        // A copy of the exact size, since a body waits in memory until Snowflake accepts it.
        let bytes = Bytes::copy_from_slice(&self.bytes);
        // One huge record must not keep its memory for ever.
        self.bytes.clear();
        self.bytes.shrink_to(2 * MAX_BODY_BYTES);
        Ok(Body { bytes, uncompressed_len: text_bytes, value_bytes, rows, first_offset, last_offset })
    }

    fn compress(&mut self, text: &[u8], directive: ZSTD_EndDirective) -> Result<(), EncodeError> {
        let mut input = InBuffer::around(text);
        loop {
            self.bytes.reserve(zstd_safe::compress_bound(text.len().min(MAX_BLOCK_BYTES)) + FRAME_END_BYTES);
            let written = self.bytes.len();
            let mut output = OutBuffer::around_pos(&mut self.bytes, written);
            let unwritten =
                self.library.compress_stream2(&mut output, &mut input, directive).map_err(zstd_failed)?;
            if unwritten == 0 && input.pos() == text.len() {
                return Ok(());
            }
        }
    }
}

fn zstd_failed(code: usize) -> EncodeError {
    EncodeError::Compression(zstd_safe::get_error_name(code))
}
