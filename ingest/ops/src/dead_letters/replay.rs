//! Sends dead letters that make rows now to the changelog, at their original partition, epoch and offset.
//!
//! The changelog itself says which have landed. It is asked after the replay's channel is opened, which ends any
//! other replay and discards what a crashed one left in flight, so no row lands twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use snowsink_decode::{OrderState, Shape};
use snowsink_engine::resume::Start;
use snowsink_engine::source::Topics;
use snowsink_engine::target::{Channel, Snowflake, Target, Uncommitted};
use snowsink_engine::{
    Budget, ChannelRole, EncodedBatch, Fault, Flow, OnBadRecord, ReadPlan, Reader, ReaderContext, Report,
    Route, Settings, Token, TopicPartition, channel_name, holds,
};
use snowsink_snowflake::Remedy;
use snowsink_tables::{Doubt, TableSpec};

use super::landed::Landed;
use super::letter::Letter;
use super::store::{self, Store};
use crate::deployment::{Deployment, with_retry};
use crate::error::{Context, Error, Result};
use crate::position::Position;
use crate::scanner::OwnedRecord;
use crate::source::{Source, Topic};

#[derive(Default)]
pub struct ReplayReport {
    pub outcomes: Vec<(Letter, Outcome)>,
    /// The topics whose replay ended early, and why.
    pub failures: Vec<(Arc<str>, Error)>,
}

pub enum Outcome {
    Replayed,
    LandedBefore,
    /// It decodes now, but is filtered out or is no change.
    NoRow,
    Waiting(String),
}

struct Replay<'a> {
    deployment: &'a Deployment,
    target: Target,
    store: Store<'a>,
    source: Option<&'a Source>,
}

/// One partition with dead letters.
struct ReplayPartition<'a> {
    at: &'a TopicPartition,
    route: &'a Route,
    topic: Option<&'a Topic>,
    /// Where the sink would go on. Dead letters from there on are the sink's to read again.
    start: Option<Start>,
}

/// Replays the dead letters of all topics, unless `only` narrows them. `source` supplies payloads that were not kept.
pub fn replay(
    deployment: &Deployment,
    source: Option<&Source>,
    only: Option<&Topics>,
) -> Result<ReplayReport> {
    let replay = Replay { deployment, target: deployment.target()?, store: Store::new(deployment)?, source };
    let doubts = replay.doubts(only)?;
    let mut report = ReplayReport::default();
    for letters in replay.store.letters(only)?.chunk_by(|a, b| a.at.topic == b.at.topic) {
        let mut outcomes = Vec::new();
        if let Err(error) = replay.topic(letters, &mut outcomes) {
            report.failures.push((letters[0].at.topic.clone(), error));
        }
        report.outcomes.extend(letters.iter().cloned().zip(outcomes));
    }
    for (spec, since_ms) in doubts {
        let waiting = report.outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Waiting(_)));
        let mut topics =
            waiting.map(|(letter, _)| &letter.at.topic).chain(report.failures.iter().map(|(topic, _)| topic));
        if !topics.any(|topic| deployment.router.route(topic).spec.table == spec.table) {
            deployment.block_on(deployment.ddl.end_doubt(&spec, Doubt::DeadLetters, since_ms))?;
        }
    }
    Ok(report)
}

impl Replay<'_> {
    /// The doubts that this replay can end. A letter that comes later makes its table's doubt later too.
    fn doubts(&self, only: Option<&Topics>) -> Result<Vec<(TableSpec, i64)>> {
        let Deployment { router, ddl, .. } = self.deployment;
        let topics = BTreeSet::from_iter(self.store.letters(only)?.into_iter().map(|letter| letter.at.topic));
        let specs = topics.iter().map(|topic| router.route(topic).spec.clone());
        let mut doubts = Vec::new();
        // A shared table may have letters of topics that are left out.
        for spec in specs.filter(|spec| only.is_none() || !spec.shared) {
            let since_ms = self.deployment.block_on(ddl.doubt_since(&spec, Doubt::DeadLetters))?;
            doubts.extend(since_ms.map(|ms| (spec, ms)));
        }
        Ok(doubts)
    }

    /// Adds an outcome for each letter, in order.
    fn topic(&self, letters: &[Letter], outcomes: &mut Vec<Outcome>) -> Result<()> {
        let name = &*letters[0].at.topic;
        let route = self.deployment.router.route(name);
        let topic = self.source.map(|source| source.topic(name)).transpose()?.flatten();
        let group =
            |at: &TopicPartition| topic.as_ref()?.partitions.iter().find(|it| it.at == *at)?.group.as_ref();
        let by_partition: Vec<_> = letters.chunk_by(|a, b| a.at == b.at).collect();
        let partitions: Vec<_> =
            by_partition.iter().map(|letters| (&letters[0].at, group(&letters[0].at))).collect();
        let positions = self.deployment.block_on(Position::of(self.deployment, &route.spec, &partitions))?;

        for (letters, position) in by_partition.iter().zip(positions) {
            let known = position.newest().or_else(|| Some(position.group.clone()?.token));
            let start = known.and_then(|token| position.start(&token.identity, Vec::new(), 1).ok());
            let partition =
                ReplayPartition { at: &letters[0].at, route: &route, topic: topic.as_ref(), start };
            for page in store::pages(letters) {
                outcomes.extend(self.page(&partition, page)?);
            }
        }

        if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Replayed | Outcome::LandedBefore)) {
            let refreshed = self.deployment.block_on(self.target.ddl.refresh(&route.spec));
            refreshed.context("the rows are in the changelog, but the current state is not up to date")?;
        }
        Ok(())
    }

    fn page(&self, partition: &ReplayPartition<'_>, page: &[Letter]) -> Result<Vec<Outcome>> {
        let landed =
            self.deployment.block_on(Landed::of(self.deployment, &partition.route.spec, page))?.whole;
        let is_passed = |letter: &Letter| {
            partition
                .start
                .as_ref()
                .is_some_and(|start| (letter.epoch, Some(letter.offset)) < (start.epoch, start.from))
        };
        let due: Vec<_> =
            page.iter().filter(|it| !landed.contains(&it.offset) && is_passed(it)).cloned().collect();
        let mut outcomes = BTreeMap::new();
        if let Some(start) = partition.start.as_ref().filter(|_| !due.is_empty()) {
            let records = self.records(partition, start, &due)?;
            let attempt = async || self.attempt(partition, start, &due, &records).await;
            outcomes = self.deployment.block_on(with_retry(attempt))?;
        }
        let outcome = |letter: &Letter| match outcomes.remove(&letter.offset) {
            Some(outcome) => outcome,
            None if landed.contains(&letter.offset) => Outcome::LandedBefore,
            None if !is_passed(letter) => Outcome::Waiting(
                "the sink is not known to have passed it, and reads it again when it runs".into(),
            ),
            None if self.source.is_none() => Outcome::Waiting(
                "its payload was not kept; give the source with `--brokers` or `--from`".into(),
            ),
            None => {
                Outcome::Waiting("its payload was not kept, and the source no longer has the record".into())
            }
        };
        Ok(page.iter().map(outcome).collect())
    }

    /// From the stored payloads, or else from the source, if that is still the log which the letters came from.
    fn records(
        &self,
        partition: &ReplayPartition<'_>,
        start: &Start,
        letters: &[Letter],
    ) -> Result<Vec<OwnedRecord>> {
        let mut records = self.store.records(letters)?;
        let same_log =
            |topic: &&Topic| letters[0].epoch == start.epoch && topic.identity.is_same_log(&start.identity);
        let in_source = partition
            .topic
            .filter(same_log)
            .and_then(|topic| topic.partitions.iter().find(|it| it.at == *partition.at));
        if let Some((source, in_source)) = self.source.zip(in_source) {
            let missing =
                letters.iter().map(|letter| letter.offset).filter(|offset| !records.contains_key(offset));
            let reread = source.records(in_source, &missing.collect::<Vec<_>>())?;
            records.extend(reread.into_iter().map(|record| (record.offset, record)));
        }
        let its_record = |letter: &Letter| {
            records
                .remove(&letter.offset)
                .filter(|it| letter.timestamp_ms.is_none_or(|ms| it.timestamp_ms == Some(ms)))
        };
        Ok(letters.iter().filter_map(its_record).collect())
    }

    /// May be repeated after any fault. Says what became of each of `records`.
    async fn attempt(
        &self,
        partition: &ReplayPartition<'_>,
        start: &Start,
        letters: &[Letter],
        records: &[OwnedRecord],
    ) -> Result<BTreeMap<i64, Outcome>, Fault> {
        let (target, spec, epoch) = (&self.target, &partition.route.spec, letters[0].epoch);
        let name = channel_name(&target.settings.name, partition.at, ChannelRole::Replay);
        let landed = Landed::of(self.deployment, spec, letters).await?;
        let records: Vec<_> =
            records.iter().filter(|record| !landed.whole.contains(&record.offset)).collect();
        let (batches, mut outcomes) = self.decode(partition, epoch, &records, landed.clone()).await?;
        // An earlier attempt has sent these.
        outcomes.extend(landed.whole.iter().map(|offset| (*offset, Outcome::Replayed)));

        let mut bodies = Vec::new();
        for batch in batches {
            if let Some(shape) = batch.shape.filter(|_| !batch.bodies.is_empty()) {
                // Old records must not pass for a migration.
                let shape = Shape { schemas: Vec::new(), ..Shape::clone(&shape) };
                let columns = target
                    .ensure(partition.route, &partition.at.topic, &shape, batch.as_of_ms)
                    .await?
                    .columns;
                if !holds(&columns, &shape) {
                    return Err(Fault::new(
                        Remedy::Reopen,
                        "another writer gave a new column a different type",
                    ));
                }
                bodies.extend(batch.bodies.into_iter().map(|(_, body)| body));
            }
        }
        if bodies.is_empty() {
            return Ok(outcomes);
        }
        let mut channel = Channel::open(target, spec.pipe(), name, Uncommitted::Discard).await?;
        if Landed::of(self.deployment, spec, letters).await? != landed {
            return Err(Fault::new(Remedy::Reopen, "another replay is running"));
        }
        // The token tells the sink how far the replays have come in its epoch, and in no other.
        let highest =
            channel.committed().filter(|token| token.epoch == start.epoch).map_or(-1, |token| token.offset);
        if epoch != start.epoch {
            bodies.iter_mut().for_each(|body| (body.first_offset, body.last_offset) = (highest, highest));
        }
        channel.write_all(bodies, &Token::new(highest, start.identity.clone(), start.epoch)).await?;
        Ok(outcomes)
    }

    /// Decodes as the sink does, with today's configuration, and leaves out the rows that have landed.
    async fn decode(
        &self,
        partition: &ReplayPartition<'_>,
        epoch: u32,
        records: &[&OwnedRecord],
        landed: Landed,
    ) -> Result<(Vec<EncodedBatch>, BTreeMap<i64, Outcome>), Fault> {
        let target = &self.target;
        let Settings { tuning, registry, .. } = &target.settings;
        let columns = target.ddl.observe(&partition.route.spec).await?.unwrap_or_default();
        let plan = ReadPlan { epoch, order: OrderState::replaying(), columns, ..ReadPlan::default() };
        let route = Route {
            on_bad_record: OnBadRecord::Table,
            dead_letter_payload: false,
            ..partition.route.clone()
        };
        let mut reader = Reader::new(partition.at, Arc::new(route), plan, None, registry.schemas());
        reader.filter_rows(move |rows| landed.lacking(rows));
        let mut context =
            ReaderContext::new(target.binary_format(), Budget::new(tuning.memory_bytes), usize::MAX);

        let mut outcomes = BTreeMap::new();
        for record in records {
            let good = reader.good_records();
            let flow = loop {
                match reader.record(&record.as_record(), &record.headers, Instant::now(), &mut context) {
                    Flow::NeedSchema(id) => {
                        registry.fetch_with_retry(id).await.map_err(|why| Fault::new(Remedy::Fatal, why))?
                    }
                    flow => break flow,
                }
            };
            let outcome = if reader.good_records() > good { Outcome::Replayed } else { Outcome::NoRow };
            outcomes.insert(record.offset, outcome);
            if flow == Flow::Done
                || reader.open_bytes() >= tuning.batch_bytes && reader.close_batch(&mut context) == Flow::Done
            {
                break;
            }
        }
        reader.close_batch(&mut context);

        let mut batches = Vec::new();
        for report in context.reports {
            match report {
                Report::Batch(batch) => {
                    outcomes.extend(
                        batch.dead_letters.iter().map(|it| (it.offset, Outcome::Waiting(it.reason.clone()))),
                    );
                    batches.push(*batch);
                }
                Report::Stopped(reason) => {
                    return Err(Fault::new(Remedy::Fatal, format!("{} {reason}", partition.at)));
                }
                _ => {}
            }
        }
        Ok((batches, outcomes))
    }
}
