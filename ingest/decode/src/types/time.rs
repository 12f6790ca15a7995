//! Dates and times between the years 1 and 9999, which is what Snowflake takes.

use std::fmt;
use std::ops::RangeInclusive;

use crate::digits::{self, POWERS};
use crate::simd::ZEROS;

pub(crate) const NANOS: i64 = 1_000_000_000;
const DAY: i64 = 86_400;
const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Second,
    Milli,
    Micro,
    Nano,
}

impl Unit {
    /// Whole seconds and nanoseconds. Each arm divides by a constant, which needs no division.
    #[inline]
    fn split(self, count: i64) -> (i64, u32) {
        let by = |per_second: i64| {
            (count.div_euclid(per_second), (count.rem_euclid(per_second) * (NANOS / per_second)) as u32)
        };
        match self {
            Self::Second => (count, 0),
            Self::Milli => by(1_000),
            Self::Micro => by(1_000_000),
            Self::Nano => by(NANOS),
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["s", "ms", "us", "ns"][*self as usize])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instant {
    /// Since 1970, in UTC.
    pub seconds: i64,
    pub nanos: u32,
    /// Minutes east of UTC. `None` for a timestamp without zone.
    pub offset: Option<i16>,
}

impl Instant {
    #[inline]
    pub fn new(seconds: i64, nanos: u32, offset: Option<i16>) -> Option<Self> {
        (DAYS.start() * DAY..(DAYS.end() + 1) * DAY).contains(&seconds).then_some(Self {
            seconds,
            nanos,
            offset,
        })
    }

    #[inline]
    pub fn from_count(count: i64, unit: Unit, zoned: bool) -> Option<Self> {
        let (seconds, nanos) = unit.split(count);
        Self::new(seconds, nanos, zoned.then_some(0))
    }

    /// Text with no offset is in UTC, and so is the result unless `zoned`.
    pub fn parse(text: &str, zoned: bool) -> Option<Self> {
        let (days, rest) = date_prefix(text.as_bytes())?;
        let (seconds, nanos, offset) = match rest {
            [] => (0, 0, 0),
            [b'T' | b't' | b' ', rest @ ..] => clock(rest)?,
            _ => return None,
        };
        let minutes = if offset % 60 == 0 { offset / 60 } else { 0 };
        Self::new(days * DAY + seconds - offset, nanos, zoned.then_some(minutes as i16))
    }

    /// Reads `2025-03-04T02:58:19.329525Z`, which is how Debezium writes most instants. On `None`, try [`Self::parse`].
    #[inline(always)]
    pub fn parse_usual(text: &str) -> Option<Self> {
        let text: &[u8; 27] = text.as_bytes().try_into().ok()?;
        let word = |at: usize| text[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        // Each mark turns into a zero, and any other byte in its place into something else.
        let unmarked = |word: u64, pattern: &[u8; 8]| {
            let marks = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0 } else { 0xff }));
            let digits = word ^ u64::from_le_bytes(*pattern);
            (digits::non_digits(digits ^ ZEROS) | digits & marks == 0).then_some(digits)
        };
        let pairs = |digits: u64| (digits * 10 + (digits >> 8)).to_le_bytes().map(i64::from);
        let [century, _, year, _, _, month, ..] = pairs(unmarked(word(0), b"0000-00-")?);
        let [day, ..] = pairs(unmarked(word(8), b"00T00:00")?);
        let [hour, _, _, minute, _, _, second, _] = pairs(unmarked(word(11), b"00:00:00")?);
        let micros = digits::eight_digits(unmarked(word(19), b".000000Z")? ^ ZEROS)? / 10;
        let year = century * 100 + year;
        // The 29th of February is left to the calendar.
        let last_day = *[0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31].get(month as usize)?;
        if hour >= 24 || minute >= 60 || second >= 60 || year == 0 || day == 0 || day > last_day {
            return None;
        }
        let seconds =
            days_of(year as i32, month as u32, day as u32) * DAY + hour * 3600 + minute * 60 + second;
        Some(Self { seconds, nanos: micros as u32 * 1000, offset: Some(0) })
    }

    /// Whether 64 bits count its nanoseconds since 1970.
    pub fn fits_nanos(&self) -> bool {
        i64::try_from(i128::from(self.seconds) * i128::from(NANOS) + i128::from(self.nanos)).is_ok()
    }

    /// The day and the nanosecond of that day, on the local clock.
    pub fn local(&self) -> (i32, i64) {
        let seconds = self.seconds + i64::from(self.offset.unwrap_or(0)) * 60;
        (seconds.div_euclid(DAY) as i32, seconds.rem_euclid(DAY) * NANOS + i64::from(self.nanos))
    }

    pub fn write(&self, out: &mut String) {
        let (days, time) = self.local();
        write_date(days, out);
        out.push('T');
        write_time(time, out);
        match self.offset {
            None => {}
            Some(0) => out.push('Z'),
            Some(minutes) => {
                out.push(if minutes < 0 { '-' } else { '+' });
                write_padded(i64::from(minutes.abs() / 60), 2, out);
                out.push(':');
                write_padded(i64::from(minutes.abs() % 60), 2, out);
            }
        }
    }
}

#[inline]
pub(crate) fn date_from_days(days: i64) -> Option<i32> {
    DAYS.contains(&days).then_some(days as i32)
}

/// Debezium's `isostring` mode ends a date with `Z`.
pub fn parse_date(text: &str) -> Option<i32> {
    match date_prefix(text.as_bytes())? {
        (days, [] | [b'Z']) => Some(days as i32),
        _ => None,
    }
}

/// Nanoseconds since midnight.
#[inline]
pub(crate) fn time_from_count(count: i64, unit: Unit) -> Option<i64> {
    let (seconds, nanos) = unit.split(count);
    (0..DAY).contains(&seconds).then(|| seconds * NANOS + i64::from(nanos))
}

/// Nanoseconds since midnight in UTC.
pub fn parse_time(text: &str) -> Option<i64> {
    let (seconds, nanos, offset) = clock(text.as_bytes())?;
    Some((seconds - offset).rem_euclid(DAY) * NANOS + i64::from(nanos))
}

#[inline]
fn two_digits(tens: u8, ones: u8, below: i64) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    let value = i64::from(tens) * 10 + i64::from(ones);
    (ones < 10 && value < below).then_some(value)
}

#[inline]
fn date_prefix(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text else { return None };
    let year = two_digits(y1, y2, 100)? * 100 + two_digits(y3, y4, 100)?;
    let date =
        jiff::civil::Date::new(year as i16, two_digits(m1, m2, 13)? as i8, two_digits(d1, d2, 32)? as i8);
    let days = days_since_epoch(date.ok()?);
    DAYS.contains(&days).then_some((days, rest))
}

#[inline]
pub(crate) fn days_since_epoch(date: jiff::civil::Date) -> i64 {
    days_of(date.year().into(), date.month() as u32, date.day() as u32)
}

/// Counts in years that start in March, so that the leap day comes last.
#[inline(always)]
fn days_of(year: i32, month: u32, day: u32) -> i64 {
    // 25 cycles of 400 years keep the year positive, which makes the divisions cheap.
    let year = (year + 10_000) as u32 - u32::from(month <= 2);
    let month = if month <= 2 { month + 9 } else { month - 3 };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    i64::from(days) - 719_469 - 25 * 146_097
}

/// `HH:MM[:SS[.fraction]][offset]` as seconds, nanoseconds and seconds east of UTC.
#[inline]
fn clock(text: &[u8]) -> Option<(i64, u32, i64)> {
    let &[h1, h2, b':', m1, m2, ref tail @ ..] = text else { return None };
    let mut seconds = two_digits(h1, h2, 24)? * 3600 + two_digits(m1, m2, 60)? * 60;
    let (mut nanos, mut rest) = (0, tail);
    if let &[b':', s1, s2, ref tail @ ..] = rest {
        seconds += two_digits(s1, s2, 60)?;
        rest = tail;
        if let [b'.', tail @ ..] = rest {
            let digits = tail.iter().take_while(|byte| byte.is_ascii_digit()).count();
            if !(1..=9).contains(&digits) {
                return None;
            }
            let fraction = tail[..digits].iter().fold(0, |total, digit| total * 10 + u32::from(digit - b'0'));
            nanos = fraction * POWERS[9 - digits] as u32;
            rest = &tail[digits..];
        }
    }
    let (sign, offset) = match rest {
        [] | [b'Z' | b'z'] => return Some((seconds, nanos, 0)),
        [b'+', offset @ ..] => (1, offset),
        [b'-', offset @ ..] => (-1, offset),
        _ => return None,
    };
    let [h1, h2, m1, m2, s1, s2] = match *offset {
        [h1, h2] => [h1, h2, b'0', b'0', b'0', b'0'],
        [h1, h2, b':', m1, m2] | [h1, h2, m1, m2] => [h1, h2, m1, m2, b'0', b'0'],
        [h1, h2, b':', m1, m2, b':', s1, s2] => [h1, h2, m1, m2, s1, s2],
        _ => return None,
    };
    let offset = two_digits(h1, h2, 19)? * 3600 + two_digits(m1, m2, 60)? * 60 + two_digits(s1, s2, 60)?;
    Some((seconds, nanos, sign * offset))
}

fn write_padded(value: i64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.push_str(&"000000000"[..width.saturating_sub(digits.len())]);
    out.push_str(digits);
}

pub(crate) fn civil_date(days: i32) -> jiff::civil::Date {
    jiff::civil::date(1970, 1, 1).saturating_add(jiff::SignedDuration::from_secs(i64::from(days) * DAY))
}

pub(crate) fn write_date(days: i32, out: &mut String) {
    let date = civil_date(days);
    write_padded(date.year().into(), 4, out);
    out.push('-');
    write_padded(date.month().into(), 2, out);
    out.push('-');
    write_padded(date.day().into(), 2, out);
}

/// With six digits of fraction, or nine where six would lose some.
pub(crate) fn write_time(time: i64, out: &mut String) {
    let (seconds, nanos) = (time / NANOS, time % NANOS);
    for (part, separator) in [(seconds / 3600, ':'), (seconds / 60 % 60, ':'), (seconds % 60, '.')] {
        write_padded(part, 2, out);
        out.push(separator);
    }
    match nanos % 1000 {
        0 => write_padded(nanos / 1000, 6, out),
        _ => write_padded(nanos, 9, out),
    }
}
