//! The SQL API: one statement at a time, with polling, result pages and safe retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::error::{Error, Remedy};
use crate::http::Reply;
use crate::rows::{ResultColumn, Rows};
use crate::sign_in::Authenticator;

/// Eight attempts in about ten seconds.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(60))
    .with_max_delay(Duration::from_millis(2400))
    .with_max_times(7)
    .with_jitter();
/// One partition of a result. Most have some megabytes, but a single value may have 128 MB before escaping.
const MAX_REPLY_BYTES: usize = 512 << 20;
/// How long after its timeout a statement that Snowflake has not cancelled is given up.
const TIMEOUT_GRACE: Duration = Duration::from_secs(60);
/// The warehouse, database or schema of the request's context is missing or not granted.
const CONTEXT_MISSING: &str = "390201";

/// How a pipe reads the text of a BINARY value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum BinaryFormat {
    #[default]
    Hex,
    Base64,
    /// Carries only those bytes that are valid UTF-8.
    Utf8,
}

#[derive(Clone)]
pub struct SqlClient {
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) warehouse: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FirstPage {
    statement_handle: Option<String>,
    result_set_meta_data: Metadata,
    #[serde(default)]
    data: Vec<Vec<Option<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    num_rows: Option<usize>,
    row_type: Vec<ResultColumn>,
    #[serde(default)]
    partition_info: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct LaterPage {
    data: Vec<Vec<Option<String>>>,
}

impl SqlClient {
    /// A client whose statements run on the warehouse of this exact name. `None` changes nothing.
    pub fn on_warehouse(&self, warehouse: Option<&str>) -> Self {
        Self { auth: self.auth.clone(), warehouse: warehouse.or(self.warehouse.as_deref()).map(String::from) }
    }

    /// Runs one statement and fetches its whole result. Transient errors are retried for about ten
    /// seconds, in a way that never runs a finished statement again.
    pub async fn execute(&self, sql: &str) -> Result<Rows, Error> {
        let timeout = self.auth.connection.statement_timeout;
        let deadline =
            timeout.and_then(|timeout| Instant::now().checked_add(timeout.saturating_add(TIMEOUT_GRACE)));
        let mut body = self.request_body(sql);
        let mut submitted = self.submit(&body).await;
        // Most of our statements need no warehouse, and must work while it is missing.
        if submitted.as_ref().is_err_and(|error| error.code() == Some(CONTEXT_MISSING))
            && body.as_object_mut().and_then(|body| body.remove("warehouse")).is_some()
        {
            submitted = self.submit(&body).await;
        }
        let finished = self.wait(submitted?, deadline).await?;
        self.fetch_rows(finished.json()?).await
    }

    /// What a custom pipe expects on this account.
    pub async fn binary_format(&self) -> Result<BinaryFormat, Error> {
        const ACTION: &str = "read the account's BINARY_INPUT_FORMAT";
        let shown = self.execute("SHOW PARAMETERS LIKE 'BINARY_INPUT_FORMAT' IN ACCOUNT").await;
        let rows = shown.map_err(|error| error.during(ACTION))?;
        let value = rows.iter().find_map(|row| row.get("value")).unwrap_or_default();
        match value.to_ascii_uppercase().as_str() {
            "HEX" => Ok(BinaryFormat::Hex),
            "BASE64" => Ok(BinaryFormat::Base64),
            "UTF8" | "UTF-8" => Ok(BinaryFormat::Utf8),
            // The wrong format can store garbage without an error, so there is no default.
            _ => Err(Error::new(Remedy::Fatal, format!("`{value}` is no known format"))
                .during(ACTION)
                .with_fix("run ALTER ACCOUNT SET BINARY_INPUT_FORMAT = 'HEX'")),
        }
    }

    fn request_body(&self, sql: &str) -> Value {
        let Authenticator { connection, role, .. } = &*self.auth;
        let mut body = json!({ "statement": sql });
        let context = [
            ("database", &connection.database),
            ("schema", &connection.schema),
            ("warehouse", &self.warehouse),
            ("role", role),
        ];
        for (key, name) in context {
            if let Some(name) = name {
                body[key] = name.as_str().into();
            }
        }
        if let Some(timeout) = connection.statement_timeout {
            // Rounded up, since 0 means the longest timeout.
            body["timeout"] = (timeout.as_secs_f64().ceil() as u64).into();
        }
        body
    }

    async fn submit(&self, body: &Value) -> Result<Reply, Error> {
        let url = self.auth.account_url(&format!("/api/v2/statements?requestId={}", Uuid::new_v4()));
        let sent_before = AtomicBool::new(false);
        let request = || {
            let retry = if sent_before.swap(true, Ordering::Relaxed) { "&retry=true" } else { "" };
            self.auth.http.post(format!("{url}{retry}")).json(body)
        };
        self.send(request, |_| false).await
    }

    async fn wait(&self, mut reply: Reply, deadline: Option<Instant>) -> Result<Reply, Error> {
        if reply.status != 202 {
            return Ok(reply);
        }
        let url = self.statement_url(reply.field(&["statementHandle"]).as_deref())?;
        let mut pauses = BACKOFF.without_max_times().build();
        while reply.status != 200 {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                let cancel = || self.auth.http.post(format!("{url}/cancel")).json(&json!({}));
                let outcome =
                    self.send(cancel, |_| false).await.map_or("could not be cancelled", |_| "was cancelled");
                return Err(timed_out(Error::transient(format!("the statement ran too long and {outcome}"))));
            }
            sleep(pauses.next().expect("the pauses never end")).await;
            reply = self.send(|| self.auth.http.get(&url), |status| status == 429).await?;
        }
        Ok(reply)
    }

    async fn fetch_rows(&self, first: FirstPage) -> Result<Rows, Error> {
        let FirstPage { statement_handle, result_set_meta_data: metadata, mut data } = first;
        for page in 1..metadata.partition_info.len() {
            let url = format!("{}?partition={page}", self.statement_url(statement_handle.as_deref())?);
            let reply = self.send(|| self.auth.http.get(&url), |_| false).await?;
            data.extend(reply.json::<LaterPage>()?.data);
        }
        if let Some(announced) = metadata.num_rows.filter(|&announced| announced > data.len()) {
            return Err(Error::transient(format!("the result has {} of its {announced} rows", data.len())));
        }
        Ok(Rows { columns: metadata.row_type, data })
    }

    fn statement_url(&self, handle: Option<&str>) -> Result<String, Error> {
        const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
        let handle = handle.ok_or_else(|| Error::transient("the reply has no statement handle"))?;
        Ok(self.auth.account_url(&format!("/api/v2/statements/{}", utf8_percent_encode(handle, ESCAPED))))
    }

    /// Repeats `request` through transient errors, until it gets a 2xx or a status that is `expected`.
    async fn send(
        &self,
        request: impl Fn() -> RequestBuilder,
        expected: fn(u16) -> bool,
    ) -> Result<Reply, Error> {
        // With a handle, a 408 is the statement's timeout and not the request's, so it is not retried.
        let is_timeout = |reply: &Reply| reply.status == 408 && reply.field(&["statementHandle"]).is_some();
        let attempt = || async {
            let reply =
                self.auth.send_to_account(|bearer| bearer.authorize(request()), MAX_REPLY_BYTES).await?;
            let is_final = reply.is_success() || expected(reply.status) || is_timeout(&reply);
            if is_final { Ok(reply) } else { Err(self.auth.explain(reply.refusal())) }
        };
        let reply = attempt
            .retry(BACKOFF)
            .when(|error| error.remedy() == Remedy::Retry)
            .notify(|error, _| tracing::debug!("SQL request failed, and is tried again: {error}"))
            .await?;
        if is_timeout(&reply) { Err(timed_out(reply.refusal())) } else { Ok(reply) }
    }
}

fn timed_out(error: Error) -> Error {
    error.with_fix("raise the statement timeout, or use a larger warehouse")
}
