//! Produces a workload partitioned by key, as fast as possible or at a steady rate.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Timestamp};

use crate::Outcome;
use crate::workload::{Round, Workload};

/// A paced run repeats this many events, since it measures time and not compression.
const PACED_TEMPLATES: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    brokers: String,
    workload: Workload,
    count: usize,
    partitions: u64,
    #[arg(required = true)]
    topics: Vec<String>,
    /// Events a second.
    #[arg(long)]
    rate: Option<f64>,
    /// Batches as Kafka's own producer makes them by default: 16 KB, and no compression. Otherwise 256 KB with lz4.
    #[arg(long)]
    default_producer: bool,
}

#[derive(Default)]
struct Delivered {
    count: AtomicUsize,
    /// The longest time from a record's creation until Kafka had taken it.
    slowest_ms: AtomicI64,
}

impl ClientContext for Delivered {}

impl ProducerContext for Delivered {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let Ok(message) = result else { return };
        self.count.fetch_add(1, Relaxed);
        let (now, created) = (Timestamp::now().to_millis(), message.timestamp().to_millis());
        self.slowest_ms.fetch_max(now.zip(created).map_or(0, |(now, created)| now - created), Relaxed);
    }
}

pub fn run(args: &Args) -> Outcome {
    let templates = args.workload.templates(if args.rate.is_some() { PACED_TEMPLATES } else { args.count });
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &args.brokers)
        .set("compression.type", "lz4")
        .set("enable.idempotence", "true");
    config.set("linger.ms", if args.rate.is_some() { "20" } else { "200" }).set("batch.size", "262144");
    if args.default_producer {
        config.set("compression.type", "none").set("batch.size", "16384").set("linger.ms", "5");
    }
    // Its own thread takes each delivery report as it comes, so that `slowest_ms` times Kafka and not this loop.
    let producer: ThreadedProducer<Delivered> =
        config.set("queue.buffering.max.kbytes", "524288").create_with_context(Delivered::default())?;
    producer.client().fetch_metadata(None, Duration::from_secs(30))?;

    let (began, mut value, mut round) = (Instant::now(), Vec::new(), Round::new(0));
    for sent in 0..args.count {
        let (number, template) = (sent / templates.len(), &templates[sent % templates.len()]);
        if sent % templates.len() == 0 {
            round = Round::new(number as u64);
        }
        round.vary(template, &mut value);
        let mut hasher = DefaultHasher::new();
        (&template.key, number).hash(&mut hasher);
        let (place, partition) = (hasher.finish() / args.partitions, hasher.finish() % args.partitions);
        let topic = &args.topics[place as usize % args.topics.len()];
        let mut record = BaseRecord::to(topic).key(&template.key).payload(&value).partition(partition as i32);
        while let Err((error, unsent)) = producer.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            record = unsent;
            std::thread::sleep(Duration::from_millis(10));
        }
        if sent % 16 == 0 {
            let due = args.rate.map_or(began, |rate| began + Duration::from_secs_f64(sent as f64 / rate));
            if due > Instant::now() + Duration::from_millis(2) {
                std::thread::sleep(due - Instant::now());
            }
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    producer.flush(Duration::from_secs(300))?;
    let delivered = producer.context().count.load(Relaxed);
    if delivered != args.count {
        return Err(format!("Kafka took {delivered} of {} events", args.count).into());
    }
    let slowest_ms = producer.context().slowest_ms.load(Relaxed);
    println!("{}", serde_json::json!({ "rate": delivered as f64 / seconds, "slowest_ms": slowest_ms }));
    Ok(())
}
