//! Copies short text with moves of one size, where `memcpy` would branch on its length.

/// How much is moved at once.
pub(super) const WIDTH: usize = 64;

/// Text, and if it is short, the bytes of its record from its start on.
#[derive(Clone, Copy)]
pub(super) struct PaddedText<'a> {
    text: &'a str,
    block: Option<&'a [u8; WIDTH]>,
}

impl<'a> PaddedText<'a> {
    /// `text` need not lie in `record`.
    #[inline(always)]
    pub fn new(text: &'a str, record: &'a [u8]) -> Self {
        let start = text.as_ptr().addr().wrapping_sub(record.as_ptr().addr());
        let block = record.get(start..).and_then(<[u8]>::first_chunk).filter(|_| text.len() <= WIDTH);
        Self { text, block }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.text.len()
    }

    /// `room` has space for the text, and for [`WIDTH`] bytes.
    #[inline(always)]
    pub fn copy_to(self, room: &mut [u8]) {
        match self.block {
            Some(block) => room[..WIDTH].copy_from_slice(block),
            None => room[..self.len()].copy_from_slice(self.text.as_bytes()),
        }
    }

    #[inline(always)]
    pub fn append_to(self, out: &mut String) {
        let Some(block) = self.block else { return out.push_str(self.text) };
        // SAFETY: the block has the text's address, so what is kept of it is the text.
        let bytes = unsafe { out.as_mut_vec() };
        let end = bytes.len() + self.len();
        bytes.extend_from_slice(block);
        bytes.truncate(end);
    }
}
