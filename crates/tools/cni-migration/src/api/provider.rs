//! Defines the `brood.dev` CNIProvider CRD, which describes a pod network declaratively.

use std::net::Ipv4Addr;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cidr, Config};

/// The value of the node label that allows a provider's DaemonSet to run.
pub const GATE_ENABLED: &str = "enabled";

#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "brood.dev",
    version = "v1alpha1",
    kind = "CNIProvider",
    shortname = "cnip",
    derive = "PartialEq",
    doc = "A pod network that a CNIMigration can switch from or to.",
    validation = Rule::new("size(self.metadata.name) <= 63").message("the name is part of a label, so it is limited to 63 characters"),
    printcolumn(name = "Plugin", type_ = "string", json_path = ".spec.recognise.plugin"),
    printcolumn(name = "DaemonSet", type_ = "string", json_path = ".spec.daemonSet.name")
)]
#[x_kube(validation = Rule::new("!(has(self.daemonSet) && has(self.conflist))").message("give daemonSet or conflist, not both"))]
#[x_kube(validation = Rule::new("has(self.recognise) || has(self.conflist)").message("give recognise, or a conflist from which it is derived"))]
#[serde(rename_all = "camelCase")]
pub struct CNIProviderSpec {
    /// Identifies the network's CNI configurations. The default is the first plugin and the name of
    /// `conflist`.
    #[serde(rename = "recognise")]
    pub matcher: Option<ConfigMatcher>,
    /// The DaemonSet that runs the network and writes its CNI configuration on each node.
    pub daemon_set: Option<DaemonSet>,
    /// A CNI configuration that Brood writes on each node, together with routes to the other nodes.
    /// `${subnet}`, `${mtu}` and `${ipamDir}` are substituted.
    #[schemars(length(max = 16384))]
    pub conflist: Option<String>,
    /// The pod CIDRs, as IPv4 ranges separated by spaces or commas. With a conflist, the default is an unused
    /// range.
    pub range: Option<Setting>,
    /// Whether the network allocates each node's pod addresses from the Node's `podCIDR`.
    #[serde(default, rename = "usesNodePodCIDR")]
    pub uses_node_pod_cidr: bool,
    /// The prefix length of each node's `${subnet}`. The default is 24.
    #[schemars(range(min = 8, max = 29))]
    pub node_prefix_length: Option<u8>,
    /// The UDP port of the network's tunnel.
    pub tunnel_port: Option<Setting>,
    /// The encapsulation overhead of the tunnel, in bytes.
    #[serde(default)]
    pub tunnel_overhead: u16,
    /// The pod MTU, if it is fixed.
    pub mtu: Option<Setting>,
    /// The bridge to which pods are attached.
    pub bridge: Option<Setting>,
    #[serde(default)]
    pub enforces_network_policy: bool,
    /// The settings that the network requires in order to run alongside another network.
    #[serde(default)]
    pub requires: Vec<Requirement>,
    #[serde(rename = "leaves", default)]
    pub artifacts: Artifacts,
}

/// Selects the CNI configurations that belong to this network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMatcher {
    /// The `type` of the first plugin.
    pub plugin: String,
    /// The `name` of the configuration. By default any name matches.
    pub network: Option<String>,
}

impl ConfigMatcher {
    pub fn matches(&self, config: &Config) -> bool {
        config.plugins.first() == Some(&self.plugin)
            && self.network.as_ref().is_none_or(|name| *name == config.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSet {
    pub name: String,
    /// The DaemonSet's namespace. By default all namespaces are searched.
    pub namespace: Option<String>,
    /// The node label that the DaemonSet's nodeSelector requires to be `enabled`. The default is
    /// `cni.brood.dev/PROVIDER`.
    pub label: Option<String>,
}

/// A value that is either a literal or read from a cluster object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    /// The API path of an object. `${namespace}` expands to the DaemonSet's namespace.
    #[schemars(regex(pattern = r"^/apis?/[A-Za-z0-9${}./:-]+$"))]
    pub object: Option<String>,
    /// The path to the value within the object. The path can descend into embedded JSON strings.
    #[serde(default)]
    pub field: Vec<String>,
    /// The value that is used if the object does not provide one.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub setting: Setting,
    pub one_of: Vec<String>,
    /// The remediation message that is shown if the requirement is not met.
    pub fix: String,
    /// If true, the requirement does not apply when this network is the source.
    #[serde(default)]
    pub only_as_target: bool,
}

/// The artifacts that the network leaves on a node, in addition to those of every network: its configuration,
/// the bridge and leases that the configuration references, and the routes to pods on other nodes. In a name,
/// `*` is a wildcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Artifacts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub links: Vec<String>,
    /// Routing tables, which are removed with the policy rules that reference them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub route_tables: Vec<u32>,
    /// Chains in iptables and ip6tables, which are removed with the rules that jump to them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub iptables_chains: Vec<String>,
    /// The comments that identify the network's rules in other chains.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub iptables_comments: Vec<String>,
    /// The names of nftables tables in any address family.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub nft_tables: Vec<String>,
    /// Files and directory trees under /run, /var/lib, /etc/cni, /opt/cni or /sys/fs/bpf. Only the last path
    /// component can contain `*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(
        pattern = r"^/(run|var/lib|etc/cni|opt/cni|sys/fs/bpf)(/[\w-][\w.-]*)*/[\w-][\w.*-]*$"
    )))]
    pub files: Vec<String>,
    /// The reasons of the Node conditions that the network sets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub node_conditions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub node_annotations: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^[^*]{2}")))]
    pub node_taints: Vec<String>,
}

/// A provider with its settings resolved for this cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub name: String,
    #[serde(rename = "recognise")]
    pub matcher: ConfigMatcher,
    pub ranges: Vec<Cidr>,
    /// Whether Brood enables the network on each node, including nodes that join later.
    pub is_managed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Template>,
    #[serde(rename = "leaves", default)]
    pub artifacts: Artifacts,
}

/// A DaemonSet and the node label that allows it to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gate {
    pub namespace: String,
    pub name: String,
    pub label: String,
}

/// The configuration template of a network that Brood provides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub conflist: String,
    pub mtu: u32,
    pub node_prefix_length: u8,
}

impl Network {
    pub fn contains(&self, address: Ipv4Addr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Template {
    pub fn render(&self, subnet: &str, ipam_dir: &str) -> String {
        let quoted = serde_json::json!(ipam_dir).to_string();
        let text = self
            .conflist
            .replace("${subnet}", subnet)
            .replace("${mtu}", &self.mtu.to_string());
        text.trim_start_matches('\u{feff}')
            .replace("${ipamDir}", &quoted[1..quoted.len() - 1])
    }

    /// Renders `conflist` with sample values and summarizes the result.
    pub fn sample_config(conflist: &str) -> serde_json::Result<Config> {
        let template = Self {
            conflist: conflist.into(),
            mtu: 1500,
            node_prefix_length: 24,
        };
        Ok(Config::summarize(
            "",
            &serde_json::from_str(&template.render("192.0.2.0/24", "/"))?,
        ))
    }
}
