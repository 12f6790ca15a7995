//! From a file to request bodies, in two stages that each run on a thread.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use snowsink_decode::{Counts, Shape};
use snowsink_snowflake::ndjson::{Body, Encoder, MAX_BODY_BYTES};

use super::job::Job;
use crate::export::{Destination, Export, ExportBatch, ExportError};
use snowsink_engine::now_ms;
use snowsink_engine::target::Snowflake;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub rows: u64,
    pub counts: Counts,
    pub skipped: u64,
}

pub(super) struct Encoded {
    pub bodies: Vec<Body>,
    pub shape: Arc<Shape>,
    pub next_row: u64,
    /// Without the rows of the bodies.
    pub rest: Tally,
}

/// Ends when the receiver has gone.
pub(super) fn decode(
    job: &Job<'_>,
    export: &Export,
    first_row: u64,
    destination: &Destination,
    out: &Sender<Result<ExportBatch, ExportError>>,
) {
    let read = || {
        let mut batches = export.read(first_row, destination)?;
        while let Some(batch) = batches.next(job.backfill.target.settings.tuning.batch_bytes)? {
            if out.send(Ok(batch)).is_err() {
                break;
            }
        }
        Ok(())
    };
    if let Err(problem) = read() {
        drop(out.send(Err(problem)));
    }
}

pub(super) fn encode(
    job: &Job<'_>,
    export: &Export,
    batches: &Receiver<Result<ExportBatch, ExportError>>,
    out: &Sender<Result<Encoded, ExportError>>,
) {
    let mut encoder = Encoder::new(job.backfill.target.binary_format());
    let mut encode = |ExportBatch { batch, next_row, mut skipped }: ExportBatch| {
        batch.warnings.iter().for_each(|warning| job.warn(export, warning));
        let now_ms = now_ms();
        let mut bodies = encoder.encode(&batch.rows, now_ms).map_err(|error| export.error(error))?;
        for body in bodies.extract_if(.., |body| body.bytes.len() > MAX_BODY_BYTES) {
            let problem = format!("row {} is larger than a request may be", body.first_offset + 1);
            if !job.backfill.options.lenient {
                return Err(
                    export.error(format!("{problem}; exclude its largest column, or skip it with --lenient"))
                );
            }
            job.warn(export, &format!("{problem}, and is skipped"));
            skipped += 1;
        }
        Ok(Encoded {
            bodies,
            shape: batch.shape,
            next_row,
            rest: Tally { rows: 0, counts: batch.counts, skipped },
        })
    };
    for batch in batches {
        if out.send(batch.and_then(&mut encode)).is_err() {
            break;
        }
    }
}
