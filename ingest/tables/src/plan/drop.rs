//! Removing a table's objects.

use super::planner::{Step, drop_step, is_stream, is_task};
use crate::comment::{ObjectComment, Owner};
use crate::observe::{ChangelogObjects, Derived};
use crate::spec::TableSpec;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DropPlan {
    pub steps: Vec<Step>,
    /// Objects that have one of the table's names and are not ours, such as `view "DB"."S"."T"`.
    pub kept: Vec<String>,
}

/// What depends on the changelog goes before it, so that a crash leaves nothing broken.
pub(crate) fn drop(spec: &TableSpec, objects: &ChangelogObjects, derived: &Derived) -> DropPlan {
    let is_current = |owner: &Owner| matches!(owner, Owner::Us(ObjectComment::Current(_)));
    let is_history = |owner: &Owner| matches!(owner, Owner::Us(ObjectComment::History(_)));
    let is_pipe = |owner: &Owner| matches!(owner, Owner::Us(ObjectComment::Pipe { .. }));
    let objects = [
        derived.task.as_ref().map(|task| ("TASK", spec.task(), is_task(&task.owner))),
        derived.stream.as_ref().map(|stream| ("STREAM", spec.stream(), is_stream(&stream.owner))),
        derived.history.as_ref().map(|it| (it.kind.keyword(), spec.history_table(), is_history(&it.owner))),
        derived.current.as_ref().map(|it| (it.kind.keyword(), spec.table.clone(), is_current(&it.owner))),
        objects.pipe.as_ref().map(|pipe| ("PIPE", spec.pipe(), is_pipe(&pipe.owner))),
        objects.changelog.as_ref().map(|changelog| ("TABLE", spec.changelog(), changelog.source().is_some())),
    ];
    let clones = derived.clones.iter().map(|(kind, clone)| (kind.keyword(), clone.clone(), true));
    let mut plan = DropPlan::default();
    for (keyword, name, is_ours) in clones.chain(objects.into_iter().flatten()) {
        match is_ours {
            true => plan.steps.push(drop_step(keyword, &name)),
            false => plan.kept.push(format!("{} {name}", keyword.to_lowercase())),
        }
    }
    plan
}
