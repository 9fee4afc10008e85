//! The VirtualMachinePool controller, which observes, plans, executes the plan with rate limiting, and writes
//! the status.

mod order;
pub mod plan;
mod revision;

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use brood_api::{
    kubevirt::{VirtualMachine, VirtualMachinePool},
    objects::is_deleted,
    reason::{Reason, StatusDetail},
    snapshot::VMSnapshot,
};
use brood_controller_runtime::{
    backoff::Backoff,
    conditions::{detail_from_condition, find_true_condition, publish_event},
    queue::Key,
};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use plan::{PoolLookup, REPLICA_FAILURE, View};

use super::{
    observed::is_owner,
    write::{self, Kind, Verb, Write},
};
use crate::cluster::ClusterCache;

/// The minimum interval between status writes that change only the counts.
const MIN_STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// The VMs of a large pool change constantly, so after an empty plan the reconciler sleeps for this multiple
/// of the planning time.
const THROTTLE_FACTOR: u32 = 20;

/// Returns the identity of the most recent VM whose VMSnapshots the pool owns.
pub fn preserved_identity<'a>(
    pool: &VirtualMachinePool,
    snapshots: impl Iterator<Item = &'a VMSnapshot>,
) -> Option<String> {
    let owned = snapshots.filter(|snapshot| is_owner(pool, *snapshot) && !is_deleted(*snapshot));
    Some(
        owned
            .max_by_key(|snapshot| snapshot.spec.recorded_at)?
            .spec
            .set_uid
            .clone(),
    )
}

struct NamespaceLookup<'a>(&'a ClusterCache, &'a str);

impl NamespaceLookup<'_> {
    fn key(&self, name: &str) -> Key {
        (self.1.into(), name.into())
    }
}

impl PoolLookup for NamespaceLookup<'_> {
    fn get_machine(&self, name: &str) -> Option<VirtualMachine> {
        self.0.kubevirt.machines.get(&self.key(name)).pop()?.unpack().ok()
    }

    fn exists(&self, name: &str) -> bool {
        !self.0.kubevirt.machines.get(&self.key(name)).is_empty()
    }

    fn preserved_identity(&self, pool: &VirtualMachinePool, name: &str) -> Option<String> {
        preserved_identity(
            pool,
            self.0
                .kubevirt
                .snapshots
                .get(&self.key(name))
                .iter()
                .map(|snapshot| &**snapshot),
        )
    }

    fn healing_snapshots(&self, pool: &str) -> Vec<Arc<VMSnapshot>> {
        self.0.kubevirt.snapshots_by_healing_pool.get(&self.key(pool))
    }

    fn node_labels(&self, name: &str) -> BTreeMap<String, String> {
        let pod = self.0.kubevirt.pods.get(&self.key(name)).pop();
        let node = pod.and_then(|pod| {
            self.0
                .nodes
                .get(&(String::new(), pod.unpack().ok()?.spec?.node_name?))
                .pop()
        });
        node.map(|node| node.labels().clone()).unwrap_or_default()
    }
}

#[derive(Clone, Default)]
struct Throttle {
    last_status: Option<Instant>,
    backoff: Option<WriteBackoff>,
}

/// The backoff persists across changes to the pool's VMs, and is reset when the pool's spec changes.
#[derive(Clone)]
struct WriteBackoff {
    /// The pool's UID and generation.
    pool_version: (Option<String>, Option<i64>),
    failures: u32,
    until: Instant,
    detail: StatusDetail,
}

pub struct Reconciler<'a> {
    cluster: &'a ClusterCache,
    throttles: RefCell<HashMap<Key, Throttle>>,
}

impl<'a> Reconciler<'a> {
    pub fn new(cluster: &'a ClusterCache) -> Self {
        Self {
            cluster,
            throttles: RefCell::default(),
        }
    }

    pub async fn reconcile(&self, key: Key) -> Result<Option<Duration>> {
        let cluster = self.cluster;
        let cache = &self.cluster.kubevirt;
        let start = Instant::now();
        let mut throttle = self.throttles.borrow_mut().remove(&key).unwrap_or_default();
        let Some(pool) = cache.pools.get(&key).pop() else {
            return Ok(None);
        };
        let members = cache.members.get(&key);
        let revisions = cache.revisions.get(&key);
        let namespace = NamespaceLookup(cluster, &key.0);
        let view = View::new(&pool, &members, &revisions, &namespace, Timestamp::now());
        let mut plan = view.plan();
        let pool_version = (pool.uid(), pool.metadata.generation);
        let throttle_delay = if plan.actions.is_empty() {
            start.elapsed() * THROTTLE_FACTOR
        } else {
            Duration::ZERO
        };

        throttle.backoff = throttle
            .backoff
            .filter(|backoff| backoff.pool_version == pool_version && !plan.actions.is_empty());
        if throttle
            .backoff
            .as_ref()
            .is_none_or(|backoff| backoff.until <= start)
        {
            let failures = throttle.backoff.take().map_or(0, |backoff| backoff.failures + 1);
            let detail = self
                .execute_writes(&key.0, std::mem::take(&mut plan.actions))
                .await;
            throttle.backoff = detail.map(|detail| WriteBackoff {
                pool_version,
                failures,
                until: Instant::now() + Backoff::RECONCILE.delay(failures),
                detail,
            });
        }
        throttle
            .backoff
            .iter()
            .for_each(|backoff| plan.requeue(backoff.until.saturating_duration_since(Instant::now())));

        let previous = pool.status.clone().unwrap_or_default();
        let status = view.compute_status(throttle.backoff.as_ref().map(|backoff| backoff.detail.clone()));
        let is_significant = (status.observed_generation, &status.conditions)
            != (previous.observed_generation, &previous.conditions)
            || [status.replicas, status.ready_replicas] == [pool.spec.replicas; 2];
        let mut result = Ok(());
        match throttle
            .last_status
            .and_then(|latest| MIN_STATUS_INTERVAL.checked_sub(latest.elapsed()))
        {
            _ if pool.status.as_ref() == Some(&status) => {}
            Some(remaining) if !is_significant => plan.requeue(remaining),
            _ => {
                result =
                    write::execute_writes(cluster, &key.0, [Kind::Pool.set_status(&pool.metadata, &status)])
                        .await
                        .into_result();
                throttle.last_status = Some(Instant::now());
                if let (None, Some(failure)) = (
                    find_true_condition(&previous.conditions, REPLICA_FAILURE),
                    find_true_condition(&status.conditions, REPLICA_FAILURE),
                ) {
                    publish_event(
                        &cluster.client,
                        pool.object_ref(&()),
                        true,
                        &detail_from_condition(failure),
                    );
                }
            }
        }
        self.throttles.borrow_mut().insert(key.clone(), throttle);
        if throttle_delay > Duration::from_millis(10) {
            tokio::time::sleep(throttle_delay).await;
        }
        result.map(|()| plan.requeue_after)
    }

    /// Executes `writes` and returns the first failure. Creates are sent in batches of doubling size, so an
    /// exhausted quota rejects one request instead of all.
    async fn execute_writes(&self, namespace: &str, writes: Vec<Write>) -> Option<StatusDetail> {
        let execute_batch = async |writes: Vec<Write>, reason: Reason| {
            let failure = write::execute_writes(self.cluster, namespace, writes)
                .await
                .into_result()
                .err()?;
            Some(StatusDetail::new(
                reason,
                brood_api::errors::format_error_chain(&*failure),
            ))
        };
        let with_verbs = |verbs: &[Verb]| {
            Vec::from_iter(writes.iter().filter(|write| verbs.contains(&write.verb)).cloned())
        };
        let updated = execute_batch(
            with_verbs(&[Verb::Replace, Verb::Merge, Verb::SetStatus]),
            Reason::FailedUpdate,
        )
        .await;
        let deleted = execute_batch(with_verbs(&[Verb::Delete]), Reason::FailedDelete).await;
        let mut creates = with_verbs(&[Verb::Create]);
        let mut size = 1;
        let mut created = None;
        while created.is_none() && !creates.is_empty() {
            created = execute_batch(
                creates.drain(..size.min(creates.len())).collect(),
                Reason::FailedCreate,
            )
            .await;
            size *= 2;
        }
        created.or(deleted).or(updated)
    }
}
