//! Damaged and hostile Avro fails alone, with a reason, and in little memory.

use apache_avro::reader::datum::GenericDatumReader;
use snowsink_decode::fuzzing::{self, Twins};
use snowsink_decode::{DecodeError, Registered};

use crate::allocation::largest_during;
use crate::avro_support::*;
use crate::support::*;

const ADVICE: &str = "; it is damaged, or was written with another schema registry";

/// Why one field's bytes are refused, and the largest allocation on the way.
fn refused(ty: &str, body: &[u8]) -> (String, usize) {
    let mut sink = Sink::new(PLAIN);
    let value = sink.raw(&record("Event", &[("v", ty)]), body);
    let (why, largest) = largest_during(|| sink.refusal("", &value));
    let why =
        why.strip_prefix("the value is not Avro of schema 1: ").and_then(|why| why.strip_suffix(ADVICE));
    (why.expect("the usual wording").into(), largest)
}

#[test]
fn lengths_and_counts_beyond_the_record_are_refused_before_any_allocation() {
    let (array, map) = (r#"{"type":"array","items":"int"}"#, r#"{"type":"map","values":"null"}"#);
    let too_long = "`v` has a length of 2000000000 bytes, more than is left of the record";
    let too_many = "`v` has a count of 2000000000 items, more than is left of the record";
    let cases = [
        (TEXT, long(2_000_000_000), too_long),
        (r#""bytes""#, long(2_000_000_000), too_long),
        (r#""bytes""#, long(-1), "`v` has the negative length -1"),
        (array, long(2_000_000_000), too_many),
        (map, long(2_000_000_000), too_many),
        (array, [long(-1), long(2_000_000_000)].concat(), too_long),
        (
            array,
            [long(i64::MIN), long(0)].concat(),
            "`v` has a count of 9223372036854775807 items, more than is left of the record",
        ),
        (
            r#"{"type":"array","items":"null"}"#,
            long(i64::MAX),
            "`v` would decode to far more than the size of the record",
        ),
        (r#"{"type":"fixed","name":"F","size":2000000000}"#, vec![1], "`v` is cut short"),
        (LONG, vec![0x80], "`v` is cut short"),
        (LONG, vec![0xff; 11], "`v` has an integer of more than 64 bits"),
        (LONG, vec![0, 0, 0], "2 bytes are left over"),
        (TEXT, vec![2, 0xff], "`v` has a string that is not UTF-8"),
        (r#""boolean""#, vec![2], "`v` has a boolean that is neither 0 nor 1"),
        (r#"["null","int"]"#, long(2), "`v` takes branch 2, which its union does not have"),
        (r#"["int"]"#, long(1), "`v` takes branch 1, which its union does not have"),
        (
            r#"{"type":"enum","name":"E","symbols":["A"]}"#,
            long(-1),
            "`v` takes symbol -1, which its enum does not have",
        ),
    ];
    for (ty, body, expected) in cases {
        let (why, largest) = refused(ty, &body);
        assert_eq!(why, expected);
        assert!(largest < 4096, "{why}: {largest}");
    }
}

#[test]
fn endless_nesting_and_names_that_multiply_are_bounded() {
    let list = record("Node", &[("next", r#"["null","Node"]"#)]);
    assert_eq!(refused(&list, &[2; 100_000]).0, "`v` has more than 100 levels of nesting");
    assert_eq!(
        refused(&record("Loop", &[("again", r#""Loop""#)]), &[]).0,
        "`v` has more than 100 levels of nesting"
    );

    // 4^30 nulls, in no bytes at all.
    let bomb = (1..=30).fold(record("L0", &[("a", r#""null""#)]), |inner, level| {
        let name = format!(r#""L{}""#, level - 1);
        record(&format!("L{level}"), &[("a", &inner), ("b", &name), ("c", &name), ("d", &name)])
    });
    let (why, largest) = refused(&bomb, &[]);
    assert_eq!(why, "`v` would decode to far more than the size of the record");
    assert!(largest < 4 << 20, "{largest}");

    let mut sink = Sink::new("");
    let skipped =
        record("Envelope", &[("after", &record("Value", &[])), ("op", TEXT), ("transaction", &bomb)]);
    let value = sink.raw(&skipped, &[2, b'c']);
    assert!(sink.refusal("", &value).contains("`transaction` would decode to far more"));
}

#[test]
fn every_truncation_of_a_real_record_is_refused_and_leaves_the_batch_as_it_was() {
    let event =
        avro_events("mariadb-shop").into_iter().find(|event| event.topic.ends_with(".types")).unwrap();
    let (key, value) = (event.key.as_deref().unwrap(), event.payload.as_deref().unwrap());
    let mut twins = Twins::new(options(""), &registry_of("mariadb-shop"));
    let mut push = |key, value| {
        twins.push_record(&Event { key: Some(key), payload: Some(value), ..Event::default() }.record(0))
    };
    assert_eq!(push(key, value), Ok(1));
    let cut_values = (1..value.len()).map(|len| (key, &value[..len], "the value "));
    for (key, value, part) in cut_values.chain((5..key.len()).map(|len| (&key[..len], value, "the key "))) {
        let Err(DecodeError::BadRecord(why)) = push(key, value) else {
            panic!("{} bytes passed", value.len())
        };
        assert!(
            why.starts_with(part) && (why.contains("cut short") || why.contains("more than is left")),
            "{why}"
        );
    }
    assert_eq!(push(key, value), Ok(1));
    let rows = twins.finish().rows;
    assert_eq!((rows.num_rows(), rows.slice(0, 1)), (2, rows.slice(1, 1)));
}

#[test]
fn an_unknown_id_is_a_bad_record_and_a_schema_that_cannot_be_read_stops_the_table() {
    let mut sink = Sink::new("");
    let unknown = frame(sink.register(Registered::Unknown), b"x");
    let reason = "has schema id 1, which the schema registry does not know; check that the producer uses the same registry";
    assert_eq!(sink.refusal("", &unknown), format!("the value {reason}"));
    assert_eq!(sink.refusal(&unknown, created(ID).as_bytes()), format!("the key {reason}"));
    assert!(sink.refusal("", frame(0, b"x")).contains("no schema registry gives out"));
    let text = sink.raw(TEXT, &[0]);
    assert_eq!(sink.refusal("", &text), "the value of schema 2 is no Avro record, so it names no columns");

    let cases = [
        (frame(sink.register(Registered::new("XML", "")), b"x"), "which is XML"),
        (sink.raw("{", b""), "it is not JSON"),
        (sink.raw(&record("R", &[("v", r#""Nowhere""#)]), b""), "in `v`, the type `Nowhere` is not defined"),
        (sink.raw(&record("R", &[("v", LONG), ("v", TEXT)]), b""), "has the field `v` twice"),
        (sink.raw(r#"["null","null"]"#, b""), "a union has one type twice"),
    ];
    for (value, expected) in cases {
        let why = sink.stop("", &value);
        assert!(why.contains(expected), "{why}");
    }
}

/// Whatever is accepted here, `apache-avro` reads too, to the same last byte.
#[test]
fn mutated_records_never_panic_and_are_judged_as_another_reader_judges_them() {
    let mut random = fastrand::Rng::with_seed(4);
    let (mut accepted, mut refused) = (0, 0);
    for set in ["pg-toast", "mariadb-shop"] {
        let schemas = schema_texts(set);
        let values: Vec<_> = avro_events(set).into_iter().filter_map(|event| event.payload).collect();
        for _ in 0..100 {
            let value = random.choice(&values).unwrap();
            let schema = &schemas[&u32::from_be_bytes(value[1..5].try_into().unwrap())];
            let mut body = value[5..].to_vec();
            let at = random.usize(..body.len());
            match random.u8(..4) {
                0 => drop(body.remove(at)),
                1 => body.insert(at, random.u8(..)),
                _ => body[at] ^= 1 << random.u8(..8),
            }
            // As plain events every field is decoded, those of `source` too.
            let data = [schema.as_bytes(), b"\n", &body].concat();
            let _ = fuzzing::avro(&data, options("before_image = true"));
            let mut rest = &body[..];
            match fuzzing::avro(&data, options(PLAIN)) {
                Ok(0) => {}
                Ok(_) => {
                    let parsed = apache_avro::Schema::parse_str(schema).unwrap();
                    GenericDatumReader::builder(&parsed).build().unwrap().read_value(&mut rest).unwrap();
                    assert!(rest.is_empty());
                    accepted += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(accepted > 40 && refused > 40, "{accepted} {refused}");
}

#[test]
fn integers_of_every_width_are_read_exactly() {
    let schema = record("Event", &[("v", LONG), ("padding", r#"{"type":"fixed","name":"F","size":8}"#)]);
    let numbers = || (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), -(1i64 << bit) - 1]);
    let mut sink = Sink::new(&format!("{PLAIN}\nexclude = [\"padding\"]"));
    let head = sink.raw(&schema, b"");
    numbers()
        .for_each(|number| assert_eq!(sink.push("", [&head[..], &long(number), &[0xff; 8]].concat()), 1));
    assert_eq!(sink.lines(), numbers().map(|number| format!("C V={number}")).collect::<Vec<_>>());
}

#[test]
fn a_byte_that_is_not_utf8_is_found_at_every_place_of_a_string_and_nowhere_after_it() {
    let mut sink = Sink::new(PLAIN);
    let head = sink.raw(&record("Event", &[("v", TEXT), ("padding", r#""bytes""#)]), b"");
    for (len, padding) in [0, 1, 63, 64, 65, 128, 130].into_iter().flat_map(|len| [(len, 0), (len, 70)]) {
        let start = [&head[..], &long(len as i64)].concat();
        let value = [&start[..], &vec![b'a'; len], &long(padding as i64), &vec![0xff; padding]].concat();
        assert_eq!(sink.push("", &value), 1);
        for at in start.len()..start.len() + len {
            let mut value = value.clone();
            value[at] = 0x80;
            assert!(sink.refusal("", &value).contains("not UTF-8"));
        }
    }
}
