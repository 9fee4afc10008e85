//! A started guest: its VMM process, with the memory and disks that the supervisor serves to it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use brood_protocol::{Address, GuestInit};
use brood_store::{Snapshot, Volume, WINDOW};
use brood_supervisor_api::{
    VmSpec,
    stored::{CommandState, GuestMetadata, SnapshotMetadata},
};
use brood_vmm::{Accelerator, BootMode, VmResources};
use brood_vmm_qemu::QemuVm;
use indexmap::IndexSet;

use crate::{
    compatibility::{check_guest_compatibility, select_profile},
    files::FuseFile,
    host::{Host, run_blocking},
    network::Network,
    snapshot::{DISK, LoadedSnapshot, MEMORY, VIDEO, Volumes},
    vmm_process::{Disks, SpawnMode, VmmProcess},
};

/// The maximum number of windows written just before a pause that are added to the working set.
const MAX_LAST_WRITTEN_WINDOWS: usize = 128;
/// The multiplier for `agent_timeout` when a full OS boots under TCG.
const TCG_BOOT_TIMEOUT_FACTOR: u32 = 3;

/// Linux writes back dirty pages by itself within this time.
const WRITEBACK_DELAY: Duration = Duration::from_secs(40);

/// The agent timeout for a standby, which has no spec yet.
const STANDBY_AGENT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Machine {
    vmm: VmmProcess,
    /// Holding the origin keeps it in the snapshot cache and keeps its background download running.
    pub origin: Arc<LoadedSnapshot>,
    /// The guest's RAM at the last snapshot.
    memory: Arc<Volume>,
    disks: Disks,
    pub metadata: GuestMetadata,
    pub machine_id: Option<String>,
    pub agent_timeout: Duration,
}

impl Machine {
    /// Boots a guest, and returns once the VMM runs. `mode` is `Boot` or `DeferredRoot`.
    pub async fn boot(
        host: &Host,
        snapshot: &Arc<LoadedSnapshot>,
        spec: &VmSpec,
        network: &Network,
        bridge_address: Option<Address>,
        mode: SpawnMode,
    ) -> Result<Self> {
        let guest = GuestMetadata {
            resources: VmResources {
                disk: snapshot.disk.size(),
                ..spec.resources
            },
            platform: host.platform.for_boot(),
            profile: select_profile(spec, snapshot.metadata.boot)?,
            protocol: 0,
            address: None,
            command: CommandState::NotStarted,
            has_mounts: false,
            needs_identity: true,
            extra_hosts: String::new(),
            device_config: spec.domain.as_ref().map(|domain| domain.device_config.clone()),
            bridge_address,
            claim_modified_times: [].into(),
        };
        let (vmm, disks) = VmmProcess::spawn(host, snapshot, &guest, network, mode, Some(spec)).await?;
        let memory = Volume::zeros(&host.store, guest.resources.memory);
        let timeout = spec.agent_timeout;
        Ok(Self {
            vmm,
            origin: snapshot.clone(),
            memory,
            disks,
            metadata: guest,
            machine_id: None,
            agent_timeout: timeout,
        })
    }

    /// Waits for the agent of a booting guest, which starts frozen.
    pub async fn wait_for_agent(&self) -> Result<()> {
        let is_slow = self.metadata.profile.boot != BootMode::Agent
            && self.metadata.platform.accelerator == Accelerator::Tcg;
        let timeout = self.agent_timeout * if is_slow { TCG_BOOT_TIMEOUT_FACTOR } else { 1 };
        self.with_timeout(timeout, self.vm().wait_for_agent())
            .await
            .context("the guest did not boot")
    }

    /// Restores a guest from `snapshot`. If it has an agent, it is left frozen.
    pub async fn restore(
        host: &Host,
        snapshot: &Arc<LoadedSnapshot>,
        network: &Network,
        spec: Option<&VmSpec>,
    ) -> Result<Self> {
        let (guest, (_, file)) = snapshot.get_guest()?;
        let spawn = VmmProcess::spawn(
            host,
            snapshot,
            guest,
            network,
            SpawnMode::Restore(file.clone()),
            spec,
        );
        let ((vmm, _), ()) = tokio::try_join!(spawn, snapshot.fetch_working_set())?;
        Self::load(
            vmm,
            snapshot,
            spec.map_or(STANDBY_AGENT_TIMEOUT, |spec| spec.agent_timeout),
        )
        .await
    }

    /// Loads `snapshot` into a VMM that is waiting for device state.
    pub async fn load(
        mut vmm: VmmProcess,
        snapshot: &Arc<LoadedSnapshot>,
        timeout: Duration,
    ) -> Result<Self> {
        let (guest, (memory, _)) = snapshot.get_guest()?;
        tracing::debug!("VMM ready for device state");
        let disks = vmm.attach_disks(snapshot)?;
        let devices = snapshot.stored.devices.clone();
        let video = snapshot.read_video().await?;
        vmm.vm
            .load_state(devices, video)
            .await
            .context("restoring the guest's devices")?;
        tracing::debug!("devices loaded");
        Ok(Self {
            vmm,
            origin: snapshot.clone(),
            memory: memory.clone(),
            disks,
            metadata: guest.clone(),
            machine_id: None,
            agent_timeout: timeout,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<FuseFile>> {
        self.vmm.files()
    }

    pub fn vm(&self) -> &QemuVm {
        &self.vmm.vm
    }

    pub fn vm_mut(&mut self) -> &mut QemuVm {
        &mut self.vmm.vm
    }

    pub async fn initialize_guest(&self, init: GuestInit) -> Result<()> {
        self.with_agent_timeout(self.vm().channel().initialize(init))
            .await
    }

    pub async fn update_mounts(&mut self, spec: &VmSpec) -> Result<()> {
        self.vmm.shares.iter().try_for_each(|share| share.update(spec))?;
        let mounts = spec.guest_mounts();
        if self.metadata.has_mounts || !mounts.is_empty() {
            self.metadata.has_mounts = true;
            self.with_agent_timeout(self.vm().channel().mount(mounts.into()))
                .await?;
        }
        Ok(())
    }

    pub async fn resume(&self) -> Result<()> {
        self.with_agent_timeout(self.vm().channel().resume()).await
    }

    /// Takes a snapshot and leaves the guest paused. Also returns the time at which its processes stopped.
    pub async fn capture(&mut self, host: &Host) -> Result<(Snapshot, Instant)> {
        let capture = self.vmm.vm.capture(&self.memory, self.agent_timeout).await?;
        self.memory = capture.memory;
        self.metadata.protocol = capture.agent.unwrap_or_default();
        self.metadata.claim_modified_times = self.vmm.get_claim_modified_times();
        let mut volumes = self.origin.collect_boot_volumes(self.snapshot_disks(|_| true)?);
        volumes.insert(MEMORY.into(), self.memory.clone());
        if let Some(video) = capture.video {
            volumes.insert(VIDEO.into(), Volume::from_bytes(&host.store, &video)?);
        }

        // The windows that were read after this restore predict those needed after the next.
        let accessed_windows = self
            .vmm
            .memory_file
            .iter()
            .flat_map(|file| file.accessed_windows());
        let written: IndexSet<u64> = capture
            .last_written
            .iter()
            .map(|offset| offset / WINDOW as u64)
            .collect();
        let working_set: IndexSet<u64> = written
            .into_iter()
            .take(MAX_LAST_WRITTEN_WINDOWS)
            .chain(accessed_windows)
            .collect();
        let snapshot = Snapshot {
            description: serde_json::to_string(&self.build_metadata())?,
            devices: capture.devices,
            volumes,
            working_set: [(MEMORY.into(), Vec::from_iter(working_set))].into(),
        };
        Ok((snapshot, capture.frozen_at))
    }

    /// Resumes the guest after a complete or failed [`Self::capture`].
    pub async fn resume_after_capture(&mut self) -> Result<()> {
        self.vmm.vm.resume_vcpus().await?;
        if self.vm().channel().agent().is_some() {
            self.resume().await
        } else {
            Ok(())
        }
    }

    pub async fn kill(&self) {
        self.vmm.kill().await;
    }

    /// Returns a bootable snapshot of the disks. Call this after the VMM has exited.
    pub fn snapshot_all_disks(&self, host: &Host) -> Result<Arc<LoadedSnapshot>> {
        self.origin
            .with_disks(host, self.snapshot_disks(|_| true)?, self.machine_id.clone())
    }

    fn snapshot_disks(&self, is_selected: impl Fn(&String) -> bool) -> Result<Volumes> {
        let selected = self.disks.iter().filter(|(name, _)| is_selected(name));
        selected
            .map(|(name, disk)| Ok((name.clone(), disk.snapshot()?)))
            .collect()
    }

    /// Returns whether any of `volumes` was written since its last snapshot.
    pub fn has_dirty_disks(&self, volumes: &[String]) -> bool {
        volumes
            .iter()
            .filter_map(|name| self.disks.get(name))
            .any(|disk| disk.is_dirty())
    }

    /// Takes a crash-consistent snapshot of `volumes` while the guest runs.
    pub async fn snapshot_running_disks(
        &mut self,
        host: &Host,
        volumes: &[String],
    ) -> Result<Arc<LoadedSnapshot>> {
        if volumes.len() > 1 {
            self.vmm.vm.pause_vcpus().await?;
        }
        let disks = self.snapshot_disks(|name| volumes.contains(name));
        if volumes.len() > 1 {
            self.vmm.vm.resume_vcpus().await?;
        }
        self.origin.with_disks(host, disks?, None)
    }

    /// Shuts the guest down by ACPI, and returns whether it complied. The built-in kernel has no ACPI
    /// handler, so it is only flushed.
    pub async fn shut_down(&mut self, grace_period: Duration) -> bool {
        if self.metadata.profile.boot == BootMode::Agent {
            return self.flush(grace_period.max(STANDBY_AGENT_TIMEOUT)).await.is_ok();
        }
        matches!(
            tokio::time::timeout(grace_period, self.vmm.vm.shut_down()).await,
            Ok(Ok(()))
        )
    }

    fn build_metadata(&self) -> SnapshotMetadata {
        let guest = Some(self.metadata.clone());
        let machine_id = self.machine_id.clone();
        SnapshotMetadata {
            guest,
            machine_id,
            ..self.origin.metadata.clone()
        }
    }

    /// Syncs the guest's page cache to disk, on a best-effort basis.
    pub async fn flush(&mut self, timeout: Duration) -> Result<()> {
        let channel = self.vm().channel().clone();
        match channel.agent().map(|agent| agent.version) {
            Some(2..) => self.with_timeout(timeout, channel.flush()).await,
            // A restored guest keeps its agent, and protocol version 1 has no `Flush`.
            Some(_) => {
                let mut sync = channel.spawn(brood_protocol::Process {
                    argv: vec!["/bin/sync".into()],
                    ..Default::default()
                })?;
                self.resume().await?;
                if self
                    .with_timeout(timeout, async { Ok(sync.next().await) })
                    .await?
                    != brood_protocol::Event::Exited(0)
                {
                    tokio::time::sleep(WRITEBACK_DELAY).await;
                }
                Ok(())
            }
            // A guest that ignores the ACPI event is left in a crash-consistent state.
            None => Ok(tokio::time::timeout(timeout, self.vmm.vm.shut_down())
                .await
                .unwrap_or(Ok(()))?),
        }
    }

    pub async fn with_agent_timeout<T>(
        &self,
        operation: impl Future<Output = brood_vmm::Result<T>>,
    ) -> Result<T> {
        self.with_timeout(self.agent_timeout, operation).await
    }

    /// Applies `timeout` to `operation`, excluding time that the guest is blocked on the registry.
    async fn with_timeout<T>(
        &self,
        timeout: Duration,
        operation: impl Future<Output = brood_vmm::Result<T>>,
    ) -> Result<T> {
        let mut operation = std::pin::pin!(self.vm().process().with_exit_status(operation));
        let mut was_stalled = false;
        loop {
            if let Ok(result) = tokio::time::timeout(timeout, &mut operation).await {
                return Ok(result?);
            }
            let is_stalled = self.files().any(|file| file.is_stalled());
            if !(std::mem::replace(&mut was_stalled, is_stalled) || is_stalled) {
                let console = self
                    .vm()
                    .process()
                    .serial()
                    .summarize_error()
                    .map(|summary| format!("; its console ends with: {summary}"));
                bail!(
                    "{}{}",
                    brood_vmm::Error::AgentTimeout(timeout),
                    console.unwrap_or_default()
                );
            }
        }
    }
}

/// Returns the disk of `snapshot` with the guest's page cache flushed, grown to the size in `spec`.
pub async fn extract_disk(
    host: &Arc<Host>,
    snapshot: Arc<LoadedSnapshot>,
    spec: &VmSpec,
) -> Result<Arc<LoadedSnapshot>> {
    let actual = snapshot.disk.size();
    let requested = spec.resources.disk;
    ensure!(
        actual <= requested,
        "the disk has {}Mi and cannot shrink to {}Mi; raise `storage`",
        actual >> 20,
        requested >> 20
    );
    if let Some(remote) = &snapshot.remote {
        remote.fetch_all(&snapshot.stored).await?;
    }
    let mut disk = snapshot.disk.clone();
    if let Some(guest) = &snapshot.metadata.guest {
        check_guest_compatibility(host, guest, spec)?;
        let network = Network::create(host).await?;
        let mut machine = Machine::restore(host, &snapshot, &network, Some(spec)).await?;
        machine
            .flush(spec.agent_timeout)
            .await
            .context("flushing the restored guest's page cache")?;
        machine.kill().await;
        disk = machine.snapshot_all_disks(host)?.disk.clone();
    }
    snapshot.with_disks(
        host,
        [(DISK.into(), run_blocking(move || disk.grow_to(requested)).await?)].into(),
        snapshot.metadata.machine_id.clone(),
    )
}
