//! The host resources that all VMs on a node share.

use std::{
    collections::HashMap,
    net::{SocketAddr, SocketAddrV4},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use brood_net::{Cni, Namespace};
use brood_registry::Registries;
use brood_store::{Remote, Store};
use brood_vmm::{BootFiles, CgroupParent, Platform};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;

use crate::{Config, files::FuseFiles, metrics::Metrics, push_journal::PushJournal};

const DNS_TIMEOUT: Duration = Duration::from_secs(1);
const VM_STATE_DIR: &str = "vms";

/// Returns whether `data_dir` holds the persisted state of any VM.
pub fn has_persisted_vms(data_dir: &Path) -> bool {
    data_dir
        .join(VM_STATE_DIR)
        .read_dir()
        .is_ok_and(|mut records| records.next().is_some())
}

pub struct Host {
    pub store: Arc<Store>,
    pub files: Arc<FuseFiles>,

    /// Limits the number of standby VMM processes.
    pub standby_permits: Arc<Semaphore>,
    pub registries: Registries,
    pub boot_files: BootFiles,
    pub platform: Platform,
    pub kvm_error: Option<String>,
    /// The parent cgroup, or the error that prevented its creation.
    pub cgroups: Result<Arc<CgroupParent>, String>,
    pub metrics: Arc<Metrics>,
    pub push_journal: PushJournal,
    pub cni: Cni,
    pub namespace_dir: PathBuf,
    pub share_dir: PathBuf,
    pub vm_state_dir: PathBuf,
    pub log_dir: PathBuf,
    /// Notified when the store may contain garbage.
    pub gc_trigger: Notify,
    /// Tasks that must finish before the process exits.
    pub background_tasks: TaskTracker,
    snapshot_repository: String,
    registry_addresses: Mutex<Vec<SocketAddrV4>>,
    remotes: Mutex<HashMap<String, Arc<Remote>>>,
}

impl Host {
    /// Opens the host resources, and cleans up after a killed supervisor.
    pub async fn open(config: &Config) -> Result<(Arc<Self>, fuser::BackgroundSession)> {
        // The store is opened first, because its lock excludes a second supervisor.
        let store = Store::open(&config.data_dir.join("store"))?;
        let namespace_dir = config.run_dir.join("netns");
        let vm_state_dir = config.data_dir.join(VM_STATE_DIR);
        let cni = Cni {
            config_directory: config.cni_conf_dir.clone(),
            plugin_directories: config.cni_bin_dirs.clone(),
            state_directory: config.data_dir.join("cni"),
        };
        let share_dir = config.run_dir.join("shares");
        let push_journal = PushJournal::open(config.data_dir.join("receipts"))?;
        if share_dir.exists() {
            fs_err::remove_dir_all(&share_dir)?;
        }
        [&namespace_dir, &share_dir, &vm_state_dir, &cni.state_directory]
            .into_iter()
            .try_for_each(fs_err::create_dir_all)?;
        cni.detach_all().await?;
        Namespace::remove_all(&namespace_dir)?;

        let boot_files = BootFiles::load_state(&config.kernel_dir)
            .context("reading the guest kernel; run `brood setup`")?;
        let (platform, kvm_error) = brood_vmm_qemu::detect_platform(&boot_files).await?;
        tracing::info!(accelerator = platform.accelerator.name(), kvm_error);
        let (files, mount) = FuseFiles::mount(config.run_dir.join("files"))?;
        let host = Self {
            store,
            files,

            standby_permits: Semaphore::new(config.standbys).into(),
            registries: Registries::new(&config.registries)?,
            boot_files,
            platform,
            kvm_error,
            cgroups: CgroupParent::create()
                .map_err(|error| error.to_string())
                .inspect_err(|message| tracing::warn!("cgroups are unavailable: {message}")),
            metrics: Arc::default(),
            push_journal,
            registry_addresses: Mutex::default(),
            cni,
            namespace_dir,
            share_dir,
            vm_state_dir,
            log_dir: config.data_dir.join("logs"),
            gc_trigger: Notify::new(),
            background_tasks: TaskTracker::new(),
            snapshot_repository: config.snapshot_repository.clone(),
            remotes: Mutex::default(),
        };
        Ok((Arc::new(host), mount))
    }

    pub fn get_remote(&self, tenant: &str) -> Arc<Remote> {
        let new = || {
            Remote::new(
                self.store.clone(),
                self.registries.clone(),
                format!("{}/{tenant}", self.snapshot_repository),
            )
        };
        self.remotes
            .lock()
            .entry(tenant.to_owned())
            .or_insert_with(new)
            .clone()
    }

    /// Resolves the snapshot registry's addresses, and falls back to the last successful result.
    pub async fn resolve_registry_addresses(&self) -> Vec<SocketAddrV4> {
        if let Ok(server) = self
            .registries
            .resolve_server(&format!("{}/any", self.snapshot_repository))
            && let Ok(Ok(found)) = tokio::time::timeout(DNS_TIMEOUT, resolve_ipv4(server)).await
        {
            *self.registry_addresses.lock() = found;
        }
        self.registry_addresses.lock().clone()
    }

    pub fn list_remotes(&self) -> Vec<Arc<Remote>> {
        self.remotes.lock().values().cloned().collect()
    }
}

pub async fn resolve_ipv4(server: impl tokio::net::ToSocketAddrs) -> Result<Vec<SocketAddrV4>> {
    let v4 = |address| {
        if let SocketAddr::V4(address) = address {
            Some(address)
        } else {
            None
        }
    };
    Ok(tokio::net::lookup_host(server).await?.filter_map(v4).collect())
}

pub async fn run_blocking<T: Send + 'static, E: Into<anyhow::Error> + Send + 'static>(
    operation: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(operation).await?.map_err(Into::into)
}
