//! Converts a container image, a containerDisk or a disk URL into bootable volumes.

mod compression;
mod container;
mod disk;
pub mod media;
mod reference;
mod seed;
mod system;
mod unpack;
mod url;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use brood_registry::RunConfig;
use brood_store::{FileLayer, Store, Volume};
use brood_vmm::BootMode;
pub use container::Image;
pub use disk::copy_raw_disk;
pub use reference::is_url;
pub use seed::Seed;
pub use unpack::apply_in_chroot;
pub use url::Download;

// These volume names are part of the snapshot format.
pub const DISK: &str = "disk";
pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
pub const SEED: &str = "seed";

const MAX_SIZE: u64 = 1 << 42;
/// The default disk size for a container image, which has no inherent size.
const DEFAULT_SIZE: u64 = 10 << 30;
/// The disk space that an image build always leaves free on the node.
const RESERVED_BYTES: u64 = 1 << 30;

pub struct BuiltImage {
    pub boot: BootMode,
    pub run_config: RunConfig,
    pub volumes: BTreeMap<String, Arc<Volume>>,
}

/// The role and size in bytes of the disk to build.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskSize {
    /// The only disk of a VM.
    Root(u64),
    /// One of several drives, which need not be bootable. It defaults to the size of its content.
    Drive(Option<u64>),
}

/// This text is part of the name under which a built disk is cached.
impl std::fmt::Display for DiskSize {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Root(size) => write!(formatter, "Only({size})"),
            Self::Drive(size) => write!(formatter, "Drive({size:?})"),
        }
    }
}

impl DiskSize {
    fn requested_bytes(self) -> Option<u64> {
        match self {
            Self::Root(size) => Some(size),
            Self::Drive(size) => size,
        }
    }
}

/// The temporary directory and size limits of an image build.
struct Workspace {
    store: Arc<Store>,
    directory: tempfile::TempDir,
    disk_size: DiskSize,
    /// The maximum size of the resulting disk.
    max_disk_size: u64,
    /// The maximum size of each intermediate representation.
    max_bytes: u64,
}

impl Workspace {
    fn create(store: &Arc<Store>, disk_size: DiskSize) -> Result<Arc<Self>> {
        let size = disk_size.requested_bytes().unwrap_or(MAX_SIZE);
        // Up to four copies coexist: the download, the unpacked files, the disk and the stored chunks.
        let max_bytes = size.min(store.free_bytes()?.saturating_sub(RESERVED_BYTES) / 4);
        Ok(Arc::new(Self {
            store: store.clone(),
            directory: tempfile::tempdir_in(store.scratch())?,
            disk_size,
            max_disk_size: size,
            max_bytes,
        }))
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.directory.path().join(name)
    }

    fn create_too_large_error(&self) -> anyhow::Error {
        if self.max_bytes < self.max_disk_size {
            anyhow!(
                "the image exceeds {} MiB, and this node has insufficient disk space for more; free some of its disk",
                self.max_bytes >> 20
            )
        } else {
            self.create_disk_size_error()
        }
    }

    fn create_disk_size_error(&self) -> anyhow::Error {
        anyhow!(
            "the image does not fit on a disk of {} MiB; raise `storage`",
            self.max_disk_size >> 20
        )
    }

    /// Returns the requested size or, by default, `content_size` rounded up to a page.
    fn choose_disk_size(&self, content_size: u64) -> u64 {
        self.disk_size
            .requested_bytes()
            .unwrap_or(content_size.next_multiple_of(brood_store::PAGE as u64))
    }

    fn create_blank_disk(&self, name: &str, content_size: u64) -> Result<std::fs::File> {
        let file = fs_err::File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(self.path(name))?;
        file.set_len(self.choose_disk_size(content_size))?;
        Ok(file.into_file())
    }

    fn create_volume(&self, disk: std::fs::File) -> Result<Arc<Volume>> {
        Ok(Volume::zeros(&self.store, disk.metadata()?.len()).with_layer(FileLayer::from_sparse_file(disk)?))
    }

    /// Runs a blocking operation, which keeps the workspace alive even if the caller is cancelled.
    async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        operation: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let workspace = self.clone();
        tokio::task::spawn_blocking(move || operation(&workspace)).await?
    }

    /// Deletes the directory on another thread, because removing a large tree is slow.
    fn remove_in_background(self: Arc<Self>) {
        tokio::task::spawn_blocking(move || drop(self));
    }
}

fn open_read_write(path: &Path) -> Result<std::fs::File> {
    Ok(fs_err::File::options()
        .read(true)
        .write(true)
        .open(path)?
        .into_file())
}
