//! Creates and forks the guests of one VM, and owns its network.

use std::{
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use brood_image::DiskSize;
use brood_net::{Namespace, PacketListener};
use brood_supervisor_api::{ErrorReason, Origin, VmSpec, VmStatus};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Runtime, guest::HostGuest, launch::Launch};
use crate::{
    compatibility,
    driver::{Fork, Guest, StartSource, Vmm},
    error::WithReason,
    files::FileKind,
    host::run_blocking,
    image::{ImageRequest, ProgressReporter},
    log::Log,
    machine::{self, Machine},
    metrics::Operation,
    network::Network,
    snapshot::LoadedSnapshot,
    standby::{self, Standby, StandbyPool},
};

/// Hashing a fork's pages would slow its children's start, so it waits for the lease to end, or this long.
const SEAL_DELAY: Duration = Duration::from_secs(3);

pub struct HostVmm {
    runtime: Arc<Runtime>,
    log: Arc<Log>,
    network: Option<Network>,
    /// The pool that holds the VM from which a new template was just captured, until the launch claims it.
    template_standbys: Option<Arc<StandbyPool>>,
}

pub struct ForkLease {
    pool: Arc<StandbyPool>,
    _seal_on_drop: DropGuard,
}

impl HostVmm {
    pub fn new(runtime: Arc<Runtime>, log: Arc<Log>) -> Self {
        Self {
            runtime,
            log,
            network: None,
            template_standbys: None,
        }
    }

    fn get_namespace(&self) -> Result<&Namespace> {
        Ok(&self.network.as_ref().context("the VM has no network")?.namespace)
    }

    async fn take_or_create_network(&mut self) -> Result<Network> {
        match self.network.take() {
            Some(network) => Ok(network),
            None => Network::create(&self.runtime.host).await,
        }
    }

    async fn find_origin(
        &mut self,
        spec: &Arc<VmSpec>,
        status: &mut VmStatus,
        progress: ProgressReporter,
    ) -> Result<Option<StartSource<Arc<LoadedSnapshot>>>> {
        match &spec.origin {
            Origin::Image {
                reference,
                from_template,
            } => {
                if brood_image::is_url(reference) || spec.policy().prepares_on_pod_network {
                    self.attach_network(spec, status)
                        .await
                        .with_reason(ErrorReason::NetworkFailed)?;
                }
                let request = ImageRequest {
                    host: &self.runtime.host,
                    cache: &self.runtime.snapshots,
                    standby_pools: &self.runtime.standby_pools,
                    spec,
                    reference,
                    disk_size: DiskSize::Root(spec.resources.disk),
                    pull: spec.startup.pull,
                    from_template: *from_template,
                    network: self.network.as_ref(),
                    progress,
                    pool: Default::default(),
                };
                let snapshot = request.resolve().await?;
                // A standby has its own network, so only a VM that has none yet can claim it.
                self.template_standbys = request.pool.into_inner().filter(|_| self.network.is_none());
                Ok(Some(StartSource {
                    snapshot,
                    keeps_identity: false,
                }))
            }
            Origin::Snapshot {
                id,
                digest,
                keep_identity,
            } => loop {
                let published = self.runtime.snapshots.wait_for_publish();
                let result = self
                    .runtime
                    .snapshots
                    .load(&spec.snapshot_name(id), digest.as_deref())
                    .await;
                match result.with_reason(ErrorReason::RestoreFailed)? {
                    Some(snapshot) => {
                        return Ok(Some(StartSource {
                            snapshot,
                            keeps_identity: *keep_identity,
                        }));
                    }
                    // The parent has not taken the snapshot yet.
                    None if status.machine_id.is_none() => published.await,
                    None => return Ok(None),
                }
            },
        }
    }
}

impl Vmm for HostVmm {
    type Snapshot = Arc<LoadedSnapshot>;
    type Guest = HostGuest;
    type Standby = (Machine, OwnedSemaphorePermit);
    type PacketListener = PacketListener;
    type ForkLease = ForkLease;

    async fn resolve_origin(
        &mut self,
        spec: &Arc<VmSpec>,
        status: &mut VmStatus,
        progress: ProgressReporter,
    ) -> Result<Option<StartSource<Self::Snapshot>>> {
        let Some(mut source) = self.find_origin(spec, status, progress).await? else {
            return Ok(None);
        };
        let needs_conversion =
            source.snapshot.memory.is_some() || source.snapshot.disk.size() != spec.resources.disk;
        if spec.startup.cold_boot && spec.policy().sizes_root_disk && needs_conversion {
            source.snapshot = machine::extract_disk(&self.runtime.host, source.snapshot, spec)
                .await
                .with_reason(ErrorReason::RestoreFailed)?;
        }
        Ok(Some(source))
    }

    fn check_compatibility(&self, spec: &VmSpec, snapshot: &Self::Snapshot) -> Result<()> {
        compatibility::check_compatibility(&self.runtime.host, snapshot, spec)
    }

    async fn launch(
        &mut self,
        spec: &Arc<VmSpec>,
        status: &mut VmStatus,
        StartSource {
            snapshot,
            keeps_identity,
        }: StartSource<Self::Snapshot>,
        standby: Option<Self::Standby>,
    ) -> Result<(HostGuest, Operation)> {
        let pool = self.runtime.standby_pools.get_or_create(&snapshot);
        let template_standbys = self.template_standbys.take();
        let claimed = (self.network.is_none() && !keeps_identity)
            .then(|| pool.claim())
            .flatten();
        let (standby, network) = match claimed {
            Some((standby, network)) => (Some(standby), network),
            None => {
                let network = self
                    .take_or_create_network()
                    .await
                    .with_reason(ErrorReason::NetworkFailed)?;
                (
                    standby.map(|(machine, _)| Standby::Prewarmed(machine.into())),
                    network,
                )
            }
        };
        let host = &self.runtime.host;
        let network = self.network.insert(network);
        let launch = Launch {
            host,
            log: &self.log,
            spec,
            network,
            snapshot: &snapshot,
            keeps_identity,
        };
        let mut guest = launch.run(status, standby).await?;
        guest.origin_standbys = template_standbys;

        let operation = match (snapshot.memory.is_some(), keeps_identity, &spec.origin) {
            (false, ..) => Operation::Boot,
            (true, true, _) => Operation::Wake,
            (true, false, Origin::Snapshot { .. }) => Operation::Fork,
            (true, false, Origin::Image { .. }) => Operation::Clone,
        };
        if matches!(operation, Operation::Fork | Operation::Clone) && !status.is_agentless {
            // A snapshot that was cloned twice will probably be cloned again.
            if pool.claim_count() > 1 {
                pool.prepare_clone(host, snapshot);
            }
            // The pool of a local fork belongs to the parent.
            let is_local_fork = matches!(spec.origin, Origin::Snapshot { digest: None, .. });
            guest.origin_standbys = (!is_local_fork).then_some(pool);
        }
        Ok((guest, operation))
    }

    async fn fork(&self, guest: &mut HostGuest, spec: &VmSpec, id: &str) -> Result<Fork<Self>> {
        let host = &self.runtime.host;
        let stays_paused = spec.desired.pauses_after(id);
        // A checkpoint has no children, so it leaves the standbys for the next real fork.
        let (file, pool) = guest
            .next_fork
            .take_if(|_| !spec.desired.is_checkpoint(id))
            .unzip();
        let captured = guest.machine.capture(host).await;
        // The snapshot is valid and may already have children, so a failure to resume does not fail the fork.
        let resume = async |guest: &mut HostGuest| {
            if let Err(error) = guest.resume().await {
                tracing::warn!("failed to resume the guest: {error:#}");
            }
        };
        let thaw = async {
            if !stays_paused {
                resume(guest).await;
            }
            Instant::now()
        };
        let publish = async {
            let (stored, frozen_at) = captured?;
            let remote = Some(host.get_remote(&spec.tenant));
            let host = host.clone();
            let snapshot = run_blocking(move || LoadedSnapshot::new(&host, stored, remote, file)).await?;
            let pool = self
                .runtime
                .standby_pools
                .get_or_insert(&snapshot, pool.unwrap_or_default());
            self.runtime
                .snapshots
                .publish(&spec.snapshot_name(id), &snapshot)
                .await;
            anyhow::Ok((snapshot, pool, frozen_at))
        };
        let (thawed_at, published) = tokio::join!(thaw, publish);
        if stays_paused && published.is_err() {
            resume(guest).await;
        }
        // The pool must stay alive until the lease references it.
        let (snapshot, _pool, frozen_at) = published?;
        Ok(Fork {
            lease: self.lease_snapshot(&snapshot),
            snapshot,
            pause_duration: thawed_at - frozen_at,
        })
    }

    fn lease_snapshot(&self, snapshot: &Self::Snapshot) -> ForkLease {
        let released = CancellationToken::new();
        let lease = ForkLease {
            pool: self.runtime.standby_pools.get_or_create(snapshot),
            _seal_on_drop: released.clone().drop_guard(),
        };
        let host = self.runtime.host.clone();
        let snapshot = snapshot.clone();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(SEAL_DELAY, released.cancelled()).await;
            if let Err(error) = run_blocking(move || snapshot.stored.store_layers()).await {
                tracing::warn!("failed to store a fork's pages: {error:#}");
            }
            host.gc_trigger.notify_one();
        });
        lease
    }

    fn prepare_forks(&self, guest: &mut HostGuest, snapshot: Self::Snapshot, lease: ForkLease) {
        if guest.next_fork.is_none() {
            let host = &self.runtime.host;
            let file = host
                .files
                .create(FileKind::Memory, guest.machine.metadata.resources.memory);
            let pool = Arc::<StandbyPool>::default();
            pool.prepare_forks(host, file.clone(), snapshot, lease.pool.claim_count());
            guest.next_fork = Some((file, pool));
        }
    }

    async fn prewarm(&self, spec: &VmSpec, snapshot: &Self::Snapshot) -> Result<Option<Self::Standby>> {
        let host = &self.runtime.host;
        let permit = host
            .standby_permits
            .clone()
            .try_acquire_owned()
            .ok()
            .filter(|_| !snapshot.metadata.is_agentless());
        let Some((permit, network)) = permit.zip(self.network.as_ref()) else {
            return Ok(None);
        };
        // The standby may be discarded, so it must not acknowledge packets that its snapshot has not received.
        network.namespace.set_guest_forwarding(false).await?;
        let machine = standby::prewarm(host, snapshot, network, Some(spec)).await;
        network.namespace.set_guest_forwarding(true).await?;
        Ok(Some((machine?, permit)))
    }

    async fn kill_standby(&self, (machine, _permit): Self::Standby) {
        machine.kill().await;
    }

    async fn attach_network(&mut self, spec: &Arc<VmSpec>, status: &mut VmStatus) -> Result<()> {
        let network = self.take_or_create_network().await?;
        let addresses = self.network.insert(network).connect(spec, status).await?;
        status.address = Some(addresses.address);
        status.bridge_address = addresses.bridge_address;
        Ok(())
    }

    async fn reattach_network(&self, spec: &Arc<VmSpec>, status: &VmStatus) -> Result<Option<Ipv4Addr>> {
        let Some(network) = &self.network else {
            return Ok(None);
        };
        network.disconnect().await?;
        Ok(Some(
            network
                .connect(
                    spec,
                    &VmStatus {
                        address: None,
                        ..status.clone()
                    },
                )
                .await?
                .address,
        ))
    }

    fn release_network(&mut self) {
        self.network = None;
    }

    async fn count_forwarded_packets(&self) -> Result<u64> {
        self.get_namespace()?.count_forwarded_packets().await
    }

    async fn listen_for_packets(&self) -> Result<PacketListener> {
        self.get_namespace()?.listen_for_packets().await
    }

    async fn wait_for_packet(listener: &PacketListener) {
        // A broken listener also wakes the VM, which would otherwise be unreachable.
        let _ = listener.wait_for_packet().await;
    }

    async fn queue_padding_packet(&self) -> Result<()> {
        self.get_namespace()?.queue_padding_packet().await
    }

    fn discard_queued_packets(&self) -> Result<()> {
        self.network
            .iter()
            .try_for_each(|network| network.namespace.discard_queued_packets())
    }
}
