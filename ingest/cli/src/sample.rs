//! What a run would make of the source's records, learned without sending any.
//!
//! A dump is read whole. Of each Kafka partition only the first and the last records are read: the first show
//! a snapshot's schema, and the last today's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use futures_util::{StreamExt, stream};
use snowsink_decode::{Column, DecodeError, Decoder, Key, Origin, Record, Shape};
use snowsink_engine::settings::Route;
use snowsink_engine::source::kafka::{Fetcher, KafkaSettings};
use snowsink_engine::source::{Item, RecordSource, TopicPartition};
use snowsink_snowflake::ObjectName;
use snowsink_tables::Ddl;

use crate::context::Context;
use crate::source::{Source, Topic};

pub const TABLES_AT_ONCE: usize = 8;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// The rows are thrown away, so this only bounds the memory of hundreds of decoders.
const BATCH_BYTES: usize = 128 << 10;

#[derive(clap::Args)]
#[group(id = "sampling")]
pub struct SampleArgs {
    /// How many records to read at each end of each Kafka partition.
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,
}

/// What the records of one table's topics have shown.
pub struct TableSample {
    pub route: Arc<Route>,
    /// The topics that made rows.
    pub topics: Vec<String>,
    pub records: u64,
    /// Every column that was seen, and the last key.
    pub shape: Shape,
    pub has_updates_or_deletes: bool,
    pub lacks_schemas: bool,
    pub warnings: BTreeSet<String>,
    pub bad_records: u64,
    pub first_bad_record: Option<String>,
    /// Why a run would stop the table.
    pub stop: Option<String>,
}

struct Reader {
    route: Arc<Route>,
    decoder: Decoder,
    has_rows: bool,
}

impl SampleArgs {
    /// Has an entry for the table of each topic. With `ddl`, fields are bound to the columns that exist.
    pub fn read(
        &self,
        context: &Context,
        ddl: Option<&Ddl>,
        source: &Source,
        topics: &[Topic],
    ) -> Result<BTreeMap<ObjectName, TableSample>> {
        let (settings, mut tables) = (&context.settings, BTreeMap::new());
        settings.router.learn(&mut topics.iter().map(|topic| &*topic.name));
        let readers =
            stream::iter(topics).map(async |topic| (&*topic.name, Reader::new(context, ddl, topic).await));
        let mut readers: HashMap<_, _> = context.runtime.block_on(readers.buffered(TABLES_AT_ONCE).collect());
        for Reader { route, .. } in readers.values() {
            tables.entry(route.spec.table.clone()).or_insert_with(|| TableSample::new(route.clone()));
        }

        let mut visit = |at: &TopicPartition, record: &Record<'_>| {
            if let Some(reader) = readers.get_mut(&*at.topic)
                && let Some(table) = tables.get_mut(&reader.route.spec.table)
                && table.stop.is_none()
            {
                let pushed = settings.registry.push(context.runtime.handle(), &mut reader.decoder, record);
                table.note(reader, at, record, pushed);
            }
        };
        match source {
            Source::Kafka(_, kafka) => fetch(kafka, &self.ranges(topics), &mut visit)?,
            Source::Dump(dump) => {
                let mut records = dump.read().map_err(Error::msg)?;
                while let Some(record) = records.next_record().map_err(Error::msg)? {
                    visit(&record.at, &record.as_record());
                }
            }
        }
        for reader in readers.values_mut() {
            tables
                .entry(reader.route.spec.table.clone())
                .and_modify(|table| table.absorb(&mut reader.decoder));
        }
        Ok(tables)
    }

    /// The first records of each partition, and then the last.
    fn ranges<'a>(&self, topics: &'a [Topic]) -> [Vec<(&'a TopicPartition, Range<i64>)>; 2] {
        let (size, mut rounds) = (i64::from(self.sample), [Vec::new(), Vec::new()]);
        for partition in topics.iter().flat_map(|topic| &topic.partitions) {
            let head = partition.earliest..partition.end.min(partition.earliest + size);
            let tail = head.end.max(partition.end - size)..partition.end;
            for (round, range) in rounds.iter_mut().zip([head, tail]).filter(|(_, range)| !range.is_empty()) {
                round.push((&partition.at, range));
            }
        }
        rounds
    }
}

impl Reader {
    async fn new(context: &Context, ddl: Option<&Ddl>, topic: &Topic) -> Self {
        let route = context.settings.router.route(&topic.name);
        // A table that cannot be looked at is reported when it is planned.
        let known: Vec<Column> = match ddl {
            Some(ddl) => ddl.observe(&route.spec).await.ok().flatten().unwrap_or_default(),
            None => Vec::new(),
        };
        // One decoder stands for all partitions. As the last of them, it warns of what several can cause.
        let partition = topic.partitions.last().map_or(0, |last| last.at.partition);
        let origin = Origin {
            topic: topic.name.clone(),
            partition,
            shared_table: route.spec.shared,
            ..Origin::default()
        };
        let decoder = Decoder::new(route.decode.clone(), origin, &known, context.settings.registry.schemas());
        Self { route, decoder, has_rows: false }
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

    fn note(
        &mut self,
        reader: &mut Reader,
        at: &TopicPartition,
        record: &Record<'_>,
        pushed: Result<usize, DecodeError>,
    ) {
        let placed = |problem: &DecodeError| format!("{at} offset {}: {problem}", record.offset);
        self.records += 1;
        match pushed {
            Ok(1..) if !reader.has_rows => {
                reader.has_rows = true;
                self.lacks_schemas |= record.value.is_some_and(is_json_without_schema);
                self.admit(&at.topic, &reader.route);
            }
            Ok(_) => {}
            Err(problem @ DecodeError::BadRecord(_)) => {
                self.bad_records += 1;
                self.first_bad_record.get_or_insert_with(|| placed(&problem));
            }
            Err(problem) => self.stop = Some(placed(&problem)),
        }
        if reader.decoder.bytes() > BATCH_BYTES {
            self.absorb(&mut reader.decoder);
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
        if batch.rows.num_rows() == 0 {
            return;
        }
        for column in &batch.shape.columns {
            if !self.shape.columns.iter().any(|known| known.name == column.name) {
                self.shape.columns.push(column.clone());
            }
        }
        let doubts =
            batch.shape.traits.doubts.keys().filter(|it| !self.shape.traits.doubts.contains_key(*it));
        self.warnings.extend(doubts.map(|cause| format!("the table will be in doubt: {cause}")));
        self.shape.traits.join(&batch.shape.traits);
        for schema in &batch.shape.schemas {
            if !self.shape.schemas.contains(schema) {
                self.shape.schemas.push(schema.clone());
            }
        }
        if batch.shape.key != Key::Unknown {
            self.shape.key = batch.shape.key.clone();
        }
    }
}

/// Avro, and JSON that is framed for a registry, do not parse.
fn is_json_without_schema(value: &[u8]) -> bool {
    let parsed = serde_json::from_slice::<serde_json::Value>(value);
    parsed.is_ok_and(|value| !value["schema"].is_object() || value.get("payload").is_none())
}

/// Reads all ranges of a round at once, as one partition after the other would take minutes.
fn fetch(
    kafka: &KafkaSettings,
    rounds: &[Vec<(&TopicPartition, Range<i64>)>],
    visit: &mut dyn FnMut(&TopicPartition, &Record<'_>),
) -> Result<()> {
    let (wake, woken) = std::sync::mpsc::sync_channel(1);
    let mut feed = Fetcher::new(kafka, move || _ = wake.try_send(())).map_err(Error::msg)?;
    for round in rounds {
        for (lane, (at, range)) in round.iter().enumerate() {
            feed.start(lane, at, Some(range.start)).map_err(Error::msg)?;
        }
        let (mut open, mut heard): (BTreeSet<_>, _) = ((0..round.len()).collect(), Instant::now());
        while let Some(&waiting) = open.first() {
            let (mut ended, mut broken) = (Vec::new(), None);
            let more = feed.poll(&mut |lane, item| {
                let (at, range) = &round[lane];
                let is_last = match item {
                    Item::Record(record, ..) => {
                        range.contains(&record.offset).then(|| visit(at, record));
                        record.offset + 1 >= range.end
                    }
                    // Records that have just expired are of no interest.
                    Item::CaughtUp { .. } | Item::OutOfRange => true,
                    Item::Broken(reason) => broken.replace(format!("{at}: {reason}")).is_some(),
                };
                ended.extend((is_last && open.remove(&lane)).then_some(*at));
                heard = Instant::now();
            });
            ended.into_iter().for_each(|at| feed.stop(at));
            if let Some(reason) = broken {
                bail!(reason);
            }
            if heard.elapsed() > FETCH_TIMEOUT {
                bail!(
                    "Kafka sends no records of {}; check that its leader's advertised address can be reached",
                    round[waiting].0
                );
            }
            if !more.map_err(Error::msg)? && !open.is_empty() {
                _ = woken.recv_timeout(Duration::from_millis(200));
            }
        }
    }
    Ok(())
}
