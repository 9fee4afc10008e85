//! Forks, hibernation, checkpoint pauses and rollbacks.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use brood_store::PushResult;
use brood_supervisor_api::{ErrorReason, Phase, PowerState, SnapshotStatus, VmError, VmStatus};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Driver, Fork, Guest, Snapshot, Store, Vmm,
    state::{IdleState, State, WakeTrigger},
};

/// The number of rollback targets that are cached for each VM. Older ones are pulled from the registry.
const MAX_CACHED_CHECKPOINTS: usize = 8;

/// Returns the status of a snapshot that came from the registry, and so needs no push.
pub fn create_pulled_status(digest: &str) -> SnapshotStatus {
    SnapshotStatus {
        pushed: Some(PushResult {
            digest: digest.into(),
            sent_bytes: 0,
        }),
        ..SnapshotStatus::default()
    }
}

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    pub(super) async fn take_snapshot(&mut self, id: &str) -> Result<()> {
        let spec = self.spec.clone();
        ensure!(
            spec.policy().supports_fork,
            "a VirtualMachine cannot be forked or saved as an image"
        );
        let fork = match self.state.guest_mut() {
            Some(guest) => self.vmm.fork(guest, &spec, id).await?,
            None => {
                let snapshot = self
                    .load_restore_source()
                    .await?
                    .context("the VM has no hibernation snapshot to fork")?;
                self.store.publish(&spec.snapshot_name(id), &snapshot).await;
                Fork {
                    lease: self.vmm.lease_snapshot(&snapshot),
                    snapshot,
                    pause_duration: Duration::ZERO,
                }
            }
        };
        let stays_paused = spec.desired.pauses_after(id);
        let is_inconsistent = spec.desired.is_checkpoint(id) && !stays_paused;
        self.status.snapshots.insert(
            id.into(),
            SnapshotStatus {
                pause_duration: fork.pause_duration,
                pushed: None,
                is_inconsistent,
            },
        );
        self.forks.insert(id.into(), (fork.snapshot, fork.lease));
        if let Some(pause) = spec.desired.pause.as_ref().filter(|_| stays_paused) {
            self.status.paused_for = Some(pause.snapshot.clone());
            self.pause_timer.arm(pause.timeout);
        }
        Ok(())
    }

    /// Drops the snapshots that the spec no longer lists, and prepares for the next fork.
    pub(super) fn release_forks(&mut self) {
        let requested = &self.spec.desired.snapshots;
        self.status.snapshots.retain(|id, _| requested.contains_key(id));
        let released = self.forks.extract_if(|id, _| !requested.contains_key(id)).last();
        if let Some(((_, (snapshot, lease)), guest)) = released.zip(self.state.guest_mut()) {
            self.vmm.prepare_forks(guest, snapshot, lease);
        }
    }

    pub(super) fn find_hibernation_blocker(&self) -> Option<String> {
        self.state.active()?.guest.find_hibernation_blocker()
    }

    pub(super) async fn hibernate_disks(&mut self) -> Result<()> {
        let (disks, _) = self.power_off(self.spec.agent_timeout).await?;
        self.transition(State::Stopped { source: Some(disks) });
        self.hibernate(None).await
    }

    /// Hibernates the VM. With a `listener` it becomes idle, and the next packet wakes it.
    pub(super) async fn hibernate(&mut self, listener: Option<V::PacketListener>) -> Result<()> {
        if let Some(blocker) = self.find_hibernation_blocker() {
            bail!("the VM cannot hibernate, because {blocker}");
        }
        let captured = match self.state.guest_mut() {
            Some(guest) => {
                self.disk_saves.is_baseline_saved = false;
                // This precedes the pause, so that a registry outage does not stop the guest.
                guest.fetch_origin().await?;
                // Persistent disks may later be booted without the page cache in memory.
                if self.spec.desired.persist_disks && guest.has_agent() {
                    guest.flush(self.spec.agent_timeout).await?;
                }
                guest.capture(&self.spec).await
            }
            None => {
                let Some(source) = self.load_restore_source().await? else {
                    // The VM was lost before its first hibernation, so there is nothing to save.
                    self.transition(State::Starting);
                    return Ok(());
                };
                Ok(source)
            }
        };
        let result = async { self.commit_hibernation(captured?, listener).await }.await;
        if result.is_err()
            && let Some(guest) = self.state.guest_mut()
            && let Err(error) = guest.resume().await
        {
            tracing::warn!("failed to resume the guest: {error:#}");
        }
        result
    }

    /// Makes `snapshot` and the status that references it durable, and only then kills the guest.
    async fn commit_hibernation(
        &mut self,
        snapshot: V::Snapshot,
        listener: Option<V::PacketListener>,
    ) -> Result<()> {
        let id = Uuid::new_v4().to_string();
        let name = self.spec.snapshot_name(&id);
        let committed = CancellationToken::new();
        if self.spec.desired.power == PowerState::Hibernate {
            // The upload overlaps the local commit.
            self.start_push(&id, snapshot.clone(), Some(committed.clone()));
        }
        tracing::debug!("paused");
        self.store.commit(&name, &snapshot).await?;
        tracing::debug!("committed");
        let status = VmStatus {
            phase: Phase::Hibernated,
            is_idle: listener.is_some(),
            hibernation: Some((id, SnapshotStatus::default())),
            is_agentless: snapshot.metadata().is_agentless(),
            ..self.status.clone()
        };
        self.store.write_state(&self.spec, status.clone()).await?;
        committed.cancel();
        let superseded = std::mem::replace(&mut self.status, status).hibernation;
        let source = Some(snapshot.clone());
        let state = match listener {
            Some(listener) => {
                let trigger = WakeTrigger::Listening {
                    listener,
                    is_padded: false,
                };
                State::Idle {
                    source,
                    idle: IdleState {
                        trigger,
                        standby: None,
                    },
                }
            }
            None => State::Hibernated { source },
        };
        self.kill_and_transition(state).await;
        self.store.publish(&name, &snapshot).await;
        if let Some((id, _)) = superseded {
            self.delete_snapshot(&id);
        }
        Ok(())
    }

    /// Ends a checkpoint pause. If other members had not paused yet, the snapshot is marked inconsistent.
    pub(super) async fn unpause(&mut self) -> Result<()> {
        let id = self.status.paused_for.take().unwrap_or_default();
        if let Some(snapshot) = self.status.snapshots.get_mut(&id) {
            snapshot.is_inconsistent = self.spec.desired.pauses_after(&id);
        }
        self.pause_timer.disarm();
        let Some(active) = self.state.active_mut() else {
            return Ok(());
        };
        // Time spent paused must not count towards the idle timeout.
        active.idle_monitor = None;
        active.guest.resume().await
    }

    pub(super) fn find_checkpoint_error(&self) -> Option<VmError> {
        self.status
            .snapshots
            .values()
            .any(|snapshot| snapshot.is_inconsistent)
            .then(|| VmError {
                reason: ErrorReason::PauseLapsed,
                message: "the VM resumed before the other members had paused".into(),
            })
    }

    /// Commits a checkpoint locally, so that a rollback to it downloads nothing.
    pub(super) async fn cache_checkpoint(&mut self, id: &str) {
        let Some((snapshot, _)) = self.forks.get(id) else {
            return;
        };
        match self.store.cache(&self.spec.snapshot_name(id), snapshot).await {
            Ok(()) => self.add_cached_checkpoint(id.into()),
            Err(error) => tracing::debug!("checkpoint {id} is not cached locally: {error:#}"),
        }
    }

    fn add_cached_checkpoint(&mut self, id: String) {
        self.status.cached_checkpoints.push(id);
        let excess = self
            .status
            .cached_checkpoints
            .len()
            .saturating_sub(MAX_CACHED_CHECKPOINTS);
        for evicted in Vec::from_iter(self.status.cached_checkpoints.drain(..excess)) {
            self.delete_snapshot(&evicted);
        }
    }

    /// Replaces the hibernation snapshot. The replaced one stays cached, so that the rollback can be undone.
    pub(super) async fn roll_back(&mut self, id: &str, digest: &str) -> Result<()> {
        let snapshot = self.pull_snapshot(id, digest).await?;
        self.vmm.check_compatibility(&self.spec, &snapshot)?;
        // These packets belong to the execution that is being discarded.
        self.vmm.discard_queued_packets()?;
        let status = VmStatus {
            hibernation: Some((id.into(), create_pulled_status(digest))),
            machine_id: snapshot.metadata().machine_id.clone(),
            is_agentless: snapshot.metadata().is_agentless(),
            ..self.status.clone()
        };
        self.store.write_state(&self.spec, status.clone()).await?;
        if let Some((replaced, _)) = std::mem::replace(&mut self.status, status).hibernation {
            self.add_cached_checkpoint(replaced);
        }
        self.transition(State::Hibernated {
            source: Some(snapshot),
        });
        Ok(())
    }

    pub(super) async fn pull_snapshot(&mut self, id: &str, digest: &str) -> Result<V::Snapshot> {
        self.store
            .load(&self.spec.snapshot_name(id), Some(digest))
            .await?
            .context("the snapshot is missing")
    }
}
