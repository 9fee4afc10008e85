//! The cluster's network: a bridge in the hub, and a namespace on it for each node.
//!
//! ```text
//! host ◄─ slirp4netns ─ tap0 [hub] hub0 ─┬─ eth0 [node-1] cni0 ─ pods
//!         (with egress)                  └─ eth0 [node-2] cni0 ─ pods
//! ```

use std::{net::Ipv4Addr, path::Path, pin::pin, process::Command};

use anyhow::Result;
use fs_err as fs;
use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use super::namespaces::{self, Namespace};
use crate::{
    dir::{self, ClusterDir, Settings},
    host,
    plan::{API_SERVER, DNS_ADDRESS, HUB_ADDRESS, INFRASTRUCTURE_CIDR, Node, generated_path},
};

pub const EGRESS_DEVICE: &str = "tap0";
const POD_BRIDGE: &str = "cni0";
const CNI_CONFIG: &str = "10-brood.conflist";

pub fn resolv_conf_path() -> String {
    generated_path("resolv.conf")
}

pub struct Network {
    pub nodes: Vec<(Node, Namespace)>,
}

impl Network {
    /// Creates the bridge and the node namespaces. The calling thread must be in the hub namespace.
    pub fn create(settings: &Settings, dir: &ClusterDir) -> Result<Self> {
        let nodes = Node::all(settings.nodes).map(|node| Ok((node, Namespace::new_network()?)));
        let network = Self {
            nodes: nodes.collect::<Result<_>>()?,
        };

        let mut ip_commands =
            format!("link add hub0 up type bridge\naddress add {HUB_ADDRESS}/24 dev hub0\n");
        for (node, namespace) in &network.nodes {
            let name = node.name();
            let peer = namespace.path();
            ip_commands += &format!("link add {name} up master hub0 type veth peer name eth0 netns {peer}\n");
        }
        // The CNI configuration is persistent, because a migration may have replaced the initial pod network.
        let cni_dir = |node: Node| {
            dir.path()
                .join(dir::NODES_DIR)
                .join(format!("{}-cni", node.name()))
        };
        let is_empty =
            |cni_dir: &Path| fs::read_dir(cni_dir).map_or(true, |mut entries| entries.next().is_none());
        let is_original = Node::all(settings.nodes)
            .map(cni_dir)
            .all(|cni_dir| is_empty(&cni_dir) || cni_dir.join(CNI_CONFIG).exists());
        let routed_nodes = || Node::all(settings.nodes).filter(|_| is_original);
        configure_router(
            &(ip_commands + &render_pod_routes(routed_nodes())),
            &render_masquerade_rules(),
        )?;

        for (node, namespace) in &network.nodes {
            // The default route is needed even without egress, because DNAT applies only to a Service address
            // that is routable.
            let ip_commands = format!(
                "link set eth0 up\naddress add {}/24 dev eth0\nroute add default via {HUB_ADDRESS}\n{}",
                node.address(),
                render_pod_routes(routed_nodes().filter(|other| other != node))
            );
            namespace.run_inside(|| configure_router(&ip_commands, &render_guest_firewall()))?;
            fs::create_dir_all(cni_dir(*node))?;
            fs::os::unix::fs::symlink(cni_dir(*node), node.cni_conf_dir())?;
            if is_original {
                write_cni_config(*node)?;
            }
        }

        if settings.egress {
            fs::write(resolv_conf_path(), format!("nameserver {DNS_ADDRESS}\n"))?;
            namespaces::bind_mount(&resolv_conf_path(), "/etc/resolv.conf")?;
        } else {
            fs::write(resolv_conf_path(), "")?;
        }
        Ok(network)
    }
}

/// Applies a batch of `ip` commands and an nftables ruleset to the current namespace.
fn configure_router(ip_commands: &str, rules: &str) -> Result<()> {
    let script = generated_path("network-script");
    for (program, flag, text) in [
        ("ip", "-batch", &*format!("link set lo up\n{ip_commands}")),
        ("nft", "-f", rules),
    ] {
        fs::write(&script, text)?;
        host::run_command(Command::new(program).args([flag, &script]))?;
    }
    Ok(fs::write("/proc/sys/net/ipv4/ip_forward", "1")?)
}

fn render_pod_routes(nodes: impl Iterator<Item = Node>) -> String {
    nodes
        .map(|node| format!("route add {} via {}\n", node.pod_cidr(), node.address()))
        .collect()
}

fn render_masquerade_rules() -> String {
    format!(
        "table ip brood-cluster {{
            chain egress {{
                type nat hook postrouting priority srcnat
                oifname {EGRESS_DEVICE} masquerade
            }}
        }}\n"
    )
}

/// Renders the firewall of a node. Filtering happens on the guest's own node, after Service DNAT and before
/// kube-proxy's SNAT, so the source address is still the guest's. The rules do not depend on the pod CIDR, so
/// they still apply after a CNI migration.
fn render_guest_firewall() -> String {
    let api_port = API_SERVER.port();
    format!(
        "table inet brood-cluster {{
            chain guest-to-node {{
                type filter hook input priority filter
                ct state established,related accept
                iifname != {{ lo, eth0 }} reject
                iifname eth0 ip saddr != {INFRASTRUCTURE_CIDR} reject
            }}
            chain guest-to-elsewhere {{
                type filter hook forward priority filter
                iifname eth0 accept
                iifname {{ {POD_BRIDGE}, brood0 }} fib saddr . iif oif missing drop
                meta iifkind veth fib saddr . iif oif missing drop
                ct state established,related accept
                ip daddr {HUB_ADDRESS} tcp dport {api_port} accept
                ip daddr {DNS_ADDRESS} udp dport 53 accept
                ip daddr {DNS_ADDRESS} tcp dport 53 accept
                ip daddr {{ {INFRASTRUCTURE_CIDR}, 169.254.0.0/16 }} reject
            }}
        }}\n"
    )
}

fn write_cni_config(node: Node) -> Result<()> {
    let config = json!({
        "cniVersion": "0.4.0",
        "name": "brood",
        "plugins": [{
            "type": "bridge",
            "bridge": POD_BRIDGE,
            "isGateway": true,
            "hairpinMode": true,
            "ipam": {
                "type": "host-local",
                "ranges": [[{ "subnet": node.pod_cidr() }]],
                "routes": [{ "dst": "0.0.0.0/0" }],
                "dataDir": node.ipam_dir(),
            },
        }],
    });
    dir::write_file_atomically(
        &Path::new(&node.cni_conf_dir()).join(CNI_CONFIG),
        format!("{config:#}\n"),
        0o644,
    )
}

/// Maintains the hub's routes to pod subnets, so that the API server can reach pods after a CNI migration.
/// The hub is not a Node, so no CNI agent does this.
pub async fn sync_pod_routes(client: Client) {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("brood.dev", "v1alpha1", "NodeNetwork"));
    let api = Api::<DynamicObject>::all_with(client, &kind);
    let mut updates = pin!(
        watcher(api, Default::default())
            .default_backoff()
            .applied_objects()
    );
    let mut routes = std::collections::HashMap::new();
    while let Some(update) = updates.next().await {
        let Ok(DynamicObject { data, .. }) = update else {
            continue;
        };
        let Ok(node) = serde_json::from_value::<Ipv4Addr>(data["spec"]["address"].clone()) else {
            continue;
        };
        let networks = data["spec"]["networks"].as_array().into_iter().flatten();
        for subnet in networks.filter_map(|network| network["subnet"].as_str()) {
            if routes.insert(subnet.to_owned(), node) != Some(node)
                && let Err(error) = host::run_command(Command::new("ip").args([
                    "route",
                    "replace",
                    "to",
                    subnet,
                    "via",
                    &node.to_string(),
                ]))
            {
                eprintln!("{error:#}");
            }
        }
    }
}
