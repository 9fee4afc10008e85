//! Computes the actions for a CocoonSet from its observed state.
//!
//! The planner is stateless. A scale-up references one new snapshot in all of its pods, and the main pod is
//! requested to hold exactly the snapshots that unstarted pods reference. An action that destroys state waits
//! until the VMSnapshot that preserves that state has been observed.

mod creation;
mod member;

use std::{collections::BTreeMap, time::Duration};

use brood_api::{
    cocoonset::{CocoonSet, HibernatePolicy},
    objects::{has_finalizer, is_deleted},
    snapshot::Purpose,
    vm::{HibernateReason, Request, SnapshotRef},
};
use kube::ResourceExt;

use super::{
    checkpoint,
    fingerprint::Change,
    hosts,
    member_id::{MAIN, MemberId},
    restore, snapshots,
    view::{Member, View},
};
use crate::action::{Action, Plan};

pub fn plan(view: &View<'_>) -> Plan {
    let mut planner = Planner {
        view,
        plan: Plan::default(),
    };
    planner.run();
    planner.plan
}

struct Planner<'a> {
    view: &'a View<'a>,
    plan: Plan,
}

impl Planner<'_> {
    fn run(&mut self) {
        let View {
            observed,
            set,
            members,
            ..
        } = self.view;
        let finalizer = |present| Action::SetFinalizer {
            set: observed.set.clone(),
            present,
        };
        if !is_deleted(*set) && !has_finalizer(*set) {
            return self.add_action(finalizer(true));
        }
        // After `kubectl delete --cascade=orphan`, the VMs keep running while Kubernetes removes their owner
        // references.
        if is_deleted(*set) && set.finalizers().iter().any(|name| name == "orphan") {
            return;
        }
        self.enforce_ttl();
        checkpoint::advance(self.view, &mut self.plan);
        if let Some(head) = self
            .view
            .head
            .as_ref()
            .filter(|head| head.is_restoring && !is_deleted(*set))
        {
            return self.plan.actions.extend(restore::plan_rollback(self.view, head));
        }
        if let Some(branch_actions) = restore::plan_branch(self.view) {
            return self.plan.actions.extend(branch_actions.unwrap_or_default());
        }
        let mut forks = self.plan_fork_snapshots();
        // Requesting the snapshot together with the pods only reduces latency. It is skipped after a
        // rejection, because it would be repeated for every rejected pod.
        if self.create_missing_pods() && self.view.last_rejection().is_none() {
            forks.insert(observed.new_id.clone(), false);
        }
        for member in members.values() {
            self.reconcile_member(
                member,
                if member.id == MAIN {
                    forks.clone()
                } else {
                    BTreeMap::new()
                },
            );
        }
        self.plan.actions.extend(snapshots::plan_cleanup(self.view));
        self.complete_aborted_fork();
        if !is_deleted(*set) {
            hosts::plan_hosts_update(self.view, &mut self.plan);
        } else if has_finalizer(*set) && members.is_empty() && self.plan.actions.is_empty() {
            self.add_action(finalizer(false));
        }
    }

    fn add_action(&mut self, action: Action) {
        self.plan.actions.push(action);
    }

    fn enforce_ttl(&mut self) {
        let View { observed, set, .. } = self.view;
        let ttl = set
            .spec
            .ttl
            .as_ref()
            .and_then(|ttl| ttl.duration())
            .filter(|_| !is_deleted(*set));
        let Some(ttl) = ttl else { return };
        match checkpoint::remaining_time(set.creation_timestamp().map(|time| time.0), ttl, observed.now) {
            Duration::ZERO => self.add_action(Action::DeleteSet(observed.set.clone())),
            remaining => self.plan.requeue(remaining),
        }
    }

    fn build_request(
        &self,
        member_id: &MemberId,
        hibernate: Option<HibernateReason>,
        snapshots: BTreeMap<String, bool>,
    ) -> Request {
        let View { observed, set, .. } = self.view;
        let save_as = (member_id.is_saved_on_delete(set) && !observed.namespace_is_deleted)
            .then(|| member_id.snapshot_owner(set));
        // A VNC connection terminates in QEMU, so it would neither count as activity nor wake the VM.
        let may_idle = member_id
            .desired_in(set)
            .is_some_and(|desired| desired.vm.display_port().is_none());
        let idle_seconds = set
            .spec
            .idle_timeout
            .as_ref()
            .filter(|_| may_idle)
            .and_then(|idle| Some(idle.duration()?.as_secs()));
        Request {
            hibernate,
            snapshots,
            save_as,
            idle_seconds,
            ..Request::default()
        }
    }

    fn apply_snapshot(&mut self, member: &Member<'_>, snapshot_ref: &SnapshotRef, purpose: Purpose) {
        self.add_action(Action::ApplySnapshot(
            snapshots::build_member_snapshot(self.view, member, snapshot_ref, purpose).into(),
        ));
    }
}

/// Returns whether the set is suspended with the `release` policy, and so should have no pods.
pub fn is_released(set: &CocoonSet) -> bool {
    set.spec.suspend && set.spec.hibernate_policy == HibernatePolicy::Release
}

/// Returns whether `main` matches the spec and is either ready or hibernated on request.
pub fn can_fork(view: &View<'_>, main: &Member<'_>) -> bool {
    let is_hibernation_requested = view.hibernation_requester(&MAIN).is_some()
        && main.report.is_hibernated
        && main.has_state()
        && !main.is_terminating();
    (main.is_ready() || is_hibernation_requested)
        && (main.change == Some(Change::None)
            || is_hibernation_requested && main.change == Some(Change::Move))
}
