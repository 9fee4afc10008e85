//! Builds the target network, and checks whether it can run alongside the current one.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::Ipv4Net;

use super::{
    ClusterInfo, PreflightResult, Provider,
    source::{detect_source, parse_ranges},
};
use crate::{
    api::{Cidr, Config, ConfigMatcher, Network, Options, Template},
    format_list,
    hosts::{Host, PodKind, named_network},
    matches_any_glob,
};

const NODE_PREFIX_LENGTH: u8 = 24;

pub fn check_networks(
    hosts: &[Host<'_>],
    cluster_info: &ClusterInfo,
    target: Option<&str>,
    options: &Options,
    preflight: &mut PreflightResult,
) {
    let source = detect_source(hosts, cluster_info)
        .map_err(|message| preflight.blockers.extend(message))
        .ok();
    preflight.source.clone_from(&source);
    let (Some(source), Some(name)) = (source, target) else {
        return;
    };
    let find = |name: &str| {
        cluster_info
            .providers
            .iter()
            .find(|provider| provider.name == name)
    };
    let Some(provider) = find(name) else {
        let known = format_list(cluster_info.providers.iter().map(|provider| &provider.name));
        return preflight.blockers.push(format!(
            "there is no CNIProvider {name}; choose one of {known}, or add it"
        ));
    };
    if name == source.name {
        return preflight
            .blockers
            .push(format!("the cluster is on {name} already"));
    }
    let pair = NetworkPair {
        hosts,
        cluster_info,
        source: &source,
        provider,
    };
    match pair.build_target(options) {
        Err(message) => preflight.blockers.push(message),
        Ok(target) => {
            check_requirements(find(&source.name), false, preflight);
            check_requirements(Some(provider), true, preflight);
            pair.check_ranges(&target, preflight);
            pair.check_links(&target, preflight);
            pair.check_files(&target, preflight);
            preflight.target = Some(target);
        }
    }
}

fn check_requirements(provider: Option<&Provider>, is_target: bool, preflight: &mut PreflightResult) {
    let Some(provider) = provider else { return };
    for requirement in provider
        .spec
        .requires
        .iter()
        .filter(|item| is_target || !item.only_as_target)
    {
        let value = provider.read_setting(&requirement.setting).unwrap_or_default();
        if !requirement.one_of.contains(&value) {
            let key = requirement
                .setting
                .field
                .last()
                .map_or("a setting", String::as_str);
            preflight.blockers.push(format!(
                "{} has {key} = {value:?}; {}",
                provider.name, requirement.fix
            ));
        }
    }
}

struct NetworkPair<'a> {
    hosts: &'a [Host<'a>],
    cluster_info: &'a ClusterInfo,
    source: &'a Network,
    /// The provider of the target network.
    provider: &'a Provider,
}

impl NetworkPair<'_> {
    fn hosts_where(
        &self,
        predicate: impl Fn(&Host<'_>, &crate::api::NodeNetworkStatus) -> bool,
    ) -> Vec<String> {
        self.hosts
            .iter()
            .filter(|host| host.status().is_some_and(|report| predicate(host, report)))
            .map(Host::name)
            .collect()
    }

    fn min_mtu(&self) -> u32 {
        self.hosts
            .iter()
            .filter_map(|host| Some(host.status()?.uplink.as_ref()?.mtu))
            .min()
            .unwrap_or(0)
    }

    /// Returns the ranges that the target must not overlap, each with its owner.
    fn reserved_ranges(&self) -> Vec<(Cidr, String)> {
        let mut reserved = Vec::from_iter(
            self.source
                .ranges
                .iter()
                .map(|range| (*range, self.source.name.clone())),
        );
        reserved.extend(
            self.cluster_info
                .services
                .iter()
                .map(|range| (*range, "Services".into())),
        );
        for host in self.hosts {
            let uplink = host
                .status()
                .and_then(|report| report.uplink.as_ref())
                .map(|uplink| uplink.subnet);
            // A manually started network already has its own links on the host.
            let includes_other_links = host.kubelet().is_some() || self.provider.spec.daemon_set.is_none();
            let others = host
                .status()
                .filter(|_| includes_other_links)
                .into_iter()
                .flat_map(|report| &report.subnets);
            reserved.extend(
                others
                    .copied()
                    .chain(uplink)
                    .map(|range| (range, format!("a link of {}", host.name()))),
            );
            let pods = host.pods.iter().filter(|pod| pod.kind != PodKind::Unaffected);
            let orphans = pods
                .filter_map(|pod| Some((pod.address().filter(|item| !self.source.contains(*item))?, pod)));
            reserved.extend(
                orphans.map(|(address, pod)| (Cidr(address.into()), format!("the pod {}", pod.name()))),
            );
        }
        reserved
    }

    fn find_free_range(&self) -> Option<Cidr> {
        let reserved = self.reserved_ranges();
        let private_ranges = (244..=255).map(|second| Ipv4Addr::new(10, second, 0, 0));
        let mut candidates = private_ranges.chain((20..=31).map(|second| Ipv4Addr::new(172, second, 0, 0)));
        candidates.find_map(|first| {
            Ipv4Net::new(first, 16)
                .ok()
                .map(Cidr)
                .filter(|range| !reserved.iter().any(|(other, _)| other.overlaps(*range)))
        })
    }

    fn build_target(&self, options: &Options) -> Result<Network, String> {
        let Provider {
            name,
            spec,
            installed,
            ..
        } = self.provider;
        let label = self.provider.label();
        let mut network = Network {
            name: name.clone(),
            is_managed: true,
            artifacts: spec.artifacts.clone(),
            ..Network::default()
        };
        network.ranges = parse_ranges(self.provider)?;
        match (&spec.conflist, &spec.daemon_set, installed) {
            (Some(conflist), ..) => {
                let sample = Template::sample_config(conflist)
                    .map_err(|message| format!("the conflist of {name} is not valid JSON: {message}"))?;
                let is_complete = !sample.name.is_empty()
                    && conflist.contains("\"plugins\"")
                    && conflist.contains("${subnet}");
                let plugin = sample.plugins.first().filter(|_| is_complete).cloned();
                let plugin = plugin.ok_or(format!(
                    "the conflist of {name} needs a name, plugins and ${{subnet}}"
                ))?;
                network.matcher = ConfigMatcher {
                    plugin,
                    network: Some(sample.name),
                };
                network.template = Some(Template {
                    conflist: conflist.clone(),
                    mtu: self
                        .fixed_mtu()
                        .unwrap_or(self.min_mtu().saturating_sub(spec.tunnel_overhead.into())),
                    node_prefix_length: spec.node_prefix_length.unwrap_or(NODE_PREFIX_LENGTH),
                });
                if options.range.is_some() || spec.range.is_none() {
                    network.ranges = Vec::from_iter(options.range.or_else(|| self.find_free_range()));
                }
            }
            (_, Some(_), Some((gate, true))) if options.range.is_none() => {
                network.matcher = spec.matcher.clone().unwrap_or_default();
                network.gate = Some(gate.clone());
            }
            (_, Some(_), Some((_, true))) => {
                return Err(format!("{name} has its range in its own settings; set it there"));
            }
            (_, Some(daemon_set), _) => {
                let daemon_set = &daemon_set.name;
                return Err(format!(
                    "{name} is not installed for a migration; install it with `{label}: enabled` in the nodeSelector of its DaemonSet {daemon_set}"
                ));
            }
            _ => {
                return Err(format!(
                    "the CNIProvider {name} has no daemonSet and no conflist, so it cannot be enabled"
                ));
            }
        }
        if network.ranges.is_empty() {
            return Err(format!(
                "the address range of {name} is not known; set it in the CNIProvider"
            ));
        }
        Ok(network)
    }

    /// Calico uses 0 to request MTU auto-detection.
    fn fixed_mtu(&self) -> Option<u32> {
        self.provider
            .read_setting(&self.provider.spec.mtu)?
            .parse()
            .ok()
            .filter(|mtu| *mtu > 0)
    }

    fn check_ranges(&self, target: &Network, preflight: &mut PreflightResult) {
        let old = &self.source.name;
        let new = &target.name;
        let overlaps = |range: Cidr, ranges: &[Cidr]| ranges.iter().any(|other| other.overlaps(range));
        if self.provider.spec.uses_node_pod_cidr {
            if self
                .hosts
                .iter()
                .filter_map(Host::pod_cidr)
                .any(|range| overlaps(range, &self.source.ranges))
            {
                return preflight.blockers.push(format!(
                    "{old} and {new} would both use the Nodes' podCIDR, which cannot change; switch first to a network with a range of its own, such as simple-bridge"
                ));
            }
            let missing = self.hosts_where(|host, _| {
                !host
                    .pod_cidr()
                    .is_some_and(|range| range.is_within(&target.ranges))
            });
            preflight.add_blocker(missing, |nodes| {
                format!("{new} needs a podCIDR within its range on {nodes}; have them allocated")
            });
        }
        let conflicts = self
            .reserved_ranges()
            .into_iter()
            .filter(|(range, _)| overlaps(*range, &target.ranges));
        preflight.add_blocker(
            conflicts
                .map(|(range, owner)| format!("{range} of {owner}"))
                .collect::<BTreeSet<_>>(),
            |conflicts| {
                format!(
                    "the range {} of {new} overlaps {conflicts}; give it one of its own",
                    format_list(&target.ranges)
                )
            },
        );
        let Some(Template {
            node_prefix_length: length,
            ..
        }) = target.template
        else {
            return;
        };
        let subnets = target
            .ranges
            .iter()
            .filter_map(|range| range.subnets(length).ok())
            .flatten()
            .take(self.hosts.len());
        if subnets.count() < self.hosts.len() {
            let ranges = format_list(&target.ranges);
            let hosts = self.hosts.len();
            preflight.blockers.push(format!(
                "{ranges} has no room for a /{length} on each of {hosts} hosts; give {new} a larger range"
            ));
        }
        let addresses = Vec::from_iter(self.hosts.iter().filter_map(Host::address));
        let is_off_subnet =
            |uplink: &crate::api::Uplink| addresses.iter().any(|address| !uplink.subnet.contains(address));
        preflight.add_blocker(self.hosts_where(|_, report| report.uplink.as_ref().is_some_and(is_off_subnet)), |nodes| {
            format!(
                "{new} routes straight to each node, and {nodes} share no subnet with some; use an overlay"
            )
        });
    }

    fn check_links(&self, target: &Network, preflight: &mut PreflightResult) {
        let spec = &self.provider.spec;
        let new = &target.name;
        for (key, setting) in [("tunnelPort", &spec.tunnel_port), ("mtu", &spec.mtu)] {
            preflight.add_blocker(
                self.provider
                    .read_setting(setting)
                    .filter(|text| text.parse::<u16>().is_err()),
                |text| format!("the {key} of {new} is {text:?}; make it a number"),
            );
        }
        let port = self
            .provider
            .read_setting(&spec.tunnel_port)
            .and_then(|port| port.parse::<u16>().ok());
        let tunnels = self
            .hosts
            .iter()
            .filter_map(Host::status)
            .flat_map(|report| &report.tunnels);
        let conflicting = tunnels.clone().filter(|(link, candidate)| {
            Some(**candidate) == port && !matches_any_glob(&spec.artifacts.links, link)
        });
        preflight.add_blocker(
            conflicting.map(|(link, _)| link.clone()).collect::<BTreeSet<_>>(),
            |links| {
                format!(
                    "{links} has the UDP port {} that {new} needs; give {new} another",
                    port.unwrap_or_default()
                )
            },
        );
        if port.is_some() || tunnels.count() > 0 {
            preflight.add_blocker(self.hosts_where(|_, report| report.has_strict_rp_filter), |nodes| {
                format!("routing between the two networks is asymmetric, so {nodes} drop the replies; set net.ipv4.conf.all.rp_filter=2")
            });
        }
        let minimum = self.min_mtu();
        let overhead = u32::from(spec.tunnel_overhead);
        if let Some(mtu) = self
            .fixed_mtu()
            .filter(|mtu| minimum > 0 && mtu + overhead > minimum)
        {
            let maximum = minimum.saturating_sub(overhead);
            preflight.blockers.push(format!(
                "{new} has the MTU {mtu}, and the nodes' links carry {minimum}; lower it to {maximum}"
            ));
        }
        let bridge = self
            .sample_config()
            .and_then(|config| config.bridge)
            .or(self.provider.read_setting(&spec.bridge));
        let configs = self
            .hosts
            .iter()
            .filter_map(Host::status)
            .flat_map(|report| &report.configs);
        let mut others =
            configs.filter(|config| self.source.matcher.matches(config) || !target.matcher.matches(config));
        if let Some((bridge, other)) = bridge.and_then(|candidate| {
            Some((
                candidate.clone(),
                others.find(|other| other.bridge.as_ref() == Some(&candidate))?,
            ))
        }) {
            preflight.blockers.push(format!(
                "{new} and the network {:?} would share the bridge {bridge}; give {new} another",
                other.name
            ));
        }
    }

    fn sample_config(&self) -> Option<Config> {
        Template::sample_config(self.provider.spec.conflist.as_ref()?).ok()
    }

    fn check_files(&self, target: &Network, preflight: &mut PreflightResult) {
        let old = &self.source.name;
        let new = &target.name;
        let is_ambiguous = |config: &Config| {
            target.matcher.matches(config) || target.matcher.network.as_ref() == Some(&config.name)
        };
        if self
            .hosts
            .iter()
            .filter_map(Host::active_config)
            .any(is_ambiguous)
        {
            return preflight.blockers.push(format!(
                "{old} and {new} cannot be distinguished; give their CNI configurations different names"
            ));
        }
        let has_target = |report: &crate::api::NodeNetworkStatus| {
            report.configs.iter().any(|config| target.matcher.matches(config))
        };
        let is_manual = |host: &Host<'_>| target.gate.is_some() && host.kubelet().is_none();
        preflight.add_blocker(self.hosts_where(|host, report| is_manual(host) && !has_target(report)), |nodes| {
            format!("the DaemonSet of {new} cannot run on {nodes}, which have only VMs; start {new} there manually, with a file name that sorts last")
        });
        // A rollback would remove this configuration although the migration did not create it.
        preflight.add_blocker(self.hosts_where(|host, report| !is_manual(host) && has_target(report)), |nodes| {
            format!("{nodes} already have a CNI configuration of {new}; remove it, because the migration enables {new}")
        });
        for plugin in self.sample_config().into_iter().flat_map(|config| config.plugins) {
            preflight.add_blocker(
                self.hosts_where(|_, report| !report.plugins.contains(&plugin)),
                |nodes| format!("the CNI plugin {plugin} is missing on {nodes}; install it"),
            );
        }
        let unaffected = self
            .hosts
            .iter()
            .flat_map(|host| host.pods_of_kind(&[PodKind::Unaffected]));
        let bound = unaffected
            .filter(|vm| named_network(vm.pod).is_some_and(|name| Some(name) == self.source.matcher.network));
        preflight.add_blocker(bound.map(|vm| vm.name()), |vms| {
            format!("the VMs {vms} request the old network by name; remove the name")
        });
        let is_manual = |host: &Host<'_>| self.source.gate.is_some() && host.kubelet().is_none();
        preflight.add_note(self.hosts_where(|host, _| is_manual(host)), |nodes| {
            format!("the process that runs {old} on {nodes} must be stopped manually before the cleanup")
        });
    }
}
