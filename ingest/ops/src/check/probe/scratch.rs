//! What the probes share: scratch names, statements, channels, and the way to say what they found.

use std::fmt::Display;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use itertools::Itertools;
use snowsink_snowflake::{
    Append, ChannelStatus, Connection, Error, ObjectName, OpenOptions, Remedy, Row, Rows, Session,
};
use snowsink_tables::queries::probes;
use snowsink_tables::{DdlError, TableSpec};
use uuid::Uuid;

use crate::deployment::Deployment;

/// A new pipe has been seen to take 19 s for its first commit.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(300);
pub const CHANNEL: &str = "PROBE";
/// A missing privilege or warehouse, which says nothing about an assumption.
const NOT_ALLOWED: [&str; 3] = ["003001", "000606", "002043"];

#[derive(Clone, Copy)]
pub enum Finding<Text = String> {
    /// Snowflake behaves otherwise, and snowsink copes.
    Differs(Text),
    /// Snowflake behaves otherwise, and the user must act.
    Breaks(Text),
    Untested(Text),
}

/// What it means for the user if an assumption is wrong.
pub type Consequence<'a> = Finding<&'a str>;

pub const NEEDS_REBUILDS: Consequence =
    Finding::Breaks("Run `snowsink rebuild` whenever a table has gained a column");

impl Consequence<'_> {
    pub fn because(self, evidence: impl Display) -> Finding {
        match self {
            Self::Differs(text) => Finding::Differs(format!("{evidence}. {text}")),
            Self::Breaks(text) => Finding::Breaks(format!("{evidence}. {text}")),
            Self::Untested(text) => Finding::Untested(format!("{evidence}. {text}")),
        }
    }

    pub fn unless_equal(self, found: &str, wanted: &str) -> Outcome {
        match found == wanted {
            true => Ok(()),
            false => Err(self.because(format!("found [{found}] in place of [{wanted}]"))),
        }
    }
}

pub type Outcome<T = ()> = Result<T, Finding>;

/// Outside of [`OrFinding::or_finding`], an error is one of the experiment's set-up.
impl<E: std::error::Error> From<E> for Finding {
    fn from(error: E) -> Self {
        Self::Untested(error.to_string())
    }
}

/// Marks the step that an assumption is about.
pub trait OrFinding<T> {
    fn or_finding(self, consequence: Consequence) -> Outcome<T>;
}

impl<T> OrFinding<T> for Result<T, Error> {
    fn or_finding(self, consequence: Consequence) -> Outcome<T> {
        self.map_err(|error| {
            let is_no_answer = error.remedy() == Remedy::Retry
                || error.remedy() == Remedy::Reopen && matches!(error.status(), None | Some(408 | 500..))
                || error.sql_code().is_some_and(|code| NOT_ALLOWED.contains(&code));
            if is_no_answer { error.into() } else { consequence.because(error) }
        })
    }
}

impl<T> OrFinding<T> for Result<T, DdlError> {
    fn or_finding(self, consequence: Consequence) -> Outcome<T> {
        match self {
            Err(DdlError::Statement { cause, .. }) => Err(cause).or_finding(consequence),
            other => Ok(other?),
        }
    }
}

#[derive(Clone)]
pub struct Scratch {
    pub session: Session,
    pub connection: Connection,
    /// Default settings. The name of every scratch object starts with the table's.
    pub spec: TableSpec,
}

impl Scratch {
    pub fn new(deployment: &Deployment) -> Self {
        let defaults = deployment.router.default_spec();
        let name = format!("SNOWSINK_PROBE_{:012X}", Uuid::new_v4().as_u128() >> 80);
        let spec = TableSpec {
            warehouse: defaults.warehouse,
            external_volume: defaults.external_volume,
            ..TableSpec::new(defaults.table.sibling(name))
        };
        Self { session: deployment.session.clone(), connection: deployment.connection.clone(), spec }
    }

    /// One probe's own part of the names.
    pub fn for_probe(&self, number: usize) -> Self {
        let spec = TableSpec { table: self.name(&format!("{number:02}")), ..self.spec.clone() };
        Self { spec, ..self.clone() }
    }

    pub fn name(&self, suffix: &str) -> ObjectName {
        self.spec.table.sibling(format!("{}_{suffix}", self.spec.table.name))
    }

    pub fn warehouse(&self) -> Outcome<String> {
        self.spec.warehouse.clone().ok_or_else(|| Finding::Untested("no `warehouse` is set".into()))
    }

    pub async fn sql(&self, statement: String) -> Result<Rows, Error> {
        self.session.sql().execute(&statement).await
    }

    /// The result as text, with commas between values and semicolons between rows.
    pub async fn select(&self, query: String) -> Result<String, Error> {
        let rows = self.sql(query).await?;
        let row = |row: Row<'_>| row.texts().map(|cell| cell.unwrap_or("NULL".into())).join(",");
        Ok(rows.iter().map(row).join("; "))
    }

    /// The scratch objects of one kind, such as `TABLES`.
    pub async fn show(&self, kinds: &str) -> Result<Rows, Error> {
        self.sql(probes::show(kinds, &self.spec.table)).await
    }

    /// One column of what SHOW says of the first scratch object of a kind.
    pub async fn shown(&self, kinds: &str, column: &str) -> Result<String, Error> {
        Ok(self.show(kinds).await?.iter().find_map(|row| row.get(column)).unwrap_or_default().into())
    }

    /// Goes by the names, so that it also finds what a failed probe has left.
    pub async fn clean_up(&self) -> Result<usize, Error> {
        let (prefix, mut dropped, mut failure) = (&self.spec.table, 0, None);
        for kind in ["DYNAMIC TABLE", "STREAM", "PIPE", "TABLE"] {
            let shown = self.show(&format!("{kind}S")).await?;
            let names = shown.iter().filter_map(|row| row.get("name"));
            for name in names.filter(|name| name.starts_with(&prefix.name)) {
                failure = failure.or(self.sql(probes::drop(kind, &prefix.sibling(name))).await.err());
                dropped += 1;
            }
        }
        failure.map_or(Ok(dropped), Err)
    }

    /// Opens the channel of [`TableSpec::pipe`], and waits for a pipe that is too new to be known.
    pub async fn open(&self, options: OpenOptions) -> Result<Channel<'_>, Error> {
        let (streaming, pipe, began) = (self.session.streaming(), self.spec.pipe(), Instant::now());
        let may_pass = |error: &Error| {
            matches!(error.remedy(), Remedy::Retry | Remedy::Reopen | Remedy::RepairObjects)
                && began.elapsed() < TIMEOUT
        };
        let backoff = ConstantBuilder::new().with_delay(POLL * 3).without_max_times();
        let opened =
            (|| streaming.open(&pipe, CHANNEL, options.clone())).retry(backoff).when(may_pass).await?;
        Ok(Channel { scratch: self, continuation: opened.continuation, at_open: opened.status })
    }
}

pub struct Channel<'a> {
    scratch: &'a Scratch,
    continuation: String,
    pub at_open: ChannelStatus,
}

impl Channel<'_> {
    pub fn request(&self, token: &str, ndjson: &str) -> Outcome<Append> {
        let body = zstd::bulk::compress(ndjson.as_bytes(), 1)?;
        Ok(self.request_of(token, body, ndjson.len()))
    }

    pub fn request_of(&self, token: &str, body: Vec<u8>, uncompressed_len: usize) -> Append {
        Append {
            body: body.into(),
            uncompressed_len,
            continuation: self.continuation.clone(),
            start_token: token.into(),
            end_token: token.into(),
        }
    }

    pub async fn send(&mut self, request: &Append) -> Result<(), Error> {
        self.continuation =
            self.scratch.session.streaming().append(&self.scratch.spec.pipe(), CHANNEL, request).await?;
        Ok(())
    }

    pub async fn status(&self) -> Result<ChannelStatus, Error> {
        let mut statuses =
            self.scratch.session.streaming().statuses(&self.scratch.spec.pipe(), &[CHANNEL.into()]).await?;
        Ok(statuses.remove(CHANNEL).unwrap_or_default())
    }

    pub async fn wait_for(&self, token: &str) -> Outcome<ChannelStatus> {
        let began = Instant::now();
        // An error of `None` means to ask again.
        let committed = async || match self.status().await {
            Ok(status) if status.committed_token.as_deref() == Some(token) => Ok(status),
            Ok(status) if status.remedy().is_some() => {
                Err(Some(Finding::Untested(format!("the channel became {}", status.code))))
            }
            Err(error) if error.remedy() != Remedy::Retry => Err(Some(error.into())),
            _ => Err(None),
        };
        let polls = ConstantBuilder::new().with_delay(POLL).without_max_times();
        let status = committed.retry(polls).when(|why| why.is_none() && began.elapsed() <= TIMEOUT).await;
        let too_late = Finding::Untested(format!("no commit within {} s", TIMEOUT.as_secs()));
        status.map_err(|why| why.unwrap_or(too_late))
    }

    /// Sends the rows and waits for their commit.
    pub async fn load(&mut self, token: &str, ndjson: &str) -> Outcome<ChannelStatus> {
        self.send(&self.request(token, ndjson)?).await?;
        self.wait_for(token).await
    }
}
