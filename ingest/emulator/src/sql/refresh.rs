//! Refreshing dynamic tables, on demand and by their lag.

use std::collections::BTreeMap;
use std::sync::Arc;

use sqlparser::ast::Statement;

use super::dml::Dml;
use crate::account::Account;
use crate::account::access::Session;
use crate::account::catalog::{Name, Object, Source, Space};
use crate::account::clock::{DAY_MS, last_stamp_of, parse_span_ms};
use crate::account::history::Run;
use crate::cursor::Cursor;
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};
use crate::translate::{Footprint, Translator};

const FAILURES_TO_SUSPEND: u32 = 5;

impl Account {
    /// Translates a dynamic table's definition against its sources as they are now.
    pub fn compile_refresh(&self, object: &Arc<Object>) -> Result<(Dml, Footprint)> {
        let dynamic = object.dynamic().ok_or_else(|| object.is_not("DYNAMIC TABLE"))?;
        let session =
            Session { refreshing: dynamic.custom.then(|| object.clone()), ..Session::owner_of(object) };
        let mut translator = Translator::new(self, &session);
        let parsed = dynamic.parsed.get_or_init(|| Cursor::new(&dynamic.body)?.statement());
        let dml = match parsed.as_ref().map_err(SqlError::clone)? {
            Statement::Query(query) if !dynamic.custom => Dml::overwrite(&mut translator, object, query)?,
            statement => Dml::translate(&mut translator, statement)?,
        };
        if dml.target.id != object.id {
            return Err(SqlError::invalid("REFRESH USING must write to SELF."));
        }
        Ok((dml, translator.footprint))
    }

    /// Refreshes and records the run. A failed refresh is a run with an error, and changes no row.
    pub fn refresh(&mut self, object: &Arc<Object>, trigger: &str) -> Result<Run> {
        let upstream =
            object.dynamic().into_iter().flat_map(|d| &d.sources).filter_map(|s| self.catalog.source(s));
        for source in
            upstream.filter(|source| source.dynamic().is_some() && source.id < object.id).collect::<Vec<_>>()
        {
            self.refresh(&source, trigger)?;
        }
        let mut run = Run::start(object, trigger, self.clock.seal());
        run.error = self.atomically(|account| account.apply_refresh(object, &mut run)).err();
        self.record(&mut run)?;
        self.try_edit(object, |object| {
            let dynamic = object.dynamic_mut()?;
            dynamic.attempted_ms = run.started_ms;
            if run.error.is_none() {
                dynamic.cursor = dynamic.cursor.max(last_stamp_of(run.started_ms));
                (dynamic.data_ms, dynamic.failures) = (Some(run.started_ms), 0);
            } else if trigger == "SCHEDULED" {
                dynamic.failures += 1;
                if dynamic.failures >= FAILURES_TO_SUSPEND {
                    (dynamic.suspended, dynamic.last_suspended_ms) = (true, Some(run.ended_ms));
                }
            }
            Ok(())
        })?;
        Ok(run)
    }

    fn apply_refresh(&mut self, object: &Arc<Object>, run: &mut Run) -> Result<()> {
        let dynamic = object.dynamic().ok_or_else(|| object.is_not("DYNAMIC TABLE"))?;
        let warehouse = object.property("WAREHOUSE");
        if self.usable_warehouse(&object.owner, warehouse).is_none() {
            let message =
                format_args!("Warehouse '{}' is missing or not authorized.", warehouse.unwrap_or(""));
            return Err(SqlError::new("002725", "22000", message));
        }
        let mut changed = dynamic.data_ms.is_none();
        for source in &dynamic.sources {
            let table = self.refreshable_source(source, object, run.started_ms)?;
            changed |=
                table.table()?.rewritten > dynamic.cursor || self.count_rows(table.id, dynamic.cursor)? > 0;
        }
        let (dml, footprint) = self.compile_refresh(object)?;
        if !(changed || dynamic.custom && self.has(Quirk::IdleRefreshRuns)) {
            run.action = "NO_DATA".into();
            return Ok(());
        }
        let changes = footprint.reads.iter().filter(|read| read.is_changes);
        for (table, after) in changes.map(|read| (read.table.id, read.after)).collect::<BTreeMap<_, _>>() {
            run.changes_read += self.count_rows(table, after)?;
        }
        run.action = if dynamic.custom { "INCREMENTAL" } else { "FULL" }.into();
        let counts;
        (counts, run.cte_rows) = self.with_ctes(&footprint, |account| account.apply(&dml))?;
        (run.inserted, run.deleted) = (counts.inserted + counts.updated, counts.deleted + counts.updated);
        Ok(())
    }

    fn refreshable_source(&self, source: &Source, object: &Object, now_ms: i64) -> Result<Arc<Object>> {
        let name = &source.name;
        let Some(table) = self.catalog.source(source) else {
            let message =
                format_args!("Base table '{name}' was dropped or replaced. Recreate the dynamic table.");
            return Err(SqlError::new("002037", "42601", message));
        };
        if !table.flag("CHANGE_TRACKING") && table.dynamic().is_none() {
            return Err(SqlError::no_change_tracking(name));
        }
        if self.has(Quirk::UpstreamChangeFailsRefresh) && table.table()?.columns.len() != source.columns {
            return Err(SqlError::invalid(format_args!("The columns of base table '{name}' have changed.")));
        }
        let extension = table.property("MAX_DATA_EXTENSION_TIME_IN_DAYS").and_then(|days| days.parse().ok());
        let extension = if self.has(Quirk::RetentionExtended) { extension.unwrap_or(14) } else { 0 };
        let kept_ms = self.retention_days(&table).max(extension) * DAY_MS;
        // A jump of the clock stands for all the refreshes that would have run meanwhile.
        let lag_ms = object.property("TARGET_LAG").and_then(parse_span_ms);
        let idle_since = object.dynamic().and_then(|d| {
            d.data_ms
                .filter(|&data| d.last_suspended_ms >= Some(data) || d.failures > 0 || lag_ms > Some(kept_ms))
        });
        if idle_since.is_some_and(|since| now_ms - since > kept_ms) {
            let cause = format!("The changes of '{name}' are outside the data retention period.");
            return Err(match self.has(Quirk::RefreshErrorWrapped) {
                true => SqlError::new("002742", "22000", format_args!("The refresh failed. 002841: {cause}")),
                false => SqlError::new("002841", "22000", cause),
            });
        }
        Ok(table)
    }

    pub fn refresh_due(&mut self) -> Result<()> {
        let now = self.clock.now_ms();
        let is_due = |object: &&Arc<Object>| {
            let Some(dynamic) = object.dynamic().filter(|dynamic| !dynamic.suspended) else { return false };
            let has_changes =
                |source: &Source| self.count_rows(source.id, dynamic.cursor).is_ok_and(|rows| rows > 0);
            // Snowflake refreshes a little more often than the lag, to keep within it.
            let period = object.property("TARGET_LAG").and_then(parse_span_ms).map(|lag| lag / 5 * 4);
            period.is_some_and(|period| now >= dynamic.attempted_ms + period)
                || self.has(Quirk::EagerRefresh)
                    && dynamic.failures == 0
                    && dynamic.sources.iter().any(has_changes)
        };
        let tables = self.catalog.within(Space::Relation, &Name::default());
        for name in tables.filter(is_due).map(|table| table.name.clone()).collect::<Vec<_>>() {
            // Looked up again, since refreshing one table can refresh those upstream of it.
            if let Some(table) = self.catalog.get(Space::Relation, &name) {
                self.atomically(|account| account.refresh(&table, "SCHEDULED"))?;
            }
        }
        Ok(())
    }
}
