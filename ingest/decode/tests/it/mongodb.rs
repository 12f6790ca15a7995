//! MongoDB's envelope, and documents that `ExtractNewDocumentState` has flattened.

use serde_json::{Value as Json, json};

use crate::avro_support::{TEXT, record};
use crate::support::{Sink, column_types, key_of, lines};

pub const KEY: &str = r#"{"id":"1"}"#;

pub fn event(op: &str, after: Option<&str>, description: Json) -> String {
    let source = json!({"connector": "mongodb", "ts_ms": 1000, "ord": 1});
    json!({"before": null, "after": after, "updateDescription": description, "source": source, "op": op, "ts_ms": 2000}).to_string()
}

pub fn inserted(document: &str) -> String {
    event("c", Some(document), Json::Null)
}

pub fn patch(updated: &str, removed: &[&str]) -> String {
    event("u", None, json!({"removedFields": removed, "updatedFields": updated, "truncatedArrays": null}))
}

#[test]
fn extended_json_becomes_plain_values_in_each_mode() {
    let (instant, uuid) = ("2024-02-29T12:00:00.5Z", "00010203-0405-0607-0809-0a0b0c0d0e0f");
    for (sent, ty, cell, inside) in [
        (
            r#"{"$oid": "65a1f0c2e4b0a1b2c3d4e5ff"}"#,
            "VARCHAR",
            "65a1f0c2e4b0a1b2c3d4e5ff",
            r#""65a1f0c2e4b0a1b2c3d4e5ff""#,
        ),
        (r#"{"$numberLong": "-9007199254740993"}"#, "NUMBER(38,0)", "-9007199254740993", "-9007199254740993"),
        (r#"{"$numberInt": "7"}"#, "NUMBER(38,0)", "7", "7"),
        (r#"{"$numberDouble": "2.0"}"#, "FLOAT", "2.0", "2.0"),
        ("1.0E10", "FLOAT", "10000000000.0", "1.0E10"),
        ("NaN", "FLOAT", "NaN", r#""NaN""#),
        ("-Infinity", "FLOAT", "-inf", r#""-Infinity""#),
        (r#"{"$numberDecimal": "1.10"}"#, "VARCHAR", "1.10", "1.10"),
        (r#"{"$numberDecimal": "-12E+2"}"#, "VARCHAR", "-1200", "-1200"),
        (r#"{"$date": 1709208000500}"#, "TIMESTAMP_TZ", instant, r#""2024-02-29T12:00:00.500000Z""#),
        (
            r#"{"$date": "2024-02-29T12:00:00.5Z"}"#,
            "TIMESTAMP_TZ",
            instant,
            r#""2024-02-29T12:00:00.500000Z""#,
        ),
        (
            r#"{"$date": {"$numberLong": "1709208000500"}}"#,
            "TIMESTAMP_TZ",
            instant,
            r#""2024-02-29T12:00:00.500000Z""#,
        ),
        (r#"{"$binary": "AP8=","$type": "00"}"#, "BINARY", "00ff", r#""00ff""#),
        (
            r#"{"$binary": {"base64": "AAECAwQFBgcICQoLDA0ODw==","subType": "04"}}"#,
            "VARCHAR",
            uuid,
            &format!("\"{uuid}\""),
        ),
        (
            r#"{"$timestamp": {"t": 1,"i": 2}}"#,
            "VARIANT",
            r#"{"$timestamp":{"t":1,"i":2}}"#,
            r#"{"$timestamp":{"t":1,"i":2}}"#,
        ),
        (r#""a \"b\"""#, "VARCHAR", r#"a "b""#, r#""a \"b\"""#),
    ] {
        let mut sink = Sink::new("exclude = ['_id']");
        for _ in 0..2 {
            sink.push(KEY, inserted(&format!(r#"{{"_id": 1,"v": {sent},"w": [{{"x": {sent}}}, null]}}"#)));
        }
        let batch = sink.finish();
        assert_eq!(lines(&batch), [0; 2].map(|_| format!(r#"C ID=1 V={cell} W=[{{"x":{inside}}},null]"#)));
        assert!(column_types(&batch).contains(&format!("V {ty}")), "{}", column_types(&batch));
    }
}

#[test]
fn declared_types_apply_to_dates_and_decimals() {
    let mut sink = Sink::new("[columns]\nprice = { type = 'decimal(9,2)' }\nday = { type = 'date' }");
    sink.push(KEY, inserted(r#"{"price": {"$numberDecimal": "1234"},"day": {"$date": 86400000}}"#));
    assert_eq!(sink.lines(), ["C DAY=1970-01-02 ID=1 PRICE=1234.00"]);
}

#[test]
fn ids_of_two_types_are_two_rows_and_a_document_s_own_id_is_neither() {
    let (mut sink, hex) = (Sink::new(""), "65a1f0c2e4b0a1b2c3d4e5ff");
    for id in [format!(r#"{{"$oid": "{hex}"}}"#), format!("\"{hex}\"")] {
        sink.push(json!({"id": id}).to_string(), inserted(&format!(r#"{{"_id": {id},"id": 5}}"#)));
    }
    sink.push(format!("Struct{{id=\"{hex}\"}}"), event("d", None, Json::Null));
    let batch = sink.finish();
    assert_eq!(batch.shape.key, key_of(&["ID"]));
    let expected = [
        format!(r#"C DOC__ID=5 ID={{"$oid": "{hex}"}} _ID={hex}"#),
        format!(r#"C DOC__ID=5 ID="{hex}" _ID={hex}"#),
        format!(r#"D ID="{hex}""#),
    ];
    assert_eq!(lines(&batch), expected);
}

#[test]
fn a_patch_keeps_every_other_column_also_after_a_restart() {
    let mut sink = Sink::new("");
    sink.push(KEY, inserted(r#"{"_id": 1,"a": 1,"b": "x","c": true}"#));
    sink.push(r#"{"id":"2"}"#, inserted(r#"{"_id": 2,"B": 2}"#));
    sink.push(KEY, patch(r#"{"a": 2}"#, &["c"]));
    let batch = sink.finish();
    assert_eq!(lines(&batch)[2], r#"U A=2 ID=1 __UNCHANGED=["B","B__2","_ID"]"#);
    sink.restart(&batch.shape.columns);
    sink.push(KEY, patch(r#"{"a": 3}"#, &[]));
    let batch = sink.finish();
    assert_eq!(lines(&batch), [r#"U A=3 ID=1 __UNCHANGED=["_ID","B","B__2","C"]"#]);
    assert!(
        batch.shape.traits.placeholders.iter().eq(["B", "C", "_ID"]) && batch.shape.traits.doubts.is_empty()
    );
}

#[test]
fn a_patch_inside_a_field_raises_a_doubt_unless_the_connector_looks_documents_up() {
    let truncated =
        event("u", None, json!({"updatedFields": "{}", "truncatedArrays": [{"field": "a", "size": 1}]}));
    for inner in [patch(r#"{"a.b": 2}"#, &[]), patch("{}", &["a.b"]), truncated] {
        for (op, doubts) in [("c", 1), ("u", 0)] {
            let mut sink = Sink::new("");
            sink.push(KEY, event(op, Some(r#"{"_id": 1,"a": {"b": 1}}"#), Json::Null));
            sink.push(KEY, &inner);
            let batch = sink.finish();
            assert_eq!(lines(&batch)[1], r#"U ID=1 __UNCHANGED=["A","_ID"]"#);
            assert_eq!(batch.shape.traits.doubts.len(), doubts);
        }
    }
}

#[test]
fn the_envelope_is_read_in_avro_too() {
    let (mut sink, nullable) = (Sink::new(""), r#"["null","string"]"#);
    let description = format!(r#"["null",{}]"#, record("U", &[("updatedFields", nullable)]));
    let source = record("Source", &[("ts_ms", r#""long""#)]);
    let fields = [
        ("before", nullable),
        ("after", nullable),
        ("updateDescription", &description),
        ("source", &source),
        ("op", TEXT),
    ];
    for event in [inserted(r#"{"_id": 1,"a": "x"}"#), patch(r#"{"b": {"$numberLong": "2"}}"#, &[])] {
        let value = sink.json(&record("db.c.Envelope", &fields), &event);
        sink.push(KEY, value);
    }
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["C A=x ID=1 _ID=1", r#"U B=2 ID=1 __UNCHANGED=["A","_ID"]"#]);
    assert_eq!(crate::support::rows(&batch.rows)[0]["__SOURCE_TS_MS"], "1000");
}

#[test]
fn a_broken_document_is_a_dead_letter_and_leaves_no_field_behind() {
    let mut sink = Sink::new("");
    let deep = format!(r#"{{"a": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (document, cause) in [
        (r#"{"a": 1"#, "whose `after` has no document in extended JSON"),
        (&deep, "more than 100 levels of nesting"),
        (r#"{"": 1}"#, "cannot be a column"),
    ] {
        let why = sink.refusal(KEY, inserted(document));
        assert!(why.contains(cause), "{why}");
    }
    assert!(sink.refusal("", inserted("{}")).contains("the key has no field `id`"));
    sink.push(KEY, inserted(r#"{"_id": 1}"#));
    assert_eq!(sink.lines(), ["C ID=1 _ID=1"]);
}
