//! Defines the migration steps of one host: the actions of each step and its completion condition.

use brood_api::{
    objects::{find_condition, is_condition_true, is_deleted},
    vm::{REWIRE, REWIRED},
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{
    Action,
    context::{CONTAINERS, Rollout, StepOutcome, has_unmigrated_pods, is_on_wrong_network, needs_rewiring},
    eviction::Evictions,
    probe::{self, ProbeServers},
    routing,
};
use crate::{
    api::{Artifacts, CORDONED, Network, NodeNetworkStatus, PINNED_CONFIG_FILE, Progress, Stage, Step},
    format_list,
    hosts::{Host, HostPod, PodKind, is_cordoned},
    matches_any_glob,
};

/// The error describes why the step has not completed.
type StepResult<T = ()> = Result<T, String>;

pub struct StepContext<'a> {
    pub rollout: &'a Rollout<'a>,
    pub host: &'a Host<'a>,
    pub progress: &'a Progress,
    pub servers: &'a ProbeServers,
    /// Whether the persisted NodeNetwork spec matches this step.
    pub has_current_spec: bool,
    pub is_admitted: bool,
    pub may_purge: bool,
}

fn pending_if(is_pending: bool, message: impl FnOnce() -> String) -> StepResult {
    if is_pending { Err(message()) } else { Ok(()) }
}

fn require_empty(notes: Vec<String>) -> StepResult {
    pending_if(!notes.is_empty(), || format_list(notes))
}

impl StepContext<'_> {
    pub fn advance(&self, evictions: &mut Evictions<'_>, actions: &mut Vec<Action>) -> StepOutcome {
        let (retained, removed) = self.rollout.migration_plan.retained_and_removed();
        let (done, next) = match self.progress.step {
            Step::Prepare => (self.prepare(actions), Step::Queue),
            Step::Queue if self.is_admitted => (Ok(()), Step::Cordon),

            Step::Cordon => (
                self.cordon(true, actions)
                    .and(self.servers.check_ready_on(self.host)),
                Step::Drain,
            ),
            Step::Drain => {
                let to_evict = self.host.pods_of_kind(&[PodKind::Replaceable, PodKind::Bare]);
                // A replacement pod that ignores the cordon would be evicted indefinitely, so it is recreated
                // after the switch instead.
                let is_successor = |host_pod: &HostPod<'_>| {
                    host_pod.pod.creation_timestamp().is_some_and(|created_at| {
                        created_at.0.as_second() > self.progress.since.0.as_second()
                    })
                };
                let to_evict = to_evict.filter(|pod| {
                    !is_successor(pod) && (pod.address().is_none() || is_on_wrong_network(self.rollout, pod))
                });
                (
                    require_empty(
                        to_evict
                            .map(|pod| evictions.evict(self.rollout, self.progress, pod, actions))
                            .collect(),
                    ),
                    Step::Switch,
                )
            }
            Step::Switch => (self.require_network(retained).map(drop), Step::Recreate),
            Step::Recreate => {
                let old = self
                    .host
                    .pods_of_kind(&CONTAINERS)
                    .filter(|pod| is_on_wrong_network(self.rollout, pod));
                (
                    require_empty(
                        old.map(|pod| evictions.evict(self.rollout, self.progress, pod, actions))
                            .collect(),
                    ),
                    Step::Probe,
                )
            }
            // A rollback has no fallback, and a cleanup has no old network to test against.
            Step::Probe if self.rollout.migration_plan.stage != Stage::Moving => (Ok(()), Step::Rewire),
            Step::Probe => {
                return probe::advance_probe(self.rollout, self.host, self.progress, self.servers, actions);
            }
            Step::Rewire => (self.rewire(actions), Step::Uncordon),
            Step::Uncordon => (self.cordon(false, actions), Step::Moved),
            Step::Moved | Step::Stop if has_unmigrated_pods(self.rollout, self.host) => {
                (Ok(()), Step::Recreate)
            }
            Step::Moved if self.may_purge => (Ok(()), Step::Stop),

            Step::Stop => (self.stop(removed, actions), Step::Purge),
            Step::Purge => (self.purge(retained, removed, actions), Step::Done),
            Step::Queue | Step::Moved | Step::Done => return StepOutcome::Idle,
        };
        done.map_or_else(StepOutcome::Waiting, |()| StepOutcome::Next(next))
    }

    /// Returns the agent's status if it reflects the spec of this step.
    fn current_status(&self) -> StepResult<&NodeNetworkStatus> {
        let generation = self
            .host
            .node_network
            .and_then(|node_network| node_network.metadata.generation)
            .filter(|_| self.has_current_spec);
        let report = self.host.status().ok_or("no agent has reported from this node")?;
        pending_if(Some(report.observed_generation) != generation, || {
            "the node's agent has not responded".into()
        })?;
        // The error is ignored here, because a failing route would otherwise prevent every node from rolling
        // back.
        let is_switching_back = self.progress.is_rollback
            && self.progress.step == Step::Switch
            && report
                .configs
                .first()
                .is_some_and(|config| self.rollout.migration_plan.source.matcher.matches(config));
        report
            .error
            .clone()
            .filter(|_| !is_switching_back)
            .map_or(Ok(report), Err)
    }

    fn require_network(&self, network: &Network) -> StepResult<&NodeNetworkStatus> {
        let report = self.current_status()?;
        match report.configs.first() {
            Some(config) if network.matcher.matches(config) => Ok(report),
            Some(config) => Err(format!("pods get {}, which is not {}", config.file, network.name)),
            None => Err("the node has no CNI configuration".into()),
        }
    }

    fn prepare(&self, actions: &mut Vec<Action>) -> StepResult {
        let migration_plan = self.rollout.migration_plan;
        let host = self.host;
        if migration_plan.stage == Stage::Moving {
            actions.extend(
                routing::plan_gate(host, &migration_plan.source, true)
                    .filter(|_| migration_plan.source.is_managed),
            );
            // Without the pinned file, the target's own file could sort first and immediately receive new
            // pods.
            pending_if(
                self.require_network(&migration_plan.source)?.configs[0].file != PINNED_CONFIG_FILE,
                || format!("a file sorts before {PINNED_CONFIG_FILE}"),
            )?;
        }
        actions.extend(routing::plan_gate(host, &migration_plan.target, true));
        if let Some(gate) = migration_plan
            .target
            .gate
            .as_ref()
            .filter(|_| host.kubelet().is_some())
        {
            pending_if(
                !host
                    .daemon_pod(gate)
                    .is_some_and(|pod| is_condition_true(pod, "Ready")),
                || {
                    format!(
                        "the DaemonSet {}/{} has no ready pod on this node",
                        gate.namespace, gate.name
                    )
                },
            )?;
        }
        pending_if(
            !self
                .current_status()?
                .configs
                .iter()
                .any(|config| migration_plan.target.matcher.matches(config)),
            || {
                format!(
                    "the node has no CNI configuration of {}",
                    migration_plan.target.name
                )
            },
        )?;
        self.servers.check_ready_on(host)
    }

    /// A Node that another client cordoned does not get the annotation, so it is never uncordoned.
    fn cordon(&self, desired: bool, actions: &mut Vec<Action>) -> StepResult {
        let differs = |node: &&&Node| {
            if desired {
                !is_cordoned(node)
            } else {
                node.annotations().contains_key(CORDONED)
            }
        };
        let before = actions.len();
        actions.extend(
            self.host
                .nodes
                .iter()
                .filter(differs)
                .map(|node| Action::Cordon((*node).clone().into(), desired)),
        );
        pending_if(actions.len() > before, || "changing the Node".into())
    }

    fn rewire(&self, actions: &mut Vec<Action>) -> StepResult {
        let token = format!(
            "{}-{}",
            self.progress.migration,
            self.progress.since.0.as_microsecond()
        );
        let request_rewire = |vm: HostPod<'_>| {
            if vm.pod.annotations().get(REWIRE) != Some(&token) {
                actions.push(Action::Rewire(vm.pod.clone().into(), token.clone()));
            }
            let rejection = find_condition(vm.pod, REWIRED).filter(|response| response.status == "False");
            let message = rejection.and_then(|response| response.message.as_deref());
            format!(
                "the VM {} is not rewired{}",
                vm.name(),
                message.map(|message| format!(": {message}")).unwrap_or_default()
            )
        };
        require_empty(
            self.host
                .pods_of_kind(&[PodKind::Vm])
                .filter(|vm| needs_rewiring(self.rollout, vm))
                .map(request_rewire)
                .collect(),
        )
    }

    /// Stops the network's pods, which would otherwise recreate what the purge removes.
    fn stop(&self, network: &Network, actions: &mut Vec<Action>) -> StepResult {
        let disable_action = routing::plan_gate(self.host, network, false);
        let is_enabled = disable_action.is_some();
        actions.extend(disable_action);
        if let Some((gate, pod)) = network
            .gate
            .as_ref()
            .and_then(|gate| Some((gate, self.host.daemon_pod(gate)?)))
        {
            let selector = pod.spec.as_ref().and_then(|spec| spec.node_selector.as_ref());
            let is_gated = selector.is_some_and(|selector| selector.contains_key(&gate.label));
            if !is_gated && !is_deleted(pod) && !actions.contains(&Action::GateDaemonSet(gate.clone())) {
                actions.push(Action::GateDaemonSet(gate.clone()));
            }
            return Err(format!(
                "the pod {}/{} still runs",
                gate.namespace,
                pod.name_any()
            ));
        }
        pending_if(is_enabled, || "changing the Node".into())?;
        require_empty(
            self.host
                .pods_of_kind(&[PodKind::Probe])
                .map(|probe| format!("{} is stopping", probe.name()))
                .collect(),
        )
    }

    fn purge(&self, retained: &Network, removed: &Network, actions: &mut Vec<Action>) -> StepResult {
        let nodes_with_artifacts = Vec::from_iter(
            self.host
                .nodes
                .iter()
                .filter(|node| without_artifacts(node, &removed.artifacts) != ***node),
        );
        actions.extend(nodes_with_artifacts.iter().map(|node| {
            Action::RemoveNodeArtifacts((**node).clone().into(), removed.artifacts.clone().into())
        }));
        let remaining_artifacts = &self.require_network(retained)?.remaining_artifacts;
        pending_if(!remaining_artifacts.is_empty(), || {
            format!("{} has left {}", removed.name, format_list(remaining_artifacts))
        })?;
        pending_if(!nodes_with_artifacts.is_empty(), || "changing the Node".into())
    }
}

/// Returns a copy of `node` without the network's annotations, taints and conditions.
pub fn without_artifacts(node: &Node, artifacts: &Artifacts) -> Node {
    let mut node = node.clone();
    if let Some(annotations) = &mut node.metadata.annotations {
        annotations.retain(|key, _| !matches_any_glob(&artifacts.node_annotations, key));
    }
    if let Some(taints) = node.spec.as_mut().and_then(|spec| spec.taints.as_mut()) {
        taints.retain(|taint| !matches_any_glob(&artifacts.node_taints, &taint.key));
    }
    if let Some(conditions) = node.status.as_mut().and_then(|status| status.conditions.as_mut()) {
        conditions.retain(|item| {
            !matches_any_glob(
                &artifacts.node_conditions,
                item.reason.as_deref().unwrap_or_default(),
            )
        });
    }
    node
}
