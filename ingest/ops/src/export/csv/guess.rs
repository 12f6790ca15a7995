//! The type of a column that nothing else gives one: the narrowest that holds all its values, however they are spelled.

use snowsink_decode::rows::text::{is_json, parse_date};
use snowsink_decode::rows::{Instant, Kind, Unit};

use crate::export::error::{Problem, shown};
use crate::export::options::{DateOrder, DecimalMark, ExportOptions};
use crate::export::spelling::{Spelling, is_not_finite, plain_number};
use crate::export::times;

/// A column holds numbers or dates, so two readings serve for both.
const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];
/// With fewer values, one that is text shows that the column is.
const VALUES_TO_DOUBT_A_STRAY: u64 = 4;

/// What the file as a whole tells of its spelling.
pub(super) struct Conventions {
    pub delimiter: u8,
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
    pub is_mark_given: bool,
}

#[derive(Clone, Default)]
pub(super) struct Guess {
    /// Under each reading. `None` before the first value.
    kinds: [Option<Kind>; 2],
    /// The first value that the two read differently. Each of these is the place and the value.
    two_ways: Option<String>,
    /// The first number with thousands separators or a decimal comma.
    separated: Option<String>,
    /// The first value that cannot be loaded as a number or a date without a guess at what it lacks.
    inexact: Option<String>,
    /// A sign as in `+5`, `5-` or `(5)`, or an exponent. Without fractions these are phone numbers and codes.
    is_code_like: bool,
    /// The one value that is text, such as a unit or a spreadsheet's error. It is left out of `kinds`.
    stray: Option<String>,
    values: u64,
    has_non_finite: bool,
    has_commas: bool,
    has_both_marks: bool,
}

impl Guess {
    pub fn is_typed(&self) -> bool {
        self.kinds.iter().flatten().any(|kind| *kind != Kind::Text)
    }

    /// Whether this value would be the first text in a column that has a type.
    pub fn is_stray(&self, text: &str) -> bool {
        let mut with_it = self.clone();
        with_it.see(text, &String::new);
        self.is_typed() && self.stray.is_none() && with_it.stray.is_some()
    }

    pub fn see(&mut self, text: &str, place: &dyn Fn() -> String) {
        if self.kinds[0].is_some() && !self.is_typed() {
            return;
        }
        let sample = || format!("{}: {}", place(), shown(text));
        let plain = plain_kind(text);
        self.values += 1;
        if !matches!(plain, Kind::Text | Kind::Decimal { .. }) {
            return self.kinds.iter_mut().for_each(|kind| widen(kind, plain.clone()));
        }
        if plain != Kind::Text && self.kinds[1] == Some(Kind::Text) {
            return widen(&mut self.kinds[0], plain);
        }
        if is_not_finite(text) {
            self.has_non_finite = true;
            return;
        }
        let reads = [0, 1].map(|at| match self.kinds[at] {
            Some(Kind::Text) => None,
            _ => self.number(text, MARKS[at], &sample).or_else(|| self.date(text, ORDERS[at], &sample)),
        });
        if reads == [None, None] && self.stray.is_none() {
            self.stray = Some(sample());
            return;
        }
        if reads[0] != reads[1] {
            self.two_ways.get_or_insert_with(sample);
        }
        for (kind, read) in self.kinds.iter_mut().zip(reads) {
            widen(kind, read.map_or(Kind::Text, |(kind, _)| kind));
        }
    }

    fn number(
        &mut self,
        text: &str,
        mark: DecimalMark,
        sample: &dyn Fn() -> String,
    ) -> Option<(Kind, String)> {
        let plain = plain_number(text, mark)?;
        let mantissa = plain.split(['e', 'E']).next()?;
        let kind =
            plain_kind(&if mantissa.starts_with('.') { format!("0{mantissa}") } else { mantissa.into() });
        let has_exponent = mantissa.len() < plain.len();
        if has_exponent {
            self.inexact.get_or_insert_with(sample);
        }
        self.is_code_like |= has_exponent || text.starts_with(['+', '(']) || text.ends_with('-');
        self.has_commas |= text.contains(',');
        self.has_both_marks |= text.contains(',') && text.contains('.');
        if text.contains(|c: char| !c.is_ascii_digit() && !"+-−()eE".contains(c)) && text != plain {
            self.separated.get_or_insert_with(sample);
        }
        Some((kind, plain))
    }

    fn date(&mut self, text: &str, order: DateOrder, sample: &dyn Fn() -> String) -> Option<(Kind, String)> {
        let (day, clock) = text.split_at(text.find(' ').unwrap_or(text.len()));
        let is_short = day.contains('/') || day.len() == 8;
        let Some((iso, has_offset)) = times::iso_timestamp(text, Some(order)) else {
            let (start, year) =
                day.rsplit_once(['/', '.', '-']).filter(|(_, it)| is_short && it.len() == 2)?;
            times::iso_timestamp(&format!("{start}/20{year}{clock}"), Some(order))?;
            self.inexact.get_or_insert_with(sample);
            return Some((Kind::Date, text.into()));
        };
        Instant::parse(&iso, true)?;
        let kind = match (has_offset, text.contains(':')) {
            (true, _) => Kind::ZonedTimestamp(Unit::Micro),
            (false, true) => Kind::Timestamp(Unit::Micro),
            (false, false) => Kind::Date,
        };
        Some((kind, iso))
    }

    fn kind(&self, reading: usize) -> Option<&Kind> {
        let is_code = |kind: &Kind| *kind == Kind::Integer && self.is_code_like;
        self.kinds[reading].as_ref().filter(|kind| **kind != Kind::Text && !is_code(kind))
    }

    /// The reading that alone takes the column, and whether that is of numbers.
    fn proof(&self) -> Option<(usize, bool)> {
        match [self.kind(0), self.kind(1)] {
            [Some(kind), None] => Some((0, is_number(kind))),
            [None, Some(kind)] => Some((1, is_number(kind))),
            _ => None,
        }
    }

    /// `None` for a column without a value.
    pub fn conclude(&self, file: &Conventions, base: &Spelling) -> Result<Option<(Kind, Spelling)>, Problem> {
        let holds_all = |kind: &&Kind| {
            (is_number(kind) || !self.has_non_finite)
                && (self.stray.is_none() || self.values >= VALUES_TO_DOUBT_A_STRAY)
        };
        let Some(some) = self.kind(0).or(self.kind(1)).filter(holds_all) else {
            return Ok((self.values > 0).then(|| (Kind::Text, base.clone())));
        };
        if let Some(value) = &self.stray {
            return Err(Problem(format!(
                "{value} is the only text in its column; correct the export, or declare the column's type under `columns`"
            )));
        }
        let what = if is_number(some) { "number" } else { "date" };
        let undeclared = |value: &str, flag: &str| {
            Problem(format!(
                "{value} could be text, or a {what}; {flag}declare the column's type under `columns`"
            ))
        };
        if let Some(value) = &self.inexact {
            let fix = if is_number(some) { "" } else { "export its year with four digits, or " };
            return Err(undeclared(value, fix));
        }
        let told = match is_number(some) {
            true => file.mark.map(|mark| usize::from(mark == DecimalMark::Comma)),
            false => file.order.map(|order| usize::from(matches!(order, DateOrder::MonthFirst))),
        };
        let reading = match (self.proof().map(|(reading, _)| reading).or(told), &self.two_ways) {
            (Some(reading), _) => reading,
            (None, Some(value)) if !is_number(some) => {
                return Err(Problem(format!(
                    "{value} could have the day or the month first; give --date-order"
                )));
            }
            (None, Some(value)) if file.delimiter == b';' || self.has_commas => {
                return Err(Problem(format!(
                    "{value} could have a decimal mark or a thousands separator; give --decimal-mark"
                )));
            }
            (None, _) => 0,
        };
        let kind = self.kind(reading).unwrap_or(some).clone();
        // Addresses and lists of numbers are spelled alike.
        let may_be_text = match kind {
            Kind::Integer => self.proof().is_some_and(|_| file.mark.is_none()) || self.two_ways.is_none(),
            _ => file.delimiter == b',' && self.has_commas && !self.has_both_marks,
        };
        if let Some(value) = self.separated.as_ref().filter(|_| may_be_text && !file.is_mark_given) {
            return Err(undeclared(value, "give --decimal-mark, or "));
        }
        // Only a decimal column rescues `NaN`.
        let kind = if self.has_non_finite && kind == Kind::Integer { decimal(0) } else { kind };
        Ok(Some((
            kind,
            Spelling { decimal_mark: MARKS[reading], date_order: Some(ORDERS[reading]), ..base.clone() },
        )))
    }
}

impl Conventions {
    /// `mark` and `order` are the readings that the columns with a type have proved.
    pub fn new<'a>(
        delimiter: u8,
        options: &ExportOptions,
        [mark, order]: [Option<usize>; 2],
        guesses: impl Iterator<Item = &'a Guess>,
    ) -> Self {
        // Thousands separators alone may be an address's dots.
        let proofs = guesses
            .filter_map(|guess| guess.proof().filter(|(it, _)| guess.kind(*it) != Some(&Kind::Integer)));
        let proofs = Vec::from_iter(proofs);
        let agreed = |of_numbers| match [0, 1].map(|reading| proofs.contains(&(reading, of_numbers))) {
            [first, second] if first != second => Some(usize::from(second)),
            _ => None,
        };
        Self {
            delimiter,
            mark: options.decimal_mark.or(mark.or(agreed(true)).map(|at| MARKS[at])),
            order: options.date_order.or(order.or(agreed(false)).map(|at| ORDERS[at])),
            is_mark_given: options.decimal_mark.is_some(),
        }
    }
}

fn is_number(kind: &Kind) -> bool {
    matches!(kind, Kind::Integer | Kind::Decimal { .. })
}

fn decimal(scale: i32) -> Kind {
    Kind::Decimal { scale, precision: None, digits: true }
}

/// The type of a value as a database would print it.
fn plain_kind(text: &str) -> Kind {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits =
        |text: &str| (1..=19).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    // Leading zeros mean a code.
    let is_number = is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'));
    match text {
        _ if is_number && whole == unsigned => Kind::Integer,
        _ if is_number => decimal(fraction.len() as i32),
        _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Kind::Boolean,
        _ if text.len() == 10 && parse_date(text).is_some() => Kind::Date,
        _ if Instant::parse(text, true).is_some() => match text[10..].contains(['Z', 'z', '+', '-']) {
            true => Kind::ZonedTimestamp(Unit::Micro),
            false => Kind::Timestamp(Unit::Micro),
        },
        _ if text.starts_with(['{', '[']) && is_json(text) => Kind::Json,
        _ => Kind::Text,
    }
}

fn widen(so_far: &mut Option<Kind>, kind: Kind) {
    *so_far = Some(match (so_far.take().unwrap_or(kind.clone()), kind) {
        (Kind::Decimal { scale: a, .. }, Kind::Decimal { scale: b, .. }) => decimal(a.max(b)),
        (Kind::Integer, kind @ Kind::Decimal { .. }) | (kind @ Kind::Decimal { .. }, Kind::Integer) => kind,
        // A spreadsheet leaves midnight out.
        (Kind::Date, kind @ Kind::Timestamp(_)) | (kind @ Kind::Timestamp(_), Kind::Date) => kind,
        (so_far, kind) if so_far == kind => kind,
        _ => Kind::Text,
    });
}
