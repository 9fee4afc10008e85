//! The controllers for the KubeVirt kinds. Each level creates the next, and reads only the status of that
//! level.
//!
//! A VM and its instance have the same name, and one reconciler plans both. Each keeps a finalizer until its
//! dependents are deleted, so a name can be reused only after the last disks are persisted.
//!
//! ```text
//! VirtualMachinePool ─► VirtualMachine ─► VirtualMachineInstance ─► Pod
//!         └── pool ──┘         └── machine ──┘        └── instance ──┘
//! ```

mod domain;
mod instance;
mod launcher;
mod machine;
mod observed;
mod origin;
mod pool;
mod reconciler;
#[cfg(test)]
mod simulation;
mod snapshots;
mod write;

use brood_api::kubevirt::{VirtualMachine, VirtualMachinePool};
use brood_controller_runtime::{manifests::wait_for_crd, queue::WorkQueue};
use futures::future::OptionFuture;
use kube::CustomResourceExt;

use crate::cluster::ClusterCache;

/// Runs the controllers and never returns. They start only if Brood owns the CRDs. If `pools` is `None`,
/// pools are disabled.
pub async fn serve(cluster: &ClusterCache, machines: WorkQueue, pools: Option<WorkQueue>) {
    let has_pools = pools.is_some();
    wait_for_crd(&cluster.client, VirtualMachine::crd_name()).await;
    if has_pools {
        wait_for_crd(&cluster.client, VirtualMachinePool::crd_name()).await;
    }
    let machine_reconciler = reconciler::Reconciler::new(cluster);
    let pool_reconciler = pool::Reconciler::new(cluster);
    let controllers = async {
        cluster.kubevirt.wait_until_synced(has_pools).await;
        tokio::join!(
            machines.serve_with_metrics("machines", |key| machine_reconciler.reconcile(key)),
            OptionFuture::from(
                pools.map(|pools| pools.serve_with_metrics("pools", |key| pool_reconciler.reconcile(key)))
            ),
        )
    };
    tokio::join!(cluster.kubevirt.watch(&cluster.client, has_pools), controllers);
}
