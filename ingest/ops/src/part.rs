//! A part of a copy of a source table, which one channel loads: a file, or a key range of the table itself.

use std::fmt;

use crate::database::{Ranges, SourceTable};
use crate::error::{Error, Result};
use crate::export::{Destination, Emit, Export, Place};

pub(crate) enum Part<'a> {
    File(Export),
    Range { table: &'a SourceTable, ranges: Ranges, range: usize },
}

impl<'a> Part<'a> {
    pub fn of_table(table: &'a SourceTable, ranges: &Ranges) -> Vec<Self> {
        (0..ranges.count()).map(|range| Self::Range { table, ranges: ranges.clone(), range }).collect()
    }

    /// Hands `emit` the rows from `from` on, in batches of about `bytes`, for as long as it returns true.
    pub fn read(
        &self,
        from: &Place,
        destination: &Destination,
        bytes: usize,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        match self {
            Self::File(export) => {
                for batch in export.read(from.row, destination, bytes)? {
                    if !emit(batch?) {
                        break;
                    }
                }
                Ok(())
            }
            Self::Range { table, ranges, range } => {
                table.read((ranges, *range), from, destination, bytes, emit)
            }
        }
    }

    /// What a token needs beside its offset, for a row with this key.
    pub fn bookmark(&self, key: &str) -> Option<String> {
        match self {
            Self::Range { table, ranges, .. } if table.has_ranges() => Some(ranges.bookmark(key)),
            _ => None,
        }
    }

    pub fn error(&self, problem: impl fmt::Display) -> Error {
        Error::Input(format!("{self}: {problem}"))
    }
}

impl fmt::Display for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(export) => export.name.display().fmt(f),
            Self::Range { table, ranges, .. } if ranges.count() == 1 => table.fmt(f),
            Self::Range { table, range, .. } => write!(f, "{table}, range {}", range + 1),
        }
    }
}
