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
        // A clock can step back and positions can start again, so nothing is sure unless all three agree.
        let is = |side: char, moment: &Moment| {
            let Moment { source_ms, emitted_ms, .. } = moment;
            let by_log = match moment.position.as_ref().and_then(|digits| digits.parse::<i128>().ok()) {
                Some(its) => format!("{position} {side} {its} AND c.__SOURCE_TS_MS {side}= {source_ms}"),
                None => format!("c.__SOURCE_TS_MS {side} {source_ms}"),
            };
            format!("{by_log} AND c.__POPSINK_TS_MS {side}= {emitted_ms}")
        };
        let case = |at: usize| {
            let neighbours = schemas[at..].iter().take(2).zip(['>', '<']);
            let mut tests =
                neighbours.map(|(it, side)| format!("{id} <> {} AND {}", it.id, is(side, &it.since)));
            format!("WHEN {} THEN {at}", tests.join(" AND "))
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
