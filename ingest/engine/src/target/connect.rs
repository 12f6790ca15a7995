//! Opens a lane's channels, and gathers the evidence for where it resumes.

use std::time::{Duration, Instant};

use snowsink_decode::{OrderState, meta};
use snowsink_snowflake::quote::{identifier, like, literal};
use snowsink_snowflake::{ObjectName, OpenOptions, Opened, Remedy};
use snowsink_tables::TableSpec;

use super::Target;
use crate::channel_name::{ChannelRole, channel_name};
use crate::partition::resume::SET_OFFSETS;
use crate::partition::{Fault, LastRow, LastRowLookup, ResumeEvidence, resume};
use crate::source::{SourceMetadata, TopicPartition};
use crate::token::Token;

/// An open discards uncommitted rows, which slows the whole pipe, so they get this long to commit.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_STEP: Duration = Duration::from_millis(250);

pub struct Opening {
    pub at: TopicPartition,
    pub facts: SourceMetadata,
    pub shards: usize,
    /// Rows are waiting, so the topic is known to belong to this table.
    pub has_rows: bool,
    pub after_fault: bool,
    pub asked_at: Instant,
}

fn token_in(opened: &Opened) -> Option<Token> {
    opened.status.committed_token.as_deref()?.parse().ok()
}

impl Target {
    pub async fn connect(&self, spec: &TableSpec, opening: Opening) -> Result<ResumeEvidence, Fault> {
        let Opening { at, facts, has_rows, after_fault, .. } = &opening;
        if *after_fault {
            self.ddl.forget(spec);
        }
        let columns = self.observe(spec, opening.asked_at).await?;
        let pipe = spec.pipe();
        // In this order, so that whoever holds shard 0 also holds the others.
        let mut channels = Vec::new();
        let mut shards = if columns.is_some() { opening.shards } else { 0 };
        while channels.len() < shards {
            let name = channel_name(&self.settings.name, at, ChannelRole::Shard(channels.len()));
            let opened = self.open(&pipe, &name, !after_fault).await?;
            shards = shards.max(token_in(&opened).map_or(0, |token| token.shards));
            channels.push(opened);
        }

        let tokens: Vec<_> = channels.iter().filter_map(token_in).collect();
        let knows_this_log = tokens.iter().any(|token| token.identity.is_same_log(&facts.identity));
        let siblings = if knows_this_log || channels.is_empty() {
            Vec::new()
        } else {
            self.siblings(&pipe, at, facts).await?
        };

        let mut group = facts.group.clone().filter(|mark| self.settings.is_target_of(mark, spec));
        if let Some(stored) = resume::newest(&tokens)
            && !group.as_ref().is_some_and(|mark| resume::follows(mark, stored))
        {
            let name = [channel_name(&self.settings.name, at, ChannelRole::Replay)];
            let status = self.statuses(&pipe, &name).await?.into_values().next();
            let replay = status.and_then(|status| status.committed_token?.parse().ok());
            group = replay.and_then(|replay| resume::replayed(stored, &replay, group.as_ref())).or(group);
        }
        let has_sent = group.as_ref().is_some_and(|mark| mark.token.offset >= 0);
        let tokenless = channels.iter().all(|opened| opened.status.committed_token.is_none());
        let witness = if tokenless && (*has_rows || has_sent) {
            self.witness(spec, at, has_sent, columns.is_some()).await?
        } else {
            LastRowLookup::NotAsked
        };
        // Rows of a writer that came after our open prove nothing. Its first commit is on shard 0.
        if matches!(witness, LastRowLookup::LastRow(_)) && !channels.is_empty() {
            let first = [channel_name(&self.settings.name, at, ChannelRole::Shard(0))];
            if self.statuses(&pipe, &first).await?.values().any(|status| status.committed_token.is_some()) {
                return Err(Fault::new(Remedy::Fenced, "another writer has used the channel"));
            }
        }
        if let LastRowLookup::Unavailable(cause) = &witness
            && !(has_sent || spec.shared || channels.is_empty() || group.as_ref().is_some_and(|mark| mark.token.chosen))
            // In this order, so that a sibling's first rows cannot be seen without its token.
            && self.has_rows(spec).await?
            && self.siblings(&pipe, at, facts).await?.is_empty()
        {
            return Err(Fault::new(
                Remedy::Fatal,
                format!(
                    "the changelog has rows, no channel has an offset token, and the rows cannot be read to find the \
                     position ({cause}). Give the role a warehouse, or {SET_OFFSETS}"
                ),
            ));
        }
        let marked =
            group.as_ref().filter(|mark| resume::newest(&tokens).is_none_or(|it| resume::follows(mark, it)));
        let has_order = resume::newest(&tokens)
            .into_iter()
            .chain(marked.map(|mark| &mark.token))
            .any(|it| it.order.is_some());
        let has_rows = !tokenless
            || matches!(witness, LastRowLookup::LastRow(_))
            || marked.is_some_and(|mark| mark.token.chosen);
        let stored_order = match columns.is_some() && has_rows && !has_order {
            true => {
                let epoch =
                    resume::newest(&tokens).or(marked.map(|mark| &mark.token)).map(|token| token.epoch);
                Some(self.stored_order(spec, at, epoch).await?)
            }
            false => None,
        };
        let (identity, partitions) =
            (facts.identity.clone(), facts.partitions.iter().max().map_or(0, |last| *last as u32 + 1));
        Ok(ResumeEvidence { identity, group, columns, channels, siblings, witness, partitions, stored_order })
    }

    /// What the changelog's rows tell of a decoder's state that no token has. Offsets count only in `epoch`.
    async fn stored_order(
        &self,
        spec: &TableSpec,
        at: &TopicPartition,
        epoch: Option<u32>,
    ) -> Result<OrderState, Fault> {
        let of_change = |column| format!("MAX(IFF(__OP = 'R', NULL, {column}))");
        let query = format!(
            "SELECT {}, {}, MAX(IFF(COALESCE(__EPOCH, 0) = {}, __OFFSET, NULL)) FROM {} \
             WHERE __PARTITION = {} AND (__TOPIC = {} OR __TOPIC IS NULL) AND {}",
            of_change(meta::SOURCE_TS_MS),
            of_change(meta::SOURCE_POS),
            epoch.map_or(-1, i64::from),
            spec.changelog(),
            at.partition,
            literal(&at.topic),
            meta::IS_STREAMED,
        );
        let _turn = self.tables_in_sql.acquire().await;
        let rows = match self.sql.execute(&query).await {
            Ok(rows) => rows,
            // Then any change from before now may be there.
            Err(error) if error.sql_code().is_some() => {
                return Ok(OrderState::after_rows(Some(crate::now_ms()), Some(i128::MAX), None));
            }
            Err(error) => return Err(error.into()),
        };
        let number = |at: usize| rows.data.first()?.get(at)?.as_deref()?.parse::<i128>().ok();
        let word = |at| number(at)?.try_into().ok();
        Ok(OrderState::after_rows(word(0), number(1), word(2)))
    }

    /// Fences the channel's last writer.
    pub async fn open(&self, pipe: &ObjectName, channel: &str, patient: bool) -> Result<Opened, Fault> {
        let began = Instant::now();
        loop {
            let fail_on_uncommitted_rows = patient && began.elapsed() < PATIENCE;
            let turn = self.opens.acquire().await;
            match self
                .streaming
                .open(pipe, channel, OpenOptions { offset_token: None, fail_on_uncommitted_rows })
                .await
            {
                Err(error) if fail_on_uncommitted_rows && error.remedy() == Remedy::RetryOpen => drop(turn),
                opened => return Ok(opened?),
            }
            tokio::time::sleep(PATIENCE_STEP).await;
        }
    }

    async fn siblings(
        &self,
        pipe: &ObjectName,
        at: &TopicPartition,
        facts: &SourceMetadata,
    ) -> Result<Vec<Token>, Fault> {
        let others = facts.partitions.iter().filter(|partition| **partition != at.partition);
        let others = others.map(|&partition| TopicPartition { partition, ..at.clone() });
        let names: Vec<_> =
            others.map(|other| channel_name(&self.settings.name, &other, ChannelRole::Shard(0))).collect();
        let statuses = self.statuses(pipe, &names).await?;
        Ok(statuses.values().filter_map(|status| status.committed_token.as_deref()?.parse().ok()).collect())
    }

    /// Needs no warehouse.
    async fn has_rows(&self, spec: &TableSpec) -> Result<bool, Fault> {
        let changelog = spec.changelog();
        let (schema, like) = (changelog.quoted_schema(), like(&changelog.name));
        let tables = self.sql.execute(&format!("SHOW TABLES LIKE {like} IN SCHEMA {schema}")).await?;
        let table = tables.iter().find(|row| row.get("name") == Some(&changelog.name));
        Ok(table.and_then(|row| row.get("rows")).is_some_and(|rows| rows != "0"))
    }

    async fn witness(
        &self,
        spec: &TableSpec,
        at: &TopicPartition,
        has_sent: bool,
        exists: bool,
    ) -> Result<LastRowLookup, Fault> {
        let [topic, partition, epoch, offset, hash, source_ts] =
            [meta::TOPIC, meta::PARTITION, meta::EPOCH, meta::OFFSET, meta::HASH, meta::SOURCE_TS_MS]
                .map(identifier);
        // Rows from before a table was shared name no topic, and are not a newcomer's.
        let is_newcomer = spec.shared
            && !has_sent
            && !(exists && self.ddl.first_topic(spec).await?.is_some_and(|first| first == *at.topic));
        let unnamed = if is_newcomer { String::new() } else { format!(" OR {topic} IS NULL") };
        let query = format!(
            "SELECT {epoch}, {offset}, {hash}, {source_ts} FROM {} WHERE {partition} = {} AND ({topic} = {}{unnamed}) \
             AND {} \
             ORDER BY {topic} NULLS LAST, {epoch} DESC NULLS LAST, {offset} DESC LIMIT 1",
            spec.changelog(),
            at.partition,
            literal(&at.topic),
            meta::IS_STREAMED,
        );
        let _turn = self.tables_in_sql.acquire().await;
        let rows = match self.sql.execute(&query).await {
            Ok(rows) => rows,
            Err(error) if !exists && error.is_missing() => {
                return Ok(LastRowLookup::NoRows);
            }
            Err(error) if error.sql_code().is_some() => {
                return Ok(LastRowLookup::Unavailable(error.to_string()));
            }
            Err(error) => return Err(error.into()),
        };
        let last_row = rows.iter().next().and_then(|row| {
            let number = |column| row.get(column)?.parse::<i128>().ok();
            Some(LastRow {
                epoch: number(meta::EPOCH).unwrap_or(0).try_into().ok()?,
                offset: number(meta::OFFSET)?.try_into().ok()?,
                hash: number(meta::HASH),
                source_ts_ms: number(meta::SOURCE_TS_MS).and_then(|ms| ms.try_into().ok()),
            })
        });
        Ok(last_row.map_or(LastRowLookup::NoRows, LastRowLookup::LastRow))
    }
}
