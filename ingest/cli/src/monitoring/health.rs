//! Why the sink is not alive, or not ready. No reason means that it is.

use std::time::{Duration, Instant};

use snowsink_engine::{Snapshot, TableReport, TableState};

use super::watch::{Watch, dotted};

/// Only what a restart could cure: the engine reports several times a second, whatever Kafka and Snowflake do.
pub fn hung(watch: &Watch) -> Vec<String> {
    let silence = watch.history().last_report.elapsed();
    let is_hung = watch.monitor.snapshot().assigned && silence > watch.stall.max(Duration::from_secs(60));
    is_hung.then(|| format!("the engine has been silent for {} s", silence.as_secs())).into_iter().collect()
}

pub fn unready(watch: &Watch) -> Vec<String> {
    [hung(watch), obstacles(&watch.monitor.snapshot(), watch.stall, Instant::now())].concat()
}

fn obstacles(snapshot: &Snapshot, stall: Duration, now: Instant) -> Vec<String> {
    let waiting = (!snapshot.assigned).then(|| "the consumer group has not assigned partitions yet".into());
    let tables = snapshot.tables.iter();
    let tables =
        tables.filter_map(|(name, table)| Some(format!("{} {}", dotted(name), obstacle(table, stall, now)?)));
    snapshot.source_trouble.clone().or(waiting).into_iter().chain(tables).collect()
}

/// What follows the table's name, if it keeps the sink from being ready.
pub fn obstacle(table: &TableReport, stall: Duration, now: Instant) -> Option<String> {
    let reason = table.reason.as_deref();
    if table.state == TableState::Failed {
        return Some(format!("has stopped: {}", reason.unwrap_or_default()));
    }
    let idle = now.saturating_duration_since(table.last_progress?);
    (table.lag > 0 && idle > stall).then(|| {
        let usual = match table.oldest_uncommitted {
            Some(_) => "Snowflake has not committed the rows that it was sent",
            None => "no records arrive from Kafka",
        };
        let (lag, seconds) = (table.lag, idle.as_secs());
        format!("is {lag} offset(s) behind and has not moved for {seconds} s: {}", reason.unwrap_or(usual))
    })
}
