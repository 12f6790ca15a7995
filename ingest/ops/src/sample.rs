//! What a run would make of the source's records, learned without sending any.
//!
//! A dump is read whole. Of each Kafka partition only the first and the last records are read: the first show
//! a snapshot's schema, and the last today's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use snowsink_decode::{Column, DecodeError, Decoder, Shape};
use snowsink_engine::{Route, TopicPartition};
use snowsink_snowflake::ObjectName;
use snowsink_tables::Ddl;

use crate::deployment::{Deployment, TABLES_AT_ONCE};
use crate::error::{Error, Result};
use crate::scanner::{OwnedRecord, RecordDecoder, add_columns};
use crate::source::{Partition, Source, Topic};

/// The rows are thrown away, so this only bounds the memory of hundreds of decoders.
const BATCH_BYTES: usize = 128 << 10;

/// What the records of one table's topics have shown.
pub struct TableSample {
    pub route: Arc<Route>,
    /// The topics that made rows.
    pub topics: Vec<String>,
    pub records: u64,
    /// Every column that was seen, and the last key.
    pub shape: Shape,
    pub has_updates_or_deletes: bool,
    pub has_updates: bool,
    /// Whether an update came with its before-image.
    pub has_before_images: bool,
    pub lacks_schemas: bool,
    pub warnings: BTreeSet<String>,
    pub bad_records: u64,
    pub first_bad_record: Option<String>,
    /// Why a run would stop the table.
    pub stop: Option<String>,
}

struct Reader {
    route: Arc<Route>,
    records: RecordDecoder,
    has_rows: bool,
}

/// Reads `size` records at each end of each partition, and has an entry for the table of each topic. With `ddl`,
/// fields are bound to the columns that exist.
pub fn read(
    deployment: &Deployment,
    ddl: Option<&Ddl>,
    source: &Source,
    topics: &[Topic],
    size: u32,
) -> Result<BTreeMap<ObjectName, TableSample>> {
    let readers =
        stream::iter(topics).map(async |topic| (&*topic.name, Reader::new(deployment, ddl, topic).await));
    let mut readers: HashMap<_, _> = deployment.block_on(readers.buffered(TABLES_AT_ONCE).collect());
    let mut tables = BTreeMap::new();
    for Reader { route, .. } in readers.values() {
        tables.entry(route.spec.table.clone()).or_insert_with(|| TableSample::new(route.clone()));
    }

    let size = if source.is_dump() { i64::MAX } else { size.into() };
    for ranges in heads_and_tails(topics, size) {
        let scanned = source.scan(ranges, |record| {
            if let Some(reader) = readers.get_mut(&*record.at.topic)
                && let Some(table) = tables.get_mut(&reader.route.spec.table)
                && table.stop.is_none()
            {
                table.push(reader, &record);
            }
            Ok(ControlFlow::Continue(()))
        });
        // A sample can do without records that have just expired.
        if !matches!(scanned, Err(Error::Expired(_))) {
            scanned?;
        }
    }
    for Reader { route, records, .. } in readers.values_mut() {
        tables.entry(route.spec.table.clone()).and_modify(|table| table.absorb(&mut records.decoder));
    }
    Ok(tables)
}

fn heads_and_tails(topics: &[Topic], size: i64) -> [Vec<(&Partition, Range<i64>)>; 2] {
    let (mut heads, mut tails) = (Vec::new(), Vec::new());
    for partition in topics.iter().flat_map(|topic| &topic.partitions) {
        let head_end = partition.earliest.saturating_add(size);
        heads.push((partition, partition.earliest..head_end));
        tails.push((partition, head_end.max(partition.end - size)..partition.end));
    }
    [heads, tails]
}

impl Reader {
    async fn new(deployment: &Deployment, ddl: Option<&Ddl>, topic: &Topic) -> Self {
        let route = deployment.router.route(&topic.name);
        // A table that cannot be looked at is reported when it is planned.
        let known: Vec<Column> = match ddl {
            Some(ddl) => ddl.observe(&route.spec).await.ok().flatten().unwrap_or_default(),
            None => Vec::new(),
        };
        // One decoder stands for all partitions. As the last of them, it warns of what several can cause.
        let at =
            TopicPartition::new(&topic.name, topic.partitions.last().map_or(0, |last| last.at.partition));
        let records =
            RecordDecoder::new(&deployment.settings.registry, &deployment.runtime, &route, &at, 0, &known);
        Self { route, records, has_rows: false }
    }
}

impl TableSample {
    fn new(route: Arc<Route>) -> Self {
        Self {
            route,
            topics: Vec::new(),
            records: 0,
            shape: Shape::default(),
            has_updates_or_deletes: false,
            has_updates: false,
            has_before_images: false,
            lacks_schemas: false,
            warnings: BTreeSet::new(),
            bad_records: 0,
            first_bad_record: None,
            stop: None,
        }
    }

    /// What [`Ddl::plan`] takes.
    pub fn first_rows(&self) -> Option<(&str, &Shape)> {
        Some((self.topics.first()?, &self.shape))
    }

    fn push(&mut self, reader: &mut Reader, record: &OwnedRecord) {
        let at = &record.at;
        let placed = |problem: &DecodeError| format!("{at} offset {}: {problem}", record.offset);
        self.records += 1;
        match reader.records.push(record) {
            Ok(1..) if !reader.has_rows => {
                reader.has_rows = true;
                self.lacks_schemas |= record.value.as_deref().is_some_and(is_json_without_schema);
                self.admit(&at.topic, &reader.route);
            }
            Ok(_) => {}
            Err(problem @ DecodeError::BadRecord(_)) => {
                self.bad_records += 1;
                self.first_bad_record.get_or_insert_with(|| placed(&problem));
            }
            Err(problem) => self.stop = Some(placed(&problem)),
        }
        if reader.records.decoder.bytes() > BATCH_BYTES {
            self.absorb(&mut reader.records.decoder);
        }
    }

    fn admit(&mut self, topic: &str, route: &Route) {
        let clash = self.topics.first().filter(|_| !route.spec.shared).map(|first| {
            format!(
                "the topics {first} and {topic} would both go to it; give one of them an entry under [tables]"
            )
        });
        self.stop = route.refusal.as_ref().map(|refusal| format!("topic {topic}: {refusal}")).or(clash);
        self.topics.push(topic.into());
    }

    fn absorb(&mut self, decoder: &mut Decoder) {
        let batch = decoder.finish();
        self.warnings.extend(batch.warnings);
        self.has_updates_or_deletes |= batch.counts.deletes + batch.counts.updates > 0;
        self.has_updates |= batch.counts.updates > 0;
        self.has_before_images |= decoder.state().has_sent_before_images;
        if batch.rows.num_rows() == 0 {
            return;
        }
        add_columns(&mut self.shape, &batch.shape);
        let doubts =
            batch.shape.traits.doubts.keys().filter(|it| !self.shape.traits.doubts.contains_key(*it));
        self.warnings.extend(doubts.map(|cause| format!("the table will be in doubt: {cause}")));
        self.shape.traits.join(&batch.shape.traits);
        for schema in &batch.shape.schemas {
            if !self.shape.schemas.contains(schema) {
                self.shape.schemas.push(schema.clone());
            }
        }
    }
}

/// Avro, and JSON that is framed for a registry, do not parse.
fn is_json_without_schema(value: &[u8]) -> bool {
    let parsed = serde_json::from_slice::<serde_json::Value>(value);
    parsed.is_ok_and(|value| !value["schema"].is_object() || value.get("payload").is_none())
}
