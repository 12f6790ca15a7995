//! `snowsink rebuild`

use anyhow::{bail, ensure};
use snowsink_tables::CurrentMode;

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
    /// Rebuild even if the table has rows that its changelog no longer has. They are lost.
    #[arg(long)]
    accept_loss: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.target.load(&Overrides::default())?;
    let context = args.target.open(&config)?;
    let deployment = &context.deployment;
    // A slip in the last name should not come to light after an hour's work on the first.
    let mut specs = Vec::new();
    for typed in &args.tables {
        let spec = named::route(&config.routing, deployment, typed)?.spec;
        let table = &spec.table;
        if spec.mode() == CurrentMode::None && !spec.history {
            bail!(
                "{table} has no current-state table to rebuild: `current` is \"none\" or `append_suffix` is empty"
            );
        }
        deployment.require_changelog(&spec)?;
        let has_key = deployment.block_on(deployment.ddl.latest(&spec))?.is_some();
        ensure!(has_key, "the key of {table} is not known yet; set `key`, or let a row arrive");
        specs.push(spec);
    }
    for spec in specs {
        deployment.block_on(deployment.ddl.rebuild(&spec, args.accept_loss))?;
        tell(&format!("rebuilt {}", spec.table));
    }
    Ok(())
}
