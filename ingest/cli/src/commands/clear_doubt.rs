//! `snowsink clear-doubt`

use super::named;
use crate::config::Overrides;
use crate::context::TargetArgs;
use crate::logging::tell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// T, SCHEMA.T or DATABASE.SCHEMA.T.
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.target.load(&Overrides::default())?;
    let context = args.target.open(&config)?;
    let deployment = &context.deployment;
    for typed in &args.tables {
        let spec = named::route(&config.routing, deployment, typed)?.spec;
        deployment.require_changelog(&spec)?;
        let (table, causes) = (&spec.table, deployment.block_on(deployment.ddl.clear_doubts(&spec))?);
        if causes.is_empty() {
            tell(&format!("{table} is not in doubt"));
        }
        causes.iter().for_each(|cause| tell(&format!("cleared for {table}: {cause}")));
    }
    Ok(())
}
