//! The schema that `JsonConverter` puts in each record.

use serde_json::Value as Json;

use super::template::Template;
use crate::envelope::{self, MemberKind, Structure};
use crate::error::Malformed;
use crate::layout::{Field, Layout};
use crate::limits::MAX_COLUMNS;
use crate::types::{Kind, describe_connect};

pub(super) fn template(schema: &str, envelopes: bool) -> Result<Template, Malformed> {
    let schema: Json =
        serde_json::from_str(schema).map_err(|error| format!("has a broken schema: {error}"))?;
    let member = |name: &str| fields(&schema).iter().find(|field| field["field"] == name);
    let structure =
        envelope::recognise(name(&schema), envelopes, &|name| MemberKind::in_schema(member(name).is_some()));
    let row = match structure {
        Structure::Control => return Ok(Template::new(structure, Layout::default())),
        Structure::Nested(envelope) => {
            member(envelope.after).or(member(envelope.before)).unwrap_or(&Json::Null)
        }
        Structure::Bare => &schema,
    };
    if fields(row).len() > MAX_COLUMNS {
        return Err(Malformed(format!("has a schema with more than {MAX_COLUMNS} fields")));
    }
    Ok(Template::new(
        structure,
        Layout::new(name(row), fields(row).iter().map(field).collect::<Result<_, _>>()?),
    ))
}

fn name(schema: &Json) -> &str {
    schema["name"].as_str().unwrap_or_default()
}

fn fields(schema: &Json) -> &[Json] {
    schema["fields"].as_array().map_or(&[], Vec::as_slice)
}

fn field(schema: &Json) -> Result<Field, Malformed> {
    let name = schema["field"].as_str().ok_or("has a schema with a field that has no name")?;
    let kind = kind(schema).map_err(|why| format!("{why} in the field `{name}`"))?;
    let items = ["type", "name"].map(|key| schema["items"][key].as_str());
    Ok(Field {
        name: name.into(),
        source_type: describe_connect(&kind, items, |name| schema["parameters"][name].as_str()),
        kind,
        optional: schema["optional"] == true,
        default: Some(&schema["default"]).filter(|default| !default.is_null()).map(Json::to_string),
    })
}

fn kind(schema: &Json) -> Result<Kind, Malformed> {
    let underlying = match schema["type"].as_str().unwrap_or_default() {
        "boolean" => Kind::Boolean,
        "int8" | "int16" | "int32" | "int64" => Kind::Integer,
        "float" | "float32" => Kind::Float32,
        "double" | "float64" => Kind::Float64,
        "string" => Kind::Text,
        "bytes" => Kind::Bytes,
        "array" => Kind::Array(kind(&schema["items"])?.into()),
        "map" => Kind::Map(kind(&schema["keys"])?.into(), kind(&schema["values"])?.into()),
        "struct" => {
            let mut members: Vec<(String, Kind)> = Vec::new();
            for member in fields(schema).iter().take(MAX_COLUMNS + 1) {
                let Field { name, kind, .. } = field(member)?;
                if members.len() == MAX_COLUMNS || members.iter().any(|(earlier, _)| *earlier == name) {
                    return Err("has a schema with a struct of too many fields, or one field twice,".into());
                }
                members.push((name, kind));
            }
            Kind::Struct(members)
        }
        _ => return Err("has a schema with a type that Kafka Connect does not have".into()),
    };
    Ok(underlying.with_logical_type(name(schema), |name| schema["parameters"][name].as_str()))
}
