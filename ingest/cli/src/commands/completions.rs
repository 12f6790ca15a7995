//! `snowsink completions`

use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> anyhow::Result<()> {
    // Into memory first, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "snowsink", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
