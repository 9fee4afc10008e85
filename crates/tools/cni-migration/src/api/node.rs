//! Defines the `brood.dev` NodeNetwork CRD, which holds the desired and the observed network state of one
//! node.

use std::{collections::BTreeMap, net::Ipv4Addr};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::SignedDuration,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cidr, Network};

/// A copy of the active CNI configuration. Runtimes use the first file, and this name sorts before all
/// others.
pub const PINNED_CONFIG_FILE: &str = "00-00-brood.conflist";
/// The maximum interval between an agent's status reports.
pub const HEARTBEAT_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "brood.dev",
    version = "v1alpha1",
    kind = "NodeNetwork",
    root = "NodeNetwork",
    status = "NodeNetworkStatus",
    derive = "PartialEq",
    doc = "The pod networks of one node. The operator writes the spec, and the node's agent writes the status.",
    printcolumn(name = "Network", type_ = "string", json_path = ".status.configs[0].name"),
    printcolumn(
        name = "Plugin",
        type_ = "string",
        json_path = ".status.configs[0].plugins[0]"
    ),
    printcolumn(name = "Problem", type_ = "string", json_path = ".status.problem"),
    printcolumn(name = "Seen", type_ = "date", json_path = ".status.seenAt")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeNetworkSpec {
    /// The node's IP address.
    pub address: Option<Ipv4Addr>,
    /// The networks to configure. If the list is empty, the agent changes nothing.
    #[serde(default)]
    pub networks: Vec<NodeNetworkConfig>,
    /// The name of the network that new pods use.
    pub active: Option<String>,
    /// Whether the active network is enforced regardless of other configuration files.
    #[serde(default)]
    pub is_pinned: bool,
    /// The addresses in use. All other leases of a network are freed before it becomes active.
    pub in_use: Option<Vec<Ipv4Addr>>,
    /// The addresses of the node's pods that are not on the active network. Host ports that forward to any
    /// other address of an inactive network are removed.
    #[serde(rename = "stragglers", default)]
    pub unmigrated_addresses: Vec<Ipv4Addr>,
    /// The network whose artifacts are removed from the node.
    pub purge: Option<Network>,
    /// The IP addresses of all nodes, set during a purge. A route through any other gateway does not belong
    /// to the network.
    #[serde(default)]
    pub peers: Vec<Ipv4Addr>,
    /// The migration progress, which is stored here so that a step and its desired state are written
    /// atomically.
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeNetworkConfig {
    pub network: Network,
    /// This node's subnet, if Brood provides the network.
    pub subnet: Option<Cidr>,
    /// Maps the subnet of each other node to that node's IP address.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub routes: BTreeMap<Cidr, Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The UID of the CNIMigration.
    pub migration: String,
    #[serde(rename = "isBackward")]
    pub is_rollback: bool,
    /// The step that is in progress.
    pub step: Step,
    pub since: MicroTime,
    pub attempt: String,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    Prepare,
    Queue,
    Cordon,
    Drain,
    Switch,
    Recreate,
    Probe,
    Rewire,
    Uncordon,
    Moved,
    Stop,
    Purge,
    Done,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = brood_api::objects::remove_defaults)]
pub struct NodeNetworkStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_at: Option<Time>,
    /// The reason why the spec could not be applied.
    #[serde(rename = "problem", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The CNI configurations, sorted by file name. Pods use the first.
    pub configs: Vec<Config>,
    /// The installed CNI plugins.
    pub plugins: Vec<String>,
    /// The link that has the node's IP address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uplink: Option<Uplink>,
    /// The subnets of the node's other links.
    pub subnets: Vec<Cidr>,
    /// The UDP port of each tunnel device.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tunnels: BTreeMap<String, u16>,
    pub has_strict_rp_filter: bool,
    /// The artifacts of the purged network that still exist.
    #[serde(rename = "leftovers")]
    pub remaining_artifacts: Vec<String>,
    /// The image for probe pods on this node.
    pub probe_image: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Uplink {
    pub name: String,
    pub subnet: Cidr,
    pub mtu: u32,
}

/// A summary of a CNI configuration. The other fields are omitted because they can contain credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Config {
    pub file: String,
    pub name: String,
    /// The plugin chain, followed by the IPAM plugin.
    pub plugins: Vec<String>,
    pub bridge: Option<String>,
    pub subnets: Vec<Cidr>,
}

impl Config {
    pub fn summarize(file: &str, config: &Value) -> Self {
        let chain = Self::plugin_chain(config);
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let first = chain.first().unwrap_or(&Value::Null);
        let sets = first["ipam"]["ranges"].as_array().into_iter().flatten();
        let ranges = sets.filter_map(Value::as_array).flatten().chain([&first["ipam"]]);
        let bridge = match first["type"].as_str() {
            Some("bridge") => Some(&first["bridge"]),
            Some("flannel") => Some(&first["delegate"]["bridge"]),
            _ => None,
        };
        Self {
            file: file.into(),
            name: text(&config["name"]).unwrap_or_default(),
            plugins: chain
                .iter()
                .chain([&first["ipam"]])
                .filter_map(|plugin| text(&plugin["type"]))
                .collect(),
            bridge: bridge.map(|name| text(name).unwrap_or("cni0".into())),
            subnets: ranges
                .filter_map(|range| range["subnet"].as_str()?.parse().ok())
                .collect(),
        }
    }

    /// Returns the plugin chain. A `.conf` file contains a single plugin.
    pub fn plugin_chain(config: &Value) -> &[Value] {
        config["plugins"]
            .as_array()
            .map_or(std::slice::from_ref(config), Vec::as_slice)
    }
}
