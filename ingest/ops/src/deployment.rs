//! What every operation starts from: the sink's settings, and a session with Snowflake.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use snowsink_engine::source::Topics;
use snowsink_engine::target::Target;
use snowsink_engine::{Fault, Route, Router, Settings};
use snowsink_snowflake::{BinaryFormat, Connection, ObjectName, Remedy, Session, SqlClient};
use snowsink_tables::queries::account;
use snowsink_tables::queries::changelog::TopicRows;
use snowsink_tables::queries::dead_letters::DeadLetterTable;
use snowsink_tables::{Ddl, DdlError, TableSpec};
use tokio::runtime::Handle;

use crate::error::{Error, Result, refuse};
use crate::source::{Source, Topic};

/// How many tables are looked at concurrently.
pub const TABLES_AT_ONCE: usize = 8;
/// Eight attempts, in about 20 seconds.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(7).with_jitter();

/// Finds a table's settings by its name, where the engine only goes from topic to table.
pub trait TableRouter: Router {
    fn route_to(&self, table: &ObjectName) -> Route;
    /// The table that a user means by `T`, `SCHEMA.T` or `DATABASE.SCHEMA.T`.
    fn table_named(&self, typed: &str) -> Option<ObjectName>;
    /// The tables that the configuration names, or has routed a topic to.
    fn configured_tables(&self) -> Vec<ObjectName>;
    /// The settings of a table that has none of its own, in the default schema.
    fn default_spec(&self) -> TableSpec;
}

pub struct Deployment {
    pub settings: Settings,
    pub router: Arc<dyn TableRouter>,
    pub connection: Connection,
    pub session: Session,
    pub sql: SqlClient,
    pub ddl: Ddl,
    /// Operations block, so they must be called from outside it.
    pub runtime: Handle,
}

impl Deployment {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Call it first, so that a wrong key is one error and not one for each table.
    pub fn sign_in(&self) -> Result<BinaryFormat> {
        let format = self.block_on(self.sql.binary_format())?;
        Ok(self.block_on(account::wrong_parameters(&self.sql))?.map_or(Ok(format), Err)?)
    }

    /// For the operations that write rows.
    pub(crate) fn target(&self) -> Result<Target> {
        Ok(Target::new(self.settings.clone(), &self.session, self.sign_in()?))
    }

    /// The source's topics that go to tables. The router learns of them.
    pub fn topics(&self, source: &Source, wanted: &Topics) -> Result<Vec<Topic>> {
        let topics = source.topics_for_tables(wanted, self.settings.dead_letter_topic.as_deref())?;
        self.router.learn(&mut topics.iter().map(|topic| &*topic.name));
        Ok(topics)
    }

    /// As [`Self::topics`], for an operation that needs some.
    pub(crate) fn require_topics(&self, source: &Source, wanted: &Topics) -> Result<Vec<Topic>> {
        let topics = self.topics(source, wanted)?;
        if topics.is_empty() {
            refuse!("no topic of the source matches the topics asked for");
        }
        Ok(topics)
    }

    /// The settings that a run would use for the table that the user has typed.
    pub fn route_to(&self, typed: &str) -> Result<Route> {
        let table = &self.router.table_named(typed).ok_or_else(|| {
            Error::Usage(format!("`{typed}` is no table name; write T, SCHEMA.T or DATABASE.SCHEMA.T"))
        })?;
        // An entry whose name is made of captures is found only through a topic.
        let topic = self.block_on(self.ddl.first_topic(&self.router.route_to(table).spec))?;
        self.router.learn(&mut topic.as_deref().into_iter());
        Ok(self.router.route_to(table))
    }

    pub fn require_changelog(&self, spec: &TableSpec) -> Result<()> {
        if self.block_on(self.ddl.observe(spec))?.is_none() {
            refuse!("there is no changelog {}; check the table's name", spec.changelog());
        }
        Ok(())
    }

    pub fn require_rebuildable(&self, spec: &TableSpec) -> Result<()> {
        let table = &spec.table;
        if !spec.has_derived_tables() {
            refuse!(
                "{table} has no current-state table to rebuild: `current` is \"none\" or `append_suffix` is empty"
            );
        }
        self.require_changelog(spec)?;
        if self.block_on(self.ddl.latest(spec))?.is_none() {
            refuse!("the key of {table} is not known yet; set `key`, or let a row arrive");
        }
        Ok(())
    }

    /// Each table that has a pipe of snowsink's in a configured schema, and the topic that made it.
    pub(crate) fn existing_tables(&self) -> Result<BTreeMap<ObjectName, String>> {
        let configured =
            self.router.configured_tables().into_iter().chain([self.router.default_spec().table]);
        let mut found = BTreeMap::new();
        for schema in configured.map(|table| table.sibling("")).collect::<BTreeSet<_>>() {
            found.extend(self.block_on(account::tables_with_pipes(&self.sql, &schema))?);
        }
        self.router.learn(&mut found.values().map(String::as_str).filter(|topic| !topic.is_empty()));
        Ok(found)
    }

    /// The topic of the rows without a `__TOPIC`: the recorded one, or else the one that made the pipe.
    pub(crate) async fn unnamed_topic(&self, spec: &TableSpec) -> Result<Option<String>, DdlError> {
        match self.ddl.unnamed_topic(spec).await? {
            None => self.ddl.first_topic(spec).await,
            known => Ok(known),
        }
    }

    /// In a shared table, rows without a `__TOPIC` are of any topic if theirs is not known.
    pub(crate) async fn topic_rows(&self, spec: &TableSpec, topic: &str) -> Result<TopicRows, Fault> {
        let first = if spec.shared { self.unnamed_topic(spec).await? } else { None };
        Ok(TopicRows::new(&self.sql, spec, topic, first.is_none_or(|first| first == topic)))
    }

    pub(crate) fn dead_letter_table(&self) -> DeadLetterTable<'_> {
        DeadLetterTable { sql: &self.sql, table: &self.settings.dead_letter_table }
    }
}

/// Tries again after a fault that may pass by itself.
pub async fn with_retry<T>(attempt: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
    let may_pass = |fault: &Fault| {
        matches!(fault.remedy, Remedy::Retry | Remedy::Reopen | Remedy::RetryOpen | Remedy::Fenced)
    };
    (|| attempt()).retry(BACKOFF).when(may_pass).await
}
