//! What exists in Snowflake. Nothing here changes anything.

use snowsink_model::Column;

use crate::columns::Described;
use crate::comment::{Definition, ObjectComment, Owner, fingerprint, fingerprint_of_body};
use crate::error::{DdlError, changes_are_lost};
use crate::source::Source;
use crate::spec::{CurrentMode, TableSpec};
use snowsink_snowflake::{Error, ObjectName, Row, Rows, SqlClient, quote};

/// Runs a statement. Tests put faults between this and the client.
pub trait Execute: Clone + Send + Sync {
    fn execute(&self, sql: &str) -> impl Future<Output = Result<Rows, Error>> + Send;

    fn on_warehouse(&self, _: Option<&str>) -> Self {
        self.clone()
    }
}

impl Execute for SqlClient {
    fn execute(&self, sql: &str) -> impl Future<Output = Result<Rows, Error>> + Send {
        SqlClient::execute(self, sql)
    }

    fn on_warehouse(&self, warehouse: Option<&str>) -> Self {
        SqlClient::on_warehouse(self, warehouse)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Changelog {
    pub owner: Owner,
    pub created_on: String,
    /// In the table's order.
    pub columns: Vec<Described>,
    pub is_empty: bool,
    pub is_iceberg: bool,
    pub change_tracking: bool,
    pub schema_evolution: bool,
    /// `None` where SHOW does not tell.
    pub error_logging: Option<bool>,
    pub retention_days: Option<u32>,
}

impl Changelog {
    /// What its comment records, if it is ours.
    pub fn source(&self) -> Option<&Source> {
        match &self.owner {
            Owner::Us(ObjectComment::Changelog(source)) => Some(source),
            _ => None,
        }
    }

    pub fn columns_fingerprint(&self) -> String {
        fingerprint(&Vec::from_iter(self.columns.iter().map(Described::name)).join("\n"))
    }

    pub fn source_columns(&self) -> Vec<Column> {
        self.columns.iter().filter(|c| c.is_source()).map(|c| c.column.clone()).collect()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Pipe {
    pub owner: Owner,
    pub definition: String,
}

/// The changelog and the pipe that loads it.
#[derive(Debug, Clone, Default)]
pub(crate) struct ChangelogObjects {
    pub changelog: Option<Changelog>,
    pub pipe: Option<Pipe>,
}

impl ChangelogObjects {
    /// Whether the changelog is known to have had all its columns when the pipe was made.
    pub fn pipe_has_all_columns(&self) -> bool {
        let (Some(changelog), Some(pipe)) = (&self.changelog, &self.pipe) else { return false };
        matches!(&pipe.owner, Owner::Us(ObjectComment::Pipe { columns, .. }) if *columns == changelog.columns_fingerprint())
    }

    /// The first topic that the pipe has taken.
    pub fn first_topic(&self) -> Option<&str> {
        match &self.pipe.as_ref()?.owner {
            Owner::Us(ObjectComment::Pipe { topic, .. }) if !topic.is_empty() => Some(topic),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    DynamicTable,
    View,
}

impl Kind {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::DynamicTable => "DYNAMIC TABLE",
            Self::View => "VIEW",
        }
    }
}

/// A current-state table, a history table, or something in the place of one.
#[derive(Debug, Clone)]
pub(crate) struct Relation {
    pub kind: Kind,
    pub owner: Owner,
    pub is_empty: bool,
    /// The fingerprint of the query or MERGE that Snowflake shows.
    pub shown: Option<String>,
    pub dynamic: Option<Dynamic>,
    /// Of an ordinary table.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Dynamic {
    /// 0 is `DOWNSTREAM`.
    pub lag_seconds: Option<u64>,
    pub warehouse: String,
    pub is_suspended: bool,
    pub data_timestamp_ms: Option<i64>,
    /// Looked up only for a suspended table, as that wakes the warehouse.
    pub failure: Option<Failure>,
}

/// Why the last refresh failed.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub message: String,
    pub changes_are_lost: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Stream {
    pub owner: Owner,
    pub is_stale: bool,
    pub stale_after_ms: Option<i64>,
}

impl Stream {
    pub fn is_held(&self, now_ms: i64) -> bool {
        matches!(&self.owner, Owner::Us(ObjectComment::Stream(comment)) if comment.held_until_ms > Some(now_ms))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Task {
    pub owner: Owner,
    pub is_started: bool,
    /// Looked up only while it is suspended.
    pub failure: Option<String>,
}

/// The objects that are made from the changelog.
#[derive(Debug, Clone, Default)]
pub(crate) struct Derived {
    pub current: Option<Relation>,
    pub history: Option<Relation>,
    pub stream: Option<Stream>,
    pub task: Option<Task>,
    /// Our clones of `T`, and tables that were to take its place.
    pub clones: Vec<(Kind, ObjectName)>,
}

impl Derived {
    pub fn definition(&self) -> Option<&Definition> {
        self.current.as_ref()?.owner.definition()
    }

    pub fn dynamic(&self) -> Option<&Dynamic> {
        self.current.as_ref()?.dynamic.as_ref()
    }
}

pub(crate) const CLONE_INFIX: &str = "__CLONE_";

/// Reads one table's objects.
pub(crate) struct Observer<'a, S> {
    pub sql: &'a S,
    pub spec: &'a TableSpec,
}

impl<S: Execute> Observer<'_, S> {
    pub async fn run(&self, action: String, sql: &str) -> Result<Rows, DdlError> {
        tracing::debug!(statement = sql, "running SQL");
        let client = self.sql.on_warehouse(self.spec.warehouse.as_deref());
        client.execute(sql).await.map_err(|cause| DdlError::Statement { action, cause })
    }

    /// May list more than was asked for: see [`quote::like`].
    async fn show(&self, kinds: &str, like: &str) -> Result<Rows, DdlError> {
        let schema = self.spec.table.quoted_schema();
        let sql = format!("SHOW {kinds} LIKE {} IN SCHEMA {schema}", quote::like(like));
        self.run(format!("list the {} of {schema}", kinds.to_lowercase()), &sql).await
    }

    async fn show_one<T>(
        &self,
        kinds: &str,
        name: &ObjectName,
        read: impl FnOnce(Row<'_>) -> T,
    ) -> Result<Option<T>, DdlError> {
        let rows = self.show(kinds, &name.name).await?;
        Ok(rows.iter().find(|row| text(row, "name") == name.name).map(read))
    }

    pub async fn describe(&self, name: &ObjectName) -> Result<Vec<Described>, DdlError> {
        let rows = self.run(format!("describe {name}"), &format!("DESCRIBE TABLE {name}")).await?;
        let format = self.spec.format;
        let column =
            |row| Described::parse(text(&row, "name"), text(&row, "type"), text(&row, "comment"), format);
        Ok(rows.iter().map(column).collect())
    }

    /// What a new table in the schema gets.
    pub async fn retention_of_schema(&self) -> Result<Option<u32>, DdlError> {
        let ObjectName { database, schema, .. } = &self.spec.table;
        let sql =
            format!("SHOW SCHEMAS LIKE {} IN DATABASE {}", quote::like(schema), quote::identifier(database));
        let rows =
            self.run(format!("read the retention of {}", self.spec.table.quoted_schema()), &sql).await?;
        let row = rows.iter().find(|row| text(row, "name") == schema);
        Ok(row.and_then(|row| text(&row, "retention_time").parse().ok()))
    }

    /// Does not look for the pipe if it is given.
    pub async fn changelog_objects(&self, known: Option<Pipe>) -> Result<ChangelogObjects, DdlError> {
        let pipe = |row: Row<'_>| Pipe { owner: owner(&row), definition: text(&row, "definition").into() };
        let pipe = match known {
            None => self.show_one("PIPES", &self.spec.pipe(), pipe).await?,
            known => known,
        };
        let name = self.spec.changelog();
        let changelog = |row: Row<'_>| Changelog {
            owner: owner(&row),
            created_on: text(&row, "created_on").into(),
            columns: Vec::new(),
            is_empty: text(&row, "rows") == "0",
            is_iceberg: is_on(&row, "is_iceberg"),
            change_tracking: is_on(&row, "change_tracking"),
            // The Iceberg types that it would infer may be too narrow.
            schema_evolution: is_on(&row, "enable_schema_evolution") && !is_on(&row, "is_iceberg"),
            error_logging: row.get("error_logging").map(|_| is_on(&row, "error_logging")),
            retention_days: text(&row, "retention_time").parse().ok(),
        };
        let mut changelog = self.show_one("TABLES", &name, changelog).await?;
        if let Some(changelog) = &mut changelog {
            changelog.columns = self.describe(&name).await?;
        }
        Ok(ChangelogObjects { changelog, pipe })
    }

    /// Reads what the table's mode has or had, or with `everything` what any mode can have.
    pub async fn derived(&self, everything: bool) -> Result<Derived, DdlError> {
        let (spec, mut derived) = (self.spec, Derived::default());
        let current = !spec.append_suffix.is_empty() && (everything || spec.mode() != CurrentMode::None);
        if !current && !spec.history && !everything {
            return Ok(derived);
        }
        let objects = self.show("OBJECTS", &format!("{}%", spec.table.name)).await?;
        if current {
            derived.current = self.relation(&objects, &spec.table).await?;
        }
        if spec.history || everything {
            derived.history = self.relation(&objects, &spec.history_table()).await?;
        }
        let clone_prefix = spec.named(CLONE_INFIX).name;
        let is_clone = |row: &Row<'_>| {
            text(row, "name").strip_prefix(&clone_prefix).is_some_and(|time| time.parse::<i64>().is_ok())
                && owner(row).definition().is_some()
        };
        let clone = |row| (kind(&row), spec.table.sibling(text(&row, "name")));
        derived.clones = objects.iter().filter(is_clone).map(clone).collect();

        let modes =
            [spec.mode(), derived.definition().map_or(CurrentMode::None, |definition| definition.mode)];
        if everything || modes.iter().any(|mode| mode.has_stream()) {
            derived.stream = self.stream().await?;
        }
        if everything || modes.contains(&CurrentMode::Task) {
            let task =
                |row: Row<'_>| Task { owner: owner(&row), is_started: is_on(&row, "state"), failure: None };
            derived.task = self.show_one("TASKS", &spec.task(), task).await?;
            // A task that a backfill suspended has nothing to tell.
            let is_held = derived.stream.as_ref().is_some_and(|stream| stream.is_held(0));
            if let Some(task) = derived.task.as_mut().filter(|task| !task.is_started && !is_held) {
                task.failure = self.last_task_failure().await.unwrap_or(None);
            }
        }
        Ok(derived)
    }

    pub async fn stream(&self) -> Result<Option<Stream>, DdlError> {
        let stream = |row: Row<'_>| Stream {
            owner: owner(&row),
            is_stale: is_on(&row, "stale"),
            stale_after_ms: row.timestamp_ms("stale_after"),
        };
        self.show_one("STREAMS", &self.spec.stream(), stream).await
    }

    async fn relation(&self, objects: &Rows, name: &ObjectName) -> Result<Option<Relation>, DdlError> {
        let Some(row) = objects.iter().find(|row| text(row, "name") == name.name) else { return Ok(None) };
        let kind = kind(&row);
        let is_empty = kind == Kind::Table && text(&row, "rows") == "0";
        let listed =
            Relation { kind, owner: owner(&row), is_empty, shown: None, dynamic: None, columns: Vec::new() };
        if listed.owner.definition().is_none() {
            return Ok(Some(listed));
        }
        // Comment and text come from one row, so that they belong together whatever another process does.
        let defined = |row: Row<'_>| Relation {
            owner: owner(&row),
            shown: Some(fingerprint_of_body(text(&row, "text"))),
            dynamic: (kind == Kind::DynamicTable).then(|| dynamic(&row)),
            ..listed.clone()
        };
        let mut relation = match kind {
            Kind::DynamicTable => self.show_one("DYNAMIC TABLES", name, defined).await?,
            Kind::View => self.show_one("VIEWS", name, defined).await?,
            Kind::Table => {
                let columns = self.describe(name).await?.into_iter().map(|c| c.column.name).collect();
                Some(Relation { columns, ..listed })
            }
        };
        if let Some(dynamic) = relation.as_mut().and_then(|r| r.dynamic.as_mut()).filter(|d| d.is_suspended) {
            // Without the warehouse there is no history to read, and the table can still be resumed.
            dynamic.failure = self.last_failure(name).await.unwrap_or(None);
        }
        Ok(relation)
    }

    /// Why a dynamic table's last refresh failed, if it did. Snowflake keeps a week, and shows a day unless asked.
    pub async fn last_failure(&self, name: &ObjectName) -> Result<Option<Failure>, DdlError> {
        let sql = format!(
            "SELECT STATE, STATE_CODE, STATE_MESSAGE \
             FROM TABLE({}.INFORMATION_SCHEMA.DYNAMIC_TABLE_REFRESH_HISTORY(\
             DATA_TIMESTAMP_START => DATEADD('hour', -167, CURRENT_TIMESTAMP()), NAME => {})) \
             WHERE STATE IN ('SUCCEEDED', 'FAILED') ORDER BY DATA_TIMESTAMP DESC LIMIT 1",
            quote::identifier(&name.database),
            quote::literal(&name.to_string()),
        );
        let rows = self.run(format!("read the refresh history of {name}"), &sql).await?;
        let Some(row) = rows.iter().find(|row| text(row, "state") == "FAILED") else { return Ok(None) };
        let (code, message) = (text(&row, "state_code"), text(&row, "state_message"));
        Ok(Some(Failure { message: message.into(), changes_are_lost: changes_are_lost(code, message) }))
    }

    /// Why the task's last run failed, if it did. Runs that found nothing to merge do not count.
    pub async fn last_task_failure(&self) -> Result<Option<String>, DdlError> {
        let task = self.spec.task();
        let is_plain = quote::resolve(&task.name) == task.name
            && task.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let sql = format!(
            "SELECT STATE, ERROR_MESSAGE FROM TABLE({}.INFORMATION_SCHEMA.TASK_HISTORY(TASK_NAME => {})) \
             WHERE DATABASE_NAME = {} AND SCHEMA_NAME = {} \
             AND STATE IN ('SUCCEEDED', 'FAILED', 'FAILED_AND_AUTO_SUSPENDED') ORDER BY SCHEDULED_TIME DESC LIMIT 1",
            quote::identifier(&task.database),
            quote::literal(&if is_plain { task.name.clone() } else { quote::identifier(&task.name) }),
            quote::literal(&task.database),
            quote::literal(&task.schema),
        );
        let rows = self.run(format!("read the history of the task {task}"), &sql).await?;
        let failed = rows.iter().find(|row| text(row, "state") != "SUCCEEDED");
        Ok(failed.map(|row| text(&row, "error_message").into()))
    }

    /// The sum of all that a query counts.
    pub async fn count(&self, action: String, sql: &str) -> Result<u64, DdlError> {
        let rows = self.run(action, sql).await?;
        Ok(rows.data.iter().flatten().flatten().map(|count| count.parse().unwrap_or(1)).sum())
    }

    /// Needs no warehouse, and keeps an empty stream from going stale.
    pub async fn stream_has_data(&self) -> Result<bool, DdlError> {
        let stream = self.spec.stream();
        let sql =
            format!("SELECT SYSTEM$STREAM_HAS_DATA({}) AS HAS_DATA", quote::literal(&stream.to_string()));
        let rows = self.run(format!("look for changes in {stream}"), &sql).await?;
        Ok(rows.iter().any(|row| is_on(&row, "has_data")))
    }
}

fn text<'a>(row: &Row<'a>, column: &str) -> &'a str {
    row.get(column).unwrap_or_default()
}

fn kind(row: &Row<'_>) -> Kind {
    match text(row, "kind") {
        _ if is_on(row, "is_dynamic") => Kind::DynamicTable,
        "DYNAMIC_TABLE" => Kind::DynamicTable,
        "VIEW" => Kind::View,
        _ => Kind::Table,
    }
}

fn owner(row: &Row<'_>) -> Owner {
    Owner::of(text(row, "comment"))
}

/// SHOW has several words for yes.
fn is_on(row: &Row<'_>, column: &str) -> bool {
    ["y", "on", "true", "1", "started"].iter().any(|yes| text(row, column).eq_ignore_ascii_case(yes))
}

fn dynamic(row: &Row<'_>) -> Dynamic {
    Dynamic {
        lag_seconds: lag_seconds(text(row, "target_lag")),
        warehouse: text(row, "warehouse").into(),
        is_suspended: text(row, "scheduling_state").to_uppercase().contains("SUSPENDED"),
        data_timestamp_ms: row.timestamp_ms("data_timestamp"),
        failure: None,
    }
}

/// Snowflake shows a lag in units of its own choosing, such as `1 hour 30 minutes`.
fn lag_seconds(shown: &str) -> Option<u64> {
    let shown = shown.to_lowercase().replace(',', " ");
    let words: Vec<_> = shown.split_whitespace().collect();
    let seconds = |pair: &[&str]| {
        let unit = match pair.get(1)?.trim_end_matches('s') {
            "second" => 1,
            "minute" => 60,
            "hour" => 3600,
            "day" => 86_400,
            _ => return None,
        };
        pair[0].parse::<u64>().ok()?.checked_mul(unit)
    };
    match words[..] {
        [] => None,
        ["downstream"] => Some(0),
        _ => words.chunks(2).map(seconds).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::lag_seconds;

    #[test]
    fn a_lag_is_read_in_any_units() {
        let shown = ["60 minutes", "1 hour", "1 hour 30 minutes", "2 days", "DOWNSTREAM", "", "soon"];
        let seconds = [Some(3600), Some(3600), Some(5400), Some(172_800), Some(0), None, None];
        assert_eq!(shown.map(lag_seconds), seconds);
    }
}
