//! Converting a decoded value to another type.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{Offset, TimeZone};

use crate::error::OptionsError;
use crate::types::time::{self, NANOS};
use crate::types::{Converter, Datum, Instant, Kind, Placeholder};
use crate::value::Value;

#[derive(Clone)]
pub(crate) struct Cast {
    pub to: Kind,
    format: Option<String>,
}

impl Cast {
    pub fn new(to: &str, format: Option<&str>) -> Result<Self, OptionsError> {
        let to = match Kind::parse(to)? {
            Kind::Decimal { scale, precision, .. } => Kind::Decimal { scale, precision, digits: true },
            kind => kind,
        };
        if let Some(format) = format {
            if !matches!(
                to,
                Kind::Text | Kind::Date | Kind::Time(_) | Kind::Timestamp(_) | Kind::ZonedTimestamp(_)
            ) {
                return Err("`format` applies only to a cast to or from a date or a time".into());
            }
            strtime::format(format, &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC))
                .map_err(|error| OptionsError(format!("`{format}` is no strftime pattern: {error}")))?;
        }
        Ok(Self { to, format: format.map(str::to_owned) })
    }

    /// A value that does not convert comes back as [`Datum::Unfit`].
    pub fn apply<'a>(
        &self,
        datum: Datum<'a>,
        text: &'a mut String,
        converter: &'a mut Converter,
    ) -> Datum<'a> {
        text.clear();
        let converted = match (datum, &self.to, self.format.as_deref()) {
            (Datum::Null | Datum::Unchanged | Datum::Unfit(_), ..) | (Datum::Bytes(_), Kind::Bytes, _) => {
                Some(datum)
            }
            (Datum::Date(_) | Datum::Time(_) | Datum::Timestamp(_), Kind::Text, Some(format)) => {
                match broken_down(datum).and_then(|parts| parts.format(format, &mut *text).ok()) {
                    Some(()) => return Datum::Text(text),
                    None => None,
                }
            }
            (Datum::Timestamp(instant), Kind::Date, _) => Some(Datum::Date(instant.local().0)),
            (Datum::Timestamp(instant), Kind::Time(_), _) => Some(Datum::Time(instant.local().1)),
            (Datum::Text(plain), Kind::Bytes, _) => Some(Datum::Bytes(plain.as_bytes())),
            (Datum::Bool(truth), Kind::Integer, _) => Some(Datum::Int(truth.into())),
            (Datum::Text(_) | Datum::Int(_), to, Some(format)) if *to != Kind::Text => {
                datum.write_text(text);
                strtime::parse(format, &*text).ok().and_then(|parts| assemble(&parts, to))
            }
            (Datum::Int(int), to, _) => return converter.decode(to, Value::Int(int), Placeholder::none()),
            (_, Kind::Any, _) => {
                datum.write_json(text);
                return Datum::Json { text, source: text, exact: true };
            }
            (_, to, _) => {
                datum.write_text(text);
                return converter.decode(to, Value::Text(text), Placeholder::none());
            }
        };
        converted.unwrap_or_else(|| {
            text.clear();
            datum.write_json(text);
            Datum::Unfit(text)
        })
    }
}

fn civil_time(nanos: i64) -> jiff::civil::Time {
    jiff::civil::Time::midnight().wrapping_add(jiff::SignedDuration::from_nanos(nanos))
}

fn broken_down(datum: Datum<'_>) -> Option<BrokenDownTime> {
    Some(match datum {
        Datum::Date(days) => time::civil_date(days).into(),
        Datum::Time(nanos) => civil_time(nanos).into(),
        Datum::Timestamp(instant) => {
            let (days, nanos) = instant.local();
            let mut parts = BrokenDownTime::from(time::civil_date(days).to_datetime(civil_time(nanos)));
            parts.set_offset(Offset::from_seconds(i32::from(instant.offset.unwrap_or(0)) * 60).ok());
            parts
        }
        _ => return None,
    })
}

fn assemble(parts: &BrokenDownTime, to: &Kind) -> Option<Datum<'static>> {
    let days = || time::date_from_days(time::days_since_epoch(parts.to_date().ok()?));
    let nanos =
        || Some(parts.to_time().ok()?.duration_since(jiff::civil::Time::midnight()).as_nanos() as i64);
    match to {
        Kind::Date => days().map(Datum::Date),
        Kind::Time(_) => nanos().map(Datum::Time),
        _ => {
            let (nanos, offset) = (nanos()?, parts.offset().map_or(0, |offset| offset.seconds()));
            let seconds = i64::from(days()?) * 86_400 + nanos / NANOS - i64::from(offset);
            let zone = matches!(to, Kind::ZonedTimestamp(_)).then_some((offset / 60) as i16);
            Instant::new(seconds, (nanos % NANOS) as u32, zone).map(Datum::Timestamp)
        }
    }
}
