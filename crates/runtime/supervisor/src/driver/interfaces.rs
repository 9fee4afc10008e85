//! The operations that the driver needs from a VMM and a snapshot store. `backend` implements them for the
//! host, and the driver's tests implement them with fakes.
//!
//! The driver may cancel any of these futures, for example when the VM is terminated.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::Result;
use brood_protocol::Event;
use brood_store::{PushResult, SnapshotName};
use brood_supervisor_api::{VmSpec, VmStatus, stored::SnapshotMetadata};
use brood_vmm::ShutdownReason;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{image::ProgressReporter, metrics::Operation};

/// A cheaply cloneable reference to anything that a VM can start from.
pub trait Snapshot: Clone {
    fn metadata(&self) -> &SnapshotMetadata;
}

pub struct StartSource<S> {
    pub snapshot: S,
    /// Whether the snapshotted VM itself continues. Otherwise a clone starts with a new identity.
    pub keeps_identity: bool,
}

pub struct Fork<V: Vmm + ?Sized> {
    pub snapshot: V::Snapshot,
    pub lease: V::ForkLease,
    pub pause_duration: Duration,
}

/// Creates the guests of one VM, and owns the network that outlives them.
pub trait Vmm {
    type Snapshot: Snapshot;
    type Guest: Guest<Snapshot = Self::Snapshot>;
    /// A restored and paused guest that makes the next wake faster.
    type Standby;
    type PacketListener;
    /// Keeps the resources that a fork's children need until it is dropped.
    type ForkLease;

    /// Finds or builds the spec's origin. Returns `None` if it was a local fork that no longer exists.
    async fn resolve_origin(
        &mut self,
        spec: &Arc<VmSpec>,
        status: &mut VmStatus,
        progress: ProgressReporter,
    ) -> Result<Option<StartSource<Self::Snapshot>>>;

    fn check_compatibility(&self, spec: &VmSpec, snapshot: &Self::Snapshot) -> Result<()>;

    /// Starts a guest, without its command. On failure only the network and its status have changed.
    async fn launch(
        &mut self,
        spec: &Arc<VmSpec>,
        status: &mut VmStatus,
        source: StartSource<Self::Snapshot>,
        standby: Option<Self::Standby>,
    ) -> Result<(Self::Guest, Operation)>;

    /// Snapshots and publishes a running guest. It stays paused only on success, if the spec requests that.
    async fn fork(&self, guest: &mut Self::Guest, spec: &VmSpec, id: &str) -> Result<Fork<Self>>;

    fn lease_snapshot(&self, snapshot: &Self::Snapshot) -> Self::ForkLease;

    /// Prepares for the guest's next fork, which will probably be as wide as the one that `lease` served.
    fn prepare_forks(&self, guest: &mut Self::Guest, snapshot: Self::Snapshot, lease: Self::ForkLease);

    /// Returns `None` if the node's standby limit is reached or the snapshot has no agent.
    async fn prewarm(&self, spec: &VmSpec, snapshot: &Self::Snapshot) -> Result<Option<Self::Standby>>;

    async fn kill_standby(&self, standby: Self::Standby);

    /// Attaches to the pod network, with the address in `status` if that is available.
    async fn attach_network(&mut self, spec: &Arc<VmSpec>, status: &mut VmStatus) -> Result<()>;

    /// Attaches again with the current CNI configuration, and returns the new address if there is a network.
    async fn reattach_network(&self, spec: &Arc<VmSpec>, status: &VmStatus) -> Result<Option<Ipv4Addr>>;

    fn release_network(&mut self);

    async fn count_forwarded_packets(&self) -> Result<u64>;

    async fn listen_for_packets(&self) -> Result<Self::PacketListener>;

    async fn wait_for_packet(listener: &Self::PacketListener);

    /// Queues a packet for a restoring VMM to lose instead of a client's first packet.
    async fn queue_padding_packet(&self) -> Result<()>;

    fn discard_queued_packets(&self) -> Result<()>;
}

pub enum GuestEvent {
    /// The VMM exited or its channel failed, with this message.
    Exited(String),
    CommandExited(Event),
    AgentChanged,
}

/// The load of a guest since the previous sample.
pub struct LoadSample {
    /// The fraction of one CPU, or `None` if probes left too little time to measure it.
    pub cpu_load: Option<f64>,
    pub is_stalled: bool,
}

/// A guest with a VMM process. Dropping it kills the process.
pub trait Guest {
    type Snapshot;
    /// What request handlers need to reach the guest without the driver.
    type Access: Clone + Send + Sync + 'static;

    fn get_access(&self) -> Self::Access;

    fn accepts_input(&self) -> bool;

    fn has_agent(&self) -> bool;

    fn find_hibernation_blocker(&self) -> Option<String>;

    fn set_address(&mut self, address: Ipv4Addr);

    /// Returns whether the guest's identity, hosts or mounts differ from `spec`. A later change of agent
    /// raises [`GuestEvent::AgentChanged`].
    fn poll_config_drift(&mut self, spec: &VmSpec) -> bool;

    async fn sync_config(&mut self, spec: &VmSpec, status: &mut VmStatus) -> Result<()>;

    /// Starts the command, unless it is running or the VM has none.
    fn start_command(&mut self, spec: &VmSpec, status: &VmStatus) -> Result<()>;

    /// Sends SIGTERM, and returns the command's final event if it exits within `grace_period`.
    async fn stop_command(&mut self, grace_period: Duration) -> Option<Event>;

    fn mark_command_exited(&mut self);

    /// Waits for the next event. This is cancel-safe.
    async fn next_event(&mut self) -> GuestEvent;

    async fn wait_for_exit(&self) -> String;

    fn reset_load(&self);

    fn sample_load(&self) -> LoadSample;

    fn has_runnable_thread(&self) -> bool;

    /// Downloads the parts of the guest's origin that are still only in the registry.
    async fn fetch_origin(&self) -> Result<()>;

    async fn flush(&mut self, timeout: Duration) -> Result<()>;

    /// Takes a snapshot and leaves the guest paused.
    async fn capture(&mut self, spec: &VmSpec) -> Result<Self::Snapshot>;

    /// Resumes the guest after a complete or failed capture.
    async fn resume(&mut self) -> Result<()>;

    fn has_dirty_persistent_disks(&self, spec: &VmSpec) -> bool;

    async fn snapshot_persistent_disks(&mut self, spec: &VmSpec) -> Result<Self::Snapshot>;

    /// Requests an OS shutdown, and returns whether it completed within `grace_period`.
    async fn shut_down(&mut self, grace_period: Duration) -> bool;

    async fn kill(&mut self);

    /// Returns the cause of a guest-initiated shutdown. Call this after [`Self::kill`].
    async fn take_shutdown_reason(&mut self) -> Option<ShutdownReason>;

    /// Returns a bootable snapshot of the disks. Call this after [`Self::kill`].
    fn snapshot_all_disks(&self) -> Result<Self::Snapshot>;
}

/// Local and remote storage for snapshots, and for the VM's own state.
pub trait Store {
    type Snapshot;

    /// Finds a snapshot on this node or, if `digest` is given, in the registry.
    async fn load(&self, name: &SnapshotName, digest: Option<&str>) -> Result<Option<Self::Snapshot>>;

    /// Makes a snapshot available to other VMs on this node while it is referenced.
    async fn publish(&self, name: &SnapshotName, snapshot: &Self::Snapshot);

    /// Downloads any missing chunks, and makes the snapshot durable on this node.
    async fn commit(&self, name: &SnapshotName, snapshot: &Self::Snapshot) -> Result<()>;

    /// Commits a snapshot only if all of its chunks are local.
    async fn cache(&self, name: &SnapshotName, snapshot: &Self::Snapshot) -> Result<()>;

    fn delete(&self, name: &SnapshotName) -> Result<()>;

    /// Starts an upload. If `committed` is given, the manifest is sent only after it is cancelled.
    fn push(
        &self,
        spec: &Arc<VmSpec>,
        id: &str,
        snapshot: Self::Snapshot,
        committed: Option<CancellationToken>,
    ) -> AbortOnDropHandle<Result<PushResult>>;

    /// Builds a disk save from the persistent drives in `snapshot`.
    fn extract_persistent_disks(&self, spec: &VmSpec, snapshot: &Self::Snapshot) -> Result<Self::Snapshot>;

    async fn write_state(&self, spec: &Arc<VmSpec>, status: VmStatus) -> Result<()>;

    fn delete_state(&self, spec: &VmSpec) -> Result<()>;

    /// Signals that the status reports different snapshots, which may orphan a pushed manifest.
    fn notify_snapshots_changed(&self);
}
