//! Defines the `brood.dev/v1alpha1` Checkpoint CRD. `kubectl explain` shows the doc comments in this file.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::annotation::Annotation;

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "brood.dev",
    version = "v1alpha1",
    kind = "Checkpoint",
    namespaced,
    shortname = "ckpt",
    category = "cocoon",
    status = "CheckpointStatus",
    derive = "PartialEq",
    doc = "A consistent snapshot of every VM in a CocoonSet. It is retained after the set is deleted.",
    printcolumn(name = "Set", type_ = "string", json_path = ".spec.set"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Parent", type_ = "string", json_path = ".status.parent"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("self.spec == oldSelf.spec").message("a Checkpoint's spec is immutable; create another Checkpoint")
)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointSpec {
    /// The name of the CocoonSet.
    #[schemars(length(min = 1, max = 58))]
    pub set: String,
    /// If set, the current state is saved in this checkpoint, and the set is then rolled back to the named
    /// earlier checkpoint of the same set.
    #[schemars(length(min = 1, max = 253))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll_back_to: Option<String>,
    /// The checkpoint fails if every member has not been pushed to the registry within this timeout.
    #[serde(default = "default_timeout_seconds")]
    #[schemars(range(min = 1, max = 86400))]
    pub timeout_seconds: i32,
}

fn default_timeout_seconds() -> i32 {
    600
}

impl CheckpointSpec {
    pub fn for_set(set: &str) -> Self {
        Self {
            set: set.into(),
            roll_back_to: None,
            timeout_seconds: default_timeout_seconds(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct CheckpointStatus {
    /// The current phase. Ready and Failed are terminal.
    pub phase: Phase,
    /// The UID of the CocoonSet when the checkpoint was taken.
    pub set_uid: String,
    /// The checkpoint that the set most recently created, rolled back to, or started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The time at which the members were requested to pause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<MicroTime>,
    /// The VMs that the checkpoint contains.
    pub members: Vec<Member>,
    /// The spec of the CocoonSet when the checkpoint was taken.
    #[schemars(schema_with = "any_object_schema")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_spec: Option<serde_json::Value>,
    /// The Ready condition reports the pending step or the reason for a failure.
    pub conditions: Vec<Condition>,
}

fn any_object_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Pausing,
    Saving,
    RollingBack,
    Ready,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// The member's slot number or toolbox name.
    #[serde(rename = "seat")]
    pub member_id: String,
    /// The UID of the member's pod. It is absent for a VM that was hibernated without a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
}

impl Checkpoint {
    pub fn phase(&self) -> Phase {
        self.status
            .as_ref()
            .map(|status| status.phase)
            .unwrap_or_default()
    }
}

/// A CocoonSet annotation that records the set's position in its checkpoint history. The type is persisted,
/// so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    /// The checkpoint that the set most recently created, rolled back to, or started from.
    pub checkpoint: String,
    /// The UID of the Checkpoint that last moved the head, or the UID of the set itself.
    #[serde(rename = "by")]
    pub moved_by: String,
    /// Whether a rollback is still restoring the members.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_restoring: bool,
}

impl Annotation for Head {
    const KEY: &'static str = "brood.dev/head.v1";
}

crate::impl_object!(Checkpoint);
