//! `snowsink demo`: the whole path in one process, with nothing to set up.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use snowsink_engine::source::Input;
use snowsink_engine::source::dump::DumpReader;

use crate::config::Overrides;
use crate::context::TargetArgs;
use crate::{logging, output};

/// Captured from Debezium reading PostgreSQL: a snapshot, and then inserts, updates and deletes.
const EVENTS: &[u8] = include_bytes!("../../demo/events.jsonl.zst");
const PARTITIONS: i32 = 3;
/// Its records have no key, so only one partition keeps them in order.
const KEYLESS_TOPIC: &str = "shop.public.page_views";

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dump = folder.path().join("events.jsonl.zst");
    std::fs::write(&dump, EVENTS)?;
    let kafka = MockCluster::new(1)?;
    let produced = produce(&kafka, &dump)?;
    logging::tell(&format!(
        "{} Debezium events are in an embedded Kafka. Streaming them into the emulator.",
        output::count(produced)
    ));

    let target = TargetArgs { config: None, local: Some(folder.path().join("snowflake")) };
    let overrides = Overrides {
        brokers: Some(kafka.bootstrap_servers()),
        topics: vec!["^shop".into()],
        ..Overrides::default()
    };
    let config = target.load(&overrides)?;
    let context = target.open(&config)?;
    super::run::sink(&context, &config, Input::Kafka { once: true }, None)?;
    for (title, query) in snowsink_tables::queries::demo::views() {
        let rows = context.block_on(context.sql.execute(&query))?;
        writeln!(output::Stdout, "\n{title}\n{}", output::result_table(&rows))?;
    }
    logging::tell(
        "\nNext, your own topics: snowsink run --local DIR --brokers HOST:9092 --topics '^your.prefix'",
    );
    Ok(())
}

fn produce(kafka: &MockCluster<'_, DefaultProducerContext>, dump: &Path) -> Result<u64> {
    // Compressed, since the embedded broker keeps only 5 MiB of each partition.
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.bootstrap_servers()).set("compression.type", "zstd");
    let producer: BaseProducer = config.set("max.in.flight", "1").create()?;
    let mut reader = DumpReader::open(dump, dump)?;
    let (mut topics, mut produced) = (HashSet::new(), 0);
    while let Some(event) = reader.next_record()? {
        let topic = &*event.at.topic;
        if topics.insert(event.at.topic.clone()) {
            kafka.create_topic(topic, if topic == KEYLESS_TOPIC { 1 } else { PARTITIONS }, 1)?;
        }
        let headers = event.headers.0.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        let mut record = BaseRecord::<[u8], [u8]>::to(topic)
            .headers(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert));
        (record.key, record.payload, record.timestamp) =
            (event.key.as_deref(), event.value.as_deref(), event.timestamp_ms);
        producer.send(record).map_err(|(error, _)| error)?;
        produced += 1;
    }
    producer.flush(Duration::from_secs(30))?;
    Ok(produced)
}
