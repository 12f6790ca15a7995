//! Which rows a change makes, and what they say of it.

use snowsink_decode::{Counts, Key, Origin};

use crate::support::*;

const P: &str = "\"__debezium_unavailable_value\"";

fn from_source(source: &str) -> String {
    format!(r#"{{"after":{{"id":1}},"source":{source},"op":"c"}}"#)
}

#[test]
fn a_row_carries_its_place_and_time() {
    let origin = Origin { topic: "a.b".into(), partition: 3, partitions: 4, epoch: 2, shared_table: true };
    let mut sink = Sink::of(options(""), origin);
    sink.push(ID, change("d", ID, "null"));
    sink.push("", change("t", "null", "null"));
    let batch = sink.finish();
    let cells = |row: &Row| row.iter().map(|(name, cell)| format!("{name}={cell} ")).collect::<String>();
    let [delete, truncate] = [0, 1].map(|at| cells(&rows(&batch.rows)[at]));
    let (place, time) =
        ("__PARTITION=3 __POPSINK_TS_MS=2000", "__SOURCE_POS=7 __SOURCE_TS_MS=1000 __TOPIC=a.b ");
    let (hash, schema) = ("__HASH=52615110783610889710521448667856154311", "__SCHEMA_ID=828757998");
    assert_eq!(
        delete,
        format!("ID=1 __DELETED=true __EPOCH=2 {hash} __OFFSET=0 __OP=D {place} {schema} {time}")
    );
    assert_eq!(truncate, format!("__DELETED=false __EPOCH=2 __OFFSET=1 __OP=T {place} {time}"));
    assert_eq!(batch.counts, Counts { deletes: 1, truncates: 1, ..Counts::default() });
    assert_eq!(batch.shape.key, key_of(&["ID"]), "a truncate has no key, and changes none");
}

#[test]
fn each_databases_log_position_is_one_number() {
    for (source, expected) in [
        (r#"{"lsn":-1}"#, Some("18446744073709551615")),
        (r#"{"lsn":null}"#, None),
        (r#"{"file":"db.1-bin.000012","pos":345,"row":6}"#, Some("12000000000000345000000006")),
        (r#"{"scn":"6488359","commit_scn":"6488360"}"#, Some("6488359")),
        (
            r#"{"change_lsn":"00000001:00000002:0001","commit_lsn":"00000001:00000002:000a"}"#,
            Some("281474976841738"),
        ),
        (r#"{"commit_lsn":"ffffffff:ffffffff:ffffffffffffffff"}"#, None),
    ] {
        let mut sink = Sink::new("");
        sink.push(ID, from_source(source));
        assert_eq!(sink.rows()[0].get("__SOURCE_POS").map(String::as_str), expected, "{source}");
    }
}

#[test]
fn an_ibm_i_member_lands_and_can_join_the_key() {
    let member = |name| {
        from_source(&format!(
            r#"{{"connector":"ibmi","ts_ms":5,"receiver":"R1","rrn":"9","member":"{name}"}}"#
        ))
    };
    for (settings, expected) in [("", key_of(&["ID"])), ("member_in_key = true", key_of(&["ID", "__MEMBER"]))]
    {
        let mut sink = Sink::new(settings);
        sink.push(ID, member("JAN"));
        sink.push(ID, member("FEB"));
        let batch = sink.finish();
        let rows = rows(&batch.rows);
        assert_eq!((&batch.shape.key, rows[1]["__MEMBER"].as_str()), (&expected, "FEB"));
        assert_eq!(
            rows[0]["__HASH"] == rows[1]["__HASH"],
            settings.is_empty(),
            "keyless members stay apart too"
        );
    }
}

#[test]
fn a_keyless_update_is_a_delete_and_a_create_at_one_offset() {
    let mut sink = Sink::of(options(""), Origin { partition: 1, ..Origin::default() });
    sink.push("", created(r#"{"a":1}"#));
    assert_eq!(sink.push("", change("u", r#"{"a":1}"#, r#"{"a":2}"#)), 2);
    let batch = sink.finish();
    let rows = rows(&batch.rows);
    assert_eq!(lines(&batch), ["C A=1", "D A=1", "C A=2"]);
    assert_eq!((&rows[0]["__HASH"], &rows[1]["__OFFSET"]), (&rows[1]["__HASH"], &rows[2]["__OFFSET"]));
    assert_eq!(batch.shape.key, Key::Hash);
    assert!(batch.warnings.is_empty() && batch.shape.traits.doubts.is_empty());

    sink.push("", change("u", "null", r#"{"a":3}"#));
    assert!(sink.finish().shape.traits.doubts.keys().any(|cause| cause.contains("before-image")));
}

#[test]
fn each_schema_is_recorded_and_its_rows_name_it() {
    let mut sink = Sink::new("");
    sink.push("", with_schema(&[("a", INT), ("b", INT)], &created(r#"{"a":1,"b":1}"#)));
    sink.push("", with_schema(&[("a", INT), ("c", INT)], &created(r#"{"a":1,"c":1}"#)));
    let batch = sink.finish();
    let fields_of = |row: Row| {
        let schema = batch.shape.schemas.iter().find(|schema| schema.id.to_string() == row["__SCHEMA_ID"]);
        schema.unwrap().fields.iter().map(|field| field.name.as_str()).collect::<String>()
    };
    assert_eq!(rows(&batch.rows).into_iter().map(fields_of).collect::<Vec<_>>(), ["AB", "AC"]);
}

#[test]
fn a_configured_key_that_changes_moves_the_row() {
    let mut sink = Sink::new("key = ['email']");
    sink.push(ID, change("u", r#"{"id":1,"email":"a","n":1}"#, r#"{"id":1,"email":"a","n":2}"#));
    sink.push(ID, change("u", r#"{"id":1,"email":"a","n":2}"#, r#"{"id":1,"email":null,"n":2}"#));
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["U EMAIL=a ID=1 N=2", "D EMAIL=a ID=1 N=2", "C ID=1 N=2"]);
    assert_eq!(batch.shape.key, key_of(&["EMAIL"]));
}

#[test]
fn a_configured_key_outside_the_kafka_key_needs_before_images() {
    let mut sink = Sink::new("key = ['email']");
    assert!(sink.stop(ID, change("u", "null", r#"{"id":1,"email":"a"}"#)).contains("REPLICA IDENTITY FULL"));
    assert!(sink.stop(ID, change("d", r#"{"id":1,"email":"","n":0}"#, "null")).contains("`email`"));
    assert_eq!(sink.push(ID, change("d", r#"{"id":1,"email":"","n":5}"#, "null")), 1);

    let mut sink = Sink::new("key = ['ID']");
    for kafka_key in [r#"{"id":1,"tenant":2}"#, "1", r#"{"schema":{"type":"int32"},"payload":1}"#] {
        assert_eq!(sink.push(kafka_key, change("u", "null", r#"{"id":1,"tenant":2}"#)), 1);
    }
}

#[test]
fn the_kafka_key_supplies_what_the_row_lacks() {
    let mut sink = Sink::new("");
    sink.push(r#"{"id":1,"shard":"s1"}"#, created(r#"{"id":1,"a":2}"#));
    sink.push(r#"{"id":1,"shard":"s1"}"#, change("d", "null", "null"));
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["C A=2 ID=1 SHARD=s1", "D ID=1 SHARD=s1"]);
    assert_eq!(batch.shape.key, key_of(&["ID", "SHARD"]));
    sink.insert(ID);
    assert_eq!(sink.finish().shape.key, key_of(&["ID"]), "the key follows the records");
}

#[test]
fn a_null_key_part_still_has_a_column() {
    let mut sink = Sink::new("");
    sink.push(r#"{"a":1,"b":null}"#, created(r#"{"a":1,"b":null}"#));
    sink.push(r#"{"a":1,"b":"x"}"#, created(r#"{"a":1,"b":"x"}"#));
    let batch = sink.finish();
    assert_eq!(column_types(&batch), "A NUMBER(38,0), B VARIANT");
    assert_eq!(lines(&batch), ["C A=1", r#"C A=1 B="x""#]);
}

#[test]
fn invented_values_never_cost_the_delete() {
    let mut sink =
        Sink::new("columns = { j.type = 'json', at.type = 'timestamptz', n = { required = true } }");
    sink.push(ID, change("d", r#"{"id":1,"j":"","at":"","n":null}"#, "null"));
    assert_eq!(sink.lines(), ["D ID=1"]);
}

#[test]
fn a_placeholder_is_filled_from_the_other_image() {
    let mut sink = Sink::new("");
    let row = |n, body| format!(r#"{{"id":1,"n":{n},"body":{body}}}"#);
    sink.push(ID, change("u", &row(1, "\"long\""), &row(2, P)));
    sink.push(ID, change("u", &row(0, "\"\""), &row(3, P)));
    sink.push("", change("u", &row(3, P), &row(4, "\"long\"")));
    let expected = [
        "U BODY=long ID=1 N=2",
        r#"U ID=1 N=3 __UNCHANGED=["BODY"]"#,
        "D BODY=long ID=1 N=3",
        "C BODY=long ID=1 N=4",
    ];
    assert_eq!(sink.lines(), expected);
}

#[test]
fn the_before_image_holds_decoded_values() {
    let mut sink = Sink::new("before_image = true\ncolumns.due.type = 'date'");
    sink.insert(r#"{"id":1,"due":0}"#);
    sink.push(
        ID,
        change("u", &format!(r#"{{"id":1,"due":0,"Note":null,"body":{P}}}"#), r#"{"id":1,"due":1}"#),
    );
    let update = r#"U BEFORE_DATA={"due":"1970-01-01","id":1,"Note":null} DUE=1970-01-02 ID=1"#;
    assert_eq!(sink.lines(), ["C DUE=1970-01-01 ID=1", update]);
}

#[test]
fn a_record_reads_the_same_however_it_was_written() {
    let record = with_schema(&[("id", INT), ("v", &decimal(5, 2))], &created(r#"{"id":1,"v":"BNI="}"#));
    let mut tree: serde_json::Value = serde_json::from_str(&record).unwrap();
    let pretty = format!("\u{feff}{tree:#}\n").replace('\n', "\r\n");
    tree.sort_all_objects();
    let mut sink = Sink::new("");
    for record in [record, pretty, tree.to_string()].iter().flat_map(|record| [record; 2]) {
        sink.push(ID, record);
    }
    assert_eq!(sink.lines(), ["C ID=1 V=12.34"; 6]);
}

#[test]
fn every_spelling_of_a_tombstone_makes_no_row() {
    let mut sink = Sink::new("");
    for value in ["", "null", r#"{"schema":null,"payload":null}"#] {
        assert_eq!(sink.push(ID, value), 0);
    }
    assert_eq!(sink.finish().shape.key, Key::Unknown);
}
