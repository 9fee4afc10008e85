//! The CocoonSet controller, which observes, plans, executes the plan and writes the status.

mod checkpoint;
mod checkpoint_refs;
mod fingerprint;
mod hosts;
mod member_id;
mod objects;
mod plan;
mod restore;
#[cfg(test)]
mod simulation;
mod snapshots;
mod status;
mod view;

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use brood_api::{
    objects::{has_finalizer, is_deleted},
    snapshot::Purpose,
};
use brood_controller_runtime::{conditions::write_status, index::name_key, queue::Key};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use member_id::MemberId;
use view::{Member, Observed, View};

use crate::{
    action::{Action, Executor},
    cluster::{ClusterCache, image_keys},
    hibernation::{self, HibernationContext},
};

pub use member_id::is_owner;

pub async fn reconcile(cluster: &ClusterCache, key: Key) -> Result<Option<Duration>> {
    let pods = cluster.pods_by_set.get(&key);
    let set = cluster.sets.get(&key).pop();
    let executor = Executor::new(cluster, &key.0, &pods);
    // If the set no longer exists, the node saves the VM according to the last requested policy.
    let orphans = pods.iter().filter(|pod| {
        is_deleted(&***pod) && has_finalizer(&***pod) && set.as_ref().is_none_or(|set| !is_owner(set, pod))
    });
    executor
        .run(orphans.map(|pod| Action::ReleasePod(pod.name_any())).collect())
        .await
        .into_result()?;
    let checkpoints = cluster.checkpoints_by_set.get(&key);
    let Some(set) = set else {
        let plan = checkpoint::plan_without_set(&checkpoints, Timestamp::now());
        return executor
            .run(plan.actions)
            .await
            .into_result()
            .map(|()| plan.requeue_after);
    };
    let source_checkpoint = set.spec.from_checkpoint.clone().filter(|_| pods.is_empty());
    let source_checkpoint =
        source_checkpoint.and_then(|name| cluster.checkpoints.get(&(key.0.clone(), name)).pop());
    let source_snapshots = source_checkpoint
        .iter()
        .flat_map(|source_checkpoint| {
            cluster
                .snapshots_by_set
                .get(&(key.0.clone(), source_checkpoint.spec.set.clone()))
        })
        .collect();

    let snapshots = cluster.snapshots_by_set.get(&key);
    let vms: BTreeSet<_> = snapshots
        .iter()
        .map(|snapshot| (key.0.clone(), snapshot.spec.vm.clone()))
        .collect();
    let dependents = vms
        .iter()
        .flat_map(|vm| cluster.sets_by_image.get(vm))
        .filter_map(|dependent| name_key(&*dependent));
    let names = MemberId::all_desired(&set)
        .map(|(member_id, _)| member_id.pod_name(&set))
        .chain(pods.iter().map(|pod| pod.name_any()));
    let hibernations = names.map(|name| {
        (
            name.clone(),
            cluster.hibernations_by_pod.get(&(key.0.clone(), name)),
        )
    });
    let observed = Observed {
        pods: pods.clone(),
        snapshots,
        image_snapshots: image_keys(&set)
            .iter()
            .flat_map(|vm| cluster.snapshots_by_vm.get(vm))
            .collect(),
        dependent_pods: dependents
            .flat_map(|dependent| cluster.pods_by_set.get(&dependent))
            .collect(),
        hibernations: hibernations
            .filter(|(_, hibernations)| !hibernations.is_empty())
            .collect(),
        hosts: cluster.hosts_by_set.get(&key),
        checkpoints,
        source_checkpoint: (source_checkpoint, source_snapshots),
        namespace_is_deleted: cluster
            .namespace(&key.0)
            .is_some_and(|namespace| is_deleted(&*namespace)),
        now: Timestamp::now(),
        new_id: uuid::Uuid::new_v4().to_string(),
        set,
    };
    let view = View::new(&observed);
    let plan = plan::plan(&view);
    let write_errors = executor.run(plan.actions).await;

    let status = status::compute_status(&view, write_errors.find_rejection());
    write_status(&cluster.client, &cluster.sets, view.set, &status).await?;
    for member in view
        .members
        .values()
        .filter(|member| !view.hibernations_for(&member.id).is_empty())
    {
        hibernation::update_statuses(
            cluster,
            view.hibernations_for(&member.id),
            &hibernation_context(&view, member),
        )
        .await?;
    }
    write_errors.into_result().map(|()| plan.requeue_after)
}

fn hibernation_context<'a>(view: &View<'_>, member: &'a Member<'a>) -> HibernationContext<'a> {
    let has_snapshot = member
        .report
        .hibernation
        .as_ref()
        .is_some_and(|latest| view.has_snapshot(&latest.snapshot, Purpose::Resume));
    HibernationContext {
        vm_pod: Some(&member.vm_pod),
        has_snapshot,
        hibernation_requester: view.hibernation_requester(&member.id),
        rejection: None,
        now: view.observed.now,
    }
}
