//! Defines the VirtualMachinePool CRD.

use k8s_openapi::{
    api::core::v1::NodeSelectorRequirement,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::{
        apis::meta::v1::{Condition, LabelSelector},
        util::intstr::IntOrString,
    },
};
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use super::{EmptyObject, TemplateMetadata, machine::MachineSpec};

#[skip_serializing_none]
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "pool.kubevirt.io",
    version = "v1beta1",
    kind = "VirtualMachinePool",
    namespaced,
    shortname = "vmpool",
    shortname = "vmpools",
    category = "all",
    status = "PoolStatus",
    derive = "PartialEq",
    doc = "A group of VMs that are created from one template, and named after the pool and an index.",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas", label_selector_path = ".status.labelSelector"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("size(self.metadata.name) <= 57").message("metadata.name is at most 57 characters, so that it fits in a VM's hostname"),
)]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    /// The desired number of VMs.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = 10000))]
    pub replicas: i32,
    /// The label selector. It must match the template's labels, and is immutable.
    pub selector: LabelSelector,
    /// The template from which each VM is created.
    pub virtual_machine_template: MachineTemplate,
    /// If true, the controller makes no changes to the pool's VMs.
    pub paused: Option<bool>,
    /// The maximum number or percentage of VMs that can be unready during an update. The default is 25%.
    #[schemars(extend("minimum" = 1, "pattern" = "^([1-9][0-9]?|100)%$"))]
    pub max_unavailable: Option<IntOrString>,
    /// The update strategy. The default is proactive.
    pub update_strategy: Option<UpdateStrategy>,
    /// The scale-in strategy. The default is proactive.
    pub scale_in_strategy: Option<ScaleInStrategy>,
    pub name_generation: Option<NameGeneration>,
    /// Replaces VMs that cannot start. The replacement inherits the data volumes.
    pub autohealing: Option<Autohealing>,
}

fn default_replicas() -> i32 {
    1
}

impl VirtualMachinePool {
    /// Returns the CRD with both served versions, which have the same schema.
    pub fn crd_with_all_versions() -> CustomResourceDefinition {
        let mut definition = Self::crd();
        let mut legacy_version = definition.spec.versions[0].clone();
        legacy_version.name = "v1alpha1".into();
        legacy_version.storage = false;
        definition.spec.versions.push(legacy_version);
        definition
    }
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineTemplate {
    pub metadata: Option<TemplateMetadata>,
    pub spec: MachineSpec,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("maxProperties" = 1))]
pub struct UpdateStrategy {
    /// Existing VMs receive the new template and are restarted.
    pub proactive: Option<ProactiveUpdate>,
    /// Existing VMs receive the new template, which takes effect at their next start.
    pub opportunistic: Option<EmptyObject>,
    /// Only new VMs use the new template.
    pub unmanaged: Option<EmptyObject>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProactiveUpdate {
    pub selection_policy: Option<SelectionPolicy>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("maxProperties" = 1))]
pub struct ScaleInStrategy {
    /// Surplus VMs are deleted.
    pub proactive: Option<ProactiveScaleIn>,
    /// Surplus VMs remain until they are deleted manually.
    pub opportunistic: Option<OpportunisticScaleIn>,
    /// Surplus VMs remain until they are deleted manually, and no state is preserved.
    pub unmanaged: Option<EmptyObject>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProactiveScaleIn {
    pub selection_policy: Option<SelectionPolicy>,
    pub state_preservation: Option<Preservation>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpportunisticScaleIn {
    pub state_preservation: Option<Preservation>,
}

/// The state that the next VM with the same index inherits: nothing, the data volumes, or the data volumes
/// and the memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Preservation {
    #[default]
    Disabled,
    Offline,
    Online,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SelectionPolicy {
    /// VMs that match the selectors are selected first.
    pub selectors: Option<Selectors>,
    /// The sort order. By default, unready VMs are selected first, and then those with the highest index.
    pub sort_policy: Option<SortPolicy>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Selectors {
    pub label_selector: Option<LabelSelector>,
    /// Requirements that are matched against the labels of the VM's node.
    pub node_selector_requirement_matcher: Option<Vec<NodeSelectorRequirement>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SortPolicy {
    AscendingOrder,
    DescendingOrder,
    Newest,
    Oldest,
    Random,
}

/// Controls whether each VM's index is appended to the object names in its volumes.
#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NameGeneration {
    /// Appends each VM's index to the names of its ConfigMaps.
    pub append_index_to_config_map_refs: Option<bool>,
    /// Appends each VM's index to the names of its Secrets, including the cloud-init Secrets.
    pub append_index_to_secret_refs: Option<bool>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Autohealing {
    /// The number of consecutive start failures after which a VM is replaced. The default is 3.
    #[schemars(range(min = 1))]
    pub start_up_failure_threshold: Option<i32>,
    /// The time for which a VM must be failing before it is replaced. The default is 5m.
    #[schemars(
        with = "Option<String>",
        regex(pattern = r"^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$")
    )]
    pub min_failing_to_start_duration: Option<kube::core::Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct PoolStatus {
    /// The generation of the spec that this status reflects.
    pub observed_generation: i64,
    /// The number of VMs, excluding those that are being deleted.
    pub replicas: i32,
    /// The number of ready VMs.
    pub ready_replicas: i32,
    /// The number of VMs that have the current template and need no restart.
    pub updated_replicas: i32,
    /// The selector in string form, for autoscalers.
    pub label_selector: String,
    /// The ReplicaPaused and ReplicaFailure conditions, while they are true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
