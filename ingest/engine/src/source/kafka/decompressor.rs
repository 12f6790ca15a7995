//! Decompresses one record batch at a time, into a buffer that stays in the cache for the decoder.

use std::ffi::{c_uint, c_void};
use std::io::{self, Read};

use zstd::zstd_safe::{DCtx, ResetDirective};

use super::native::Owned;
use crate::source::error::SourceError;

/// About librdkafka's own limit.
const MAX_BATCH_BYTES: usize = 128 << 20;
/// A buffer that one large batch has grown beyond this is given back.
const KEPT_BYTES: usize = 16 << 20;
const LZ4_VERSION: c_uint = 100;
/// With room for a whole block, LZ4 writes straight into the buffer. Producers make blocks of 64 KiB.
const LZ4_ROOM: usize = 256 << 10;

// The LZ4 that librdkafka brings.
unsafe extern "C" {
    fn LZ4F_createDecompressionContext(context: &mut *mut c_void, version: c_uint) -> usize;
    fn LZ4F_freeDecompressionContext(context: *mut c_void) -> usize;
    fn LZ4F_resetDecompressionContext(context: *mut c_void);
    fn LZ4F_decompress(
        context: *mut c_void,
        out: *mut u8,
        out_len: &mut usize,
        input: *const u8,
        len: &mut usize,
        options: *const c_void,
    ) -> usize;
    safe fn LZ4F_isError(code: usize) -> c_uint;
}

pub struct Decompressor {
    buffer: Vec<u8>,
    lz4: Owned<c_void>,
    zstd: DCtx<'static>,
}

impl Decompressor {
    pub fn new() -> Result<Self, SourceError> {
        unsafe extern "C" fn free(context: *mut c_void) {
            // SAFETY: `Owned` calls this once, with the context.
            unsafe { LZ4F_freeDecompressionContext(context) };
        }
        let mut context = std::ptr::null_mut();
        // SAFETY: the context is new, or stays null.
        let lz4 = unsafe {
            LZ4F_createDecompressionContext(&mut context, LZ4_VERSION);
            Owned::new(context, free)?
        };
        Ok(Self { buffer: Vec::new(), lz4, zstd: DCtx::create() })
    }

    /// `codec` is Kafka's number for it.
    pub fn decompress(&mut self, codec: u16, input: &[u8]) -> io::Result<&[u8]> {
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BYTES);
        match codec {
            1 => read_all(flate2::bufread::MultiGzDecoder::new(input), &mut self.buffer)?,
            3 => self.decompress_lz4(input)?,
            4 => self.decompress_zstd(input)?,
            _ => return Err(io::Error::other("the codec is unknown")),
        }
        if self.buffer.len() > MAX_BATCH_BYTES {
            return Err(io::Error::other(format!(
                "a batch decompresses to more than {} MiB",
                MAX_BATCH_BYTES >> 20
            )));
        }
        Ok(&self.buffer)
    }

    /// In one call if the buffer has the room, which saves a copy.
    fn decompress_zstd(&mut self, input: &[u8]) -> io::Result<()> {
        if self.zstd.decompress(&mut self.buffer, input).is_ok() {
            return Ok(());
        }
        self.buffer.clear();
        self.zstd
            .reset(ResetDirective::SessionOnly)
            .map_err(|_| io::Error::other("zstd cannot start over"))?;
        read_all(zstd::Decoder::with_context(input, &mut self.zstd), &mut self.buffer)
    }

    fn decompress_lz4(&mut self, mut input: &[u8]) -> io::Result<()> {
        // SAFETY: the context is live.
        unsafe { LZ4F_resetDecompressionContext(self.lz4.ptr()) };
        while self.buffer.len() <= MAX_BATCH_BYTES {
            self.buffer.reserve(LZ4_ROOM);
            let room = self.buffer.spare_capacity_mut();
            let (mut written, mut read) = (room.len(), input.len());
            // SAFETY: the context is live, and the lengths are those of the two slices.
            let missing = unsafe {
                LZ4F_decompress(
                    self.lz4.ptr(),
                    room.as_mut_ptr().cast(),
                    &mut written,
                    input.as_ptr(),
                    &mut read,
                    std::ptr::null(),
                )
            };
            if LZ4F_isError(missing) != 0 || written + read == 0 {
                return Err(io::Error::other("the LZ4 frame is damaged"));
            }
            // SAFETY: it has written so many bytes of the room.
            unsafe { self.buffer.set_len(self.buffer.len() + written) };
            input = &input[read..];
            if missing == 0 && input.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

fn read_all(decoder: impl Read, buffer: &mut Vec<u8>) -> io::Result<()> {
    decoder.take(MAX_BATCH_BYTES as u64 + 1).read_to_end(buffer).map(drop)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The frames come from other libraries, but for zstd's.
    fn compress(codec: u16, text: &[u8]) -> Vec<u8> {
        let mut compressed = Vec::new();
        match codec {
            1 => flate2::write::GzEncoder::new(&mut compressed, flate2::Compression::fast()).write_all(text),
            3 => lz4_flex::frame::FrameEncoder::new(&mut compressed).auto_finish().write_all(text),
            _ => zstd::stream::copy_encode(text, &mut compressed, 1),
        }
        .unwrap();
        compressed
    }

    #[test]
    fn batches_decompress_whole_and_a_cut_one_is_refused() {
        let (mut rng, mut decompressor) = (fastrand::Rng::with_seed(1), Decompressor::new().unwrap());
        for codec in [1, 3, 4].repeat(8) {
            let word: Vec<u8> = (0..rng.usize(1..5000)).map(|_| rng.u8(..)).collect();
            let text = word.repeat(rng.usize(1..200));
            let mut compressed = compress(codec, &text);
            assert!(
                decompressor.decompress(codec, &compressed[..rng.usize(1..compressed.len())]).is_err(),
                "{codec}"
            );
            assert!(decompressor.decompress(codec, &compressed).unwrap() == text, "{codec}");
            let damaged = rng.usize(..compressed.len());
            compressed[damaged] ^= 0x55;
            drop(decompressor.decompress(codec, &compressed));
        }
    }
}
