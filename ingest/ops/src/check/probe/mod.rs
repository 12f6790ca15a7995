//! `check --probe`: one experiment for each assumption in docs/guarantees.md that an account can settle in minutes.

mod dynamic;
mod end_to_end;
mod iceberg;
mod scratch;
mod statements;
mod streaming;

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use scratch::{Finding, Outcome, Scratch};
use snowsink_tables::CurrentMode::{self, Dynamic, DynamicQuery, Merge, Task};
use snowsink_tables::TableSpec;

use super::report::{Level, Report};
use crate::deployment::Deployment;
use crate::error::{Error, Result};

/// Most of a probe's time is spent waiting for a commit or a refresh.
const PROBES_AT_ONCE: usize = 8;

struct Probe {
    /// The assumption's name, in lower case with hyphens.
    name: &'static str,
    claim: &'static str,
    /// The modes that rest on it. Empty means all.
    modes: &'static [CurrentMode],
    run: fn(&Scratch) -> LocalBoxFuture<'_, Outcome>,
}

macro_rules! probes {
    ($($name:literal, $modes:expr, $run:path, $claim:literal;)*) => {
        &[$(Probe { name: $name, claim: $claim, modes: &$modes, run: |scratch| Box::pin($run(scratch)) }),*]
    };
}

const PROBES: &[Probe] = probes! {
    "pipe-sees-new-columns", [], streaming::pipe_sees_new_columns, "a reopened channel loads an added column";
    "reopen-for-columns", [], streaming::reopen_for_columns, "a channel that stays open does not";
    "binary-format", [], streaming::binary_format, "a pipe reads binary values as the account's parameter says";
    "exact-decimals", [], streaming::exact_decimals, "numbers of 38 digits load exactly";
    "omitted-key", [], streaming::omitted_key, "a key that is left out gives SQL NULL";
    "status-batch", [], streaming::status_batch, "one request tells the status of 100 channels";
    "body-size", [], streaming::body_size, "a request of nearly 4 MB, and 16 MB before compression, loads";
    "resend", [], streaming::resend, "a request that is sent twice is stored once";
    "reopen", [], streaming::reopen, "an open fences the last writer, and the token that it shows is final";
    "patient-open", [], streaming::open_waits_for_commit, "an open can be told to wait for uncommitted rows";
    "rejected-rows", [], streaming::rejected_rows, "a row that does not cast is counted, and the others load";
    "error-table", [], streaming::error_table, "the error table shows a rejected row within 20 s";
    "row-count", [], streaming::row_count, "SHOW TABLES counts the rows that a channel has inserted";
    "live-changelog", [], streaming::live_changelog, "new comments leave channels valid";
    "refresh-query", [Dynamic], end_to_end::refresh_query, "snowsink's own dynamic table ends with the right rows";
    "stable-text", [Dynamic, DynamicQuery], end_to_end::stable_text, "a dynamic table's text stays as it is";
    "lost-changes", [Dynamic], end_to_end::lost_changes, "a refresh that has lost its changes says so";
    "incremental-query", [DynamicQuery], end_to_end::incremental_query, "the dynamic_query and history tables refresh incrementally";
    "alter-continues", [Dynamic], dynamic::alter_continues, "CREATE OR ALTER goes on from the last refresh";
    "clone-backfill", [Dynamic], dynamic::clone_backfill, "a table that is backfilled from its clone misses no change";
    "alter-lag", [Dynamic], dynamic::alter_lag, "ALTER changes the lag and the warehouse";
    "alter-comment", [Dynamic], dynamic::alter_comment, "ALTER changes the comment";
    "upstream-column", [Dynamic], dynamic::upstream_column, "a refresh survives a new column in its source";
    "refresh-waits", [Dynamic], dynamic::refresh_waits, "a refresh waits until the lag calls for it";
    "idle-refresh", [Dynamic], dynamic::idle_refresh, "a refresh with no changes does no work";
    "scheduling-state", [Dynamic], dynamic::scheduling_state, "SHOW tells RUNNING from SUSPENDED";
    "variant-array", [], statements::variant_array, "ARRAY_CONTAINS takes a VARIANT that holds an array";
    "comments", [], statements::comments, "long comments come back whole";
    "initial-rows", [Merge, Task], statements::initial_rows, "a new stream has data when its table has rows";
    "stream-columns", [Merge, Task], statements::stream_columns, "a stream has an added column at once";
    "concurrent-merges", [Merge, Task], statements::concurrent_merges, "two merges of one stream apply each row once";
    "missing-warehouse", [], statements::missing_warehouse, "SHOW works while the warehouse is missing";
    "iceberg-values", [], iceberg::values, "an Iceberg changelog takes new columns, and keeps every digit";
    "iceberg-dynamic", [Dynamic], iceberg::dynamic, "a dynamic Iceberg table ends with the right rows";
    "iceberg-query", [DynamicQuery], iceberg::query, "so does one that is defined by a query";
    "iceberg-merge", [Merge, Task], iceberg::merge, "so does an Iceberg table that a stream is merged into";
};

pub fn names() -> impl Iterator<Item = &'static str> {
    PROBES.iter().map(|probe| probe.name)
}

/// What the probes need to know of the checks.
pub struct Checked {
    /// `None` if signing in failed.
    pub(super) role: Option<String>,
    /// Those in use.
    pub(super) specs: Vec<TableSpec>,
}

impl Checked {
    /// Runs the probes of these `names`, or all, in the default schema. When `interrupt` completes, no more are
    /// started; when it does so again, those under way are abandoned.
    pub async fn probe(
        &self,
        deployment: &Deployment,
        names: &[String],
        mut interrupt: impl AsyncFnMut(),
        report: &mut Report,
    ) -> Result<()> {
        let Some(role) = &self.role else {
            report.add(Level::Skip, "probe", "it needs to sign in");
            return Ok(());
        };
        let scratch = Scratch::new(deployment);
        tracing::info!("probing as {role}, in scratch objects named {}_*", scratch.spec.table.name);
        // An Iceberg table may write to the user's own storage, so none is made unasked.
        let has_iceberg = self.specs.iter().any(TableSpec::is_iceberg);
        let is_chosen = |probe: &Probe| match names {
            [] => has_iceberg || !probe.name.starts_with(iceberg::PREFIX),
            _ => names.iter().any(|name| name == probe.name),
        };
        let chosen = PROBES.iter().enumerate().filter(|(_, probe)| is_chosen(probe));
        let is_interrupted = std::cell::Cell::new(false);
        // Probes under way are left to end, as a statement in flight could create an object after the clean-up.
        let chosen = chosen.take_while(|_| !is_interrupted.get());
        let outcomes = stream::iter(chosen)
            .map(async |(number, probe)| (probe, (probe.run)(&scratch.for_probe(number)).await));
        let mut outcomes = outcomes.buffered(PROBES_AT_ONCE);
        loop {
            tokio::select! {
                next = outcomes.next() => match next {
                    Some((probe, outcome)) => probe.report(report, outcome, &self.specs),
                    None => break,
                },
                () = interrupt() => match is_interrupted.replace(true) {
                    false => tracing::info!("stopping after the probes under way; a second signal cleans up at once"),
                    true => break,
                },
            }
        }
        drop(outcomes);
        match scratch.clean_up().await {
            Ok(count) => report.ok("probe", format!("its {count} scratch object(s) are dropped")),
            Err(error) => {
                report.fail("probe", format!("scratch objects may be left: {error}"));
                report.fix(format!("drop all whose names start with {}", scratch.spec.table));
            }
        }
        if is_interrupted.get() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

impl Probe {
    fn report(&self, report: &mut Report, outcome: Outcome, specs: &[TableSpec]) {
        let is_used = specs.iter().any(|spec| {
            (self.modes.is_empty() || self.modes.contains(&spec.mode()))
                && (spec.is_iceberg() || !self.name.starts_with(iceberg::PREFIX))
        });
        let (level, text) = match outcome {
            Ok(()) => (Level::Ok, self.claim.into()),
            Err(Finding::Differs(text)) => (Level::Warn, format!("differs: {text}")),
            Err(Finding::Breaks(text)) if is_used => (Level::Fail, format!("does not hold: {text}")),
            Err(Finding::Breaks(text)) => {
                (Level::Warn, format!("does not hold, in a mode that no table uses: {text}"))
            }
            Err(Finding::Untested(text)) => {
                (if is_used { Level::Warn } else { Level::Skip }, format!("not tested: {text}"))
            }
        };
        report.add(level, &format!("probe {}", self.name), text);
    }
}
