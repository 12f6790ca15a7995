//! `__HASH` is a stored format. The vectors were computed from docs/guarantees.md with Python's `xxhash`.

use crate::support::*;

fn hash(types: &str, row: &str) -> String {
    let mut sink = Sink::new(types);
    sink.push("", created(row));
    sink.rows()[0]["__HASH"].clone()
}

fn of(ty: &str, value: &str) -> String {
    hash(&format!("columns.v.type = '{ty}'"), &format!(r#"{{"v":{value}}}"#))
}

#[test]
fn the_vectors_hold() {
    assert_eq!(hash("", "{}"), "34113528772569770473377261714909514111");
    assert_eq!(hash("", r#"{"id":1}"#), "52615110783610889710521448667856154311");
    assert_eq!(hash("", r#"{"name":"Zo\u00eb","id":1}"#), "27595051887794544103557132309125995596");
    for (ty, value, expected) in [
        ("boolean", "true", "4292683212317321095572462239002038880"),
        ("decimal(9,2)", "-12.50", "68686727643038053774537732826448860019"),
        ("integer", "18446744073709551616", "71890339898410338332151388383653554231"),
        ("real", "0.1", "69797197502808040500879607467134294289"),
        ("double", r#""NaN""#, "76176648973473958981380173567416182151"),
        ("bytes", r#""AP8=""#, "60001635126435671021878206048369881713"),
        ("date", "19782", "56721625867760479363914135594646436402"),
        ("time_ms", "47655123", "46729948372040309236383598296126556481"),
        ("timestamp_ms", "1709212455123", "25063343241317531196914454919297920361"),
        ("json", r#""{\"a\": 1}""#, "32980648889950070173958129834384838839"),
        ("date[]", "[19782, null]", "15519946686527545745517729109905306796"),
        ("string", r#""__debezium_unavailable_value""#, "74437903496086645038859077543830164382"),
        ("timestamptz", r#""infinity""#, "188231454403106588297409170193880613"),
    ] {
        assert_eq!(of(ty, value), expected, "{ty}");
    }
}

#[test]
fn a_value_hashes_alike_in_every_scale_and_unit() {
    assert_eq!(of("integer", "100"), of("decimal(9,2)", "100.00"));
    assert_eq!(of("decimal(9,1)", r#""Dw==""#), of("decimal(60,50)", &format!("1.5{}", "0".repeat(49))));
    for number in
        ["0.05", "-0.5", "-120.034", "9223372036854775.807", "0.00000000000000000000000000000000001"]
    {
        assert_eq!(of("decimal", number), of("decimal", &format!("{number}{}", "0".repeat(40))), "{number}");
    }
    assert_eq!(of("decimal(9,2)", "-0.00"), of("integer", "0"));
    assert_eq!(of("timestamptz_ms", "1000"), of("timestamptz", r#""1970-01-01T01:00:01+01:00""#));
    assert_eq!(of("time_ms", "1"), of("time_ns", "1000000"));
}

#[test]
fn only_names_and_values_count() {
    let base = hash("", r#"{"a":"x","b":"y"}"#);
    assert_eq!(base, hash("", r#"{"B":"y","new":null,"a":"x"}"#));
    for other in [r#"{"a":"y","b":"x"}"#, r#"{"a":"xy","b":""}"#, r#"{"a":"x","c":"y"}"#] {
        assert_ne!(base, hash("", other));
    }
    assert_ne!(hash("", r#"{"a":1}"#), hash("", r#"{"a":"1"}"#));
}
