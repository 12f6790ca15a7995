//! CloudEvents, outbox events, Apicurio's wrapper, YugabyteDB's cells and keys as `Struct{…}`.

use serde_json::{Value as Json, json};
use snowsink_decode::fuzzing;

use crate::avro_support::{LONG, TEXT, envelope, record};
use crate::mongodb;
use crate::support::*;

/// What `CloudEventsConverter` makes of a record with its schema.
fn cloud_event(record: &str, keeps_schema: bool) -> String {
    let Json::Object(mut record) = serde_json::from_str(record).unwrap() else { panic!() };
    let (mut schema, payload) = (record["schema"].take(), record["payload"].take());
    let mut event =
        json!({"id": "x", "source": "/debezium/db", "specversion": "1.0", "iodebeziumop": payload["op"]});
    for (name, value) in payload["source"].as_object().unwrap() {
        let is_long = value.is_number() && name != "row";
        event[format!("iodebezium{}", name.replace('_', ""))] =
            if is_long { value.to_string().into() } else { value.clone() };
    }
    schema["fields"].as_array_mut().unwrap().truncate(2);
    let images = json!({"before": payload["before"], "after": payload["after"]});
    event["data"] = if keeps_schema { json!({"schema": schema, "payload": images}) } else { images };
    event.to_string()
}

#[test]
fn cloud_events_give_the_rows_of_their_envelopes() {
    for set in ["pg-toast", "mariadb-shop"] {
        let changes = events(set)
            .into_iter()
            .filter(|it| it.payload.as_ref().is_some_and(|it| it.contains(".Envelope\"")));
        let mut sinks = std::collections::BTreeMap::new();
        for event in changes.take(150) {
            let [plain, wrapped] =
                sinks.entry(event.topic.clone()).or_insert_with(|| ["", ""].map(Sink::new));
            plain.event(&event).unwrap();
            wrapped
                .event(&Event { payload: event.payload.as_deref().map(|it| cloud_event(it, true)), ..event })
                .unwrap();
        }
        assert!(sinks.len() > 1);
        for pair in sinks.values_mut() {
            let [plain, wrapped] = pair.each_mut().map(|sink| {
                let mut rows = sink.rows();
                rows.iter_mut().for_each(|row| drop(row.remove("__POPSINK_TS_MS")));
                rows
            });
            assert_eq!(plain, wrapped);
        }
    }
    let binary = r#"{"specversion":"1.0","iodebeziumop":"c","data":"AAAAAAE="}"#;
    assert!(Sink::new("").refusal(ID, binary).contains("data.serializer.type"));
}

#[test]
fn apicurio_s_wrapper_stands_for_its_payload_but_an_event_keeps_such_fields() {
    let wrap = |payload: &str| format!(r#"{{"schemaId":12,"payload":{payload}}}"#);
    let mut sink = Sink::new("");
    sink.push(wrap(ID), wrap(&created(&with_v("2"))));
    sink.push(ID, r#"{"schemaId":1,"payload":{},"id":1,"__op":"u"}"#);
    sink.push(wrap(ID), wrap("null"));
    assert_eq!(sink.lines(), ["C ID=1 V=2", "U ID=1 PAYLOAD={} SCHEMAID=1", "D ID=1"]);
    let mut sink = Sink::new("records = 'plain'");
    sink.push("", wrap(ID));
    assert_eq!(sink.lines(), [r#"C PAYLOAD={"id":1} SCHEMAID=12"#]);
}

#[test]
fn an_outbox_event_is_a_row_with_its_id_and_its_key_in_any_converter() {
    let mut sink = Sink::new("");
    let (object, text) = (r#"{"step":1}"#, r#""{\"step\": 1}""#);
    let values = [
        object.into(),
        text.into(),
        format!(r#"{{"schema":{{"type":"string"}},"payload":{text}}}"#).into_bytes(),
        sink.json(r#"["null","string"]"#, text),
        sink.json(&record("payload", &[("step", LONG)]), object),
    ];
    let avro_key = sink.json(TEXT, "\"7\"");
    for (key, value) in
        [&b"7"[..], b"\"7\"", br#"{"schema":{"type":"string"},"payload":"7"}"#, &avro_key, &avro_key]
            .into_iter()
            .zip(&values)
    {
        let event = Event { key: Some(key), payload: Some(&value[..]), ..Event::default() };
        assert!(sink.event(&event).is_err(), "only the header shows an outbox event");
        sink.event(&Event { headers: vec![Some("id".into()), Some("e-1".into())], ..event }).unwrap();
    }
    assert_eq!(sink.lines(), ["C OUTBOX_ID=e-1 OUTBOX_KEY=7 STEP=1"; 5]);

    let headers = vec![Some("id".into()), Some("e-1".into())];
    let mut keyed = Sink::new("key = ['outbox_key']");
    keyed
        .event(&Event { key: Some("a"), payload: Some(object), headers: headers.clone(), ..Event::default() })
        .unwrap();
    assert_eq!(keyed.finish().shape.key, key_of(&["OUTBOX_KEY"]));

    for (key, value) in [(ID, object), ("7", &change("x", "null", ID)), ("7", "no JSON")] {
        let event =
            Event { key: Some(key), payload: Some(value), headers: headers.clone(), ..Event::default() };
        assert!(sink.event(&event).is_err(), "{value}");
    }
}

#[test]
fn a_struct_key_names_its_fields_whatever_its_text_holds() {
    let mut sink = Sink::new("");
    let row = r#"{"zone":7,"code":"a,note=b","note":"x"}"#;
    sink.push("Struct{code=a,note=b,zone=7}", created(row));
    sink.push("Struct{code=12,zone=8}", change("d", "null", "null"));
    let batch = sink.finish();
    assert_eq!(batch.shape.key, key_of(&["CODE", "ZONE"]));
    assert_eq!(lines(&batch), ["C CODE=a,note=b NOTE=x ZONE=7", "D CODE=12 ZONE=8"]);

    sink.restart(&batch.shape.columns);
    sink.push("Struct{code=a,b=c,zone=9}", "");
    assert_eq!(sink.lines(), ["D CODE=a,b=c ZONE=9"]);
    assert!(sink.refusal("Struct{code=a,zone=1,zone=2}", "").contains("names no columns"));
}

fn cell(value: &str) -> String {
    format!(r#"{{"value":{value},"set":true}}"#)
}

#[test]
fn yugabyte_s_cells_are_opened_and_a_missing_one_is_unchanged() {
    let key = format!(r#"{{"id":{}}}"#, cell("1"));
    let row = |v: &str| format!(r#"{{"id":{},"v":{v}}}"#, cell("1"));
    let of = |ty: &str| {
        format!(r#""type":"struct","fields":[{{{ty},"field":"value"}},{{"type":"boolean","field":"set"}}]"#)
    };
    let changes = [
        created(&row(&cell("\"AfQ=\""))),
        change("u", "null", &row("null")),
        change("u", "null", &row(&cell("null"))),
    ];
    let expected = |v: &str| {
        [&format!("C ID=1 V={v}"), r#"U ID=1 __UNCHANGED=["V"]"#, "U ID=1", "D ID=1"].map(str::to_owned)
    };

    let (mut typed, mut bare) = (Sink::new(""), Sink::new(""));
    for change in &changes {
        typed.push(&key, with_schema(&[("id", &of(INT)), ("v", &of(&decimal(9, 2)))], change));
        bare.push(&key, change);
    }
    for (mut sink, v) in [(typed, "5.00"), (bare, "AfQ=")] {
        sink.push(&key, "");
        assert_eq!(sink.lines(), expected(v));
    }

    let mut sink = Sink::new("");
    let of = |name: &str, ty: &str| record(name, &[("value", ty), ("set", r#""boolean""#)]);
    let schema = envelope(&[("id", &of("id", LONG)), ("v", &of("v", r#""bytes""#))]);
    let value = sink.json(&schema, &created(&row(&cell("\"ab\""))));
    sink.push(&key, value);
    assert_eq!(sink.lines(), ["C ID=1 V=6162"]);

    let mut sink = Sink::new("");
    sink.insert(&with_v(&cell("2")));
    assert_eq!(sink.lines(), [r#"C ID=1 V={"value":2,"set":true}"#], "under a plain key it is JSON");
}

#[test]
fn mutated_wrappers_never_panic() {
    let document = r#"{"_id": {"$oid": "ab"},"é": [{"$date": 5},NaN,{"$binary": "AP8=","$type": "00"}],"n": {"$numberDecimal": "1E+3"}}"#;
    let with_types = with_schema(&[("id", INT)], &created(ID));
    let cells = format!(r#"{{"id":{}}}"#, cell("1"));
    let mut random = fastrand::Rng::with_seed(17);
    for line in [
        format!("{}\t{}", mongodb::KEY, mongodb::inserted(document)),
        format!("{}\t{}", mongodb::KEY, mongodb::patch(document, &["a", "b.c"])),
        format!("{ID}\t{}", cloud_event(&with_types, true)),
        format!("{ID}\t{}", cloud_event(&with_types, false)),
        format!("{ID}\t{{\"schemaId\":1,\"payload\":{}}}", created(ID)),
        format!("Struct{{id=1,v=é}}\t{}", created(&with_v("\"é\""))),
        format!("{cells}\t{}", created(&cells)),
        format!("7\t{}\tid\te-1", json!(with_v("2"))),
    ] {
        assert_eq!(fuzzing::frames(line.as_bytes()), 1, "{line}");
        for _ in 0..30 {
            let lines: Vec<_> = (0..20).map(|_| mutated(line.as_bytes(), &mut random)).collect();
            fuzzing::frames(&lines.join(&b'\n'));
        }
    }
}
