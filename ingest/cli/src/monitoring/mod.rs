//! The sink's read-only HTTP listener: metrics, health checks and the status page.

mod health;
mod history;
mod metrics;
mod page;
mod watch;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use history::History;
use snowsink_engine::Monitor;
use tokio::runtime::Runtime;
use watch::Watch;

use crate::config::{Config, Routing};
use crate::listen::{self, Listen};

/// A port that is bound, and not yet served.
pub struct Listener {
    socket: TcpListener,
    name: String,
    routing: Arc<Routing>,
    stall: Duration,
}

impl Listener {
    /// An address that was asked for must be free. Without one, a run that ends by itself does not listen,
    /// and any other takes the usual port or else a free one.
    pub fn bind(config: &Config, flag: Option<Listen>, is_finite: bool) -> Result<Option<Self>> {
        let socket = match flag.or(config.monitoring.listen) {
            Some(Listen::Off) => return Ok(None),
            None if is_finite => return Ok(None),
            Some(Listen::On(address)) => TcpListener::bind(address).with_context(|| {
                format!("cannot listen on {address} (choose another `listen`, or \"off\")")
            })?,
            None => TcpListener::bind(&[listen::USUAL, SocketAddr::new(listen::USUAL.ip(), 0)][..])
                .context("cannot listen on loopback (set `listen`, which may be \"off\")")?,
        };
        socket.set_nonblocking(true)?;
        let (name, routing) = (config.name.clone(), config.routing.clone());
        Ok(Some(Self { socket, name, routing, stall: config.monitoring.stall() }))
    }

    /// Serves for as long as the runtime lives.
    pub fn serve(self, monitor: Monitor, runtime: &Runtime) -> Result<()> {
        let Self { socket, name, routing, stall } = self;
        let _inside = runtime.enter();
        let socket = tokio::net::TcpListener::from_std(socket)?;
        tracing::info!("status page and metrics at http://{}/", socket.local_addr()?);
        let started = Instant::now();
        let history = Mutex::new(History::new(monitor.snapshot(), started));
        let watch = Arc::new(Watch { name, monitor, routing, stall, started, history });
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get(async |State(watch): State<Arc<Watch>>| verdict(health::hung(&watch))))
            .route("/readyz", get(async |State(watch): State<Arc<Watch>>| verdict(health::unready(&watch))))
            .merge(page::routes())
            .with_state(watch.clone());
        runtime.spawn(axum::serve(socket, routes).into_future());
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(history::INTERVAL).await;
                watch.history().record(watch.monitor.snapshot(), Instant::now());
            }
        });
        Ok(())
    }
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
