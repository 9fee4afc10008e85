//! Models the API server's objects, the operator's cache and the guests' state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use brood_api::{
    hibernation::{CocoonHibernation, CocoonHibernationSpec, Desire, PodRef},
    kubevirt::{self, NAME_LABEL, VirtualMachine, VirtualMachinePool},
    names,
    objects::{has_finalizer, is_condition_true, is_deleted, is_terminated},
    snapshot::{Purpose, SnapshotOwner, VMSnapshot},
    vm::SnapshotRef,
};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Event, store::Store};
use crate::{
    cluster::{
        kubevirt::{healing_pool_key, trim_instance_pod},
        pool_member::Member,
    },
    kubevirt::{
        observed::{Observed, is_owner},
        pool::{
            self,
            plan::{PoolLookup, View},
        },
        write::{Kind, Verb, Write},
    },
    vm_pod::VmPod,
};

/// A VM that the pool does not own, but that has the pool's labels and one of its names.
pub const FOREIGN_VM: &str = "web-1";
const KINDS: [Kind; 6] = [
    Kind::Pool,
    Kind::Revision,
    Kind::Machine,
    Kind::Instance,
    Kind::Pod,
    Kind::Snapshot,
];

pub struct Simulation {
    api_server: Store,
    cache: Store,
    hibernation_requests: BTreeSet<&'static str>,
    /// Maps each identity to the latest disk snapshot, which the next pod must find.
    expected_state: BTreeMap<String, String>,
    /// Maps each identity to the hibernation snapshot since which the guest has not run.
    hibernated: BTreeMap<String, String>,
    pub min_ready: usize,
    /// The number of starts without a memory snapshot.
    pub cold_boots: usize,
}

impl PoolLookup for Store {
    fn get_machine(&self, name: &str) -> Option<VirtualMachine> {
        self.get(Kind::Machine, name)
    }

    fn exists(&self, name: &str) -> bool {
        self.get_raw(Kind::Machine, name).is_some()
    }

    fn preserved_identity(&self, pool: &VirtualMachinePool, name: &str) -> Option<String> {
        pool::preserved_identity(
            pool,
            list_snapshots(self, name).iter().map(|snapshot| &**snapshot),
        )
    }

    fn healing_snapshots(&self, _: &str) -> Vec<Arc<VMSnapshot>> {
        self.list_objects(Kind::Snapshot)
            .into_iter()
            .filter(|snapshot| healing_pool_key(snapshot).is_some())
            .collect()
    }

    fn node_labels(&self, _: &str) -> BTreeMap<String, String> {
        [].into()
    }
}

fn list_snapshots(store: &Store, machine: &str) -> Vec<Arc<VMSnapshot>> {
    let is_owned = |name: &String| {
        store.get_raw(Kind::Snapshot, name).unwrap()["metadata"]["labels"][NAME_LABEL] == machine
    };
    store
        .names(Kind::Snapshot)
        .into_iter()
        .filter(is_owned)
        .filter_map(|name| store.get(Kind::Snapshot, &name).map(Arc::new))
        .collect()
}

fn set_condition(pod: &mut Value, kind: &str, is_true: bool, message: &str) {
    let mut conditions = pod["status"]["conditions"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    conditions.retain(|condition| condition["type"] != kind);
    conditions
        .push(json!({ "type": kind, "status": if is_true { "True" } else { "False" }, "message": message }));
    conditions.sort_by_key(|condition| condition["type"].to_string());
    pod["status"]["conditions"] = conditions.into();
}

impl Simulation {
    pub fn new() -> Self {
        let spec = json!({
            "domain": { "devices": {}, "memory": { "guest": "1Gi" } },
            "volumes": [{ "name": "root", "dataVolume": { "name": "root" } }],
            "evictionStrategy": "LiveMigrate",
        });
        let labels = json!({ "app": "web" });
        let disks = json!([{ "metadata": { "name": "root" }, "spec": {} }]);
        let machine = json!({ "running": true, "dataVolumeTemplates": disks, "template": { "spec": spec } });
        let pool = json!({ "selector": { "matchLabels": labels }, "virtualMachineTemplate": { "metadata": { "labels": labels }, "spec": machine } });
        let mut foreign = VirtualMachine::new(FOREIGN_VM, Default::default());
        foreign.labels_mut().insert("app".into(), "web".into());
        let mut api_server = Store::default();
        api_server.write(Kind::Pool.create(&VirtualMachinePool::new(
            "web",
            serde_json::from_value(pool).unwrap(),
        )));
        api_server.write(Kind::Machine.create(&foreign));
        Self {
            cache: api_server.clone(),
            api_server,
            hibernation_requests: [].into(),
            expected_state: [].into(),
            hibernated: [].into(),
            min_ready: 0,
            cold_boots: 0,
        }
    }

    pub fn pool(&self) -> VirtualMachinePool {
        self.api_server.get(Kind::Pool, "web").unwrap()
    }

    pub fn uids(&self, kind: Kind) -> BTreeSet<String> {
        self.api_server
            .names(kind)
            .iter()
            .map(|name| self.api_server.get_raw(kind, name).unwrap()["metadata"]["uid"].to_string())
            .collect()
    }

    /// Returns the disk identities of the current pods.
    pub fn identities(&self) -> BTreeSet<String> {
        let identity = |pod: &Arc<Pod>| VmPod::new(pod).machine.domain.unwrap().machine_uuid;
        self.api_server
            .list_objects(Kind::Pod)
            .iter()
            .map(identity)
            .collect()
    }

    pub fn apply_event(&mut self, event: &Event) {
        let api_server = &mut self.api_server;
        match *event {
            Event::Edit(ref spec) => api_server.merge(Kind::Pool, "web", &json!({ "spec": spec })),
            Event::Delete(kind, name) => api_server.delete(kind, name),
            Event::Relabel(name) => api_server.merge(
                Kind::Machine,
                name,
                &json!({ "metadata": { "labels": { "app": "other" } } }),
            ),
            Event::Hibernate(name, true) => drop(self.hibernation_requests.insert(name)),
            Event::Hibernate(name, false) => drop(self.hibernation_requests.remove(name)),
            Event::Evict(name) => {
                api_server.update_object(Kind::Pod, &kubevirt::pod_name(name), |pod| {
                    set_condition(pod, "DisruptionTarget", true, "")
                });
                api_server.delete(Kind::Pod, &kubevirt::pod_name(name));
            }
            Event::FailPod(name) => api_server.update_object(Kind::Pod, &kubevirt::pod_name(name), |pod| {
                set_condition(pod, "Ready", false, "");
                pod["status"]["phase"] = "Failed".into();
            }),
            Event::Reconcile(watch_mask, write_mask) => drop(self.reconcile(watch_mask, write_mask)),
            Event::StepNodes(node_mask) => {
                api_server.collect_garbage();
                let pods = api_server.names(Kind::Pod).into_iter().enumerate();
                pods.filter(|(index, _)| node_mask >> index & 1 == 1)
                    .for_each(|(_, name)| self.run_node(&name));
            }
        }
    }

    fn sync_cache(&mut self, kind: Kind) {
        self.cache.objects.insert(
            kind,
            self.api_server.objects.get(&kind).cloned().unwrap_or_default(),
        );
    }

    /// Returns whether the reconcile made a write or requested a requeue.
    fn reconcile(&mut self, watch_mask: u8, mut write_mask: u16) -> bool {
        KINDS
            .into_iter()
            .enumerate()
            .filter(|(index, _)| watch_mask >> index & 1 == 1)
            .for_each(|(_, kind)| self.sync_cache(kind));
        self.api_server.now += Duration::from_secs(3);
        let mut is_busy = false;
        let now = self.api_server.now;
        let mut execute = |simulation: &mut Self, writes: Vec<Write>, is_waiting: bool| {
            is_busy |= is_waiting || !writes.is_empty();
            for write in writes {
                write_mask = write_mask.rotate_left(1);
                let kind = write.kind;
                // The operator waits until its cache contains its own writes.
                if write_mask & 1 == 1 && simulation.api_server.write(write).is_some() {
                    simulation.sync_cache(kind);
                }
            }
        };
        if let Some(pool) = self.cache.get::<VirtualMachinePool>(Kind::Pool, "web") {
            let members = Vec::from_iter(
                self.cache
                    .list_objects(Kind::Machine)
                    .iter()
                    .map(|machine| Member::from_machine(machine).into()),
            );
            let revisions = self.cache.list_objects(Kind::Revision);
            let view = View::new(&pool, &members, &revisions, &self.cache, now);
            let mut writes = view.plan().actions;
            let status = view.compute_status(None);
            assert!(pool.spec.paused != Some(true) || writes.is_empty());
            for write in writes
                .iter()
                .filter(|write| write.kind == Kind::Machine && write.verb != Verb::Create)
            {
                assert!(
                    is_owner(&pool, &self.cache.get_machine(&write.name).unwrap()),
                    "{write:?}"
                );
            }
            writes.extend(
                (pool.status.as_ref() != Some(&status))
                    .then(|| Kind::Pool.set_status(&pool.metadata, &status)),
            );
            execute(self, writes, false);
        }
        for name in BTreeSet::from_iter(
            [Kind::Machine, Kind::Instance]
                .into_iter()
                .flat_map(|kind| self.cache.names(kind)),
        ) {
            let observed = self.observe(&name);
            let plan = observed.plan();
            let writes = if plan.actions.is_empty() {
                observed.compute_statuses(None).writes
            } else {
                plan.actions
            };
            execute(self, writes, plan.requeue_after.is_some());
        }
        let pods = self.api_server.list_objects::<Pod>(Kind::Pod);
        assert!(
            pods.iter()
                .filter(|pod| is_condition_true(pod, "Ready") && !is_deleted(&***pod))
                .count()
                >= self.min_ready
        );
        is_busy
    }

    fn observe(&self, name: &str) -> Observed {
        let cache = &self.cache;
        let machine = self.cache.get_machine(name);
        let pool = cache
            .get::<VirtualMachinePool>(Kind::Pool, "web")
            .filter(|pool| machine.as_ref().is_some_and(|machine| is_owner(pool, machine)));
        let hibernation = CocoonHibernationSpec {
            pod_ref: PodRef {
                name: kubevirt::pod_name(name),
            },
            desire: Desire::Hibernate,
        };
        let mut observed = Observed {
            instance: cache.get(Kind::Instance, name),
            pod: cache
                .get(Kind::Pod, &kubevirt::pod_name(name))
                .as_ref()
                .map(trim_instance_pod),
            snapshots: list_snapshots(cache, name),
            hibernations: Vec::from_iter(
                self.hibernation_requests
                    .contains(name)
                    .then(|| CocoonHibernation::new(name, hibernation).into()),
            ),
            pool: pool.map(Arc::new),
            data_volumes: [].into(),
            namespace_is_deleted: false,
            now: self.api_server.now,
            new_id: self.api_server.version.to_string(),
            machine,
        };
        if observed.needs_uncached_snapshots() {
            observed.snapshots = list_snapshots(&self.api_server, name);
        }
        observed
    }

    fn run_node(&mut self, name: &str) {
        let pod: Pod = self.api_server.get(Kind::Pod, name).unwrap();
        let vm_pod = VmPod::new(&pod);
        let machine = kubevirt::instance_name(name).unwrap();
        let identity = vm_pod.machine.domain.as_ref().unwrap().machine_uuid.clone();
        let mut report = vm_pod.report.clone();
        let is_released = is_deleted(&pod) && !has_finalizer(&pod);
        if is_released && !vm_pod.has_state() {
            if pod.finalizers().is_empty() {
                self.api_server.objects.entry(Kind::Pod).or_default().remove(name);
            }
            return;
        }
        if is_terminated(&pod) || (is_deleted(&pod) && !vm_pod.has_state()) {
            return;
        }
        if !vm_pod.has_state() {
            let saves = list_snapshots(&self.api_server, machine)
                .into_iter()
                .filter(|save| save.spec.purpose == Purpose::Disks && save.spec.set_uid == identity);
            assert_eq!(
                saves
                    .max_by_key(|save| save.spec.recorded_at)
                    .map(|save| save.name_any())
                    .as_ref(),
                self.expected_state.get(&identity)
            );
            if let Some(source) = &vm_pod.machine.source {
                assert_eq!(
                    self.hibernated.get(&identity),
                    Some(&source.snapshot),
                    "the guest has run since this snapshot"
                );
                report.is_hibernated = vm_pod.request.hibernate.is_some();
                report.hibernation = Some(SnapshotRef {
                    snapshot: source.snapshot.clone(),
                    digest: String::new(),
                });
            }
            self.cold_boots += usize::from(vm_pod.machine.source.is_none());
            report.machine_id = Some(identity.clone());
        }
        let has_run = !report.is_hibernated;
        let snapshot_ref = SnapshotRef {
            snapshot: format!("save-{}", self.api_server.version),
            digest: String::new(),
        };
        report.is_hibernated = vm_pod.request.hibernate.is_some() && !is_released;
        if report.is_hibernated && has_run {
            let snapshot = format!("sleep-{}", self.api_server.version);
            self.hibernated.insert(identity.clone(), snapshot.clone());
            report.hibernation = Some(SnapshotRef {
                snapshot,
                ..snapshot_ref.clone()
            });
        } else if !report.is_hibernated && !is_released {
            self.hibernated.remove(&identity);
        }
        if let Some(owner) = vm_pod
            .request
            .disk_owner
            .clone()
            .filter(|_| has_run && (is_released || report.is_hibernated))
        {
            let snapshot_owner = SnapshotOwner {
                set_uid: identity.clone(),
                ..SnapshotOwner::default()
            };
            let mut snapshot = VMSnapshot::from_ref(
                &snapshot_ref,
                snapshot_owner,
                Purpose::Disks,
                None,
                self.api_server.now + Duration::from_micros(self.api_server.version),
            );
            snapshot.labels_mut().extend([
                (NAME_LABEL.into(), machine.into()),
                (format!("{}root", names::DISK_LABEL), String::new()),
            ]);
            snapshot.owner_references_mut().push(owner);
            self.api_server.write(Kind::Snapshot.create(&snapshot));
            self.expected_state.insert(identity, snapshot_ref.snapshot);
        }
        report.request = vm_pod.request.id.clone();
        self.api_server.update_object(Kind::Pod, name, |pod| {
            pod["status"]["phase"] = if is_released { "Succeeded" } else { "Running" }.into();
            set_condition(
                pod,
                "Ready",
                !report.is_hibernated && !vm_pod.is_terminating(),
                "",
            );
            set_condition(
                pod,
                brood_api::vm::Report::CONDITION,
                true,
                &json!(report).to_string(),
            );
        });
    }

    /// Runs until several consecutive rounds make no writes.
    pub fn run_until_stable(&mut self) {
        let is_stable = crate::simulation::converge(300, |_| {
            let has_written = self.reconcile(u8::MAX, u16::MAX);
            self.apply_event(&Event::StepNodes(u16::MAX));
            has_written
        });
        assert!(
            is_stable,
            "the simulation did not converge: {:#}",
            json!(self.api_server.objects.values().collect::<Vec<_>>())
        );
    }
}
