//! Prometheus metrics for VM operations, and per-VM resource usage.

use std::time::Duration;

use anyhow::Result;
use brood_supervisor_api::{ErrorReason, Usage};
use procfs::process::Process;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

type Label = [(&'static str, String); 1];

/// The values of the `operation` label.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Boot,
    Clone,
    Fork,
    Wake,
    Snapshot,
    Hibernate,
}

pub struct Metrics {
    registry: Registry,
    durations: Family<Label, Histogram>,
    failures: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations = Family::<Label, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.005, 2.0, 17))
        });
        let mut registry = Registry::with_prefix("brood");
        let failures = Family::default();
        registry.register_with_unit(
            "vm_operation_duration",
            "Duration of successful VM operations",
            Unit::Seconds,
            durations.clone(),
        );
        registry.register(
            "vm_failures",
            "Failed VM operations, which are retried",
            failures.clone(),
        );
        Self {
            registry,
            durations,
            failures,
        }
    }
}

impl Metrics {
    pub fn observe(&self, operation: Operation, duration: Duration) {
        self.durations
            .get_or_create(&[("operation", operation.to_string())])
            .observe(duration.as_secs_f64());
    }

    pub fn count_failure(&self, reason: ErrorReason) {
        self.failures
            .get_or_create(&[("reason", reason.to_string())])
            .inc();
    }

    /// Encodes the metrics as OpenMetrics text.
    pub fn encode(&self) -> Result<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}

/// Reads the usage of a VMM process. This blocks while the kernel walks its page tables.
pub fn read_usage(pid: i32) -> Result<Usage> {
    let process = Process::new(pid)?;
    let times = process.stat()?;
    let maps = process.smaps_rollup()?;
    let mut interfaces = process.dev_status()?;
    let traffic = interfaces
        .remove("eth0")
        .map(|interface| (interface.recv_bytes, interface.sent_bytes));
    let (received_bytes, sent_bytes) = traffic.unwrap_or_default();
    Ok(Usage {
        cpu: Duration::from_millis((times.utime + times.stime) * 1000 / procfs::ticks_per_second()),
        memory: maps
            .memory_map_rollup
            .iter()
            .filter_map(|map| map.extension.map.get("Pss"))
            .sum(),
        received_bytes,
        sent_bytes,
    })
}
