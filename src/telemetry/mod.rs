//! What a daemon tells its operators: metrics, health and readiness.

pub(crate) mod instruments;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use parking_lot::RwLock;
use prometheus_client::encoding::text;
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics and the readiness of one controller, node or router. Clones share them.
#[derive(Clone, Debug)]
pub struct Telemetry {
    registry: Arc<RwLock<Registry>>,
    ready: Arc<AtomicBool>,
    checks: Arc<RwLock<Vec<Weak<dyn Check>>>>,
}

/// A part of a daemon that has a say in its probes.
pub(crate) trait Check: Send + Sync {
    /// Why the daemon cannot do its job now.
    fn unready(&self) -> Option<String>;

    /// Why it should be restarted.
    fn unhealthy(&self) -> Option<String> {
        None
    }
}

impl Default for Telemetry {
    /// No metrics, and not ready.
    fn default() -> Self {
        let registry = Arc::new(RwLock::new(Registry::with_prefix("shardmap")));
        Self { registry, ready: Arc::default(), checks: Arc::default() }
    }
}

impl Telemetry {
    /// Exports `metric` as `shardmap_NAME`, with `_total` added for a counter, and hands it back.
    pub(crate) fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.registry.write().register(name, help, metric.clone());
        metric
    }

    pub(crate) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    /// Has the probes ask `check` for as long as the result is kept.
    pub(crate) fn add_check<C: Check + 'static>(&self, check: C) -> Arc<C> {
        let (check, mut checks) = (Arc::new(check), self.checks.write());
        checks.retain(|check| check.strong_count() > 0);
        checks.push(Arc::<C>::downgrade(&check));
        check
    }

    /// Whether the daemon can do its job now.
    pub fn is_ready(&self) -> bool {
        self.unready().is_none()
    }

    /// False while a restart may help, as when a watch is dead although the API server answers.
    pub fn is_healthy(&self) -> bool {
        self.unhealthy().is_none()
    }

    fn unready(&self) -> Option<String> {
        let cause = self.checks.read().iter().find_map(|check| check.upgrade()?.unready());
        match cause {
            Some(cause) => Some(format!("not ready: {cause}")),
            None => (!self.ready.load(Ordering::Relaxed)).then(|| "not ready".to_owned()),
        }
    }

    fn unhealthy(&self) -> Option<String> {
        self.checks.read().iter().find_map(|check| check.upgrade()?.unhealthy())
    }

    /// Every metric, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry.read()).expect("a String takes any text");
        page
    }

    /// Answers `/metrics`, `/healthz` and `/readyz` until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let routes = axum::Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(async |State(it): State<Self>| verdict(it.unhealthy())))
            .route("/readyz", get(async |State(it): State<Self>| verdict(it.unready())));
        axum::serve(listener, routes.with_state(self)).await
    }
}

async fn metrics(State(telemetry): State<Telemetry>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPEN_METRICS)], telemetry.metrics())
}

fn verdict(problem: Option<String>) -> (StatusCode, String) {
    match problem {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
    }
}
