//! `snowsink plan`: the DDL that a run would issue, as a SQL script. Changes nothing.

use std::io::Write;

use anyhow::{Result, ensure};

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

pub fn run(args: Args) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let (source, wanted) = (args.source.open(&config)?, args.source.topics(&config)?);
    let plans = snowsink_ops::plan(&*args.target.open(&config)?, &source, &wanted, args.sampling.sample)?;
    let mut out = output::Stdout;
    for plan in &plans {
        for (action, sql) in &plan.steps {
            writeln!(out, "{}\n{sql};\n", comment(action))?;
        }
        if let Some(problem) = &plan.problem {
            writeln!(out, "{}\n", comment(&format!("PROBLEM with {}: {problem}", plan.table)))?;
        }
    }
    let changed: Vec<_> = plans.iter().map(|plan| plan.steps.len()).filter(|steps| *steps > 0).collect();
    logging::tell(&format!(
        "{} statement(s) for {} table(s), going by {} record(s). Nothing was changed.",
        changed.iter().sum::<usize>(),
        changed.len(),
        output::count(plans.iter().map(|plan| plan.records).sum()),
    ));
    let problems = plans.iter().filter(|plan| plan.problem.is_some()).count();
    ensure!(problems == 0, "a run would have a problem with {problems} table(s); see PROBLEM in the plan");
    Ok(())
}

/// On one line, so that no name can end the comment and become SQL.
fn comment(text: &str) -> String {
    format!("-- {}", text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " "))
}
