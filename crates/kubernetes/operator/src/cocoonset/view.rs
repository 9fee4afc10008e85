//! Holds the observed state of a CocoonSet and the values that are derived from it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Deref,
    sync::Arc,
};

use brood_api::{
    checkpoint::{Checkpoint, Head, Phase},
    cocoonset::{CocoonSet, Rebuild},
    fork::AbortedFork,
    hibernation::CocoonHibernation,
    objects::is_deleted,
    reason::Reason,
    snapshot::{Purpose, VMSnapshot},
    vm::Annotation,
};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;

use super::{
    checkpoint_refs::{find_active, pin_name},
    fingerprint::{Change, SpecFingerprint},
    member_id::MemberId,
};
use crate::{hibernation, vm_pod::VmPod};

pub struct Observed {
    pub set: Arc<CocoonSet>,
    /// The pods that have the set's label, regardless of their owner.
    pub pods: Vec<Arc<Pod>>,
    /// The VMSnapshots that have the set's label, including those of an earlier set with the same name.
    pub snapshots: Vec<Arc<VMSnapshot>>,
    /// The VMSnapshots of the VMs that the set's images reference.
    pub image_snapshots: Vec<Arc<VMSnapshot>>,
    /// The pods of the sets whose images reference one of this set's VMs.
    pub dependent_pods: Vec<Arc<Pod>>,
    /// The keys are the names of the set's existing and desired pods.
    pub hibernations: HashMap<String, Vec<Arc<CocoonHibernation>>>,
    pub hosts: Vec<Arc<ConfigMap>>,
    /// The checkpoints that reference the set's name, including those of an earlier set.
    pub checkpoints: Vec<Arc<Checkpoint>>,
    /// The checkpoint that `fromCheckpoint` references, and the VMSnapshots of that checkpoint's set.
    pub source_checkpoint: (Option<Arc<Checkpoint>>, Vec<Arc<VMSnapshot>>),
    pub namespace_is_deleted: bool,
    pub now: Timestamp,
    /// A unique ID for any request or snapshot that this plan creates.
    pub new_id: String,
}

pub struct View<'a> {
    pub observed: &'a Observed,
    pub set: &'a CocoonSet,
    pub members: BTreeMap<MemberId, Member<'a>>,
    /// The VMSnapshots that belong to this set, by name.
    pub snapshots: HashMap<String, &'a VMSnapshot>,
    /// The snapshot from which a new pod would resume, for each member.
    pub resume_snapshots: BTreeMap<MemberId, &'a VMSnapshot>,
    /// The rebuild counters from the set's status, by pod name.
    pub rebuilds: HashMap<&'a str, &'a Rebuild>,
    pub head: Option<Head>,
    pub aborted_fork: Option<AbortedFork>,
    /// The active checkpoint.
    pub checkpoint: Option<&'a Checkpoint>,
    /// The UIDs of the pods that the active checkpoint includes.
    checkpoint_pod_uids: HashSet<&'a str>,
}

pub struct Member<'a> {
    pub vm_pod: VmPod<'a>,
    pub id: MemberId,
    pub fingerprint: Option<SpecFingerprint>,
    /// The change that the spec requires, or `None` if the spec no longer includes the member.
    pub change: Option<Change>,
}

impl<'a> Deref for Member<'a> {
    type Target = VmPod<'a>;

    fn deref(&self) -> &VmPod<'a> {
        &self.vm_pod
    }
}

impl<'a> View<'a> {
    pub fn new(observed: &'a Observed) -> Self {
        let set = &*observed.set;
        let member = |pod: &'a Arc<Pod>| {
            let member_id = MemberId::from_pod(set, pod)?;
            let vm_pod = VmPod::new(pod);
            let fingerprint = SpecFingerprint::from_object(&**pod).ok().flatten();
            let change = compute_change(set, &member_id, fingerprint.as_ref(), vm_pod.node());
            Some((
                member_id.clone(),
                Member {
                    vm_pod,
                    id: member_id,
                    fingerprint,
                    change,
                },
            ))
        };
        let is_owned = |snapshot: &&VMSnapshot| {
            Some(&snapshot.spec.set_uid) == set.metadata.uid.as_ref() && !is_deleted(*snapshot)
        };
        let mut owned = Vec::from_iter(
            observed
                .snapshots
                .iter()
                .map(|snapshot| &**snapshot)
                .filter(is_owned),
        );
        owned.sort_by_key(|snapshot| snapshot.spec.recorded_at);
        let resumes = owned
            .iter()
            .filter(|snapshot| snapshot.spec.purpose == Purpose::Resume);
        let checkpoint = find_active(&observed.checkpoints).map(|active| &**active);
        let checkpoint_members = checkpoint
            .iter()
            .flat_map(|active| &active.status)
            .flat_map(|status| &status.members);
        Self {
            observed,
            set,
            head: Head::from_object(set).ok().flatten(),
            aborted_fork: AbortedFork::from_object(set).ok().flatten(),
            checkpoint,
            checkpoint_pod_uids: checkpoint_members
                .filter_map(|member| member.pod_uid.as_deref())
                .collect(),
            rebuilds: set
                .status
                .iter()
                .flat_map(|status| &status.rebuilds)
                .map(|rebuild| (&*rebuild.pod_name, rebuild))
                .collect(),
            members: observed.pods.iter().filter_map(member).collect(),
            resume_snapshots: resumes
                .map(|snapshot| (MemberId::from_snapshot(snapshot), *snapshot))
                .collect(),
            snapshots: owned
                .into_iter()
                .map(|snapshot| (snapshot.name_any(), snapshot))
                .collect(),
        }
    }

    pub fn has_snapshot(&self, name: &str, purpose: Purpose) -> bool {
        self.snapshots
            .get(name)
            .is_some_and(|snapshot| snapshot.spec.purpose == purpose)
    }

    /// Returns whether `member` is hibernated and its VMSnapshot exists.
    pub fn is_hibernated(&self, member: &Member<'_>) -> bool {
        member
            .hibernation()
            .is_some_and(|snapshot_ref| self.has_snapshot(&snapshot_ref.snapshot, Purpose::Resume))
    }

    pub fn hibernations_for(&self, member_id: &MemberId) -> &'a [Arc<CocoonHibernation>] {
        self.observed
            .hibernations
            .get(&member_id.pod_name(self.set))
            .map_or(&[], Vec::as_slice)
    }

    /// Describes the object that requests the member's hibernation, if there is one.
    pub fn hibernation_requester(&self, member_id: &MemberId) -> Option<String> {
        let suspension = self
            .set
            .spec
            .suspend
            .then(|| format!("`suspend` of the CocoonSet {}", self.set.name_any()));
        let rollback = || self.is_rolling_back().then(|| "a rollback".into());
        suspension.or_else(rollback).or_else(|| {
            hibernation::find_requester(self.hibernations_for(member_id)).map(hibernation::describe_requester)
        })
    }

    /// Returns the checkpoint that includes `member` and has not yet moved the head.
    pub fn active_checkpoint_for(&self, member: &Member<'_>) -> Option<&'a Checkpoint> {
        self.uncommitted_checkpoint().filter(|_| {
            member
                .pod
                .metadata
                .uid
                .as_deref()
                .is_some_and(|uid| self.checkpoint_pod_uids.contains(uid))
        })
    }

    fn uncommitted_checkpoint(&self) -> Option<&'a Checkpoint> {
        self.checkpoint
            .filter(|active| active.metadata.uid.as_ref() != self.head.as_ref().map(|head| &head.moved_by))
    }

    /// Returns the message with which the API server rejected a write of the previous plan.
    pub fn last_rejection(&self) -> Option<&'a str> {
        let mut conditions = self.set.status.iter().flat_map(|status| &status.conditions);
        conditions
            .find(|condition| condition.reason == Reason::RequestRefused)
            .map(|condition| &*condition.message)
    }

    /// Returns whether `member` is being removed because the fork that created it was aborted.
    pub fn is_aborted(&self, member: &Member<'_>) -> bool {
        let (Some(fork), MemberId::Agent(slot)) = (&self.aborted_fork, &member.id) else {
            return false;
        };
        fork.includes(self.set, *slot, member.pod) && (member.change.is_none() || member.is_terminating())
    }

    pub fn is_rolling_back(&self) -> bool {
        let is_saving =
            |active: &Checkpoint| active.spec.roll_back_to.is_some() && active.phase() == Phase::Saving;
        !is_deleted(self.set)
            && (self.uncommitted_checkpoint().is_some_and(is_saving)
                || self.head.as_ref().is_some_and(|head| head.is_restoring))
    }

    /// Returns the snapshot from which a member of a set with `fromCheckpoint` has yet to start.
    pub fn branch_snapshot(&self, member_id: &MemberId) -> Option<&'a VMSnapshot> {
        let pin = self
            .snapshots
            .get(&pin_name(self.set.metadata.uid.as_ref()?, member_id))?;
        Some(*pin).filter(|pin| {
            pin.spec.purpose == Purpose::Restore && self.required_change_from(pin) != Some(Change::Replace)
        })
    }

    /// Returns the saved snapshot that `image` references.
    pub fn find_saved_snapshot(&self, image: &str) -> Option<&'a VMSnapshot> {
        VMSnapshot::find_latest(
            self.observed.image_snapshots.iter().map(|snapshot| &**snapshot),
            image,
        )
    }

    /// Returns the change that resuming from `snapshot` requires, or `None` if the spec no longer includes
    /// the member.
    pub fn required_change_from(&self, snapshot: &VMSnapshot) -> Option<Change> {
        compute_change(
            self.set,
            &MemberId::from_snapshot(snapshot),
            SpecFingerprint::from_object(snapshot).ok().flatten().as_ref(),
            None,
        )
    }
}

/// An object without a fingerprint predates mutable specs, so it is assumed to match the spec.
fn compute_change(
    set: &CocoonSet,
    member_id: &MemberId,
    fingerprint: Option<&SpecFingerprint>,
    node: Option<&str>,
) -> Option<Change> {
    let desired = SpecFingerprint::new(set, member_id.desired_in(set)?);
    Some(fingerprint.unwrap_or(&desired).required_change(&desired, node))
}
