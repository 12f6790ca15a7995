//! The tables on which the sink tries out how a pipe loads values, before it relies on that.

use snowsink_snowflake::{Error, ObjectName, SqlClient};

use super::{account, changelog, fetch};
use crate::spec::TableSpec;
use crate::sql::copy_into;

const COMMENT: &str = "COMMENT = 'Test rows, with which snowsink checks how pipes load. Safe to drop.'";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Evolves like a changelog. It has `ID`, the binary `BYTES`, and `EXACT`, which is below 1e20.
    Values,
    /// Its VARIANT `REQUIRED` cannot be null. Schema evolution would lift that.
    Nulls,
}

pub struct SelfTestTable<'a> {
    sql: &'a SqlClient,
    layout: Layout,
    /// With the format of the tables that rely on the outcome.
    spec: TableSpec,
    pub pipe: ObjectName,
}

impl<'a> SelfTestTable<'a> {
    /// Each role has its own, since it may not write to another's.
    pub async fn beside(sql: &'a SqlClient, neighbour: &TableSpec, layout: Layout) -> Result<Self, Error> {
        let role = account::current_role(sql).await?;
        let format = if neighbour.is_iceberg() { "ICEBERG_" } else { "" };
        let name = format!("SNOWSINK_SELF_TEST_{format}{}_{role:.200}", format!("{layout:?}").to_uppercase());
        Ok(Self {
            sql,
            layout,
            pipe: neighbour.table.sibling(format!("{name}_PIPE")),
            spec: TableSpec {
                table: neighbour.table.sibling(name),
                append_suffix: String::new(),
                ..neighbour.clone()
            },
        })
    }

    /// Creates the table and its pipe, unless they exist.
    pub async fn create(&self) -> Result<(), Error> {
        let Self { sql, spec, pipe, .. } = self;
        let (table, kind, storage) = (&spec.table, spec.table_keyword(), spec.storage_options());
        // Iceberg takes no length.
        let bytes = if spec.is_iceberg() { "BINARY" } else { "BINARY(3)" };
        let layout = match self.layout {
            Layout::Values => &format!(
                "(ID NUMBER(38,0), BYTES {bytes}, EXACT NUMBER(38,18)) ENABLE_SCHEMA_EVOLUTION = TRUE"
            ),
            Layout::Nulls => "(ID NUMBER(38,0), REQUIRED VARIANT NOT NULL)",
        };
        fetch::rows(sql, &format!("CREATE {kind} IF NOT EXISTS {table} {layout}{storage} {COMMENT}")).await?;
        let create_pipe = format!("CREATE PIPE IF NOT EXISTS {pipe} {COMMENT} AS {}", copy_into(table));
        fetch::rows(sql, &create_pipe).await.map(drop)
    }

    /// Adds the number `ADDED`.
    pub async fn add_column(&self) -> Result<(), Error> {
        let (kind, table) = (self.spec.table_keyword(), &self.spec.table);
        let statement = format!("ALTER {kind} {table} ADD COLUMN IF NOT EXISTS ADDED NUMBER(38,0)");
        fetch::rows(self.sql, &statement).await.map(drop)
    }

    /// As SHOW gives it.
    pub async fn row_count(&self) -> Result<u64, Error> {
        changelog::row_count(self.sql, &self.spec).await
    }
}

/// Makes the next run create the pipe anew, with all the changelog's columns.
pub fn drop_pipe_statement(spec: &TableSpec) -> String {
    format!("DROP PIPE {}", spec.pipe())
}
