//! Plans the pod of a VirtualMachineInstance.
//!
//! An instance has one pod for its lifetime, unless its guest is hibernated when that pod is deleted. The
//! Paused condition persists that fact, so such a pod is released only after the condition has been written.

mod status;

use brood_api::{
    kubevirt::{
        NAME_LABEL, VirtualMachine, VirtualMachineInstance,
        instance::{EvictionStrategy, InstanceStatus},
        pool::Preservation,
    },
    names,
    objects::{has_finalizer, is_condition_true, is_deleted, is_terminated},
    reason::{Reason, StatusDetail},
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::{Annotation, HibernateReason, MachineConfig, Request, SnapshotSource},
};
use brood_controller_runtime::conditions::find_true_condition;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{
    launcher::Launcher,
    observed::{Observed, is_owner},
    origin::InstanceOrigin,
    snapshots,
    write::{Kind, Plan},
};
use crate::{
    hibernation::{self, HibernationContext},
    vm_pod::VmPod,
};

pub const PAUSED: &str = "Paused";

/// An instance together with its pod, if it has one.
pub struct InstanceView<'a> {
    observed: &'a Observed,
    pub instance: &'a VirtualMachineInstance,
    vm_pod: Option<VmPod<'a>>,
    previous_status: InstanceStatus,
}

pub fn plan(observed: &Observed, plan: &mut Plan) {
    let instance_view = InstanceView::new(observed);
    match (&instance_view, &observed.pod) {
        // The instance no longer exists, so the pod is retained only until its disks are saved.
        (None | Some(InstanceView { vm_pod: None, .. }), Some(pod)) if is_deleted(pod) => {
            release_finalizer(&VmPod::new(pod), plan)
        }
        _ => {}
    }
    instance_view
        .iter()
        .for_each(|instance_view| instance_view.plan(plan));
}

/// Removes the next finalizer. The node then shuts the guest down, and terminates the pod after its disks
/// have a VMSnapshot.
fn release_finalizer(vm_pod: &VmPod<'_>, plan: &mut Plan) {
    let is_present = |name: &&str| vm_pod.pod.finalizers().iter().any(|finalizer| finalizer == name);
    let next_finalizer = [names::FINALIZER]
        .into_iter()
        .chain((!vm_pod.has_state()).then_some(names::DISKS_FINALIZER))
        .find(is_present);
    plan.actions
        .extend(next_finalizer.map(|name| Kind::Pod.set_finalizer(&vm_pod.pod.metadata, name, false)));
}

impl<'a> InstanceView<'a> {
    pub fn new(observed: &'a Observed) -> Option<Self> {
        let instance = observed.instance.as_ref()?;
        let vm_pod = observed
            .pod
            .as_ref()
            .filter(|pod| is_owner(instance, *pod))
            .map(VmPod::new);
        Some(Self {
            observed,
            instance,
            vm_pod,
            previous_status: instance.status.clone().unwrap_or_default(),
        })
    }

    fn plan(&self, plan: &mut Plan) {
        let instance = &self.instance.metadata;
        let is_terminating = is_deleted(self.instance);
        match &self.vm_pod {
            // After `kubectl delete --cascade=orphan`, Kubernetes is removing the pod's owner reference.
            _ if self.instance.finalizers().iter().any(|name| name == "orphan") => {}
            _ if !is_terminating && !has_finalizer(self.instance) => plan
                .actions
                .push(Kind::Instance.set_finalizer(instance, names::FINALIZER, true)),
            Some(vm_pod) => self.reconcile_pod(vm_pod, plan),
            None if is_terminating && has_finalizer(self.instance) => {
                plan.actions
                    .push(match self.unused_memory_snapshot().zip(self.memory_successor()) {
                        Some((snapshot, machine)) => snapshots::transfer_owner(snapshot, machine),
                        None => Kind::Instance.set_finalizer(instance, names::FINALIZER, false),
                    })
            }
            None if self.needs_pod() && self.observed.pod.is_none() => self.create_pod(plan),
            None => {}
        }
    }

    fn was_paused(&self) -> bool {
        find_true_condition(&self.previous_status.conditions, PAUSED).is_some()
    }

    fn needs_pod(&self) -> bool {
        !is_deleted(self.instance)
            && !self.previous_status.phase.is_final()
            && (self.previous_status.active_pods.is_empty() || self.was_paused())
    }

    fn preservation_on_delete(&self) -> Option<Preservation> {
        self.observed
            .owned_instance()
            .and(self.observed.preservation_on_delete())
    }

    /// Returns the owning VM if it is being deleted and its memory must be preserved.
    fn memory_successor(&self) -> Option<&'a VirtualMachine> {
        self.observed
            .machine
            .as_ref()
            .filter(|_| self.preservation_on_delete() == Some(Preservation::Online))
    }

    /// Returns the hibernation snapshot from which the instance's next pod would have resumed.
    fn unused_memory_snapshot(&self) -> Option<&'a VMSnapshot> {
        let is_unused = self.was_paused()
            || (self.previous_status.active_pods.is_empty() && !self.previous_status.phase.is_final());
        let latest = snapshots::list_by_purpose(self.observed, Purpose::Resume)
            .into_iter()
            .next();
        latest.filter(|snapshot| is_unused && is_owner(self.instance, *snapshot))
    }

    fn build_launcher(&self) -> anyhow::Result<Launcher> {
        let origin = InstanceOrigin::from_instance(self.instance);
        let saves = snapshots::list_by_purpose(self.observed, Purpose::Disks);
        let is_provisioned = |disk: &str| {
            saves.iter().any(|save| {
                save.spec.set_uid == origin.identity && save.disk_names().any(|saved| saved == disk)
            })
        };
        let needs_claim =
            |source: &str, disk: &str| !self.observed.data_volumes.contains(source) && !is_provisioned(disk);
        Launcher::new(
            &self.instance.name_any(),
            &self.instance.spec,
            &origin,
            needs_claim,
        )
    }

    fn create_pod(&self, plan: &mut Plan) {
        let Ok(Launcher { mut pod, mut machine }) = self.build_launcher() else {
            return;
        };
        let hibernation_snapshots = snapshots::list_by_purpose(self.observed, Purpose::Resume);
        let identity = InstanceOrigin::from_instance(self.instance).identity;
        // The instance takes ownership of the snapshot before using it, so that no later instance can resume
        // from it again.
        if let Some(snapshot) = hibernation_snapshots
            .iter()
            .find(|snapshot| snapshots::is_held_by_pool(snapshot, &identity))
        {
            let is_compatible = MachineConfig::from_object(*snapshot)
                .ok()
                .flatten()
                .is_some_and(|saved| saved.domain == machine.domain);
            return plan.actions.push(if is_compatible {
                snapshots::transfer_owner(snapshot, self.instance)
            } else {
                Kind::Snapshot.delete(&snapshot.metadata)
            });
        }
        machine.source = hibernation_snapshots
            .iter()
            .find(|snapshot| is_owner(self.instance, **snapshot))
            .map(|snapshot| SnapshotSource {
                snapshot: snapshot.name_any(),
                digest: Some(snapshot.spec.digest.clone()),
                keep_identity: true,
                ..SnapshotSource::default()
            });
        let request = Request {
            id: self.observed.new_id.clone(),
            ..self.build_request(&machine, self.is_hibernation_requested(&machine))
        };
        pod.annotations_mut()
            .extend([machine.to_entry(), request.to_entry()]);
        pod.owner_references_mut()
            .extend(self.instance.controller_owner_ref(&()));
        plan.actions.push(Kind::Pod.create(&pod));
    }

    fn is_hibernation_requested(&self, machine: &MachineConfig) -> bool {
        hibernation::find_requester(&self.observed.hibernations).is_some()
            && hibernation_blocker(machine).is_none()
    }

    fn build_request(&self, machine: &MachineConfig, should_hibernate: bool) -> Request {
        let has_persistent_disks = machine
            .domain
            .as_ref()
            .is_some_and(|domain| domain.persistent_drives().next().is_some());
        let owner = self
            .instance
            .owner_references()
            .iter()
            .find(|owner| owner.kind == "VirtualMachine")
            .cloned();
        let persists_disks = self.preservation_on_delete() != Some(Preservation::Disabled)
            && !self.observed.namespace_is_deleted;
        let mut disk_owner = owner.filter(|_| has_persistent_disks && persists_disks);
        disk_owner.iter_mut().for_each(|owner| {
            owner.controller = None;
            owner.block_owner_deletion = None;
        });
        Request {
            hibernate: should_hibernate.then_some(HibernateReason::Suspend),
            disk_owner,
            ..Request::default()
        }
    }

    /// Returns whether the guest of a terminating pod will resume in another pod.
    fn will_resume(&self, vm_pod: &VmPod<'_>) -> bool {
        let is_desired = if is_deleted(self.instance) {
            self.preservation_on_delete() == Some(Preservation::Online)
        } else {
            let migrates = self
                .instance
                .spec
                .eviction_strategy
                .is_some_and(|strategy| strategy != EvictionStrategy::None);
            vm_pod.request.hibernate.is_some()
                || (migrates && is_condition_true(vm_pod.pod, "DisruptionTarget"))
        };
        is_desired
            && !self.observed.namespace_is_deleted
            && vm_pod.has_state()
            && hibernation_blocker(&vm_pod.machine).is_none()
    }

    /// Returns the VMSnapshot that fulfils the current hibernation request.
    fn find_hibernation_snapshot(&self, vm_pod: &VmPod<'_>) -> Option<&'a VMSnapshot> {
        let snapshot_ref = vm_pod.hibernation()?;
        snapshots::list_by_purpose(self.observed, Purpose::Resume)
            .into_iter()
            .find(|snapshot| snapshot.metadata.name.as_ref() == Some(&snapshot_ref.snapshot))
    }

    fn reconcile_pod(&self, vm_pod: &VmPod<'_>, plan: &mut Plan) {
        let pod = &vm_pod.pod.metadata;
        if !vm_pod.is_terminating()
            && (is_deleted(self.instance) || (is_terminated(vm_pod.pod) && self.is_paused()))
        {
            return plan.actions.push(Kind::Pod.delete(pod));
        }
        let should_hibernate = match vm_pod.is_terminating() {
            false => self.is_hibernation_requested(&vm_pod.machine),
            true if has_finalizer(vm_pod.pod) && vm_pod.has_state() => self.will_resume(vm_pod),
            true => vm_pod.request.hibernate.is_some(),
        };
        let annotation = vm_pod.request_annotation(
            self.build_request(&vm_pod.machine, should_hibernate),
            &self.observed.new_id,
        );
        if let Some((key, value)) = annotation.filter(|_| !is_terminated(vm_pod.pod)) {
            return plan
                .actions
                .push(Kind::Pod.patch_metadata(pod, json!({ "annotations": { key: value } })));
        }
        let has_snapshot = self.ensure_snapshot(vm_pod, plan);
        if !vm_pod.is_terminating() {
            let mut labels = self.instance.labels().clone();
            labels.retain(|key, value| key != NAME_LABEL && vm_pod.pod.labels().get(key) != Some(value));
            return plan.actions.extend(
                (!labels.is_empty()).then(|| Kind::Pod.patch_metadata(pod, json!({ "labels": labels }))),
            );
        }
        let has_durable_disks = vm_pod.request.disk_owner.is_some()
            || vm_pod
                .machine
                .domain
                .as_ref()
                .is_some_and(|domain| domain.claim_names().next().is_some());
        let is_ready_to_release = match should_hibernate {
            _ if !vm_pod.has_state() || !has_finalizer(vm_pod.pod) => true,
            true => has_snapshot && (self.was_paused() || is_deleted(self.instance)),
            // A hibernated guest is woken to shut down, because its disks would otherwise lack the data in
            // its page cache.
            false => {
                !has_durable_disks
                    || !vm_pod.report.is_hibernated
                    || (vm_pod.has_acknowledged() && vm_pod.report.error.is_some())
            }
        };
        if is_ready_to_release {
            release_finalizer(vm_pod, plan);
        }
    }

    /// Returns whether the hibernation has a VMSnapshot with the correct owner, and plans the missing write
    /// otherwise.
    fn ensure_snapshot(&self, vm_pod: &VmPod<'_>, plan: &mut Plan) -> bool {
        let Some(snapshot_ref) = vm_pod.hibernation() else {
            return false;
        };
        match (self.find_hibernation_snapshot(vm_pod), self.memory_successor()) {
            (Some(snapshot), Some(machine)) if !is_owner(machine, snapshot) => {
                plan.actions.push(snapshots::transfer_owner(snapshot, machine))
            }
            (Some(_), _) => return true,
            (None, _) => {
                let name = self.instance.name_any();
                let identity = InstanceOrigin::from_instance(self.instance).identity;
                let vm = names::vm_name(&self.instance.namespace().unwrap_or_default(), &name);
                let owner = SnapshotOwner {
                    vm,
                    set_uid: identity,
                    ..SnapshotOwner::default()
                };
                let mut snapshot = VMSnapshot::from_ref(
                    snapshot_ref,
                    owner,
                    Purpose::Resume,
                    vm_pod.node(),
                    self.observed.now,
                );
                snapshot.labels_mut().insert(NAME_LABEL.into(), name);
                snapshot.annotations_mut().extend([vm_pod.machine.to_entry()]);
                snapshot
                    .owner_references_mut()
                    .extend(self.instance.owner_ref(&()));
                plan.actions.push(Kind::Snapshot.create(&snapshot));
            }
        }
        false
    }

    /// Returns whether the instance is hibernated, or is waiting for a new pod to resume it.
    fn is_paused(&self) -> bool {
        match &self.vm_pod {
            None => self.was_paused(),
            Some(vm_pod) if vm_pod.report.machine_id.is_none() => {
                self.was_paused() && (vm_pod.is_terminating() || !is_terminated(vm_pod.pod))
            }
            Some(vm_pod)
                if is_terminated(vm_pod.pod) || (vm_pod.is_terminating() && !has_finalizer(vm_pod.pod)) =>
            {
                self.was_paused() && vm_pod.request.hibernate.is_some()
            }
            Some(vm_pod) => self.find_hibernation_snapshot(vm_pod).is_some(),
        }
    }
}

pub fn is_starting(status: &InstanceStatus) -> bool {
    status.conditions[0].reason == Reason::GuestNotRunning
}

fn hibernation_blocker(machine: &MachineConfig) -> Option<String> {
    machine.domain.as_ref()?.device_config.find_hibernation_blocker()
}

pub fn hibernation_context<'a>(
    observed: &Observed,
    instance_view: Option<&'a InstanceView<'a>>,
) -> HibernationContext<'a> {
    let vm_pod = instance_view.and_then(|instance_view| instance_view.vm_pod.as_ref());
    let requester = hibernation::find_requester(&observed.hibernations);
    let blocker = vm_pod
        .filter(|_| requester.is_some())
        .and_then(|vm_pod| hibernation_blocker(&vm_pod.machine));
    HibernationContext {
        vm_pod,
        has_snapshot: instance_view
            .zip(vm_pod)
            .is_some_and(|(instance_view, vm_pod)| instance_view.find_hibernation_snapshot(vm_pod).is_some()),
        hibernation_requester: requester.map(hibernation::describe_requester),
        rejection: blocker.map(|blocker| {
            StatusDetail::new(
                Reason::CannotHibernate,
                format!("the VM cannot hibernate, because {blocker}"),
            )
        }),
        now: observed.now,
    }
}
