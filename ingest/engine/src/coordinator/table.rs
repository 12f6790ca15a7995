//! What the coordinator knows of one table, over all its partitions, and what it logs about it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use snowsink_tables::Health;
use tokio::task::JoinSet;

use super::owned_partition::OwnedPartition;
use crate::batch::{BatchStats, EncodedBatch};
use crate::channel_writer::Commit;
use crate::monitor::{TableReport, TableState};
use crate::partition::Notice;
use crate::settings::Route;
use crate::topic::TopicPartition;

/// The least time between two log lines of one kind for one table.
const LOG_SPACING: Duration = Duration::from_secs(30);
const HELD_BACK_LOG_SPACING: Duration = Duration::from_secs(600);

pub struct TableStatus {
    pub route: Arc<Route>,
    pub report: TableReport,
    /// Runs while this process owns a partition that has rows in the changelog.
    pub maintenance: JoinSet<()>,
    pub has_changelog: bool,
    /// Whether the last rows were all snapshot reads.
    in_snapshot: bool,
    pub is_polling: bool,
    /// Why all its partitions have stopped.
    pub halted: Option<String>,
    has_new_dead_letters: bool,
    checked_for_dead_letters: Option<Instant>,
    good: u64,
    bad: u64,
    warned: HashSet<String>,
    logged_retry: Option<Instant>,
    logged_dead_letter: Option<Instant>,
    logged_held_back: Option<Instant>,
}

fn is_time(last: &mut Option<Instant>, spacing: Duration, now: Instant) -> bool {
    let due = last.is_none_or(|last| now >= last + spacing);
    *last = if due { Some(now) } else { *last };
    due
}

impl TableStatus {
    pub fn new(route: Arc<Route>) -> Self {
        Self {
            route,
            report: TableReport::default(),
            maintenance: JoinSet::new(),
            has_changelog: false,
            in_snapshot: false,
            is_polling: false,
            halted: None,
            has_new_dead_letters: false,
            checked_for_dead_letters: None,
            good: 0,
            bad: 0,
            warned: HashSet::new(),
            logged_retry: None,
            logged_dead_letter: None,
            logged_held_back: None,
        }
    }

    fn name(&self) -> &str {
        &self.route.spec.table.name
    }

    /// Counts a batch that was just read. Says why the table must stop, if too many records are bad.
    pub fn sample(&mut self, at: &TopicPartition, batch: &EncodedBatch, now: Instant) -> Option<String> {
        let EncodedBatch { stats, dead_letters, .. } = batch;
        let example =
            dead_letters.first().map(|dead| format!("{at} offset {}: {}", dead.offset, dead.reason));
        for warning in &stats.warnings {
            self.warn_once(warning);
        }
        if let Some(example) = &example
            && is_time(&mut self.logged_dead_letter, LOG_SPACING, now)
        {
            tracing::warn!(table = self.name(), "dead letter at {example}");
        }
        (self.good, self.bad) = (self.good + stats.good, self.bad + stats.bad);
        let (bad, all) = (self.bad, self.good + self.bad);
        if all < self.route.bad_sample {
            return None;
        }
        (self.good, self.bad) = (0, 0);
        (bad as f64 > self.route.max_bad_share * all as f64).then(|| {
            let example = example.map(|example| format!(", as at {example}")).unwrap_or_default();
            format!(
                "{bad} of {all} records cannot become rows{example}. Fix the cause, or raise `max_bad_share`"
            )
        })
    }

    fn warn_once(&mut self, warning: &str) {
        if self.warned.insert(warning.into()) {
            tracing::warn!(table = self.name(), "{warning}");
        }
    }

    pub fn notice(&mut self, at: &TopicPartition, notice: Notice, now: Instant) {
        let totals = &mut self.report.totals;
        match notice {
            Notice::Committed(Commit { rows, value_bytes, latency }) => {
                totals.rows += rows as u64;
                totals.billed_bytes += value_bytes as u64;
                totals.commits += 1;
                totals.commit_latency += latency;
            }
            Notice::Warning(text) => tracing::warn!(table = self.name(), "{at}: {text}"),
            Notice::Retrying(cause) => {
                totals.retries += 1;
                if is_time(&mut self.logged_retry, LOG_SPACING, now) {
                    tracing::warn!(table = self.name(), "{at}: {cause}; retrying");
                } else {
                    tracing::debug!(table = self.name(), "{at}: {cause}; retrying");
                }
            }
            Notice::Rejected { rows, message } => {
                totals.rejected += rows;
                (self.good, self.bad) = (self.good.saturating_sub(rows), self.bad + rows);
                self.has_new_dead_letters = true;
                let cause = message.as_deref().unwrap_or("it gives no cause");
                tracing::error!(
                    table = self.name(),
                    "{at}: Snowflake rejected {rows} row(s), which become dead letters ({cause})"
                );
            }
        }
    }

    pub fn stopped(&mut self, at: &TopicPartition, reason: &str) {
        let text = self.failure(at, reason);
        if self.halted.is_none() || self.warned.insert(text.clone()) {
            tracing::error!(table = self.name(), "stopped: {text}");
        }
    }

    /// A reason that stops the whole table names its own place.
    fn failure(&self, at: &TopicPartition, reason: &str) -> String {
        if self.halted.as_deref() == Some(reason) { reason.into() } else { format!("{at}: {reason}") }
    }

    fn held_back(&mut self, at: &TopicPartition, now: Instant) {
        self.report.held_back = true;
        if is_time(&mut self.logged_held_back, HELD_BACK_LOG_SPACING, now) {
            tracing::warn!(
                table = self.name(),
                "{at} is held back by Snowflake's limit for a channel; raise `channels_per_partition` (now {})",
                self.route.channels_per_partition
            );
        }
    }

    pub fn committed(&mut self, stats: &BatchStats) {
        self.report.totals.add(stats);
        self.has_new_dead_letters |= stats.bad > 0;
        if stats.good > 0 {
            self.in_snapshot = stats.counts.reads >= stats.good;
        }
    }

    /// Whether to start the maintenance, or to start it again so that it finds the doubt of new dead letters at once.
    pub fn is_check_due(&mut self, now: Instant) -> bool {
        self.maintenance.is_empty()
            || std::mem::take(&mut self.has_new_dead_letters)
                && is_time(&mut self.checked_for_dead_letters, LOG_SPACING, now)
    }

    /// Keeps the totals, and clears what [`Self::add_to_report`] sums up.
    pub fn begin_report(&mut self, now: Instant) {
        let state = match (self.has_changelog, self.in_snapshot) {
            _ if self.halted.is_some() => TableState::Failed,
            (false, _) => TableState::New,
            (true, true) => TableState::Snapshot,
            (true, false) => TableState::Streaming,
        };
        let TableReport { totals, current, .. } = std::mem::take(&mut self.report);
        let (reason, last_progress) = (self.halted.clone(), Some(now));
        self.report = TableReport { state, reason, totals, current, last_progress, ..TableReport::default() };
    }

    pub fn add_to_report(&mut self, owned: &mut OwnedPartition, end: i64, is_paced: bool, now: Instant) {
        if is_paced && owned.writer.is_held_back() {
            self.held_back(&owned.at, now);
        }
        if let Some(problem) = owned.writer.problem().or(owned.schema_problem.as_deref())
            && self.report.state != TableState::Failed
        {
            self.report.reason = Some(self.failure(&owned.at, problem));
            self.report.state =
                if owned.writer.is_failed() { TableState::Failed } else { TableState::Retrying };
        }
        let (report, lag) = (&mut self.report, owned.lag(end));
        report.partitions += 1;
        report.lag += lag;
        report.oldest_uncommitted =
            report.oldest_uncommitted.into_iter().chain(owned.writer.oldest_uncommitted()).min();
        owned.stuck_since = (lag > 0).then(|| owned.stuck_since.unwrap_or(now));
        report.last_progress = report.last_progress.min(owned.stuck_since.or(Some(now)));
    }

    /// A topic that makes no rows, such as that of heartbeats, is no table.
    pub fn is_shown(&self) -> bool {
        let TableReport { state, oldest_uncommitted, totals, .. } = &self.report;
        *state != TableState::New || oldest_uncommitted.is_some() || totals.dead_letters > 0
    }

    pub fn checked(&mut self, health: Health) {
        let before = self.report.current.as_ref().and_then(|health| health.problem.as_ref());
        match &health.problem {
            Some(problem) if before != Some(problem) => {
                tracing::error!(table = self.name(), "{problem}. The changelog is still being loaded");
            }
            None if before.is_some() => {
                tracing::info!(table = self.name(), "the current-state table is in order again")
            }
            _ => {}
        }
        let known = self.report.current.as_ref().map_or(&[][..], |health| &health.doubts);
        for cause in health.doubts.iter().filter(|cause| !known.contains(cause)) {
            tracing::warn!("{} is in doubt: {cause}", self.route.spec.table);
        }
        self.report.current = Some(health);
    }
}
