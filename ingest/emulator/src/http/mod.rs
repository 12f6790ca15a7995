//! The HTTP side: routing, injected faults and the request log.

mod auth;
mod control;
mod execution;
mod server;
mod statements;
mod streaming;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::Method;
use axum::response::Response;
use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::Notify;

use crate::account::channels::MUST_REOPEN;
use crate::account::clock::real_ms;
use crate::faults::{Faults, Kind, Route};
use crate::options::Options;
use crate::refusal::{Answer, RETRY, Refusal, reply};
use crate::settings::Quirk;
use crate::tokens::Issuer;
use crate::worker::Worker;
use server::{LogEntry, Request, Server};
use statements::Submission;

const MAX_BODY_BYTES: usize = 4_194_304;
/// A body is read up to this size even when it is too large, so that the client gets to see the 413.
const MAX_DRAINED_BYTES: usize = 256 << 20;
const LOG_CAPACITY: usize = 20_000;

/// A body that fails at once makes the server close the connection.
fn broken_connection() -> Response {
    let failure = Err::<Bytes, _>(io::Error::other("injected fault"));
    Response::new(Body::from_stream(futures_util::stream::iter([failure])))
}

pub(crate) fn router(worker: Worker, issuer: Issuer, options: &Options) -> Router {
    let server = Server {
        worker,
        issuer,
        settings: Mutex::new(options.settings()),
        faults: Mutex::new(Faults {
            rules: options.faults.clone(),
            random: fastrand::Rng::with_seed(options.seed),
        }),
        faults_cleared: Notify::new(),
        executions: Mutex::default(),
        log: Mutex::default(),
        controllable: options.listen.ip().is_loopback(),
    };
    Router::new().fallback(receive).with_state(Arc::new(server))
}

/// By hand, since a segment such as `<pipe>:pipe-info` holds both a name and the route.
fn classify<'a>(method: &Method, segments: &[&'a str]) -> Option<(Route, Vec<&'a str>)> {
    Some(match (method.as_str(), segments) {
        ("GET", ["v2", "streaming", "hostname"]) => (Route::Hostname, vec![]),
        ("POST", ["oauth", "token"]) => (Route::Token, vec![]),
        ("POST", ["oauth", "token-request"]) => (Route::Provider, vec![]),
        ("POST", ["telemetry", "send", "sessionless"]) => (Route::Telemetry, vec![]),
        ("POST", ["api", "v2", "statements"]) => (Route::Sql, vec![]),
        ("GET", &["api", "v2", "statements", handle]) => (Route::Poll, vec![handle]),
        ("POST", &["api", "v2", "statements", handle, "cancel"]) => (Route::Cancel, vec![handle]),
        (
            "POST",
            &[
                "v2",
                "streaming",
                "data",
                "databases",
                db,
                "schemas",
                schema,
                "pipes",
                pipe,
                "channels",
                channel,
                "rows",
            ],
        ) => (Route::Append, vec![db, schema, pipe, channel]),
        (method, &["v2", "streaming", "databases", db, "schemas", schema, "pipes", pipe, ref rest @ ..]) => {
            match (method, rest, pipe.rsplit_once(':')) {
                ("PUT", &["channels", channel], _) => (Route::Open, vec![db, schema, pipe, channel]),
                ("DELETE", &["channels", channel], _) => (Route::Drop, vec![db, schema, pipe, channel]),
                ("POST", [], Some((pipe, "bulk-channel-status"))) => (Route::Status, vec![db, schema, pipe]),
                ("POST", [], Some((pipe, "pipe-info"))) => (Route::PipeInfo, vec![db, schema, pipe]),
                _ => return None,
            }
        }
        _ => return None,
    })
}

async fn receive(State(server): State<Arc<Server>>, request: axum::extract::Request) -> Response {
    dispatch(&server, request).await.unwrap_or_else(|refusal| server.refuse(refusal))
}

async fn dispatch(server: &Arc<Server>, request: axum::extract::Request) -> Answer {
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_DRAINED_BYTES).await.map_err(|_| too_large())?;
    let query = Query::try_from_uri(&parts.uri).map(|Query(query)| query).unwrap_or_default();
    let encoded = parts.uri.path().split('/').skip(1);
    let segments: Vec<_> = encoded.map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
    if let (["emulator", action], true) = (&segments[..], server.controllable) {
        return server.control(&parts, action, &query, &body).await;
    }
    let Some((route, names)) = classify(&parts.method, &segments) else {
        let message = format_args!("The emulator has no route {} {}", parts.method, parts.uri.path());
        return Err(Refusal::new(404, "390404", message));
    };
    let names = names.into_iter().map(str::to_owned).collect();
    let mut request = Request { route, names, query, headers: parts.headers, body, fault: None };
    let subject = match route {
        Route::Sql => request.json::<Submission>().map(|body| body.statement).unwrap_or_default(),
        _ => request.names.join("/"),
    };
    request.fault = server.faults.lock().draw(route, &subject);
    let number = server.log_arrival(&request, subject);
    let response = server.clone().serve_with_fault(request).await;
    if let Some(entry) = server.log.lock().iter_mut().rfind(|entry| entry.number == number) {
        entry.status = response.as_ref().map(|response| response.status().as_u16());
    }
    Ok(response.unwrap_or_else(broken_connection))
}

fn too_large() -> Refusal {
    Refusal::new(
        413,
        "REQUEST_BODY_TOO_LARGE",
        format_args!("The request body is over {MAX_BODY_BYTES} bytes."),
    )
}

impl Server {
    fn refuse(&self, Refusal { status, code, message }: Refusal) -> Response {
        let body = match self.has(Quirk::AlternateFieldNames) {
            true => json!({ "error_code": code, "code": status.to_string(), "message": message }),
            false => json!({ "code": code, "message": message }),
        };
        reply(status, body)
    }

    fn log_arrival(&self, request: &Request, subject: String) -> u64 {
        let mut log = self.log.lock();
        let number = log.back().map_or(1, |last| last.number + 1);
        if log.len() == LOG_CAPACITY {
            log.pop_front();
        }
        log.push_back(LogEntry {
            number,
            at_ms: real_ms(),
            route: request.route,
            subject,
            request_id: request.query.get("requestId").cloned(),
            start_token: request.query.get("startOffsetToken").cloned(),
            end_token: request.query.get("endOffsetToken").cloned(),
            bytes: request.body.len(),
            status: None,
            fault: request.fault.as_ref().map(|fault| fault.kind),
        });
        number
    }

    /// `None` breaks the connection.
    async fn serve_with_fault(self: Arc<Self>, request: Request) -> Option<Response> {
        let Some(fault) = request.fault.clone() else { return Some(self.serve(request).await) };
        match fault.kind {
            Kind::Status | Kind::Disconnect => {}
            Kind::LoseReply => drop(self.serve(request).await),
            Kind::Delay => {
                let late = async move {
                    tokio::time::sleep(request.injected_delay(Kind::Delay)).await;
                    self.serve(request).await
                };
                return tokio::spawn(late).await.ok();
            }
            Kind::Hang => {
                let cleared = self.faults_cleared.notified();
                if self.faults.lock().rules.iter().any(|rule| rule.kind == Kind::Hang) {
                    cleared.await;
                }
                return Some(self.serve(request).await);
            }
            Kind::ExpireTokens => {
                return Some(self.serve(request).await).inspect(|_| self.issuer.expire_all());
            }
            _ => return Some(self.serve(request).await),
        }
        let status = fault.status.filter(|_| fault.kind != Kind::Disconnect)?;
        let usual = match status {
            401 => "390318",
            409 => MUST_REOPEN,
            429 => "390701",
            500.. => RETRY,
            _ => "INJECTED_FAULT",
        };
        Some(self.refuse(Refusal::new(status, fault.code.as_deref().unwrap_or(usual), fault.message())))
    }

    async fn serve(&self, request: Request) -> Response {
        let answer = match request.route {
            _ if request.body.len() > MAX_BODY_BYTES => Err(too_large()),
            Route::Hostname => self.hostname(&request).await,
            Route::Token => self.scoped_token(&request).await,
            Route::Provider => self.identity_provider(&request),
            Route::Telemetry => {
                Ok(reply(200, json!({ "success": true, "code": null, "message": null, "data": "ok" })))
            }
            Route::Sql | Route::Poll | Route::Cancel => self.statements(request).await,
            Route::PipeInfo | Route::Open | Route::Append | Route::Status | Route::Drop => {
                self.streaming(request).await
            }
        };
        answer.unwrap_or_else(|refusal| self.refuse(refusal))
    }
}
