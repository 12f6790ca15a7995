//! Record bytes to wire values.
//!
//! A new format is a module here, which asks `envelope::recognise` how to read a record. With registry schemas it
//! implements the two traits in [`reader`], and gets a line in `schemas::BINARY_FORMATS`. Without them it needs a
//! variant of `frame::Body` and a reader in [`RecordReader`], as JSON has. A variant of [`Format`] lets a table insist
//! on it.

pub(crate) mod avro;
mod frame;
mod json;
pub(crate) mod protobuf;
mod ranges;
pub(crate) mod reader;
pub(crate) mod schemas;
mod written;

pub(crate) use self::frame::has_id_in_header;
use self::frame::{Body, Frames};
use self::reader::{ReadKey, ReaderSettings, Values};
use self::schemas::Schemas;
use crate::envelope::Message;
use crate::error::{DecodeError, bad_record};
use crate::layout::RecordKey;
use crate::options::Format;
use crate::record::Headers;

/// Reads either a partition's keys or its values, in whichever format each one is.
pub(crate) struct RecordReader {
    pub json: json::Reader,
    pub frames: Frames,
    pub settings: ReaderSettings,
}

impl RecordReader {
    pub fn new(settings: ReaderSettings) -> Self {
        Self { json: json::Reader::default(), frames: Frames::default(), settings }
    }

    #[inline(always)]
    pub fn value<'a, 'b>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &dyn Headers,
        schemas: &Schemas,
        values: &'b mut Values<'a>,
    ) -> Result<Message<'b>, DecodeError> {
        match self.frames.open(bytes, headers, &self.settings, schemas)? {
            Body::Json(_) if !matches!(self.settings.format, Format::Auto | Format::Json) => {
                let name = format!("{:?}", self.settings.format);
                let setting = name.to_lowercase();
                Err(bad_record(
                    "value",
                    format!("is not {name} with a schema id, and the table has format = \"{setting}\""),
                ))
            }
            Body::Opaque => Err(frame::why_opaque(bytes, self.settings.format)),
            Body::Json(input) => self.json.value(input, &self.settings, values),
            Body::Binary(reader, bytes) => {
                reader.value(bytes, values).map_err(|why| bad_record("value", why))
            }
        }
    }

    /// Keys are often plain strings or numbers, whatever the format of the values.
    #[inline(always)]
    pub fn key<'a, 'b>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &dyn Headers,
        schemas: &Schemas,
        values: &'b mut Values<'a>,
    ) -> Result<ReadKey<'b>, DecodeError> {
        match self.frames.open(bytes, headers, &self.settings, schemas)? {
            Body::Opaque => {
                Ok(ReadKey::Record(if bytes.is_empty() { RecordKey::Null } else { RecordKey::Opaque }))
            }
            Body::Json(mut input) => Ok(match self.json.key(&mut input, &self.settings, values) {
                RecordKey::Opaque => ReadKey::Single(input.whole()),
                key => ReadKey::Record(key),
            }),
            Body::Binary(reader, bytes) => reader.key(bytes, values).map_err(|why| bad_record("key", why)),
        }
    }

    /// Drops the buffers, so that an idle decoder holds none.
    pub fn release(&mut self) {
        self.frames.release();
    }
}
