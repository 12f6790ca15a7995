//! The current-state table against what the whole changelog says that it should hold. Snowflake does the
//! comparing, and only the rows that differ come back.

use std::collections::{BTreeMap, HashSet};

use snowsink_decode::meta::{OFFSET, PARTITION};
use snowsink_snowflake::ObjectName;
use snowsink_tables::queries::current::{self, LACK, MAX_DIFFERENCES, WRITTEN};
use snowsink_tables::{CurrentMode, TableSpec};

use super::report::{Comparison, Report};
use super::values::{Fields, Row, contrast, identify};
use crate::deployment::Deployment;
use crate::error::{Error, Result};

const NAME: &str = "changelog = current state";

/// With `refresh`, the table is first brought up to date if that needs no DDL.
pub fn compare_current(
    deployment: &Deployment,
    spec: &TableSpec,
    refresh: bool,
    report: &mut Report,
) -> Result<()> {
    let Deployment { ddl, sql, runtime, .. } = deployment;
    let sql = &spec.client(sql);
    let count = |table: &ObjectName| runtime.block_on(current::count(sql, table));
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
    let round = || -> Result<Result<Vec<Row>, Error>> {
        if refreshes && let Err(error) = runtime.block_on(ddl.refresh(spec)) {
            return Ok(Err(error.into()));
        }
        match runtime.block_on(current::differences(sql, spec, &latest)) {
            Err(error) if error.sql_code().is_some() && obstacle.is_some() => Ok(Err(error.into())),
            rows => Ok(Ok(fields.stored(&rows?))),
        }
    };

    let changes = count(&spec.changelog())?;
    let mut found = round()?;
    // Rows that came after the refresh differ for the moment. After another, only the real differences remain.
    if let Ok(first) = &mut found
        && refreshes
        && !first.is_empty()
        && count(&spec.changelog())? != changes
    {
        let first: HashSet<Row> = first.drain(..).collect();
        found = round()?.map(|second| second.into_iter().filter(|row| first.contains(row)).collect());
    }
    let agrees = found.as_ref().is_ok_and(Vec::is_empty);
    match found {
        Err(problem) => comparison.differ(1, || format!("the current state cannot be compared: {problem}")),
        Ok(rows) => {
            comparison.rows = count(&spec.table)?;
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

fn describe(rows: Vec<Row>, key: &[String], comparison: &mut Comparison) {
    if rows.len() == MAX_DIFFERENCES {
        comparison.note("there may be more differences", 0);
    }
    // For each key, the row that the table lacks and the one that it should not have.
    type Sides = [Option<(Row, String)>; 2];
    let mut by_key: BTreeMap<Vec<Option<String>>, Sides> = BTreeMap::new();
    for mut row in rows {
        let [lack, partition, offset, _] =
            [LACK, PARTITION, OFFSET, WRITTEN].map(|name| row.remove(name).unwrap_or_default());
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
