//! Finds the tables that seem to be partitions of another at the source.
//!
//! Unless PostgreSQL publishes changes through a partitioned table's root, the root gets its snapshot and nothing
//! more. No record says that it is a partition's, so they are told by their names, columns and rows.

use std::collections::BTreeSet;

use snowsink_model::FieldOrder;
use snowsink_model::meta::{HASH, IS_STREAMED, OP, PARTITION, SOURCE_TS_MS};
use snowsink_snowflake::quote::like;
use snowsink_snowflake::{Error, ObjectName, Row, SqlClient};

use super::fetch;
use crate::comment::{ObjectComment, Owner};
use crate::source::Source;
use crate::spec::TableSpec;

/// A changelog whose name starts with the root's, and that has had the same columns.
#[derive(Clone, PartialEq)]
pub struct Lookalike {
    pub changelog: ObjectName,
    rows: u64,
}

/// Needs no warehouse.
pub async fn lookalikes(sql: &SqlClient, root: &TableSpec) -> Result<Vec<Lookalike>, Error> {
    let (name, suffix, own) = (&root.table.name, &root.append_suffix, root.changelog());
    let show =
        format!("SHOW TABLES LIKE {} IN SCHEMA {}", like(&format!("{name}%{suffix}")), own.quoted_schema());
    let tables = fetch::rows_if_any(sql, &show).await?;
    let changelog = |row: Row<'_>| match Owner::of(row.get("comment")?) {
        Owner::Us(ObjectComment::Changelog(source)) if !source.shared => {
            Some((own.sibling(row.get("name")?), row.get("rows")?.parse().ok()?, source))
        }
        _ => None,
    };
    let changelogs: Vec<_> = tables.iter().filter_map(changelog).collect();
    let Some((.., root_source)) = changelogs.iter().find(|(changelog, ..)| *changelog == own) else {
        return Ok(Vec::new());
    };
    let lookalike = |(changelog, rows, source): &(ObjectName, u64, Source)| {
        let rest = changelog.name.strip_suffix(suffix)?.strip_prefix(name)?;
        let is_alike = rest.starts_with(|c: char| c == '_' || c.is_ascii_digit())
            && !column_sets(source).is_disjoint(&column_sets(root_source));
        is_alike.then(|| Lookalike { changelog: changelog.clone(), rows: *rows })
    };
    Ok(changelogs.iter().filter_map(lookalike).collect())
}

/// Of the schemas that may be PostgreSQL's. A partition may have its columns in another order.
fn column_sets(source: &Source) -> BTreeSet<BTreeSet<&str>> {
    let schemas = source.schemas.iter().map(|recorded| &recorded.schema);
    let schemas = schemas.filter(|schema| schema.order != FieldOrder::Movable && !schema.fields.is_empty());
    schemas.map(|schema| schema.fields.iter().map(|field| &*field.name).collect()).collect()
}

/// The source's time of the newest streamed change. Snapshot rows do not count.
async fn last_change_ms(sql: &SqlClient, changelog: &ObjectName) -> Result<Option<i64>, Error> {
    let changes = format!("{OP} <> 'R' AND {PARTITION} >= 0");
    number(sql, &format!("SELECT MAX({SOURCE_TS_MS}) FROM {changelog} WHERE {changes}")).await
}

pub async fn has_changes(sql: &SqlClient, root: &TableSpec) -> Result<bool, Error> {
    Ok(last_change_ms(&root.client(sql), &root.changelog()).await?.is_some())
}

impl Lookalike {
    /// The time of its newest change, unless it has a snapshot of which the root has no row.
    pub async fn change_missed_by(&self, sql: &SqlClient, root: &TableSpec) -> Result<Option<i64>, Error> {
        let (sql, changelog) = (&root.client(sql), &self.changelog);
        let last_ms = last_change_ms(sql, changelog).await?;
        if last_ms.is_none() {
            return Ok(None);
        }
        let in_common = format!(
            "SELECT MAX(IFF(whole.{HASH} IS NULL, 0, 1)) \
             FROM (SELECT {HASH} FROM {changelog} WHERE {OP} = 'R' AND {IS_STREAMED}) AS part \
             LEFT JOIN (SELECT DISTINCT {HASH} FROM {}) AS whole ON whole.{HASH} = part.{HASH}",
            root.changelog()
        );
        let is_apart = number(sql, &in_common).await? == Some(0);
        Ok(last_ms.filter(|_| !is_apart))
    }
}

async fn number(sql: &SqlClient, query: &str) -> Result<Option<i64>, Error> {
    Ok(fetch::rows(sql, query).await?.data.first().and_then(|row| fetch::cell(row, 0)))
}
