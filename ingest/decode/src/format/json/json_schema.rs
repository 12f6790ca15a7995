//! The JSON Schemas that Kafka Connect registers, turned back into Connect schemas. They carry its
//! logical types, without which a date would be a number and a decimal base64.

use serde_json::{Value as Json, json};

/// The schema as `JsonConverter` writes it. `None` if Connect did not make it: types are then inferred.
pub(crate) fn as_connect(schema: &str) -> Option<String> {
    let connect = convert(&serde_json::from_str(schema).ok()?)?;
    (connect["type"] == "struct").then(|| connect.to_string())
}

fn convert(outer: &Json) -> Option<Json> {
    let (schema, optional) = match outer["oneOf"].as_array().map(Vec::as_slice) {
        Some([null, value] | [value, null]) if null["type"] == "null" => (value, true),
        Some(_) => return None,
        None => (outer, false),
    };
    let mut connect = match (schema["connect.type"].as_str(), schema["type"].as_str()?) {
        (Some("map"), "object") => {
            json!({"type": "map", "keys": {"type": "string"}, "values": convert(&schema["additionalProperties"])?})
        }
        // A map with other keys than strings is an array of objects here, and stays one.
        (_, "array") => json!({"type": "array", "items": convert(&schema["items"])?}),
        (_, "object") => {
            let mut fields = Vec::new();
            for (name, property) in schema["properties"].as_object()? {
                let mut field = convert(property)?;
                field["field"] = name.as_str().into();
                fields.push((property["connect.index"].as_u64()?, field));
            }
            fields.sort_by_key(|(index, _)| *index);
            let fields: Vec<Json> = fields.into_iter().map(|(_, field)| field).collect();
            (!fields.is_empty()).then(|| json!({"type": "struct", "fields": fields}))?
        }
        (Some(ty @ ("int8" | "int16" | "int32" | "int64" | "float32" | "float64" | "bytes")), _)
        | (None, ty @ ("string" | "boolean")) => json!({"type": ty}),
        _ => return None,
    };
    connect["optional"] = optional.into();
    for (ours, theirs) in [("name", "title"), ("parameters", "connect.parameters"), ("default", "default")] {
        if let Some(value) = schema.get(theirs).or(outer.get(theirs)) {
            connect[ours] = value.clone();
        }
    }
    Some(connect)
}
