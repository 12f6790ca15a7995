//! Finds a block's matches. It looks only where a value or a word begins, and extends what it finds both ways.
//!
//! Anchors and tables only suggest where to look: every match is made by comparing the text.

use std::hint::select_unpredictable as select;

use snowsink_decode::simd::{self, BLOCK};

use super::sequences::Sequence;
use super::{MAX_BLOCK_BYTES, WINDOW_LOG};

const TABLE_LOG: u32 = 15;
const PLACE_MASK: u32 = (1 << WINDOW_LOG) - 1;
/// A shorter match costs more bits than its literals.
const MIN_MATCH: u32 = 6;
/// A comparison reads this far each way.
const REACH: u32 = BLOCK as u32;
/// A match that has run this far into a value is taken to be the best there is.
const OVERLAP: u32 = 8;
/// A word that begins this near its value's end is left to the next key's match.
const LAST_WORD: u32 = 4;
/// Columns beyond this share their entries, which only costs bytes.
const COLUMNS: usize = 2048;
/// Literals are copied this many at a time.
const COPY_BYTES: usize = 48;
/// So many places are looked up before any is compared. The lookups then do not wait for each other, and the
/// earlier text has reached the cache when its turn comes. That takes 7% off the encoder's time.
const CANDIDATES_AT_ONCE: usize = 128;

/// Where a value begins in the text.
#[derive(Clone, Copy)]
pub struct Anchor {
    pub at: u32,
    pub column: u16,
    /// How many bytes from there on may have words.
    pub text_len: u16,
}

#[derive(Clone, Copy, Default)]
struct Match {
    start: u32,
    end: u32,
    distance: u32,
}

pub struct Matcher {
    table: Table,
    matches: Vec<Match>,
    sequences: Vec<Sequence>,
    literals: Vec<u8>,
}

impl Matcher {
    pub fn new() -> Self {
        let most_matches = MAX_BLOCK_BYTES / MIN_MATCH as usize + 1;
        Self {
            table: Table { places: Box::new([0; _]), latest: Box::new([0; _]) },
            matches: vec![Match::default(); most_matches],
            sequences: vec![Sequence::default(); most_matches],
            literals: vec![0; MAX_BLOCK_BYTES + COPY_BYTES],
        }
    }

    /// For a text that starts anew.
    pub fn forget(&mut self) {
        self.table.places.fill(0);
        self.table.latest.fill(0);
    }

    /// Splits `text[start..end]` into sequences and literals. `anchors` lie in that range, in order.
    #[inline(always)]
    pub fn parse(&mut self, text: &[u8], start: u32, end: u32, anchors: &[Anchor]) -> (&[Sequence], &[u8]) {
        let count = self.search(text, start, end, anchors);
        let literals = self.gather(text, start, end, count);
        (&self.sequences[..count], &self.literals[..literals])
    }

    #[inline(always)]
    fn search(&mut self, text: &[u8], start: u32, end: u32, anchors: &[Anchor]) -> usize {
        let mut found = Found { text, covered: start, limit: end, matches: &mut self.matches, count: 0 };
        let mut candidates = Candidates { text, pairs: [(0, 0); _], count: 0 };
        for &Anchor { at, column, text_len } in anchors.iter().skip_while(|anchor| anchor.at < REACH) {
            candidates.add(at, self.table.swap_value(text, at, column));
            let words_end = (at + u32::from(text_len)).saturating_sub(LAST_WORD + 1);
            let mut from = at;
            loop {
                if candidates.count >= CANDIDATES_AT_ONCE {
                    found.compare_all(&mut candidates);
                }
                if from >= words_end {
                    break;
                }
                let wanted = u32::MAX >> REACH.saturating_sub(words_end - from);
                let mut gaps = simd::word_gaps(bytes_at(text, from)) & wanted;
                while gaps != 0 {
                    let word = from + gaps.trailing_zeros() + 1;
                    candidates.add(word, self.table.swap(text, word, 0));
                    gaps &= gaps - 1;
                }
                from += REACH;
            }
        }
        found.compare_all(&mut candidates);
        found.count
    }

    /// Turns the matches into sequences, and copies what lies between them. Returns how many literals there are.
    #[inline(always)]
    fn gather(&mut self, text: &[u8], mut from: u32, end: u32, count: usize) -> usize {
        let (out, mut len, mut last_distance) = (&mut self.literals[..], 0, 0);
        for (found, sequence) in self.matches[..count].iter().zip(&mut self.sequences) {
            let literals = found.start - from;
            out[len..len + COPY_BYTES].copy_from_slice(bytes_at::<COPY_BYTES>(text, from));
            if literals as usize > COPY_BYTES {
                copy(&text[from as usize..found.start as usize], &mut out[len..]);
            }
            let repeats = (found.distance == last_distance) & (literals > 0);
            let offset = select(repeats, 1, found.distance + 3);
            *sequence = Sequence { literals, length: found.end - found.start - 3, offset };
            (from, len, last_distance) = (found.end, len + literals as usize, found.distance);
        }
        copy(&text[from as usize..end as usize], &mut out[len..]);
        len + (end - from) as usize
    }
}

/// Where things were last seen. No place is 0.
struct Table {
    /// By the hash of eight bytes: their latest place, and above that more bits of the hash.
    places: Box<[u32; 1 << TABLE_LOG]>,
    /// Each column's latest value, which at least has the same key before it.
    latest: Box<[u32; COLUMNS]>,
}

impl Table {
    /// Notes a place. Returns the last one with these bytes, or else 0 or more than any place.
    #[inline(always)]
    fn swap(&mut self, text: &[u8], at: u32, salt: u16) -> u32 {
        let bytes = u64::from_le_bytes(*bytes_at(text, at));
        let hash = bytes.wrapping_add(salt.into()).wrapping_mul(0x9e37_79b1_85eb_ca87);
        let tag = (hash >> (32 - TABLE_LOG)) as u32 & !PLACE_MASK;
        std::mem::replace(&mut self.places[(hash >> (64 - TABLE_LOG)) as usize], tag | at) ^ tag
    }

    /// The same for a value, which falls back on its column's latest.
    #[inline(always)]
    fn swap_value(&mut self, text: &[u8], at: u32, column: u16) -> u32 {
        let same_key = std::mem::replace(&mut self.latest[usize::from(column) % COLUMNS], at);
        let same_value = self.swap(text, at, column);
        select(is_before(same_value, at), same_value, same_key)
    }
}

#[inline(always)]
fn is_before(earlier: u32, at: u32) -> bool {
    earlier.wrapping_sub(1) < at - 1
}

/// Places that wait to be compared, each with an earlier one.
struct Candidates<'a> {
    text: &'a [u8],
    /// As many as a byte can count, so that no index needs a check.
    pairs: [(u32, u32); 256],
    count: usize,
}

impl Candidates<'_> {
    /// Keeps the pair only if `earlier` is a place, with no branch on that.
    #[inline(always)]
    fn add(&mut self, at: u32, earlier: u32) {
        let is_place = is_before(earlier, at);
        self.pairs[usize::from(self.count as u8)] = (at, earlier);
        self.count += usize::from(is_place);
        let first = (select(is_place, earlier, at) - REACH) as usize;
        simd::prefetch(self.text, first, 0);
        simd::prefetch(self.text, first, 2 * BLOCK);
    }
}

/// A block's matches so far.
struct Found<'a> {
    text: &'a [u8],
    /// Where the last match ends, and where the block does.
    covered: u32,
    limit: u32,
    matches: &'a mut [Match],
    count: usize,
}

impl Found<'_> {
    #[inline(always)]
    fn compare_all(&mut self, candidates: &mut Candidates<'_>) {
        for &(at, earlier) in &candidates.pairs[..std::mem::take(&mut candidates.count)] {
            if at + OVERLAP >= self.covered {
                self.compare(at, earlier);
            }
        }
    }

    /// Adds what is the same around two places, if enough of it is not covered yet.
    #[inline(always)]
    fn compare(&mut self, at: u32, earlier: u32) {
        let Self { text, covered, limit, .. } = *self;
        let distance = at - earlier;
        let around = |at: u32| bytes_at::<{ 2 * BLOCK }>(text, at - REACH).as_chunks::<BLOCK>().0;
        let same = |at: u32| simd::equal(bytes_at(text, at), bytes_at(text, at - distance));
        let (here, there) = (around(at), around(earlier));
        let mut before = simd::equal(&here[0], &there[0]).leading_ones();
        let mut after = simd::equal(&here[1], &there[1]).trailing_ones();
        let (mut start, mut end) = (at - before, at + after);
        while after == REACH && end < limit {
            after = same(end).trailing_ones();
            end += after;
        }
        while before == REACH && start > covered && start - distance >= REACH {
            before = same(start - REACH).leading_ones();
            start -= before;
        }
        let (start, end) = (start.max(covered), end.min(limit));
        let is_kept = end >= start + MIN_MATCH;
        self.matches[self.count] = Match { start, end, distance };
        self.count += usize::from(is_kept);
        self.covered = select(is_kept, end, covered);
    }
}

#[inline(always)]
fn bytes_at<const N: usize>(text: &[u8], at: u32) -> &[u8; N] {
    text[at as usize..at as usize + N].try_into().expect("the range has N bytes")
}

/// Not inlined, or the compiler would turn the fixed copy beside it into this same call.
#[inline(never)]
fn copy(bytes: &[u8], out: &mut [u8]) {
    out[..bytes.len()].copy_from_slice(bytes);
}
