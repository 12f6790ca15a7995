//! Protobuf's binary primitives. Nothing here allocates, whatever length a record claims.

use std::fmt;

use crate::limits::MAX_NESTING;

/// The wire types.
pub(super) const VARINT: u8 = 0;
pub(super) const FIXED64: u8 = 1;
pub(super) const SIZED: u8 = 2;
pub(super) const FIXED32: u8 = 5;

/// Why bytes are not what their schema says. It never quotes a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Truncated,
    LongInteger,
    UnknownField(u64),
    WireType(u8),
    Twice,
    NotUtf8,
    TooDeep,
    Expands,
    /// The fast reader leaves the record to the plain one.
    Unexpected,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("is cut short"),
            Self::LongInteger => f.write_str("has an integer of more than 64 bits"),
            Self::UnknownField(number) => write!(f, "has field {number}, which the schema does not"),
            Self::WireType(wire) => write!(f, "has wire type {wire}, which its type does not take"),
            Self::Twice => f.write_str("comes in several parts"),
            Self::NotUtf8 => f.write_str("has a string that is not UTF-8"),
            Self::TooDeep => write!(f, "has more than {MAX_NESTING} levels of nesting"),
            Self::Expands => f.write_str("would decode to far more than the size of the record"),
            Self::Unexpected => f.write_str("is out of order"),
        }
    }
}

/// A field's value before its type is applied.
#[derive(Debug, Clone, Copy)]
pub(super) enum Raw<'a> {
    Bits(u64),
    Bytes(&'a [u8]),
}

impl<'a> Raw<'a> {
    /// What a field that is left out stands for, as a number and as bytes.
    pub const ZERO: Self = Self::Bits(0);

    #[inline(always)]
    pub fn bits(self) -> u64 {
        if let Self::Bits(bits) = self { bits } else { 0 }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, Fault> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*byte).into());
        }
        // Avro's integers are these with a zigzag on top, which is undone here.
        let mut cursor = crate::format::avro::wire::Cursor(self.0);
        let fault = if self.0.len() < 10 { Fault::Truncated } else { Fault::LongInteger };
        let long = cursor.long().map_err(|_| fault)?;
        self.0 = cursor.0;
        Ok((long << 1 ^ long >> 63) as u64)
    }

    /// A field's number and its wire type.
    #[inline(always)]
    pub fn tag(&mut self) -> Result<(u64, u8), Fault> {
        self.varint().map(|tag| (tag >> 3, tag as u8 & 7))
    }

    #[inline(always)]
    pub fn sized(&mut self) -> Result<&'a [u8], Fault> {
        let len = usize::try_from(self.varint()?).map_err(|_| Fault::Truncated)?;
        self.0.split_off(..len).ok_or(Fault::Truncated)
    }

    #[inline(always)]
    pub fn raw(&mut self, wire: u8) -> Result<Raw<'a>, Fault> {
        Ok(match wire {
            VARINT => Raw::Bits(self.varint()?),
            SIZED => Raw::Bytes(self.sized()?),
            FIXED64 => Raw::Bits(u64::from_le_bytes(self.array()?)),
            FIXED32 => Raw::Bits(u32::from_le_bytes(self.array()?).into()),
            _ => return Err(Fault::WireType(wire)),
        })
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Fault::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }
}

#[inline(always)]
pub(super) fn unzigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}
