//! CREATE DYNAMIC TABLE, classic and custom incremental.

use std::sync::Arc;

use sqlparser::ast::Statement;

use super::columns::{column_list, columns_for, typed_columns};
use super::command::Command;
use super::create::Draft;
use super::iceberg;
use crate::account::access::SYSTEM;
use crate::account::catalog::{Column, Dynamic, Kind, Object, Space, Table};
use crate::account::clock::{DAY_MS, millis_of};
use crate::cursor::Cursor;
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError, refuse};

struct Backfill {
    table: Arc<Object>,
    /// The stamp from which the sources' changes are read.
    start: i64,
}

impl Command<'_> {
    pub(super) fn create_dynamic_table(&mut self, mut draft: Draft) -> Result<()> {
        let declared = column_list(&mut self.cursor, draft.iceberg)?;
        let keyed = declared.iter().any(|column| column.key.is_some());
        refuse(
            keyed && self.account.has(Quirk::PrimaryKeyOnDynamicTableRefused),
            "a primary key on a dynamic table",
        )?;
        self.options(&mut draft)?;
        let backfill = self.cursor.eat("BACKFILL FROM").then(|| self.backfill()).transpose()?;
        self.options(&mut draft)?;
        if draft.iceberg && backfill.is_some() {
            return Err(SqlError::invalid("A dynamic Iceberg table cannot be backfilled."));
        }
        let custom = self.cursor.eat("REFRESH USING");
        let (body, statement, columns) = if custom {
            refuse(self.account.has(Quirk::CustomIncrementalRefused), "REFRESH USING")?;
            let (body, statement) =
                self.cursor.parenthesized(|cursor| cursor.with_text(Cursor::statement))?;
            (body, statement, typed_columns(declared)?)
        } else {
            refuse(backfill.is_some(), "BACKFILL FROM without REFRESH USING")?;
            self.cursor.expect("AS")?;
            let (body, query) = self.cursor.with_text(Cursor::query)?;
            let mut translator = self.translator();
            (translator.session.user, translator.session.path) = (SYSTEM.into(), draft.name.parent());
            let columns = columns_for(declared, &translator.query(&query)?)?;
            (body, Statement::Query(query), columns)
        };
        check_properties(&draft, custom)?;
        let mut dynamic = Dynamic {
            text: self.cursor.text.into(),
            body,
            parsed: Arc::new(Ok(statement).into()),
            custom,
            attempted_ms: self.account.clock.now_ms(),
            ..Dynamic::default()
        };
        if let Some(existing) = draft.existing.clone().filter(|_| draft.alters) {
            refuse(backfill.is_some(), "BACKFILL FROM when CREATE OR ALTER finds a table")?;
            return self.alter_definition(&existing, draft, columns, dynamic);
        }
        dynamic.cursor = backfill.as_ref().map_or(0, |backfill| backfill.start);
        let (name, on_create) =
            (draft.name.clone(), draft.properties.get("INITIALIZE").is_none_or(|when| when == "ON_CREATE"));
        let table = Table { columns, dynamic: Some(dynamic), ..Table::default() };
        self.install(draft, Kind::Table(table), |this, table| {
            backfill.map_or(Ok(()), |backfill| this.copy_backfill(&backfill.table, table))
        })?;
        let table = self.bind_sources(&self.account.find(&self.session.role, Space::Relation, &name)?)?;
        if on_create && let Some(error) = self.account.refresh(&table, "CREATION")?.error {
            return Err(error);
        }
        Ok(())
    }

    fn backfill(&mut self) -> Result<Backfill> {
        refuse(self.account.has(Quirk::BackfillRefused), "BACKFILL FROM")?;
        let table = self.existing("TABLE")?;
        self.require("SELECT", &table)?;
        let start_at = self.cursor.eat("START AT").then(|| self.cursor.named_argument()).transpose()?;
        let Some((kind, value)) = start_at.filter(|_| !self.account.has(Quirk::StartAtIgnored)) else {
            return Ok(Backfill { table, start: self.account.clock.stamp() });
        };
        let start = self.translator().stamp_at(&kind, &value)?;
        if kind != "STREAM" && millis_of(start) < self.account.clock.now_ms() - DAY_MS {
            return Err(SqlError::no_time_travel(&table.name));
        }
        Ok(Backfill { table, start })
    }

    fn copy_backfill(&mut self, from: &Object, to: &Object) -> Result<()> {
        let (given, wanted) = (&from.table()?.columns, &to.table()?.columns);
        if given.len() != wanted.len() || !starts_with(wanted, given) {
            let message = format_args!(
                "The columns of backfill table '{}' differ from those of the dynamic table.",
                from.name
            );
            return Err(SqlError::invalid(message));
        }
        self.account.copy_rows(from, to, i64::MAX)
    }

    /// Checks the definition, and ties the table to its sources as they are now.
    fn bind_sources(&mut self, table: &Arc<Object>) -> Result<Arc<Object>> {
        let (_, footprint) = self.account.compile_refresh(table)?;
        refuse(!footprint.streams.is_empty(), "a stream as the source of a dynamic table")?;
        if let Some(construct) =
            footprint.not_incremental.filter(|_| table.property("REFRESH_MODE") == Some("INCREMENTAL"))
        {
            return Err(SqlError::invalid(format_args!(
                "Change tracking is not supported on queries with {construct}."
            )));
        }
        let mut sources = Vec::new();
        for read in footprint.reads {
            let source = read.table.as_source()?;
            if !sources.contains(&source) {
                self.track_changes(&read.table)?;
                sources.push(source);
            }
        }
        if sources.is_empty() {
            return Err(SqlError::invalid("Dynamic tables must have at least one base table."));
        }
        self.account.try_edit(table, |table| table.dynamic_mut().map(|dynamic| dynamic.sources = sources))
    }

    /// CREATE OR ALTER of a table that exists. A custom one goes on from its last good refresh.
    fn alter_definition(
        &mut self,
        existing: &Arc<Object>,
        mut draft: Draft,
        columns: Vec<Column>,
        new: Dynamic,
    ) -> Result<()> {
        refuse(self.account.has(Quirk::CreateOrAlterRefused), "CREATE OR ALTER of this dynamic table")?;
        let old = existing.dynamic().ok_or_else(|| existing.is_not("DYNAMIC TABLE"))?;
        let kept = &existing.table()?.columns;
        if !starts_with(&columns, kept) {
            return Err(SqlError::invalid("CREATE OR ALTER can only add columns after the existing ones."));
        }
        self.settle_storage(&mut draft)?;
        if iceberg::OPTIONS.iter().any(|key| draft.properties.get(*key) != existing.properties.get(*key)) {
            return Err(SqlError::invalid("CREATE OR ALTER cannot change how a table is stored."));
        }
        if draft.transient != existing.transient {
            return Err(SqlError::invalid("CREATE OR ALTER cannot change whether a table is TRANSIENT."));
        }
        if columns.iter().enumerate().any(|(at, column)| column.key != kept.get(at).and_then(|old| old.key)) {
            return Err(SqlError::invalid("CREATE OR ALTER cannot change the primary key."));
        }
        if old.custom != new.custom
            || draft.properties.get("INITIALIZE") != existing.properties.get("INITIALIZE")
        {
            return Err(SqlError::invalid(
                "CREATE OR ALTER cannot change INITIALIZE or the kind of refresh.",
            ));
        }
        if old.sources.iter().any(|source| self.account.catalog.source(source).is_none()) {
            return Err(SqlError::invalid("A base table was dropped or replaced. Use CREATE OR REPLACE."));
        }
        let mut table = existing.clone();
        for column in &columns[kept.len()..] {
            table = self.account.add_column(&table, column.clone())?;
        }
        let starts_over =
            old.body != new.body && (!new.custom || self.account.has(Quirk::CreateOrAlterReinitializes));
        if starts_over && new.custom {
            self.account.truncate(&table)?;
        }
        let table = self.account.try_edit(&table, |table| {
            table.properties = draft.properties;
            for (column, declared) in table.table_mut()?.columns.iter_mut().zip(columns) {
                column.comment = declared.comment;
            }
            let dynamic = table.dynamic_mut()?;
            (dynamic.text, dynamic.body, dynamic.parsed) = (new.text, new.body, new.parsed);
            if starts_over {
                dynamic.cursor = 0;
            }
            Ok(())
        })?;
        self.bind_sources(&table).map(drop)
    }
}

fn check_properties(draft: &Draft, custom: bool) -> Result<()> {
    if let Some(missing) =
        ["TARGET_LAG", "WAREHOUSE"].iter().find(|key| !draft.properties.contains_key(**key))
    {
        return Err(SqlError::invalid(format_args!("Missing option(s): [{missing}]")));
    }
    if draft
        .properties
        .get("REFRESH_MODE")
        .is_some_and(|mode| mode != "AUTO" && (mode == "CUSTOM_INCREMENTAL") != custom)
    {
        return Err(SqlError::invalid(
            "REFRESH USING goes with REFRESH_MODE = CUSTOM_INCREMENTAL, and with no other.",
        ));
    }
    if draft.alters && draft.copy_grants {
        return Err(SqlError::invalid("COPY GRANTS cannot be combined with CREATE OR ALTER."));
    }
    Ok(())
}

/// Whether `columns` begins with `first`, by name and type.
fn starts_with(columns: &[Column], first: &[Column]) -> bool {
    columns.len() >= first.len() && columns.iter().zip(first).all(|(a, b)| a.name == b.name && a.ty == b.ty)
}
