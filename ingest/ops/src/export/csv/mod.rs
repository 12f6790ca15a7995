//! CSV exports. A survey of the whole file comes first, since its last row may be the one that shows
//! whether the day or the month comes first.

mod guess;
mod header;
mod records;
mod survey;

use std::io::{self, BufRead, Read};

use snowsink_decode::rows::{Kind, KnownFields, Value, as_written};
use snowsink_snowflake::decode_text;

use self::header::Header;
use self::records::{Record, Records};
use self::survey::{Findings, Survey};
use super::cell::Cell;
use super::error::{Problem, shown};
use super::headings::resolve;
use super::loader::{Loaded, Loader, ReadMore};
use super::options::{Destination, ExportOptions};

const SAMPLE_BYTES: u64 = 1 << 20;

/// How one file is to be read.
pub(super) struct CsvFormat {
    header: Header,
    names: Vec<String>,
    /// Whether a column's kind was given, and if so whether the stream leaves it undecoded.
    undecoded: Vec<Option<bool>>,
    findings: Findings,
    /// The line of a row of totals, and why it is not loaded.
    totals: Option<(u64, String)>,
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

    /// Files that were joined with `cat` repeat their header, whose first field then begins a file.
    fn advance(&mut self, header: &Header) -> Result<bool, Problem> {
        while self.records.read(&mut self.record)? {
            let (mut texts, mut headings) = (self.record.texts(), header.record.texts());
            let (first, heading) = (texts.next().unwrap_or_default(), headings.next());
            if texts.ne(headings) || decode_text(first.as_bytes()).ok().as_deref() != heading {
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
    /// `open` gives the file's UTF-8 text from its beginning.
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
        let see = |survey: &mut Survey, record: &Record| {
            for (at, (raw, name)) in
                record.fields().zip(&names).enumerate().filter(|(_, (_, name))| !name.is_empty())
            {
                let place = || format!("line {}, column `{name}`", record.line);
                survey.see(at, raw, options.null.as_deref(), &place);
            }
        };
        // One row behind, so that a row of totals has no say in the types.
        let mut last = Record::default();
        while body.advance(&header)? {
            rows += 1;
            if body.misfit(&names).is_none() {
                see(&mut survey, &last);
                std::mem::swap(&mut last, &mut body.record);
            }
        }
        let totals = survey.totals_label(&last).filter(|_| rows > 1).map(|label| {
            let why = "seems to begin a row of totals. If it is data, move it above another row";
            (last.line, format!("line {}: {} {why}", last.line, shown(label)))
        });
        if totals.is_none() {
            see(&mut survey, &last);
        }
        let mut findings = survey.conclude(header.dialect.delimiter, options)?;
        if header.titles > 0 {
            findings.warnings.push(format!(
                "line {} is the header, and what is above it is not loaded",
                header.record.line
            ));
        }
        Ok(Self { header, names, undecoded, findings, totals, rows })
    }

    pub fn warnings(&self) -> &[String] {
        &self.findings.warnings
    }

    pub fn read<'a>(
        &'a self,
        input: impl BufRead + Send + 'a,
        first_row: u64,
        destination: &Destination,
        options: &ExportOptions,
    ) -> Result<(Loader, ReadMore<'a>), Problem> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (place, (name, finding)) in self.names.iter().zip(&self.findings.columns).enumerate() {
            let Some((kind, spelling)) = finding.clone().filter(|_| !name.is_empty()) else { continue };
            fields.push((name.clone(), as_written(kind.clone())));
            let is_undecoded = self.undecoded[place] == Some(true);
            columns.push((Loaded { place, name: name.clone(), kind, is_undecoded }, spelling));
        }
        let mut body = Body::new(input, &self.header)?;
        for _ in 0..first_row {
            body.advance(&self.header)?;
        }
        let read_row = move |loader: &mut Loader| {
            if !body.advance(&self.header)? {
                return Ok(false);
            }
            let totals = self.totals.as_ref().filter(|(line, _)| *line == body.record.line);
            if let Some(problem) = body.misfit(&self.names).or_else(|| Some(totals?.1.clone())) {
                loader.next_row += 1;
                return loader.refuse(problem).map(|()| true);
            }
            let (line, raws) =
                (|| format!("line {}", body.record.line), Vec::from_iter(body.record.fields()));
            let mut cells = Vec::with_capacity(columns.len());
            for (column, spelling) in &columns {
                let raw = raws[column.place];
                cells.push(match &column.kind {
                    kind if self.findings.nulls.has(raw, kind) => Cell::NULL,
                    Kind::Text => Cell::Value(Value::Text(raw.text)),
                    kind => spelling
                        .read(kind, raw.text)
                        .or_else(|why| loader.rescue(&line(), column, raw.text, why))?,
                });
            }
            loader.push(&cells, line).map(|()| true)
        };
        let destination = if self.rows == 0 { &Destination::default() } else { destination };
        Ok((Loader::new(destination, &fields, options.lenient, first_row)?, Box::new(read_row)))
    }
}
