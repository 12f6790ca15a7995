//! CSV exports. A survey of the whole file comes first, since its last row may be the one that shows
//! whether the day or the month comes first.

mod header;
mod records;
mod survey;

use std::io::{self, BufRead, Read};

use snowsink_decode::rows::{Kind, KnownFields, as_written};

use self::header::Header;
use self::records::{Record, Records};
use self::survey::{Findings, Survey};
use super::cell::{Arena, Cell};
use super::error::{Problem, advice, shown};
use super::headings::resolve;
use super::loader::{ExportBatch, ExportRows, Loader};
use super::options::{DecimalMark, Destination, ExportOptions};
use super::spelling::Spelling;

const SAMPLE_BYTES: u64 = 1 << 20;

/// How one file is to be read.
pub(super) struct CsvFormat {
    header: Header,
    names: Vec<String>,
    /// Whether a column's kind was given, and if so whether the stream leaves it undecoded.
    undecoded: Vec<Option<bool>>,
    findings: Findings,
    pub rows: u64,
}

/// The rows below the header.
struct Body<R> {
    records: Records<R>,
    record: Record,
}

impl<R: BufRead> Body<R> {
    fn new(input: R, header: &Header) -> Result<Self, Problem> {
        let mut body = Self { records: Records::new(input, header.dialect), record: Record::default() };
        for _ in 0..=header.titles {
            body.records.read(&mut body.record)?;
        }
        Ok(body)
    }

    /// Files that were joined with `cat` repeat their header, and the byte-order mark before it.
    fn advance(&mut self, header: &Header) -> Result<bool, Problem> {
        while self.records.read(&mut self.record)? {
            let texts = self.record.texts().map(|text| text.trim_start_matches('\u{feff}'));
            if texts.ne(header.record.texts()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A row has a field for each name, and nothing where the header has no name.
    fn misfit(&self, names: &[String]) -> Option<String> {
        let (line, texts) = (self.record.line, self.record.texts());
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if texts.len() < width {
            return Some(format!(
                "line {line}: the row has {} field(s), and the header has {width}",
                texts.len()
            ));
        }
        let is_stray = |(at, text): &(usize, &str)| {
            names.get(*at).is_none_or(String::is_empty) && !text.trim().is_empty()
        };
        let (at, text) = texts.enumerate().find(is_stray)?;
        Some(format!("line {line}: field {}, {}, has no name in the header", at + 1, shown(text)))
    }
}

impl CsvFormat {
    /// `open` gives the file's UTF-8 text from its beginning, without a byte-order mark.
    pub fn survey<R: BufRead>(
        open: impl Fn() -> io::Result<R>,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<Self, Problem> {
        let known = KnownFields::new(destination.options.clone(), &destination.columns)?;
        let mut start = Vec::new();
        open()?.take(SAMPLE_BYTES).read_to_end(&mut start)?;
        let header = header::find(&start, options.delimiter, &known)?;
        let names = resolve(&known, &header.record.texts().collect::<Vec<_>>());
        let names = names.map_err(|why| Problem(format!("line {}: {why}", header.record.line)))?;
        let expected: Vec<_> = names.iter().map(|name| known.expected(name, None)).collect();
        let undecoded = expected.iter().map(|expected| expected.as_ref().map(|it| it.is_undecoded)).collect();

        let mut survey = Survey::new(expected.into_iter().map(|expected| expected.map(|it| it.kind)));
        let (mut body, mut rows) = (Body::new(open()?, &header)?, 0);
        while body.advance(&header)? {
            rows += 1;
            if body.misfit(&names).is_some() {
                continue;
            }
            for (at, (raw, name)) in
                body.record.fields().zip(&names).enumerate().filter(|(_, (_, name))| !name.is_empty())
            {
                let place = || format!("line {}, column `{name}`", body.record.line);
                survey.see(at, raw, options.null.as_deref(), &place);
            }
        }
        let mut findings = survey.conclude(header.dialect.delimiter, options)?;
        if header.titles > 0 {
            findings.warnings.push(format!(
                "line {} is the header, and what is above it is not loaded",
                header.record.line
            ));
        }
        Ok(Self { header, names, undecoded, findings, rows })
    }

    pub fn warnings(&self) -> &[String] {
        &self.findings.warnings
    }
}

pub(super) struct CsvExport<'a, R> {
    format: &'a CsvFormat,
    body: Body<R>,
    loader: Loader,
    /// The columns that are loaded, by their place in a row.
    columns: Vec<(usize, Kind, Spelling)>,
    arena: Arena,
}

impl<'a, R: BufRead> CsvExport<'a, R> {
    pub fn new(
        input: R,
        format: &'a CsvFormat,
        first_row: u64,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<Self, Problem> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (at, (name, finding)) in format.names.iter().zip(&format.findings.columns).enumerate() {
            let Some((kind, mut spelling)) = finding.clone().filter(|_| !name.is_empty()) else { continue };
            // A type was guessed only from plain spellings.
            if format.undecoded[at].is_none() {
                spelling.decimal_mark = DecimalMark::Point;
            }
            fields.push((name.clone(), as_written(kind.clone())));
            columns.push((at, kind, spelling));
        }
        let mut body = Body::new(input, &format.header)?;
        for _ in 0..first_row {
            body.advance(&format.header)?;
        }
        let loader = match format.rows {
            0 => Loader::new(&Destination::default(), &fields, options.lenient, first_row),
            _ => Loader::new(destination, &fields, options.lenient, first_row),
        }?;
        Ok(Self { format, body, loader, columns, arena: Arena::default() })
    }

    fn push(&mut self) -> Result<(), Problem> {
        let CsvFormat { names, findings, undecoded, .. } = self.format;
        if let Some(problem) = self.body.misfit(names) {
            self.loader.next_row += 1;
            return self.loader.refuse(problem);
        }
        let (line, raws) = (self.body.record.line, self.body.record.fields().collect::<Vec<_>>());
        self.arena.clear();
        let mut cells = Vec::with_capacity(self.columns.len());
        for (at, kind, spelling) in &self.columns {
            let (raw, name) = (raws[*at], &names[*at]);
            let cell = match findings.nulls.has(raw, kind) {
                true => Ok(Cell::NULL),
                false => spelling.read(kind, raw.text, &mut self.arena),
            };
            cells.push(match cell {
                Ok(cell) => cell,
                Err(_) if self.loader.lenient => Cell::unfit(kind, raw.text),
                Err(why) => {
                    let (text, advice) = (shown(raw.text), advice(name, undecoded[*at] == Some(true)));
                    return Err(Problem(format!("line {line}, column `{name}`: {text} {why}. {advice}")));
                }
            });
        }
        self.loader.push(&cells, &self.arena, || format!("line {line}"))
    }
}

impl<R: BufRead + Send> ExportRows for CsvExport<'_, R> {
    fn next_batch(&mut self, bytes: usize) -> Result<Option<ExportBatch>, Problem> {
        while self.loader.decoder.bytes() < bytes && self.body.advance(&self.format.header)? {
            self.push()?;
        }
        Ok(self.loader.finish())
    }
}
