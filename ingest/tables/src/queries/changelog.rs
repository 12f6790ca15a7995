//! The rows that a topic has streamed into a changelog, and those that backfills have loaded.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use itertools::Itertools;
use snowsink_model::meta::{EPOCH, HASH, IS_STREAMED, OFFSET, POPSINK_TS_MS};
use snowsink_snowflake::quote::{like, literal};
use snowsink_snowflake::{Error, ObjectName, Rows, SqlClient};

use super::fetch::{self, cell};
use crate::spec::TableSpec;

/// The highest offset, by partition and epoch.
pub type LastOffsets = HashMap<(i32, u32), i64>;

/// The `__OFFSET` and the `__OP` of some rows of one partition and epoch.
pub type RowOps = HashSet<(i64, char)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LastRow {
    pub epoch: u32,
    pub offset: i64,
    pub hash: Option<i128>,
    pub source_ts_ms: Option<i64>,
    /// It has lost its hash.
    pub is_erased: bool,
}

/// The highest values among a partition's rows. Snapshot rows count only for the offset.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredOrder {
    pub source_ts_ms: Option<i64>,
    pub source_position: Option<i128>,
    pub offset: Option<i64>,
}

/// Needs no warehouse.
pub async fn row_count(sql: &SqlClient, spec: &TableSpec) -> Result<u64, Error> {
    let changelog = spec.changelog();
    let (schema, like) = (changelog.quoted_schema(), like(&changelog.name));
    let tables = fetch::rows_if_any(sql, &format!("SHOW TABLES LIKE {like} IN SCHEMA {schema}")).await?;
    let table = tables.iter().find(|row| row.get("name") == Some(&changelog.name));
    Ok(table.and_then(|row| row.get("rows")?.parse().ok()).unwrap_or(0))
}

/// In upper case, as `ending` must be. Needs no warehouse.
pub async fn channels_ending_in(
    sql: &SqlClient,
    pipe: &ObjectName,
    ending: &str,
) -> Result<Vec<String>, Error> {
    let show = format!("SHOW CHANNELS LIKE {} IN PIPE {pipe}", like(&format!("%{ending}")));
    let shown = fetch::rows_if_any(sql, &show).await?;
    let names = shown.iter().filter_map(|row| Some(row.get("name")?.to_ascii_uppercase()));
    Ok(names.filter(|name| name.ends_with(ending)).collect())
}

/// A field of a row in the error table.
fn rejected_field(name: &str, ty: &str) -> String {
    format!("TRY_PARSE_JSON(ERROR_DATA:\"$1\"::VARCHAR):\"{name}\"::{ty}")
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RejectedRow {
    pub offset: i64,
    pub reason: String,
}

pub async fn rejected_rows(
    sql: &SqlClient,
    spec: &TableSpec,
    channel: &str,
    epoch: u32,
    offsets: Range<i64>,
) -> Result<Vec<RejectedRow>, Error> {
    let field = |name| rejected_field(name, "NUMBER");
    let (offset, its_epoch, Range { start, end }) = (field("__OFFSET"), field("__EPOCH"), offsets);
    let query = format!(
        "SELECT {offset}, ERROR_METADATA:error_message::VARCHAR FROM ERROR_TABLE({}) \
         WHERE UPPER(ERROR_METADATA:details:channel_name::VARCHAR) = {} \
         AND COALESCE({its_epoch}, 0) = {epoch} AND {offset} >= {start} AND {offset} < {end}",
        spec.changelog(),
        literal(channel),
    );
    let row =
        |row: &Vec<_>| Some(RejectedRow { offset: cell(row, 0)?, reason: cell(row, 1).unwrap_or_default() });
    Ok(fetch::rows(&spec.client(sql), &query).await?.data.iter().filter_map(row).collect())
}

/// One topic's rows in a changelog.
#[derive(Clone)]
pub struct TopicRows {
    sql: SqlClient,
    changelog: ObjectName,
    of_topic: String,
    has_epochs: bool,
}

impl TopicRows {
    /// Rows from before a table was shared have no `__TOPIC`. `owns_unnamed` says whether they are this topic's.
    pub fn new(sql: &SqlClient, spec: &TableSpec, topic: &str, owns_unnamed: bool) -> Self {
        let unnamed = if owns_unnamed { " OR __TOPIC IS NULL" } else { "" };
        let of_topic = format!("(__TOPIC = {}{unnamed})", literal(topic));
        Self { sql: spec.client(sql), changelog: spec.changelog(), of_topic, has_epochs: true }
    }

    /// For [`last_offsets`](Self::last_offsets) of Popsink's changelogs, which lack `__TOPIC` and `__EPOCH`.
    pub fn of_popsink(sql: &SqlClient, spec: &TableSpec) -> Self {
        Self {
            sql: spec.client(sql),
            changelog: spec.changelog(),
            of_topic: "TRUE".into(),
            has_epochs: false,
        }
    }

    /// Leaves out backfills, whose offsets are not Kafka's.
    async fn select(&self, columns: &str, partitions: &str, rest: &str) -> Result<Rows, Error> {
        let Self { sql, changelog, of_topic, .. } = self;
        let condition = format!("__PARTITION {partitions} AND {of_topic} AND {IS_STREAMED}");
        fetch::rows(sql, &format!("SELECT {columns} FROM {changelog} WHERE {condition} {rest}")).await
    }

    pub async fn last_offsets(&self) -> Result<LastOffsets, Error> {
        self.last_offsets_where("").await
    }

    /// Among the rows that landed before this time.
    pub async fn last_offsets_before(&self, landed_ms: i64) -> Result<LastOffsets, Error> {
        self.last_offsets_where(&format!("AND COALESCE(__SNOWFLAKE_TS_MS, 0) < {landed_ms} ")).await
    }

    async fn last_offsets_where(&self, condition: &str) -> Result<LastOffsets, Error> {
        let keys = if self.has_epochs { format!("__PARTITION, {EPOCH}") } else { "__PARTITION".into() };
        let rows = self
            .select(&format!("MAX(__OFFSET), {keys}"), ">= 0", &format!("{condition}GROUP BY {keys}"))
            .await?;
        let mut last = LastOffsets::new();
        for row in &rows.data {
            let (Some(offset), Some(partition)) = (cell(row, 0), cell(row, 1)) else { continue };
            // A null epoch is epoch 0, so two groups may fall together.
            let highest = last.entry((partition, cell(row, 2).unwrap_or(0))).or_insert(offset);
            *highest = offset.max(*highest);
        }
        Ok(last)
    }

    /// A row that names the topic is later than any that does not.
    pub async fn last_row(&self, partition: i32) -> Result<Option<LastRow>, Error> {
        let columns = "__EPOCH, __OFFSET, __HASH, __SOURCE_TS_MS, __OP";
        let last = "ORDER BY __TOPIC NULLS LAST, __EPOCH DESC NULLS LAST, __OFFSET DESC LIMIT 1";
        let rows = self.select(columns, &format!("= {partition}"), last).await?;
        let Some(row) = rows.data.first() else { return Ok(None) };
        let (epoch, hash, source_ts_ms) = (cell(row, 0).unwrap_or(0), cell(row, 2), cell(row, 3));
        let is_erased = cell(row, 4) == Some('E');
        Ok(cell(row, 1).map(|offset| LastRow { epoch, offset, hash, source_ts_ms, is_erased }))
    }

    /// Offsets count only in `epoch`.
    pub async fn stored_order(&self, partition: i32, epoch: Option<u32>) -> Result<StoredOrder, Error> {
        let columns = format!(
            "MAX(IFF(__OP = 'R', NULL, __SOURCE_TS_MS)), MAX(IFF(__OP = 'R', NULL, __SOURCE_POS)), \
             MAX(IFF(COALESCE(__EPOCH, 0) = {}, __OFFSET, NULL))",
            epoch.map_or(-1, i64::from)
        );
        let rows = self.select(&columns, &format!("= {partition}"), "").await?;
        let row = rows.data.first().map_or(&[][..], |row| row);
        Ok(StoredOrder { source_ts_ms: cell(row, 0), source_position: cell(row, 1), offset: cell(row, 2) })
    }

    /// With all their columns.
    pub async fn in_range(&self, partition: i32, epoch: u32, offsets: &Range<i64>) -> Result<Rows, Error> {
        let Range { start, end } = offsets;
        let range =
            format!("AND COALESCE(__EPOCH, 0) = {epoch} AND __OFFSET >= {start} AND __OFFSET < {end}");
        self.select("*", &format!("= {partition}"), &range).await
    }

    /// The rows at `offsets`. There must be at least one to ask for.
    pub async fn stored_rows(&self, partition: i32, epoch: u32, offsets: &[i64]) -> Result<RowOps, Error> {
        self.ops_in(&self.changelog.to_string(), partition, epoch, offsets).await
    }

    /// Like [`stored_rows`](Self::stored_rows), from the error table.
    pub async fn rejected_rows(&self, partition: i32, epoch: u32, offsets: &[i64]) -> Result<RowOps, Error> {
        let numbers = ["__PARTITION", "__EPOCH", "__OFFSET"].map(|name| (name, "NUMBER"));
        let columns = numbers.into_iter().chain([("__TOPIC", "VARCHAR"), ("__OP", "VARCHAR")]);
        let columns = columns.map(|(name, ty)| format!("{} AS {name}", rejected_field(name, ty))).join(", ");
        let rows = format!("(SELECT {columns} FROM ERROR_TABLE({}))", self.changelog);
        self.ops_in(&rows, partition, epoch, offsets).await
    }

    async fn ops_in(&self, rows: &str, partition: i32, epoch: u32, offsets: &[i64]) -> Result<RowOps, Error> {
        let (of_topic, records) = (&self.of_topic, fetch::at_offsets(partition, epoch, offsets));
        let query = format!("SELECT __OFFSET, __OP FROM {rows} WHERE {of_topic} AND {records}");
        let rows = fetch::rows_if_any(&self.sql, &query).await?;
        Ok(rows.data.iter().filter_map(|row| Some((cell(row, 0)?, cell(row, 1)?))).collect())
    }
}

/// The rows of earlier backfills. A load is known by its `__POPSINK_TS_MS`, and `__OFFSET` counts its rows.
pub struct BackfillRows<'a> {
    pub sql: &'a SqlClient,
    pub spec: &'a TableSpec,
}

impl BackfillRows<'_> {
    async fn select(&self, columns: &str, condition: &str) -> Result<Rows, Error> {
        let changelog = self.spec.changelog();
        let query = format!("SELECT {columns} FROM {changelog} WHERE __PARTITION = -1 AND {condition}");
        fetch::rows(&self.spec.client(self.sql), &query).await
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
