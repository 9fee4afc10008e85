//! Implements the driver's interfaces with the host's VMM, network and snapshot store.

mod guest;
mod launch;
mod store;
mod vmm;

use std::sync::Arc;

pub use guest::{GuestAccess, Input};
pub use store::{HostStore, read_persisted_vms};
pub use vmm::HostVmm;

use crate::{host::Host, snapshot_cache::SnapshotCache, standby::StandbyPools};

/// The host's resources, together with the snapshots and standbys that its VMs share.
pub struct Runtime {
    pub host: Arc<Host>,
    pub snapshots: SnapshotCache,
    standby_pools: StandbyPools,
}

impl Runtime {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self {
            snapshots: SnapshotCache::new(host.clone()),
            standby_pools: StandbyPools::default(),
            host,
        })
    }
}
