//! `snowsink plan`: the DDL that a run would issue, as a SQL script. Changes nothing.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use snowsink_engine::OnBadRecord;
use snowsink_ops::TABLES_AT_ONCE;
use snowsink_ops::sample::{self, TableSample};
use snowsink_snowflake::ObjectName;
use snowsink_tables::Ddl;
use snowsink_tables::queries::dead_letters;

use crate::context::TargetArgs;
use crate::source::{SampleArgs, SourceArgs};
use crate::{logging, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    sampling: SampleArgs,
}

#[derive(Default)]
struct TablePlan {
    /// What each statement does, and its text.
    steps: Vec<(String, String)>,
    problem: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let (source, wanted) = (args.source.open(&config)?, args.source.topics(&config)?);
    let context = args.target.open(&config)?;
    let deployment = &context.deployment;
    deployment.sign_in()?;
    let topics = deployment.topics(&source, &wanted)?;
    if topics.is_empty() {
        bail!("no topic of the source matches the topics asked for");
    }
    let (ddl, dead_letters) = (&deployment.ddl, &deployment.settings.dead_letter_table);
    let samples = sample::read(deployment, Some(ddl), &source, &topics, args.sampling.sample)?;
    let plans = stream::iter(&samples).map(async |(table, sample)| (table, plan(ddl, sample).await));
    let mut plans: Vec<_> = context.runtime.block_on(plans.buffered(TABLES_AT_ONCE).collect());
    plans.push((dead_letters, plan_dead_letters(dead_letters, &samples)));

    let mut out = output::Stdout;
    for (table, plan) in &plans {
        for (action, sql) in &plan.steps {
            writeln!(out, "{}\n{sql};\n", comment(action))?;
        }
        if let Some(problem) = &plan.problem {
            writeln!(out, "{}\n", comment(&format!("PROBLEM with {table}: {problem}")))?;
        }
    }
    let changed: Vec<_> = plans.iter().map(|(_, plan)| plan.steps.len()).filter(|steps| *steps > 0).collect();
    logging::tell(&format!(
        "{} statement(s) for {} table(s), going by {} record(s). Nothing was changed.",
        changed.iter().sum::<usize>(),
        changed.len(),
        output::count(samples.values().map(|sample| sample.records).sum()),
    ));
    match plans.iter().filter(|(_, plan)| plan.problem.is_some()).count() {
        0 => Ok(()),
        count => bail!("a run would have a problem with {count} table(s); see PROBLEM in the plan"),
    }
}

async fn plan(ddl: &Ddl, sample: &TableSample) -> TablePlan {
    if sample.stop.is_some() {
        return TablePlan { steps: Vec::new(), problem: sample.stop.clone() };
    }
    match ddl.plan(&sample.route.spec, sample.first_rows()).await {
        Ok((steps, problem)) => {
            TablePlan { steps: steps.into_iter().map(|step| (step.action, step.sql)).collect(), problem }
        }
        Err(error) => TablePlan { steps: Vec::new(), problem: Some(error.to_string()) },
    }
}

fn plan_dead_letters(table: &ObjectName, samples: &BTreeMap<ObjectName, TableSample>) -> TablePlan {
    let mut to_table = samples.values().filter(|sample| sample.route.on_bad_record == OnBadRecord::Table);
    let Some(example) = to_table.find_map(|sample| sample.first_bad_record.as_ref()) else {
        return TablePlan::default();
    };
    let statements = dead_letters::create_statements(table);
    let actions = [format!("create the table for dead letters, such as {example}"), "create its pipe".into()];
    TablePlan { steps: actions.into_iter().zip(statements).collect(), problem: None }
}

/// On one line, so that no name can end the comment and become SQL.
fn comment(text: &str) -> String {
    format!("-- {}", text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " "))
}
