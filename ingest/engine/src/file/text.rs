//! A text file as UTF-8, however it was compressed or marked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

const BUFFER_BYTES: usize = 1 << 16;

pub type Text = Box<dyn BufRead + Send>;

/// Plain, gzip or zstd. It goes by the first bytes, not by the file's name.
pub fn open(path: &Path) -> io::Result<Text> {
    let (start, file) = peek(Box::new(File::open(path)?))?;
    as_utf8(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::with_buffer(file)?),
        _ => Box::new(file),
    })
}

/// `None` unless the bytes are UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<String> {
    as_utf8(Box::new(Cursor::new(bytes.to_vec()))).and_then(io::read_to_string).ok()
}

fn as_utf8(input: Box<dyn Read + Send>) -> io::Result<Text> {
    let (start, mut input) = peek(input)?;
    let (mark, unit): (usize, Option<Utf16Unit>) = match start[..] {
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(u16::from_le_bytes)),
        [0xfe, 0xff, ..] => (2, Some(u16::from_be_bytes)),
        [1..=255, 0, 1..=255, 0] => (0, Some(u16::from_le_bytes)),
        [0, 1..=255, 0, 1..=255] => (0, Some(u16::from_be_bytes)),
        _ => (0, None),
    };
    input.read_exact(&mut [0; 3][..mark])?;
    Ok(match unit {
        Some(unit) => Box::new(BufReader::new(Utf16 { input, unit, ready: Cursor::default() })),
        None => input,
    })
}

/// The first four bytes, and all of the input.
fn peek(mut input: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Text)> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(input)))))
}

type Utf16Unit = fn([u8; 2]) -> u16;

/// What PowerShell's `>` writes, and spreadsheets call Unicode text.
struct Utf16 {
    input: Text,
    unit: Utf16Unit,
    ready: Cursor<Vec<u8>>,
}

impl Utf16 {
    fn refill(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut bytes)?;
        if bytes.last_chunk().is_some_and(|last| (0xd800..0xdc00).contains(&(self.unit)(*last))) {
            self.input.by_ref().take(2).read_to_end(&mut bytes)?;
        }
        let (pairs, rest) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(self.unit)).collect();
        // An editor that took the file for bytes may have ended it with a line break of its own.
        let text = text
            .ok()
            .filter(|_| matches!(rest, [] | [b'\n']))
            .ok_or_else(|| io::Error::other("the UTF-16 text is broken"))?;
        self.ready = Cursor::new(text.into_bytes());
        Ok(())
    }
}

impl Read for Utf16 {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.ready.read(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        // With the first length, the surrogate pair lies across two refills.
        for length in [BUFFER_BYTES / 2 - 1, 2] {
            let text = "a".repeat(length) + "\u{1f600}\u{e9}";
            for saved in [text.clone(), format!("\u{feff}{text}")] {
                for bytes in
                    [utf16(&saved, u16::to_le_bytes), utf16(&saved, u16::to_be_bytes), saved.into_bytes()]
                {
                    assert_eq!(decode(&bytes).as_ref(), Some(&text));
                }
            }
        }
        assert_eq!(decode(b"").as_deref(), Some(""));
        assert_eq!(decode(b"\xff\xfea\0\n").as_deref(), Some("a"));
    }

    #[test]
    fn broken_text_is_refused() {
        for bytes in [&b"caf\xe9"[..], b"\xff\xfea\0b", b"\xff\xfe\x3d\xd8"] {
            assert_eq!(decode(bytes), None);
        }
    }
}
