//! Moves partitions to chosen offsets: checks every move, and only then makes them.

use std::collections::HashMap;

use anyhow::{Context as _, Error, Result, anyhow, bail};
use serde_json::json;
use snowsink_decode::meta;
use snowsink_engine::channel_name::{ChannelRole, channel_name};
use snowsink_engine::inbox::Offsets;
use snowsink_engine::partition::{Fault, GroupOffset};
use snowsink_engine::target::Target;
use snowsink_engine::token::Token;
use snowsink_snowflake::OpenOptions;
use snowsink_snowflake::quote::identifier;

use super::{Standing, Survey};
use crate::listing::{self, Format};
use crate::logging;
use crate::position::{Position, failure, is_of_topic, patiently};
use crate::source::{Partition, Source};

/// What the user allows.
#[derive(clap::Args, Default)]
pub struct Leave {
    /// Go back over records that the changelog has. Their rows are then in it twice.
    #[arg(long)]
    pub reread: bool,
    /// The offsets have started over, though the topic looks the same: after a restore, or on brokers that have
    /// no topic ids.
    #[arg(long)]
    pub new_epoch: bool,
    /// Show what would be set, and set nothing.
    #[arg(long)]
    pub dry_run: bool,
}

struct Move<'a> {
    standing: &'a Standing,
    partition: &'a Partition,
    position: &'a Position,
    next: i64,
    epoch: u32,
}

/// The highest offset in the changelog, by partition and epoch.
type LastRows = HashMap<(i32, u32), i64>;

/// `wishes` has the first offset to be read of each partition that is to move.
pub fn make(survey: &Survey, wishes: &Offsets, leave: &Leave, format: Format) -> Result<()> {
    let Survey { source, target, context, .. } = survey;
    if !leave.dry_run {
        refuse_members(source, &target.settings.name, "stop every snowsink process first")?;
    }
    let mut moves = Vec::new();
    for standing in &survey.topics {
        if standing.topic.partitions.iter().any(|partition| wishes.contains_key(&partition.at)) {
            let rows = context.runtime.block_on(last_rows(target, standing))?;
            moves.extend(plan(standing, rows.as_ref(), wishes, leave)?);
        }
    }
    if !leave.dry_run && !moves.is_empty() {
        // First, since Kafka refuses it if a sink has started meanwhile.
        if let Source::Kafka(cluster, _) = source {
            let marks = moves.iter().map(|it| (it.partition.at.clone(), it.mark(target))).collect();
            let committed = cluster.set_group_offsets(&marks).map_err(Error::msg);
            committed.context("cannot commit the group's offsets; is a sink running?")?;
        }
        for it in moves.iter().filter(|it| it.position.has_pipe) {
            it.report_rejected_rows();
            let set = context.runtime.block_on(patiently(async || it.set_token(target).await));
            set.map_err(failure).with_context(|| {
                format!("{} is half set; run this command again before the sink", it.partition.at)
            })?;
        }
    }
    let header = ["table", "topic", "partition", "token_before", "epoch", "next", "earliest", "end"];
    listing::print(format, header, &moves.iter().map(Move::row).collect::<Vec<_>>())?;
    logging::tell(&format!(
        "{} {} partition(s)",
        if leave.dry_run { "would set" } else { "set" },
        moves.len()
    ));
    Ok(())
}

pub fn refuse_members(source: &Source, group: &str, fix: &str) -> Result<()> {
    let Source::Kafka(cluster, _) = source else { return Ok(()) };
    match cluster.members(group).map_err(Error::msg)?.len() {
        0 => Ok(()),
        members => Err(anyhow!(
            "the consumer group {group:?} has {members} member(s); {fix}. One that was killed stays a member \
             until its session times out"
        )),
    }
}

fn plan<'a>(
    standing: &'a Standing,
    rows: Option<&LastRows>,
    wishes: &Offsets,
    leave: &Leave,
) -> Result<Vec<Move<'a>>> {
    let identity = &standing.topic.identity;
    let marks = standing.positions.iter().filter_map(|position| Some(position.group.clone()?.token));
    let known: Vec<Token> = standing.positions.iter().filter_map(Position::newest).chain(marks).collect();
    let in_rows = rows.into_iter().flat_map(LastRows::keys).map(|(_, epoch)| *epoch);
    let highest = known.iter().map(|token| token.epoch).chain(in_rows).max();
    let of_this_log =
        known.iter().filter(|token| token.identity.is_same_log(identity)).map(|token| token.epoch);
    let topic_epoch = match of_this_log.max() {
        Some(epoch) if !leave.new_epoch => epoch,
        None if known.is_empty() && !leave.new_epoch => highest.unwrap_or(0),
        _ => highest.map_or(0, |epoch| epoch + 1),
    };

    let mut moves = Vec::new();
    for (partition, position) in standing.partitions() {
        let Partition { at, earliest, end, .. } = partition;
        let Some(&next) = wishes.get(at) else { continue };
        if !(*earliest..=*end).contains(&next) {
            bail!("{at} can go on at offsets {earliest} to {end}, and not at {next}; nothing was set");
        }
        if identity.is_dump() && !position.has_pipe {
            bail!(
                "{at} has no pipe yet, and a dump has no consumer group to hold its position; nothing was set"
            );
        }
        let stored = position.newest();
        let elsewhere = stored.as_ref().filter(|token| !token.identity.is_same_log(identity));
        let epoch = topic_epoch.max(elsewhere.map_or(0, |token| token.epoch + 1));
        let last_row = match rows {
            Some(rows) => rows.get(&(at.partition, epoch)).copied(),
            None => (stored.iter().chain(position.group.iter().map(|mark| &mark.token)))
                .find_map(|token| (token.epoch == epoch).then_some(token.offset)),
        };
        if let Some(last) = last_row.filter(|last| *last >= next && !leave.reread) {
            bail!(
                "the changelog has {at} up to offset {last}, so going on at {next} would double rows; nothing \
                 was set. Add `--reread` to allow that, or `--new-epoch` if these are other records at the same \
                 offsets"
            );
        }
        moves.push(Move { standing, partition, position, next, epoch });
    }
    Ok(moves)
}

/// `None` if the changelog cannot be read, as without a warehouse.
async fn last_rows(target: &Target, standing: &Standing) -> Result<Option<LastRows>> {
    let spec = &standing.route.spec;
    let [partition, epoch, offset] = [meta::PARTITION, meta::EPOCH, meta::OFFSET].map(identifier);
    let first = if spec.shared { target.ddl.first_topic(spec).await? } else { None };
    let query = format!(
        "SELECT {partition} AS P, {epoch} AS E, MAX({offset}) AS O FROM {} WHERE {partition} >= 0 AND \
         {} AND {} GROUP BY {partition}, {epoch}",
        spec.changelog(),
        meta::IS_STREAMED,
        is_of_topic(&standing.topic.name, first.as_deref()),
    );
    let rows = match target.sql.execute(&query).await {
        Err(error) if error.sql_code().is_some() => {
            return Ok(standing.positions.iter().all(|position| !position.has_pipe).then(LastRows::new));
        }
        rows => rows?,
    };
    let entry = |row: snowsink_snowflake::Row<'_>| {
        let epoch = row.get("E").map_or(Ok(0), str::parse).ok()?;
        Some(((row.get("P")?.parse().ok()?, epoch), row.get("O")?.parse().ok()?))
    };
    Ok(Some(rows.iter().filter_map(entry).collect()))
}

impl Move<'_> {
    fn token(&self) -> Token {
        let offset = if self.position.has_pipe { self.next - 1 } else { -1 };
        Token { chosen: true, ..Token::new(offset, self.standing.topic.identity.clone(), self.epoch) }
    }

    fn mark(&self, target: &Target) -> GroupOffset {
        let target = Some(target.settings.target_of(&self.standing.route.spec));
        GroupOffset { next: self.next, token: Token { target, ..self.token() } }
    }

    /// The new token counts them as known, so no run would.
    fn report_rejected_rows(&self) {
        for (role, status) in &self.position.channels {
            let known = self.position.token(*role).map_or(0, |token| token.rejected);
            if status.rows_error_count > known {
                let (rows, changelog) =
                    (status.rows_error_count - known, self.standing.route.spec.changelog());
                tracing::warn!(
                    "{}: Snowflake rejected {rows} row(s). They are in ERROR_TABLE({changelog}), if the table has ERROR_LOGGING",
                    self.partition.at
                );
            }
        }
    }

    async fn set_token(&self, target: &Target) -> Result<(), Fault> {
        let (pipe, first) = (self.standing.route.spec.pipe(), ChannelRole::Shard(0));
        let name = |role| channel_name(&target.settings.name, &self.partition.at, role);
        let rejected = self.position.status(first).map_or(0, |status| status.rows_error_count);
        let offset_token = Some(Token { rejected, ..self.token() }.to_string());
        target
            .streaming
            .open(&pipe, &name(first), OpenOptions { offset_token, ..OpenOptions::default() })
            .await?;
        for (role, _) in self.position.channels.iter().filter(|(role, _)| *role != first) {
            target.streaming.drop_channel(&pipe, &name(*role)).await?;
        }
        Ok(())
    }

    fn row(&self) -> [serde_json::Value; 8] {
        [
            json!(self.standing.route.spec.table.name),
            json!(self.standing.topic.name),
            json!(self.partition.at.partition),
            json!(self.position.newest().map(|token| token.offset)),
            json!(self.epoch),
            json!(self.next),
            json!(self.partition.earliest),
            json!(self.partition.end),
        ]
    }
}
