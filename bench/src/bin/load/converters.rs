//! The captured events as other Kafka Connect settings would have written them.

use serde_json::{Value, json};
use snowsink_bench::Event;

const KEY_SCHEMA_ID: u32 = 1001;
const VALUE_SCHEMA_ID: u32 = 1002;

pub fn parse(text: &Option<String>) -> Value {
    serde_json::from_str(text.as_deref().unwrap_or("null")).expect("the corpus is JSON")
}

/// With `add.fields=op,source.ts_ms,lsn` and deletes rewritten, from an event without schemas.
pub fn flattened(event: &Event) -> Event {
    let envelope = parse(&event.payload);
    let is_deleted = envelope["op"] == "d";
    let mut row = envelope[if is_deleted { "before" } else { "after" }].clone();
    row["__deleted"] = is_deleted.to_string().into();
    row["__op"] = envelope["op"].clone();
    row["__source_ts_ms"] = envelope["source"]["ts_ms"].clone();
    row["__lsn"] = envelope["source"]["lsn"].clone();
    Event { payload: Some(row.to_string()), ..event.clone() }
}

/// The same order as a document, from MongoDB's connector in its default mode and without schemas.
pub fn mongodb(event: &Event) -> Event {
    let (envelope, id) = (parse(&event.payload), parse(&event.key)["id"].to_string());
    let member = |(name, value): (&String, &Value)| match name.as_str() {
        "id" => format!(r#""_id": {{"$numberLong": "{value}"}}"#),
        "created_at" | "updated_at" => format!(r#""{name}": {{"$date": {}}}"#, envelope["source"]["ts_ms"]),
        _ => format!(r#""{name}": {value}"#),
    };
    let members = |row: &serde_json::Map<_, _>| {
        row.iter().filter(|(_, it)| !Value::is_null(it)).map(member).collect::<Vec<_>>()
    };
    let after = envelope["after"].as_object().map(|row| format!("{{{}}}", members(row).join(",")));
    let description = (envelope["op"] == "u").then(|| {
        let updated = format!(r#"{{"status": {}}}"#, envelope["after"]["status"]);
        json!({"removedFields": null, "updatedFields": updated, "truncatedArrays": null})
    });
    let old = &envelope["source"];
    let source = json!({
        "version": old["version"], "connector": "mongodb", "name": old["name"], "ts_ms": old["ts_ms"],
        "snapshot": "false", "db": old["db"], "sequence": null, "ts_us": old["ts_us"], "ts_ns": old["ts_ns"],
        "collection": old["table"], "ord": 1, "lsid": null, "txnNumber": null, "wallTime": old["ts_ms"],
    });
    let payload = json!({
        "before": null, "after": after, "updateDescription": description, "source": source, "op": envelope["op"],
        "ts_ms": envelope["ts_ms"], "transaction": null,
    });
    Event { key: Some(json!({"id": id}).to_string()), payload: Some(payload.to_string()), ..event.clone() }
}

pub fn with_schema_ids((key, value): (Vec<u8>, Vec<u8>)) -> (Vec<u8>, Vec<u8>) {
    let framed = |id: u32, json: &[u8]| [&[0][..], &id.to_be_bytes(), json].concat();
    (framed(KEY_SCHEMA_ID, &key), framed(VALUE_SCHEMA_ID, &value))
}

/// From an event with schemas.
pub fn json_schemas(event: &Event) -> [(u32, String); 2] {
    let schema = |message| json_schema(&parse(message)["schema"]).to_string();
    [(KEY_SCHEMA_ID, schema(&event.key)), (VALUE_SCHEMA_ID, schema(&event.payload))]
}

fn json_schema(connect: &Value) -> Value {
    let mut schema = match connect["type"].as_str().expect("a Connect type") {
        "struct" => {
            let property = |(index, field): (usize, &Value)| {
                let mut property = json_schema(field);
                property["connect.index"] = index.into();
                (field["field"].as_str().expect("a name").to_owned(), property)
            };
            let fields = connect["fields"].as_array().expect("fields");
            json!({"type": "object", "properties": Value::from_iter(fields.iter().enumerate().map(property))})
        }
        ty @ ("string" | "boolean") => json!({"type": ty}),
        "bytes" => json!({"type": "string", "connect.type": "bytes"}),
        ty => json!({"type": if ty.starts_with("int") { "integer" } else { "number" }, "connect.type": ty}),
    };
    for (theirs, ours) in [("name", "title"), ("parameters", "connect.parameters"), ("default", "default")] {
        if let Some(value) = connect.get(theirs) {
            schema[ours] = value.clone();
        }
    }
    if connect["optional"] == true { json!({"oneOf": [{"type": "null"}, schema]}) } else { schema }
}
