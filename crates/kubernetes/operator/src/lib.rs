//! Brood's controllers. Each consists of a pure planner and an executor, and is driven by watches.

mod action;
mod certificates;
mod cluster;
mod cocoonset;
mod hibernation;
pub mod install;
mod keys;
mod kubevirt;
#[cfg(test)]
mod simulation;
mod snapshot;
mod standalone;
mod vm_pod;

use std::{future::ready, sync::Arc};

use anyhow::Result;
use brood_api::cocoonset::CocoonSet;
use brood_controller_runtime::{
    index::{Index, name_key},
    monitor,
    queue::Key,
};
use brood_registry::Registries;
use cluster::{ClusterCache, Queues, kubevirt::instance_key_from_pod_key, set_key};
use futures::future::{LocalBoxFuture, OptionFuture};
use kube::Client;

pub struct Config {
    pub registries: brood_registry::Settings,
    /// The parent repository of the per-namespace snapshot repositories.
    pub snapshot_repository: String,
    /// These flags select the enabled CRD groups. The operator has no RBAC permissions for a disabled group.
    pub has_sets: bool,
    pub has_machines: bool,
    pub has_pools: bool,
}

pub fn run(client: Client, config: Config) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(serve(client, config))
}

async fn serve(client: Client, config: Config) -> Result<()> {
    let queues = Queues::default();
    let cluster = &Arc::new(ClusterCache::new(client, &queues));
    let collector = snapshot::Collector::new(
        cluster.clone(),
        Registries::new(&config.registries)?,
        config.snapshot_repository,
    );
    let keys = &keys::KeyReconciler::new(cluster.clone());
    let sets = queues.sets.sender();
    let standalone_pods = queues.standalone_pods.sender();
    let machines = queues.machines.sender();
    let notify_sets = |users: &Index<CocoonSet>, used| {
        users
            .get(&used)
            .iter()
            .filter_map(|set| name_key(&**set))
            .for_each(|set| drop(sets.send(set)));
        ready(Ok(None))
    };
    let notify_image_users = |vm| notify_sets(&cluster.sets_by_image, vm);
    let notify_branches = |checkpoint| notify_sets(&cluster.sets_by_checkpoint, checkpoint);
    // Only one reconciler writes a pod's request, so a set and a CocoonHibernation cannot conflict.
    let notify_owner = |pod: Key| {
        instance_key_from_pod_key(&pod)
            .into_iter()
            .for_each(|instance| drop(machines.send(instance)));
        cluster
            .pods
            .get(&pod)
            .iter()
            .filter_map(|pod| set_key(&**pod))
            .for_each(|set| drop(sets.send(set)));
        drop(standalone_pods.send(pod));
        ready(Ok(None))
    };
    let reconcile_node = |key: Key| async move {
        let (approved, granted) = tokio::join!(
            certificates::reconcile(cluster, &key),
            keys.reconcile(key.clone())
        );
        approved.and(granted)
    };
    // If sets are not watched, a member would be treated as a standalone pod and released without its
    // snapshot.
    let reconcile_standalone_pod = |key: Key| async move {
        let is_member = || cluster.pods.get(&key).iter().any(|pod| set_key(&**pod).is_some());
        if !config.has_sets && is_member() {
            Ok(None)
        } else {
            standalone::reconcile(cluster, key).await
        }
    };
    // The queue of a disabled controller is dropped so that it does not grow.
    let set_queue = config.has_sets.then_some(queues.sets);
    let pools = config.has_pools.then_some(queues.pools);
    let sets =
        set_queue.map(|queue| queue.serve_with_metrics("sets", |key| cocoonset::reconcile(cluster, key)));
    let machines = config
        .has_machines
        .then_some(kubevirt::serve(cluster, queues.machines, pools));
    let controllers = async {
        cluster.wait_until_synced(config.has_sets).await;
        tracing::info!("watching");
        monitor::set_ready(true);
        tokio::join!(
            OptionFuture::from(sets),
            queues
                .standalone_pods
                .serve_with_metrics("pods", reconcile_standalone_pod),
            queues.hibernations.serve(notify_owner),
            queues
                .snapshots
                .serve_with_metrics("snapshots", |key| collector.reconcile(key)),
            queues.saved_vms.serve(notify_image_users),
            queues.checkpoints.serve(notify_branches),
            queues.nodes.serve_with_metrics("nodes", reconcile_node),
            OptionFuture::from(machines),
        )
    };
    tokio::join!(cluster.watch(config.has_sets), controllers);
    Ok(())
}
