//! `snowsink rebuild`, `clear-doubt` and `drop`

use std::io::Write;

use anyhow::{Result, ensure};

use crate::confirm::Confirmation;
use crate::context::TargetArgs;
use crate::logging::tell;
use crate::output::Stdout;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<String>,
}

pub fn rebuild(args: Args, accept_loss: bool) -> Result<()> {
    let context = args.target.context()?;
    // A slip in the last name should not come to light after an hour's work on the first.
    let mut specs = Vec::new();
    for typed in &args.tables {
        let spec = context.route_to(typed)?.spec;
        context.require_rebuildable(&spec)?;
        specs.push(spec);
    }
    for spec in specs {
        context.block_on(context.ddl.rebuild(&spec, accept_loss))?;
        tell(&format!("rebuilt {}", spec.table));
    }
    Ok(())
}

pub fn clear_doubt(args: Args) -> Result<()> {
    let context = args.target.context()?;
    for typed in &args.tables {
        let spec = context.route_to(typed)?.spec;
        context.require_changelog(&spec)?;
        let (table, causes) = (&spec.table, context.block_on(context.ddl.clear_doubts(&spec))?);
        if causes.is_empty() {
            tell(&format!("{table} is not in doubt"));
        }
        causes.iter().for_each(|cause| tell(&format!("cleared for {table}: {cause}")));
    }
    Ok(())
}

pub fn drop(args: Args, confirmation: Confirmation) -> Result<()> {
    let context = args.target.context()?;
    let mut plans = Vec::new();
    for typed in &args.tables {
        let spec = context.route_to(typed)?.spec;
        let plan = context.block_on(context.ddl.drop_plan(&spec))?;
        plan.steps.iter().try_for_each(|step| writeln!(Stdout, "{}", step.action))?;
        plan.kept
            .iter()
            .try_for_each(|object| writeln!(Stdout, "keep {object}, which is not this table's to drop"))?;
        ensure!(!plan.steps.is_empty(), "snowsink has no objects for {}; nothing was dropped", spec.table);
        plans.push((spec, plan));
    }
    confirmation.ask("This deletes the rows and the offset tokens. Stop the sink first.")?;
    for (spec, plan) in &plans {
        context.block_on(context.ddl.drop(spec, plan))?;
        tell(&format!("dropped {} object(s) of {}", plan.steps.len(), spec.table));
    }
    Ok(())
}
