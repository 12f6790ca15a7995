//! Whether workers get in each other's way: they share the memory budget, the schemas and the allocator.

use std::sync::Arc;
use std::time::Instant;

use snowsink_decode::{Record, Schemas};
use snowsink_engine::budget::Budget;
use snowsink_engine::partition::ReadPlan;
use snowsink_engine::settings::{Route, Tuning};
use snowsink_engine::source::TopicPartition;
use snowsink_engine::worker::{Flow, Reader, ReaderContext};
use snowsink_snowflake::ndjson::Encoder;
use snowsink_snowflake::{BinaryFormat, ObjectName};
use snowsink_tables::TableSpec;

use crate::Outcome;
use crate::workload::{Template, Workload};

const EVENTS_PER_WORKER: usize = 100_000;
const ROUNDS: usize = 7;

pub fn run() -> Outcome {
    let templates = Workload::Schemas.templates(0);
    let route = Arc::new(Route::new(TableSpec::new(ObjectName::new("D", "S", "T"))));
    let (budget, schemas) = (Budget::new(Tuning::default().memory_bytes), Schemas::default());
    let rate = |workers: usize| {
        let began = Instant::now();
        std::thread::scope(|threads| {
            for worker in 0..workers {
                // Each starts elsewhere, so that neither fills the cache for the other.
                let events =
                    templates.iter().cycle().skip(worker * templates.len() / 2).take(EVENTS_PER_WORKER);
                threads.spawn(|| work(events, route.clone(), budget.clone(), schemas.clone()));
            }
        });
        (workers * EVENTS_PER_WORKER) as f64 / began.elapsed().as_secs_f64()
    };
    let (one, two): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(|_| (rate(1), rate(2))).unzip();
    println!("{}", serde_json::json!({ "one": one, "two": two }));
    Ok(())
}

fn work<'a>(events: impl Iterator<Item = &'a Template>, route: Arc<Route>, budget: Budget, schemas: Schemas) {
    let (encoder, batch_bytes) = (Encoder::new(BinaryFormat::Hex), Tuning::default().batch_bytes);
    let mut tools = ReaderContext { encoder, budget, batch_bytes, reports: Vec::new() };
    let plan = ReadPlan {
        partitions: 0,
        order: Default::default(),
        from: None,
        epoch: 0,
        columns: Vec::new(),
        committed: vec![-1],
        shards: 1,
        expect: None,
    };
    let mut reader = Reader::new(&TopicPartition::new("orders", 0), route, plan, None, schemas);
    let now = Instant::now();
    for (offset, event) in (0..).zip(events) {
        let record = Record {
            offset,
            timestamp_ms: None,
            key: Some(&event.key),
            value: Some(&event.value),
            headers: &(),
        };
        assert_eq!(reader.record(&record, &(), now, &mut tools), Flow::Go);
        assert!(tools.reports.drain(..).all(|(_, tally)| tally.bad == 0));
    }
}
