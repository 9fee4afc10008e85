//! Schedules the hosts of a migration in batches, and decides when the migration changes stage.

use brood_api::objects::is_deleted;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;

use super::{
    Plan, PlanInput,
    context::{HostMigration, Rollout, StepOutcome},
    eviction::Evictions,
    probe::ProbeServers,
    routing::{self, SubnetAllocation},
    status, steps,
};
use crate::{
    api::{CNIMigration, MigrationPlan, NodeNetworkSpec, Options, Progress, Stage, Step},
    hosts::{Host, PodKind, address},
};

pub fn plan(
    input: &PlanInput<'_>,
    hosts: &[Host<'_>],
    migration: &CNIMigration,
    migration_plan: &MigrationPlan,
    plan: &mut Plan,
) {
    let rollout = Rollout {
        input,
        migration,
        migration_plan,
        options: Options::from_annotations(migration.annotations()),
    };
    let mut host_migrations = Vec::from_iter(hosts.iter().map(|host| HostMigration {
        host,
        progress: rollout.current_progress(host),
        message: String::new(),
    }));
    if let Some(stage) = rollout.next_stage(&host_migrations) {
        return plan
            .actions
            .extend(status::migration_status(&rollout, stage, &host_migrations));
    }
    let allocations = [&migration_plan.source, &migration_plan.target]
        .map(|network| SubnetAllocation::new(network, hosts.iter()));
    let servers = ProbeServers::plan(&rollout, &host_migrations, &mut plan.actions);
    let admitted = rollout.select_next_batch(&host_migrations);
    let may_purge = match migration_plan.stage {
        Stage::Moving => false,
        Stage::CleaningUp => true,
        Stage::RollingBack => rollout.have_all_moved(&host_migrations),
    };
    let mut evictions = Evictions::new(input.inventory);
    for (index, host_migration) in host_migrations.iter_mut().enumerate() {
        let mut progress = host_migration.progress.clone();
        let pending_spec = routing::plan_spec_update(
            host_migration.host,
            rollout.build_spec(host_migration.host, &progress, &allocations),
        );
        let is_halted = progress.failure.is_some() && migration_plan.stage == Stage::Moving;
        if host_migration.is_stored() && !is_halted {
            let context = steps::StepContext {
                rollout: &rollout,
                host: host_migration.host,
                progress: &host_migration.progress,
                servers: &servers,
                has_current_spec: pending_spec.is_none(),
                is_admitted: admitted.contains(&index),
                may_purge,
            };
            let outcome = context.advance(&mut evictions, &mut plan.actions);
            host_migration.message = rollout.record_outcome(outcome, &mut progress, plan);
        }
        plan.actions.extend(routing::plan_spec_update(
            host_migration.host,
            rollout.build_spec(host_migration.host, &progress, &allocations),
        ));
    }
    evictions
        .requeue_at
        .into_iter()
        .for_each(|deadline| plan.requeue(input.now.duration_until(deadline).unsigned_abs()));
    // The CNINodeMigrations are written first, so that they are complete when the migration reports that it
    // has finished.
    let node_migrations = status::node_statuses(&rollout, &host_migrations);
    if node_migrations.is_empty()
        || host_migrations
            .iter()
            .any(|host_migration| host_migration.step() != Step::Done)
    {
        plan.actions.extend(status::migration_status(
            &rollout,
            migration_plan.stage,
            &host_migrations,
        ));
    }
    plan.actions.extend(node_migrations);
}

impl Rollout<'_> {
    fn start_step(&self, step: Step) -> Progress {
        Progress {
            migration: self.migration.uid().unwrap_or_default(),
            is_rollback: self.migration_plan.is_rollback(),
            step,
            since: MicroTime(self.input.now),
            attempt: self.options.attempt.clone(),
            failure: None,
        }
    }

    /// Returns the persisted progress, adjusted if the migration has changed direction or is being retried.
    fn current_progress(&self, host: &Host<'_>) -> Progress {
        let stored = host.spec().and_then(|spec| spec.progress.as_ref());
        match stored.filter(|stored| Some(&stored.migration) == self.migration.metadata.uid.as_ref()) {
            None if self.migration_plan.is_rollback() => self.start_step(Step::Done),
            None => self.start_step(Step::Prepare),
            Some(stored) if stored.is_rollback != self.migration_plan.is_rollback() => {
                self.start_step(match stored.step {
                    Step::Prepare | Step::Queue => Step::Moved,
                    Step::Cordon | Step::Drain => Step::Uncordon,
                    step if step < Step::Moved => Step::Cordon,
                    _ => Step::Queue,
                })
            }
            // The Node was deleted while it was on the target network, and has rejoined.
            Some(stored)
                if stored.is_rollback
                    && stored.step == Step::Done
                    && host
                        .pinned_config()
                        .is_some_and(|pin| self.migration_plan.target.matcher.matches(pin)) =>
            {
                self.start_step(Step::Queue)
            }
            Some(stored) if stored.failure.is_some() && stored.attempt != self.options.attempt => {
                self.start_step(stored.step)
            }
            Some(stored) => stored.clone(),
        }
    }

    fn next_stage(&self, host_migrations: &[HostMigration<'_>]) -> Option<Stage> {
        if self.migration_plan.stage != Stage::Moving {
            return None;
        }
        // A slow drain does not indicate a broken target, so it only halts the migration.
        let has_canary_failed = match Vec::from_iter(
            host_migrations
                .iter()
                .filter(|host_migration| host_migration.step() > Step::Queue),
        )[..]
        {
            [canary] => {
                canary.progress.failure.is_some() && (Step::Switch..=Step::Rewire).contains(&canary.step())
            }
            _ => false,
        };
        if self.options.is_rollback_requested || is_deleted(self.migration) || has_canary_failed {
            return Some(Stage::RollingBack);
        }
        (self.have_all_moved(host_migrations) && !self.options.keeps_old && !self.is_paused())
            .then_some(Stage::CleaningUp)
    }

    /// Returns the indexes of the next batch, after the previous batch has finished.
    fn select_next_batch(&self, host_migrations: &[HostMigration<'_>]) -> Vec<usize> {
        let has_failed = |host_migration: &HostMigration<'_>| host_migration.progress.failure.is_some();
        let (is_blocked, is_canary) = match self.migration_plan.stage {
            Stage::Moving => (
                self.is_paused()
                    || host_migrations.iter().any(|host_migration| {
                        host_migration.is_moving()
                            || has_failed(host_migration)
                            || host_migration.step() == Step::Prepare
                    }),
                host_migrations
                    .iter()
                    .all(|host_migration| host_migration.step() <= Step::Queue),
            ),
            // A rollback cannot itself be rolled back, so a failed host does not block the others.
            _ => (
                host_migrations
                    .iter()
                    .any(|host_migration| host_migration.is_moving() && !has_failed(host_migration)),
                false,
            ),
        };
        let size = if is_canary {
            1
        } else {
            self.options.batch_size(host_migrations.len())
        };
        let queue = host_migrations
            .iter()
            .enumerate()
            .filter(|(_, host_migration)| !is_blocked && host_migration.step() == Step::Queue);
        queue.map(|(index, _)| index).take(size).collect()
    }

    /// Updates `progress` from `outcome`, and returns a description of what the step is waiting for.
    fn record_outcome(&self, outcome: StepOutcome, progress: &mut Progress, plan: &mut Plan) -> String {
        let deadline = self.step_start_time(progress) + self.options.step_timeout();
        match outcome {
            StepOutcome::Next(step) => *progress = self.start_step(step),
            StepOutcome::Idle => {}
            StepOutcome::Failed(message) => self.record_failure(progress, message),
            StepOutcome::Waiting(mut message) => {
                message.extend(
                    self.input
                        .rejection
                        .map(|rejection| format!("; the API server rejected a write: {rejection}")),
                );
                if self.input.now < deadline {
                    plan.requeue(self.input.now.duration_until(deadline).unsigned_abs());
                } else {
                    self.record_failure(
                        progress,
                        format!("not done after {:#}: {message}", self.options.step_timeout()),
                    );
                }
                return message;
            }
        }
        String::new()
    }

    fn record_failure(&self, progress: &mut Progress, message: String) {
        progress.failure.get_or_insert(message);
        progress.attempt.clone_from(&self.options.attempt);
    }

    fn build_spec(
        &self,
        host: &Host<'_>,
        progress: &Progress,
        [source, target]: &[SubnetAllocation<'_>; 2],
    ) -> NodeNetworkSpec {
        let (retained, removed) = self.migration_plan.retained_and_removed();
        let step = progress.step;
        let is_single_network = step >= Step::Stop || self.migration_plan.stage == Stage::CleaningUp;
        let mut networks = vec![source.config_for(host), target.config_for(host)];
        networks.retain(|network_config| !is_single_network || network_config.network.name == retained.name);
        networks.retain(|network_config| step < Step::Done || network_config.network.is_managed);
        let active = if is_single_network || step >= Step::Switch {
            retained
        } else {
            removed
        };
        let addresses = || {
            host.pods
                .iter()
                .filter(|host_pod| host_pod.kind != PodKind::Unaffected)
                .filter_map(|host_pod| host_pod.address())
        };
        let purge = (step == Step::Purge && self.may_purge_on(host)).then(|| removed.clone());
        let peers = purge
            .iter()
            .flat_map(|_| &self.input.inventory.nodes)
            .filter_map(|node| address(node));
        NodeNetworkSpec {
            address: host.address(),
            active: (!networks.is_empty()).then(|| active.name.clone()),
            networks,
            is_pinned: step < Step::Purge,
            in_use: (step == Step::Switch).then(|| {
                host.pods
                    .iter()
                    .filter_map(|host_pod| host_pod.address())
                    .collect()
            }),
            unmigrated_addresses: addresses()
                .filter(|address| !is_single_network && !active.contains(*address))
                .collect(),
            peers: peers.collect(),
            purge,
            progress: Some(progress.clone()),
        }
    }

    /// On a host without a kubelet, a DaemonSet's network was installed manually before the migration, so a
    /// rollback must not purge it.
    fn may_purge_on(&self, host: &Host<'_>) -> bool {
        !(self.migration_plan.is_rollback()
            && self.migration_plan.target.gate.is_some()
            && host.kubelet().is_none())
    }
}
