//! The sink's read-only HTTP listener: metrics, health checks and the status page.

mod metrics;
mod watch;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use snowsink_engine::Monitor;
use tokio::runtime::Handle;

use self::watch::{History, Watch, age_seconds, dotted, staleness_seconds};
use crate::config::{Config, Listen};

/// Table names and reasons come from outside, so the page may run nothing but its own script.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

/// An address that was asked for must be free. Without one, a run that ends by itself does not listen,
/// and any other takes the usual port or else a free one.
pub fn bind(listen: Option<Listen>, is_finite: bool) -> Result<Option<TcpListener>> {
    let socket = match listen {
        Some(Listen::Off) => return Ok(None),
        None if is_finite => return Ok(None),
        Some(Listen::On(address)) => TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address} (choose another `listen`, or \"off\")"))?,
        None => TcpListener::bind(&[Listen::USUAL, SocketAddr::new(Listen::USUAL.ip(), 0)][..])
            .context("cannot listen on loopback (set `listen`, which may be \"off\")")?,
    };
    socket.set_nonblocking(true)?;
    Ok(Some(socket))
}

/// Serves for as long as the runtime lives.
pub fn serve(socket: TcpListener, config: &Config, monitor: Monitor, runtime: &Handle) -> Result<()> {
    let (name, routing, stall) = (config.name.clone(), config.routing.clone(), config.monitoring.stall());
    let _inside = runtime.enter();
    let socket = tokio::net::TcpListener::from_std(socket)?;
    tracing::info!("status page and metrics at http://{}/", socket.local_addr()?);
    let started = Instant::now();
    let history = Mutex::new(History::new(monitor.snapshot(), started));
    let watch = Arc::new(Watch { name, monitor, routing, stall, started, history });
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, POLICY)], text))
    };
    let routes = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/status.json", get(status))
        .route("/metrics", get(scrape))
        .route("/healthz", get(async |State(watch): State<Arc<Watch>>| verdict(watch.hung())))
        .route("/readyz", get(async |State(watch): State<Arc<Watch>>| verdict(watch.unready())))
        .with_state(watch.clone());
    runtime.spawn(axum::serve(socket, routes).into_future());
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(watch::INTERVAL).await;
            watch.history().record(watch.monitor.snapshot(), Instant::now());
        }
    });
    Ok(())
}

async fn scrape(State(watch): State<Arc<Watch>>) -> impl IntoResponse {
    let text = metrics::encode(watch).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
}

fn verdict(reasons: Vec<String>) -> impl IntoResponse {
    let (status, text) = match reasons.is_empty() {
        true => (StatusCode::OK, "ok\n".to_owned()),
        false => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    };
    (status, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text)
}

/// What the status page polls.
async fn status(State(watch): State<Arc<Watch>>) -> Json<Value> {
    let (snapshot, unready) = (watch.monitor.snapshot(), watch.unready());
    let history = watch.history();
    let tables = snapshot.tables.iter().map(|(name, table)| {
        let current = table.current.clone().unwrap_or_default();
        json!({
            "table": dotted(name),
            "name": name.name,
            "state": table.state.name(),
            "reason": table.reason.clone().or_else(|| watch.obstacle(table)),
            "rows": table.totals.rows,
            "rows_per_second": history.rows_per_second(name),
            "lag": table.lag,
            "oldest_uncommitted_seconds": age_seconds(table.oldest_uncommitted),
            "held_back": table.held_back,
            "dead_letters": table.totals.dead_letters,
            "rescued_values": table.totals.counts.rescued,
            "rejected_rows": table.totals.rejected,
            "current_state": current.state,
            "current_problem": current.problem,
            "in_doubt": current.doubts,
            "current_staleness_seconds": current.data_timestamp_ms.map(staleness_seconds),
        })
    });
    let sources =
        watch.source_ages(&snapshot).map(|(source, age)| json!({ "source": source, "age_seconds": age }));
    Json(json!({
        "name": watch.name,
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": watch.started.elapsed().as_secs(),
        "unready": unready,
        "lag": snapshot.lag,
        "sources": sources.collect::<Vec<_>>(),
        "history": history.points,
        "tables": tables.collect::<Vec<_>>(),
    }))
}
