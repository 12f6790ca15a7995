//! Runs a query and reads its result.

use std::str::FromStr;

use itertools::Itertools;
use snowsink_snowflake::{Error, Rows, SqlClient};

pub async fn rows(sql: &SqlClient, query: &str) -> Result<Rows, Error> {
    tracing::debug!(statement = query, "running SQL");
    sql.execute(query).await
}

/// A table that does not exist has no rows.
pub async fn rows_if_any(sql: &SqlClient, query: &str) -> Result<Rows, Error> {
    match rows(sql, query).await {
        Err(error) if error.is_missing() => Ok(Rows::default()),
        rows => rows,
    }
}

/// `None` for NULL.
pub fn cell<T: FromStr>(row: &[Option<String>], column: usize) -> Option<T> {
    row.get(column)?.as_deref()?.parse().ok()
}

pub fn first_column<T: FromStr, C: FromIterator<T>>(rows: &Rows) -> C {
    rows.data.iter().filter_map(|row| cell(row, 0)).collect()
}

/// The condition for these records of one partition and epoch.
pub fn at_offsets(partition: i32, epoch: u32, offsets: &[i64]) -> String {
    let offsets = offsets.iter().join(", ");
    format!("__PARTITION = {partition} AND COALESCE(__EPOCH, 0) = {epoch} AND __OFFSET IN ({offsets})")
}
