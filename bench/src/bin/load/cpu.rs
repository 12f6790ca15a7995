//! What a row costs a worker in CPU time and wire bytes, with no Kafka or network. Linux only.

use std::sync::Arc;
use std::time::Instant;

use snowsink_decode::Record;
use snowsink_engine::{Budget, Flow, ReadPlan, Reader, ReaderContext, Report, Route, TopicPartition, Tuning};
use snowsink_snowflake::{BinaryFormat, ObjectName};
use snowsink_tables::TableSpec;

use crate::Outcome;
use crate::workload::{Workload, avro_schemas};

const PARTITIONS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    workload: Workload,
    /// How many events a generated workload has.
    #[arg(long, default_value_t = 20_000)]
    events: usize,
    #[arg(long, default_value_t = 10)]
    rounds: usize,
    /// Channels for each partition.
    #[arg(long, default_value_t = 1)]
    channels: usize,
}

/// Batches close after each round, so that no body holds an event twice.
pub fn run(args: &Args) -> Outcome {
    let mut partitions = [const { Vec::new() }; PARTITIONS];
    for event in args.workload.templates(args.events) {
        let hash =
            event.key.iter().fold(0u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
        partitions[(hash >> 16) as usize % PARTITIONS].push(event);
    }
    let (tuning, schemas) = (Tuning::default(), avro_schemas());
    let route = Arc::new(Route::new(TableSpec::new(ObjectName::new("D", "S", "T"))));
    let mut context =
        ReaderContext::new(BinaryFormat::Hex, Budget::new(tuning.memory_bytes), tuning.batch_bytes);
    let mut readers = [(); PARTITIONS].map(|()| {
        let plan =
            ReadPlan { committed: vec![-1; args.channels], shards: args.channels, ..ReadPlan::default() };
        Reader::new(&TopicPartition::new("orders", 0), route.clone(), plan, None, schemas.clone())
    });
    let (now, rows) = (Instant::now(), partitions.iter().map(Vec::len).sum::<usize>() as f64);
    let (mut micros, mut wire_bytes) = (Vec::new(), 0);
    for round in 0..args.rounds {
        let began = cpu_nanos()?;
        for (events, reader) in partitions.iter().zip(&mut readers) {
            for (at, event) in events.iter().enumerate() {
                let (key, value) = (Some(&event.key[..]), Some(&event.value[..]));
                let offset = (round * events.len() + at) as i64;
                reader.prefetch(events.get(at + 1).map_or(&[], |next| &next.value));
                let record = Record { offset, timestamp_ms: None, key, value, headers: &() };
                assert_eq!(reader.record(&record, &(), now, &mut context), Flow::Go);
            }
            assert_eq!(reader.close_batch(&mut context), Flow::Go);
        }
        micros.push((cpu_nanos()? - began) as f64 / 1000.0 / rows);
        wire_bytes = 0;
        for report in context.reports.drain(..) {
            let Report::Batch(batch) = report else { return Err("a partition stopped".into()) };
            assert_eq!(batch.stats.bad, 0);
            wire_bytes += batch.stats.wire_bytes;
        }
    }
    micros.sort_by(f64::total_cmp);
    let (micros, wire_bytes) = (micros[micros.len() / 2], wire_bytes as f64 / rows);
    println!("{}", serde_json::json!({ "micros_per_row": micros, "wire_bytes_per_row": wire_bytes }));
    Ok(())
}

fn cpu_nanos() -> Result<u64, Box<dyn std::error::Error>> {
    // Yielding brings the scheduler's count up to date.
    std::thread::yield_now();
    let stat = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(stat.split(' ').next().unwrap_or_default().parse()?)
}
