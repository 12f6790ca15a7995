//! `snowsink drop`

use std::io::{Write, stdin};

use anyhow::ensure;

use super::named;
use crate::config::Overrides;
use crate::context::TargetArgs;
use crate::logging::tell;
use crate::output::Stdout;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Do not ask.
    #[arg(long, short)]
    yes: bool,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.target.load(&Overrides::default())?;
    let context = args.target.open(&config)?;
    let ddl = &context.deployment.ddl;

    let mut plans = Vec::new();
    for typed in &args.tables {
        let spec = named::route(&config.routing, &context.deployment, typed)?.spec;
        let plan = context.runtime.block_on(ddl.drop_plan(&spec))?;
        plan.steps.iter().try_for_each(|step| writeln!(Stdout, "{}", step.action))?;
        plan.kept
            .iter()
            .try_for_each(|object| writeln!(Stdout, "keep {object}, which is not this table's to drop"))?;
        ensure!(!plan.steps.is_empty(), "snowsink has no objects for {}; nothing was dropped", spec.table);
        plans.push((spec, plan));
    }
    ensure!(args.yes || is_confirmed()?, "nothing was dropped; answer `yes`, or pass --yes");
    for (spec, plan) in &plans {
        context.runtime.block_on(ddl.drop(spec, plan))?;
        tell(&format!("dropped {} object(s) of {}", plan.steps.len(), spec.table));
    }
    Ok(())
}

fn is_confirmed() -> anyhow::Result<bool> {
    tell("This deletes the rows and the offset tokens. Stop the sink first. Drop them? [y/N]");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
