//! Which column a field goes to.

use std::sync::Arc;

use snowsink_decode::{Column, ColumnType};

use crate::support::*;

fn insert(sink: &mut Sink, schema: &str, value: &str) {
    sink.push(ID, with_schema(&[("id", INT), ("v", schema)], &created(&with_v(value))));
}

fn column(name: &str, ty: ColumnType, limit: Option<u32>) -> Column {
    Column { name: name.into(), ty, limit, source_name: String::new(), source_type: String::new() }
}

#[test]
fn names_are_upper_case_and_never_those_of_metadata() {
    let mut sink = Sink::new("");
    sink.insert(r#"{"id":1,"straße":1,"__op":2,"before_data":3,"a\"b":4}"#);
    assert_eq!(sink.lines(), [r#"C A"B=4 ID=1 SRCBEFORE_DATA=3 SRC__OP=2 STRASSE=1"#]);
}

#[test]
fn spellings_share_a_column_unless_they_meet() {
    let mut sink = Sink::new("");
    sink.insert(r#"{"id":1,"v":1}"#);
    sink.insert(r#"{"id":1,"V":2}"#);
    let both = created(r#"{"id":1,"v":1,"V":2}"#);
    assert_eq!(sink.refusal(ID, &both), "fields `v` and `V` would both be column V; rename one with `from`");
    let both = with_schema(&[("id", INT), ("v", INT), ("V", INT)], &both);
    assert!(sink.stop(ID, &both).contains("`v` and `V`"));
    assert_eq!(sink.lines(), ["C ID=1 V=1", "C ID=1 V=2"]);

    let mut sink = Sink::new("columns.big_v.from = 'V'");
    sink.push(ID, &both);
    assert_eq!(sink.lines(), ["C BIG_V=2 ID=1 V=1"]);
}

#[test]
fn a_type_that_outgrows_its_column_gets_a_second_one_for_good() {
    let mut sink = Sink::new("");
    insert(&mut sink, &decimal(10, 2), r#""fQ==""#);
    insert(&mut sink, INT, "7");
    insert(&mut sink, &decimal(14, 4), r#""MNU=""#);
    insert(&mut sink, STRING, r#""__debezium_unavailable_value""#);
    let batch = sink.finish();
    assert_eq!(column_types(&batch), "ID NUMBER(38,0), V NUMBER(38,2), V__2 NUMBER(38,4), V__3 VARCHAR");
    assert_eq!(
        lines(&batch),
        ["C ID=1 V=1.25", "C ID=1 V=7.00", "C ID=1 V__2=1.2501", r#"C ID=1 __UNCHANGED=["V","V__2","V__3"]"#]
    );
    assert_eq!(
        batch.warnings[0],
        "field `v` now needs NUMBER(38,4), which V NUMBER(38,2) cannot hold, so such values go to V__2"
    );

    let mut sink = Sink::new("");
    sink.restart(&batch.shape.columns);
    insert(&mut sink, STRING, r#""x""#);
    sink.insert(r#"{"id":1,"v__2":true}"#);
    assert_eq!(sink.lines(), ["C ID=1 V__3=x", "C ID=1 V__2__2=true"]);
}

#[test]
fn a_type_change_can_stop_the_table_and_in_a_key_needs_a_schema() {
    let mut sink = Sink::new("on_type_change = 'stop'");
    insert(&mut sink, INT, "7");
    assert!(sink.stop(ID, created(r#"{"id":1,"v":"x"}"#)).contains("on_type_change"));

    let mut sink = Sink::new("");
    sink.insert(ID);
    let text_key = created(r#"{"id":"x"}"#);
    assert!(sink.refusal(ID, &text_key).starts_with("key field `id` now needs VARCHAR"));
    sink.push(ID, with_schema(&[("id", STRING)], &text_key));
    assert_eq!(sink.lines(), ["C ID=1", "C ID__2=x"]);
}

#[test]
fn a_float_column_takes_whole_numbers_that_have_no_schema() {
    let mut sink = Sink::new("");
    for value in ["1.5", "2", "9007199254740993"] {
        sink.insert(&with_v(value));
    }
    assert_eq!(sink.lines(), ["C ID=1 V=1.5", "C ID=1 V=2.0", r#"C ID=1 __RESCUED={"V":9007199254740993}"#]);
}

#[test]
fn a_narrow_existing_column_gets_only_what_it_holds() {
    let known = [
        column("ID", ColumnType::INTEGER, Some(3)),
        column("S", ColumnType::Varchar, Some(2)),
        column("T", ColumnType::Time, Some(3)),
        column("G", ColumnType::Other, None),
    ];
    let mut sink = Sink::new("columns.t.type = 'time'");
    sink.restart(&known);
    sink.insert(r#"{"id":999,"s":"éé","t":1000,"g":1}"#);
    sink.insert(r#"{"id":1,"s":"abc","t":1}"#);
    assert!(sink.refusal(ID, created(r#"{"id":1000}"#)).starts_with("key `id` has a value"));
    let rescued = r#"C ID=1 __RESCUED={"S":"abc","T":"00:00:00.000001"}"#;
    assert_eq!(sink.lines(), ["C G__2=1 ID=999 S=éé T=00:00:00.001", rescued]);
}

#[test]
fn the_shape_is_the_schema_in_force_and_changes_only_with_it() {
    let mut sink = Sink::new("");
    let shapes = [true, true, false].map(|has_v| {
        match has_v {
            true => insert(&mut sink, INT, "null"),
            false => drop(sink.push(ID, with_schema(&[("id", INT)], &created(ID)))),
        }
        sink.finish().shape
    });
    assert!(Arc::ptr_eq(&shapes[0], &shapes[1]));
    assert_eq!(shapes.map(|shape| shape.columns.len()), [2, 2, 1]);
}
