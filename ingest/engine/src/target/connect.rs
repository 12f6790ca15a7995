//! Opens a partition's channels, and gathers the evidence from which [`resume::decide`] finds its position.

use std::time::Instant;

use snowsink_snowflake::Remedy;
use snowsink_tables::TableSpec;

use super::api::Snowflake;
use super::channel::{self, Uncommitted};
use crate::channel_name::{ChannelRole, channel_name};
use crate::fault::Fault;
use crate::resume::{self, LastRowLookup, ResumeEvidence, SET_OFFSETS};
use crate::source::SourceMetadata;
use crate::token::Token;
use crate::topic::TopicPartition;

pub struct ConnectRequest {
    pub at: TopicPartition,
    pub metadata: SourceMetadata,
    pub shards: usize,
    /// Rows are waiting, so the topic is known to belong to this table.
    pub has_rows: bool,
    pub after_fault: bool,
    pub asked_at: Instant,
}

pub async fn connect(
    snowflake: &impl Snowflake,
    spec: &TableSpec,
    request: ConnectRequest,
) -> Result<ResumeEvidence, Fault> {
    let ConnectRequest { at, metadata, shards, has_rows, after_fault, asked_at } = request;
    let (settings, pipe) = (snowflake.settings(), spec.pipe());
    let name =
        |partition, role| channel_name(&settings.name, &TopicPartition { partition, ..at.clone() }, role);
    let tokens_of = async |names: Vec<String>| {
        let statuses = snowflake.statuses(&pipe, &names).await?;
        Ok::<Vec<_>, Fault>(
            names.iter().filter_map(|name| Token::committed_in(statuses.get(name)?)).collect(),
        )
    };
    let others = (0..metadata.partitions as i32).filter(|partition| *partition != at.partition);
    let siblings: Vec<_> = others.map(|partition| name(partition, ChannelRole::Shard(0))).collect();

    if after_fault {
        snowflake.forget(spec);
    }
    let mut evidence = ResumeEvidence {
        group: metadata.group.filter(|group| settings.is_target_of(group, spec)),
        columns: snowflake.columns(spec, asked_at).await?,
        partitions: metadata.partitions,
        ..ResumeEvidence::new(metadata.identity)
    };
    // In this order, so that whoever holds shard 0 also holds the others.
    while evidence.channels.len() < evidence.channels_to_open(shards) {
        let name = name(at.partition, ChannelRole::Shard(evidence.channels.len()));
        let uncommitted = if after_fault { Uncommitted::Discard } else { Uncommitted::Await };
        evidence.channels.push(channel::open(snowflake, &pipe, &name, uncommitted).await?);
    }
    if evidence.needs_siblings() {
        evidence.siblings = tokens_of(siblings.clone()).await?;
    }
    if let Some(stored) = evidence.token_without_group_offset() {
        let replay = tokens_of(vec![name(at.partition, ChannelRole::Replay)]).await?.pop();
        let replayed = replay.and_then(|replay| resume::replayed(&stored, &replay, evidence.group.as_ref()));
        evidence.group = replayed.or(evidence.group);
    }
    if evidence.is_tokenless() && (has_rows || evidence.has_sent()) {
        evidence.last_row =
            snowflake.last_row(spec, &at, evidence.has_sent(), evidence.columns.is_some()).await?;
    }
    // The last row proves nothing if a later owner wrote it. That owner's first commit is on shard 0.
    if matches!(evidence.last_row, LastRowLookup::Row(_))
        && !evidence.channels.is_empty()
        && !tokens_of(vec![name(at.partition, ChannelRole::Shard(0))]).await?.is_empty()
    {
        return Err(Fault::fenced());
    }
    if let Some(cause) = evidence.passes_for_new().filter(|_| !spec.shared)
        // In this order, so that a sibling's first rows cannot be seen without its token.
        && snowflake.has_rows(spec).await?
        && tokens_of(siblings).await?.is_empty()
    {
        return Err(Fault::new(
            Remedy::Fatal,
            format!(
                "the changelog has rows, no channel has an offset token, and the rows cannot be read to find the \
                 position ({cause}). Give the role a warehouse, or {SET_OFFSETS}"
            ),
        ));
    }
    if evidence.needs_stored_order() {
        evidence.stored_order = Some(snowflake.stored_order(spec, &at, evidence.epoch()).await?);
    }
    Ok(evidence)
}
