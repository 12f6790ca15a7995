//! One statement of a plan.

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
        Self { action: action.into(), sql, strategy: None, is_last: false, replaces: false, undo: None }
    }

    pub(super) fn by(self, strategy: Strategy) -> Self {
        Self { strategy: Some(strategy), ..self }
    }
}
