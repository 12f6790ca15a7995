//! Where a record has its schema id. JSON begins like none of the frames, so each record shows its own format.
//!
//! | Writer | Before the body |
//! |---|---|
//! | Confluent, and Apicurio 3 | 0, and an id of four bytes |
//! | Apicurio 2 | 0, and a global id of eight bytes |
//! | AWS Glue | 3, then 0 or for zlib 5, and a UUID |
//! | Confluent or Apicurio, with the id in a header | Nothing |

use std::io::Read;
use std::sync::Arc;

use flate2::bufread::ZlibDecoder;
use uuid::Uuid;

use super::json::Input;
use super::reader::{BinaryReader, ReaderSettings};
use super::schemas::{Schema, Schemas};
use crate::error::{DecodeError, bad_record};
use crate::json_text::{self, skip_space};
use crate::limits::{MAX_CACHED_SCHEMAS, MAX_RECORD_BYTES};
use crate::options::Format;
use crate::record::Headers;
use crate::schema_id::SchemaId;

const GLUE: u8 = 3;
const GLUE_ZLIB: u8 = 5;

/// Finds the reader for the schema id of a partition's keys, or of its values.
pub(crate) struct Frames {
    /// The latest first. They are kept here so that a record takes no lock.
    recent: Vec<(SchemaId, Framed)>,
    /// Headers are costly. They are read for a batch's first record, after a record that had its id there, and
    /// when the bytes name a new id.
    pub reads_headers: bool,
    /// Off for the key of a value in another frame, since a binary key can look like a long one.
    allows_long_ids: bool,
    /// Room for a body that is inflated, or joined with the message's name from a header.
    body: Vec<u8>,
    /// Room to join a JSON body with its registry schema.
    with_schema: Vec<u8>,
}

enum Framed {
    Json(Option<Arc<str>>),
    Binary(Box<dyn BinaryReader>),
}

pub(super) enum Body<'a> {
    Json(Input<'a>),
    Binary(&'a mut dyn BinaryReader, &'a [u8]),
    /// Neither JSON nor framed, as a key that is a big-endian number or `Struct{id=1}`.
    Opaque,
}

impl Default for Frames {
    fn default() -> Self {
        let (recent, body, with_schema) = Default::default();
        Self { recent, reads_headers: true, allows_long_ids: true, body, with_schema }
    }
}

impl Frames {
    /// For keys: takes note of the record's value.
    #[inline(always)]
    pub fn follow(&mut self, value: Option<&[u8]>) {
        self.allows_long_ids = matches!(value, None | Some([GLUE, ..] | [0, 0, 0, 0, 0, ..]));
    }

    #[inline(always)]
    pub(super) fn open<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &dyn Headers,
        settings: &ReaderSettings,
        schemas: &Schemas,
    ) -> Result<Body<'a>, DecodeError> {
        match *bytes {
            _ if self.reads_headers => {}
            [b'{', ..] if !bytes.starts_with(WRAPPER) => return Ok(Body::Json(Input::new(bytes))),
            [0, a, b, c, d, ref body @ ..]
                if self.recent.first().is_some_and(|(latest, _)| {
                    matches!(latest, SchemaId::Number(id) if *id == u32::from_be_bytes([a, b, c, d]))
                }) && (settings.format != Format::Json || is_object(body)) =>
            {
                return Ok(self.recent[0].1.open(body, &mut self.with_schema));
            }
            _ => {}
        }
        self.open_any(bytes, headers, settings, schemas)
    }

    #[inline(never)]
    fn open_any<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &dyn Headers,
        settings: &ReaderSettings,
        schemas: &Schemas,
    ) -> Result<Body<'a>, DecodeError> {
        let ReaderSettings { part, format, .. } = *settings;
        let framed = id_in_front(bytes).filter(|(id, body)| match id {
            SchemaId::Number(_) => format != Format::Json || is_object(body),
            _ => self.allows_long_ids,
        });
        let is_new = |id: SchemaId| self.recent.iter().all(|(known, _)| *known != id);
        // Protobuf writes no bytes for a key of zeros.
        let reads_headers =
            self.reads_headers || bytes.is_empty() || framed.is_some_and(|(id, _)| is_new(id));
        let in_header = if reads_headers { id_in_header(part, bytes, headers)? } else { None };
        self.reads_headers = in_header.is_some();
        self.body.clear();
        let (id, body) = match (in_header, framed, bytes) {
            (Some((id, message)), ..) if message.is_empty() => (id, Some(bytes)),
            (Some((id, message)), ..) => {
                self.body.extend_from_slice(&message);
                self.body.extend_from_slice(bytes);
                (id, None)
            }
            (_, Some((id, body)), [GLUE, GLUE_ZLIB, ..]) => {
                let inflated =
                    ZlibDecoder::new(body).take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut self.body);
                match inflated
                    .map_err(|error| bad_record(part, format!("has a broken zlib body: {error}")))?
                {
                    ..=MAX_RECORD_BYTES => (id, None),
                    _ => {
                        return Err(bad_record(
                            part,
                            format!("inflates to more than {MAX_RECORD_BYTES} bytes"),
                        ));
                    }
                }
            }
            (_, Some((id, body)), _) => (id, Some(body)),
            (.., [] | [0, ..]) if part == "key" || !bytes.is_empty() => return Ok(Body::Opaque),
            _ if part == "key" && bytes.starts_with(b"Struct{") => return Ok(Body::Opaque),
            _ => {
                let payload = settings.unwraps.then(|| payload_of(bytes)).flatten();
                return Ok(Body::Json(Input::new(payload.unwrap_or(bytes))));
            }
        };
        self.bring_forward(id, settings, schemas)?;
        Ok(self.recent[0].1.open(body.unwrap_or(&self.body), &mut self.with_schema))
    }

    pub(super) fn release(&mut self) {
        (self.reads_headers, self.body, self.with_schema) = (true, Vec::new(), Vec::new());
        for (_, framed) in &mut self.recent {
            if let Framed::Binary(reader) = framed {
                reader.release();
            }
        }
    }

    fn bring_forward(
        &mut self,
        id: SchemaId,
        settings: &ReaderSettings,
        schemas: &Schemas,
    ) -> Result<(), DecodeError> {
        let ReaderSettings { part, format, .. } = *settings;
        if let Some(at) = self.recent.iter().position(|(known, _)| *known == id) {
            self.recent[..=at].rotate_right(1);
            return Ok(());
        }
        let framed = match schemas.get(id, part)? {
            Schema::Json(schema) => Framed::Json(schema),
            Schema::Binary(name, schema) => {
                let wanted = format!("{format:?}").to_lowercase();
                if format != Format::Auto && !wanted.eq_ignore_ascii_case(name) {
                    return Err(bad_record(
                        part,
                        format!("is {name}, and the table has format = \"{wanted}\""),
                    ));
                }
                Framed::Binary(schema.reader(id, *settings))
            }
        };
        self.recent.truncate(MAX_CACHED_SCHEMAS - 1);
        self.recent.insert(0, (id, framed));
        Ok(())
    }
}

impl Framed {
    #[inline(always)]
    fn open<'a>(&'a mut self, body: &'a [u8], with_schema: &'a mut Vec<u8>) -> Body<'a> {
        match self {
            Self::Binary(reader) => Body::Binary(&mut **reader, body),
            Self::Json(None) => Body::Json(Input::new(body)),
            Self::Json(Some(schema)) => Body::Json(Input::registered(body, schema, with_schema)),
        }
    }
}

/// Registries count from 1, in signed integers. Apicurio's stay far below 2^32, which tells them from Confluent's.
fn id_in_front(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes {
        [0, 0, 0, 0, 0, rest @ ..] => {
            let (id, body) = rest.split_first_chunk()?;
            (*id != [0; 4]).then(|| (SchemaId::Global(u32::from_be_bytes(*id).into()), body))
        }
        [0, rest @ ..] => {
            let (id, body) = rest.split_first_chunk()?;
            (i32::from_be_bytes(*id) > 0).then(|| (u32::from_be_bytes(*id).into(), body))
        }
        [GLUE, 0 | GLUE_ZLIB, rest @ ..] => {
            rest.split_first_chunk().map(|(id, body)| (SchemaId::Glue(Uuid::from_bytes(*id)), body))
        }
        _ => None,
    }
}

/// Why a value is [`Body::Opaque`].
#[cold]
pub(super) fn why_opaque(value: &[u8], format: Format) -> DecodeError {
    match value.get(1..).and_then(<[u8]>::first_chunk).map(|id| u32::from_be_bytes(*id)) {
        None => {
            bad_record("value", "begins with a zero byte, and is cut short before the end of its schema id")
        }
        Some(_) if format == Format::Json => {
            bad_record("value", "is not JSON, and the table has format = \"json\"")
        }
        Some(id) => bad_record("value", format!("has schema id {id}, which no schema registry gives out")),
    }
}

/// Confluent's header, Apicurio's two, and the one in which Apicurio names a Protobuf message.
fn header_names(part: &str) -> [&'static str; 4] {
    match part {
        "key" => [
            "__key_schema_id",
            "apicurio.key.globalId",
            "apicurio.key.contentId",
            "apicurio.protobuf.type.key",
        ],
        _ => [
            "__value_schema_id",
            "apicurio.value.globalId",
            "apicurio.value.contentId",
            "apicurio.protobuf.type",
        ],
    }
}

pub(crate) fn has_id_in_header(part: &str, headers: &dyn Headers) -> bool {
    header_names(part)[..3].iter().any(|name| headers.get(name).is_some())
}

/// The id, and for Protobuf what a frame would have after it to say which message this is.
fn id_in_header(
    part: &str,
    body: &[u8],
    headers: &dyn Headers,
) -> Result<Option<(SchemaId, Vec<u8>)>, DecodeError> {
    let [confluent, global, content, message] = header_names(part);
    let broken = |name: &str| bad_record(part, format!("has a header `{name}` that holds no schema id"));
    if let Some(header) = headers.get(confluent) {
        let found = match header {
            [1, rest @ ..] => {
                rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(Uuid::from_bytes(*id)), rest))
            }
            _ => id_in_front(header).filter(|(id, _)| matches!(id, SchemaId::Number(_))),
        };
        return found.map(|(id, indexes)| Some((id, indexes.to_vec()))).ok_or_else(|| broken(confluent));
    }
    for (name, id) in [(global, SchemaId::Global as fn(u64) -> SchemaId), (content, SchemaId::Content)] {
        let Some(header) = headers.get(name) else { continue };
        let id = id(u64::from_be_bytes(header.try_into().map_err(|_| broken(name))?));
        // Apicurio 3 has the message's name in front of the body as well.
        let named = headers.get(message).map(super::protobuf::name_prefix).filter(|it| !body.starts_with(it));
        return Ok(Some((id, named.unwrap_or_default())));
    }
    Ok(None)
}

/// How Apicurio's `ExtJsonConverter` begins a record.
const WRAPPER: &[u8] = b"{\"schemaId\"";

/// The id is not used, since only the producer's version tells whether it is a global id or a content id.
fn payload_of(bytes: &[u8]) -> Option<&[u8]> {
    let text = simdutf8::basic::from_utf8(bytes.starts_with(WRAPPER).then_some(bytes)?).ok()?;
    let comma = skip_space(bytes, json_text::number_end(bytes, json_text::name(text, 1)?.1)?);
    let (name, start) = json_text::name(text, skip_space(bytes, comma + 1))?;
    let end = json_text::value(text, start, 0)?.1;
    (bytes[comma] == b',' && name == "\"payload\"" && bytes[end..].trim_ascii() == b"}")
        .then(|| &bytes[start..end])
}

fn is_object(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"{")
}
