//! Avro records for the tests. Values are written by `apache-avro`, not by code of ours.

use std::collections::BTreeMap;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use snowsink_decode::{Registered, Schemas};

use crate::support::{Event, Sink, corpus_path, read_dump};

/// In the order of [`crate::support::events`].
pub fn avro_events(set: &str) -> Vec<Event<Vec<u8>>> {
    let bytes = |text: Option<String>| text.map(|text| BASE64_STANDARD.decode(text).unwrap());
    let decoded = |Event { topic, key, payload, headers }| Event {
        topic,
        key: bytes(key),
        payload: bytes(payload),
        headers,
    };
    read_dump(set, "events-avro.jsonl.zst").into_iter().map(decoded).collect()
}

pub fn schema_texts(set: &str) -> BTreeMap<u32, String> {
    serde_json::from_slice(&std::fs::read(corpus_path(set, "avro-schemas.json")).unwrap()).unwrap()
}

pub fn registry_of(set: &str) -> Schemas {
    let schemas = Schemas::default();
    for (id, schema) in schema_texts(set) {
        schemas.insert(id, Registered::new("AVRO", &schema));
    }
    schemas
}

pub fn frame(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}

pub fn encoded(schema: &str, value: Value) -> Vec<u8> {
    let schema = apache_avro::Schema::parse_str(schema).unwrap();
    GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(value).unwrap()
}

pub fn long(value: i64) -> Vec<u8> {
    encoded(r#""long""#, Value::Long(value))
}

/// Each field is its name and its type.
pub fn record(name: &str, fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> =
        fields.iter().map(|(name, ty)| format!(r#"{{"name":"{name}","type":{ty}}}"#)).collect();
    format!(r#"{{"type":"record","name":"{name}","fields":[{}]}}"#, fields.join(","))
}

pub fn envelope(fields: &[(&str, &str)]) -> String {
    let (before, source) =
        (format!(r#"["null",{}]"#, record("Value", fields)), record("Source", &[("ts_ms", LONG)]));
    record(
        "Envelope",
        &[("before", &before), ("after", r#"["null","Value"]"#), ("source", &source), ("op", TEXT)],
    )
}

pub const LONG: &str = r#""long""#;
pub const TEXT: &str = r#""string""#;
pub const PLAIN: &str = r#"records = "plain""#;

impl Sink {
    pub fn register(&mut self, registered: Registered) -> u32 {
        self.last_schema_id += 1;
        self.schemas.insert(self.last_schema_id, registered);
        self.last_schema_id
    }

    /// Registers the schema, and frames the bytes with its id.
    pub fn raw(&mut self, schema: &str, body: &[u8]) -> Vec<u8> {
        frame(self.register(Registered::new("AVRO", schema)), body)
    }

    /// The same, from the value as JSON.
    pub fn json(&mut self, schema: &str, json: &str) -> Vec<u8> {
        let value = Value::try_from(serde_json::from_str::<serde_json::Value>(json).unwrap()).unwrap();
        let value = value.resolve(&apache_avro::Schema::parse_str(schema).unwrap()).unwrap();
        self.raw(schema, &encoded(schema, value))
    }
}
