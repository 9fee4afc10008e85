//! Plans the VMs of a VirtualMachinePool and computes the pool's status.
//!
//! A VM's status reports it as unready as soon as its restart is requested, so counting unready VMs is
//! sufficient to enforce `maxUnavailable`. The planner is stateless.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use brood_api::{
    kubevirt::{
        NAME_LABEL, PRESERVE_ANNOTATION, VirtualMachine, VirtualMachinePool,
        machine::StateChange,
        pool::{Autohealing, PoolStatus, SelectionPolicy},
    },
    names,
    objects::is_deleted,
    reason::{Reason, StatusDetail},
    snapshot::VMSnapshot,
};
use brood_controller_runtime::conditions::build_conditions;
use k8s_openapi::{
    api::apps::v1::ControllerRevision, apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp,
};
use kube::{ResourceExt, core::Selector};
use serde_json::json;

use super::{order, revision::Revision};
use crate::{
    cluster::pool_member::{Member, index_of},
    kubevirt::{
        observed::is_owner,
        origin::IDENTITY_ANNOTATION,
        write::{Kind, Plan, Write},
    },
};

/// The limit keeps the status current and lets a pause take effect promptly.
const MAX_WRITES_PER_PLAN: usize = 250;
const DEFAULT_UNAVAILABLE_PERCENT: usize = 25;
const DEFAULT_FAILED_STARTS: i32 = 3;
const DEFAULT_FAILING_DURATION: Duration = Duration::from_secs(300);
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

/// Looks up the details that the planner needs for only a few VMs, by name.
pub trait PoolLookup {
    /// Returns the VM named `name`, regardless of its owner.
    fn get_machine(&self, name: &str) -> Option<VirtualMachine>;
    fn exists(&self, name: &str) -> bool;
    /// Returns the identity of an earlier VM whose state the pool holds.
    fn preserved_identity(&self, pool: &VirtualMachinePool, name: &str) -> Option<String>;
    /// Returns the VMSnapshots of the VMs that autohealing deleted.
    fn healing_snapshots(&self, pool: &str) -> Vec<Arc<VMSnapshot>>;
    fn node_labels(&self, name: &str) -> BTreeMap<String, String>;
}

pub struct View<'a> {
    pool: &'a VirtualMachinePool,
    lookup: &'a dyn PoolLookup,
    now: Timestamp,
    desired: Revision,
    /// The pool's ControllerRevisions, each with its parsed content.
    revisions: Vec<(&'a ControllerRevision, Option<Revision>)>,
    /// The name of the revision that matches the pool's template.
    current: Option<&'a str>,
    /// The VMs that the pool owns and selects, excluding those that are being deleted.
    members: Vec<&'a Member>,
    terminating: Vec<&'a Member>,
    unselected: Vec<&'a Member>,
}

impl<'a> View<'a> {
    /// `members` and `revisions` may include those of an earlier pool with the same name.
    pub fn new(
        pool: &'a VirtualMachinePool,
        members: &'a [Arc<Member>],
        revisions: &'a [Arc<ControllerRevision>],
        lookup: &'a dyn PoolLookup,
        now: Timestamp,
    ) -> Self {
        let owned = members
            .iter()
            .map(|member| &**member)
            .filter(|member| Some(&*member.owner) == pool.metadata.uid.as_deref());
        let (terminating, active): (Vec<_>, Vec<_>) = owned.partition(|member| member.is_terminating);
        let (members, unselected) = active
            .into_iter()
            .partition(|member| order::matches_selector(&pool.spec.selector, member));
        let revisions = revisions
            .iter()
            .map(|stored_revision| &**stored_revision)
            .filter(|stored_revision| is_owner(pool, *stored_revision));
        let revisions = Vec::from_iter(
            revisions.map(|stored_revision| (stored_revision, Revision::from_stored(stored_revision))),
        );
        let desired = Revision::from_pool(pool);
        let current = revisions
            .iter()
            .find(|(_, revision)| revision.as_ref() == Some(&desired))
            .and_then(|(stored_revision, _)| stored_revision.metadata.name.as_deref());
        Self {
            pool,
            lookup,
            now,
            desired,
            revisions,
            current,
            members,
            terminating,
            unselected,
        }
    }

    fn replicas(&self) -> usize {
        self.pool.spec.replicas.try_into().unwrap_or_default()
    }

    fn is_current(&self, member: &Member) -> bool {
        Some(member.revision()) == self.current
    }

    pub fn plan(&self) -> Plan {
        let spec = &self.pool.spec;
        let mut plan = Plan::default();
        if spec.paused == Some(true) || is_deleted(self.pool) {
            return plan;
        }
        let Some(current) = self.current else {
            let number = self
                .revisions
                .iter()
                .map(|(stored_revision, _)| stored_revision.revision)
                .max()
                .unwrap_or_default()
                + 1;
            plan.actions
                .push(Kind::Revision.create(&self.desired.to_stored(self.pool, number)));
            return plan;
        };
        plan.actions.extend(
            self.unselected
                .iter()
                .filter_map(|member| self.release_member(member)),
        );
        let scale_in = spec.scale_in_strategy.clone().unwrap_or_default();
        if self.members.len() > self.replicas()
            && scale_in.opportunistic.is_none()
            && scale_in.unmanaged.is_none()
        {
            let surplus = self.sorted(
                self.members.clone(),
                scale_in
                    .proactive
                    .and_then(|proactive| proactive.selection_policy),
            );
            plan.actions.extend(
                surplus
                    .iter()
                    .take((self.members.len() - self.replicas()).min(MAX_WRITES_PER_PLAN))
                    .map(|member| Kind::Machine.delete(&member.metadata())),
            );
            return plan;
        }
        // A terminating VM still counts as a replica, so that its replacement reuses its index.
        let missing = self
            .replicas()
            .saturating_sub(self.members.len() + self.terminating.len() + self.unselected.len());
        plan.actions.extend(
            self.free_indexes()
                .take(missing.min(MAX_WRITES_PER_PLAN))
                .map(|index| self.create_machine(current, index)),
        );

        let (unhealthy, healthy): (Vec<&Member>, _) = match &spec.autohealing {
            Some(policy) => self
                .members
                .iter()
                .partition(|member| self.is_unhealthy(member, policy, &mut plan)),
            None => (vec![], self.members.clone()),
        };
        plan.actions
            .extend(unhealthy.into_iter().take(MAX_WRITES_PER_PLAN).map(|member| {
                match member.is_preserved {
                    // Even a VM without data volumes can have disk snapshots from an earlier template.
                    false => Kind::Machine.patch_metadata(
                        &member.metadata(),
                        json!({ "annotations": { PRESERVE_ANNOTATION: "disks" } }),
                    ),
                    true => Kind::Machine.delete(&member.metadata()),
                }
            }));
        let update = spec.update_strategy.clone().unwrap_or_default();
        if update.unmanaged.is_none() {
            let outdated = healthy.iter().filter(|member| !self.is_current(member));
            plan.actions.extend(
                outdated
                    .take(MAX_WRITES_PER_PLAN)
                    .filter_map(|member| self.update_machine(current, member)),
            );
        }
        if update.unmanaged.is_none() && update.opportunistic.is_none() {
            plan.actions.extend(self.plan_restarts(
                healthy,
                update.proactive.and_then(|proactive| proactive.selection_policy),
            ));
        }
        let used = HashSet::<&str>::from_iter(
            self.members
                .iter()
                .map(|member| member.revision())
                .chain([current]),
        );
        let unused = self
            .revisions
            .iter()
            .filter(|(stored_revision, _)| !used.contains(&*stored_revision.name_any()));
        plan.actions
            .extend(unused.map(|(stored_revision, _)| Kind::Revision.delete(&stored_revision.metadata)));
        plan
    }

    fn sorted(&self, mut members: Vec<&'a Member>, policy: Option<SelectionPolicy>) -> Vec<&'a Member> {
        order::sort_by_policy(&mut members, policy.as_ref(), |member| {
            self.lookup.node_labels(&member.name)
        });
        members
    }

    /// Returns the full VM, or `None` if it has changed since `member` was observed.
    fn get_machine(&self, member: &Member) -> Option<VirtualMachine> {
        self.lookup
            .get_machine(&member.name)
            .filter(|machine| machine.metadata.resource_version == member.metadata().resource_version)
    }

    fn release_member(&self, member: &Member) -> Option<Write> {
        let mut machine = self.get_machine(member)?;
        machine
            .owner_references_mut()
            .retain(|owner| *owner.uid != *member.owner);
        Some(Kind::Machine.patch_metadata(
            &machine.metadata,
            json!({ "ownerReferences": machine.owner_references() }),
        ))
    }

    /// The indexes of healed VMs come first, because preserved disks are tied to an index.
    fn free_indexes(&self) -> impl Iterator<Item = u32> {
        let name = self.pool.name_any();
        let snapshots = self.lookup.healing_snapshots(&name);
        let machines = snapshots
            .iter()
            .filter_map(|snapshot| snapshot.labels().get(NAME_LABEL));
        let healed = BTreeSet::from_iter(machines.map(|machine| index_of(machine)));
        let first = healed.clone().into_iter();
        first
            .chain((0..).filter(move |index| !healed.contains(index)))
            .filter(move |index| !self.lookup.exists(&names::member_pod_name(&name, index)))
    }

    fn create_machine(&self, current: &str, index: u32) -> Write {
        let mut machine = self.desired.create_machine(current, self.pool, index);
        let identity = self.lookup.preserved_identity(self.pool, &machine.name_any());
        machine
            .annotations_mut()
            .extend(identity.map(|identity| (IDENTITY_ANNOTATION.into(), identity)));
        Kind::Machine.create(&machine)
    }

    fn update_machine(&self, current: &str, member: &Member) -> Option<Write> {
        let previous = self
            .revisions
            .iter()
            .find(|(stored_revision, _)| stored_revision.metadata.name.as_deref() == Some(member.revision()));
        let mut machine = self.get_machine(member)?;
        self.desired.apply(
            current,
            &previous
                .and_then(|(_, revision)| revision.clone())
                .unwrap_or_default(),
            &mut machine,
            member.index(),
        );
        Some(Kind::Machine.replace(&machine))
    }

    fn is_unhealthy(&self, member: &Member, policy: &Autohealing, plan: &mut Plan) -> bool {
        let Some(since) = member.failing_since.filter(|_| member.is_up_to_date()) else {
            return false;
        };
        let limit = policy
            .min_failing_to_start_duration
            .map_or(DEFAULT_FAILING_DURATION, Into::into);
        let remaining = limit.saturating_sub(self.now.duration_since(since).try_into().unwrap_or_default());
        let is_unhealthy = remaining.is_zero()
            || member.failed_starts >= policy.start_up_failure_threshold.unwrap_or(DEFAULT_FAILED_STARTS);
        if !is_unhealthy {
            plan.requeue(remaining);
        }
        is_unhealthy
    }

    /// A percentage is rounded down, with a minimum of one VM.
    fn max_unavailable(&self) -> usize {
        let percent_of_replicas = |percent: usize| self.replicas() * percent / 100;
        let bound = match &self.pool.spec.max_unavailable {
            Some(IntOrString::Int(count)) => usize::try_from(*count).ok(),
            Some(IntOrString::String(percent)) => percent
                .trim_end_matches('%')
                .parse()
                .ok()
                .map(percent_of_replicas),
            None => None,
        };
        bound
            .unwrap_or(percent_of_replicas(DEFAULT_UNAVAILABLE_PERCENT))
            .max(1)
    }

    /// Restarting an unready VM does not reduce availability, so a bad template can always be corrected. A
    /// suspended VM is skipped until it runs, and does not block other VMs.
    fn plan_restarts(&self, mut candidates: Vec<&'a Member>, policy: Option<SelectionPolicy>) -> Vec<Write> {
        // The order can be enforced only after every ready VM has reported whether it needs a restart.
        let is_known = candidates
            .iter()
            .all(|member| !member.is_ready || (member.is_observed && self.is_current(member)));
        candidates.retain(|member| {
            member.needs_restart && member.is_up_to_date() && !member.is_suspended && self.is_current(member)
        });
        let available = self
            .members
            .iter()
            .filter(|member| member.is_ready || member.is_suspended)
            .count();
        let unavailable = self.replicas().max(self.members.len()) - available;
        let (ready, unready): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|member| member.is_ready);
        let budget = if is_known {
            self.max_unavailable().saturating_sub(unavailable)
        } else {
            0
        };
        let ready = self.sorted(ready, policy).into_iter().take(budget);
        let restart = |member: &Member| {
            let mut status = self.get_machine(member)?.status?;
            status.state_change_requests = vec![StateChange::STOP, StateChange::START];
            Some(Kind::Machine.set_status(&member.metadata(), &status))
        };
        unready
            .into_iter()
            .chain(ready)
            .take(MAX_WRITES_PER_PLAN)
            .filter_map(restart)
            .collect()
    }

    /// `rejection` describes a pool write that the API server rejected.
    pub fn compute_status(&self, rejection: Option<StatusDetail>) -> PoolStatus {
        let count = |counts: &dyn Fn(&Member) -> bool| {
            self.members
                .iter()
                .filter(|member| counts(member))
                .count()
                .try_into()
                .unwrap_or(i32::MAX)
        };
        let member_failure = self.members.iter().find_map(|member| {
            Some(StatusDetail::new(
                Reason::FailedCreate,
                format!("{}: {}", member.name, member.failure.as_ref()?),
            ))
        });
        let paused = (self.pool.spec.paused == Some(true)).then(|| {
            StatusDetail::new(
                Reason::SuccessfulPaused,
                "nothing is changed while the pool is paused",
            )
        });
        let previous = self
            .pool
            .status
            .as_ref()
            .map_or(&[][..], |status| &status.conditions);
        let active_conditions = [
            ("ReplicaPaused", paused),
            (REPLICA_FAILURE, rejection.or(member_failure)),
        ]
        .into_iter()
        .filter_map(|(kind, detail)| Some((kind, detail?)));
        PoolStatus {
            observed_generation: self.pool.metadata.generation.unwrap_or_default(),
            replicas: count(&|_| true),
            ready_replicas: count(&|member| member.is_ready),
            updated_replicas: count(&|member| {
                self.is_current(member) && member.is_up_to_date() && !member.needs_restart
            }),
            label_selector: Selector::try_from(self.pool.spec.selector.clone())
                .map(|selector| selector.to_string())
                .unwrap_or_default(),
            conditions: active_conditions
                .flat_map(|(kind, detail)| {
                    build_conditions(self.pool, previous, &[(kind, true)], &detail, self.now)
                })
                .collect(),
        }
    }
}
