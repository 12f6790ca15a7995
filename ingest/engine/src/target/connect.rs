//! Opens a partition's channels, and gathers the evidence from which [`resume::decide`] finds its position.

use std::time::Instant;

use snowsink_snowflake::{ChannelStatus, Remedy};
use snowsink_tables::Doubt;

use super::api::Snowflake;
use super::channel::{self, Uncommitted};
use super::rejected_rows;
use super::takeover::{self, OtherWriter};
use crate::channel_name::{ChannelRole, channel_name};
use crate::fault::Fault;
use crate::resume::{self, Basis, LastRowLookup, ResumeEvidence, SET_OFFSETS};
use crate::settings::Route;
use crate::source::{SourceAdmin, ask};
use crate::token::{MAX_SHARDS, Token};
use crate::topic::TopicPartition;

/// What the partition's state machine knows when it asks to connect.
#[derive(Debug, Clone, Copy)]
pub struct Connect {
    /// At least so many channels are opened.
    pub shards: usize,
    /// Rows are waiting, so the topic is known to belong to this table.
    pub has_rows: bool,
    pub after_fault: bool,
    /// The changelog was seen empty, and this process has sent nothing since.
    pub is_known_new: bool,
    pub uncommitted: Uncommitted,
}

pub struct Connector<'a, S> {
    pub snowflake: &'a S,
    pub admin: &'a dyn SourceAdmin,
    pub route: &'a Route,
    pub at: &'a TopicPartition,
}

impl<S: Snowflake> Connector<'_, S> {
    pub async fn connect(&self, request: Connect, asked_at: Instant) -> Result<ResumeEvidence, Fault> {
        let (snowflake, spec, at) = (self.snowflake, &self.route.spec, self.at);
        let metadata = ask(|reply| self.admin.metadata(at, reply)).await?;
        let metadata = metadata.map_err(|error| Fault::new(Remedy::Retry, error))?;
        if request.after_fault {
            snowflake.forget(spec);
        }
        let mut evidence = ResumeEvidence {
            partition: at.partition as u32,
            partitions: metadata.partitions,
            group: metadata.group.filter(|group| snowflake.settings().is_target_of(group, spec)),
            beginning: metadata.beginnings.get(at.partition as usize).copied().unwrap_or(0),
            has_expired_records: metadata.beginnings.iter().any(|offset| *offset > 0),
            columns: snowflake.columns(spec, asked_at).await?,
            ..ResumeEvidence::new(metadata.identity)
        };
        // In this order, so that whoever holds shard 0 also holds the others.
        while evidence.channels.len() < evidence.channels_to_open(request.shards) {
            let name = self.name(at.partition, ChannelRole::Shard(evidence.channels.len()));
            evidence.channels.push(channel::open(snowflake, &spec.pipe(), &name, request.uncommitted).await?);
        }
        if evidence.needs_siblings() {
            let others = (0..evidence.partitions as i32).filter(|partition| *partition != at.partition);
            evidence.siblings = self.tokens(others, ChannelRole::Shard(0)).await?;
        }
        if let Some(stored) = evidence.token_without_group_offset() {
            let replay = self.tokens([at.partition], ChannelRole::Replay).await?.pop();
            let replayed =
                replay.and_then(|replay| resume::replayed(&stored, &replay, evidence.group.as_ref()));
            evidence.group = replayed.or(evidence.group);
        }
        if evidence.is_tokenless() {
            self.ask_the_changelog(&mut evidence, request).await?;
            self.take_over(&mut evidence, request).await?;
        }
        if request.has_rows && evidence.is_first_load() {
            self.raise_first_doubts(&evidence).await?;
        }
        let sink = &snowflake.settings().name;
        rejected_rows::make_dead_letters(snowflake, self.admin, self.route, at, sink, &evidence).await?;
        takeover::check_not_taken_over(&evidence.channels)?;
        if evidence.needs_stored_order() {
            evidence.stored_order = Some(snowflake.stored_order(spec, at, evidence.epoch()).await?);
        }
        Ok(evidence)
    }

    fn name(&self, partition: i32, role: ChannelRole) -> String {
        channel_name(&self.snowflake.settings().name, &TopicPartition { partition, ..self.at.clone() }, role)
    }

    async fn statuses(&self, names: Vec<String>) -> Result<Vec<ChannelStatus>, Fault> {
        let mut statuses = self.snowflake.statuses(&self.route.spec.pipe(), &names).await?;
        Ok(names.iter().filter_map(|name| statuses.remove(name)).collect())
    }

    async fn tokens(
        &self,
        partitions: impl IntoIterator<Item = i32>,
        role: ChannelRole,
    ) -> Result<Vec<Token>, Fault> {
        let names = partitions.into_iter().map(|partition| self.name(partition, role)).collect();
        Ok(self.statuses(names).await?.iter().filter_map(Token::committed_in).collect())
    }

    /// A partition without a token is new, or has lost it.
    async fn ask_the_changelog(&self, evidence: &mut ResumeEvidence, request: Connect) -> Result<(), Fault> {
        let (snowflake, spec, exists) = (self.snowflake, &self.route.spec, evidence.columns.is_some());
        // Once other partitions have written, this is no longer plain to see without a warehouse.
        if !exists && (evidence.partitions > 1 || spec.shared) {
            evidence.is_empty = snowflake.row_count(spec).await? == 0;
        }
        if request.has_rows || evidence.needs_last_row() {
            evidence.last_row = snowflake.last_row(spec, self.at, evidence.has_sent(), exists).await?;
        }
        // The last row proves nothing if a later owner wrote it. That owner's first commit is on shard 0.
        if matches!(evidence.last_row, LastRowLookup::Row(_))
            && exists
            && !self.tokens([self.at.partition], ChannelRole::Shard(0)).await?.is_empty()
        {
            return Err(Fault::fenced());
        }
        match evidence.passes_for_new().filter(|_| !request.is_known_new) {
            Some(cause) => self.account_for_all_rows(evidence.partitions, cause).await,
            None => Ok(()),
        }
    }

    /// Fences any other name that writes the partition, before this one's first row, and then goes by what it has left.
    async fn take_over(&self, evidence: &mut ResumeEvidence, request: Connect) -> Result<(), Fault> {
        let (snowflake, route, at) = (self.snowflake, self.route, self.at);
        // A name that cannot go on, or has no row to send yet, must not stop one that can.
        let may_send = resume::decide(evidence, request.shards).is_ok_and(|it| it.basis != Basis::Unchecked);
        if evidence.channels.is_empty() || !may_send {
            return Ok(());
        }
        let others = OtherWriter::find(snowflake, &route.spec, at).await?;
        if others.is_empty() {
            return Ok(());
        }
        others.iter().try_for_each(|other| other.check_can_be_followed(&evidence.identity))?;
        for mut other in others {
            other.interrupt(snowflake, &route.spec, at).await?;
            other.check_can_be_followed(&evidence.identity)?;
            let channels = other.fence(snowflake, &route.spec, at, &evidence.identity).await?;
            if channels.iter().any(|opened| opened.status.rows_inserted > 0) {
                // It was chosen before there was a pipe, and so before these rows.
                evidence.group.take_if(|group| group.token.chosen);
            }
            let left = ResumeEvidence { channels, ..ResumeEvidence::new(evidence.identity.clone()) };
            rejected_rows::make_dead_letters(snowflake, self.admin, route, at, &other.name, &left).await?;
        }
        self.ask_the_changelog(evidence, Connect { has_rows: true, is_known_new: false, ..request }).await
    }

    /// Proves without a warehouse that the partition has no rows: the topic's channels have inserted all there are.
    async fn account_for_all_rows(&self, partitions: u32, cause: &str) -> Result<(), Fault> {
        let inserted = || async {
            let roles = || (0..MAX_SHARDS).map(ChannelRole::Shard).chain([ChannelRole::Replay]);
            let names = (0..partitions as i32).flat_map(|it| roles().map(move |role| self.name(it, role)));
            Ok::<u64, Fault>(self.statuses(names.collect()).await?.iter().map(|it| it.rows_inserted).sum())
        };
        // In this order, so that a commit in between cannot hide rows that no channel knows of.
        let before = inserted().await?;
        let rows = self.snowflake.row_count(&self.route.spec).await?;
        if rows == before {
            return if rows == 0 { self.snowflake.trust_row_count(&self.route.spec).await } else { Ok(()) };
        }
        let remedy = if inserted().await? == before { Remedy::Fatal } else { Remedy::Retry };
        Err(Fault::new(
            remedy,
            format!(
                "the channel has no offset token, and the changelog has {rows} rows where the topic's channels have \
                 written {before}. They cannot be read to find the position ({cause}). Give the role a warehouse, or \
                 {SET_OFFSETS}"
            ),
        ))
    }

    /// Before the topic's first row is sent, so that no crash can come between.
    async fn raise_first_doubts(&self, evidence: &ResumeEvidence) -> Result<(), Fault> {
        let (snowflake, spec) = (self.snowflake, &self.route.spec);
        // Rows that are there already, such as Popsink's, stand for what other partitions have lost.
        let lacks_beginning = evidence.has_expired_records
            && !evidence.identity.is_dump()
            && (evidence.beginning > 0 || spec.shared || snowflake.row_count(spec).await? == 0);
        if lacks_beginning {
            snowflake.raise_doubt(spec, Doubt::ExpiredBeginning).await?;
        }
        // Dead letters from before there was a changelog had nowhere to leave their doubt.
        let names =
            Vec::from_iter((0..evidence.partitions as i32).map(|it| self.name(it, ChannelRole::DeadLetters)));
        match snowflake.statuses(&snowflake.settings().dead_letter_pipe(), &names).await {
            Ok(found) if found.values().any(|it| it.rows_inserted > 0) => {
                snowflake.raise_doubt(spec, Doubt::DeadLetters).await
            }
            Err(fault) if fault.remedy == Remedy::Retry => Err(fault),
            _ => Ok(()),
        }
    }
}
