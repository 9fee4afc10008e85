//! Reconciles a VirtualMachine, its instance and the instance's pod together, and writes their statuses.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use brood_api::{
    client::Api,
    kubevirt::{self, NAME_LABEL},
    objects::is_deleted,
    reason::StatusDetail,
    snapshot::VMSnapshot,
};
use brood_controller_runtime::{
    conditions::{detail_from_condition, publish_event},
    queue::Key,
};
use k8s_openapi::{
    api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp,
};
use kube::{Resource, ResourceExt, api::ListParams};

use super::{
    instance::{self, InstanceView},
    machine,
    observed::{Observed, is_owner},
    origin::InstanceOrigin,
    snapshots,
    write::{self, Kind, Plan, Verb, Write},
};
use crate::{cluster::ClusterCache, hibernation};

/// An initial status that only reports Starting is deferred until no other write has occurred for this long,
/// by which time most VMs are running. This halves the writes of a growing pool.
const ROUTINE_STATUS_DEBOUNCE: Duration = Duration::from_secs(1);
const MAX_STATUS_DELAY: Duration = Duration::from_secs(60);

/// `kubectl delete` hangs if its object is replaced before its watch has started.
const MIN_DELETION_DURATION: Duration = Duration::from_millis(300);

pub struct Statuses {
    /// The writes for the statuses that have changed.
    pub writes: Vec<Write>,
    /// Whether the statuses only report that the VM is starting.
    is_routine: bool,
    /// A new failure of the VM. Only failures are published as Events, because a pool would otherwise flood
    /// the API server.
    failure: Option<(ObjectReference, Condition)>,
}

impl Observed {
    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        instance::plan(self, &mut plan);
        machine::plan(self, &mut plan);
        snapshots::plan_cleanup(self, &mut plan);
        plan
    }

    /// `rejection` describes a planned write that the API server rejected.
    pub fn compute_statuses(&self, rejection: Option<&StatusDetail>) -> Statuses {
        let instance_view = InstanceView::new(self)
            .map(|instance_view| (instance_view.instance, instance_view.compute_status(rejection)));
        let owned = instance_view
            .as_ref()
            .filter(|_| self.owned_instance().is_some())
            .map(|(_, status)| status);
        let machine = self
            .machine
            .as_ref()
            .map(|machine| (machine, machine::compute_status(self, machine, owned, rejection)));
        let is_routine = instance_view
            .as_ref()
            .is_none_or(|(instance, status)| instance.status.is_none() && instance::is_starting(status))
            && machine
                .as_ref()
                .is_none_or(|(machine, status)| machine.status.is_none() && machine::is_starting(status));
        let failure = machine.as_ref().filter(|(machine, now)| {
            now.printable_status.is_failing()
                && machine
                    .status
                    .as_ref()
                    .is_none_or(|previous| previous.printable_status != now.printable_status)
        });
        let failure = failure.map(|(machine, now)| (machine.object_ref(&()), now.conditions[0].clone()));
        let instance_update =
            instance_view.filter(|(instance, status)| instance.status.as_ref() != Some(status));
        let machine_update = machine.filter(|(machine, status)| machine.status.as_ref() != Some(status));
        let instance_update =
            instance_update.map(|(instance, status)| Kind::Instance.set_status(&instance.metadata, &status));
        let machine_update =
            machine_update.map(|(machine, status)| Kind::Machine.set_status(&machine.metadata, &status));
        Statuses {
            writes: instance_update.into_iter().chain(machine_update).collect(),
            is_routine,
            failure,
        }
    }
}

pub struct Reconciler<'a> {
    cluster: &'a ClusterCache,
    /// The time of the last write, for any VM, other than a routine status.
    last_write: Cell<Instant>,
    /// The time at which each deletion in progress was first observed.
    deletions: RefCell<HashMap<Key, Instant>>,
}

impl<'a> Reconciler<'a> {
    pub fn new(cluster: &'a ClusterCache) -> Self {
        Self {
            cluster,
            last_write: Instant::now().into(),
            deletions: RefCell::default(),
        }
    }

    pub async fn reconcile(&self, key: Key) -> Result<Option<Duration>> {
        let cluster = self.cluster;
        let observed = self.observe(&key).await?;
        let mut plan = observed.plan();
        self.defer_finalizer_removal(&key, &observed, &mut plan);
        let has_writes = !plan.actions.is_empty();
        let write_errors = write::execute_writes(cluster, &key.0, std::mem::take(&mut plan.actions)).await;
        let rejection = write_errors.find_rejection();
        if has_writes && rejection.is_none() {
            // The writes trigger another reconcile, which would make this status stale.
            self.last_write.set(Instant::now());
            return write_errors.into_result().map(|()| plan.requeue_after);
        }

        let Statuses {
            writes: statuses,
            is_routine,
            failure,
        } = observed.compute_statuses(rejection.as_ref());
        let created = observed
            .machine
            .as_ref()
            .and_then(ResourceExt::creation_timestamp);
        let created = created.or(observed
            .instance
            .as_ref()
            .and_then(ResourceExt::creation_timestamp));
        let is_recent = created.is_some_and(|created| observed.now < created.0 + MAX_STATUS_DELAY);
        match ROUTINE_STATUS_DEBOUNCE.checked_sub(self.last_write.get().elapsed()) {
            _ if statuses.is_empty() => {}
            Some(_) if is_routine && is_recent => plan.requeue(ROUTINE_STATUS_DEBOUNCE),
            _ => {
                write::execute_writes(cluster, &key.0, statuses)
                    .await
                    .into_result()?;
                if !is_routine {
                    self.last_write.set(Instant::now());
                }
                failure.into_iter().for_each(|(machine, ready)| {
                    publish_event(&cluster.client, machine, true, &detail_from_condition(&ready))
                });
            }
        }
        let pod = (key.0, kubevirt::pod_name(&key.1));
        if !observed.hibernations.is_empty() && cluster.pods.get(&pod).is_empty() {
            let instance_view = InstanceView::new(&observed);
            hibernation::update_statuses(
                cluster,
                &observed.hibernations,
                &instance::hibernation_context(&observed, instance_view.as_ref()),
            )
            .await?;
        }
        write_errors.into_result().map(|()| plan.requeue_after)
    }

    fn defer_finalizer_removal(&self, key: &Key, observed: &Observed, plan: &mut Plan) {
        let mut deletions = self.deletions.borrow_mut();
        if observed.preservation_on_delete().is_none() && !observed.instance.as_ref().is_some_and(is_deleted)
        {
            deletions.remove(key);
        } else if let Some(remaining) = MIN_DELETION_DURATION.checked_sub(
            deletions
                .entry(key.clone())
                .or_insert_with(Instant::now)
                .elapsed(),
        ) {
            plan.actions.retain(|write| {
                !matches!(
                    (write.kind, write.verb),
                    (Kind::Machine | Kind::Instance, Verb::Merge)
                )
            });
            plan.requeue(remaining);
        }
    }

    async fn observe(&self, key: &Key) -> Result<Observed> {
        let cache = &self.cluster.kubevirt;
        let key_for = |name: &str| (key.0.clone(), name.to_owned());
        let machine = cache
            .machines
            .get(key)
            .pop()
            .map(|machine| machine.unpack())
            .transpose()?;
        let instance = cache
            .instances
            .get(key)
            .pop()
            .map(|instance| instance.unpack())
            .transpose()?;
        let pod = cache.pods.get(key).pop().map(|pod| pod.unpack()).transpose()?;
        let pool = machine
            .as_ref()
            .filter(|machine| is_deleted(*machine))
            .and_then(|machine| {
                let mut pools = machine
                    .owner_references()
                    .iter()
                    .flat_map(|owner| cache.pools.get(&key_for(&owner.name)));
                pools.find(|pool| is_owner(&**pool, machine) && !is_deleted(&**pool))
            });
        let disks = instance
            .iter()
            .filter(|_| pod.is_none())
            .flat_map(|instance| InstanceOrigin::from_instance(instance).disks);
        let is_data_volume = |name: &String| {
            !cache.machines_by_disk.get(&key_for(name)).is_empty()
                || !cache.snapshots_by_disk.get(&key_for(name)).is_empty()
        };
        let mut observed = Observed {
            data_volumes: disks
                .filter_map(|disk| Some(disk.spec.source?.pvc?.name))
                .filter(is_data_volume)
                .collect(),
            snapshots: cache.snapshots.get(key),
            hibernations: self
                .cluster
                .hibernations_by_pod
                .get(&key_for(&kubevirt::pod_name(&key.1))),
            namespace_is_deleted: self
                .cluster
                .namespace(&key.0)
                .is_some_and(|namespace| is_deleted(&*namespace)),
            now: Timestamp::now(),
            new_id: uuid::Uuid::new_v4().to_string(),
            machine,
            instance,
            pod,
            pool,
        };
        if observed.needs_uncached_snapshots() {
            let snapshots = Api::<VMSnapshot>::namespaced(self.cluster.client.clone(), &key.0);
            let selector = format!("{NAME_LABEL}={}", key.1);
            observed.snapshots = snapshots
                .list(&ListParams::default().labels(&selector))
                .await?
                .into_iter()
                .map(Arc::new)
                .collect();
        }
        Ok(observed)
    }
}
