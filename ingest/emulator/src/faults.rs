//! Injected faults: which requests fail, and how.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Route {
    Hostname,
    Token,
    /// The OAuth identity provider.
    Provider,
    PipeInfo,
    Open,
    Append,
    Status,
    Drop,
    Sql,
    /// Asking for a statement's state or for a page of its result.
    Poll,
    Cancel,
    Telemetry,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// Answers with `status` and does nothing.
    Status,
    /// Breaks the connection and does nothing.
    Disconnect,
    /// Does the work, then answers with `status` if one is given, else breaks the connection.
    LoseReply,
    /// Holds the request until the faults are cleared.
    Hang,
    /// Waits `ms` and then does the work, even if the client has left.
    Delay,
    /// An append commits `ms` later than it would.
    SlowCommit,
    /// An append is answered with 200, and then its channel is invalid and loses its uncommitted rows.
    Invalidate,
    /// An append is served, and then every scoped token expires, so that the next request gets 401.
    ExpireTokens,
    /// A statement fails with `code`.
    SqlError,
    /// A statement takes `ms` longer, during which it can be polled or cancelled.
    SlowStatement,
}

/// A rule such as `status,status=429,route=append,times=3`. `CONTRIBUTING.md` lists the kinds and keys.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub(crate) kind: Kind,
    route: Option<Route>,
    /// Text that the pipe and channel, or the statement, must contain.
    matching: Option<String>,
    /// How many matching requests pass first.
    #[serde(default)]
    after: u64,
    times: Option<u64>,
    probability: Option<f64>,
    pub(crate) status: Option<u16>,
    pub(crate) code: Option<String>,
    message: Option<String>,
    #[serde(default)]
    pub(crate) ms: u32,
    #[serde(default, skip_deserializing)]
    fired: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidFault(String);

impl Fault {
    pub(crate) fn from_json(json: serde_json::Value) -> Result<Fault, InvalidFault> {
        let mut fault: Fault =
            serde_json::from_value(json).map_err(|error| InvalidFault(error.to_string()))?;
        let only_route = match fault.kind {
            Kind::SlowCommit | Kind::Invalidate | Kind::ExpireTokens => Some(Route::Append),
            Kind::SqlError | Kind::SlowStatement => Some(Route::Sql),
            _ => fault.route,
        };
        let problem = match fault.kind {
            _ if fault.route.is_some() && fault.route != only_route => {
                "this kind does not apply to that route"
            }
            _ if fault.probability.is_some_and(|p| !(0.0..=1.0).contains(&p)) => {
                "probability must be from 0 to 1"
            }
            _ if fault.status.is_some_and(|status| !(400..600).contains(&status)) => {
                "status must be from 400 to 599"
            }
            Kind::Status if fault.status.is_none() => "this kind needs status",
            Kind::Delay | Kind::SlowCommit | Kind::SlowStatement if fault.ms == 0 => "this kind needs ms",
            _ => {
                fault.route = only_route;
                return Ok(fault);
            }
        };
        Err(InvalidFault(problem.into()))
    }

    pub(crate) fn message(&self) -> &str {
        self.message.as_deref().unwrap_or("This fault was injected.")
    }

    /// Every fault that a client should survive. About `probability` of the appends meet one.
    pub fn chaos(probability: f64) -> Result<Vec<Fault>, InvalidFault> {
        const MIX: [&str; 13] = [
            "status,status=408",
            "status,status=429",
            "status,status=500",
            "status,status=503",
            "status,status=410,route=append",
            "status,status=409,route=append",
            "disconnect",
            "lose_reply",
            "lose_reply,status=500",
            "delay,ms=1500",
            "slow_commit,ms=3000",
            "invalidate",
            "expire_tokens",
        ];
        if !(0.0..=1.0).contains(&probability) {
            return Err(InvalidFault("probability must be from 0 to 1".into()));
        }
        let share = probability / MIX.len() as f64;
        MIX.iter().map(|rule| format!("{rule},probability={share}").parse()).collect()
    }
}

impl FromStr for Fault {
    type Err = InvalidFault;

    fn from_str(rule: &str) -> Result<Fault, InvalidFault> {
        let fields = rule.split(',').map(|field| {
            let (key, value) = field.split_once('=').unwrap_or(("kind", field));
            let (key, value) = (key.trim(), value.trim());
            let number = value.parse().ok().filter(|_| !matches!(key, "code" | "matching" | "message"));
            (key.to_owned(), number.map_or_else(|| value.into(), serde_json::Value::Number))
        });
        Fault::from_json(serde_json::Value::Object(fields.collect()))
    }
}

pub(crate) struct Faults {
    pub rules: Vec<Fault>,
    pub random: fastrand::Rng,
}

impl Faults {
    /// The first rule that fires for a request.
    pub fn draw(&mut self, route: Route, subject: &str) -> Option<Fault> {
        for rule in &mut self.rules {
            let applies = rule.route.is_none_or(|only| only == route)
                && rule.matching.as_ref().is_none_or(|text| subject.contains(text))
                && rule.times.is_none_or(|times| rule.fired < times);
            if applies && rule.after > 0 {
                rule.after -= 1;
            } else if applies && rule.probability.is_none_or(|probability| self.random.f64() < probability) {
                rule.fired += 1;
                return Some(rule.clone());
            }
        }
        None
    }
}
