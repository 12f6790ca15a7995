//! The rows of earlier backfills. A load is known by its `__POPSINK_TS_MS`, and `__OFFSET` counts its rows.

use std::ops::Range;

use snowsink_model::meta::{HASH, OFFSET, POPSINK_TS_MS};
use snowsink_snowflake::{Error, Rows, SqlClient};

use super::fetch::{self, cell};
use crate::spec::TableSpec;

pub struct BackfillRows<'a> {
    pub sql: &'a SqlClient,
    pub spec: &'a TableSpec,
}

impl BackfillRows<'_> {
    async fn select(&self, columns: &str, condition: &str) -> Result<Rows, Error> {
        let changelog = self.spec.changelog();
        let query = format!("SELECT {columns} FROM {changelog} WHERE __PARTITION = -1 AND {condition}");
        fetch::rows(self.sql, &query).await
    }

    pub async fn loads_with_row(&self, offset: i64, hash: i128) -> Result<Vec<i64>, Error> {
        let rows = self.select(POPSINK_TS_MS, &format!("{OFFSET} = {offset} AND {HASH} = {hash}")).await?;
        Ok(fetch::first_column(&rows))
    }

    /// The offset and the hash of each of these rows of a load, in order.
    pub async fn hashes(&self, load: i64, rows: Range<u64>) -> Result<Vec<(i64, Option<i128>)>, Error> {
        let Range { start, end } = rows;
        let window = format!("{POPSINK_TS_MS} = {load} AND {OFFSET} >= {start} AND {OFFSET} < {end}");
        let rows = self.select(&format!("{OFFSET}, {HASH}"), &format!("{window} ORDER BY {OFFSET}")).await?;
        Ok(rows.data.iter().filter_map(|row| Some((cell(row, 0)?, cell(row, 1)))).collect())
    }

    pub async fn has_rows_from(&self, load: i64, first_row: u64) -> Result<bool, Error> {
        let condition = format!("{POPSINK_TS_MS} = {load} AND {OFFSET} >= {first_row} LIMIT 1");
        Ok(!self.select(OFFSET, &condition).await?.data.is_empty())
    }
}
