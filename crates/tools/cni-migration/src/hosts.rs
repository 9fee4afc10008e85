//! Groups Nodes into hosts. A VM node and a kubelet on the same host share one CNI, so they are migrated
//! together.

use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    sync::Arc,
};

use brood_api::{
    names,
    objects::{is_deleted, is_terminated},
    vm::{Annotation, MachineConfig},
};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::api::{
    Config, Gate, HEARTBEAT_INTERVAL, Network, NodeNetwork, NodeNetworkSpec, NodeNetworkStatus,
    PINNED_CONFIG_FILE,
};

/// Labels each connectivity probe pod with its role.
pub const PROBE_LABEL: &str = "brood.dev/cni-probe";

#[derive(Clone, Default)]
pub struct Inventory {
    pub nodes: Vec<Arc<Node>>,
    pub networks: Vec<Arc<NodeNetwork>>,
    pub pods: Vec<Arc<Pod>>,
}

pub struct Host<'a> {
    /// The first node is the one for which the host's agent reports.
    pub nodes: Vec<&'a Node>,
    pub node_network: Option<&'a NodeNetwork>,
    pub pods: Vec<HostPod<'a>>,
}

#[derive(Clone, Copy)]
pub struct HostPod<'a> {
    pub pod: &'a Pod,
    pub kind: PodKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodKind {
    /// The pod has terminated, or does not use the node's pod network.
    Unaffected,
    Probe,
    Vm,
    Daemon,
    Static,
    /// A controller recreates the pod after an eviction.
    Replaceable,
    Bare,
}

impl Inventory {
    /// Returns the hosts in migration order: workers first, then the control plane, and VM-only hosts last.
    pub fn hosts(&self) -> Vec<Host<'_>> {
        let states: HashMap<_, _> = self
            .networks
            .iter()
            .map(|node_network| (node_network.name_any(), &**node_network))
            .collect();
        let mut pods = HashMap::<&str, Vec<&Pod>>::new();
        for pod in &self.pods {
            if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) {
                pods.entry(node).or_default().push(pod);
            }
        }
        let mut groups = BTreeMap::<_, Vec<&Node>>::new();
        for node in &self.nodes {
            groups
                .entry(address(node).ok_or_else(|| node.name_any()))
                .or_default()
                .push(node);
        }
        let mut hosts = Vec::from_iter(groups.into_values().map(|mut nodes| {
            nodes.sort_by_cached_key(|node| {
                let has_agent = states
                    .get(&node.name_any())
                    .is_some_and(|node_network| node_network.status.is_some());
                (!has_agent, runs_vms(node), node.name_any())
            });
            let host_pods = nodes.iter().flat_map(|node| {
                let pods = pods.get(&*node.name_any()).into_iter().flatten();
                pods.filter_map(|pod| {
                    Some(HostPod {
                        pod,
                        kind: classify_pod(pod, node)?,
                    })
                })
            });
            Host {
                node_network: states.get(&nodes[0].name_any()).copied(),
                pods: host_pods.collect(),
                nodes,
            }
        }));
        hosts.sort_by_cached_key(|host| {
            let is_control_plane = host.nodes[0]
                .labels()
                .contains_key("node-role.kubernetes.io/control-plane");
            (host.kubelet().is_none(), is_control_plane, host.name())
        });
        hosts
    }
}

fn classify_pod(pod: &Pod, node: &Node) -> Option<PodKind> {
    let controller = pod
        .owner_references()
        .iter()
        .find(|owner| owner.controller == Some(true));
    Some(match controller.map(|owner| owner.kind.as_str()) {
        // A VM node never starts DaemonSet pods.
        Some("DaemonSet") if runs_vms(node) => return None,
        _ if pod.labels().contains_key(PROBE_LABEL)
            && pod.namespace().as_deref() == Some(names::SYSTEM_NAMESPACE) =>
        {
            PodKind::Probe
        }
        _ if is_terminated(pod) || pod.spec.as_ref()?.host_network == Some(true) => PodKind::Unaffected,
        _ if runs_vms(node) && named_network(pod).is_some() => PodKind::Unaffected,
        _ if runs_vms(node) => PodKind::Vm,
        Some("DaemonSet") => PodKind::Daemon,
        Some("Node") => PodKind::Static,
        Some(_) => PodKind::Replaceable,
        None => PodKind::Bare,
    })
}

pub fn named_network(pod: &Pod) -> Option<String> {
    MachineConfig::from_pod(pod).ok()?.network
}

pub fn runs_vms(node: &Node) -> bool {
    node.labels().contains_key(names::ACCELERATOR_LABEL)
}

pub fn address(node: &Node) -> Option<Ipv4Addr> {
    let addresses = node.status.as_ref()?.addresses.iter().flatten();
    addresses
        .filter(|entry| entry.type_ == "InternalIP")
        .find_map(|entry| entry.address.parse().ok())
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec
        .as_ref()
        .is_some_and(|spec| spec.unschedulable == Some(true))
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl<'a> Host<'a> {
    pub fn name(&self) -> String {
        self.nodes[0].name_any()
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        address(self.nodes[0])
    }

    pub fn kubelet(&self) -> Option<&'a Node> {
        self.nodes.iter().copied().find(|node| !runs_vms(node))
    }

    pub fn pod_cidr(&self) -> Option<crate::api::Cidr> {
        self.kubelet()
            .unwrap_or(self.nodes[0])
            .spec
            .as_ref()?
            .pod_cidr
            .as_ref()?
            .parse()
            .ok()
    }

    pub fn spec(&self) -> Option<&'a NodeNetworkSpec> {
        Some(&self.node_network?.spec)
    }

    pub fn status(&self) -> Option<&'a NodeNetworkStatus> {
        self.node_network?.status.as_ref()
    }

    pub fn has_live_agent(&self, now: Timestamp) -> bool {
        self.node_network
            .is_some_and(|node_network| is_live(node_network, now))
    }

    /// Returns the configuration that new pods use.
    pub fn active_config(&self) -> Option<&'a Config> {
        self.status()?.configs.first()
    }

    pub fn pinned_config(&self) -> Option<&'a Config> {
        self.active_config()
            .filter(|config| config.file == PINNED_CONFIG_FILE)
    }

    pub fn pods_of_kind(&self, kinds: &[PodKind]) -> impl Iterator<Item = HostPod<'a>> {
        self.pods
            .iter()
            .copied()
            .filter(|host_pod| kinds.contains(&host_pod.kind))
    }

    pub fn daemon_pod(&self, gate: &Gate) -> Option<&'a Pod> {
        self.pods.iter().map(|host_pod| host_pod.pod).find(|pod| {
            pod.namespace().as_ref() == Some(&gate.namespace)
                && pod
                    .owner_references()
                    .iter()
                    .any(|owner| owner.kind == "DaemonSet" && owner.name == gate.name)
        })
    }
}

pub fn is_live(node_network: &NodeNetwork, now: Timestamp) -> bool {
    let observed = node_network
        .status
        .as_ref()
        .and_then(|report| report.seen_at.as_ref());
    observed.is_some_and(|observed| now.duration_since(observed.0) < HEARTBEAT_INTERVAL * 3)
}

/// Returns the network that Brood manages as the result of an earlier migration.
pub fn managed_network<'a>(hosts: &[Host<'a>]) -> Option<&'a Network> {
    hosts.iter().find_map(|host| match &host.spec()?.networks[..] {
        [only] if only.network.is_managed => Some(&only.network),
        _ => None,
    })
}

impl HostPod<'_> {
    pub fn address(&self) -> Option<Ipv4Addr> {
        let status = self.pod.status.as_ref()?;
        let all = status
            .pod_ip
            .iter()
            .chain(status.pod_ips.iter().flatten().map(|entry| &entry.ip));
        all.filter(|_| !is_terminated(self.pod))
            .find_map(|address| address.parse().ok())
    }

    pub fn is_serving(&self) -> bool {
        brood_api::objects::is_condition_true(self.pod, "Ready") && !is_deleted(self.pod)
    }

    pub fn name(&self) -> String {
        format!(
            "{}/{}",
            self.pod.namespace().unwrap_or_default(),
            self.pod.name_any()
        )
    }
}
