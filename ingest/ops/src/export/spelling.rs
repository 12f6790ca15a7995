//! Reads a value of a known kind from the text that a database, a program or a spreadsheet wrote.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use snowsink_decode::rows::text::{Number, is_json, json_items, parse_number, rescale, separate};
use snowsink_decode::rows::{Kind, Value};

use super::cell::Cell;
use super::error::{Problem, is_no};
use super::options::{DateOrder, DecimalMark, ExportOptions};
use super::times;

/// The conventions of one column.
#[derive(Debug, Clone, Default)]
pub(super) struct Spelling {
    pub decimal_mark: DecimalMark,
    pub date_order: Option<DateOrder>,
    pub time_zone: Option<jiff::tz::TimeZone>,
    /// Bytes without `\x` or `0x` are base64, not hex.
    pub base64: bool,
}

impl Spelling {
    pub fn new(options: &ExportOptions) -> Self {
        Self {
            decimal_mark: options.decimal_mark.unwrap_or_default(),
            date_order: options.date_order,
            time_zone: options.time_zone.clone(),
            base64: false,
        }
    }

    /// An error completes a sentence that begins with the value. What a database can hold and
    /// Snowflake cannot, such as an infinite date, is no error: it is rescued, as in the stream.
    pub fn read(&self, kind: &Kind, text: &str) -> Result<Cell<'static>, Problem> {
        let (as_is, text) = (|| Cell::Text(text.into()), text.trim());
        let cell = match kind {
            Kind::Text | Kind::Inferred => Some(as_is()),
            Kind::Boolean => boolean(text).map(|truth| Cell::Value(Value::Bool(truth))),
            Kind::Float32 | Kind::Float64 if is_not_finite(text) => Some(Cell::Text(text.into())),
            Kind::Float32 | Kind::Float64 => plain_number(text, self.decimal_mark).map(Cell::Text),
            Kind::Decimal { .. } | Kind::VariableDecimal if is_not_finite(text) => {
                Some(Cell::unfit(kind, text))
            }
            Kind::Integer | Kind::Unsigned | Kind::Decimal { .. } | Kind::VariableDecimal => {
                return self.exact(kind, text);
            }
            Kind::Bytes | Kind::Bits => bytes(text, self.base64).map(Cell::Bytes),
            Kind::Date | Kind::Time(_) | Kind::Timestamp(_) | Kind::ZonedTimestamp(_) => {
                return times::read(self.date_order, self.time_zone.as_ref(), kind, text);
            }
            Kind::Array(items) => return self.array(items, text),
            Kind::Json | Kind::Any | Kind::Map(..) | Kind::Struct(_) => is_json(text).then(as_is),
        };
        cell.ok_or_else(|| is_no(kind))
    }

    fn exact(&self, kind: &Kind, text: &str) -> Result<Cell<'static>, Problem> {
        let plain = plain_number(text, self.decimal_mark).ok_or_else(|| is_no(kind))?;
        if *kind == Kind::Integer && is_cut_short(&plain) {
            return Err("has lost digits, as long numbers do in a spreadsheet".into());
        }
        match parse_number(&plain) {
            Some(Number::Decimal(unscaled, scale)) => at_scale_of(kind, unscaled, scale),
            Some(Number::Wide) => Ok(Cell::Text(plain)),
            None => Err(is_no(kind)),
        }
    }

    /// JSON's `[1,2]`, or PostgreSQL's `{1,2}`.
    fn array(&self, kind: &Kind, text: &str) -> Result<Cell<'static>, Problem> {
        let items = match text.starts_with('[') && is_json(text) {
            true => Some(json_items(text, *kind == Kind::Json)),
            false => postgres_items(text),
        };
        let (mut out, mut exact) = (String::from("["), true);
        for item in items.ok_or("is no array")? {
            let cell = match &item {
                Some(item) => {
                    self.read(kind, item).map_err(|why| Problem(format!("has an item that {why}")))?
                }
                None => Cell::NULL,
            };
            separate(&mut out);
            exact &= cell.render(kind, &mut out);
        }
        out.push(']');
        Ok(Cell::Rendered(out, exact))
    }
}

/// At the stream's scale a number also has the stream's text, which a mapping may hash.
#[inline]
pub(super) fn at_scale_of(kind: &Kind, unscaled: i128, scale: u8) -> Result<Cell<'static>, Problem> {
    let wanted = match *kind {
        Kind::Integer | Kind::Unsigned => 0,
        Kind::Decimal { scale: wanted @ 0..=38, .. } => wanted as u8,
        _ => scale,
    };
    match rescale(unscaled, scale, wanted) {
        Some(rescaled) => Ok(Cell::decimal(rescaled, wanted)),
        None if scale < wanted => Ok(Cell::decimal(unscaled, scale)),
        None => Err(Problem(format!("has more than the column's {wanted} decimal places"))),
    }
}

fn is_among(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn boolean(text: &str) -> Option<bool> {
    let truth = is_among(text, &["true", "t", "yes", "y", "1", "1.0"]);
    (truth || is_among(text, &["false", "f", "no", "n", "0", "0.0"])).then_some(truth)
}

pub(super) fn is_not_finite(text: &str) -> bool {
    is_among(text.strip_prefix(['-', '+']).unwrap_or(text), &["nan", "inf", "infinity"])
}

/// The number with a point and without thousands separators, if it is one under this mark.
pub(super) fn plain_number(text: &str, mark: DecimalMark) -> Option<String> {
    let (point, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let negative = (text.strip_prefix(['-', '−']))
        .or_else(|| text.strip_suffix('-'))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let unsigned = negative.unwrap_or(text.strip_prefix('+').unwrap_or(text));
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());

    let mut groups = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']);
    let first = groups.next()?;
    let is_grouped = first.len() < whole.len();
    let is_sound = is_digits(first)
        && is_digits(fraction)
        && first.len() + fraction.len() > 0
        && (exponent.is_empty() || exponent[1..].parse::<i32>().is_ok())
        && (!is_grouped || (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group));
    is_sound.then(|| {
        let mut plain = String::with_capacity(text.len());
        plain.extend(negative.map(|_| '-'));
        plain.extend(whole.chars().filter(char::is_ascii_digit));
        plain.extend([if fraction.is_empty() { "" } else { "." }, fraction, exponent]);
        plain
    })
}

/// `1.23457E+11`
fn is_cut_short(plain: &str) -> bool {
    let Some((mantissa, exponent)) = plain.split_once("E+") else { return false };
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    exponent.parse().is_ok_and(|exponent: usize| exponent > places.max(10))
}

/// The digits after PostgreSQL's `\x` or others' `0x`.
pub(super) fn prefixed_hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x").or_else(|| text.strip_prefix("0x"))?).ok()
}

fn bytes(text: &str, base64: bool) -> Option<Vec<u8>> {
    if base64 { STANDARD.decode(text).ok() } else { prefixed_hex(text).or_else(|| hex::decode(text).ok()) }
}

fn postgres_items(array: &str) -> Option<Vec<Option<String>>> {
    let inside = array.strip_prefix('{')?.strip_suffix('}')?;
    let (mut items, mut item) = (Vec::new(), String::new());
    let (mut in_quotes, mut was_quoted) = (false, false);
    let mut chars = inside.chars().chain((!inside.is_empty()).then_some(','));
    while let Some(c) = chars.next() {
        match c {
            '\\' => item.push(chars.next()?),
            '"' => (in_quotes, was_quoted) = (!in_quotes, true),
            '{' | '}' if !in_quotes => return None,
            ',' if !in_quotes => {
                let is_null = !std::mem::take(&mut was_quoted) && item == "NULL";
                items.push(Some(std::mem::take(&mut item)).filter(|_| !is_null));
            }
            _ => item.push(c),
        }
    }
    (!in_quotes).then_some(items)
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn a_number_is_read_under_each_mark_that_allows_it() {
        for (text, point, comma) in [
            ("1234", Some("1234"), Some("1234")),
            ("1,234.5", Some("1234.5"), None),
            ("1.234,5", None, Some("1234.5")),
            ("1.234", Some("1.234"), Some("1234")),
            ("0.234", Some("0.234"), None),
            ("12,5", None, Some("12.5")),
            ("1\u{a0}234,5", None, Some("1234.5")),
            ("−7.25", Some("-7.25"), None),
            ("(7.25)", Some("-7.25"), None),
            ("1.5e-3", Some("1.5e-3"), None),
            ("12 34", None, None),
            ("-", None, None),
            ("e5", None, None),
            ("5e", None, None),
        ] {
            assert_eq!(plain_number(text, Point).as_deref(), point, "{text}");
            assert_eq!(plain_number(text, Comma).as_deref(), comma, "{text}");
        }
    }

    #[test]
    fn a_postgres_array_keeps_null_apart_from_the_word() {
        let items = postgres_items(r#"{a,NULL,"NULL","b,\"c}",""}"#).unwrap();
        let items: Vec<_> = items.iter().map(Option::as_deref).collect();
        assert_eq!(items, [Some("a"), None, Some("NULL"), Some("b,\"c}"), Some("")]);
        assert_eq!(postgres_items("{}"), Some(vec![]));
        assert_eq!(postgres_items("{{1},{2}}"), None);
    }
}
