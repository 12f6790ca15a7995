//! Fetches the next record from memory while this one is decoded.
//!
//! Records come from another core or from main memory, and waiting for one with a schema takes a quarter
//! of its decoding. A burst of prefetches would wait just as long, so they are spread over the columns.

const LINE: usize = 64;
/// Past this the processor's own prefetcher takes over.
const MOST_BYTES: usize = 8192;

const BURST_BYTES: usize = 768;

/// Only addresses, which are never read through, so the record need not outlive this.
#[derive(Default)]
pub(crate) struct Prefetch {
    next: usize,
    end: usize,
    stride: usize,
}

impl Prefetch {
    #[inline]
    pub fn start(&mut self, upcoming: &[u8]) {
        let next = upcoming.as_ptr().addr();
        *self = Self { next, end: next + upcoming.len().min(MOST_BYTES), stride: 0 };
    }

    /// Divides the cache lines among about this many steps. A short record is fetched in one.
    #[inline]
    pub fn spread(&mut self, steps: usize) {
        let bytes = self.end.saturating_sub(self.next);
        self.stride = if bytes <= BURST_BYTES { bytes } else { (bytes >> steps.clamp(1, 16).ilog2()) + 1 };
    }

    #[inline(always)]
    pub fn step(&mut self) {
        if self.next >= self.end {
            return;
        }
        let stop = self.end.min(self.next + self.stride);
        while self.next < stop {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 processor has SSE, and a prefetch is a hint that may name any address.
            unsafe {
                use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(self.next));
            }
            self.next += LINE;
        }
    }
}
