//! The output buffer, and strings and binaries as JSON text.
//!
//! The buffer is longer than its content. So a short piece is written as one store of a fixed
//! size, of which only the start counts, where `Vec` would call `memcpy`.

use base64::prelude::{BASE64_STANDARD, Engine};

use snowsink_decode::simd::marks_at;

use super::row_zstd::{Anchor, Block, PADDING};
use super::scalar::Scalar;

/// The width of the fixed stores.
pub const BLOCK: usize = snowsink_decode::simd::BLOCK;

/// How each ASCII character is escaped, with the length in the last byte.
static ESCAPES: [[u8; 8]; 128] = {
    let (mut table, mut byte) = ([[0; 8]; 128], 0);
    while byte < 128 {
        let letter = match byte as u8 {
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            ..b' ' => b'u',
            other => other,
        };
        let (high, low) = (b'0' + byte as u8 / 16, b"0123456789abcdef"[byte % 16]);
        table[byte] = [b'\\', letter, b'0', b'0', high, low, 0, if letter == b'u' { 6 } else { 2 }];
        byte += 1;
    }
    table
};

/// Callers [`reserve`](Self::reserve) before they write.
#[derive(Default)]
pub struct Text {
    buffer: Vec<u8>,
    len: usize,
    /// How much has been compressed. It stays for later matches to refer to.
    taken: usize,
    /// Of the text that is not taken.
    anchors: Vec<Anchor>,
}

impl Text {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    pub fn clear(&mut self) {
        (self.len, self.taken) = (0, 0);
        self.anchors.clear();
    }

    /// Also clears.
    pub fn shrink_to(&mut self, size: usize) {
        self.clear();
        self.buffer.truncate(size);
        self.buffer.shrink_to(size);
    }

    pub fn taken(&self) -> usize {
        self.taken
    }

    /// The next `len` bytes that are not taken.
    pub fn block(&mut self, len: usize) -> Block<'_> {
        self.reserve(PADDING);
        let range = self.taken..self.taken + len;
        Block { text: &self.buffer, anchors: &self.anchors[..self.anchors_before(range.end)], range }
    }

    pub fn take(&mut self, len: usize) -> &[u8] {
        self.taken += len;
        self.anchors.drain(..self.anchors_before(self.taken));
        &self.buffer[self.taken - len..self.taken]
    }

    fn anchors_before(&self, end: usize) -> usize {
        self.anchors.partition_point(|anchor| (anchor.at as usize) < end)
    }

    pub fn drop_taken(&mut self) {
        let count = std::mem::take(&mut self.taken);
        if count > 0 {
            self.buffer.copy_within(count..self.len, 0);
            self.len -= count;
            self.anchors.iter_mut().for_each(|anchor| anchor.at -= count as u32);
        }
    }

    /// Tells the compressor where a value begins, and how much of it may have words.
    #[inline(always)]
    pub fn anchor(&mut self, at: usize, column: u16, text_len: usize) {
        self.anchors.push(Anchor { at: at as u32, column, text_len: text_len.min(u16::MAX.into()) as u16 });
    }

    #[inline(always)]
    pub fn reserve(&mut self, additional: usize) {
        if self.buffer.len() - self.len < additional {
            self.grow(additional);
        }
    }

    #[cold]
    fn grow(&mut self, additional: usize) {
        self.buffer.resize(self.len + additional + self.len / 8, 0);
    }

    /// Stores all of `block` and keeps its first `len` bytes.
    #[inline(always)]
    pub fn store<const N: usize>(&mut self, block: &[u8; N], len: usize) {
        self.buffer[self.len..][..N].copy_from_slice(block);
        self.len += len;
    }

    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.store(bytes, N);
    }

    /// Lends the room for one member with a short value, and keeps what is written there.
    #[inline(always)]
    pub fn scalar<R>(&mut self, write: impl FnOnce(&mut Scalar<'_>) -> R) -> R {
        let mut scalar = Scalar::new(self.buffer[self.len..].first_chunk_mut().expect("the caller reserves"));
        let result = write(&mut scalar);
        self.len += scalar.len();
        result
    }

    /// Not inlined, or the compiler would turn the fixed stores beside it into this same call.
    #[inline(never)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.buffer[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Writes the first `len` bytes of `source` as the inside of a JSON string; quickest if two more blocks
    /// can be read behind them. Reserves for itself, and leaves `spare` bytes of room.
    pub fn escaped(&mut self, source: &[u8], len: usize, spare: usize) {
        /// A block of six-byte escapes, and what the last stores write beyond it.
        const ROOM: usize = 8 * BLOCK;
        let mut padded = [0; 2 * BLOCK];
        for start in (0..len).step_by(BLOCK) {
            let (rest, count) = (&source[start..], BLOCK.min(len - start));
            let window = rest.first_chunk().unwrap_or_else(|| {
                padded[..count].copy_from_slice(&rest[..count]);
                &padded
            });
            self.reserve(ROOM + spare);
            let room = &mut self.buffer[self.len..][..ROOM];
            let mut special = marks_at(window, 0).special() & u32::MAX >> (BLOCK - count);
            let (mut from, mut to) = (0, 0);
            loop {
                room[to..][..BLOCK].copy_from_slice(&window[from..][..BLOCK]);
                if special == 0 {
                    break;
                }
                let at = special.trailing_zeros() as usize;
                let escape = &ESCAPES[usize::from(window[at] & 0x7f)];
                to += at - from;
                room[to..][..8].copy_from_slice(escape);
                (from, to, special) = (at + 1, to + usize::from(escape[7]), special & (special - 1));
            }
            self.len += to + count - from;
        }
        self.reserve(spare);
    }

    pub fn hex(&mut self, bytes: &[u8]) {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let (pairs, _) = self.buffer[self.len..][..2 * bytes.len()].as_chunks_mut::<2>();
        for (pair, byte) in pairs.iter_mut().zip(bytes) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        self.len += 2 * bytes.len();
    }

    pub fn base64(&mut self, bytes: &[u8]) {
        self.len +=
            BASE64_STANDARD.encode_slice(bytes, &mut self.buffer[self.len..]).expect("the caller reserves");
    }
}
