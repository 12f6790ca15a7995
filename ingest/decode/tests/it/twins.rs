//! The fast paths against their plain twins, on real records with bytes changed at random.

use fastrand::Rng;
use snowsink_decode::fuzzing::{self, Twins};
use snowsink_decode::{Registered, Schemas};

use crate::avro_support::{avro_events, registry_of};
use crate::support::*;

const PIECES: [&str; 32] = [
    "\"",
    "\\",
    "\\\"",
    "\\\\",
    "\\n",
    "\\u00e9",
    "\\ud83e",
    "\\udd80",
    "\\ud83e\\udd80",
    "é",
    "\n",
    " ",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "0",
    "-",
    ".",
    "e",
    "1e400",
    "null",
    "true",
    "{}",
    "\"a\":1,",
    "\"op\":\"d\",",
    "\"after\":null,",
    "\"id\":2.5,",
    "\"__op\":\"c\",",
    "twelve bytes",
];

fn mutate(rng: &mut Rng, text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let payload = if rng.u8(..10) == 0 { 0 } else { text.rfind("\"payload\":").unwrap_or(0) };
    for _ in 0..rng.usize(..3) {
        let mut at = rng.usize(payload.min(bytes.len())..=bytes.len());
        // Changes between tokens are the likeliest to leave valid JSON.
        if rng.bool() {
            at += bytes[at..].iter().position(|byte| b"{,:".contains(byte)).map_or(0, |found| found + 1);
        }
        let end = (at + [0, 0, 1, rng.usize(..20)][rng.usize(..4)]).min(bytes.len());
        match rng.u8(..8) {
            0 => drop(bytes.splice(at..end, [rng.u8(..)])),
            1 => drop(bytes.drain(at..end)),
            _ => drop(bytes.splice(at..end, PIECES[rng.usize(..PIECES.len())].bytes())),
        }
    }
    bytes
}

#[test]
fn the_fast_decoder_agrees_with_the_plain_one_on_damaged_records() {
    let (mut landed, mut refused, mut unpredicted) = (0, 0, 0);
    for set in ["pg-types", "pg-shop-schemaless", "pg-unwrapped", "pg-unwrapped-schemaless"] {
        let events = events(set);
        for seed in 0..25 {
            let rng = &mut Rng::with_seed(seed);
            let topic = &events[rng.usize(..events.len())].topic;
            let events: Vec<_> = events.iter().filter(|event| event.topic == *topic).collect();
            let mut twins = Twins::new(
                options(["", "before_image = true", "records = 'plain'"][seed as usize % 3]),
                &Schemas::default(),
            );
            for _ in 0..60 {
                let event = events[rng.usize(..events.len())];
                let key = event
                    .key
                    .as_deref()
                    .map(|key| if rng.u8(..8) == 0 { mutate(rng, key) } else { key.into() });
                let value = event.payload.as_deref().map(|value| mutate(rng, value));
                match twins.push(key.as_deref(), value.as_deref()) {
                    Ok(rows) => landed += rows,
                    Err(_) => refused += 1,
                }
                if rng.u8(..20) == 0 {
                    twins.finish();
                }
            }
            twins.finish();
            unpredicted += twins.unpredicted();
        }
    }
    assert!(landed > 1500 && refused > 1500 && unpredicted < 4500, "{landed} {refused} {unpredicted}");
}

#[test]
fn the_fast_decoder_agrees_with_the_plain_one_on_damaged_avro() {
    let (rng, mut landed, mut refused) = (&mut Rng::with_seed(1), 0, 0);
    for set in ["pg-shop", "pg-toast", "mariadb-shop"] {
        let (events, mut twins) = (avro_events(set), Twins::new(options(""), &registry_of(set)));
        for _ in 0..300 {
            // The tail pattern is learned from the whole record, and then meets it with one bit changed.
            let event = &events[rng.usize(..events.len())];
            let Some(mut value) = event.payload.clone().filter(|value| value.len() > 5) else { continue };
            twins.push(event.key.as_deref(), Some(&value)).unwrap();
            let at = rng.usize(5..value.len());
            value[at] ^= 1 << rng.u8(..8);
            match twins.push(event.key.as_deref(), Some(&value)) {
                Ok(rows) => landed += rows,
                Err(_) => refused += 1,
            }
            twins.finish();
        }
    }
    assert!(landed > 300 && refused > 50, "{landed} {refused}");
}

#[test]
fn fast_paths_hash_and_store_as_the_general_path_does() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (rng, mut twins) = (&mut Rng::with_seed(1), Twins::new(options(""), &Schemas::default()));
    let scales = [1, 2, 5, 8].map(|scale| decimal(20, scale));
    let zoned = logical("string", "time.ZonedTimestamp");
    let [a, b, c, d] = scales.each_ref().map(String::as_str);
    let fields = [("id", r#""type":"int64""#), ("a", a), ("b", b), ("c", c), ("d", d), ("at", &zoned)];
    for id in 0..3000 {
        let mut number = || {
            let unscaled = (rng.i64(..) >> rng.u32(16..64)) / 100 * [1, 10, 100][rng.usize(..3)];
            let spare = (unscaled ^ unscaled >> 63).leading_zeros() as usize - 1;
            BASE64_STANDARD.encode(&unscaled.to_be_bytes()[spare / 8..])
        };
        let [a, b, c, d] = [(); 4].map(|()| number());
        let [month, day, hour, minute, second] = [14, 33, 25, 61, 61].map(|end| rng.u8(..end));
        let (year, micros) = ([0, 1, 1900, 2000, 2024, 9999][rng.usize(..6)], rng.u32(..1_000_000));
        let mut at = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micros:06}Z");
        if rng.u8(..8) == 0 {
            let place = rng.usize(..at.len());
            at.replace_range(place..=place, [":", "/", "-", "0", "Z", " "][rng.usize(..6)]);
        }
        let row = format!(r#"{{"id":{id},"a":"{a}","b":"{b}","c":"{c}","d":"{d}","at":"{at}"}}"#);
        let value = with_schema(&fields, &created(&row));
        assert_eq!(twins.push(None, Some(value.as_bytes())), Ok(1));
        if id % 200 == 199 {
            twins.finish();
        }
    }
}

#[test]
fn the_scanner_agrees_with_serde_json() {
    let rng = &mut Rng::with_seed(1);
    let document = r#"{"a": [1, -2.5e3, true, null], "b": {"a": "x\"y", "c": {}}, "a long key of over 32 bytes in all": ""}"#;
    for _ in 0..4000 {
        let among = [10, PIECES.len()][rng.usize(..2)];
        let piece = |_| if rng.bool() { PIECES[rng.usize(2..among)] } else { &"padding"[rng.usize(..7)..] };
        let text: String = (0..30).map(piece).collect();
        fuzzing::scanner(&text.as_bytes()[..rng.usize(..=text.len())]);
        fuzzing::scanner(&mutate(rng, document));
        for alphabet in [b"01234567890123456789-/:".as_slice(), b"AAQgw/+z9==-"] {
            let len = [4, 8, rng.usize(..21)][rng.usize(..3)];
            fuzzing::scanner(&(0..len).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<Vec<_>>());
        }
    }
    fuzzing::scanner(&(0..=255).collect::<Vec<u8>>());
    fuzzing::records(b"{\"id\":1}\t{\"op\":\"c\",\"after\":{\"id\":1}}\n\xff\n{\"id\":1}\t", options(""));
}

#[test]
fn a_registry_s_json_schema_is_read_alike_apart_from_its_record_and_joined_to_it() {
    let row = r#"{"type":"object","connect.index":0,"properties":{
        "id":{"type":"integer","connect.index":0,"connect.type":"int64"},
        "day":{"type":"integer","title":"io.debezium.time.Date","connect.index":1,"connect.type":"int32"}}}"#;
    let envelope = format!(
        r#"{{"type":"object","properties":{{"before":{row},"after":{row},"op":{{"type":"string","connect.index":2}}}}}}"#
    );
    let schemas = Schemas::default();
    for (id, schema) in [(1, row), (2, &envelope), (3, &envelope)] {
        schemas.insert(id, Registered::new("JSON", schema));
    }
    let framed = |id: u8, json: &[u8]| [&[0, 0, 0, 0, id], json].concat();
    let key = r#"{"id":1,"day":2}"#;
    let value = format!(
        r#"{{"before":null,"after":{key},"op":"c","source":{{"lsn":26373760}},"ts_ms":1798172856860}}"#
    );
    let (rng, mut twins, mut landed) = (&mut Rng::with_seed(1), Twins::new(options(""), &schemas), 0);
    for id in [2, 3].repeat(50) {
        assert_eq!(twins.push(Some(&framed(1, key.as_bytes())), Some(&framed(id, value.as_bytes()))), Ok(1));
    }
    assert_eq!(twins.unpredicted(), 1);
    assert!(twins.push(None, Some(&framed(2, format!("{value}}}").as_bytes()))).is_err());
    for _ in 0..2000 {
        let (key, value) = (framed(1, &mutate(rng, key)), mutate(rng, &value));
        let value = if rng.u8(..8) == 0 { value } else { framed(rng.u8(1..=3), &value) };
        landed += twins.push(Some(&key), Some(&value)).unwrap_or(0);
    }
    twins.finish();
    assert!(landed > 200, "{landed}");
}
