//! Carries out the lanes' actions against Snowflake. It decides nothing.

mod connect;
pub mod dead_letters;
mod side_channel;
pub mod upkeep;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub use connect::Opening;
use snowsink_decode::{Column, Shape};
use snowsink_snowflake::{
    Append, BinaryFormat, Error, ObjectName, Remedy, Session, SqlClient, StreamingClient,
};
use snowsink_tables::{Ddl, DdlError, Ensured, TableSpec};
use tokio::sync::Semaphore;

use crate::partition::{Fault, Request};
use crate::settings::{Route, Settings};

/// How many requests of each kind may be under way. Each takes a connection.
const OPENS: usize = 64;
const APPENDS: usize = 128;
const STATUS_REQUESTS: usize = 32;
const TABLES_IN_SQL: usize = 24;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error.remedy(), error)
    }
}

impl From<DdlError> for Fault {
    fn from(error: DdlError) -> Self {
        Self::new(if error.is_transient() { Remedy::Retry } else { Remedy::Fatal }, error)
    }
}

/// A changelog's columns, and when the looking began.
type Observation = Option<(Instant, Option<Vec<Column>>)>;

pub struct Target {
    pub settings: Settings,
    pub streaming: StreamingClient,
    pub sql: SqlClient,
    pub ddl: Ddl,
    pub binary_format: BinaryFormat,
    opens: Semaphore,
    appends: Semaphore,
    status_requests: Semaphore,
    tables_in_sql: Semaphore,
    observations: Mutex<HashMap<ObjectName, Arc<tokio::sync::Mutex<Observation>>>>,
    dead_letters: dead_letters::Outlets,
}

impl Target {
    pub fn new(settings: Settings, session: &Session, binary_format: BinaryFormat) -> Self {
        Self {
            settings,
            streaming: session.streaming(),
            sql: session.sql(),
            ddl: Ddl::new(session.sql()),
            binary_format,
            opens: Semaphore::new(OPENS),
            appends: Semaphore::new(APPENDS),
            status_requests: Semaphore::new(STATUS_REQUESTS),
            tables_in_sql: Semaphore::new(TABLES_IN_SQL),
            observations: Mutex::default(),
            dead_letters: dead_letters::Outlets::default(),
        }
    }

    /// The changelog's columns as they were at some moment after `since`. A table's lanes share the answer.
    async fn observe(&self, spec: &TableSpec, since: Instant) -> Result<Option<Vec<Column>>, Fault> {
        let shared = {
            let mut observations = self.observations.lock().unwrap_or_else(PoisonError::into_inner);
            observations.entry(spec.changelog()).or_default().clone()
        };
        let mut observation = shared.lock().await;
        if let Some((_, columns)) = observation.as_ref().filter(|(began, _)| *began >= since) {
            return Ok(columns.clone());
        }
        let _turn = self.tables_in_sql.acquire().await;
        let began = Instant::now();
        let columns = self.ddl.observe_for_channels(spec).await?;
        *observation = Some((began, columns.clone()));
        Ok(columns)
    }

    pub async fn ensure(
        &self,
        route: &Route,
        topic: &str,
        shape: &Shape,
        as_of_ms: Option<i64>,
    ) -> Result<Ensured, Fault> {
        if let Some(refusal) = &route.refusal {
            return Err(Fault::new(Remedy::Fatal, refusal));
        }
        let _turn = self.tables_in_sql.acquire().await;
        Ok(self.ddl.ensure_as_of(&route.spec, topic, shape, as_of_ms).await?)
    }

    pub async fn append(&self, pipe: &ObjectName, channel: &str, request: Request) -> Result<String, Fault> {
        let append = Append {
            body: request.body,
            uncompressed_len: request.uncompressed_len,
            continuation: request.continuation,
            start_token: request.start_token.to_string(),
            end_token: request.end_token.to_string(),
            request_id: uuid::Builder::from_random_bytes(request.id.to_be_bytes()).into_uuid(),
            retry_count: request.attempt,
        };
        let _turn = self.appends.acquire().await;
        Ok(self.streaming.append(pipe, channel, &append).await?)
    }

    pub async fn statuses(
        &self,
        pipe: &ObjectName,
        channels: &[String],
    ) -> Result<HashMap<String, snowsink_snowflake::ChannelStatus>, Fault> {
        let _turn = self.status_requests.acquire().await;
        Ok(self.streaming.statuses(pipe, channels).await?)
    }
}
