//! Works on 32 bytes at once, for the decoder and the NDJSON encoder. The default build runs on any processor.

use self::lanes::Lanes;

macro_rules! operations {
    ($(fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {
        impl Lanes {
            $(
                #[inline(always)]
                #[allow(unused_unsafe)]
                pub fn $name $arguments -> $result {
                    // SAFETY: every x86-64 has SSE2 and every aarch64 has NEON. Only `load` touches memory,
                    // and it reads its 16 bytes with no need of alignment.
                    unsafe { $body }
                }
            )*
        }
    };
}

pub const BLOCK: usize = 32;
/// A block, and what the last store of [`squeeze`] may write beyond it.
pub(crate) const ROOM: usize = BLOCK + 8;

/// One bit for each byte of a block, the first byte lowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marks {
    pub quotes: u32,
    pub backslashes: u32,
    pub controls: u32,
}

impl Marks {
    /// The bytes that a JSON string cannot hold as they are.
    #[inline(always)]
    pub fn special(self) -> u32 {
        self.quotes | self.backslashes | self.controls
    }
}

/// Marks the block at `at`. What lies past the end counts as control characters.
#[inline(always)]
pub fn marks_at(bytes: &[u8], at: usize) -> Marks {
    match bytes.get(at..).and_then(|rest| rest.first_chunk()) {
        Some(block) => marks(block),
        None => marks_of_tail(bytes, at),
    }
}

/// The place of the first byte from `at` on that a JSON string cannot hold as it is, or else the end.
#[inline(always)]
pub fn next_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(block) = bytes.get(at..).and_then(|rest| rest.first_chunk::<BLOCK>()) {
        match special(block) {
            0 => at += BLOCK,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    at + special_of_tail(bytes, at)
}

#[inline(never)]
fn special_of_tail(bytes: &[u8], at: usize) -> usize {
    marks_of_tail(bytes, at).special().trailing_zeros() as usize
}

#[inline]
fn marks_of_tail(bytes: &[u8], at: usize) -> Marks {
    let rest = bytes.get(at..).unwrap_or_default();
    let Some(last) = bytes.last_chunk() else {
        let mut block = [0; BLOCK];
        block[..rest.len()].copy_from_slice(rest);
        return marks(&block);
    };
    let Marks { quotes, backslashes, controls } = marks(last);
    let shift = |bits: u32| (u64::from(bits) >> (BLOCK - rest.len())) as u32;
    Marks {
        quotes: shift(quotes),
        backslashes: shift(backslashes),
        controls: shift(controls) | !0 << rest.len(),
    }
}

#[inline(always)]
pub(crate) fn marks(block: &[u8; BLOCK]) -> Marks {
    Marks {
        quotes: select(block, |half| half.equal(Lanes::splat(b'"'))),
        backslashes: select(block, |half| half.equal(Lanes::splat(b'\\'))),
        controls: select(block, |half| half.at_most(0x1f)),
    }
}

/// The same as [`Marks::special`], in half the steps.
#[inline(always)]
pub(crate) fn special<const N: usize>(block: &[u8; N]) -> u32 {
    // Flipping that bit swaps the quote with the space, which puts it next to the control characters.
    select(block, |half| half.xor(Lanes::splat(2)).at_most(b' ').or(half.equal(Lanes::splat(b'\\'))))
}

#[inline(always)]
pub(crate) fn digits(block: &[u8; BLOCK]) -> u32 {
    select(block, |half| half.xor(Lanes::splat(b'0')).at_most(9))
}

#[inline(always)]
pub fn equal(left: &[u8; BLOCK], right: &[u8; BLOCK]) -> u32 {
    let half =
        |at: usize| Lanes::load(&left.as_chunks().0[at]).equal(Lanes::load(&right.as_chunks().0[at])).bits();
    half(0) | half(1) << 16
}

/// The last of each run of bytes that part words, in prose, addresses and JSON.
#[inline(always)]
pub fn word_gaps(block: &[u8; BLOCK]) -> u32 {
    let gaps = select(block, |half| {
        let is = |byte: u8| half.equal(Lanes::splat(byte));
        is(b' ').or(is(b'@')).or(is(b',')).or(is(b'.')).or(is(b'"'))
    });
    gaps & !(gaps >> 1)
}

/// Asks for the memory that lies `bytes` after the start of `items[at]`, which need not exist.
/// A batch has more columns than the processor follows by itself, and each is used too slowly for it to notice.
/// With the compressor's use of it, this takes a quarter off the encoder's time on a busy host.
#[inline(always)]
pub fn prefetch<T>(items: &[T], at: usize, bytes: usize) {
    let address = items.as_ptr().wrapping_add(at).wrapping_byte_add(bytes);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch is a hint that may name any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Runs `work` as compiled for AVX2 and the bit instructions of its time, if the processor has them.
/// That covers only what is inlined into it. It takes a tenth off the row compressor's time.
#[inline(always)]
pub fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt")]
        fn run<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        static HAS_ALL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("lzcnt")
        });
        if *HAS_ALL {
            // SAFETY: the processor has each of the features.
            return unsafe { run(work) };
        }
    }
    work()
}

/// Whether each byte is at least its lowest, and no more than its spread above that.
#[inline(always)]
pub(crate) fn all_within<'a>(
    blocks: impl Iterator<Item = ((&'a [u8; BLOCK], &'a [u8; BLOCK]), &'a [u8; BLOCK])>,
) -> bool {
    let excess = blocks.fold(Lanes::splat(0), |all, ((bytes, lowest), spread)| {
        let excess = |at: usize| {
            let [bytes, lowest, spread] =
                [bytes, lowest, spread].map(|block| Lanes::load(&block.as_chunks().0[at]));
            bytes.excess(lowest, spread)
        };
        all.or(excess(0)).or(excess(1))
    });
    excess.at_most(0).bits() == 0xffff
}

/// `N` is 16 or 32.
#[inline(always)]
fn select<const N: usize>(block: &[u8; N], test: impl Fn(Lanes) -> Lanes) -> u32 {
    let half = |at: usize| block.as_chunks().0.get(at).map_or(0, |half| test(Lanes::load(half)).bits());
    half(0) | half(1) << 16
}

/// Sixteen bytes. A comparison sets every bit of the lanes where it holds.
#[cfg(target_arch = "x86_64")]
mod lanes {
    use std::arch::x86_64::*;

    #[derive(Clone, Copy)]
    pub struct Lanes(__m128i);

    operations! {
        fn load(bytes: &[u8; 16]) -> Self { Self(_mm_loadu_si128(bytes.as_ptr().cast())) }
        fn splat(byte: u8) -> Self { Self(_mm_set1_epi8(byte as i8)) }
        fn or(self, other: Self) -> Self { Self(_mm_or_si128(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm_xor_si128(self.0, other.0)) }
        fn equal(self, other: Self) -> Self { Self(_mm_cmpeq_epi8(self.0, other.0)) }
        fn at_most(self, byte: u8) -> Self { Self(_mm_min_epu8(self.0, Self::splat(byte).0)).equal(self) }
        fn excess(self, lowest: Self, spread: Self) -> Self {
            Self(_mm_subs_epu8(_mm_sub_epi8(self.0, lowest.0), spread.0))
        }
        fn bits(self) -> u32 { _mm_movemask_epi8(self.0) as u32 }
    }
}

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod lanes {
    use std::arch::aarch64::*;

    #[derive(Clone, Copy)]
    pub struct Lanes(uint8x16_t);

    operations! {
        fn load(bytes: &[u8; 16]) -> Self { Self(vld1q_u8(bytes.as_ptr())) }
        fn splat(byte: u8) -> Self { Self(vdupq_n_u8(byte)) }
        fn or(self, other: Self) -> Self { Self(vorrq_u8(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(veorq_u8(self.0, other.0)) }
        fn equal(self, other: Self) -> Self { Self(vceqq_u8(self.0, other.0)) }
        fn at_most(self, byte: u8) -> Self { Self(vcleq_u8(self.0, vdupq_n_u8(byte))) }
        fn excess(self, lowest: Self, spread: Self) -> Self { Self(vqsubq_u8(vsubq_u8(self.0, lowest.0), spread.0)) }
        fn bits(self) -> u32 {
            let weighted = vandq_u8(self.0, Self::load(&[1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]).0);
            u32::from(vaddv_u8(vget_low_u8(weighted))) | u32::from(vaddv_u8(vget_high_u8(weighted))) << 8
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
mod lanes {
    use std::array::from_fn;

    #[derive(Clone, Copy)]
    pub struct Lanes([u8; 16]);

    operations! {
        fn load(bytes: &[u8; 16]) -> Self { Self(*bytes) }
        fn splat(byte: u8) -> Self { Self([byte; 16]) }
        fn or(self, other: Self) -> Self { Self(from_fn(|at| self.0[at] | other.0[at])) }
        fn xor(self, other: Self) -> Self { Self(from_fn(|at| self.0[at] ^ other.0[at])) }
        fn equal(self, other: Self) -> Self { self.xor(other).at_most(0) }
        fn at_most(self, byte: u8) -> Self { Self(self.0.map(|lane| if lane <= byte { 0xff } else { 0 })) }
        fn excess(self, lowest: Self, spread: Self) -> Self {
            Self(from_fn(|at| self.0[at].wrapping_sub(lowest.0[at]).saturating_sub(spread.0[at])))
        }
        fn bits(self) -> u32 { self.0.iter().rev().fold(0, |bits, lane| bits << 1 | u32::from(lane & 1)) }
    }
}

/// For each set of unwanted bytes among eight, the places of the others, and how many they are.
static KEPT: ([[u8; 8]; 256], [u8; 256]) = {
    let (mut places, mut counts) = ([[0; 8]; 256], [0; 256]);
    let mut at = 0;
    while at < 256 * 8 {
        let (unwanted, byte) = (at / 8, at % 8);
        if unwanted >> byte & 1 == 0 {
            places[unwanted][counts[unwanted] as usize] = byte as u8;
            counts[unwanted] += 1;
        }
        at += 1;
    }
    (places, counts)
};

/// Copies the bytes whose bits in `unwanted` are clear, and counts them.
#[inline(always)]
pub(crate) fn squeeze(block: &[u8; BLOCK], unwanted: u32, out: &mut [u8; ROOM]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("ssse3") {
        // SAFETY: the processor has SSSE3.
        return unsafe { ssse3_squeeze(block, unwanted, out) };
    }
    portable_squeeze(block, unwanted, out)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "ssse3")]
fn ssse3_squeeze(block: &[u8; BLOCK], unwanted: u32, out: &mut [u8; ROOM]) -> usize {
    use std::arch::x86_64::{_mm_cvtsi64_si128, _mm_cvtsi128_si64, _mm_shuffle_epi8};
    squeeze_with(block, unwanted, out, |bytes, places| {
        let vector = |eight| _mm_cvtsi64_si128(i64::from_le_bytes(eight));
        _mm_cvtsi128_si64(_mm_shuffle_epi8(vector(bytes), vector(places))).to_le_bytes()
    })
}

pub(crate) fn portable_squeeze(block: &[u8; BLOCK], unwanted: u32, out: &mut [u8; ROOM]) -> usize {
    squeeze_with(block, unwanted, out, |bytes, places| places.map(|place| bytes[usize::from(place & 7)]))
}

#[inline(always)]
fn squeeze_with(
    block: &[u8; BLOCK],
    unwanted: u32,
    out: &mut [u8; ROOM],
    pick: impl Fn([u8; 8], [u8; 8]) -> [u8; 8],
) -> usize {
    let mut kept = 0;
    for (bytes, unwanted) in block.as_chunks().0.iter().zip(unwanted.to_le_bytes().map(usize::from)) {
        out[kept % BLOCK..][..8].copy_from_slice(&pick(*bytes, KEPT.0[unwanted]));
        kept += usize::from(KEPT.1[unwanted]);
    }
    kept
}

pub const ZEROS: u64 = u64::from_le_bytes(*b"00000000");

static FOUR_DIGITS: [u32; 10_000] = {
    let (mut table, mut value) = ([0; 10_000], 0);
    while value < 10_000 {
        table[value as usize] =
            (value / 1000) | ((value / 100 % 10) << 8) | ((value / 10 % 10) << 16) | ((value % 10) << 24);
        value += 1;
    }
    table
};

/// The digits of a value below 10^8, one a byte, the first in the lowest.
#[inline(always)]
pub fn digits_of(value: u64) -> u64 {
    let four = |value: u32| u64::from(FOUR_DIGITS[value as usize]);
    four(value as u32 / 10_000) | four(value as u32 % 10_000) << 32
}
