//! Models the API server's objects, the operator's cache and the guests' state.

use std::{collections::BTreeMap, sync::Arc};

use brood_api::{
    checkpoint::Checkpoint,
    cocoonset::{AgentSpec, CocoonSet, CocoonSetSpec},
    fork::AbortedFork,
    hibernation::{CocoonHibernation, CocoonHibernationSpec, PodRef},
    names,
    objects::{is_deleted, is_terminated},
    snapshot::VMSnapshot,
    vm::{Annotation, MachineConfig, Report, Request},
};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod, PodCondition},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::{
    super::{
        member_id::MemberId,
        plan::plan,
        status::compute_status,
        view::{Observed, View},
    },
    Event,
};
use crate::{action::Action, simulation::converge};

#[derive(Clone)]
pub struct Objects {
    pub set: CocoonSet,
    pub pods: BTreeMap<String, Pod>,
    pub snapshots: BTreeMap<String, VMSnapshot>,
    /// The keys are pod names.
    hibernations: BTreeMap<String, CocoonHibernation>,
    hosts: Option<ConfigMap>,
    pub checkpoints: BTreeMap<String, Checkpoint>,
}

/// A machine ID and a counter of the work that the guest has done.
type GuestState = (String, u32);

pub struct Simulation {
    pub api_server: Objects,
    pub cache: Objects,
    /// The keys are pod UIDs.
    pub guests: BTreeMap<String, GuestState>,
    /// Maps each snapshot ID, which is also its digest in the model, to its source node and guest state.
    pub snapshots: BTreeMap<String, (String, GuestState)>,
    /// Maps each pod name to the state from which its next VM must resume, unless the user discarded that
    /// state.
    pub expected_state: BTreeMap<String, GuestState>,
    pub clock: i64,
}

pub fn set_condition(pod: &mut Pod, kind: &str, is_true: bool, message: Option<String>) {
    let conditions = pod
        .status
        .get_or_insert_default()
        .conditions
        .get_or_insert_default();
    conditions.retain(|condition| condition.type_ != kind);
    let status = if is_true { "True" } else { "False" }.into();
    conditions.push(PodCondition {
        type_: kind.into(),
        status,
        message,
        ..PodCondition::default()
    });
}

/// Returns whether the spec still includes the VM of `pod`.
pub fn is_desired(set: &CocoonSet, pod: &str, image: Option<&str>) -> bool {
    MemberId::all_desired(set).any(|(member_id, desired)| {
        member_id.pod_name(set) == pod && image.is_none_or(|image| image == desired.image)
    })
}

impl Simulation {
    pub fn new() -> Self {
        let agent = AgentSpec {
            image: "image".into(),
            replicas: 1,
            ..AgentSpec::default()
        };
        let mut set = CocoonSet::new(
            "set",
            CocoonSetSpec {
                agent,
                ..CocoonSetSpec::default()
            },
        );
        set.metadata.namespace = Some("default".into());
        set.metadata.uid = Some("uid".into());
        let api_server = Objects {
            set,
            pods: [].into(),
            snapshots: [].into(),
            hibernations: [].into(),
            hosts: None,
            checkpoints: [].into(),
        };
        Self {
            cache: api_server.clone(),
            api_server,
            guests: [].into(),
            snapshots: [].into(),
            expected_state: [].into(),
            clock: 0,
        }
    }

    pub fn pod_ids(&self) -> Vec<String> {
        self.api_server
            .pods
            .values()
            .filter_map(ResourceExt::uid)
            .collect()
    }

    pub fn delete_set(&mut self) {
        self.api_server.set.metadata.deletion_timestamp = Some(self.now());
    }

    pub fn now(&self) -> Time {
        Time(Timestamp::from_second(self.clock).unwrap())
    }

    fn delete_pod(&mut self, name: &str) -> Option<&mut Pod> {
        let now = self.now();
        let pod = self
            .api_server
            .pods
            .get_mut(name)
            .filter(|pod| !is_deleted(*pod))?;
        pod.metadata.deletion_timestamp = Some(now);
        Some(pod)
    }

    pub fn apply_event(&mut self, event: &Event) {
        match *event {
            Event::Edit(ref edit) => {
                let image = self.api_server.set.spec.agent.image.clone();
                edit.apply(&mut self.api_server.set.spec);
                let set = &self.api_server.set;
                self.expected_state.retain(|pod, _| {
                    is_desired(set, pod, None) && (pod == "set-tool" || image == set.spec.agent.image)
                });
            }
            Event::SetHibernation(pod, None) => drop(self.api_server.hibernations.remove(pod)),
            Event::SetHibernation(pod, Some(desire)) => {
                let spec = CocoonHibernationSpec {
                    pod_ref: PodRef { name: pod.into() },
                    desire,
                };
                self.api_server
                    .hibernations
                    .insert(pod.into(), CocoonHibernation::new(pod, spec));
            }
            Event::Delete(pod) => {
                if self.delete_pod(pod).is_some() {
                    self.expected_state.remove(pod);
                }
            }
            Event::Evict(pod) => self
                .delete_pod(pod)
                .into_iter()
                .for_each(|pod| set_condition(pod, "DisruptionTarget", true, None)),
            Event::FailPod(name) => {
                if let Some(pod) = self.api_server.pods.get_mut(name) {
                    set_condition(pod, "Ready", false, None);
                    pod.status.get_or_insert_default().phase = Some("Failed".into());
                    self.expected_state.remove(name);
                }
            }
            Event::Checkpoint(rollback_index) => {
                drop(self.create_checkpoint(rollback_index.and_then(|number| self.select_checkpoint(number))))
            }
            Event::DeleteCheckpoint(number) => {
                self.select_checkpoint(number)
                    .and_then(|name| self.api_server.checkpoints.remove(&name));
            }
            Event::Reconcile(watch_mask, write_mask) => drop(self.reconcile(watch_mask, write_mask)),
            Event::StepNodes(node_mask) => {
                let names = Vec::from_iter(self.api_server.pods.keys().cloned())
                    .into_iter()
                    .enumerate();
                names
                    .filter(|(index, _)| node_mask >> index & 1 == 1)
                    .for_each(|(_, name)| self.run_node(&name));
            }
        }
    }

    /// The bits select, in order, the set, the pods, the VMSnapshots, the hibernations and the checkpoints.
    fn sync_cache(&mut self, watch_mask: u8) {
        let cache = &mut self.cache;
        let api_server = &self.api_server;
        for kind in (0..5).filter(|kind| watch_mask >> kind & 1 == 1) {
            match kind {
                0 => cache.set.clone_from(&api_server.set),
                1 => cache.pods.clone_from(&api_server.pods),
                2 => cache.snapshots.clone_from(&api_server.snapshots),
                3 => cache.hibernations.clone_from(&api_server.hibernations),
                _ => cache.checkpoints.clone_from(&api_server.checkpoints),
            }
        }
    }

    /// Returns whether the reconcile had any work to do.
    fn reconcile(&mut self, watch_mask: u8, write_mask: u16) -> bool {
        self.collect_garbage();
        self.sync_cache(watch_mask);
        self.clock += 1;
        let Objects {
            set,
            pods,
            snapshots,
            hibernations,
            checkpoints,
            ..
        } = self.cache.clone();
        let observed = Observed {
            set: set.into(),
            pods: pods.into_values().map(Arc::new).collect(),
            snapshots: snapshots.into_values().map(Arc::new).collect(),
            image_snapshots: vec![],
            dependent_pods: vec![],
            hibernations: hibernations
                .into_iter()
                .map(|(pod, hibernation)| (pod, vec![hibernation.into()]))
                .collect(),
            hosts: self.api_server.hosts.iter().cloned().map(Arc::new).collect(),
            checkpoints: checkpoints.into_values().map(Arc::new).collect(),
            source_checkpoint: (None, vec![]),
            namespace_is_deleted: false,
            now: self.now().0,
            new_id: format!("id-{}", self.clock),
        };
        let view = View::new(&observed);
        let plan = plan(&view);
        let status = Some(compute_status(&view, None));
        let is_busy =
            !plan.actions.is_empty() || plan.requeue_after.is_some() || status != self.api_server.set.status;
        let successful = plan
            .actions
            .into_iter()
            .enumerate()
            .filter(|(index, _)| write_mask >> (index % 16) & 1 == 1);
        // The operator waits until its cache contains its own writes.
        let updated = successful.fold(0, |updated, (_, action)| {
            updated | self.apply_action(action).unwrap_or(0)
        });
        self.api_server.set.status = status;
        self.sync_cache(updated);
        is_busy
    }

    /// Returns the watch bit of the written kind, or `None` if the API server would reject the write.
    fn apply_action(&mut self, action: Action) -> Option<u8> {
        let check_uid = |name: &String| {
            (self.api_server.pods.get(name)?.uid() == self.cache.pods[name].uid()).then_some(())
        };
        match action {
            Action::SetFinalizer { present, .. } => {
                self.api_server.set.metadata.finalizers = present.then(|| vec![names::FINALIZER.into()]);
                return Some(1);
            }
            Action::Annotate { pod, entry } => {
                check_uid(&pod)?;
                self.api_server
                    .pods
                    .get_mut(&pod)?
                    .annotations_mut()
                    .extend([entry]);
            }
            Action::CreatePod(pod, _) => self.create_pod(*pod)?,
            Action::CreatePassword(_) | Action::DeleteSet(_) => return None,
            Action::ClearAbortedFork(_) => {
                self.api_server.set.annotations_mut().remove(AbortedFork::KEY);
                return Some(1);
            }
            Action::SetCheckpointStatus(checkpoint, status) => {
                return self
                    .set_checkpoint_status(&checkpoint.name_any(), *status)
                    .map(|()| 16);
            }
            Action::SetHead { set, head, spec } => {
                if let Some(spec) = spec {
                    (set.spec == self.api_server.set.spec).then_some(())?;
                    self.api_server.set.spec = *spec;
                }
                self.move_head(&head);
                return Some(1);
            }
            Action::DeletePod(name) => {
                check_uid(&name)?;
                self.delete_pod(&name);
            }
            Action::ReleasePod(name) => {
                let pod = self
                    .api_server
                    .pods
                    .get(&name)
                    .filter(|pod| **pod == self.cache.pods[&name])?;
                self.assert_is_saved(pod);
                self.api_server.pods.get_mut(&name)?.metadata.finalizers = None;
            }
            Action::ApplySnapshot(snapshot) | Action::CompleteSave { snapshot, .. } => {
                self.api_server.snapshots.insert(snapshot.name_any(), *snapshot);
                return Some(4);
            }
            Action::DeleteSnapshot(name) => {
                let is_in_use = |pod: &Pod| {
                    let is_source = MachineConfig::from_pod(pod)
                        .unwrap()
                        .source
                        .is_some_and(|source| source.snapshot == name);
                    is_source && Report::from_pod(pod).machine_id.is_none() && !is_deleted(pod)
                };
                assert!(
                    self.is_restoring() || !self.api_server.pods.values().any(is_in_use),
                    "{name} was deleted while an unstarted pod references it"
                );
                self.api_server.snapshots.remove(&name);
                return Some(4);
            }
            Action::SetHosts(hosts) => {
                self.api_server.hosts = Some(*hosts);
                return None;
            }
        }
        Some(2)
    }

    fn create_pod(&mut self, mut pod: Pod) -> Option<()> {
        (!self.api_server.pods.contains_key(&pod.name_any())).then_some(())?;
        if let Some(source) = MachineConfig::from_pod(&pod).unwrap().source {
            assert!(
                !self.snapshots.contains_key(&source.snapshot) || source.digest.is_some(),
                "a pod was forked from a stale snapshot"
            );
            assert!(source.digest.is_none() || self.api_server.snapshots.contains_key(&source.snapshot));
        }
        pod.metadata.uid = Some(format!("{}-{}", pod.name_any(), self.clock));
        pod.metadata.creation_timestamp = Some(self.now());
        let default_node = format!(
            "node-{}",
            (self.clock + i64::try_from(self.api_server.pods.len()).unwrap()) % 2
        );
        pod.spec.as_mut()?.node_name = self.cache.set.spec.node_name.clone().or(Some(default_node));
        self.api_server.pods.insert(pod.name_any(), pod);
        Some(())
    }

    /// Asserts that `pod` was saved if the policy in the operator's cache requires it.
    fn assert_is_saved(&self, pod: &Pod) {
        if self.is_aborted(pod) {
            let save_as = Request::from_pod(pod).unwrap().save_as;
            return assert_eq!(save_as, None, "the node would save the member of an aborted fork");
        }
        let report = Report::from_pod(pod);
        let set = &self.cache.set;
        if report.machine_id.is_some()
            && !is_terminated(pod)
            && !self.is_restoring()
            && MemberId::from_pod(set, pod).unwrap().is_saved_on_delete(set)
        {
            let latest = report
                .hibernation
                .filter(|_| report.is_hibernated)
                .expect("the pod was released while its VM was running")
                .snapshot;
            let snapshot = self
                .api_server
                .snapshots
                .get(&latest)
                .expect("the pod was released without a VMSnapshot");
            assert_eq!(
                self.snapshots[&snapshot.spec.digest].1,
                self.guests[&pod.uid().unwrap()]
            );
        }
    }

    /// Runs until several consecutive rounds make no writes.
    pub fn run_until_stable(&mut self) {
        let is_stable = converge(200, |round| {
            // After 20 rounds, the remaining work is waiting for timers.
            self.clock += if round < 20 { 0 } else { 60 };
            let has_written = self.reconcile(u8::MAX, u16::MAX);
            self.apply_event(&Event::StepNodes(u16::MAX));
            has_written
        });
        assert!(
            is_stable,
            "the simulation did not converge: {:#?}",
            self.api_server.set.status
        );
    }
}
