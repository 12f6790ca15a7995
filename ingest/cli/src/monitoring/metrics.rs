//! Prometheus metrics, made from the engine's snapshot at each scrape. They cost nothing in between.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use snowsink_engine::{TableReport, TableState};
use snowsink_ops::TableRouter;
use snowsink_snowflake::ObjectName;

use super::watch::{Watch, age_seconds, dotted, staleness_seconds};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Linux reports CPU time in these, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// A counter's name gets `_total`. A table for which there is no value has no series.
type PerTable = (MetricType, &'static str, &'static str, fn(&TableReport) -> Option<f64>);

#[rustfmt::skip]
const PER_TABLE: &[PerTable] = &[
    (Counter, "records", "Kafka records committed", |t| whole(t.totals.records)),
    (Counter, "input_bytes", "Bytes of those records", |t| whole(t.totals.input_bytes)),
    (Counter, "billed_bytes", "Uncompressed bytes of values, which Snowflake bills", |t| whole(t.totals.billed_bytes)),
    (Counter, "sent_bytes", "Compressed bytes sent", |t| whole(t.totals.wire_bytes)),
    (Counter, "commits", "Requests that Snowflake committed", |t| whole(t.totals.commits)),
    (Counter, "commit_latency_seconds", "Time from acceptance to commit, summed over those requests",
        |t| Some(t.totals.commit_latency.as_secs_f64())),
    (Counter, "retries", "Requests that failed and were tried again", |t| whole(t.totals.retries)),
    (Counter, "dead_letters", "Records that could not become rows", |t| whole(t.totals.dead_letters)),
    (Counter, "rescued_values", "Values written to __RESCUED", |t| whole(t.totals.counts.rescued)),
    (Counter, "rejected_rows", "Rows that Snowflake dropped", |t| whole(t.totals.rejected)),
    (Counter, "filtered_records", "Records that a filter left out", |t| whole(t.totals.counts.filtered)),
    (Counter, "lost_placeholders", "TOAST placeholders with no earlier value",
        |t| whole(t.totals.counts.lost_placeholders)),
    (Gauge, "partitions", "Partitions that this process owns", |t| whole(t.partitions as u64)),
    (Gauge, "lag_offsets", "Offsets in them that Snowflake has not committed", |t| whole(t.lag)),
    (Gauge, "oldest_uncommitted_seconds", "Age of the oldest row that was read and is not committed",
        |t| age_seconds(t.oldest_uncommitted).or(Some(0.0))),
    (Gauge, "held_back", "1 while a partition waits for its channels' rate limit", |t| whole(t.held_back.into())),
    (Gauge, "current_problem", "1 if the last check of the current-state table found a problem",
        |t| whole(t.current.as_ref()?.problem.is_some().into())),
    (Gauge, "in_doubt", "1 if the current-state table may differ from the source",
        |t| whole((!t.current.as_ref()?.doubts.is_empty()).into())),
    (Gauge, "current_staleness_seconds", "Age of the dynamic table's data timestamp, as last checked",
        |t| t.current.as_ref()?.data_timestamp_ms.map(staleness_seconds)),
];

const STATES: [TableState; 5] =
    [TableState::New, TableState::Snapshot, TableState::Streaming, TableState::Retrying, TableState::Failed];

fn whole(number: u64) -> Option<f64> {
    Some(number as f64)
}

pub fn encode(watch: Arc<Watch>) -> Result<String, fmt::Error> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape(watch)));
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}

struct Scrape(Arc<Watch>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let snapshot = self.0.monitor.snapshot();
        let tables: Vec<_> =
            snapshot.tables.iter().map(|(name, report)| (dotted(name), name, report)).collect();
        self.process(&mut encoder, snapshot.queued_bytes)?;
        let ages = self.0.source_ages(&snapshot).map(|(source, age)| (vec![("source", source)], age));
        let help = "Time since the source's last event or heartbeat";
        family(&mut encoder, Gauge, "snowsink_source_age_seconds", help, ages)?;
        for (kind, name, help, value) in PER_TABLE {
            let series = tables
                .iter()
                .filter_map(|(label, _, table)| Some((vec![("table", &**label)], value(table)?)));
            family(&mut encoder, *kind, &format!("snowsink_{name}"), help, series)?;
        }
        self.labelled(&mut encoder, &tables)
    }
}

impl Scrape {
    fn process(&self, encoder: &mut DescriptorEncoder<'_>, queued_bytes: usize) -> fmt::Result {
        let is_ready = self.0.unready().is_empty();
        let version = vec![("version", env!("CARGO_PKG_VERSION")), ("name", &self.0.name)];
        family(encoder, Gauge, "snowsink_build_info", "The release, and the sink's name", [(version, 1.0)])?;
        let values = [
            (Gauge, "snowsink_ready", "1 if /readyz passes", whole(is_ready.into())),
            (
                Gauge,
                "snowsink_queued_bytes",
                "Request bodies and dead letters in memory",
                whole(queued_bytes as u64),
            ),
            (Gauge, "process_resident_memory_bytes", "Resident memory", resident_bytes()),
            (Counter, "process_cpu_seconds", "User and system CPU time", cpu_seconds()),
        ];
        values.into_iter().try_for_each(|(kind, name, help, value)| {
            family(encoder, kind, name, help, value.map(|value| (Labels::new(), value)))
        })
    }

    /// The metrics that have a second label, or need the table's settings.
    fn labelled(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        tables: &[(String, &ObjectName, &TableReport)],
    ) -> fmt::Result {
        let rows = tables.iter().flat_map(|(label, _, table)| {
            let n = &table.totals.counts;
            [
                ("read", n.reads),
                ("create", n.creates),
                ("update", n.updates),
                ("delete", n.deletes),
                ("truncate", n.truncates),
            ]
            .map(|(op, rows)| (vec![("table", &**label), ("op", op)], rows as f64))
        });
        family(encoder, Counter, "snowsink_rows", "Changes committed, by what they did at the source", rows)?;

        let states = tables.iter().flat_map(|(label, _, table)| {
            STATES.map(|state| {
                (vec![("table", &**label), ("state", state.name())], u8::from(table.state == state).into())
            })
        });
        family(encoder, Gauge, "snowsink_table_state", "1 for the state that the table is in", states)?;

        let stuck = tables.iter().map(|(label, _, table)| {
            (vec![("table", &**label)], u8::from(self.0.obstacle(table).is_some()).into())
        });
        family(encoder, Gauge, "snowsink_table_stuck", "1 if the table has stopped or stalled", stuck)?;

        let current = tables.iter().filter_map(|(label, _, table)| {
            Some((vec![("table", &**label), ("state", table.current.as_ref()?.state.as_deref()?)], 1.0))
        });
        family(
            encoder,
            Gauge,
            "snowsink_current_state",
            "The current-state table's state, as last checked",
            current,
        )?;

        let lags = tables.iter().filter_map(|(label, name, table)| {
            table.current.as_ref()?.data_timestamp_ms?;
            let minutes = self.0.routing.route_to(name).spec.target_lag_minutes;
            (minutes > 0).then(|| (vec![("table", &**label)], f64::from(minutes) * 60.0))
        });
        family(encoder, Gauge, "snowsink_current_target_lag_seconds", "The dynamic table's target lag", lags)
    }
}

fn family<'a>(
    encoder: &mut DescriptorEncoder<'_>,
    kind: MetricType,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels<'a>, f64)>,
) -> fmt::Result {
    let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
    series.into_iter().try_for_each(|(labels, value)| {
        let write = |metric: &mut prometheus_client::encoding::MetricEncoder<'_>| match kind {
            Counter => metric.encode_counter::<NoLabelSet, _, u64>(&value, None),
            _ => metric.encode_gauge(&value),
        };
        if labels.is_empty() { write(&mut metric) } else { write(&mut metric.encode_family(&labels)?) }
    })
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kilobytes.parse().ok().map(|kilobytes: f64| kilobytes * 1024.0)
}

fn cpu_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // utime and stime, counted from the field after the program's name.
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>().map(|ticks| ticks / TICKS_PER_SECOND)
}
