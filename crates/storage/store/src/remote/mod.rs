//! One tenant's snapshots in an OCI registry.
//!
//! A snapshot is a manifest whose layers are packs of encrypted chunks. Its encrypted configuration blob
//! holds the record and every chunk's location, so it depends on no other manifest.

mod crypto;
mod fetch;
mod push;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use brood_registry::{Descriptor, Manifest, Registries, Repository};
pub use crypto::Key;
use crypto::Salt;
use parking_lot::Mutex;
pub use push::PushResult;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_blocking};

use crate::{
    ChunkId, Error, Result, Snapshot, Store,
    chunk::MAX_CHUNK_SIZE,
    snapshot::{MAX_DOCUMENT_SIZE, Record, decode_document},
};

/// The tenant's key can arrive shortly after the first VM that needs it.
const KEY_TIMEOUT: Duration = Duration::from_secs(30);
const CONFIG_TYPE: &str = "application/vnd.brood.snapshot.config.v1";
const PACK_TYPE: &str = "application/vnd.brood.snapshot.pack.v1";

pub struct Remote {
    store: Arc<Store>,
    registries: Registries,
    repository: String,
    key: watch::Sender<Option<Key>>,
    /// The registry location of each chunk of the snapshots that this node pushed or pulled.
    catalog: Mutex<HashMap<ChunkId, Location>>,
    /// The known manifests by digest, and whether their chunks are in the catalog yet.
    manifests: Mutex<HashMap<String, bool>>,
    /// Maps each pack digest to the latest manifest that references it.
    pack_manifests: Mutex<HashMap<String, String>>,
    /// Serializes uploads, so that chunks shared by sibling snapshots are sent only once.
    upload_lock: tokio::sync::Mutex<()>,
    /// Signalled whenever a guest blocks on a chunk.
    demand: watch::Sender<()>,
    fetched_bytes: AtomicU64,
    /// The total of fetched and sent bytes.
    transferred_bytes: watch::Sender<u64>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct RemotePack {
    digest: String,
    size: u64,
    salt: Salt,
}

#[derive(Clone)]
struct Location {
    pack: Arc<RemotePack>,
    offset: u64,
    length: u32,
}

/// The plaintext of the configuration blob.
#[derive(Serialize, Deserialize)]
struct Config {
    record: Record,
    packs: Vec<Arc<RemotePack>>,
    /// The pack index, offset and length of each chunk in [`Snapshot::chunk_ids`].
    locations: Vec<(usize, u64, u32)>,
}

impl Remote {
    pub fn new(store: Arc<Store>, registries: Registries, repository: String) -> Arc<Self> {
        Arc::new(Self {
            store,
            registries,
            repository,
            key: watch::Sender::default(),
            catalog: Mutex::default(),
            manifests: Mutex::default(),
            pack_manifests: Mutex::default(),
            upload_lock: tokio::sync::Mutex::default(),
            demand: watch::Sender::new(()),
            fetched_bytes: AtomicU64::new(0),
            transferred_bytes: watch::Sender::new(0),
        })
    }

    /// Pulls the page tables of the snapshot with this manifest digest. Reads of its data fail with
    /// [`Error::Missing`] until [`Self::fetch`] has downloaded the chunks.
    pub async fn pull(self: &Arc<Self>, digest: &str) -> Result<Snapshot> {
        // The tables have no GC root until the snapshot is open, so a collection may delete them first.
        let no_delay = ConstantBuilder::new().with_delay(Duration::ZERO);
        (|| self.pull_once(digest))
            .retry(no_delay)
            .when(|error| matches!(error, Error::Missing(_)))
            .await
    }

    async fn pull_once(self: &Arc<Self>, digest: &str) -> Result<Snapshot> {
        let repository = self.open_by_digest(digest).await?;
        let (manifest, _) = repository.fetch_manifest().await?;
        if !is_snapshot(&manifest) {
            return Err(Error::NotASnapshot);
        }
        let blob = repository
            .fetch_blob(&manifest.config, MAX_DOCUMENT_SIZE as u64)
            .await?;
        self.count_fetched(blob.len() as u64);
        let Config {
            record,
            packs,
            locations,
        } = decode_document(&self.wait_for_key().await?.open_config(blob)?)?;
        let locate = |(pack, offset, length): (usize, u64, u32)| {
            let fits = |pack: &&Arc<RemotePack>| {
                length as usize <= 2 * MAX_CHUNK_SIZE && offset.saturating_add(length.into()) <= pack.size
            };
            let pack = packs
                .get(pack)
                .filter(fits)
                .ok_or_else(|| Error::corrupt("a chunk lies outside its pack"))?;
            Ok(Location {
                pack: pack.clone(),
                offset,
                length,
            })
        };
        let locations = locations.into_iter().map(locate).collect::<Result<Vec<_>>>()?;

        let tables = record.table_ids();
        self.catalog
            .lock()
            .extend(tables.iter().copied().zip(locations.iter().cloned()));
        self.fetch_once(tables).await?;
        let remote = self.clone();
        let digest = digest.to_owned();
        spawn_blocking(move || {
            let _gc_guard = remote.store.gc_lock.read_recursive();
            let snapshot = record.open(&remote.store)?;
            let ids = snapshot.chunk_ids()?;
            if ids.len() != locations.len() {
                return Err(Error::corrupt("the chunk list does not match the page tables"));
            }
            remote.catalog.lock().extend(ids.into_iter().zip(locations));
            remote.record_manifest(&digest, &packs);
            Ok(snapshot)
        })
        .await?
    }

    pub fn set_key(&self, key: Key) {
        if self
            .key
            .send_replace(Some(key.clone()))
            .is_some_and(|old| old != key)
        {
            self.catalog.lock().clear();
        }
    }

    /// Returns the key, and waits up to `KEY_TIMEOUT` if it has not been set.
    pub async fn wait_for_key(&self) -> Result<Key> {
        let mut key = self.key.subscribe();
        let received = tokio::time::timeout(KEY_TIMEOUT, key.wait_for(Option::is_some)).await;
        received
            .ok()
            .and_then(|key| key.ok()?.clone())
            .ok_or(Error::NoKey)
    }

    /// Registers a manifest from which to rebuild the catalog, which is empty after a restart.
    pub fn register_manifest(&self, digest: &str) {
        self.manifests.lock().entry(digest.to_owned()).or_default();
    }

    async fn load_registered_manifests(self: &Arc<Self>) -> Result<()> {
        let unread: Vec<_> = self
            .manifests
            .lock()
            .iter()
            .filter(|(_, read)| !**read)
            .map(|(digest, _)| digest.clone())
            .collect();
        for digest in unread {
            match self.pull(&digest).await {
                Err(error) if error.is_retryable() => return Err(error),
                // A deleted manifest has no locations to contribute.
                _ => self.manifests.lock().insert(digest, true),
            };
        }
        Ok(())
    }

    /// Runs `transfer`, and reports the bytes fetched or sent meanwhile to `on_progress`.
    pub async fn with_progress<T>(
        &self,
        on_progress: &(dyn Fn(u64) + Send + Sync),
        transfer: impl Future<Output = T>,
    ) -> T {
        let mut transferred = self.transferred_bytes.subscribe();
        let mut transfer = std::pin::pin!(transfer);
        let mut reported = *transferred.borrow_and_update();
        loop {
            let result =
                tokio::select! { result = &mut transfer => Some(result), _ = transferred.changed() => None };
            let now = *transferred.borrow_and_update();
            on_progress(now - std::mem::replace(&mut reported, now));
            if let Some(result) = result {
                return result;
            }
        }
    }

    fn count_fetched(&self, bytes: u64) {
        self.fetched_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.transferred_bytes
            .send_modify(|transferred| *transferred += bytes);
    }

    pub fn fetched_bytes(&self) -> u64 {
        self.fetched_bytes.load(Ordering::Relaxed)
    }

    /// Drops the locations of chunks that are neither local nor in use.
    pub fn trim_catalog(&self) {
        let _upload_guard = self.upload_lock.blocking_lock();
        // The catalog is locked first, or a concurrently pulled snapshot would lose its locations.
        let mut catalog = self.catalog.lock();
        let in_use = self.store.list_chunks_in_use();
        catalog.retain(|id, _| in_use.contains(id) || self.store.chunks.stored_length(id).is_some());
        let packs: HashSet<_> = catalog.values().map(|location| &location.pack.digest).collect();
        self.pack_manifests.lock().retain(|pack, _| packs.contains(pack));
    }

    fn record_manifest(&self, manifest: &str, packs: &[Arc<RemotePack>]) {
        self.manifests.lock().insert(manifest.to_owned(), true);
        self.pack_manifests.lock().extend(
            packs
                .iter()
                .map(|pack| (pack.digest.clone(), manifest.to_owned())),
        );
    }

    pub async fn has_manifest(&self, digest: &str) -> Result<bool> {
        match self.open_by_digest(digest).await?.fetch_manifest().await {
            Err(brood_registry::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    async fn open_by_digest(&self, digest: &str) -> Result<Repository> {
        Ok(self
            .registries
            .open(&format!("{}@{digest}", self.repository))
            .await?)
    }

    async fn open_repository(&self) -> Result<Repository> {
        Ok(self.registries.open(&self.repository).await?)
    }
}

pub fn is_snapshot(manifest: &Manifest) -> bool {
    manifest
        .config
        .media_type
        .starts_with("application/vnd.brood.snapshot.")
}

fn create_descriptor(media_type: &str, digest: String, size: u64) -> Descriptor {
    Descriptor {
        media_type: media_type.into(),
        digest,
        size: size.cast_signed(),
        ..Descriptor::default()
    }
}
