//! A range of values for each byte of a text, all checked at once. The tail patterns of both formats use it.

use std::ops::RangeInclusive;

use crate::simd;

#[derive(Default)]
pub(crate) struct Ranges {
    lowest: Vec<u8>,
    spread: Vec<u8>,
    misses: u32,
}

impl Ranges {
    const MAX_BYTES: usize = 2048;

    /// Always false for text shorter than a block, which is as quick to parse.
    #[inline]
    pub fn admits(&mut self, bytes: &[u8]) -> bool {
        let (true, Some(last), Some(lowest), Some(spread)) = (
            bytes.len() == self.lowest.len(),
            bytes.last_chunk(),
            self.lowest.last_chunk(),
            self.spread.last_chunk(),
        ) else {
            return false;
        };
        let blocks = bytes.as_chunks().0.iter().zip(self.lowest.as_chunks().0).zip(self.spread.as_chunks().0);
        let admits = simd::all_within(blocks.chain([((last, lowest), spread)]));
        self.misses = self.misses.saturating_sub(admits.into());
        admits
    }

    /// Resets the ranges to exactly these bytes. After many misses it mostly skips that, and returns false.
    pub fn restart(&mut self, bytes: &[u8]) -> bool {
        self.misses = if self.misses >= 64 { 32 } else { self.misses + 4 };
        if self.misses > 32 || bytes.len() > Self::MAX_BYTES {
            return false;
        }
        bytes.clone_into(&mut self.lowest);
        self.spread.clear();
        self.spread.resize(bytes.len(), 0);
        true
    }

    pub fn allow(&mut self, at: usize, values: RangeInclusive<u8>) {
        (self.lowest[at], self.spread[at]) = (*values.start(), values.end() - values.start());
    }

    pub fn admit_nothing(&mut self) {
        self.lowest.clear();
    }
}
