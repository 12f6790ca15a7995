//! Snowpipe Streaming's REST API for named channels.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::error::{Error, Remedy};
use crate::http::{self, Reply};
use crate::name::ObjectName;
use crate::ndjson::{self, MAX_BODY_BYTES};
use crate::quote;
use crate::sign_in::Authenticator;

/// The longest reply has 100 channel statuses, each with an error message.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// Snowflake caps the channels of one status request, at a number that it does not publish.
const CHANNELS_PER_STATUS_REQUEST: usize = 100;
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// Replaces the channel's committed token.
    pub offset_token: Option<String>,
    pub fail_on_uncommitted_rows: bool,
}

#[derive(Debug, Clone)]
pub struct Opened {
    /// What the first append must carry.
    pub continuation: String,
    pub status: ChannelStatus,
}

/// One request's rows.
#[derive(Clone)]
pub struct Append {
    /// NDJSON in one zstd frame.
    pub body: Bytes,
    pub uncompressed_len: usize,
    pub continuation: String,
    pub start_token: String,
    pub end_token: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChannelStatus {
    pub code: String,
    pub committed_token: Option<String>,
    pub rows_inserted: u64,
    pub rows_error_count: u64,
    pub last_error_message: Option<String>,
}

impl ChannelStatus {
    /// `None` for a healthy channel.
    pub fn remedy(&self) -> Option<Remedy> {
        match self.code.as_str() {
            "SUCCESS" | "ACTIVE" | "" => None,
            code => Some(Remedy::for_code(code).unwrap_or(Remedy::Reopen)),
        }
    }

    fn read(status: &Value) -> Self {
        let count = |keys| http::field(status, keys).and_then(|count| count.parse().ok()).unwrap_or(0);
        Self {
            code: http::field(status, &["channel_status_code"]).unwrap_or_default(),
            committed_token: http::field(status, &["last_committed_offset_token"]),
            rows_inserted: count(&["rows_inserted"]),
            rows_error_count: count(&["rows_error_count", "rows_errors"]),
            last_error_message: http::field(status, &["last_error_message"]),
        }
    }
}

/// Each call is one attempt, but for a second one with a new token. The caller decides about
/// retries, by [`Error::remedy`].
#[derive(Clone)]
pub struct StreamingClient {
    pub(crate) auth: Arc<Authenticator>,
}

impl StreamingClient {
    /// Signs in without touching a channel, and returns the address of the ingest host.
    pub async fn ingest_url(&self) -> Result<String, Error> {
        Ok(self.auth.ingest().await?.origin.clone())
    }

    /// Fences the channel's previous writer and discards its uncommitted rows.
    pub async fn open(
        &self,
        pipe: &ObjectName,
        channel: &str,
        options: OpenOptions,
    ) -> Result<Opened, Error> {
        let path = format!("/v2/streaming/{}?requestId={}", channel_path(pipe, channel), Uuid::new_v4());
        let mut body = json!({ "fail_on_uncommitted_rows": options.fail_on_uncommitted_rows });
        if let Some(token) = options.offset_token {
            body["offset_token"] = token.into();
        }
        let opened = async {
            let reply =
                self.send(|origin, _| self.auth.http.put(format!("{origin}{path}")).json(&body)).await?;
            let opened: Value = reply.json()?;
            // Without a status, "no committed token" would be a guess that doubles every row.
            if !opened["channel_status"].is_object() {
                return Err(Error::transient("the reply has no channel status"));
            }
            let status = ChannelStatus::read(&opened["channel_status"]);
            if let Some(remedy) = status.remedy() {
                let message = "the channel is not usable".to_owned();
                return Err(advise(
                    Error::refused(reply.status, Some(status.code), None, message).with_remedy(remedy),
                ));
            }
            let continuation = http::field(&opened, &["next_continuation_token"])
                .ok_or_else(|| Error::transient("the reply has no continuation token"))?;
            Ok(Opened { continuation, status })
        };
        opened.await.map_err(|error| error.during(format!("open channel {channel} of {pipe}")))
    }

    /// Returns the next continuation token. The rows are safe only once a status shows `end_token`.
    /// [`Remedy::Retry`] means that they were not taken, since a second copy might be stored too.
    pub async fn append(&self, pipe: &ObjectName, channel: &str, append: &Append) -> Result<String, Error> {
        let path = format!("/v2/streaming/data/{}/rows", channel_path(pipe, channel));
        let request_id = Uuid::new_v4();
        let request = |origin: &str, attempt: u32| {
            let query = [
                ("continuationToken", &append.continuation),
                ("startOffsetToken", &append.start_token),
                ("endOffsetToken", &append.end_token),
                ("requestId", &request_id.to_string()),
                ("retryCount", &attempt.to_string()),
            ];
            // Not form encoding, whose `+` for a space not every server reads back.
            let query =
                query.map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, ESCAPED_IN_PATH)));
            (self.auth.http.post(format!("{origin}{path}?{}", query.join("&"))))
                .header(CONTENT_TYPE, "application/x-ndjson")
                .header(CONTENT_ENCODING, "zstd")
                .header("x-snowflake-uncompressed-content-length", append.uncompressed_len)
                .body(append.body.clone())
        };
        let appended = self.send(request).await.and_then(|reply| {
            let accepted = reply.field(&["status_code"]).is_none_or(|code| code == "0");
            // Whether the rows were taken is unknown, and only a reopen settles it.
            (reply.field(&["next_continuation_token"]).filter(|_| accepted))
                .ok_or_else(|| reply.refusal().with_remedy(Remedy::Reopen))
        });
        let may_be_split = append.body.len() <= MAX_BODY_BYTES && append.uncompressed_len > MAX_BODY_BYTES;
        let error = |error: Error| match error.remedy() {
            Remedy::Retry if !error.had_no_effect() => error.with_remedy(Remedy::Reopen),
            Remedy::TooLarge if may_be_split => {
                ndjson::limit_before_compression();
                error.with_remedy(Remedy::Reopen).with_fix("requests now stay under 4 MB before compression")
            }
            _ => error,
        };
        appended
            .map_err(error)
            .map_err(|error| error.during(format!("append to channel {channel} of {pipe}")))
    }

    /// Keyed by the names as given. Channels that do not exist are left out.
    pub async fn statuses(
        &self,
        pipe: &ObjectName,
        channels: &[String],
    ) -> Result<HashMap<String, ChannelStatus>, Error> {
        let path = format!("/v2/streaming/{}:bulk-channel-status", pipe_path(pipe));
        let mut statuses = HashMap::with_capacity(channels.len());
        let failed = |error: Error| error.during(format!("read the channel statuses of {pipe}"));
        for channels in channels.chunks(CHANNELS_PER_STATUS_REQUEST) {
            // Open folds a channel's name to upper case, and this call does not.
            let stored_names: Vec<String> = channels.iter().map(|name| name.to_uppercase()).collect();
            let body = json!({ "channel_names": stored_names });
            let reply = self.send(|origin, _| self.auth.http.post(format!("{origin}{path}")).json(&body));
            let reply: Value = reply.await.and_then(|reply| reply.json()).map_err(failed)?;
            let found = &reply["channel_statuses"];
            if !found.is_object() {
                return Err(failed(Error::transient("the reply has no statuses")));
            }
            for (name, stored) in channels.iter().zip(stored_names) {
                if found[&stored].is_object() {
                    statuses.insert(name.clone(), ChannelStatus::read(&found[&stored]));
                }
            }
        }
        Ok(statuses)
    }

    /// Deletes the channel and its token. One that is gone already counts as dropped.
    pub async fn drop_channel(&self, pipe: &ObjectName, channel: &str) -> Result<(), Error> {
        let path = format!("/v2/streaming/{}?requestId={}", channel_path(pipe, channel), Uuid::new_v4());
        let is_gone = |code: &str| {
            code == "ERR_CHANNEL_NO_LONGER_EXISTS" || code.starts_with("ERR_CHANNEL_DOES_NOT_EXIST")
        };
        match self.send(|origin, _| self.auth.http.delete(format!("{origin}{path}")).json(&json!({}))).await {
            Err(error) if !error.code().is_some_and(is_gone) => {
                Err(error.during(format!("drop channel {channel} of {pipe}")))
            }
            _ => Ok(()),
        }
    }

    /// `request` gets the ingest host's origin and the number of earlier attempts.
    async fn send(&self, request: impl Fn(&str, u32) -> RequestBuilder) -> Result<Reply, Error> {
        let mut reply = self.send_once(|origin| request(origin, 0)).await?;
        if refuses_token(&reply) {
            reply = self.send_once(|origin| request(origin, 1)).await?;
        }
        if reply.is_success() {
            return Ok(reply);
        }
        let refusal = reply.refusal();
        let remedy = Remedy::for_streaming_reply(reply.status, refusal.code());
        Err(advise(refusal.with_remedy(remedy)))
    }

    /// Forgets the ingest host and its token if the reply shows that either is out of date.
    async fn send_once(&self, request: impl FnOnce(&str) -> RequestBuilder) -> Result<Reply, Error> {
        let ingest = self.auth.ingest().await?;
        let reply = http::send(ingest.bearer.authorize(request(&ingest.origin)), MAX_REPLY_BYTES).await?;
        // A 404 that names a missing pipe or channel shows that the host is the right one.
        if refuses_token(&reply) || reply.status == 410 || (reply.status == 404 && !has_known_code(&reply)) {
            self.auth.forget_ingest(&ingest);
        }
        Ok(reply)
    }
}

fn refuses_token(reply: &Reply) -> bool {
    reply.status == 401 || (reply.status == 403 && !has_known_code(reply))
}

fn has_known_code(reply: &Reply) -> bool {
    reply.refusal().code().and_then(Remedy::for_code).is_some()
}

fn advise(error: Error) -> Error {
    const GRANTS: &str =
        "the role needs USAGE on the database and schema, INSERT on the table and OPERATE on the pipe";
    match (error.remedy(), error.status()) {
        (Remedy::RepairObjects, _) => {
            error.with_fix(format!("the pipe and its table must exist, and {GRANTS}"))
        }
        (Remedy::Fatal, Some(401 | 403)) => error.with_fix(GRANTS),
        (Remedy::Fenced, _) => error.with_fix(
            "another process has opened the channel; if this goes on, give each deployment its own `name`",
        ),
        _ => error,
    }
}

fn pipe_path(pipe: &ObjectName) -> String {
    let [database, schema, name] = [&pipe.database, &pipe.schema, &pipe.name]
        .map(|part| utf8_percent_encode(&quote::identifier_if_needed(part), ESCAPED_IN_PATH).to_string());
    format!("databases/{database}/schemas/{schema}/pipes/{name}")
}

fn channel_path(pipe: &ObjectName, channel: &str) -> String {
    format!("{}/channels/{}", pipe_path(pipe), utf8_percent_encode(channel, ESCAPED_IN_PATH))
}
