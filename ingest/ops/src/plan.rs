//! The DDL that a run would issue. Changes nothing.

use futures_util::{StreamExt, stream};
use snowsink_engine::OnBadRecord;
use snowsink_engine::source::Topics;
use snowsink_snowflake::ObjectName;
use snowsink_tables::Ddl;
use snowsink_tables::queries::dead_letters;

use crate::deployment::{Deployment, TABLES_AT_ONCE};
use crate::error::Result;
use crate::sample::{self, TableSample};
use crate::source::Source;

pub struct TablePlan {
    pub table: ObjectName,
    /// How many records it goes by.
    pub records: u64,
    /// What each statement does, and its text.
    pub steps: Vec<(String, String)>,
    pub problem: Option<String>,
}

/// Goes by `sample_size` records at each end of each partition.
pub fn plan(
    deployment: &Deployment,
    source: &Source,
    wanted: &Topics,
    sample_size: u32,
) -> Result<Vec<TablePlan>> {
    deployment.sign_in()?;
    let topics = deployment.require_topics(source, wanted)?;
    let samples = sample::read(deployment, Some(&deployment.ddl), source, &topics, sample_size)?;
    let plans = stream::iter(samples.values()).map(|sample| plan_table(&deployment.ddl, sample));
    let mut plans: Vec<_> = deployment.block_on(plans.buffered(TABLES_AT_ONCE).collect());

    let mut to_table = samples.values().filter(|sample| sample.route.on_bad_record == OnBadRecord::Table);
    if let Some(example) = to_table.find_map(|sample| sample.first_bad_record.as_ref()) {
        let table = deployment.settings.dead_letter_table.clone();
        let actions =
            [format!("create the table for dead letters, such as {example}"), "create its pipe".into()];
        let steps = actions.into_iter().zip(dead_letters::create_statements(&table)).collect();
        plans.push(TablePlan { table, records: 0, steps, problem: None });
    }
    Ok(plans)
}

async fn plan_table(ddl: &Ddl, sample: &TableSample) -> TablePlan {
    let spec = &sample.route.spec;
    let (steps, problem) = match &sample.stop {
        Some(reason) => (Vec::new(), Some(reason.clone())),
        None => ddl
            .plan(spec, sample.first_rows())
            .await
            .unwrap_or_else(|error| (Vec::new(), Some(error.to_string()))),
    };
    let steps = steps.into_iter().map(|step| (step.action, step.sql)).collect();
    TablePlan { table: spec.table.clone(), records: sample.records, steps, problem }
}
