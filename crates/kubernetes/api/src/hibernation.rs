//! Defines the `cocoonset.cocoonstack.io/v1` CocoonHibernation CRD. `kubectl explain` shows the doc comments
//! in this file.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "cocoonset.cocoonstack.io",
    version = "v1",
    kind = "CocoonHibernation",
    namespaced,
    shortname = "ch",
    category = "cocoon",
    status = "CocoonHibernationStatus",
    derive = "PartialEq",
    doc = "Hibernates the VM of one pod, or wakes it.",
    printcolumn(name = "Pod", type_ = "string", json_path = ".spec.podRef.name"),
    printcolumn(name = "Desire", type_ = "string", json_path = ".spec.desire"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct CocoonHibernationSpec {
    /// The target pod, in the same namespace. The field is immutable.
    #[x_kube(validation = Rule::new("self == oldSelf").message("podRef cannot change; create another CocoonHibernation"))]
    pub pod_ref: PodRef,
    /// The desired state. A VM runs only while no resource requests its hibernation.
    pub desire: Desire,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Desire {
    Hibernate,
    Wake,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct CocoonHibernationStatus {
    /// The generation of the spec that this status reflects.
    pub observed_generation: i64,
    /// The current phase. Hibernated means that the snapshot is in the registry. A Failed operation is
    /// retried.
    pub phase: Phase,
    /// The name of the pod's VM.
    pub vm_name: String,
    /// The Ready condition reports the pending step or the reason for a failure.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Hibernating,
    Hibernated,
    Waking,
    Active,
    Failed,
}

crate::impl_object!(CocoonHibernation);
