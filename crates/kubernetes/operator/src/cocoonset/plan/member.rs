//! Plans the hibernation, replacement and deletion of an existing member.
//!
//! A VM moves to a new pod by hibernating. Hibernation is requested before the pod is deleted, and that
//! request distinguishes a migration from a deletion by the user.

use std::{collections::BTreeMap, time::Duration};

use brood_api::{
    checkpoint::Phase,
    objects::{has_finalizer, is_condition_true, is_terminated},
    probe::Probes,
    reason::Reason,
    snapshot::Purpose,
    vm::{Annotation, HibernateReason, Request},
};
use brood_controller_runtime::backoff::Backoff;
use kube::ResourceExt;

use super::{Planner, is_released};
use crate::action::Action;
use crate::cocoonset::{
    checkpoint_refs::snapshot_id,
    fingerprint::{Change, SpecFingerprint},
    objects,
    view::{Member, View},
};

/// A failed pod is retained for this delay, which limits the replacement rate and lets users inspect the
/// failure.
const REBUILD_BACKOFF: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(300));

impl Planner<'_> {
    pub(super) fn reconcile_member(&mut self, member: &Member<'_>, mut snapshots: BTreeMap<String, bool>) {
        let view @ View { observed, .. } = self.view;
        let (saves, save_actions) = member.plan_saves(observed.now);
        snapshots.extend(saves);
        self.plan.actions.extend(save_actions);

        let checkpoint = view
            .active_checkpoint_for(member)
            .filter(|_| !member.is_terminating());
        let pausing_checkpoint = checkpoint.filter(|checkpoint| checkpoint.spec.roll_back_to.is_none());
        let pause = pausing_checkpoint.map(|checkpoint| snapshot_id(checkpoint, &member.id));
        snapshots.extend(
            pause
                .clone()
                .zip(pausing_checkpoint.map(|checkpoint| checkpoint.phase() == Phase::Saving)),
        );
        let hibernate_reason = self.hibernate_reason(member);
        let has_snapshots = !snapshots.is_empty();
        // A hibernated VM is not woken only to be deleted.
        let hibernate = hibernate_reason.or(member.request.hibernate.filter(|_| member.is_terminating()));
        let is_aborted = view.is_aborted(member);
        let mut request = Request {
            pause,
            ..self.build_request(&member.id, hibernate, snapshots)
        };
        request.save_as.take_if(|_| is_aborted);
        let request_action = member.request_action(request, &observed.new_id);
        let purpose = if hibernate_reason == Some(HibernateReason::FinalSnapshot) {
            Purpose::Saved
        } else {
            Purpose::Resume
        };
        let acknowledged = member
            .hibernation()
            .filter(|_| hibernate_reason.is_some() && request_action.is_none());
        // This includes a hibernation that ended before its VMSnapshot was created, whose manifest would
        // otherwise leak.
        let latest = acknowledged.or(member
            .report
            .hibernation
            .as_ref()
            .filter(|_| !member.is_terminating()));
        let unregistered = latest.filter(|latest| !view.has_snapshot(&latest.snapshot, purpose));
        unregistered
            .into_iter()
            .for_each(|latest| self.apply_snapshot(member, latest, purpose));
        let is_persisted = (acknowledged.is_some() && unregistered.is_none()) || !member.has_state();

        if member.is_terminating() {
            if !has_finalizer(member.pod) {
                return;
            }
            // An aborted member can start at any moment, so `save_as` is cleared even before it has state.
            // Otherwise its node would save it after the release.
            if let Some(request_action) = request_action.filter(|_| member.has_state() || is_aborted) {
                self.add_action(request_action);
            } else if (hibernate_reason.is_none() || is_persisted) && !has_snapshots {
                // A VM that the user deleted restarts from its image, not from an earlier hibernation.
                let is_discarded = member.has_state() && hibernate_reason != Some(HibernateReason::Suspend);
                self.add_action(
                    match view.resume_snapshots.get(&member.id).filter(|_| is_discarded) {
                        Some(snapshot) => Action::DeleteSnapshot(snapshot.name_any()),
                        None => Action::ReleasePod(member.name()),
                    },
                );
            }
        } else if checkpoint.is_none()
            && (self.should_delete_pod(member)
                || (self.needs_new_pod(member) && request_action.is_none() && is_persisted && !has_snapshots))
        {
            self.add_action(Action::DeletePod(member.name()));
        } else {
            self.plan.actions.extend(request_action);
            self.update_in_place(member);
        }
    }

    /// Spec changes are deferred while a VM's hibernation is requested.
    fn effective_change(&self, member: &Member<'_>) -> Option<Change> {
        let is_hibernation_requested =
            member.has_state() && self.view.hibernation_requester(&member.id).is_some();
        member.change.map(|change| {
            if is_hibernation_requested {
                Change::None
            } else {
                change
            }
        })
    }

    fn needs_new_pod(&self, member: &Member<'_>) -> bool {
        matches!(self.effective_change(member), Some(Change::Move | Change::Reboot))
            || is_released(self.view.set)
    }

    fn should_delete_pod(&mut self, member: &Member<'_>) -> bool {
        let View { observed, set, .. } = self.view;
        let (Some(desired), false) = (
            member.id.desired_in(set),
            self.effective_change(member) == Some(Change::Replace),
        ) else {
            return true;
        };
        if !is_terminated(member.pod) {
            // The pod was created before the saved snapshot that its image references.
            let is_unstarted = member.machine.source.is_none() && !member.has_state();
            return is_unstarted && self.view.find_saved_snapshot(desired.image).is_some();
        }
        let failures = self
            .view
            .rebuilds
            .get(&*member.name())
            .map_or(1, |rebuild| rebuild.failures.unsigned_abs());
        let delay = REBUILD_BACKOFF.delay(failures.saturating_sub(1));
        let remaining = delay
            .checked_sub(member.age(observed.now))
            .filter(|remaining| !remaining.is_zero());
        remaining
            .into_iter()
            .for_each(|remaining| self.plan.requeue(remaining));
        remaining.is_none()
    }

    /// Returns the reason to hibernate `member`, or `None` if it should run.
    fn hibernate_reason(&self, member: &Member<'_>) -> Option<HibernateReason> {
        let should_hibernate =
            self.view.hibernation_requester(&member.id).is_some() || self.needs_new_pod(member);
        if !member.is_terminating() {
            return should_hibernate.then_some(HibernateReason::Suspend);
        }
        if !member.has_state() || self.view.observed.namespace_is_deleted || self.view.is_aborted(member) {
            return None;
        }
        let will_resume = match member.request.hibernate {
            Some(hibernate_reason) => hibernate_reason == HibernateReason::Suspend,
            None => {
                should_hibernate
                    || is_condition_true(member.pod, "DisruptionTarget")
                    || member.report.is_hibernated
            }
        };
        if will_resume && member.change.is_some() {
            Some(HibernateReason::Suspend)
        } else {
            member
                .id
                .is_saved_on_delete(self.view.set)
                .then_some(HibernateReason::FinalSnapshot)
        }
    }

    fn update_in_place(&mut self, member: &Member<'_>) {
        let Some(desired) = member.id.desired_in(self.view.set) else {
            return;
        };
        // The Secret that existed at pod creation may have belonged to an earlier set, and been
        // garbage-collected since.
        if let Some((vnc, error)) = member.machine.vnc.as_ref().zip(member.report.error.as_ref())
            && error.reason == Reason::CreateContainerConfigError
        {
            self.add_action(Action::CreatePassword(objects::build_password_secret(
                self.view.set,
                vnc,
            )));
        }
        let probes = Some(desired.probes())
            .filter(|probes| Probes::from_pod(member.pod).ok().as_ref() != Some(probes));
        let fingerprint = member
            .fingerprint
            .is_none()
            .then(|| SpecFingerprint::new(self.view.set, desired));
        for entry in probes
            .map(|probes| probes.to_entry())
            .into_iter()
            .chain(fingerprint.map(|fingerprint| fingerprint.to_entry()))
        {
            self.add_action(Action::Annotate {
                pod: member.name(),
                entry,
            });
        }
    }
}
