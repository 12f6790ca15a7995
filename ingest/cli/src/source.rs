//! Kafka or a dump, for commands that look at the source without running the sink.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use snowsink_engine::inbox::Offsets;
use snowsink_engine::partition::GroupOffset;
use snowsink_engine::source::dump::Dump;
use snowsink_engine::source::kafka::{Cluster, Fetcher, KafkaSettings};
use snowsink_engine::source::{Item, RecordSource, TopicPartition, Topics};
use snowsink_engine::token::LogIdentity;

use crate::config::{Config, Overrides};
use crate::usage;

pub use snowsink_engine::source::dump::{DumpRecord as OwnedRecord, OwnedHeaders};

/// How long Kafka may take to send the next record of a partition that has one.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// Reading through a gap of this many offsets costs less than starting again after it.
const NEAR: i64 = 5000;

#[derive(clap::Args)]
#[group(id = "source")]
pub struct SourceArgs {
    #[command(flatten)]
    pub overrides: Overrides,
    /// The source is this dump, in place of Kafka.
    #[arg(long, value_name = "DUMP")]
    pub from: Option<PathBuf>,
}

pub enum Source {
    Kafka(Cluster, KafkaSettings),
    Dump(Dump),
}

pub struct Topic {
    pub name: String,
    pub identity: LogIdentity,
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    pub at: TopicPartition,
    /// The source has the offsets `earliest..end`.
    pub earliest: i64,
    pub end: i64,
    pub group: Option<GroupOffset>,
}

impl SourceArgs {
    /// `None` when neither brokers nor a dump are given.
    pub fn open_if_given(&self, config: &Config) -> Result<Option<Source>> {
        Ok(match &self.from {
            Some(path) => Some(Source::Dump(Dump::new(path).map_err(usage)?)),
            None if config.kafka.brokers.is_empty() => None,
            None => Some(Source::kafka(config)?),
        })
    }

    pub fn open(&self, config: &Config) -> Result<Source> {
        self.open_if_given(config)?
            .ok_or_else(|| usage("no source: set `brokers` under [kafka], or use `--brokers` or `--from`"))
    }

    /// The topics that a run would read.
    pub fn topics(&self, config: &Config) -> Result<Topics> {
        if self.from.is_none() {
            config.require_kafka().map_err(usage)?;
        }
        let all = self.from.is_some() && !config.topics_are_chosen;
        Ok(if all { Topics::default() } else { config.kafka.topics.clone() })
    }
}

impl Source {
    pub fn kafka(config: &Config) -> Result<Self> {
        Ok(Self::Kafka(Cluster::new(&config.kafka, &config.name).map_err(Error::msg)?, config.kafka.clone()))
    }

    /// The topics that match, by name.
    pub fn topics(&self, wanted: &Topics) -> Result<Vec<Topic>> {
        match self {
            Self::Kafka(cluster, _) => kafka_topics(cluster, wanted),
            Self::Dump(dump) => dump.ends(wanted).and_then(|ends| {
                by_topic(&Offsets::new(), ends, HashMap::new(), |_| Ok(LogIdentity::dump()))
            }),
        }
        .map_err(Error::msg)
    }

    /// Those of them that go to tables. A pattern may match the topic of the dead letters, which does not.
    pub fn topics_for_tables(&self, wanted: &Topics, dead_letters: Option<&str>) -> Result<Vec<Topic>> {
        let mut topics = self.topics(wanted)?;
        topics.retain(|topic| dead_letters != Some(&topic.name));
        Ok(topics)
    }

    pub fn topic(&self, name: &str) -> Result<Option<Topic>> {
        let all = match self {
            Self::Kafka(..) => self.topics(&Topics::new([name]).map_err(Error::msg)?)?,
            Self::Dump(_) => self.topics(&Topics::default())?,
        };
        Ok(all.into_iter().find(|topic| topic.name == name))
    }

    /// The records at these ascending offsets. Those that the source no longer has are left out.
    pub fn records(&self, partition: &Partition, offsets: &[i64]) -> Result<Vec<OwnedRecord>> {
        let mut records = Vec::new();
        let reach = if matches!(self, Self::Dump(_)) { i64::MAX } else { NEAR };
        for run in offsets.chunk_by(|a, b| b - a <= reach) {
            self.scan(partition, run[0]..run[run.len() - 1] + 1, |record| {
                records.extend(run.binary_search(&record.offset).is_ok().then_some(record));
            })?;
        }
        Ok(records)
    }

    /// Visits the records that the partition has in `range`, in order.
    pub fn scan(
        &self,
        partition: &Partition,
        range: std::ops::Range<i64>,
        mut visit: impl FnMut(OwnedRecord),
    ) -> Result<()> {
        self.scan_while(partition, range, |record| {
            visit(record);
            true
        })
    }

    /// The same, until `visit` returns false.
    pub fn scan_while(
        &self,
        partition: &Partition,
        range: std::ops::Range<i64>,
        mut visit: impl FnMut(OwnedRecord) -> bool,
    ) -> Result<()> {
        let (at, range) = (&partition.at, range.start.max(partition.earliest)..range.end.min(partition.end));
        if range.is_empty() {
            return Ok(());
        }
        let settings = match self {
            Self::Kafka(_, settings) => settings,
            Self::Dump(dump) => {
                let mut reader = dump.read().map_err(Error::msg)?;
                while let Some(record) = reader.next_record().map_err(Error::msg)? {
                    if record.at == *at && range.contains(&record.offset) && !visit(record) {
                        break;
                    }
                }
                return Ok(());
            }
        };
        let (wake, woken) = std::sync::mpsc::sync_channel(1);
        let mut feed = Fetcher::new(settings, move || _ = wake.try_send(())).map_err(Error::msg)?;
        feed.start(0, at, Some(range.start)).map_err(Error::msg)?;
        let (mut next, mut heard, mut problem) = (range.start, Instant::now(), None);
        while next < range.end {
            let more = feed.poll(&mut |_, item| {
                heard = Instant::now();
                match item {
                    _ if next >= range.end => {}
                    Item::Record(record, headers, _) if range.contains(&record.offset) => {
                        let wants_more = visit(OwnedRecord {
                            at: at.clone(),
                            offset: record.offset,
                            timestamp_ms: record.timestamp_ms,
                            key: record.key.map(Vec::from),
                            value: record.value.map(Vec::from),
                            headers: OwnedHeaders(headers.all()),
                        });
                        // The time that a visit takes is not Kafka's.
                        (next, heard) =
                            (if wants_more { record.offset + 1 } else { range.end }, Instant::now());
                    }
                    Item::Record(record, ..) => next = next.max(record.offset),
                    Item::CaughtUp { .. } => next = range.end,
                    Item::OutOfRange => {
                        problem = Some("records expired while they were read; try again".into())
                    }
                    Item::Broken(reason) => problem = Some(reason),
                }
            });
            if let Some(problem) = problem.take().filter(|_| next < range.end) {
                bail!("{at}: {problem}");
            }
            if heard.elapsed() > FETCH_TIMEOUT {
                return Err(anyhow!("Kafka does not send offset {next} of {at}"));
            }
            if !more.map_err(Error::msg)? && next < range.end {
                _ = woken.recv_timeout(Duration::from_millis(200));
            }
        }
        Ok(())
    }
}

fn kafka_topics(cluster: &Cluster, wanted: &Topics) -> Result<Vec<Topic>, String> {
    let partitions = cluster.partitions(wanted)?;
    let mut names: Vec<&str> = partitions.iter().map(|at| &*at.topic).collect();
    names.dedup();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let described = cluster.describe(&names)?;
    let identity = |name: &str| match described.get(name) {
        Some(facts) => facts.clone().map(|(identity, _)| identity),
        None => Err(format!("the topic {name} was just deleted; try again")),
    };
    by_topic(
        &cluster.beginnings(&partitions)?,
        cluster.ends(&partitions)?,
        cluster.group_offsets(&partitions)?,
        identity,
    )
}

fn by_topic(
    beginnings: &Offsets,
    ends: Offsets,
    mut marks: HashMap<TopicPartition, GroupOffset>,
    identity: impl Fn(&str) -> Result<LogIdentity, String>,
) -> Result<Vec<Topic>, String> {
    let mut topics: BTreeMap<String, Vec<Partition>> = BTreeMap::new();
    for (at, end) in BTreeMap::from_iter(ends) {
        let (earliest, group) = (beginnings.get(&at).copied().unwrap_or(0), marks.remove(&at));
        topics.entry(at.topic.to_string()).or_default().push(Partition { at, earliest, end, group });
    }
    let topic = |(name, partitions): (String, _)| Ok(Topic { identity: identity(&name)?, name, partitions });
    topics.into_iter().map(topic).collect()
}
