//! A block's sequences section (RFC 8878, section 3.1.1.3.2).

use super::WINDOW_LOG;
use super::bits::BitWriter;
use super::fse::Table;

/// Some literals and then a match, in the numbers that the format codes.
#[derive(Clone, Copy, Default)]
pub struct Sequence {
    pub literals: u32,
    /// The match's length less 3.
    pub length: u32,
    /// The distance plus 3, or 1 for the last sequence's if there are literals.
    pub offset: u32,
}

/// For literal lengths, offsets and match lengths, in that order.
pub struct Tables([Table; 3]);

const NEW_TABLES: u8 = 0b10_10_10_00;
const LAST_TABLES: u8 = 0b11_11_11_00;

/// A symbol, and how many low bits of the value follow it.
type Code = (u32, u32);

/// The codes of the lengths below 128. From there on each power of two has one.
const fn short_codes(exact: usize, extra_bits: &[u8]) -> [(u8, u8); 128] {
    let (mut codes, mut symbol, mut value) = ([(0, 0); 128], 0, 0);
    while value < codes.len() {
        let bits = if symbol < exact { 0 } else { extra_bits[symbol - exact] };
        codes[value] = (symbol as u8, bits);
        value += 1;
        symbol += value.is_multiple_of(1 << bits) as usize;
    }
    codes
}

static LITERAL_CODES: [(u8, u8); 128] = short_codes(16, &[1, 1, 1, 1, 2, 2, 3, 3, 4, 6]);
static MATCH_CODES: [(u8, u8); 128] = short_codes(32, &[1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5]);

impl Sequence {
    #[inline(always)]
    fn codes(&self) -> [Code; 3] {
        let log = |value: u32| (value | 1).ilog2();
        let length = |value: u32, short: &[(u8, u8); 128], long: u32| match short.get(value as usize) {
            Some(&(symbol, bits)) => (symbol.into(), bits.into()),
            None => (long + log(value), log(value)),
        };
        [
            length(self.literals, &LITERAL_CODES, 19),
            (log(self.offset), log(self.offset)),
            length(self.length, &MATCH_CODES, 36),
        ]
    }
}

impl Tables {
    fn new(sample: &[Sequence]) -> Self {
        let mut counts = [[0; 53]; 3];
        for sequence in sample {
            for (counts, (symbol, _)) in counts.iter_mut().zip(sequence.codes()) {
                counts[symbol as usize] += 1;
            }
        }
        let [literals, offsets, lengths] = &counts;
        let offsets = &offsets[..=WINDOW_LOG as usize];
        Self([Table::new(&literals[..36], 9), Table::new(offsets, 8), Table::new(lengths, 9)])
    }
}

/// Writes the section and returns its length. `known` is the tables that the decoder has; without them it gets new ones.
#[inline(always)]
pub fn write(sequences: &[Sequence], known: &mut Option<Tables>, out: &mut [u8]) -> usize {
    // The third form of the count is for more matches than a block has room for.
    let (count, mut len) = (sequences.len(), 1);
    assert!(count < 0x7f00);
    out[0] = count as u8;
    if count >= 0x80 {
        (out[0], out[1], len) = (0x80 | (count >> 8) as u8, count as u8, 2);
    }
    let Some((last, earlier)) = sequences.split_last() else { return len };
    out[len] = if known.is_some() { LAST_TABLES } else { NEW_TABLES };
    len += 1;
    let Tables([literals, offsets, lengths]) = known.get_or_insert_with(|| {
        let tables = Tables::new(sequences);
        tables.0.iter().for_each(|table| len += table.describe(&mut out[len..]));
        tables
    });

    let mut bits = BitWriter::new(&mut out[len..]);
    let [literal, offset, length] = last.codes();
    let mut states = (literals.start(literal.0), offsets.start(offset.0), lengths.start(length.0));
    bits.put_low(last.literals, literal.1);
    bits.put_low(last.length, length.1);
    bits.put_low(last.offset, offset.1);
    bits.flush();
    for sequence in earlier.iter().rev() {
        let [literal, offset, length] = sequence.codes();
        offsets.encode(&mut states.1, offset.0, &mut bits);
        lengths.encode(&mut states.2, length.0, &mut bits);
        literals.encode(&mut states.0, literal.0, &mut bits);
        // The states take up to 26 bits and the offset 22, which leaves 8 for the lengths.
        if literal.1 + length.1 > 8 {
            std::hint::cold_path();
            bits.flush();
        }
        bits.put_low(sequence.literals, literal.1);
        bits.put_low(sequence.length, length.1);
        bits.put_low(sequence.offset, offset.1);
        bits.flush();
    }
    lengths.finish(states.2, &mut bits);
    offsets.finish(states.1, &mut bits);
    literals.finish(states.0, &mut bits);
    len + bits.finish_with_marker()
}
