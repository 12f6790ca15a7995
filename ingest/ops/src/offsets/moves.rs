//! Moves partitions to chosen offsets: checks every move, and only then makes them.

use std::str::FromStr;

use snowsink_engine::source::Topics;
use snowsink_engine::target::{OtherWriter, Target};
use snowsink_engine::{ChannelRole, Fault, GroupOffset, Offsets, Token, TopicPartition, channel_name};
use snowsink_snowflake::OpenOptions;
use snowsink_tables::queries::changelog::{LastOffsets, TopicRows};

use super::survey::{PartitionOffsets, Survey, TopicPositions};
use crate::deployment::{Deployment, with_retry};
use crate::error::{Context, Error, Result, refuse};
use crate::position::{Position, known_tokens};
use crate::source::{Partition, Source};

#[derive(Default, clap::Args)]
pub struct MoveOptions {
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

/// `TOPIC[:PARTITION]=OFFSET|earliest|latest`
#[derive(Clone)]
pub struct Choice {
    /// A name, or a pattern.
    pub topic: String,
    matcher: Topics,
    partition: Option<i32>,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    Earliest,
    Latest,
    Offset(i64),
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((whose, place)) = text.rsplit_once('=') else {
            return Err(Error::Usage("add `=` and an offset, `earliest` or `latest`".into()));
        };
        let place = match (place, place.parse()) {
            ("earliest", _) => Place::Earliest,
            ("latest", _) => Place::Latest,
            (_, Ok(offset @ 0..)) => Place::Offset(offset),
            _ => return Err(Error::Usage(format!("{place:?} is not an offset, `earliest` or `latest`"))),
        };
        let numbered = whose.rsplit_once(':').and_then(|(topic, n)| Some((topic, Some(n.parse().ok()?))));
        let (topic, partition) = numbered.unwrap_or((whose, None));
        let matcher = Topics::new([topic]).map_err(|error| Error::Usage(error.to_string()))?;
        Ok(Self { topic: topic.into(), matcher, partition, place })
    }
}

impl Choice {
    fn matches(&self, at: &TopicPartition) -> bool {
        self.matcher.matches(&at.topic) && self.partition.is_none_or(|partition| partition == at.partition)
    }

    fn offset(&self, partition: &Partition) -> i64 {
        match self.place {
            Place::Earliest => partition.earliest,
            Place::Latest => partition.end,
            Place::Offset(offset) => offset,
        }
    }
}

impl Survey<'_> {
    /// Where several choices match a partition, the last one counts.
    pub fn set(&self, choices: &[Choice], options: &MoveOptions) -> Result<Vec<PartitionOffsets>> {
        let partitions = || self.topics.iter().flat_map(|surveyed| &surveyed.topic.partitions);
        if let Some(idle) = choices.iter().find(|choice| !partitions().any(|it| choice.matches(&it.at))) {
            let partition = idle.partition.map(|n| format!(" with a partition {n}")).unwrap_or_default();
            refuse!("the source has no topic {}{partition}; nothing was set", idle.topic);
        }
        let wanted = partitions().filter_map(|partition| {
            let choice = choices.iter().rfind(|choice| choice.matches(&partition.at))?;
            Some((partition.at.clone(), choice.offset(partition)))
        });
        make(self, &wanted.collect(), options)
    }
}

struct Move<'a> {
    surveyed: &'a TopicPositions,
    partition: &'a Partition,
    position: &'a Position,
    next: i64,
    epoch: u32,
    /// The deployments that lose the partition to this one.
    others: Vec<OtherWriter>,
}

/// `wanted` has the first offset to be read of each partition that is to move.
pub fn make(survey: &Survey, wanted: &Offsets, options: &MoveOptions) -> Result<Vec<PartitionOffsets>> {
    let Survey { source, deployment, .. } = survey;
    if !options.dry_run {
        refuse_members(source, &deployment.settings.name, "stop every snowsink process first")?;
    }
    let target = deployment.target()?;
    let plan_all = || -> Result<Vec<Move<'_>>> {
        let mut moves = Vec::new();
        for surveyed in &survey.topics {
            if surveyed.topic.partitions.iter().any(|partition| wanted.contains_key(&partition.at)) {
                moves.extend(plan(deployment, &target, surveyed, wanted, options)?);
            }
        }
        Ok(moves)
    };
    let mut moves = plan_all()?;
    if !options.dry_run && moves.iter().any(|it| !it.others.is_empty()) {
        for it in &moves {
            deployment.block_on(with_retry(async || it.take_over(&target).await))?;
        }
        // They may have written more before they were fenced.
        moves = plan_all().context("the other deployment was still writing, and has been stopped")?;
    }
    if !options.dry_run && !moves.is_empty() {
        // First, since Kafka refuses it if a sink has started meanwhile.
        if let Source::Kafka(cluster, _) = source {
            let offsets =
                moves.iter().map(|it| (it.partition.at.clone(), it.group_offset(deployment))).collect();
            cluster
                .set_group_offsets(&offsets)
                .context("cannot commit the group's offsets; is a sink running?")?;
        }
        for it in moves.iter().filter(|it| it.position.has_pipe) {
            it.report_rejected_rows();
            let set = deployment.block_on(with_retry(async || it.set_token(deployment).await));
            set.context(format!("{} is half set; run this command again before the sink", it.partition.at))?;
        }
    }
    Ok(moves.iter().map(Move::report).collect())
}

pub fn refuse_members(source: &Source, group: &str, fix: &str) -> Result<()> {
    let Source::Kafka(cluster, _) = source else { return Ok(()) };
    match cluster.members(group)?.len() {
        0 => Ok(()),
        members => refuse!(
            "the consumer group {group:?} has {members} member(s); {fix}. One that was killed stays a member \
             until its session times out"
        ),
    }
}

fn plan<'a>(
    deployment: &Deployment,
    target: &Target,
    surveyed: &'a TopicPositions,
    wanted: &Offsets,
    options: &MoveOptions,
) -> Result<Vec<Move<'a>>> {
    let rows = deployment.block_on(last_offsets(deployment, surveyed))?;
    let (rows, identity) = (rows.as_ref(), &surveyed.topic.identity);
    let known: Vec<Token> = known_tokens(&surveyed.positions).collect();
    let in_rows = rows.into_iter().flat_map(LastOffsets::keys).map(|(_, epoch)| *epoch);
    let highest = known.iter().map(|token| token.epoch).chain(in_rows).max();
    let of_this_log =
        known.iter().filter(|token| token.identity.is_same_log(identity)).map(|token| token.epoch);
    let topic_epoch = match of_this_log.max() {
        Some(epoch) if !options.new_epoch => epoch,
        None if known.is_empty() && !options.new_epoch => highest.unwrap_or(0),
        _ => highest.map_or(0, |epoch| epoch + 1),
    };

    let mut moves = Vec::new();
    for (partition, position) in surveyed.partitions() {
        let Partition { at, earliest, end, .. } = partition;
        let Some(&next) = wanted.get(at) else { continue };
        if !(*earliest..=*end).contains(&next) {
            refuse!("{at} can go on at offsets {earliest} to {end}, and not at {next}; nothing was set");
        }
        if identity.is_dump() && !position.has_pipe {
            refuse!(
                "{at} has no pipe yet, and a dump has no consumer group to hold its position; nothing was set"
            );
        }
        let stored = position.newest();
        let elsewhere = stored.as_ref().filter(|token| !token.identity.is_same_log(identity));
        let epoch = topic_epoch.max(elsewhere.map_or(0, |token| token.epoch + 1));
        let find = async || OtherWriter::find(target, &surveyed.route.spec, at).await;
        let others = if position.has_pipe { deployment.block_on(with_retry(find))? } else { Vec::new() };
        let of_others = others.iter().filter_map(|other| Token::committed_in(&other.status));
        let last_row = match rows {
            Some(rows) => rows.get(&(at.partition, epoch)).copied(),
            None => (stored.iter().chain(position.group.iter().map(|group| &group.token)))
                .find_map(|token| (token.epoch == epoch).then_some(token.offset))
                .max(of_others.filter(|token| token.epoch == epoch).map(|token| token.offset).max()),
        };
        if let Some(last) = last_row.filter(|last| *last >= next && !options.reread) {
            refuse!(
                "the changelog has {at} up to offset {last}, so going on at {next} would double rows; nothing \
                 was set. Add `--reread` to allow that, or `--new-epoch` if these are other records at the same \
                 offsets"
            );
        }
        moves.push(Move { surveyed, partition, position, next, epoch, others });
    }
    Ok(moves)
}

/// `None` if the changelog cannot be read, as without a warehouse.
async fn last_offsets(deployment: &Deployment, surveyed: &TopicPositions) -> Result<Option<LastOffsets>> {
    let (spec, topic) = (&surveyed.route.spec, &*surveyed.topic.name);
    // Rows whose topic is not known for sure may be this one's.
    let owns_unnamed = !spec.shared || deployment.ddl.unnamed_topic(spec).await?.is_none_or(|it| it == topic);
    match TopicRows::new(&deployment.sql, spec, topic, owns_unnamed).last_offsets().await {
        Err(error) if error.sql_code().is_some() => {
            Ok(surveyed.positions.iter().all(|position| !position.has_pipe).then(LastOffsets::new))
        }
        offsets => Ok(Some(offsets?)),
    }
}

impl Move<'_> {
    fn token(&self) -> Token {
        let offset = if self.position.has_pipe { self.next - 1 } else { -1 };
        Token { chosen: true, ..Token::new(offset, self.surveyed.topic.identity.clone(), self.epoch) }
    }

    fn group_offset(&self, deployment: &Deployment) -> GroupOffset {
        let target = Some(deployment.settings.target_of(&self.surveyed.route.spec));
        GroupOffset { next: self.next, token: Token { target, ..self.token() } }
    }

    /// The new token counts them as known, so no run would.
    fn report_rejected_rows(&self) {
        for (role, status) in &self.position.channels {
            let known = self.position.token(*role).map_or(0, |token| token.rejected);
            if status.rows_error_count > known {
                let (rows, changelog) =
                    (status.rows_error_count - known, self.surveyed.route.spec.changelog());
                tracing::warn!(
                    "{}: Snowflake rejected {rows} row(s). They are in ERROR_TABLE({changelog}), if the table has ERROR_LOGGING",
                    self.partition.at
                );
            }
        }
    }

    async fn take_over(&self, target: &Target) -> Result<(), Fault> {
        let TopicPositions { route, topic, .. } = self.surveyed;
        for other in &self.others {
            other.fence(target, &route.spec, &self.partition.at, &topic.identity).await?;
        }
        Ok(())
    }

    async fn set_token(&self, deployment: &Deployment) -> Result<(), Fault> {
        let (pipe, first) = (self.surveyed.route.spec.pipe(), ChannelRole::Shard(0));
        let name = |role| channel_name(&deployment.settings.name, &self.partition.at, role);
        let rejected = self.position.status(first).map_or(0, |status| status.rows_error_count);
        let offset_token = Some(Token { rejected, ..self.token() }.to_string());
        let streaming = deployment.session.streaming();
        streaming.open(&pipe, &name(first), OpenOptions { offset_token, ..OpenOptions::default() }).await?;
        for (role, _) in self.position.channels.iter().filter(|(role, _)| *role != first) {
            streaming.drop_channel(&pipe, &name(*role)).await?;
        }
        Ok(())
    }

    fn report(&self) -> PartitionOffsets {
        let before = self.surveyed.offsets(self.partition, self.position);
        PartitionOffsets {
            token_before: before.token,
            epoch: Some(self.epoch),
            next: Some(self.next),
            ..before
        }
    }
}
