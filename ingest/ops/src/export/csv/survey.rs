//! One pass over a CSV file finds its decimal mark, date order and spelling of NULL.
//! Where the values allow two readings, it asks for an option and does not guess.

use snowsink_decode::rows::Kind;
use snowsink_decode::rows::text::parse_date;

use super::guess::{Conventions, Guess};
use super::records::{Raw, Record};
use crate::export::error::{Problem, shown};
use crate::export::options::{DateOrder, DecimalMark, ExportOptions};
use crate::export::spelling::{Spelling, plain_number, prefixed_hex};
use crate::export::times;

/// What programs write for NULL. None of them is a number, a time or a boolean.
const NULL_WORDS: [&str; 8] = ["\\N", "NULL", "null", "NA", "N/A", "n/a", "#N/A", "None"];

/// What spreadsheets call their last row, in lower case.
const TOTALS_WORDS: [&str; 9] =
    ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totale", "totaal"];

/// Which fields are NULL.
#[derive(Debug, Clone, Default)]
pub(super) struct Nulls {
    /// The spelling of NULL in a text column.
    word: String,
    /// The file writes NULL in quotes too.
    is_quoted: bool,
}

impl Nulls {
    pub fn has(&self, raw: Raw<'_>, kind: &Kind) -> bool {
        let is_word = raw.text == self.word && (self.is_quoted || !raw.is_quoted);
        let text = raw.text.trim();
        match kind {
            Kind::Text => is_word,
            Kind::Json => is_word || text.is_empty() || text != "null" && NULL_WORDS.contains(&text),
            _ => is_word || text.is_empty() || NULL_WORDS.contains(&text),
        }
    }
}

/// What the values say about two possible readings.
#[derive(Default)]
struct Ambiguity {
    /// The reading that alone could take some value.
    proven: Option<usize>,
    /// A value that the two read differently, and its place.
    doubt: Option<(String, String)>,
}

impl Ambiguity {
    fn see<T: PartialEq>(&mut self, readings: [Option<T>; 2], text: &str, place: &dyn Fn() -> String) {
        match readings {
            [Some(_), None] => self.proven = Some(0),
            [None, Some(_)] => self.proven = Some(1),
            [first, second] if first != second && self.doubt.is_none() => {
                self.doubt = Some((text.into(), place()))
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct Column {
    /// `None` when the values decide.
    kind: Option<Kind>,
    guess: Guess,
    is_base64: bool,
    is_hex: bool,
    /// The first value that may be a string of bits, with its place.
    bits: Option<String>,
    /// The first `NULL` or `\N` without quotes, and its place.
    null_word: Option<(String, String)>,
    /// The first other spelling of NULL in a column that has no type yet, and whether it had quotes.
    blank_word: Option<(String, bool)>,
    has_empty: bool,
    has_quoted_empty: bool,
    has_words: bool,
}

#[derive(Default)]
pub(super) struct Survey {
    columns: Vec<Column>,
    decimal_marks: Ambiguity,
    orders: Ambiguity,
    /// A spelling of NULL met in a column that holds no text, and whether it had quotes.
    typed_null: Option<(String, bool)>,
    has_unquoted: bool,
}

/// How to read a file's values.
pub(super) struct Findings {
    /// `None` for a column that has neither a type nor a value.
    pub columns: Vec<Option<(Kind, Spelling)>>,
    pub nulls: Nulls,
    pub warnings: Vec<String>,
}

impl Survey {
    pub fn new(kinds: impl Iterator<Item = Option<Kind>>) -> Self {
        let columns = kinds.map(|kind| Column { kind, ..Column::default() }).collect();
        Self { columns, ..Self::default() }
    }

    pub fn see(&mut self, at: usize, raw: Raw<'_>, null: Option<&str>, place: &dyn Fn() -> String) {
        let (column, text) = (&mut self.columns[at], raw.text.trim());
        self.has_unquoted |= !raw.is_quoted;
        let Some(kind) = column.kind.as_ref().filter(|kind| **kind != Kind::Text) else {
            match raw.text {
                text if Some(text) == null => {}
                "" if raw.is_quoted => column.has_quoted_empty = true,
                "" => column.has_empty = true,
                "NULL" | "\\N" if !raw.is_quoted && null.is_none() => {
                    column.null_word.get_or_insert_with(|| (text.into(), place()));
                }
                _ => {
                    column.has_words = true;
                    match column.kind {
                        Some(_) => {}
                        None if text.is_empty() || null.is_none() && NULL_WORDS.contains(&text) => {
                            column.blank_word.get_or_insert_with(|| (text.into(), raw.is_quoted));
                        }
                        None => column.guess.see(text, place),
                    }
                }
            }
            return;
        };
        if Some(raw.text) == null || text.is_empty() || NULL_WORDS.contains(&text) {
            // An empty NULL anywhere outweighs words such as `N/A`.
            let is_proof = !matches!(kind, Kind::Bytes | Kind::Json) || raw.text.is_empty() && !raw.is_quoted;
            if is_proof && (self.typed_null.is_none() || text.is_empty()) {
                self.typed_null = Some((text.into(), raw.is_quoted));
            }
            return;
        }
        match kind {
            Kind::Integer
            | Kind::Unsigned
            | Kind::Float32
            | Kind::Float64
            | Kind::Decimal { .. }
            | Kind::VariableDecimal
                if self.decimal_marks.proven.is_none() && text.contains(['.', ',']) =>
            {
                let readings = [DecimalMark::Point, DecimalMark::Comma].map(|mark| plain_number(text, mark));
                self.decimal_marks.see(readings, text, place);
            }
            Kind::Date | Kind::Timestamp(_) | Kind::ZonedTimestamp(_)
                if self.orders.proven.is_none() && parse_date(text.get(..10).unwrap_or(text)).is_none() =>
            {
                let readings =
                    [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| times::date(text, Some(order)));
                self.orders.see(readings, text, place);
            }
            Kind::Bytes if text.bytes().all(|byte| matches!(byte, b'0' | b'1')) => {
                column.bits.get_or_insert_with(|| format!("{}: {}", place(), shown(text)));
            }
            Kind::Bytes if prefixed_hex(text).is_some() || hex::decode(text).is_ok() => column.is_hex = true,
            Kind::Bytes => column.is_base64 = true,
            _ => {}
        }
    }

    /// The label of the file's last row, if that has nothing else but numbers and so looks like its totals.
    /// In a column with a type other than text, a label is a bad value like any other.
    pub fn totals_label<'a>(&self, last: &'a Record) -> Option<&'a str> {
        let mut filled = last.texts().map(str::trim).zip(&self.columns).filter(|(text, _)| !text.is_empty());
        let (label, column) = filled.next()?;
        let is_number = |text| {
            [DecimalMark::Point, DecimalMark::Comma].iter().any(|it| plain_number(text, *it).is_some())
        };
        let word = label.trim_end_matches([':', ' ']).to_lowercase();
        let is_label = match &column.kind {
            None if column.guess.is_stray(label) => {
                !NULL_WORDS.contains(&label) && !label.contains(char::is_numeric)
            }
            None | Some(Kind::Text) => TOTALS_WORDS.contains(&word.as_str()),
            Some(_) => false,
        };
        (is_label && filled.all(|(text, _)| is_number(text))).then_some(label)
    }

    pub fn conclude(self, delimiter: u8, options: &ExportOptions) -> Result<Findings, Problem> {
        let mut warnings = Vec::new();
        let mut spelling = Spelling::new(options);
        spelling.decimal_mark =
            match (options.decimal_mark, self.decimal_marks.proven, &self.decimal_marks.doubt) {
                (Some(mark), ..) => mark,
                (_, Some(proven), _) => [DecimalMark::Point, DecimalMark::Comma][proven],
                // Those who write a decimal comma separate their fields with something else.
                (_, _, Some((text, place)))
                    if delimiter == b';' || delimiter != b',' && text.contains(',') =>
                {
                    return Err(Problem(format!(
                        "{place}: {} could have a decimal mark or a thousands separator; give --decimal-mark",
                        shown(text)
                    )));
                }
                _ => DecimalMark::Point,
            };
        spelling.date_order = match (options.date_order, self.orders.proven, &self.orders.doubt) {
            (Some(order), ..) => Some(order),
            (_, Some(proven), _) => Some([DateOrder::DayFirst, DateOrder::MonthFirst][proven]),
            (_, _, Some((text, place))) => {
                return Err(Problem(format!(
                    "{place}: {} could have the day or the month first; give --date-order",
                    shown(text)
                )));
            }
            _ => Some(DateOrder::DayFirst),
        };

        let spelled = self.columns.iter().find_map(|column| column.null_word.as_ref());
        let leaves_empty = self.columns.iter().any(|column| column.has_empty);
        let quotes_empty =
            self.columns.iter().any(|column| column.kind == Some(Kind::Text) && column.has_quoted_empty);
        let guessed = || self.columns.iter().filter(|column| column.guess.is_typed());
        let guessed_null = guessed().find_map(|column| column.blank_word.clone());
        let guessed_null = guessed_null.filter(|(word, _)| !word.is_empty() && !leaves_empty);
        let nulls = match (&options.null, self.typed_null.or(guessed_null), spelled) {
            (Some(word), typed, _) => Nulls {
                word: word.clone(),
                is_quoted: !self.has_unquoted || typed == Some((word.clone(), true)),
            },
            (_, Some((word, is_quoted)), _) => Nulls { word, is_quoted },
            (_, _, Some((word, _))) if word == "\\N" => Nulls { word: word.clone(), is_quoted: false },
            (_, _, Some((word, place))) if !(leaves_empty && quotes_empty) => {
                return Err(Problem(format!(
                    "{place}: `{word}` could be text or no value; give --null {word}, or --null ''"
                )));
            }
            _ => Nulls { word: String::new(), is_quoted: !self.has_unquoted },
        };
        if nulls.is_quoted && nulls.word.is_empty() && options.null.is_none() && quotes_empty {
            warnings.push(
                "the file writes NULL and empty text alike, so both are read as NULL; to keep empty text, export \
                 NULL as \\N"
                    .into(),
            );
        }

        let proven = [self.decimal_marks.proven, self.orders.proven];
        let conventions = Conventions::new(delimiter, options, proven, guessed().map(|column| &column.guess));
        let finding = |column: Column| {
            if let (Some(bits), false) = (&column.bits, column.is_hex || column.is_base64) {
                return Err(Problem(format!(
                    "{bits} could be bits or hex; export the column as hex that begins with \\x"
                )));
            }
            let is_text = column.null_word.is_some_and(|(word, _)| word != nulls.word)
                || column.has_quoted_empty && !nulls.is_quoted && !column.has_words;
            let spelling = Spelling { base64: column.is_base64, ..spelling.clone() };
            if let Some(kind) = column.kind.or(is_text.then_some(Kind::Text)) {
                return Ok(Some((kind, spelling)));
            }
            let has_text = column.blank_word.is_some_and(|(word, _)| word != nulls.word || word.is_empty());
            Ok(column.guess.conclude(&conventions, &spelling)?.or(has_text.then_some((Kind::Text, spelling))))
        };
        let columns = self.columns.into_iter().map(finding).collect::<Result<_, Problem>>()?;
        Ok(Findings { columns, nulls, warnings })
    }
}
