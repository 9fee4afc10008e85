//! Finds and removes the artifacts that a network left on this node.

use std::{
    net::Ipv4Addr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fs_err as fs;
use serde_json::Value;

use super::{
    Agent,
    files::{ConfigFile, list_directory},
    iptables,
    kernel::{get_str, list_nft_tables, parse_destination, query_ip, run_command},
};
use crate::{
    api::{Cidr, Network, NodeNetworkSpec, NodeNetworkStatus, PINNED_CONFIG_FILE},
    matches_any_glob, matches_glob,
};

/// The kernel's built-in routing tables: default, main and local.
const STANDARD_TABLES: std::ops::RangeInclusive<u32> = 253..=255;
/// Calico uses this device, which the kernel does not allow to be deleted.
const PERMANENT_TUNNEL: &str = "tunl0";
/// The protocol number of a static route.
const STATIC_PROTOCOL: &str = "4";

enum Artifact {
    /// The command that removes the artifact, and the command's input.
    Kernel(iptables::RestoreCommand),
    File(PathBuf),
}

impl Artifact {
    fn command<const N: usize>(args: [&str; N]) -> Self {
        Self::Kernel((args.map(str::to_owned).into(), String::new()))
    }

    fn describe(&self) -> String {
        match self {
            Self::Kernel((args, _)) => format!("the target of `{}`", args.join(" ")),
            Self::File(path) => path.display().to_string(),
        }
    }

    fn remove(&self) -> Result<()> {
        tracing::info!("removing {}", self.describe());
        match self {
            Self::Kernel((args, input)) => run_command(args, input).map(drop),
            Self::File(path) => Ok(fs::remove_file(path).or_else(|_| fs::remove_dir(path))?),
        }
    }
}

/// Removes the artifacts of `network`, and returns those that remain.
pub fn purge(agent: &Agent, network: &Network, spec: &NodeNetworkSpec) -> Result<Vec<String>> {
    let configs = agent.read_configs()?;
    let is_owned = |file: &&ConfigFile| {
        network.matcher.matches(&file.summary) && file.summary.file != PINNED_CONFIG_FILE
    };
    let (network_configs, others): (Vec<_>, Vec<_>) = configs.iter().partition(is_owned);
    let mut observed = NodeNetworkStatus::default();
    super::kernel::observe(spec.address, &mut observed)?;
    let mut protected = Vec::from_iter(others.iter().filter_map(|file| file.summary.bridge.clone()));
    protected.extend(observed.uplink.map(|uplink| uplink.name));
    let find = || {
        anyhow::Ok(
            [
                find_kernel_artifacts(network, &network_configs, &protected, &spec.peers)?,
                find_file_artifacts(agent, network, &network_configs)?,
            ]
            .into_iter()
            .flatten(),
        )
    };

    // Removing one artifact can remove another, such as a link's routes, so only the second scan determines
    // the result.
    let failures = Vec::from_iter(find()?.filter_map(|artifact| artifact.remove().err()));
    let remaining = Vec::from_iter(find()?.map(|artifact| artifact.describe()));
    match failures.into_iter().next() {
        // The configuration files are removed last, because they are needed to locate the other artifacts.
        _ if remaining.is_empty() => network_configs
            .iter()
            .try_for_each(|file| fs::remove_file(&file.path))?,
        Some(failure) => return Err(failure.context(format!("removing {}", network.name))),
        None => {}
    }
    Ok(remaining)
}

/// A range as wide as 10.0.0.0/8 can also contain the host's networks, so containment alone is not
/// sufficient. Routes on the network's own links are removed with those links.
fn is_pod_route(route: &Value, ranges: &[Cidr], peers: &[Ipv4Addr]) -> bool {
    let leads_to_node = get_str(route, "gateway")
        .parse()
        .is_ok_and(|gateway| peers.contains(&gateway));
    // Calico adds a blackhole route for each of its blocks. An administrator's route has no protocol or
    // `static`.
    let is_daemon_blackhole =
        !route["type"].is_null() && !["", STATIC_PROTOCOL].contains(&get_str(route, "protocol"));
    route["table"].is_null()
        && parse_destination(route).is_some_and(|to| to.is_within(ranges))
        && (leads_to_node || is_daemon_blackhole || get_str(route, "dev") == PERMANENT_TUNNEL)
}

fn find_kernel_artifacts(
    network: &Network,
    configs: &[&ConfigFile],
    protected: &[String],
    peers: &[Ipv4Addr],
) -> Result<Vec<Artifact>> {
    let artifacts = &network.artifacts;
    let mut found = Vec::new();
    let is_own_table = |table: &str| {
        table.parse().is_ok_and(|table| {
            table != 0 && !STANDARD_TABLES.contains(&table) && artifacts.route_tables.contains(&table)
        })
    };
    for family in ["-4", "-6"]
        .into_iter()
        .filter(|family| *family == "-4" || Path::new("/proc/net/if_inet6").exists())
    {
        for rule in query_ip(&format!("{family} rule show"))?
            .iter()
            .filter(|rule| is_own_table(get_str(rule, "table")))
        {
            let priority = rule["priority"].to_string();
            found.push(Artifact::command([
                "ip",
                family,
                "rule",
                "delete",
                "priority",
                &priority,
                "table",
                get_str(rule, "table"),
            ]));
        }
        for route in query_ip(&format!("{family} route show table all"))? {
            if is_own_table(get_str(&route, "table")) {
                found.push(Artifact::command([
                    "ip",
                    family,
                    "route",
                    "flush",
                    "table",
                    get_str(&route, "table"),
                ]));
            } else if is_pod_route(&route, &network.ranges, peers) {
                found.push(Artifact::command([
                    "ip",
                    "route",
                    "flush",
                    "exact",
                    get_str(&route, "dst"),
                ]));
            }
        }
    }
    for link in query_ip("address show")? {
        let name = get_str(&link, "ifname");
        let is_bridge = configs
            .iter()
            .any(|file| file.summary.bridge.as_deref() == Some(name));
        if protected.iter().any(|protected| protected == name) {
            continue;
        } else if is_bridge || matches_any_glob(&artifacts.links, name) {
            found.push(Artifact::command(["ip", "link", "delete", "dev", name]));
            continue;
        }
        for entry in link["addr_info"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|_| name == PERMANENT_TUNNEL)
        {
            if get_str(entry, "local")
                .parse()
                .is_ok_and(|address| network.contains(address))
            {
                let address = format!("{}/{}", get_str(entry, "local"), entry["prefixlen"]);
                found.push(Artifact::command([
                    "ip", "address", "delete", &address, "dev", name,
                ]));
            }
        }
    }
    for (family, name) in list_nft_tables()?
        .iter()
        .filter(|(_, name)| matches_any_glob(&artifacts.nft_tables, name))
    {
        found.push(Artifact::command(["nft", "delete", "table", family, name]));
    }
    let names = Vec::from_iter(configs.iter().map(|file| file.summary.name.as_str()));
    for program in iptables::IPV4.into_iter().chain(iptables::IPV6) {
        found.extend(
            iptables::build_restore_command(program, |saved| {
                iptables::build_removal_script(saved, artifacts, &names)
            })?
            .map(Artifact::Kernel),
        );
    }
    Ok(found)
}

fn find_file_artifacts(agent: &Agent, network: &Network, configs: &[&ConfigFile]) -> Result<Vec<Artifact>> {
    let mut found = Vec::new();
    let named = network
        .artifacts
        .files
        .iter()
        .map(|pattern| agent.host_path(pattern.as_ref()));
    for pattern in named.chain(configs.iter().filter_map(|file| agent.lease_directory(file))) {
        let (directory, name) = pattern
            .parent()
            .zip(pattern.file_name())
            .context("an artifact path has no file name")?;
        for (_, path) in list_directory(directory)?
            .iter()
            .filter(|(candidate, _)| matches_glob(&name.to_string_lossy(), candidate))
        {
            collect_tree(path, fs::metadata(directory)?.dev(), &mut found)?;
        }
    }
    Ok(found)
}

/// Appends `path` and its descendants to `found`, children first, and returns whether all were appended.
/// Mount points and their ancestors are skipped, because Cilium mounts the host's cgroups in its directory.
fn collect_tree(path: &Path, device: u64, found: &mut Vec<Artifact>) -> Result<bool> {
    let metadata = fs::symlink_metadata(path)?;
    let mut is_complete = !metadata.is_dir() || metadata.dev() == device;
    if is_complete && metadata.is_dir() {
        for (_, child) in list_directory(path)? {
            is_complete &= collect_tree(&child, device, found)?;
        }
    }
    found.extend(is_complete.then(|| Artifact::File(path.into())));
    Ok(is_complete)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keeps_host_routes_inside_the_pod_range() {
        let is_removed = |route: Value| {
            is_pod_route(
                &route,
                &["10.0.0.0/8".parse().unwrap()],
                &[Ipv4Addr::new(10, 0, 0, 12)],
            )
        };
        assert!(is_removed(
            json!({ "dst": "10.9.1.0/24", "gateway": "10.0.0.12", "dev": "eth0" })
        ));
        assert!(is_removed(
            json!({ "dst": "10.9.2.0/26", "gateway": "10.0.0.13", "dev": "tunl0" })
        ));
        assert!(is_removed(
            json!({ "type": "6", "dst": "10.9.3.0/26", "protocol": "12" })
        ));
        assert!(!is_removed(
            json!({ "dst": "10.0.0.0/24", "dev": "eth0", "protocol": "2" })
        ));
        assert!(!is_removed(
            json!({ "dst": "10.50.0.0/16", "gateway": "10.0.0.1", "dev": "eth0" })
        ));
        assert!(!is_removed(json!({ "dst": "10.8.0.1", "dev": "tun0" })));
        assert!(!is_removed(json!({ "type": "6", "dst": "10.55.0.0/24" })));
        assert!(!is_removed(
            json!({ "dst": "172.16.0.0/24", "gateway": "10.0.0.12", "dev": "eth0" })
        ));
    }
}
