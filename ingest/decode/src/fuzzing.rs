//! Entry points for fuzzers, property tests and benchmarks. They panic if a fast path differs from its twin.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};
use arrow_schema::DataType;
use base64::prelude::{BASE64_STANDARD as STANDARD, Engine};
use snowsink_model::meta;

use crate::batch::hash::{self, RowHash};
use crate::decoder::Decoder;
use crate::error::DecodeError;
use crate::format::avro::wire::{Cursor, plain_long};
use crate::format::schemas::{Registered, Schemas};
use crate::options::DecodeOptions;
use crate::record::{Batch, Headers, Origin, Record};
use crate::types::document::{self, Checker};
use crate::types::{Datum, Instant, Unit, decimal};
use crate::{digits, json_text, simd};

/// The fast decoder, and one that takes no fast path, side by side.
pub struct Twins {
    pub fast: Decoder,
    plain: Decoder,
    /// Off where a column is encrypted, since no two encryptions are alike.
    pub compares_rows: bool,
    offset: i64,
}

impl Twins {
    pub fn new(options: DecodeOptions, schemas: &Schemas) -> Self {
        let options = Arc::new(options);
        Self::of(|| Decoder::new(options.clone(), Origin::default(), &[], schemas.clone()))
    }

    pub fn of(new: impl Fn() -> Decoder) -> Self {
        let mut plain = new();
        plain.disable_fast_paths();
        Self { fast: new(), plain, compares_rows: true, offset: 0 }
    }

    /// How many values the fast decoder has had to leave to the plain JSON reader.
    pub fn unpredicted(&self) -> u64 {
        self.fast.values.json.unpredicted
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<usize, DecodeError> {
        self.offset += 1;
        self.push_record(&Record { offset: self.offset, timestamp_ms: None, key, value, headers: &() })
    }

    pub fn push_record(&mut self, record: &Record<'_>) -> Result<usize, DecodeError> {
        let added = self.fast.push(record);
        assert_eq!(added, self.plain.push(record), "{:?}", record.value.map(String::from_utf8_lossy));
        added
    }

    /// Also checks that each VARIANT is JSON on one line.
    pub fn finish(&mut self) -> Batch {
        let (fast, plain) = (self.fast.finish(), self.plain.finish());
        assert_eq!((&fast.shape, fast.counts, &fast.warnings), (&plain.shape, plain.counts, &plain.warnings));
        if self.compares_rows {
            assert_eq!(fast.rows, plain.rows);
        }
        for (field, column) in fast.rows.schema_ref().fields().iter().zip(fast.rows.columns()) {
            column.to_data().validate_full().expect("a valid array");
            if !field.metadata().is_empty() {
                for json in column.as_string::<i32>().iter().flatten() {
                    assert!(!json.contains(['\n', '\r']), "{json}");
                    serde_json::from_str::<serde_json::Value>(json).expect(json);
                }
            }
        }
        fast
    }
}

/// Decodes records, one a line, each its value or its key, a tab and its value.
pub fn records(data: &[u8], options: DecodeOptions) {
    let mut twins = Twins::new(options, &Schemas::default());
    for line in data.split(|byte| *byte == b'\n') {
        let _ = match memchr::memchr(b'\t', line) {
            Some(tab) => {
                twins.push(Some(&line[..tab]), Some(&line[tab + 1..]).filter(|value| !value.is_empty()))
            }
            None => twins.push(None, Some(line)),
        };
    }
    twins.finish();
}

/// Takes an Avro schema on the first line, and reads the rest as a value of it, and as a key too.
/// Returns the rows of the value alone.
pub fn avro(data: &[u8], options: DecodeOptions) -> Result<usize, DecodeError> {
    let (schema, body) = data.split_at(memchr::memchr(b'\n', data).map_or(0, |at| at + 1));
    for start in 0..body.len().min(256) {
        let bytes = &body[start..];
        let plain = plain_long(bytes).map(|(long, len)| (long, &bytes[len..]));
        let mut cursor = Cursor(bytes);
        assert_eq!(cursor.long().map(|long| (long, cursor.0)), plain);
        let text = plain.ok().and_then(|(len, rest)| str::from_utf8(rest.get(..len.try_into().ok()?)?).ok());
        assert_eq!(Cursor(bytes).string().ok(), text);
    }
    let schemas = Schemas::default();
    schemas.insert(1, Registered::new("AVRO", &String::from_utf8_lossy(schema)));
    let frame = |body: &[u8]| [&[0, 0, 0, 0, 1], body].concat();
    // As two records too, since the tail pattern learns from one and predicts the next.
    let (mut twins, (first, second)) = (Twins::new(options.clone(), &schemas), body.split_at(body.len() / 2));
    let _ = [first, second].map(|half| twins.push(None, Some(&frame(half))));
    twins.finish();

    let (mut twins, framed) = (Twins::new(options, &schemas), frame(body));
    let added = twins.push(None, Some(&framed));
    let keyed = twins.push(Some(&framed), Some(&framed));
    assert_eq!(twins.finish().rows.num_rows(), added.clone().unwrap_or(0) + keyed.unwrap_or(0));
    added
}

/// Takes a `.proto` file up to a zero byte, and reads the rest as a value of it, and as a key too.
/// Returns the rows of the value alone.
pub fn protobuf(data: &[u8], options: DecodeOptions) -> Result<usize, DecodeError> {
    let mut parts = data.splitn(2, |byte| *byte == 0);
    let (schema, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let schemas = Schemas::default();
    schemas.insert(1, Registered::new("PROTOBUF", &String::from_utf8_lossy(schema)));
    let (mut twins, framed) = (Twins::new(options, &schemas), [&[0, 0, 0, 0, 1], body].concat());
    let added = twins.push(None, Some(&framed));
    let keyed = twins.push(Some(&framed), Some(&framed));
    assert_eq!(twins.finish().rows.num_rows(), added.clone().unwrap_or(0) + keyed.unwrap_or(0));
    added
}

/// Decodes records, one a line, each with tabs between its key, its value, and a header's name and value.
/// The registry has every id, with one field `id`, in a format that the id chooses. Returns how many were taken.
pub fn frames(data: &[u8]) -> usize {
    const SCHEMAS: [(&str, &str); 3] = [
        ("AVRO", r#"{"type":"record","name":"t.Value","fields":[{"name":"id","type":"long"}]}"#),
        ("PROTOBUF", r#"syntax = "proto3"; package t; message Value { int64 id = 1; }"#),
        ("JSON", "{}"),
    ];
    struct Header<'a>(Option<&'a [u8]>, Option<&'a [u8]>);
    impl Headers for Header<'_> {
        fn get(&self, name: &str) -> Option<&[u8]> {
            self.1.filter(|_| self.0 == Some(name.as_bytes()))
        }
    }
    let (schemas, mut taken) = (Schemas::default(), 0);
    let mut twins = Twins::new(DecodeOptions::default(), &schemas);
    for (offset, line) in (0..).zip(data.split(|byte| *byte == b'\n')) {
        let mut parts = line.splitn(4, |byte| *byte == b'\t');
        let (key, value, headers) = (parts.next(), parts.next(), &Header(parts.next(), parts.next()));
        loop {
            match twins.push_record(&Record { offset, timestamp_ms: None, key, value, headers }) {
                Err(DecodeError::NeedSchema(id)) => {
                    let (ty, text) =
                        SCHEMAS[id.to_string().bytes().map(usize::from).sum::<usize>() % SCHEMAS.len()];
                    schemas.insert(id, Registered::new(ty, text));
                }
                pushed => break taken += usize::from(pushed.is_ok()),
            }
        }
    }
    twins.finish();
    taken
}

/// Runs each of the scanner's parts on any bytes.
pub fn scanner(data: &[u8]) {
    for block in data.as_chunks::<{ simd::BLOCK }>().0 {
        let bits = |test: &dyn Fn(usize) -> bool| {
            (0..simd::BLOCK).fold(0, |bits, at| bits | u32::from(test(at)) << at)
        };
        let marks = simd::marks(block);
        assert_eq!(marks.quotes, bits(&|at| block[at] == b'"'));
        assert_eq!(marks.backslashes, bits(&|at| block[at] == b'\\'));
        assert_eq!(marks.controls, bits(&|at| block[at] < b' '));
        assert_eq!(simd::special(block), marks.special());
        assert_eq!(simd::digits(block), bits(&|at| block[at].is_ascii_digit()));
        assert_eq!(simd::equal(block, &[b' '; simd::BLOCK]), bits(&|at| block[at] == b' '));
        let is_gap = |at: usize| block.get(at).is_some_and(|byte| b" @,.\"".contains(byte));
        assert_eq!(simd::word_gaps(block), bits(&|at| is_gap(at) && !is_gap(at + 1)));
        let (unwanted, mut outs) =
            (u32::from_le_bytes([block[0], block[9], block[18], block[27]]), [[0; simd::ROOM]; 2]);
        let kept = simd::squeeze(block, unwanted, &mut outs[0]);
        assert_eq!(kept, simd::portable_squeeze(block, unwanted, &mut outs[1]));
        assert_eq!(outs[0][..kept], outs[1][..kept]);
    }
    let assert_unscaled = |bytes: &[u8], unscaled: i64| {
        assert_eq!(
            decimal::from_bytes(bytes, 0, &mut String::new()),
            Some(Datum::Decimal(unscaled.into(), 0))
        );
    };
    if let Some(unscaled) = decimal::from_short_bytes(data) {
        assert_unscaled(data, unscaled);
    }
    let Ok(text) = str::from_utf8(data) else { return };

    assert_eq!(digits::parse_i64(text), text.parse().ok());
    if let Some(instant) = Instant::parse_usual(text) {
        assert_eq!(Instant::parse(text, true), Some(instant));
    }
    if let Some(unscaled) = decimal::from_short_base64(text) {
        assert_unscaled(&STANDARD.decode(text).expect(text), unscaled);
    }

    let mut written = String::new();
    json_text::write_string(text, &mut written);
    assert_eq!(serde_json::from_str::<String>(&written).ok().as_deref(), Some(text));

    let quoted = format!("\"{text}\"");
    let is_string =
        json_text::string_end::<true>(quoted.as_bytes(), 1).is_some_and(|(end, _)| end == text.len() + 1);
    let unescaped =
        is_string.then(|| json_text::unescape(text, &mut Vec::new()).map(str::to_owned)).flatten();
    assert_eq!(unescaped, serde_json::from_str::<String>(&quoted).ok());

    if Checker::default().accepts(text) {
        assert_eq!(document::rewrite(text, &mut written), Some(true), "{text}");
        let colons = |json: &str| json.bytes().filter(|byte| *byte == b':').count();
        assert!(colons(&written) >= colons(text), "a repeated key passed: {text}");
    }
}

/// Computes `__HASH` again from a batch's columns, so that it can be timed apart from decoding.
pub fn rehash(batch: &RecordBatch) -> Vec<i128> {
    type Cells<'a> = Box<dyn Fn(usize) -> Datum<'a> + 'a>;
    let mut columns: Vec<_> = batch.schema_ref().fields().iter().zip(batch.columns()).collect();
    columns.retain(|(field, _)| !meta::is_reserved(field.name()));
    columns.sort_by_key(|(field, _)| field.name());
    let columns = columns.into_iter().map(|(field, array)| {
        let cells: Cells<'_> = match (array.data_type(), array.as_string_opt::<i32>()) {
            (_, Some(texts)) if field.metadata().is_empty() => Box::new(|row| Datum::Text(texts.value(row))),
            (_, Some(texts)) => {
                Box::new(|row| Datum::Json { text: "", source: texts.value(row), exact: true })
            }
            (DataType::Boolean, _) => Box::new(|row| Datum::Bool(array.as_boolean().value(row))),
            (DataType::Date32, _) => {
                Box::new(|row| Datum::Date(array.as_primitive::<Date32Type>().value(row)))
            }
            (&DataType::Decimal128(_, scale), _) => {
                let numbers = array.as_primitive::<Decimal128Type>();
                Box::new(move |row| Datum::Decimal(numbers.value(row), scale as u8))
            }
            (DataType::Timestamp(..), _) => {
                let micros = array.as_primitive::<TimestampMicrosecondType>();
                Box::new(|row| {
                    Instant::from_count(micros.value(row), Unit::Micro, false)
                        .map_or(Datum::Null, Datum::Timestamp)
                })
            }
            _ => {
                let numbers = array.as_primitive::<Int64Type>();
                Box::new(|row| Datum::Int(numbers.value(row)))
            }
        };
        (hash::label(field.name()), array.nulls(), cells)
    });
    let (columns, mut hash): (Vec<_>, _) = (columns.collect(), RowHash::default());
    let hash_row = |row| {
        hash.begin();
        for (label, _, cells) in
            columns.iter().filter(|(_, nulls, _)| nulls.is_none_or(|nulls| nulls.is_valid(row)))
        {
            hash.add(label, &cells(row));
        }
        hash.finish()
    };
    (0..batch.num_rows()).map(hash_row).collect()
}
