//! Records without an envelope.

use crate::support::*;

fn with_headers(value: Option<&str>, headers: &[&str]) -> Event {
    let headers = headers.iter().map(|text| Some(text.to_string())).collect();
    Event { key: Some(ID.into()), payload: value.map(Into::into), headers, ..Event::default() }
}

fn stamps(rows: &[Row]) -> Vec<String> {
    let stamp = |row: &Row| {
        ["__OP", "__SOURCE_TS_MS", "__SOURCE_POS"]
            .map(|name| row.get(name).map_or("-", |cell| cell))
            .join(" ")
    };
    rows.iter().map(stamp).collect()
}

#[test]
fn a_rewritten_delete_is_one_row_though_a_tombstone_follows() {
    let mut sink = Sink::new("");
    sink.push(ID, r#"{"id":1,"a":2,"__deleted":"false","__table":"t"}"#);
    sink.push(ID, r#"{"id":1,"a":2,"__deleted":"true","__table":"t"}"#);
    sink.push(ID, "");
    assert_eq!(sink.lines(), ["U A=2 ID=1 __TABLE=t", "D A=2 ID=1 __TABLE=t"]);
}

#[test]
fn popsinks_fields_become_the_metadata() {
    let mut sink = Sink::new("");
    sink.push(ID, r#"{"id":1,"__op":"R","__deleted":false,"__source_ts_ms":0,"__popsink_ts_ms":6,"__member":"M","__offset":8}"#);
    let row = &sink.rows()[0];
    let cells = ["__OP", "__SOURCE_TS_MS", "__POPSINK_TS_MS", "__MEMBER", "SRC__OFFSET", "__HASH"]
        .map(|name| &row[name]);
    assert_eq!(
        cells,
        ["R", "0", "6", "M", "8", "52615110783610889710521448667856154311"],
        "the hash is of `id` alone"
    );
}

#[test]
fn headers_stand_in_for_fields() {
    let mut sink = Sink::new("");
    sink.event(&with_headers(Some(ID), &["__op", "c", "__source_ts_ms", "5", "__lsn", "6"])).unwrap();
    sink.event(&with_headers(Some(ID), &["__op", r#"{"schema":{"type":"string"},"payload":"u"}"#])).unwrap();
    sink.event(&with_headers(None, &["__op", "\"d\"", "__source_ts_ms", "9500"])).unwrap();
    sink.event(&with_headers(Some(ID), &["__debezium.context.connectorName", "postgresql"])).unwrap();
    assert_eq!(stamps(&sink.rows()), ["C 5 6", "U 9000 -", "D 9500 -", "U 9000 -"]);
}

#[test]
fn a_deletion_mark_counts_as_the_only_header() {
    let mut sink = Sink::new("records = 'flattened'");
    sink.event(&with_headers(Some(ID), &["__deleted", "true"])).unwrap();
    assert_eq!(sink.lines(), ["D ID=1"]);
}

#[test]
fn a_tombstone_deletes_between_the_changes_around_it_wherever_a_restart_falls() {
    let values = [
        r#"{"id":1,"a":2,"__op":"c","__source_ts_ms":10,"__lsn":3}"#,
        "",
        r#"{"id":1,"a":3,"__op":"c","__source_ts_ms":11,"__lsn":4}"#,
    ];
    for restart_after in 0..values.len() {
        let (mut sink, mut all) = (Sink::new(""), Vec::new());
        for (at, value) in values.iter().enumerate() {
            sink.push(ID, value);
            let batch = sink.finish();
            all.extend(rows(&batch.rows));
            if at == restart_after {
                sink.restart(&batch.shape.columns);
            }
        }
        assert_eq!(stamps(&all), ["C 10 3", "D 10 -", "C 11 4"]);
        assert_eq!(all[1]["__ORDER_HINT"], "tombstone");
    }
}

#[test]
fn a_tombstone_makes_a_row_unless_it_follows_its_delete() {
    let rows_of = |settings: &str, op: &str| {
        let mut sink = Sink::new(settings);
        sink.push(ID, change(op, ID, if op == "d" { "null" } else { ID }));
        let batch = sink.finish();
        sink.restart(&batch.shape.columns);
        sink.push(ID, "")
    };
    assert_eq!([rows_of("", "u"), rows_of("", "d")], [1, 0]);
    assert_eq!([rows_of("tombstones = 'ignore'", "u"), rows_of("tombstones = 'delete'", "d")], [0, 1]);
}

#[test]
fn records_with_no_kafka_key_and_no_envelope_merge_on_the_configured_key() {
    let mut sink = Sink::new("records = 'flattened'\nkey = ['sku']");
    sink.push("", r#"{"sku":"a","op":"x","before":1}"#);
    assert_eq!(sink.refusal("", r#"{"op":"x"}"#), "key `sku` is missing; check the table's `key`");
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["U BEFORE=1 OP=x SKU=a"]);
    assert_eq!(batch.shape.key, key_of(&["SKU"]));
}

#[test]
fn plain_events_make_one_wide_table_of_inserts() {
    let mut sink = Sink::new("records = 'plain'\ncolumns.at.type = 'timestamptz_ms'");
    sink.push("user-1", r#"{"event":"view","at":1000,"page":"/"}"#);
    sink.push("", r#"{"at": "1970-01-01T00:00:02Z", "event": "buy", "total": 9.5, "__op": "d"}"#);
    sink.push("", r#"{"schema":"v1","payload":{"a":1}}"#);
    sink.push(ID, "");
    let batch = sink.finish();
    let expected = [
        "C AT=1970-01-01T00:00:01Z EVENT=view PAGE=/",
        "C AT=1970-01-01T00:00:02Z EVENT=buy SRC__OP=d TOTAL=9.5",
        r#"C PAYLOAD={"a":1} SCHEMA=v1"#,
    ];
    assert_eq!(lines(&batch), expected);
    assert_eq!((batch.warnings.len(), stamps(&rows(&batch.rows))[0].as_str()), (0, "C 9000 -"));
}

#[test]
fn a_topic_pinned_to_envelopes_refuses_the_rest() {
    let mut sink = Sink::new("records = 'envelope'");
    assert!(sink.refusal(ID, r#"{"id":1,"__op":"c"}"#).contains("no Debezium envelope"));
    assert_eq!(sink.push("", r#"{"ts_ms":1}"#), 0);
}
