//! Dates and times. The session's time zone is UTC.

use jiff::SignedDuration;
use jiff::civil::{Date, date};

use crate::sql_error::{Result, SqlError};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;
const MINUTE: i128 = 60 * SECOND;
const EPOCH: Date = date(1970, 1, 1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Timestamp {
    /// Since the epoch: the instant if there is an offset, else the wall clock.
    pub nanos: i128,
    pub offset_minutes: Option<i16>,
}

impl Timestamp {
    pub fn from_millis(millis: i64) -> Self {
        Timestamp { nanos: i128::from(millis) * 1_000_000, offset_minutes: Some(0) }
    }

    pub fn from_wall_clock(nanos: i128, offset_minutes: Option<i16>) -> Self {
        Timestamp { nanos: nanos - i128::from(offset_minutes.unwrap_or(0)) * MINUTE, offset_minutes }
    }

    pub fn wall_clock(self) -> i128 {
        self.nanos + i128::from(self.offset_minutes.unwrap_or(0)) * MINUTE
    }

    /// `YYYY-MM-DD[(T| )HH:MM[:SS[.f]][ ][Z|±HH[[:]MM]]]`, or an epoch count whose unit is guessed from its size.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(count) = text.parse::<i64>() {
            let fitting = |unit: &i128| i128::from(count).abs() * unit < 31_536_000_000 * SECOND;
            let unit = [SECOND, 1_000_000, 1000].into_iter().find(fitting).unwrap_or(1);
            return Some(Timestamp { nanos: i128::from(count) * unit, offset_minutes: None });
        }
        let mut scan = Scanner(text.as_bytes());
        let (year, month, day) = (scan.number(4)?, scan.after(b'-', 2)?, scan.after(b'-', 2)?);
        let mut nanos = i128::from(days(Date::new(year as i16, month as i8, day as i8).ok()?)) * DAY;
        let mut offset = None;
        if scan.eat(b'T') || scan.eat(b' ') {
            nanos += scan.time()?;
            scan.eat(b' ');
            if !scan.0.is_empty() {
                offset = Some(scan.offset()?);
            }
        }
        scan.0.is_empty().then(|| Self::from_wall_clock(nanos, offset))
    }

    /// Snowflake's default output format, which shows milliseconds only.
    pub fn to_text(self) -> Result<String> {
        let (day, time) = (self.wall_clock().div_euclid(DAY), self.wall_clock().rem_euclid(DAY));
        let zone = match self.offset_minutes {
            None => String::new(),
            Some(0) => " Z".to_owned(),
            Some(m) => format!(" {}{:02}{:02}", if m < 0 { '-' } else { '+' }, m.abs() / 60, m.abs() % 60),
        };
        Ok(format!("{} {}.{:03}{zone}", civil(day)?, time_text(time), time % SECOND / 1_000_000))
    }
}

pub(crate) fn parse_time(text: &str) -> Option<i64> {
    let mut scan = Scanner(text.as_bytes());
    scan.time().filter(|_| scan.0.is_empty()).map(|nanos| nanos as i64)
}

pub(crate) fn time_text(nanos: i128) -> String {
    let seconds = nanos / SECOND;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub(crate) fn days(date: Date) -> i64 {
    date.duration_since(EPOCH).as_hours() / 24
}

pub(crate) fn civil(days: i128) -> Result<Date> {
    let hours = i32::try_from(days * 24).ok().map(|hours| SignedDuration::from_hours(hours.into()));
    hours.and_then(|hours| EPOCH.checked_add(hours).ok()).ok_or_else(|| SqlError::data("Date out of range"))
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        let found = !self.0.is_empty() && self.0[0] == byte;
        if found {
            self.0 = &self.0[1..];
        }
        found
    }

    fn number(&mut self, width: usize) -> Option<i128> {
        let (digits, rest) = self.0.split_at_checked(width)?;
        self.0 = rest;
        digits.iter().try_fold(0, |sum, d| d.is_ascii_digit().then(|| sum * 10 + i128::from(d - b'0')))
    }

    fn after(&mut self, separator: u8, width: usize) -> Option<i128> {
        if self.eat(separator) { self.number(width) } else { None }
    }

    fn time(&mut self) -> Option<i128> {
        let (hour, minute) = (self.number(2)?, self.after(b':', 2)?);
        let second = if self.eat(b':') { self.number(2)? } else { 0 };
        let mut nanos = (hour * 60 + minute) * MINUTE + second * SECOND;
        if self.eat(b'.') {
            let width = self.0.iter().take_while(|d| d.is_ascii_digit()).count();
            let missing = 9usize.checked_sub(width).filter(|_| width > 0)?;
            nanos += self.number(width)? * 10i128.pow(missing as u32);
        }
        (hour < 24 && minute < 60 && second < 60).then_some(nanos)
    }

    fn offset(&mut self) -> Option<i16> {
        if self.eat(b'Z') {
            return Some(0);
        }
        let sign = if self.eat(b'-') { -1 } else { self.eat(b'+').then_some(1)? };
        let hours = self.number(2)?;
        let minutes = if self.eat(b':') || !self.0.is_empty() { self.number(2)? } else { 0 };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 60 + minutes) as i16)
    }
}
