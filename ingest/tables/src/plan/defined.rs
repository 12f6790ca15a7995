//! Tables that Snowflake keeps from a definition: dynamic tables and views.

use super::planner::{
    Planner, Step, Strategy, add_column, check_owner, column_list, primary_key, why_rebuild,
};
use crate::columns::Described;
use crate::comment::{Definition, ObjectComment, fingerprint};
use crate::error::DdlError;
use crate::observe::{CLONE_INFIX, Dynamic, Kind, Relation};
use crate::spec::CurrentMode;
use crate::sql::backfill_from;
use snowsink_snowflake::{ObjectName, quote};

/// A current-state or history table, as it should be.
struct Wanted<'a> {
    name: ObjectName,
    mode: CurrentMode,
    comment: fn(Definition) -> ObjectComment,
    columns: Vec<Described>,
    /// Its query or MERGE.
    body: String,
    observed: Option<&'a Relation>,
    rebuild: Option<&'static str>,
}

impl Wanted<'_> {
    fn kind(&self) -> Kind {
        if self.mode == CurrentMode::View { Kind::View } else { Kind::DynamicTable }
    }

    fn alter(&self, action: &str, how: &str) -> Step {
        Step::alter(action, self.kind().keyword(), &self.name, how)
    }
}

enum Creation<'a> {
    IfAbsent(&'a ObjectName),
    Replace,
    Alter,
    FromClone(&'a ObjectName, i64),
}

impl Planner<'_> {
    pub(super) fn defined_current(&self) -> Result<Vec<Step>, DdlError> {
        let (model, mode) = (self.model, self.model.spec.mode());
        self.defined(&Wanted {
            name: model.spec.table.clone(),
            mode,
            comment: ObjectComment::Current,
            columns: model.columns(),
            body: if mode == CurrentMode::Dynamic { model.merge_changes() } else { model.latest_query() },
            observed: self.derived.current.as_ref(),
            rebuild: self.context.rebuild,
        })
    }

    pub fn history(&self) -> Result<Vec<Step>, DdlError> {
        let (spec, observed) = (self.model.spec, self.derived.history.as_ref());
        if !spec.history {
            return Ok(Vec::new());
        }
        if let Some(relation) = observed {
            check_owner(&spec.history_table(), &relation.owner, |comment| {
                matches!(comment, ObjectComment::History(_))
            })?;
        }
        self.defined(&Wanted {
            name: spec.history_table(),
            mode: spec.history_mode(),
            comment: ObjectComment::History,
            columns: self.model.history_columns(),
            body: self.model.history_query(),
            observed,
            rebuild: self.context.rebuild_history.then_some("that was asked for"),
        })
    }

    fn defined(&self, wanted: &Wanted<'_>) -> Result<Vec<Step>, DdlError> {
        let old = wanted.observed.and_then(|relation| relation.owner.definition());
        let new = Definition {
            sql: fingerprint(&wanted.body),
            ..self.definition(wanted.mode, &wanted.columns, old)
        };
        let create = |action: String, how: Creation<'_>| {
            let strategy = (!new.primary_key.is_empty()).then_some(Strategy::PrimaryKey);
            let replaces = matches!(how, Creation::Replace);
            Ok(Step { strategy, replaces, ..Step::new(action, self.create(wanted, new.clone(), how)?) })
        };
        let (Some(relation), Some(old)) = (wanted.observed, old) else {
            return Ok(vec![create(format!("create {}", wanted.name), Creation::IfAbsent(&wanted.name))?]);
        };
        let rebuild = |reason: &str| {
            let action = format!("rebuild {}, as {reason}", wanted.name);
            match relation.kind == wanted.kind() {
                true => Ok(vec![create(action, Creation::Replace)?]),
                false => self.change_kind((&wanted.name, relation.kind, wanted.kind()), |next| {
                    create(action, Creation::IfAbsent(next))
                }),
            }
        };
        if let Some(reason) = why_rebuild(self.model, relation, old, &new).or(wanted.rebuild) {
            return rebuild(reason);
        }

        let dynamic = relation.dynamic.as_ref();
        let properties = dynamic.map_or(Ok(Vec::new()), |dynamic| self.properties(wanted, dynamic))?;
        if old.sql != new.sql
            || (!properties.is_empty() && self.context.refused.contains(&Strategy::AlterProperty))
        {
            let refreshed_ms = dynamic.and_then(|dynamic| dynamic.data_timestamp_ms);
            return match refreshed_ms {
                _ if wanted.mode != CurrentMode::Dynamic => rebuild("its definition has changed"),
                None => rebuild("no refresh has succeeded yet"),
                Some(ms) => match self.evolve(wanted, old, &new, ms)? {
                    Some(steps) => Ok(steps),
                    None => rebuild("Snowflake refused to change it in place"),
                },
            };
        }

        let mut steps = properties;
        if dynamic.is_some_and(|dynamic| dynamic.is_suspended) {
            steps.push(wanted.alter("resume", "RESUME"));
        }
        if old.shown.is_none() || (&old.source, &old.rules) != (&new.source, &new.rules) {
            let verified = Definition {
                shown: relation.shown.clone(),
                unverified: Vec::new(),
                source: new.source,
                rules: new.rules,
                ..old.clone()
            };
            let how = format!("SET {}", (wanted.comment)(verified).clause());
            steps.push(Step { is_last: true, ..wanted.alter("record the definition of", &how) });
        }
        Ok(steps)
    }

    /// Changes the definition and keeps the rows. `None` if no way to do so is left.
    fn evolve(
        &self,
        wanted: &Wanted<'_>,
        old: &Definition,
        new: &Definition,
        refreshed_ms: i64,
    ) -> Result<Option<Vec<Step>>, DdlError> {
        let name = &wanted.name;
        let added: Vec<_> =
            wanted.columns.iter().filter(|c| !old.columns.iter().any(|old| old == c.name())).collect();
        let added_names = || added.iter().map(|column| column.name().to_string());
        let gained = old.absent.iter().filter(|name| !new.absent.contains(name));
        let is_new = |rule: &&String| old.rules.as_ref().is_some_and(|kept| !kept.contains(rule));
        let gained = gained.chain(new.rules.iter().flatten().filter(is_new));
        // Columns can only be appended.
        let evolved = Definition {
            columns: old.columns.iter().cloned().chain(added_names()).collect(),
            unverified: old.unverified.iter().chain(gained).cloned().chain(added_names()).collect(),
            generation: if added.is_empty() { old.generation } else { new.generation },
            transient: old.transient,
            primary_key: old.primary_key.clone(),
            ..new.clone()
        };
        if !self.context.refused.contains(&Strategy::CreateOrAlter) {
            let sql = self.create(wanted, evolved, Creation::Alter)?;
            let step = Step::new(format!("change the definition of {name}"), sql).by(Strategy::CreateOrAlter);
            // The statement is not atomic, and the new comment over the old MERGE would pass as done.
            let undo = wanted.alter("", &format!("SET {}", (wanted.comment)(old.clone()).clause())).sql;
            return Ok(Some(vec![Step { undo: Some(undo), ..step }]));
        }
        // A refresh that ends after we looked is in the clone and is then applied again, which only rows
        // without a key mind. A dynamic Iceberg table cannot be backfilled.
        let spec = self.model.spec;
        let is_refused = spec.is_iceberg() || self.context.refused.contains(&Strategy::BackfillFromClone);
        if is_refused || new.counted || new.copies {
            return Ok(None);
        }
        let clone = spec.named(&format!("{CLONE_INFIX}{refreshed_ms}"));
        let transient = if old.transient { "TRANSIENT " } else { "" };
        let sql = format!("CREATE {transient}TABLE IF NOT EXISTS {clone} CLONE {name}");
        let mut steps = vec![wanted.alter("suspend", "SUSPEND"), Step::new(format!("clone {name}"), sql)];
        steps.extend(added.iter().map(|column| add_column(spec, &clone, column, column.name())));
        let sql = self.create(wanted, evolved, Creation::FromClone(&clone, refreshed_ms))?;
        steps.push(Step { replaces: true, ..Step::new(format!("recreate {name} from its clone"), sql) });
        Ok(Some(steps.into_iter().map(|step| step.by(Strategy::BackfillFromClone)).collect()))
    }

    fn properties(&self, wanted: &Wanted<'_>, dynamic: &Dynamic) -> Result<Vec<Step>, DdlError> {
        let (spec, mut steps) = (self.model.spec, Vec::new());
        if dynamic.lag_seconds.is_some_and(|seconds| seconds != u64::from(spec.target_lag_minutes) * 60) {
            steps.push(wanted.alter("change the lag of", &format!("SET TARGET_LAG = {}", self.lag())));
        }
        let warehouse = self.warehouse()?;
        if dynamic.warehouse != warehouse && quote::identifier(&dynamic.warehouse) != warehouse {
            steps.push(wanted.alter("change the warehouse of", &format!("SET WAREHOUSE = {warehouse}")));
        }
        Ok(steps.into_iter().map(|step| step.by(Strategy::AlterProperty)).collect())
    }

    fn lag(&self) -> String {
        match self.model.spec.target_lag_minutes {
            0 => "DOWNSTREAM".into(),
            minutes => format!("'{minutes} minutes'"),
        }
    }

    fn create(
        &self,
        wanted: &Wanted<'_>,
        definition: Definition,
        how: Creation<'_>,
    ) -> Result<String, DdlError> {
        let Wanted { name, body, .. } = wanted;
        let (transient, initialize) =
            if definition.transient { ("TRANSIENT ", "ON_CREATE") } else { ("", "ON_SCHEDULE") };
        // A dynamic Iceberg table takes neither TRANSIENT nor IF NOT EXISTS.
        let spec = self.model.spec;
        let is_iceberg = spec.is_iceberg() && wanted.kind() == Kind::DynamicTable;
        let kind = match is_iceberg {
            true => "DYNAMIC ICEBERG TABLE".into(),
            false => format!("{transient}{}", wanted.kind().keyword()),
        };
        let (head, grants) = match how {
            Creation::IfAbsent(name) if is_iceberg => (format!("CREATE {kind} {name}"), ""),
            Creation::IfAbsent(name) => (format!("CREATE {kind} IF NOT EXISTS {name}"), ""),
            Creation::Alter => (format!("CREATE OR ALTER {kind} {name}"), ""),
            Creation::Replace | Creation::FromClone(..) => {
                (format!("CREATE OR REPLACE {kind} {name}"), " COPY GRANTS")
            }
        };
        let in_order =
            definition.columns.iter().filter_map(|name| wanted.columns.iter().find(|c| c.name() == name));
        let columns =
            column_list(in_order.map(|it| it.definition(spec.format)).chain(primary_key(&definition)));
        let comment = (wanted.comment)(definition).clause();
        if wanted.mode == CurrentMode::View {
            return Ok(format!("{head}{grants}\n{comment}\nAS {body}"));
        }
        let backfill = match how {
            Creation::FromClone(clone, ms) => format!("\n{}", backfill_from(clone, ms)),
            _ => String::new(),
        };
        let (refresh_mode, body) = match wanted.mode {
            CurrentMode::Dynamic => ("CUSTOM_INCREMENTAL", format!("REFRESH USING (\n{body}\n)")),
            // Snowflake cannot refresh a recursive query incrementally.
            _ if self.model.is_recursive() => ("FULL", format!("AS {body}")),
            _ => ("INCREMENTAL", format!("AS {body}")),
        };
        Ok(format!(
            "{head} {columns}\n\
             TARGET_LAG = {} WAREHOUSE = {}{} REFRESH_MODE = {refresh_mode} INITIALIZE = {initialize}\n\
             {comment}{grants}{backfill}\n{body}",
            self.lag(),
            self.warehouse()?,
            spec.storage_options(),
        ))
    }
}
