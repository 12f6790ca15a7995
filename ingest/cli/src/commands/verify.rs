//! `snowsink verify`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use snowsink_engine::Route;
use snowsink_ops::verify::{self, Comparison, OffsetRange, Report};
use snowsink_snowflake::ObjectName;

use super::named;
use crate::context::TargetArgs;
use crate::export::ExportArgs;
use crate::logging;
use crate::output::{self, count, printable};
use crate::source::SourceArgs;
use crate::usage::usage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    /// Only this table: T, SCHEMA.T or DATABASE.SCHEMA.T. May be repeated.
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Only this partition of each topic. May be repeated.
    #[arg(long = "partition", value_name = "N")]
    partitions: Vec<i32>,
    /// Begin each partition here, and not at its earliest record.
    #[arg(long, value_name = "OFFSET")]
    first_offset: Option<i64>,
    /// End each partition here, and not at its latest record.
    #[arg(long, value_name = "OFFSET")]
    last_offset: Option<i64>,
    /// Count records that the sink has not committed yet as missing.
    #[arg(long)]
    complete: bool,
    /// Compare the current state with this export of the source table, Parquet or CSV.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    against: Vec<PathBuf>,
    /// Leave out a comparison.
    #[arg(long, value_enum, value_name = "PART")]
    skip: Vec<Part>,
    /// Compare the current state as it is, without bringing it up to date first.
    #[arg(long)]
    no_refresh: bool,
    /// How many differences to show of each comparison. All are counted.
    #[arg(long, value_name = "N", default_value_t = 20)]
    show: u64,
    #[command(flatten)]
    export: ExportArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Kafka or the dump against the changelog.
    Source,
    /// The current state against the changelog.
    Current,
}

pub fn run(args: Args) -> Result<()> {
    let options = args.export.options(&args.against)?;
    let range = OffsetRange {
        partitions: args.partitions,
        first_offset: args.first_offset,
        last_offset: args.last_offset,
    };
    if range.first_offset.zip(range.last_offset).is_some_and(|(first, last)| first > last) {
        return Err(usage("`--first-offset` is above `--last-offset`"));
    }
    let config = args.target.load(&args.source.overrides)?;
    let is_asked_for = args.source.from.is_some() || args.source.overrides.brokers.is_some();
    let reads_source = !args.skip.contains(&Part::Source) && (args.against.is_empty() || is_asked_for);
    let source = if reads_source { args.source.open_if_given(&config)? } else { None };
    let is_limited = !range.partitions.is_empty() || range.first_offset.or(range.last_offset).is_some();
    if source.is_none() && (is_limited || args.complete) {
        return Err(usage(
            "a range of offsets and `--complete` need a source: set `brokers`, or use `--from`",
        ));
    }
    let context = args.target.open(&config)?;
    let (deployment, router) = (&context.deployment, &context.deployment.router);
    deployment.sign_in()?;

    let mut topics = match &source {
        Some(source) => deployment.topics(source, &args.source.topics(&config)?)?,
        None => Vec::new(),
    };
    let mut routes: BTreeMap<ObjectName, Route> = BTreeMap::new();
    for typed in &args.tables {
        let route = named::route(&config.routing, deployment, typed)?;
        deployment.require_changelog(&route.spec)?;
        routes.insert(route.spec.table.clone(), route);
    }
    if !args.tables.is_empty() {
        topics.retain(|topic| routes.contains_key(&router.route(&topic.name).spec.table));
    } else if source.is_some() {
        let all = topics.iter().map(|topic| router.route(&topic.name));
        routes.extend(all.map(|route| (route.spec.table.clone(), Route::clone(&route))));
    } else {
        let tables = deployment.existing_tables()?;
        routes.extend(tables.into_keys().map(|table| (table.clone(), router.route_to(&table))));
    }
    if !args.against.is_empty() && routes.len() != 1 {
        return Err(usage("`--against` compares one table; name it with `--table`"));
    }

    let mut report =
        Report::new(args.show, |table, text| print(&printable(&format!("{}: {text}", table.name))));
    match &source {
        Some(_) if topics.is_empty() => {
            bail!("the source has no topic for this; check the topics and `--table`")
        }
        Some(source) => {
            verify::compare_changelogs(deployment, source, &topics, &range, args.complete, &mut report)?
        }
        None if reads_source => {
            logging::tell("there are no brokers and no dump, so no changelog is compared with its source")
        }
        None => {}
    }
    for route in routes.values() {
        if !args.skip.contains(&Part::Current) {
            verify::compare_current(deployment, &route.spec, !args.no_refresh, &mut report)?;
        }
        if !args.against.is_empty() {
            verify::compare_export(deployment, route, &args.against, &options, &mut report)?;
        }
    }
    ensure!(
        !report.comparisons.is_empty(),
        "there is nothing to compare; check the configuration and the range"
    );
    let differences = report.comparisons.iter().map(|it| it.differences).sum();
    print_summary(report.comparisons);
    ensure!(differences == 0, "{} difference(s)", count(differences));
    Ok(())
}

fn print_summary(mut comparisons: Vec<Comparison>) {
    comparisons.sort_by(|left, right| left.table.cmp(&right.table));
    let line = |it: &Comparison| {
        let note = |(note, times): &(&str, u64)| match times {
            0 => note.to_string(),
            _ => format!("{} {note}", count(*times)),
        };
        let notes: Vec<_> = it.notes.iter().map(note).collect();
        [it.table.name.clone(), it.what.into(), count(it.rows), count(it.differences), notes.join("\n")]
    };
    print(&output::table(
        &["table", "comparison", "rows", "differences", "notes"],
        comparisons.iter().map(line),
    ));
}

/// A closed pipe must not turn a failed check into a success, so a failure to print is no error.
fn print(text: &str) {
    drop(writeln!(std::io::stdout(), "{text}"));
}
