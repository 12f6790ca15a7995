//! Reads a table of PostgreSQL, MySQL or MariaDB into the rows that Debezium's snapshot of it would give.
//!
//! A table with a key is read a page at a time, each in a transaction of its own, since the changes that it misses
//! come in the stream. A table without one is read in a single snapshot.

mod catalog;
mod columns;
mod mysql;
mod postgres;
mod ranges;
mod read;
mod url;
mod wire;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use snowsink_decode::{Column, DecodeOptions, Key};
use snowsink_engine::{Route, short_hash};
use snowsink_tables::default_table_name;

pub(crate) use self::catalog::Moment;
use self::catalog::{Connection, Description, Reading, TableName};
pub(crate) use self::columns::check_migrations;
pub(crate) use self::ranges::Ranges;
pub use self::url::DatabaseUrl;
use self::url::Dialect;
use crate::deployment::Deployment;
use crate::error::{Result, refuse};
use crate::export::Destination;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A range of fewer rows is not worth a channel.
const MIN_RANGE_ROWS: u64 = 1000;
/// The most keys that one query skips while the ranges are found.
const HOP_ROWS: u64 = 1_000_000;
pub(crate) const MAX_RANGES: usize = 8;

// How the source database is read.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reading a database")]
pub struct DatabaseOptions {
    /// The source table, as NAME or SCHEMA.NAME, where the topic does not name it.
    #[arg(long, value_name = "TABLE")]
    pub(crate) source_table: Option<String>,
    /// How many key ranges are read at once.
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=MAX_RANGES as i64))]
    pub(crate) parallel: u8,
    /// Read no more rows than this in a second.
    #[arg(long, value_name = "N")]
    pub(crate) rows_per_second: Option<NonZeroU32>,
}

pub(crate) struct SourceTable {
    url: DatabaseUrl,
    name: TableName,
    description: Description,
    columns: Vec<(String, Reading)>,
    options: DatabaseOptions,
    /// It holds the snapshot, if there is one.
    connection: Mutex<Box<dyn Connection>>,
    has_snapshot: bool,
    /// When the throttle lets the next row pass.
    next_row_at: Mutex<Instant>,
}

fn connect(url: &DatabaseUrl) -> Result<Box<dyn Connection>> {
    Ok(match url.dialect {
        Dialect::Postgres => Box::new(postgres::Postgres::connect(url)?),
        Dialect::Mysql => Box::new(mysql::Mysql::connect(url)?),
    })
}

impl SourceTable {
    /// Finds the table and tries to read it. `destination` gets its key, unless it has one.
    pub fn open(
        deployment: &Deployment,
        route: &Route,
        url: &DatabaseUrl,
        options: &DatabaseOptions,
        destination: &mut Destination,
    ) -> Result<Self> {
        if route.spec.shared && options.source_table.is_none() {
            refuse!(
                "{} takes several topics, so name one of their tables with --source-table",
                route.spec.table
            );
        }
        let topic = deployment.block_on(deployment.ddl.first_topic(&route.spec))?.filter(|it| !it.is_empty());
        let mut connection = connect(url)?;
        let name = find(
            connection.tables()?,
            options.source_table.as_deref(),
            topic.as_deref(),
            &route.spec.table.name,
            url,
        )?;
        let mut description = connection.describe(&name)?;
        if destination.key == Key::Unknown && !destination.options.has_key() {
            let key = description.key.iter().map(|column| column.name.clone()).collect();
            destination.options =
                Arc::new(DecodeOptions { key, ..DecodeOptions::clone(&destination.options) });
        }
        // Tokens would show the key in plain text.
        for column in &mut description.key {
            column.from_hex.take_if(|_| route.spec.masked.contains(&Column::name_for(&column.name)));
        }
        let columns = columns::chosen(&description, destination)?;
        let (values, table) =
            (columns.iter().map(|(_, reading)| &reading.select).join(", "), &description.quoted);
        connection.scan(&format!("SELECT {values} FROM {table} AS t LIMIT 1"), &mut |_| Ok(true))?;
        // A new table has no statistics.
        let counted = connection.text(&format!(
            "SELECT CONCAT(COUNT(*)) FROM (SELECT 1 AS one FROM {table} LIMIT {HOP_ROWS}) AS t"
        ))?;
        description.rows =
            counted.parse().ok().filter(|rows| *rows < HOP_ROWS).unwrap_or(description.rows.max(HOP_ROWS));
        let (connection, next_row_at) = (Mutex::new(connection), Mutex::new(Instant::now()));
        let (url, options) = (url.clone(), options.clone());
        Ok(Self { url, name, description, columns, options, connection, has_snapshot: false, next_row_at })
    }

    /// An estimate, from a million on.
    pub fn rows(&self) -> u64 {
        self.description.rows
    }

    /// Whether it can be read in key ranges, so that a load can go on after any row.
    pub fn has_ranges(&self) -> bool {
        let key = &self.description.key;
        !self.has_snapshot && !key.is_empty() && key.iter().all(|column| column.from_hex.is_some())
    }

    /// A stored format, since channels are named after it.
    pub fn fingerprint(&self) -> String {
        format!("{self}")
    }

    /// Notes when the copy is taken. With `is_exact`, every later read sees the table as it is then.
    pub fn begin_copy(&mut self, is_exact: bool) -> Result<Moment> {
        let connection = self.connection.get_mut();
        if connection.is_replica()? {
            refuse!(
                "{} is a replica, which may lack changes that the sink has; use the server that Debezium reads",
                self.url
            );
        }
        self.has_snapshot = is_exact;
        if is_exact {
            connection.begin_snapshot(&self.description)
        } else {
            connection.past_moment(&self.description)
        }
    }

    /// The whole table as one range.
    pub fn one_range(&self) -> Ranges {
        let key = self.description.key.iter().map(|column| &column.name).join("\0");
        Ranges { key: short_hash(&key), ends: Vec::new() }
    }

    /// Ranges of about as many rows each.
    pub fn split(&self) -> Result<Ranges> {
        let (mut ranges, mut connection) = (self.one_range(), self.connection.lock());
        let count = if self.has_ranges() {
            u64::from(self.options.parallel).min(self.rows() / MIN_RANGE_ROWS)
        } else {
            1
        };
        let (key, mut last) = (self.description.key.iter().map(|column| &column.quoted).join(", "), None);
        for _ in 1..count {
            let mut left = self.rows() / count;
            while left > 0 {
                let (hop, above) = (left.min(HOP_ROWS), self.condition(&**connection, last.as_deref(), None));
                let table = &self.description.quoted;
                let row = format!(
                    "SELECT {key} FROM {table} AS t WHERE {above} ORDER BY {key} LIMIT 1 OFFSET {}",
                    hop - 1
                );
                last = connection
                    .texts(&format!("SELECT {} FROM ({row}) AS t", self.key_text()))?
                    .into_iter()
                    .flatten()
                    .next();
                if last.is_none() {
                    return Ok(ranges);
                }
                left -= hop;
            }
            ranges.ends.extend(last.clone());
        }
        Ok(ranges)
    }

    /// SQL for a row's key in the form that [`Ranges`] keeps.
    fn key_text(&self) -> String {
        format!("CONCAT_WS(',', {})", self.description.key.iter().map(|column| &column.as_hex).join(", "))
    }

    fn condition(&self, connection: &dyn Connection, after: Option<&str>, up_to: Option<&str>) -> String {
        let key = &self.description.key;
        let is_above = |text: &str| {
            let values = key
                .iter()
                .zip(text.split(','))
                .filter_map(|(it, hex)| Some(it.from_hex.as_ref()?.replacen('?', hex, 1)));
            connection.is_above(key, &Vec::from_iter(values))
        };
        let bounds = after.map(is_above).into_iter().chain(up_to.map(|end| format!("NOT {}", is_above(end))));
        bounds.chain(["TRUE".into()]).join(" AND ")
    }
}

impl std::fmt::Display for SourceTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{} at {}", self.name.schema, self.name.name, self.url)
    }
}

/// The table that the user has `typed`, or else the one that the topic ends in, or else the one named as `T` is.
fn find(
    all: Vec<TableName>,
    typed: Option<&str>,
    topic: Option<&str>,
    table: &str,
    url: &DatabaseUrl,
) -> Result<TableName> {
    let full = |it: &TableName| format!("{}.{}", it.schema, it.name);
    let in_topic =
        |it: &TableName| full(it).replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
    let is_exact = |it: &&TableName| typed.is_some_and(|typed| typed == it.name || typed == full(it));
    let fits = |it: &&TableName| match (typed, topic) {
        (Some(typed), _) => [it.name.clone(), full(it)].iter().any(|name| name.eq_ignore_ascii_case(typed)),
        (None, Some(topic)) => topic.ends_with(&format!(".{}", in_topic(it))),
        (None, None) => default_table_name(&it.name) == table,
    };
    let exact: Vec<_> = all.iter().filter(is_exact).collect();
    let wanted = typed.or(topic).unwrap_or(table);
    match &(if exact.is_empty() { all.iter().filter(fits).collect() } else { exact })[..] {
        [only] => Ok(TableName::clone(only)),
        [] => refuse!(
            "{url} has no table for `{wanted}` that {} can see; name it with --source-table, and grant SELECT on it",
            url.user
        ),
        several => refuse!(
            "`{wanted}` may be {}; choose with --source-table",
            several.iter().map(|it| full(it)).join(" or ")
        ),
    }
}
