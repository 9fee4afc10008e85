//! Standby VMM processes, started in advance for the next forks or clones of a snapshot.
//!
//! Starting QEMU and creating a network namespace take longer than a snapshot. Running VMs own a pool, which
//! is dropped with them, and an unclaimed standby expires earlier.

use std::{
    collections::HashMap,
    net::TcpStream,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use brood_protocol::{GUEST_ADDRESS, GuestInit, Identity};
use brood_supervisor_api::VmSpec;
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    files::FuseFile,
    host::{Host, run_blocking},
    machine::Machine,
    network::Network,
    snapshot::LoadedSnapshot,
    vmm_process::{SpawnMode, VmmProcess},
};

/// Preparation is delayed so that it does not compete for CPU with VMs that just started.
const PREPARE_DELAY: Duration = Duration::from_millis(200);
pub const STANDBY_LIFETIME: Duration = Duration::from_secs(300);

pub enum Standby {
    /// A VMM that has mapped the memory file of a future snapshot.
    Spawned(Box<VmmProcess>),
    /// A guest that was restored and paused again before any user process ran.
    Prewarmed(Box<Machine>),
}

impl Standby {
    /// Turns a standby from the pool of `snapshot` into a machine that is restored and still frozen.
    pub async fn activate(self, snapshot: &Arc<LoadedSnapshot>, agent_timeout: Duration) -> Result<Machine> {
        match self {
            Self::Spawned(vmm) => Machine::load(*vmm, snapshot, agent_timeout).await,
            Self::Prewarmed(mut machine) => {
                machine.vm_mut().resume_vcpus().await?;
                machine.agent_timeout = agent_timeout;
                Ok(*machine)
            }
        }
    }
}

/// The snapshot is referenced so that its address, which is the entry's key, cannot be reused.
type PoolEntry = (Weak<LoadedSnapshot>, Weak<StandbyPool>);

/// Finds the pool of a snapshot. It owns neither: a pool exists only while a caller holds it.
#[derive(Default)]
pub struct StandbyPools(Mutex<HashMap<usize, PoolEntry>>);

impl StandbyPools {
    pub fn get_or_create(&self, snapshot: &Arc<LoadedSnapshot>) -> Arc<StandbyPool> {
        self.get_or_insert(snapshot, Arc::default())
    }

    pub fn get_or_insert(&self, snapshot: &Arc<LoadedSnapshot>, pool: Arc<StandbyPool>) -> Arc<StandbyPool> {
        let mut pools = self.0.lock();
        pools.retain(|_, (_, pool)| pool.strong_count() > 0);
        let (_, slot) = pools
            .entry(Arc::as_ptr(snapshot).addr())
            .or_insert_with(|| (Arc::downgrade(snapshot), Weak::new()));
        let pool = slot.upgrade().unwrap_or(pool);
        *slot = Arc::downgrade(&pool);
        pool
    }
}

type ReadyStandbys = Arc<Mutex<Vec<(Standby, Network, OwnedSemaphorePermit)>>>;

#[derive(Default)]
pub struct StandbyPool {
    ready: ReadyStandbys,
    fill_task: Mutex<Option<AbortOnDropHandle<()>>>,
    claim_count: AtomicUsize,
}

impl StandbyPool {
    pub fn claim(&self) -> Option<(Standby, Network)> {
        self.claim_count.fetch_add(1, Ordering::Relaxed);
        let (standby, network, _permit) = self.ready.lock().pop()?;
        Some((standby, network))
    }

    /// Adds a machine that is paused in the state of its snapshot, if the standby limit allows.
    pub fn offer(&self, host: &Host, machine: Machine, network: Network) {
        if let Ok(permit) = host.standby_permits.clone().try_acquire_owned() {
            self.ready
                .lock()
                .push((Standby::Prewarmed(machine.into()), network, permit));
        }
    }

    pub fn claim_count(&self) -> usize {
        self.claim_count.load(Ordering::Relaxed)
    }

    /// Prepares `count` standbys for a VM's next snapshot, whose content is predicted from `last`.
    pub fn prepare_forks(
        &self,
        host: &Arc<Host>,
        file: Arc<FuseFile>,
        last: Arc<LoadedSnapshot>,
        count: usize,
    ) {
        let shared_host = host.clone();
        self.spawn_fill_task(host, count, move |network| {
            let host = shared_host.clone();
            let file = file.clone();
            let last = last.clone();
            async move {
                let (guest, (memory, last_file)) = last.get_guest()?;
                let (vmm, _) = VmmProcess::spawn(
                    &host,
                    &last,
                    guest,
                    &network,
                    SpawnMode::Restore(file.clone()),
                    None,
                )
                .await?;
                let memory = memory.clone();
                let accessed_windows = last_file.accessed_windows();
                // This must follow QEMU's `open`, because the kernel caches pages only for a known inode.
                run_blocking(move || file.preload(memory, accessed_windows)).await?;
                Ok((Standby::Spawned(vmm.into()), network))
            }
        });
    }

    /// Prepares one prewarmed clone of `snapshot`.
    pub fn prepare_clone(&self, host: &Arc<Host>, snapshot: Arc<LoadedSnapshot>) {
        let shared_host = host.clone();
        self.spawn_fill_task(host, 1, move |network| {
            let host = shared_host.clone();
            let snapshot = snapshot.clone();
            async move {
                Ok((
                    Standby::Prewarmed(prewarm(&host, &snapshot, &network, None).await?.into()),
                    network,
                ))
            }
        });
    }

    fn spawn_fill_task<F>(
        &self,
        host: &Arc<Host>,
        count: usize,
        create: impl Fn(Network) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(Standby, Network)>> + Send,
    {
        let host = host.clone();
        let ready = self.ready.clone();
        let fill_task = tokio::spawn(async move {
            sleep(PREPARE_DELAY).await;
            while ready.lock().len() < count
                && let Ok(permit) = host.standby_permits.clone().try_acquire_owned()
            {
                let result = match Network::create(&host).await {
                    Ok(network) => create(network).await,
                    Err(error) => Err(error),
                };
                match result {
                    Ok((standby, network)) => ready.lock().push((standby, network, permit)),
                    Err(error) => {
                        tracing::warn!("failed to prepare a standby: {error:#}");
                        break;
                    }
                }
            }
            drop(create);
            sleep(STANDBY_LIFETIME).await;
            ready.lock().clear();
        });
        *self.fill_task.lock() = Some(AbortOnDropHandle::new(fill_task));
    }
}

/// Restores a guest, initializes it and pauses it again. This pages in the memory, and under TCG translates
/// the code, that a real start needs. `idle_spec` is `None` for a clone.
pub async fn prewarm(
    host: &Host,
    snapshot: &Arc<LoadedSnapshot>,
    network: &Network,
    idle_spec: Option<&VmSpec>,
) -> Result<Machine> {
    let mut machine = Machine::restore(host, snapshot, network, idle_spec).await?;
    let init = GuestInit {
        entropy: rand::random(),
        identity: idle_spec.is_none().then(Identity::default),
        resolv_conf: idle_spec.map(|spec| spec.resolv_conf.clone()).unwrap_or_default(),
        reset_connections: idle_spec.is_none(),
    };
    machine.initialize_guest(init).await?;
    timeout(machine.agent_timeout, machine.vm().channel().prewarm()).await??;
    // Nothing can listen on port 0, so only the guest kernel handles this connection attempt.
    network
        .namespace
        .enter(|| Ok(TcpStream::connect_timeout(&(GUEST_ADDRESS, 0).into(), PREPARE_DELAY).is_ok()))
        .await?;
    machine.vm_mut().pause_vcpus().await?;
    Ok(machine)
}
