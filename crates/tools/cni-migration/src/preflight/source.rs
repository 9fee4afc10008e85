//! Detects the network that the cluster is on.

use super::{ClusterInfo, Provider};
use crate::{
    api::{Cidr, ConfigMatcher, Network, Template},
    format_list,
    hosts::{Host, managed_network},
};

/// The error is `None` if no agent has reported, which another check reports.
pub(super) fn detect_source(
    hosts: &[Host<'_>],
    cluster_info: &ClusterInfo,
) -> Result<Network, Option<String>> {
    let reporting = Vec::from_iter(hosts.iter().filter(|host| host.status().is_some()));
    let first = reporting.first().ok_or(None)?;
    let config = reporting.iter().find_map(|host| host.active_config());
    let config = config.ok_or(format!(
        "{} has no CNI configuration, so there is nothing to switch from",
        first.name()
    ))?;
    let plugin = config.plugins.first().cloned().unwrap_or_default();
    let matcher = ConfigMatcher {
        plugin,
        network: Some(config.name.clone()),
    };
    let others = reporting
        .iter()
        .filter(|host| !host.active_config().is_some_and(|config| matcher.matches(config)));
    if let others @ [_, ..] = &Vec::from_iter(others.map(|host| host.name()))[..] {
        let others = format_list(others);
        let name = &config.name;
        return Err(Some(format!(
            "{others} lack the network {name:?} that other nodes have; give all nodes the same first"
        )));
    }
    let managed = managed_network(hosts).filter(|managed| managed.matcher.matches(config));
    if let Some(managed) = managed.filter(|managed| managed.template.is_some()) {
        return Ok(managed.clone());
    }
    let rank = |provider: &&Provider| {
        let is_specific = config_matcher(provider).is_some_and(|matcher| matcher.network.is_some());
        (
            managed.is_some_and(|managed| managed.name == provider.name),
            is_specific,
            provider.installed.is_some(),
            !provider.is_builtin,
        )
    };
    let matching = cluster_info
        .providers
        .iter()
        .filter(|provider| config_matcher(provider).is_some_and(|item| item.matches(config)));
    let provider = matching.max_by_key(rank).ok_or_else(|| {
        format!(
            "no CNIProvider recognises the plugin {:?} in {}; add one",
            matcher.plugin, config.file
        )
    })?;
    if let Some(daemon_set) = provider
        .spec
        .daemon_set
        .as_ref()
        .filter(|_| provider.installed.is_none())
    {
        let name = &provider.name;
        let daemon_set = &daemon_set.name;
        return Err(Some(format!(
            "the nodes are on {name}, but there is no DaemonSet {daemon_set}; add a CNIProvider that names yours"
        )));
    }
    // The range of a conflist provider is where Brood would allocate it, which is unrelated to an existing
    // installation.
    let mut all = if provider.spec.conflist.is_some() {
        Vec::new()
    } else {
        parse_ranges(provider)?
    };
    all.extend(
        reporting
            .iter()
            .filter_map(|host| host.active_config())
            .flat_map(|config| &config.subnets),
    );
    all.extend(
        hosts
            .iter()
            .filter(|_| provider.spec.uses_node_pod_cidr)
            .filter_map(Host::pod_cidr),
    );
    if all.is_empty() {
        return Err(Some(format!(
            "the address range of {} is not known; set it in the CNIProvider",
            provider.name
        )));
    }
    Ok(Network {
        name: provider.name.clone(),
        matcher,
        ranges: Cidr::merge(all),
        is_managed: managed.is_some(),
        gate: provider.installed.clone().map(|(gate, _)| gate),
        template: None,
        artifacts: provider.spec.artifacts.clone(),
    })
}

fn config_matcher(provider: &Provider) -> Option<ConfigMatcher> {
    let sample = provider
        .spec
        .conflist
        .as_deref()
        .and_then(|conflist| Template::sample_config(conflist).ok());
    let candidate = sample.and_then(|config| {
        Some(ConfigMatcher {
            plugin: config.plugins.first()?.clone(),
            network: Some(config.name),
        })
    });
    provider.spec.matcher.clone().or(candidate)
}

pub(super) fn parse_ranges(provider: &Provider) -> Result<Vec<Cidr>, String> {
    let text = provider.read_setting(&provider.spec.range).unwrap_or_default();
    let tokens = text
        .split([' ', ','])
        .filter(|token| !token.is_empty() && !token.contains(':'));
    tokens
        .map(str::parse)
        .collect::<Result<_, String>>()
        .map_err(|message| format!("the range of {}: {message}", provider.name))
}
