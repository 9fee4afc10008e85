//! One-to-one NAT between the guest and pod addresses, and the guest firewall. Both are stateless, so a
//! restore needs no conntrack table.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use brood_hardware::Port;
use brood_protocol::GUEST_ADDRESS;

use crate::TAP;

/// The start of the Linux ephemeral port range. A datagram to such a port is treated as a reply.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

pub struct NatRules {
    pub pod: Ipv4Addr,
    /// The address that the guest is configured with, if it is not the fixed address.
    pub bridge_address: Option<Ipv4Addr>,
    /// If this is not empty, only these ports accept inbound connections.
    pub ports: Vec<Port>,
    /// A port on the pod address that the VMM serves, instead of the guest.
    pub display_port: Option<u16>,
    /// The addresses of the snapshot registry, which the guest must not reach.
    pub registry: Vec<SocketAddrV4>,
}

impl NatRules {
    /// Installs the rules in the calling thread's namespace. `node` lists all addresses of the node.
    pub(crate) fn install(&self, node: &[Ipv4Addr]) -> Result<()> {
        run_nft(&self.render(node))
    }

    /// Without connection tracking, any non-SYN segment or datagram to an ephemeral port must count as a
    /// reply.
    fn render_port_rules(&self) -> String {
        let open = self.ports.iter().map(|port| match port {
            Port::Tcp(number) => format!("tcp dport {number} accept\n"),
            Port::Udp(number) => format!("udp dport {number} accept\n"),
        });
        let default_rule = (!self.ports.is_empty()).then(|| format!("iifname != {TAP} goto answers_only"));
        open.chain(default_rule).collect()
    }

    /// Renders the nftables ruleset. Probes and downloads from the namespace get the same restrictions as the
    /// guest.
    fn render(&self, node: &[Ipv4Addr]) -> String {
        let pod = self.pod;
        let node = String::from_iter(
            node.iter()
                .map(|address| format!("ip daddr {address} goto answers_only\n")),
        );
        let reject_rule = |address: &SocketAddrV4| {
            format!(
                "ip daddr {} tcp dport {} goto refused\n",
                address.ip(),
                address.port()
            )
        };
        let registry = String::from_iter(self.registry.iter().map(reject_rule));
        let display_rule = self
            .display_port
            .map(|port| format!("ip daddr {pod} tcp dport {port} accept"))
            .unwrap_or_default();
        let (from_guest, to_guest) = self
            .bridge_address
            .map_or_else(Default::default, |bridge_address| {
                (
                    format!("iifname {TAP} ip saddr {bridge_address} ip saddr set {GUEST_ADDRESS}"),
                    format!("oifname {TAP} ip daddr set {bridge_address}"),
                )
            });
        let closed = self.render_port_rules();
        format!(
            r#"add table ip brood
            delete table ip brood
            table ip brood {{
            chain inbound {{
                type filter hook prerouting priority raw;
                iifname "{TAP}" ip daddr 255.255.255.255 udp dport 67 accept
                {from_guest}
                iifname "{TAP}" ip saddr != {GUEST_ADDRESS} drop
                iifname != "{TAP}" ip daddr {GUEST_ADDRESS} drop
                {display_rule}
                ip daddr {pod} ip daddr set {GUEST_ADDRESS}
            }}
            chain refused {{
                meta l4proto tcp reject with tcp reset
                reject with icmp type admin-prohibited
            }}
            chain answers_only {{
                tcp flags & (syn | ack) != syn accept
                udp dport >= {FIRST_EPHEMERAL_PORT} accept
                meta l4proto icmp accept
                goto refused
            }}
            chain leaving {{
                meta l4proto {{ tcp, udp }} th dport 53 accept
                ip daddr 169.254.0.0/16 goto refused
                {registry}
                {node}
            }}
            chain passing {{
                type filter hook forward priority filter;
                tcp flags syn tcp option maxseg size set rt mtu
                iifname "{TAP}" jump leaving
                {closed}
            }}
            chain own {{
                type filter hook output priority filter;
                oifname != "{TAP}" jump leaving
            }}
            chain outbound {{
                type filter hook postrouting priority srcnat;
                ip saddr {GUEST_ADDRESS} ip saddr set {pod}
                {to_guest}
            }}
        }}"#
        )
    }
}

/// Keeps replies to the namespace's own connections from being forwarded to the guest. The rules are added on
/// demand, because few pods need them and the kernel garbage-collects the set periodically.
pub(crate) fn allow_local_connections() -> Result<()> {
    run_nft(&format!(
        r#"add set ip brood connections {{ type ipv4_addr . inet_service . inet_service; flags dynamic, timeout; timeout 5m; }}
        insert rule ip brood own oifname != "{TAP}" update @connections {{ ip daddr . tcp dport . tcp sport }}
        insert rule ip brood inbound iifname != "{TAP}" ip saddr . tcp sport . tcp dport @connections accept"#
    ))
}

fn run_nft(commands: &str) -> Result<()> {
    let output = Command::new("nft")
        .arg(commands)
        .output()
        .context("running nft")?;
    ensure!(
        output.status.success(),
        "nft failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
