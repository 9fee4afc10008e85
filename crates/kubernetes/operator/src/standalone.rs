//! Reconciles the hibernation and save requests of a pod that belongs to no set. The pod owns its hibernation
//! snapshot.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use brood_api::{
    names,
    objects::{is_deleted, is_terminated},
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::{HibernateReason, Request},
};
use brood_controller_runtime::queue::Key;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};

use crate::{
    action::{Action, Executor},
    cluster::{ClusterCache, kubevirt::instance_key_from_pod_key, set_key},
    cocoonset,
    hibernation::{self, HibernationContext},
    vm_pod::VmPod,
};

pub async fn reconcile(cluster: &ClusterCache, key: Key) -> Result<Option<Duration>> {
    let pods = cluster.pods.get(&key);
    let sets = pods
        .first()
        .and_then(|pod| set_key(&**pod))
        .map(|set| cluster.sets.get(&set))
        .unwrap_or_default();
    let is_instance = instance_key_from_pod_key(&key)
        .is_some_and(|instance| !cluster.kubevirt.pods.get(&instance).is_empty());
    if is_instance || sets.iter().any(|set| cocoonset::is_owner(set, &pods[0])) {
        return Ok(None);
    }
    let hibernations = cluster.hibernations_by_pod.get(&key);
    let snapshots = cluster.snapshots_by_pod.get(&key);
    let now = Timestamp::now();
    let vm_pod = pods.first().map(|pod| VmPod::new(pod));
    let requester = hibernation::find_requester(&hibernations);
    let should_hibernate = (!hibernations.is_empty()).then_some(requester.is_some());
    let actions = vm_pod
        .iter()
        .flat_map(|vm_pod| {
            plan(
                vm_pod,
                should_hibernate,
                &snapshots,
                now,
                &uuid::Uuid::new_v4().to_string(),
            )
        })
        .collect();
    let write_errors = Executor::new(cluster, &key.0, &pods).run(actions).await;
    let latest = vm_pod
        .as_ref()
        .and_then(|vm_pod| vm_pod.report.hibernation.as_ref());
    let context = HibernationContext {
        vm_pod: vm_pod.as_ref(),
        has_snapshot: latest.is_some_and(|latest| {
            snapshots
                .iter()
                .any(|snapshot| snapshot.name_any() == latest.snapshot && !is_deleted(&**snapshot))
        }),
        hibernation_requester: requester.map(hibernation::describe_requester),
        rejection: write_errors.find_rejection(),
        now,
    };
    hibernation::update_statuses(cluster, &hibernations, &context).await?;
    write_errors.into_result().map(|()| None)
}

/// `should_hibernate` is `None` if no CocoonHibernation references the pod.
fn plan(
    vm_pod: &VmPod<'_>,
    should_hibernate: Option<bool>,
    snapshots: &[Arc<VMSnapshot>],
    now: Timestamp,
    new_id: &str,
) -> Vec<Action> {
    let (requested_snapshots, mut actions) = vm_pod.plan_saves(now);
    // A request that a set left on an orphaned pod is not modified.
    let is_managed = vm_pod.request.is_standalone || should_hibernate.is_some();
    if vm_pod.is_terminating()
        || is_terminated(vm_pod.pod)
        || (!is_managed && requested_snapshots == vm_pod.request.snapshots)
    {
        return actions;
    }
    let hibernate = if is_managed {
        (should_hibernate == Some(true)).then_some(HibernateReason::Suspend)
    } else {
        vm_pod.request.hibernate
    };
    actions.extend(vm_pod.request_action(
        Request {
            hibernate,
            snapshots: requested_snapshots,
            is_standalone: is_managed,
            ..vm_pod.request.clone()
        },
        new_id,
    ));

    let Some(latest) = vm_pod.report.hibernation.as_ref().filter(|_| is_managed) else {
        return actions;
    };
    let live = snapshots
        .iter()
        .filter(|snapshot| !is_deleted(&***snapshot))
        .map(|snapshot| snapshot.name_any());
    let (current, older): (Vec<_>, Vec<_>) = live.partition(|name| *name == latest.snapshot);
    if current.is_empty() {
        let vm = names::vm_name(&vm_pod.pod.namespace().unwrap_or_default(), &vm_pod.name());
        let owner = SnapshotOwner {
            vm,
            set_uid: vm_pod.pod.uid().unwrap_or_default(),
            ..SnapshotOwner::default()
        };
        let mut snapshot = VMSnapshot::from_ref(latest, owner, Purpose::Resume, vm_pod.node(), now);
        snapshot.owner_references_mut().extend(vm_pod.pod.owner_ref(&()));
        actions.push(Action::ApplySnapshot(snapshot.into()));
    } else {
        actions.extend(older.into_iter().map(Action::DeleteSnapshot));
    }
    actions
}
