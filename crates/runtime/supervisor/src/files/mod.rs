//! Exposes guest memory and disks as FUSE files for the VMM to map and write.
//!
//! All clones of a snapshot map one file, so they share its page cache. A file can be opened before it has
//! content, which lets a VMM start before its snapshot is taken.

mod fuse;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result};
use brood_store::{Disk, Remote, Volume, WINDOW};
use fuser::{INodeNo, MountOption, Notifier, SessionACL};
use indexmap::IndexSet;
use nix::mount::{MntFlags, umount2};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub struct FuseFiles {
    directory: PathBuf,
    table: RwLock<HashMap<u64, Weak<FuseFile>>>,
    last_inode: AtomicU64,
    notifier: OnceLock<Notifier>,
    runtime: Handle,
}

/// A FUSE file, which is removed when this value is dropped.
pub struct FuseFile {
    files: Arc<FuseFiles>,
    inode: u64,
    kind: FileKind,
    size: u64,
    source: OnceLock<FileSource>,
    /// The predicted content, and the windows of it that were stored in the page cache.
    preloaded: Mutex<Option<(Arc<Volume>, Vec<u64>)>>,
    /// The UIDs that may open the file.
    allowed_uids: Mutex<HashSet<u32>>,
    /// The first windows that were read, in access order.
    accessed_windows: Mutex<IndexSet<u64>>,
    stalled_requests: Arc<AtomicUsize>,
    cancellation: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Memory,
    Disk,
}

#[derive(Clone)]
pub struct FileSource {
    pub content: FileContent,
    /// The source of chunks that are missing from this node.
    pub remote: Option<Arc<Remote>>,
}

#[derive(Clone)]
pub enum FileContent {
    Memory(Arc<Volume>),
    Disk(Arc<Disk>),
}

impl FuseFiles {
    pub fn mount(directory: PathBuf) -> Result<(Arc<Self>, fuser::BackgroundSession)> {
        // A killed supervisor leaves a stale mount behind.
        let _ = umount2(&directory, MntFlags::MNT_DETACH);
        fs_err::create_dir_all(&directory)?;
        let files = Arc::new(Self {
            directory,
            table: RwLock::default(),
            last_inode: INodeNo::ROOT.0.into(),
            notifier: OnceLock::new(),
            runtime: Handle::current(),
        });
        let mut config = fuser::Config::default();
        config.mount_options = vec![MountOption::FSName("brood".into()), MountOption::NoAtime];
        config.acl = SessionACL::All;
        config.n_threads = Some(std::thread::available_parallelism()?.get().clamp(2, 16));
        let session = fuser::spawn_mount(fuse::Server(files.clone()), &files.directory, &config)
            .with_context(|| format!("mounting FUSE on {}", files.directory.display()))?;
        files.notifier.get_or_init(|| session.notifier());
        Ok((files, session))
    }

    pub fn create(self: &Arc<Self>, kind: FileKind, size: u64) -> Arc<FuseFile> {
        let file = Arc::new(FuseFile {
            files: self.clone(),
            inode: self.last_inode.fetch_add(1, Ordering::Relaxed) + 1,
            kind,
            size,
            source: OnceLock::new(),
            preloaded: Mutex::default(),
            allowed_uids: Mutex::default(),
            accessed_windows: Mutex::default(),
            stalled_requests: Arc::default(),
            cancellation: CancellationToken::new(),
        });
        self.table.write().insert(file.inode, Arc::downgrade(&file));
        file
    }

    fn get(&self, inode: u64) -> Option<Arc<FuseFile>> {
        self.table.read().get(&inode)?.upgrade()
    }
}

impl FuseFile {
    /// Allows `uid` to open the file, and returns its path.
    pub fn grant_access(&self, uid: u32) -> PathBuf {
        self.allowed_uids.lock().insert(uid);
        self.files.directory.join(self.inode.to_string())
    }

    pub fn revoke_access(&self, uid: u32) {
        self.allowed_uids.lock().remove(&uid);
    }

    /// Stores `windows` of `predicted` in the page cache before the real content is known. It has no effect
    /// after the first call, or after [`Self::set_source`].
    pub fn preload(&self, predicted: Arc<Volume>, windows: Vec<u64>) -> Result<()> {
        let mut preloaded = self.preloaded.lock();
        if preloaded.is_none() && self.source.get().is_none() {
            let (predicted, stored) = preloaded.insert((predicted, Vec::new()));
            for window in windows {
                stored.push(window);
                self.store_in_page_cache(predicted, window * WINDOW as u64, WINDOW)?;
            }
        }
        Ok(())
    }

    /// Sets the file's content. Later calls have no effect.
    pub fn set_source(&self, source: FileSource) -> Result<()> {
        let mut preloaded = self.preloaded.lock();
        if let (Some((predicted, windows)), FileContent::Memory(volume)) = (preloaded.take(), &source.content)
        {
            for bytes in windows
                .iter()
                .flat_map(|window| volume.diff_window(&predicted, *window))
            {
                self.store_in_page_cache(volume, bytes.start, bytes.count())?;
            }
            self.accessed_windows.lock().extend(windows);
        }
        self.source.get_or_init(|| source);
        Ok(())
    }

    fn store_in_page_cache(&self, volume: &Volume, offset: u64, length: usize) -> Result<()> {
        let notifier = self
            .files
            .notifier
            .get()
            .context("the FUSE file system is not mounted")?;
        match volume.read(offset, length) {
            Ok(data) => notifier.store(INodeNo(self.inode), offset, &data)?,
            // The guest's own read will fetch the chunk or report the error.
            Err(_) => notifier.inval_inode(INodeNo(self.inode), offset.cast_signed(), length.try_into()?)?,
        }
        Ok(())
    }

    pub fn accessed_windows(&self) -> Vec<u64> {
        self.accessed_windows.lock().iter().copied().collect()
    }

    /// Fails the requests that are blocked on the registry. A killed process cannot exit until they complete.
    pub fn cancel_requests(&self) {
        self.cancellation.cancel();
    }

    /// Returns whether a request is blocked on the registry or on a full disk.
    pub fn is_stalled(&self) -> bool {
        self.stalled_requests.load(Ordering::Relaxed) > 0
    }
}

impl Drop for FuseFile {
    fn drop(&mut self) {
        self.cancellation.cancel();
        let files = self.files.clone();
        let inode = self.inode;
        // Invalidation frees the page cache. It waits for outstanding requests, so it must not run on a FUSE
        // thread.
        self.files.runtime.spawn_blocking(move || {
            files.table.write().remove(&inode);
            if let Some(notifier) = files.notifier.get() {
                let _ = notifier.inval_inode(INodeNo(inode), 0, 0);
                let _ = notifier.inval_entry(INodeNo::ROOT, inode.to_string().as_ref());
            }
        });
    }
}
