//! Manages the ownership and the retention of a VM's VMSnapshots.
//!
//! Kubernetes garbage-collects each VMSnapshot with its owner. Disk snapshots belong to the VM and memory
//! snapshots to the instance. Between two VMs with the same index, both belong to the pool.

use std::{cmp::Reverse, collections::HashMap};

use brood_api::{
    kubevirt::{PRESERVE_ANNOTATION, VirtualMachine, VirtualMachinePool},
    objects::is_deleted,
    snapshot::{Purpose, VMSnapshot},
    vm::{Annotation, MachineConfig},
};
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{
    observed::{Observed, is_owner},
    origin::InstanceOrigin,
    write::{Kind, Plan, Write},
};

/// The number of snapshots that are retained for each disk. A pod may still be fetching the second most
/// recent one.
const MAX_RETAINED_SAVES: usize = 2;

/// Returns the VMSnapshots with `purpose`, most recent first.
pub fn list_by_purpose(observed: &Observed, purpose: Purpose) -> Vec<&VMSnapshot> {
    let live = observed
        .snapshots
        .iter()
        .map(|snapshot| &**snapshot)
        .filter(|snapshot| !is_deleted(*snapshot));
    let mut snapshots = Vec::from_iter(live.filter(|snapshot| snapshot.spec.purpose == purpose));
    snapshots.sort_by_key(|snapshot| Reverse(snapshot.spec.recorded_at));
    snapshots
}

pub fn transfer_owner(snapshot: &VMSnapshot, owner: &impl Resource<DynamicType = ()>) -> Write {
    patch_owner(snapshot, owner, None)
}

/// If `machine` is being healed, the VMSnapshot is annotated so that the pool fills that index first.
pub fn transfer_to_pool(snapshot: &VMSnapshot, machine: &VirtualMachine, pool: &VirtualMachinePool) -> Write {
    patch_owner(snapshot, pool, machine.annotations().get(PRESERVE_ANNOTATION))
}

fn patch_owner(
    snapshot: &VMSnapshot,
    owner: &impl Resource<DynamicType = ()>,
    preserve_annotation: Option<&String>,
) -> Write {
    let metadata = json!({ "ownerReferences": [owner.owner_ref(&())], "annotations": { PRESERVE_ANNOTATION: preserve_annotation } });
    Kind::Snapshot.patch_metadata(&snapshot.metadata, metadata)
}

/// Returns whether an earlier VM preserved `snapshot` for the VM with `identity`.
pub fn is_held_by_pool(snapshot: &VMSnapshot, identity: &str) -> bool {
    snapshot.spec.set_uid == identity
        && snapshot
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "VirtualMachinePool")
}

pub fn plan_cleanup(observed: &Observed, plan: &mut Plan) {
    if let Some(machine) = observed.machine.as_ref().filter(|machine| !is_deleted(*machine)) {
        let identity = InstanceOrigin::from_machine(machine).identity;
        let mut newer = HashMap::<&str, usize>::new();
        for snapshot in list_by_purpose(observed, Purpose::Disks) {
            if is_held_by_pool(snapshot, &identity) {
                plan.actions.push(transfer_owner(snapshot, machine));
            } else if is_owner(machine, snapshot) {
                snapshot
                    .disk_names()
                    .for_each(|disk| *newer.entry(disk).or_default() += 1);
                if snapshot.disk_names().all(|disk| newer[disk] > MAX_RETAINED_SAVES) {
                    plan.actions.push(Kind::Snapshot.delete(&snapshot.metadata));
                }
            }
        }
    }
    if let Some((instance, pod)) = observed.instance.as_ref().zip(observed.pod.as_ref()) {
        let source = MachineConfig::from_pod(pod)
            .ok()
            .and_then(|machine| Some(machine.source?.snapshot));
        let older = list_by_purpose(observed, Purpose::Resume)
            .into_iter()
            .filter(|snapshot| is_owner(instance, *snapshot))
            .skip(1);
        plan.actions.extend(
            older
                .filter(|snapshot| snapshot.metadata.name != source)
                .map(|snapshot| Kind::Snapshot.delete(&snapshot.metadata)),
        );
    }
}
