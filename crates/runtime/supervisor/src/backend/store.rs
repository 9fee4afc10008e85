//! The node's snapshot store and registry, and the files that hold each VM's state.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use brood_image::{INITRAMFS, KERNEL};
use brood_store::{PushResult, SnapshotName, Volume};
use brood_supervisor_api::{
    PushJournalEntry, VmSpec, VmStatus,
    stored::{PersistedVm, SnapshotMetadata},
};
use brood_vmm::BootMode;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::Runtime;
use crate::{
    driver::{Snapshot, Store},
    host::{Host, run_blocking},
    snapshot::{DISK, LoadedSnapshot, Volumes, list_persistent_volumes},
};

pub struct HostStore {
    runtime: Arc<Runtime>,
}

/// Reads every VM's state. An unreadable file is fatal, because the collector would delete that VM's snapshot.
pub fn read_persisted_vms(host: &Host) -> Result<Vec<PersistedVm>> {
    let read = |entry: std::io::Result<fs_err::DirEntry>| {
        let path = entry?.path();
        PersistedVm::decode(&fs_err::read(&path)?).with_context(|| format!("reading {}", path.display()))
    };
    fs_err::read_dir(&host.vm_state_dir)?.map(read).collect()
}

impl Snapshot for Arc<LoadedSnapshot> {
    fn metadata(&self) -> &SnapshotMetadata {
        &self.metadata
    }
}

impl HostStore {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { runtime }
    }

    fn get_state_path(&self, spec: &VmSpec) -> PathBuf {
        self.runtime
            .host
            .vm_state_dir
            .join(format!("{}.json", spec.pod.uid))
    }
}

impl Store for HostStore {
    type Snapshot = Arc<LoadedSnapshot>;

    async fn load(&self, name: &SnapshotName, digest: Option<&str>) -> Result<Option<Self::Snapshot>> {
        self.runtime.snapshots.load(name, digest).await
    }

    async fn publish(&self, name: &SnapshotName, snapshot: &Self::Snapshot) {
        self.runtime.snapshots.publish(name, snapshot).await;
    }

    async fn commit(&self, name: &SnapshotName, snapshot: &Self::Snapshot) -> Result<()> {
        snapshot.commit(&self.runtime.host, name).await
    }

    async fn cache(&self, name: &SnapshotName, snapshot: &Self::Snapshot) -> Result<()> {
        let store = self.runtime.host.store.clone();
        let name = name.clone();
        let snapshot = snapshot.clone();
        run_blocking(move || store.commit(&name, &snapshot.stored)).await
    }

    fn delete(&self, name: &SnapshotName) -> Result<()> {
        Ok(self.runtime.host.store.delete_record(name)?)
    }

    fn push(
        &self,
        spec: &Arc<VmSpec>,
        id: &str,
        snapshot: Self::Snapshot,
        committed: Option<CancellationToken>,
    ) -> AbortOnDropHandle<Result<PushResult>> {
        let host = self.runtime.host.clone();
        let remote = host.get_remote(&spec.tenant);
        let spec = spec.clone();
        let tag = id.to_owned();
        let id = id.to_owned();
        let before_manifest = move |digest| async move {
            if let Some(committed) = committed {
                committed.cancelled().await;
            }
            if spec.policy().journals_pushes {
                host.push_journal.write(PushJournalEntry {
                    pod: spec.pod.clone(),
                    tenant: spec.tenant.clone(),
                    snapshot: id,
                    digest,
                });
            }
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            Ok(remote.push(&snapshot.stored, &tag, before_manifest).await?)
        }))
    }

    fn extract_persistent_disks(&self, spec: &VmSpec, snapshot: &Self::Snapshot) -> Result<Self::Snapshot> {
        let host = &self.runtime.host;
        let mut metadata = SnapshotMetadata::default();
        let mut volumes = Volumes::from([(DISK.into(), Volume::zeros(&host.store, 0))]);
        for (volume, disk) in list_persistent_volumes(spec) {
            let mut disk_metadata = SnapshotMetadata {
                boot: BootMode::Bios,
                ..SnapshotMetadata::default()
            };
            let mut renames = vec![(volume.as_str(), DISK)];
            if volume == DISK {
                disk_metadata = SnapshotMetadata {
                    guest: None,
                    machine_id: None,
                    ..snapshot.metadata.clone()
                };
                renames.extend([(KERNEL, KERNEL), (INITRAMFS, INITRAMFS)]);
            }
            volumes.extend(renames.into_iter().filter_map(|(source, target)| {
                Some((
                    format!("{disk}/{target}"),
                    snapshot.stored.volumes.get(source)?.clone(),
                ))
            }));
            metadata.disks.insert(disk, disk_metadata);
        }
        LoadedSnapshot::from_volumes(host, &metadata, volumes, Some(host.get_remote(&spec.tenant)))
    }

    async fn write_state(&self, spec: &Arc<VmSpec>, status: VmStatus) -> Result<()> {
        let content = serde_json::to_vec(&PersistedVm::new(spec.clone(), status))?;
        let store = self.runtime.host.store.clone();
        let path = self.get_state_path(spec);
        run_blocking(move || store.write_durably(&path, &content)).await
    }

    fn delete_state(&self, spec: &VmSpec) -> Result<()> {
        let path = self.get_state_path(spec);
        if path.exists() {
            fs_err::remove_file(path)?;
        }
        self.runtime.host.gc_trigger.notify_one();
        Ok(())
    }

    fn notify_snapshots_changed(&self) {
        self.runtime.host.push_journal.changed.notify_one();
    }
}
