//! The changelog's options that the role or the account's edition may not allow. Rows load without them.

use super::planner::Step;
use crate::observe::Changelog;
use crate::spec::TableSpec;

const MINUTES_A_DAY: u32 = 1440;
/// A refresh that starts to fail on a Thursday evening can be mended on Monday.
const LONG_WEEKEND_DAYS: u32 = 4;
const MAX_RETENTION_DAYS: u32 = 90;

/// Only some accounts show the option. Our own changelogs were made with it.
pub(crate) fn error_logging(spec: &TableSpec, changelog: &Changelog) -> Option<Step> {
    let is_on = changelog.error_logging.unwrap_or(changelog.source().is_some());
    (!is_on).then(|| {
        Step::alter(
            "keep the rejected rows of",
            spec.table_keyword(),
            &spec.changelog(),
            "SET ERROR_LOGGING = TRUE",
        )
    })
}

/// Never lowers it. Streams need none, since Snowflake extends the retention for them.
pub(crate) fn retention(spec: &TableSpec, changelog: &Changelog) -> Option<Step> {
    let is_short = changelog.retention_days.is_some_and(|days| days < wanted_days(spec));
    (is_short && spec.mode().is_dynamic()).then(|| {
        Step::alter("raise the retention of", spec.table_keyword(), &spec.changelog(), &set_retention(spec))
    })
}

/// The problem and its fix, if changes can leave a retention of `days` before they are refreshed. `owner` is the
/// table or schema, as it follows ALTER.
pub(crate) fn lag_beyond_retention(spec: &TableSpec, days: u32, owner: &str) -> Option<String> {
    let lag = spec.target_lag_minutes;
    (spec.mode().is_dynamic() && lag >= days.saturating_mul(MINUTES_A_DAY)).then(|| {
        format!(
            "the lag of {} is {lag} minutes, and {owner} keeps changes for only {days} day(s). Lower \
             `target_lag_minutes`, use current = \"task\", or on Enterprise Edition run ALTER {owner} {}",
            spec.table,
            set_retention(spec)
        )
    })
}

fn wanted_days(spec: &TableSpec) -> u32 {
    (spec.target_lag_minutes.div_ceil(MINUTES_A_DAY) + LONG_WEEKEND_DAYS).min(MAX_RETENTION_DAYS)
}

fn set_retention(spec: &TableSpec) -> String {
    format!("SET DATA_RETENTION_TIME_IN_DAYS = {}", wanted_days(spec))
}
