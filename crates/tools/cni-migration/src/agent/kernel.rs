//! Manages the node's links, routes and masquerading rules with `ip` and `nft`.

use std::{
    collections::BTreeMap,
    io::Write,
    net::Ipv4Addr,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    api::{Cidr, NodeNetworkConfig, NodeNetworkStatus, Uplink},
    format_list,
};

/// The routing protocol number that marks Brood's routes. No routing daemon has registered it.
const ROUTE_PROTOCOL: &str = "98";
const NFT_TABLE: &str = "brood-cni";

pub fn run_command(args: &[impl AsRef<str>], input: &str) -> Result<String> {
    let args = Vec::from_iter(args.iter().map(AsRef::as_ref));
    let mut command = Command::new(args[0]);
    command
        .args(&args[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("running {}", args[0]))?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    })?;
    ensure!(
        output.status.success(),
        "`{}` failed: {}",
        args.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs `ip -json` with the space-separated arguments in `line`, and parses the output.
pub fn query_ip(line: &str) -> Result<Vec<Value>> {
    let args = Vec::from_iter(["ip", "-json", "-Numeric"].into_iter().chain(line.split(' ')));
    serde_json::from_str(&run_command(&args, "")?).with_context(|| format!("reading `ip {line}`"))
}

pub fn get_str<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

/// Parses the route's destination. `ip` omits the `/32` suffix of a host route.
pub fn parse_destination(route: &Value) -> Option<Cidr> {
    let text = get_str(route, "dst");
    text.parse()
        .ok()
        .or(text.parse::<Ipv4Addr>().ok().map(|address| Cidr(address.into())))
}

/// Returns the family and the name of each nftables table.
pub fn list_nft_tables() -> Result<Vec<(String, String)>> {
    let listing = run_command(&["nft", "list", "tables"], "")?;
    let tables = listing
        .lines()
        .filter_map(|line| line.strip_prefix("table ")?.split_once(' '));
    Ok(tables
        .map(|(family, name)| (family.into(), name.into()))
        .collect())
}

pub fn observe(node_address: Option<Ipv4Addr>, report: &mut NodeNetworkStatus) -> Result<()> {
    for link in query_ip("-details address show")? {
        let name = get_str(&link, "ifname");
        if matches!(get_str(&link["linkinfo"], "info_kind"), "vxlan" | "geneve") {
            let port = link["linkinfo"]["info_data"]["port"]
                .as_u64()
                .and_then(|port| port.try_into().ok());
            report.tunnels.extend(port.map(|port| (name.to_owned(), port)));
        }
        for entry in link["addr_info"].as_array().into_iter().flatten() {
            let Ok(subnet) = format!("{}/{}", get_str(entry, "local"), entry["prefixlen"]).parse::<Cidr>()
            else {
                continue;
            };
            if node_address.is_some_and(|node_address| node_address.to_string() == get_str(entry, "local")) {
                let mtu = link["mtu"]
                    .as_u64()
                    .and_then(|mtu| mtu.try_into().ok())
                    .unwrap_or_default();
                report.uplink = Some(Uplink {
                    name: name.into(),
                    subnet,
                    mtu,
                });
            } else if subnet.prefix_len() < 32 && !subnet.addr().is_loopback() {
                report.subnets.push(subnet);
            }
        }
    }
    // The effective value for a link is the maximum of its own setting and that of `all`.
    let filter = |link: &str| fs_err::read_to_string(format!("/proc/sys/net/ipv4/conf/{link}/rp_filter"));
    let all = filter("all")?;
    let uplink = filter(report.uplink.as_ref().map_or("default", |uplink| &uplink.name))?;
    report.has_strict_rp_filter = all.max(uplink).trim() == "1";
    Ok(())
}

/// Replaces Brood's routes and NAT rules with those that `networks` require.
pub fn sync_routes(networks: &[NodeNetworkConfig]) -> Result<()> {
    let mut missing: BTreeMap<_, _> = networks
        .iter()
        .flat_map(|network_config| &network_config.routes)
        .collect();
    let mut batch = String::new();
    for route in query_ip(&format!("-4 route show protocol {ROUTE_PROTOCOL}"))? {
        let Some(subnet) = parse_destination(&route) else {
            continue;
        };
        match missing.get(&subnet) {
            Some(node) if node.to_string() == get_str(&route, "gateway") => drop(missing.remove(&subnet)),
            Some(_) => {}
            None => batch += &format!("route delete {subnet} protocol {ROUTE_PROTOCOL}\n"),
        }
    }
    batch.extend(
        missing
            .iter()
            .map(|(subnet, node)| format!("route replace {subnet} via {node} protocol {ROUTE_PROTOCOL}\n")),
    );
    let route_result = if batch.is_empty() {
        Ok(())
    } else {
        run_command(&["ip", "-force", "-batch", "-"], &batch).map(drop)
    };
    let route_result = route_result.with_context(|| {
        format!(
            "routing to the nodes {}, which must be on this node's subnet",
            format_list(missing.values())
        )
    });

    let pods = networks
        .iter()
        .flat_map(|network_config| &network_config.network.ranges);
    let exempt = String::from_iter(pods.map(|range| format!("ip daddr {range} return\n")));
    let masquerade_rules = String::from_iter(
        networks
            .iter()
            .filter_map(|network_config| network_config.subnet)
            .map(|subnet| format!("ip saddr {subnet} masquerade\n")),
    );
    // The table is replaced in one transaction, so no packet is processed without it.
    let mut rules = format!("add table ip {NFT_TABLE}\ndelete table ip {NFT_TABLE}\n");
    if !masquerade_rules.is_empty() {
        let hook = "type nat hook postrouting priority srcnat + 1\nip daddr 224.0.0.0/4 return";
        rules +=
            &format!("table ip {NFT_TABLE} {{\nchain leaving {{\n{hook}\n{exempt}{masquerade_rules}}}\n}}\n");
    }
    run_command(&["nft", "-f", "-"], &rules).and(route_result)
}
