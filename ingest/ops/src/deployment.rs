//! What every operation starts from: the sink's settings, and a session with Snowflake.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use snowsink_engine::source::Topics;
use snowsink_engine::target::Target;
use snowsink_engine::{Fault, Route, Router, Settings};
use snowsink_snowflake::{BinaryFormat, Connection, ObjectName, Session, SqlClient};
use snowsink_tables::queries::account;
use snowsink_tables::queries::changelog::TopicRows;
use snowsink_tables::queries::dead_letters::DeadLetterTable;
use snowsink_tables::{Ddl, TableSpec};
use tokio::runtime::Handle;

use crate::error::{Result, refuse};
use crate::source::{Source, Topic};

/// How many tables are looked at concurrently.
pub const TABLES_AT_ONCE: usize = 8;

/// Finds a table's settings by its name, where the engine only goes from topic to table.
pub trait TableRouter: Router {
    fn route_to(&self, table: &ObjectName) -> Route;
    /// The tables that the configuration names.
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
        Ok(self.block_on(self.sql.binary_format())?)
    }

    /// For the operations that write rows.
    pub fn target(&self) -> Result<Target> {
        Ok(Target::new(self.settings.clone(), &self.session, self.sign_in()?))
    }

    /// The source's topics that go to tables. The router learns of them.
    pub fn topics(&self, source: &Source, wanted: &Topics) -> Result<Vec<Topic>> {
        let topics = source.topics_for_tables(wanted, self.settings.dead_letter_topic.as_deref())?;
        self.router.learn(&mut topics.iter().map(|topic| &*topic.name));
        Ok(topics)
    }

    /// The settings that a run would use for this table.
    pub fn route_to(&self, table: &ObjectName) -> Result<Route> {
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

    /// Each table that has a pipe of snowsink's in a configured schema, and the topic that made it.
    pub fn existing_tables(&self) -> Result<BTreeMap<ObjectName, String>> {
        let configured =
            self.router.configured_tables().into_iter().chain([self.router.default_spec().table]);
        let mut found = BTreeMap::new();
        for schema in configured.map(|table| table.sibling("")).collect::<BTreeSet<_>>() {
            found.extend(self.block_on(account::tables_with_pipes(&self.sql, &schema))?);
        }
        self.router.learn(&mut found.values().map(String::as_str).filter(|topic| !topic.is_empty()));
        Ok(found)
    }

    /// In a shared table, rows without a `__TOPIC` are of the topic that made the pipe, or of any if none is known.
    pub(crate) async fn topic_rows(&self, spec: &TableSpec, topic: &str) -> Result<TopicRows, Fault> {
        let first = if spec.shared { self.ddl.first_topic(spec).await? } else { None };
        Ok(TopicRows::new(&self.sql, spec, topic, first.is_none_or(|first| first == topic)))
    }

    pub(crate) fn dead_letter_table(&self) -> DeadLetterTable<'_> {
        DeadLetterTable { sql: &self.sql, table: &self.settings.dead_letter_table }
    }
}
