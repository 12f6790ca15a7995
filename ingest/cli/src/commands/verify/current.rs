//! The current-state table against what the whole changelog says that it should hold. Snowflake does the
//! comparing, and only the rows that differ come back.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use snowsink_decode::meta::{self, OFFSET, PARTITION, SNOWFLAKE_TS_MS};
use snowsink_engine::settings::Route;
use snowsink_snowflake::quote::identifier;
use snowsink_tables::{CurrentMode, Latest, TableSpec};

use super::Snowflake;
use super::report::{Comparison, Report};
use super::values::{Fields, Row, contrast, identify};

const NAME: &str = "changelog = current state";
const MAX_ROWS: usize = 20_000;
/// How often the changelog wants a row, less how often the table has it.
const LACK: &str = "__SINK_LACK";

pub fn compare(snowflake: &Snowflake<'_>, route: &Route, refresh: bool, report: &mut Report) -> Result<()> {
    let (ddl, runtime, spec) = (&snowflake.target.ddl, snowflake.runtime, &route.spec);
    let Some(columns) = runtime.block_on(ddl.observe(spec))?.filter(|_| spec.mode() != CurrentMode::None)
    else {
        return Ok(());
    };
    let Some(latest) = runtime.block_on(ddl.latest(spec))? else { return Ok(()) };
    let (status, comparison) = (runtime.block_on(ddl.status(spec))?, report.of(&spec.table, NAME));
    for cause in &status.health.doubts {
        comparison.differ(1, || {
            format!("the table is in doubt: {cause}. Once it is right, run `snowsink clear-doubt`")
        });
    }
    if status.health.state.as_deref() == Some("HELD") {
        comparison.differ(1, || {
            "a backfill is running or was cut short; let it end, or run `snowsink rebuild`".into()
        });
        return Ok(());
    }
    // A refresh would first make the table match the configuration, and a check must not do that.
    let pending = status
        .pending
        .first()
        .map(|step| format!("a run with this configuration would first {}", step.action));
    let obstacle = status.health.problem.or(pending);
    let refreshes = refresh && obstacle.is_none();
    let fields = Fields::new(&columns, &Default::default());
    let round = || -> Result<Result<Vec<Row>, String>> {
        if refreshes && let Err(error) = runtime.block_on(ddl.refresh(spec)) {
            return Ok(Err(error.to_string()));
        }
        match snowflake.query(&differences_query(spec, &latest)) {
            Err(error) if error.sql_code().is_some() && obstacle.is_some() => Ok(Err(error.to_string())),
            rows => Ok(Ok(fields.stored(&rows?))),
        }
    };

    let changes = snowflake.count(&spec.changelog())?;
    let mut found = round()?;
    // Rows that came after the refresh differ for the moment. After another, only the real differences remain.
    if let Ok(first) = &mut found
        && refreshes
        && !first.is_empty()
        && snowflake.count(&spec.changelog())? != changes
    {
        let first: HashSet<Row> = first.drain(..).collect();
        found = round()?.map(|second| second.into_iter().filter(|row| first.contains(row)).collect());
    }
    let agrees = found.as_ref().is_ok_and(Vec::is_empty);
    match found {
        Err(problem) => comparison.differ(1, || format!("the current state cannot be compared: {problem}")),
        Ok(rows) => {
            comparison.rows = snowflake.count(&spec.table)?;
            describe(rows, &latest.key, comparison);
        }
    }
    if !refreshes && spec.mode() != CurrentMode::View {
        comparison.note("not refreshed", 0);
    }
    if let Some(obstacle) = obstacle.filter(|_| !agrees) {
        comparison.say(&format!("it was not refreshed first: {obstacle}"));
    }
    Ok(())
}

/// Which of two equal changes won is no difference, so their metadata is left out.
fn differences_query(spec: &TableSpec, latest: &Latest) -> String {
    let is_compared = |name: &&String| {
        !meta::is_reserved(name)
            || latest.key.contains(name)
            || [meta::DELETED, meta::RESCUED].contains(&name.as_str())
            || meta::DERIVED.contains(&name.as_str())
    };
    let columns: Vec<_> = latest.columns.iter().filter(is_compared).map(|name| identifier(name)).collect();
    let (columns, place) = (columns.join(", "), format!("{PARTITION}, {OFFSET}, {SNOWFLAKE_TS_MS}"));
    format!(
        "SELECT {columns}, SUM(__SINK_SIDE) AS {LACK}, MAX({PARTITION}) AS {PARTITION}, MAX({OFFSET}) AS {OFFSET},\n  \
           MAX({SNOWFLAKE_TS_MS}) AS __SINK_WRITTEN\n\
         FROM (SELECT {columns}, {place}, 1 AS __SINK_SIDE FROM ({}) AS wanted\n  \
           UNION ALL SELECT {columns}, {place}, -1 AS __SINK_SIDE FROM {}) AS both_sides\n\
         GROUP BY {columns}\n\
         HAVING SUM(__SINK_SIDE) <> 0\n\
         ORDER BY __SINK_WRITTEN LIMIT {MAX_ROWS}",
        latest.query, spec.table
    )
}

fn describe(rows: Vec<Row>, key: &[String], comparison: &mut Comparison) {
    if rows.len() == MAX_ROWS {
        comparison.note("there may be more differences", 0);
    }
    // For each key, the row that the table lacks and the one that it should not have.
    type Sides = [Option<(Row, String)>; 2];
    let mut by_key: BTreeMap<Vec<Option<String>>, Sides> = BTreeMap::new();
    for mut row in rows {
        let [lack, partition, offset, _] =
            [LACK, PARTITION, OFFSET, "__SINK_WRITTEN"].map(|name| row.remove(name).unwrap_or_default());
        let place = if partition == "-1" {
            format!("backfill offset {offset}")
        } else {
            format!("partition {partition} offset {offset}")
        };
        let values = key.iter().map(|name| row.get(name.as_str()).cloned()).collect();
        by_key.entry(values).or_default()[usize::from(lack.starts_with('-'))] = Some((row, place));
    }
    for sides in by_key.values() {
        comparison.differ(1, || match sides {
            [Some((wanted, place)), Some((stored, _))] => {
                let how = contrast([stored, wanted], ["the table", "the changelog"]);
                format!("the row {} differs from {place}: {how}", identify(wanted, key))
            }
            [Some((row, place)), None] => {
                format!("the row {} of {place} is missing from the table", identify(row, key))
            }
            [None, Some((row, place))] => {
                format!("the row {} of {place} is in the table once too often", identify(row, key))
            }
            [None, None] => String::new(),
        });
    }
}
