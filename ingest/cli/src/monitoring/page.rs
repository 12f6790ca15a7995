//! The status page, and the JSON that it polls.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::health;
use super::watch::{Watch, age_seconds, dotted, staleness_seconds};

/// Table names and reasons come from outside, so the page may run nothing but its own script.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

pub fn routes() -> Router<Arc<Watch>> {
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, POLICY)], text))
    };
    Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/status.json", get(status))
}

async fn status(State(watch): State<Arc<Watch>>) -> Json<Value> {
    let (snapshot, unready) = (watch.monitor.snapshot(), health::unready(&watch));
    let (history, now) = (watch.history(), Instant::now());
    let tables = snapshot.tables.iter().map(|(name, table)| {
        let current = table.current.clone().unwrap_or_default();
        json!({
            "table": dotted(name),
            "name": name.name,
            "state": table.state.name(),
            "reason": table.reason.clone().or_else(|| health::obstacle(table, watch.stall, now)),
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
    Json(json!({
        "name": watch.name,
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": watch.started.elapsed().as_secs(),
        "unready": unready,
        "lag": snapshot.lag,
        "history": history.points,
        "tables": tables.collect::<Vec<_>>(),
    }))
}
