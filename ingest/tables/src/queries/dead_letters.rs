//! The table that holds dead letters.

use std::collections::HashSet;
use std::ops::Range;

use snowsink_model::meta;
use snowsink_snowflake::quote::{identifier, literal};
use snowsink_snowflake::{Error, ObjectName, Rows, SqlClient};

use super::fetch;
use crate::sql::copy_into;

pub const NAME: &str = "SNOWSINK_DEAD_LETTERS";
/// The version of the table's columns, and of the headers on a dead-letter topic.
pub const FORMAT: u32 = 1;

/// A stored format. `RECORD_HEADERS` is a list of `{"name", "value"}`, with the values in base64.
pub const COLUMNS: [(&str, &str); 14] = [
    ("SINK", "VARCHAR"),
    ("TABLE_NAME", "VARCHAR"),
    (meta::TOPIC, "VARCHAR"),
    (meta::PARTITION, "NUMBER(38,0)"),
    (meta::OFFSET, "NUMBER(38,0)"),
    (meta::EPOCH, "NUMBER(38,0)"),
    ("REASON", "VARCHAR"),
    ("RECORD_TS_MS", "NUMBER(38,0)"),
    ("HAS_PAYLOAD", "BOOLEAN"),
    ("RECORD_KEY", "BINARY"),
    ("RECORD_VALUE", "BINARY"),
    ("RECORD_HEADERS", "VARIANT"),
    ("FORMAT_VERSION", "NUMBER(38,0)"),
    (meta::SNOWFLAKE_TS_MS, "NUMBER(38,0)"),
];

/// A stored format: the `REASON` of a letter whose record was erased. It is never replayed.
const ERASED: &str = "'erased'";

pub fn pipe_of(table: &ObjectName) -> ObjectName {
    table.sibling(format!("{}_STREAMING", table.name))
}

pub fn create_statements(table: &ObjectName) -> [String; 2] {
    let columns = COLUMNS.map(|(name, ty)| format!("{} {ty}", identifier(name))).join(", ");
    let comment = literal(&format!(r#"{{"snowsink":{FORMAT},"kind":"dead_letters"}}"#));
    [
        format!("CREATE TABLE IF NOT EXISTS {table} ({columns}) ERROR_LOGGING = TRUE COMMENT = {comment}"),
        format!("CREATE PIPE IF NOT EXISTS {} COMMENT = {comment} AS {}", pipe_of(table), copy_into(table)),
    ]
}

#[derive(Debug, thiserror::Error)]
pub enum CreateError {
    #[error(transparent)]
    Snowflake(#[from] Error),
    #[error("{table} is not snowsink's: it has no column {column}. Rename it")]
    Foreign { table: ObjectName, column: &'static str },
}

/// Whose dead letters are meant. Several sinks and tables share the dead-letter table.
pub enum Scope<'a> {
    Sink(&'a str),
    Table(&'a ObjectName),
}

/// Until the table is created, it reads as empty.
pub struct DeadLetterTable<'a> {
    pub sql: &'a SqlClient,
    pub table: &'a ObjectName,
}

impl DeadLetterTable<'_> {
    /// Creates the table and its pipe, unless they exist.
    pub async fn create(&self) -> Result<(), CreateError> {
        let Self { sql, table } = *self;
        let [create_table, create_pipe] = create_statements(table);
        fetch::rows(sql, &create_table).await?;
        // A pipe silently drops the keys that its table lacks.
        let described = fetch::rows(sql, &format!("DESCRIBE TABLE {table}")).await?;
        let has = |column: &str| described.iter().any(|row| row.get("name") == Some(column));
        if let Some((column, _)) = COLUMNS.into_iter().find(|(name, _)| !has(name)) {
            return Err(CreateError::Foreign { table: table.clone(), column });
        }
        fetch::rows(sql, &create_pipe).await?;
        Ok(())
    }

    async fn select(&self, columns: &str, scope: Scope<'_>, rest: &str) -> Result<Rows, Error> {
        let scope = match scope {
            Scope::Sink(name) => format!("\"SINK\" = {}", literal(name)),
            Scope::Table(table) => format!("TABLE_NAME = {}", literal(&table.to_string())),
        };
        fetch::rows_if_any(self.sql, &format!("SELECT {columns} FROM {} WHERE {scope}{rest}", self.table))
            .await
    }

    pub async fn stored_offsets(
        &self,
        scope: Scope<'_>,
        topic: &str,
        partition: i32,
        epoch: u32,
        offsets: &Range<i64>,
    ) -> Result<HashSet<i64>, Error> {
        let (topic, Range { start, end }) = (literal(topic), offsets);
        let range = format!(
            " AND __TOPIC = {topic} AND __PARTITION = {partition} AND __EPOCH = {epoch} \
             AND __OFFSET >= {start} AND __OFFSET < {end}"
        );
        Ok(fetch::first_column(&self.select(meta::OFFSET, scope, &range).await?))
    }

    /// All of a sink's dead letters, without their payloads.
    pub async fn list(&self, sink: &str) -> Result<Rows, Error> {
        let columns =
            "__TOPIC, __PARTITION, __EPOCH, __OFFSET, REASON, RECORD_TS_MS, HAS_PAYLOAD, FORMAT_VERSION";
        self.select(columns, Scope::Sink(sink), &format!(" AND REASON IS DISTINCT FROM {ERASED}")).await
    }

    /// Removes all but the place of these dead letters, whichever sink wrote them.
    pub async fn erase(&self, topic: &str, partition: i32, epoch: u32, offsets: &[i64]) -> Result<(), Error> {
        self.blank(ERASED, topic, &fetch::at_offsets(partition, epoch, offsets)).await
    }

    /// The same, but they can still be replayed from the source.
    pub async fn drop_payloads(
        &self,
        topic: &str,
        partition: i32,
        epoch: u32,
        offsets: &[i64],
    ) -> Result<(), Error> {
        self.blank("REASON", topic, &fetch::at_offsets(partition, epoch, offsets)).await
    }

    async fn blank(&self, reason: &str, topic: &str, records: &str) -> Result<(), Error> {
        let statement = format!(
            "UPDATE {} SET REASON = {reason}, HAS_PAYLOAD = FALSE, RECORD_KEY = NULL, RECORD_VALUE = NULL, \
             RECORD_HEADERS = NULL WHERE __TOPIC = {} AND {records}",
            self.table,
            literal(topic),
        );
        fetch::rows_if_any(self.sql, &statement).await.map(drop)
    }

    /// The key, value and headers of those of these dead letters that have kept them.
    pub async fn payloads(
        &self,
        sink: &str,
        topic: &str,
        partition: i32,
        epoch: u32,
        offsets: &[i64],
    ) -> Result<Rows, Error> {
        let records = fetch::at_offsets(partition, epoch, offsets);
        let which = format!(" AND HAS_PAYLOAD AND __TOPIC = {} AND {records}", literal(topic));
        self.select("__OFFSET, RECORD_KEY, RECORD_VALUE, RECORD_HEADERS", Scope::Sink(sink), &which).await
    }
}
