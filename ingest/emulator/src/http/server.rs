//! What the routes share: the server's state, and a request as it arrived.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use axum::http::HeaderMap;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::execution::Executions;
use crate::faults::{Fault, Faults, Kind, Route};
use crate::refusal::Refusal;
use crate::settings::{Quirk, Settings};
use crate::tokens::Issuer;
use crate::worker::Worker;

pub(super) struct Server {
    pub worker: Worker,
    pub issuer: Issuer,
    /// A copy of the account's, so that reading them does not wait for a running statement.
    pub settings: Mutex<Settings>,
    pub faults: Mutex<Faults>,
    pub faults_cleared: Notify,
    pub executions: Mutex<Executions>,
    pub log: Mutex<VecDeque<LogEntry>>,
    /// The control route asks for no credentials, so it exists only on loopback.
    pub controllable: bool,
}

#[derive(Clone, Serialize)]
pub(super) struct LogEntry {
    pub number: u64,
    pub at_ms: i64,
    pub route: Route,
    /// The pipe and channel, or the statement.
    pub subject: String,
    pub request_id: Option<String>,
    pub start_token: Option<String>,
    pub end_token: Option<String>,
    pub bytes: usize,
    /// `None` until it is answered, and if the connection was broken.
    pub status: Option<u16>,
    pub fault: Option<Kind>,
}

impl Server {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.settings.lock().quirks.contains(&quirk)
    }
}

pub(super) struct Request {
    pub route: Route,
    /// The variable segments of the path, decoded.
    pub names: Vec<String>,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub fault: Option<Fault>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        read_json(&self.body)
    }

    pub fn fault(&self, kind: Kind) -> Option<&Fault> {
        self.fault.as_ref().filter(|fault| fault.kind == kind)
    }

    pub fn injected_delay(&self, kind: Kind) -> Duration {
        Duration::from_millis(self.fault(kind).map_or(0, |fault| fault.ms.into()))
    }
}

/// No body counts as an empty object.
pub(super) fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let read = serde_json::from_slice(if body.is_empty() { b"{}" } else { body });
    read.map_err(|error| Refusal::new(400, "390142", format_args!("Invalid payload: {error}")))
}
