//! Removes a key's values, or a column's, from a table's objects.

use snowsink_model::{Column, meta};

use crate::doubt::plain_text_cause;
use crate::error::DdlError;
use crate::observe::Execute;
use crate::run::{Ddl, now_ms};
use crate::source::keep_later;
use crate::spec::{CurrentMode, TableSpec};
use crate::sql::KeyPart;

/// Changes of the key can come while it is erased. After this many rounds the source must still have it.
const ROUNDS: usize = 3;

/// What an erasure finds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Erasure {
    /// The key's columns, by their names in the changelog and at the source.
    pub columns: Vec<(String, String)>,
    pub changes: u64,
    /// Those of `T`.
    pub rows: u64,
    /// Rows of the error table that may be the key's.
    pub rejected: u64,
    /// How long Time Travel keeps the changelog's earlier states.
    pub retention_days: Option<u32>,
}

impl<S: Execute> Ddl<S> {
    /// Changes nothing.
    pub async fn find_key(&self, spec: &TableSpec, key: &[KeyPart]) -> Result<Erasure, DdlError> {
        let (observer, settled) = (self.observer(spec), self.as_configured(spec).await?);
        let (model, action) = (settled.own_model(spec)?, format!("look for the key in {}", spec.changelog()));
        let has_key = model.has_key(key).map_err(DdlError::Conflict)?;
        let mut found = Erasure::default();
        for (typed, _) in key {
            let column = &model.field_named(typed).map_err(DdlError::Conflict)?.column.column;
            found.columns.push((column.name.clone(), column.source_name.clone()));
        }
        found.changes = observer.count(action.clone(), &model.count_changes_of(&has_key)).await?;
        if spec.mode() != CurrentMode::None {
            found.rows = observer.count(action.clone(), &model.count_stored_rows_of(&has_key)).await?;
        }
        if let Some(changelog) = &settled.objects.changelog {
            found.retention_days = changelog.retention_days;
            if changelog.error_logging != Some(false) {
                let query = model.count_rejected_rows_of(key).map_err(DdlError::Conflict)?;
                found.rejected = observer.count(action, &query).await?;
            }
        }
        Ok(found)
    }

    /// Returns how many changelog rows it has erased. It can be repeated after a failure.
    pub async fn erase_key(&self, spec: &TableSpec, key: &[KeyPart]) -> Result<u64, DdlError> {
        let (observer, action, mut erased) =
            (self.observer(spec), format!("erase the key from {}", spec.table), 0);
        for _ in 0..ROUNDS {
            let settled = self.record(spec, |source| source.traits.erasures = true).await?;
            settled.problem().cloned().map_or(Ok(()), Err)?;
            let model = settled.own_model(spec)?;
            let has_key = model.has_key(key).map_err(DdlError::Conflict)?;
            // Only a change that `T` has taken in can be found there by its offset.
            self.refresh(spec).await?;
            erased += observer.count(action.clone(), &model.erase_key(&has_key)).await?;
            if let Some(statement) = model.erase_before_images() {
                observer.run(action.clone(), &statement).await?;
            }
            observer.run(action.clone(), &model.insert_erasure(now_ms())).await?;
            self.refresh(spec).await?;
            let mut left = observer.count(action.clone(), &model.count_changes_of(&has_key)).await?;
            if spec.mode() != CurrentMode::None {
                left += observer.count(action.clone(), &model.count_stored_rows_of(&has_key)).await?;
            }
            if left == 0 {
                return Ok(erased);
            }
        }
        Err(DdlError::Conflict(format!(
            "{} still has the key. If it keeps changing, delete it at the source first. If the changelog has lost its \
             rows, run `snowsink resync`",
            spec.table
        )))
    }

    /// Makes a column null wherever it was not masked, and rebuilds `T`. Returns how many changelog rows that touched.
    pub async fn erase_column(&self, spec: &TableSpec, typed: &str) -> Result<u64, DdlError> {
        let (observer, settled) = (self.observer(spec), self.as_configured(spec).await?);
        let model = settled.own_model(spec)?;
        let field = model.field_named(typed).map_err(DdlError::Conflict)?;
        let statement = model.erase_column(field).map_err(DdlError::Conflict)?;
        // A rebuild that would be refused must be refused while the values are still there.
        self.rebuild(spec, false).await?;
        let erased =
            observer.count(format!("erase {} from {}", field.name(), spec.changelog()), &statement).await?;
        let erased_at = (field.name().to_owned(), now_ms());
        self.record(spec, |source| source.erased_fields.extend([erased_at])).await?;
        self.rebuild(spec, true).await?;
        let cause = plain_text_cause(field.name());
        let ended = settled.source.plain_text_doubts(&spec.masked).remove_entry(&cause);
        self.record(spec, |source| source.cleared.extend(ended)).await?;
        Ok(erased)
    }

    /// Whether a copy of the source from this time may have a key that has since been deleted and erased.
    pub async fn has_erased_since(&self, spec: &TableSpec, ms: i64) -> Result<bool, DdlError> {
        let settled = self.preview(spec).await?.1;
        if !settled.source.traits.erasures {
            return Ok(false);
        }
        let action = format!("look for erased keys in {}", spec.changelog());
        Ok(self.observer(spec).count(action, &settled.own_model(spec)?.count_erased_since(ms)).await? > 0)
    }

    /// Backfilled rows name no schema, so this is the only record of what they have in plain text.
    pub async fn note_backfill(&self, spec: &TableSpec, columns: &[Column], ms: i64) -> Result<(), DdlError> {
        let names = columns.iter().map(|column| column.field().0.to_owned());
        let plain = names.filter(|name| !meta::is_reserved(name) && !spec.masked.contains(name));
        let (plain, known) = (Vec::from_iter(plain.map(|name| (name, ms))), self.remembered(spec));
        if plain.iter().any(|(name, ms)| known.backfilled_plain.get(name) < Some(ms)) {
            self.record(spec, |source| keep_later(&mut source.backfilled_plain, plain)).await?;
        }
        Ok(())
    }

    /// Snowflake lets no single row of an error table be changed.
    pub async fn empty_error_table(&self, spec: &TableSpec) -> Result<(), DdlError> {
        let (observer, table) = (self.observer(spec), format!("ERROR_TABLE({})", spec.changelog()));
        let changelog = observer.changelog_objects(None).await?.changelog;
        if changelog.is_some_and(|changelog| changelog.error_logging != Some(false)) {
            observer.run(format!("empty {table}"), &format!("TRUNCATE TABLE {table}")).await?;
        }
        Ok(())
    }
}
