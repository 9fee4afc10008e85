//! Reports the resource usage of the host and of each VM in the formats that metrics-server and Prometheus
//! read.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderName, StatusCode, header::CONTENT_TYPE},
};
use brood_supervisor_api::Usage;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use parking_lot::Mutex;
use procfs::{Current, CurrentSI, KernelStats, Meminfo};
use prometheus_client::{
    encoding::text::encode_registry,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use serde_json::{Value, json};

use super::HttpError;
use crate::Node;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The CPU time at the previous summary request, by pod UID. The host's entry has an empty key.
#[derive(Default)]
pub struct CpuSamples(Mutex<HashMap<String, (Instant, Duration)>>);

struct UsageSample {
    timestamp: Timestamp,
    host: Usage,
    free_memory: u64,
    booted_at: u64,
    vms: Vec<Vm>,
}

struct Vm {
    pod: Arc<Pod>,
    container: String,
    started_at: Timestamp,
    usage: Usage,
}

async fn sample_usage(node: &Node) -> Result<UsageSample> {
    let kernel = KernelStats::current()?;
    let memory = Meminfo::current()?;
    let timestamp = Timestamp::now();
    let time = &kernel.total;
    let free_memory = memory.mem_available.unwrap_or(memory.mem_free);
    let cpu = time.user_duration() + time.nice_duration() + time.system_duration();
    let vm = |(uid, usage): (String, Usage)| {
        let pod = node.pods.get(&uid)?;
        let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?.clone();
        Some(Vm {
            started_at: container.state?.running?.started_at?.0,
            container: container.name,
            pod,
            usage,
        })
    };
    let vms = node
        .supervisor
        .get_usage()
        .await?
        .into_iter()
        .filter_map(vm)
        .collect();
    let host = Usage {
        cpu,
        memory: memory.mem_total - free_memory,
        ..Usage::default()
    };
    Ok(UsageSample {
        timestamp,
        host,
        free_memory,
        booted_at: kernel.btime,
        vms,
    })
}

fn to_unavailable(error: anyhow::Error) -> HttpError {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}

pub async fn get_summary(
    State(node): State<Arc<Node>>,
    Extension(cpu_samples): Extension<Arc<CpuSamples>>,
) -> Result<Json<Value>, HttpError> {
    let (sample, supervisor) = tokio::try_join!(sample_usage(&node), async {
        Ok(node.supervisor.get_host_info().await?)
    })
    .map_err(to_unavailable)?;
    let time = sample.timestamp;
    let now = Instant::now();
    let mut latest = cpu_samples.0.lock();
    let previous = std::mem::take(&mut *latest);
    let mut usage_json = |id: String, usage: &Usage| {
        let rate = previous.get(&id).and_then(|(timestamp, cpu)| {
            (usage.cpu.checked_sub(*cpu)?.as_nanos() * 1_000_000_000)
                .checked_div((now - *timestamp).as_nanos())
        });
        latest.insert(id, (now, usage.cpu));
        json!({
            "cpu": { "time": time, "usageCoreNanoSeconds": usage.cpu.as_nanos(), "usageNanoCores": rate },
            "memory": { "time": time, "usageBytes": usage.memory, "workingSetBytes": usage.memory },
        })
    };
    let mut host = usage_json(String::new(), &sample.host);
    host["nodeName"] = json!(node.config.name);
    host["startTime"] = json!(Timestamp::from_second(sample.booted_at.cast_signed()).ok());
    host["memory"]["availableBytes"] = json!(sample.free_memory);
    host["fs"] = json!(supervisor.disk.map(
        |(size, free)| json!({ "time": time, "capacityBytes": size, "availableBytes": free, "usedBytes": size - free })
    ));
    let pod = |vm: &Vm| {
        let mut pod = usage_json(vm.pod.uid().unwrap_or_default(), &vm.usage);
        pod["startTime"] = json!(vm.started_at);
        pod["containers"] = json!([pod]);
        pod["containers"][0]["name"] = json!(vm.container);
        pod["podRef"] =
            json!({ "name": vm.pod.name_any(), "namespace": vm.pod.namespace(), "uid": vm.pod.uid() });
        pod["network"] = json!({ "time": time, "name": "eth0", "rxBytes": vm.usage.received_bytes, "txBytes": vm.usage.sent_bytes });
        pod
    };
    Ok(Json(
        json!({ "node": host, "pods": Vec::from_iter(sample.vms.iter().map(pod)) }),
    ))
}

pub async fn get_resource_metrics(State(node): State<Arc<Node>>) -> Result<String, HttpError> {
    let sample = sample_usage(&node).await.map_err(to_unavailable)?;
    encode_resource_metrics(&sample).map_err(to_unavailable)
}

type Labels = Vec<(&'static str, String)>;

fn encode_resource_metrics(sample: &UsageSample) -> Result<String> {
    let mut registry = Registry::default();
    let cpu_help = "Cumulative CPU time in core-seconds";
    let memory_help = "Current working set in bytes";
    registry.register(
        "node_cpu_usage_seconds",
        cpu_help,
        ConstCounter::new(sample.host.cpu.as_secs_f64()),
    );
    registry.register(
        "node_memory_working_set_bytes",
        memory_help,
        ConstGauge::new(sample.host.memory.cast_signed()),
    );
    let start_times = Family::<Labels, Gauge>::default();
    for scope in ["pod", "container"] {
        let cpu = Family::<Labels, Counter<f64, AtomicU64>>::default();
        let memory = Family::<Labels, Gauge>::default();
        for vm in &sample.vms {
            let mut labels = vec![
                ("namespace", vm.pod.namespace().unwrap_or_default()),
                ("pod", vm.pod.name_any()),
            ];
            if scope == "container" {
                labels.insert(0, ("container", vm.container.clone()));
                start_times.get_or_create(&labels).set(vm.started_at.as_second());
            }
            cpu.get_or_create(&labels).inc_by(vm.usage.cpu.as_secs_f64());
            memory.get_or_create(&labels).set(vm.usage.memory.cast_signed());
        }
        registry.register(format!("{scope}_cpu_usage_seconds"), cpu_help, cpu);
        registry.register(format!("{scope}_memory_working_set_bytes"), memory_help, memory);
    }
    registry.register(
        "container_start_time_seconds",
        "Start time since the Unix epoch",
        start_times,
    );
    let mut text = String::new();
    encode_registry(&mut text, &registry)?;
    Ok(to_timestamped_text(&text, sample.timestamp))
}

/// Converts OpenMetrics text into the Prometheus text format that metrics-server reads.
///
/// That needs a millisecond timestamp on each sample, which `prometheus_client` cannot emit, and the
/// `_total` suffix in the `HELP` and `TYPE` lines of a counter.
fn to_timestamped_text(open_metrics: &str, timestamp: Timestamp) -> String {
    let convert = |line: &str| match line.starts_with('#') {
        true => line.replace("_cpu_usage_seconds ", "_cpu_usage_seconds_total ") + "\n",
        false => format!("{line} {}\n", timestamp.as_millisecond()),
    };
    open_metrics.lines().map(convert).collect()
}

pub async fn get_supervisor_metrics(
    State(node): State<Arc<Node>>,
) -> Result<([(HeaderName, &'static str); 1], String), HttpError> {
    Ok((
        [(CONTENT_TYPE, OPEN_METRICS)],
        node.supervisor
            .get_metrics()
            .await
            .map_err(|error| to_unavailable(error.into()))?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_metrics_have_kubelet_names_and_millisecond_timestamps() {
        let usage = || Usage {
            cpu: Duration::from_millis(1500),
            memory: 4096,
            ..Usage::default()
        };
        let mut pod = Pod::default();
        pod.metadata.namespace = Some("team".into());
        pod.metadata.name = Some("web".into());
        let vm = Vm {
            pod: pod.into(),
            container: "agent".into(),
            started_at: Timestamp::from_second(3).unwrap(),
            usage: usage(),
        };
        let sample = UsageSample {
            timestamp: Timestamp::from_second(7).unwrap(),
            host: usage(),
            free_memory: 0,
            booted_at: 0,
            vms: vec![vm],
        };
        let text = encode_resource_metrics(&sample).unwrap();
        let expected = [
            "node_cpu_usage_seconds_total 1.5 7000",
            "node_memory_working_set_bytes 4096 7000",
            r#"pod_cpu_usage_seconds_total{namespace="team",pod="web"} 1.5 7000"#,
            r#"pod_memory_working_set_bytes{namespace="team",pod="web"} 4096 7000"#,
            r#"container_cpu_usage_seconds_total{container="agent",namespace="team",pod="web"} 1.5 7000"#,
            r#"container_memory_working_set_bytes{container="agent",namespace="team",pod="web"} 4096 7000"#,
            r#"container_start_time_seconds{container="agent",namespace="team",pod="web"} 3 7000"#,
        ];
        assert_eq!(
            Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))),
            expected
        );
        assert!(
            text.contains("# TYPE node_cpu_usage_seconds_total counter\n"),
            "{text}"
        );
    }
}
