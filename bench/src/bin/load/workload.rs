//! Endless streams of change events.

use std::ops::Range;

use fastrand::Rng;
use snowsink_bench::{Event, orders_as_avro, orders_with_schemas, shapes, without_schemas};
use snowsink_decode::{Registered, Schemas};

use crate::converters::{flattened, json_schemas, mongodb, with_schema_ids};
use crate::protobuf;

/// Their digits are shuffled anew each time the captured orders come round.
const VARIED_FIELDS: [&str; 4] = ["order_uuid", "contact_email", "shipping_address", "notes"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    Schemas,
    Schemaless,
    Avro,
    /// The orders without schemas, after `ExtractNewRecordState`.
    Flattened,
    /// The orders as Confluent's `JsonSchemaConverter` writes them.
    JsonSchema,
    Protobuf,
    /// The orders as documents in MongoDB's envelope.
    Mongodb,
    Narrow,
    Sparse,
    Escapes,
    Large,
}

pub struct Template {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    varied: Vec<Range<usize>>,
}

/// What a registry has for the workloads: each schema's id, type and text.
pub fn registered() -> Vec<(u32, &'static str, String)> {
    let avro = orders_as_avro().1.into_iter().map(|(id, schema)| (id, "AVRO", schema));
    let first = &orders_with_schemas()[0];
    let json = json_schemas(first).map(|(id, schema)| (id, "JSON", schema));
    avro.chain(json).chain(protobuf::schemas(first).map(|(id, schema)| (id, "PROTOBUF", schema))).collect()
}

pub fn avro_schemas() -> Schemas {
    let schemas = Schemas::default();
    registered().into_iter().for_each(|(id, ty, schema)| schemas.insert(id, Registered::new(ty, &schema)));
    schemas
}

impl Workload {
    /// The orders are the 20,000 captured events. The others are `count` events that never repeat.
    pub fn templates(self, count: usize) -> Vec<Template> {
        let parts = |event: Event| {
            (event.key.unwrap_or_default().into_bytes(), event.payload.unwrap_or_default().into_bytes())
        };
        let row = match self {
            Self::Narrow => shapes::narrow,
            Self::Sparse => shapes::sparse,
            Self::Escapes => shapes::escapes,
            Self::Large => shapes::large,
            Self::Schemas
            | Self::Schemaless
            | Self::Avro
            | Self::Flattened
            | Self::JsonSchema
            | Self::Protobuf
            | Self::Mongodb => {
                let captured = orders_with_schemas();
                let bare = without_schemas(&captured);
                let records: Vec<_> = match self {
                    Self::Schemas => captured.into_iter().map(parts).collect(),
                    Self::Schemaless => bare.iter().cloned().map(parts).collect(),
                    Self::Flattened => bare.iter().map(flattened).map(parts).collect(),
                    Self::JsonSchema => bare.iter().cloned().map(parts).map(with_schema_ids).collect(),
                    Self::Protobuf => captured.iter().map(protobuf::record).collect(),
                    Self::Mongodb => bare.iter().map(mongodb).map(parts).collect(),
                    _ => avro_records(),
                };
                let template = |((key, value), twin): ((_, Vec<u8>), _)| Template {
                    varied: text_spans(&value, twin),
                    key,
                    value,
                };
                return records.into_iter().zip(&bare).map(template).collect();
            }
        };
        let events = shapes::events(count as i64, row).into_iter().map(parts);
        events.map(|(key, value)| Template { key, value, varied: Vec::new() }).collect()
    }
}

fn avro_records() -> Vec<(Vec<u8>, Vec<u8>)> {
    let events = orders_as_avro().0.into_iter();
    events.map(|event| (event.key.unwrap_or_default(), event.payload.unwrap_or_default())).collect()
}

/// Text looks the same in JSON and in Avro, unless JSON escapes it, and then it is left as it is.
fn text_spans(value: &[u8], twin: &Event) -> Vec<Range<usize>> {
    let event: serde_json::Value =
        serde_json::from_str(twin.payload.as_deref().unwrap_or("null")).expect("JSON");
    let texts =
        ["before", "after"].iter().flat_map(|image| VARIED_FIELDS.map(|field| event[image][field].as_str()));
    let is_plain =
        |text: &&str| text.len() > 8 && !text.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    let found = texts
        .flatten()
        .filter(is_plain)
        .flat_map(|text| memchr::memmem::find_iter(value, text).map(|at| at..at + text.len()));
    let mut spans: Vec<_> = found.collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup();
    spans
}

/// One time round the templates.
pub struct Round([u8; 256]);

impl Round {
    pub fn new(number: u64) -> Self {
        let mut bytes = std::array::from_fn(|byte| byte as u8);
        Rng::with_seed(number).shuffle(&mut bytes[usize::from(b'0')..=usize::from(b'9')]);
        Self(bytes)
    }

    pub fn vary(&self, template: &Template, value: &mut Vec<u8>) {
        value.clone_from(&template.value);
        for span in &template.varied {
            value[span.clone()].iter_mut().for_each(|byte| *byte = self.0[usize::from(*byte)]);
        }
    }
}

#[cfg(test)]
mod tests {
    /// Every part of the load test begins with this, and CI runs none of them.
    #[test]
    fn the_registry_has_a_key_and_a_value_of_each_format() {
        let registered = super::registered();
        for format in ["AVRO", "JSON", "PROTOBUF"] {
            assert!(registered.iter().filter(|(_, ty, _)| *ty == format).count() >= 2, "{format}");
        }
    }
}
