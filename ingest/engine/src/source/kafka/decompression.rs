//! Limits how much of one fetch librdkafka unpacks.
//!
//! Its own limits count compressed bytes, and it unpacks a whole response before it hands over any of it, so 1 MiB
//! can become gigabytes. On Linux the binary is linked with `--wrap` for the functions below. Past the limit they
//! fail, upon which librdkafka keeps the batches so far and fetches again from the next.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For all of the process's connections together, but within `LIMITS` for each.
const BYTES_IN_ALL: usize = 256 << 20;
const LIMITS: (usize, usize) = (16 << 20, 64 << 20);
const BAD_COMPRESSION: c_int = rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR__BAD_COMPRESSION as c_int;

static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static REFUSALS: AtomicUsize = AtomicUsize::new(0);

/// The bytes that a connection's thread has unpacked since its last fetch request.
struct Unpacked(Cell<usize>);

impl Drop for Unpacked {
    fn drop(&mut self) {
        CONNECTIONS.fetch_sub(1, Relaxed);
    }
}

thread_local! {
    static UNPACKED: Unpacked = {
        CONNECTIONS.fetch_add(1, Relaxed);
        Unpacked(Cell::new(0))
    };
}

/// Whether an error of decompression was one of ours. A real one repeats until no refusal is left to explain it.
pub fn take_refusal() -> bool {
    REFUSALS.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
}

/// `unpack` also gives the number of bytes that it made. The first batch of a response is never refused.
fn within_limit<T>(refusal: T, unpack: impl FnOnce() -> (T, usize)) -> T {
    UNPACKED.with(|Unpacked(unpacked)| {
        if unpacked.get() >= (BYTES_IN_ALL / CONNECTIONS.load(Relaxed).max(1)).clamp(LIMITS.0, LIMITS.1) {
            REFUSALS.fetch_add(1, Relaxed);
            return refusal;
        }
        let (outcome, bytes) = unpack();
        unpacked.set(unpacked.get() + bytes);
        outcome
    })
}

type Pointer = *mut c_void;

unsafe extern "C" {
    fn __real_rd_kafka_broker_fetch_toppars(broker: Pointer, now: i64) -> c_int;
    fn __real_rd_gz_decompress(input: Pointer, len: c_int, out_len: &mut u64) -> Pointer;
    fn __real_rd_kafka_zstd_decompress(
        broker: Pointer,
        input: Pointer,
        len: usize,
        out: Pointer,
        out_len: &mut usize,
    ) -> c_int;
    fn __real_rd_kafka_lz4_decompress(
        broker: Pointer,
        checksum: c_int,
        offset: i64,
        input: Pointer,
        len: usize,
        out: Pointer,
        out_len: &mut usize,
    ) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_broker_fetch_toppars(broker: Pointer, now: i64) -> c_int {
    UNPACKED.with(|Unpacked(unpacked)| unpacked.set(0));
    // SAFETY: librdkafka's own arguments, passed on.
    unsafe { __real_rd_kafka_broker_fetch_toppars(broker, now) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_gz_decompress(input: Pointer, len: c_int, out_len: &mut u64) -> Pointer {
    // SAFETY: librdkafka's own arguments, passed on.
    within_limit(std::ptr::null_mut(), || {
        (unsafe { __real_rd_gz_decompress(input, len, out_len) }, *out_len as usize)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_zstd_decompress(
    broker: Pointer,
    input: Pointer,
    len: usize,
    out: Pointer,
    out_len: &mut usize,
) -> c_int {
    // SAFETY: librdkafka's own arguments, passed on.
    within_limit(BAD_COMPRESSION, || {
        (unsafe { __real_rd_kafka_zstd_decompress(broker, input, len, out, out_len) }, *out_len)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_lz4_decompress(
    broker: Pointer,
    checksum: c_int,
    offset: i64,
    input: Pointer,
    len: usize,
    out: Pointer,
    out_len: &mut usize,
) -> c_int {
    within_limit(BAD_COMPRESSION, || {
        // SAFETY: librdkafka's own arguments, passed on.
        (
            unsafe { __real_rd_kafka_lz4_decompress(broker, checksum, offset, input, len, out, out_len) },
            *out_len,
        )
    })
}
