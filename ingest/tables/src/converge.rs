//! The one place that changes objects: look, plan, run, and look again until nothing is left to do.

use std::collections::BTreeMap;

use snowsink_model::Key;
use snowsink_snowflake::quote::identifier;

use crate::error::{DdlError, EXISTS, NOT_GRANTED};
use crate::observe::{ChangelogObjects, Derived, Execute, Observer, Pipe};
use crate::plan::{self, Context, MISSED_ROWS, NewRows, Planner, Step, Strategy};
use crate::source::Source;
use crate::spec::{CurrentMode, TableSpec};
use crate::sql::Model;

/// An undisturbed change takes seven at most; the rest is for races with other processes.
const MAX_ROUNDS: usize = 16;

/// Places in [`Settled::failures`].
pub(crate) const CURRENT: usize = 0;
pub(crate) const HISTORY: usize = 1;

/// How a table was left.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settled {
    pub objects: ChangelogObjects,
    pub source: Source,
    pub derived: Derived,
    pub refused: Vec<Strategy>,
    /// What is wrong with `T`, and with the history. Each is then left alone; the rest goes on.
    pub failures: [Option<DdlError>; 2],
    /// Why a table that has now been resumed or rebuilt had stopped.
    pub last_failure: Option<String>,
    /// A rebuild waits for the next merge.
    pub rebuild_is_due: bool,
    /// A dynamic table was made where there was none.
    pub is_new: bool,
    /// A stream was made that starts with rows.
    pub has_initial_rows: bool,
    /// Why `T` may differ from the source, each with the time of its latest sign.
    pub doubts: BTreeMap<String, i64>,
}

impl Settled {
    pub fn problem(&self) -> Option<&DdlError> {
        self.failures.iter().flatten().next()
    }
}

pub(crate) struct Convergence<'a, S> {
    observer: Observer<'a, S>,
    new_rows: Option<NewRows<'a>>,
    context: Context,
    state: Settled,
    /// A pipe that has its topic never changes again.
    seen_pipe: Option<Pipe>,
    /// The changelog's columns and the rules when we last redefined `T` in place.
    defined_for: Option<Vec<String>>,
}

impl<'a, S: Execute> Convergence<'a, S> {
    pub fn new(
        observer: Observer<'a, S>,
        new_rows: Option<NewRows<'a>>,
        remembered: Source,
        context: Context,
    ) -> Self {
        let state = Settled { source: remembered, ..Settled::default() };
        Self { observer, new_rows, context, state, seen_pipe: None, defined_for: None }
    }

    /// Fails only for the changelog and the pipe.
    pub async fn settle(mut self) -> Result<Settled, DdlError> {
        for _ in 0..MAX_ROUNDS {
            let steps = self.observe().await?;
            if !steps.is_empty() {
                self.run(&steps).await?;
            } else if !self.survey().await && !self.advance_derived().await {
                return Ok(self.finish());
            }
        }
        let unsettled = DdlError::Unsettled(self.observer.spec.table.clone());
        if !self.observe().await?.is_empty() {
            return Err(unsettled);
        }
        self.state.failures[CURRENT].get_or_insert(unsettled);
        Ok(self.finish())
    }

    /// The statements that `settle` would start with, and those that follow from them for certain.
    pub async fn preview(mut self) -> Result<(Vec<Step>, Settled), DdlError> {
        let mut steps = self.observe().await?;
        self.context.merging = true;
        if let Some(model) =
            self.model().filter(|model| model.is_unsurveyed() && model.spec.mode().needs_warehouse())
        {
            let [query, ..] = model.survey().queries;
            steps.push(Step::new(self.surveying(), query));
            return Ok((steps, self.finish()));
        }
        for part in [CURRENT, HISTORY] {
            match self.plan_derived(part).await {
                Ok(more) => steps.extend(more),
                Err(error) => self.state.failures[part] = Some(error),
            }
        }
        Ok((steps, self.finish()))
    }

    fn finish(self) -> Settled {
        let doubts = self.model().map(|model| model.doubts).unwrap_or_default();
        Settled { refused: self.context.refused, doubts, ..self.state }
    }

    /// `None` unless something is to be made from the changelog, and can be.
    fn model(&self) -> Option<Model<'_>> {
        let spec = self.observer.spec;
        spec.has_derived_tables().then(|| spec.model(&self.state.objects, &self.state.source))?
    }

    fn surveying(&self) -> String {
        format!("survey the older rows of {}", self.observer.spec.changelog())
    }

    /// Finds the rules that rows from before the hints need. Whether it did, and so takes another look.
    async fn survey(&mut self) -> bool {
        let is_due = |model: &Model<'_>| model.is_unsurveyed() && self.state.problem().is_none();
        let Some(survey) = self.model().filter(is_due).map(|model| model.survey()) else { return false };
        let mut answers: [_; 3] = Default::default();
        for (query, answer) in survey.queries.iter().zip(&mut answers) {
            match self.observer.run(self.surveying(), query).await {
                Ok(rows) => *answer = rows,
                // A view needs no warehouse, and is right with every rule.
                Err(error) if error.sql_code().is_some() && !self.observer.spec.mode().needs_warehouse() => {
                    return false;
                }
                Err(error) => {
                    self.state.failures = [Some(error.clone()), Some(error)];
                    return false;
                }
            }
        }
        survey.apply(&answers, &mut self.state.source);
        true
    }

    /// Observes, and plans the changelog and the pipe. The changelog is read last, so that it has every column
    /// of the `T` that we saw.
    async fn observe(&mut self) -> Result<Vec<Step>, DdlError> {
        let derived = self.observer.derived(false).await;
        let objects = self.observer.changelog_objects(self.seen_pipe.take()).await?;
        self.seen_pipe = objects.pipe.clone().filter(|_| objects.first_topic().is_some());
        match derived {
            Ok(derived) => self.state.derived = derived,
            Err(error) => self.state.failures = [Some(error.clone()), Some(error)],
        }
        if let Some(failure) = self.state.derived.dynamic().and_then(|dynamic| dynamic.failure.as_ref()) {
            self.state.last_failure = Some(failure.message.clone());
        }
        if let Some(failure) = self.state.derived.task.as_ref().and_then(|task| task.failure.as_ref()) {
            self.state.last_failure = Some(failure.clone());
        }
        let source = &mut self.state.source;
        if let Some(definition) = self.state.derived.definition() {
            if source.key == Key::Unknown {
                source.key = definition.key.clone();
            }
            definition.source.iter().for_each(|kept| source.join(kept));
        }
        let plan =
            plan::changelog_objects(self.observer.spec, self.new_rows, &objects, source, &self.context)?;
        (self.state.objects, self.state.source) = (plan.after, plan.source);
        Ok(plan.steps)
    }

    /// Whether it takes another look.
    async fn advance_derived(&mut self) -> bool {
        let mut must_look = false;
        for part in [CURRENT, HISTORY] {
            let outcome = match self.plan_derived(part).await {
                Ok(steps) if steps.is_empty() => continue,
                Ok(steps) => {
                    must_look |= steps.iter().any(|step| !step.is_last);
                    self.run_derived(part, &steps).await
                }
                Err(error) => {
                    if part == CURRENT && matches!(error, DdlError::UnsafeRebuild(_)) {
                        self.stop_outdated().await;
                    }
                    Err(error)
                }
            };
            self.state.failures[part] = outcome.err();
        }
        must_look
    }

    async fn plan_derived(&mut self, part: usize) -> Result<Vec<Step>, DdlError> {
        if self.state.failures[part].is_some() {
            return Ok(Vec::new());
        }
        if part == CURRENT && self.context.rebuild.is_none() && self.has_missed_rows().await? {
            self.context.rebuild = Some(MISSED_ROWS);
        }
        self.context.build = uuid::Uuid::new_v4().simple().to_string();
        let (Some(model), Some(changelog)) = (self.model(), &self.state.objects.changelog) else {
            return Ok(Vec::new());
        };
        let (derived, spec) = (&self.state.derived, self.observer.spec);
        let planner = Planner { model: &model, changelog, derived, context: &self.context };
        let must_wait = part == CURRENT && planner.must_wait_for_merge();
        let (steps, name, old) = match part {
            HISTORY => (planner.history()?, spec.history_table(), &derived.history),
            _ if must_wait => (Vec::new(), spec.table.clone(), &derived.current),
            _ => (planner.current()?, spec.table.clone(), &derived.current),
        };
        if let Some((step, old)) = steps.iter().find(|step| step.replaces).zip(old.as_ref()) {
            self.observer.check_protection(&name, old.kind, &step.action).await?;
            if part == CURRENT
                && step.strategy != Some(Strategy::BackfillFromClone)
                && !self.context.accepts_loss
            {
                self.observer.check_rows(&model, old, &step.action).await?;
            }
        }
        if part == CURRENT {
            self.state.rebuild_is_due = must_wait;
        }
        Ok(steps)
    }

    /// A table that needs a rebuild and cannot have it keeps its rows, rather than take new ones wrongly.
    async fn stop_outdated(&self) {
        let (Some(model), Some(changelog)) = (self.model(), &self.state.objects.changelog) else { return };
        let planner =
            Planner { model: &model, changelog, derived: &self.state.derived, context: &self.context };
        if let Some(step) = planner.suspend_outdated()
            && let Err(error) = self.observer.apply(&step).await
        {
            tracing::warn!("{error}");
        }
    }

    async fn run_derived(&mut self, part: usize, steps: &[Step]) -> Result<(), DdlError> {
        let clones = steps.iter().any(|step| step.strategy == Some(Strategy::BackfillFromClone));
        if clones && !self.observer.clone_misses_nothing().await? {
            tracing::warn!("a backfill from a clone does not work on this account; trying another way");
            self.context.refused.push(Strategy::BackfillFromClone);
            return Ok(());
        }
        if !self.run(steps).await? {
            return Ok(());
        }
        let is_redefined = |step: &Step| {
            matches!(step.strategy, Some(Strategy::CreateOrAlter | Strategy::BackfillFromClone))
        };
        if part == HISTORY {
            self.context.rebuild_history = false;
        } else if self.context.rebuild.take().is_some() {
            self.defined_for = None;
        } else if steps.iter().any(is_redefined) && self.defined_for.is_none() {
            let columns = self.state.objects.changelog.iter().flat_map(|changelog| &changelog.columns);
            let rules = self.model().map(|model| model.rule_names()).unwrap_or_default();
            self.defined_for = Some(columns.map(|column| column.name().into()).chain(rules).collect());
        }
        self.state.has_initial_rows |= steps.iter().any(|step| step.has_initial_rows);
        self.state.is_new |= part == CURRENT && self.state.derived.current.is_none();
        Ok(())
    }

    /// Whether the changelog has rows for a column or a rule that `T` gained in place. Such rows are held back
    /// until `T` is ready for them, so any came through a failure or a race, and a refresh may have passed them.
    /// The same goes for what another process added while we redefined `T`: we may have undone it.
    async fn has_missed_rows(&self) -> Result<bool, DdlError> {
        let (Some(old), Some(model), Some(changelog)) =
            (self.state.derived.definition(), self.model(), &self.state.objects.changelog)
        else {
            return Ok(false);
        };
        let is_doubtful = |name: &str| {
            old.unverified.iter().any(|unverified| unverified == name)
                || self.defined_for.as_ref().is_some_and(|known| !known.iter().any(|known| known == name))
        };
        // The sink's own merges take a new rule at once, and the others only once they are redefined.
        let kept = old.rules.clone().unwrap_or_else(|| model.rules_of_version_1());
        let is_unnoticed = old.rules.is_none() || old.mode == CurrentMode::Task;
        let may_be_missed = |name: &String| is_doubtful(name) || (is_unnoticed && !kept.contains(name));
        let rules = model.rules().into_iter().filter(|(name, _)| may_be_missed(name));
        let mut queries: Vec<_> = rules.map(|(_, query)| query).collect();

        let name = self.observer.spec.changelog();
        let columns = changelog.columns.iter().map(|column| column.name()).filter(|name| is_doubtful(name));
        let counts: Vec<_> = columns.map(|column| format!("COUNT({})", identifier(column))).collect();
        queries.extend((!counts.is_empty()).then(|| format!("SELECT {} FROM {name}", counts.join(", "))));
        for query in queries {
            let action = format!("look for rows of {name} that a refresh has missed");
            if self.observer.count(action, &query).await? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// False if a step was refused or came too late, and the next plan takes another way.
    async fn run(&mut self, steps: &[Step]) -> Result<bool, DdlError> {
        for step in steps {
            let Err(error) = self.observer.apply(step).await else { continue };
            if let Some(undo) = &step.undo {
                drop(self.observer.run(String::new(), undo).await);
            }
            match step.strategy {
                // Another process came first, and the statement has no IF NOT EXISTS.
                _ if error.sql_code() == Some(EXISTS) && self.observer.spec.is_iceberg() => return Ok(false),
                Some(Strategy::AddColumn) if error.sql_code() != Some(NOT_GRANTED) => return Err(error),
                Some(strategy) if strategy == Strategy::AddColumn || error.is_refusal() => {
                    tracing::warn!("{error}; trying another way");
                    self.context.refused.push(strategy);
                    return Ok(false);
                }
                _ => return Err(error),
            }
        }
        Ok(true)
    }
}

impl<S: Execute> Observer<'_, S> {
    pub async fn apply(&self, step: &Step) -> Result<(), DdlError> {
        tracing::info!("{}", step.action);
        self.run(step.action.clone(), &step.sql).await.map(drop)
    }
}

impl TableSpec {
    /// `None` until there is a changelog and its key is known.
    pub(crate) fn model<'a>(
        &'a self,
        objects: &'a ChangelogObjects,
        source: &'a Source,
    ) -> Option<Model<'a>> {
        let first_topic = objects.first_topic().unwrap_or_default();
        Model::new(self, &objects.changelog.as_ref()?.columns, source, first_topic)
    }
}
