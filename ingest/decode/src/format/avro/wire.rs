//! Avro's binary primitives. Nothing here allocates, whatever length a record claims.

use std::fmt;

/// Why bytes are not what their schema says. It never quotes a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Truncated,
    LongInteger,
    Length(i64),
    Count(i64),
    Branch(i64),
    Symbol(i64),
    Boolean,
    NotUtf8,
    Scale,
    TooDeep,
    Expands,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("is cut short"),
            Self::LongInteger => f.write_str("has an integer of more than 64 bits"),
            Self::Length(len @ ..0) => write!(f, "has the negative length {len}"),
            Self::Length(len) => write!(f, "has a length of {len} bytes, more than is left of the record"),
            Self::Count(count) => write!(f, "has a count of {count} items, more than is left of the record"),
            Self::Branch(index) => write!(f, "takes branch {index}, which its union does not have"),
            Self::Symbol(index) => write!(f, "takes symbol {index}, which its enum does not have"),
            Self::Boolean => f.write_str("has a boolean that is neither 0 nor 1"),
            Self::NotUtf8 => f.write_str("has a string that is not UTF-8"),
            Self::Scale => f.write_str("has a decimal whose scale is out of range"),
            Self::TooDeep => write!(f, "has more than {} levels of nesting", crate::limits::MAX_NESTING),
            Self::Expands => f.write_str("would decode to far more than the size of the record"),
        }
    }
}

/// The bytes that are still to be read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    /// A zigzag varint. Its length is found in one word, so there is no branch on it to mispredict.
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Fault> {
        if let Some((word, [ninth, ..])) = self.0.split_first_chunk() {
            let word = u64::from_le_bytes(*word);
            let ends = !word & 0x8080_8080_8080_8080;
            if ends != 0 || *ninth < 0x80 {
                let bits = word & (ends ^ ends.wrapping_sub(1));
                let bits = bits & 0x007f_007f_007f_007f | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
                let bits = bits & 0x0000_3fff_0000_3fff | (bits & 0x3fff_0000_3fff_0000) >> 2;
                let bits = bits & 0x0000_0000_0fff_ffff | (bits & 0x0fff_ffff_0000_0000) >> 4;
                // Times in nanoseconds take nine bytes.
                let top = if ends == 0 { u64::from(*ninth) << 56 } else { 0 };
                self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
                return Ok(unzigzag(bits | top));
            }
        }
        let (long, len) = plain_long(self.0)?;
        self.0 = &self.0[len..];
        Ok(long)
    }

    /// The same, for what is usually one byte.
    #[inline(always)]
    pub fn small(&mut self) -> Result<i64, Fault> {
        let [byte @ ..0x80, rest @ ..] = self.0 else { return self.long() };
        self.0 = rest;
        Ok(unzigzag(u64::from(*byte)))
    }

    #[inline(always)]
    pub fn boolean(&mut self) -> Result<bool, Fault> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(Fault::Boolean),
        }
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Fault::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline(always)]
    pub fn fixed(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..len).ok_or(Fault::Truncated)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let len = self.small()?;
        self.take(len)
    }

    #[inline(always)]
    fn take(&mut self, len: i64) -> Result<&'a [u8], Fault> {
        usize::try_from(len).ok().and_then(|len| self.0.split_off(..len)).ok_or(Fault::Length(len))
    }

    #[inline(always)]
    pub fn string(&mut self) -> Result<&'a str, Fault> {
        let len = self.small()?;
        let rest = self.0;
        let bytes = self.take(len)?;
        if begins_with_ascii(rest, bytes.len()) {
            // SAFETY: ASCII is UTF-8.
            return Ok(unsafe { str::from_utf8_unchecked(bytes) });
        }
        simdutf8::basic::from_utf8(bytes).map_err(|_| Fault::NotUtf8)
    }

    /// One of a union's branches or an enum's symbols.
    #[inline(always)]
    pub fn choice<'c, T>(&mut self, among: &'c [T], fault: fn(i64) -> Fault) -> Result<&'c T, Fault> {
        let index = self.small()?;
        usize::try_from(index).ok().and_then(|at| among.get(at)).ok_or_else(|| fault(index))
    }

    /// The number of items in an array's or a map's next block. 0 ends it.
    pub fn block(&mut self, items_are_empty: bool) -> Result<u64, Fault> {
        let count = self.small()?;
        // A negative count is followed by the block's size in bytes.
        if count < 0 {
            let len = self.long()?;
            if !usize::try_from(len).is_ok_and(|len| len <= self.0.len()) {
                return Err(Fault::Length(len));
            }
        }
        match items_are_empty || count.unsigned_abs() <= self.0.len() as u64 {
            true => Ok(count.unsigned_abs()),
            false => Err(Fault::Count(count.saturating_abs())),
        }
    }
}

/// A varint and its length, a byte at a time. [`Cursor::long`] is tested against it.
pub(crate) fn plain_long(bytes: &[u8]) -> Result<(i64, usize), Fault> {
    let mut bits = 0;
    for (at, byte) in bytes.iter().enumerate() {
        if at == 9 && *byte > 1 {
            return Err(Fault::LongInteger);
        }
        bits |= u64::from(byte & 0x7f) << (7 * at);
        if *byte < 0x80 {
            return Ok((unzigzag(bits), at + 1));
        }
    }
    Err(Fault::Truncated)
}

#[inline(always)]
fn unzigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

/// Whether the first `len` bytes are ASCII. Masking whole blocks saves a branch on each string's length.
#[inline(always)]
fn begins_with_ascii(mut bytes: &[u8], mut len: usize) -> bool {
    const BLOCK: usize = 64;
    static MASKS: [[u8; BLOCK]; 2] = [[0x80; BLOCK], [0; BLOCK]];
    while let Some((block, rest)) = bytes.split_first_chunk::<BLOCK>() {
        let mask = &MASKS.as_flattened()[BLOCK - len.min(BLOCK)..][..BLOCK];
        let words = block.as_chunks().0.iter().zip(mask.as_chunks().0);
        let high =
            words.fold(0, |high, (word, mask)| high | u64::from_ne_bytes(*word) & u64::from_ne_bytes(*mask));
        if high != 0 || len <= BLOCK {
            return high == 0;
        }
        (bytes, len) = (rest, len - BLOCK);
    }
    bytes[..len].is_ascii()
}
