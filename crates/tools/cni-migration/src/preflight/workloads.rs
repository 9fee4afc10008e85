//! Checks how draining the nodes would affect the existing pods.

use std::collections::BTreeMap;

use brood_api::{objects::is_terminated, quantity};
use k8s_openapi::{
    api::core::v1::{Node, Pod, Taint},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use super::{ClusterInfo, PreflightResult};
use crate::{
    api::{Network, Options},
    hosts::{Host, HostPod, PodKind, is_cordoned, is_ready},
};

const EVICTED: [PodKind; 2] = [PodKind::Replaceable, PodKind::Bare];

/// CPU in millicores, memory in bytes, and the pod count.
type Resources = [u64; 3];

pub fn check_workloads(
    hosts: &[Host<'_>],
    batches: &[&[Host<'_>]],
    cluster_info: &ClusterInfo,
    options: &Options,
    preflight: &mut PreflightResult,
) {
    let pods = |kinds: &[PodKind], is_selected: &dyn Fn(&Pod) -> bool| {
        Vec::from_iter(
            hosts
                .iter()
                .flat_map(|host| host.pods_of_kind(kinds))
                .filter(|item| is_selected(item.pod))
                .map(|item| item.name()),
        )
    };
    preflight.add_blocker(pods(&[PodKind::Static], &|_| true), |pods| {
        format!("the static pods {pods} use the pod network and cannot be evicted; remove their manifests until the migration ends")
    });

    let mut disruptions = PreflightResult::default();
    disruptions.add_blocker(pods(&[PodKind::Bare], &|_| true), |pods| {
        format!("no controller would recreate the pods {pods}")
    });
    disruptions.add_blocker(
        batches.iter().flat_map(|batch| find_unschedulable(hosts, batch)),
        |pods| format!("no other node has room for {pods} during a drain"),
    );
    let (standalone, others): (Vec<_>, Vec<_>) = cluster_info
        .webhooks
        .iter()
        .partition(|item| item.admits_pods && item.ready_backends < 2);
    disruptions.add_blocker(standalone.iter().map(|item| item.name.clone()), |webhooks| {
        format!("the fail-closed webhooks {webhooks} admit pods and have under two replicas, so their eviction can stop all new pods")
    });
    let has_ipv6 = |pod: &Pod| {
        pod.status
            .iter()
            .flat_map(|status| status.pod_ips.iter().flatten())
            .any(|item| item.ip.contains(':'))
    };
    disruptions.add_blocker(
        pods(&[PodKind::Replaceable, PodKind::Bare, PodKind::Daemon], &has_ipv6),
        |pods| format!("the pods {pods} have IPv6 addresses, and only IPv4 is routed and tested"),
    );
    let enforces = |network: &Option<Network>| {
        let name = &network.as_ref()?.name;
        Some(
            cluster_info
                .providers
                .iter()
                .find(|provider| provider.name == *name)?
                .spec
                .enforces_network_policy,
        )
    };
    match (enforces(&preflight.source), enforces(&preflight.target)) {
        (Some(true), Some(false)) => disruptions
            .add_blocker(cluster_info.network_policies.clone(), |policies| {
                format!("the target would not enforce the NetworkPolicies {policies}")
            }),
        (Some(true), _) | (_, Some(true)) => preflight
            .add_note(cluster_info.network_policies.clone(), |policies| {
                format!("the NetworkPolicies {policies} cannot be relied on while both networks run")
            }),
        _ => {}
    }
    match options.accepts_disruption {
        true => preflight.notes.extend(disruptions.blockers),
        false => preflight.blockers.extend(
            disruptions
                .blockers
                .iter()
                .map(|disruption| format!("{disruption}; change that, or give --accept-disruption")),
        ),
    }

    preflight.add_note(others.iter().map(|item| item.name.clone()), |webhooks| {
        format!("the fail-closed webhooks {webhooks} are served by pods, which will move")
    });
    preflight.add_note(cluster_info.exhausted_budgets.clone(), |budgets| {
        format!("the disruption budgets {budgets} allow no eviction now")
    });
    let has_empty_dir = |pod: &Pod| {
        pod.spec
            .iter()
            .flat_map(|spec| spec.volumes.iter().flatten())
            .any(|item| item.empty_dir.is_some())
    };
    preflight.add_note(pods(&EVICTED, &has_empty_dir), |pods| {
        format!("the pods {pods} lose what is in their emptyDir volumes")
    });
    preflight.add_note(pods(&[PodKind::Vm], &|_| true), |vms| {
        format!("the VMs {vms} keep running, and get new addresses")
    });
}

fn parse_resources(resources: Option<&BTreeMap<String, Quantity>>) -> Resources {
    let read = |name, read: fn(&Quantity) -> Result<u64, _>| {
        resources.and_then(|all| read(all.get(name)?).ok()).unwrap_or(0)
    };
    [
        read("cpu", quantity::parse_millis),
        read("memory", quantity::parse_units),
        read("pods", quantity::parse_units),
    ]
}

fn sum_requests(pod: &Pod) -> Resources {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let each = containers
        .map(|container| parse_resources(container.resources.as_ref().and_then(|all| all.requests.as_ref())));
    each.fold([0, 0, 1], |sum, item| {
        std::array::from_fn(|index| sum[index].saturating_add(item[index]))
    })
}

fn subtract(free_capacity: Resources, used: Resources) -> Resources {
    std::array::from_fn(|index| free_capacity[index].saturating_sub(used[index]))
}

/// Checks the nodeSelector and the taints. Affinity rules are left to the scheduler.
fn may_run_on(pod: &Pod, node: &Node) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let is_tolerated = |taint: &Taint| {
        spec.tolerations.iter().flatten().any(|toleration| {
            let matches_field = |candidate: &Option<String>, desired: &str| {
                candidate
                    .as_ref()
                    .is_none_or(|candidate| candidate.is_empty() || candidate == desired)
            };
            matches_field(&toleration.key, &taint.key)
                && matches_field(&toleration.effect, &taint.effect)
                && (toleration.operator.as_deref() == Some("Exists")
                    || toleration.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or(""))
        })
    };
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    spec.node_selector
        .iter()
        .flatten()
        .all(|(key, value)| node.labels().get(key) == Some(value))
        && taints.all(|taint| taint.effect == "PreferNoSchedule" || is_tolerated(taint))
}

/// Returns the pods of `batch` that fit on no other node, placing the largest pods first.
fn find_unschedulable(hosts: &[Host<'_>], batch: &[Host<'_>]) -> Vec<String> {
    let mut to_evict = Vec::from_iter(
        batch
            .iter()
            .flat_map(|host| host.pods_of_kind(&[PodKind::Replaceable])),
    );
    to_evict.sort_by_cached_key(|host_pod| std::cmp::Reverse(sum_requests(host_pod.pod)[1]));
    let others = hosts
        .iter()
        .filter(|host| !batch.as_ptr_range().contains(&std::ptr::from_ref(*host)));
    let mut unvisited = others.filter_map(|host| {
        let node = host
            .kubelet()
            .filter(|node| is_ready(node) && !is_cordoned(node))?;
        let pods = host
            .pods
            .iter()
            .filter(|host_pod| host_pod.kind != PodKind::Vm && !is_terminated(host_pod.pod));
        let allocatable = parse_resources(
            node.status
                .as_ref()
                .and_then(|status| status.allocatable.as_ref()),
        );
        Some((
            node,
            pods.fold(allocatable, |free_capacity, host_pod| {
                subtract(free_capacity, sum_requests(host_pod.pod))
            }),
        ))
    });
    // A node's free capacity is computed lazily, because a large cluster needs only a few nodes.
    let mut capacities = Vec::<(&Node, Resources)>::new();
    let mut try_schedule = |host_pod: &HostPod<'_>| {
        let required = sum_requests(host_pod.pod);
        for index in 0.. {
            if index == capacities.len() {
                capacities.push(unvisited.next()?);
            }
            let (node, free_capacity) = &mut capacities[index];
            if free_capacity
                .iter()
                .zip(required)
                .all(|(free_capacity, required)| *free_capacity >= required)
                && may_run_on(host_pod.pod, node)
            {
                *free_capacity = subtract(*free_capacity, required);
                break;
            }
        }
        Some(())
    };
    to_evict
        .iter()
        .filter(|host_pod| try_schedule(host_pod).is_none())
        .map(HostPod::name)
        .collect()
}
