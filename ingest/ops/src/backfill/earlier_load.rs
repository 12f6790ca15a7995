//! Snowflake forgets a channel after 30 idle days. The changelog can still show that a file was loaded.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use snowsink_decode::meta::{HASH, OFFSET};
use snowsink_tables::queries::changelog::BackfillRows;

use super::job::Job;
use crate::error::Result;
use crate::export::{Destination, Export};

/// The first look is brief, since a new file fails it.
const WINDOW_BYTES: [usize; 2] = [1, 16 << 20];

/// Whether one earlier load holds exactly this file's rows. In doubt the file is loaded, which loses nothing.
pub(super) fn has_file(job: &Job<'_>, export: &Export, destination: &Destination) -> bool {
    let stored = BackfillRows { sql: &job.backfill.target.sql, spec: &job.backfill.route.spec };
    job.runtime.block_on(search(&stored, export, destination)).unwrap_or_else(|error| {
        job.warn(export, &format!("cannot tell whether it was loaded more than 30 days ago: {error}"));
        false
    })
}

async fn search(stored: &BackfillRows<'_>, export: &Export, destination: &Destination) -> Result<bool> {
    let (mut batches, mut loads, mut first_row) = (export.read(0, destination)?, None::<Vec<i64>>, 0);
    while let Some(next) = batches.next(WINDOW_BYTES[usize::from(loads.is_some())])? {
        let column = |name| next.batch.rows.column_by_name(name);
        let (Some(offsets), Some(hashes)) = (column(OFFSET), column(HASH)) else { continue };
        let (offsets, hashes) =
            (offsets.as_primitive::<Int64Type>(), hashes.as_primitive::<Decimal128Type>());
        let rows: Vec<_> = offsets.values().iter().copied().zip(hashes).collect();
        let candidates = match loads.take() {
            Some(loads) => loads,
            None => stored.loads_with_row(offsets.value(0), hashes.value(0)).await?,
        };
        let mut left = Vec::new();
        for load in candidates {
            if stored.hashes(load, first_row..next.next_row).await? == rows {
                left.push(load);
            }
        }
        if left.is_empty() {
            return Ok(false);
        }
        (loads, first_row) = (Some(left), next.next_row);
    }
    for load in loads.unwrap_or_default() {
        if !stored.has_rows_from(load, first_row).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
