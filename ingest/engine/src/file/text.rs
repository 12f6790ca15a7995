//! A large text file as a stream of UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use snowsink_snowflake::NotText;

const BUFFER_BYTES: usize = 1 << 16;

pub type Text = Box<dyn BufRead + Send>;

/// Plain, gzip or zstd, whatever the file's name. UTF-8 is not validated, so that the caller can name the line.
pub fn open(path: &Path) -> io::Result<Text> {
    let mut file = buffered(File::open(path)?);
    as_utf8(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => buffered(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => buffered(zstd::Decoder::with_buffer(file)?),
        _ => file,
    })
}

fn buffered(input: impl Read + Send + 'static) -> Text {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, input))
}

fn as_utf8(mut input: Text) -> io::Result<Text> {
    let (encoding, mark_bytes) = Encoding::for_bom(input.fill_buf()?).unwrap_or((UTF_8, 0));
    input.consume(mark_bytes);
    if encoding != UTF_8 {
        input = buffered(Transcoder { input, decoder: Some(encoding.new_decoder_without_bom_handling()) });
    }
    // No dump or export begins with NUL, and other wide encodings do.
    if input.fill_buf()?.iter().take(4).any(|byte| *byte == 0) {
        return Err(io::Error::other(NotText));
    }
    Ok(input)
}

/// Fails on malformed text, where the `encoding_rs_io` crate would put replacement characters into the data.
struct Transcoder {
    input: Text,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, out, is_last);
            self.input.consume(read);
            self.decoder.take_if(|_| is_last);
            match result {
                DecoderResult::Malformed(..) => return Err(io::Error::other(NotText)),
                DecoderResult::InputEmpty if written == 0 => {}
                _ => return Ok(written),
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    fn read(bytes: Vec<u8>) -> io::Result<String> {
        io::read_to_string(as_utf8(buffered(io::Cursor::new(bytes)))?)
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        // With the first length, the surrogate pair lies across two buffers.
        for length in [BUFFER_BYTES / 2 - 2, 2] {
            let text = "a".repeat(length) + "\u{1f600}\u{e9}\u{fffd}";
            let marked = format!("\u{feff}{text}");
            for bytes in [
                utf16(&marked, u16::to_le_bytes),
                utf16(&marked, u16::to_be_bytes),
                marked.into(),
                text.clone().into(),
            ] {
                assert_eq!(read(bytes).unwrap(), text);
            }
        }
        assert_eq!(read(Vec::new()).unwrap(), "");
    }

    #[test]
    fn unmarked_or_broken_utf16_is_refused() {
        for bytes in [&b"a\0b\0"[..], b"\0a\0b", b"\xff\xfea\0\n", b"\xff\xfe\x3d\xd8"] {
            assert_eq!(read(bytes.into()).unwrap_err().to_string(), NotText.to_string());
        }
    }
}
