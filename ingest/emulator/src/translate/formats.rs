//! Conversions that take a format: hexadecimal numbers in, dates and times out.

use super::dates::timestamp;
use super::{Translator, Typed};
use crate::sql_error::{Result, SqlError, refuse};
use crate::value::decimal::out_of_range;
use crate::value::time::{DAY, SECOND, civil};
use crate::value::{Timestamp, Ty, Value};

/// Where one begins with another, the longer comes first.
const ELEMENTS: [&str; 22] = [
    "YYYY", "MM", "DD", "HH24", "MI", "SS", "FF1", "FF2", "FF3", "FF4", "FF5", "FF6", "FF7", "FF8", "FF9",
    "TZH:TZM", "TZHTZM", "-", ":", ".", "/", " ",
];

impl Translator<'_> {
    /// `TO_NUMBER(text, 'XX')`, which takes at most as many digits as the format has.
    pub(super) fn hex_number(&self, text: Typed, format: &str, lenient: bool) -> Result<Typed> {
        let is_hex =
            !format.is_empty() && (format.bytes().all(|x| x == b'X') || format.bytes().all(|x| x == b'x'));
        refuse(!is_hex, &format!("the number format '{format}'"))?;
        refuse(!matches!(text.ty, Ty::Text(_) | Ty::Null), "a number format for anything but text")?;
        let width = format.len();
        let parse = move |text: String| {
            if !(1..=width).contains(&text.len()) || !text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                let message =
                    format_args!("Can't parse '{text}' as number with format '{}'", "X".repeat(width));
                return Err(SqlError::new("100140", "22007", message));
            }
            Value::integer(i128::from_str_radix(&text, 16).map_err(|_| out_of_range())?).cast(Ty::INTEGER)
        };
        Ok(self.call(&format!("hex {width} {lenient}"), vec![text], Ty::INTEGER, move |mut values| {
            let number = parse(values.remove(0).into_text()?);
            if lenient { Ok(number.unwrap_or_default()) } else { number }
        }))
    }

    /// `TO_VARCHAR(at, format)`.
    pub(super) fn formatted_time(&self, at: Typed, format: &str, returns: Ty) -> Result<Typed> {
        let is_dated = matches!(at.ty, Ty::Date | Ty::Time(_) | Ty::Timestamp(..) | Ty::Null);
        refuse(!is_dated, "an output format for anything but a date or time")?;
        let (upper, mut elements) = (format.to_ascii_uppercase(), Vec::new());
        let mut rest = upper.as_str();
        while !rest.is_empty() {
            let element = ELEMENTS.into_iter().find(|element| rest.starts_with(element));
            let element =
                element.ok_or_else(|| SqlError::unsupported(format_args!("the format '{format}'")))?;
            elements.push(element);
            rest = &rest[element.len()..];
        }
        let needs_date =
            elements.iter().any(|element| element.starts_with(['Y', 'D', 'T']) || *element == "MM");
        refuse(needs_date && matches!(at.ty, Ty::Time(_)), "a date or zone in the format of a TIME")?;
        Ok(self.call(&format!("format {upper}"), vec![at], returns, move |values| {
            let at = timestamp(&values[0])?;
            elements.iter().map(|element| spell(element, at)).collect::<Result<String>>().map(Value::Text)
        }))
    }
}

fn spell(element: &str, at: Timestamp) -> Result<String> {
    let (date, time) = (|| civil(at.wall_clock().div_euclid(DAY)), at.wall_clock().rem_euclid(DAY));
    Ok(match element {
        "YYYY" => format!("{:04}", date()?.year()),
        "MM" => format!("{:02}", date()?.month()),
        "DD" => format!("{:02}", date()?.day()),
        "HH24" => format!("{:02}", time / SECOND / 3600),
        "MI" => format!("{:02}", time / SECOND / 60 % 60),
        "SS" => format!("{:02}", time / SECOND % 60),
        "TZH:TZM" | "TZHTZM" => match at.offset_minutes.unwrap_or(0) {
            // As in the default output format.
            0 => "Z".to_owned(),
            minutes => {
                let (sign, colon) =
                    (if minutes < 0 { '-' } else { '+' }, element.trim_matches(char::is_alphabetic));
                format!("{sign}{:02}{colon}{:02}", minutes.abs() / 60, minutes.abs() % 60)
            }
        },
        _ if let Some(Ok(digits)) = element.strip_prefix("FF").map(str::parse::<usize>) => {
            format!("{:09}", time % SECOND)[..digits].to_owned()
        }
        punctuation => punctuation.to_owned(),
    })
}
