//! `snowsink verify`

use anyhow::{Result, ensure};
use snowsink_ops::verify::{self, Comparison, Options, Part};

use crate::context::TargetArgs;
use crate::logging;
use crate::output::{self, count, printable, say};
use crate::source::{SourceArgs, require_exports};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { target, source, options }: Args) -> Result<()> {
    if options.url()?.is_none() {
        require_exports(&options.against)?;
    }
    let config = target.load(&source.overrides)?;
    let is_asked_for = source.from.is_some() || source.overrides.brokers.is_some();
    let reads_source = !options.skip.contains(&Part::Source) && (options.against.is_empty() || is_asked_for);
    let source = if reads_source { source.open_with_topics(&config)? } else { None };
    options.range.validate(source.is_some())?;
    let context = target.open(&config)?;
    context.sign_in()?;
    if reads_source && source.is_none() {
        logging::tell("there are no brokers and no dump, so no changelog is compared with its source");
    }
    let comparisons = verify::run(&context, source.as_ref(), &options, |table, text| {
        say(&printable(&format!("{}: {text}", table.name)))
    })?;
    say(&summary(&comparisons));
    let differences = comparisons.iter().map(|it| it.differences).sum();
    let fix = "`snowsink resync` makes a current-state table equal its database or an export";
    ensure!(differences == 0, "{} difference(s)\n{fix}", count(differences));
    Ok(())
}

fn summary(comparisons: &[Comparison]) -> String {
    let line = |it: &Comparison| {
        let note = |(note, times): &(&str, u64)| match times {
            0 => note.to_string(),
            _ => format!("{} {note}", count(*times)),
        };
        let notes: Vec<_> = it.notes.iter().map(note).collect();
        [it.table.name.clone(), it.what.into(), count(it.rows), count(it.differences), notes.join("\n")]
    };
    output::table(&["table", "comparison", "rows", "differences", "notes"], comparisons.iter().map(line))
}
