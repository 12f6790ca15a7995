//! Checks a table's settings, and reads from them when its stream is merged.

use croner::Cron;
use croner::parser::CronParser;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::error::InvalidSpec;
use crate::spec::{CurrentMode, TableSpec};

/// The longest interval that Snowflake allows a task.
const MAX_TASK_MINUTES: u32 = 11_520;
const MAX_NAME_CHARS: usize = 255;

impl TableSpec {
    pub fn validate(&self) -> Result<(), InvalidSpec> {
        let suffix = &self.append_suffix;
        let is_suffix_char = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        let is_suffix = |rest: &str| !rest.is_empty() && rest.chars().all(is_suffix_char);
        if !suffix.is_empty() && !suffix.strip_prefix('_').is_some_and(is_suffix) {
            return Err(InvalidSpec(format!(
                "append_suffix {suffix:?} must be empty, or `_` and then upper-case letters, digits or `_`"
            )));
        }
        let others = [self.pipe(), self.stream(), self.task(), self.history_table()];
        if others.contains(&self.changelog()) {
            return Err(InvalidSpec(format!(
                "append_suffix {suffix:?} is taken by another object; choose another"
            )));
        }
        let longest = self.changelog().name.chars().count().max(self.pipe().name.chars().count());
        if self.table.name.is_empty() || longest > MAX_NAME_CHARS {
            return Err(InvalidSpec(format!(
                "table name {:?} must have 1 to {MAX_NAME_CHARS} characters with its suffix",
                self.table.name
            )));
        }
        if suffix.is_empty() && !matches!(self.current, CurrentMode::Dynamic | CurrentMode::None) {
            return Err(InvalidSpec(
                "with an empty append_suffix the changelog takes the table's name, so there can be \
                 no current-state table; set current = \"none\" or a suffix"
                    .into(),
            ));
        }
        self.validate_iceberg()?;
        if !self.change_tracking && self.mode().needs_warehouse() {
            return Err(InvalidSpec("change_tracking = false needs current = \"none\" or \"view\"".into()));
        }
        if self.rename_dropped_columns && (!self.current.has_stream() || self.shared) {
            return Err(InvalidSpec(
                "rename_dropped_columns needs current = \"merge\" or \"task\", and one topic".into(),
            ));
        }
        if self.keep_days == Some(0) || (self.keep_days.is_some() && self.history) {
            return Err(InvalidSpec(
                "keep_days must be at least 1, and needs history = false, since the history is made from every change"
                    .into(),
            ));
        }
        Schedule::of(self).map(drop)
    }
}

pub(crate) enum Schedule {
    Cron(Box<Cron>, TimeZone),
    EveryMinutes(u32),
}

impl Schedule {
    pub fn of(spec: &TableSpec) -> Result<Self, InvalidSpec> {
        let zone = match &spec.time_zone {
            Some(name) => TimeZone::get(name).map_err(|_| {
                InvalidSpec(format!("time_zone {name:?} is unknown; use a name such as \"Europe/Paris\""))
            })?,
            None => TimeZone::UTC,
        };
        let is_task = spec.current == CurrentMode::Task;
        let Some(text) = &spec.schedule else {
            if is_task && spec.target_lag_minutes > MAX_TASK_MINUTES {
                return Err(InvalidSpec(format!(
                    "a task's target_lag_minutes is at most {MAX_TASK_MINUTES}; set a schedule"
                )));
            }
            return Ok(Self::EveryMinutes(spec.target_lag_minutes));
        };
        let is_quartz = text.split_whitespace().count() > 5;
        if is_task && (text.split_whitespace().count() != 5 || text.contains('?')) {
            return Err(InvalidSpec(format!(
                "schedule {text:?}: a task takes five fields, with no seconds and no `?`"
            )));
        }
        // Quartz counts weekdays from 1 for Sunday, and writes steps as `0/15`.
        let parser = CronParser::builder().alternative_weekdays(is_quartz).sloppy_ranges(true).build();
        let cron = parser.parse(text).map_err(|error| {
            InvalidSpec(format!(
                "schedule {text:?}: {error}; write five cron fields, or six with seconds first"
            ))
        })?;
        Ok(Self::Cron(Box::new(cron), zone))
    }

    /// The first merge after `now_ms`, if there is ever one.
    pub fn next_after(&self, now_ms: i64) -> Option<i64> {
        match self {
            // Counted from the epoch, so that restarts do not put it off and tables wake the warehouse together.
            Self::EveryMinutes(minutes) => {
                let period = i64::from(*minutes.max(&1)) * 60_000;
                Some((now_ms.div_euclid(period) + 1) * period)
            }
            Self::Cron(cron, zone) => {
                let now =
                    Timestamp::from_second(now_ms.div_euclid(1000)).ok()?.to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&now, false).ok()?.timestamp().as_millisecond())
            }
        }
    }
}

/// A task's `SCHEDULE`. Without one, the stream triggers it.
pub(crate) fn task_schedule(spec: &TableSpec) -> Option<String> {
    let zone = spec.time_zone.as_deref().unwrap_or("UTC");
    match (&spec.schedule, spec.target_lag_minutes) {
        (Some(cron), _) => Some(format!("USING CRON {} {zone}", cron.split_whitespace().join(" "))),
        (None, 0) => None,
        (None, minutes) => Some(format!("{minutes} MINUTES")),
    }
}
