//! Date and time functions.

use sqlparser::ast::{Expr, Interval};

use super::functions::Call;
use super::{Translator, Typed};
use crate::sql_error::{Result, SqlError};
use crate::value::time::{DAY, SECOND, civil, days};
use crate::value::{Timestamp, Ty, Value};

/// A length of time.
#[derive(Clone, Copy, Debug)]
enum Unit {
    Months(i128),
    Nanos(i128),
}

impl Unit {
    fn parse(name: &str) -> Result<Unit> {
        Ok(match name.to_uppercase().as_str() {
            "YEAR" | "YEARS" | "Y" => Unit::Months(12),
            "QUARTER" | "QUARTERS" => Unit::Months(3),
            "MONTH" | "MONTHS" | "MM" => Unit::Months(1),
            "WEEK" | "WEEKS" => Unit::Nanos(7 * DAY),
            "DAY" | "DAYS" | "D" | "DD" => Unit::Nanos(DAY),
            "HOUR" | "HOURS" | "H" => Unit::Nanos(3600 * SECOND),
            "MINUTE" | "MINUTES" | "MIN" | "M" => Unit::Nanos(60 * SECOND),
            "SECOND" | "SECONDS" | "SEC" | "S" => Unit::Nanos(SECOND),
            "MILLISECOND" | "MILLISECONDS" | "MS" => Unit::Nanos(1_000_000),
            "MICROSECOND" | "MICROSECONDS" | "US" => Unit::Nanos(1000),
            "NANOSECOND" | "NANOSECONDS" | "NS" => Unit::Nanos(1),
            _ => return Err(SqlError::unsupported(format_args!("the date part {name}"))),
        })
    }

    /// How many of these have begun since a fixed point. Weeks begin on Monday.
    fn index(self, wall_clock: i128) -> Result<i128> {
        Ok(match self {
            Unit::Nanos(length) => (wall_clock + 3 * DAY).div_euclid(length),
            Unit::Months(length) => {
                let date = civil(wall_clock.div_euclid(DAY))?;
                (i128::from(date.year()) * 12 + i128::from(date.month()) - 1).div_euclid(length)
            }
        })
    }

    fn start(self, index: i128) -> Result<i128> {
        Ok(match self {
            Unit::Nanos(length) => index * length - 3 * DAY,
            Unit::Months(length) => {
                let year = i16::try_from((index * length).div_euclid(12)).map_err(SqlError::data)?;
                let month = (index * length).rem_euclid(12) as i8 + 1;
                i128::from(days(jiff::civil::Date::new(year, month, 1).map_err(SqlError::data)?)) * DAY
            }
        })
    }

    fn add(self, count: i128, wall_clock: i128) -> Result<i128> {
        let moved = match self {
            Unit::Nanos(length) => wall_clock + count * length,
            Unit::Months(length) => {
                let month = Unit::Months(1);
                let from = month.index(wall_clock)?;
                let (start, day) =
                    (month.start(from + count * length)?, (wall_clock - month.start(from)?) / DAY);
                let last_day = i128::from(civil(start / DAY)?.days_in_month()) - 1;
                start + day.min(last_day) * DAY + wall_clock.rem_euclid(DAY)
            }
        };
        civil(moved.div_euclid(DAY)).map(|_| moved)
    }
}

impl Translator<'_> {
    pub(super) fn date_function(&mut self, call: &Call<'_>) -> Result<Option<Typed>> {
        let now = |ty| self.cast(Typed::literal(Value::instant(self.now_ms)), ty);
        let unit = |part: &Expr| part.to_string().replace('\'', "");
        Ok(Some(match (call.name.as_str(), &call.arguments[..]) {
            ("CURRENT_TIMESTAMP" | "GETDATE", []) => now(Ty::LTZ),
            ("SYSDATE", []) => now(Ty::NTZ),
            ("CURRENT_DATE", []) => now(Ty::Date),
            ("CURRENT_TIME", []) => now(Ty::Time(9)),
            ("DATE", [at]) => self.expr(at).map(|at| self.cast(at, Ty::Date))?,
            ("YEAR" | "QUARTER" | "MONTH" | "DAY" | "DAYOFWEEK" | "HOUR" | "MINUTE" | "SECOND", [at]) => {
                self.expr(at).and_then(|at| self.date_part(&call.name, at))?
            }
            ("CONVERT_TIMEZONE", [zone, at]) if self.constant_text(zone)? == "UTC" => {
                self.expr(at).map(|at| self.cast(self.cast(at, Ty::LTZ), Ty::TZ))?
            }
            ("DATE_PART", [part, at]) => self.expr(at).and_then(|at| self.date_part(&unit(part), at))?,
            ("DATE_TRUNC", [part, at]) => self.expr(at).and_then(|at| self.date_trunc(&unit(part), at))?,
            ("DATEADD" | "TIMESTAMPADD", [part, count, at]) => {
                let (count, at) = (self.expr(count)?, self.expr(at)?);
                self.date_add(&unit(part), count, at)?
            }
            ("DATEDIFF" | "TIMESTAMPDIFF", [part, from, to]) => {
                let (from, to) = (self.expr(from)?, self.expr(to)?);
                self.date_diff(&unit(part), from, to)?
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn add_interval(&mut self, at: &Expr, subtract: bool, interval: &Interval) -> Result<Typed> {
        let field = interval.leading_field.as_ref().map_or(String::new(), ToString::to_string);
        let text = format!("{} {field}", self.constant_text(&interval.value)?);
        let mut at = self.expr(at)?;
        for part in text.split(',') {
            let parsed = part
                .trim()
                .split_once(' ')
                .and_then(|(count, unit)| Some((count.parse::<i32>().ok()?, unit)));
            let (count, unit) = parsed.ok_or_else(|| SqlError::unsupported(interval))?;
            let count = i64::from(count) * if subtract { -1 } else { 1 };
            at = self.date_add(unit.trim(), Typed::literal(Value::integer(count)), at)?;
        }
        Ok(at)
    }

    pub(super) fn date_add(&self, unit: &str, count: Typed, at: Typed) -> Result<Typed> {
        let unit = Unit::parse(unit)?;
        let stays_date = at.ty == Ty::Date && !matches!(unit, Unit::Nanos(..DAY));
        let ty = if stays_date { Ty::Date } else { Ty::NTZ.unify(at.ty)? };
        let arguments = vec![self.cast(count, Ty::Number(19, 0)), at];
        Ok(self.call(&format!("add {unit:?}"), arguments, ty, move |values| {
            let count = if let Value::Number(count) = values[0] { count.units } else { 0 };
            with_wall_clock(&values[1], |wall_clock| unit.add(count, wall_clock))
        }))
    }

    pub(super) fn date_diff(&self, unit: &str, from: Typed, to: Typed) -> Result<Typed> {
        let unit = Unit::parse(unit)?;
        Ok(self.call(&format!("diff {unit:?}"), vec![from, to], Ty::INTEGER, move |values| {
            Ok(Value::integer(
                unit.index(timestamp(&values[1])?.nanos)? - unit.index(timestamp(&values[0])?.nanos)?,
            ))
        }))
    }

    fn date_trunc(&self, unit: &str, at: Typed) -> Result<Typed> {
        let (unit, ty) =
            (Unit::parse(unit)?, if at.ty == Ty::Date { Ty::Date } else { Ty::NTZ.unify(at.ty)? });
        Ok(self.call(&format!("trunc {unit:?}"), vec![at], ty, move |values| {
            with_wall_clock(&values[0], |wall_clock| unit.start(unit.index(wall_clock)?))
        }))
    }

    pub(super) fn date_part(&self, part: &str, at: Typed) -> Result<Typed> {
        let part = part.to_uppercase();
        let read: fn(Timestamp, jiff::civil::Date) -> i128 = match part.as_str() {
            "YEAR" => |_, date| date.year().into(),
            "QUARTER" => |_, date| ((date.month() + 2) / 3).into(),
            "MONTH" => |_, date| date.month().into(),
            "DAY" => |_, date| date.day().into(),
            "DAYOFWEEK" | "DOW" => |_, date| date.weekday().to_sunday_zero_offset().into(),
            "HOUR" => |at, _| at.wall_clock().rem_euclid(DAY) / SECOND / 3600,
            "MINUTE" => |at, _| at.wall_clock().rem_euclid(3600 * SECOND) / SECOND / 60,
            "SECOND" => |at, _| at.wall_clock().rem_euclid(60 * SECOND) / SECOND,
            "NANOSECOND" => |at, _| at.nanos.rem_euclid(SECOND),
            "EPOCH" | "EPOCH_SECOND" => |at, _| at.nanos.div_euclid(SECOND),
            "EPOCH_MILLISECOND" => |at, _| at.nanos.div_euclid(1_000_000),
            "EPOCH_MICROSECOND" => |at, _| at.nanos.div_euclid(1000),
            "EPOCH_NANOSECOND" => |at, _| at.nanos,
            _ => return Err(SqlError::unsupported(format_args!("the date part {part}"))),
        };
        Ok(self.call(&format!("part {part}"), vec![at], Ty::INTEGER, move |values| {
            let at = timestamp(&values[0])?;
            Ok(Value::integer(read(at, civil(at.wall_clock().div_euclid(DAY))?)))
        }))
    }
}

/// The timestamp with another wall clock, at the same offset.
fn with_wall_clock(at: &Value, change: impl FnOnce(i128) -> Result<i128>) -> Result<Value> {
    let at = timestamp(at)?;
    Ok(Value::Timestamp(Timestamp::from_wall_clock(change(at.wall_clock())?, at.offset_minutes)))
}

pub(super) fn timestamp(value: &Value) -> Result<Timestamp> {
    match value {
        Value::Timestamp(at) => Ok(*at),
        Value::Time(nanos) => Ok(Timestamp::from_wall_clock((*nanos).into(), None)),
        Value::Date(_) | Value::Text(_) | Value::Variant(_) => timestamp(&value.clone().cast(Ty::NTZ)?),
        other => Err(SqlError::data(format_args!("A value of type {} is not a date or time", other.ty()))),
    }
}
