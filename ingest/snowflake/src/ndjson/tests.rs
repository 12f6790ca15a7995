use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{Field, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use jiff::civil::DateTime;
use jiff::{SignedDuration, ToSpan};
use serde_json::json;
use serde_json::value::RawValue;
use zstd::zstd_safe;

use super::*;

const NOW: i64 = 1_700_000_000_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

fn batch(offsets: Vec<i64>, columns: Vec<(String, ArrayRef)>) -> RecordBatch {
    let offsets = (meta::OFFSET.to_owned(), Arc::new(Int64Array::from(offsets)) as ArrayRef);
    let field = |name: &str, array: &ArrayRef| {
        let extension =
            name.starts_with("JSON").then(|| ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()));
        Field::new(name, array.data_type().clone(), true).with_metadata(HashMap::from_iter(extension))
    };
    let (fields, arrays): (Vec<_>, Vec<_>) =
        columns.into_iter().chain([offsets]).map(|(name, array)| (field(&name, &array), array)).unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()
}

fn single(array: impl Array + 'static) -> RecordBatch {
    batch((0..array.len() as i64).collect(), vec![("V".into(), Arc::new(array))])
}

fn unpacked(bodies: &[Body]) -> Vec<u8> {
    let unpack = |body: &Body| {
        assert_eq!(zstd_safe::find_frame_compressed_size(&body.bytes), Ok(body.bytes.len()), "one frame");
        let text = zstd::decode_all(&body.bytes[..]).unwrap();
        assert_eq!(text.len(), body.uncompressed_len);
        text
    };
    bodies.iter().map(unpack).collect::<Vec<_>>().concat()
}

/// Whether the JSON text, read by other libraries, gives back the value that was drawn.
type Check = Box<dyn Fn(&str) -> bool>;

fn string(json: &str) -> String {
    serde_json::from_str(json).unwrap()
}

/// Every length of number is as likely as any other.
fn any_size(rng: &mut Rng) -> i128 {
    let near_power = 10_i128.pow(rng.u32(..38)) + rng.i128(-1..=1);
    [rng.i128(..) >> rng.u32(..128), near_power, -near_power][rng.usize(..3)]
}

fn any_text(rng: &mut Rng) -> String {
    let alphabet: Vec<char> =
        if rng.u8(..4) == 0 { "a\"\\\n\r\t\0\u{1f}\u{7f}é😀" } else { "ab é" }.chars().collect();
    let longest = [3, 40, 300][rng.usize(..3)];
    (0..rng.usize(..longest)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn is_timestamp(json: &str, nanos: i128, zoned: bool) -> bool {
    let (text, expected) = (string(json), EPOCH + SignedDuration::from_nanos_i128(nanos));
    text.ends_with('Z') == zoned && text.trim_end_matches('Z').parse::<DateTime>().unwrap() == expected
}

fn any_column(
    rng: &mut Rng,
    rows: usize,
    format: BinaryFormat,
) -> (&'static str, ArrayRef, Vec<Option<Check>>) {
    let (null_share, constant, seed) = ([0.0, 0.0, 0.3, 1.0][rng.usize(..4)], rng.u8(..4) == 0, rng.u64(..));
    let (kind, scale, zone) =
        (rng.u8(..12), [0, 2, rng.i8(0..=37)][rng.usize(..3)], rng.bool().then_some("UTC"));
    let mut checks = Vec::new();
    macro_rules! draw {
        ($array:ty, |$rng:ident| $value:expr, |$json:ident, $drawn:ident| $check:expr) => {
            <$array>::from_iter((0..rows).map(|_| {
                let $rng = &mut Rng::with_seed(if constant { seed } else { rng.u64(..) });
                let value = (rng.f64() >= null_share).then(|| $value);
                checks.push(value.clone().map(|$drawn| -> Check { Box::new(move |$json| $check) }));
                value
            }))
        };
    }
    let zoned = zone.is_some();
    let array: ArrayRef = match kind {
        0 => Arc::new(draw!(Int64Array, |r| any_size(r) as i64, |json, v| json == v.to_string())),
        1 => {
            let array = draw!(Decimal128Array, |r| any_size(r), |json, v| {
                json.split_once('.').map_or(0, |(_, fraction)| fraction.len()) == scale as usize
                    && json.replace('.', "").parse() == Ok(v)
            });
            Arc::new(array.with_precision_and_scale(38, scale).unwrap())
        }
        2 => Arc::new(draw!(
            Float64Array,
            |r| [f64::from_bits(r.u64(..)), r.f64(), -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY]
                [r.usize(..6)],
            |json, v| {
                let read: f64 = json.trim_matches('"').parse().unwrap();
                read.to_bits() == v.to_bits() || (read.is_nan() && v.is_nan())
            }
        )),
        3 => Arc::new(draw!(BooleanArray, |r| r.bool(), |json, v| json == v.to_string())),
        4 => Arc::new(draw!(StringArray, |r| any_text(r), |json, v| string(json) == v)),
        5 => Arc::new(draw!(StringArray, |r| json!([any_text(r)]).to_string(), |json, v| json == v)),
        6 => Arc::new(draw!(BinaryArray, |r| any_text(r).into_bytes(), |json, v| match format {
            BinaryFormat::Hex => hex::decode(string(json)).unwrap() == v,
            BinaryFormat::Base64 => BASE64_STANDARD.decode(string(json)).unwrap() == v,
            BinaryFormat::Utf8 => string(json).into_bytes() == v,
        })),
        7 => Arc::new(draw!(Date32Array, |r| r.i32(-719_528..=2_932_896), |json, v| {
            string(json) == (EPOCH.date() + v.days()).to_string()
        })),
        8 => Arc::new(draw!(
            Time64NanosecondArray,
            |r| r.i64(0..86_400) * 1_000_000_000 + [0, 1000, r.i64(0..1_000_000_000)][r.usize(..3)],
            |json, v| string(json).parse().ok() == Some((EPOCH + v.nanoseconds()).time())
        )),
        9 => Arc::new(
            draw!(
                TimestampMillisecondArray,
                |r| r.i64(-62_167_219_200_000..253_402_300_800_000),
                |json, v| { is_timestamp(json, i128::from(v) * 1_000_000, zoned) }
            )
            .with_timezone_opt(zone),
        ),
        10 => Arc::new(
            draw!(TimestampMicrosecondArray, |r| any_size(r) as i64 / 200, |json, v| {
                is_timestamp(json, i128::from(v) * 1000, zoned)
            })
            .with_timezone_opt(zone),
        ),
        _ => Arc::new(
            draw!(TimestampNanosecondArray, |r| any_size(r) as i64, |json, v| {
                is_timestamp(json, v.into(), zoned)
            })
            .with_timezone_opt(zone),
        ),
    };
    (if kind == 5 { "JSON" } else { "C" }, array, checks)
}

#[test]
fn every_value_reads_back_as_it_was() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let format = [BinaryFormat::Hex, BinaryFormat::Base64, BinaryFormat::Utf8][rng.usize(..3)];
        let rows = if seed % 50 == 0 { 1500 } else { rng.usize(1..40) };
        let (mut columns, mut checks) = (Vec::new(), Vec::new());
        for index in 0..rng.usize(..12) {
            let (prefix, array, column_checks) = any_column(rng, rows, format);
            let name = format!("{prefix}{index}{}", any_text(rng));
            columns.push((name.clone(), array));
            checks.push((name, column_checks));
        }
        let skipped = rng.usize(..rows.min(9));
        let batch =
            batch((0..rows as i64).map(|row| row / 2).collect(), columns).slice(skipped, rows - skipped);

        let mut encoder = Encoder::new(format);
        let text = unpacked(&encoder.encode(&batch, NOW).unwrap());
        assert_eq!(text, encoder.ndjson(&batch, NOW).unwrap(), "seed {seed}");
        let lines: Vec<&str> = str::from_utf8(&text).unwrap().split_inclusive('\n').collect();
        assert_eq!(lines.len(), rows - skipped, "seed {seed}");
        for (row, line) in (skipped..).zip(lines) {
            let mut read: HashMap<String, &RawValue> = serde_json::from_str(line).unwrap();
            assert_eq!(read.remove(meta::OFFSET).unwrap().get(), (row / 2).to_string());
            assert_eq!(read.remove(meta::SNOWFLAKE_TS_MS).unwrap().get(), NOW.to_string());
            for (name, checks) in &checks {
                let agrees = match (&checks[row], read.remove(name)) {
                    (Some(check), Some(json)) => check(json.get()),
                    (check, json) => check.is_none() && json.is_none(),
                };
                assert!(agrees, "seed {seed}, column {name:?} of {line}");
            }
            assert!(read.is_empty() && line.ends_with("}\n"), "seed {seed}: {line}");
        }
    }
}

#[test]
fn only_values_are_counted_as_billed() {
    let batch = single(StringArray::from(vec![Some("abc"), None]));
    let bodies = Encoder::new(BinaryFormat::Hex).encode(&batch, 77).unwrap();
    let expected = "{\"V\":\"abc\",\"__OFFSET\":0,\"__SNOWFLAKE_TS_MS\":77}\n{\"__OFFSET\":1,\"__SNOWFLAKE_TS_MS\":77}\n";
    assert_eq!(unpacked(&bodies), expected.as_bytes());
    assert_eq!(bodies[0].value_bytes, "abc077177".len());
}

#[test]
fn bodies_are_cut_between_records_and_an_oversized_record_stands_alone() {
    let noise = |length: usize| {
        let mut bytes = vec![0; length];
        Rng::with_seed(length as u64).fill(&mut bytes);
        bytes
    };
    // Two rows a record. Record 60 is over the limit, and so are the 60 before it together.
    let values = (0..130).map(|row| noise(if row / 2 == 60 { 2_200_000 } else { 40_000 } + row));
    let values: ArrayRef = Arc::new(BinaryArray::from_iter_values(values));
    let batch = batch((0..130).map(|row| row / 2).collect(), vec![("V".into(), values)]);

    let mut encoder = Encoder::new(BinaryFormat::Base64);
    let bodies = encoder.encode(&batch, NOW).unwrap();
    assert!(unpacked(&bodies) == encoder.ndjson(&batch, NOW).unwrap());
    assert_eq!(bodies.len(), 4);
    assert!(bodies[0].bytes.len() > MAX_BODY_BYTES - 2 * MAX_BLOCK_BYTES);
    let mut next_offset = 0;
    for body in &bodies {
        assert_eq!(body.first_offset, next_offset);
        next_offset = body.last_offset + 1;
        assert_eq!(body.rows as i64, 2 * (next_offset - body.first_offset));
        assert_eq!(body.bytes.len() > MAX_BODY_BYTES, (body.first_offset, body.last_offset) == (60, 60));
    }
    assert_eq!(next_offset, 65);
}

#[test]
fn rows_that_compress_well_are_cut_by_their_plain_size() {
    let values: ArrayRef = Arc::new(StringArray::from(vec!["1".repeat(1_000_000); 17]));
    let batch = batch((0..17).collect(), vec![("JSON".into(), values)]);
    let bodies = Encoder::new(BinaryFormat::Hex).encode(&batch, NOW).unwrap();
    assert_eq!(bodies.iter().map(|body| body.rows).collect::<Vec<_>>(), [15, 2]);
}

#[test]
fn a_value_that_snowflake_would_drop_is_an_error_and_leaves_the_encoder_usable() {
    let mut encoder = Encoder::new(BinaryFormat::Utf8);
    let column = || "V".to_owned();
    for out_of_range in [
        single(Date32Array::from_iter_values((0..5000).chain([2_932_897]))),
        single(Time64NanosecondArray::from(vec![-1])),
        single(Time64NanosecondArray::from(vec![86_400_000_000_000])),
        single(TimestampMillisecondArray::from(vec![i64::MIN])),
    ] {
        assert_eq!(
            encoder.encode(&out_of_range, NOW).unwrap_err(),
            EncodeError::OutOfRange { column: column() }
        );
    }
    let not_text = single(BinaryArray::from_iter_values([[0xff]]));
    assert_eq!(encoder.encode(&not_text, NOW).unwrap_err(), EncodeError::NotUtf8 { column: column() });
    assert!(matches!(
        encoder.encode(&single(UInt8Array::from(vec![1])), NOW),
        Err(EncodeError::UnsupportedType { .. })
    ));

    let good = single(Date32Array::from(vec![0]));
    assert_eq!(unpacked(&encoder.encode(&good, NOW).unwrap()), encoder.ndjson(&good, NOW).unwrap());
    assert!(encoder.encode(&good.slice(0, 0), NOW).unwrap().is_empty());
}

fn is_by_rows(body: &Body) -> bool {
    body.bytes[..body.bytes.len() - 4].ends_with(&[1, 0, 0])
}

/// Rows of about 150 bytes, which the row compressor suits.
fn orders(rows: usize, note: impl Fn(usize) -> String) -> RecordBatch {
    let rng = &mut Rng::with_seed(1);
    let amounts: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.i64(..1 << 40))));
    let notes: ArrayRef = Arc::new(StringArray::from_iter_values((0..rows).map(note)));
    batch((0..rows as i64).collect(), vec![("AMOUNT".into(), amounts), ("NOTE".into(), notes)])
}

fn short_note(row: usize) -> String {
    format!("Leave parcel {} with the reception, or else behind the gate", row * row % 1009)
}

#[test]
fn a_body_may_hold_more_text_than_the_window() {
    let (batch, mut encoder) = (orders(40_000, short_note), Encoder::new(BinaryFormat::Hex));
    let bodies = encoder.encode(&batch, NOW).unwrap();
    assert!(bodies.len() == 1 && is_by_rows(&bodies[0]) && bodies[0].uncompressed_len > MAX_TEXT_BYTES);
    let text = encoder.ndjson(&batch, NOW).unwrap();
    assert!(unpacked(&bodies) == text);
    assert!(bodies[0].bytes.len() <= zstd::bulk::compress(text, ZSTD_LEVEL).unwrap().len() * 21 / 20);
}

#[test]
fn a_record_larger_than_a_block_hands_the_rest_of_its_batch_to_libzstd() {
    let batch = orders(4000, |row| short_note(row).repeat(if row == 3000 { 3000 } else { 1 }));
    let mut encoder = Encoder::new(BinaryFormat::Hex);
    let bodies = encoder.encode(&batch, NOW).unwrap();
    assert_eq!(
        Vec::from_iter(bodies.iter().map(|body| (body.rows, is_by_rows(body)))),
        [(3000, true), (1000, false)]
    );
    assert!(unpacked(&bodies) == encoder.ndjson(&batch, NOW).unwrap());
}

#[test]
fn text_without_gaps_is_left_to_libzstd() {
    let word = |seed| {
        let mut rng = Rng::with_seed(seed);
        String::from_iter([(); 13].map(|()| rng.lowercase()))
    };
    let note = |row: usize| {
        let mut rng = Rng::with_seed(row as u64);
        (0..30).map(|_| word(rng.u64(..200))).collect()
    };
    let bodies = Encoder::new(BinaryFormat::Hex).encode(&orders(1000, note), NOW).unwrap();
    assert!(!is_by_rows(&bodies[0]));
}

#[test]
fn each_part_has_its_own_rows_in_its_own_bodies() {
    let (batch, mut encoder) = (orders(3000, short_note), Encoder::new(BinaryFormat::Hex));
    let parts = [(0..3000).filter(|row| row % 3 != 0).collect(), vec![], vec![3, 2997]];
    let bodies = encoder.encode_parts(&batch, &parts, NOW).unwrap();
    let lines: Vec<_> = encoder.ndjson(&batch, NOW).unwrap().split_inclusive(|byte| *byte == b'\n').collect();
    for (rows, bodies) in parts.iter().zip(&bodies) {
        assert!(unpacked(bodies) == Vec::from_iter(rows.iter().map(|row| lines[*row as usize])).concat());
    }
    assert!(bodies[1].is_empty());
    assert_eq!((bodies[2][0].first_offset, bodies[2][0].last_offset), (3, 2997));
}
