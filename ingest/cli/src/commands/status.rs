//! `snowsink status`: where each table stands. It opens no channel, so a running sink is not disturbed.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use regex::Regex;
use serde::Serialize;
use snowsink_engine::channel_name::{ChannelRole, channel_name};
use snowsink_engine::settings::{Route, Router};
use snowsink_engine::source::TopicPartition;
use snowsink_engine::target::Target;
use snowsink_engine::token::Token;
use snowsink_snowflake::{ObjectName, SqlClient};
use snowsink_tables::{CurrentMode, TableSpec};

use super::common::Common;
use crate::config::Config;
use crate::listing::Format;
use crate::position::{self, Position};
use crate::sample::TABLES_AT_ONCE;
use crate::source::Topic;
use crate::{inventory, logging, output};

#[derive(clap::Args)]
#[command(mut_arg("format", |format| format.help("As a table for people, or as JSON")))]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

#[derive(Default, Serialize)]
struct TableStatus {
    database: String,
    schema: String,
    table: String,
    /// Unknown without a source.
    lag: Option<i64>,
    mode: Option<CurrentMode>,
    state: Option<String>,
    /// Rises with each change of the table's columns.
    generation: Option<u32>,
    last_refresh: Option<String>,
    last_error: Option<String>,
    /// Why the current state may differ from the source.
    in_doubt: Vec<String>,
    /// What a run would change first.
    pending: Vec<String>,
    partitions: Vec<PartitionStatus>,
}

#[derive(Default, Serialize)]
struct PartitionStatus {
    topic: String,
    partition: i32,
    /// The offset of the last record that made a committed row.
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    problem: Option<String>,
}

/// A table, with the topic that made it and those of the source that lead to it.
#[derive(Default)]
struct Subject<'a> {
    first_topic: Option<String>,
    topics: Vec<&'a Topic>,
}

pub fn run(Args { common: args }: Args) -> Result<()> {
    let config = args.target.load(&args.source.overrides)?;
    let source = args.source.open_if_given(&config)?;
    let wanted = source.as_ref().map(|_| args.source.topics(&config)).transpose()?;
    let context = args.target.open(&config)?;
    let (target, sql) = (position::target(&context)?, context.session.sql());
    // With Kafka away, what Snowflake has is still worth showing.
    let listed = source.as_ref().zip(wanted).map_or(Ok(Vec::new()), |(source, wanted)| {
        source.topics_for_tables(&wanted, config.dead_letter_topic.as_deref())
    });
    let topics = listed.as_deref().unwrap_or_default();

    let mut subjects = BTreeMap::<ObjectName, Subject<'_>>::new();
    config.routing.learn(&mut topics.iter().map(|topic| &*topic.name));
    for topic in topics {
        subjects.entry(config.routing.route(&topic.name).spec.table.clone()).or_default().topics.push(topic);
    }
    for (table, topic) in context.runtime.block_on(inventory::tables(&sql, &config.routing))? {
        subjects.entry(table).or_default().first_topic = Some(topic);
    }
    let looks = stream::iter(&subjects).map(|(table, subject)| look(&config, &target, &sql, table, subject));
    let looks: Vec<_> = context.runtime.block_on(looks.buffered(TABLES_AT_ONCE).collect());
    let unread = looks.iter().filter(|look| look.is_err()).count();
    let mut tables: Vec<_> = looks.into_iter().map(|(Ok(status) | Err(status))| status).collect();
    // Heartbeats and the like make no table.
    tables.retain(|table| {
        table.lag != Some(0)
            || table.last_error.is_some()
            || table.mode.is_some()
            || table.partitions.iter().any(|it| it.committed.is_some())
    });
    print(args.format, &tables)?;
    listed?;
    if unread > 0 {
        bail!("{unread} table(s) could not be read");
    }
    Ok(())
}

/// `Err` holds as much as could be read, and the cause.
async fn look(
    config: &Config,
    target: &Target,
    sql: &SqlClient,
    table: &ObjectName,
    subject: &Subject<'_>,
) -> Result<Box<TableStatus>, Box<TableStatus>> {
    let ObjectName { database, schema, name } = table.clone();
    let mut status = Box::new(TableStatus { database, schema, table: name, ..TableStatus::default() });
    let route = config.routing.route_to(table);
    let filled = async {
        for topic in &subject.topics {
            status.partitions.extend(positions(target, &route, topic).await?);
        }
        if subject.topics.is_empty() {
            let topics = config.kafka.topics.names().iter().chain(&subject.first_topic);
            status.partitions =
                stored_positions(sql, &config.name, &route.spec, &topics.collect::<Vec<_>>()).await?;
        } else {
            status.lag = status.partitions.iter().map(|partition| partition.lag).sum();
        }
        let current = target.ddl.status(&route.spec).await?;
        let refreshed =
            current.health.data_timestamp_ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        (status.mode, status.state, status.generation) =
            (current.mode, current.health.state, current.generation);
        status.last_refresh = refreshed.map(|time| format!("{time:.0}"));
        status.last_error = current.health.problem.or(current.last_error);
        status.in_doubt = current.health.doubts;
        status.pending = current.pending.into_iter().map(|step| step.action).collect();
        anyhow::Ok(())
    };
    match filled.await {
        Ok(()) => Ok(status),
        Err(error) => Err(Box::new(TableStatus { last_error: Some(format!("{error:#}")), ..*status })),
    }
}

async fn positions(target: &Target, route: &Route, topic: &Topic) -> Result<Vec<PartitionStatus>> {
    let partitions: Vec<_> = topic.partitions.iter().map(|it| (&it.at, it.group.as_ref())).collect();
    let positions = Position::of(target, &route.spec, &partitions).await?;
    let siblings: Vec<_> = positions.iter().filter_map(Position::newest).collect();
    let statuses = topic.partitions.iter().zip(&positions).map(|(partition, position)| {
        let start = position.start(&topic.identity, siblings.clone(), route.channels_per_partition);
        let next = start.as_ref().ok().map(|start| start.from.unwrap_or(partition.earliest));
        let expired = next.filter(|next| *next < partition.earliest).map(|next| {
            format!("offsets {next} to {} have left the source before they were read", partition.earliest - 1)
        });
        PartitionStatus {
            topic: topic.name.clone(),
            partition: partition.at.partition,
            committed: position.newest().map(|token| token.offset).filter(|offset| *offset >= 0),
            end: Some(partition.end),
            lag: next.map(|next| (partition.end - next).max(0)),
            problem: start.err().or(expired),
        }
    });
    Ok(statuses.collect())
}

/// From the channels alone. Their names do not spell a topic exactly, so it is looked for among `topics`.
async fn stored_positions(
    sql: &SqlClient,
    sink: &str,
    spec: &TableSpec,
    topics: &[&String],
) -> Result<Vec<PartitionStatus>> {
    let prefix = sink.to_uppercase().replace(['.', '-'], "_");
    let pattern = Regex::new(&format!(r"^({prefix}_(.*)_[0-9A-F]{{8}}_(\d+))(?:_S\d+)?$"))?;
    let mut newest = BTreeMap::<(String, i32), Option<(u32, i64)>>::new();
    for channel in sql.execute(&format!("SHOW CHANNELS IN PIPE {}", spec.pipe())).await?.iter() {
        let Some(parts) = channel.get("name").and_then(|name| pattern.captures(name)) else { continue };
        let Ok(partition) = parts[3].parse() else { continue };
        let is_its = |topic: &&&String| {
            channel_name(sink, &TopicPartition::new(topic, partition), ChannelRole::Shard(0)) == parts[1]
        };
        let topic = topics.iter().find(is_its).map_or(&parts[2], |topic| topic);
        let token = channel.get("offset_token").and_then(|token| token.parse::<Token>().ok());
        let known = newest.entry((topic.into(), partition)).or_default();
        *known = token.map(|token| (token.epoch, token.offset)).max(*known);
    }
    let status = |((topic, partition), newest): (_, Option<(u32, i64)>)| {
        let committed = newest.map(|(_, offset)| offset).filter(|offset| *offset >= 0);
        PartitionStatus { topic, partition, committed, ..PartitionStatus::default() }
    };
    Ok(newest.into_iter().map(status).collect())
}

fn print(format: Format, tables: &[Box<TableStatus>]) -> Result<()> {
    let mut out = output::Stdout;
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(tables)?)?,
        Format::Jsonl => tables.iter().try_for_each(|table| writeln!(out, "{}", serde_json::json!(table)))?,
        Format::Table if tables.is_empty() => logging::tell("There are no tables yet."),
        Format::Table => writeln!(out, "{}", for_people(tables))?,
    }
    Ok(())
}

fn for_people(tables: &[Box<TableStatus>]) -> String {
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
        &["table", "lag", "current state", "kept by", "generation", "last refresh"],
        tables.iter().map(|it| {
            let mode = serde_json::json!(it.mode).as_str().unwrap_or_default().to_owned();
            [
                name(it),
                number(it.lag),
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
    [positions, states].into_iter().chain(notes).collect::<Vec<_>>().join("\n")
}
