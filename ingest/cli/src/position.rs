//! Where partitions stand in Snowflake, read without opening a channel, so that a running sink is not disturbed.

use anyhow::{Result, anyhow};
use snowsink_decode::meta;
use snowsink_engine::backoff::Backoff;
use snowsink_engine::channel_name::{ChannelRole, channel_name};
use snowsink_engine::partition::resume::{self, Refusal, SET_OFFSETS, Start};
use snowsink_engine::partition::{Fault, GroupOffset, LastRowLookup, ResumeEvidence};
use snowsink_engine::source::TopicPartition;
use snowsink_engine::target::Target;
use snowsink_engine::token::{LogIdentity, MAX_SHARDS, Token};
use snowsink_snowflake::quote::{identifier, literal};
use snowsink_snowflake::{ChannelStatus, Remedy};
use snowsink_tables::TableSpec;

use crate::context::Context;

const ATTEMPTS: usize = 8;

pub fn target(context: &Context) -> Result<Target> {
    let binary_format = context.runtime.block_on(context.session.sql().binary_format())?;
    Ok(Target::new(context.settings.clone(), &context.session, binary_format))
}

/// Tries again after a fault that may pass by itself.
pub async fn patiently<T, E: Into<Fault>>(
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, Fault> {
    let mut backoff = Backoff::default();
    for _ in 1..ATTEMPTS {
        match attempt().await.map_err(Into::into) {
            Err(Fault {
                remedy: Remedy::Retry | Remedy::Reopen | Remedy::RetryOpen | Remedy::Fenced,
                ..
            }) => {
                tokio::time::sleep(backoff.next_wait()).await;
            }
            outcome => return outcome,
        }
    }
    attempt().await.map_err(Into::into)
}

pub fn failure(fault: Fault) -> anyhow::Error {
    anyhow!(fault.message)
}

/// The condition that a changelog's row came from `topic`. Rows from before a table was shared name no topic:
/// they are of `first`, the one that made its pipe, and of any topic if that is not known.
pub fn is_of_topic(topic: &str, first: Option<&str>) -> String {
    let column = identifier(meta::TOPIC);
    let named = format!("{column} = {}", literal(topic));
    if first.is_none_or(|first| first == topic) { format!("({named} OR {column} IS NULL)") } else { named }
}

#[derive(Default)]
pub struct Position {
    /// Without a pipe there is no channel, and only the group can hold a position.
    pub has_pipe: bool,
    /// The channels that exist, shards first.
    pub channels: Vec<(ChannelRole, ChannelStatus)>,
    /// The group's offset, if it was committed for this changelog.
    pub group: Option<GroupOffset>,
}

impl Position {
    /// One for each of `partitions`, which all go to the table of `spec`.
    pub async fn of(
        target: &Target,
        spec: &TableSpec,
        partitions: &[(&TopicPartition, Option<&GroupOffset>)],
    ) -> Result<Vec<Self>> {
        let roles = || (0..MAX_SHARDS).map(ChannelRole::Shard).chain([ChannelRole::Replay]);
        let name = |at, role| channel_name(&target.settings.name, at, role);
        let names: Vec<_> =
            partitions.iter().flat_map(|(at, _)| roles().map(|role| name(at, role))).collect();
        let mut statuses = match patiently(async || target.statuses(&spec.pipe(), &names).await).await {
            // Snowflake says the same of a pipe that the role may not use.
            Err(fault)
                if fault.remedy == Remedy::RepairObjects && target.ddl.observe(spec).await?.is_none() =>
            {
                None
            }
            statuses => Some(statuses.map_err(failure)?),
        };
        let position = |(at, group): &(_, Option<&GroupOffset>)| Self {
            has_pipe: statuses.is_some(),
            channels: roles()
                .filter_map(|role| Some((role, statuses.as_mut()?.remove(&name(*at, role))?)))
                .collect(),
            group: group.filter(|mark| target.settings.is_target_of(mark, spec)).cloned(),
        };
        Ok(partitions.iter().map(position).collect())
    }

    pub fn status(&self, role: ChannelRole) -> Option<&ChannelStatus> {
        self.channels.iter().find(|(its, _)| *its == role).map(|(_, status)| status)
    }

    pub fn token(&self, role: ChannelRole) -> Option<Token> {
        self.status(role)?.committed_token.as_deref()?.parse().ok()
    }

    /// The token of the last row that was committed.
    pub fn newest(&self) -> Option<Token> {
        let tokens: Vec<_> =
            (0..MAX_SHARDS).filter_map(|shard| self.token(ChannelRole::Shard(shard))).collect();
        resume::newest(&tokens).cloned()
    }

    /// Where a run would go on, or why it would refuse to. The changelog is not asked.
    pub fn start(
        &self,
        identity: &LogIdentity,
        siblings: Vec<Token>,
        shards: usize,
    ) -> Result<Start, String> {
        let text = |shard| self.status(ChannelRole::Shard(shard))?.committed_token.as_deref();
        let tokens = (0..MAX_SHARDS).map(|shard| text(shard).map(str::parse).transpose());
        let tokens: Vec<Option<Token>> =
            tokens.collect::<Result<_, _>>().map_err(|error| format!("{error}; {SET_OFFSETS}"))?;
        let replayed = self.newest().zip(self.token(ChannelRole::Replay));
        let replayed =
            replayed.and_then(|(stored, replay)| resume::replayed(&stored, &replay, self.group.as_ref()));
        let found = ResumeEvidence {
            identity: identity.clone(),
            group: replayed.or_else(|| self.group.clone()),
            columns: None,
            channels: Vec::new(),
            siblings,
            witness: LastRowLookup::NotAsked,
            partitions: 0,
            stored_order: None,
        };
        resume::decide(&found, &tokens, shards).map_err(|refusal| match refusal {
            Refusal::ForNow(reason) | Refusal::UntilTheUserActs(reason) => reason,
        })
    }
}
