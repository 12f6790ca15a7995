//! What `verify` reads of a current-state table.

use std::fmt::Display;

use snowsink_model::meta::{self, HASH, OFFSET, PARTITION, SNOWFLAKE_TS_MS};
use snowsink_snowflake::quote::identifier;
use snowsink_snowflake::{Error, Rows, SqlClient};

use super::fetch;
use crate::run::Latest;
use crate::spec::{CurrentMode, TableSpec};

pub const MAX_DIFFERENCES: usize = 20_000;
/// A column of [`differences`]: how often the changelog wants the row, less how often the table has it.
pub const LACK: &str = "__SINK_LACK";
/// A column of [`differences`]: when the row was last written.
pub const WRITTEN: &str = "__SINK_WRITTEN";
const PAGE_ROWS: u64 = 50_000;

pub async fn count(sql: &SqlClient, relation: &impl Display) -> Result<u64, Error> {
    let rows = fetch::rows(sql, &format!("SELECT COUNT(*) AS N FROM {relation}")).await?;
    Ok(rows.data.first().and_then(|row| fetch::cell(row, 0)).unwrap_or(0))
}

/// The rows in which the table departs from `latest`. Which of two equal changes won is no difference, so their
/// metadata is left out.
pub async fn differences(sql: &SqlClient, spec: &TableSpec, latest: &Latest) -> Result<Rows, Error> {
    let is_compared = |name: &&String| {
        !meta::is_reserved(name)
            || latest.key.contains(name)
            || [meta::DELETED, meta::RESCUED].contains(&name.as_str())
            || meta::DERIVED.contains(&name.as_str())
    };
    let columns: Vec<_> = latest.columns.iter().filter(is_compared).map(|name| identifier(name)).collect();
    let (columns, place) = (columns.join(", "), format!("{PARTITION}, {OFFSET}, {SNOWFLAKE_TS_MS}"));
    let query = format!(
        "SELECT {columns}, SUM(__SINK_SIDE) AS {LACK}, MAX({PARTITION}) AS {PARTITION}, MAX({OFFSET}) AS {OFFSET},\n  \
           MAX({SNOWFLAKE_TS_MS}) AS {WRITTEN}\n\
         FROM (SELECT {columns}, {place}, 1 AS __SINK_SIDE FROM ({}) AS wanted\n  \
           UNION ALL SELECT {columns}, {place}, -1 AS __SINK_SIDE FROM {}) AS both_sides\n\
         GROUP BY {columns}\n\
         HAVING SUM(__SINK_SIDE) <> 0\n\
         ORDER BY {WRITTEN} LIMIT {MAX_DIFFERENCES}",
        latest.query, spec.table
    );
    fetch::rows(sql, &query).await
}

/// Reads the whole current state, a page at a time. Without a table it comes from the changelog.
pub async fn read_pages(
    sql: &SqlClient,
    spec: &TableSpec,
    latest: &Latest,
    mut visit: impl FnMut(&Rows),
) -> Result<(), Error> {
    let relation = match spec.mode() {
        CurrentMode::None => format!("({}) AS latest", latest.query),
        _ => spec.table.to_string(),
    };
    for page in pages(count(sql, &relation).await?) {
        visit(&fetch::rows(sql, &format!("SELECT * FROM {relation} WHERE {page}")).await?);
    }
    Ok(())
}

/// Conditions that cut a table into pages. `__HASH` is spread evenly over 126 bits.
fn pages(rows: u64) -> impl Iterator<Item = String> {
    let pages = u128::from(rows.div_ceil(PAGE_ROWS).max(1));
    let bound = move |page: u128| (1 << 126) / pages * page;
    (0..pages).map(move |page| match (page == 0, page + 1 == pages) {
        (true, true) => "TRUE".into(),
        (true, false) => format!("{HASH} IS NULL OR {HASH} < {}", bound(1)),
        (false, true) => format!("{HASH} >= {}", bound(page)),
        (false, false) => format!("{HASH} >= {} AND {HASH} < {}", bound(page), bound(page + 1)),
    })
}
