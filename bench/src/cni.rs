//! Compares a rolling CNI migration with an all-at-once switch, under traffic.

use std::time::Instant;

use anyhow::{Result, ensure};
use brood_e2e::{
    Cluster, run_with_input,
    traffic::run_under_traffic,
    workloads::{PTP_PROVIDER, Workloads},
};

use crate::report::{Row, Samples};

/// These scripts replace the bridge network with a ptp network on the same addresses, and back. Each removes
/// the old network first.
const SWITCH_TO_PTP_SCRIPT: &str = r#"ip link delete cni0; rm -rf "$2"/*; cd "$1"; mv 10-brood.conflist old
    sed 's/"type": *"bridge"/"type": "ptp"/' old >new; mv new 10-brood.conflist"#;
const RESTORE_BRIDGE_SCRIPT: &str = r#"rm -rf "$2"/*; cd "$1"; mv old 10-brood.conflist"#;

/// Switches all nodes at once, as in a maintenance window, with no delay between steps.
fn switch_all_nodes(cluster: &Cluster, workloads: &Workloads, script: &str) -> Result<()> {
    workloads.run_on_all_nodes(cluster, script)?;
    cluster.kubectl(&["delete", "pods", "--all"])?;
    cluster.kubectl(&["rollout", "status", "deploy/web", "--timeout=300s"])?;
    cluster.kubectl(&["wait", "pod/agent-0", "--for=create", "--timeout=300s"])?;
    cluster
        .kubectl(&["wait", "pods", "--all", "--for=condition=Ready", "--timeout=300s"])
        .map(drop)
}

/// Takes one sample, because a cluster's first migration cannot be repeated.
pub fn run() -> Result<Vec<Row>> {
    let cluster = Cluster::up(1)?;
    let workloads = Workloads::start(&cluster)?;
    run_with_input(
        &mut cluster.kubectl_command(&["apply", "-f", "-"]),
        PTP_PROVIDER.as_bytes(),
    )?;
    let run_in_vm = |script| cluster.kubectl(&["exec", "agent-0", "--", "sh", "-c", script]);

    let [mut failures, mut restarts, mut times] = <[[Samples; 2]; 3]>::default();
    let mut measure = |side: usize, switch: &dyn Fn() -> Result<()>| {
        run_in_vm("sleep 1d >/dev/null 2>&1 &")?;
        let start = Instant::now();
        let (switched, stats) = run_under_traffic(&cluster, &workloads.service, || {
            switch().map(|()| start.elapsed())
        })?;
        times[side].add_duration(switched?);
        ensure!(stats.request_count > 0, "no request was sent to the Service");
        failures[side].add_count(stats.failures.len());
        restarts[side].add_count(run_in_vm("pidof sleep || true")?.is_empty().into());
        anyhow::Ok(())
    };
    measure(1, &|| {
        switch_all_nodes(&cluster, &workloads, SWITCH_TO_PTP_SCRIPT)
    })?;
    switch_all_nodes(&cluster, &workloads, RESTORE_BRIDGE_SCRIPT)?;
    measure(0, &|| {
        run_with_input(
            &mut Workloads::cni_command(&cluster, "switch --to ptp --yes"),
            b"",
        )
        .map(drop)
    })?;

    let row = |suffix, unit, pair, target| {
        Row::new(
            format!("cni-switch{suffix}"),
            "4 nodes".into(),
            unit,
            pair,
            target,
        )
    };
    Ok(vec![
        row("", "failed requests", failures, Some(0.0)),
        row("-vms", "VM restarts", restarts, Some(0.0)),
        row("-time", "ms", times, None),
    ])
}
