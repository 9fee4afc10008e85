//! Serves the health checks and the Prometheus metrics of the controllers over HTTP.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use anyhow::Result;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static IS_READY: AtomicBool = AtomicBool::new(false);
static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type ByController<M> = Family<[(&'static str, &'static str); 1], M>;

struct Metrics {
    registry: Registry,
    reconciles: ByController<Counter>,
    errors: ByController<Counter>,
    durations: ByController<Histogram>,
    depths: ByController<Gauge>,
    leader: Gauge,
}

impl Metrics {
    fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("brood_operator"),
            reconciles: Family::default(),
            errors: Family::default(),
            durations: Family::new_with_constructor(duration_histogram),
            depths: Family::default(),
            leader: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "reconciles",
            "Number of completed reconciles",
            metrics.reconciles.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Number of failed reconciles, which are retried",
            metrics.errors.clone(),
        );
        registry.register_with_unit(
            "reconcile_duration",
            "Duration of reconciles",
            Unit::Seconds,
            metrics.durations.clone(),
        );
        registry.register(
            "queue_depth",
            "Number of keys in the work queue",
            metrics.depths.clone(),
        );
        registry.register(
            "leader",
            "Whether this operator runs the controllers",
            metrics.leader.clone(),
        );
        metrics
    }
}

fn duration_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.0, 15))
}

/// The metrics of one controller. The default value is not registered.
pub(crate) struct ControllerMetrics {
    reconciles: Counter,
    errors: Counter,
    durations: Histogram,
    depth: Gauge,
}

impl Default for ControllerMetrics {
    fn default() -> Self {
        Self {
            reconciles: Counter::default(),
            errors: Counter::default(),
            durations: duration_histogram(),
            depth: Gauge::default(),
        }
    }
}

impl ControllerMetrics {
    pub fn for_controller(controller: &'static str) -> Self {
        let label = &[("controller", controller)];
        Self {
            reconciles: METRICS.reconciles.get_or_create_owned(label),
            errors: METRICS.errors.get_or_create_owned(label),
            durations: METRICS.durations.get_or_create_owned(label),
            depth: METRICS.depths.get_or_create_owned(label),
        }
    }

    pub async fn measure_reconcile<T>(&self, reconcile: impl Future<Output = Result<T>>) -> Result<T> {
        let start = Instant::now();
        let result = reconcile.await;
        self.durations.observe(start.elapsed().as_secs_f64());
        self.reconciles.inc();
        self.errors.inc_by(result.is_err().into());
        result
    }

    pub fn set_depth(&self, waiting: usize) {
        self.depth.set(waiting.try_into().unwrap_or(i64::MAX));
    }
}

pub fn set_ready(is_ready: bool) {
    IS_READY.store(is_ready, Ordering::Relaxed);
}

pub(crate) fn set_leading(is_leading: bool) {
    METRICS.leader.set(is_leading.into());
}

/// Serves until an error occurs. The calling task accepts the connections, so the health check fails if that
/// task is blocked.
pub async fn serve(listener: TcpListener) -> Result<()> {
    let readiness = async || match IS_READY.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server\n"),
    };
    let metrics = async || {
        let mut text = String::new();
        encode(&mut text, &METRICS.registry).or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics));
    Ok(axum::serve(listener, routes).await?)
}
