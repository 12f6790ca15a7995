//! Where partitions stand in Snowflake, read without opening a channel, so that a running sink is not disturbed.

use snowsink_engine::resume::{self, ResumeEvidence, Start};
use snowsink_engine::{
    ChannelRole, GroupOffset, LogIdentity, MAX_SHARDS, Token, TopicPartition, channel_name,
};
use snowsink_snowflake::{ChannelStatus, Opened, Remedy};
use snowsink_tables::TableSpec;

use crate::deployment::{Deployment, with_retry};
use crate::error::{Error, Result};
use crate::source::Topic;

#[derive(Default)]
pub struct Position {
    /// Without a pipe there is no channel, and only the group can hold a position.
    pub has_pipe: bool,
    /// The channels that exist, shards first.
    pub channels: Vec<(ChannelRole, ChannelStatus)>,
    /// The group's offset, if it was committed for this changelog.
    pub group: Option<GroupOffset>,
}

/// The newest channel token of each partition, and the tokens in the group's commits.
pub fn known_tokens(positions: &[Position]) -> impl Iterator<Item = Token> {
    let committed = positions.iter().filter_map(|position| Some(position.group.clone()?.token));
    positions.iter().filter_map(Position::newest).chain(committed)
}

impl Position {
    /// One for each partition of the topic.
    pub async fn of_topic(deployment: &Deployment, spec: &TableSpec, topic: &Topic) -> Result<Vec<Self>> {
        let partitions: Vec<_> = topic.partitions.iter().map(|it| (&it.at, it.group.as_ref())).collect();
        Self::of(deployment, spec, &partitions).await
    }

    /// One for each of `partitions`, which all go to the table of `spec`.
    pub async fn of(
        deployment: &Deployment,
        spec: &TableSpec,
        partitions: &[(&TopicPartition, Option<&GroupOffset>)],
    ) -> Result<Vec<Self>> {
        let roles = || (0..MAX_SHARDS).map(ChannelRole::Shard).chain([ChannelRole::Replay]);
        let name = |at, role| channel_name(&deployment.settings.name, at, role);
        let names: Vec<_> =
            partitions.iter().flat_map(|(at, _)| roles().map(|role| name(at, role))).collect();
        let (streaming, pipe) = (deployment.session.streaming(), spec.pipe());
        let mut statuses = match with_retry(async || Ok(streaming.statuses(&pipe, &names).await?)).await {
            // Snowflake says the same of a pipe that the role may not use.
            Err(fault)
                if fault.remedy == Remedy::RepairObjects && deployment.ddl.observe(spec).await?.is_none() =>
            {
                None
            }
            statuses => Some(statuses?),
        };
        let position = |(at, group): &(_, Option<&GroupOffset>)| Self {
            has_pipe: statuses.is_some(),
            channels: roles()
                .filter_map(|role| Some((role, statuses.as_mut()?.remove(&name(*at, role))?)))
                .collect(),
            group: group.filter(|group| deployment.settings.is_target_of(group, spec)).cloned(),
        };
        Ok(partitions.iter().map(position).collect())
    }

    pub fn status(&self, role: ChannelRole) -> Option<&ChannelStatus> {
        self.channels.iter().find(|(its, _)| *its == role).map(|(_, status)| status)
    }

    pub fn token(&self, role: ChannelRole) -> Option<Token> {
        Token::committed_in(self.status(role)?)
    }

    /// The token of the last row that was committed.
    pub fn newest(&self) -> Option<Token> {
        let tokens: Vec<_> =
            (0..MAX_SHARDS).filter_map(|shard| self.token(ChannelRole::Shard(shard))).collect();
        resume::newest(&tokens).cloned()
    }

    /// Where a run would go on, or why it would refuse to. The changelog is not asked.
    pub fn start(&self, identity: &LogIdentity, siblings: Vec<Token>, shards: usize) -> Result<Start> {
        let status = |shard| self.status(ChannelRole::Shard(shard)).cloned().unwrap_or_default();
        let channels = (0..MAX_SHARDS)
            .map(|shard| Opened { continuation: String::new(), status: status(shard) })
            .collect();
        let replayed = self.newest().zip(self.token(ChannelRole::Replay));
        let replayed =
            replayed.and_then(|(stored, replay)| resume::replayed(&stored, &replay, self.group.as_ref()));
        let group = replayed.or_else(|| self.group.clone());
        let evidence = ResumeEvidence { group, channels, siblings, ..ResumeEvidence::new(identity.clone()) };
        resume::decide(&evidence, shards).map_err(|refusal| Error::Refused(refusal.to_string()))
    }
}
