//! Measures 100 real forks on one node. The baseline is the first few forks.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use brood_api::{cocoonset::CocoonSet, names};
use brood_e2e::{Cluster, Process};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::Patch, runtime::wait::await_condition};
use serde_json::json;

use crate::{
    api, block_on_in_network,
    report::{Row, Samples},
    timing::{record_duration, wait_for_idle_host},
};

const FORK_COUNT: usize = 100;
/// The number of forks that are timed at the start and at the end.
const TIMED_FORKS: usize = 5;
const IDLE_PERIOD: Duration = Duration::from_secs(10);
const READY_TIMEOUT: Duration = Duration::from_secs(120);
const SET: &str = "many";

pub fn run(shrink: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::up(1)?;
    let forks = FORK_COUNT.div_ceil(shrink).max(2 * TIMED_FORKS);
    let [mut times, mut memory, mut cpu] = <[[Samples; 2]; 3]>::default();
    block_on_in_network(&cluster, async || {
        let client = api::build_client(&cluster).await?;
        let sets = Api::default_namespaced(client.clone());
        let pods = Api::<Pod>::default_namespaced(client);
        let ready = async |slot| {
            let pod = names::member_pod_name(SET, slot);
            let is_ready =
                tokio::time::timeout(READY_TIMEOUT, await_condition(pods.clone(), &pod, api::is_ready));
            Ok(is_ready
                .await
                .with_context(|| format!("{pod} is not ready"))?
                .map(drop)?)
        };
        // The resource requests are small, so that all VMs can be scheduled on a host with 8 GiB and two
        // cores.
        let resources =
            json!({ "limits": { "memory": "256Mi" }, "requests": { "memory": "64Mi", "cpu": "100m" } });
        let spec = json!({ "agent": { "image": "brood.local/busybox", "resources": resources }, "snapshotPolicy": "never" });
        sets.create(
            &Default::default(),
            &CocoonSet::new(SET, serde_json::from_value(spec)?),
        )
        .await?;
        ready(0).await?;
        measure_usage(&cluster, 1, &mut memory[1], &mut cpu[1]).await?;
        for slot in 1..=forks {
            let fork = async {
                let patch = Patch::Merge(json!({ "spec": { "agent": { "replicas": slot } } }));
                sets.patch(SET, &Default::default(), &patch).await?;
                ready(slot).await
            };
            match slot {
                ..=TIMED_FORKS => record_duration(&mut times[1], fork).await,
                _ if slot > forks - TIMED_FORKS => record_duration(&mut times[0], fork).await,
                _ => fork.await,
            }?;
        }
        measure_usage(&cluster, forks + 1, &mut memory[0], &mut cpu[0]).await
    })?;
    let row = |suffix, unit, pair| {
        Row::new(
            format!("many-vms{suffix}"),
            format!("{forks} forks"),
            unit,
            pair,
            None,
        )
    };
    Ok(vec![
        row("-fork", "ms", times),
        row("-memory", "MiB a VM", memory),
        row("-idle", "CPU ms/s a VM", cpu),
    ])
}

/// Measures per-VM usage, including every QEMU, the supervisor and `brood node`. PSS counts each shared page
/// once.
async fn measure_usage(cluster: &Cluster, vms: usize, memory: &mut Samples, cpu: &mut Samples) -> Result<()> {
    wait_for_idle_host().await;
    let mut processes = cluster.list_qemus()?;
    processes.extend([
        cluster.find_component(&["supervisor run"])?,
        cluster.find_component(&["brood node"])?,
    ]);
    let cpu_times = || Vec::from_iter(processes.iter().copied().map(Process::cpu_time));
    let before = cpu_times();
    let start = Instant::now();
    tokio::time::sleep(IDLE_PERIOD).await;
    let cpu_time: Duration = cpu_times()
        .into_iter()
        .zip(before)
        .map(|(after, before)| after.saturating_sub(before))
        .sum();
    cpu.add_value(1000.0 * cpu_time.div_duration_f64(start.elapsed()) / vms as f64);
    let kibibytes: u64 = processes
        .iter()
        .map(|process| process.sum_proc_field("smaps_rollup", "Pss:"))
        .sum();
    memory.add_bytes((kibibytes << 10) / vms as u64);
    Ok(())
}
