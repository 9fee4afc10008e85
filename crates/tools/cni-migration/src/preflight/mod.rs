//! Checks whether a migration can succeed, before anything is changed.

mod cluster_info;
mod networks;
mod source;
#[cfg(test)]
mod tests;
mod workloads;

pub use cluster_info::{ClusterInfo, Provider, list_paginated};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::{MigrationPlan, Network, Options, Stage},
    format_list,
    hosts::{Host, Inventory, is_live, is_ready},
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct PreflightResult {
    pub source: Option<Network>,
    pub target: Option<Network>,
    /// The node names of each batch. The first batch is the canary.
    pub batches: Vec<Vec<String>>,
    /// Each message describes an error and its remedy.
    pub blockers: Vec<String>,
    pub notes: Vec<String>,
}

impl PreflightResult {
    pub fn migration_plan(&self) -> Option<MigrationPlan> {
        let source = self.source.clone()?;
        let target = self.target.clone()?;
        self.blockers.is_empty().then_some(MigrationPlan {
            source,
            target,
            stage: Stage::Moving,
        })
    }

    /// Adds a blocker unless `subjects` is empty. `format_message` receives the formatted list.
    fn add_blocker(
        &mut self,
        subjects: impl IntoIterator<Item = String>,
        format_message: impl FnOnce(String) -> String,
    ) {
        self.blockers.extend(
            Some(format_list(subjects))
                .filter(|list| !list.is_empty())
                .map(format_message),
        );
    }

    fn add_note(
        &mut self,
        subjects: impl IntoIterator<Item = String>,
        format_message: impl FnOnce(String) -> String,
    ) {
        self.notes.extend(
            Some(format_list(subjects))
                .filter(|list| !list.is_empty())
                .map(format_message),
        );
    }
}

/// Runs all checks. If `target` is `None`, only the cluster is checked.
pub fn run_preflight(
    inventory: &Inventory,
    cluster_info: &ClusterInfo,
    target: Option<&str>,
    options: &Options,
    now: Timestamp,
) -> PreflightResult {
    let hosts = inventory.hosts();
    let (canary, rest) = hosts.split_at(hosts.len().min(1));
    let batches = Vec::from_iter(
        [canary]
            .into_iter()
            .chain(rest.chunks(options.batch_size(hosts.len()))),
    );
    let names = |batch: &&[Host<'_>]| {
        batch
            .iter()
            .flat_map(|host| &host.nodes)
            .map(|node| node.name_any())
            .collect()
    };
    let mut preflight = PreflightResult {
        batches: batches.iter().map(names).collect(),
        blockers: options.errors.clone(),
        ..PreflightResult::default()
    };
    check_nodes(inventory, &hosts, now, &mut preflight);
    networks::check_networks(&hosts, cluster_info, target, options, &mut preflight);
    workloads::check_workloads(&hosts, &batches, cluster_info, options, &mut preflight);
    preflight
}

fn check_nodes(inventory: &Inventory, hosts: &[Host<'_>], now: Timestamp, preflight: &mut PreflightResult) {
    let hosts_where = |predicate: &dyn Fn(&Host<'_>) -> bool| {
        Vec::from_iter(hosts.iter().filter(|host| predicate(host)).map(Host::name))
    };
    if hosts.is_empty() {
        preflight.blockers.push("the cluster has no nodes".into());
    }
    preflight.add_blocker(
        inventory
            .nodes
            .iter()
            .filter(|node| !is_ready(node))
            .map(|node| node.name_any()),
        |nodes| format!("these nodes are not ready: {nodes}; repair or delete them"),
    );
    preflight.add_blocker(hosts_where(&|host| !host.has_live_agent(now)), |nodes| {
        format!("no agent reports from {nodes}; run `brood cni install`, or `brood cni agent` on a host with only VMs")
    });
    let has_extra_agent = |name: String| {
        inventory
            .networks
            .iter()
            .any(|node_network| node_network.name_any() == name && is_live(node_network, now))
    };
    preflight.add_blocker(
        hosts_where(&|host| {
            host.nodes[1..]
                .iter()
                .any(|node| has_extra_agent(node.name_any()))
        }),
        |nodes| format!("two agents run on the host of {nodes}; stop the one beside `brood node`"),
    );
    preflight.add_blocker(
        hosts_where(&|host| host.status().is_some_and(|report| report.uplink.is_none())),
        |nodes| format!("the agent finds no link with the IPv4 InternalIP of {nodes}; give the node one"),
    );
    let error = |host: &Host<'_>| Some(format!("{}: {}", host.name(), host.status()?.error.as_ref()?));
    preflight.add_blocker(hosts.iter().filter_map(error), |errors| {
        format!("agents report problems: {errors}")
    });
}
