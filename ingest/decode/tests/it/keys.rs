//! Kafka keys that are not what they seem.

use snowsink_decode::Origin;

use crate::avro_support::*;
use crate::support::*;

/// Nothing shows that it is the table's key, so where Kafka has put it proves nothing.
#[test]
fn a_single_key_counts_as_scattered_in_any_partition_with_or_without_a_frame() {
    for key in [b"1".to_vec(), frame(1, &long(1))] {
        for partition in 0..4 {
            let origin = Origin { partition, partitions: 4, ..Origin::default() };
            let mut sink = Sink::of(options(r#"key = ["id"]"#), origin);
            sink.raw(LONG, &[]);
            sink.push(&key, created(ID));
            assert!(sink.finish().shape.traits.scattered_keys);
        }
    }
}

#[test]
fn a_documents_own_id_is_not_its_key() {
    let mut sink = Sink::new("");
    sink.push(r#"{"id":"a"}"#, r#"{"_id":"a","id":7,"__op":"c"}"#);
    sink.push(r#"{"id":"a"}"#, r#"{"__op":"d"}"#);
    assert_eq!(sink.lines(), ["C DOC__ID=7 ID=a _ID=a", "D ID=a"]);
}

#[test]
fn a_mask_on_id_hides_a_documents_own_too() {
    let mut sink = Sink::new(r#"columns.id = { hash = "sha256" }"#);
    sink.push(r#"{"id":"a"}"#, r#"{"_id":"a","Id":"secret","__op":"c"}"#);
    let row = &sink.rows()[0];
    assert!(row["DOC__ID"] != "secret" && row["DOC__ID"] != row["ID"]);
}

#[test]
fn a_table_with_a_column_called_underscore_id_keeps_its_key() {
    let mut sink = Sink::new("");
    sink.push(ID, r#"{"id":1,"_id":"a","__op":"c"}"#);
    assert_eq!(sink.lines(), ["C ID=1 _ID=a"]);
}
