//! One driver owns each VM. It observes the VM, asks the planner for the next step, and executes it.
//!
//! ```text
//!                         ┌── Snapshot ──┐
//!                         ▼              │   Hibernate, HibernateIdle
//! Starting ── Start ──► Running ─────────┴──────────────────────────► Hibernated, Idle
//!                        │   ▲ ▲                                          │ ▲
//!   the guest or its     │   │ └───────────────── Start ──────────────────┘ │
//!   command exits        ▼   │ Start                                        │
//!              Stopped, AwaitingCommand ───────── Hibernate ────────────────┘
//!                        │ by restart policy, or Terminate from any state
//!                        ▼
//!                     Finished
//! ```
//!
//! A failed step leaves the state unchanged, reports its error in the status, and is retried with backoff. A
//! hibernation kills the VMM only after the snapshot and the VM's state are durable. If the supervisor is
//! killed, its guests die too, and each restarts from its last hibernation or else from its origin.
//!
//! Steps can be cancelled at any `await`, so a state transition never spans one.

mod disks;
mod idle;
mod interfaces;
mod plan;
mod pushes;
mod snapshots;
mod start;
mod state;
mod stop;
mod timer;

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use brood_supervisor_api::{ErrorReason, Phase, PowerState, VmError, VmSpec, VmStatus};
pub use interfaces::{Fork, Guest, GuestEvent, LoadSample, Snapshot, StartSource, Store, Vmm};
use plan::{Observation, Recovery, Step};
use pushes::Pushes;
use state::{IdleState, State, WakeTrigger};
use timer::Timer;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    activity::StreamCounter,
    error::WithReason,
    log::Log,
    metrics::{Metrics, Operation},
};

/// The signals that the rest of the supervisor sends to a driver.
pub struct Inputs {
    pub spec: watch::Receiver<Arc<VmSpec>>,
    pub stopping: watch::Receiver<bool>,
    /// Cancelled once the node has sent the VM's spec to this supervisor process.
    pub confirmed: CancellationToken,
    pub streams: StreamCounter,
}

/// The state that a driver publishes.
#[derive(Clone)]
pub struct View<A> {
    pub status: VmStatus,
    pub guest: Option<A>,
    /// Whether the status already reflects that the supervisor is stopping.
    pub is_stopping: bool,
    pub is_pausing: bool,
    pub is_entering_idle: bool,
}

type GuestView<V> = View<<<V as Vmm>::Guest as Guest>::Access>;

#[derive(Default)]
struct Backoff {
    timer: Timer,
    failure_count: u32,
    crash_count: u32,
}

#[derive(Default)]
struct DiskSaves {
    timer: Timer,
    /// Whether the disks' dirty flags are relative to the last save. Any other snapshot also clears them.
    is_baseline_saved: bool,
}

pub struct Driver<V: Vmm, S> {
    vmm: V,
    store: S,
    log: Arc<Log>,
    metrics: Arc<Metrics>,
    inputs: Inputs,
    view: watch::Sender<GuestView<V>>,
    /// The inputs for which the current step was planned.
    spec: Arc<VmSpec>,
    is_stopping: bool,
    state: State<V>,
    /// Only `transition` writes `phase` and `is_idle`, which mirror `state`.
    status: VmStatus,
    /// The snapshots that the spec requests, keyed by ID.
    forks: HashMap<String, (V::Snapshot, V::ForkLease)>,
    pushes: Pushes,
    backoff: Backoff,
    disk_saves: DiskSaves,
    pause_timer: Timer,
}

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    /// `status` is the persisted status of a recovered VM, or the default for a new one.
    pub fn new(
        vmm: V,
        store: S,
        log: Arc<Log>,
        metrics: Arc<Metrics>,
        inputs: Inputs,
        status: VmStatus,
    ) -> Self {
        let spec = inputs.spec.borrow().clone();
        let status = VmStatus {
            error: None,
            progress: None,
            snapshots: [].into(),
            paused_for: None,
            ..status
        };
        let state = if status.is_idle && status.phase == Phase::Hibernated {
            State::Idle {
                source: None,
                idle: IdleState {
                    trigger: WakeTrigger::Unarmed,
                    standby: None,
                },
            }
        } else {
            State::without_guest(status.phase, None)
        };
        let recovery = plan::plan_recovery(&spec, &status);
        let view = View {
            status: status.clone(),
            guest: None,
            is_stopping: false,
            is_pausing: false,
            is_entering_idle: false,
        };
        let mut driver = Self {
            vmm,
            store,
            log,
            metrics,
            inputs,
            view: watch::Sender::new(view),
            spec,
            is_stopping: false,
            state: State::Starting,
            status,
            forks: HashMap::new(),
            pushes: Pushes::default(),
            backoff: Backoff::default(),
            disk_saves: DiskSaves::default(),
            pause_timer: Timer::default(),
        };
        driver.transition(state);
        // This precedes the first publication, so that no caller sees a lost VM as running.
        if recovery == Some(Recovery::ReportLost) {
            driver.report_lost();
        }
        driver.publish();
        driver
    }

    pub fn subscribe(&self) -> watch::Receiver<GuestView<V>> {
        self.view.subscribe()
    }

    /// Reconciles the VM with its spec until the future is dropped.
    pub async fn run(&mut self) {
        self.reclaim_network().await;
        self.reconcile().await;
    }

    async fn reclaim_network(&mut self) {
        if plan::plan_recovery(&self.spec, &self.status) == Some(Recovery::AttachNetwork)
            && let Err(error) = self.vmm.attach_network(&self.spec, &mut self.status).await
        {
            tracing::warn!("failed to reattach the network: {error:#}");
            // No packet could wake an idle VM, so it starts instead, which retries the attachment.
            self.leave_idle();
        }
    }

    async fn reconcile(&mut self) {
        loop {
            let is_unconfirmed = !self.inputs.confirmed.is_cancelled();
            self.read_inputs();
            self.release_forks();
            self.update_idle_state().await;
            self.update_pushes().await;
            self.publish();
            let observed = self.observe(is_unconfirmed);
            match plan::plan_step(&self.spec.desired, &self.status, observed) {
                Some(step) => self.run_step(step).await,
                None => self.wait_for_event(is_unconfirmed).await,
            }
        }
    }

    /// Kills the guest, and deletes everything that this node stores for the VM.
    pub async fn remove(&mut self) -> Result<()> {
        self.kill_and_transition(State::Finished { source: None }).await;
        self.forks.clear();
        self.log.delete()?;
        self.store.delete_state(&self.spec)?;
        let hibernation = self.status.hibernation.iter().map(|(id, _)| id);
        hibernation
            .chain(&self.status.cached_checkpoints)
            .for_each(|id| self.delete_snapshot(id));
        Ok(())
    }

    fn read_inputs(&mut self) {
        let spec = self.inputs.spec.borrow_and_update().clone();
        let is_stopping = *self.inputs.stopping.borrow_and_update();
        if is_stopping != self.is_stopping || plan::resets_backoff(&self.spec, &spec, self.status.phase) {
            self.cancel_backoff();
        }
        self.status.request = spec.desired.request.clone();
        self.spec = spec;
        self.is_stopping = is_stopping;
    }

    fn observe(&mut self, is_unconfirmed: bool) -> Observation {
        let idle_monitor = self
            .state
            .active()
            .and_then(|active| active.idle_monitor.as_ref());
        let last_save = self.status.disks.saved.as_ref();
        Observation {
            is_stopping: self.is_stopping,
            is_unconfirmed,
            is_backing_off: self.backoff.timer.is_armed(),
            has_idle_timed_out: idle_monitor.is_some_and(|monitor| monitor.has_timed_out),
            is_wake_requested: matches!(&self.state, State::Idle { idle, .. } if matches!(idle.trigger, WakeTrigger::Fired)),
            has_pause_timed_out: !self.pause_timer.is_armed(),
            is_disk_save_due: !self.disk_saves.timer.is_armed(),
            is_pushing_disks: self.backoff.failure_count == 0
                && last_save.is_some_and(|save| self.pushes.contains(&save.id)),
            has_hibernation_blocker: self.find_hibernation_blocker().is_some(),
            has_config_drift: self
                .state
                .guest_mut()
                .is_some_and(|guest| guest.poll_config_drift(&self.spec)),
        }
    }

    async fn run_step(&mut self, step: Step) {
        let start = Instant::now();
        tracing::debug!(?step, "step started");
        self.view
            .send_modify(|view| view.is_pausing = step.pauses_guest());
        let mut specs = self.inputs.spec.clone();
        let is_terminating = async {
            specs
                .wait_for(|spec| matches!(spec.desired.power, PowerState::Terminate(_)))
                .await
                .is_ok()
        };
        let result = tokio::select! {
            result = self.execute(&step) => result,
            true = is_terminating, if step.yields_to_termination() => return,
        };
        match result {
            Ok(operation) => {
                if step != Step::SaveDisks {
                    tracing::info!(?step, duration = ?start.elapsed());
                }
                self.report_success();
                if let Some(operation) = operation {
                    self.metrics.observe(operation, start.elapsed());
                }
                if step == Step::Start {
                    // The status is published first, so that a start does not wait for fsync.
                    self.publish();
                    self.persist_state().await;
                }
            }
            Err(error) if step.backs_off_on_failure(self.status.phase) => self.back_off(error),
            Err(error) => {
                self.report_error(error);
                self.schedule_disk_save();
            }
        }
    }

    /// Executes a step, and returns the operation under which its duration is recorded.
    async fn execute(&mut self, step: &Step) -> Result<Option<Operation>, VmError> {
        use ErrorReason::*;
        let (result, reason, operation) = match step {
            Step::Start => return self.start().await.with_reason(StartFailed),
            Step::Snapshot(id) => (
                self.take_snapshot(id).await,
                SnapshotFailed,
                Some(Operation::Snapshot),
            ),
            Step::Hibernate => (
                self.hibernate(None).await,
                HibernateFailed,
                Some(Operation::Hibernate),
            ),
            Step::HibernateIdle => (
                self.hibernate_idle().await,
                IdleSleepFailed,
                Some(Operation::Hibernate),
            ),
            Step::HibernateDisks => (
                self.hibernate_disks().await,
                HibernateFailed,
                Some(Operation::Hibernate),
            ),
            Step::SyncConfig => (self.sync_config().await, FailedMount, None),
            Step::RestartUnhealthy(failure) => (self.restart_unhealthy(failure).await, TerminateFailed, None),
            Step::ChangeNetwork(token) => (self.change_network(token).await, RewireFailed, None),
            Step::SaveDisks => (self.save_disks().await, SaveFailed, None),
            Step::Unpause => (self.unpause().await, SnapshotFailed, None),
            Step::RollBack { id, digest } => (self.roll_back(id, digest).await, RestoreFailed, None),
            Step::Terminate(grace_period) => (self.terminate(*grace_period).await, TerminateFailed, None),
        };
        result.with_reason(reason).map(|()| operation)
    }

    /// Waits until the planner's inputs may have changed.
    async fn wait_for_event(&mut self, is_unconfirmed: bool) {
        let idle_deadline = self.get_idle_deadline();
        let (guest, listener) = match &mut self.state {
            State::Idle {
                idle:
                    IdleState {
                        trigger: WakeTrigger::Listening { listener, .. },
                        ..
                    },
                ..
            } => (None, Some(&*listener)),
            state => (state.guest_mut(), None),
        };
        tokio::select! {
            biased;
            Some(event) = async { Some(guest?.next_event().await) } => match event {
                GuestEvent::Exited(message) => self.handle_guest_exit(message).await,
                GuestEvent::CommandExited(event) => self.handle_command_exit(event).await,
                GuestEvent::AgentChanged => {}
            },
            _ = self.inputs.spec.changed() => {}
            _ = self.inputs.stopping.changed() => {}
            () = self.inputs.confirmed.cancelled(), if is_unconfirmed => {}
            (id, result) = self.pushes.next() => self.handle_push_result(&id, result).await,
            () = self.backoff.timer.expire() => {}
            () = self.pause_timer.expire() => {}
            () = idle::wait_for_use::<V>(listener, &self.inputs.streams) => self.request_wake(),
            () = timer::wait_until(idle_deadline) => {}
            () = self.disk_saves.timer.expire() => {}
        }
    }

    /// Enters `state`, and returns the previous one.
    fn transition(&mut self, state: State<V>) -> State<V> {
        self.status.phase = state.phase();
        self.status.is_idle = matches!(state, State::Idle { .. });
        std::mem::replace(&mut self.state, state)
    }

    /// Enters a state without a guest, and waits for the previous guest's VMM to exit.
    async fn kill_and_transition(&mut self, state: State<V>) {
        if let Some(mut active) = self.transition(state).into_active() {
            active.guest.kill().await;
        }
    }

    /// Moves a guest between `Running` and `AwaitingCommand`. `phase` is `Running` only for the former.
    fn transition_with_guest(&mut self, phase: Phase) {
        let state = match std::mem::replace(&mut self.state, State::Starting) {
            State::Running(active) | State::AwaitingCommand { active, .. } => match phase {
                Phase::Running => State::Running(active),
                _ => State::AwaitingCommand { active, phase },
            },
            state => state,
        };
        self.transition(state);
    }

    fn report_success(&mut self) {
        self.backoff.failure_count = 0;
        self.status.error = None;
    }

    fn report_error(&mut self, error: VmError) {
        tracing::warn!(%error.reason, error.message);
        self.metrics.count_failure(error.reason);
        self.status.error = Some(error);
    }

    fn back_off(&mut self, error: VmError) {
        self.report_error(error);
        self.backoff.failure_count += 1;
        self.backoff
            .timer
            .arm(plan::get_retry_delay(self.backoff.failure_count));
    }

    fn cancel_backoff(&mut self) {
        self.backoff.timer.disarm();
        self.status.error = None;
    }

    fn delete_snapshot(&self, id: &str) {
        if let Err(error) = self.store.delete(&self.spec.snapshot_name(id)) {
            tracing::warn!("failed to delete snapshot {id}: {error:#}");
        }
    }

    /// Persists the status on a best-effort basis. After a crash, a stale status is treated as a lost VM.
    async fn persist_state(&mut self) {
        if self.status.phase != Phase::Starting
            && let Err(error) = self.store.write_state(&self.spec, self.status.clone()).await
        {
            tracing::error!("failed to persist the VM's state: {error:#}");
        }
    }

    fn publish(&self) {
        let guest = self.state.active().map(|active| &active.guest);
        self.log
            .set_open(guest.is_some_and(Guest::accepts_input) || self.status.phase == Phase::Hibernated);
        let error = self.status.error.clone().or_else(|| self.find_checkpoint_error());
        let View { status: previous, .. } = self.view.send_replace(View {
            status: VmStatus {
                error,
                ..self.status.clone()
            },
            guest: guest.map(Guest::get_access),
            is_stopping: self.is_stopping,
            is_pausing: self.status.paused_for.is_some(),
            is_entering_idle: false,
        });
        if previous.hibernation != self.status.hibernation || previous.snapshots != self.status.snapshots {
            self.store.notify_snapshots_changed();
        }
    }
}

/// Returns the guest for a step that the planner chooses only while one exists.
fn require_guest<V: Vmm>(state: &mut State<V>) -> Result<&mut V::Guest> {
    state.guest_mut().context("the VM has no guest")
}

#[cfg(test)]
mod tests;
