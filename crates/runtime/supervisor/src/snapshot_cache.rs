//! Looks up snapshots in memory, then in the local store, then in the registry.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use anyhow::Result;
use brood_store::SnapshotName;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, Notify, futures::Notified};

use crate::{host::Host, snapshot::LoadedSnapshot};

type Slot = Arc<AsyncMutex<Weak<LoadedSnapshot>>>;

pub struct SnapshotCache {
    host: Arc<Host>,
    /// The snapshots in use, so that all VMs that start from one share its page cache.
    slots: Mutex<HashMap<SnapshotName, Slot>>,
    published: Notify,
}

impl SnapshotCache {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            slots: Mutex::default(),
            published: Notify::new(),
        }
    }

    pub async fn publish(&self, name: &SnapshotName, snapshot: &Arc<LoadedSnapshot>) {
        *self.get_slot(name).lock().await = Arc::downgrade(snapshot);
        self.published.notify_waiters();
    }

    pub async fn evict(&self, name: &SnapshotName) -> Result<()> {
        *self.get_slot(name).lock().await = Weak::new();
        Ok(self.host.store.delete_record(name)?)
    }

    pub fn wait_for_publish(&self) -> Notified<'_> {
        self.published.notified()
    }

    /// Finds a snapshot or creates it. Only one concurrent caller runs `create`, and the others share its
    /// result.
    pub async fn find_or_create(
        &self,
        name: &SnapshotName,
        create: impl Future<Output = Result<Option<Arc<LoadedSnapshot>>>>,
    ) -> Result<Option<Arc<LoadedSnapshot>>> {
        let mut slot = self.get_slot(name).lock_owned().await;
        if let Some(snapshot) = slot.upgrade() {
            return Ok(Some(snapshot));
        }
        let snapshot = match LoadedSnapshot::load(&self.host, name).await {
            Ok(Some(snapshot)) => Some(snapshot),
            Ok(None) => create.await?,
            Err(error) => Some(create.await?.ok_or(error)?),
        };
        *slot = snapshot.as_ref().map(Arc::downgrade).unwrap_or_default();
        Ok(snapshot)
    }

    pub async fn find(&self, name: &SnapshotName) -> Result<Option<Arc<LoadedSnapshot>>> {
        self.find_or_create(name, async { Ok(None) }).await
    }

    pub async fn pull(&self, name: &SnapshotName, digest: &str) -> Result<Option<Arc<LoadedSnapshot>>> {
        self.host.get_remote(&name.tenant).register_manifest(digest);
        self.find_or_create(name, async {
            LoadedSnapshot::pull(&self.host, name, digest).await.map(Some)
        })
        .await
    }

    /// Finds a snapshot on this node or, if `digest` is given, in the registry.
    pub async fn load(
        &self,
        name: &SnapshotName,
        digest: Option<&str>,
    ) -> Result<Option<Arc<LoadedSnapshot>>> {
        match digest {
            Some(digest) => self.pull(name, digest).await,
            None => self.find(name).await,
        }
    }

    pub fn prune_unused(&self) {
        let in_use = |slot: &Slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|entry| entry.strong_count() > 0)
        };
        self.slots.lock().retain(|_, slot| in_use(slot));
    }

    fn get_slot(&self, name: &SnapshotName) -> Slot {
        self.slots.lock().entry(name.clone()).or_default().clone()
    }
}
