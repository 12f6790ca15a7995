//! Reads dead letters back from the table and from the topic.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use snowsink_decode::{Headers, meta};
use snowsink_engine::TopicPartition;
use snowsink_engine::source::Topics;
use snowsink_engine::source::dump::OwnedHeaders;
use snowsink_engine::target::HEADER_PREFIX;
use snowsink_snowflake::Row;
use snowsink_tables::queries::dead_letters::FORMAT;

use super::landed::Landed;
use super::letter::{Kept, Letter};
use crate::deployment::Deployment;
use crate::error::{Context, Error, Result, refuse};
use crate::scanner::OwnedRecord;
use crate::source::{Source, Topic};

/// How many letters are looked up, held in memory and sent at a time.
const PAGE: usize = 1000;

/// The dead letters of all topics, unless `only` narrows them, and whether each has reached its changelog since.
pub fn list(deployment: &Deployment, only: Option<&Topics>) -> Result<Vec<(Letter, bool)>> {
    deployment.sign_in()?;
    let mut listed = Vec::new();
    for page in pages(&Store::new(deployment)?.letters(only)?) {
        let spec = &deployment.router.route(&page[0].at.topic).spec;
        let landed = deployment.block_on(Landed::of(deployment, spec, page))?.whole;
        listed.extend(page.iter().map(|letter| (letter.clone(), landed.contains(&letter.offset))));
    }
    Ok(listed)
}

/// Runs of letters that share a partition and an epoch. None is empty.
pub fn pages(letters: &[Letter]) -> impl Iterator<Item = &[Letter]> {
    letters.chunk_by(|a, b| (&a.at, a.epoch) == (&b.at, b.epoch)).flat_map(|run| run.chunks(PAGE))
}

fn offsets(page: &[Letter]) -> Vec<i64> {
    page.iter().map(|letter| letter.offset).collect()
}

pub struct Store<'a> {
    deployment: &'a Deployment,
    topic: Option<(Source, Topic)>,
}

impl<'a> Store<'a> {
    pub fn new(deployment: &'a Deployment) -> Result<Self> {
        let (settings, mut topic) = (&deployment.settings, None);
        if let Some(name) = &settings.dead_letter_topic {
            if settings.kafka.brokers.is_empty() {
                return Err(Error::Usage(format!("the dead letters on the topic {name} need `--brokers`")));
            }
            let kafka = Source::kafka(&settings.kafka, &settings.name)?;
            topic = kafka.topic(name)?.map(|found| (kafka, found));
        }
        Ok(Self { deployment, topic })
    }

    /// This sink's dead letters in order, each once, though the table or the topic may hold it twice.
    pub fn letters(&self, only: Option<&Topics>) -> Result<Vec<Letter>> {
        let (sink, table) = (&self.deployment.settings.name, self.deployment.dead_letter_table());
        let rows =
            self.deployment.block_on(table.list(sink)).context(format!("cannot read {}", table.table))?;
        let mut found: Vec<_> = rows.iter().map(|row| from_row(&row)).collect();
        if let Some((kafka, topic)) = &self.topic {
            for partition in &topic.partitions {
                kafka.for_each(partition, 0..partition.end, |record| {
                    if header(&record, "sink") == Some(sink) {
                        found.push(from_record(&record));
                    }
                })?;
            }
        }
        let Some(mut letters) = found.into_iter().collect::<Option<Vec<_>>>() else {
            refuse!("a dead letter was written by a later release of snowsink, or was edited");
        };
        letters.sort_by_key(|letter| (letter.at.clone(), letter.epoch, letter.offset, !letter.has_payload()));
        letters.dedup_by_key(|letter| (letter.at.clone(), letter.epoch, letter.offset));
        self.deployment.router.learn(&mut letters.iter().map(|letter| &*letter.at.topic));
        letters.retain(|letter| only.is_none_or(|topics| topics.matches(&letter.at.topic)));
        Ok(letters)
    }

    /// The original records of those letters of a page that have kept their payload, by offset.
    pub fn records(&self, page: &[Letter]) -> Result<HashMap<i64, OwnedRecord>> {
        let mut records = HashMap::new();
        if page.iter().any(|letter| letter.payload == Some(Kept::InTable)) {
            let (sink, table) = (&self.deployment.settings.name, self.deployment.dead_letter_table());
            let Letter { at, epoch, .. } = &page[0];
            let rows = self.deployment.block_on(table.payloads(
                sink,
                &at.topic,
                at.partition,
                *epoch,
                &offsets(page),
            ));
            for row in rows.context(format!("cannot read {}", table.table))?.iter() {
                let Some(record) = stored_record(&row, page) else {
                    refuse!("a dead letter of {at} was edited")
                };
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
            let wanted: BTreeMap<_, _> =
                page.iter().filter_map(|letter| Some((here(letter)?, letter))).collect();
            for mut copy in kafka.records(partition, &Vec::from_iter(wanted.keys().copied()))? {
                copy.headers.0.retain(|(name, _)| !name.starts_with(HEADER_PREFIX));
                let letter = wanted[&copy.offset];
                records.insert(letter.offset, letter.record(copy.key, copy.value, copy.headers));
            }
        }
        Ok(records)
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
