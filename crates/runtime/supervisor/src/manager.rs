//! Manages the VM drivers of a node: recovery after a restart, removal and shutdown.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use brood_supervisor_api::{PushJournalEntry, RpcError, VmSpec, VmStatus, stored::PersistedVm};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::{
    backend::{self, Runtime},
    handle::VmHandle,
    host::run_blocking,
};

/// Collections are debounced, because garbage appears in bursts and each collection reads every record.
const GC_DELAY: Duration = Duration::from_secs(10);

pub struct VmManager {
    pub runtime: Arc<Runtime>,
    vms: Mutex<HashMap<String, Arc<VmHandle>>>,
    stopping: watch::Sender<bool>,
    tasks: TaskTracker,
}

impl VmManager {
    /// Starts a driver for each VM that has persisted state.
    pub fn recover(runtime: Arc<Runtime>) -> Result<Arc<Self>> {
        let manager = Self {
            runtime,
            vms: Mutex::default(),
            stopping: watch::Sender::new(false),
            tasks: TaskTracker::new(),
        };
        for vm in backend::read_persisted_vms(&manager.runtime.host)? {
            manager
                .vms
                .lock()
                .insert(vm.spec.pod.uid.clone(), manager.spawn_driver(vm));
        }
        Ok(Arc::new(manager))
    }

    fn spawn_driver(&self, vm: PersistedVm) -> Arc<VmHandle> {
        let (handle, driver) = VmHandle::create(&self.runtime, vm, self.stopping.subscribe());
        self.tasks.spawn(driver);
        handle
    }

    pub fn apply_spec(&self, mut spec: VmSpec) -> Result<Arc<VmHandle>> {
        let is_valid_id = |text: &str| {
            !text.is_empty()
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        for id in [&spec.pod.uid, &spec.tenant] {
            ensure!(is_valid_id(id), RpcError::InvalidId(id.clone()));
        }
        if let Some(key) = spec.key.take() {
            self.runtime.host.get_remote(&spec.tenant).set_key(key);
        }
        let mut vms = self.vms.lock();
        let handle = vms
            .entry(spec.pod.uid.clone())
            .or_insert_with(|| self.spawn_driver(PersistedVm::new(spec.clone().into(), VmStatus::default())));
        handle.set_spec(spec);
        Ok(handle.clone())
    }

    pub fn get(&self, id: &str) -> Result<Arc<VmHandle>> {
        Ok(self.vms.lock().get(id).cloned().ok_or(RpcError::VmNotFound)?)
    }

    pub fn list(&self) -> Vec<Arc<VmHandle>> {
        self.vms.lock().values().cloned().collect()
    }

    /// Lists the pushed manifests that no VM status reports or will report.
    pub async fn list_orphaned_pushes(&self) -> Result<Vec<PushJournalEntry>> {
        let mut orphaned = Vec::new();
        for entry in self.runtime.host.push_journal.list() {
            if self.get(&entry.pod.uid).is_ok_and(|vm| vm.reports_push(&entry)) {
                continue;
            }
            match self
                .runtime
                .host
                .get_remote(&entry.tenant)
                .has_manifest(&entry.digest)
                .await?
            {
                true => orphaned.push(entry),
                false => self.runtime.host.push_journal.delete(&entry)?,
            }
        }
        Ok(orphaned)
    }

    /// Removes a VM, and returns once its process and persisted state are gone.
    pub async fn remove(&self, id: &str) {
        if let Ok(handle) = self.get(id) {
            handle.remove().await;
            self.vms.lock().remove(id);
            self.runtime.host.push_journal.changed.notify_one();
        }
    }

    /// Hibernates every VM to the local disk. If one fails, all of them resume.
    pub async fn stop(&self) -> Result<()> {
        self.stopping.send_replace(true);
        for handle in self.list() {
            if let Err(error) = handle.wait_until_saved().await {
                self.stopping.send_replace(false);
                let pod = &handle.spec().pod;
                bail!(
                    "the VM of {}/{} could not be saved: {error}",
                    pod.namespace,
                    pod.name
                );
            }
        }
        Ok(())
    }

    /// Releases the networks and keeps the persisted state. Call this after [`Self::stop`].
    pub async fn close(&self) {
        self.list().iter().for_each(|handle| handle.detach());
        self.tasks.close();
        self.tasks.wait().await;
        self.runtime.host.background_tasks.close();
        self.runtime.host.background_tasks.wait().await;
    }

    pub async fn collect_garbage(self: Arc<Self>, cache_bytes: u64) {
        loop {
            tokio::time::sleep(GC_DELAY).await;
            self.runtime.snapshots.prune_unused();
            let manager = self.clone();
            let collect = move || {
                let list_retained = || {
                    manager
                        .list()
                        .iter()
                        .flat_map(|handle| handle.list_retained_snapshots())
                        .collect()
                };
                manager
                    .runtime
                    .host
                    .store
                    .collect_garbage(list_retained, cache_bytes)?;
                manager
                    .runtime
                    .host
                    .list_remotes()
                    .iter()
                    .for_each(|remote| remote.trim_catalog());
                anyhow::Ok(())
            };
            if let Err(error) = run_blocking(collect).await {
                tracing::error!("garbage collection failed: {error:#}");
            }
            self.runtime.host.gc_trigger.notified().await;
        }
    }
}
