//! What is checked before a table is replaced: that it loses no row and no protection.

use itertools::Itertools;
use snowsink_snowflake::{ObjectName, quote};

use crate::error::DdlError;
use crate::observe::{Execute, Kind, Observer, Relation};
use crate::spec::CurrentMode;
use crate::sql::Model;

/// As `GET_DDL` prints them, also to a role that may not see their names.
const PROTECTIONS: [&str; 6] = [
    "MASKING POLICY",
    "ROW ACCESS POLICY",
    "AGGREGATION POLICY",
    "PROJECTION POLICY",
    "JOIN POLICY",
    "WITH TAG",
];

impl<S: Execute> Observer<'_, S> {
    /// `action` is the step that would replace the table.
    pub async fn check_protection(
        &self,
        name: &ObjectName,
        kind: Kind,
        action: &str,
    ) -> Result<(), DdlError> {
        let keyword = if kind == Kind::Table { self.spec.table_keyword() } else { kind.keyword() };
        let (kind, text) = (keyword.replace(' ', "_"), quote::literal(&name.to_string()));
        let query = format!("SELECT GET_DDL('{kind}', {text})");
        let rows = self.run(format!("read the policies of {name}"), &query).await?;
        let ddl = unquoted(rows.data.iter().flatten().flatten().next().map_or("", String::as_str));
        match PROTECTIONS.into_iter().find(|words| ddl.contains(words)) {
            None => Ok(()),
            Some(words) => Err(DdlError::UnsafeRebuild(format!(
                "refused to {action}: it has a {}, which its replacement would lack. Revoke its readers' grants, unset \
                 its policies and tags, run `snowsink rebuild`, and set them again",
                words.trim_start_matches("WITH ").to_lowercase()
            ))),
        }
    }

    /// Only a table that is merged into can hold what its changelog no longer has.
    pub async fn check_rows(
        &self,
        model: &Model<'_>,
        table: &Relation,
        action: &str,
    ) -> Result<(), DdlError> {
        let is_readable = table.dynamic.as_ref().is_none_or(|dynamic| dynamic.data_timestamp_ms.is_some());
        let is_merged = |mode: CurrentMode| mode == CurrentMode::Dynamic || mode.has_stream();
        let Some(old) = table.owner.definition().filter(|old| is_merged(old.mode) && is_readable) else {
            return Ok(());
        };
        let changelog = self.spec.changelog();
        let columns = match table.kind {
            Kind::Table => table.columns.clone(),
            // Another program made it.
            _ if old.columns.is_empty() => {
                self.describe(&self.spec.table).await?.into_iter().map(|it| it.column.name).collect()
            }
            _ => old.columns.clone(),
        };
        for (what, query) in model.losses(&columns) {
            let lost = self.count(format!("compare {} with {changelog}", self.spec.table), &query).await?;
            if lost > 0 {
                return Err(DdlError::UnsafeRebuild(format!(
                    "refused to {action}: it has {lost} {what} that {changelog} no longer has. Restore the changelog, \
                     or run `snowsink rebuild --accept-loss` and then load the source again"
                )));
            }
        }
        Ok(())
    }
}

/// In upper case, without names and texts, and with one space between words.
fn unquoted(sql: &str) -> String {
    let (mut kept, mut quote, mut chars) = (String::new(), None, sql.chars());
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (None, _) => kept.push(c.to_ascii_uppercase()),
            (Some('\''), '\\') => drop(chars.next()),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    kept.split_whitespace().join(" ")
}
