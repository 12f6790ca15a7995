//! `snowsink sql`

use std::io::{Read, Write};

use crate::context::TargetArgs;
use crate::logging::usage;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The statement. `-` reads it from standard input.
    sql: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    /// One JSON object for each row.
    Jsonl,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let statement = statement(args.sql)?;
    let context = args.target.context()?;
    let rows = context.block_on(context.sql.execute(&statement))?;
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    match args.format {
        Format::Table => writeln!(out, "{}", output::result_table(&rows))?,
        Format::Jsonl => rows.iter().try_for_each(|row| writeln!(out, "{}", row.to_json()))?,
    }
    Ok(out.flush()?)
}

fn statement(mut text: String) -> anyhow::Result<String> {
    if text == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        text = snowsink_snowflake::decode_text(&bytes)
            .map_err(|error| usage(format!("standard input: {error}")))?;
    }
    anyhow::ensure!(!text.trim().is_empty(), usage("the statement is empty"));
    Ok(text)
}
