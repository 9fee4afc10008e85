//! Handles the exit of a guest or its command, failed probes, and termination.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use brood_protocol::Event;
use brood_supervisor_api::{Phase, ProbeFailure, TerminationReason, TerminationStatus};

use tokio::time::timeout;

use super::{
    Driver, Guest, Store, Vmm,
    plan::{self, GuestExit},
    require_guest,
    state::State,
};

/// A run that lasts this long resets the restart backoff.
const STABLE_RUN_DURATION: Duration = Duration::from_secs(600);
/// How long a guest whose agent has exited may take to finish a reboot or a power-off.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(2);
const EXIT_CODE_KILLED: i32 = 128 + libc::SIGKILL;
const EXIT_CODE_TERMINATED: i32 = 128 + libc::SIGTERM;
const EXIT_CODE_START_ERROR: i32 = 128;

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    pub(super) fn report_lost(&mut self) {
        let source = if self.status.hibernation.is_some() {
            "its last hibernation"
        } else {
            "its origin"
        };
        let message = format!("the supervisor was killed, and the VM restarts from {source}");
        let phase = self.record_termination(EXIT_CODE_KILLED, TerminationReason::VMLost, message);
        self.transition(State::without_guest(phase, None));
    }

    pub(super) async fn handle_guest_exit(&mut self, message: String) {
        self.stop_guest(TerminationReason::VMStopped, message).await;
    }

    /// Kills the guest, and keeps its disks for the next start.
    async fn stop_guest(&mut self, reason: TerminationReason, message: String) {
        let Some(guest) = self.state.guest_mut() else {
            return;
        };
        guest.kill().await;
        let shutdown_reason = guest.take_shutdown_reason().await;
        let disks = guest
            .snapshot_all_disks()
            .inspect_err(|error| tracing::error!("failed to snapshot the disks: {error:#}"))
            .ok();
        let phase = match plan::classify_guest_exit(&self.spec, reason, shutdown_reason, disks.is_some()) {
            GuestExit::PoweredOff => {
                self.record_termination(0, TerminationReason::Completed, "the guest powered off".into())
            }
            GuestExit::Rebooted => {
                self.record_termination(0, TerminationReason::Rebooted, "the guest rebooted".into());
                Phase::Stopped
            }
            GuestExit::Killed => self.record_termination(EXIT_CODE_KILLED, reason, message),
        };
        self.transition(State::without_guest(phase, disks));
        if phase == Phase::Finished {
            self.vmm.release_network();
        }
        self.persist_state().await;
    }

    pub(super) async fn handle_command_exit(&mut self, event: Event) {
        let Some(guest) = self.state.guest_mut() else {
            return;
        };
        guest.mark_command_exited();
        if self.spec.workload.keep_alive {
            return;
        }
        match self.record_command_exit(event) {
            Phase::Finished => {
                self.kill_and_transition(State::Finished { source: None }).await;
                self.vmm.release_network();
            }
            phase => self.transition_with_guest(phase),
        }
        self.persist_state().await;
    }

    pub(super) async fn restart_unhealthy(&mut self, failure: &ProbeFailure) -> Result<()> {
        let guest = require_guest(&mut self.state)?;
        // A guest that is rebooting or powering off also fails its probes, and its agent exits just before it.
        let exit_timeout = if guest.has_agent() {
            Duration::ZERO
        } else {
            SHUTDOWN_GRACE_PERIOD
        };
        if let Ok(message) = timeout(exit_timeout, guest.wait_for_exit()).await {
            self.handle_guest_exit(message).await;
            return Ok(());
        }
        let has_exited = guest.stop_command(failure.grace_period).await.is_some();
        if plan::restarts_only_command(&self.spec, has_exited) {
            guest.mark_command_exited();
            let phase = self.record_termination(
                EXIT_CODE_TERMINATED,
                TerminationReason::Unhealthy,
                failure.message.clone(),
            );
            self.transition_with_guest(phase);
            self.persist_state().await;
        } else {
            if let Err(error) = guest.flush(failure.grace_period).await {
                tracing::warn!("failed to flush the guest's page cache: {error:#}");
            }
            self.stop_guest(TerminationReason::Unhealthy, failure.message.clone())
                .await;
        }
        Ok(())
    }

    pub(super) async fn terminate(&mut self, grace_period: Duration) -> Result<()> {
        let keep_alive = self.spec.workload.keep_alive;
        let mut event = Event::Exited(if keep_alive { 0 } else { EXIT_CODE_KILLED });
        let mut source = self.state.get_source();
        if let Some(guest) = self.state.guest_mut() {
            event = guest.stop_command(grace_period).await.unwrap_or(event);
            if plan::needs_os_shutdown(&self.spec, &self.status) {
                let (disks, is_clean) = self.power_off(grace_period).await?;
                source = Some(disks);
                if is_clean {
                    event = Event::Exited(0);
                }
            }
        }
        // A stopped VM keeps the termination status of its last run.
        if self.status.phase != Phase::Stopped {
            self.record_command_exit(event);
        }
        self.kill_and_transition(State::Finished { source }).await;
        self.persist_state().await;
        Ok(())
    }

    /// Shuts the guest down and kills it. Returns its disks, and whether it shut down within `grace_period`.
    pub(super) async fn power_off(&mut self, grace_period: Duration) -> Result<(V::Snapshot, bool)> {
        let guest = require_guest(&mut self.state)?;
        let is_clean = guest.shut_down(grace_period).await;
        guest.kill().await;
        Ok((guest.snapshot_all_disks()?, is_clean))
    }

    fn record_command_exit(&mut self, event: Event) -> Phase {
        match event {
            Event::Exited(0) => self.record_termination(0, TerminationReason::Completed, String::new()),
            Event::Exited(code) => self.record_termination(code, TerminationReason::Error, String::new()),
            Event::Failed(message) => {
                self.record_termination(EXIT_CODE_START_ERROR, TerminationReason::StartError, message)
            }
            _ => self.status.phase,
        }
    }

    /// Records the end of a run, starts the restart backoff, and returns the phase for the restart policy.
    fn record_termination(&mut self, exit_code: i32, reason: TerminationReason, message: String) -> Phase {
        tracing::info!(exit_code, %reason, message, "terminated");
        let started_at = self.status.started_at;
        self.status.termination = Some(TerminationStatus {
            exit_code,
            reason,
            message,
            started_at,
            finished_at: SystemTime::now(),
        });
        let run_duration = started_at.and_then(|start| start.elapsed().ok());
        let was_stable = run_duration.is_some_and(|duration| duration > STABLE_RUN_DURATION);
        self.backoff.crash_count = if was_stable {
            1
        } else {
            self.backoff.crash_count + 1
        };
        self.backoff
            .timer
            .arm(plan::get_restart_delay(self.backoff.crash_count));
        plan::get_phase_after_exit(self.spec.workload.restart, exit_code)
    }
}
