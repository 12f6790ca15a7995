//! What the user wants of one table.

use serde::{Deserialize, Serialize};
use snowsink_model::{DeclaredType, TableFormat};

use snowsink_snowflake::{ObjectName, SqlClient, quote};

/// How the current-state table is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CurrentMode {
    /// A custom incremental dynamic table.
    #[default]
    Dynamic,
    /// A dynamic table defined by a query.
    DynamicQuery,
    /// An ordinary table that the sink merges a stream into.
    Merge,
    /// An ordinary table that a Snowflake task merges a stream into.
    Task,
    View,
    None,
}

impl CurrentMode {
    pub(crate) fn has_stream(self) -> bool {
        matches!(self, Self::Merge | Self::Task)
    }

    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::Dynamic | Self::DynamicQuery)
    }

    pub fn needs_warehouse(self) -> bool {
        self.has_stream() || self.is_dynamic()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    #[default]
    Hard,
    Soft,
}

/// What decides between two changes of a key within one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    SourceTime,
    Log,
}

/// What becomes of identical rows in a table without a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keyless {
    /// Each is a row.
    #[default]
    Copies,
    Collapse,
    Count,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TableSpec {
    /// The current-state table, after which the other objects are named.
    pub table: ObjectName,
    pub append_suffix: String,
    pub warehouse: Option<String>,
    pub format: TableFormat,
    /// Where Iceberg tables are stored. Without one, Snowflake takes the schema's default.
    pub external_volume: Option<String>,
    pub current: CurrentMode,
    /// 0 is `DOWNSTREAM`.
    pub target_lag_minutes: u32,
    /// The configured key, in source names. Empty when the records tell.
    pub key: Vec<String>,
    pub declared: Vec<DeclaredType>,
    /// Whether a partition is spread over several channels.
    pub has_several_channels: bool,
    pub deletes: Deletes,
    pub order: Order,
    pub keyless: Keyless,
    pub before_image: bool,
    pub change_tracking: bool,
    /// Columns by which the changelog is clustered.
    pub cluster_by: Vec<String>,
    /// Whether the configuration lets several topics in.
    pub shared: bool,
    pub history: bool,
    /// When to merge, as a cron expression. Without one, every `target_lag_minutes`.
    pub schedule: Option<String>,
    pub time_zone: Option<String>,
    pub rename_dropped_columns: bool,
    /// The fields that are hashed or encrypted, by their names in Snowflake.
    pub masked: Vec<String>,
    /// The columns that have a rule, by their names in Snowflake.
    pub ruled: Vec<String>,
    /// Compact the changelog daily, and keep this many days of it whole.
    pub keep_days: Option<u32>,
}

/// A privilege that the sink's role needs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Grant {
    pub privilege: &'static str,
    /// As it follows `ON` in a GRANT statement.
    pub on: String,
}

impl Grant {
    pub fn on_warehouse(warehouse: &str) -> Self {
        Self { privilege: "USAGE", on: format!("WAREHOUSE {}", quote::identifier(warehouse)) }
    }

    pub fn statement(&self, role: &str) -> String {
        format!("GRANT {} ON {} TO ROLE {};", self.privilege, self.on, quote::identifier(role))
    }
}

impl TableSpec {
    pub fn new(table: ObjectName) -> Self {
        Self {
            table,
            append_suffix: "_APPEND".into(),
            warehouse: None,
            format: TableFormat::default(),
            external_volume: None,
            current: CurrentMode::default(),
            target_lag_minutes: 60,
            key: Vec::new(),
            declared: Vec::new(),
            has_several_channels: false,
            deletes: Deletes::default(),
            order: Order::default(),
            keyless: Keyless::default(),
            before_image: false,
            change_tracking: true,
            cluster_by: Vec::new(),
            shared: false,
            history: false,
            schedule: None,
            time_zone: None,
            rename_dropped_columns: false,
            masked: Vec::new(),
            ruled: Vec::new(),
            keep_days: None,
        }
    }

    /// The mode in force: with an empty suffix the changelog has the table's name.
    pub fn mode(&self) -> CurrentMode {
        if self.append_suffix.is_empty() { CurrentMode::None } else { self.current }
    }

    /// Whether anything is made from the changelog.
    pub fn has_derived_tables(&self) -> bool {
        self.mode() != CurrentMode::None || self.history
    }

    /// The history follows the current state's lag where that is dynamic, and is otherwise a view.
    pub(crate) fn history_mode(&self) -> CurrentMode {
        match (self.history, self.mode().is_dynamic()) {
            (false, _) => CurrentMode::None,
            (true, true) => CurrentMode::DynamicQuery,
            (true, false) => CurrentMode::View,
        }
    }

    /// The client for queries of this table, which run on its warehouse.
    pub fn client(&self, sql: &SqlClient) -> SqlClient {
        sql.on_warehouse(self.warehouse.as_deref())
    }

    pub fn changelog(&self) -> ObjectName {
        self.named(&self.append_suffix)
    }

    pub fn pipe(&self) -> ObjectName {
        self.named("_STREAMING")
    }

    pub fn stream(&self) -> ObjectName {
        self.named("_CHANGES")
    }

    pub fn task(&self) -> ObjectName {
        self.named("_MERGE")
    }

    pub(crate) fn history_table(&self) -> ObjectName {
        self.named("_HISTORY")
    }

    pub(crate) fn named(&self, suffix: &str) -> ObjectName {
        self.table.sibling(format!("{}{suffix}", self.table.name))
    }

    pub fn grants(&self) -> Vec<Grant> {
        let database = quote::identifier(&self.table.database);
        let schema = format!("SCHEMA {}", self.table.quoted_schema());
        let mode = self.mode();
        let on_schema = [
            ("USAGE", true),
            ("CREATE TABLE", true),
            ("CREATE ICEBERG TABLE", self.is_iceberg()),
            ("CREATE PIPE", true),
            ("CREATE DYNAMIC TABLE", mode.is_dynamic()),
            ("CREATE STREAM", mode.has_stream()),
            ("CREATE TASK", mode == CurrentMode::Task),
            ("CREATE VIEW", mode == CurrentMode::View || self.history_mode() == CurrentMode::View),
        ];
        let mut grants = vec![Grant { privilege: "USAGE", on: format!("DATABASE {database}") }];
        let needed = on_schema.into_iter().filter(|(_, needed)| *needed);
        grants.extend(needed.map(|(privilege, _)| Grant { privilege, on: schema.clone() }));
        if let Some(warehouse) = self.warehouse.as_ref().filter(|_| mode.needs_warehouse()) {
            grants.push(Grant::on_warehouse(warehouse));
        }
        grants.extend(self.grant_on_volume());
        if mode == CurrentMode::Task {
            grants.push(Grant { privilege: "EXECUTE TASK", on: "ACCOUNT".into() });
        }
        grants
    }
}

/// The topic's last dotted part, as a name that needs no quotes.
pub fn default_table_name(topic: &str) -> String {
    let last = topic.rsplit('.').find(|part| !part.is_empty()).unwrap_or(topic).to_uppercase();
    let lead = if last.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    lead.chars().chain(last.chars().map(|c| if c.is_alphanumeric() || c == '$' { c } else { '_' })).collect()
}
