//! Where each table stands. No channel is opened, so a running sink is not disturbed.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use regex::Regex;
use serde::Serialize;
use snowsink_engine::source::kafka::Freshness;
use snowsink_engine::{ChannelRole, Route, Token, TopicPartition, channel_name, now_ms};
use snowsink_snowflake::ObjectName;
use snowsink_tables::queries::account;
use snowsink_tables::{CurrentMode, TableSpec};

use crate::deployment::{Deployment, TABLES_AT_ONCE};
use crate::error::{Error, Result};
use crate::position::Position;
use crate::source::{Source, Topic};

#[derive(Default, Serialize)]
pub struct TableStatus {
    pub database: String,
    pub schema: String,
    pub table: String,
    /// Unknown without a source.
    pub lag: Option<i64>,
    /// Of the sources that feed it, the one that has been silent for longest. Unknown without Kafka.
    pub source: Option<String>,
    /// Since that source's last event or heartbeat. Unknown if Kafka has none.
    pub source_age_seconds: Option<i64>,
    pub mode: Option<CurrentMode>,
    pub state: Option<String>,
    /// Rises with each change of the table's columns.
    pub generation: Option<u32>,
    pub last_refresh: Option<String>,
    pub last_error: Option<String>,
    /// Why the current state may differ from the source.
    pub in_doubt: Vec<String>,
    /// What a run would change first.
    pub pending: Vec<String>,
    pub partitions: Vec<PartitionStatus>,
    /// Reading stopped at `last_error`, so the other fields are incomplete.
    #[serde(skip)]
    pub is_unread: bool,
}

#[derive(Default, Serialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    /// The offset of the last record that made a committed row.
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
    pub problem: Option<String>,
}

/// A table, with the topic that made it and those of the source that lead to it.
#[derive(Default)]
struct Subject<'a> {
    first_topic: Option<String>,
    topics: Vec<&'a Topic>,
}

/// The tables of these topics, and those that exist in Snowflake already.
pub fn tables(deployment: &Deployment, topics: &[Topic]) -> Result<Vec<TableStatus>> {
    let mut subjects = BTreeMap::<ObjectName, Subject<'_>>::new();
    for topic in topics {
        subjects
            .entry(deployment.router.route(&topic.name).spec.table.clone())
            .or_default()
            .topics
            .push(topic);
    }
    for (table, topic) in deployment.existing_tables()? {
        subjects.entry(table).or_default().first_topic = Some(topic);
    }
    let statuses = stream::iter(&subjects).map(|(table, subject)| table_status(deployment, table, subject));
    let mut tables: Vec<_> = deployment.block_on(statuses.buffered(TABLES_AT_ONCE).collect());
    // Heartbeats and the like make no table.
    tables.retain(|table| {
        table.lag != Some(0)
            || table.last_error.is_some()
            || table.mode.is_some()
            || table.partitions.iter().any(|it| it.committed.is_some())
    });
    Ok(tables)
}

/// A dump has no age.
pub fn add_source_ages(tables: &mut [TableStatus], source: &Source, topics: &[Topic]) -> Result<()> {
    let Source::Kafka(cluster, _) = source else { return Ok(()) };
    let partitions: Vec<_> =
        topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.at.clone()).collect();
    let mut freshness = Freshness::default();
    let last_events = freshness.look(cluster, &partitions)?.clone();
    for table in tables {
        let sources = table.partitions.iter().map(|partition| freshness.source_of(&partition.topic));
        let oldest =
            sources.filter_map(|source| last_events.get_key_value(source)).min_by_key(|(_, ms)| **ms);
        table.source = oldest.map(|(source, _)| source.clone());
        table.source_age_seconds = oldest.and_then(|(_, ms)| *ms).map(|ms| (now_ms() - ms).max(0) / 1000);
    }
    Ok(())
}

async fn table_status(deployment: &Deployment, table: &ObjectName, subject: &Subject<'_>) -> TableStatus {
    let ObjectName { database, schema, name } = table.clone();
    let mut status = TableStatus { database, schema, table: name, ..TableStatus::default() };
    let route = deployment.router.route_to(table);
    let filled = async {
        for topic in &subject.topics {
            status.partitions.extend(positions(deployment, &route, topic).await?);
        }
        if subject.topics.is_empty() {
            let topics = deployment.settings.kafka.topics.names().iter().chain(&subject.first_topic);
            status.partitions =
                stored_positions(deployment, &route.spec, &topics.collect::<Vec<_>>()).await?;
        } else {
            status.lag = status.partitions.iter().map(|partition| partition.lag).sum();
        }
        let current = deployment.ddl.status(&route.spec).await?;
        let refreshed =
            current.health.data_timestamp_ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        (status.mode, status.state, status.generation) =
            (current.mode, current.health.state, current.generation);
        status.last_refresh = refreshed.map(|time| format!("{time:.0}"));
        status.last_error = current.health.problem.or(current.last_error);
        status.in_doubt = current.health.doubts;
        status.pending = current.pending.into_iter().map(|step| step.action).collect();
        Ok::<_, Error>(())
    };
    match filled.await {
        Ok(()) => status,
        Err(error) => TableStatus { last_error: Some(error.to_string()), is_unread: true, ..status },
    }
}

async fn positions(deployment: &Deployment, route: &Route, topic: &Topic) -> Result<Vec<PartitionStatus>> {
    let positions = Position::of_topic(deployment, &route.spec, topic).await?;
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
            problem: start.err().map(|refusal| refusal.to_string()).or(expired),
        }
    });
    Ok(statuses.collect())
}

/// From the channels alone. Their names do not spell a topic exactly, so it is looked for among `topics`.
async fn stored_positions(
    deployment: &Deployment,
    spec: &TableSpec,
    topics: &[&String],
) -> Result<Vec<PartitionStatus>> {
    let sink = &deployment.settings.name;
    let prefix = sink.to_uppercase().replace(['.', '-'], "_");
    let pattern =
        Regex::new(&format!(r"^({prefix}_(.*)_[0-9A-F]{{8}}_(\d+))(?:_S\d+)?$")).map_err(Error::input)?;
    let mut newest = BTreeMap::<(String, i32), Option<(u32, i64)>>::new();
    for channel in account::channels_of_pipe(&deployment.sql, &spec.pipe()).await? {
        let Some(parts) = pattern.captures(&channel.name) else { continue };
        let Ok(partition) = parts[3].parse() else { continue };
        let is_its = |topic: &&&String| {
            channel_name(sink, &TopicPartition::new(topic, partition), ChannelRole::Shard(0)) == parts[1]
        };
        let topic = topics.iter().find(is_its).map_or(&parts[2], |topic| topic);
        let token = channel.offset_token.as_ref().and_then(|token| token.parse::<Token>().ok());
        let known = newest.entry((topic.into(), partition)).or_default();
        *known = token.map(|token| (token.epoch, token.offset)).max(*known);
    }
    let status = |((topic, partition), newest): (_, Option<(u32, i64)>)| {
        let committed = newest.map(|(_, offset)| offset).filter(|offset| *offset >= 0);
        PartitionStatus { topic, partition, committed, ..PartitionStatus::default() }
    };
    Ok(newest.into_iter().map(status).collect())
}
