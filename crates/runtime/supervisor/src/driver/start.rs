//! Starting a VM, and keeping a running guest's configuration and network current.

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context, Result, bail};
use brood_supervisor_api::{ErrorReason, Phase};

use super::{
    Driver, Guest, Snapshot, StartSource, Store, Vmm, plan, require_guest,
    snapshots::create_pulled_status,
    state::{Active, State},
};
use crate::{error::WithReason, image::ProgressReporter, metrics::Operation};

impl<V: Vmm, S: Store<Snapshot = V::Snapshot>> Driver<V, S> {
    /// Returns the kind of start, or `None` if no guest was launched.
    pub(super) async fn start(&mut self) -> Result<Option<Operation>> {
        self.status.is_restored = false;
        let standby = self.leave_idle();
        let mut operation = None;
        if self.state.active().is_none() {
            if self
                .adopt_hibernation()
                .await
                .with_reason(ErrorReason::RestoreFailed)?
            {
                return Ok(None);
            }
            let mut stopping = self.inputs.stopping.clone();
            let mut specs = self.inputs.spec.clone();
            let origin = self.spec.origin.clone();
            tokio::select! {
                result = self.launch(standby) => operation = Some(result?),
                true = async { stopping.wait_for(|stopping| *stopping).await.is_ok() } => return Ok(None),
                true = async { specs.wait_for(|spec| spec.origin != origin).await.is_ok() } => return Ok(None),
            }
        }
        require_guest(&mut self.state)?.start_command(&self.spec, &self.status)?;
        if self.status.phase == Phase::Stopped {
            self.status.restart_count += 1;
        }
        if self.status.phase != Phase::Hibernated {
            self.status.started_at = Some(SystemTime::now());
        }
        self.transition_with_guest(Phase::Running);
        self.disk_saves.is_baseline_saved = false;
        self.schedule_disk_save();
        Ok(operation)
    }

    /// Returns whether the origin was adopted as the hibernation snapshot, in which case no guest starts.
    async fn adopt_hibernation(&mut self) -> Result<bool> {
        let spec = self.spec.clone();
        let Some((id, digest)) = plan::find_adoptable_origin(&spec, &self.status) else {
            return Ok(false);
        };
        let snapshot = self.pull_snapshot(id, digest).await?;
        let metadata = snapshot.metadata();
        self.status.bridge_address = metadata.guest.as_ref().and_then(|guest| guest.bridge_address);
        self.vmm
            .attach_network(&spec, &mut self.status)
            .await
            .with_reason(ErrorReason::NetworkFailed)?;
        self.status.started_at = Some(SystemTime::now());
        self.status.machine_id = metadata.machine_id.clone();
        self.status.image = Some(metadata.image.clone());
        self.status.is_agentless = metadata.is_agentless();
        self.status.last_pushed = Some(digest.clone());
        self.status.hibernation = Some((id.clone(), create_pulled_status(digest)));
        self.transition(State::Hibernated {
            source: Some(snapshot),
        });
        Ok(true)
    }

    async fn launch(&mut self, standby: Option<V::Standby>) -> Result<Operation> {
        let source = match self
            .load_restore_source()
            .await
            .with_reason(ErrorReason::RestoreFailed)?
        {
            Some(snapshot) => StartSource {
                snapshot,
                keeps_identity: true,
            },
            None => self.resolve_origin().await?,
        };
        self.vmm
            .check_compatibility(&self.spec, &source.snapshot)
            .with_reason(ErrorReason::RestoreFailed)?;
        tracing::debug!("start source resolved");
        let (guest, operation) = self
            .vmm
            .launch(&self.spec, &mut self.status, source, standby)
            .await?;
        let active = Active {
            guest,
            idle_monitor: None,
        };
        self.transition(State::AwaitingCommand {
            active,
            phase: self.status.phase,
        });
        Ok(operation)
    }

    async fn resolve_origin(&mut self) -> Result<StartSource<V::Snapshot>> {
        let view = self.view.clone();
        let progress = ProgressReporter(Arc::new(move |progress| {
            view.send_modify(|view| view.status.progress = Some(progress))
        }));
        let Some(source) = self
            .vmm
            .resolve_origin(&self.spec, &mut self.status, progress)
            .await?
        else {
            self.transition(State::Finished { source: None });
            bail!("the VM was lost, and the snapshot that it was forked from no longer exists");
        };
        Ok(source)
    }

    /// Returns the disks of a guest that exited, or else the hibernation snapshot, if there is either.
    pub(super) async fn load_restore_source(&mut self) -> Result<Option<V::Snapshot>> {
        if let Some(source) = self.state.get_source() {
            return Ok(Some(source));
        }
        let Some((id, hibernation)) = &self.status.hibernation else {
            return Ok(None);
        };
        let digest = hibernation.pushed.as_ref().map(|pushed| pushed.digest.as_str());
        let snapshot = self.store.load(&self.spec.snapshot_name(id), digest).await?;
        let snapshot = snapshot.context("the VM's hibernation snapshot is missing from this node's store")?;
        if let Some(source) = self.state.source_mut() {
            *source = Some(snapshot.clone());
        }
        Ok(Some(snapshot))
    }

    pub(super) async fn sync_config(&mut self) -> Result<()> {
        require_guest(&mut self.state)?
            .sync_config(&self.spec, &mut self.status)
            .await
    }

    /// Moves the VM to the current CNI network. The guest notices only that its connections break.
    pub(super) async fn change_network(&mut self, token: &str) -> Result<()> {
        if let Some(address) = self.vmm.reattach_network(&self.spec, &self.status).await? {
            self.status.address = Some(address);
            if let Some(guest) = self.state.guest_mut() {
                guest.set_address(address);
            }
        }
        self.status.applied_network_change = Some(token.into());
        self.persist_state().await;
        Ok(())
    }
}
