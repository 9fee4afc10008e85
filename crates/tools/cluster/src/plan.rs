//! The addresses and runtime paths of a cluster. Each cluster has its own namespaces, so all use the same
//! values.

use std::net::{Ipv4Addr, SocketAddrV4};

/// The range that contains the hub, node and egress addresses.
pub const INFRASTRUCTURE_CIDR: &str = "10.87.0.0/16";
pub const POD_CIDR: &str = "10.244.0.0/16";
pub const SERVICE_CIDR: &str = "10.96.0.0/16";
pub const EGRESS_CIDR: &str = "10.87.1.0/24";

pub const HUB_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 87, 0, 1);
/// slirp4netns serves DNS at the third address of its range.
pub const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 87, 1, 3);
/// The `kubernetes` Service takes the first address of its range.
pub const API_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);

pub const API_SERVER: SocketAddrV4 = SocketAddrV4::new(HUB_ADDRESS, 6443);
pub const REGISTRY: SocketAddrV4 = SocketAddrV4::new(HUB_ADDRESS, 5000);
// These listen on the hub's loopback interface, which nodes and guests cannot reach.
pub const ETCD: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 2379);
pub const SCHEDULER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10259);

/// A tmpfs that is private to the cluster's mount namespace.
pub const RUN_DIR: &str = "/run/brood";
/// The root-only directory of files that are regenerated at each start.
pub const GENERATED_DIR: &str = "/run/brood/cluster";

const NODE_ADDRESS_OFFSET: u8 = 10;
pub const MAX_NODES: u8 = 254 - NODE_ADDRESS_OFFSET;

pub fn generated_path(name: &str) -> String {
    format!("{GENERATED_DIR}/{name}")
}

pub fn registry_url() -> String {
    format!("http://{REGISTRY}")
}

/// A VM node, numbered from 1.
#[derive(Clone, Copy, PartialEq)]
pub struct Node(u8);

impl Node {
    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        (1..=count).map(Self)
    }

    pub fn name(self) -> String {
        format!("node-{}", self.0)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(HUB_ADDRESS.to_bits() - 1 + u32::from(NODE_ADDRESS_OFFSET + self.0))
    }

    pub fn pod_cidr(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    pub fn run_dir(self) -> String {
        format!("{RUN_DIR}/{}", self.name())
    }

    pub fn ipam_dir(self) -> String {
        generated_path(&format!("{}-ipam", self.name()))
    }

    pub fn cni_conf_dir(self) -> String {
        generated_path(&format!("{}-cni", self.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_node_addresses_are_in_hub_subnet() {
        let addresses: Vec<_> = Node::all(MAX_NODES)
            .map(|node| node.address().to_string())
            .collect();
        assert_eq!(
            (&*addresses[0], &*addresses[addresses.len() - 1]),
            ("10.87.0.11", "10.87.0.254")
        );
    }
}
