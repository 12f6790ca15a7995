//! Finite State Entropy (RFC 8878, section 4.1). Every symbol gets a code, so a table serves later blocks too.

use super::bits::BitWriter;

const MAX_STATES: usize = 512;
const MAX_SYMBOLS: usize = 64;

pub struct Table {
    log: u32,
    /// How many of the `1 << log` states each symbol has.
    shares: Vec<u32>,
    states: [u16; MAX_STATES],
    symbols: [Symbol; MAX_SYMBOLS],
}

#[derive(Clone, Copy, Default)]
struct Symbol {
    /// Added to a state, it gives the number of bits to write in the upper half.
    bits_delta: u32,
    state_delta: u32,
}

impl Table {
    /// `log` is 5 to 9, and gives more states than there are symbols.
    pub fn new(counts: &[u32], log: u32) -> Self {
        let (size, shares) = (1 << log, shares(counts, 1 << log));
        let (mut spread, mut at) = ([0; MAX_STATES], 0);
        let (mut symbols, mut next) = ([Symbol::default(); MAX_SYMBOLS], [0; MAX_SYMBOLS]);
        let mut total = 0u32;
        for (symbol, &share) in shares.iter().enumerate() {
            for _ in 0..share {
                spread[at] = symbol as u8;
                at = (at + size / 2 + size / 8 + 3) & (size - 1);
            }
            let most_bits = log - (share - 1).checked_ilog2().unwrap_or(0);
            symbols[symbol] = Symbol {
                bits_delta: (most_bits << 16) - (share << most_bits),
                state_delta: total.wrapping_sub(share),
            };
            next[symbol] = total as usize;
            total += share;
        }
        let mut states = [0; MAX_STATES];
        for (state, &symbol) in spread[..size].iter().enumerate() {
            states[next[usize::from(symbol)]] = (size + state) as u16;
            next[usize::from(symbol)] += 1;
        }
        Self { log, shares, states, symbols }
    }

    /// Writes the table for the decoder, and returns the length.
    pub fn describe(&self, out: &mut [u8]) -> usize {
        let mut bits = BitWriter::new(out);
        bits.put((self.log - 5).into(), 4);
        let mut remaining = (1u32 << self.log) + 1;
        for &share in &self.shares {
            let (width, value) = (remaining.ilog2(), share + 1);
            let short_values = (2 << width) - 1 - remaining;
            let written = if value >= 1 << width { value + short_values } else { value };
            bits.put(written.into(), width + u32::from(value >= short_values));
            bits.flush();
            remaining -= share;
        }
        bits.finish()
    }

    /// The state for the symbol that is decoded last.
    #[inline(always)]
    pub fn start(&self, symbol: u32) -> u32 {
        let symbol = self.symbols[symbol as usize % MAX_SYMBOLS];
        let count = (symbol.bits_delta + (1 << 15)) >> 16;
        self.next(((count << 16) - symbol.bits_delta) >> count, symbol)
    }

    /// Writes up to `log` bits.
    #[inline(always)]
    pub fn encode(&self, state: &mut u32, symbol: u32, bits: &mut BitWriter<'_>) {
        let symbol = self.symbols[symbol as usize % MAX_SYMBOLS];
        let count = (*state + symbol.bits_delta) >> 16;
        bits.put_low(*state, count);
        *state = self.next(*state >> count, symbol);
    }

    #[inline(always)]
    pub fn finish(&self, state: u32, bits: &mut BitWriter<'_>) {
        bits.put_low(state, self.log);
    }

    #[inline(always)]
    fn next(&self, rest: u32, symbol: Symbol) -> u32 {
        self.states[rest.wrapping_add(symbol.state_delta) as usize % MAX_STATES].into()
    }
}

/// Divides `size` in proportion to `counts`, with at least one for each.
fn shares(counts: &[u32], size: u32) -> Vec<u32> {
    let total = counts.iter().sum::<u32>().max(1);
    let spare = size - counts.len() as u32;
    let mut shares: Vec<u32> = counts.iter().map(|count| 1 + count * spare / total).collect();
    // Rounding down leaves some over. Each goes where it saves the most bits.
    for _ in shares.iter().sum()..size {
        let gain = |at: usize, other: usize| counts[at] * (2 * shares[other] + 1);
        let best = (0..counts.len()).max_by(|&left, &right| gain(left, right).cmp(&gain(right, left)));
        shares[best.unwrap_or(0)] += 1;
    }
    shares
}
