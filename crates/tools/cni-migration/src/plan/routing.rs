//! Allocates each host's subnet and its routes to the other hosts, and maintains both between migrations.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use kube::{Resource, ResourceExt};

use super::Action;
use crate::{
    api::{Cidr, GATE_ENABLED, Network, NodeNetwork, NodeNetworkConfig, NodeNetworkSpec},
    hosts::{Host, managed_network},
};

pub struct SubnetAllocation<'a> {
    network: &'a Network,
    /// The keys are host names.
    subnets: BTreeMap<String, Cidr>,
    routes: BTreeMap<Cidr, Ipv4Addr>,
}

impl<'a> SubnetAllocation<'a> {
    pub fn new<'h>(network: &'a Network, hosts: impl Iterator<Item = &'h Host<'h>> + Clone) -> Self {
        let mut allocation = Self {
            network,
            subnets: BTreeMap::new(),
            routes: BTreeMap::new(),
        };
        let Some(template) = &network.template else {
            return allocation;
        };
        let assigned = |host: &Host<'_>| {
            host.spec()?
                .networks
                .iter()
                .find(|network_config| network_config.network.name == network.name)?
                .subnet
        };
        // The node's configuration file outlives a deleted NodeNetwork.
        let configured = |host: &Host<'_>| {
            host.status()?
                .configs
                .iter()
                .find(|config| network.matcher.matches(config))?
                .subnets
                .first()
                .copied()
        };
        let mut taken = BTreeSet::new();
        let is_valid = |subnet: &Cidr| {
            subnet.is_within(&network.ranges) && subnet.prefix_len() == template.node_prefix_length
        };
        for rank in 0..3 {
            for host in hosts.clone() {
                if !allocation.subnets.contains_key(&host.name())
                    && let Some(subnet) = [assigned(host), configured(host), host.pod_cidr()][rank]
                        .filter(is_valid)
                        .filter(|subnet| taken.insert(*subnet))
                {
                    allocation.subnets.insert(host.name(), subnet);
                    // Other hosts route only to a persisted subnet, because a new allocation can still
                    // change.
                    allocation.routes.extend(
                        host.address()
                            .filter(|_| rank < 2)
                            .map(|address| (subnet, address)),
                    );
                }
            }
        }
        let all = network
            .ranges
            .iter()
            .filter_map(|range| range.subnets(template.node_prefix_length).ok());
        let mut free = all.flatten().map(Cidr).filter(|subnet| !taken.contains(subnet));
        for host in hosts {
            if !allocation.subnets.contains_key(&host.name()) {
                allocation
                    .subnets
                    .extend(free.next().map(|subnet| (host.name(), subnet)));
            }
        }
        allocation
    }

    pub fn config_for(&self, host: &Host<'_>) -> NodeNetworkConfig {
        let mut routes = self.routes.clone();
        routes.retain(|_, address| Some(*address) != host.address());
        NodeNetworkConfig {
            network: self.network.clone(),
            subnet: self.subnets.get(&host.name()).copied(),
            routes,
        }
    }
}

/// Returns `None` if the host's NodeNetwork already has `spec`.
pub fn plan_spec_update(host: &Host<'_>, spec: NodeNetworkSpec) -> Option<Action> {
    let spec = NodeNetworkSpec {
        address: host.address(),
        ..spec
    };
    let node_network = match host.node_network {
        Some(node_network) if node_network.spec == spec => return None,
        Some(node_network) => NodeNetwork {
            spec,
            ..node_network.clone()
        },
        None => new_node_network(host.nodes[0], spec),
    };
    Some(Action::ApplyNodeNetwork(node_network.into()))
}

fn new_node_network(node: &k8s_openapi::api::core::v1::Node, spec: NodeNetworkSpec) -> NodeNetwork {
    let mut node_network = NodeNetwork::new(&node.name_any(), spec);
    node_network.owner_references_mut().extend(node.owner_ref(&()));
    node_network
}

/// Plans the label change that enables or disables a network's DaemonSet on a host.
pub fn plan_gate(host: &Host<'_>, network: &Network, present: bool) -> Option<Action> {
    let node = host.kubelet()?;
    let key = &network.gate.as_ref()?.label;
    let is_enabled = node.labels().get(key).is_some_and(|value| value == GATE_ENABLED);
    (is_enabled != present).then(|| Action::SetLabel {
        node: node.name_any(),
        key: key.clone(),
        present,
    })
}

/// Creates a NodeNetwork for each agent, and assigns the managed network to new hosts that have no other. A
/// host that left during a migration and rejoined is still pinned, and gets the managed network or otherwise
/// `retained`.
pub fn plan_maintenance(hosts: &[Host<'_>], retained: Option<&Network>, actions: &mut Vec<Action>) {
    let managed = managed_network(hosts);
    let is_member = |host: &&Host<'_>| {
        let Some(managed) = managed else { return false };
        match host.spec().map_or(&[][..], |spec| &spec.networks) {
            [] if host.pinned_config().is_some() => true,
            [] => host.active_config().map_or(
                host.status().is_some_and(|report| report.error.is_none()),
                |config| managed.matcher.matches(config),
            ),
            [only] => only.network.name == managed.name,
            _ => false,
        }
    };
    let allocation = managed.map(|managed| SubnetAllocation::new(managed, hosts.iter().filter(is_member)));
    for host in hosts {
        let mut desired = host.spec().cloned().unwrap_or_default();
        if let Some(allocation) = allocation.as_ref().filter(|_| is_member(&host)) {
            desired.networks = vec![allocation.config_for(host)];
            desired.active = Some(allocation.network.name.clone());
            actions.extend(plan_gate(host, allocation.network, true));
        } else if let Some(retained) =
            retained.filter(|_| desired.networks.is_empty() && host.pinned_config().is_some())
        {
            desired.networks = vec![SubnetAllocation::new(retained, [].iter()).config_for(host)];
            desired.active = Some(retained.name.clone());
        }
        actions.extend(plan_spec_update(host, desired));
    }
}
