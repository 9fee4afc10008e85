//! Runs the VMs of one node: their VMM processes, memory, disks, networks and guest channels.
//!
//! `brood node` sends a spec for each VM and watches its status. All work happens here, so the node process
//! can be killed at any time without leaving an operation incomplete. This crate does not depend on
//! Kubernetes.

mod activity;
mod backend;
mod claim;
mod compatibility;
mod driver;
mod error;
mod files;
mod handle;
mod host;
mod image;
mod log;
mod machine;
mod manager;
mod metrics;
mod network;
mod push_journal;
mod server;
mod shares;
mod snapshot;
mod snapshot_cache;
mod standby;
mod vmm_process;
mod workload;

use std::{os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use backend::Runtime;
use futures::future::LocalBoxFuture;
use host::Host;
pub use host::has_persisted_vms;
use manager::VmManager;
use tokio::signal::unix::{SignalKind, signal};

/// A failed stop is retried at this interval, because systemd sends one signal and freed disk space raises no
/// event.
const STOP_RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Config {
    /// The directory for persistent state: the store and one file for each VM.
    pub data_dir: PathBuf,
    /// The directory for the socket and the mounts.
    pub run_dir: PathBuf,
    pub kernel_dir: PathBuf,
    pub cni_conf_dir: PathBuf,
    pub cni_bin_dirs: Vec<PathBuf>,
    pub registries: brood_registry::Settings,
    /// Each tenant's snapshots are pushed to a repository under this prefix.
    pub snapshot_repository: String,
    /// The size limit for cached images and snapshots that no local VM needs.
    pub cache_bytes: u64,
    /// The maximum number of standby VMM processes.
    pub standbys: usize,
}

/// Serves until a stop request or a signal arrives and every VM is saved to disk.
///
/// The future is boxed so that it is compiled in this crate, not in each caller.
pub fn run(config: Config) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(serve(config))
}

async fn serve(config: Config) -> Result<()> {
    for (directory, mode) in [(&config.data_dir, 0o700), (&config.run_dir, 0o711)] {
        fs_err::create_dir_all(directory)?;
        fs_err::set_permissions(directory, PermissionsExt::from_mode(mode))?;
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (host, mount) = Host::open(&config).await?;
    let manager = VmManager::recover(Runtime::new(host))?;
    let server = server::serve(&config.run_dir, manager.clone())?;
    tracing::info!("serving");
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    let collector = tokio::spawn(Arc::clone(&manager).collect_garbage(config.cache_bytes));

    let signalled = async {
        let mut signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        signal().await;
        while let Err(error) = manager.stop().await {
            let status = format!("shutdown delayed: {error:#}");
            tracing::error!("{status}");
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Status(&status)]);
            let _ = tokio::time::timeout(STOP_RETRY_INTERVAL, signal()).await;
        }
    };
    tokio::select! { () = server => {}, () = signalled => {} }
    collector.abort();
    manager.close().await;
    drop(mount);
    Ok(())
}
