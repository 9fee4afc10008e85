//! Hibernates an inactive VM, and wakes it on its next use.

use std::time::Duration;

use anyhow::{Context, Result};
use brood_supervisor_api::ErrorReason;
use futures::FutureExt;
use tokio::time::Instant;

use super::{
    Driver, Guest, Store, Vmm,
    plan::{self, IdleAction, IdleObservation, TriggerState},
    state::{IdleMonitor, IdleState, State, WakeTrigger},
};
use crate::{activity::StreamCounter, standby::STANDBY_LIFETIME};

/// The fraction of one CPU above which a guest is busy. An idle guest stays well below it, even under TCG.
const BUSY_CPU_LOAD: f64 = 0.05;
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(5);

/// Waits for a packet or a stream. It never completes without a `listener`.
pub async fn wait_for_use<V: Vmm>(listener: Option<&V::PacketListener>, streams: &StreamCounter) {
    let Some(listener) = listener else {
        return std::future::pending().await;
    };
    tokio::select! {
        () = V::wait_for_packet(listener) => {}
        () = streams.wait_for_stream() => {}
    }
}

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    /// Samples the CPU and network activity of a running VM, and arms the wake listener of an idle one.
    pub(super) async fn update_idle_state(&mut self) {
        for action in plan::plan_idle_actions(&self.spec.desired, self.observe_idle_state()) {
            if let Err(error) = self.execute_idle_action(action).await {
                tracing::warn!(?action, "idle detection failed: {error:#}");
            }
        }
    }

    /// Returns the time of the next activity sample, or at which the standby expires.
    pub(super) fn get_idle_deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Idle { idle, .. } => idle.standby.as_ref().map(|(_, expires_at)| *expires_at),
            state => Some(state.active()?.idle_monitor.as_ref()?.next_sample_at),
        }
    }

    fn observe_idle_state(&self) -> IdleObservation {
        let deadline = self.get_idle_deadline();
        let is_due = deadline.is_some_and(|deadline| deadline <= Instant::now());
        match &self.state {
            State::Running(_) | State::AwaitingCommand { .. } => IdleObservation::Running {
                is_monitored: deadline.is_some(),
                is_sample_due: is_due,
            },
            State::Idle { idle, .. } => IdleObservation::Idle {
                trigger: match idle.trigger {
                    WakeTrigger::Unarmed => TriggerState::Unarmed,
                    WakeTrigger::Listening { is_padded, .. } => TriggerState::Listening { is_padded },
                    WakeTrigger::Fired => TriggerState::Fired,
                },
                has_open_streams: self.inputs.streams.has_open_streams(),
                has_standby: idle.standby.is_some(),
                has_standby_expired: is_due,
            },
            _ => IdleObservation::Other,
        }
    }

    async fn execute_idle_action(&mut self, action: IdleAction) -> Result<()> {
        match (action, &mut self.state) {
            (IdleAction::SampleActivity(timeout), _) => self.sample_activity(timeout).await?,
            (IdleAction::StopMonitoring, State::Running(active) | State::AwaitingCommand { active, .. }) => {
                active.idle_monitor = None
            }
            (IdleAction::LeaveIdle, _) => drop(self.leave_idle()),
            (IdleAction::RequestWake, _) => self.request_wake(),
            (IdleAction::Listen, State::Idle { idle, .. }) => {
                // A VM that cannot listen would be unreachable, so it wakes if this fails.
                idle.trigger = WakeTrigger::Fired;
                idle.trigger = WakeTrigger::Listening {
                    listener: self.vmm.listen_for_packets().await?,
                    is_padded: false,
                };
            }
            (IdleAction::KillStandby, State::Idle { idle, .. }) => {
                if let Some((standby, _)) = idle.standby.take() {
                    self.vmm.kill_standby(standby).await;
                }
            }
            (
                IdleAction::QueuePadding,
                State::Idle {
                    idle:
                        IdleState {
                            trigger: WakeTrigger::Listening { is_padded, .. },
                            ..
                        },
                    ..
                },
            ) => {
                *is_padded = true;
                self.vmm.queue_padding_packet().await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn sample_activity(&mut self, timeout: Duration) -> Result<()> {
        let active = self.state.active_mut().context("the VM has no guest")?;
        let previous = active.idle_monitor.take();
        let now = Instant::now();
        let mut monitor = IdleMonitor {
            forwarded_packets: self.vmm.count_forwarded_packets().await?,
            inactive_since: now,
            next_sample_at: now + (timeout / 4).clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL),
            has_timed_out: false,
        };
        if let Some(previous) = previous {
            let streams = &self.inputs.streams;
            let sample = active.guest.sample_load();
            let is_in_use = monitor.forwarded_packets != previous.forwarded_packets
                || sample.cpu_load.is_some_and(|load| load > BUSY_CPU_LOAD)
                || sample.is_stalled
                || streams.has_open_streams();
            if is_in_use {
                self.status
                    .error
                    .take_if(|error| error.reason == ErrorReason::IdleSleepFailed);
            } else {
                let last_stream_at = streams.last_closed_at().unwrap_or(previous.inactive_since);
                monitor.inactive_since = previous.inactive_since.max(last_stream_at);
            }
            monitor.has_timed_out = now - monitor.inactive_since >= timeout
                && sample.cpu_load.is_some()
                && !active.guest.has_runnable_thread();
        } else {
            active.guest.reset_load();
        }
        active.idle_monitor = Some(monitor);
        Ok(())
    }

    /// Fires the wake trigger, and cancels any backoff so that a failing push does not delay the wake.
    pub(super) fn request_wake(&mut self) {
        if let State::Idle { idle, .. } = &mut self.state {
            idle.trigger = WakeTrigger::Fired;
            self.cancel_backoff();
        }
    }

    /// Turns an idle VM into a hibernated one, and returns its standby.
    pub(super) fn leave_idle(&mut self) -> Option<V::Standby> {
        let State::Idle { source, idle } = &mut self.state else {
            return None;
        };
        let standby = idle.standby.take().map(|(standby, _)| standby);
        let source = source.take();
        self.transition(State::Hibernated { source });
        standby
    }

    /// Hibernates the VM, unless it turns out to have been used since the last sample.
    pub(super) async fn hibernate_idle(&mut self) -> Result<()> {
        let active = self.state.active_mut().context("the VM has no guest")?;
        let monitor = active.idle_monitor.take().context("the VM has no idle monitor")?;
        // The download can be slow, so it precedes the point from which new streams have to wait.
        active.guest.fetch_origin().await?;
        // A stream is counted before it reads the view, so at least one side sees the other.
        self.view.send_modify(|view| view.is_entering_idle = true);
        let streams = &self.inputs.streams;
        if streams.has_open_streams() || streams.last_closed_at() > Some(monitor.inactive_since) {
            return Ok(());
        }
        // Listening starts before the pause, because the guest kernel may consume a packet while it freezes.
        let listener = self.vmm.listen_for_packets().await?;
        if self.vmm.count_forwarded_packets().await? != monitor.forwarded_packets {
            return Ok(());
        }
        self.hibernate(Some(listener)).await?;
        self.publish();
        if let Err(error) = self.prewarm_wake().await {
            tracing::warn!("failed to prewarm the wake: {error:#}");
        }
        Ok(())
    }

    async fn prewarm_wake(&mut self) -> Result<()> {
        let State::Idle {
            source: Some(snapshot),
            idle,
        } = &mut self.state
        else {
            return Ok(());
        };
        let WakeTrigger::Listening { listener, .. } = &idle.trigger else {
            return Ok(());
        };
        if wait_for_use::<V>(Some(listener), &self.inputs.streams)
            .now_or_never()
            .is_some()
        {
            self.request_wake();
            return Ok(());
        }
        let standby = self.vmm.prewarm(&self.spec, snapshot).await?;
        idle.standby = standby.map(|standby| (standby, Instant::now() + STANDBY_LIFETIME));
        Ok(())
    }
}
