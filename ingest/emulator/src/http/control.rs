//! `/emulator/...`: how a test steers the emulator and sees what it received.

use std::collections::HashMap;

use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::execution::ResultSet;
use super::server::{Server, read_json};
use super::streaming;
use crate::account::Account;
use crate::account::access::{ADMIN, Session};
use crate::account::catalog::Name;
use crate::account::channels::{MUST_REOPEN, StoredChannel};
use crate::cursor::Cursor;
use crate::faults::Fault;
use crate::names::{DATABASE, SCHEMA, USER, WAREHOUSE};
use crate::refusal::{Answer, Refusal, reply};
use crate::settings::Settings;
use crate::sql_error::Result;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChannelChoice {
    /// Text that `<pipe>/<channel>` must contain.
    #[serde(default)]
    matching: String,
    code: Option<String>,
}

impl ChannelChoice {
    fn includes(&self, channel: &StoredChannel) -> bool {
        format!("{}/{}", channel.pipe.last(), channel.name).contains(&self.matching)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advance {
    seconds: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AdminSql {
    statement: String,
}

fn bad(cause: impl ToString) -> Refusal {
    Refusal::new(400, "BAD_CONTROL_REQUEST", cause)
}

impl Server {
    pub(super) async fn control(
        &self,
        request: &Parts,
        action: &str,
        query: &HashMap<String, String>,
        body: &[u8],
    ) -> Answer {
        // A web page can reach loopback too, and browsers mark its requests this way.
        if request.headers.contains_key("origin") || request.headers.contains_key("sec-fetch-site") {
            return Err(Refusal { status: 403, ..bad("The control route does not serve browsers.") });
        }
        let answer = match (request.method.as_str(), action) {
            ("GET", "log") => {
                let after = query.get("after").map_or(Ok(0), |after| after.parse::<u64>()).map_err(bad)?;
                json!(Vec::from_iter(self.log.lock().iter().filter(|entry| entry.number > after)))
            }
            ("GET", "faults") => json!(self.faults.lock().rules),
            ("POST", "faults") => self.add_fault(read_json(body)?)?,
            ("DELETE", "faults") => {
                let cleared = std::mem::take(&mut self.faults.lock().rules);
                self.faults_cleared.notify_waiters();
                json!(cleared)
            }
            ("GET" | "POST", "settings") => {
                let settings = self.change_settings(read_json(body)?)?;
                let shown = json!(settings);
                self.worker.run(|account| account.settings = settings).await.map(|()| shown)?
            }
            ("POST", "expire_tokens") => {
                self.issuer.expire_all();
                json!({})
            }
            ("GET", "channels") => self.worker.run(|account| account.channel_report()).await?,
            ("POST", "commit") => self.worker.run(Account::commit_all).await.map(|()| json!({}))?,
            ("POST", "invalidate") => {
                let choice = read_json(body)?;
                json!({ "channels": self.worker.run(move |account| account.invalidate(&choice)).await? })
            }
            ("POST", "expire_channels") => {
                let choice: ChannelChoice = read_json(body)?;
                let expire = move |account: &mut Account| {
                    account.channels.destroy(&account.db, |channel| choice.includes(channel))
                };
                json!({ "channels": self.worker.run(expire).await?? })
            }
            ("POST", "advance") => {
                let Advance { seconds } = read_json(body)?;
                json!({ "now_ms": self.worker.run(move |account| account.advance(seconds)).await?? })
            }
            ("POST", "sql") => {
                let AdminSql { statement } = read_json(body)?;
                let rows = self.worker.run(move |account| account.administer(&statement)).await?;
                rows.map_err(|error| Refusal::new(422, &error.code, &error.message))?
            }
            (method, _) => {
                return Err(Refusal {
                    status: 404,
                    ..bad(format_args!("There is no control {method} {action}."))
                });
            }
        };
        Ok(reply(200, answer))
    }

    fn add_fault(&self, mut rule: Map<String, Value>) -> Result<Value, Refusal> {
        let mut faults = self.faults.lock();
        if let Some(seed) = rule.remove("seed") {
            faults.random.seed(seed.as_u64().ok_or_else(|| bad("seed must be a whole number"))?);
        }
        let rules = match rule.get("chaos").and_then(Value::as_f64) {
            Some(probability) => Fault::chaos(probability),
            None => Fault::from_json(rule.into()).map(|rule| vec![rule]),
        };
        faults.rules.extend(rules.map_err(|error| bad(error.to_string()))?);
        Ok(json!(faults.rules))
    }

    fn change_settings(&self, changes: Map<String, Value>) -> Result<Settings, Refusal> {
        let mut settings = self.settings.lock();
        let mut merged = json!(*settings);
        changes.into_iter().for_each(|(key, value)| merged[key] = value);
        *settings = serde_json::from_value(merged).map_err(bad)?;
        Ok(settings.clone())
    }
}

impl Account {
    fn channel_report(&self) -> Value {
        let report = self.channels.iter().map(|channel| {
            let mut status = streaming::status(channel, false);
            status["uncommitted_rows"] = channel.uncommitted_rows().into();
            status
        });
        report.collect()
    }

    fn invalidate(&mut self, choice: &ChannelChoice) -> usize {
        let chosen = self.channels.iter_mut().filter(|channel| choice.includes(&channel.stored));
        chosen.map(|channel| channel.invalidate(choice.code.as_deref().unwrap_or(MUST_REOPEN))).count()
    }

    /// Moves the clock, and does once what has become due.
    fn advance(&mut self, seconds: u32) -> Result<i64> {
        self.clock.advance(seconds);
        self.atomically(Account::expire_idle_channels)?;
        self.run_schedules();
        Ok(self.clock.now_ms())
    }

    /// Runs a script as ACCOUNTADMIN. Returns the last statement's rows, as objects of text.
    fn administer(&mut self, script: &str) -> Result<Value> {
        let (path, warehouse) = (Name::of(&[DATABASE, SCHEMA]), Some(WAREHOUSE.into()));
        let mut session =
            Session { user: USER.into(), role: ADMIN.into(), path, warehouse, ..Session::default() };
        let last = self.execute_script(&mut session, &Cursor::split(script)?)?.pop().unwrap_or_default();
        let ResultSet { columns, data } = last.try_into()?;
        Ok(data
            .into_iter()
            .map(|row| Value::from_iter(columns.iter().map(|column| column.0.clone()).zip(row)))
            .collect())
    }
}
