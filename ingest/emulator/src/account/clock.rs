//! The account's time, which a test can move forward, the stamps that order all that happens in it,
//! and schedules.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use crate::sql_error::{Result, SqlError};

/// A stamp is a millisecond followed by a counter of this many bits. A row's id is the stamp of its
/// insertion, so the changes since any moment are a range of ids.
const COUNTER_BITS: u32 = 20;

pub(crate) const DAY_MS: i64 = 86_400_000;
/// How often a task without a schedule checks its condition.
const TRIGGER_INTERVAL_MS: i64 = 30_000;

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Clock {
    last: Cell<i64>,
    ahead_ms: i64,
}

impl Clock {
    pub fn now_ms(&self) -> i64 {
        (real_ms() + self.ahead_ms).max(millis_of(self.last.get()))
    }

    /// At most by a century in all, beyond which stamps would overflow.
    pub fn advance(&mut self, seconds: u32) {
        self.ahead_ms = (self.ahead_ms + i64::from(seconds) * 1000).min(36_500 * DAY_MS);
    }

    pub fn stamp(&self) -> i64 {
        self.last.set((self.last.get() + 1).max(self.now_ms() << COUNTER_BITS));
        self.last.get()
    }

    /// Ends the current millisecond: whatever happens next has a later one.
    pub fn seal(&self) -> i64 {
        let now = self.now_ms();
        self.last.set(last_stamp_of(now));
        now
    }
}

pub(crate) fn real_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub(crate) fn millis_of(stamp: i64) -> i64 {
    stamp >> COUNTER_BITS
}

pub(crate) fn last_stamp_of(millis: i64) -> i64 {
    (millis + 1).saturating_mul(1 << COUNTER_BITS).saturating_sub(1)
}

/// Reads a span such as `5 minutes`.
pub(crate) fn parse_span_ms(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit_ms = match unit.trim() {
        "s" | "second" | "seconds" => 1000,
        "m" | "minute" | "minutes" => 60_000,
        "h" | "hour" | "hours" => 3_600_000,
        "day" | "days" => DAY_MS,
        _ => return None,
    };
    Some(i64::from(count.parse::<u32>().ok()?) * unit_ms)
}

/// The first run after `now_ms` of `<n> MINUTES` or `USING CRON <five fields> <time zone>`.
pub(crate) fn next_run_ms(schedule: Option<&str>, now_ms: i64) -> Result<i64> {
    let Some(schedule) = schedule else { return Ok(now_ms + TRIGGER_INTERVAL_MS) };
    let next = match schedule.split_whitespace().collect::<Vec<_>>()[..] {
        [using, cron, ref fields @ .., zone]
            if format!("{using} {cron}").eq_ignore_ascii_case("USING CRON") =>
        {
            next_cron_ms(fields, zone, now_ms)
        }
        _ => parse_span_ms(schedule).filter(|&span| span >= 10_000).map(|span| now_ms + span),
    };
    next.ok_or_else(|| SqlError::invalid(format_args!("Invalid schedule was specified: '{schedule}'.")))
}

fn next_cron_ms(fields: &[&str], zone: &str, now_ms: i64) -> Option<i64> {
    let pattern = Some(fields.join(" ")).filter(|pattern| fields.len() == 5 && !pattern.contains('?'))?;
    let now = jiff::Timestamp::from_second(now_ms / 1000).ok()?.in_tz(zone).ok()?;
    let next = pattern.parse::<croner::Cron>().ok()?.find_next_occurrence(&now, false).ok()?;
    Some(next.timestamp().as_millisecond())
}
