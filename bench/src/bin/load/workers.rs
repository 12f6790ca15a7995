//! Whether workers get in each other's way: they share the memory budget, the schemas and the allocator.

use std::sync::Arc;
use std::time::Instant;

use snowsink_decode::{Record, Schemas};
use snowsink_engine::{Budget, Flow, ReadPlan, Reader, ReaderContext, Report, Route, TopicPartition, Tuning};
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
    let mut context = ReaderContext::new(BinaryFormat::Hex, budget, Tuning::default().batch_bytes);
    let mut reader =
        Reader::new(&TopicPartition::new("orders", 0), route, ReadPlan::default(), None, schemas);
    let now = Instant::now();
    for (offset, event) in (0..).zip(events) {
        let record = Record {
            offset,
            timestamp_ms: None,
            key: Some(&event.key),
            value: Some(&event.value),
            headers: &(),
        };
        assert_eq!(reader.record(&record, &(), now, &mut context), Flow::Go);
        assert!(
            context.reports.drain(..).all(|it| matches!(it, Report::Batch(batch) if batch.stats.bad == 0))
        );
    }
}
