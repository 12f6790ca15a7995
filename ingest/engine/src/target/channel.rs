//! Drives a [`ChannelWriter`] for callers that can wait: backfills, dead letters and their replay.

use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use snowsink_snowflake::ndjson::Body;
use snowsink_snowflake::{ChannelStatus, ObjectName, Opened, Remedy};

use super::api::Snowflake;
use crate::channel_writer::ChannelWriter;
use crate::clock;
use crate::fault::Fault;
use crate::token::Token;

/// An open discards uncommitted rows, which slows the whole pipe, so they get ten seconds to commit.
const WAIT_FOR_COMMIT: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(40);
/// Of one request, after which the caller hears of the failure.
const ATTEMPTS: u32 = 8;
/// While the caller waits for nothing but the commit.
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What an open does with the rows that the last writer has left uncommitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Uncommitted {
    Await,
    Discard,
}

pub(super) async fn open(
    snowflake: &impl Snowflake,
    pipe: &ObjectName,
    name: &str,
    uncommitted: Uncommitted,
) -> Result<Opened, Fault> {
    let has_uncommitted = |fault: &Fault| fault.remedy == Remedy::RetryOpen;
    if uncommitted == Uncommitted::Await {
        let opened = (|| snowflake.open(pipe, name, true)).retry(WAIT_FOR_COMMIT).when(has_uncommitted).await;
        if !opened.as_ref().is_err_and(has_uncommitted) {
            return opened;
        }
    }
    snowflake.open(pipe, name, false).await
}

/// After an error some of the rows may be stored: open the channel again, and go by its token.
pub struct Channel<'a, S> {
    snowflake: &'a S,
    pipe: ObjectName,
    name: String,
    writer: ChannelWriter,
    polled_at: Instant,
}

impl<'a, S: Snowflake> Channel<'a, S> {
    pub async fn open(
        snowflake: &'a S,
        pipe: ObjectName,
        name: String,
        uncommitted: Uncommitted,
    ) -> Result<Self, Fault> {
        let opened = open(snowflake, &pipe, &name, uncommitted).await?;
        let writer = ChannelWriter::new(opened, snowflake.settings().tuning.channel_limits(), clock::now());
        Ok(Self { snowflake, pipe, name, writer, polled_at: clock::now() })
    }

    pub fn committed(&self) -> Option<&Token> {
        self.writer.committed()
    }

    pub fn status(&self) -> &ChannelStatus {
        self.writer.status()
    }

    /// Returns once Snowflake has accepted the rows, which does not make them safe.
    pub async fn send(&mut self, body: Body, start_token: Token, end_token: Token) -> Result<(), Fault> {
        self.writer.push(body, start_token, end_token, clock::now());
        while let Some(ready_at) = self.writer.ready_at() {
            tokio::time::sleep_until(ready_at.into()).await;
            let Some(request) = self.writer.next_request(clock::now()) else { continue };
            let answer = self.snowflake.append(&self.pipe, &self.name, request).await;
            match self.writer.appended(answer, clock::now()) {
                Err(fault) if fault.remedy == Remedy::Retry && self.writer.failures() <= ATTEMPTS => {}
                outcome => outcome?,
            }
        }
        let is_poll_due = clock::now() >= self.polled_at + self.snowflake.settings().tuning.status_interval;
        if is_poll_due { self.poll().await } else { Ok(()) }
    }

    /// Waits until all that was sent is committed.
    pub async fn flush(&mut self) -> Result<(), Fault> {
        while !self.writer.is_flushed() {
            tokio::time::sleep(self.snowflake.settings().tuning.status_interval.min(FLUSH_POLL_INTERVAL))
                .await;
            self.poll().await?;
        }
        Ok(())
    }

    /// Sends and flushes. Each token is `base` with the body's offset, or with `base`'s own if that is higher.
    pub async fn write_all(&mut self, bodies: Vec<Body>, base: &Token) -> Result<(), Fault> {
        let rejected_before = self.status().rows_error_count;
        for body in bodies {
            // The offset may not move, and another writer may send the same one.
            let write = Some(fastrand::u64(..));
            let token = |offset: i64| Token { offset: offset.max(base.offset), write, ..base.clone() };
            let (start_token, end_token) = (token(body.first_offset), token(body.last_offset));
            self.send(body, start_token, end_token).await?;
        }
        self.flush().await?;
        if self.status().rows_error_count > rejected_before {
            let cause = self.status().last_error_message.as_deref().unwrap_or_default();
            return Err(Fault::new(
                Remedy::Fatal,
                format!("Snowflake rejected rows sent to {}: {cause}", self.pipe),
            ));
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), Fault> {
        let answer = self.snowflake.statuses(&self.pipe, std::slice::from_ref(&self.name)).await;
        self.polled_at = clock::now();
        match answer {
            Ok(mut statuses) => {
                self.writer.polled(statuses.remove(&self.name), &mut Vec::new(), self.polled_at)
            }
            Err(fault) if fault.remedy == Remedy::Retry && !self.writer.has_timed_out(self.polled_at) => {
                Ok(())
            }
            Err(fault) => Err(fault),
        }
    }
}
