//! Finds where the source has gone back to an earlier schema and no partition has told.
//!
//! A partition tells only of its own changes of schema. If it had no record under the schema in between, it sees no
//! change, and only its rows in the changelog show the return.

use std::sync::Arc;

use itertools::Itertools;
use snowsink_model::{Moment, Shape, SourceSchema};
use snowsink_snowflake::Row;

use crate::converge::Settled;
use crate::error::DdlError;
use crate::observe::Execute;
use crate::run::{Ddl, now_ms};
use crate::source::Source;
use crate::spec::TableSpec;

/// A process that starts this soon after a migration searches again, as the one before it may not have come to that.
const RECENT_MS: i64 = 86_400_000;
/// By then the rows that were on their way have landed.
const LANDING_MS: i64 = 300_000;

/// Until when the changelog must be searched, if rows of `shape` are near a migration. Each search wakes the warehouse.
pub(crate) fn search_until_ms(source: &Source, shape: &Shape) -> Option<i64> {
    let [_, .., newest] = &source.schemas[..] else { return None };
    let is_near = source.schemas.iter().any(|known| known.recorded_ms > now_ms() - RECENT_MS)
        || shape.schemas.iter().any(|seen| seen.follows != 0 || seen.id != newest.schema.id);
    (is_near && source.traits.several_partitions).then(|| now_ms() + LANDING_MS)
}

impl<S: Execute> Ddl<S> {
    pub(crate) async fn record_schema_returns(
        &self,
        spec: &TableSpec,
        settled: Arc<Settled>,
    ) -> Result<Arc<Settled>, DdlError> {
        let Settled { objects, source, .. } = &*settled;
        let schemas = source.schemas.iter().map(|known| &known.schema);
        let schemas = schemas.filter(|schema| !schema.fields.is_empty()).collect_vec();
        let is_followed = spec.has_derived_tables() && !source.has_parallel_schemas();
        let Some(model) = spec.model(objects, source).filter(|_| is_followed && schemas.len() > 1) else {
            return Ok(settled);
        };
        let action = format!("look for a return to an earlier schema in {}", spec.changelog());
        let rows = match self.observer(spec).run(action, &model.rows_of_other_schemas(&schemas)).await {
            Err(error) if error.sql_code().is_some() && !spec.mode().needs_warehouse() => return Ok(settled),
            rows => rows?,
        };
        let returns = rows.iter().filter_map(|row| schema_of(&row, &schemas)).collect_vec();
        if returns.is_empty() {
            return Ok(settled);
        }
        self.record(spec, |source| source.record(returns.iter().map(|schema| (schema, now_ms())))).await
    }
}

/// The row's schema from its time on, if the source had left that schema by then.
fn schema_of(row: &Row<'_>, schemas: &[&SourceSchema]) -> Option<SourceSchema> {
    let number = |column: &str| row.get(column)?.parse::<i64>().ok();
    let since = Moment {
        source_ms: number("source_ms")?,
        position: row.get("source_pos").map(String::from),
        emitted_ms: number("emitted_ms")?,
    };
    let (id, mut earlier) = (number("schema_id")?, schemas.iter().take(number("place")? as usize));
    let left = earlier.rfind(|schema| i64::from(schema.id) == id)?;
    Some(SourceSchema { since, follows: 0, ..(*left).clone() })
}
