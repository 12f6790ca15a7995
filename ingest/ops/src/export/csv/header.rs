//! Finds a CSV file's delimiter and its header, below any title rows.

use snowsink_decode::rows::KnownFields;

use super::records::{Dialect, Record, Records};
use crate::export::error::{Problem, shown};
use crate::export::headings::count_among;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 40;

pub(super) struct Header {
    pub dialect: Dialect,
    pub record: Record,
    /// The records above it.
    pub titles: usize,
}

/// `start` is the beginning of the file, and may end in mid-row.
pub(super) fn find(start: &[u8], delimiter: Option<u8>, known: &KnownFields<'_>) -> Result<Header, Problem> {
    let mut best = None;
    for delimiter in delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref) {
        let mut dialect = Dialect { delimiter: *delimiter, is_spaced: true };
        let Some((score, titles, _)) = choose(start, dialect, known) else { continue };
        dialect.is_spaced = false;
        // A quoted name that holds a delimiter may not survive this reading, but the spaces show.
        let (plain, _) = sample(start, dialect);
        let spaced = |record: &Record| {
            record.texts().len() > 1 && record.texts().skip(1).all(|text| text.starts_with(' '))
        };
        dialect.is_spaced = plain.get(titles).is_some_and(spaced);
        let Some((_, titles, record)) = choose(start, dialect, known) else { continue };
        if best.as_ref().is_none_or(|(highest, _)| score > *highest) {
            best = Some((score, Header { dialect, record, titles }));
        }
    }
    let Some(((names, ..), header)) = best else {
        let (_, problem) = sample(start, Dialect { delimiter: delimiter.unwrap_or(b','), is_spaced: false });
        return Err(problem.unwrap_or("the file is empty; a CSV export begins with a header".into()));
    };
    let is_number =
        |text: &str| text.trim().parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
    if names == 0 && (known.has_columns() || header.record.texts().any(is_number)) {
        let line = shown(
            &header
                .record
                .texts()
                .collect::<Vec<_>>()
                .join(&char::from(header.dialect.delimiter).to_string()),
        );
        return Err(Problem(format!(
            "line {}: {line} names no column of the table. The file needs a header; check --table and --delimiter too",
            header.record.line
        )));
    }
    Ok(header)
}

/// The first records, and what ended the reading if that was an error.
fn sample(start: &[u8], dialect: Dialect) -> (Vec<Record>, Option<Problem>) {
    let (mut input, mut records) = (Records::new(start, dialect), Vec::new());
    loop {
        let mut record = Record::default();
        match input.read(&mut record) {
            Ok(true) if records.len() < SAMPLE_RECORDS => records.push(record),
            end => return (records, end.err()),
        }
    }
}

/// The header is the first record that names the most known fields, or else the first that is more
/// than half filled. Its score is those names, the rows as wide as it, and its width.
fn choose(
    start: &[u8],
    dialect: Dialect,
    known: &KnownFields<'_>,
) -> Option<((usize, usize, usize), usize, Record)> {
    let (mut records, _) = sample(start, dialect);
    let names: Vec<_> = records.iter().map(|record| count_among(known, record.texts())).collect();
    let (most, fullest) = (*names.iter().max()?, records.iter().map(Record::filled).max()?);
    let at = match most {
        0 => records.iter().position(|record| record.filled() * 2 > fullest),
        _ => names.iter().position(|count| *count == most),
    }?;
    let width = records[at].texts().len();
    let alike = records[at..].iter().filter(|record| width > 1 && record.texts().len() == width).count();
    Some(((most, alike, width), at, records.swap_remove(at)))
}
