//! The planner: pure functions that decide what happens to a VM. The driver observes, and executes the steps.

mod exit;

use std::{collections::BTreeSet, time::Duration};

use brood_supervisor_api::{
    DesiredState, Origin, Phase, PowerState, ProbeFailure, SnapshotStatus, VmSpec, VmStatus,
};

pub use self::exit::{
    GuestExit, classify_guest_exit, get_phase_after_exit, needs_os_shutdown, restarts_only_command,
};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Starts the VM from its origin, its hibernation snapshot or its disk.
    Start,
    Snapshot(String),
    /// Sends the guest its current identity, mounts and hosts.
    SyncConfig,
    RestartUnhealthy(ProbeFailure),
    ChangeNetwork(String),
    SaveDisks,
    Hibernate,
    /// Hibernates the VM until its next use.
    HibernateIdle,
    /// Powers off a guest whose memory cannot be saved, and hibernates its disks, from which it boots again.
    HibernateDisks,
    /// Ends a checkpoint pause.
    Unpause,
    RollBack {
        id: String,
        digest: String,
    },
    Terminate(Duration),
}

impl Step {
    /// Returns whether the step freezes the guest, so that its probes must not count as failed.
    pub fn pauses_guest(&self) -> bool {
        matches!(
            self,
            Self::Snapshot(_) | Self::Hibernate | Self::HibernateIdle | Self::HibernateDisks | Self::Unpause
        )
    }

    /// Returns whether a termination request cancels the step, which may be blocked on the registry.
    pub fn yields_to_termination(&self) -> bool {
        !matches!(self, Self::Terminate(_) | Self::SaveDisks)
    }

    /// Returns whether a failure delays other steps. Periodic disk saves have their own timer instead, so that
    /// neither they nor other steps starve each other by failing.
    pub fn backs_off_on_failure(&self, phase: Phase) -> bool {
        !(*self == Self::SaveDisks && phase == Phase::Running)
    }
}

/// What the driver has observed in addition to the status.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    /// The supervisor is shutting down, so every VM hibernates and none starts.
    pub is_stopping: bool,
    /// The VM is known only from its persisted state, and may have been started on another node since.
    pub is_unconfirmed: bool,
    pub is_backing_off: bool,
    pub has_config_drift: bool,
    /// The guest has a device whose state cannot be saved.
    pub has_hibernation_blocker: bool,
    pub has_idle_timed_out: bool,
    pub is_wake_requested: bool,
    pub has_pause_timed_out: bool,
    pub is_disk_save_due: bool,
    /// The last disk save is being uploaded without errors.
    pub is_pushing_disks: bool,
}

pub fn plan_step(desired: &DesiredState, status: &VmStatus, observed: Observation) -> Option<Step> {
    let is_allowed = |step: &Step| match step {
        Step::Unpause => true,
        Step::Start | Step::Snapshot(_) => !observed.is_backing_off && !observed.is_unconfirmed,
        _ => !observed.is_backing_off,
    };
    let lifecycle_step = plan_lifecycle_step(desired, status, observed).filter(is_allowed);
    if !(desired.persist_disks && status.disks.has_unsaved_writes) {
        lifecycle_step
    } else if status.phase == Phase::Running {
        // A new save would cancel the current upload, so a busy guest would never complete one.
        let is_due = observed.is_disk_save_due && !observed.is_pushing_disks;
        lifecycle_step.or(is_due.then_some(Step::SaveDisks))
    } else {
        Some(Step::SaveDisks).filter(is_allowed)
    }
}

fn plan_lifecycle_step(desired: &DesiredState, status: &VmStatus, observed: Observation) -> Option<Step> {
    if let Some(id) = &status.paused_for {
        let is_aborted = observed.has_pause_timed_out
            || observed.is_stopping
            || matches!(desired.power, PowerState::Terminate(_));
        return (is_aborted || !desired.pauses_after(id)).then_some(Step::Unpause);
    }
    let rollback_target = desired.rollback_target.clone().filter(|(id, _)| {
        status
            .hibernation
            .as_ref()
            .is_none_or(|(current, _)| current != id)
    });
    let pending_snapshot = desired
        .snapshots
        .keys()
        .find(|id| !status.snapshots.contains_key(*id));
    let probe_failure = desired
        .probe_failure
        .clone()
        .filter(|failure| failure.restart_count == status.restart_count);
    let network_change = desired
        .network_change
        .clone()
        .filter(|_| desired.network_change != status.applied_network_change);
    match (status.phase, desired.power, pending_snapshot) {
        (Phase::Finished, ..) => None,
        (Phase::Running | Phase::Stopped, ..) if observed.is_stopping && observed.has_hibernation_blocker => {
            Some(Step::HibernateDisks)
        }
        (Phase::Running | Phase::Stopped, ..) if observed.is_stopping => Some(Step::Hibernate),
        _ if observed.is_stopping => None,
        (_, PowerState::Terminate(grace_period), _) => Some(Step::Terminate(grace_period)),
        _ if network_change.is_some() => network_change.map(Step::ChangeNetwork),
        (Phase::Starting, ..) => Some(Step::Start),
        // A snapshot precedes a hibernation, so that its children do not wait for that.
        (Phase::Running | Phase::Hibernated, _, Some(id)) => Some(Step::Snapshot(id.clone())),
        (Phase::Running | Phase::Stopped, PowerState::Hibernate, _) => Some(Step::Hibernate),
        (Phase::Hibernated, PowerState::Run, None) if status.is_idle && !observed.is_wake_requested => None,
        (Phase::Hibernated | Phase::Stopped, PowerState::Run, _) => Some(Step::Start),
        (Phase::Running, PowerState::Run, None) if probe_failure.is_some() => {
            probe_failure.map(Step::RestartUnhealthy)
        }
        (Phase::Running, PowerState::Run, None) if observed.has_config_drift => Some(Step::SyncConfig),
        (Phase::Running, PowerState::Run, None) => observed.has_idle_timed_out.then_some(Step::HibernateIdle),
        (Phase::Hibernated, PowerState::Hibernate, None) => {
            rollback_target.map(|(id, digest)| Step::RollBack { id, digest })
        }
    }
}

/// Returns the IDs of the snapshots that should be uploading. Any other upload is cancelled.
pub fn plan_pushes(desired: &DesiredState, status: &VmStatus) -> BTreeSet<String> {
    let is_requested = |(id, snapshot): &(&String, &SnapshotStatus)| {
        desired.snapshots.get(*id) == Some(&true)
            && !snapshot.is_inconsistent
            && status.paused_for.as_ref() != Some(id)
    };
    let forks = status.snapshots.iter().filter(is_requested);
    let stays_hibernated =
        (desired.power == PowerState::Hibernate || status.is_idle) && status.phase == Phase::Hibernated;
    let hibernation = status
        .hibernation
        .iter()
        .filter(|_| stays_hibernated)
        .map(|(id, snapshot)| (id, snapshot));
    let disk_save = status
        .disks
        .get_unpushed_save()
        .filter(|_| desired.persist_disks && status.disks.get_unregistered_save(desired).is_none());
    let unpushed = forks
        .chain(hibernation)
        .filter(|(_, snapshot)| snapshot.pushed.is_none())
        .map(|(id, _)| id);
    unpushed.chain(disk_save.map(|save| &save.id)).cloned().collect()
}

/// What the driver has observed about idle detection.
#[derive(Clone, Copy, Debug)]
pub enum IdleObservation {
    Running {
        is_monitored: bool,
        is_sample_due: bool,
    },
    Idle {
        trigger: TriggerState,
        has_open_streams: bool,
        has_standby: bool,
        has_standby_expired: bool,
    },
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TriggerState {
    Unarmed,
    Listening { is_padded: bool },
    Fired,
}

/// Bookkeeping for idle detection. It runs before each step, and is not subject to backoff.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdleAction {
    SampleActivity(Duration),
    StopMonitoring,
    /// Turns an idle VM into an ordinary hibernated one, which traffic does not wake.
    LeaveIdle,
    RequestWake,
    Listen,
    KillStandby,
    QueuePadding,
}

pub fn plan_idle_actions(desired: &DesiredState, observed: IdleObservation) -> Vec<IdleAction> {
    let timeout = desired.idle_timeout.filter(|_| desired.power == PowerState::Run);
    match observed {
        IdleObservation::Running {
            is_monitored,
            is_sample_due,
        } => Vec::from_iter(match timeout {
            Some(timeout) => (!is_monitored || is_sample_due).then_some(IdleAction::SampleActivity(timeout)),
            None => is_monitored.then_some(IdleAction::StopMonitoring),
        }),
        IdleObservation::Idle { .. } if desired.power != PowerState::Run => vec![IdleAction::LeaveIdle],
        IdleObservation::Idle {
            trigger,
            has_open_streams,
            has_standby,
            has_standby_expired,
        } => {
            let should_wake = timeout.is_none() || has_open_streams;
            let lacks_padding = matches!(
                trigger,
                TriggerState::Unarmed | TriggerState::Listening { is_padded: false }
            );
            let actions = [
                (
                    IdleAction::RequestWake,
                    should_wake && trigger != TriggerState::Fired,
                ),
                (
                    IdleAction::Listen,
                    !should_wake && trigger == TriggerState::Unarmed,
                ),
                (IdleAction::KillStandby, has_standby_expired),
                (
                    IdleAction::QueuePadding,
                    !should_wake && lacks_padding && (!has_standby || has_standby_expired),
                ),
            ];
            actions
                .into_iter()
                .filter_map(|(action, is_needed)| is_needed.then_some(action))
                .collect()
        }
        IdleObservation::Other => vec![],
    }
}

/// What a restarted supervisor must do with a VM before it plans any step.
#[derive(Debug, PartialEq)]
pub enum Recovery {
    /// The guest's state was lost with the previous process.
    ReportLost,
    /// The VM stays hibernated, and must reclaim its address before another pod gets it.
    AttachNetwork,
}

pub fn plan_recovery(spec: &VmSpec, status: &VmStatus) -> Option<Recovery> {
    match status.phase {
        Phase::Running => Some(Recovery::ReportLost),
        // During a reboot the disks exist only in memory, and the origin is older than their last save.
        Phase::Stopped if spec.policy().reboots_in_place => Some(Recovery::ReportLost),
        Phase::Hibernated if spec.desired.power == PowerState::Hibernate || status.is_idle => {
            Some(Recovery::AttachNetwork)
        }
        _ => None,
    }
}

/// Returns whether `new` may make a failed step succeed or become unnecessary, so that backoff should end.
pub fn resets_backoff(old: &VmSpec, new: &VmSpec, phase: Phase) -> bool {
    let has_new_goal = old.desired != new.desired || old.origin != new.origin || old.startup != new.startup;
    let has_new_volumes = old.mounts != new.mounts || old.resolved_drives != new.resolved_drives;
    has_new_goal || (has_new_volumes && phase == Phase::Starting)
}

/// Returns the ID and digest of the origin if the VM moved to this node while hibernated. That snapshot becomes
/// its hibernation snapshot, and the guest does not run.
pub fn find_adoptable_origin<'a>(spec: &'a VmSpec, status: &VmStatus) -> Option<(&'a String, &'a String)> {
    let Origin::Snapshot {
        id,
        digest: Some(digest),
        keep_identity: true,
    } = &spec.origin
    else {
        return None;
    };
    let has_never_run = status.machine_id.is_none();
    (has_never_run && spec.desired.power == PowerState::Hibernate && !spec.startup.cold_boot)
        .then_some((id, digest))
}

pub fn get_retry_delay(failure_count: u32) -> Duration {
    get_restart_delay(failure_count).min(MAX_RETRY_DELAY)
}

/// Returns one second for the first crash, and doubles it for each further one.
pub fn get_restart_delay(crash_count: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(crash_count.saturating_sub(1))).min(MAX_RESTART_DELAY)
}

#[cfg(test)]
mod tests;
