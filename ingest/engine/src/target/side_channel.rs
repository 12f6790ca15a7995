//! Sends a few bodies and waits for their commit: the way of everything that is not a lane.

use std::time::{Duration, Instant};

use snowsink_snowflake::ndjson::Body;
use snowsink_snowflake::{ObjectName, Opened, Remedy};

use super::Target;
use crate::backoff::Backoff;
use crate::partition::{Fault, Request};
use crate::token::Token;

const ATTEMPTS: u32 = 8;

impl Target {
    /// Each token is `base` with the body's last offset, or with `base`'s own if that is higher.
    /// On an error some of the bodies may have been stored: reopen, and go by the token.
    pub async fn send_and_confirm(
        &self,
        pipe: &ObjectName,
        channel: &str,
        opened: Opened,
        base: &Token,
        bodies: Vec<Body>,
    ) -> Result<(), Fault> {
        let mut continuation = opened.continuation;
        let mut last_sent = opened.status.committed_token.clone();
        for body in bodies {
            // The offset may not move, and another writer may send the same one.
            let write = Some(fastrand::u64(..));
            let token = |offset: i64| Token { offset: offset.max(base.offset), write, ..base.clone() };
            last_sent = Some(token(body.last_offset).to_string());
            let request = Request {
                shard: 0,
                start_token: token(body.first_offset),
                end_token: token(body.last_offset),
                rows: body.rows,
                body: body.bytes,
                uncompressed_len: body.uncompressed_len,
                continuation,
                id: fastrand::u128(..),
                attempt: 0,
            };
            continuation = self.append_patiently(pipe, channel, request).await?;
        }

        let (began, names) = (Instant::now(), [channel.to_owned()]);
        let tuning = &self.settings.tuning;
        let mut status = opened.status.clone();
        while status.committed_token != last_sent {
            if began.elapsed() > tuning.commit_timeout {
                return Err(Fault::new(
                    Remedy::Reopen,
                    format!("Snowflake does not commit the channel {channel}"),
                ));
            }
            tokio::time::sleep(tuning.status_interval.min(Duration::from_millis(250))).await;
            status = match self.statuses(pipe, &names).await {
                Ok(mut found) => found
                    .remove(channel)
                    .ok_or(Fault::new(Remedy::Reopen, format!("the channel {channel} is gone")))?,
                Err(fault) if fault.remedy == Remedy::Retry => continue,
                Err(fault) => return Err(fault),
            };
            if status.rows_error_count > opened.status.rows_error_count {
                let cause = status.last_error_message.unwrap_or_default();
                return Err(Fault::new(
                    Remedy::Fatal,
                    format!("Snowflake rejected rows sent to {pipe}: {cause}"),
                ));
            }
            if let Some(remedy) = status.remedy().filter(|remedy| *remedy != Remedy::Retry) {
                return Err(Fault::new(
                    remedy,
                    format!("the status of the channel {channel} is {}", status.code),
                ));
            }
        }
        Ok(())
    }

    /// Resends the same request for as long as that may help.
    pub async fn append_patiently(
        &self,
        pipe: &ObjectName,
        channel: &str,
        mut request: Request,
    ) -> Result<String, Fault> {
        let mut backoff = Backoff::default();
        loop {
            match self.append(pipe, channel, request.clone()).await {
                Err(fault) if fault.remedy == Remedy::Retry && request.attempt < ATTEMPTS => {
                    request.attempt += 1
                }
                answer => return answer,
            }
            tokio::time::sleep(backoff.next_wait()).await;
        }
    }
}
