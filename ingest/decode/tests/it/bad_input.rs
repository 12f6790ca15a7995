//! A bad record fails alone, says why, and leaves nothing behind.

use snowsink_decode::limits::{MAX_CACHED_SCHEMAS, MAX_COLUMNS, MAX_NESTING, MAX_RECORD_BYTES};

use crate::support::*;

#[test]
fn each_fault_is_named_and_no_value_is_quoted() {
    let mut sink = Sink::new("");
    for (key, value, why) in [
        (
            ID,
            r#"{"after":{"id":"secret"#.into(),
            "the value is not JSON: EOF while parsing a string at line 1",
        ),
        (ID, r#""secret""#.into(), "the value is not a JSON object"),
        (ID, r#"{"id":"secret"}"#.into(), "the value is no Debezium envelope"),
        (ID, change("secret", "null", ID), "`op` is none of"),
        (ID, created("null"), "the change has no `after`"),
        ("", change("d", "null", "null"), "the delete has no `before` and no key"),
        (
            ID,
            created(r#""{\"secret\":1}""#),
            "the value has an envelope whose `after` is not a JSON object; a MongoDB event must keep",
        ),
        ("secret", created(ID), "the Kafka key is no JSON object"),
        (ID, created(r#"{"id":1,"":"secret"}"#), "field `` cannot be a column"),
        (ID, with_schema(&[("id", r#""type":"uint""#)], &created(ID)), "the value has a schema with a type"),
    ] {
        let refusal = sink.refusal(key, &value);
        assert!(refusal.starts_with(why) && !refusal.contains("secret"), "{refusal}");
    }
    sink.insert(ID);
    assert_eq!(sink.lines(), ["C ID=1"]);
}

#[test]
fn a_refused_record_leaves_no_row_column_or_warning() {
    let mut sink = Sink::new("key = ['z']\ncolumns.z.type = 'date'");
    sink.insert(r#"{"id":1,"a":"kept","z":1}"#);
    sink.insert(r#"{"id":1,"z":2}"#);
    // The delete is written whole before the create's key fails.
    let moved = change("u", r#"{"id":1,"a":"undone","b":1,"z":1}"#, r#"{"id":1,"a":5,"z":99999999}"#);
    assert_eq!(
        sink.refusal(ID, &moved),
        "key `z` has a value that date cannot hold, so the row cannot be identified"
    );
    sink.insert(r#"{"id":1,"a":"next","z":3}"#);
    let batch = sink.finish();
    assert_eq!(
        lines(&batch),
        ["C A=kept ID=1 Z=1970-01-02", "C ID=1 Z=1970-01-03", "C A=next ID=1 Z=1970-01-04"]
    );
    assert_eq!((batch.shape.columns.len(), batch.warnings.len(), batch.counts.updates), (3, 0, 0));
}

#[test]
fn nesting_size_and_width_have_limits() {
    let mut sink = Sink::new("");
    let nested = |levels| created(&format!(r#"{{"id":1,"v":{}{}}}"#, "[".repeat(levels), "]".repeat(levels)));
    sink.push(ID, nested(MAX_NESTING - 2));
    for levels in [MAX_NESTING - 1, 100_000] {
        assert_eq!(sink.refusal(ID, nested(levels)), "the value has more than 100 levels of nesting");
    }
    assert!(sink.refusal(ID, " ".repeat(MAX_RECORD_BYTES + 1)).contains("the limit is 67108864"));

    let wide = |columns: std::ops::Range<usize>| {
        created(&format!(r#"{{"id":1{}}}"#, columns.map(|at| format!(r#","c{at}":1"#)).collect::<String>()))
    };
    assert_eq!(sink.refusal(ID, wide(0..MAX_COLUMNS)), "the value has more than 4096 fields");
    sink.push(ID, wide(2..MAX_COLUMNS));
    assert!(sink.refusal(ID, wide(0..1)).contains("past 4096 columns"));
    assert_eq!(sink.finish().shape.columns.len(), MAX_COLUMNS);
}

#[test]
fn more_schemas_than_are_cached_only_cost_time() {
    let mut sink = Sink::new("");
    let versions = (0..=MAX_CACHED_SCHEMAS).map(|version| format!(r#"{INT},"version":{version}"#));
    for schema in versions.clone().chain(versions) {
        sink.push(ID, with_schema(&[("id", &schema)], &created(ID)));
    }
    assert_eq!(sink.twins.unpredicted(), 2 * MAX_CACHED_SCHEMAS as u64 + 2);
    assert_eq!(sink.lines(), ["C ID=1"; 2 * MAX_CACHED_SCHEMAS + 2]);
}
