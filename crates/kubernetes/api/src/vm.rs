//! Defines the protocol between the operator and the node for a pod's VM.
//!
//! A pod's spec is immutable and a node can read few other objects, so the operator writes annotations and
//! the node responds in a pod condition. Each is JSON under a versioned key. The types are persisted, so a
//! new field needs a default.

use std::collections::BTreeMap;

use brood_hardware::DomainSpec;
use k8s_openapi::{
    api::core::v1::{Pod, ResourceRequirements},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::OwnerReference},
};
use serde::{Deserialize, Serialize};

pub use crate::{
    annotation::{Annotation, InvalidAnnotation},
    reason::StatusDetail,
    snapshot::SnapshotRef,
};
use crate::{
    machine::{Firmware, Mode, Os},
    objects::find_condition,
    snapshot::SnapshotOwner,
};

/// Each new value of this annotation detaches the VM from its network and attaches it to the node's current
/// one.
pub const REWIRE: &str = "brood.dev/rewire";
/// The pod condition that acknowledges [`REWIRE`]. While it is true, its message is the annotation's value.
pub const REWIRED: &str = "brood.dev/rewired";

/// The maximum time for which a checkpoint member stays paused while it waits for the other members.
pub const MAX_PAUSE: std::time::Duration = std::time::Duration::from_secs(30);

pub const DEFAULT_CPU: &str = "1";
pub const DEFAULT_MEMORY: &str = "512Mi";
pub const DEFAULT_STORAGE: &str = "10Gi";

/// The VM configuration that a pod spec cannot express.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineConfig {
    pub mode: Mode,
    /// Whether the VM keeps running after its command exits.
    pub keep_alive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The timeout for the guest to boot or to respond.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    pub os: Os,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<Firmware>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vnc: Option<Vnc>,
    /// The name of a ConfigMap among the pod's volumes that contains entries for `/etc/hosts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<String>,
    /// Overrides the container's image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SnapshotSource>,
    /// Overrides the standard devices and the container's resources.
    #[serde(rename = "assembly", skip_serializing_if = "Option::is_none")]
    pub domain: Option<DomainSpec>,
}

impl Annotation for MachineConfig {
    const KEY: &'static str = "brood.dev/machine.v1";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vnc {
    pub port: u16,
    /// The name of a Secret among the pod's volumes that contains the password.
    pub secret: String,
}

/// References a snapshot in the pod's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotSource {
    pub snapshot: String,
    /// The manifest digest, which is set after the push. Until then, the snapshot must be created on the
    /// pod's node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The UID of the pod that will create the snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Whether the saved VM resumes with its identity, instead of starting as a clone.
    pub keep_identity: bool,
    /// Whether the VM boots from the snapshot's disk and discards its memory.
    #[serde(rename = "boots")]
    pub is_cold_boot: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    /// The request ID, which changes whenever another field changes.
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hibernate: Option<HibernateReason>,
    /// The snapshots to create, by ID. Each is created once and retained while it is listed. The value `true`
    /// also requests a push to the registry.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub snapshots: BTreeMap<String, bool>,
    /// Set if the snapshot policy requires a final snapshot. If the pod is deleted without one, the node
    /// creates the snapshot and its VMSnapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save_as: Option<SnapshotOwner>,
    /// Whether the request was written for a pod that belongs to no set.
    #[serde(rename = "isLone", skip_serializing_if = "std::ops::Not::not")]
    pub is_standalone: bool,
    /// If set, persistent disks are saved, and the node creates a VMSnapshot with this owner for each save.
    #[serde(rename = "disksOf", skip_serializing_if = "Option::is_none")]
    pub disk_owner: Option<OwnerReference>,
    /// The entry of `snapshots` that belongs to a checkpoint. After creating it, the VM stays paused for up
    /// to [`MAX_PAUSE`], until its push is requested or the entry is removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
    /// Together with `hibernate`, replaces the VM's hibernation snapshot with this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revert: Option<SnapshotRef>,
    /// The idle timeout after which the node hibernates the VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u64>,
}

impl Annotation for Request {
    const KEY: &'static str = "brood.dev/request.v1";
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HibernateReason {
    /// The VM will be woken later, in this pod or in its replacement.
    #[serde(rename = "Sleep")]
    Suspend,
    /// The VM is being deleted, and its policy requires a final snapshot.
    #[serde(rename = "Farewell")]
    FinalSnapshot,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The ID of the request that this report acknowledges.
    pub request: String,
    /// The guest's machine ID, which is set after the guest has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_id: Option<String>,
    /// The digests of the requested snapshots that have been pushed to the registry.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub snapshots: BTreeMap<String, String>,
    /// Whether the VM is hibernated in response to a request.
    #[serde(rename = "asleep")]
    pub is_hibernated: bool,
    /// Whether the VM is hibernated until its next use. An idle VM counts as running.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_idle: bool,
    /// The snapshot since which the VM has been paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
    /// Whether the guest has no agent, in which case it cannot be forked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_agent: bool,
    /// Whether attaching to the pod connects to the serial console.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_console: bool,
    /// The latest hibernation snapshot, after it has been completely pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hibernation: Option<SnapshotRef>,
    /// The reason why the node cannot fulfil the request.
    #[serde(rename = "problem", skip_serializing_if = "Option::is_none")]
    pub error: Option<StatusDetail>,
}

impl Report {
    /// The type of the pod condition whose message contains the serialized report.
    pub const CONDITION: &str = "brood.dev/report.v1";

    pub fn from_pod(pod: &Pod) -> Self {
        let message = find_condition(pod, Self::CONDITION).and_then(|condition| condition.message.as_ref());
        message
            .and_then(|message| serde_json::from_str(message).ok())
            .unwrap_or_default()
    }
}

/// Returns the limit of the resource `name`, or its request if there is no limit.
pub fn effective_resource<'a>(
    resources: Option<&'a ResourceRequirements>,
    name: &str,
) -> Option<&'a Quantity> {
    [&resources?.limits, &resources?.requests]
        .into_iter()
        .flatten()
        .find_map(|amounts| amounts.get(name))
}
