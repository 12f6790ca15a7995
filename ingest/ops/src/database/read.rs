//! The rows of one key range, as batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use snowsink_decode::rows::{Kind, Value};
use snowsink_decode::{DecodeOptions, Shape};

use super::catalog::Connection;
use super::ranges::Ranges;
use super::{SourceTable, connect};
use crate::error::{Error, Result};
use crate::export::{Cell, Destination, Emit, Loader, Place};

/// One query's rows. A transaction lasts no longer than it takes to send them on.
const PAGE_ROWS: u64 = 50_000;
/// How many rows pass the throttle together.
const THROTTLED_ROWS: u64 = 100;
/// Slow rows are sent after this long, so that a kill loses little.
const BATCH_AGE: Duration = Duration::from_secs(1);

impl SourceTable {
    fn loader(&self, destination: &Destination, first_row: u64) -> Result<Loader> {
        let fields = self.columns.iter().map(|(name, reading)| (name.clone(), reading.kind.clone()));
        Loader::new(destination, &Vec::from_iter(fields), false, first_row)
            .map_err(|problem| self.error(problem))
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::Input(format!("{self}: {problem}"))
    }

    /// The columns and the key that its rows make, even if it has none.
    pub fn shape(&self, destination: &Destination) -> Result<Shape> {
        // A made-up row shows them. It must pass whatever real rows need not.
        let mut options = DecodeOptions { filters: Vec::new(), ..DecodeOptions::clone(&destination.options) };
        options.columns.iter_mut().for_each(|(_, rule)| rule.required = false);
        let mut loader =
            self.loader(&Destination { options: Arc::new(options), ..destination.clone() }, 0)?;
        let sample = |kind: &Kind| match kind {
            Kind::Bytes | Kind::Bits => Value::Bytes(&[1]),
            Kind::Array(_) | Kind::Struct(_) => Value::Rendered("[]", true),
            _ => Value::Int(1),
        };
        let cells =
            Vec::from_iter(self.columns.iter().map(|(_, reading)| Cell::Value(sample(&reading.kind))));
        loader.push(&cells, || "its columns".into()).map_err(|problem| self.error(problem))?;
        let Shape { columns, key, .. } =
            loader.finish().map(|it| Shape::clone(&it.batch.shape)).unwrap_or_default();
        Ok(Shape { columns, key, ..Shape::default() })
    }

    /// The rows of a range from `from` on, in batches of about `bytes`.
    pub fn read(
        &self,
        (ranges, range): (&Ranges, usize),
        from: &Place,
        destination: &Destination,
        bytes: usize,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let values = self.columns.iter().map(|(_, reading)| &reading.select).join(", ");
        let (table, loader) = (&self.description.quoted, self.loader(destination, from.row)?);
        let mut reader =
            Reader { table: self, loader, bytes, emit, keys: String::new(), began: Instant::now() };
        if !self.has_ranges() {
            if from.row > 0 && !self.has_snapshot {
                return Err(self
                    .error("a table without a usable key cannot be read on from the middle; run it again"));
            }
            reader.scan(
                &mut **self.connection.lock(),
                &format!("SELECT {values} FROM {table} AS t"),
                from.row,
            )?;
            reader.flush();
            return Ok(());
        }
        let (mut connection, (start, end)) = (connect(&self.url)?, ranges.bounds(range));
        let mut last =
            from.bookmark.as_deref().and_then(Ranges::parse).map(|(_, last)| last).or(start.cloned());
        let order = self.description.key.iter().map(|column| &column.quoted).join(", ");
        let page = self.options.rows_per_second.map_or(PAGE_ROWS, |rate| PAGE_ROWS.min(rate.get().into()));
        loop {
            let condition = self.condition(&*connection, last.as_deref(), end.map(String::as_str));
            let query = format!(
                "SELECT {values}, {} FROM {table} AS t WHERE {condition} ORDER BY {order} LIMIT {page}",
                self.key_text()
            );
            match reader.scan(&mut *connection, &query, 0)? {
                Some((rows, key)) if rows == page => last = Some(key),
                Some(_) => break,
                None => return Ok(()),
            }
        }
        reader.flush();
        Ok(())
    }

    fn throttle(&self) {
        let Some(rate) = self.options.rows_per_second else { return };
        let (mut next_row_at, now) = (self.next_row_at.lock(), Instant::now());
        *next_row_at = now.max(*next_row_at) + Duration::from_secs(THROTTLED_ROWS) / rate.get();
        let wait = *next_row_at - now;
        drop(next_row_at);
        std::thread::sleep(wait);
    }
}

struct Reader<'a, 'e> {
    table: &'a SourceTable,
    loader: Loader,
    bytes: usize,
    emit: &'a mut Emit<'e>,
    /// Those of the open batch's rows, each with a space after it.
    keys: String,
    /// When the open batch began.
    began: Instant,
}

impl Reader<'_, '_> {
    /// Returns the number of rows and the last one's key, or `None` if no more are wanted.
    fn scan(
        &mut self,
        connection: &mut dyn Connection,
        query: &str,
        skipped: u64,
    ) -> Result<Option<(u64, String)>> {
        let (table, mut rows, mut last, mut is_wanted) = (self.table, 0, String::new(), true);
        connection.scan(query, &mut |values| {
            rows += 1;
            if rows <= skipped {
                return Ok(true);
            }
            let mut cells = Vec::with_capacity(values.len());
            for ((name, reading), raw) in table.columns.iter().zip(values) {
                let cell = raw.map_or(Some(Cell::NULL), |raw| reading.wire.cell(&reading.kind, raw));
                cells.push(
                    cell.ok_or_else(|| table.error(format!("a value of `{name}` is no {}", reading.kind)))?,
                );
            }
            self.loader.push(&cells, || "a row".into()).map_err(|problem| table.error(problem))?;
            if let Some(Some(key)) = values.get(table.columns.len()) {
                String::from_utf8_lossy(key).as_ref().clone_into(&mut last);
                self.keys.extend([&last, " "]);
            }
            let is_pause = self.loader.next_row.is_multiple_of(THROTTLED_ROWS);
            if self.loader.bytes() >= self.bytes || is_pause && self.began.elapsed() > BATCH_AGE {
                is_wanted = self.flush();
            }
            if is_pause {
                table.throttle();
            }
            Ok(is_wanted)
        })?;
        Ok(is_wanted.then_some((rows, last)))
    }

    /// Whether more rows are wanted.
    fn flush(&mut self) -> bool {
        self.began = Instant::now();
        self.loader.finish().is_none_or(|mut batch| {
            batch.keys = std::mem::take(&mut self.keys);
            (self.emit)(batch)
        })
    }
}
