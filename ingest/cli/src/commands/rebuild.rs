//! `snowsink rebuild`

use anyhow::{bail, ensure};
use snowsink_tables::{CurrentMode, Ddl};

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
    let ddl = Ddl::new(context.session.sql());
    context.runtime.block_on(async {
        // A slip in the last name should not come to light after an hour's work on the first.
        let mut specs = Vec::new();
        for typed in &args.tables {
            let spec = named::route(&config.routing, &ddl, typed).await?.spec;
            let (table, changelog) = (&spec.table, spec.changelog());
            if spec.mode() == CurrentMode::None && !spec.history {
                bail!("{table} has no current-state table to rebuild: `current` is \"none\" or `append_suffix` is empty");
            }
            ensure!(ddl.observe(&spec).await?.is_some(), "there is no changelog {changelog}; check the table's name");
            ensure!(ddl.latest(&spec).await?.is_some(), "the key of {table} is not known yet; set `key`, or let a row arrive");
            specs.push(spec);
        }
        for spec in specs {
            ddl.rebuild(&spec, args.accept_loss).await?;
            tell(&format!("rebuilt {}", spec.table));
        }
        Ok(())
    })
}
