//! The changelog's rows that lie in another schema's time.

use itertools::Itertools;
use snowsink_model::{Key, Moment, SourceSchema, meta};

use super::model::Model;
use super::text::{is_first, subquery};

impl Model<'_> {
    /// A query for the first row of each schema id that surely came between two other `schemas`, or after the last.
    /// `PLACE` is that of the one before it.
    pub fn rows_of_other_schemas(&self, schemas: &[&SourceSchema]) -> String {
        let (id, position) = (self.read(meta::SCHEMA_ID), self.read(meta::SOURCE_POS));
        let case = |at: usize| {
            let SourceSchema { id: left, since: since @ Moment { source_ms, emitted_ms, .. }, .. } =
                schemas[at];
            // A resend is emitted later, and positions start again after a failover, so the two must agree.
            let is_later = match since.log_position() {
                Some(its_position) => format!("{position} > {its_position}"),
                None => format!("c.__SOURCE_TS_MS > {source_ms}"),
            };
            let before_next = schemas.get(at + 1).map(|SourceSchema { id: next, since, .. }| {
                format!(" AND {id} <> {next} AND c.__POPSINK_TS_MS <= {}", since.emitted_ms)
            });
            format!(
                "WHEN {id} <> {left} AND {is_later} AND c.__POPSINK_TS_MS >= {emitted_ms}{} THEN {at}",
                before_next.unwrap_or_default()
            )
        };
        // A delete that has only its key takes the id of the row before it.
        let never_keyed = schemas.iter().all(|schema| schema.key == Key::Hash);
        let shows_schema = if never_keyed { "" } else { " AND c.__OP <> 'D'" };
        let rows = format!(
            "SELECT {id} AS SCHEMA_ID, c.__SOURCE_TS_MS AS SOURCE_MS, {position} AS SOURCE_POS,\n  \
             c.__POPSINK_TS_MS AS EMITTED_MS, CASE\n  {} END AS PLACE\n\
             FROM {} AS c WHERE {} IS DISTINCT FROM 'late'{shows_schema}",
            (1..schemas.len()).map(case).join("\n  "),
            self.spec.changelog(),
            self.read(meta::ORDER_HINT),
        );
        format!(
            "SELECT * FROM {} AS r WHERE r.PLACE IS NOT NULL\nQUALIFY {}",
            subquery(&rows),
            is_first("r.SCHEMA_ID, r.PLACE", "r.EMITTED_MS")
        )
    }
}
