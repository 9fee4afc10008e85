//! Builds a set's VMSnapshots, and deletes those that are no longer needed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use brood_api::{
    checkpoint::Phase,
    objects::is_deleted,
    snapshot::{Purpose, VMSnapshot},
    vm::{Annotation, MachineConfig, SnapshotRef},
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    checkpoint_refs::is_pin_of,
    fingerprint::{Change, SpecFingerprint},
    member_id::MemberId,
    view::{Member, View},
};
use crate::action::Action;

/// The number of saved snapshots that are retained for each VM name.
const MAX_RETAINED_SAVES: usize = 3;

pub fn plan_cleanup(view: &View<'_>) -> Vec<Action> {
    let View {
        observed,
        set,
        members,
        ..
    } = view;
    // A VM lazily reads from its source snapshot, and restarts from it if the VM is lost.
    let pods = observed.pods.iter().chain(&observed.dependent_pods);
    let sources: HashSet<_> = pods
        .filter_map(|pod| Some(MachineConfig::from_pod(pod).ok()?.source?.snapshot))
        .collect();
    let mut saves = BTreeMap::<&str, Vec<&VMSnapshot>>::new();
    for snapshot in observed
        .snapshots
        .iter()
        .filter(|snapshot| snapshot.spec.purpose == Purpose::Saved && !is_deleted(&***snapshot))
    {
        saves.entry(&snapshot.spec.vm).or_default().push(snapshot);
    }
    let failed = observed
        .checkpoints
        .iter()
        .filter(|checkpoint| checkpoint.phase() == Phase::Failed);
    let failed = HashSet::<_>::from_iter(failed.filter_map(|checkpoint| checkpoint.uid()));
    let mut actions = Vec::new();
    for mut saves in saves.into_values() {
        saves.sort_by_key(|snapshot| Reverse(snapshot.spec.recorded_at));
        let older = saves
            .into_iter()
            .skip(MAX_RETAINED_SAVES)
            .map(ResourceExt::name_any);
        actions.extend(
            older
                .filter(|name| !sources.contains(name))
                .map(Action::DeleteSnapshot),
        );
    }
    for (name, snapshot) in &view.snapshots {
        let member_id = MemberId::from_snapshot(snapshot);
        let member = members.get(&member_id);
        let is_current = member
            .and_then(|member| member.report.hibernation.as_ref())
            .is_some_and(|snapshot_ref| snapshot_ref.snapshot == *name);
        let is_orphaned = member.is_none()
            && view
                .required_change_from(snapshot)
                .is_none_or(|change| change == Change::Replace && !set.spec.suspend);
        let delete = Action::DeleteSnapshot(name.clone());
        actions.push(match (snapshot.spec.purpose, member_id.desired_in(set)) {
            (Purpose::Fork, _) if !sources.contains(name) => delete,
            (Purpose::Checkpoint, _)
                if snapshot
                    .owner_references()
                    .iter()
                    .any(|owner| failed.contains(&owner.uid)) =>
            {
                delete
            }
            (Purpose::Restore, _)
                if view
                    .checkpoint
                    .and_then(ResourceExt::uid)
                    .is_some_and(|moved_by| is_pin_of(&moved_by, snapshot))
                    && !is_deleted(*set) =>
            {
                continue;
            }
            (Purpose::Restore, Some(_)) if view.branch_snapshot(&member_id) == Some(snapshot) => {
                match member.filter(|member| member.has_state()) {
                    Some(_) => change_purpose(view, snapshot, Purpose::Fork),
                    None => continue,
                }
            }
            (Purpose::Restore, _) => delete,
            (Purpose::Resume, _)
                if !is_current && view.resume_snapshots.get(&member_id) != Some(snapshot) =>
            {
                delete
            }
            // A checkpoint in progress may be about to reference this snapshot.
            (Purpose::Resume, _)
                if view
                    .checkpoint
                    .is_some_and(|active| active.phase() != Phase::Pending) =>
            {
                continue;
            }
            (Purpose::Resume, _) if is_orphaned && member_id.is_saved_on_delete(set) => {
                change_purpose(view, snapshot, Purpose::Saved)
            }
            (Purpose::Resume, _) if is_orphaned => delete,
            (Purpose::Resume, Some(desired))
                if !snapshot.annotations().contains_key(SpecFingerprint::KEY) =>
            {
                update_snapshot(snapshot, |snapshot| {
                    snapshot
                        .annotations_mut()
                        .extend([SpecFingerprint::new(set, desired).to_entry()])
                })
            }
            _ => continue,
        });
    }
    actions
}

pub fn build_member_snapshot(
    view: &View<'_>,
    member: &Member<'_>,
    snapshot_ref: &SnapshotRef,
    purpose: Purpose,
) -> VMSnapshot {
    let mut snapshot = VMSnapshot::from_ref(
        snapshot_ref,
        member.id.snapshot_owner(view.set),
        purpose,
        member.node(),
        view.observed.now,
    );
    snapshot
        .annotations_mut()
        .extend(member.fingerprint.as_ref().map(SpecFingerprint::to_entry));
    snapshot
}

/// Builds a second VMSnapshot for the same manifest and member in this set. The registry retains the manifest
/// while either exists.
pub fn duplicate_snapshot(
    view: &View<'_>,
    original: &VMSnapshot,
    name: String,
    purpose: Purpose,
) -> VMSnapshot {
    let snapshot_ref = SnapshotRef {
        snapshot: name,
        digest: original.spec.digest.clone(),
    };
    let owner = MemberId::from_snapshot(original).snapshot_owner(view.set);
    let mut snapshot = VMSnapshot::from_ref(
        &snapshot_ref,
        owner,
        purpose,
        original.spec.node.as_deref(),
        view.observed.now,
    );
    snapshot.annotations_mut().extend(
        SpecFingerprint::from_object(original)
            .ok()
            .flatten()
            .as_ref()
            .map(SpecFingerprint::to_entry),
    );
    snapshot
}

pub fn change_purpose(view: &View<'_>, snapshot: &VMSnapshot, purpose: Purpose) -> Action {
    update_snapshot(snapshot, |snapshot| {
        snapshot.spec.purpose = purpose;
        snapshot.spec.recorded_at = view.observed.now.as_microsecond();
    })
}

fn update_snapshot(snapshot: &VMSnapshot, change: impl FnOnce(&mut VMSnapshot)) -> Action {
    let ObjectMeta {
        name,
        labels,
        annotations,
        finalizers,
        ..
    } = snapshot.metadata.clone();
    let mut snapshot = VMSnapshot {
        metadata: ObjectMeta {
            name,
            labels,
            annotations,
            finalizers,
            ..ObjectMeta::default()
        },
        spec: snapshot.spec.clone(),
    };
    change(&mut snapshot);
    Action::ApplySnapshot(snapshot.into())
}
