//! Reads a dump in the layout of `kcat -J`: one JSON object for each record.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::Error;
use serde_json::value::RawValue;
use snowsink_decode::{Headers, Record};

use crate::file::text::{self, Text};
use crate::source::api::HeaderList;
use crate::source::error::SourceError;
use crate::topic::TopicPartition;

/// Far above what Kafka allows a record by default, and low enough for a few copies to fit in memory.
const MAX_LINE_BYTES: usize = 64 << 20;
const HINT: &str = "A dump has one record on each line, as `kcat -C -J` writes them";

#[derive(Deserialize)]
#[serde(expecting = "an object with `topic`, `partition`, `offset`, `key` and `payload`")]
struct Line<'a> {
    topic: String,
    partition: u16,
    offset: u64,
    ts: Option<i64>,
    #[serde(borrow)]
    headers: Option<&'a RawValue>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    payload: Option<&'a RawValue>,
    #[serde(borrow)]
    key_base64: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    payload_base64: Option<&'a RawValue>,
}

/// Tells a null, which is a tombstone, from a missing field, which is a mistake.
fn present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct OwnedHeaders(pub Vec<(String, Option<Bytes>)>);

impl Headers for OwnedHeaders {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().rfind(|(key, _)| key == name)?.1.as_deref()
    }
}

impl HeaderList for OwnedHeaders {
    fn all(&self) -> Vec<(String, Option<Bytes>)> {
        self.0.clone()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DumpRecord {
    pub at: TopicPartition,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: OwnedHeaders,
}

impl DumpRecord {
    pub fn as_record(&self) -> Record<'_> {
        Record {
            offset: self.offset,
            timestamp_ms: self.timestamp_ms,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: &self.headers,
        }
    }
}

pub struct DumpReader {
    name: PathBuf,
    input: Text,
    line: Vec<u8>,
    number: u64,
}

impl DumpReader {
    /// `name` is what errors call the file.
    pub fn open(path: &Path, name: &Path) -> Result<Self, SourceError> {
        let input = text::open(path)
            .map_err(|error| SourceError::Dump { path: name.into(), cause: error.to_string() })?;
        Ok(Self { name: name.into(), input, line: Vec::new(), number: 0 })
    }

    /// An error that names the line last read.
    pub fn error(&self, problem: impl ToString) -> SourceError {
        SourceError::DumpLine { path: self.name.clone(), line: self.number, problem: problem.to_string() }
    }

    pub fn next_record(&mut self) -> Result<Option<DumpRecord>, SourceError> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = self.input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line);
            match read.map_err(|error| self.error(error))? {
                0 => return Ok(None),
                1..=MAX_LINE_BYTES => {}
                _ => {
                    return Err(
                        self.error(format!("the line is longer than {} MiB. {HINT}", MAX_LINE_BYTES >> 20))
                    );
                }
            }
            let text = self.line.trim_ascii();
            if !text.is_empty() {
                let explain = |error: serde_json::Error| format!("{error}. {HINT}").replace(" line 1 ", " ");
                return parse(text).map(Some).map_err(|error| self.error(explain(error)));
            }
        }
    }
}

fn parse(text: &[u8]) -> Result<DumpRecord, serde_json::Error> {
    let line: Line<'_> = serde_json::from_slice(text)?;
    if line.payload.is_none() && line.payload_base64.is_none() {
        return Err(Error::custom("there is neither `payload` nor `payload_base64`"));
    }
    let offset = i64::try_from(line.offset).ok().filter(|offset| *offset < i64::MAX - 1);
    Ok(DumpRecord {
        at: TopicPartition::new(&line.topic, line.partition.into()),
        offset: offset.ok_or_else(|| Error::custom("`offset` is too large"))?,
        timestamp_ms: line.ts.filter(|ts| *ts >= 0),
        key: content("key", line.key, line.key_base64)?,
        value: content("payload", line.payload, line.payload_base64)?,
        headers: line.headers.map(headers).transpose()?.unwrap_or_default(),
    })
}

fn content(
    name: &str,
    text: Option<&RawValue>,
    base64: Option<&RawValue>,
) -> Result<Option<Vec<u8>>, serde_json::Error> {
    let Some(encoded) = base64.and_then(|raw| bytes_of(raw).transpose()) else {
        return text.map_or(Ok(None), bytes_of);
    };
    let decoded = base64::engine::general_purpose::STANDARD.decode(encoded?);
    decoded.map(Some).map_err(|error| Error::custom(format!("`{name}_base64` is not base64: {error}")))
}

/// A string's content. Any other JSON is taken as it stands, since tools such as `jq` unwrap payloads.
fn bytes_of(raw: &RawValue) -> Result<Option<Vec<u8>>, serde_json::Error> {
    match raw.get() {
        "null" => Ok(None),
        text if text.starts_with('"') => {
            serde_json::from_str::<String>(text).map(|text| Some(text.into_bytes()))
        }
        text => Ok(Some(text.into())),
    }
}

/// kcat writes names and values in turn; other tools write an object.
fn headers<'a>(raw: &'a RawValue) -> Result<OwnedHeaders, serde_json::Error> {
    let bad = |_| -> serde_json::Error {
        Error::custom("`headers` is neither a list of names and values nor an object")
    };
    let pairs: Vec<(String, &RawValue)> = if raw.get().starts_with('{') {
        serde_json::from_str::<std::collections::BTreeMap<_, _>>(raw.get())
            .map_err(bad)?
            .into_iter()
            .collect()
    } else {
        let list: Vec<&RawValue> = serde_json::from_str(raw.get()).map_err(bad)?;
        let (pairs, []) = list.as_chunks::<2>() else {
            return Err(Error::custom("`headers` has a name without a value"));
        };
        let named =
            |[name, value]: &[&'a RawValue; 2]| Ok((serde_json::from_str(name.get()).map_err(bad)?, *value));
        pairs.iter().map(named).collect::<Result<_, serde_json::Error>>()?
    };
    let owned = pairs.into_iter().map(|(name, value)| Ok((name, bytes_of(value)?.map(Bytes::from))));
    owned.collect::<Result<_, serde_json::Error>>().map(OwnedHeaders)
}
