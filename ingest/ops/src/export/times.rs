//! Dates and times as people and their programs write them.

use jiff::civil::Date;
use jiff::fmt::strtime;
use snowsink_decode::rows::text::parse_time;
use snowsink_decode::rows::{Instant, Kind, Value};

use super::cell::Cell;
use super::error::{Problem, is_no};
use super::options::DateOrder;

pub(super) fn read(
    date_order: Option<DateOrder>,
    time_zone: Option<&jiff::tz::TimeZone>,
    kind: &Kind,
    text: &str,
) -> Result<Cell<'static>, Problem> {
    let unreadable = || match is_out_of_range(kind, text) {
        true => Ok(Cell::unfit(kind, text)),
        false if date_order.is_none() && needs_order(text) => {
            Err("could have the day or the month first; give --date-order".into())
        }
        false => Err(is_no(kind)),
    };
    if let Kind::Time(_) = kind {
        let nanos = clock(text).and_then(|(iso, _)| parse_time(&iso));
        return nanos.map_or_else(unreadable, |nanos| Ok(Cell::Value(Value::Int(nanos))));
    }
    let Some((mut iso, has_offset)) = iso_timestamp(text, date_order) else { return unreadable() };
    let Some(instant) = Instant::parse(&iso, true) else { return unreadable() };
    let is_utc = instant.offset == Some(0);
    match kind {
        Kind::Date => match instant.local() {
            (days, 0) => return Ok(Cell::Value(Value::Int(days.into()))),
            _ => return Err("has a time of day, and the column holds dates".into()),
        },
        Kind::Timestamp(_) if !is_utc => return Err("has an offset, and the column holds local times".into()),
        Kind::ZonedTimestamp(_) if !has_offset => {
            let zone = time_zone.ok_or("has no offset; say where it is meant with --time-zone")?;
            let local = iso.parse().map_err(|_| is_no(kind))?;
            let offset = match zone.to_ambiguous_timestamp(local).offset() {
                jiff::tz::AmbiguousOffset::Unambiguous { offset } => offset,
                _ => return Err("falls in a change of the clocks in that time zone; export it in UTC".into()),
            };
            let utc = Instant::new(instant.seconds - i64::from(offset.seconds()), instant.nanos, Some(0));
            iso.clear();
            utc.ok_or_else(|| is_no(kind))?.write(&mut iso);
        }
        _ => {}
    }
    Ok(Cell::Text(iso))
}

fn needs_order(text: &str) -> bool {
    let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
    date(text, None).is_none() && orders.iter().any(|order| date(text, Some(*order)).is_some())
}

/// ISO 8601 text, and whether it has an offset.
pub(super) fn iso_timestamp(text: &str, order: Option<DateOrder>) -> Option<(String, bool)> {
    let (date, rest) = date(text, order)?;
    let (clock, has_offset) = match rest.trim_start_matches(['T', 't', ' ', ',']) {
        "" => ("00:00".into(), false),
        rest => clock(rest)?,
    };
    Some((format!("{date}T{clock}"), has_offset))
}

/// The date that the text begins with, and what follows. A year has four digits: two would be a guess.
pub(super) fn date(text: &str, order: Option<DateOrder>) -> Option<(Date, &str)> {
    let mut rest = text;
    let mut part = |is_first: bool| {
        let start = if is_first { rest } else { rest.trim_start_matches(['-', '/', '.', ' ', ',']) };
        let is_number = start.starts_with(|c: char| c.is_ascii_digit());
        let is_part = |c: char| if is_number { c.is_ascii_digit() } else { c.is_ascii_alphabetic() };
        let part;
        (part, rest) = start.split_at(start.find(|c| !is_part(c)).unwrap_or(start.len()));
        part
    };
    let [first, second, third] = [part(true), part(false), part(false)];
    let named = |name: &str| {
        // Any beginning of a month's name will do, if it has the three letters of the abbreviation.
        let parsed = strtime::parse("%b", name.get(..3)?).ok()?;
        let in_full = parsed.to_string("%B").ok()?;
        parsed
            .month()
            .filter(|_| in_full.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)))
    };
    let (year, month, day) = match order {
        _ if first.len() == 4 && named(first).is_none() => (first, second, third),
        _ if named(first).is_some() => (third, first, second),
        _ if named(second).is_some() => (third, second, first),
        Some(DateOrder::DayFirst) => (third, second, first),
        Some(DateOrder::MonthFirst) => (third, first, second),
        None => return None,
    };
    let year = year.parse().ok().filter(|_| year.len() == 4)?;
    Some((Date::new(year, named(month).or(month.parse().ok())?, day.parse().ok()?).ok()?, rest))
}

/// A time of day as ISO 8601, and whether it has an offset.
fn clock(text: &str) -> Option<(String, bool)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let (hour, rest) = text[..end].split_once(':')?;
    let suffix = text[end..].trim_start().to_ascii_uppercase();
    let (hour, zone) = match (hour.parse::<u8>().ok()?, suffix.split_at_checked(2)) {
        (hour @ 1..=12, Some(("AM", zone))) => (hour % 12, zone.trim_start()),
        (hour @ 1..=12, Some(("PM", zone))) => (hour % 12 + 12, zone.trim_start()),
        (hour, _) => (hour, suffix.as_str()),
    };
    let zone = if matches!(zone, "UTC" | "GMT") { "Z" } else { zone };
    Some((format!("{hour:02}:{}{zone}", rest.replace(',', ".")), !zone.is_empty()))
}

/// PostgreSQL's infinities and far years, and MySQL's zero dates and times beyond a day.
fn is_out_of_range(kind: &Kind, text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (lead, rest) = unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let is_signed = unsigned.len() < text.len();
    if let Kind::Time(_) = kind {
        return rest.matches(':').count() >= 2
            && lead.parse().is_ok_and(|hours: u16| is_signed || hours >= 24);
    }
    let is_iso = lead.len() >= 4 && matches!(rest.as_bytes(), [b'-', _, _, b'-', _, _, ..]);
    unsigned == "infinity"
        || is_iso
            && (is_signed
                || lead.len() > 4
                || lead == "0000"
                || text.ends_with(" BC")
                || rest.starts_with("-00")
                || rest.as_bytes()[3..].starts_with(b"-00"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_become_iso() {
        for (text, order, iso) in [
            ("2024-01-02 03:04:05.5+01", None, Some("2024-01-02T03:04:05.5+01")),
            ("2024-01-02 03:04:05 UTC", None, Some("2024-01-02T03:04:05Z")),
            ("2024/1/2", None, Some("2024-01-02T00:00")),
            ("2 Jan 2024", None, Some("2024-01-02T00:00")),
            ("June 2, 2024 12:30 AM", None, Some("2024-06-02T00:30")),
            ("02.01.2024 3:04", Some(DateOrder::DayFirst), Some("2024-01-02T03:04")),
            ("1/2/2024 3:04:05 PM", Some(DateOrder::MonthFirst), Some("2024-01-02T15:04:05")),
            ("1/2/2024", None, None),
            ("1/2/24", Some(DateOrder::DayFirst), None),
            ("2024-02-30", None, None),
            ("45293", None, None),
        ] {
            assert_eq!(iso_timestamp(text, order).map(|(iso, _)| iso).as_deref(), iso, "{text}");
        }
    }
}
