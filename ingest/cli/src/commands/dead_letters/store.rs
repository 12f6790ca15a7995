//! Reads dead letters back from the table and from the topic.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use snowsink_decode::{Headers, meta};
use snowsink_engine::partition::Fault;
use snowsink_engine::source::TopicPartition;
use snowsink_engine::target::Target;
use snowsink_engine::target::dead_letters::{FORMAT, HEADER_PREFIX};
use snowsink_snowflake::quote::{identifier, literal};
use snowsink_snowflake::{Error, Row, Rows};
use snowsink_tables::TableSpec;

use crate::config::Config;
use crate::context::Context;
use crate::position::is_of_topic;
use crate::source::{OwnedHeaders, OwnedRecord, Source, Topic};

/// How many letters are looked up, held in memory and sent at a time.
const PAGE: usize = 1000;

/// A dead letter, without its payload.
#[derive(Clone)]
pub struct Letter {
    pub at: TopicPartition,
    pub epoch: u32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub reason: String,
    payload: Option<Kept>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kept {
    InTable,
    OnTopic { partition: i32, offset: i64 },
}

impl Letter {
    pub fn has_payload(&self) -> bool {
        self.payload.is_some()
    }

    fn record(&self, key: Option<Vec<u8>>, value: Option<Vec<u8>>, headers: OwnedHeaders) -> OwnedRecord {
        OwnedRecord {
            at: self.at.clone(),
            offset: self.offset,
            timestamp_ms: self.timestamp_ms,
            key,
            value,
            headers,
        }
    }
}

/// Runs of letters that share a partition and an epoch. None is empty.
pub fn pages(letters: &[Letter]) -> impl Iterator<Item = &[Letter]> {
    letters.chunk_by(|a, b| (&a.at, a.epoch) == (&b.at, b.epoch)).flat_map(|run| run.chunks(PAGE))
}

/// The offsets of a page that have rows in the changelog.
pub async fn landed(target: &Target, spec: &TableSpec, page: &[Letter]) -> Result<HashSet<i64>, Fault> {
    let Some(Letter { at, .. }) = page.first() else { return Ok(HashSet::new()) };
    let first = if spec.shared { target.ddl.first_topic(spec).await? } else { None };
    let (offset, named) = (identifier(meta::OFFSET), is_of_topic(&at.topic, first.as_deref()));
    let query = format!("SELECT {offset} FROM {} WHERE {named} AND {}", spec.changelog(), places(page));
    let rows = rows_if_any(target, &query).await?;
    Ok(rows.iter().flat_map(Rows::iter).filter_map(|row| row.get(meta::OFFSET)?.parse().ok()).collect())
}

fn places(page: &[Letter]) -> String {
    let [partition, epoch, offset] = [meta::PARTITION, meta::EPOCH, meta::OFFSET].map(identifier);
    let offsets = page.iter().map(|letter| letter.offset.to_string()).collect::<Vec<_>>().join(", ");
    let Letter { at, epoch: its_epoch, .. } = &page[0];
    format!(
        "{partition} = {} AND COALESCE({epoch}, 0) = {its_epoch} AND {offset} IN ({offsets})",
        at.partition
    )
}

/// `None` if the table does not exist.
async fn rows_if_any(target: &Target, query: &str) -> Result<Option<Rows>, Error> {
    match target.sql.execute(query).await {
        Err(error) if error.is_missing() => Ok(None),
        rows => rows.map(Some),
    }
}

pub struct Store<'a> {
    context: &'a Context,
    target: &'a Target,
    topic: Option<(Source, Topic)>,
}

impl<'a> Store<'a> {
    pub fn new(config: &Config, context: &'a Context, target: &'a Target) -> Result<Self> {
        let mut topic = None;
        if let Some(name) = &target.settings.dead_letter_topic {
            if config.kafka.brokers.is_empty() {
                return Err(crate::usage(format!("the dead letters on the topic {name} need `--brokers`")));
            }
            let kafka = Source::kafka(config)?;
            topic = kafka.topic(name)?.map(|found| (kafka, found));
        }
        Ok(Self { context, target, topic })
    }

    /// This sink's dead letters in order, each once, though an outlet may hold it twice.
    pub fn letters(&self) -> Result<Vec<Letter>> {
        let positions = [meta::TOPIC, meta::PARTITION, meta::EPOCH, meta::OFFSET].map(identifier).join(", ");
        let rows =
            self.select(&format!("{positions}, REASON, RECORD_TS_MS, HAS_PAYLOAD, FORMAT_VERSION"), "")?;
        let mut found: Vec<_> = rows.iter().flat_map(Rows::iter).map(|row| from_row(&row)).collect();
        if let Some((kafka, topic)) = &self.topic {
            for partition in &topic.partitions {
                kafka.scan(partition, 0..partition.end, |record| {
                    if header(&record, "sink") == Some(&self.target.settings.name) {
                        found.push(from_record(&record));
                    }
                })?;
            }
        }
        let Some(mut letters) = found.into_iter().collect::<Option<Vec<_>>>() else {
            bail!("a dead letter was written by a later release of snowsink, or was edited");
        };
        letters.sort_by_key(|letter| (letter.at.clone(), letter.epoch, letter.offset, !letter.has_payload()));
        letters.dedup_by_key(|letter| (letter.at.clone(), letter.epoch, letter.offset));
        self.target.settings.router.learn(&mut letters.iter().map(|letter| &*letter.at.topic));
        Ok(letters)
    }

    /// The original records of those letters of a page that have kept their payload, by offset.
    pub fn records(&self, page: &[Letter]) -> Result<HashMap<i64, OwnedRecord>> {
        let mut records = HashMap::new();
        if page.iter().any(|letter| letter.payload == Some(Kept::InTable)) {
            let [topic, offset] = [meta::TOPIC, meta::OFFSET].map(identifier);
            let which =
                format!(" AND HAS_PAYLOAD AND {topic} = {} AND {}", literal(&page[0].at.topic), places(page));
            let rows = self.select(&format!("{offset}, RECORD_KEY, RECORD_VALUE, RECORD_HEADERS"), &which)?;
            for row in rows.iter().flat_map(Rows::iter) {
                let record = stored_record(&row, page);
                let record = record.with_context(|| format!("a dead letter of {} was edited", page[0].at))?;
                records.insert(record.offset, record);
            }
        }
        for (kafka, partition) in
            self.topic.iter().flat_map(|(kafka, topic)| topic.partitions.iter().map(move |it| (kafka, it)))
        {
            let here = |letter: &'_ Letter| match letter.payload {
                Some(Kept::OnTopic { partition: n, offset }) if n == partition.at.partition => Some(offset),
                _ => None,
            };
            let wanted: std::collections::BTreeMap<_, _> =
                page.iter().filter_map(|letter| Some((here(letter)?, letter))).collect();
            for mut copy in kafka.records(partition, &Vec::from_iter(wanted.keys().copied()))? {
                copy.headers.0.retain(|(name, _)| !name.starts_with(HEADER_PREFIX));
                let letter = wanted[&copy.offset];
                records.insert(letter.offset, letter.record(copy.key, copy.value, copy.headers));
            }
        }
        Ok(records)
    }

    fn select(&self, columns: &str, which: &str) -> Result<Option<Rows>> {
        let (table, sink) = (&self.target.settings.dead_letter_table, literal(&self.target.settings.name));
        let query = format!("SELECT {columns} FROM {table} WHERE \"SINK\" = {sink}{which}");
        let rows = self.context.runtime.block_on(rows_if_any(self.target, &query));
        rows.with_context(|| format!("cannot read {table}"))
    }
}

fn from_row(row: &Row<'_>) -> Option<Letter> {
    row.get("FORMAT_VERSION")?.parse().ok().filter(|format: &u32| *format <= FORMAT)?;
    Some(Letter {
        at: TopicPartition::new(row.get(meta::TOPIC)?, row.get(meta::PARTITION)?.parse().ok()?),
        epoch: row.get(meta::EPOCH)?.parse().ok()?,
        offset: row.get(meta::OFFSET)?.parse().ok()?,
        timestamp_ms: row.get("RECORD_TS_MS").and_then(|ms| ms.parse().ok()),
        reason: row.get("REASON").unwrap_or_default().into(),
        payload: matches!(row.get("HAS_PAYLOAD"), Some("true" | "TRUE" | "1")).then_some(Kept::InTable),
    })
}

fn stored_record(row: &Row<'_>, page: &[Letter]) -> Option<OwnedRecord> {
    #[derive(serde::Deserialize)]
    struct Header {
        name: String,
        value: Option<String>,
    }
    let offset = row.get(meta::OFFSET)?.parse().ok()?;
    let letter = &page[page.binary_search_by_key(&offset, |letter| letter.offset).ok()?];
    let bytes = |column| row.get(column).map(hex::decode).transpose().ok();
    let headers: Vec<Header> = serde_json::from_str(row.get("RECORD_HEADERS").unwrap_or("[]")).ok()?;
    let header = |Header { name, value }| {
        Some((name, value.map(|text| STANDARD.decode(text)).transpose().ok()?.map(Into::into)))
    };
    let headers = OwnedHeaders(headers.into_iter().map(header).collect::<Option<_>>()?);
    Some(letter.record(bytes("RECORD_KEY")?, bytes("RECORD_VALUE")?, headers))
}

fn header<'a>(record: &'a OwnedRecord, name: &str) -> Option<&'a str> {
    str::from_utf8(record.headers.get(&format!("{HEADER_PREFIX}{name}"))?).ok()
}

fn from_record(record: &OwnedRecord) -> Option<Letter> {
    let text = |name| header(record, name);
    text("format")?.parse().ok().filter(|format: &u32| *format <= FORMAT)?;
    let kept = Kept::OnTopic { partition: record.at.partition, offset: record.offset };
    Some(Letter {
        at: TopicPartition::new(text("topic")?, text("partition")?.parse().ok()?),
        epoch: text("epoch")?.parse().ok()?,
        offset: text("offset")?.parse().ok()?,
        timestamp_ms: text("timestamp_ms").and_then(|ms| ms.parse().ok()),
        reason: text("reason")?.into(),
        payload: (text("has_payload")? == "true").then_some(kept),
    })
}
