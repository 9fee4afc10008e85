//! Defines the VirtualMachineInstance CRD, which represents one run of a VM.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Affinity, PodDNSConfig, Toleration, TopologySpreadConstraint},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use super::{
    domain::{Domain, Network},
    unsupported_fields::*,
    volume::Volume,
};
use crate::probe::Probe;

#[skip_serializing_none]
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "kubevirt.io",
    version = "v1",
    kind = "VirtualMachineInstance",
    namespaced,
    shortname = "vmi",
    shortname = "vmis",
    category = "all",
    status = "InstanceStatus",
    derive = "PartialEq",
    doc = "One run of a VM. Its spec is immutable.",
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "IP", type_ = "string", json_path = ".status.interfaces[0].ipAddress"),
    printcolumn(name = "NodeName", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    validation = Rule::new("size(self.metadata.name) <= 63").message("metadata.name is at most 63 characters, so that it fits in a hostname"),
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_lists("accessCredentials resourceClaims utilityVolumes"), transform = reject_scalars("startStrategy"))]
#[schemars(transform = allow_only_values("architecture", "amd64"))]
pub struct InstanceSpec {
    /// The guest's virtual hardware.
    pub domain: Domain,
    /// The volumes that back the disks and file systems.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub volumes: Vec<Volume>,
    /// The networks. At most one, the pod network, is supported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1))]
    pub networks: Vec<Network>,
    /// The probe that determines whether the instance is ready.
    pub readiness_probe: Option<Probe>,
    /// The instance is terminated if this probe fails.
    pub liveness_probe: Option<Probe>,
    /// The time that the guest has to shut down after the ACPI power button event. The default is 30.
    #[schemars(range(min = 0))]
    pub termination_grace_period_seconds: Option<i64>,
    /// With LiveMigrate or LiveMigrateIfPossible, an evicted instance hibernates and wakes on another node.
    pub eviction_strategy: Option<EvictionStrategy>,
    /// The guest's hostname. The default is the instance's name.
    pub hostname: Option<String>,
    /// Same as subdomain in a pod spec.
    pub subdomain: Option<String>,
    /// Same as dnsPolicy in a pod spec.
    pub dns_policy: Option<String>,
    /// Same as dnsConfig in a pod spec.
    pub dns_config: Option<PodDNSConfig>,
    /// Same as nodeSelector in a pod spec.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Same as affinity in a pod spec.
    pub affinity: Option<Affinity>,
    /// Same as tolerations in a pod spec.
    pub tolerations: Option<Vec<Toleration>>,
    /// Same as topologySpreadConstraints in a pod spec.
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// Same as priorityClassName in a pod spec.
    pub priority_class_name: Option<String>,
    /// Same as schedulerName in a pod spec.
    pub scheduler_name: Option<String>,
    /// Same as serviceAccountName in a pod spec.
    pub service_account_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum EvictionStrategy {
    None,
    LiveMigrate,
    LiveMigrateIfPossible,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct InstanceStatus {
    pub phase: Phase,
    /// The reason for which the instance terminated.
    pub reason: Option<String>,
    /// The node on which the instance runs.
    pub node_name: Option<String>,
    /// Maps the UID of the pod in which the guest started to that pod's node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub active_pods: BTreeMap<String, String>,
    /// The network interfaces, with their externally reachable IP addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<InterfaceStatus>,
    /// The times at which the instance started running and terminated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phase_transition_timestamps: Vec<Transition>,
    /// The Ready condition, and the Paused condition while the instance is hibernated.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Scheduling,
    Scheduled,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transition {
    pub phase: Phase,
    pub phase_transition_timestamp: k8s_openapi::apimachinery::pkg::apis::meta::v1::Time,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InterfaceStatus {
    pub name: String,
    pub mac: String,
    pub ip_address: String,
    pub ip_addresses: Vec<String>,
}
