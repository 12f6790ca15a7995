//! Splits CSV into records. The `csv` crate does not say whether a field was quoted, which is how
//! an empty string is told from NULL, and it passes over broken quotes.

use std::io::BufRead;
use std::ops::Range;

use snowsink_decode::limits::MAX_RECORD_BYTES;

use crate::export::error::Problem;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// A space follows each delimiter, and is no part of the value.
    pub is_spaced: bool,
}

#[derive(Default, Clone)]
pub(super) struct Record {
    text: String,
    fields: Vec<(Range<usize>, bool)>,
    /// Where it begins, from 1.
    pub line: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Raw<'a> {
    pub text: &'a str,
    pub is_quoted: bool,
}

impl Record {
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Raw<'_>> + Clone {
        self.fields
            .iter()
            .map(|(range, is_quoted)| Raw { text: &self.text[range.clone()], is_quoted: *is_quoted })
    }

    pub fn texts(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.fields().map(|field| field.text)
    }

    pub fn filled(&self) -> usize {
        self.texts().filter(|text| !text.trim().is_empty()).count()
    }
}

pub(super) struct Records<R> {
    input: R,
    dialect: Dialect,
    line: u64,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        Self { input, dialect, line: 1 }
    }

    /// Reads the next record that is not empty. False at the end.
    pub fn read(&mut self, record: &mut Record) -> Result<bool, Problem> {
        loop {
            record.line = self.line;
            match self.read_any(record).map_err(|why| Problem(format!("line {}: {why}", record.line)))? {
                true if record.texts().all(|text| text.trim().is_empty()) => {}
                more => return Ok(more),
            }
        }
    }

    fn read_any(&mut self, record: &mut Record) -> Result<bool, Problem> {
        if self.peek()?.is_none() {
            return Ok(false);
        }
        let delimiter = self.dialect.delimiter;
        let mut bytes = std::mem::take(&mut record.text).into_bytes();
        bytes.clear();
        record.fields.clear();
        let end = loop {
            let (start, is_quoted) = (bytes.len(), self.take(b'"')?);
            if is_quoted {
                self.quoted(&mut bytes)?;
            }
            let closed = bytes.len();
            let end = self.until(&mut bytes, |chunk| memchr::memchr3(delimiter, b'\n', b'\r', chunk))?;
            if is_quoted && !bytes[closed..].trim_ascii().is_empty() {
                return Err(
                    "text follows a closing quote; a quote inside a value is written twice, as \"\"".into()
                );
            }
            record.fields.push((start..if is_quoted { closed } else { bytes.len() }, is_quoted));
            // Keeps two broken characters from joining into a whole one.
            bytes.push(b' ');
            if end != Some(delimiter) {
                break end;
            }
            if self.dialect.is_spaced {
                self.take(b' ')?;
            }
        };
        if end == Some(b'\r') {
            self.take(b'\n')?;
        }
        self.line += 1;
        record.text = String::from_utf8(bytes).map_err(|_| {
            "the text is not UTF-8, and its encoding cannot be told; save it as UTF-8, or convert it with \
             `iconv -f WINDOWS-1252 -t UTF-8`"
        })?;
        Ok(true)
    }

    fn quoted(&mut self, bytes: &mut Vec<u8>) -> Result<(), Problem> {
        let start = bytes.len();
        loop {
            self.until(bytes, |chunk| memchr::memchr(b'"', chunk))?.ok_or("a quote is never closed")?;
            if !self.take(b'"')? {
                self.line += memchr::memchr_iter(b'\n', &bytes[start..]).count() as u64;
                return Ok(());
            }
            bytes.push(b'"');
        }
    }

    /// Copies up to the byte that `find` finds, which it takes and returns.
    fn until(
        &mut self,
        bytes: &mut Vec<u8>,
        find: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Option<u8>, Problem> {
        loop {
            let chunk = self.input.fill_buf()?;
            let (found, len) = (find(chunk).map(|at| (at, chunk[at])), chunk.len());
            bytes.extend_from_slice(&chunk[..found.map_or(len, |(at, _)| at)]);
            self.input.consume(found.map_or(len, |(at, _)| at + 1));
            if bytes.len() > MAX_RECORD_BYTES {
                return Err(Problem(format!(
                    "the row has more than {MAX_RECORD_BYTES} bytes; is a quote not closed?"
                )));
            }
            if found.is_some() || len == 0 {
                return Ok(found.map(|(_, byte)| byte));
            }
        }
    }

    fn peek(&mut self) -> Result<Option<u8>, Problem> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    fn take(&mut self, byte: u8) -> Result<bool, Problem> {
        let is_next = self.peek()? == Some(byte);
        self.input.consume(is_next.into());
        Ok(is_next)
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn any_written_fields_are_read_back_whatever_the_line_ends_and_chunks() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let (mut text, mut written) = (String::new(), Vec::new());
            for _ in 0..random.usize(1..5) {
                let mut fields = vec![("x".to_owned(), false)];
                text.push('x');
                for _ in 0..random.usize(0..4) {
                    let letters = ['a', 'é', ',', '"', '\n', '\r', ' '];
                    let value: String =
                        (0..random.usize(0..5)).filter_map(|_| random.choice(letters)).collect();
                    let is_quoted = value.contains([',', '"', '\n', '\r']) || random.bool();
                    text += &if is_quoted {
                        format!(",\"{}\"", value.replace('"', "\"\""))
                    } else {
                        format!(",{value}")
                    };
                    fields.push((value, is_quoted));
                }
                text += ["\n", "\r\n", "\r", "\n\n", "\n,,\n"][random.usize(..5)];
                written.push(fields);
            }
            let input = BufReader::with_capacity(random.usize(1..9), text.as_bytes());
            let mut records = Records::new(input, Dialect { delimiter: b',', is_spaced: false });
            let (mut record, mut read) = (Record::default(), Vec::new());
            while records.read(&mut record).unwrap() {
                read.push(
                    record.fields().map(|raw| (raw.text.to_owned(), raw.is_quoted)).collect::<Vec<_>>(),
                );
            }
            assert_eq!(read, written, "{text:?}");
        }
    }
}
