//! The start source of a VM. Images, templates, forks, hibernations and the disks of crashed guests all use
//! this type: one with memory is restored, and one without is booted.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use brood_hardware::DeviceConfig;
use brood_image::BuiltImage;
pub use brood_image::DISK;
use brood_store::{Remote, Snapshot, SnapshotName, Volume};
use brood_supervisor_api::{
    VmSpec,
    stored::{GuestMetadata, SnapshotMetadata},
};
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    files::{FileContent, FileKind, FileSource, FuseFile},
    host::{Host, run_blocking},
};

pub const MEMORY: &str = "memory";
pub const VIDEO: &str = "video";
/// After this timeout the status reports the pending download, which continues.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the volume name of a drive. The boot drive uses the standard disk name.
pub fn get_volume_name(device_config: &DeviceConfig, drive: &str) -> String {
    if device_config.boot_drive().is_some_and(|root| root.name == drive) {
        DISK.into()
    } else {
        format!("drive {drive}")
    }
}

/// Volumes, keyed by name.
pub type Volumes = BTreeMap<String, Arc<Volume>>;

/// A memory volume, and the FUSE file that every clone maps.
type Memory = (Arc<Volume>, Arc<FuseFile>);

pub struct LoadedSnapshot {
    pub stored: Snapshot,
    pub metadata: SnapshotMetadata,
    pub disk: Arc<Volume>,
    pub memory: Option<Memory>,
    /// The source of chunks that are missing or corrupt on this node.
    pub remote: Option<Arc<Remote>>,
    /// This is set for a pulled snapshot. The inner cell is initialized once the working set is local.
    working_set_fetched: OnceLock<OnceCell<()>>,

    /// The snapshots that this one was built from, retained so that their downloads continue.
    dependencies: OnceLock<Vec<Arc<LoadedSnapshot>>>,
    cancel_on_drop: DropGuard,
}

impl LoadedSnapshot {
    /// `file` is an empty memory file that a standby VMM may already have mapped.
    pub fn new(
        host: &Host,
        stored: Snapshot,
        remote: Option<Arc<Remote>>,
        file: Option<Arc<FuseFile>>,
    ) -> Result<Arc<Self>> {
        let metadata: SnapshotMetadata =
            serde_json::from_str(&stored.description).context("the snapshot metadata is corrupt")?;
        let volume = |name| {
            stored
                .volumes
                .get(name)
                .cloned()
                .with_context(|| format!("the snapshot has no {name}"))
        };
        let disk = volume(DISK)?;
        let memory = metadata.guest.as_ref().map(|guest| {
            let memory = volume(MEMORY)?;
            let sizes = (memory.size(), disk.size());
            ensure!(
                sizes == (guest.resources.memory, guest.resources.disk),
                "the snapshot's volume sizes do not match its metadata"
            );
            let file = file.unwrap_or_else(|| host.files.create(FileKind::Memory, memory.size()));
            file.set_source(FileSource {
                content: FileContent::Memory(memory.clone()),
                remote: remote.clone(),
            })?;
            Ok((memory, file))
        });
        Ok(Arc::new(Self {
            memory: memory.transpose()?,
            disk,
            stored,
            metadata,
            remote,
            working_set_fetched: OnceLock::new(),

            dependencies: OnceLock::new(),
            cancel_on_drop: CancellationToken::new().drop_guard(),
        }))
    }

    pub fn from_image(
        host: &Host,
        digest: &str,
        BuiltImage {
            boot,
            run_config,
            volumes,
        }: BuiltImage,
    ) -> Result<Arc<Self>> {
        Self::from_volumes(
            host,
            &SnapshotMetadata {
                image: digest.into(),
                boot,
                run_config,
                ..SnapshotMetadata::default()
            },
            volumes,
            None,
        )
    }

    pub fn from_volumes(
        host: &Host,
        metadata: &SnapshotMetadata,
        volumes: Volumes,
        remote: Option<Arc<Remote>>,
    ) -> Result<Arc<Self>> {
        let metadata = serde_json::to_string(metadata)?;
        Self::new(
            host,
            Snapshot {
                description: metadata,
                volumes,
                ..Snapshot::default()
            },
            remote,
            None,
        )
    }

    pub fn retain_dependencies(&self, dependencies: Vec<Arc<Self>>) {
        self.dependencies.get_or_init(|| dependencies);
    }

    /// Returns a snapshot with the same boot configuration and different disks.
    pub fn with_disks(&self, host: &Host, disks: Volumes, machine_id: Option<String>) -> Result<Arc<Self>> {
        let metadata = SnapshotMetadata {
            guest: None,
            machine_id,
            ..self.metadata.clone()
        };
        Self::from_volumes(
            host,
            &metadata,
            self.collect_boot_volumes(disks),
            self.remote.clone(),
        )
    }

    /// Returns the volumes that a boot needs: `disks` and the image's immutable volumes.
    pub fn collect_boot_volumes(&self, disks: Volumes) -> Volumes {
        let mut volumes = self.stored.volumes.clone();
        volumes.retain(|name, _| ![MEMORY, VIDEO].contains(&name.as_str()));
        volumes.extend(disks);
        volumes
    }

    /// Reads the video memory, and fetches any missing chunks.
    pub async fn read_video(&self) -> Result<Option<Vec<u8>>> {
        let Some(video) = self.stored.volumes.get(VIDEO) else {
            return Ok(None);
        };
        loop {
            match (video.read(0, brood_vmm::VIDEO_MEMORY_SIZE), &self.remote) {
                (Err(brood_store::Error::Missing(ids)), Some(remote)) => remote.fetch(ids).await?,
                (result, _) => return Ok(Some(result?)),
            }
        }
    }

    pub fn get_guest(&self) -> Result<(&GuestMetadata, &Memory)> {
        self.metadata
            .guest
            .as_ref()
            .zip(self.memory.as_ref())
            .context("the snapshot has no memory")
    }

    pub async fn load(host: &Host, name: &SnapshotName) -> Result<Option<Arc<Self>>> {
        let store = host.store.clone();
        let remote = Some(host.get_remote(&name.tenant));
        let name = name.clone();
        run_blocking(move || store.load(&name))
            .await?
            .map(|stored| Self::new(host, stored, remote, None))
            .transpose()
    }

    /// Pulls only the page tables. The data downloads in the background while the snapshot is in use.
    pub async fn pull(host: &Host, name: &SnapshotName, digest: &str) -> Result<Arc<Self>> {
        let remote = host.get_remote(&name.tenant);
        let loaded = Self::new(host, remote.pull(digest).await?, Some(remote.clone()), None)?;
        loaded.working_set_fetched.get_or_init(OnceCell::new);
        let stored = loaded.stored.clone();
        let dropped = loaded.cancel_on_drop.token().child_token();
        tokio::spawn(async move {
            if let Some(Err(error)) = dropped
                .run_until_cancelled(remote.fetch_in_background(&stored))
                .await
            {
                tracing::error!(%error, "background snapshot download failed");
            }
        });
        Ok(loaded)
    }

    pub async fn fetch_working_set(&self) -> Result<()> {
        if let Some((fetched, remote)) = self.working_set_fetched.get().zip(self.remote.as_ref()) {
            fetched
                .get_or_try_init(|| remote.fetch_working_set(&self.stored))
                .await?;
            tracing::debug!("working set fetched");
        }
        Ok(())
    }

    /// Makes the snapshot durable on this node.
    pub async fn commit(&self, host: &Host, name: &SnapshotName) -> Result<()> {
        self.fetch_all().await?;
        let store = host.store.clone();
        let stored = self.stored.clone();
        let name = name.clone();
        run_blocking(move || store.commit(&name, &stored)).await?;
        host.gc_trigger.notify_one();
        Ok(())
    }

    /// Fetches every chunk that is not yet local.
    pub async fn fetch_all(&self) -> Result<()> {
        if let Some(remote) = &self.remote {
            let fetched = tokio::time::timeout(DOWNLOAD_TIMEOUT, remote.fetch_all(&self.stored)).await;
            fetched
                .ok()
                .context("part of the VM is still to be downloaded from the registry")??;
        }
        Ok(())
    }
}

/// Returns the volume name and persistent name of each persistent drive.
pub fn list_persistent_volumes(spec: &VmSpec) -> Vec<(String, String)> {
    let Some(domain) = &spec.domain else { return vec![] };
    domain
        .persistent_drives()
        .map(|(drive, disk)| (get_volume_name(&domain.device_config, drive), disk.clone()))
        .collect()
}
