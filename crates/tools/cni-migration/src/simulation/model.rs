//! Models a cluster: the API server's objects, and the agents, kubelets and controllers that act on them.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use brood_api::{
    names::ACCELERATOR_LABEL,
    objects::{is_condition_true, is_deleted, is_terminated},
    vm::{REWIRE, REWIRED},
};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    api::{
        CNIMigration, CNINodeMigration, CORDONED, Config, FINALIZER, GATE_ENABLED, Gate, Network,
        NodeNetworkStatus, PINNED_CONFIG_FILE, Uplink,
    },
    hosts::{Inventory, PROBE_LABEL, address, is_cordoned, runs_vms},
    plan::{Action, steps::without_artifacts},
    preflight::{ClusterInfo, Provider},
};

pub const REPLICAS: usize = 3;
/// Each network's name and the second octet of its addresses. Two run as DaemonSets, and Brood provides the
/// third.
const NETWORKS: [(&str, u8); 3] = [("calico", 10), ("cilium", 20), ("simple-bridge", 244)];

pub fn from_json<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

/// The network state of one host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// The CNI configurations, by network name.
    pub files: BTreeMap<String, Config>,
    pub pin: Option<Config>,
    pub routes: usize,
}

impl Machine {
    fn configs(&self) -> Vec<Config> {
        self.pin.iter().chain(self.files.values()).cloned().collect()
    }
}

#[derive(Clone, Default)]
pub struct Cluster {
    pub inventory: Inventory,
    pub migrations: Vec<Arc<CNIMigration>>,
    pub node_migrations: Vec<Arc<CNINodeMigration>>,
    pub machines: BTreeMap<Ipv4Addr, Machine>,
    pub now: Timestamp,
    /// The network whose probes fail.
    pub failing_network: Option<&'static str>,
    /// The network whose DaemonSet has no gate.
    pub ungated: Option<&'static str>,
    pub has_budget: bool,
    /// This counter increases with every change.
    pub version: u64,
}

pub fn network_of(pod: &Pod) -> Option<&'static str> {
    let address: Ipv4Addr = pod
        .status
        .as_ref()?
        .pod_ip
        .as_ref()
        .filter(|_| !is_terminated(pod))?
        .parse()
        .ok()?;
    NETWORKS
        .iter()
        .find(|(_, byte)| *byte == address.octets()[1])
        .map(|(name, _)| *name)
}

fn daemon_set(network: &str) -> Option<&'static str> {
    [("calico", "calico-node"), ("cilium", "cilium")]
        .into_iter()
        .find(|pair| pair.0 == network)
        .map(|pair| pair.1)
}

fn daemon_config(network: &str) -> Config {
    let plugin = if network == "cilium" {
        "cilium-cni"
    } else {
        network
    };
    Config {
        file: network.into(),
        name: network.into(),
        plugins: vec![plugin.into()],
        ..Config::default()
    }
}

pub fn owner(pod: &Pod) -> &str {
    pod.owner_references().first().map_or("", |owner| &owner.name)
}

fn node_of(pod: &Pod) -> &str {
    pod.spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_deref())
        .unwrap()
}

/// Stores `new` unless its resource version is stale.
fn store_object<K: Resource>(all: &mut Vec<Arc<K>>, mut new: K, version: &mut u64) {
    let index = all.iter().position(|old| old.name_any() == new.name_any());
    if index.and_then(|index| all[index].resource_version()) != new.resource_version() {
        return;
    }
    *version += 1;
    new.meta_mut().resource_version = Some(version.to_string());
    new.meta_mut().uid.get_or_insert(format!("uid-{version}"));
    match index {
        Some(index) => all[index] = new.into(),
        None => all.push(new.into()),
    }
}

fn edit_object<K: Resource + Clone>(
    all: &mut Vec<Arc<K>>,
    name: &str,
    version: &mut u64,
    change: impl FnOnce(&mut K),
) {
    if let Some(mut new) = all
        .iter()
        .find(|old| old.name_any() == name)
        .map(|old| (**old).clone())
    {
        change(&mut new);
        store_object(all, new, version);
    }
}

impl Cluster {
    /// Creates a cluster with a pre-existing Calico installation. The first host also has a VM node.
    pub fn new(hosts: u8) -> Self {
        let mut cluster = Self {
            ungated: Some("calico"),
            ..Self::default()
        };
        (1..=hosts).for_each(|number| cluster.add_host(number));
        cluster.add_node("host-1-vms", 1, true);
        cluster.add_pod(
            json!({ "metadata": { "name": "vm" }, "spec": { "nodeName": "host-1-vms", "containers": [] } }),
        );
        cluster
    }

    pub fn add_host(&mut self, number: u8) {
        self.machines
            .insert(Ipv4Addr::new(192, 0, 2, number), Machine::default());
        self.add_node(&format!("host-{number}"), number, false);
    }

    fn add_node(&mut self, name: &str, number: u8, runs_vms: bool) {
        let labels = if runs_vms {
            json!({ ACCELERATOR_LABEL: "kvm" })
        } else {
            json!({})
        };
        let status = json!({
            "addresses": [{ "type": "InternalIP", "address": format!("192.0.2.{number}") }],
            "conditions": [{ "type": "Ready", "status": "True" }, { "type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp" }],
            "allocatable": { "cpu": "4", "memory": "4Gi", "pods": "110" },
        });
        let node = json!({ "metadata": { "name": name, "labels": labels, "annotations": {} }, "spec": {}, "status": status });
        store_object(&mut self.inventory.nodes, from_json(node), &mut self.version);
    }

    pub fn remove_host(&mut self, number: u8) {
        let name = format!("host-{number}");
        self.machines.remove(&Ipv4Addr::new(192, 0, 2, number));
        self.inventory.nodes.retain(|node| node.name_any() != name);
        self.inventory
            .networks
            .retain(|node_network| node_network.name_any() != name);
        self.inventory.pods.retain(|pod| node_of(pod) != name);
        self.version += 1;
    }

    pub fn add_pod(&mut self, mut pod: Value) {
        if pod["metadata"]["namespace"].is_null() {
            pod["metadata"]["namespace"] = "default".into();
        }
        store_object(&mut self.inventory.pods, from_json(pod), &mut self.version);
    }

    fn add_owned(&mut self, (kind, owner): (&str, &str), mut spec: Value) {
        spec["containers"] = json!([]);
        let owners = json!([{ "apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true }]);
        self.add_pod(json!({ "metadata": { "name": format!("{owner}-{}", self.version), "ownerReferences": owners }, "spec": spec }));
    }

    pub fn create_migration(&mut self, name: &str, target: &str, annotations: &Value) {
        let migration = json!({ "metadata": { "name": name, "annotations": annotations }, "spec": { "targetCNI": target } });
        store_object(&mut self.migrations, from_json(migration), &mut self.version);
    }

    pub fn edit_migration(&mut self, name: &str, change: impl FnOnce(&mut CNIMigration)) {
        edit_object(&mut self.migrations, name, &mut self.version, change);
        self.migrations
            .retain(|item| !is_deleted(&**item) || !item.finalizers().is_empty());
    }

    pub fn edit_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        edit_object(&mut self.inventory.nodes, name, &mut self.version, change);
    }

    pub fn edit_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        edit_object(&mut self.inventory.pods, name, &mut self.version, change);
    }

    /// Returns the built-in providers, each installed as a migration requires.
    pub fn get_cluster_info(&self) -> ClusterInfo {
        let provider = |builtin: crate::api::CNIProvider| {
            let name = builtin.name_any();
            let mut provider = Provider {
                is_builtin: true,
                spec: builtin.spec,
                name,
                ..Provider::default()
            };
            let gate = |name: &str| Gate {
                namespace: "default".into(),
                name: name.into(),
                label: provider.label(),
            };
            provider.installed =
                daemon_set(&provider.name).map(|name| (gate(name), self.ungated != Some(&provider.name)));
            let cilium = json!({ "data": {
                "cluster-pool-ipv4-cidr": "10.20.0.0/16", "enable-host-legacy-routing": "true",
                "unmanaged-pod-watcher-interval": "0", "enable-policy": "never",
            } });
            let path = provider
                .spec
                .range
                .as_ref()
                .and_then(|range| range.object.clone());
            let calico = json!({ "spec": { "cidr": "10.10.0.0/16" } });
            provider
                .objects
                .extend(path.map(|path| (path, if provider.name == "cilium" { cilium } else { calico })));
            provider
        };
        ClusterInfo {
            providers: crate::install::builtin_providers()
                .unwrap()
                .into_iter()
                .map(provider)
                .collect(),
            ..ClusterInfo::default()
        }
    }

    pub fn count_serving(&self) -> usize {
        self.inventory
            .pods
            .iter()
            .filter(|pod| owner(pod) == "web" && is_condition_true(pod, "Ready") && !is_deleted(&***pod))
            .count()
    }

    fn terminate(&mut self, name: &str) {
        let now = self.now;
        self.edit_pod(name, |pod| pod.metadata.deletion_timestamp = Some(Time(now)));
    }

    /// Applies `action` as the executor and the API server would.
    pub fn apply_action(&mut self, action: Action) {
        match action {
            Action::ApplyNodeNetwork(mut node_network) => {
                *node_network.metadata.generation.get_or_insert(0) += 1;
                store_object(&mut self.inventory.networks, *node_network, &mut self.version);
            }
            Action::Cordon(mut node, desired) => {
                node.spec.get_or_insert_default().unschedulable = desired.then_some(true);
                node.annotations_mut().retain(|key, _| key != CORDONED);
                node.annotations_mut()
                    .extend(desired.then(|| (CORDONED.into(), "true".into())));
                store_object(&mut self.inventory.nodes, *node, &mut self.version);
            }
            Action::SetLabel { node, key, present } => self.edit_node(&node, |node| {
                node.labels_mut().remove(&key);
                node.labels_mut()
                    .extend(present.then(|| (key, GATE_ENABLED.into())));
            }),
            Action::RemoveNodeArtifacts(node, artifacts) => {
                store_object(
                    &mut self.inventory.nodes,
                    without_artifacts(&node, &artifacts),
                    &mut self.version,
                );
            }
            Action::GateDaemonSet(_) => self.version += u64::from(self.ungated.take().is_some()),
            Action::Evict(pod) => {
                assert!(!owner(&pod).is_empty(), "{} would be lost", pod.name_any());
                if !(self.has_budget
                    && owner(&pod) == "web"
                    && is_condition_true(&pod, "Ready")
                    && self.count_serving() < REPLICAS)
                {
                    self.terminate(&pod.name_any());
                }
            }
            Action::Rewire(pod, token) => self.edit_pod(&pod.name_any(), |pod| {
                drop(pod.annotations_mut().insert(REWIRE.into(), token))
            }),
            Action::CreateProbe(pod) => store_object(&mut self.inventory.pods, *pod, &mut self.version),
            Action::DeleteProbe(pod) => self.terminate(&pod.name_any()),
            Action::ApplyNodeMigration(node_migration) => {
                store_object(&mut self.node_migrations, *node_migration, &mut self.version)
            }
            Action::SetStatus(migration) => store_object(&mut self.migrations, *migration, &mut self.version),
            Action::SetFinalizer(migration, present) => {
                self.edit_migration(&migration.name_any(), |migration| {
                    migration.metadata.finalizers = present.then(|| vec![FINALIZER.into()]);
                })
            }
        }
    }

    pub fn run_agent(&mut self, node: &Node) {
        let Some(node_network) = self
            .inventory
            .networks
            .iter()
            .find(|node_network| node_network.name_any() == node.name_any())
        else {
            return;
        };
        let mut node_network = (**node_network).clone();
        let machine = self.machines.get_mut(&address(node).unwrap()).unwrap();
        let spec = &node_network.spec;
        let mut error = None;
        if let Some(active) = spec.active.as_ref() {
            machine.routes = spec
                .networks
                .iter()
                .map(|network_config| network_config.routes.len())
                .sum();
            for network_config in &spec.networks {
                if let Some((template, subnet)) = network_config
                    .network
                    .template
                    .as_ref()
                    .zip(network_config.subnet)
                {
                    let config = serde_json::from_str(&template.render(&subnet.to_string(), "/")).unwrap();
                    machine.files.insert(
                        network_config.network.name.clone(),
                        Config::summarize("provided", &config),
                    );
                }
            }
            spec.purge
                .iter()
                .for_each(|Network { name, .. }| drop(machine.files.remove(name)));
            match machine.files.get(active) {
                Some(config) if spec.is_pinned => {
                    machine.pin = Some(Config {
                        file: PINNED_CONFIG_FILE.into(),
                        ..config.clone()
                    })
                }
                None if spec.is_pinned => {
                    error = Some(format!("the node has no CNI configuration of {active}"))
                }
                _ => machine.pin = None,
            }
        }
        let report = NodeNetworkStatus {
            observed_generation: node_network.metadata.generation.unwrap(),
            seen_at: Some(Time(self.now)),
            error,
            configs: machine.configs(),
            plugins: ["bridge", "host-local", "portmap"].map(Into::into).into(),
            uplink: Some(Uplink {
                name: "eth0".into(),
                subnet: "192.0.2.0/24".parse().unwrap(),
                mtu: 1500,
            }),
            ..NodeNetworkStatus::default()
        };
        if node_network.status.replace(report.clone()) != Some(report) {
            store_object(&mut self.inventory.networks, node_network, &mut self.version);
        }
    }

    /// Simulates the DaemonSet controller for one node.
    pub fn run_daemon_sets(&mut self, node: &Node) {
        for network in ["calico", "cilium", "sidekick"] {
            let label = format!("cni.brood.dev/{network}");
            let name = daemon_set(network).unwrap_or(network);
            let is_ungated = network == "sidekick" || self.ungated == Some(network);
            let pod = self
                .inventory
                .pods
                .iter()
                .find(|pod| owner(pod) == name && node_of(pod) == node.name_any())
                .cloned();
            match (pod, is_ungated || node.labels().contains_key(&label)) {
                (Some(pod), false) if !is_deleted(&*pod) => self.terminate(&pod.name_any()),
                (None, true) => {
                    let selector = (!is_ungated).then(|| json!({ label: GATE_ENABLED }));
                    let spec = json!({ "nodeName": node.name_any(), "hostNetwork": network != "sidekick", "nodeSelector": selector });
                    self.add_owned(("DaemonSet", name), spec);
                }
                _ => {}
            }
        }
    }

    /// Simulates the ReplicaSet controller and a scheduler that selects `node`.
    pub fn run_replica_set(&mut self, node: &Node) {
        let replicas = self
            .inventory
            .pods
            .iter()
            .filter(|pod| owner(pod) == "web" && !is_deleted(&***pod));
        if replicas.count() < REPLICAS && !is_cordoned(node) && !runs_vms(node) {
            self.add_owned(("ReplicaSet", "web"), json!({ "nodeName": node.name_any() }));
        }
    }

    /// Advances `pod` by one lifecycle step.
    pub fn run_kubelet(&mut self, pod: &Pod) {
        let Some(node) = self
            .inventory
            .nodes
            .iter()
            .find(|node| node.name_any() == node_of(pod))
            .cloned()
        else {
            return;
        };
        let machine = self.machines.get_mut(&address(&node).unwrap()).unwrap();
        let active = machine.configs().first().map(|config| config.name.clone());
        let new_address = NETWORKS
            .iter()
            .find(|(name, _)| Some(*name) == active.as_deref())
            .map(|(_, byte)| format!("10.{byte}.{}.{}", self.version / 256 % 256, self.version % 256));
        let ready = json!({ "type": "Ready", "status": "True" });
        let response =
            brood_api::objects::find_condition(pod, REWIRED).and_then(|response| response.message.as_ref());
        let status = if runs_vms(&node) && !owner(pod).is_empty() && !is_deleted(pod)
            || is_terminated(pod) && !is_deleted(pod)
        {
            return;
        } else if is_deleted(pod) {
            self.version += 1;
            return self
                .inventory
                .pods
                .retain(|other| other.name_any() != pod.name_any());
        } else if pod.spec.as_ref().unwrap().host_network == Some(true) {
            let network = NETWORKS
                .iter()
                .find(|(name, _)| daemon_set(name) == Some(owner(pod)))
                .unwrap()
                .0;
            machine.files.insert(network.into(), daemon_config(network));
            json!({ "conditions": [ready] })
        } else if pod.status.is_none() || pod.annotations().get(REWIRE) != response {
            let rewired =
                json!({ "type": REWIRED, "status": "True", "message": pod.annotations().get(REWIRE) });
            let Some(address) = new_address else { return };
            json!({ "podIP": address, "conditions": [ready, rewired] })
        } else if pod.labels().get(PROBE_LABEL).is_some_and(|role| role == "probe") {
            let code = if network_of(pod) == self.failing_network {
                11
            } else {
                0
            };
            let node_network = json!({ "terminated": { "exitCode": code } });
            json!({ "phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [{ "state": node_network }] })
        } else {
            return;
        };
        let status = Some(from_json(status));
        if status != pod.status {
            self.edit_pod(&pod.name_any(), |pod| pod.status = status);
        }
    }
}
