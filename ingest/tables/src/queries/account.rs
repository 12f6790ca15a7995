//! What SHOW tells of the account's warehouses, pipes and channels. None of it needs a warehouse.

use itertools::Itertools;
use serde_json::Value;
use snowsink_snowflake::quote::{identifier, like, literal};
use snowsink_snowflake::{Error, ObjectName, Row, Rows, SqlClient};

use super::fetch;

/// A request cannot set these. Without the first a merge is rolled back, and with the second names lose their case.
const NEEDED_PARAMETERS: [(&str, &str); 2] =
    [("AUTOCOMMIT", "TRUE"), ("QUOTED_IDENTIFIERS_IGNORE_CASE", "FALSE")];

#[derive(Debug, thiserror::Error)]
#[error("snowsink cannot work with {found}; as ACCOUNTADMIN, run {}", set_needed_parameters(user))]
pub struct WrongParameters {
    found: String,
    user: String,
}

pub struct Warehouse {
    pub size: Option<String>,
    pub auto_resume: bool,
    pub is_suspended: bool,
}

pub struct Channel {
    pub name: String,
    pub offset_token: Option<String>,
    pub table: String,
    /// A channel of the classic architecture is on the table itself.
    pub is_on_pipe: bool,
}

pub async fn current_role(sql: &SqlClient) -> Result<String, Error> {
    let rows = fetch::rows(sql, "SELECT CURRENT_ROLE() AS ROLE_NAME").await?;
    Ok(rows.iter().find_map(|row| row.get("ROLE_NAME")).unwrap_or("PUBLIC").into())
}

/// The session's parameters that snowsink cannot work under, if it has any.
pub async fn wrong_parameters(sql: &SqlClient) -> Result<Option<WrongParameters>, Error> {
    let shown = fetch::rows(sql, "SHOW PARAMETERS IN SESSION").await?;
    let wrong = NEEDED_PARAMETERS.into_iter().filter_map(|(key, needed)| {
        let row = shown.iter().find(|row| has(row, "key", key) && !has(row, "value", needed))?;
        Some(format!("{key} = {}", row.get("value")?.to_uppercase()))
    });
    let found = Vec::from_iter(wrong).join(" and ");
    if found.is_empty() {
        return Ok(None);
    }
    let user: String = fetch::first_column::<String, _>(&fetch::rows(sql, "SELECT CURRENT_USER()").await?);
    Ok(Some(WrongParameters { found, user: identifier(&user) }))
}

/// `user` is quoted.
pub(super) fn set_needed_parameters(user: &str) -> String {
    let settings = NEEDED_PARAMETERS.iter().map(|(key, value)| format!("{key} = {value}")).join(", ");
    format!("ALTER USER {user} SET {settings}")
}

/// `None` if it does not exist, or the role may not see it.
pub async fn warehouse(sql: &SqlClient, name: &str) -> Result<Option<Warehouse>, Error> {
    let rows = fetch::rows(sql, &format!("SHOW WAREHOUSES LIKE {}", like(name))).await?;
    Ok(rows.iter().find(|row| row.get("name") == Some(name)).map(|row| Warehouse {
        size: row.get("size").map(String::from),
        auto_resume: !has(&row, "auto_resume", "false"),
        is_suspended: has(&row, "state", "suspended"),
    }))
}

pub fn auto_resume_statement(warehouse: &str) -> String {
    format!("ALTER WAREHOUSE {} SET AUTO_RESUME = TRUE;", identifier(warehouse))
}

/// Each table in the schema of `schema` that has a pipe of snowsink's, and the topic that made the pipe. The topic
/// is empty after a backfill alone.
pub async fn tables_with_pipes(
    sql: &SqlClient,
    schema: &ObjectName,
) -> Result<Vec<(ObjectName, String)>, Error> {
    let pipes = fetch::rows(sql, &format!("SHOW PIPES IN SCHEMA {}", schema.quoted_schema())).await?;
    let table = |pipe: Row<'_>| {
        let comment: Value = serde_json::from_str(pipe.get("comment")?).ok()?;
        let topic = comment["topic"].as_str().filter(|_| comment["snowsink"].is_number())?;
        Some((schema.sibling(pipe.get("name")?.strip_suffix("_STREAMING")?), topic.into()))
    };
    Ok(pipes.iter().filter_map(table).collect())
}

pub async fn channels_of_pipe(sql: &SqlClient, pipe: &ObjectName) -> Result<Vec<Channel>, Error> {
    fetch::rows(sql, &format!("SHOW CHANNELS IN PIPE {pipe}")).await.map(channels)
}

/// The channels in the schema of `schema` whose names contain `topic`, whatever their table or pipe.
pub async fn channels_of_topic(
    sql: &SqlClient,
    schema: &ObjectName,
    topic: &str,
) -> Result<Vec<Channel>, Error> {
    let (pattern, schema) = (literal(&format!("%{topic}_%")), schema.quoted_schema());
    fetch::rows(sql, &format!("SHOW CHANNELS LIKE {pattern} IN SCHEMA {schema}")).await.map(channels)
}

fn channels(shown: Rows) -> Vec<Channel> {
    let channel = |row: Row<'_>| Channel {
        name: row.get("name").unwrap_or_default().into(),
        offset_token: row.get("offset_token").filter(|token| !token.is_empty()).map(String::from),
        table: row.get("table_name").unwrap_or_default().into(),
        is_on_pipe: has(&row, "parent_domain", "PIPE"),
    };
    shown.iter().map(channel).collect()
}

fn has(row: &Row<'_>, column: &str, value: &str) -> bool {
    row.get(column).is_some_and(|shown| shown.eq_ignore_ascii_case(value))
}
