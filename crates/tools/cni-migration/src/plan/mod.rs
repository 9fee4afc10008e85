//! Computes the actions for a migration from the observed state. The planner is stateless and performs no
//! I/O.
//!
//! Each host goes through the same steps in both directions, and its step is stored in its NodeNetwork spec.
//! A step completes only when its result has been observed.
//!
//! ```text
//! Blocked ─► Preparing ─► Migrating ⇄ Paused, Failed ─► (AwaitingCleanup) ─► CleaningUp ─► Succeeded
//!                └────────────┴──── rollback, deletion or a failed canary ─► RollingBack ─► RolledBack
//! ```

mod context;
mod eviction;
pub mod probe;
mod rollout;
mod routing;
mod status;
pub mod steps;

use std::{sync::Arc, time::Duration};

use brood_api::objects::is_deleted;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::{
    api::{Artifacts, CNIMigration, CNINodeMigration, FINALIZER, Gate, NodeNetwork, Phase},
    hosts::Inventory,
    preflight::PreflightResult,
};

/// The preflight checks are repeated periodically because most of their inputs are not watched.
const PREFLIGHT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates the NodeNetwork if it has no resource version, and replaces it otherwise.
    ApplyNodeNetwork(Box<NodeNetwork>),
    Cordon(Box<Node>, bool),
    SetLabel {
        node: String,
        key: String,
        present: bool,
    },
    /// Removes a network's conditions, annotations and taints from the Node.
    RemoveNodeArtifacts(Box<Node>, Box<Artifacts>),
    /// Restricts a DaemonSet that runs on all nodes to the nodes that have its label.
    GateDaemonSet(Gate),
    Evict(Box<Pod>),
    Rewire(Box<Pod>, String),
    /// Also applies the probe servers' Service, and passes its cluster IP to the pod.
    CreateProbe(Box<Pod>),
    DeleteProbe(Box<Pod>),
    ApplyNodeMigration(Box<CNINodeMigration>),
    /// The write fails if the migration has changed since it was read.
    SetStatus(Box<CNIMigration>),
    SetFinalizer(Box<CNIMigration>, bool),
}

pub type Plan = brood_controller_runtime::executor::Plan<Action>;

pub struct PlanInput<'a> {
    pub inventory: &'a Inventory,
    pub migrations: &'a [Arc<CNIMigration>],
    pub node_migrations: &'a [Arc<CNINodeMigration>],
    /// The preflight result for the current migration, if that has not started.
    pub preflight: Option<&'a PreflightResult>,
    pub now: Timestamp,
    /// Time before this instant, when the controller or the API server was unavailable, does not count
    /// towards a step timeout.
    pub available_since: Timestamp,
    /// The message with which the API server rejected a write of the previous plan.
    pub rejection: Option<&'a str>,
}

/// Returns the migration that has started, or otherwise the oldest unfinished one.
pub fn find_current(migrations: &[Arc<CNIMigration>]) -> Option<&CNIMigration> {
    let unfinished = migrations
        .iter()
        .map(|migration| &**migration)
        .filter(|migration| !migration.is_finished());
    unfinished.min_by_key(|item| {
        (
            item.migration_plan().is_none(),
            item.creation_timestamp(),
            item.name_any(),
        )
    })
}

pub fn plan(input: &PlanInput<'_>) -> Plan {
    let hosts = input.inventory.hosts();
    let current = find_current(input.migrations);
    let mut plan = Plan::default();
    for migration in input.migrations.iter().map(|migration| &**migration) {
        let has_finalizer = migration.finalizers().iter().any(|name| name == FINALIZER);
        let set_finalizer = |present| {
            (present != has_finalizer).then(|| Action::SetFinalizer(migration.clone().into(), present))
        };
        let earlier_migration = current.filter(|current| current.uid() != migration.uid());
        if migration.is_finished() || (migration.migration_plan().is_none() && is_deleted(migration)) {
            plan.actions.extend(set_finalizer(false));
        } else if let Some(earlier_migration) = earlier_migration {
            let message = format!(
                "one migration runs at a time, and {} came first",
                earlier_migration.name_any()
            );
            plan.actions.extend(status::unstarted_status(
                migration,
                Phase::Refused,
                message,
                input,
            ));
        } else if let Some(migration_plan) = migration.migration_plan() {
            rollout::plan(input, &hosts, migration, migration_plan, &mut plan);
        } else if crate::api::Options::from_annotations(migration.annotations()).is_rollback_requested {
            plan.actions.extend(status::unstarted_status(
                migration,
                Phase::RolledBack,
                "the migration never started".into(),
                input,
            ));
        } else if let Some(preflight) = input.preflight {
            plan.requeue(PREFLIGHT_INTERVAL);
            plan.actions.extend(match preflight.migration_plan() {
                Some(migration_plan) => set_finalizer(true)
                    .or_else(|| status::started_status(migration, migration_plan, preflight, input)),
                None => {
                    status::unstarted_status(migration, Phase::Blocked, preflight.blockers.join("\n"), input)
                }
            });
        }
    }
    if current.is_none_or(|current| current.migration_plan().is_none()) {
        let finished = input
            .migrations
            .iter()
            .filter_map(|item| Some((item.creation_timestamp(), item.migration_plan()?)));
        let retained = finished
            .max_by_key(|(created_at, _)| created_at.clone())
            .map(|(_, migration_plan)| migration_plan.retained_and_removed().0);
        routing::plan_maintenance(&hosts, retained, &mut plan.actions);
    }
    plan
}
