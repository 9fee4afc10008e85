//! Selects the active checkpoint, and names the VMSnapshots that checkpoints reference.

use std::sync::Arc;

use brood_api::{
    checkpoint::{Checkpoint, Phase},
    objects::is_deleted,
    snapshot::VMSnapshot,
};
use kube::ResourceExt;

use super::member_id::MemberId;

/// Returns the checkpoint that is in progress, or otherwise the oldest pending one.
pub fn find_active(checkpoints: &[Arc<Checkpoint>]) -> Option<&Arc<Checkpoint>> {
    filter_unfinished(checkpoints).min_by_key(|candidate| {
        (
            candidate.phase() == Phase::Pending,
            candidate.creation_timestamp(),
            candidate.name_any(),
        )
    })
}

pub fn filter_unfinished(checkpoints: &[Arc<Checkpoint>]) -> impl Iterator<Item = &Arc<Checkpoint>> {
    checkpoints.iter().filter(|candidate| {
        !matches!(candidate.phase(), Phase::Ready | Phase::Failed) && !is_deleted(&***candidate)
    })
}

/// Returns the ID of a member's snapshot, which is also the name of its VMSnapshot.
pub fn snapshot_id(checkpoint: &Checkpoint, member_id: impl std::fmt::Display) -> String {
    format!("{}-{member_id}", checkpoint.uid().unwrap_or_default())
}

/// `moved_by` is the UID of the object that moves the head.
pub fn pin_name(moved_by: &str, member_id: &MemberId) -> String {
    format!("{moved_by}.{member_id}")
}

pub fn is_pin_of(moved_by: &str, snapshot: &VMSnapshot) -> bool {
    snapshot.metadata.name == Some(pin_name(moved_by, &MemberId::from_snapshot(snapshot)))
}
