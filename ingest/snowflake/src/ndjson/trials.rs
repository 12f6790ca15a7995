//! Which compressor suits each table. Long prose, or text without gaps, compresses better with libzstd.

use std::collections::HashMap;

/// How many batches follow one trial.
const BATCHES: u32 = 32;
/// A table whose columns come and go has many names, so the list is bounded.
const MAX_TABLES: usize = 4096;
/// A trial has one block, which favours libzstd: the benchmark's orders take about 11 points more there than in a
/// whole batch.
const HANDICAP_PERCENT: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    ByRows,
    Library,
}

/// Each table's method, and for how many more batches it holds.
#[derive(Default)]
pub struct Trials(HashMap<u64, (Method, u32)>);

impl Trials {
    /// `None` when a trial is due.
    pub fn recall(&mut self, table: u64) -> Option<Method> {
        let (method, left) = self.0.get_mut(&table)?;
        *left = left.checked_sub(1)?;
        Some(*method)
    }

    /// Takes the sizes that each method made of the same text.
    pub fn judge(&mut self, table: u64, by_rows: usize, library: usize) -> Method {
        let is_as_small = 100 * by_rows <= (100 + HANDICAP_PERCENT) * library;
        let method = if is_as_small { Method::ByRows } else { Method::Library };
        if self.0.len() >= MAX_TABLES {
            self.0.clear();
        }
        self.0.insert(table, (method, BATCHES));
        method
    }
}
