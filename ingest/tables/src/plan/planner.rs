//! What the plans of all modes share.

use itertools::Itertools;

use crate::columns::Described;
use crate::comment::{Definition, ObjectComment, Owner, Stream, fingerprint};
use crate::error::DdlError;
use crate::observe::{CLONE_INFIX, Changelog, Derived, Kind, Relation};
use crate::spec::{CurrentMode, TableSpec};
use crate::sql::Model;
use snowsink_snowflake::{ObjectName, quote};

/// A statement to run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    /// What it does and why, such as "rebuild ORDERS, as its key has changed".
    pub action: String,
    pub sql: String,
    /// Set where there is another way, should Snowflake refuse this one.
    pub(crate) strategy: Option<Strategy>,
    /// It only records what was just seen, so nothing can follow from it.
    pub(crate) is_last: bool,
    /// It takes the place of a table, which must first be found safe to lose.
    pub(crate) replaces: bool,
    /// It makes a stream that starts with rows.
    pub(crate) has_initial_rows: bool,
    /// What to try if it fails, since it may have done part of its work.
    pub(crate) undo: Option<String>,
}

/// DDL strategy. If Snowflake rejects it, the planner tries the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// Needs ownership. Schema evolution adds the columns instead.
    AddColumn,
    AlterProperty,
    CreateOrAlter,
    BackfillFromClone,
    /// No source shows where a dynamic table declares one.
    PrimaryKey,
}

impl Step {
    pub(crate) fn new(action: impl Into<String>, sql: String) -> Self {
        Self {
            action: action.into(),
            sql,
            strategy: None,
            is_last: false,
            replaces: false,
            has_initial_rows: false,
            undo: None,
        }
    }

    /// `action` lacks the object's name, and `how` is all that follows that name in the statement.
    pub(crate) fn alter(action: &str, keyword: &str, name: &ObjectName, how: &str) -> Self {
        Self::new(format!("{action} {name}"), format!("ALTER {keyword} {name} {how}"))
    }

    pub(super) fn by(self, strategy: Strategy) -> Self {
        Self { strategy: Some(strategy), ..self }
    }
}

/// What a plan depends on besides the objects.
#[derive(Debug, Clone, Default)]
pub(crate) struct Context {
    pub now_ms: i64,
    /// A fresh name for a stream and the table that it fills.
    pub build: String,
    pub refused: Vec<Strategy>,
    /// Why `T` is to be rebuilt, where its definition does not show it.
    pub rebuild: Option<&'static str>,
    /// Whether the history is to be rebuilt as well.
    pub rebuild_history: bool,
    /// Whether `T` may lose the rows that its changelog no longer has.
    pub accepts_loss: bool,
    /// Whether a merge follows at once.
    pub merging: bool,
}

pub(crate) const MISSED_ROWS: &str = "a refresh may have missed a column or a rule";
pub(crate) const CHANGES_ARE_LOST: &str = "the changes since its last refresh can no longer be read";

/// Plans the objects that are made from one changelog.
pub(crate) struct Planner<'a> {
    pub model: &'a Model<'a>,
    pub changelog: &'a Changelog,
    pub derived: &'a Derived,
    pub context: &'a Context,
}

impl Planner<'_> {
    pub fn current(&self) -> Result<Vec<Step>, DdlError> {
        let (spec, mode) = (self.model.spec, self.model.spec.mode());
        if mode == CurrentMode::None {
            return Ok(Vec::new());
        }
        if let Some(relation) = &self.derived.current {
            check_owner(&spec.table, &relation.owner, |comment| {
                matches!(comment, ObjectComment::Current(_))
            })?;
        }
        if mode.needs_warehouse() {
            self.warehouse()?;
        }
        let mut steps = self.drop_unused();
        steps.extend(if mode.has_stream() { self.merged()? } else { self.defined_current()? });
        Ok(steps)
    }

    /// Drops what an earlier mode left. It goes before `T`, whose comment is what makes us look for it.
    fn drop_unused(&self) -> Vec<Step> {
        let (spec, derived) = (self.model.spec, self.derived);
        let mut steps = Vec::new();
        if spec.mode() != CurrentMode::Task && derived.task.as_ref().is_some_and(|task| is_task(&task.owner))
        {
            steps.push(drop_step("TASK", &spec.task()));
        }
        if !spec.mode().has_stream() && derived.stream.as_ref().is_some_and(|stream| is_stream(&stream.owner))
        {
            steps.push(drop_step("STREAM", &spec.stream()));
        }
        // A table may read its clone as late as its first refresh.
        if derived
            .dynamic()
            .is_none_or(|dynamic| dynamic.data_timestamp_ms.is_some() && !dynamic.is_suspended)
        {
            steps.extend(derived.clones.iter().map(|(kind, clone)| drop_step(kind.keyword(), clone)));
        }
        steps
    }

    /// Stops the refreshes of a table whose definition would now match or fill rows wrongly.
    pub fn suspend_outdated(&self) -> Option<Step> {
        let (spec, old) = (self.model.spec, self.derived.definition()?);
        let new = self.definition(spec.mode(), &self.model.columns(), Some(old));
        let has_migrated =
            old.rules.is_some() && (old.matching != new.matching || old.recipes != new.recipes);
        let sql = match (&self.derived.current.as_ref()?.dynamic, &self.derived.task) {
            _ if old.key == new.key && !has_migrated => return None,
            (Some(dynamic), _) if !dynamic.is_suspended => {
                format!("ALTER DYNAMIC TABLE {} SUSPEND", spec.table)
            }
            (None, Some(task)) if task.is_started => format!("ALTER TASK {} SUSPEND", spec.task()),
            _ => return None,
        };
        Some(Step::new(format!("stop refreshing {} until it is rebuilt", spec.table), sql))
    }

    /// Puts a table in the place of one of another kind, which no single statement can. `create` is given a name.
    pub(super) fn change_kind(
        &self,
        (name, old, new): (&ObjectName, Kind, Kind),
        create: impl FnOnce(&ObjectName) -> Result<Step, DdlError>,
    ) -> Result<Vec<Step>, DdlError> {
        let spec = self.model.spec;
        let next = spec.named(&format!("{CLONE_INFIX}{}", u8::from(*name != spec.table)));
        let left_over = self.derived.clones.iter().filter(|(_, clone)| *clone == next);
        let mut steps: Vec<_> = left_over.map(|(kind, _)| drop_step(kind.keyword(), &next)).collect();
        let keyword = if new == Kind::Table { spec.table_keyword() } else { new.keyword() };
        steps.extend([
            Step { replaces: true, ..create(&next)? },
            drop_step(old.keyword(), name),
            Step::new(format!("rename {next} to {name}"), format!("ALTER {keyword} {next} RENAME TO {name}")),
        ]);
        Ok(steps)
    }

    pub(super) fn warehouse(&self) -> Result<String, DdlError> {
        let spec = self.model.spec;
        spec.warehouse.as_deref().map(quote::identifier).ok_or_else(|| {
            DdlError::Conflict(format!(
                "{} needs a warehouse; set `warehouse` under [snowflake], or current = \"view\" or \"none\"",
                spec.table
            ))
        })
    }

    /// The definition of a table made from scratch.
    pub(super) fn definition(
        &self,
        mode: CurrentMode,
        columns: &[Described],
        old: Option<&Definition>,
    ) -> Definition {
        let (model, spec, matching) = (self.model, self.model.spec, self.model.matching());
        let key = model.primary_key();
        let mut in_key = columns.iter().filter(|column| key.contains(&quote::identifier(column.name())));
        let has_key = (mode == CurrentMode::Dynamic || mode.has_stream())
            && in_key.all(|column| spec.allows_in_primary_key(column.column.ty))
            && !self.context.refused.contains(&Strategy::PrimaryKey);
        Definition {
            mode,
            key: model.key.clone(),
            order: spec.order,
            deletes: spec.deletes,
            counted: model.is_counted(),
            copies: model.has_copies(),
            matching: if matching.is_empty() { matching } else { fingerprint(&matching) },
            recipes: model.recipes().map(|(name, recipe)| (name.into(), fingerprint(recipe))).collect(),
            rules: Some(model.rule_names()),
            transient: mode != CurrentMode::View,
            primary_key: if has_key { key } else { Vec::new() },
            source: self.changelog.source().is_none().then(|| Box::new(model.source.clone())),
            changelog: self.changelog.created_on.clone(),
            columns: columns.iter().map(|column| column.name().into()).collect(),
            absent: model.absent(),
            generation: old.map_or(1, |old| old.generation.saturating_add(1)),
            ..Definition::default()
        }
    }
}

/// Why the rows that were merged under `old` cannot be kept.
pub(super) fn why_rebuild(
    model: &Model<'_>,
    relation: &Relation,
    old: &Definition,
    new: &Definition,
) -> Option<&'static str> {
    let failure = relation.dynamic.as_ref().and_then(|dynamic| dynamic.failure.as_ref());
    let has_unique_key = !model.primary_key().is_empty();
    let reasons = [
        (old.mode != new.mode, "its mode has changed"),
        (old.key != new.key, "its key has changed"),
        (
            (old.order, old.deletes, old.counted, old.copies)
                != (new.order, new.deletes, new.counted, new.copies),
            "its merge rules have changed",
        ),
        (old.changelog != new.changelog, "its changelog was replaced"),
        (old.recipes != new.recipes, "a column was renamed, retyped or given a default"),
        (old.matching != new.matching, "its rows are matched in another way"),
        (old.columns.iter().any(|name| !new.columns.contains(name)), "its changelog has lost a column"),
        (!old.primary_key.is_empty() && !has_unique_key, "its key can be null"),
        (old.shown.is_some() && old.shown != relation.shown, "its definition was edited"),
        (failure.is_some_and(|failure| failure.changes_are_lost), CHANGES_ARE_LOST),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

/// Fails unless the object is ours, in the role that its name stands for.
pub(super) fn check_owner(
    name: &ObjectName,
    owner: &Owner,
    has_role: impl Fn(&ObjectComment) -> bool,
) -> Result<(), DdlError> {
    let (whose, fix) = match owner {
        Owner::Us(comment) if has_role(comment) => return Ok(()),
        Owner::Us(_) => {
            ("belongs to another of snowsink's tables", "give one of the two tables another name")
        }
        Owner::Newer => ("was made by a later release of snowsink", "upgrade"),
        Owner::DeadLetters => ("is for dead letters", "give the table another `name` under [tables]"),
        Owner::Other => ("was not made by snowsink", "rename or drop it, or give the table another name"),
    };
    Err(DdlError::Conflict(format!("{name} {whose}, and is left alone; {fix}")))
}

pub(super) fn is_stream(owner: &Owner) -> bool {
    matches!(owner, Owner::Us(ObjectComment::Stream(_)))
}

pub(super) fn is_task(owner: &Owner) -> bool {
    matches!(owner, Owner::Us(ObjectComment::Task { .. }))
}

pub(super) fn drop_step(keyword: &str, name: &ObjectName) -> Step {
    Step::new(format!("drop {} {name}", keyword.to_lowercase()), format!("DROP {keyword} IF EXISTS {name}"))
}

pub(super) fn add_column(spec: &TableSpec, table: &ObjectName, column: &Described, name: &str) -> Step {
    let (keyword, definition) = (spec.table_keyword(), column.definition_as(name, spec.format));
    let sql = format!("ALTER {keyword} {table} ADD COLUMN IF NOT EXISTS {definition}");
    Step::new(format!("add the column {name} to {table}"), sql)
}

pub(super) fn column_list(mut definitions: impl Iterator<Item = String>) -> String {
    format!("(\n  {}\n)", definitions.join(",\n  "))
}

pub(super) fn primary_key(definition: &Definition) -> Option<String> {
    let columns = &definition.primary_key;
    (!columns.is_empty()).then(|| format!("PRIMARY KEY ({}) RELY", columns.join(", ")))
}

/// Makes merges wait until `until_ms`, in every process.
pub(crate) fn hold(spec: &TableSpec, derived: &Derived, until_ms: Option<i64>) -> Option<Step> {
    let Owner::Us(ObjectComment::Stream(comment)) = &derived.stream.as_ref()?.owner else { return None };
    let comment = ObjectComment::Stream(Stream { held_until_ms: until_ms, ..comment.clone() }).clause();
    let sql = format!("ALTER STREAM {} SET {comment}", spec.stream());
    Some(Step::new(format!("hold the merges of {}", spec.table), sql))
}
