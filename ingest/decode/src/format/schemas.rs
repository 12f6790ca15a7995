//! The store of registry schemas. [`BINARY_FORMATS`] is where a format is registered.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::json::json_schema;
use super::reader::BinarySchema;
use super::{avro, protobuf};
use crate::error::{DecodeError, Malformed};
use crate::limits::MAX_STORED_SCHEMA_BYTES;
use crate::schema_id::SchemaId;

/// Each format's name, which is also the registry's `schemaType` in upper case, and how to compile its schemas.
static BINARY_FORMATS: &[(&str, Compile)] = &[("Avro", avro::compile), ("Protobuf", protobuf::compile)];

/// Takes a schema and its references.
type Compile = fn(&str, &[String]) -> Result<Arc<dyn BinarySchema>, Malformed>;

/// An id that the registry lacks now may be imported later.
const UNKNOWN_FOR: Duration = Duration::from_secs(60);
/// What an entry counts for apart from its text, so that a flood of unknown ids is bounded too.
const ENTRY_BYTES: usize = 256;

/// Registry schemas by id, compiled and shared between threads. The engine fills it: there is no I/O here.
#[derive(Debug, Clone, Default)]
pub struct Schemas(Arc<RwLock<Store>>);

/// What a registry says of an id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Registered {
    /// `ty` is the registry's `schemaType`. Each reference may use the names of those before it.
    Schema { ty: String, text: String, references: Vec<String> },
    /// The registry is certain that it has no such id.
    Unknown,
}

impl Registered {
    /// A schema without references.
    pub fn new(ty: &str, text: &str) -> Self {
        Self::Schema { ty: ty.into(), text: text.into(), references: Vec::new() }
    }

    /// Whether the references of a schema of this type must be fetched.
    pub fn needs_references(ty: &str) -> bool {
        binary_format(ty).is_some()
    }
}

fn binary_format(ty: &str) -> Option<(&'static str, Compile)> {
    BINARY_FORMATS.iter().find(|(name, _)| name.eq_ignore_ascii_case(ty)).copied()
}

fn compile(ty: &str, text: &str, references: &[String]) -> Result<Schema, Malformed> {
    match binary_format(ty) {
        Some((name, compile)) => Ok(Schema::Binary(name, compile(text, references)?)),
        None if ty == "JSON" => Ok(Schema::Json(json_schema::as_connect(text).map(Arc::from))),
        None => Err(Malformed(format!("is {ty}; have the producer write Avro, Protobuf or JSON"))),
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Schema {
    Binary(&'static str, Arc<dyn BinarySchema>),
    /// Has the same schema in `JsonConverter`'s form, if Kafka Connect made it.
    Json(Option<Arc<str>>),
}

#[derive(Debug)]
enum Entry {
    Usable(Schema),
    Unusable(Malformed),
    Unknown { since: Instant },
}

#[derive(Debug, Default)]
struct Store {
    entries: HashMap<SchemaId, (Entry, usize)>,
    /// The oldest first. One that is dropped is only fetched again, and decoders keep those that they use.
    order: VecDeque<SchemaId>,
    bytes: usize,
}

impl Schemas {
    pub fn insert(&self, id: impl Into<SchemaId>, registered: Registered) {
        let id = id.into();
        let (entry, text_bytes) = match registered {
            Registered::Schema { ty, text, references } => (
                compile(&ty, &text, &references).map_or_else(Entry::Unusable, Entry::Usable),
                text.len() + references.iter().map(String::len).sum::<usize>(),
            ),
            Registered::Unknown => (Entry::Unknown { since: Instant::now() }, 0),
        };
        let bytes = ENTRY_BYTES + text_bytes;
        let mut store = self.0.write().unwrap_or_else(PoisonError::into_inner);
        match store.entries.insert(id, (entry, bytes)) {
            Some((_, replaced)) => store.bytes -= replaced,
            None => store.order.push_back(id),
        }
        store.bytes += bytes;
        // A record needs two schemas at once, however large they are.
        while store.bytes > MAX_STORED_SCHEMA_BYTES && store.order.len() > 2 {
            let dropped = store.order.pop_front().and_then(|oldest| store.entries.remove(&oldest));
            store.bytes -= dropped.map_or(0, |(_, bytes)| bytes);
        }
    }

    /// Whether a record with this id can be decoded, or refused, without asking the registry.
    pub fn contains(&self, id: impl Into<SchemaId>) -> bool {
        !matches!(self.get(id.into(), "value"), Err(DecodeError::NeedSchema(_)))
    }

    /// `part` is "key" or "value".
    pub(crate) fn get(&self, id: SchemaId, part: &str) -> Result<Schema, DecodeError> {
        let store = self.0.read().unwrap_or_else(PoisonError::into_inner);
        match store.entries.get(&id).map(|(entry, _)| entry) {
            Some(Entry::Usable(schema)) => Ok(schema.clone()),
            Some(Entry::Unusable(why)) => {
                Err(DecodeError::StopTable(format!("the {part} has schema {id}, which {why}")))
            }
            Some(Entry::Unknown { since }) if since.elapsed() < UNKNOWN_FOR => {
                Err(DecodeError::BadRecord(format!(
                    "the {part} has schema id {id}, which the schema registry does not know; check that the \
                 producer uses the same registry"
                )))
            }
            _ => Err(DecodeError::NeedSchema(id)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_id_is_asked_for_again_after_a_while() {
        let schemas = Schemas::default();
        schemas.insert(7, Registered::Unknown);
        assert!(schemas.contains(7));
        let since = Instant::now() - UNKNOWN_FOR;
        schemas.0.write().unwrap().entries.insert(7.into(), (Entry::Unknown { since }, ENTRY_BYTES));
        assert!(!schemas.contains(7));
    }

    #[test]
    fn the_oldest_schemas_make_room() {
        let schemas = Schemas::default();
        for id in 1..=5 {
            schemas.insert(id, Registered::new("JSON", &"x".repeat(MAX_STORED_SCHEMA_BYTES / 4)));
        }
        assert_eq!([1, 2, 3, 4, 5].map(|id| schemas.contains(id)), [false, false, true, true, true]);
    }
}
