//! Avro and JSON Schema records give the rows that they should.

use std::collections::BTreeMap;
use std::sync::Arc;

use apache_avro::types::Value;
use apache_avro::{Days, Duration, Millis, Months};
use snowsink_decode::{DecodeError, Decoder, Origin, Record, Registered};

use crate::avro_support::*;
use crate::support::*;

#[test]
fn the_corpus_gives_the_same_batches_as_avro_as_json_and_as_a_mix_of_both() {
    for set in ["pg-shop", "pg-toast", "mariadb-shop"] {
        let (schemas, options) = (registry_of(set), Arc::new(options("before_image = true")));
        let new = || Decoder::new(options.clone(), Origin::default(), &[], schemas.clone());
        let (mut topics, mut changes) = (BTreeMap::new(), 0);
        for ((json, avro), offset) in events(set).iter().zip(avro_events(set)).zip(0..) {
            let records = [json.record(offset), avro.record(offset)];
            let decoders = topics.entry(json.topic.clone()).or_insert_with(|| [new(), new(), new()]);
            // A tombstone's key has the same bytes as its delete's.
            changes += usize::from(json.payload.is_some());
            let mixed = (changes / 2 % 2, changes % 2);
            for (decoder, (key, value)) in decoders.iter_mut().zip([(0, 0), (1, 1), mixed]) {
                let (key, value) = (records[key].key, records[value].value);
                decoder.push(&Record { key, value, ..records[0] }).unwrap();
            }
        }
        let mut row_count = 0;
        for (topic, decoders) in topics {
            let [json, others @ ..] = decoders.map(|mut decoder| {
                let mut batch = decoder.finish();
                // The same key has other bytes, and so may be in another partition.
                Arc::make_mut(&mut batch.shape).traits.key_encodings.clear();
                batch
            });
            for other in others {
                assert_eq!(rows(&other.rows), rows(&json.rows), "{topic}");
                assert_eq!(
                    (&other.shape, other.counts, &other.warnings),
                    (&json.shape, json.counts, &json.warnings)
                );
            }
            row_count += json.rows.num_rows();
        }
        assert!(row_count > 50, "{set}");
    }
}

fn logical_type(ty: &str, name: &str) -> String {
    format!(r#"{{"type":"{ty}","logicalType":"{name}"}}"#)
}

/// The column's type, and its cell.
fn landed(ty: &str, body: &[u8]) -> String {
    let mut sink = Sink::new(PLAIN);
    let value = sink.raw(&record("Event", &[("v", ty)]), body);
    sink.push("", &value);
    let batch = sink.finish();
    format!("{}:{}", &column_types(&batch)[2..], &lines(&batch)[0][1..].replacen(" V=", " ", 1))
}

#[test]
fn each_avro_type_and_logical_type_has_its_column() {
    let fixed = |size: usize, rest: &str| format!(r#"{{"type":"fixed","name":"F","size":{size}{rest}}}"#);
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let duration = Duration::new(Months::new(1), Days::new(2), Millis::new(3));
    let cases = [
        (LONG.into(), Value::Long(i64::MIN), "NUMBER(38,0): -9223372036854775808"),
        (r#""int""#.into(), Value::Int(i32::MAX), "NUMBER(38,0): 2147483647"),
        (r#""float""#.into(), Value::Float(0.1), "FLOAT: 0.1"),
        (r#""double""#.into(), Value::Double(f64::NEG_INFINITY), "FLOAT: -inf"),
        (r#""boolean""#.into(), Value::Boolean(true), "BOOLEAN: true"),
        (r#""bytes""#.into(), Value::Bytes(vec![0, 255]), "BINARY: 00ff"),
        (TEXT.into(), "é\"\n".into(), "VARCHAR: é\"\n"),
        (fixed(2, ""), Value::Fixed(2, vec![1, 2]), "BINARY: 0102"),
        (
            r#"{"type":"enum","name":"E","symbols":["A","B"]}"#.into(),
            Value::Enum(1, "B".into()),
            "VARCHAR: B",
        ),
        (
            r#"{"type":"bytes","logicalType":"decimal","precision":5,"scale":2}"#.into(),
            Value::Decimal(apache_avro::Decimal::new([0xcf, 0xc7]).unwrap()),
            "NUMBER(38,2): -123.45",
        ),
        (
            fixed(3, r#","logicalType":"decimal","precision":5"#),
            Value::Decimal(apache_avro::Decimal::new([0, 1, 0]).unwrap()),
            "NUMBER(38,0): 256",
        ),
        (
            logical_type("bytes", "big-decimal"),
            Value::BigDecimal("-12.3450".parse().unwrap()),
            "VARCHAR: -12.3450",
        ),
        (logical_type("string", "uuid"), Value::Uuid(uuid.parse().unwrap()), &format!("VARCHAR: {uuid}")),
        (
            fixed(16, r#","logicalType":"uuid""#),
            Value::Uuid(uuid.parse().unwrap()),
            &format!("VARCHAR: {uuid}"),
        ),
        (
            fixed(12, r#","logicalType":"duration""#),
            Value::Duration(duration),
            r#"VARIANT: {"months":1,"days":2,"milliseconds":3}"#,
        ),
        (logical_type("long", "no-such-type"), Value::Long(7), "NUMBER(38,0): 7"),
        (logical_type("string", "date"), "x".into(), "VARCHAR: x"),
        (r#"["long","null"]"#.into(), Value::Union(0, Value::Long(7).into()), "NUMBER(38,0): 7"),
        (r#"["long","null"]"#.into(), Value::Union(1, Value::Null.into()), "NUMBER(38,0):"),
        (r#"["long"]"#.into(), Value::Union(0, Value::Long(7).into()), "NUMBER(38,0): 7"),
        (r#"["long","null","string"]"#.into(), Value::Union(0, Value::Long(7).into()), "VARIANT: 7"),
        (r#"["long","null","string"]"#.into(), Value::Union(1, Value::Null.into()), "VARIANT:"),
        (r#"["long","null","string"]"#.into(), Value::Union(2, Box::new("7".into())), r#"VARIANT: "7""#),
    ];
    for (ty, value, expected) in cases {
        assert_eq!(landed(&ty, &encoded(&ty, value)), expected, "{ty}");
    }
}

#[test]
fn each_avro_time_type_has_its_column() {
    // Each is an integer on the wire.
    for (ty, name, count, expected) in [
        ("int", "date", -1, "DATE: 1969-12-31"),
        ("int", "date", i32::MAX, r#"DATE: __RESCUED={"V":2147483647}"#),
        ("int", "time-millis", 1500, "TIME: 00:00:01.5"),
        ("long", "time-micros", 1500, "TIME: 00:00:00.0015"),
        ("long", "timestamp-millis", -1, "TIMESTAMP_TZ: 1969-12-31T23:59:59.999Z"),
        ("long", "timestamp-micros", 1, "TIMESTAMP_TZ: 1970-01-01T00:00:00.000001Z"),
        ("long", "timestamp-nanos", 1000, "TIMESTAMP_TZ: 1970-01-01T00:00:00.000001Z"),
        ("long", "local-timestamp-millis", 1000, "TIMESTAMP_NTZ: 1970-01-01T00:00:01"),
        ("long", "local-timestamp-micros", 1000, "TIMESTAMP_NTZ: 1970-01-01T00:00:00.001"),
        ("long", "local-timestamp-nanos", 1000, "TIMESTAMP_NTZ: 1970-01-01T00:00:00.000001"),
    ] {
        assert_eq!(landed(&logical_type(ty, name), &long(count.into())), expected, "{name}");
    }
}

#[test]
fn nested_values_have_the_text_and_hash_of_their_json_twins() {
    let entry = r#"{"type":"record","name":"MapEntry","namespace":"io.confluent.connect.avro",
        "fields":[{"name":"key","type":"int"},{"name":"value","type":["null","string"]}]}"#;
    let decimal =
        record("io.debezium.data.VariableScaleDecimal", &[("scale", r#""int""#), ("value", r#""bytes""#)]);
    let day = r#"{"type":"int","connect.name":"io.debezium.time.Date"}"#;
    let schema = envelope(&[
        ("by_name", r#"{"type":"map","values":"float"}"#),
        ("by_number", &format!(r#"{{"type":"array","items":{entry}}}"#)),
        ("amount", &decimal),
        (
            "part",
            &record(
                "Part",
                &[("days", &format!(r#"{{"type":"array","items":{day}}}"#)), ("none", r#"["null","int"]"#)],
            ),
        ),
    ]);
    let mut sink = Sink::new("");
    let row = r#"{"by_name":{"b":0.1,"a":2},"by_number":[{"key":2,"value":null},{"key":1,"value":"x"}],
        "amount":{"scale":1,"value":[123]},"part":{"days":[1],"none":null}}"#;
    let avro = sink.json(&schema, &created(row));
    let json = with_schema(
        &[
            ("by_name", r#""type":"map","keys":{"type":"string"},"values":{"type":"float"}"#),
            ("by_number", r#""type":"map","keys":{"type":"int32"},"values":{"type":"string"}"#),
            ("amount", &logical("struct", "data.VariableScaleDecimal")),
            (
                "part",
                r#""type":"struct","fields":[{"field":"days","type":"array","items":{"type":"int32",
                    "name":"io.debezium.time.Date"}},{"field":"none","type":"int32"}]"#,
            ),
        ],
        &created(
            r#"{"by_name":{"b":0.1,"a":2.0},"by_number":[[2,null],[1,"x"]],"amount":{"scale":1,"value":"ew=="},"part":{"days":[1],"none":null}}"#,
        ),
    );
    assert_eq!((sink.try_push("", &avro), sink.try_push("", json.as_bytes())), (Ok(1), Ok(1)));
    let batch = sink.finish();
    let line = r#"C AMOUNT=12.3 BY_NAME={"a":2.0,"b":0.1} BY_NUMBER={"1":"x","2":null} PART={"days":["1970-01-02"],"none":null}"#;
    assert_eq!(lines(&batch), [line; 2]);
    let rows = rows(&batch.rows);
    assert_eq!(rows[0]["__HASH"], rows[1]["__HASH"]);
}

#[test]
fn names_resolve_by_namespace_through_references_and_to_themselves() {
    let mut sink = Sink::new(&format!("{PLAIN}\ncolumns.second = {{ path = \"list|next|colour\" }}"));
    let colour = r#"{"type":"enum","name":"Colour","namespace":"paint","symbols":["RED","BLUE"]}"#;
    let other_colour = r#"{"type":"fixed","name":"Colour","namespace":"print","size":9}"#;
    let node = record("paint.Node", &[("colour", r#""Colour""#), ("next", r#"["null","Node"]"#)]);
    let text = record("print.Event", &[("list", r#""paint.Node""#)]);
    let references = vec![colour.into(), other_colour.into(), node];
    let id = sink.register(Registered::Schema { ty: "AVRO".into(), text, references });
    sink.push("", frame(id, &[0, 2, 2, 0]));
    assert_eq!(sink.lines(), [r#"C LIST={"colour":"RED","next":{"colour":"BLUE","next":null}} SECOND=BLUE"#]);
}

#[test]
fn blocks_may_be_several_and_carry_their_size() {
    let mut sink = Sink::new(PLAIN);
    let schema = record("Event", &[("v", r#"{"type":"array","items":"int"}"#)]);
    let value = sink.raw(&schema, &[-2, 2, 1, 2, 1, 3, 0].map(long).concat());
    sink.push("", &value);
    assert_eq!(sink.lines(), ["C V=[1,2,3]"]);
}

#[test]
fn more_ids_than_a_decoder_remembers_interleave_in_one_batch() {
    let mut sink = Sink::new(PLAIN);
    let event = |n| sink.raw(&record("Event", &[(&format!("f{n}"), LONG)]), &long(n));
    let events: Vec<_> = (0..100).map(event).collect();
    let order = || (0..100).chain([3, 99, 3, 98]).chain(0..100);
    order().for_each(|n| assert_eq!(sink.push("", &events[n]), 1));
    assert_eq!(sink.lines(), order().map(|n| format!("C F{n}={n}")).collect::<Vec<_>>());
}

#[test]
fn a_union_of_event_types_makes_one_sparse_table() {
    let mut sink = Sink::new(PLAIN);
    let schema =
        format!(r#"["null",{},{}]"#, record("Click", &[("x", LONG)]), record("View", &[("ms", LONG)]));
    for (body, rows) in [(&[2, 8][..], 1), (&[4, 10], 1), (&[0], 0)] {
        let value = sink.raw(&schema, body);
        assert_eq!(sink.push(b"\0\0\0\0\x63 a key that is never read", &value), rows);
    }
    assert_eq!(sink.lines(), ["C X=4", "C MS=5"]);
}

#[test]
fn flattened_records_and_their_tombstones_need_no_settings() {
    let mut sink = Sink::new("");
    let key = sink.json(&record("shop.items.Key", &[("id", LONG)]), ID);
    let optional = format!(r#"["null",{}]"#, record("shop.items.Value", &[("id", LONG), ("name", TEXT)]));
    let unwrapped = sink.json(&optional, r#"{"id":1,"name":"a"}"#);
    let popsink = record(
        "Row",
        &[("id", LONG), ("__op", TEXT), ("__deleted", r#""boolean""#), ("__source_ts_ms", LONG)],
    );
    let popsink = sink.json(&popsink, r#"{"id":1,"__op":"D","__deleted":true,"__source_ts_ms":77}"#);
    for value in [&unwrapped[..], b"", &popsink] {
        assert_eq!(sink.push(&key, value), 1);
    }
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["U ID=1 NAME=a", "D ID=1", "D ID=1"]);
    assert_eq!(rows(&batch.rows)[2]["__SOURCE_TS_MS"], "77");
}

#[test]
fn an_ibm_i_envelope_gives_its_member_and_images_of_two_types_match_by_name() {
    let mut sink = Sink::new("member_in_key = true\nbefore_image = true");
    let source = [
        ("ts_ms", LONG),
        ("extra", r#"{"type":"map","values":"string"}"#),
        ("member", r#"["null","string"]"#),
    ];
    let schema = record(
        "Envelope",
        &[
            ("op", r#"{"type":"enum","name":"Op","symbols":["c","u"]}"#),
            ("after", &record("After", &[("id", LONG), ("new", TEXT)])),
            ("before", &record("Before", &[("old", TEXT), ("id", LONG)])),
            ("source", &record("io.debezium.connector.db2as400.Source", &source)),
        ],
    );
    let key = sink.json(&record("Key", &[("id", LONG)]), ID);
    let value = r#"{"op":"u","after":{"id":1,"new":"b"},"before":{"old":"a","id":1},
        "source":{"ts_ms":5,"extra":{"k":"v"},"member":"M2"}}"#;
    let value = sink.json(&schema, value);
    sink.push(&key, &value);
    let batch = sink.finish();
    assert_eq!(lines(&batch), [r#"U BEFORE_DATA={"id":1,"old":"a"} ID=1 NEW=b"#]);
    assert_eq!(rows(&batch.rows)[0]["__MEMBER"], "M2");
    assert_eq!(batch.shape.key, key_of(&["ID", "__MEMBER"]));
}

#[test]
fn a_key_of_one_value_stands_for_the_configured_key() {
    let mut sink = Sink::new(r#"key = ["id"]"#);
    let update = sink.json(&envelope(&[("id", LONG)]), &change("u", "null", ID));
    let (same, other) = (sink.raw(LONG, &long(1)), sink.raw(LONG, &long(2)));
    assert_eq!(sink.push(&same, &update), 1);
    sink.stop(&other, &update);

    let insert = created(ID);
    for key in [&7u64.to_be_bytes()[..], &7u32.to_be_bytes()] {
        assert_eq!(sink.push(key, &insert), 1, "a big-endian number is no schema id");
    }
}

#[test]
fn invented_defaults_do_not_pass_for_a_whole_before_image() {
    let price = r#"{"type":"bytes","logicalType":"decimal","precision":4,"scale":1},"default":"\u000f""#;
    let schema =
        envelope(&[("id", LONG), ("code", TEXT), ("price", price), ("rate", r#""float","default":0.1"#)]);
    let mut sink = Sink::new(r#"key = ["code"]"#);
    let key = sink.json(&record("Key", &[("id", LONG)]), ID);
    let delete =
        sink.raw(&schema, &[&[2, 2, 0, 2, 15][..], &0.1f32.to_le_bytes(), &[0, 0, 2, b'd']].concat());
    assert!(sink.stop(&key, &delete).contains("before-image"));
}

#[test]
fn a_record_waits_for_each_of_its_schemas_and_then_lands_once() {
    let mut sink = Sink::new("");
    let (key_schema, schema) = (record("Key", &[("id", LONG)]), envelope(&[("id", LONG)]));
    let (key, value) = (frame(8, &[2]), frame(9, &[0, 2, 2, 0, 2, b'c']));
    for (id, schema) in [(9, schema), (8, key_schema)] {
        assert_eq!(
            (sink.try_push(&key, &value), sink.twins.fast.rows()),
            (Err(DecodeError::NeedSchema(id.into())), 0)
        );
        sink.schemas.insert(id, Registered::new("AVRO", &schema));
    }
    sink.push(&key, &value);
    assert_eq!(sink.lines(), ["C ID=1"]);
}

#[test]
fn a_pinned_format_refuses_the_other() {
    let (schema, json) = (envelope(&[("id", LONG)]), created(ID));
    let mut sink = Sink::new(r#"format = "avro""#);
    let avro = sink.json(&schema, &json);
    assert_eq!(sink.push(ID.as_bytes(), &avro), 1);
    assert!(sink.refusal("", json.as_bytes()).ends_with(r#"the table has format = "avro""#));

    let mut sink = Sink::new("format = \"json\"\nkey = [\"id\"]");
    assert!(sink.refusal("", &avro).ends_with(r#"the table has format = "json""#));
    assert_eq!(sink.push((1u64 << 40).to_be_bytes(), json), 1);
}

#[test]
fn json_schema_records_take_connects_types_and_otherwise_infer_them() {
    let mut sink = Sink::new(PLAIN);
    let by_connect = r#"{"type":"object","title":"Event","properties":{
        "price":{"connect.index":1,"oneOf":[{"type":"null"},{"type":"number","connect.type":"bytes",
            "title":"org.apache.kafka.connect.data.Decimal","connect.parameters":{"scale":"2"}}]},
        "day":{"type":"integer","title":"io.debezium.time.Date","connect.index":0,"connect.type":"int32"}}}"#;
    let by_hand = r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#;
    for (schema, json) in [(by_connect, r#"{"day":1,"price":"BNI="}"#), (by_hand, r#"{"n":1,"more":true}"#)] {
        let id = sink.register(Registered::new("JSON", schema));
        (0..2).for_each(|_| assert_eq!(sink.push("", frame(id, json.as_bytes())), 1));
    }
    let (typed, inferred) = ("C DAY=1970-01-02 PRICE=12.34", "C MORE=true N=1");
    assert_eq!(sink.lines(), [typed, typed, inferred, inferred]);
}
