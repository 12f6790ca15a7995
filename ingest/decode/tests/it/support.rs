//! Records to feed a decoder, and its rows as text.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use jiff::SignedDuration;
use serde::Deserialize;
use snowsink_decode::fuzzing::Twins;
use snowsink_decode::{
    Batch, Column, DecodeError, DecodeOptions, Decoder, Headers, Key, Origin, Record, Schemas, meta,
};

/// The cells that are not null, by column.
pub type Row = BTreeMap<String, String>;

/// A record as `kcat -J` prints it.
#[derive(Deserialize, Clone, Default)]
pub struct Event<T = String> {
    pub topic: String,
    #[serde(alias = "key_base64")]
    pub key: Option<T>,
    #[serde(alias = "payload_base64")]
    pub payload: Option<T>,
    /// Names and values by turns.
    #[serde(default)]
    pub headers: Vec<Option<String>>,
}

impl<T: AsRef<[u8]>> Event<T> {
    pub fn record(&self, offset: i64) -> Record<'_> {
        let [key, value] = [&self.key, &self.payload].map(|part| part.as_ref().map(T::as_ref));
        Record { offset, timestamp_ms: Some(9_000), key, value, headers: self }
    }
}

impl<T> Headers for Event<T> {
    fn get(&self, name: &str) -> Option<&[u8]> {
        let pair = self.headers.chunks(2).rfind(|pair| pair[0].as_deref() == Some(name))?;
        pair[1].as_deref().map(str::as_bytes)
    }
}

pub fn corpus_path(set: &str, file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../tests/corpus", set, file].iter().collect()
}

pub fn events(set: &str) -> Vec<Event> {
    read_dump(set, "events.jsonl.zst")
}

pub fn read_dump(set: &str, file: &str) -> Vec<Event> {
    let dump = zstd::decode_all(std::fs::File::open(corpus_path(set, file)).unwrap()).unwrap();
    serde_json::Deserializer::from_slice(&dump).into_iter().map(Result::unwrap).collect()
}

/// A table's settings, written as in the configuration file.
pub fn options(settings: &str) -> DecodeOptions {
    let mut table: toml::Table = settings.parse().unwrap();
    let rules: toml::Table =
        table.remove("columns").map(|rules| rules.try_into().unwrap()).unwrap_or_default();
    let columns = rules.into_iter().map(|(name, rule)| (name, rule.try_into().unwrap())).collect();
    DecodeOptions { columns, ..table.try_into().unwrap() }
}

/// One partition's twin decoders, which must agree, and its registry.
pub struct Sink {
    pub twins: Twins,
    pub schemas: Schemas,
    pub last_schema_id: u32,
    options: Arc<DecodeOptions>,
    origin: Origin,
    offset: i64,
}

impl Sink {
    pub fn new(settings: &str) -> Self {
        Self::of(options(settings), Origin::default())
    }

    pub fn of(options: DecodeOptions, origin: Origin) -> Self {
        options.validate().unwrap();
        let (options, schemas) = (Arc::new(options), Schemas::default());
        let mut twins = Twins::of(|| Decoder::new(options.clone(), origin.clone(), &[], schemas.clone()));
        twins.compares_rows = options.columns.iter().all(|(_, rule)| rule.encrypt.is_none());
        Self { twins, schemas, last_schema_id: 0, options, origin, offset: 0 }
    }

    /// Forgets all but what the offset token and the changelog's columns keep.
    pub fn restart(&mut self, known: &[Column]) {
        let state = self.twins.fast.state().to_string().parse().unwrap();
        let new = || Decoder::new(self.options.clone(), self.origin.clone(), known, self.schemas.clone());
        self.twins = Twins::of(|| new().resuming(state));
    }

    pub fn event(&mut self, event: &Event<impl AsRef<[u8]>>) -> Result<usize, DecodeError> {
        self.offset += 1;
        self.twins.push_record(&event.record(self.offset - 1))
    }

    /// An empty key or value is null.
    pub fn try_push(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<usize, DecodeError> {
        let [key, payload] = [key.as_ref(), value.as_ref()].map(|part| (!part.is_empty()).then_some(part));
        self.event(&Event { key, payload, ..Event::default() })
    }

    #[track_caller]
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> usize {
        self.try_push(key, value).unwrap()
    }

    /// Inserts a row, without a schema, under the key `id`.
    #[track_caller]
    pub fn insert(&mut self, row: &str) -> usize {
        self.push(ID, created(row))
    }

    #[track_caller]
    pub fn refusal(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> String {
        match self.try_push(key, value) {
            Err(DecodeError::BadRecord(why)) => why,
            other => panic!("{other:?} is no dead letter"),
        }
    }

    #[track_caller]
    pub fn stop(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> String {
        match self.try_push(key, value) {
            Err(DecodeError::StopTable(why)) => why,
            other => panic!("{other:?} does not stop the table"),
        }
    }

    pub fn finish(&mut self) -> Batch {
        self.twins.finish()
    }

    pub fn rows(&mut self) -> Vec<Row> {
        rows(&self.finish().rows)
    }

    pub fn lines(&mut self) -> Vec<String> {
        lines(&self.finish())
    }
}

/// Changes, adds or removes a byte, or repeats or cuts a stretch.
pub fn mutated(bytes: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let (mut bytes, at) = (bytes.to_vec(), random.usize(..bytes.len()));
    let stretch = at..bytes.len().min(at + random.usize(..12));
    match random.u8(..6) {
        0 => drop(bytes.remove(at)),
        1 => bytes.insert(at, random.u8(..)),
        2 => bytes[at] = bytes[random.usize(..bytes.len())],
        3 => drop(bytes.splice(at..at, bytes[stretch].to_vec())),
        4 => drop(bytes.drain(stretch)),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
    bytes
}

pub fn key_of(names: &[&str]) -> Key {
    Key::Columns(names.iter().map(|name| name.to_string()).collect())
}

pub const ID: &str = r#"{"id":1}"#;

pub fn change(op: &str, before: &str, after: &str) -> String {
    format!(
        r#"{{"before":{before},"after":{after},"source":{{"ts_ms":1000,"lsn":7}},"op":"{op}","ts_ms":2000}}"#
    )
}

pub fn created(row: &str) -> String {
    change("c", "null", row)
}

/// A row with the key `id` and this JSON as its field `v`.
pub fn with_v(value: &str) -> String {
    format!(r#"{{"id":1,"v":{value}}}"#)
}

/// Wraps an envelope in a schema. Each field is its name and the rest of its schema.
pub fn with_schema(fields: &[(&str, &str)], envelope: &str) -> String {
    let fields: Vec<_> =
        fields.iter().map(|(name, schema)| format!(r#"{{{schema},"field":"{name}"}}"#)).collect();
    let row = |name| format!(r#"{{"type":"struct","fields":[{}],"field":"{name}"}}"#, fields.join(","));
    let (before, after, op) = (row("before"), row("after"), r#"{"type":"string","field":"op"}"#);
    format!(r#"{{"schema":{{"type":"struct","fields":[{before},{after},{op}]}},"payload":{envelope}}}"#)
}

pub const INT: &str = r#""type":"int32""#;
pub const STRING: &str = r#""type":"string""#;

/// `name` follows `io.debezium.`, unless it is one of Connect's.
pub fn logical(underlying: &str, name: &str) -> String {
    let package = if name.contains('.') { "io.debezium" } else { "org.apache.kafka.connect.data" };
    format!(r#""type":"{underlying}","name":"{package}.{name}""#)
}

pub fn decimal(precision: u32, scale: i32) -> String {
    let parameters = format!(r#""scale":"{scale}","connect.decimal.precision":"{precision}""#);
    format!(r#"{},"parameters":{{{parameters}}}"#, logical("bytes", "Decimal"))
}

pub fn array(items: &str) -> String {
    format!(r#""type":"array","items":{{{items}}}"#)
}

/// Each row's operation, source values, and the three columns that say more of them.
pub fn lines(batch: &Batch) -> Vec<String> {
    let is_shown = |name: &str| {
        !meta::is_reserved(name) || [meta::RESCUED, meta::UNCHANGED, meta::BEFORE_DATA].contains(&name)
    };
    let line = |row: Row| {
        let cells =
            row.iter().filter(|(name, _)| is_shown(name)).map(|(name, cell)| format!(" {name}={cell}"));
        row[meta::OP].clone() + &cells.collect::<String>()
    };
    rows(&batch.rows).into_iter().map(line).collect()
}

pub fn column_types(batch: &Batch) -> String {
    let columns: Vec<_> =
        batch.shape.columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect();
    columns.join(", ")
}

pub fn rows(batch: &RecordBatch) -> Vec<Row> {
    let columns = || batch.schema_ref().fields().iter().zip(batch.columns());
    let row = |row| {
        let filled = columns().filter(|(_, array)| array.is_valid(row));
        filled.map(|(field, array)| (field.name().clone(), cell(array, row))).collect()
    };
    (0..batch.num_rows()).map(row).collect()
}

fn cell(array: &dyn Array, row: usize) -> String {
    let after_epoch = |duration| jiff::civil::DateTime::constant(1970, 1, 1, 0, 0, 0, 0) + duration;
    match array.data_type() {
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).to_string(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row),
        DataType::Float64 => format!("{:?}", array.as_primitive::<Float64Type>().value(row)),
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => hex::encode(array.as_binary::<i32>().value(row)),
        DataType::Date32 => {
            let days = i64::from(array.as_primitive::<Date32Type>().value(row));
            after_epoch(SignedDuration::from_hours(24 * days)).date().to_string()
        }
        DataType::Time64(_) => {
            let nanos = array.as_primitive::<Time64NanosecondType>().value(row);
            after_epoch(SignedDuration::from_nanos(nanos)).time().to_string()
        }
        DataType::Timestamp(_, zone) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            after_epoch(SignedDuration::from_micros(micros)).to_string() + zone.as_ref().map_or("", |_| "Z")
        }
        other => panic!("no column is {other}"),
    }
}
