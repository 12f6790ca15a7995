//! Debezium's `CloudEventsConverter`, which has the images in `data` and the rest of the envelope in attributes.

use std::fmt::Write;

use serde_json::{Value as Json, json};

use crate::error::{DecodeError, bad_record};
use crate::json_text::{self, Items};
use crate::layout::{CLOUD_EVENT_OP, Row};
use crate::metadata::MetaField;
use crate::value::Value;

#[derive(Default)]
pub(super) struct CloudEvents {
    /// The last schema of `data`, and that of the envelope.
    schema: (String, String),
    envelope: String,
}

impl CloudEvents {
    /// The same change as `JsonConverter` writes it, if `event` is a CloudEvent.
    pub fn as_envelope(&mut self, event: Row<'_>) -> Result<Option<&[u8]>, DecodeError> {
        let op = if event.layout.may_be_wrapped { event.get(CLOUD_EVENT_OP) } else { Value::Absent };
        if !matches!(op, Value::Text(_)) || event.get("specversion").is_null() {
            return Ok(None);
        }
        let Value::Nested(data) = event.get("data") else {
            let fix = "set the converter's serializer.type and data.serializer.type to json";
            return Err(bad_record(
                "value",
                format!("is a CloudEvent whose `data` is no JSON object; {fix}"),
            ));
        };
        let mut members: Vec<_> = Items::new(data).spans().collect();
        let member = |wanted: &str| members.iter().find(|(name, _)| *name == wanted).map(|(_, raw)| *raw);
        let wrapped = member("\"schema\"").zip(member("\"payload\""));
        let out = &mut self.envelope;
        out.clear();
        if let Some((schema, payload)) = wrapped {
            if self.schema.0 != schema {
                self.schema = (schema.into(), with_op(schema));
            }
            out.extend(["{\"schema\":", &self.schema.1, ",\"payload\":"]);
            members = Items::new(payload).spans().collect();
        }
        out.push('{');
        for (name, raw) in members.into_iter().filter(|(name, _)| !name.is_empty()) {
            out.extend([name, ":", raw, ","]);
        }
        out.push_str("\"source\":{");
        for (field, value) in event.layout.fields().iter().zip(event.values) {
            // An attribute's name has only letters and digits.
            let Some(short) = field.name.strip_prefix("iodebezium") else { continue };
            let is_named = |name: &&str| name.bytes().filter(|byte| *byte != b'_').eq(short.bytes());
            if let Some(name) = MetaField::source_names().find(is_named) {
                write_member(name, *value, out);
            }
        }
        out.push('}');
        write_member("op", op, out);
        out.push_str(if wrapped.is_some() { "}}" } else { "}" });
        Ok(Some(out.as_bytes()))
    }
}

fn with_op(schema: &str) -> String {
    let mut schema: Json = serde_json::from_str(schema).unwrap_or_default();
    if let Some(fields) = schema.get_mut("fields").and_then(Json::as_array_mut) {
        fields.push(json!({"type": "string", "field": "op"}));
    }
    schema.to_string()
}

fn write_member(name: &str, value: Value<'_>, out: &mut String) {
    json_text::write_name(name, out);
    let _ = match value {
        Value::Text(inside) | Value::Escaped(inside) => write!(out, "\"{inside}\""),
        Value::Number(digits) => write!(out, "{digits}"),
        _ => write!(out, "null"),
    };
}
