//! The captured events as Confluent's `ProtobufConverter` lays them out with `optional.for.nullables`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use snowsink_bench::Event;

use crate::converters::parse;

const SCHEMA_IDS: [u32; 2] = [2001, 2002];

/// From an event with schemas, as is [`record`].
pub fn schemas(event: &Event) -> [(u32, String); 2] {
    let file = |part| format!("syntax = \"proto3\"; {}", message(&parse(part)["schema"]));
    [(SCHEMA_IDS[0], file(&event.key)), (SCHEMA_IDS[1], file(&event.payload))]
}

pub fn record(event: &Event) -> (Vec<u8>, Vec<u8>) {
    let framed = |id: u32, part: Value| {
        [&[0][..], &id.to_be_bytes(), &[0], &encoded(&part["schema"], &part["payload"])].concat()
    };
    (framed(SCHEMA_IDS[0], parse(&event.key)), framed(SCHEMA_IDS[1], parse(&event.payload)))
}

fn fields(schema: &Value) -> impl Iterator<Item = (u64, &str, &Value)> {
    let fields = (1..).zip(schema["fields"].as_array().expect("fields"));
    fields.map(|(number, field)| (number, field["field"].as_str().expect("a name"), field))
}

fn short_name(schema: &Value) -> &str {
    schema["name"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default()
}

fn message(schema: &Value) -> String {
    let (mut lines, mut nested) = (String::new(), BTreeMap::new());
    for (number, name, field) in fields(schema) {
        let (ty, options) = match (field["type"].as_str().expect("a type"), short_name(field)) {
            (_, "Decimal") => {
                let scale = &field["parameters"]["scale"];
                (
                    "confluent.type.Decimal",
                    format!(
                        "[(confluent.field_meta) = {{ params: [{{ key: \"scale\", value: {scale} }}] }}]"
                    ),
                )
            }
            ("struct", name) => {
                nested.insert(name, message(field));
                (name, String::new())
            }
            ("boolean", _) => ("bool", String::new()),
            ("int16", _) => ("int32", String::new()),
            (ty, _) => (ty, String::new()),
        };
        let label = if field["optional"] == true { "optional" } else { "" };
        lines += &format!("{label} {ty} {name} = {number} {options};\n");
    }
    format!("message {} {{\n{lines}{}}}\n", short_name(schema), String::from_iter(nested.into_values()))
}

fn encoded(schema: &Value, row: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, name, field) in fields(schema) {
        let is_written = |is_zero: bool| field["optional"] == true || !is_zero;
        match &row[name] {
            Value::String(base64) if short_name(field) == "Decimal" => {
                let (mut decimal, scale) =
                    (Vec::new(), field["parameters"]["scale"].as_str().and_then(|it| it.parse().ok()));
                sized(1, &BASE64_STANDARD.decode(base64).expect("base64"), &mut decimal);
                integer(3, scale.expect("a scale"), &mut decimal);
                sized(number, &decimal, &mut out);
            }
            Value::String(text) if is_written(text.is_empty()) => sized(number, text.as_bytes(), &mut out),
            Value::Bool(truth) if is_written(!truth) => integer(number, (*truth).into(), &mut out),
            Value::Number(int) if is_written(int.as_i64() == Some(0)) => {
                integer(number, int.as_i64().expect("no float"), &mut out)
            }
            inner @ Value::Object(_) => sized(number, &encoded(field, inner), &mut out),
            _ => {}
        }
    }
    out
}

fn integer(number: u64, int: i64, out: &mut Vec<u8>) {
    varint(number << 3, out);
    varint(int as u64, out);
}

fn sized(number: u64, bytes: &[u8], out: &mut Vec<u8>) {
    varint(number << 3 | 2, out);
    varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn varint(mut bits: u64, out: &mut Vec<u8>) {
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}
