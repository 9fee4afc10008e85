//! The node agent, which applies the spec of one NodeNetwork and reports the observed state. It is stateless,
//! so it can be terminated at any time, and it keeps restoring routes during an API server outage.

mod cleanup;
mod files;
mod iptables;
mod kernel;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use brood_api::client::Api;
use futures::StreamExt;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Client, Resource,
    api::{Patch, PatchParams},
    runtime::WatchStreamExt,
};
use serde_json::json;
use tokio::{task::block_in_place, time::Instant};

use crate::{
    FIELD_MANAGER,
    api::{HEARTBEAT_INTERVAL, Network, NodeNetwork, NodeNetworkConfig, NodeNetworkSpec, NodeNetworkStatus},
};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The agent's configuration. All paths except `root` are host paths.
pub struct Agent {
    pub node: String,
    /// The mount point of the host's root directory in this process.
    pub root: PathBuf,
    pub conf_dir: PathBuf,
    pub bin_dirs: Vec<PathBuf>,
    /// The lease directory for networks that Brood provides, and for networks that do not configure one.
    pub ipam_dir: PathBuf,
    pub probe_image: String,
}

impl Agent {
    pub async fn run(&self, client: Client) -> Result<()> {
        let api = Api::<NodeNetwork>::all(client);
        let mut versions = api.watch_object(&self.node).default_backoff().boxed();
        let changes = self.watch_configs()?;
        let mut node_network = None::<NodeNetwork>;
        let mut deadline = Instant::now();
        let mut reported = None;
        loop {
            tokio::select! {
                version = versions.next() => match version.context("the watch has ended")? {
                    Ok(new) => {
                        let identity = |node_network: &NodeNetwork| (node_network.metadata.uid.clone(), node_network.metadata.generation);
                        if std::mem::replace(&mut node_network, new).as_ref().map(identity) == node_network.as_ref().map(identity) {
                            continue;
                        }
                        reported = None;
                    }
                    Err(error) => {
                        tracing::warn!("watching: {}", brood_api::errors::format_error_chain(&error));
                        continue;
                    }
                },
                changed = changes.next() => changed?,
                () = tokio::time::sleep_until(deadline), if node_network.is_some() => reported = None,
            }
            let Some(node_network) = &node_network else {
                continue;
            };
            let report = block_in_place(|| self.reconcile_once(node_network));
            if reported.as_ref() != Some(&report) {
                let updated = write_status(&api, node_network, &report)
                    .await
                    .inspect_err(|error| {
                        tracing::warn!("reporting: {}", brood_api::errors::format_error_chain(&**error))
                    });
                let is_converged =
                    updated.is_ok() && report.error.is_none() && report.remaining_artifacts.is_empty();
                deadline = Instant::now()
                    + if is_converged {
                        HEARTBEAT_INTERVAL.unsigned_abs()
                    } else {
                        RETRY_INTERVAL
                    };
                reported = Some(report);
            }
        }
    }

    fn reconcile_once(&self, node_network: &NodeNetwork) -> NodeNetworkStatus {
        let mut report = NodeNetworkStatus {
            observed_generation: node_network.metadata.generation.unwrap_or_default(),
            probe_image: self.probe_image.clone(),
            ..NodeNetworkStatus::default()
        };
        let applied = self.apply_spec(&node_network.spec, &mut report);
        let observed = self.observe(&node_network.spec, &mut report);
        report.error = applied.and(observed).err().map(|error| format!("{error:#}"));
        report
    }

    fn apply_spec(&self, spec: &NodeNetworkSpec, report: &mut NodeNetworkStatus) -> Result<()> {
        let Some(active) = spec
            .networks
            .iter()
            .find(|network_config| Some(&network_config.network.name) == spec.active.as_ref())
        else {
            return Ok(());
        };
        // Routes are created before the pods that need them, and the pinned file before any file that could
        // sort first. A route error must not prevent pods from returning to the other network.
        let route_result = kernel::sync_routes(&spec.networks);
        self.write_config(active)?;
        if spec.is_pinned {
            self.pin_config(&active.network, spec.in_use.as_deref())?;
        }
        spec.networks
            .iter()
            .try_for_each(|network_config| self.write_config(network_config))?;
        if let Some(network) = &spec.purge {
            report.remaining_artifacts = cleanup::purge(self, network, spec)?;
        }
        if !spec.is_pinned {
            self.unpin_config(&active.network)?;
        }
        close_stale_host_ports(spec, &active.network).and(route_result)
    }

    fn observe(&self, spec: &NodeNetworkSpec, report: &mut NodeNetworkStatus) -> Result<()> {
        report.plugins = self.list_plugins()?;
        kernel::observe(spec.address, report)?;
        report.configs = self
            .read_configs()?
            .into_iter()
            .map(|file| file.summary)
            .collect();
        Ok(())
    }
}

fn close_stale_host_ports(spec: &NodeNetworkSpec, active: &Network) -> Result<()> {
    // Only the active network gets new pods, so the address list cannot be stale for another network.
    for NodeNetworkConfig { network, .. } in spec
        .networks
        .iter()
        .filter(|network_config| network_config.network.name != active.name)
    {
        let is_deleted = |address| network.contains(address) && !spec.unmigrated_addresses.contains(&address);
        for program in iptables::IPV4 {
            if let Some((args, input)) = iptables::build_restore_command(program, |saved| {
                iptables::build_stale_host_port_script(saved, is_deleted)
            })? {
                kernel::run_command(&args, &input)?;
            }
        }
    }
    Ok(())
}

async fn write_status(
    api: &Api<NodeNetwork>,
    node_network: &NodeNetwork,
    report: &NodeNetworkStatus,
) -> Result<()> {
    let status = NodeNetworkStatus {
        seen_at: Some(Time(Timestamp::now())),
        ..report.clone()
    };
    let patch = json!({ "apiVersion": NodeNetwork::api_version(&()), "kind": NodeNetwork::kind(&()), "status": status });
    let name = node_network.metadata.name.as_deref().unwrap_or_default();
    let params = PatchParams::apply(FIELD_MANAGER).force();
    Ok(api
        .patch_status(name, &params, &Patch::Apply(patch))
        .await
        .map(drop)?)
}
