//! One value at a time, in each of Debezium's modes.

use crate::support::*;

/// The column's type, and what the row holds besides its key.
fn landed(settings: &str, schema: Option<&str>, value: &str) -> String {
    let envelope = change("u", "null", &with_v(value));
    let record =
        schema.map_or(envelope.clone(), |schema| with_schema(&[("id", INT), ("v", schema)], &envelope));
    let mut sink = Sink::new(settings);
    // The second is predicted.
    (0..2).for_each(|_| assert_eq!(sink.push(ID, &record), 1));
    let batch = sink.finish();
    let ty = batch.shape.columns.iter().find(|column| column.name == "V").map(|column| column.ty.to_string());
    ty.unwrap_or_default() + &lines(&batch)[1]["U ID=1".len()..]
}

#[track_caller]
fn typed(schema: &str, value: &str, expected: &str) {
    assert_eq!(landed("", Some(schema), value), expected);
}

#[track_caller]
fn declared(ty: &str, value: &str, expected: &str) {
    assert_eq!(landed(&format!("columns.v.type = '{ty}'"), None, value), expected);
}

#[track_caller]
fn inferred(value: &str, expected: &str) {
    assert_eq!(landed("", None, value), expected);
}

fn variable_scale() -> String {
    let fields = r#"{"type":"int32","field":"scale"},{"type":"bytes","field":"value"}"#;
    format!(r#"{},"fields":[{fields}]"#, logical("struct", "data.VariableScaleDecimal"))
}

#[test]
fn decimals_are_exact_in_every_mode() {
    typed(&decimal(10, 2), r#""/x8=""#, "NUMBER(38,2) V=-2.25");
    typed(&decimal(10, 2), "1.5E+3", "NUMBER(38,2) V=1500.00");
    typed(&decimal(10, 2), "1.005", r#"NUMBER(38,2) __RESCUED={"V":1.005}"#);
    typed(&decimal(10, 2), r#""not base64""#, r#"NUMBER(38,2) __RESCUED={"V":"not base64"}"#);
    let ten_to_38 = format!(r#"NUMBER(38,0) __RESCUED={{"V":"1{}"}}"#, "0".repeat(38));
    typed(&decimal(38, 0), r#""SztMqFqGxHoJiiJAAAAAAA==""#, &ten_to_38);
    typed(&decimal(5, -2), r#""ew==""#, "VARCHAR V=12300");
    typed(&decimal(38, 38), r#""/w==""#, &format!("VARCHAR V=-0.{}1", "0".repeat(37)));
    typed(&decimal(10, i32::MAX), r#""AQ==""#, r#"VARCHAR __RESCUED={"V":"AQ=="}"#);
    typed(&variable_scale(), r#"{"scale":3,"value":"AeJA"}"#, "VARCHAR V=123.456");
    typed(STRING, r#""12.50""#, "VARCHAR V=12.50");
    typed(r#""type":"double""#, "12.5", "FLOAT V=12.5");
}

#[test]
fn a_declared_decimal_takes_variable_scale_and_string_mode() {
    let declared = |schema: &str, value| landed("columns.v.type = 'decimal(20,4)'", Some(schema), value);
    assert_eq!(declared(&variable_scale(), r#"{"scale":3,"value":"AeJA"}"#), "NUMBER(38,4) V=123.4560");
    assert_eq!(declared(STRING, r#""1234""#), "NUMBER(38,4) V=1234.0000");
    assert_eq!(declared(STRING, r#""NAN""#), r#"NUMBER(38,4) __RESCUED={"V":"NAN"}"#);
    assert_eq!(
        declared(&decimal(10, 2), r#""BNI=""#),
        "NUMBER(38,4) V=12.3400",
        "the schema's scale decodes"
    );
}

#[test]
fn times_land_alike_in_every_precision_mode() {
    for (underlying, name, value, expected) in [
        ("int32", "Date", "19782", "DATE V=2024-02-29"),
        ("string", "time.IsoDate", r#""2024-02-29Z""#, "DATE V=2024-02-29"),
        ("int32", "Time", "47655123", "TIME V=13:14:15.123"),
        ("int64", "time.NanoTime", "47655123456789", "TIME V=13:14:15.123456789"),
        ("string", "time.IsoTime", r#""13:14Z""#, "TIME V=13:14:00"),
        ("string", "time.ZonedTime", r#""01:00:00+05:30""#, "TIME V=19:30:00"),
        ("int64", "Timestamp", "-1", "TIMESTAMP_NTZ V=1969-12-31T23:59:59.999"),
        (
            "int64",
            "time.NanoTimestamp",
            "1709212455123456700",
            "TIMESTAMP_NTZ V=2024-02-29T13:14:15.123456700",
        ),
        (
            "string",
            "time.IsoTimestamp",
            r#""2024-02-29T13:14:15.5Z""#,
            "TIMESTAMP_NTZ V=2024-02-29T13:14:15.5",
        ),
        (
            "string",
            "time.ZonedTimestamp",
            r#""9999-01-01T00:00:00.1234567-03:30""#,
            "TIMESTAMP_TZ V=9999-01-01T00:00:00.123456700-03:30",
        ),
        ("int64", "time.MicroDuration", "-86400000001", "NUMBER(38,0) V=-86400000001"),
        ("string", "time.Interval", r#""P1Y2M3DT4H5M6.78S""#, "VARCHAR V=P1Y2M3DT4H5M6.78S"),
    ] {
        typed(&logical(underlying, name), value, expected);
    }
}

#[test]
fn times_that_snowflake_would_refuse_are_rescued() {
    for (underlying, name, value) in [
        ("int32", "time.Date", "2932897"),
        ("int32", "time.Date", "-719163"),
        ("string", "time.IsoDate", r#""2023-02-29""#),
        ("int64", "time.MicroTime", "86400000000"),
        ("int64", "time.MicroTime", "-1"),
        ("int64", "time.Timestamp", "-9223372036854775808"),
        ("string", "time.ZonedTimestamp", r#""infinity""#),
        ("string", "time.ZonedTimestamp", r#""9999-12-31T23:00:00-05:00""#),
        ("string", "time.ZonedTimestamp", r#""2024-01-01T00:00:60Z""#),
    ] {
        let landed = landed("", Some(&logical(underlying, name)), value);
        assert_eq!(landed.split_once(' ').unwrap().1, format!(r#"__RESCUED={{"V":{value}}}"#));
    }
}

#[test]
fn an_offset_in_mid_batch_keeps_the_timestamps_before_it() {
    let mut sink = Sink::new("columns.v.type = 'timestamptz'");
    for value in [r#""2024-01-01T00:00:00Z""#, "null", r#""2024-01-01T00:00:00+01:00""#] {
        sink.insert(&with_v(value));
    }
    assert_eq!(
        sink.lines(),
        ["C ID=1 V=2024-01-01T00:00:00.000000Z", "C ID=1", "C ID=1 V=2024-01-01T00:00:00.000000+01:00"]
    );
}

#[test]
fn json_is_made_safe_for_a_variant() {
    let json = |document: &str, expected: &str| {
        typed(&logical("string", "data.Json"), &serde_json::to_string(document).unwrap(), expected);
    };
    json(r#"{"a": [1, 2.50]}"#, r#"VARIANT V={"a": [1, 2.50]}"#);
    json("{\"a\":1,\r\n\"b\":{\"c\":1,\"\\u0063\":2},\"a\":3}", r#"VARIANT V={"b":{"c":2},"a":3}"#);
    json("null", "VARIANT V=null");
    json("{broken", r#"VARIANT __RESCUED={"V":"{broken"}"#);
    json(r#""\ud800""#, r#"VARIANT __RESCUED={"V":"\"\\ud800\""}"#);
    json("[1e999]", r#"VARIANT V=["1e999"] __RESCUED={"V":"[1e999]"}"#);
    let long = format!("1{}1", "0".repeat(37));
    json(&long, &format!(r#"VARIANT V=1e38 __RESCUED={{"V":"{long}"}}"#));
    let deep = "[".repeat(101) + &"]".repeat(101);
    json(&deep, &format!(r#"VARIANT __RESCUED={{"V":"{deep}"}}"#));
}

#[test]
fn nested_logical_types_are_decoded() {
    let map = |keys: &str, values: &str| format!(r#""type":"map","keys":{{{keys}}},"values":{{{values}}}"#);
    typed(&map(STRING, STRING), r#"{"b":"1","a":null}"#, r#"VARIANT V={"a":null,"b":"1"}"#);
    typed(&array(&decimal(5, 2)), r#"["bg==",null]"#, "VARIANT V=[1.10,null]");
    typed(&array(r#""type":"float""#), r#"[0.1,"NaN"]"#, r#"VARIANT V=[0.1,"NaN"]"#);
    let date = array(&logical("int32", "time.Date"));
    typed(
        &date,
        "[0,99999999]",
        r#"VARIANT V=["1970-01-01",99999999] __RESCUED={"V":"[\"1970-01-01\",99999999]"}"#,
    );

    let of = |name, fields: String| format!(r#"{},"fields":[{fields}]"#, logical("struct", name));
    let geometry =
        of("data.geometry.Geometry", format!(r#"{{"type":"bytes","field":"wkb"}},{{{INT},"field":"srid"}}"#));
    typed(&geometry, r#"{"srid":null,"wkb":"AQE="}"#, r#"VARIANT V={"wkb":"0101","srid":null}"#);
    let weights = map(INT, r#""type":"double""#);
    let sparse =
        of("data.SparseVector", format!(r#"{{{INT},"field":"dimensions"}},{{{weights},"field":"vector"}}"#));
    typed(
        &sparse,
        r#"{"dimensions":9,"vector":[[7,0.5],[1,2.0]]}"#,
        r#"VARIANT V={"dimensions":9,"vector":{"1":2.0,"7":0.5}}"#,
    );
}

#[test]
fn other_types_land_as_what_underlies_them() {
    typed(&logical("int32", "data.Unheard"), "5", "NUMBER(38,0) V=5");
    typed(&logical("string", "time.Date"), r#""soon""#, "VARCHAR V=soon");
    typed(r#""type":"bytes""#, r#""3q0=""#, "BINARY V=dead");
    typed(r#""type":"float""#, "1.4E-45", "FLOAT V=1e-45");
    typed(r#""type":"double""#, r#""-Infinity""#, "FLOAT V=-inf");
    typed(INT, r#""five""#, r#"NUMBER(38,0) __RESCUED={"V":"five"}"#);
    typed(STRING, r#""\ud83e\udd80 \u0000\/""#, "VARCHAR V=🦀 \0/");
    typed(STRING, r#""\ud83e""#, r#"VARCHAR __RESCUED={"V":"\\ud83e"}"#);
}

#[test]
fn only_an_unsigned_bigint_s_spellings_turn_a_negative_number_positive() {
    let unsigned = u64::MAX.to_string();
    for (name, value) in
        [("INT8 UNSIGNED", &*unsigned), ("bigint zerofill", &unsigned), ("SERIAL", "-1"), ("INT8", "-1")]
    {
        let schema = format!(r#""type":"int64","parameters":{{"__debezium.source.column.type":"{name}"}}"#);
        let mut sink = Sink::new("");
        sink.push("", with_schema(&[("a", &schema)], &created(r#"{"a":-1}"#)));
        assert_eq!(sink.rows()[0]["A"], value, "{name}");
    }
}

#[test]
fn a_propagated_source_type_is_recorded_and_repairs_unsigned_bigints() {
    let schema = r#""type":"int64","parameters":{"__debezium.source.column.type":"BIGINT UNSIGNED","__debezium.source.column.length":"20"}"#;
    let mut sink = Sink::new("");
    sink.push(ID, with_schema(&[("id", schema)], &created(r#"{"id":-1}"#)));
    let batch = sink.finish();
    assert_eq!(lines(&batch), ["C ID=18446744073709551615"]);
    assert_eq!(batch.shape.columns[0].source_type, "BIGINT UNSIGNED(20)");
}

#[test]
fn types_are_inferred_from_values_and_never_from_the_look_of_a_string() {
    inferred(r#""2024-02-29""#, "VARCHAR V=2024-02-29");
    inferred("true", "BOOLEAN V=true");
    inferred("-18446744073709551616", "NUMBER(38,0) V=-18446744073709551616");
    inferred(&"9".repeat(39), &format!("VARCHAR V={}", "9".repeat(39)));
    inferred("2.50", "FLOAT V=2.5");
    inferred(
        "0.12345678901234567891",
        r#"FLOAT V=0.12345678901234568 __RESCUED={"V":"0.12345678901234567891"}"#,
    );
    inferred("1e999", r#" __RESCUED={"V":"1e999"}"#);
    inferred(r#"{"a":[1]}"#, r#"VARIANT V={"a":[1]}"#);
    inferred("null", "");
}

#[test]
fn declared_types_decode_what_debezium_sends_without_a_schema() {
    declared("NUMERIC(10, 2)", r#""BNI=""#, "NUMBER(38,2) V=12.34");
    declared("decimal(10,2)", r#""12.34""#, "NUMBER(38,2) V=12.34");
    declared("numeric", r#"{"scale":1,"value":"Dw=="}"#, "VARCHAR V=1.5");
    declared("timestamp(3)", "1500", "TIMESTAMP_NTZ V=1970-01-01T00:00:01.5");
    declared("timestamp", "1500", "TIMESTAMP_NTZ V=1970-01-01T00:00:00.0015");
    declared("timestamptz_s", "60", "TIMESTAMP_TZ V=1970-01-01T00:01:00Z");
    declared("boolean", "1", "BOOLEAN V=true");
    declared("double", "3", "FLOAT V=3.0");
    declared("date[]", "[1]", r#"VARIANT V=["1970-01-02"]"#);
    declared("variant", r#""[1]""#, r#"VARIANT V="[1]""#);
    declared("date", "null", "DATE");
    let error = options("columns.v.type = 'decimal(a)'").validate().unwrap_err().to_string();
    assert!(error.starts_with("columns.v: `decimal(a)` is not a type"), "{error}");
}

#[test]
fn the_placeholder_is_recognised_in_every_type_and_mode() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    const P: &str = "__debezium_unavailable_value";
    let quoted = |text: &str| format!("\"{text}\"");
    let each_byte =
        |item: &dyn Fn(u8) -> String| format!("[{}]", P.bytes().map(item).collect::<Vec<_>>().join(","));
    let (codes, base64) = (each_byte(&|byte| byte.to_string()), quoted(&BASE64_STANDARD.encode(P)));
    let cents = each_byte(&|byte| quoted(&BASE64_STANDARD.encode((i16::from(byte) * 100).to_be_bytes())));
    let (hstore, json) = (format!(r#"{{"{P}":"{P}"}}"#), logical("string", "data.Json"));
    for (schema, value) in [
        (STRING.into(), quoted(P)),
        (STRING.into(), base64.clone()),
        (STRING.into(), quoted(&hex::encode(P))),
        (r#""type":"bytes""#.into(), base64.clone()),
        (json.clone(), quoted(P)),
        (json.clone(), serde_json::to_string(&hstore).unwrap()),
        (format!(r#""type":"map","keys":{{{STRING}}},"values":{{{STRING}}}"#), hstore),
        (array(&json), format!("[{}]", quoted(P))),
        (array(r#""type":"bytes""#), format!("[{base64}]")),
        (array(STRING), r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.into()),
        (array(INT), codes.clone()),
        (array(r#""type":"double""#), each_byte(&|byte| format!("{byte}.0"))),
        (array(&logical("int32", "time.Date")), codes),
        (array(&decimal(10, 2)), cents),
    ] {
        let landed = landed("", Some(&schema), &value);
        assert_eq!(landed.split_once(' ').unwrap().1, r#"__UNCHANGED=["V"]"#, "{schema}");
    }
    inferred(&base64, r#" __UNCHANGED=["V"]"#);
    inferred(&format!("[{}]", quoted(P)), r#" __UNCHANGED=["V"]"#);
    inferred(&quoted(&format!("{P}!")), &format!("VARCHAR V={P}!"));

    let custom = |schema, value| landed("unavailable_value_placeholder = 'hex:3f3f'", Some(schema), value);
    assert_eq!(custom(STRING, r#""??""#), r#"VARCHAR __UNCHANGED=["V"]"#);
    assert_eq!(custom(r#""type":"bytes""#, r#""Pz8=""#), r#"BINARY __UNCHANGED=["V"]"#);
    assert_eq!(custom(STRING, r#""3f3f""#), "VARCHAR V=3f3f");
}
