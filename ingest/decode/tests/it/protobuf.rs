//! Protobuf records. They are written by `prost-reflect`, not by code of ours.

use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use protox::prost::Message;
use protox::prost_reflect::DynamicMessage;
use snowsink_decode::{Registered, fuzzing};

use crate::avro_support::{PLAIN, frame};
use crate::support::{Sink, column_types, lines, mutated, options};

/// What registries leave out, and an encoder needs.
const BUILT_IN: [(&str, &str); 4] = [
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
           message Meta { map<string, string> params = 2; } extend google.protobuf.FieldOptions { Meta field_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/times.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }
         message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "additionalTypes/decimal.proto",
        "package additionalTypes; message Decimal { int64 units = 1; int32 fraction = 2; }",
    ),
];
const MONEY: &str =
    r#"syntax = "proto3"; package lib; message Money { string currency = 1; sint64 cents = 2; }"#;

struct Files(String);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match (name, BUILT_IN.iter().find(|(known, _)| *known == name)) {
            ("main.proto", _) => File::from_source(name, &self.0),
            ("money.proto", _) => File::from_source(name, MONEY),
            (_, Some((_, text))) => File::from_source(name, &format!("syntax = \"proto3\"; {text}")),
            _ => Err(protox::Error::file_not_found(name)),
        }
    }
}

fn file(messages: &str) -> String {
    let google =
        ["wrappers", "timestamp", "struct", "duration"].map(|name| format!("google/protobuf/{name}.proto"));
    let names = BUILT_IN
        .iter()
        .map(|(name, _)| *name)
        .chain(google.iter().map(String::as_str))
        .chain(["money.proto"]);
    format!(
        "syntax = \"proto3\"; package t; {} {messages}",
        names.map(|name| format!("import \"{name}\";")).collect::<String>()
    )
}

fn parsed(schema: &str, message: &str) -> DynamicMessage {
    let mut files = ChainFileResolver::new();
    files.add(Files(schema.into()));
    files.add(GoogleFileResolver::new());
    let pool = protox::Compiler::with_file_resolver(files).open_file("main.proto").unwrap().descriptor_pool();
    DynamicMessage::new(pool.get_message_by_name(message).unwrap())
}

/// From Protobuf's text format.
fn encoded(schema: &str, message: &str, text: &str) -> Vec<u8> {
    let mut message = parsed(schema, message);
    message.merge_text_format(text).unwrap();
    message.encode_to_vec()
}

impl Sink {
    /// Registers the schema, and frames the bytes as those of its first message.
    fn first(&mut self, schema: &str, body: &[u8]) -> Vec<u8> {
        let registered =
            Registered::Schema { ty: "PROTOBUF".into(), text: schema.into(), references: vec![MONEY.into()] };
        frame(self.register(registered), &[&[0], body].concat())
    }
}

const DECIMAL: &str = r#"confluent.type.Decimal v = 1 [(confluent.field_meta) = {
    params: [{ value: "9", key: "precision" }, { key: "scale" value: "2" }] }];"#;

#[test]
fn each_type_gives_its_column_and_its_value() {
    let number = "NUMBER(38,0)";
    for (field, text, ty, cell) in [
        ("int32 v = 1;", "v: -5", number, "V=-5"),
        ("int32 v = 1;", "", number, "V=0"),
        ("optional int32 v = 1;", "", number, ""),
        ("optional int32 v = 1;", "v: 0", number, "V=0"),
        ("sint32 v = 16;", "v: -2147483648", number, "V=-2147483648"),
        ("sint64 v = 2047;", "v: -9223372036854775808", number, "V=-9223372036854775808"),
        ("uint32 v = 2048;", "v: 4294967295", number, "V=4294967295"),
        ("uint64 v = 1;", "v: 18446744073709551615", number, "V=18446744073709551615"),
        ("fixed32 v = 1;", "v: 4294967295", number, "V=4294967295"),
        ("sfixed32 v = 1;", "v: -1", number, "V=-1"),
        ("sfixed64 v = 1;", "v: -1", number, "V=-1"),
        ("float v = 1;", "v: 0.1", "FLOAT", "V=0.1"),
        ("double v = 1;", "v: -1e300", "FLOAT", "V=-1e300"),
        ("bool v = 1;", "", "BOOLEAN", "V=false"),
        ("string v = 1;", "v: 'zoë'", "VARCHAR", "V=zoë"),
        ("bytes v = 1;", r"v: '\x00\xff'", "BINARY", "V=00ff"),
        ("enum E { OFF = 0; ON = 1; } E v = 1;", "", "VARCHAR", "V=OFF"),
        ("enum E { OFF = 0; ON = 1; } E v = 1;", "v: ON", "VARCHAR", "V=ON"),
        ("enum E { OFF = 0; ON = 1; } E v = 1;", "v: 7", "VARCHAR", "V=7"),
        ("oneof o { int32 v = 1; }", "", number, ""),
        ("oneof o { int32 v = 1; }", "v: 0", number, "V=0"),
        ("google.protobuf.Int64Value v = 1;", "v {}", number, "V=0"),
        ("google.protobuf.StringValue v = 1;", "", "VARCHAR", ""),
        (DECIMAL, r"v { value: '\xfe\x0c' scale: 2 }", "NUMBER(38,2)", "V=-5.00"),
        (DECIMAL, r"v { value: '\x05' }", "NUMBER(38,2)", "V=5.00"),
        ("confluent.type.Decimal v = 1;", r"v { value: '\x05' scale: 3 }", "VARCHAR", "V=0.005"),
        ("additionalTypes.Decimal v = 1;", "v { units: -12 fraction: -250000000 }", "VARCHAR", "V=-12.25"),
        (
            "message VariableScaleDecimal { int32 scale = 1; bytes value = 2; } VariableScaleDecimal v = 1;",
            r"v { scale: 1 value: '\x0f' }",
            "VARCHAR",
            "V=1.5",
        ),
        ("google.type.Date v = 1;", "v { year: 2024 month: 2 day: 29 }", "DATE", "V=2024-02-29"),
        (
            "google.type.Date v = 1;",
            "v { month: 2 day: 30 }",
            "DATE",
            r#"__RESCUED={"V":"year 0, month 2, day 30"}"#,
        ),
        (
            "google.type.TimeOfDay v = 1;",
            "v { hours: 23 seconds: 1 nanos: 5 }",
            "TIME",
            "V=23:00:01.000000005",
        ),
        (
            "google.protobuf.Timestamp v = 1;",
            "v { seconds: -1 nanos: 1000 }",
            "TIMESTAMP_NTZ",
            "V=1969-12-31T23:59:59.000001",
        ),
        (
            "google.protobuf.Timestamp v = 1;",
            "v { nanos: 1 }",
            "TIMESTAMP_NTZ",
            "V=1970-01-01T00:00:00.000000001",
        ),
        ("google.protobuf.Duration v = 1;", "v { seconds: 3 }", "VARIANT", r#"V={"seconds":3,"nanos":0}"#),
        ("repeated sint32 v = 1;", "v: [-1, 2]", "VARIANT", "V=[-1,2]"),
        ("repeated double v = 1 [packed = false];", "v: [1.5, 2]", "VARIANT", "V=[1.5,2.0]"),
        ("repeated string v = 1;", "", "VARIANT", "V=[]"),
        (
            "repeated google.type.Date v = 1;",
            "v { year: 1 month: 1 day: 1 }",
            "VARIANT",
            r#"V=["0001-01-01"]"#,
        ),
        (
            "map<int32, bytes> v = 1;",
            "v { key: 2 value: 'a' } v { key: 1 }",
            "VARIANT",
            r#"V={"1":"","2":"61"}"#,
        ),
        ("lib.Money v = 1;", "v { cents: -3 }", "VARIANT", r#"V={"currency":"","cents":-3}"#),
        ("Event v = 1;", "v { v {} }", "VARIANT", r#"V={"v":{"v":null}}"#),
        (
            "google.protobuf.Struct v = 1;",
            "v { fields { key: 'a' value { list_value { values { null_value: NULL_VALUE } values { bool_value: false } } } } }",
            "VARIANT",
            r#"V={"a":[null,false]}"#,
        ),
    ] {
        let (mut sink, schema) = (Sink::new(PLAIN), file(&format!("message Event {{ {field} }}")));
        let value = sink.first(&schema, &encoded(&schema, "t.Event", text));
        sink.push("", value);
        let batch = sink.finish();
        assert_eq!(lines(&batch), [format!("C {cell}").trim()], "{field} {text}");
        assert!(column_types(&batch).starts_with(&format!("V {ty}")), "{field} {}", column_types(&batch));
    }
}

#[test]
fn each_registry_s_way_to_name_a_message_is_read() {
    let schema = file(
        "message Zoo { int32 a = 1; map<int32, int32> m = 2; message In { int32 b = 1; } } message Ant { int32 c = 1; }",
    );
    let mut sink = Sink::new(&format!("{PLAIN}\nexclude = ['m']"));
    let head = sink.first(&schema, b"")[..5].to_vec();
    for index in [&b"\0"[..], b"\x02\x02", b"\x04\0\0", b"\x05\n\x03Ant"] {
        sink.push("", [&head, index, b"\x08\x07"].concat());
    }
    let glue = snowsink_decode::SchemaId::Glue(Default::default());
    sink.schemas.insert(glue, Registered::new("PROTOBUF", &schema));
    for index in 0..3 {
        sink.push("", [&[3][..], &[0; 17], &[index, 8, 7]].concat());
    }
    assert_eq!(sink.lines(), ["C A=7", "C C=7", "C B=7", "C C=7", "C C=7", "C A=7", "C B=7"]);
    assert!(sink.refusal("", [&head[..], b"\x02\x04"].concat()).contains("the index of one of its messages"));
}

fn envelope(optional: &str) -> String {
    file(&format!(
        "message Envelope {{ Value before = 1; Value after = 2; Source source = 3; string op = 4; {optional} int64 ts_ms = 5;
           message Value {{ {DECIMAL} int32 id = 2; {optional} string note = 3; repeated int32 tags = 4; lib.Money m = 5; }}
           message Source {{ string name = 1; int64 ts_ms = 2; {optional} int64 lsn = 3; }} }}"
    ))
}

const UPDATE: &str = r"before { id: 1 } after { id: 1 note: 'a' v { value: '\x07' scale: 2 } tags: [1, 300] m { currency: 'EUR' } }
    source { name: 'db' ts_ms: 1000 lsn: 77 } op: 'u' ts_ms: 2000";

#[test]
fn an_envelope_is_in_doubt_unless_its_converter_keeps_nulls() {
    for (optional, doubts) in [("optional", 0), ("", 1)] {
        let (mut sink, schema) = (Sink::new(""), envelope(optional));
        let key = sink.first(&file("message Key { int32 id = 1; }"), b"\x08\x01");
        let value = sink.first(&schema, &encoded(&schema, "t.Envelope", UPDATE));
        sink.push(key, value);
        let batch = sink.finish();
        assert_eq!(lines(&batch), [r#"U ID=1 M={"currency":"EUR","cents":0} NOTE=a TAGS=[1,300] V=0.07"#]);
        let row = &crate::support::rows(&batch.rows)[0];
        assert_eq!(
            ["__SOURCE_TS_MS", "__SOURCE_POS", "__POPSINK_TS_MS"].map(|name| &row[name]),
            ["1000", "77", "2000"]
        );
        assert_eq!(
            batch.shape.traits.doubts.keys().filter(|it| it.contains("optional.for.nullables")).count(),
            doubts
        );
    }
}

#[test]
fn mongodb_s_envelope_is_read_without_presence() {
    let schema = file(
        "message Envelope { string before = 1; string after = 2; Envelope updateDescription = 3; string op = 4; }",
    );
    let mut sink = Sink::new("");
    for event in [r#"after: '{"_id": 1}' op: 'c'"#, "op: 'd'"] {
        let value = sink.first(&schema, &encoded(&schema, "t.Envelope", event));
        sink.push(crate::mongodb::KEY, value);
    }
    assert_eq!(sink.lines(), ["C ID=1 _ID=1", "D ID=1"]);
}

#[test]
fn fields_come_in_any_order_and_the_last_value_counts() {
    let mut sink = Sink::new(PLAIN);
    let schema =
        file("message Event { int32 a = 1; oneof o { int32 b = 2; int32 c = 3; } repeated int32 d = 4; }");
    let value = sink.first(&schema, b"\x20\x01\x18\x05\x08\x01\x10\x06\x22\x02\x02\x03\x08\x02");
    sink.push("", value);
    assert_eq!(sink.lines(), ["C A=2 B=6 D=[1,2,3]"]);
}

#[test]
fn a_damaged_record_is_a_dead_letter_that_names_the_cause() {
    let mut sink = Sink::new(PLAIN);
    let wide: String = (10..2000).map(|n| format!("int32 a_field_with_a_long_name_{n} = {n};")).collect();
    let schema = file(&format!(
        "message Event {{ string s = 1; Event e = 2; int64 n = 3; repeated Wide w = 4; }} message Wide {{ {wide} }}"
    ));
    let deep = (0..101).fold(Vec::new(), |inner: Vec<u8>, _| {
        [&[0x12, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8], &inner[..]].concat()
    });
    let head = sink.first(&schema, b"");
    for (body, cause) in [
        (&b"\x0a\x05ab"[..], "`s` is cut short"),
        (b"\x0a\x01\xff", "`s` has a string that is not UTF-8"),
        (b"\x08\x01", "`s` has wire type 0"),
        (b"\x48\x01", "it has field 9, which the schema does not"),
        (b"\x18\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f", "`n` has an integer of more than 64 bits"),
        (b"\x12\x00\x12\x00", "`e` comes in several parts"),
        (&deep, "`e` has more than 100 levels of nesting"),
        (&b"\x22\x00".repeat(100), "`w` would decode to far more"),
    ] {
        let why = sink.refusal("", [&head, body].concat());
        assert!(why.starts_with("the value is not Protobuf of schema 1") && why.contains(cause), "{why}");
    }
    for (schema, cause) in [
        ("message {", "cannot be read as Protobuf"),
        ("message A { optional B b = 1; }", "the type `B` is not defined"),
    ] {
        let value = sink.first(schema, b"");
        assert!(sink.stop("", value).contains(cause));
    }
}

/// Whatever is accepted here, `prost-reflect` reads too.
#[test]
fn mutated_records_and_schemas_never_panic() {
    let schema = envelope("optional").replace("lib.Money", "Source").replace("currency", "name");
    let body = encoded(&schema, "t.Envelope", &UPDATE.replace("currency", "name"));
    let (mut random, empty, mut accepted) = (fastrand::Rng::with_seed(17), parsed(&schema, "t.Envelope"), 0);
    let mut sinks = ["before_image = true", PLAIN].map(Sink::new);
    let heads = sinks.each_mut().map(|sink| sink.first(&schema, b""));
    for _ in 0..3000 {
        let body = mutated(&body, &mut random);
        let _ = sinks[0].try_push("", [&heads[0], &body[..]].concat());
        if sinks[1].try_push("", [&heads[1], &body[..]].concat()).is_ok() {
            // A string that a later one replaces is not looked at.
            assert!(
                empty.clone().merge(&body[..]).err().is_none_or(|error| error.to_string().contains("UTF-8"))
            );
            accepted += 1;
        }
    }
    sinks.iter_mut().for_each(|sink| drop(sink.finish()));
    assert!((300..2700).contains(&accepted), "{accepted}");
    for _ in 0..200 {
        let _ = fuzzing::protobuf(
            &[&mutated(schema.as_bytes(), &mut random), &[0, 0][..], &body].concat(),
            options(""),
        );
    }
}
