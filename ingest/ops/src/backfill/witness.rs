//! Snowflake forgets a channel after 30 idle days. The changelog can still show that a file was loaded.

use std::error::Error;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use snowsink_decode::export::{Destination, PARTITION};
use snowsink_decode::meta::{self, HASH, OFFSET, POPSINK_TS_MS};

use super::Shared;
use crate::export::Export;

/// The first look is brief, since a new file fails it.
const WINDOW_BYTES: [usize; 2] = [1, 16 << 20];

/// Whether one earlier load holds exactly this file's rows. In doubt the file is loaded, which loses nothing.
pub(super) fn has_file(shared: &Shared<'_>, export: &Export, destination: &Destination) -> bool {
    let ask = |what: &str, condition: &str| -> Result<Vec<Vec<Option<String>>>, Box<dyn Error>> {
        let (changelog, partition) = (shared.backfill.route.spec.changelog(), meta::PARTITION);
        let query = format!("SELECT {what} FROM {changelog} WHERE {partition} = {PARTITION} AND {condition}");
        Ok(shared.runtime.block_on(shared.backfill.target.sql.execute(&query))?.data)
    };
    let search = || -> Result<bool, Box<dyn Error>> {
        let (mut batches, mut loads) = (export.read(0, destination)?, None::<Vec<i64>>);
        let mut first_row = 0;
        while let Some(next) = batches.next(WINDOW_BYTES[usize::from(loads.is_some())])? {
            let column = |name| next.batch.rows.column_by_name(name);
            let (Some(offsets), Some(hashes)) = (column(OFFSET), column(HASH)) else { continue };
            let (offsets, hashes) =
                (offsets.as_primitive::<Int64Type>(), hashes.as_primitive::<Decimal128Type>());
            let texts =
                |(offset, hash): (&i64, &i128)| vec![Some(offset.to_string()), Some(hash.to_string())];
            let rows: Vec<_> = offsets.values().iter().zip(hashes.values()).map(texts).collect();
            let candidates = match loads.take() {
                Some(loads) => loads,
                None => {
                    let same_row =
                        format!("{OFFSET} = {} AND {HASH} = {}", offsets.value(0), hashes.value(0));
                    ask(POPSINK_TS_MS, &same_row)?
                        .iter()
                        .filter_map(|row| row.first()?.as_deref()?.parse().ok())
                        .collect()
                }
            };
            let mut left = Vec::new();
            for load in candidates {
                let window = format!(
                    "{POPSINK_TS_MS} = {load} AND {OFFSET} >= {first_row} AND {OFFSET} < {}",
                    next.next_row
                );
                if ask(&format!("{OFFSET}, {HASH}"), &format!("{window} ORDER BY {OFFSET}"))? == rows {
                    left.push(load);
                }
            }
            if left.is_empty() {
                return Ok(false);
            }
            (loads, first_row) = (Some(left), next.next_row);
        }
        for load in loads.unwrap_or_default() {
            if ask(OFFSET, &format!("{POPSINK_TS_MS} = {load} AND {OFFSET} >= {first_row} LIMIT 1"))?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    };
    search().unwrap_or_else(|error| {
        shared.warn(export, &format!("cannot tell whether it was loaded more than 30 days ago: {error}"));
        false
    })
}
