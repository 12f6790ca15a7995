//! Confluent's framing: a zero byte, a big-endian schema id of four bytes, and then the body.
//! JSON cannot begin with a zero, so each record shows its own format.

use std::sync::Arc;

use super::json::Input;
use super::reader::{BinaryReader, ReaderSettings};
use super::schemas::{Schema, Schemas};
use crate::error::{DecodeError, bad_record};
use crate::limits::MAX_CACHED_SCHEMAS;
use crate::options::Format;
use crate::record::Headers;

/// Finds the reader for the schema id of a partition's keys, or of its values.
#[derive(Default)]
pub(super) struct Frames {
    /// The latest first. They are kept here so that a record takes no lock.
    recent: Vec<(u32, Framed)>,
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
}

impl Frames {
    #[inline(always)]
    pub fn open<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &dyn Headers,
        settings: &ReaderSettings,
        schemas: &Schemas,
    ) -> Result<Body<'a>, DecodeError> {
        let ReaderSettings { part, format, .. } = *settings;
        let [0, rest @ ..] = bytes else { return Ok(Body::Json(Input::new(bytes))) };
        let Some((id, body)) = rest.split_first_chunk() else {
            return Err(bad_record(
                part,
                "begins with a zero byte, and is cut short before the end of its schema id",
            ));
        };
        if format == Format::Json && !is_object(body) {
            return Err(bad_record(part, "is not JSON, and the table has format = \"json\""));
        }
        let id = u32::from_be_bytes(*id);
        if self.recent.first().is_none_or(|(latest, _)| *latest != id) {
            self.bring_forward(id, headers, settings, schemas)?;
        }
        let Self { recent, with_schema } = self;
        Ok(match &mut recent[0].1 {
            Framed::Binary(reader) => Body::Binary(&mut **reader, body),
            Framed::Json(None) => Body::Json(Input::new(body)),
            Framed::Json(Some(schema)) => Body::Json(Input::registered(body, schema, with_schema)),
        })
    }

    pub fn release(&mut self) {
        self.with_schema = Vec::new();
        for (_, framed) in &mut self.recent {
            if let Framed::Binary(reader) = framed {
                reader.release();
            }
        }
    }

    fn bring_forward(
        &mut self,
        id: u32,
        headers: &dyn Headers,
        settings: &ReaderSettings,
        schemas: &Schemas,
    ) -> Result<(), DecodeError> {
        let ReaderSettings { part, format, .. } = *settings;
        if let Some(at) = self.recent.iter().position(|(known, _)| *known == id) {
            self.recent[..=at].rotate_right(1);
            return Ok(());
        }
        // A body with no frame can begin with a zero too.
        if let Some(why) = id_in_header(part, headers) {
            return Err(why);
        }
        if !is_possible(id) {
            return Err(bad_record(part, format!("has schema id {id}, which no schema registry gives out")));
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

/// Confluent's `HeaderSchemaIdSerializer` leaves the frame out. Headers are costly to read, so this is asked only
/// of a new schema id and of a record that has failed.
#[cold]
pub(crate) fn id_in_header(part: &str, headers: &dyn Headers) -> Option<DecodeError> {
    let header = format!("__{part}_schema_id");
    headers.get(&header)?;
    Some(bad_record(
        part,
        format!(
            "has its schema id in the header `{header}`, where snowsink does not read it; set the producer's \
             `{part}.schema.id.serializer` to PrefixSchemaIdSerializer, which is the default"
        ),
    ))
}

/// Whether a key begins with a zero and yet has no frame, as a big-endian number does.
#[inline(always)]
pub(super) fn is_bare_binary(key: &[u8], format: Format) -> bool {
    let [0, rest @ ..] = key else { return false };
    rest.split_first_chunk().is_none_or(|(id, body)| {
        !is_possible(u32::from_be_bytes(*id)) || (format == Format::Json && !is_object(body))
    })
}

/// Registries count from 1, in signed 32-bit integers.
fn is_possible(id: u32) -> bool {
    id as i32 > 0
}

fn is_object(body: &[u8]) -> bool {
    body.trim_ascii_start().starts_with(b"{")
}
