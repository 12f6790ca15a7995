//! An ordinary table, the stream that fills it, and the task that may do so.

use super::planner::{
    Planner, Step, add_column, check_owner, column_list, drop_step, primary_key, why_rebuild,
};
use crate::comment::{self, Definition, ObjectComment, Owner, fingerprint};
use crate::error::DdlError;
use crate::observe::{Kind, Relation};
use crate::settings::task_schedule;
use crate::spec::CurrentMode;
use crate::sql::DROPPED_SUFFIX;
use snowsink_snowflake::ObjectName;
use snowsink_snowflake::quote::{identifier, literal};

impl Planner<'_> {
    pub(super) fn merged(&self) -> Result<Vec<Step>, DdlError> {
        let (spec, derived) = (self.model.spec, self.derived);
        if let Some(stream) = &derived.stream {
            check_owner(&spec.stream(), &stream.owner, |comment| {
                matches!(comment, ObjectComment::Stream(_))
            })?;
        }
        let is_task = spec.mode() == CurrentMode::Task;
        if let Some(task) = derived.task.as_ref().filter(|_| is_task) {
            check_owner(&spec.task(), &task.owner, |comment| matches!(comment, ObjectComment::Task { .. }))?;
        }
        let new = self.definition(spec.mode(), &self.model.columns(), derived.definition());
        let (Some(table), Some(old)) = (&derived.current, derived.definition()) else {
            return self.build(new, format!("create {}", spec.table));
        };
        if let Some(reason) = self.why_rebuild_merged(table, old, &new) {
            return self.build(new, format!("rebuild {}, as {reason}", spec.table));
        }
        let mut steps = self.align_columns(table, old, new);
        if is_task {
            // The comment goes last, since it records that the task has these rules.
            let comment = steps.pop();
            steps.extend(self.task(true)?.into_iter().chain(comment));
        }
        Ok(steps)
    }

    /// Whether the next steps are a rebuild, which takes the warehouse. They then wait for the schedule.
    pub fn must_wait_for_merge(&self) -> bool {
        let (Some(table), Some(old)) = (&self.derived.current, self.derived.definition()) else {
            return false;
        };
        let new = self.definition(self.model.spec.mode(), &self.model.columns(), Some(old));
        (old.mode, new.mode) == (CurrentMode::Merge, CurrentMode::Merge)
            && !self.context.merging
            && !table.is_empty
            && self.why_rebuild_merged(table, old, &new).is_some()
    }

    fn why_rebuild_merged(
        &self,
        table: &Relation,
        old: &Definition,
        new: &Definition,
    ) -> Option<&'static str> {
        let has = |name: &String| table.columns.contains(name) || table.columns.contains(&other_name(name));
        let of_stream = match &self.derived.stream {
            None => Some("its stream is gone"),
            Some(stream) if stream.is_stale => Some("its stream is stale"),
            Some(stream) => match &stream.owner {
                Owner::Us(ObjectComment::Stream(comment)) if comment.build == old.build => None,
                _ => Some("its stream was made for another table"),
            },
        };
        let of_columns = (!old.columns.iter().all(has)).then_some("it has lost a column");
        why_rebuild(self.model, table, old, new).or(self.context.rebuild).or(of_stream).or(of_columns)
    }

    /// The table, and a stream that starts with the whole changelog, so that no change falls between the two. No
    /// merge can run meanwhile, as the old stream goes first. A table that has readers is filled at once.
    fn build(&self, new: Definition, action: String) -> Result<Vec<Step>, DdlError> {
        let (model, spec, derived) = (self.model, self.model.spec, self.derived);
        let (table, stream, build) = (&spec.table, spec.stream(), self.context.build.clone());
        let mut steps = Vec::new();
        let is_task = spec.mode() == CurrentMode::Task;
        steps.extend(derived.task.iter().filter(|_| is_task).map(|_| drop_step("TASK", &spec.task())));
        steps.extend(derived.stream.iter().map(|_| drop_step("STREAM", &stream)));

        let columns =
            model.columns().into_iter().map(|c| c.definition_as(&model.stored_name(c.name()), spec.format));
        let columns = column_list(columns.chain(primary_key(&new))) + &spec.storage_options();
        let kind = spec.transient_table_keyword();
        let comment = ObjectComment::Current(Definition { build: build.clone(), ..new }).clause();
        let replace = |name: &ObjectName, grants: &str| {
            let sql = format!(
                "CREATE OR REPLACE {kind} {name} {columns}{grants}\n{comment}\nAS {}",
                model.latest_query()
            );
            Step { replaces: true, ..Step::new(&action, sql) }
        };
        match derived.current.as_ref().map(|relation| relation.kind) {
            None => steps.push(Step::new(
                &action,
                format!("CREATE {kind} IF NOT EXISTS {table} {columns}\n{comment}"),
            )),
            Some(Kind::Table) => steps.push(replace(table, " COPY GRANTS")),
            Some(old) => {
                steps.extend(self.change_kind((table, old, Kind::Table), |next| Ok(replace(next, "")))?)
            }
        }

        let sql = format!(
            "CREATE OR REPLACE STREAM {stream} ON TABLE {} APPEND_ONLY = TRUE SHOW_INITIAL_ROWS = TRUE\n{}",
            spec.changelog(),
            ObjectComment::Stream(comment::Stream { build, held_until_ms: None }).clause(),
        );
        let has_initial_rows = !self.changelog.is_empty;
        steps.push(Step { has_initial_rows, ..Step::new(format!("create the stream {stream}"), sql) });
        if is_task {
            steps.extend(self.task(false)?);
        }
        Ok(steps)
    }

    fn align_columns(&self, observed: &Relation, old: &Definition, new: Definition) -> Vec<Step> {
        let (spec, mut steps) = (self.model.spec, Vec::new());
        let (table, keyword) = (&spec.table, spec.table_keyword());
        for column in self.model.columns() {
            let wanted = self.model.stored_name(column.name());
            let other = other_name(&wanted);
            if observed.columns.contains(&wanted) {
            } else if observed.columns.contains(&other)
                && (other == column.name() || !new.columns.contains(&other))
            {
                let how = format!("RENAME COLUMN {} TO {}", identifier(&other), identifier(&wanted));
                steps.push(Step::alter(&format!("rename the column {other} of"), keyword, table, &how));
            } else {
                steps.push(add_column(spec, table, &column, &wanted));
            }
        }
        if !steps.is_empty()
            || (&old.columns, &old.rules, &old.source) != (&new.columns, &new.rules, &new.source)
        {
            let generation = if old.columns == new.columns { old.generation } else { new.generation };
            let Definition { build, transient, primary_key, .. } = old.clone();
            let comment =
                ObjectComment::Current(Definition { build, transient, primary_key, generation, ..new });
            let how = format!("SET {}", comment.clause());
            steps.push(Step::alter("record the definition of", keyword, table, &how));
        }
        steps
    }

    /// `kept` is false if the task and the stream that were observed are about to go.
    fn task(&self, kept: bool) -> Result<Vec<Step>, DdlError> {
        let (spec, name) = (self.model.spec, self.model.spec.task());
        let schedule = task_schedule(spec).map(|text| format!(" SCHEDULE = {}", literal(&text)));
        // The first merge reads the whole changelog, for which the default of an hour may not do.
        let properties = format!(
            "WAREHOUSE = {}{} AUTOCOMMIT = TRUE USER_TASK_TIMEOUT_MS = 86400000",
            self.warehouse()?,
            schedule.unwrap_or_default()
        );
        let stream = literal(&spec.stream().to_string());
        let body = format!("WHEN SYSTEM$STREAM_HAS_DATA({stream})\nAS {}", self.model.merge_stream());
        let comment = ObjectComment::Task { sql: fingerprint(&format!("{properties}{body}")) };

        let mut steps = Vec::new();
        let current =
            self.derived.task.as_ref().filter(|task| kept && task.owner == Owner::Us(comment.clone()));
        if current.is_none() {
            let sql = format!("CREATE OR REPLACE TASK {name}\n{properties}\n{}\n{body}", comment.clause());
            steps.push(Step::new(format!("create the task {name}"), sql));
        }
        let is_held =
            kept && self.derived.stream.as_ref().is_some_and(|stream| stream.is_held(self.context.now_ms));
        if current.is_some_and(|task| task.is_started) == is_held {
            let verb = if is_held { "SUSPEND" } else { "RESUME" };
            steps.push(Step::alter(&verb.to_lowercase(), "TASK", &name, verb));
        }
        Ok(steps)
    }
}

/// A column's name with the suffix of a dropped one, or without it.
fn other_name(name: &str) -> String {
    name.strip_suffix(DROPPED_SUFFIX).map_or_else(|| format!("{name}{DROPPED_SUFFIX}"), String::from)
}
