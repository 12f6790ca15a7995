//! The operations on a table, and what this process remembers between them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use snowsink_model::{Column, Key, Shape, meta};

use crate::comment::{Definition, ObjectComment, Owner};
use crate::converge::{CURRENT, Convergence, HISTORY, Settled};
use crate::doubt::Doubt;
use crate::error::{DdlError, NOT_GRANTED, changes_are_lost};
use crate::health::{Health, health};
use crate::observe::{Changelog, Execute, Kind, Observer};
use crate::plan::{self, CHANGES_ARE_LOST, Context, DropPlan, MISSED_ROWS, NewRows, Step, options};
use crate::schema_returns::search_until_ms;
use crate::settings::Schedule;
use crate::source::Source;
use crate::spec::{CurrentMode, TableSpec};
use snowsink_snowflake::{ObjectName, SqlClient};

/// A stream with changes is merged this long before it would go stale, whatever the schedule.
const STALENESS_MARGIN_MS: i64 = 12 * 3_600_000;

const REJECTED_ROWS_STOP: &str = "unless its owner has set ERROR_LOGGING, a rejected row stops its partition";
const LONG_STOP_REBUILDS: &str = "a table whose refreshes stop for longer than the retention is rebuilt";

/// Keeps tables' objects as they are wanted. Calls for one table take turns; other tables never wait for it,
/// except that there is one [`rebuild`](Self::rebuild) at a time.
#[derive(Clone)]
pub struct Ddl<S = SqlClient> {
    sql: S,
    tables: Arc<Mutex<HashMap<ObjectName, Arc<Table>>>>,
    pub(crate) rebuilding: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Table {
    changing: tokio::sync::Mutex<()>,
    /// Apart from `changing`, so that a new column need not wait for a long merge.
    refreshing: tokio::sync::Mutex<()>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    settled: Option<Arc<Settled>>,
    source: Source,
    /// This process made `T` before there were rows for it.
    awaits_first_rows: bool,
    /// This process made a stream with initial rows, which Snowflake may not signal.
    owes_merge: bool,
    /// Until then each check looks for a return to an earlier schema, and so does the first one after.
    search_until_ms: Option<i64>,
    /// Tells a clash where the pipe is not ours, and so records no topic.
    topic: Option<String>,
    /// Statements for the changelog's options that are not worth sending again.
    tried: HashSet<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ensured {
    /// All the source columns that the changelog has.
    pub columns: Vec<Column>,
    pub health: Health,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    pub health: Health,
    /// The mode that the table was made with, which a run may be about to change.
    pub mode: Option<CurrentMode>,
    /// Rises with each change of columns.
    pub generation: Option<u32>,
    /// Why the last refresh, or the task's last run, failed.
    pub last_error: Option<String>,
    /// What a run would do first.
    pub pending: Vec<Step>,
}

/// What the current-state table should hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Latest {
    /// A query over the whole changelog.
    pub query: String,
    /// The names of its columns, which are those of the table.
    pub columns: Vec<String>,
    pub key: Vec<String>,
}

impl<S: Execute> Ddl<S> {
    pub fn new(sql: S) -> Self {
        Self { sql, tables: Arc::default(), rebuilding: Arc::default() }
    }

    /// The changelog's source columns, once it has a pipe. Changes nothing.
    pub async fn observe(&self, spec: &TableSpec) -> Result<Option<Vec<Column>>, DdlError> {
        Ok(self.loadable(spec).await?.map(|changelog| changelog.source_columns()))
    }

    /// Like [`observe`](Self::observe), for a caller that then opens channels. It adds missing metadata columns
    /// first, as a channel may ignore a column that came after it was opened.
    pub async fn observe_for_channels(&self, spec: &TableSpec) -> Result<Option<Vec<Column>>, DdlError> {
        let Some(changelog) = self.loadable(spec).await? else { return Ok(None) };
        for step in plan::missing_metadata(spec, &changelog) {
            match self.observer(spec).apply(&step).await {
                Err(error) if changelog.schema_evolution && error.sql_code() == Some(NOT_GRANTED) => break,
                outcome => outcome?,
            }
        }
        Ok(Some(changelog.source_columns()))
    }

    async fn loadable(&self, spec: &TableSpec) -> Result<Option<Changelog>, DdlError> {
        let objects = self.observer(spec).changelog_objects(None).await?;
        plan::changelog_objects(spec, None, &objects, &Source::default(), &Context::default())?;
        Ok(objects.changelog.filter(|_| objects.pipe.is_some()))
    }

    /// The topic that made the table's pipe, by which a command finds the table's settings.
    pub async fn first_topic(&self, spec: &TableSpec) -> Result<Option<String>, DdlError> {
        Ok(self.observer(spec).changelog_objects(None).await?.first_topic().map(String::from))
    }

    /// The topic of the rows that have no `__TOPIC`, if that is known for sure.
    pub async fn unnamed_topic(&self, spec: &TableSpec) -> Result<Option<String>, DdlError> {
        let objects = self.observer(spec).changelog_objects(None).await?;
        Ok(objects.changelog.as_ref().and_then(Changelog::source).and_then(|source| match source.shared {
            true => source.unnamed_topic.clone(),
            false => objects.first_topic().map(String::from),
        }))
    }

    /// Makes every object ready for rows of `shape`. A column that exists with another type is returned as it is.
    /// A backfill's `topic` is empty.
    pub async fn ensure(&self, spec: &TableSpec, topic: &str, shape: &Shape) -> Result<Ensured, DdlError> {
        self.ensure_as_of(spec, topic, shape, None).await
    }

    /// Like [`ensure`](Self::ensure), given the source's time of the newest row, so that a partition that lags
    /// cannot bring back an earlier key.
    pub async fn ensure_as_of(
        &self,
        spec: &TableSpec,
        topic: &str,
        shape: &Shape,
        as_of_ms: Option<i64>,
    ) -> Result<Ensured, DdlError> {
        let (table, new_rows) = (self.table(spec), NewRows { topic, shape, as_of_ms });
        let settled = match table.ready_for(spec, new_rows)? {
            Some(settled) => settled,
            None => {
                let _turn = table.changing.lock().await;
                match table.ready_for(spec, new_rows)? {
                    Some(settled) => settled,
                    None => self.settle_in_turn(spec, Some(new_rows), context()).await?,
                }
            }
        };
        if let Some(until_ms) = search_until_ms(&settled.source, shape) {
            table.memory.lock().search_until_ms = Some(until_ms);
        }
        if !topic.is_empty() {
            let first = table.memory.lock().topic.get_or_insert_with(|| topic.into()).clone();
            plan::check_topic(spec, Some(&first), topic)?;
        }
        if let Some(changelog) = &settled.objects.changelog {
            self.try_once(spec, options::error_logging(spec, changelog), REJECTED_ROWS_STOP).await?;
        }
        let mut columns =
            settled.objects.changelog.as_ref().map(|it| it.source_columns()).unwrap_or_default();
        // Under another owner these are left to schema evolution.
        let unknown: Vec<_> =
            shape.columns.iter().filter(|new| !columns.iter().any(|c| c.name == new.name)).collect();
        columns.extend(unknown.into_iter().cloned());
        Ok(Ensured { columns, health: health(&settled) })
    }

    /// Whether rows of `shape`, which was just ensured, may have a column that is younger than the pipe.
    pub fn has_late_columns(&self, spec: &TableSpec, shape: &Shape) -> bool {
        self.table(spec).memory.lock().settled.as_ref().is_none_or(|settled| {
            let known = settled.objects.changelog.iter().flat_map(|it| &it.columns);
            let known: HashSet<_> = known.map(|column| column.name()).collect();
            !settled.objects.pipe_has_all_columns()
                || shape.columns.iter().any(|it| !known.contains(&*it.name))
        })
    }

    /// Whether the step ran. A refusal is logged with what follows from it.
    async fn try_once(
        &self,
        spec: &TableSpec,
        step: Option<Step>,
        otherwise: &str,
    ) -> Result<bool, DdlError> {
        let table = self.table(spec);
        let Some(step) = step.filter(|step| !table.memory.lock().tried.contains(&step.sql)) else {
            return Ok(false);
        };
        let has_run = match self.observer(spec).apply(&step).await {
            Ok(()) => true,
            Err(error) if error.sql_code().is_none() => return Err(error),
            Err(error) => {
                tracing::warn!("{error}; {otherwise}");
                false
            }
        };
        table.memory.lock().tried.insert(step.sql);
        Ok(has_run)
    }

    /// Why the retention of the changelog, or else of its schema, is too short for the lag. Changes nothing.
    pub async fn retention_problem(&self, spec: &TableSpec) -> Result<Option<String>, DdlError> {
        let observer = self.observer(spec);
        let (days, owner) = match observer.changelog_objects(None).await?.changelog {
            Some(changelog) => {
                (changelog.retention_days, format!("{} {}", spec.table_keyword(), spec.changelog()))
            }
            None => (observer.retention_of_schema().await?, format!("SCHEMA {}", spec.table.quoted_schema())),
        };
        Ok(days.and_then(|days| options::lag_beyond_retention(spec, days, &owner)))
    }

    /// Makes the next call look at Snowflake again.
    pub fn forget(&self, spec: &TableSpec) {
        self.table(spec).memory.lock().settled = None;
    }

    /// Applies changed settings and repairs what is broken. For the start of a run, and then now and again.
    pub async fn maintain(&self, spec: &TableSpec) -> Result<Health, DdlError> {
        let (table, began_ms) = (self.table(spec), now_ms());
        let mut settled = self.settle(spec, context()).await?;
        let resumed = settled.last_failure.as_ref().map(|it| format!("it was suspended after this: {it}"));
        if settled.problem().is_none() && table.memory.lock().search_until_ms.is_some() {
            settled = self.record_schema_returns(spec, settled).await?;
            table.memory.lock().search_until_ms.take_if(|until_ms| *until_ms < began_ms);
        }
        let mut health = health(&settled);
        health.problem = health.problem.or(resumed);
        if let Some(changelog @ Changelog { retention_days: Some(days), .. }) = &settled.objects.changelog
            && !self.try_once(spec, options::retention(spec, changelog), LONG_STOP_REBUILDS).await?
        {
            let owner = format!("{} {}", spec.table_keyword(), spec.changelog());
            health.problem = health.problem.or(options::lag_beyond_retention(spec, *days, &owner));
        }
        if let (Some(stream), None) = (&settled.derived.stream, &settled.failures[CURRENT])
            && !stream.is_stale
        {
            let is_urgent = stream.stale_after_ms.is_some_and(|ms| ms < now_ms() + STALENESS_MARGIN_MS);
            let kept_fresh = match self.observer(spec).stream_has_data().await {
                Ok(true) if is_urgent => self.refresh(spec).await,
                Ok(false) if spec.mode() == CurrentMode::Task && self.owes_merge(spec) => {
                    self.refresh(spec).await
                }
                outcome => outcome.map(drop),
            };
            health.problem = health.problem.or(kept_fresh.err().map(|error| error.to_string()));
        }
        Ok(health)
    }

    /// Refreshes a dynamic table that this process has made, so that its first rows need not wait for its lag.
    pub async fn show_first_rows(&self, spec: &TableSpec) -> Result<(), DdlError> {
        let is_due = std::mem::take(&mut self.table(spec).memory.lock().awaits_first_rows);
        if is_due && spec.mode().is_dynamic() { self.refresh(spec).await } else { Ok(()) }
    }

    /// Without a changelog, this process records the doubt when it makes one.
    pub async fn raise_doubt(&self, spec: &TableSpec, doubt: Doubt) -> Result<(), DdlError> {
        let table = self.table(spec);
        let _turn = table.changing.lock().await;
        let mut since_ms = now_ms();
        // Another process may have cleared it by a clock that is ahead.
        loop {
            table.memory.lock().source.traits.doubts.insert(doubt.cause().into(), since_ms);
            match self.settle_in_turn(spec, None, context()).await?.source.cleared.get(doubt.cause()) {
                Some(cleared_ms) if *cleared_ms >= since_ms => since_ms = cleared_ms + 1,
                _ => return Ok(()),
            }
        }
    }

    /// Records a sign of this time, and says whether the doubt stands. One that was cleared since then does not.
    pub async fn note_doubt(&self, spec: &TableSpec, doubt: Doubt, sign_ms: i64) -> Result<bool, DdlError> {
        self.table(spec).memory.lock().source.traits.doubts.insert(doubt.cause().into(), sign_ms);
        Ok(self.doubt_since(spec, doubt).await?.is_some())
    }

    /// The time of the doubt's latest sign, if it stands.
    pub async fn doubt_since(&self, spec: &TableSpec, doubt: Doubt) -> Result<Option<i64>, DdlError> {
        Ok(self.settle(spec, context()).await?.doubts.get(doubt.cause()).copied())
    }

    /// A sign that is later than `since_ms` keeps the doubt standing.
    pub async fn end_doubt(&self, spec: &TableSpec, doubt: Doubt, since_ms: i64) -> Result<(), DdlError> {
        self.record(spec, |source| _ = source.cleared.insert(doubt.cause().into(), since_ms)).await.map(drop)
    }

    /// Takes the user's word that `T` is right, and gives the doubts that it had.
    pub async fn clear_doubts(&self, spec: &TableSpec) -> Result<Vec<String>, DdlError> {
        let doubts = self.settle(spec, context()).await?.doubts.clone();
        self.record(spec, |source| source.cleared.extend(doubts.clone())).await?;
        Ok(doubts.into_keys().collect())
    }

    /// When [`merge`](Self::merge) is next due. `None` unless the sink is what merges this table.
    pub fn next_merge(&self, spec: &TableSpec, now_ms: i64) -> Option<i64> {
        Schedule::of(spec).ok().filter(|_| spec.mode() == CurrentMode::Merge)?.next_after(now_ms)
    }

    /// Merges, unless there is nothing new or a backfill is running. Returns whether it did.
    pub async fn merge(&self, spec: &TableSpec) -> Result<bool, DdlError> {
        let observer = self.observer(spec);
        let is_sound = self.table(spec).memory.lock().settled.as_ref().is_some_and(|it| !it.rebuild_is_due);
        // An error here means a missing or stale stream, which the merge repairs.
        if is_sound && !self.owes_merge(spec) && matches!(observer.stream_has_data().await, Ok(false)) {
            return Ok(false);
        }
        if observer.stream().await?.is_some_and(|stream| stream.is_held(now_ms())) {
            return Ok(false);
        }
        self.bring_up_to_date(spec, context()).await
    }

    /// Makes merges wait until then, in every process, or with `None` lets them go on. A backfill calls this
    /// every so often, so that its crash holds nothing for long.
    pub async fn hold_merges(&self, spec: &TableSpec, until_ms: Option<i64>) -> Result<(), DdlError> {
        if !spec.mode().has_stream() {
            return Ok(());
        }
        let settled = self.settle(spec, context()).await?;
        if let Some(step) = plan::hold(spec, &settled.derived, until_ms) {
            self.observer(spec).apply(&step).await?;
        }
        self.settle(spec, context()).await.map(drop)
    }

    /// Brings `T` and the history up to date now, whatever their schedule.
    pub async fn refresh(&self, spec: &TableSpec) -> Result<(), DdlError> {
        match self.bring_up_to_date(spec, context()).await {
            Err(DdlError::Statement { cause, .. })
                if changes_are_lost(cause.code().unwrap_or(""), cause.message()) =>
            {
                self.bring_up_to_date(spec, Context { rebuild: Some(CHANGES_ARE_LOST), ..context() }).await
            }
            outcome => outcome,
        }
        .map(drop)
    }

    /// Makes `T` and the history anew from the whole changelog, and fills them. Refused where `T` would lose its
    /// policies, or unless `accepts_loss` its rows.
    pub async fn rebuild(&self, spec: &TableSpec, accepts_loss: bool) -> Result<(), DdlError> {
        let _turn = self.rebuilding.lock().await;
        let context =
            Context { rebuild: Some("that was asked for"), rebuild_history: true, accepts_loss, ..context() };
        self.bring_up_to_date(spec, context).await.map(drop)
    }

    /// The statements that a run would issue, given the topic and shape of its first rows if there are any, and
    /// what would keep it from making `T`. Changes nothing.
    pub async fn plan(
        &self,
        spec: &TableSpec,
        rows: Option<(&str, &Shape)>,
    ) -> Result<(Vec<Step>, Option<String>), DdlError> {
        let new_rows = rows.map(|(topic, shape)| NewRows { topic, shape, as_of_ms: None });
        let (steps, settled) = self.convergence(spec, new_rows, context()).preview().await?;
        Ok((steps, settled.problem().map(ToString::to_string)))
    }

    /// Changes nothing, but reading the last error of a dynamic table or a task wakes the warehouse.
    pub async fn status(&self, spec: &TableSpec) -> Result<Status, DdlError> {
        let (pending, settled) = self.preview(spec).await?;
        let definition = settled.derived.definition();
        let observer = self.observer(spec);
        let last_error = match definition.map(|definition| definition.mode) {
            Some(CurrentMode::Task) => observer.last_task_failure().await,
            Some(mode) if mode.is_dynamic() => {
                observer.last_failure(&spec.table).await.map(|failure| failure.map(|failure| failure.message))
            }
            _ => Ok(None),
        };
        let last_error = last_error.unwrap_or_else(|error| Some(error.to_string()));
        let (mode, generation) =
            definition.map(|definition| (definition.mode, definition.generation)).unzip();
        Ok(Status { health: health(&settled), mode, generation, last_error, pending })
    }

    /// `None` until there is a changelog and its key is known. Changes nothing.
    pub async fn latest(&self, spec: &TableSpec) -> Result<Option<Latest>, DdlError> {
        let (_, Settled { objects, source, .. }) = self.preview(spec).await?;
        Ok(spec.model(&objects, &source).map(|model| Latest {
            query: model.latest_query(),
            columns: model.columns().iter().map(|column| model.stored_name(column.name())).collect(),
            key: match &model.key {
                Key::Columns(names) => names.clone(),
                _ => vec![meta::HASH.into()],
            },
        }))
    }

    /// Sets our comment on another program's dynamic table `T`, so that it is rebuilt once its key is known.
    pub async fn adopt(&self, spec: &TableSpec) -> Result<(), DdlError> {
        let observer = self.observer(spec);
        let Some(current) = observer.derived(true).await?.current else { return Ok(()) };
        if current.owner != Owner::Other {
            return Ok(());
        }
        if current.kind != Kind::DynamicTable {
            return Err(DdlError::Conflict(format!("{} is no dynamic table, and is left alone", spec.table)));
        }
        let comment = ObjectComment::Current(Definition::default()).clause();
        let sql = format!("ALTER DYNAMIC TABLE {} SET {comment}", spec.table);
        observer.run(format!("take over {}", spec.table), &sql).await.map(drop)
    }

    pub async fn drop_plan(&self, spec: &TableSpec) -> Result<DropPlan, DdlError> {
        let observer = self.observer(spec);
        let (derived, objects) = (observer.derived(true).await?, observer.changelog_objects(None).await?);
        plan::check_suffix(spec, &objects)?;
        Ok(plan::drop(spec, &objects, &derived))
    }

    /// Drops what `plan` lists, and nothing else.
    pub async fn drop(&self, spec: &TableSpec, plan: &DropPlan) -> Result<(), DdlError> {
        let table = self.table(spec);
        let _turn = table.changing.lock().await;
        *table.memory.lock() = Memory::default();
        for step in &plan.steps {
            self.observer(spec).apply(step).await?;
        }
        Ok(())
    }

    /// Adds to the changelog's comment, and makes the objects follow.
    pub(crate) async fn record(
        &self,
        spec: &TableSpec,
        add: impl FnOnce(&mut Source),
    ) -> Result<Arc<Settled>, DdlError> {
        let table = self.table(spec);
        let _turn = table.changing.lock().await;
        add(&mut table.memory.lock().source);
        self.settle_in_turn(spec, None, context()).await
    }

    /// What a run would do first, and the table as it is. Changes nothing.
    pub(crate) async fn preview(&self, spec: &TableSpec) -> Result<(Vec<Step>, Settled), DdlError> {
        Box::pin(self.convergence(spec, None, context()).preview()).await
    }

    /// What this process last knew of the source.
    pub(crate) fn remembered(&self, spec: &TableSpec) -> Source {
        self.table(spec).memory.lock().source.clone()
    }

    fn owes_merge(&self, spec: &TableSpec) -> bool {
        self.table(spec).memory.lock().owes_merge
    }

    /// Returns whether anything was refreshed or merged.
    async fn bring_up_to_date(&self, spec: &TableSpec, context: Context) -> Result<bool, DdlError> {
        let (table, observer) = (self.table(spec), self.observer(spec));
        let _turn = table.refreshing.lock().await;
        let settled = self.settle(spec, Context { merging: true, ..context }).await?;
        let mut has_acted = false;
        if let Some(model) = spec.model(&settled.objects, &settled.source) {
            let is_sound = |part: usize| settled.failures[part].is_none();
            let history = (spec.history && is_sound(HISTORY)).then(|| spec.history_table());
            let tables = is_sound(CURRENT).then(|| spec.table.clone()).into_iter().chain(history);
            for name in tables.filter(|_| spec.mode().is_dynamic()) {
                observer
                    .run(format!("refresh {name}"), &format!("ALTER DYNAMIC TABLE {name} REFRESH"))
                    .await?;
                has_acted = true;
            }
            // A new stream first returns only the rows that were there when it was made, so it takes two merges.
            for _ in 0..2 {
                let can_merge = spec.mode().has_stream() && is_sound(CURRENT);
                if !(can_merge && (self.owes_merge(spec) || observer.stream_has_data().await?)) {
                    break;
                }
                observer.run(format!("merge into {}", spec.table), &model.merge_stream()).await?;
                table.memory.lock().owes_merge = false;
                has_acted = true;
            }
            // A rule that came while the merge was on its way may have come with rows that it took.
            if has_acted && spec.mode().has_stream() {
                let now = self.settle(spec, context_of_merge()).await?;
                let later = spec.model(&now.objects, &now.source).map(|later| later.rules().len());
                if later > Some(model.rules().len()) {
                    self.settle(spec, Context { rebuild: Some(MISSED_ROWS), ..context_of_merge() }).await?;
                }
            }
        }
        settled.problem().cloned().map_or(Ok(has_acted), Err)
    }

    async fn settle(&self, spec: &TableSpec, context: Context) -> Result<Arc<Settled>, DdlError> {
        let table = self.table(spec);
        let _turn = table.changing.lock().await;
        self.settle_in_turn(spec, None, context).await
    }

    async fn settle_in_turn(
        &self,
        spec: &TableSpec,
        new_rows: Option<NewRows<'_>>,
        context: Context,
    ) -> Result<Arc<Settled>, DdlError> {
        // Boxed, since each caller's future would hold this large one several times, and overflow a thread's stack.
        let settled = Arc::new(Box::pin(self.convergence(spec, new_rows, context).settle()).await?);
        let table = self.table(spec);
        let mut memory = table.memory.lock();
        memory.source = settled.source.clone();
        memory.awaits_first_rows |= settled.is_new;
        memory.owes_merge |= settled.has_initial_rows;
        memory.settled = Some(settled.clone());
        Ok(settled)
    }

    fn convergence<'a>(
        &'a self,
        spec: &'a TableSpec,
        new_rows: Option<NewRows<'a>>,
        context: Context,
    ) -> Convergence<'a, S> {
        let remembered = self.table(spec).memory.lock().source.clone();
        Convergence::new(self.observer(spec), new_rows, remembered, context)
    }

    pub(crate) fn observer<'a>(&'a self, spec: &'a TableSpec) -> Observer<'a, S> {
        Observer { sql: &self.sql, spec }
    }

    fn table(&self, spec: &TableSpec) -> Arc<Table> {
        self.tables.lock().entry(spec.table.clone()).or_default().clone()
    }
}

impl Table {
    /// The last outcome, if these rows need nothing beyond it.
    fn ready_for(&self, spec: &TableSpec, new_rows: NewRows<'_>) -> Result<Option<Arc<Settled>>, DdlError> {
        let memory = self.memory.lock();
        plan::check_topic(spec, memory.topic.as_deref(), new_rows.topic)?;
        let is_enough = |settled: &Arc<Settled>| {
            let context = Context { refused: settled.refused.clone(), ..context() };
            plan::changelog_objects(spec, Some(new_rows), &settled.objects, &settled.source, &context)
                .is_ok_and(|plan| plan.steps.is_empty() && plan.source == settled.source)
        };
        Ok(memory.settled.clone().filter(is_enough))
    }
}

fn context() -> Context {
    Context { now_ms: now_ms(), ..Context::default() }
}

fn context_of_merge() -> Context {
    Context { merging: true, ..context() }
}

pub(crate) fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
