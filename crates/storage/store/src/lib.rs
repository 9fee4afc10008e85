//! Incremental, content-addressed snapshots. `docs/snapshot-format.md` describes the stored formats.
//!
//! ```text
//! Layer ─ with_layer ─► Volume ─ seal ─► PageMap ─ commit ─► Record ─ push ─► registry
//! dirty pages           readable         chunks by hash      durable locally  durable remotely
//! ```
//!
//! All functions outside the `remote` module block on local disk I/O.

mod chunk;
mod chunks;
mod disk;
mod error;
mod gc;
mod layer;
mod map;
mod pack;
mod remote;
mod snapshot;
mod volume;

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::SystemTime,
};

pub use chunk::ChunkId;
use chunks::ChunkStore;
pub use disk::Disk;
pub use error::{Error, Result};
pub use layer::{FileLayer, MemoryLayer};
use parking_lot::{Mutex, RwLock};
use rayon::prelude::*;
pub use remote::{Key, PushResult, Remote, is_snapshot};
use snapshot::Record;
pub use snapshot::{Snapshot, SnapshotName};
pub use volume::Volume;

pub const PAGE: usize = 4096;
/// Pages are stored in aligned groups of this many bytes.
pub const WINDOW: usize = 16 * PAGE;

/// The chunks and snapshot records of one node. Only one process may open it at a time.
pub struct Store {
    directory: PathBuf,
    chunks: ChunkStore,
    /// All open volumes. Together with the records, they are the garbage collection roots.
    volumes: Mutex<Vec<Weak<Volume>>>,
    /// Held shared by code that uses chunks that no root references yet, and exclusively by the collector.
    gc_lock: RwLock<()>,
    _lock: std::fs::File,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        fs_err::create_dir_all(directory.join("records"))?;
        let lock = fs_err::File::create(directory.join("lock"))?.into_parts().0;
        lock.try_lock().map_err(|_| Error::InUse(directory.to_owned()))?;
        let scratch = directory.join("scratch");
        if scratch.exists() {
            fs_err::remove_dir_all(&scratch)?;
        }
        fs_err::create_dir(&scratch)?;
        Ok(Arc::new(Self {
            chunks: ChunkStore::open(directory.join("packs"), scratch)?,
            directory: directory.to_owned(),
            volumes: Mutex::default(),
            gc_lock: RwLock::default(),
            _lock: lock,
        }))
    }

    /// Returns the directory for temporary files, which is emptied when the store opens.
    pub fn scratch(&self) -> PathBuf {
        self.directory.join("scratch")
    }

    /// Makes a snapshot durable on this node. All of its chunks must be local.
    pub fn commit(&self, name: &SnapshotName, snapshot: &Snapshot) -> Result<()> {
        let record = snapshot.seal()?;
        let missing = self.filter_missing(snapshot.chunk_ids()?);
        if !missing.is_empty() {
            return Err(Error::Missing(missing));
        }
        self.chunks.flush()?;
        self.write_durably(&self.record_path(name), &record.encode()?)
    }

    /// Loads a committed snapshot, unless it was deleted or evicted.
    pub fn load(self: &Arc<Self>, name: &SnapshotName) -> Result<Option<Snapshot>> {
        let _gc_guard = self.gc_lock.read_recursive();
        let path = self.record_path(name);
        if !path.exists() {
            return Ok(None);
        }
        let snapshot = Record::decode(&fs_err::read(&path)?)?.open(self)?;
        // The collector uses the mtime for LRU eviction.
        fs_err::File::open(path)?.file().set_modified(SystemTime::now())?;
        Ok(Some(snapshot))
    }

    /// Copies a snapshot from `source`, which must hold all of its chunks.
    pub fn import(self: &Arc<Self>, snapshot: &Snapshot, source: &Self) -> Result<Snapshot> {
        let _gc_guard = self.gc_lock.read_recursive();
        snapshot
            .chunk_ids()?
            .par_iter()
            .try_for_each(|id| self.chunks.put(&source.chunks.get(id)?).map(drop))?;
        snapshot.seal()?.open(self)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        Ok(self.get_disk_space()?.1)
    }

    /// Returns the total and available bytes of the store's file system.
    pub fn get_disk_space(&self) -> Result<(u64, u64)> {
        let space = nix::sys::statvfs::statvfs(&self.directory).map_err(std::io::Error::from)?;
        Ok((
            space.blocks() * space.fragment_size(),
            space.blocks_available() * space.fragment_size(),
        ))
    }

    /// Returns whether a chunk of the snapshot failed verification and has not been replaced.
    pub fn has_corrupt_chunks(&self, snapshot: &Snapshot) -> Result<bool> {
        let lost = self.filter_missing(self.chunks.corrupt.lock().clone());
        Ok(!lost.is_empty() && snapshot.chunk_ids()?.iter().any(|id| lost.contains(id)))
    }

    /// Deletes a snapshot's record. The next collection frees its unshared chunks.
    pub fn delete_record(&self, name: &SnapshotName) -> Result<()> {
        let _gc_guard = self.gc_lock.read_recursive();
        match fs_err::remove_file(self.record_path(name)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Replaces a file on the store's file system atomically and durably.
    pub fn write_durably(&self, path: &Path, content: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.scratch())?;
        file.write_all(content)?;
        file.as_file().sync_data()?;
        Ok(rename_durably(&file.into_temp_path(), path)?)
    }

    fn filter_missing(&self, ids: impl IntoIterator<Item = ChunkId>) -> Vec<ChunkId> {
        ids.into_iter()
            .filter(|id| self.chunks.stored_length(id).is_none())
            .collect()
    }

    fn record_path(&self, name: &SnapshotName) -> PathBuf {
        self.directory.join("records").join(name.file_name())
    }
}

fn rename_durably(source: &Path, to: &Path) -> std::io::Result<()> {
    fs_err::rename(source, to)?;
    to.parent()
        .map_or(Ok(()), |directory| fs_err::File::open(directory)?.sync_all())
}
