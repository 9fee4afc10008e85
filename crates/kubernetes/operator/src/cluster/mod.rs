//! Caches the watched objects, and routes each change to a reconciler's work queue.

pub mod kubevirt;
mod packed;
pub mod pool_member;

use std::{collections::BTreeSet, sync::Arc};

use brood_api::{
    checkpoint::Checkpoint, cocoonset::CocoonSet, hibernation::CocoonHibernation, names, objects::is_deleted,
    snapshot::VMSnapshot,
};
use brood_controller_runtime::{
    index::{Index, name_key, watch_into, watch_trimmed_into},
    queue::{Key, WorkQueue},
};
use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    core::v1::{ConfigMap, ContainerStatus, Namespace, Node, Pod, Toleration},
};
use kube::{Client, ResourceExt, runtime::watcher};

use self::kubevirt::KubevirtCache;

#[derive(Default)]
pub struct Queues {
    pub sets: WorkQueue,
    /// The keys are pod names.
    pub standalone_pods: WorkQueue,
    pub hibernations: WorkQueue,
    pub snapshots: WorkQueue,
    pub saved_vms: WorkQueue,
    pub checkpoints: WorkQueue,
    pub nodes: WorkQueue,
    /// The keys are the name that a VirtualMachine and its instance share.
    pub machines: WorkQueue,
    pub pools: WorkQueue,
}

pub struct ClusterCache {
    pub client: Client,
    pub sets: Index<CocoonSet>,
    pub sets_by_image: Index<CocoonSet>,
    pub hosts_by_set: Index<ConfigMap>,
    pub checkpoints: Index<Checkpoint>,
    pub checkpoints_by_set: Index<Checkpoint>,
    pub sets_by_checkpoint: Index<CocoonSet>,
    pub hibernations_by_pod: Index<CocoonHibernation>,
    /// The pods that can be VMs, excluding the pods of VirtualMachineInstances.
    pub pods: Index<Pod>,
    pub pods_by_set: Index<Pod>,
    /// Stores only the namespace of each pod.
    pub pods_by_node: Index<Pod, String>,
    pub kubevirt: KubevirtCache,
    pub snapshots: Index<VMSnapshot>,
    pub snapshots_by_set: Index<VMSnapshot>,
    pub snapshots_by_pod: Index<VMSnapshot>,
    pub snapshots_by_vm: Index<VMSnapshot>,
    pub snapshots_by_digest: Index<VMSnapshot, bool>,
    pub namespaces: Index<Namespace>,
    pub nodes: Index<Node>,
    pub requests_by_node: Index<CertificateSigningRequest>,
}

impl ClusterCache {
    pub fn new(client: Client, queues: &Queues) -> Self {
        let node_key = |pod: &Pod| {
            Some((String::new(), pod.spec.as_ref()?.node_name.clone()?)).filter(|_| can_be_vm(pod))
        };
        let pod_key = |hibernation: &CocoonHibernation| {
            Some((hibernation.namespace()?, hibernation.spec.pod_ref.name.clone()))
        };
        let vm_key = |snapshot: &VMSnapshot| Some((snapshot.namespace()?, snapshot.spec.vm.clone()));
        Self {
            client,
            sets: Index::new(name_key, Some(&queues.sets)),
            sets_by_image: Index::new(image_keys, None),
            hosts_by_set: Index::new(set_key, Some(&queues.sets)),
            checkpoints: Index::new(name_key, Some(&queues.checkpoints)),
            checkpoints_by_set: Index::new(
                |checkpoint: &Checkpoint| Some((checkpoint.namespace()?, checkpoint.spec.set.clone())),
                Some(&queues.sets),
            ),
            sets_by_checkpoint: Index::new(
                |set: &CocoonSet| Some((set.namespace()?, set.spec.from_checkpoint.clone()?)),
                None,
            ),
            hibernations_by_pod: Index::new(pod_key, Some(&queues.hibernations)),
            pods: Index::new(
                |pod: &Pod| name_key(pod).filter(|_| can_be_vm(pod) && kubevirt::instance_key(pod).is_none()),
                Some(&queues.standalone_pods),
            ),
            pods_by_set: Index::new(set_key, Some(&queues.sets)),
            pods_by_node: Index::with_projection(
                |pod| pod.namespace().unwrap_or_default().into(),
                node_key,
                Some(&queues.nodes),
            ),
            kubevirt: KubevirtCache::new(queues),
            snapshots: Index::new(name_key, Some(&queues.snapshots)),
            snapshots_by_set: Index::new(set_key, Some(&queues.sets)),
            snapshots_by_pod: Index::new(owning_pod_key, Some(&queues.standalone_pods)),
            snapshots_by_vm: Index::new(vm_key, Some(&queues.saved_vms)),
            snapshots_by_digest: Index::with_projection(
                |snapshot| is_deleted(&**snapshot).into(),
                |snapshot: &VMSnapshot| Some((snapshot.namespace()?, snapshot.spec.digest.clone())),
                None,
            ),
            namespaces: Index::new(name_key, None),
            nodes: Index::new(name_key, Some(&queues.nodes)),
            requests_by_node: Index::new(pending_node_key, Some(&queues.nodes)),
        }
    }

    /// Runs the watches and never returns. If `has_sets` is false, the indexes of the CocoonSet CRDs stay
    /// empty.
    pub async fn watch(&self, has_sets: bool) {
        let client = &self.client;
        let all = watcher::Config::default;
        let signer = format!("spec.signerName={}", KUBELET_SERVING_SIGNER);
        let sets = async {
            if !has_sets {
                return;
            }
            tokio::join!(
                watch_into(
                    client,
                    all(),
                    vec![&self.sets, &self.sets_by_checkpoint, &self.sets_by_image]
                ),
                watch_into(client, all().labels(names::SET_LABEL), vec![&self.hosts_by_set]),
                watch_into(client, all(), vec![&self.hibernations_by_pod]),
                watch_into(client, all(), vec![&self.checkpoints, &self.checkpoints_by_set]),
            );
        };
        tokio::join!(
            sets,
            watch_trimmed_into(
                client,
                all(),
                trim_pod,
                vec![
                    &self.kubevirt.pods,
                    &self.pods,
                    &self.pods_by_node,
                    &self.pods_by_set
                ]
            ),
            watch_into(
                client,
                all(),
                vec![
                    &self.kubevirt.snapshots,
                    &self.kubevirt.snapshots_by_disk,
                    &self.kubevirt.snapshots_by_healing_pool,
                    &self.snapshots_by_digest,
                    &self.snapshots,
                    &self.snapshots_by_vm,
                    &self.snapshots_by_pod,
                    &self.snapshots_by_set
                ]
            ),
            watch_into(client, all(), vec![&self.namespaces]),
            watch_into(client, all().labels(names::ACCELERATOR_LABEL), vec![&self.nodes]),
            watch_into(client, all().fields(&signer), vec![&self.requests_by_node]),
        );
    }

    /// Waits for the initial lists, because a planner with an incomplete cache could treat a missing
    /// VMSnapshot as a missing VM.
    pub async fn wait_until_synced(&self, has_sets: bool) {
        if has_sets {
            tokio::join!(
                self.sets_by_image.wait_until_synced(),
                self.hosts_by_set.wait_until_synced(),
                self.hibernations_by_pod.wait_until_synced(),
                self.checkpoints_by_set.wait_until_synced()
            );
        }
        tokio::join!(
            self.pods_by_set.wait_until_synced(),
            self.snapshots_by_set.wait_until_synced(),
            self.namespaces.wait_until_synced(),
            self.nodes.wait_until_synced(),
        );
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        self.namespaces.get(&(String::new(), name.to_owned())).pop()
    }
}

pub fn set_key(object: &impl ResourceExt) -> Option<Key> {
    Some((
        object.namespace()?,
        object.labels().get(names::SET_LABEL)?.clone(),
    ))
}

pub fn owning_pod_key(snapshot: &VMSnapshot) -> Option<Key> {
    Some((
        snapshot.namespace()?,
        snapshot
            .owner_references()
            .iter()
            .find(|owner| owner.kind == "Pod")?
            .name
            .clone(),
    ))
}

/// Drops the pod fields that no planner reads.
fn trim_pod(pod: Pod) -> Pod {
    let mut trimmed = kubevirt::trim_instance_pod(&pod);
    let containers = pod
        .status
        .iter()
        .flat_map(|status| status.container_statuses.iter().flatten());
    let image = |container: &ContainerStatus| {
        vec![ContainerStatus {
            image_id: container.image_id.clone(),
            ..Default::default()
        }]
    };
    trimmed
        .status
        .iter_mut()
        .for_each(|status| status.container_statuses = containers.clone().next().map(image));
    trimmed.spec.get_or_insert_default().tolerations =
        tolerates_vm_taint(&pod).then(|| vec![Toleration::default()]);
    trimmed
}

fn tolerates_vm_taint(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(|toleration| matches!(toleration.key.as_deref(), None | Some("" | names::TAINT_KEY)))
}

/// Nodes ignore DaemonSet pods, and a pod without the toleration reaches a VM node only through `nodeName`.
/// Mirror pods are excluded because any kubelet can create one in any namespace, and must not obtain that
/// namespace's key.
fn can_be_vm(pod: &Pod) -> bool {
    let has_report = brood_api::objects::find_condition(pod, brood_api::vm::Report::CONDITION).is_some();
    let is_foreign = pod
        .owner_references()
        .iter()
        .any(|owner| ["DaemonSet", "Node"].contains(&&*owner.kind));
    (tolerates_vm_taint(pod) || has_report) && !is_foreign
}

pub const KUBELET_SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

/// Returns the key of the requesting node if `request` is still pending.
fn pending_node_key(request: &CertificateSigningRequest) -> Option<Key> {
    let is_pending = request
        .status
        .as_ref()
        .and_then(|status| status.conditions.as_ref())
        .is_none_or(Vec::is_empty);
    let node = request.spec.username.as_ref()?.strip_prefix("system:node:")?;
    is_pending.then(|| (String::new(), node.into()))
}

/// Returns the keys of the saved VMs that the set's images could reference.
pub fn image_keys(set: &CocoonSet) -> BTreeSet<Key> {
    let images = set
        .spec
        .toolboxes
        .iter()
        .filter_map(|toolbox| toolbox.image.as_ref())
        .chain([&set.spec.agent.image]);
    images
        .map(|image| {
            (
                set.namespace().unwrap_or_default(),
                names::saved_vm_name(image).into(),
            )
        })
        .collect()
}
