//! Each place where a record can have its schema id.

use std::io::Write;

use flate2::{Compression, write::ZlibEncoder};
use snowsink_decode::{DecodeError, Headers, Record, Registered, SchemaId, fuzzing};
use uuid::Uuid;

use crate::avro_support::{LONG, frame, record};
use crate::support::{ID, Sink, created, mutated};

const UUID: [u8; 16] = *b"0123456789abcdef";
const PROTO: &str =
    r#"syntax = "proto3"; package t; message Key { int64 id = 1; } message Value { int64 id = 1; }"#;

struct Pairs<'a>(&'a [(&'a str, &'a [u8])]);

impl Headers for Pairs<'_> {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }
}

fn push(sink: &mut Sink, key: &[u8], value: &[u8], headers: &[(&str, &[u8])]) -> Result<usize, DecodeError> {
    sink.twins.push_record(&Record {
        offset: 0,
        timestamp_ms: None,
        key: Some(key),
        value: Some(value),
        headers: &Pairs(headers),
    })
}

fn avro() -> Registered {
    Registered::new("AVRO", &record("t.Value", &[("id", LONG)]))
}

fn glue(body: &[u8], compresses: bool) -> Vec<u8> {
    if !compresses {
        return [&[3, 0][..], &UUID, body].concat();
    }
    let mut encoder = ZlibEncoder::new([&[3, 5][..], &UUID].concat(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_id_in_a_header_is_found_after_records_without_one() {
    let (guid, long) = ([&[1][..], &UUID].concat(), 9u64.to_be_bytes());
    for (id, names, header) in [
        (SchemaId::Guid(Uuid::from_bytes(UUID)), ["__key_schema_id", "__value_schema_id"], &guid[..]),
        (SchemaId::Number(9), ["__key_schema_id", "__value_schema_id"], &[0, 0, 0, 0, 9]),
        (SchemaId::Global(9), ["apicurio.key.globalId", "apicurio.value.globalId"], &long),
        (SchemaId::Content(9), ["apicurio.key.contentId", "apicurio.value.contentId"], &long),
    ] {
        let (mut sink, headers) = (Sink::new(""), names.map(|name| (name, header)));
        assert_eq!(push(&mut sink, &[2], &[2], &headers), Err(DecodeError::NeedSchema(id)));
        sink.schemas.insert(id, avro());
        // These begin as a frame and as JSON do.
        for body in [[0], *b"{"] {
            sink.push(ID, created(ID));
            assert_eq!(push(&mut sink, &body, &body, &headers), Ok(1));
        }
        assert_eq!(sink.lines(), ["C ID=1", "U ID=0", "C ID=1", "U ID=-62"]);
        let broken = push(&mut sink, &[2], &[2], &[(names[1], b"x")]);
        assert!(matches!(broken, Err(DecodeError::BadRecord(why)) if why.contains("holds no schema id")));
    }
}

#[test]
fn a_header_also_says_which_protobuf_message_it_is() {
    let (mut sink, id) = (Sink::new(""), 9u64.to_be_bytes());
    [SchemaId::Number(9), SchemaId::Global(9)]
        .into_iter()
        .for_each(|id| sink.schemas.insert(id, Registered::new("PROTOBUF", PROTO)));
    let confluent: [(_, &[u8]); 2] =
        [("__key_schema_id", &[0, 0, 0, 0, 9, 0]), ("__value_schema_id", &[0, 0, 0, 0, 9, 2, 2])];
    let apicurio: [(_, &[u8]); 4] = [
        ("apicurio.key.globalId", &id),
        ("apicurio.value.globalId", &id),
        ("apicurio.protobuf.type.key", b"Key"),
        ("apicurio.protobuf.type", b"Value"),
    ];
    push(&mut sink, b"", b"", &confluent).unwrap();
    push(&mut sink, b"\x08\x01", b"\x08\x01", &apicurio).unwrap();
    push(&mut sink, b"\x05\n\x03Key\x08\x02", b"\x07\n\x05Value\x08\x02", &apicurio).unwrap();
    assert_eq!(sink.lines(), ["U ID=0", "U ID=1", "U ID=2"], "an empty key is the key 0");
}

#[test]
fn long_ids_in_front_are_read_but_not_in_the_binary_key_of_another_value() {
    let mut sink = Sink::new("");
    [SchemaId::Global(9), SchemaId::Glue(Uuid::from_bytes(UUID))]
        .into_iter()
        .for_each(|id| sink.schemas.insert(id, avro()));
    let records = [frame(0, &[0, 0, 0, 9, 2]), glue(&[4], false), glue(&[6], true)];
    records.iter().for_each(|bytes| assert_eq!(sink.push(bytes, bytes), 1));
    sink.push(&records[1], "");
    assert_eq!(sink.lines(), ["U ID=1", "U ID=2", "U ID=3", "D ID=2"]);
    assert!(sink.refusal("", &records[2][..22]).contains("broken zlib body"));

    let mut sink = Sink::new("key = ['id']");
    records.iter().for_each(|key| assert_eq!(sink.push(key, created(ID)), 1));
}

#[test]
fn mutated_frames_and_headers_never_panic() {
    let (mut random, mut taken) = (fastrand::Rng::with_seed(17), 0);
    for value in [
        frame(1, b"\0\x08\x01"),
        frame(0, &[0, 0, 0, 1, 2]),
        glue(b"\0\x08\x01", true),
        glue(&[2], false),
        [&b"\x02\t__value_schema_id\t\x01"[..], &UUID].concat(),
        b"\x02\tapicurio.value.globalId\t\0\0\0\0\0\0\0\x01".to_vec(),
    ] {
        let line = [b"\t", &value[..]].concat();
        taken +=
            fuzzing::frames(&(0..400).map(|_| mutated(&line, &mut random)).collect::<Vec<_>>().join(&b'\n'));
    }
    assert!(taken > 50, "{taken}");
}
