//! Stores a statement's CTEs in temporary tables.

use std::collections::BTreeMap;

use crate::account::Account;
use crate::sql_error::{Result, refuse};
use crate::translate::Footprint;

/// Snowflake would run an endless recursion until the statement times out. Here it would hold up the account.
const MAX_LEVELS: usize = 10_000;
const MAX_RECURSIVE_ROWS: i64 = 5_000_000;

impl Account {
    /// Does `work` with the statement's CTEs stored. Also returns how many rows each had.
    pub fn with_ctes<T>(
        &mut self,
        footprint: &Footprint,
        work: impl FnOnce(&mut Account) -> Result<T>,
    ) -> Result<(T, BTreeMap<String, u64>)> {
        let mut sizes = BTreeMap::new();
        for cte in &footprint.ctes {
            self.db.execute_batch(&format!("CREATE TEMP TABLE {} AS {}", cte.table, cte.sql))?;
            let mut rows: i64 =
                self.db.query_row(&format!("SELECT count(*) FROM {}", cte.table), [], |row| row.get(0))?;
            if let Some(member) = &cte.recursive_member {
                rows = self.add_levels(&cte.table, member, rows)?;
            }
            sizes.insert(cte.label.clone(), rows.unsigned_abs());
        }
        let done = work(self)?;
        for cte in &footprint.ctes {
            self.db.execute_batch(&format!("DROP TABLE temp.{}", cte.table))?;
        }
        Ok((done, sizes))
    }

    /// Runs `member` on the rows that it last added, until it adds none. Returns how many the table then has.
    fn add_levels(&self, table: &str, member: &str, anchor_rows: i64) -> Result<i64> {
        let mut insert = self.db.prepare(&format!("INSERT INTO {table} {member}"))?;
        let (mut first, mut last, mut levels) = (1, anchor_rows, 0);
        while first <= last {
            let endless = levels > MAX_LEVELS || last - anchor_rows > MAX_RECURSIVE_ROWS;
            refuse(endless, "a recursion of over 10,000 levels or 5,000,000 rows")?;
            let added = insert.execute([first, last])? as i64;
            (first, last, levels) = (last + 1, last + added, levels + 1);
        }
        Ok(last)
    }
}
