//! What the changelog has of some dead letters. A record can make a delete and a create, and Snowflake can reject
//! just one of them.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use snowsink_decode::meta;
use snowsink_engine::Fault;
use snowsink_engine::target::REJECTED_ROW;
use snowsink_tables::TableSpec;
use snowsink_tables::queries::changelog::RowOps;

use super::letter::Letter;
use crate::deployment::Deployment;

#[derive(Clone, Default, PartialEq)]
pub struct Landed {
    /// The offsets that have all their rows.
    pub whole: HashSet<i64>,
    /// Each row's offset, and whether it is a delete.
    rows: HashSet<(i64, bool)>,
}

impl Landed {
    /// `page` has letters of one partition and epoch.
    pub async fn of(deployment: &Deployment, spec: &TableSpec, page: &[Letter]) -> Result<Self, Fault> {
        let Some(Letter { at, epoch, .. }) = page.first() else { return Ok(Self::default()) };
        let changelog = deployment.topic_rows(spec, &at.topic).await?;
        let offsets = Vec::from_iter(page.iter().map(|letter| letter.offset));
        let stored = changelog.stored_rows(at.partition, *epoch, &offsets).await?;
        let mut whole: HashSet<_> = stored.iter().map(|(offset, _)| *offset).collect();
        let rows = kinds(&stored);

        let is_lone = |letter: &&Letter| {
            stored.contains(&(letter.offset, 'D')) != stored.contains(&(letter.offset, 'C'))
        };
        let lone = Vec::from_iter(page.iter().filter(is_lone));
        if lone.is_empty() {
            return Ok(Self { whole, rows });
        }
        let rejected = match changelog.rejected_rows(at.partition, *epoch, &offsets).await {
            Err(error) if error.sql_code().is_some() => HashSet::new(),
            rejected => kinds(&rejected?),
        };
        for Letter { offset, reason, .. } in lone {
            let [present, other] = [true, false].map(|it| (*offset, rows.contains(&(*offset, true)) == it));
            // If the error table no longer tells which row it was, only the record can.
            let is_unknown = reason.starts_with(REJECTED_ROW) && !rejected.contains(&present);
            if !rows.contains(&other) && (rejected.contains(&other) || is_unknown) {
                whole.remove(offset);
            }
        }
        Ok(Self { whole, rows })
    }

    /// Those of `batch` that the changelog does not have.
    pub fn lacking(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let offsets = batch.column_by_name(meta::OFFSET).and_then(|it| it.as_primitive_opt::<Int64Type>());
        let ops = batch.column_by_name(meta::OP).and_then(|it| it.as_string_opt::<i32>());
        let Some((offsets, ops)) = offsets.zip(ops) else {
            return Err(ArrowError::SchemaError("the rows have no __OFFSET or no __OP".into()));
        };
        let is_lacking = |(offset, op): (&i64, _)| Some(!self.rows.contains(&(*offset, op == Some("D"))));
        let lacking: BooleanArray = offsets.values().iter().zip(ops).map(is_lacking).collect();
        arrow_select::filter::filter_record_batch(batch, &lacking)
    }
}

fn kinds(rows: &RowOps) -> HashSet<(i64, bool)> {
    rows.iter().map(|(offset, op)| (*offset, *op == 'D')).collect()
}
