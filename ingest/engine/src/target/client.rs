//! The real Snowflake, with limits on the requests under way, and checks of what is assumed of it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use snowsink_decode::{Column, OrderState, Shape};
use snowsink_snowflake::{
    Append, BinaryFormat, ChannelStatus, ObjectName, OpenOptions, Opened, Remedy, Session, SqlClient,
    StreamingClient,
};
use snowsink_tables::queries::changelog::{self, RejectedRow, TopicRows};
use snowsink_tables::queries::dead_letters::{CreateError, DeadLetterTable, Scope};
use snowsink_tables::{Ddl, Doubt, Ensured, Health, TableSpec};
use tokio::sync::Semaphore;

use super::api::Snowflake;
use super::ledger::Ledger;
use super::partitioned::PartitionWatch;
use super::self_test::{SelfTest, Trial};
use super::{dead_letters, maintenance};
use crate::batch::DeadLetterBatch;
use crate::channel_writer::Request;
use crate::clock::{self, now_ms};
use crate::fault::Fault;
use crate::resume::LastRowLookup;
use crate::settings::{OnBadRecord, Route, Settings};
use crate::source::SourceError;
use crate::topic::TopicPartition;

/// How many requests of each kind may be under way. Each takes a connection.
const OPENS: usize = 64;
const APPENDS: usize = 128;
const STATUS_REQUESTS: usize = 32;
const TABLES_IN_SQL: usize = 24;
/// How much later than its token a commit's rows may be counted.
const WAIT_FOR_COUNTS: Duration = Duration::from_secs(20);

/// When the looking began, and the changelog's columns.
type Observation = Option<(Instant, Option<Vec<Column>>)>;

pub struct Target {
    pub settings: Settings,
    pub sql: SqlClient,
    pub ddl: Ddl,
    streaming: StreamingClient,
    binary_format: BinaryFormat,
    opens: Semaphore,
    appends: Semaphore,
    status_requests: Semaphore,
    tables_in_sql: Semaphore,
    /// A table's partitions share one answer.
    observations: Mutex<HashMap<ObjectName, Arc<tokio::sync::Mutex<Observation>>>>,
    self_test: SelfTest,
    partitioned: PartitionWatch,
    /// By pipe and channel.
    ledgers: Mutex<HashMap<(ObjectName, String), Ledger>>,
    /// The table that each pipe loads.
    specs: Mutex<HashMap<ObjectName, TableSpec>>,
    has_dead_letter_table: AtomicBool,
    dead_letter_producer: OnceLock<Result<dead_letters::topic::Producer, SourceError>>,
}

impl Target {
    pub fn new(settings: Settings, session: &Session, binary_format: BinaryFormat) -> Self {
        Self {
            settings,
            sql: session.sql(),
            ddl: Ddl::new(session.sql()),
            streaming: session.streaming(),
            binary_format,
            opens: Semaphore::new(OPENS),
            appends: Semaphore::new(APPENDS),
            status_requests: Semaphore::new(STATUS_REQUESTS),
            tables_in_sql: Semaphore::new(TABLES_IN_SQL),
            observations: Mutex::default(),
            self_test: SelfTest::default(),
            partitioned: PartitionWatch::default(),
            ledgers: Mutex::default(),
            specs: Mutex::default(),
            has_dead_letter_table: AtomicBool::new(false),
            dead_letter_producer: OnceLock::new(),
        }
    }

    fn dead_letter_table(&self) -> DeadLetterTable<'_> {
        DeadLetterTable { sql: &self.sql, table: &self.settings.dead_letter_table }
    }

    async fn require(&self, spec: &TableSpec, trial: Trial) -> Result<(), Fault> {
        self.self_test.require(self, &self.sql, spec, trial).await
    }

    /// Holds back a token whose rows are not counted, and reports the rows that never are.
    async fn reconcile(
        &self,
        pipe: &ObjectName,
        channel: &str,
        status: &mut ChannelStatus,
    ) -> Result<(), Fault> {
        let patience = WAIT_FOR_COUNTS.min(self.settings.tuning.channel_limits().commit_timeout / 2);
        let surplus = (self.ledgers.lock().get_mut(&(pipe.clone(), channel.into())))
            .and_then(|ledger| ledger.reconcile(status, patience, clock::now()));
        let Some(surplus) = surplus else { return Ok(()) };
        tracing::error!(
            "Snowflake counts {} row(s) {} than were sent on channel {channel} of {pipe}; find them with \
             `snowsink verify`",
            surplus.abs(),
            if surplus > 0 { "more" } else { "fewer" },
        );
        let spec = self.specs.lock().get(pipe).cloned();
        match spec {
            Some(spec) => self.raise_doubt(&spec, Doubt::RowCount).await,
            None => Ok(()),
        }
    }

    async fn store_in_table(&self, route: &Route, batch: &DeadLetterBatch) -> Result<(), Fault> {
        if batch.letters.iter().any(|letter| letter.payload.is_some()) {
            self.require(&TableSpec::new(self.settings.dead_letter_table.clone()), Trial::Binary).await?;
        }
        if !self.has_dead_letter_table.load(Relaxed) {
            self.dead_letter_table().create().await.map_err(|error| match error {
                CreateError::Snowflake(error) => error.into(),
                foreign => Fault::new(Remedy::Fatal, foreign),
            })?;
        }
        let stored = dead_letters::table::store(self, route, batch).await;
        self.has_dead_letter_table.store(stored.is_ok(), Relaxed);
        stored
    }
}

impl Snowflake for Target {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn binary_format(&self) -> BinaryFormat {
        self.binary_format
    }

    async fn open(
        &self,
        pipe: &ObjectName,
        channel: &str,
        fail_on_uncommitted_rows: bool,
    ) -> Result<Opened, Fault> {
        let _turn = self.opens.acquire().await;
        let options = OpenOptions { offset_token: None, fail_on_uncommitted_rows };
        let opened = self.streaming.open(pipe, channel, options).await?;
        let key = (pipe.clone(), channel.to_owned());
        self.ledgers.lock().get_mut(&key).map(Ledger::close);
        self.reconcile(pipe, channel, &mut opened.status.clone()).await?;
        if self.ledgers.lock().get(&key).is_some_and(Ledger::awaits_counts) {
            let cause = format!("Snowflake has yet to count the rows of channel {channel} of {pipe}");
            return Err(Fault::new(Remedy::Retry, cause));
        }
        self.ledgers.lock().insert(key, Ledger::new(&opened.status));
        Ok(opened)
    }

    async fn open_with_token(
        &self,
        pipe: &ObjectName,
        channel: &str,
        token: String,
    ) -> Result<Opened, Fault> {
        let _turn = self.opens.acquire().await;
        let options = OpenOptions { offset_token: Some(token), ..OpenOptions::default() };
        Ok(self.streaming.open(pipe, channel, options).await?)
    }

    async fn channels_ending_in(&self, pipe: &ObjectName, ending: &str) -> Result<Vec<String>, Fault> {
        let _turn = self.tables_in_sql.acquire().await;
        Ok(changelog::channels_ending_in(&self.sql, pipe, ending).await?)
    }

    async fn append(&self, pipe: &ObjectName, channel: &str, request: Request) -> Result<String, Fault> {
        let append = Append {
            body: request.body.bytes,
            uncompressed_len: request.body.uncompressed_len,
            continuation: request.continuation,
            start_token: request.start_token.to_string(),
            end_token: request.end_token.to_string(),
        };
        if let Some(ledger) = self.ledgers.lock().get_mut(&(pipe.clone(), channel.into())) {
            ledger.sending(&append.end_token, request.body.rows);
        }
        let _turn = self.appends.acquire().await;
        Ok(self.streaming.append(pipe, channel, &append).await?)
    }

    async fn statuses(
        &self,
        pipe: &ObjectName,
        channels: &[String],
    ) -> Result<HashMap<String, ChannelStatus>, Fault> {
        let _turn = self.status_requests.acquire().await;
        let mut statuses = self.streaming.statuses(pipe, channels).await?;
        for (channel, status) in &mut statuses {
            self.reconcile(pipe, channel, status).await?;
        }
        Ok(statuses)
    }

    async fn columns(&self, spec: &TableSpec, since: Instant) -> Result<Option<Vec<Column>>, Fault> {
        let shared = self.observations.lock().entry(spec.changelog()).or_default().clone();
        let mut observation = shared.lock().await;
        if let Some((_, columns)) = observation.as_ref().filter(|(began, _)| *began >= since) {
            return Ok(columns.clone());
        }
        let _turn = self.tables_in_sql.acquire().await;
        let began = clock::now();
        let columns = self.ddl.observe_for_channels(spec).await?;
        *observation = Some((began, columns.clone()));
        Ok(columns)
    }

    fn forget(&self, spec: &TableSpec) {
        self.ddl.forget(spec);
    }

    async fn ensure(
        &self,
        route: &Route,
        topic: &str,
        shape: &Shape,
        as_of_ms: Option<i64>,
    ) -> Result<Ensured, Fault> {
        if let Some(refusal) = &route.refusal {
            return Err(Fault::new(Remedy::Fatal, refusal));
        }
        let spec = &route.spec;
        self.specs.lock().insert(spec.pipe(), spec.clone());
        // Before there is a column of the type, so that the user can still declare another.
        try_join_all(Trial::for_values(shape).into_iter().map(|trial| self.require(spec, trial))).await?;
        let ensured = {
            let _turn = self.tables_in_sql.acquire().await;
            self.ddl.ensure_as_of(spec, topic, shape, as_of_ms).await?
        };
        if self.ddl.has_late_columns(spec, shape) {
            self.require(spec, Trial::NewColumns).await?;
        }
        Ok(ensured)
    }

    async fn last_row(
        &self,
        spec: &TableSpec,
        at: &TopicPartition,
        has_sent: bool,
        exists: bool,
    ) -> Result<LastRowLookup, Fault> {
        // Rows from before a table was shared name no topic. If nothing tells whose they are, they count as this
        // one's, and the partition goes on only if its source has the last of them.
        let owns_unnamed = !spec.shared
            || has_sent
            || self.ddl.unnamed_topic(spec).await?.is_none_or(|topic| topic == *at.topic);
        let _turn = self.tables_in_sql.acquire().await;
        match TopicRows::new(&self.sql, spec, &at.topic, owns_unnamed).last_row(at.partition).await {
            Ok(row) => Ok(row.map_or(LastRowLookup::NoRows, LastRowLookup::Row)),
            Err(error) if !exists && error.is_missing() => Ok(LastRowLookup::NoRows),
            Err(error) if error.sql_code().is_some() => Ok(LastRowLookup::Unavailable(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    async fn stored_order(
        &self,
        spec: &TableSpec,
        at: &TopicPartition,
        epoch: Option<u32>,
    ) -> Result<OrderState, Fault> {
        let _turn = self.tables_in_sql.acquire().await;
        match TopicRows::new(&self.sql, spec, &at.topic, true).stored_order(at.partition, epoch).await {
            Ok(last) => Ok(OrderState::after_rows(last.source_ts_ms, last.source_position, last.offset)),
            // Then any change from before now may be there.
            Err(error) if error.sql_code().is_some() => {
                Ok(OrderState::after_rows(Some(now_ms()), Some(i128::MAX), None))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn row_count(&self, spec: &TableSpec) -> Result<u64, Fault> {
        let _turn = self.tables_in_sql.acquire().await;
        Ok(changelog::row_count(&self.sql, spec).await?)
    }

    async fn trust_row_count(&self, spec: &TableSpec) -> Result<(), Fault> {
        self.require(spec, Trial::RowCount).await
    }

    async fn rejected_rows(
        &self,
        spec: &TableSpec,
        channel: &str,
        epoch: u32,
        offsets: Range<i64>,
    ) -> Result<Vec<RejectedRow>, Fault> {
        let _turn = self.tables_in_sql.acquire().await;
        Ok(changelog::rejected_rows(&self.sql, spec, channel, epoch, offsets).await?)
    }

    async fn raise_doubt(&self, spec: &TableSpec, doubt: Doubt) -> Result<(), Fault> {
        let _turn = self.tables_in_sql.acquire().await;
        Ok(self.ddl.raise_doubt(spec, doubt).await?)
    }

    async fn store_dead_letters(&self, route: &Route, batch: &DeadLetterBatch) -> Result<(), Fault> {
        let Settings { name, kafka, dead_letter_topic, .. } = &self.settings;
        let stored = match dead_letter_topic.as_ref().filter(|_| route.on_bad_record == OnBadRecord::Topic) {
            None => self.store_in_table(route, batch).await,
            Some(topic) => {
                match self.dead_letter_producer.get_or_init(|| dead_letters::topic::Producer::new(kafka)) {
                    Ok(producer) => {
                        dead_letters::in_doubt(
                            self,
                            route,
                            producer.send(topic, name, &route.spec.table, batch),
                        )
                        .await
                    }
                    Err(error) => Err(Fault::new(Remedy::Fatal, error)),
                }
            }
        };
        stored.map_err(|fault| Fault::new(fault.remedy, format!("cannot store dead letters: {fault}")))
    }

    async fn stored_dead_letters(
        &self,
        batch: &DeadLetterBatch,
        offsets: Range<i64>,
    ) -> Result<HashSet<i64>, Fault> {
        let (table, at) = (self.dead_letter_table(), &batch.at);
        let sink = Scope::Sink(&self.settings.name);
        Ok(table.stored_offsets(sink, &at.topic, at.partition, batch.epoch, &offsets).await?)
    }

    async fn maintain(&self, spec: &TableSpec) -> Health {
        let first_rows = self.ddl.show_first_rows(spec).await;
        let turn = self.tables_in_sql.acquire().await;
        self.partitioned.look(&self.sql, &self.ddl, spec).await;
        let health = maintenance::check(&self.ddl, spec).await;
        // A compaction can run for long, and new columns must not wait for it.
        drop(turn);
        let upkeep = if health.is_stopped { Ok(false) } else { self.ddl.upkeep(spec, false).await };
        Health {
            problem: health.problem.or(first_rows.and(upkeep).err().map(|error| error.to_string())),
            ..health
        }
    }

    /// It takes no turn in `tables_in_sql`: a merge can run for long, and new columns must not wait for it.
    async fn merge_on_schedule(&self, spec: &TableSpec, report: impl Fn(String) + Send + Sync) {
        maintenance::merge_on_schedule(&self.ddl, spec, report).await;
    }

    async fn finish(&self, spec: &TableSpec) -> Result<Health, Fault> {
        let _turn = self.tables_in_sql.acquire().await;
        self.partitioned.look(&self.sql, &self.ddl, spec).await;
        Ok(maintenance::finish(&self.ddl, spec, self.settings.refresh_at_end).await?)
    }
}
