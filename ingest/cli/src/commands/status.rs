//! `snowsink status`

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanDuration;
use snowsink_ops::status::{self, TableStatus};

use crate::logging;
use crate::output::{self, Format};
use crate::source::Common;

pub fn run(args: Common) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let source = args.source.open_with_topics(&config)?;
    let deployment = &args.target.open(&config)?;
    deployment.sign_in()?;
    // With Kafka away, what Snowflake has is still worth showing.
    let topics = source.as_ref().map_or(Ok(Vec::new()), |(source, wanted)| deployment.topics(source, wanted));
    let mut tables = status::tables(deployment, topics.as_deref().unwrap_or_default())?;
    let ages = match (&source, &topics) {
        (Some((source, _)), Ok(topics)) => status::add_source_ages(&mut tables, source, topics),
        _ => Ok(()),
    };
    print(args.format, &tables)?;
    topics?;
    ages?;
    let unread = tables.iter().filter(|table| table.is_unread).count();
    ensure!(unread == 0, "{unread} table(s) could not be read");
    Ok(())
}

fn print(format: Format, tables: &[TableStatus]) -> Result<()> {
    let mut out = output::Stdout;
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(tables)?)?,
        Format::Jsonl => tables.iter().try_for_each(|table| writeln!(out, "{}", serde_json::json!(table)))?,
        Format::Table if tables.is_empty() => logging::tell("There are no tables yet."),
        Format::Table => writeln!(out, "{}", for_people(tables))?,
    }
    Ok(())
}

fn for_people(tables: &[TableStatus]) -> String {
    let one_schema = tables
        .windows(2)
        .all(|pair| (&pair[0].database, &pair[0].schema) == (&pair[1].database, &pair[1].schema));
    let name = |it: &TableStatus| {
        if one_schema { it.table.clone() } else { format!("{}.{}.{}", it.database, it.schema, it.table) }
    };
    let number = |number: Option<i64>| number.map(|number| number.to_string()).unwrap_or_default();
    let partitions =
        || tables.iter().flat_map(|table| table.partitions.iter().map(move |partition| (table, partition)));
    let positions = output::table(
        &["table", "topic", "partition", "committed", "end", "lag"],
        partitions().map(|(table, it)| {
            [
                name(table),
                it.topic.clone(),
                it.partition.to_string(),
                number(it.committed),
                number(it.end),
                number(it.lag),
            ]
        }),
    );
    let states = output::table(
        &[
            "table",
            "health",
            "lag",
            "last heard from",
            "current state",
            "kept by",
            "generation",
            "last refresh",
        ],
        tables.iter().map(|it| {
            let mode = serde_json::json!(it.mode).as_str().unwrap_or_default().to_owned();
            [
                name(it),
                health(it).into(),
                number(it.lag),
                last_heard(it),
                it.state.clone().unwrap_or_default(),
                mode,
                number(it.generation.map(i64::from)),
                it.last_refresh.clone().unwrap_or_default(),
            ]
        }),
    );
    // Too long for a cell.
    let notes = tables.iter().flat_map(|table| {
        let errors = table.last_error.iter().map(|error| format!("last error: {error}"));
        let problems = table
            .partitions
            .iter()
            .filter_map(|it| Some(format!("partition {}: {}", it.partition, it.problem.as_ref()?)));
        let pending = table.pending.iter().map(|action| format!("a run would {action}"));
        errors
            .chain(table.in_doubt.iter().map(|cause| format!("in doubt: {cause}")))
            .chain(problems)
            .chain(pending)
            .map(|note| output::printable(&format!("{}: {note}", name(table))))
    });
    [states].into_iter().chain(notes).chain([positions]).collect::<Vec<_>>().join("\n")
}

/// The worst of what the notes spell out.
fn health(table: &TableStatus) -> &'static str {
    match table {
        _ if table.partitions.iter().any(|partition| partition.problem.is_some()) => "stopped",
        TableStatus { last_error: Some(_), .. } => "error",
        _ if !table.in_doubt.is_empty() => "in doubt",
        _ if table.state.as_deref().is_some_and(|state| state != "RUNNING") => "not refreshing",
        _ => "ok",
    }
}

fn last_heard(table: &TableStatus) -> String {
    match (&table.source, table.source_age_seconds) {
        (Some(source), Some(age)) => {
            format!("{source}, {} ago", HumanDuration(Duration::from_secs(age.unsigned_abs())))
        }
        (Some(source), None) => format!("{source}, no records"),
        (None, _) => String::new(),
    }
}
