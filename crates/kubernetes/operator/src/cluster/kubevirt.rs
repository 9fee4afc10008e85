//! Caches the KubeVirt objects and their pods in compact form, because there can be thousands.

use std::sync::Arc;

use brood_api::{
    client::Object,
    kubevirt::{
        self, NAME_LABEL, PRESERVE_ANNOTATION, REVISION_POOL_LABEL, VirtualMachine, VirtualMachineInstance,
        VirtualMachinePool,
    },
    snapshot::VMSnapshot,
    vm::Report,
};
use brood_controller_runtime::{
    index::{Index, name_key, watch_into},
    queue::Key,
};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{Pod, PodSpec, PodStatus},
};
use kube::{Client, Resource, ResourceExt, runtime::watcher};

use super::{Queues, packed::Packed, pool_member::Member};

pub struct KubevirtCache {
    pub pools: Index<VirtualMachinePool>,
    pub revisions: Index<ControllerRevision>,
    /// The keys are pool names.
    pub members: Index<VirtualMachine, Member>,
    pub machines: Index<VirtualMachine, Packed<VirtualMachine>>,
    /// The keys are the names of the VMs' data volumes.
    pub machines_by_disk: Index<VirtualMachine, ()>,
    pub instances: Index<VirtualMachineInstance, Packed<VirtualMachineInstance>>,
    /// The keys of `pods` and `snapshots` are instance names.
    pub pods: Index<Pod, Packed<Pod>>,
    pub snapshots: Index<VMSnapshot>,
    pub snapshots_by_disk: Index<VMSnapshot>,
    pub snapshots_by_healing_pool: Index<VMSnapshot>,
}

impl KubevirtCache {
    pub fn new(queues: &Queues) -> Self {
        let pools = Some(&queues.pools);
        let machines = Some(&queues.machines);
        let disk_keys = |machine: &VirtualMachine| {
            keys_in_namespace(
                machine,
                machine
                    .spec
                    .data_volume_templates
                    .iter()
                    .map(|disk| &*disk.metadata.name),
            )
        };
        Self {
            pools: Index::new(name_key, pools),
            revisions: Index::new(controller_key::<VirtualMachinePool, _>, pools),
            members: Index::with_projection(
                |machine| Member::from_machine(machine).into(),
                controller_key::<VirtualMachinePool, _>,
                pools,
            ),
            machines: Index::with_projection(pack, name_key, machines),
            machines_by_disk: Index::with_projection(|_| ().into(), disk_keys, None),
            instances: Index::with_projection(pack, name_key, machines),
            pods: Index::with_projection(
                |pod| Packed::new(&trim_instance_pod(pod)).into(),
                instance_key,
                machines,
            ),
            snapshots: Index::new(name_label_key, machines),
            snapshots_by_disk: Index::new(
                |snapshot: &VMSnapshot| keys_in_namespace(snapshot, snapshot.disk_names()),
                None,
            ),
            snapshots_by_healing_pool: Index::new(healing_pool_key, None),
        }
    }

    /// Runs the watches and never returns. Pods and VMSnapshots come from the watches that all controllers
    /// share.
    pub async fn watch(&self, client: &Client, has_pools: bool) {
        let all = watcher::Config::default;
        let pools = async {
            if has_pools {
                tokio::join!(
                    watch_into(client, all(), vec![&self.pools]),
                    watch_into(client, all().labels(REVISION_POOL_LABEL), vec![&self.revisions]),
                );
            }
        };
        tokio::join!(
            pools,
            watch_into(
                client,
                all(),
                vec![&self.machines_by_disk, &self.machines, &self.members]
            ),
            watch_into(client, all(), vec![&self.instances]),
        );
    }

    pub async fn wait_until_synced(&self, has_pools: bool) {
        if has_pools {
            tokio::join!(self.pools.wait_until_synced(), self.revisions.wait_until_synced());
        }
        tokio::join!(
            self.members.wait_until_synced(),
            self.instances.wait_until_synced()
        );
    }
}

fn keys_in_namespace<'a>(object: &impl ResourceExt, names: impl Iterator<Item = &'a str>) -> Vec<Key> {
    names
        .map(|name| (object.namespace().unwrap_or_default(), name.into()))
        .collect()
}

fn pack<K: Object>(object: &Arc<K>) -> Arc<Packed<K>> {
    Packed::new(&**object).into()
}

fn controller_key<Owner: Resource<DynamicType = ()>, K: ResourceExt>(object: &K) -> Option<Key> {
    let owner = object
        .owner_references()
        .iter()
        .find(|owner| owner.controller == Some(true) && owner.kind == Owner::kind(&()))?;
    Some((object.namespace()?, owner.name.clone()))
}

/// Converts a pod's key into the key of its instance.
pub fn instance_key_from_pod_key((namespace, pod): &Key) -> Option<Key> {
    Some((namespace.clone(), kubevirt::instance_name(pod)?.into()))
}

/// The pods of upstream KubeVirt have a random suffix, so they do not match.
pub fn instance_key(pod: &Pod) -> Option<Key> {
    instance_key_from_pod_key(&name_key(pod)?).filter(|(_, name)| pod.labels().get(NAME_LABEL) == Some(name))
}

pub fn name_label_key(snapshot: &VMSnapshot) -> Option<Key> {
    Some((snapshot.namespace()?, snapshot.labels().get(NAME_LABEL)?.clone()))
}

/// Drops the fields of an instance's pod that no planner reads.
pub fn trim_instance_pod(pod: &Pod) -> Pod {
    let status = pod.status.as_ref().map(|status| {
        let mut conditions = status.conditions.clone().unwrap_or_default();
        conditions.retain(|condition| match &*condition.type_ {
            "PodScheduled" => condition.status == "False",
            kind => ["Ready", "DisruptionTarget", Report::CONDITION].contains(&kind),
        });
        let termination_message = status
            .container_statuses
            .iter()
            .flatten()
            .find_map(|container| container.state.as_ref()?.terminated.as_ref()?.message.clone());
        PodStatus {
            phase: status.phase.clone(),
            message: status.message.clone().or(termination_message),
            pod_ip: status.pod_ip.clone(),
            conditions: Some(conditions),
            ..PodStatus::default()
        }
    });
    let node_name = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
    Pod {
        metadata: pod.metadata.clone(),
        spec: Some(PodSpec {
            node_name,
            ..PodSpec::default()
        }),
        status,
    }
}

/// Returns the key of the pool that holds `snapshot` for the replacement of an unhealthy VM.
pub fn healing_pool_key(snapshot: &VMSnapshot) -> Option<Key> {
    snapshot.annotations().get(PRESERVE_ANNOTATION)?;
    Some((
        snapshot.namespace()?,
        snapshot.owner_references().first()?.name.clone(),
    ))
}
