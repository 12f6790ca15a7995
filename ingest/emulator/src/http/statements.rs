//! The SQL API: submitting, polling, paging, cancelling, and retrying without running twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::execution::{Execution, ResultSet, TIMED_OUT, cells_in};
use super::server::{Request, Server};
use crate::account::Account;
use crate::account::access::Session;
use crate::account::catalog::Name;
use crate::account::clock::real_ms;
use crate::cursor::Cursor;
use crate::faults::{Kind, Route};
use crate::refusal::{Answer, Refusal, reply};
use crate::settings::Quirk;
use crate::sql_error::{Result, SqlError};
use crate::tokens::Identity;
use crate::value::{Decimal, Timestamp, Ty, Value};

#[derive(Deserialize)]
pub(super) struct Submission {
    pub statement: String,
    timeout: Option<u32>,
    database: Option<String>,
    schema: Option<String>,
    warehouse: Option<String>,
    role: Option<String>,
    #[serde(default)]
    bindings: BTreeMap<usize, Binding>,
    #[serde(default)]
    parameters: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct Binding {
    r#type: String,
    value: Option<String>,
}

impl Server {
    pub(super) async fn statements(&self, request: Request) -> Answer {
        let identity = self.sign_in(&request).await?;
        if let Some(missing) =
            ["accept", "user-agent"].into_iter().find(|name| request.header(name).is_none())
        {
            return Err(Refusal::new(400, "391902", format_args!("The header {missing} is required.")));
        }
        let Some(handle) = request.names.first() else { return self.submit(identity, &request).await };
        // The handle of one of several statements is the request's handle and its position.
        let (handle, position) =
            handle.split_once('_').map_or((&**handle, None), |(handle, at)| (handle, at.parse().ok()));
        let execution = self.executions.lock().find(&identity.user, |execution| execution.handle == handle);
        let execution = execution
            .ok_or_else(|| Refusal::new(422, "000709", format_args!("Statement {handle} not found")))?;
        if request.route == Route::Cancel {
            execution.cancelled.store(true, Ordering::Relaxed);
            return Ok(reply(200, execution.envelope("000604", "SQL execution canceled")));
        }
        let page = request.query.get("partition").map_or(Ok(0), |page| page.parse::<usize>());
        execution.respond(position, page.map_err(|error| Refusal::new(400, "391922", error))?)
    }

    async fn submit(&self, identity: Identity, request: &Request) -> Answer {
        if !request.header("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
            return Err(Refusal::new(415, "391903", "The Content-Type must be application/json."));
        }
        let submission: Submission = request.json()?;
        let request_id = request.query.get("requestId");
        let is_set = |flag: &str| request.query.get(flag).is_some_and(|value| value == "true");
        let (user, role) = (identity.user, submission.role.clone().or(identity.role));
        let (path, warehouse) =
            ([submission.database.clone(), submission.schema.clone()], submission.warehouse.clone());
        let session = self.worker.run(move |account| account.session(user, role, path, warehouse)).await??;

        let execution = {
            let mut executions = self.executions.lock();
            let is_earlier_try = |earlier: &Execution| {
                earlier.request_id.as_ref() == request_id
                    && !matches!(*earlier.outcome.borrow(), Some(Err(_)))
            };
            let is_retry = is_set("retry") && request_id.is_some();
            is_retry.then(|| executions.find(&session.user, is_earlier_try)).flatten().unwrap_or_else(|| {
                let execution = Arc::new(self.start(session, submission, request, executions.cells.clone()));
                executions.add(execution.clone());
                execution
            })
        };
        let wait = Duration::from_millis(self.settings.lock().sync_wait_ms);
        if wait.is_zero() || is_set("async") {
            return Ok(execution.still_running());
        }
        drop(timeout(wait, execution.outcome.clone().wait_for(Option::is_some)).await);
        execution.respond(None, 0)
    }

    /// It runs to its end whether or not the client stays.
    fn start(
        &self,
        session: Session,
        submission: Submission,
        request: &Request,
        cells: Arc<AtomicUsize>,
    ) -> Execution {
        let (report, outcome) = watch::channel(None);
        let execution = Execution {
            handle: uuid::Uuid::new_v4().to_string(),
            request_id: request.query.get("requestId").cloned(),
            user: session.user.clone(),
            created_ms: real_ms(),
            page_rows: self.settings.lock().page_rows.max(1),
            cancelled: Arc::default(),
            outcome,
        };
        let injected = request
            .fault(Kind::SqlError)
            .map(|fault| SqlError::new(fault.code.as_deref().unwrap_or("000603"), "XX000", fault.message()));
        let (worker, cancelled, delay) =
            (self.worker.clone(), execution.cancelled.clone(), request.injected_delay(Kind::SlowStatement));
        let limit =
            Duration::from_secs(submission.timeout.filter(|&seconds| seconds > 0).unwrap_or(604_800).into());
        tokio::spawn(async move {
            let watched = cancelled.clone();
            let mut work = std::pin::pin!(async {
                if !delay.is_zero() {
                    sleep(delay.min(limit + Duration::from_millis(100))).await;
                }
                let job = |account: &mut Account| {
                    injected.map_or_else(|| account.submit(session, submission, watched), Err)
                };
                worker.run(job).await.unwrap_or_else(|_| {
                    Err(SqlError::internal("the emulator could not finish the statement"))
                })
            });
            let result = match timeout(limit, &mut work).await {
                Ok(result) => result,
                Err(_) => {
                    cancelled.store(true, Ordering::Relaxed);
                    let message = format!(
                        "Statement reached its timeout of {} second(s) and was canceled.",
                        limit.as_secs()
                    );
                    work.await.map_err(|_| SqlError::new(TIMED_OUT, "57014", message))
                }
            };
            cells.fetch_add(cells_in(&result), Ordering::Relaxed);
            report.send_replace(Some(result));
        });
        execution
    }
}

impl Account {
    fn session(
        &self,
        user: String,
        role: Option<String>,
        path: [Option<String>; 2],
        warehouse: Option<String>,
    ) -> Result<Session, Refusal> {
        let role = self
            .assume_role(&user, role.as_deref())
            .map_err(|error| Refusal::new(400, &error.code, &error.message))?;
        if warehouse.is_some()
            && self.has(Quirk::UnusableWarehouseFailsRequest)
            && self.usable_warehouse(&role, warehouse.as_deref()).is_none()
        {
            return Err(Refusal::new(
                422,
                "390201",
                "The requested warehouse does not exist or not authorized.",
            ));
        }
        let warehouse = warehouse.or_else(|| self.user_property(&user, "DEFAULT_WAREHOUSE"));
        Ok(Session {
            user,
            role,
            warehouse,
            path: Name(path.into_iter().map_while(|part| part).collect()),
            ..Session::default()
        })
    }

    fn submit(
        &mut self,
        mut session: Session,
        submission: Submission,
        cancelled: Arc<AtomicBool>,
    ) -> Result<Vec<ResultSet>> {
        let statements = Cursor::split(&submission.statement)?;
        let count =
            submission.parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case("MULTI_STATEMENT_COUNT"));
        let wanted = count
            .map_or(Ok(1), |(_, count)| count.to_string().trim_matches('"').parse::<usize>())
            .map_err(SqlError::invalid)?;
        if statements.is_empty() || wanted != 0 && wanted != statements.len() {
            let message = format_args!(
                "Actual statement count {} did not match the desired statement count {wanted}.",
                statements.len()
            );
            return Err(SqlError::new("000008", "0A000", message));
        }
        if wanted == 1 {
            let first = statements[0].split_whitespace().next().unwrap_or("").to_uppercase();
            if ["BEGIN", "START", "COMMIT", "ROLLBACK", "USE"].contains(&first.as_str()) {
                return Err(SqlError::new(
                    "391911",
                    "0A000",
                    format_args!("Command not supported by SQL API: {first}"),
                ));
            }
            session.bindings = submission
                .bindings
                .into_iter()
                .zip(1..)
                .map(|((at, binding), n)| binding.value(at, n))
                .collect::<Result<_>>()?;
        } else if submission.bindings.is_empty() {
            self.require_warehouse(&session)?;
        } else {
            return Err(SqlError::invalid("Several statements cannot have bindings."));
        }
        let runtime = self.runtime.clone();
        let results = runtime.cancellable(cancelled, || self.execute_script(&mut session, &statements));
        let results = results
            .map_err(|error| if wanted == 1 { error } else { SqlError::new("100132", "P0000", error) })?;
        results.into_iter().map(ResultSet::try_from).collect()
    }
}

impl Binding {
    fn value(self, position: usize, expected: usize) -> Result<Value> {
        if position != expected {
            return Err(SqlError::unset_binding(expected));
        }
        let Some(text) = self.value else { return Ok(Value::Null) };
        let unreadable = || {
            SqlError::new("100037", "22018", format_args!("{} value '{text}' is not recognized", self.r#type))
        };
        let count = |text: &str| text.parse::<i64>().map_err(|_| unreadable());
        let timestamp = |nanos: &str, offset_minutes| {
            count(nanos).map(|n| Value::Timestamp(Timestamp { nanos: n.into(), offset_minutes }))
        };
        match self.r#type.as_str() {
            "TEXT" => Ok(text.as_str().into()),
            "FIXED" => Decimal::parse(&text, None).map(Value::Number).ok_or_else(unreadable),
            "REAL" | "BOOLEAN" | "BINARY" => Value::parse(&text, Ty::parse(&self.r#type)?),
            "DATE" => Ok(Value::Date(count(&text)?.div_euclid(86_400_000))),
            "TIME" => Ok(Value::Time(count(&text)?)),
            "TIMESTAMP_NTZ" => timestamp(&text, None),
            "TIMESTAMP_LTZ" => timestamp(&text, Some(0)),
            "TIMESTAMP_TZ" if let Some((nanos, offset)) = text.split_once(' ') => {
                timestamp(nanos, Some(count(offset)?.clamp(0, 2880) as i16 - 1440))
            }
            _ => Err(unreadable()),
        }
    }
}
