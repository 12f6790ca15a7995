//! One process's connections to the models, with the faults of a network.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use snowsink_decode::{Column, OrderState, Record, Shape};
use snowsink_snowflake::{BinaryFormat, ChannelStatus, ObjectName, Opened, Remedy};
use snowsink_tables::queries::changelog::RejectedRow;
use snowsink_tables::{Doubt, Ensured, Health, TableSpec};
use tokio::sync::Notify;

use super::world::{Defect, SharedWorld, World};
use crate::batch::{DeadLetter, DeadLetterBatch};
use crate::channel_writer::Request;
use crate::fault::Fault;
use crate::resume::LastRowLookup;
use crate::settings::{Route, Settings};
use crate::source::{
    Item, PartitionId, PartitionMetadata, RecordSource, Reply, SourceAdmin, SourceError, add_payloads,
};
use crate::target::{Snowflake, dead_letters};
use crate::token::{GroupOffset, LogIdentity, Token};
use crate::topic::TopicPartition;

/// Which of a process's requests wait. With `All` it is as good as frozen, or dead.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hold {
    Nothing,
    Only(&'static str),
    All,
}

pub struct Client {
    pub process: usize,
    pub world: SharedWorld,
    pub settings: Settings,
    pub hold: Mutex<Hold>,
    pub hold_changed: Notify,
}

fn identity() -> LogIdentity {
    LogIdentity::kafka("cluster", 7)
}

impl Client {
    pub async fn may(&self, request: &'static str) {
        while [Hold::All, Hold::Only(request)].contains(&self.hold.lock().expect("no panic")) {
            self.hold_changed.notified().await;
        }
    }

    /// A request that has left takes effect even if its sender has died or given up, and its answer may be lost.
    async fn call<T: Debug + Send + 'static>(
        &self,
        request: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.may(request).await;
        let (shared, process, delay) = (self.world.clone(), self.process, self.world.get().delay());
        let answer = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let world = &mut *shared.get();
            let answer = effect(world);
            // An append whose answer is lost may have been stored, so it is never sent again.
            let remedy = if request == "append" { Remedy::Reopen } else { Remedy::Retry };
            let answer = if world.strikes(6) { Err(Fault::new(remedy, "timed out")) } else { answer };
            world.trace(format_args!("{process} {request}: {answer:?}"));
            (answer, world.delay())
        });
        let (answer, delay) = answer.await.expect("no panic");
        tokio::time::sleep(delay).await;
        self.may("answer").await;
        answer
    }
}

impl Snowflake for Client {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn binary_format(&self) -> BinaryFormat {
        BinaryFormat::Hex
    }

    async fn open(
        &self,
        _: &ObjectName,
        channel: &str,
        fail_on_uncommitted_rows: bool,
    ) -> Result<Opened, Fault> {
        let name = channel.to_owned();
        let open = move |world: &mut World| {
            world.trace(format_args!("open {name}"));
            let mut opened = world.account.open(&name, fail_on_uncommitted_rows)?;
            if world.defect == Some(Defect::ResumesFromTheGroup) && name.ends_with("_0") {
                let offset = world.group[0].as_ref().map_or(-1, |group| group.next - 1);
                opened.status.committed_token = Some(Token::new(offset, identity(), 0).to_string());
            }
            Ok(opened)
        };
        self.call("open", open).await
    }

    async fn open_with_token(&self, _: &ObjectName, _: &str, _: String) -> Result<Opened, Fault> {
        unreachable!("all processes of the model have one name")
    }

    async fn channels_ending_in(&self, _: &ObjectName, _: &str) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    async fn append(&self, _: &ObjectName, channel: &str, request: Request) -> Result<String, Fault> {
        let name = channel.to_owned();
        let append = move |world: &mut World| {
            world.trace(format_args!(
                "append to {name} from {}: {}",
                request.body.first_offset, request.end_token
            ));
            if world.strikes(10) {
                // 429; then 404 and 5xx; then a missing pipe.
                let remedies =
                    [Remedy::Retry, Remedy::Retry, Remedy::Retry, Remedy::Reopen, Remedy::RepairObjects];
                return Err(Fault::new(remedies[fastrand::usize(..5)], "refused"));
            }
            if world.strikes(1) {
                return Err(Fault::new(Remedy::Fatal, "401"));
            }
            let delay = Duration::from_millis(fastrand::u64(..if world.strikes(5) { 12_000 } else { 2_000 }));
            let commits_at = world.now() + delay;
            world.account.append(&name, &request, commits_at)
        };
        self.call("append", append).await
    }

    async fn statuses(
        &self,
        _: &ObjectName,
        channels: &[String],
    ) -> Result<HashMap<String, ChannelStatus>, Fault> {
        let names = channels.to_vec();
        let statuses = move |world: &mut World| {
            let is_hasty = world.defect == Some(Defect::CommitsOn200);
            Ok(names
                .into_iter()
                .filter_map(|name| world.account.status(&name, is_hasty).map(|it| (name, it)))
                .collect())
        };
        self.call("statuses", statuses).await
    }

    async fn columns(&self, _: &TableSpec, _: Instant) -> Result<Option<Vec<Column>>, Fault> {
        self.call("columns", |world| Ok(world.account.columns.clone())).await
    }

    fn forget(&self, _: &TableSpec) {}

    async fn ensure(&self, _: &Route, _: &str, shape: &Shape, _: Option<i64>) -> Result<Ensured, Fault> {
        let shape = shape.clone();
        let columns = self.call("ensure", move |world| Ok(world.account.ensure(&shape))).await?;
        Ok(Ensured { columns, health: Health::default() })
    }

    async fn last_row(
        &self,
        _: &TableSpec,
        at: &TopicPartition,
        _: bool,
        _: bool,
    ) -> Result<LastRowLookup, Fault> {
        let partition = at.partition as usize;
        self.call("last_row", move |world| Ok(world.account.last_row(partition))).await
    }

    async fn stored_order(
        &self,
        _: &TableSpec,
        _: &TopicPartition,
        _: Option<u32>,
    ) -> Result<OrderState, Fault> {
        self.call("stored_order", |_| Ok(OrderState::default())).await
    }

    async fn row_count(&self, _: &TableSpec) -> Result<u64, Fault> {
        self.call("row_count", |world| Ok(world.account.row_count())).await
    }

    async fn rejected_rows(
        &self,
        _: &TableSpec,
        channel: &str,
        _: u32,
        offsets: Range<i64>,
    ) -> Result<Vec<RejectedRow>, Fault> {
        let name = channel.to_owned();
        self.call("rejected_rows", move |world| Ok(world.account.rejected_rows(&name, offsets))).await
    }

    async fn raise_doubt(&self, _: &TableSpec, _: Doubt) -> Result<(), Fault> {
        self.world.get().account.is_in_doubt = true;
        Ok(())
    }

    async fn store_dead_letters(&self, route: &Route, batch: &DeadLetterBatch) -> Result<(), Fault> {
        dead_letters::table::store(self, route, batch).await
    }

    async fn stored_dead_letters(
        &self,
        batch: &DeadLetterBatch,
        offsets: Range<i64>,
    ) -> Result<HashSet<i64>, Fault> {
        let partition = batch.at.partition as usize;
        let stored = move |world: &mut World| {
            Ok(offsets.filter(|offset| world.account.dead_letters.contains(&(partition, *offset))).collect())
        };
        self.call("stored_dead_letters", stored).await
    }

    async fn maintain(&self, _: &TableSpec) -> Health {
        Health::default()
    }

    async fn merge_on_schedule(&self, _: &TableSpec, _: impl Fn(String) + Sync + Send) {}

    async fn finish(&self, _: &TableSpec) -> Result<Health, Fault> {
        Ok(Health::default())
    }
}

impl SourceAdmin for Client {
    fn metadata(&self, at: &TopicPartition, reply: Reply<Result<PartitionMetadata, SourceError>>) {
        let world = self.world.get();
        let (partitions, group) = (world.logs.len() as u32, world.group[at.partition as usize].clone());
        reply(Ok(PartitionMetadata { identity: identity(), partitions, group, beginnings: Vec::new() }));
    }

    fn identify(&self, _: &Arc<str>, reply: Reply<Option<LogIdentity>>) {
        reply(Some(identity()));
    }

    fn add_payloads(&self, at: &TopicPartition, mut letters: Vec<DeadLetter>, reply: Reply<Vec<DeadLetter>>) {
        let mut source = Fetcher { world: self.world.clone(), started: BTreeMap::new() };
        add_payloads(&mut source, at, &mut letters).expect("the model does not fail");
        reply(letters);
    }

    fn commit(&self, at: &TopicPartition, offset: GroupOffset) {
        self.world.get().commit_offset(self.process, at.partition as usize, offset);
    }

    fn close(&self) {}
}

/// Delivers a few records of each started partition at a time.
pub struct Fetcher {
    pub world: SharedWorld,
    /// By partition: its id and its next offset.
    pub started: BTreeMap<usize, (PartitionId, i64)>,
}

impl RecordSource for Fetcher {
    fn start(&mut self, id: PartitionId, at: &TopicPartition, from: Option<i64>) -> Result<(), SourceError> {
        self.started.insert(at.partition as usize, (id, from.unwrap_or(0)));
        Ok(())
    }

    fn stop(&mut self, at: &TopicPartition) {
        self.started.remove(&(at.partition as usize));
    }

    fn poll(&mut self, deliver: &mut dyn FnMut(PartitionId, Item<'_>)) -> Result<bool, SourceError> {
        let (world, mut has_more) = (self.world.get(), false);
        for (partition, (id, next)) in &mut self.started {
            let (log, from) = (&world.logs[*partition], *next);
            let mut unread = log.entries.iter().filter(|entry| entry.offset >= from).peekable();
            for _ in 0..fastrand::u8(1..12) {
                let Some(entry) = unread.next_if(|entry| entry.produced_at <= world.now()) else { break };
                let (key, value) =
                    (entry.key.as_deref().map(str::as_bytes), entry.value.as_deref().map(str::as_bytes));
                let record = Record { offset: entry.offset, timestamp_ms: None, key, value, headers: &() };
                deliver(*id, Item::Record(&record, &(), &[]));
                *next = entry.offset + 1;
            }
            match unread.peek() {
                Some(entry) => has_more |= entry.produced_at <= world.now(),
                None => deliver(*id, Item::CaughtUp { next: log.end }),
            }
        }
        Ok(has_more)
    }
}
