//! Computes the status of a CNIMigration and of its CNINodeMigrations.

use std::collections::HashMap;

use brood_api::{objects::is_deleted, vm::StatusDetail};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{Resource, ResourceExt};

use super::{
    Action, PlanInput,
    context::{HostMigration, Rollout},
};
use crate::{
    api::{
        CNIMigration, CNIMigrationStatus, CNINodeMigration, CNINodeMigrationSpec, CNINodeMigrationStatus,
        FailedNode, MigrationPlan, Phase, Stage, Step, StepReason,
    },
    format_list,
    preflight::PreflightResult,
};

/// Maps each step to the condition that reports its completion.
const STEPS: [(Step, &str); 10] = [
    (Step::Prepare, "Prepared"),
    (Step::Cordon, "Cordoned"),
    (Step::Drain, "Drained"),
    (Step::Switch, "Switched"),
    (Step::Recreate, "PodsRecreated"),
    (Step::Probe, "Verified"),
    (Step::Rewire, "VMsRewired"),
    (Step::Uncordon, "Uncordoned"),
    (Step::Stop, "OldCNIStopped"),
    (Step::Purge, "CleanedUp"),
];
const VALIDATED: &str = "Validated";
const ROLLED_BACK: &str = "RolledBack";
/// This length is within the API server's limit for a condition message.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Builds conditions that preserve their last transition time.
struct ConditionBuilder<'a, K>(&'a K, &'a [Condition], Timestamp);

impl<K: Resource> ConditionBuilder<'_, K> {
    fn build_condition(
        &self,
        kind: &str,
        is_true: bool,
        reason: impl AsRef<str>,
        message: &str,
    ) -> Condition {
        let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
        let message = StatusDetail {
            reason: reason.as_ref().into(),
            message,
        };
        brood_controller_runtime::conditions::build_conditions(
            self.0,
            self.1,
            &[(kind, is_true)],
            &message,
            self.2,
        )
        .remove(0)
    }

    fn build_milestone(&self, kind: &str, is_true: bool) -> Condition {
        self.build_condition(
            kind,
            is_true,
            if is_true {
                StepReason::Done
            } else {
                StepReason::Pending
            },
            "",
        )
    }
}

fn condition_builder<'a>(
    migration: &'a CNIMigration,
    input: &PlanInput<'_>,
) -> ConditionBuilder<'a, CNIMigration> {
    ConditionBuilder(
        migration,
        migration.status.as_ref().map_or(&[], |status| &status.conditions),
        input.now,
    )
}

fn status_action(migration: &CNIMigration, status: CNIMigrationStatus) -> Option<Action> {
    let status = Some(status).filter(|status| Some(status) != migration.status.as_ref())?;
    Some(Action::SetStatus(
        CNIMigration {
            status: Some(status),
            ..migration.clone()
        }
        .into(),
    ))
}

fn to_u32(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

pub fn unstarted_status(
    migration: &CNIMigration,
    phase: Phase,
    message: String,
    input: &PlanInput<'_>,
) -> Option<Action> {
    let builder = condition_builder(migration, input);
    let reason = format!("{phase:?}");
    let source = input
        .preflight
        .filter(|_| phase == Phase::Blocked)
        .and_then(|preflight| preflight.source.as_ref());
    let status = CNIMigrationStatus {
        current_cni: source.map(|source| source.name.clone()).unwrap_or_default(),
        nodes_total: to_u32(input.inventory.nodes.len()),
        phase,
        conditions: [VALIDATED, "Succeeded"]
            .map(|kind| builder.build_condition(kind, false, &reason, &message))
            .into(),
        ..Default::default()
    };
    status_action(migration, status)
}

pub fn started_status(
    migration: &CNIMigration,
    migration_plan: MigrationPlan,
    preflight: &PreflightResult,
    input: &PlanInput<'_>,
) -> Option<Action> {
    let builder = condition_builder(migration, input);
    let status = CNIMigrationStatus {
        current_cni: migration_plan.source.name.clone(),
        nodes_total: to_u32(input.inventory.nodes.len()),
        phase: Phase::Preparing,
        conditions: vec![
            builder.build_condition(VALIDATED, true, StepReason::Done, &preflight.notes.join("\n")),
            builder.build_condition("Succeeded", false, "Preparing", "the preflight has passed"),
        ],
        migration_plan: Some(migration_plan),
        ..Default::default()
    };
    status_action(migration, status)
}

pub fn migration_status(
    rollout: &Rollout<'_>,
    stage: Stage,
    host_migrations: &[HostMigration<'_>],
) -> Option<Action> {
    let migration = rollout.migration;
    let migration_plan = rollout.migration_plan;
    let builder = condition_builder(migration, rollout.input);
    let before = migration.status.as_ref()?;
    let is_rollback = stage == Stage::RollingBack;
    let is_changing_stage = stage != migration_plan.stage;
    let all_reached = |step| {
        host_migrations
            .iter()
            .all(|host_migration| host_migration.step() >= step)
    };
    let mut failures = Vec::from_iter(host_migrations.iter().flat_map(|host_migration| {
        let failure = host_migration
            .progress
            .failure
            .as_ref()
            .map(|message| format!("{:?}: {message}", host_migration.step()));
        host_migration.host.nodes.iter().filter_map(move |node| {
            Some(FailedNode {
                node: node.name_any(),
                reason: failure.clone()?,
            })
        })
    }));
    let format_failures = |failures: &[FailedNode]| {
        format_list(
            failures
                .iter()
                .map(|item| format!("{}: {}", item.node, item.reason)),
        )
    };
    let has_failed = !failures.is_empty();
    // The failures that caused a rollback remain in the status.
    let previous = before
        .failed_summary
        .iter()
        .filter(|_| migration_plan.is_rollback());
    failures.extend(Vec::from_iter(
        previous
            .filter(|old| failures.iter().all(|new| new.node != old.node))
            .cloned(),
    ));

    let moving_hosts = || {
        format_list(
            host_migrations
                .iter()
                .filter(|host_migration| host_migration.is_moving())
                .map(|host_migration| host_migration.host.name()),
        )
    };
    let old = &migration_plan.source.name;
    let new = &migration_plan.target.name;
    let after = if failures.is_empty() {
        String::new()
    } else {
        format!(", after {}", format_failures(&failures))
    };
    let (phase, message) = match stage {
        Stage::RollingBack if all_reached(Step::Done) => {
            (Phase::RolledBack, format!("every node is back on {old}{after}"))
        }
        Stage::RollingBack => (Phase::RollingBack, format!("going back to {old}{after}")),
        _ if all_reached(Step::Done) => (
            Phase::Succeeded,
            format!("every node is on {new}, and {old} is completely removed"),
        ),
        _ if has_failed => (Phase::Failed, format_failures(&failures)),
        Stage::CleaningUp => (Phase::CleaningUp, format!("removing {old}")),
        _ if !rollout.options.errors.is_empty() => (Phase::Paused, rollout.options.errors.join("\n")),
        _ if rollout.is_paused() => (Phase::Paused, "no further node is started".into()),
        _ if rollout.have_all_moved(host_migrations) => (
            Phase::AwaitingCleanup,
            format!("every node is on {new}, and {old} is retained for a rollback"),
        ),
        _ if host_migrations
            .iter()
            .all(|host_migration| host_migration.step() <= Step::Queue) =>
        {
            (Phase::Preparing, format!("starting {new} beside {old}"))
        }
        _ if moving_hosts().is_empty() => (Phase::Migrating, "moving the next nodes".into()),
        _ => (Phase::Migrating, format!("moving {}", moving_hosts())),
    };

    let mut conditions = Vec::from_iter(builder.1.iter().filter(|old| old.type_ == VALIDATED).cloned());
    if is_rollback {
        conditions.push(builder.build_milestone(ROLLED_BACK, phase == Phase::RolledBack));
    } else {
        let milestones = [
            ("NodesPrepared", Step::Queue),
            ("NodesMigrated", Step::Moved),
            ("CleanedUp", Step::Done),
        ];
        conditions.extend(milestones.map(|(kind, step)| builder.build_milestone(kind, all_reached(step))));
    }
    conditions.push(builder.build_condition(
        "Succeeded",
        phase == Phase::Succeeded,
        format!("{phase:?}"),
        &message,
    ));
    let is_on_target = |host_migration: &&HostMigration<'_>| match is_rollback && !is_changing_stage {
        true => host_migration.step() == Step::Queue,
        false => host_migration.step() >= Step::Moved && host_migration.progress.failure.is_none(),
    };
    let status = CNIMigrationStatus {
        current_cni: old.clone(),
        nodes_total: to_u32(rollout.input.inventory.nodes.len()),
        nodes_succeeded: to_u32(
            host_migrations
                .iter()
                .filter(is_on_target)
                .map(|host_migration| host_migration.host.nodes.len())
                .sum(),
        ),
        nodes_failed: to_u32(failures.len()),
        failed_summary: failures,
        phase,
        conditions,
        migration_plan: Some(MigrationPlan {
            stage,
            ..migration_plan.clone()
        }),
    };
    status_action(migration, status)
}

pub fn node_statuses(rollout: &Rollout<'_>, host_migrations: &[HostMigration<'_>]) -> Vec<Action> {
    let migration = rollout.migration;
    let node_migrations: HashMap<_, _> = rollout
        .input
        .node_migrations
        .iter()
        .map(|node_migration| (node_migration.name_any(), &**node_migration))
        .collect();
    let mut actions = Vec::new();
    for (host_migration, node) in host_migrations.iter().flat_map(|host_migration| {
        host_migration
            .host
            .nodes
            .iter()
            .map(move |node| (host_migration, node))
    }) {
        let existing = node_migrations.get(&node.name_any()).copied();
        // The garbage collector may be deleting these objects, so they are not recreated.
        if existing.is_none() && is_deleted(migration) {
            continue;
        }
        let mut node_migration = existing
            .cloned()
            .unwrap_or(CNINodeMigration::new(&node.name_any(), CNINodeMigrationSpec {}));
        let owners = Vec::from_iter(migration.controller_owner_ref(&()));
        // An object from an earlier migration is adopted, and its conditions are reset.
        let before = if node_migration.owner_references() == owners {
            node_migration.conditions()
        } else {
            &[]
        };
        let conditions = node_conditions(
            &ConditionBuilder(&node_migration, before, rollout.input.now),
            host_migration,
        );
        node_migration.metadata.owner_references = Some(owners);
        node_migration.status = Some(CNINodeMigrationStatus { conditions });
        if existing.is_none_or(|old| {
            old.conditions() != node_migration.conditions() || old.metadata != node_migration.metadata
        }) {
            actions.push(Action::ApplyNodeMigration(node_migration.into()));
        }
    }
    actions
}

fn describe_step(step: Step) -> &'static str {
    match step {
        Step::Prepare => "starting the target",
        Step::Queue => "queued",
        Step::Cordon => "cordoning",
        Step::Drain => "draining",
        Step::Switch => "switching",
        Step::Recreate => "recreating pods",
        Step::Probe => "probing",
        Step::Rewire => "rewiring VMs",
        Step::Uncordon => "uncordoning",
        Step::Moved => "migrated, and waiting for the cleanup",
        Step::Stop => "stopping the other network",
        Step::Purge => "cleaning up",
        Step::Done => "done",
    }
}

fn node_conditions(
    builder: &ConditionBuilder<'_, CNINodeMigration>,
    host_migration: &HostMigration<'_>,
) -> Vec<Condition> {
    let step = host_migration.step();
    let activity = describe_step(host_migration.step());
    let in_progress = |kind| match &host_migration.progress.failure {
        Some(message) => builder.build_condition(
            kind,
            false,
            StepReason::Failed,
            &format!("{activity} has failed: {message}"),
        ),
        None if matches!(step, Step::Queue | Step::Moved) => {
            builder.build_condition(kind, false, StepReason::Waiting, activity)
        }
        None if host_migration.message.is_empty() => {
            builder.build_condition(kind, false, StepReason::InProgress, activity)
        }
        None => builder.build_condition(
            kind,
            false,
            StepReason::InProgress,
            &format!("{activity}: {}", host_migration.message),
        ),
    };
    if host_migration.progress.is_rollback {
        let latest = if step == Step::Done {
            builder.build_milestone(ROLLED_BACK, true)
        } else {
            in_progress(ROLLED_BACK)
        };
        return builder
            .1
            .iter()
            .filter(|old| old.type_ != ROLLED_BACK)
            .cloned()
            .chain([latest])
            .collect();
    }
    let (done, rest) = STEPS.split_at(STEPS.partition_point(|(candidate, _)| *candidate < step));
    done.iter()
        .map(|(_, kind)| builder.build_milestone(kind, true))
        .chain(rest.first().map(|(_, kind)| in_progress(kind)))
        .collect()
}
