//! A block's literals section (RFC 8878, section 3.1.1.3.1), and its Huffman code (section 4.2).

use super::bits::BitWriter;
use super::fse;

const MAX_BITS: usize = 11;
/// Fewer would not pay for a table.
const MIN_CODED: usize = 128;

const RAW: u64 = 0;
const WITH_TABLE: u64 = 2;
const WITH_LAST_TABLE: u64 = 3;
/// The widest header of each type.
const LONG_SIZES: u64 = 3 << 2;

/// Every byte has a code, so it serves later blocks too.
pub struct Huffman {
    codes: [u16; 256],
    lengths: [u8; 256],
}

/// Writes the section and returns its length. `known` is the code that the decoder has; without one it gets a new one.
#[inline(always)]
pub fn write(literals: &[u8], known: &mut Option<Huffman>, out: &mut [u8]) -> usize {
    const HEADER: usize = 5;
    let (mut kind, mut len) = (WITH_LAST_TABLE, HEADER);
    if known.is_none() && literals.len() >= MIN_CODED {
        let code = Huffman::new(literals);
        if let Some(described) = code.describe(&mut out[HEADER..]) {
            (*known, kind, len) = (Some(code), WITH_TABLE, HEADER + described);
        }
    }
    let sizes = LONG_SIZES | (literals.len() as u64) << 4;
    let Some(code) = known.as_ref().filter(|_| literals.len() >= MIN_CODED) else {
        out[..3].copy_from_slice(&(RAW | sizes).to_le_bytes()[..3]);
        out[3..][..literals.len()].copy_from_slice(literals);
        return 3 + literals.len();
    };
    let jump_table = len;
    len += 6;
    for (at, stream) in literals.chunks(literals.len().div_ceil(4)).enumerate() {
        let written = code.encode(stream, &mut out[len..]);
        if at < 3 {
            out[jump_table + 2 * at..][..2].copy_from_slice(&(written as u16).to_le_bytes());
        }
        len += written;
    }
    out[..HEADER].copy_from_slice(&(kind | sizes | ((len - HEADER) as u64) << 22).to_le_bytes()[..HEADER]);
    len
}

impl Huffman {
    fn new(sample: &[u8]) -> Self {
        // A byte that the sample lacks counts for less than any that it has.
        let mut counts = [1; 256];
        sample.iter().for_each(|byte| counts[usize::from(*byte)] += 4);
        let lengths = code_lengths(&counts);
        // The longest codes come first, and those of one length in the order of their bytes.
        let mut next = [0; MAX_BITS + 1];
        lengths.iter().for_each(|length| next[usize::from(*length) - 1] += 1);
        next[MAX_BITS] = 0;
        for length in (1..MAX_BITS).rev() {
            next[length] = (next[length] + next[length + 1]) / 2;
        }
        let codes = lengths.map(|length| {
            next[usize::from(length)] += 1;
            next[usize::from(length)] - 1
        });
        Self { codes, lengths }
    }

    /// `None` if the description is longer than the format allows.
    fn describe(&self, out: &mut [u8]) -> Option<usize> {
        // The last byte's weight follows from the others.
        let longest = self.lengths.iter().max()?;
        let weights: [u32; 255] = std::array::from_fn(|byte| (longest + 1 - self.lengths[byte]).into());
        let mut counts = [0; MAX_BITS + 1];
        weights.iter().for_each(|weight| counts[*weight as usize] += 1);
        let table = fse::Table::new(&counts, 6);
        let described = table.describe(&mut out[1..]);

        let mut bits = BitWriter::new(&mut out[1 + described..]);
        let mut states = [table.start(weights[254]), table.start(weights[253])];
        for (at, weight) in weights[..253].iter().enumerate().rev() {
            table.encode(&mut states[at % 2], *weight, &mut bits);
            bits.flush();
        }
        table.finish(states[1], &mut bits);
        table.finish(states[0], &mut bits);
        let len = described + bits.finish_with_marker();
        out[0] = len as u8;
        (len < 128).then_some(1 + len)
    }

    #[inline(always)]
    fn encode(&self, literals: &[u8], out: &mut [u8]) -> usize {
        let mut bits = BitWriter::new(out);
        let joined = |bytes: &[u8]| {
            bytes.iter().fold((0, 0), |(code, length), &byte| {
                let (next, more) = (self.codes[usize::from(byte)], self.lengths[usize::from(byte)]);
                (code << more | u64::from(next), length + u32::from(more))
            })
        };
        let (first, groups) = literals.as_rchunks::<5>();
        for group in groups.iter().rev() {
            let (code, length) = joined(group);
            bits.put(code, length);
            bits.flush();
        }
        let (code, length) = joined(first);
        bits.put(code, length);
        bits.finish_with_marker()
    }
}

/// The best code of at most [`MAX_BITS`], by the package-merge algorithm.
fn code_lengths(counts: &[u32; 256]) -> [u8; 256] {
    let mut leaves: [(u32, u8); 256] = std::array::from_fn(|byte| (counts[byte], byte as u8));
    leaves.sort_unstable();
    let mut is_leaf = [[false; 512]; MAX_BITS];
    let (mut packages, mut merged) = (Vec::with_capacity(256), Vec::with_capacity(512));
    for is_leaf in &mut is_leaf {
        let (mut leaf, mut package) = (0, 0);
        merged.clear();
        merged.extend(is_leaf[..leaves.len() + packages.len()].iter_mut().map(|is_leaf| {
            let leaf_count = leaves.get(leaf).map_or(u32::MAX, |(count, _)| *count);
            let package_count = packages.get(package).copied().unwrap_or(u32::MAX);
            *is_leaf = leaf_count <= package_count;
            (leaf, package) = (leaf + usize::from(*is_leaf), package + usize::from(!*is_leaf));
            leaf_count.min(package_count)
        }));
        packages.clear();
        packages.extend(merged.as_chunks().0.iter().map(|[left, right]| left + right));
    }
    let (mut lengths, mut taken) = ([0; 256], 2 * leaves.len() - 2);
    for is_leaf in is_leaf.iter().rev() {
        let taken_leaves = is_leaf[..taken].iter().filter(|is_leaf| **is_leaf).count();
        leaves[..taken_leaves].iter().for_each(|(_, byte)| lengths[usize::from(*byte)] += 1);
        taken = 2 * (taken - taken_leaves);
    }
    lengths
}
