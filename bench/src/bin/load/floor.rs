//! What no sink can avoid: taking the records from Kafka, and compressing the rows.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use snowsink_decode::{Decoder, Origin, Record};
use snowsink_engine::source::kafka::{Cluster, Fetcher, KafkaSettings};
use snowsink_engine::source::{Item, RecordSource, Topics};
use snowsink_engine::{TopicPartition, Tuning};
use snowsink_snowflake::BinaryFormat;
use snowsink_snowflake::ndjson::Encoder;

use crate::Outcome;
use crate::workload::avro_schemas;

const SAMPLE_BYTES: usize = 60 << 20;

#[derive(clap::Args)]
pub struct Source {
    brokers: String,
    pattern: String,
}

impl Source {
    /// Uses the sink's own fetcher and settings, which cost less than the `rdkafka` crate's `poll`.
    /// Ends when `take` returns false.
    fn consume(&self, mut take: impl FnMut(usize, &TopicPartition, &Record<'_>) -> bool) -> Outcome {
        let topics = Topics::new([self.pattern.as_str()])?;
        let kafka = KafkaSettings { brokers: self.brokers.clone(), topics, ..KafkaSettings::default() };
        let cluster = Cluster::new(&kafka, "floor")?;
        let partitions = cluster.partitions(&kafka.topics)?;
        let ends = cluster.ends(&partitions)?;
        let (wake, woken) = std::sync::mpsc::channel();
        let mut fetcher = Fetcher::new(&kafka, move || _ = wake.send(()))?;
        partitions.iter().enumerate().try_for_each(|(id, at)| fetcher.start(id, at, None))?;

        let mut left: i64 = ends.values().sum();
        while left > 0 {
            let more = fetcher.poll(&mut |id, item| {
                if let Item::Record(record, ..) = item {
                    left = if take(id, &partitions[id], record) { left - 1 } else { 0 };
                }
            })?;
            if !more && left > 0 {
                woken.recv_timeout(Duration::from_secs(30))?;
            }
        }
        Ok(())
    }
}

pub fn discard(source: &Source) -> Outcome {
    let mut records = 0;
    source.consume(|_, _, _| {
        records += 1;
        true
    })?;
    println!("{}", serde_json::json!({ "records": records }));
    Ok(())
}

pub fn times(source: &Source) -> Outcome {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    source.consume(|_, at, record| {
        writeln!(out, "{} {} {} {}", at.topic, at.partition, record.offset, record.timestamp_ms.unwrap_or(0))
            .is_ok()
    })?;
    Ok(out.flush()?)
}

/// Each batch is compressed in one call, with a context that is reused.
pub fn compress(source: &Source) -> Outcome {
    let (schemas, batch_bytes) = (avro_schemas(), Tuning::default().batch_bytes);
    let mut encoder = Encoder::new(BinaryFormat::Hex);
    let mut decoders: Vec<Option<Decoder>> = Vec::new();
    let (mut texts, mut rows, mut sampled) = (Vec::new(), 0, 0);
    let mut close = |decoder: &mut Decoder| {
        let batch = decoder.finish().rows;
        rows += batch.num_rows();
        let now_ms = 1_800_000_000_000;
        texts.push(encoder.ndjson(&batch, now_ms).expect("the batch encodes").to_vec());
    };
    source.consume(|id, at, record| {
        decoders.resize_with(decoders.len().max(id + 1), || None);
        let origin = || Origin { topic: at.topic.to_string(), partition: at.partition, ..Origin::default() };
        let decoder =
            decoders[id].get_or_insert_with(|| Decoder::new(Arc::default(), origin(), &[], schemas.clone()));
        let before = decoder.bytes();
        decoder.push(record).expect("the workload decodes");
        sampled += decoder.bytes() - before;
        if decoder.bytes() >= batch_bytes {
            close(decoder);
        }
        sampled < SAMPLE_BYTES
    })?;
    decoders.iter_mut().flatten().filter(|decoder| decoder.rows() > 0).for_each(close);

    let mut compressor = zstd::bulk::Compressor::new(1)?;
    let mut packed =
        Vec::with_capacity(zstd::zstd_safe::compress_bound(texts.iter().map(Vec::len).max().unwrap_or(0)));
    let began = Instant::now();
    let bytes = texts
        .iter()
        .map(|text| compressor.compress_to_buffer(text, &mut packed))
        .sum::<Result<usize, _>>()?;
    let seconds = began.elapsed().as_secs_f64();
    println!("{}", serde_json::json!({ "rows": rows, "seconds": seconds, "bytes": bytes }));
    Ok(())
}
