//! `snowsink clear-doubt`

use anyhow::ensure;
use snowsink_tables::Ddl;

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
    let ddl = Ddl::new(context.session.sql());
    context.runtime.block_on(async {
        for typed in &args.tables {
            let spec = named::route(&config.routing, &ddl, typed).await?.spec;
            let (table, changelog) = (&spec.table, spec.changelog());
            ensure!(
                ddl.observe(&spec).await?.is_some(),
                "there is no changelog {changelog}; check the table's name"
            );
            let causes = ddl.clear_doubts(&spec).await?;
            if causes.is_empty() {
                tell(&format!("{table} is not in doubt"));
            }
            causes.iter().for_each(|cause| tell(&format!("cleared for {table}: {cause}")));
        }
        Ok(())
    })
}
