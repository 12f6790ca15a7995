//! The bit stream that all of zstd's entropy codes write: the first bit is the lowest.

/// Writes into a buffer that is large enough, with eight bytes to spare.
pub struct BitWriter<'a> {
    out: &'a mut [u8],
    len: usize,
    pending: u64,
    count: u32,
}

impl<'a> BitWriter<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0, pending: 0, count: 0 }
    }

    /// `value` has no more than `count` bits. Up to 56 bits fit between two flushes.
    #[inline(always)]
    pub fn put(&mut self, value: u64, count: u32) {
        debug_assert!(value >> count == 0 && self.count + count < 64);
        self.pending |= value << self.count;
        self.count += count;
    }

    /// The low `count` bits of `value`.
    #[inline(always)]
    pub fn put_low(&mut self, value: u32, count: u32) {
        self.put(u64::from(value) & ((1 << count) - 1), count);
    }

    #[inline(always)]
    pub fn flush(&mut self) {
        self.out[self.len..self.len + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.len += self.count as usize / 8;
        self.pending >>= self.count & 56;
        self.count %= 8;
    }

    /// Pads the last byte, and returns the length.
    #[inline(always)]
    pub fn finish(mut self) -> usize {
        self.flush();
        self.len + usize::from(self.count > 0)
    }

    /// Ends a stream that is read backwards, from its highest set bit.
    #[inline(always)]
    pub fn finish_with_marker(mut self) -> usize {
        self.put(1, 1);
        self.finish()
    }
}
