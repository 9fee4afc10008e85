//! Measures many sets on simulated nodes. The baseline has a tenth of the sets on a tenth of the nodes.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use brood_api::cocoonset::{CocoonSet, Phase};
use brood_e2e::Cluster;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, wait::await_condition, watcher},
};
use serde_json::json;

use crate::{
    api, block_on_in_network,
    report::{Row, Samples},
    simulated::{SimulatedNodes, WatchScope, count_writes},
    timing::{record_duration, wait_for_idle_host},
};

const SET_COUNT: usize = 1000;
const VMS_PER_SET: usize = 10;
const SETS_PER_NODE: usize = 10;
const CONCURRENCY: usize = 32;
const IDLE_PERIOD: Duration = Duration::from_secs(10);
const SCENARIO_TIMEOUT: Duration = Duration::from_secs(600);
const RESOURCES: [&str; 5] = ["pods", "cocoonsets", "configmaps", "vmsnapshots", "events"];

#[derive(Default)]
struct Measurements {
    convergence: Samples,
    writes: Samples,
    idle_writes: Samples,
    memory: Samples,
    recovery: Samples,
    recovery_writes: Samples,
}

/// Takes one sample for each size.
pub fn run(shrink: usize) -> Result<Vec<Row>> {
    let sets = SET_COUNT.div_ceil(shrink);
    let tenth = measure(sets.div_ceil(10))?;
    let full = measure(sets)?;
    let row = |suffix, unit, pair| {
        Row::new(
            format!("many-sets{suffix}"),
            format!("{sets} sets, {} VMs", sets * VMS_PER_SET),
            unit,
            pair,
            None,
        )
    };
    Ok(vec![
        row("", "ms", [full.convergence, tenth.convergence]),
        row("-writes", "writes a VM", [full.writes, tenth.writes]),
        row("-at-rest", "writes", [full.idle_writes, tenth.idle_writes]),
        row("-memory", "MiB", [full.memory, tenth.memory]),
        row("-recovery", "ms", [full.recovery, tenth.recovery]),
        row(
            "-recovery-writes",
            "writes",
            [full.recovery_writes, tenth.recovery_writes],
        ),
    ])
}

fn measure(sets: usize) -> Result<Measurements> {
    let cluster = Cluster::up(1)?;
    let mut measurements = Measurements::default();
    cluster.kubectl(&["cordon", "node-1"])?;
    block_on_in_network(&cluster, async || {
        let client = &api::build_client(&cluster).await?;
        let nodes = SimulatedNodes::register(client, sets.div_ceil(SETS_PER_NODE)).await?;
        let operation = async {
            let operator = cluster.find_component(&["brood operator"])?;
            let mut previous_total = 0;
            let mut new_writes = async || {
                wait_for_idle_host().await;
                let total = count_writes(client, &RESOURCES).await?;
                anyhow::Ok(total - std::mem::replace(&mut previous_total, total))
            };
            // A warm-up set excludes the cluster's startup writes from the count.
            create_and_wait(client, "first").await?;
            new_writes().await?;
            record_duration(&mut measurements.convergence, create_all_and_wait(client, sets)).await?;
            measurements
                .writes
                .add_value(new_writes().await? as f64 / (sets * VMS_PER_SET) as f64);
            tokio::time::sleep(IDLE_PERIOD).await;
            measurements.idle_writes.add_count(new_writes().await?);
            measurements
                .memory
                .add_bytes(operator.sum_proc_field("status", "VmHWM") << 10);

            // The new set is queued behind all the sets that the restarted operator must reconcile.
            let recover = async { operator.kill().and(create_and_wait(client, "last").await) };
            record_duration(&mut measurements.recovery, recover).await?;
            measurements.recovery_writes.add_count(new_writes().await?);
            Ok(())
        };
        let result = tokio::time::timeout(
            SCENARIO_TIMEOUT,
            nodes.serve_during(WatchScope::AllPods, operation),
        )
        .await;
        result.with_context(|| format!("{sets} sets timed out after {SCENARIO_TIMEOUT:?}"))?
    })?;
    Ok(measurements)
}

async fn create_set(sets: &Api<CocoonSet>, name: &str, vms: usize) -> Result<()> {
    let spec = json!({ "agent": { "image": "brood.local/busybox", "replicas": vms - 1 } });
    Ok(sets
        .create(
            &Default::default(),
            &CocoonSet::new(name, serde_json::from_value(spec)?),
        )
        .await
        .map(drop)?)
}

fn is_running(set: Option<&CocoonSet>) -> bool {
    set.and_then(|set| set.status.as_ref())
        .is_some_and(|status| status.phase == Phase::Running)
}

async fn create_and_wait(client: &Client, name: &str) -> Result<()> {
    let sets = Api::default_namespaced(client.clone());
    create_set(&sets, name, 1).await?;
    Ok(await_condition(sets, name, is_running).await.map(drop)?)
}

/// Creates `count` sets and waits until each reports Running.
async fn create_all_and_wait(client: &Client, count: usize) -> Result<()> {
    let sets = Api::<CocoonSet>::default_namespaced(client.clone());
    let names = Vec::from_iter((0..count).map(|number| format!("set{number}")));
    let creating = stream::iter(&names)
        .map(|name| create_set(&sets, name, VMS_PER_SET))
        .buffer_unordered(CONCURRENCY);
    let watching = async {
        let mut pending = HashSet::<_>::from_iter(&names);
        let mut updates = watcher(sets.clone(), Default::default())
            .default_backoff()
            .applied_objects()
            .boxed();
        while !pending.is_empty() {
            if let Some(set) = updates
                .next()
                .await
                .context("the watch has ended")?
                .ok()
                .filter(|set| is_running(Some(set)))
            {
                pending.remove(&set.name_any());
            }
        }
        Ok(())
    };
    tokio::try_join!(creating.try_collect::<()>(), watching).map(drop)
}
