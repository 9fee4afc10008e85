//! Registers the Node, and maintains its status and its Lease.

use std::time::Duration;

use anyhow::{Result, ensure};
use brood_api::{
    client::{Api, Object},
    names,
};
use brood_supervisor_api::HostInfo;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node as NodeObject},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use procfs::{Current, Meminfo};
use serde_json::{Value, json};

use crate::{Node, retry_forever};

const LEASE_SECONDS: u32 = 40;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_PODS: u32 = 250;
/// The Kubernetes version whose kubelet behaviour this node implements.
const KUBELET_VERSION: &str = concat!("v1.34.0-brood.", env!("CARGO_PKG_VERSION"));

/// Registers the Node. It waits for the supervisor, which detects the accelerator.
pub async fn register(node: &Node) -> Result<HostInfo> {
    let nodes = Api::<NodeObject>::all(node.client.clone());
    let (host, existing) = tokio::join!(
        retry_forever("waiting for the supervisor", || async {
            Ok(node.supervisor.get_host_info().await?)
        }),
        retry_forever("registering", || async {
            Ok(nodes.get_opt(&node.config.name).await?)
        }),
    );
    existing
        .iter()
        .try_for_each(|existing| validate_ownership(existing, &machine_id(node)))?;
    retry_forever("registering", || send_heartbeat(node, &host, None)).await;
    Ok(host)
}

/// Returns the machine ID only for a host that bootstrapped itself. The name of any other host is fixed by
/// its credentials.
fn machine_id(node: &Node) -> String {
    let id = std::fs::read_to_string("/etc/machine-id")
        .ok()
        .filter(|_| node.config.uses_bootstrap_token);
    id.unwrap_or_default().trim().into()
}

/// Rejects a Node that another process serves, because both processes would run all of its pods.
fn validate_ownership(existing: &NodeObject, machine_id: &str) -> Result<()> {
    let info = existing
        .status
        .as_ref()
        .and_then(|status| status.node_info.clone())
        .unwrap_or_default();
    let name = existing.name_any();
    ensure!(
        info.kubelet_version.is_empty() || info.kubelet_version.contains("-brood."),
        "the Node {name} belongs to a kubelet; give another --name"
    );
    ensure!(
        info.machine_id.is_empty() || machine_id.is_empty() || info.machine_id == machine_id,
        "the Node {name} belongs to another host; give another --name, or delete the Node if that host was permanently removed"
    );
    Ok(())
}

pub async fn run_heartbeats(node: &Node, mut host: HostInfo) {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        let supervisor_error = node
            .supervisor
            .get_host_info()
            .await
            .map(|now| host = now)
            .err()
            .map(|error| format!("{error:#}"));
        if let Err(error) = send_heartbeat(node, &host, supervisor_error).await {
            tracing::warn!("renewing the lease: {error:#}");
        }
    }
}

/// Renews the Lease, and writes the Node only if it differs from the desired state.
async fn send_heartbeat(node: &Node, host: &HostInfo, supervisor_error: Option<String>) -> Result<()> {
    let nodes = Api::<NodeObject>::all(node.client.clone());
    let name = &node.config.name;
    let existing = nodes.get_opt(name).await?;
    existing
        .iter()
        .try_for_each(|existing| validate_ownership(existing, &machine_id(node)))?;
    let status = build_node_status(node, host, supervisor_error, existing.as_ref())?;
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        names::POOL_LABEL: node.config.pool,
        names::ACCELERATOR_LABEL: host.platform.accelerator.name(),
    });
    // This annotation makes the operator retain the keys of VMs that have outlived their pods.
    let tenant_ids = Vec::from_iter(host.tenants.iter().map(String::as_str)).join(",");
    let metadata =
        json!({ "name": name, "labels": labels, "annotations": { names::TENANTS_ANNOTATION: tenant_ids } });
    let desired = json!({ "metadata": metadata, "status": status });
    let object = match existing {
        Some(object) if contains(&json!(object), &desired) => object,
        Some(_) => {
            nodes
                .patch(
                    name,
                    &Default::default(),
                    &Patch::Merge(json!({ "metadata": metadata })),
                )
                .await?;
            nodes
                .patch_status(
                    name,
                    &Default::default(),
                    &Patch::Strategic(json!({ "status": status })),
                )
                .await?
        }
        None => {
            let mut new = desired;
            new["spec"] = json!({ "taints": [{ "key": names::TAINT_KEY, "value": names::TAINT_VALUE, "effect": "NoSchedule" }] });
            nodes
                .create(&Default::default(), &NodeObject::from_json(&new.to_string())?)
                .await?
        }
    };

    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": { "name": name, "ownerReferences": [object.owner_ref(&())] },
        "spec": { "holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": MicroTime(Timestamp::now()) },
    });
    let leases = Api::<Lease>::namespaced(node.client.clone(), "kube-node-lease");
    leases
        .patch(
            name,
            &PatchParams::apply("brood-node").force(),
            &Patch::Apply(lease),
        )
        .await?;
    Ok(())
}

fn build_node_status(
    node: &Node,
    host: &HostInfo,
    supervisor_error: Option<String>,
    existing: Option<&NodeObject>,
) -> Result<Value> {
    let config = &node.config;
    let cpus = f64::from(u32::try_from(std::thread::available_parallelism()?.get())?);
    let host_memory = Meminfo::current()?;
    let (disk, free_disk) = host.disk.unwrap_or((0, u64::MAX));
    let resources = |memory: u64, disk: u64| {
        json!({
            "cpu": format!("{:.0}", cpus * config.cpu_overcommit),
            "memory": format!("{}Mi", config.memory.unwrap_or(memory) >> 20),
            "ephemeral-storage": format!("{}Mi", disk >> 20),
            "pods": MAX_PODS.to_string(),
        })
    };
    let previous = existing.and_then(|node| node.status.as_ref()?.conditions.as_ref());
    let condition = |kind: &str, is_true: bool, reason: &str, message: &str| {
        let status = if is_true { "True" } else { "False" };
        let unchanged = previous
            .into_iter()
            .flatten()
            .find(|old| old.type_ == kind && old.status == status);
        let since = unchanged
            .and_then(|old| old.last_transition_time.clone())
            .unwrap_or(Time(Timestamp::now()));
        json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since, "lastHeartbeatTime": since })
    };
    let ready = match &supervisor_error {
        None => condition("Ready", true, "SupervisorReady", "the supervisor is responding"),
        Some(message) => condition("Ready", false, "SupervisorDown", message),
    };
    let kvm = match &host.kvm_error {
        None => condition("brood.dev/KVM", true, "TrialBooted", "guests run on KVM"),
        Some(message) => condition("brood.dev/KVM", false, "Emulating", message),
    };
    let cgroups = match &host.cgroup_error {
        None => condition("brood.dev/Cgroups", true, "Limited", "each QEMU has a cgroup"),
        Some(message) => condition("brood.dev/Cgroups", false, "Unlimited", message),
    };
    let pressure = |resource: &str, free: u64, minimum: u64| {
        let (reason, comparison) = if free < minimum {
            ("Has", "less than")
        } else {
            ("HasNo", "at least")
        };
        let kind = format!("{resource}Pressure");
        condition(
            &kind,
            free < minimum,
            &format!("Node{reason}{kind}"),
            &format!("{comparison} {}Mi is free", minimum >> 20),
        )
    };
    let memory = pressure(
        "Memory",
        host_memory.mem_available.unwrap_or(host_memory.mem_free),
        config.min_free_memory,
    );
    Ok(json!({
        "capacity": resources(host_memory.mem_total, disk),
        "allocatable": resources(host_memory.mem_total.saturating_sub(config.min_free_memory), disk.saturating_sub(config.min_free_disk)),
        "addresses": [{ "type": "InternalIP", "address": config.address }, { "type": "Hostname", "address": config.name }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": config.port } },
        "conditions": [memory, pressure("Disk", free_disk, config.min_free_disk), kvm, cgroups, ready],
        "nodeInfo": {
            "architecture": "amd64",
            "operatingSystem": "linux",
            "machineID": machine_id(node),
            "kubeletVersion": KUBELET_VERSION,
            "containerRuntimeVersion": format!("qemu://{}", host.platform.accelerator.name()),
            "kernelVersion": nix::sys::utsname::uname()?.release().to_string_lossy(),
        },
    }))
}

/// Returns whether `actual` contains every field of `expected`. Quantities are compared by value, because the
/// API server canonicalizes them.
fn contains(actual: &Value, expected: &Value) -> bool {
    let size = |text: &str| {
        brood_api::quantity::parse_units(&k8s_openapi::apimachinery::pkg::api::resource::Quantity(
            text.into(),
        ))
        .ok()
    };
    match (actual, expected) {
        (_, Value::Object(expected)) => expected.iter().all(|(key, value)| contains(&actual[key], value)),
        (Value::Array(actual), Value::Array(expected)) => expected
            .iter()
            .all(|item| actual.iter().any(|actual_item| contains(actual_item, item))),
        (Value::String(actual_item), Value::String(text)) => {
            actual_item == text
                || size(actual_item).is_some_and(|actual_item| Some(actual_item) == size(text))
        }
        _ => actual == expected,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adopts_only_a_new_node_or_this_hosts_node() {
        let rejection = |version: &str, node_machine_id: &str, host_machine_id: &str| {
            let info = json!({ "kubeletVersion": version, "machineID": node_machine_id });
            let node = serde_json::from_value(json!({ "status": { "nodeInfo": info } })).unwrap();
            validate_ownership(&node, host_machine_id)
                .err()
                .map(|error| error.to_string())
        };
        assert!(
            rejection("v1.34.3", "a", "a")
                .unwrap()
                .contains("belongs to a kubelet")
        );
        assert!(
            rejection(KUBELET_VERSION, "b", "a")
                .unwrap()
                .contains("belongs to another host")
        );
        for (version, node_machine_id) in [("", ""), (KUBELET_VERSION, ""), (KUBELET_VERSION, "a")] {
            assert_eq!(rejection(version, node_machine_id, "a"), None);
        }
    }
}
