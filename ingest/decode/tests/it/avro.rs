//! Avro and JSON Schema records give the rows that they should.

use std::collections::BTreeMap;
use std::sync::Arc;

use apache_avro::types::Value;
use apache_avro::{Days, Duration, Millis, Months};
use snowsink_decode::{DecodeError, Decoder, Key, Origin, Record, Registered};

use crate::avro_support::*;
use crate::support::{self, ID, change, column_types, events, lines, options};

#[test]
fn the_corpus_gives_the_same_batches_as_avro_as_json_and_as_a_mix_of_both() {
    for set in ["pg-shop", "pg-toast", "mariadb-shop"] {
        let (schemas, options) = (registry_of(set), Arc::new(options("before_image = true")));
        let new = || Decoder::new(options.clone(), Origin::default(), &[], schemas.clone());
        let (mut topics, mut changes) = (BTreeMap::new(), 0);
        for ((json, avro), offset) in events(set).iter().zip(avro_events(set)).zip(0..) {
            let keys = [json.key.as_deref().map(str::as_bytes), avro.key.as_deref()];
            let values = [json.payload.as_deref().map(str::as_bytes), avro.value.as_deref()];
            let decoders = topics.entry(json.topic.clone()).or_insert_with(|| [new(), new(), new()]);
            // A tombstone's key has the same bytes as its delete's.
            changes += usize::from(json.payload.is_some());
            let mixed = (changes / 2 % 2, changes % 2);
            for (decoder, (key, value)) in decoders.iter_mut().zip([(0, 0), (1, 1), mixed]) {
                let (key, value) = (keys[key], values[value]);
                decoder.push(&Record { offset, timestamp_ms: None, key, value, headers: json }).unwrap();
            }
        }
        let mut rows = 0;
        for (topic, decoders) in topics {
            let [json, others @ ..] = decoders.map(|mut decoder| {
                let mut batch = decoder.finish();
                // The same key has other bytes, and so may be in another partition.
                Arc::make_mut(&mut batch.shape).traits.key_encodings.clear();
                batch
            });
            for other in others {
                assert_eq!(support::rows(&other.rows), support::rows(&json.rows), "{topic}");
                assert_eq!(
                    (&other.shape, other.counts, &other.warnings),
                    (&json.shape, json.counts, &json.warnings)
                );
            }
            rows += json.rows.num_rows();
        }
        assert!(rows > 50, "{set}");
    }
}

/// The column's type, and its cell.
fn landed(ty: &str, value: Value) -> String {
    let mut topic = Topic::new(PLAIN);
    let value = topic.value(&record("Event", &[("v", ty)]), Value::Record(vec![("v".into(), value)]));
    topic.push(b"", &value).unwrap();
    let batch = topic.decoder.finish();
    format!("{}:{}", &column_types(&batch)[2..], &lines(&batch)[0][1..].replacen(" V=", " ", 1))
}

#[test]
fn each_avro_type_and_logical_type_has_its_column() {
    let logical = |ty: &str, name: &str| format!(r#"{{"type":"{ty}","logicalType":"{name}"}}"#);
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
            logical("bytes", "big-decimal"),
            Value::BigDecimal("-12.3450".parse().unwrap()),
            "VARCHAR: -12.3450",
        ),
        (logical("string", "uuid"), Value::Uuid(uuid.parse().unwrap()), &format!("VARCHAR: {uuid}")),
        (
            fixed(16, r#","logicalType":"uuid""#),
            Value::Uuid(uuid.parse().unwrap()),
            &format!("VARCHAR: {uuid}"),
        ),
        (logical("int", "date"), Value::Date(-1), "DATE: 1969-12-31"),
        (logical("int", "date"), Value::Date(i32::MAX), r#"DATE: __RESCUED={"V":2147483647}"#),
        (logical("int", "time-millis"), Value::TimeMillis(1500), "TIME: 00:00:01.5"),
        (logical("long", "time-micros"), Value::TimeMicros(1500), "TIME: 00:00:00.0015"),
        (
            logical("long", "timestamp-millis"),
            Value::TimestampMillis(-1),
            "TIMESTAMP_TZ: 1969-12-31T23:59:59.999Z",
        ),
        (
            logical("long", "timestamp-micros"),
            Value::TimestampMicros(1),
            "TIMESTAMP_TZ: 1970-01-01T00:00:00.000001Z",
        ),
        (
            logical("long", "timestamp-nanos"),
            Value::TimestampNanos(1000),
            "TIMESTAMP_TZ: 1970-01-01T00:00:00.000001Z",
        ),
        (
            logical("long", "local-timestamp-millis"),
            Value::LocalTimestampMillis(1000),
            "TIMESTAMP_NTZ: 1970-01-01T00:00:01",
        ),
        (
            logical("long", "local-timestamp-micros"),
            Value::LocalTimestampMicros(1000),
            "TIMESTAMP_NTZ: 1970-01-01T00:00:00.001",
        ),
        (
            logical("long", "local-timestamp-nanos"),
            Value::LocalTimestampNanos(1000),
            "TIMESTAMP_NTZ: 1970-01-01T00:00:00.000001",
        ),
        (
            fixed(12, r#","logicalType":"duration""#),
            Value::Duration(duration),
            r#"VARIANT: {"months":1,"days":2,"milliseconds":3}"#,
        ),
        (logical("long", "no-such-type"), Value::Long(7), "NUMBER(38,0): 7"),
        (logical("string", "date"), "x".into(), "VARCHAR: x"),
        (r#"["long","null"]"#.into(), Value::Union(0, Value::Long(7).into()), "NUMBER(38,0): 7"),
        (r#"["long","null"]"#.into(), Value::Union(1, Value::Null.into()), "NUMBER(38,0):"),
        (r#"["long"]"#.into(), Value::Union(0, Value::Long(7).into()), "NUMBER(38,0): 7"),
        (r#"["long","null","string"]"#.into(), Value::Union(0, Value::Long(7).into()), "VARIANT: 7"),
        (r#"["long","null","string"]"#.into(), Value::Union(1, Value::Null.into()), "VARIANT:"),
        (r#"["long","null","string"]"#.into(), Value::Union(2, Box::new("7".into())), r#"VARIANT: "7""#),
    ];
    for (ty, value, expected) in cases {
        assert_eq!(landed(&ty, value), expected, "{ty}");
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
    let mut topic = Topic::new("");
    let row = r#"{"by_name":{"b":0.1,"a":2},"by_number":[{"key":2,"value":null},{"key":1,"value":"x"}],
        "amount":{"scale":1,"value":[123]},"part":{"days":[1],"none":null}}"#;
    let avro = topic.json(&schema, &change("c", "null", row));
    let json = support::with_schema(
        &[
            ("by_name", r#""type":"map","keys":{"type":"string"},"values":{"type":"float"}"#),
            ("by_number", r#""type":"map","keys":{"type":"int32"},"values":{"type":"string"}"#),
            ("amount", &support::logical("struct", "data.VariableScaleDecimal")),
            (
                "part",
                r#""type":"struct","fields":[{"field":"days","type":"array","items":{"type":"int32",
                    "name":"io.debezium.time.Date"}},{"field":"none","type":"int32"}]"#,
            ),
        ],
        &change(
            "c",
            "null",
            r#"{"by_name":{"b":0.1,"a":2.0},"by_number":[[2,null],[1,"x"]],"amount":{"scale":1,"value":"ew=="},"part":{"days":[1],"none":null}}"#,
        ),
    );
    assert_eq!((topic.push(b"", &avro), topic.push(b"", json.as_bytes())), (Ok(1), Ok(1)));
    let batch = topic.decoder.finish();
    let line = r#"C AMOUNT=12.3 BY_NAME={"a":2.0,"b":0.1} BY_NUMBER={"1":"x","2":null} PART={"days":["1970-01-02"],"none":null}"#;
    assert_eq!(lines(&batch), [line; 2]);
    let rows = support::rows(&batch.rows);
    assert_eq!(rows[0]["__HASH"], rows[1]["__HASH"]);
}

#[test]
fn names_resolve_by_namespace_through_references_and_to_themselves() {
    let mut topic = Topic::new(&format!("{PLAIN}\ncolumns.second = {{ path = \"list|next|colour\" }}"));
    let colour = r#"{"type":"enum","name":"Colour","namespace":"paint","symbols":["RED","BLUE"]}"#;
    let other_colour = r#"{"type":"fixed","name":"Colour","namespace":"print","size":9}"#;
    let node = record("paint.Node", &[("colour", r#""Colour""#), ("next", r#"["null","Node"]"#)]);
    let schema = record("print.Event", &[("list", r#""paint.Node""#)]);
    let id = topic
        .register(Registered::Avro { schema, references: vec![colour.into(), other_colour.into(), node] });
    topic.push(b"", &frame(id, &[0, 2, 2, 0])).unwrap();
    assert_eq!(
        topic.lines(),
        [r#"C LIST={"colour":"RED","next":{"colour":"BLUE","next":null}} SECOND=BLUE"#]
    );
}

#[test]
fn blocks_may_be_several_and_carry_their_size() {
    let mut topic = Topic::new(PLAIN);
    let schema = record("Event", &[("v", r#"{"type":"array","items":"int"}"#)]);
    let value = topic.raw(&schema, &[-2, 2, 1, 2, 1, 3, 0].map(long).concat());
    topic.push(b"", &value).unwrap();
    assert_eq!(topic.lines(), ["C V=[1,2,3]"]);
}

#[test]
fn more_ids_than_a_decoder_remembers_interleave_in_one_batch() {
    let mut topic = Topic::new(PLAIN);
    let event = |n| topic.raw(&record("Event", &[(&format!("f{n}"), LONG)]), &long(n));
    let events: Vec<_> = (0..100).map(event).collect();
    let order = || (0..100).chain([3, 99, 3, 98]).chain(0..100);
    order().for_each(|n| assert_eq!(topic.push(b"", &events[n]), Ok(1)));
    assert_eq!(topic.lines(), order().map(|n| format!("C F{n}={n}")).collect::<Vec<_>>());
}

#[test]
fn a_union_of_event_types_makes_one_sparse_table() {
    let mut topic = Topic::new(PLAIN);
    let schema =
        format!(r#"["null",{},{}]"#, record("Click", &[("x", LONG)]), record("View", &[("ms", LONG)]));
    for (body, rows) in [(&[2, 8][..], 1), (&[4, 10], 1), (&[0], 0)] {
        let value = topic.raw(&schema, body);
        assert_eq!(topic.push(b"\0\0\0\0\x63 a key that is never read", &value), Ok(rows));
    }
    assert_eq!(topic.lines(), ["C X=4", "C MS=5"]);
}

#[test]
fn flattened_records_and_their_tombstones_need_no_settings() {
    let mut topic = Topic::new("");
    let key = topic.json(&record("shop.items.Key", &[("id", LONG)]), ID);
    let optional = format!(r#"["null",{}]"#, record("shop.items.Value", &[("id", LONG), ("name", TEXT)]));
    let unwrapped = topic.json(&optional, r#"{"id":1,"name":"a"}"#);
    let popsink = record(
        "Row",
        &[("id", LONG), ("__op", TEXT), ("__deleted", r#""boolean""#), ("__source_ts_ms", LONG)],
    );
    let popsink = topic.json(&popsink, r#"{"id":1,"__op":"D","__deleted":true,"__source_ts_ms":77}"#);
    for value in [&unwrapped[..], b"", &popsink] {
        assert_eq!(topic.push(&key, value), Ok(1));
    }
    let batch = topic.decoder.finish();
    assert_eq!(lines(&batch), ["U ID=1 NAME=a", "D ID=1", "D ID=1"]);
    assert_eq!(support::rows(&batch.rows)[2]["__SOURCE_TS_MS"], "77");
}

#[test]
fn an_ibm_i_envelope_gives_its_member_and_images_of_two_types_match_by_name() {
    let mut topic = Topic::new("member_in_key = true\nbefore_image = true");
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
    let key = topic.json(&record("Key", &[("id", LONG)]), ID);
    let value = r#"{"op":"u","after":{"id":1,"new":"b"},"before":{"old":"a","id":1},
        "source":{"ts_ms":5,"extra":{"k":"v"},"member":"M2"}}"#;
    let value = topic.json(&schema, value);
    topic.push(&key, &value).unwrap();
    let batch = topic.decoder.finish();
    assert_eq!(lines(&batch), [r#"U BEFORE_DATA={"id":1,"old":"a"} ID=1 NEW=b"#]);
    assert_eq!(support::rows(&batch.rows)[0]["__MEMBER"], "M2");
    assert_eq!(batch.shape.key, Key::Columns(vec!["ID".into(), "__MEMBER".into()]));
}

#[test]
fn a_key_of_one_value_stands_for_the_configured_key() {
    let mut topic = Topic::new(r#"key = ["id"]"#);
    let update = topic.json(&envelope(&[("id", LONG)]), &change("u", "null", ID));
    let (same, other) = (topic.raw(LONG, &long(1)), topic.raw(LONG, &long(2)));
    assert_eq!(topic.push(&same, &update), Ok(1));
    assert!(matches!(topic.push(&other, &update), Err(DecodeError::StopTable(_))));

    let insert = change("c", "null", ID);
    for key in [&7u64.to_be_bytes()[..], &7u32.to_be_bytes()] {
        assert_eq!(topic.push(key, insert.as_bytes()), Ok(1), "a big-endian number is no schema id");
    }
}

#[test]
fn invented_defaults_do_not_pass_for_a_whole_before_image() {
    let price = r#"{"type":"bytes","logicalType":"decimal","precision":4,"scale":1},"default":"\u000f""#;
    let schema =
        envelope(&[("id", LONG), ("code", TEXT), ("price", price), ("rate", r#""float","default":0.1"#)]);
    let mut topic = Topic::new(r#"key = ["code"]"#);
    let key = topic.json(&record("Key", &[("id", LONG)]), ID);
    let delete =
        topic.raw(&schema, &[&[2, 2, 0, 2, 15][..], &0.1f32.to_le_bytes(), &[0, 0, 2, b'd']].concat());
    assert!(
        matches!(topic.push(&key, &delete), Err(DecodeError::StopTable(why)) if why.contains("before-image"))
    );
}

#[test]
fn a_record_waits_for_each_of_its_schemas_and_then_lands_once() {
    let mut topic = Topic::new("");
    let (key_schema, schema) = (record("Key", &[("id", LONG)]), envelope(&[("id", LONG)]));
    let (key, value) = (frame(8, &[2]), frame(9, &[0, 2, 2, 0, 2, b'c']));
    for (id, schema) in [(9, schema), (8, key_schema)] {
        assert_eq!((topic.push(&key, &value), topic.decoder.rows()), (Err(DecodeError::NeedSchema(id)), 0));
        topic.schemas.insert(id, Registered::Avro { schema, references: Vec::new() });
    }
    topic.push(&key, &value).unwrap();
    assert_eq!(topic.lines(), ["C ID=1"]);
}

#[test]
fn a_pinned_format_refuses_the_other() {
    let (schema, json) = (envelope(&[("id", LONG)]), change("c", "null", ID));
    let mut topic = Topic::new(r#"format = "avro""#);
    let avro = topic.json(&schema, &json);
    assert_eq!(topic.push(ID.as_bytes(), &avro), Ok(1));
    assert!(topic.refusal(b"", json.as_bytes()).ends_with(r#"the table has format = "avro""#));

    let mut topic = Topic::new("format = \"json\"\nkey = [\"id\"]");
    assert!(topic.refusal(b"", &avro).ends_with(r#"the table has format = "json""#));
    assert_eq!(topic.push(&(1u64 << 40).to_be_bytes(), json.as_bytes()), Ok(1));
}

#[test]
fn json_schema_records_take_connects_types_and_otherwise_infer_them() {
    let mut topic = Topic::new(PLAIN);
    let by_connect = r#"{"type":"object","title":"Event","properties":{
        "price":{"connect.index":1,"oneOf":[{"type":"null"},{"type":"number","connect.type":"bytes",
            "title":"org.apache.kafka.connect.data.Decimal","connect.parameters":{"scale":"2"}}]},
        "day":{"type":"integer","title":"io.debezium.time.Date","connect.index":0,"connect.type":"int32"}}}"#;
    let by_hand = r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#;
    for (schema, json) in [(by_connect, r#"{"day":1,"price":"BNI="}"#), (by_hand, r#"{"n":1,"more":true}"#)] {
        let id = topic.register(Registered::JsonSchema(schema.into()));
        (0..2).for_each(|_| assert_eq!(topic.push(b"", &frame(id, json.as_bytes())), Ok(1)));
    }
    let (typed, inferred) = ("C DAY=1970-01-02 PRICE=12.34", "C MORE=true N=1");
    assert_eq!(topic.lines(), [typed, typed, inferred, inferred]);
}
