//! What both databases tell of a table, and what a connection to either can do.

use snowsink_decode::rows::Kind;

use super::wire::Wire;
use crate::error::Result;

/// Gets each row's values as they came, and says whether to go on.
pub type Visit<'a> = dyn FnMut(&[Option<&[u8]>]) -> Result<bool> + 'a;

#[derive(Debug, Clone, PartialEq)]
pub struct TableName {
    /// In MySQL, the database.
    pub schema: String,
    pub name: String,
}

#[derive(Debug, Clone)]
pub struct SourceColumn {
    pub name: String,
    /// `None` for a type that cannot be read.
    pub reading: Option<Reading>,
    /// Its values are not in the log, so the stream may not have it.
    pub is_generated: bool,
}

#[derive(Debug, Clone)]
pub struct Reading {
    /// SQL for the value.
    pub select: String,
    pub wire: Wire,
    /// The type that Debezium gives it.
    pub kind: Kind,
}

/// A column of the primary key.
#[derive(Debug, Clone)]
pub struct KeyColumn {
    pub name: String,
    pub quoted: String,
    /// SQL for its value as hex digits.
    pub as_hex: String,
    /// SQL for the value of such digits, which take the place of `?`. `None` if they would not give it exactly.
    pub from_hex: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Description {
    pub quoted: String,
    pub columns: Vec<SourceColumn>,
    pub key: Vec<KeyColumn>,
    /// By the statistics, which may be far off.
    pub rows: u64,
}

/// When a copy was taken, by the database's clock and its log.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub time_ms: i64,
    pub position: Option<i128>,
}

pub trait Connection: Send {
    fn scan(&mut self, query: &str, visit: &mut Visit<'_>) -> Result<()>;

    fn tables(&mut self) -> Result<Vec<TableName>>;

    fn describe(&mut self, table: &TableName) -> Result<Description>;

    /// SQL that is true for the keys above these values.
    fn is_above(&self, key: &[KeyColumn], values: &[String]) -> String;

    fn is_replica(&mut self) -> Result<bool>;

    /// A moment whose earlier changes to the table every later query sees.
    fn past_moment(&mut self, table: &Description) -> Result<Moment>;

    /// Starts a transaction that sees the table's changes before the moment, and no other.
    fn begin_snapshot(&mut self, table: &Description) -> Result<Moment>;

    /// For a query whose columns are all text. NULL is empty.
    fn texts(&mut self, query: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.scan(query, &mut |row| {
            rows.push(
                row.iter().map(|raw| String::from_utf8_lossy(raw.unwrap_or_default()).into_owned()).collect(),
            );
            Ok(true)
        })?;
        Ok(rows)
    }

    /// The first value of such a query, or empty.
    fn text(&mut self, query: &str) -> Result<String> {
        Ok(self.texts(query)?.into_iter().flatten().next().unwrap_or_default())
    }
}
