//! A record's JSON, and the registry schema that goes with it.

use std::sync::Arc;

/// The fast reader takes the two apart. The plain reader takes them joined, as `JsonConverter` writes them.
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    pub registered: Option<&'a Arc<str>>,
    whole: &'a [u8],
    /// Until the two are joined.
    room: Option<&'a mut Vec<u8>>,
}

impl<'a> Input<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, registered: None, whole: bytes, room: None }
    }

    #[inline]
    pub fn registered(bytes: &'a [u8], schema: &'a Arc<str>, room: &'a mut Vec<u8>) -> Self {
        Self { bytes, registered: Some(schema), whole: bytes, room: Some(room) }
    }

    pub fn whole(&mut self) -> &'a [u8] {
        if let (Some(schema), Some(room)) = (self.registered, self.room.take()) {
            room.clear();
            for piece in [b"{\"schema\":", schema.as_bytes(), b",\"payload\":", self.bytes, b"}"] {
                room.extend_from_slice(piece);
            }
            self.whole = room;
        }
        self.whole
    }
}
