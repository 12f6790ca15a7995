//! Writes zstd frames (RFC 8878) of NDJSON whose writer says where each value begins.
//!
//! libzstd searches at every byte and builds its codes anew for each block. This searches only at values and words,
//! and keeps its codes for several blocks. libzstd's decoder is its oracle in the tests.

mod bits;
mod fse;
mod literals;
mod matcher;
mod sequences;
#[cfg(test)]
mod tests;

use std::hash::Hasher;
use std::ops::Range;

use snowsink_decode::simd;
use twox_hash::XxHash64;

pub use self::matcher::Anchor;
use self::matcher::Matcher;

pub const MAX_BLOCK_BYTES: usize = 128 * 1024;
const WINDOW_LOG: u32 = 22;
/// A block must end before this place in its text.
pub const MAX_TEXT_BYTES: usize = (1 << WINDOW_LOG) - PADDING;
/// How many bytes must follow a block in its text. They may hold anything.
pub const PADDING: usize = 128;

/// The magic number, the flag for a checksum, and the window.
const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 4, (WINDOW_LOG as u8 - 10) << 3];
const EMPTY_LAST_BLOCK: [u8; 3] = [1, 0, 0];
const RAW_BLOCK: usize = 0;
const COMPRESSED_BLOCK: usize = 2;

pub struct Block<'a> {
    /// The frame's latest blocks, this one, and [`PADDING`].
    pub text: &'a [u8],
    pub range: Range<usize>,
    /// Those in the range, in order.
    pub anchors: &'a [Anchor],
}

pub struct Compressor {
    matcher: Matcher,
    /// The codes that the decoder has from an earlier block of the frame.
    huffman: Option<literals::Huffman>,
    tables: Option<sequences::Tables>,
    blocks: usize,
    /// Of the text, so that a mistake here makes Snowflake refuse the body, and never store other values.
    checksum: XxHash64,
    /// No literal takes more than 11 bits, and no sequence more than twice the bytes that it stands for.
    block: Vec<u8>,
}

impl Compressor {
    pub fn new() -> Self {
        let block = vec![0; 2 * MAX_BLOCK_BYTES + 1024];
        Self {
            matcher: Matcher::new(),
            huffman: None,
            tables: None,
            blocks: 0,
            checksum: XxHash64::default(),
            block,
        }
    }

    /// Begins a frame, and a new text.
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        out.extend(FRAME_HEADER);
        (self.blocks, self.checksum) = (0, XxHash64::default());
        self.forget_text();
    }

    /// The next block is the start of its text.
    pub fn forget_text(&mut self) {
        self.matcher.forget();
    }

    pub fn add(&mut self, Block { text, range, anchors }: Block<'_>, out: &mut Vec<u8>) {
        assert!(range.len() <= MAX_BLOCK_BYTES && range.end <= MAX_TEXT_BYTES);
        // The first block has no distant matches, so its codes are soon replaced.
        if self.blocks == 2 || self.blocks.is_multiple_of(8) {
            (self.huffman, self.tables) = (None, None);
        }
        self.blocks += 1;
        self.checksum.write(&text[range.clone()]);
        let len = simd::with_avx2(
            #[inline(always)]
            || {
                let (sequences, literals) =
                    self.matcher.parse(text, range.start as u32, range.end as u32, anchors);
                let len = literals::write(literals, &mut self.huffman, &mut self.block);
                len + sequences::write(sequences, &mut self.tables, &mut self.block[len..])
            },
        );
        let (kind, content) = if len < range.len() {
            (COMPRESSED_BLOCK, &self.block[..len])
        } else {
            // The decoder will not see this block's codes.
            (self.huffman, self.tables) = (None, None);
            (RAW_BLOCK, &text[range])
        };
        out.extend(&(kind << 1 | content.len() << 3).to_le_bytes()[..3]);
        out.extend(content);
    }

    pub fn end(&mut self, out: &mut Vec<u8>) {
        out.extend(EMPTY_LAST_BLOCK);
        out.extend((self.checksum.finish() as u32).to_le_bytes());
    }
}
