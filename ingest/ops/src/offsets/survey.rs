//! The positions of all partitions, read once for an `offsets` command.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use snowsink_engine::Route;
use snowsink_engine::resume::Basis;
use snowsink_engine::source::Topics;

use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::position::Position;
use crate::source::{Partition, Source, Topic};

const TOPICS_AT_ONCE: usize = 16;

/// A snapshot of the source's offsets and of the positions in Snowflake.
pub struct Survey<'a> {
    pub(super) deployment: &'a Deployment,
    pub(super) source: &'a Source,
    pub(super) topics: Vec<TopicPositions>,
}

/// One topic, with a position for each of its partitions.
pub(super) struct TopicPositions {
    pub topic: Topic,
    pub route: Arc<Route>,
    pub positions: Vec<Position>,
}

#[derive(Serialize)]
pub struct PartitionOffsets {
    pub table: String,
    pub topic: String,
    pub partition: i32,
    pub epoch: Option<u32>,
    /// The offset in the newest channel token.
    pub token: Option<i64>,
    /// Of a partition that was set.
    pub token_before: Option<i64>,
    /// The consumer group's offset.
    pub group: Option<i64>,
    /// Where a run would go on.
    pub next: Option<i64>,
    pub earliest: i64,
    pub end: i64,
    pub lag: Option<i64>,
    pub note: Option<String>,
}

impl TopicPositions {
    pub fn partitions(&self) -> impl Iterator<Item = (&Partition, &Position)> {
        self.topic.partitions.iter().zip(&self.positions)
    }

    pub fn offsets(&self, partition: &Partition, position: &Position) -> PartitionOffsets {
        let Partition { at, earliest, end, .. } = partition;
        let (token, group) = (position.newest(), position.group.as_ref());
        let siblings = self.positions.iter().filter_map(Position::newest).collect();
        let start = position.start(&self.topic.identity, siblings, self.route.channels_per_partition);
        let (next, note) = match &start {
            Err(refusal) => (None, Some(refusal.to_string())),
            Ok(start)
                if start.basis == Basis::Unchecked && group.is_some_and(|group| group.token.offset >= 0) =>
            {
                (None, Some("the token is lost; the next run asks the changelog".into()))
            }
            Ok(start) => {
                let next = start.from.unwrap_or(*earliest);
                let note = if next < *earliest {
                    Some(format!("offsets {next} to {} expired before they were read", earliest - 1))
                } else if next > *end && !self.topic.identity.is_dump() {
                    Some("the source ends before this offset".into())
                } else if start.basis == Basis::Chosen {
                    Some("set by hand; no row has followed yet".into())
                } else {
                    start.warning.clone()
                };
                (Some(next), note)
            }
        };
        PartitionOffsets {
            table: self.route.spec.table.name.clone(),
            topic: self.topic.name.clone(),
            partition: at.partition,
            epoch: start.ok().map(|start| start.epoch).or(token.as_ref().map(|token| token.epoch)),
            token: token.map(|token| token.offset),
            token_before: None,
            group: group.map(|group| group.next),
            next,
            earliest: *earliest,
            end: *end,
            lag: next.map(|next| (end - next).max(0)),
            note,
        }
    }
}

impl<'a> Survey<'a> {
    pub fn of(deployment: &'a Deployment, source: &'a Source, wanted: &Topics) -> Result<Self> {
        deployment.sign_in()?;
        let topics = deployment.require_topics(source, wanted)?;
        let read = async |topic: Topic| {
            let route = deployment.router.route(&topic.name);
            let positions = Position::of_topic(deployment, &route.spec, &topic).await?;
            Ok::<_, Error>(TopicPositions { topic, route, positions })
        };
        let topics =
            deployment.block_on(stream::iter(topics).map(read).buffered(TOPICS_AT_ONCE).try_collect())?;
        Ok(Self { deployment, source, topics })
    }

    pub fn show(&self) -> Vec<PartitionOffsets> {
        let rows = self.topics.iter().flat_map(|surveyed| {
            surveyed.partitions().map(move |(partition, position)| surveyed.offsets(partition, position))
        });
        rows.collect()
    }
}
