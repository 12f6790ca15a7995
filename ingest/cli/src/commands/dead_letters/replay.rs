//! Sends dead letters that make rows now to the changelog, at their original partition, epoch and offset.
//!
//! The changelog itself says which have landed. It is asked after the replay's channel is opened, which ends any
//! other replay and discards what a crashed one left in flight, so no record lands twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use snowsink_decode::{OrderState, Shape};
use snowsink_engine::budget::Budget;
use snowsink_engine::channel_name::{ChannelRole, channel_name};
use snowsink_engine::partition::resume::Start;
use snowsink_engine::partition::{EncodedBatch, Fault, ReadPlan, Report};
use snowsink_engine::settings::{OnBadRecord, Route, Settings};
use snowsink_engine::source::TopicPartition;
use snowsink_engine::target::Target;
use snowsink_engine::token::Token;
use snowsink_engine::worker::{Flow, Reader, ReaderContext};
use snowsink_snowflake::Remedy;
use snowsink_snowflake::ndjson::Encoder;
use tokio::runtime::Runtime;

use super::store::{self, Letter, Store};
use super::{Common, chosen_letters, open};
use crate::position::{Position, failure, patiently};
use crate::source::{OwnedRecord, Source, Topic};
use crate::{listing, logging};

enum Outcome {
    Replayed,
    LandedBefore,
    /// It decodes now, but is filtered out or is no change.
    NoRow,
    Waiting(String),
}

struct Replay<'a> {
    runtime: &'a Runtime,
    target: &'a Target,
    store: Store<'a>,
    source: Option<Source>,
}

/// One partition with dead letters.
struct Lane<'a> {
    at: &'a TopicPartition,
    route: &'a Route,
    topic: Option<&'a Topic>,
    /// Where the sink would go on. DeadLetterBatch from there on are the sink's to read again.
    start: Option<Start>,
}

pub fn run(args: &Common) -> Result<()> {
    let (config, context, target) = open(args)?;
    let store = Store::new(&config, &context, &target)?;
    let letters = chosen_letters(args, &config, &store)?;
    let source = args.source.open_if_given(&config)?;
    let replay = Replay { runtime: &context.runtime, target: &target, store, source };

    let (mut rows, mut counts, mut failures) = (Vec::new(), BTreeMap::<&str, usize>::new(), Vec::new());
    for letters in letters.chunk_by(|a, b| a.at.topic == b.at.topic) {
        let mut outcomes = Vec::new();
        if let Err(error) = replay.topic(letters, &mut outcomes) {
            failures.push(format!("topic {}: {error:#}", letters[0].at.topic));
        }
        for (letter, outcome) in letters.iter().zip(outcomes) {
            let (state, reason) = match outcome {
                Outcome::Replayed => ("replayed", None),
                Outcome::LandedBefore => ("landed", None),
                Outcome::NoRow => ("no row", None),
                Outcome::Waiting(reason) => ("waiting", Some(reason)),
            };
            *counts.entry(state).or_default() += 1;
            let Letter { at, offset, epoch, .. } = letter;
            let row = [
                json!(*at.topic),
                json!(at.partition),
                json!(offset),
                json!(epoch),
                json!(state),
                json!(reason),
            ];
            rows.extend((state != "landed").then_some(row));
        }
    }
    listing::print(args.format, ["topic", "partition", "offset", "epoch", "state", "reason"], &rows)?;
    let [replayed, landed, no_row, waiting] =
        ["replayed", "landed", "no row", "waiting"].map(|state| counts.get(state).copied().unwrap_or(0));
    logging::tell(&format!(
        "{replayed} replayed, {landed} landed before, {no_row} make no row, {waiting} still waiting"
    ));
    if !failures.is_empty() {
        bail!("{}\nRun the replay again: it sends nothing twice", failures.join("\n"));
    }
    if waiting > 0 {
        bail!("{waiting} dead letter(s) could not be replayed");
    }
    Ok(())
}

impl Replay<'_> {
    /// Adds an outcome for each letter, in order.
    fn topic(&self, letters: &[Letter], outcomes: &mut Vec<Outcome>) -> Result<()> {
        let name = &*letters[0].at.topic;
        let route = self.target.settings.router.route(name);
        let topic = self.source.as_ref().map(|source| source.topic(name)).transpose()?.flatten();
        let group =
            |at: &TopicPartition| topic.as_ref()?.partitions.iter().find(|it| it.at == *at)?.group.as_ref();
        let by_partition: Vec<_> = letters.chunk_by(|a, b| a.at == b.at).collect();
        let partitions: Vec<_> =
            by_partition.iter().map(|letters| (&letters[0].at, group(&letters[0].at))).collect();
        let positions = self.runtime.block_on(Position::of(self.target, &route.spec, &partitions))?;

        for (letters, position) in by_partition.iter().zip(positions) {
            let known = position.newest().or_else(|| Some(position.group.clone()?.token));
            let start = known.and_then(|token| position.start(&token.identity, Vec::new(), 1).ok());
            let lane = Lane { at: &letters[0].at, route: &route, topic: topic.as_ref(), start };
            for page in store::pages(letters) {
                outcomes.extend(self.page(&lane, page)?);
            }
        }

        if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Replayed | Outcome::LandedBefore)) {
            let refreshed = self.runtime.block_on(self.target.ddl.refresh(&route.spec));
            refreshed.context("the rows are in the changelog, but the current state is not up to date")?;
        }
        Ok(())
    }

    fn channel(&self, at: &TopicPartition) -> String {
        channel_name(&self.target.settings.name, at, ChannelRole::Replay)
    }

    fn page(&self, lane: &Lane<'_>, page: &[Letter]) -> Result<Vec<Outcome>> {
        let landed =
            self.runtime.block_on(store::landed(self.target, &lane.route.spec, page)).map_err(failure)?;
        let is_passed = |letter: &Letter| {
            lane.start
                .as_ref()
                .is_some_and(|start| (letter.epoch, Some(letter.offset)) < (start.epoch, start.from))
        };
        let due: Vec<_> =
            page.iter().filter(|it| !landed.contains(&it.offset) && is_passed(it)).cloned().collect();
        let mut outcomes = BTreeMap::new();
        if let Some(start) = lane.start.as_ref().filter(|_| !due.is_empty()) {
            let records = self.records(lane, start, &due)?;
            let attempt = async || self.attempt(lane, start, &due, &records).await;
            outcomes = self.runtime.block_on(patiently(attempt)).map_err(failure)?;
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
    fn records(&self, lane: &Lane<'_>, start: &Start, letters: &[Letter]) -> Result<Vec<OwnedRecord>> {
        let mut records = self.store.records(letters)?;
        let same_log =
            |topic: &&Topic| letters[0].epoch == start.epoch && topic.identity.is_same_log(&start.identity);
        let partition = lane
            .topic
            .filter(same_log)
            .and_then(|topic| topic.partitions.iter().find(|it| it.at == *lane.at));
        if let Some((source, partition)) = self.source.as_ref().zip(partition) {
            let missing =
                letters.iter().map(|letter| letter.offset).filter(|offset| !records.contains_key(offset));
            let reread = source.records(partition, &missing.collect::<Vec<_>>())?;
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
        lane: &Lane<'_>,
        start: &Start,
        letters: &[Letter],
        records: &[OwnedRecord],
    ) -> Result<BTreeMap<i64, Outcome>, Fault> {
        let (target, spec, epoch) = (self.target, &lane.route.spec, letters[0].epoch);
        let (pipe, channel) = (spec.pipe(), self.channel(lane.at));
        let landed = store::landed(target, spec, letters).await?;
        let records: Vec<_> = records.iter().filter(|record| !landed.contains(&record.offset)).collect();
        let (cuts, mut outcomes) = self.decode(lane, epoch, &records).await?;
        // An earlier attempt has sent these.
        outcomes.extend(landed.iter().map(|offset| (*offset, Outcome::Replayed)));

        let mut bodies = Vec::new();
        for cut in cuts {
            if let Some(shape) = cut.shape.filter(|_| !cut.bodies.is_empty()) {
                // Old records must not pass for a migration.
                let shape = Shape { schemas: Vec::new(), ..Shape::clone(&shape) };
                let columns = target.ensure(lane.route, &lane.at.topic, &shape, cut.as_of_ms).await?.columns;
                if !snowsink_engine::partition::holds(&columns, &shape) {
                    return Err(Fault::new(
                        Remedy::Reopen,
                        "another writer gave a new column a different type",
                    ));
                }
                bodies.extend(cut.bodies.into_iter().map(|(_, body)| body));
            }
        }
        if bodies.is_empty() {
            return Ok(outcomes);
        }
        let opened = target.open(&pipe, &channel, false).await?;
        if store::landed(target, spec, letters).await? != landed {
            return Err(Fault::new(Remedy::Reopen, "another replay is running"));
        }
        // The token tells the sink how far the replays have come in its epoch, and in no other.
        let before = opened.status.committed_token.as_deref().and_then(|token| token.parse::<Token>().ok());
        let highest = before.filter(|token| token.epoch == start.epoch).map_or(-1, |token| token.offset);
        if epoch != start.epoch {
            bodies.iter_mut().for_each(|body| (body.first_offset, body.last_offset) = (highest, highest));
        }
        let base = Token::new(highest, start.identity.clone(), start.epoch);
        target.send_and_confirm(&pipe, &channel, opened, &base, bodies).await?;
        Ok(outcomes)
    }

    /// Decodes as the sink does, with today's configuration.
    async fn decode(
        &self,
        lane: &Lane<'_>,
        epoch: u32,
        records: &[&OwnedRecord],
    ) -> Result<(Vec<EncodedBatch>, BTreeMap<i64, Outcome>), Fault> {
        let target = self.target;
        let Settings { tuning, registry, .. } = &target.settings;
        let columns = target.ddl.observe(&lane.route.spec).await?.unwrap_or_default();
        let order = OrderState::replaying();
        let plan = ReadPlan {
            from: None,
            epoch,
            partitions: 0,
            order,
            columns,
            committed: vec![-1],
            shards: 1,
            expect: None,
        };
        let route =
            Route { on_bad_record: OnBadRecord::Table, dead_letter_payload: false, ..lane.route.clone() };
        let mut reader = Reader::new(lane.at, Arc::new(route), plan, None, registry.schemas());
        let mut tools = ReaderContext {
            encoder: Encoder::new(target.binary_format),
            budget: Budget::new(tuning.memory_bytes),
            batch_bytes: usize::MAX,
            reports: Vec::new(),
        };

        let mut outcomes = BTreeMap::new();
        for record in records {
            let good = reader.good_records();
            let flow = loop {
                match reader.record(&record.as_record(), &record.headers, Instant::now(), &mut tools) {
                    Flow::NeedSchema(id) => {
                        registry.fetch_with_retry(id).await.map_err(|why| Fault::new(Remedy::Fatal, why))?
                    }
                    flow => break flow,
                }
            };
            let outcome = if reader.good_records() > good { Outcome::Replayed } else { Outcome::NoRow };
            outcomes.insert(record.offset, outcome);
            if flow == Flow::Done
                || reader.open_bytes() >= tuning.batch_bytes && reader.cut(&mut tools) == Flow::Done
            {
                break;
            }
        }
        reader.cut(&mut tools);

        let mut cuts = Vec::new();
        for (report, _) in tools.reports {
            match report {
                Report::Batch(cut) => {
                    outcomes.extend(
                        cut.dead_letters.iter().map(|it| (it.offset, Outcome::Waiting(it.reason.clone()))),
                    );
                    cuts.push(cut);
                }
                Report::Stopped(reason) => {
                    return Err(Fault::new(Remedy::Fatal, format!("{} {reason}", lane.at)));
                }
                _ => {}
            }
        }
        Ok((cuts, outcomes))
    }
}
