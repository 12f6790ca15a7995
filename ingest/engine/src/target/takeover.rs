//! One `name` writes a partition to a table. A new one fences the channels of the others, and says so in their
//! tokens. Each name opens its own channel before it looks for others, so of two that start at once one sees the other.

use snowsink_snowflake::{ChannelStatus, Opened, Remedy};
use snowsink_tables::TableSpec;

use super::api::Snowflake;
use crate::channel_name::{ChannelRole, channel_name};
use crate::fault::Fault;
use crate::resume::SET_OFFSETS;
use crate::token::{LogIdentity, MAX_SHARDS, Token};
use crate::topic::TopicPartition;

/// A stored format: the last field of a token whose partition has been taken over.
const SUCCESSOR: &str = ";successor=";

/// Another deployment that has a channel for the same partition, on the same pipe.
pub struct OtherWriter {
    /// As its channels spell it.
    pub name: String,
    /// Of shard 0.
    pub status: ChannelStatus,
}

impl OtherWriter {
    /// Opens no channel, and needs no warehouse.
    pub async fn find(
        snowflake: &impl Snowflake,
        spec: &TableSpec,
        at: &TopicPartition,
    ) -> Result<Vec<Self>, Fault> {
        let [ending, own] =
            ["", &snowflake.settings().name].map(|it| channel_name(it, at, ChannelRole::Shard(0)));
        let mut channels = snowflake.channels_ending_in(&spec.pipe(), &ending).await?;
        channels.retain(|channel| *channel != own);
        if channels.is_empty() {
            return Ok(Vec::new());
        }
        let statuses = snowflake.statuses(&spec.pipe(), &channels).await?;
        let writer = |(channel, status): (String, _)| {
            Some(Self { name: channel.strip_suffix(&ending)?.into(), status })
        };
        Ok(statuses.into_iter().filter_map(writer).collect())
    }

    /// Refuses where the changelog's last row would not tell how far it has come.
    pub(super) fn check_can_be_followed(&self, identity: &LogIdentity) -> Result<(), Fault> {
        let how = match Token::committed_in(&self.status).filter(|_| successor(&self.status).is_none()) {
            Some(token) if token.shards > 1 => "over several channels".into(),
            Some(token) if !token.identity.is_same_source(identity) => format!("from {}", token.identity),
            _ => return Ok(()),
        };
        Err(Fault::new(
            Remedy::Fatal,
            format!(
                "the deployment `{}` writes this partition to the same table, {how}. Give this one a table of its \
                 own; or stop that one, and {SET_OFFSETS}",
                self.name
            ),
        ))
    }

    /// Stops its commits for the moment, so that `status` is not out of date when it is fenced.
    pub async fn interrupt(
        &mut self,
        snowflake: &impl Snowflake,
        spec: &TableSpec,
        at: &TopicPartition,
    ) -> Result<(), Fault> {
        let channel = channel_name(&self.name, at, ChannelRole::Shard(0));
        self.status = snowflake.open(&spec.pipe(), &channel, false).await?.status;
        Ok(())
    }

    /// After this it adds no row, and its uncommitted ones are gone. Gives its shards.
    pub async fn fence(
        &self,
        snowflake: &impl Snowflake,
        spec: &TableSpec,
        at: &TopicPartition,
        identity: &LogIdentity,
    ) -> Result<Vec<Opened>, Fault> {
        let (pipe, channel) = (spec.pipe(), |shard| channel_name(&self.name, at, ChannelRole::Shard(shard)));
        // The rest of the token stays, for its dead letters and their replay.
        let stored = self.status.committed_token.as_deref().and_then(|token| token.split(SUCCESSOR).next());
        let stored = stored.map_or_else(|| Token::new(-1, identity.clone(), 0).to_string(), String::from);
        let token = format!("{stored}{SUCCESSOR}{}", snowflake.settings().name);
        // Shard 0 first, or it would open the others again.
        let mut shards = vec![snowflake.open_with_token(&pipe, &channel(0), token).await?];
        let others = Vec::from_iter((1..MAX_SHARDS).map(channel));
        let existing = snowflake.statuses(&pipe, &others).await?;
        for name in others.iter().take_while(|name| existing.contains_key(*name)) {
            shards.push(snowflake.open(&pipe, name, false).await?);
        }
        Ok(shards)
    }
}

fn successor(status: &ChannelStatus) -> Option<&str> {
    Some(status.committed_token.as_deref()?.split_once(SUCCESSOR)?.1)
}

/// Refuses a partition that another name has taken over. `channels` are its shards.
pub(super) fn check_not_taken_over(channels: &[Opened]) -> Result<(), Fault> {
    let Some(name) = channels.first().and_then(|opened| successor(&opened.status)) else { return Ok(()) };
    Err(Fault::new(
        Remedy::Fatal,
        format!(
            "the deployment `{name}` has taken over this partition of the table, and two would write each row twice. \
             Stop this one, or give it a table of its own. To take the partition back, stop `{name}`, read its `next` \
             with `snowsink offsets`, and go on there with `snowsink offsets set` under this name"
        ),
    ))
}
