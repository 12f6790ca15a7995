//! Has librdkafka hand over a compressed record batch as it is, as one message.
//!
//! Left alone, it decompresses a whole fetch before it hands over any of it. Its limits count compressed bytes, so 1 MiB
//! can become gigabytes, and it allocates for each record. On Linux the binary is linked with `--wrap` for its
//! decompressors, and those below give it one record whose value is the batch. It still skips aborted transactions
//! and tracks offsets by the batch's own header.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use super::record_batch::{self, HEADER_BYTES};

/// The key of a message that holds a batch. It is random, so that no real record has it.
pub static BATCH_KEY: LazyLock<[u8; 16]> = LazyLock::new(|| fastrand::u128(..).to_be_bytes());

type Pointer = *mut c_void;

unsafe extern "C" {
    fn malloc(bytes: usize) -> Pointer;
    fn __real_rd_gz_decompress(input: *const u8, len: c_int, out_len: &mut u64) -> Pointer;
    fn __real_rd_kafka_zstd_decompress(
        broker: Pointer,
        input: *const u8,
        len: usize,
        out: &mut Pointer,
        out_len: &mut usize,
    ) -> c_int;
    fn __real_rd_kafka_lz4_decompress(
        broker: Pointer,
        checksum: c_int,
        offset: i64,
        input: *const u8,
        len: usize,
        out: &mut Pointer,
        out_len: &mut usize,
    ) -> c_int;
}

/// A buffer for librdkafka to free, and its length. `None` for the message formats from before Kafka 0.11.
///
/// # Safety
/// `input` points to the `len` compressed bytes of a batch or message, within a fetch response.
unsafe fn as_one_record(input: *const u8, len: usize) -> Option<(Pointer, usize)> {
    const AFTER_BASE_OFFSET: usize = HEADER_BYTES - 8;
    // SAFETY: a response is contiguous, and in every format more than this much of it comes before the input.
    let header = unsafe { std::slice::from_raw_parts(input.sub(AFTER_BASE_OFFSET), AFTER_BASE_OFFSET) };
    let last_offset_delta = record_batch::last_offset_delta(header, len)?;
    // SAFETY: the input is a batch's, so its whole header comes before it.
    let batch = unsafe { std::slice::from_raw_parts(input.sub(HEADER_BYTES), HEADER_BYTES + len) };
    let prefix = record_batch::record_prefix(last_offset_delta, &*BATCH_KEY, batch.len());
    let parts = [&prefix[..], batch, record_batch::NO_HEADERS];
    // SAFETY: the buffer is as long as the parts together.
    unsafe {
        let record = std::ptr::NonNull::new(malloc(parts.iter().map(|part| part.len()).sum()))?.cast::<u8>();
        let copy = |at: usize, part: &&[u8]| {
            record.add(at).as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len());
            at + part.len()
        };
        Some((record.as_ptr().cast(), parts.iter().fold(0, copy)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_gz_decompress(input: *const u8, len: c_int, out_len: &mut u64) -> Pointer {
    // SAFETY: these are librdkafka's own arguments.
    unsafe {
        let Some((record, bytes)) = as_one_record(input, len as usize) else {
            return __real_rd_gz_decompress(input, len, out_len);
        };
        *out_len = bytes as u64;
        record
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_zstd_decompress(
    broker: Pointer,
    input: *const u8,
    len: usize,
    out: &mut Pointer,
    out_len: &mut usize,
) -> c_int {
    // SAFETY: these are librdkafka's own arguments.
    unsafe {
        let Some(record) = as_one_record(input, len) else {
            return __real_rd_kafka_zstd_decompress(broker, input, len, out, out_len);
        };
        (*out, *out_len) = record;
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_lz4_decompress(
    broker: Pointer,
    checksum: c_int,
    offset: i64,
    input: *const u8,
    len: usize,
    out: &mut Pointer,
    out_len: &mut usize,
) -> c_int {
    // SAFETY: these are librdkafka's own arguments.
    unsafe {
        let Some(record) = as_one_record(input, len) else {
            return __real_rd_kafka_lz4_decompress(broker, checksum, offset, input, len, out, out_len);
        };
        (*out, *out_len) = record;
    }
    0
}
