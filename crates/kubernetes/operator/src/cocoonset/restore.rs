//! Plans a rollback to a checkpoint, and the start of a new set from a checkpoint.
//!
//! Both first pin each member's snapshot with a VMSnapshot that belongs to the set, and then move the set's
//! head. After that, the checkpoint can be deleted. In a rollback no member runs until all are restored, so
//! none receives packets from the discarded state.

use std::sync::Arc;

use brood_api::{
    checkpoint::{Checkpoint, Head, Phase},
    objects::{has_finalizer, is_deleted},
    reason::{Reason, StatusDetail},
    snapshot::{Purpose, VMSnapshot},
    vm::{Annotation, HibernateReason, Request, SnapshotRef},
};
use kube::ResourceExt;

use super::{
    checkpoint_refs::{is_pin_of, pin_name, snapshot_id},
    fingerprint::{Change, SpecFingerprint},
    member_id::MemberId,
    snapshots,
    view::View,
};
use crate::action::Action;

/// Returns the actions that create the missing pins. The collector reads the same cache, so it does not
/// delete the manifests once every pin has been observed together with its original.
pub fn plan_pins(
    view: &View<'_>,
    source: &Checkpoint,
    snapshots: &[Arc<VMSnapshot>],
    moved_by: &str,
) -> Result<Vec<Action>, StatusDetail> {
    let live = snapshots.iter().filter(|snapshot| !is_deleted(&***snapshot));
    let live =
        std::collections::HashMap::<_, _>::from_iter(live.map(|snapshot| (snapshot.name_any(), snapshot)));
    let mut actions = Vec::new();
    for member in source.status.iter().flat_map(|status| &status.members) {
        let original = live.get(&snapshot_id(source, &member.member_id)).ok_or_else(|| {
            StatusDetail::new(
                Reason::CheckpointDamaged,
                format!(
                    "the checkpoint {} is missing the VMSnapshot of its member {}",
                    source.name_any(),
                    member.member_id
                ),
            )
        })?;
        let name = pin_name(moved_by, &MemberId::from_name(&member.member_id));
        if !view.snapshots.contains_key(&name) {
            actions.push(Action::ApplySnapshot(
                snapshots::duplicate_snapshot(view, original, name, Purpose::Restore).into(),
            ));
        }
    }
    Ok(actions)
}

/// Returns `None` unless the set has yet to start from its `fromCheckpoint`.
pub fn plan_branch(view: &View<'_>) -> Option<Result<Vec<Action>, StatusDetail>> {
    let is_new = view.head.is_none()
        && view.members.is_empty()
        && view.resume_snapshots.is_empty()
        && !is_deleted(view.set);
    let name = view.set.spec.from_checkpoint.as_ref().filter(|_| is_new)?;
    let (source, snapshots) = &view.observed.source_checkpoint;
    let moved_by = view.set.uid().unwrap_or_default();
    Some(
        match source
            .as_ref()
            .filter(|source| !is_deleted(&***source))
            .map(|source| (source, source.phase()))
        {
            Some((source, Phase::Ready))
                if let Some(member_id) = find_image_mismatch(view, source, snapshots) =>
            {
                Err(StatusDetail::new(
                    Reason::OtherImage,
                    format!(
                        "{} has a different image than in the checkpoint {name}; use the image in the checkpoint's status.setSpec",
                        member_id.pod_name(view.set)
                    ),
                ))
            }
            Some((source, Phase::Ready)) => {
                plan_pins(view, source, snapshots, &moved_by).map(|mut actions| {
                    let head = Head {
                        checkpoint: name.clone(),
                        moved_by,
                        is_restoring: false,
                    };
                    actions.extend(actions.is_empty().then(|| Action::SetHead {
                        set: view.observed.set.clone(),
                        head,
                        spec: None,
                    }));
                    actions
                })
            }
            None | Some((_, Phase::Failed)) => Err(StatusDetail::new(
                Reason::NoSuchCheckpoint,
                format!(
                    "the checkpoint {name} does not exist or has failed; change or remove fromCheckpoint"
                ),
            )),
            Some(_) => Ok(vec![]),
        },
    )
}

fn find_image_mismatch(
    view: &View<'_>,
    source: &Checkpoint,
    snapshots: &[Arc<VMSnapshot>],
) -> Option<MemberId> {
    let owned = snapshots
        .iter()
        .filter(|snapshot| snapshot.name_any() == snapshot_id(source, MemberId::from_snapshot(snapshot)));
    owned
        .filter(|snapshot| view.required_change_from(snapshot) == Some(Change::Replace))
        .map(|snapshot| MemberId::from_snapshot(snapshot))
        .next()
}

/// Converts the pins into the members' hibernation snapshots. A VM that is compatible with its pin keeps its
/// pod, and therefore its IP address and its connections to other members. The other VMs are deleted without
/// a save, because the undo checkpoint contains them.
pub fn plan_rollback(view: &View<'_>, head: &Head) -> Vec<Action> {
    let mut actions = Vec::new();
    let mut is_done = true;
    for (name, snapshot) in &view.snapshots {
        match (snapshot.spec.purpose, is_pin_of(&head.moved_by, snapshot)) {
            (Purpose::Restore, true) => {
                actions.push(snapshots::change_purpose(view, snapshot, Purpose::Resume))
            }
            (Purpose::Restore | Purpose::Resume, false) => actions.push(Action::DeleteSnapshot(name.clone())),
            _ => {}
        }
    }
    for member in view.members.values() {
        let is_compatible = |pin: &&&VMSnapshot| {
            let fingerprints = member
                .fingerprint
                .as_ref()
                .zip(SpecFingerprint::from_object(**pin).ok().flatten());
            fingerprints.is_some_and(|(current, pinned)| {
                matches!(
                    current.required_change(&pinned, None),
                    Change::None | Change::Move
                )
            })
        };
        let pin = view
            .snapshots
            .get(&pin_name(&head.moved_by, &member.id))
            .filter(is_compatible);
        let pin = pin.filter(|_| member.has_state() && !member.is_terminating());
        let revert = pin.map(|pin| SnapshotRef {
            snapshot: pin.name_any(),
            digest: pin.spec.digest.clone(),
        });
        is_done &= revert.is_some() && member.hibernation() == revert.as_ref();
        let request = Request {
            hibernate: Some(HibernateReason::Suspend),
            revert,
            ..Request::default()
        };
        actions.extend(match member.request_action(request, &view.observed.new_id) {
            None if pin.is_none() && !member.is_terminating() => Some(Action::DeletePod(member.name())),
            None if pin.is_none() && has_finalizer(member.pod) => Some(Action::ReleasePod(member.name())),
            request_action => request_action,
        });
    }
    if is_done && actions.is_empty() {
        let head = Head {
            is_restoring: false,
            ..head.clone()
        };
        actions.push(Action::SetHead {
            set: view.observed.set.clone(),
            head,
            spec: None,
        });
    }
    actions
}
