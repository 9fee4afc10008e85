//! Defines the state of a running migration that the planner's modules share.

use brood_api::{
    objects::find_condition,
    vm::{REWIRE, REWIRED},
};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::PlanInput;
use crate::{
    api::{CNIMigration, MigrationPlan, Options, Progress, Step},
    hosts::{Host, HostPod, PodKind},
};

pub const CONTAINERS: [PodKind; 4] = [
    PodKind::Daemon,
    PodKind::Static,
    PodKind::Replaceable,
    PodKind::Bare,
];

pub struct Rollout<'a> {
    pub input: &'a PlanInput<'a>,
    pub migration: &'a CNIMigration,
    pub migration_plan: &'a MigrationPlan,
    pub options: Options,
}

/// A host and its migration progress.
pub struct HostMigration<'a> {
    pub host: &'a Host<'a>,
    pub progress: Progress,
    /// Describes what the current step is waiting for.
    pub message: String,
}

impl HostMigration<'_> {
    pub fn step(&self) -> Step {
        self.progress.step
    }

    pub fn is_moving(&self) -> bool {
        (Step::Cordon..=Step::Uncordon).contains(&self.step())
    }

    /// Returns whether the persisted progress matches the current progress.
    pub fn is_stored(&self) -> bool {
        self.host.spec().and_then(|spec| spec.progress.as_ref()) == Some(&self.progress)
    }
}

impl Rollout<'_> {
    pub fn is_paused(&self) -> bool {
        self.options.is_paused || !self.options.errors.is_empty()
    }

    pub fn have_all_moved(&self, host_migrations: &[HostMigration<'_>]) -> bool {
        host_migrations.iter().all(|host_migration| {
            host_migration.is_stored()
                && host_migration.step() >= Step::Moved
                && !has_unmigrated_pods(self, host_migration.host)
        })
    }

    pub fn step_start_time(&self, progress: &Progress) -> Timestamp {
        progress.since.0.max(self.input.available_since)
    }
}

pub enum StepOutcome {
    Next(Step),
    /// The host is waiting for other hosts, so no timeout applies.
    Idle,
    Waiting(String),
    Failed(String),
}

/// Returns whether the pod has an IP address of the network that is being removed.
pub fn is_on_wrong_network(rollout: &Rollout<'_>, host_pod: &HostPod<'_>) -> bool {
    host_pod.address().is_some_and(|address| {
        rollout.migration_plan.target.contains(address) == rollout.migration_plan.is_rollback()
    })
}

/// A VM whose node has not acknowledged the rewire request may be on either network.
pub fn needs_rewiring(rollout: &Rollout<'_>, vm: &HostPod<'_>) -> bool {
    let response = find_condition(vm.pod, REWIRED).filter(|response| response.status == "True");
    let request = vm.pod.annotations().get(REWIRE);
    let is_from_this_migration =
        request.is_some_and(|token| token.starts_with(&rollout.migration.uid().unwrap_or_default()));
    is_on_wrong_network(rollout, vm)
        || (is_from_this_migration && request != response.and_then(|response| response.message.as_ref()))
}

/// A pod can be assigned its IP address just before a switch, and report it only afterwards.
pub fn has_unmigrated_pods(rollout: &Rollout<'_>, host: &Host<'_>) -> bool {
    host.pods_of_kind(&CONTAINERS)
        .any(|host_pod| is_on_wrong_network(rollout, &host_pod))
        || host
            .pods_of_kind(&[PodKind::Vm])
            .any(|vm| needs_rewiring(rollout, &vm))
}
