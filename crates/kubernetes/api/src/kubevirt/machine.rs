//! Defines the VirtualMachine CRD, which holds the state that persists across instances.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use super::{TemplateMetadata, instance::InstanceSpec, unsupported_fields::*, volume::DataVolumeTemplate};

#[skip_serializing_none]
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "kubevirt.io",
    version = "v1",
    kind = "VirtualMachine",
    namespaced,
    shortname = "vm",
    shortname = "vms",
    category = "all",
    status = "MachineStatus",
    derive = "PartialEq",
    doc = "A VM that can be stopped and started. A change to its template takes effect at its next start.",
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.printableStatus"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    validation = Rule::new("size(self.metadata.name) <= 63").message("metadata.name is at most 63 characters, so that it fits in a hostname"),
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("instancetype preference"), transform = allow_only_values("updateVolumesStrategy", "Replacement"))]
#[x_kube(validation = Rule::new("!has(self.running) || !has(self.runStrategy)").message("choose one of running and runStrategy"))]
pub struct MachineSpec {
    /// True is equivalent to the Always run strategy, and false to Halted.
    pub running: Option<bool>,
    /// The run strategy. The default is Halted.
    pub run_strategy: Option<RunStrategy>,
    /// The template from which each instance is created.
    pub template: InstanceTemplate,
    /// Disks that persist for the lifetime of the VM. They are saved to the registry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub data_volume_templates: Vec<DataVolumeTemplate>,
}

impl MachineSpec {
    pub fn effective_run_strategy(&self) -> RunStrategy {
        self.run_strategy.unwrap_or(if self.running == Some(true) {
            RunStrategy::Always
        } else {
            RunStrategy::Halted
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RunStrategy {
    Always,
    RerunOnFailure,
    Once,
    Manual,
    Halted,
    WaitAsReceiver,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceTemplate {
    pub metadata: Option<TemplateMetadata>,
    pub spec: InstanceSpec,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct MachineStatus {
    /// The generation of the spec that this status reflects.
    pub observed_generation: i64,
    /// A summary of the state. Paused means hibernated. The Ready condition reports the reason for an Error.
    pub printable_status: PrintableStatus,
    /// Whether the VM has an instance.
    pub created: bool,
    /// Whether the VM's instance is ready.
    pub ready: bool,
    /// Tracks consecutive instances that terminated within ten seconds of starting.
    pub start_failure: Option<StartFailure>,
    /// Pending start and stop requests. Each is removed after it has been executed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub state_change_requests: Vec<StateChange>,
    /// The Ready condition, plus Paused, RestartRequired and Failure while they are true.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PrintableStatus {
    #[default]
    Stopped,
    Starting,
    Running,
    Paused,
    Migrating,
    Stopping,
    Terminating,
    WaitingForReceiver,
    CrashLoopBackOff,
    ErrorUnschedulable,
    ErrorPvcNotFound,
    ErrImagePull,
    /// The Ready condition reports the reason.
    Error,
}

impl PrintableStatus {
    pub fn is_failing(self) -> bool {
        matches!(
            self,
            Self::CrashLoopBackOff
                | Self::ErrorUnschedulable
                | Self::ErrorPvcNotFound
                | Self::ErrImagePull
                | Self::Error
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartFailure {
    pub consecutive_fail_count: i32,
    #[serde(rename = "lastFailedVMIUID")]
    pub last_failed_instance: String,
    /// The time at which the next instance is created.
    pub retry_after_timestamp: Time,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StateChange {
    pub action: StateAction,
    /// The UID of the instance to stop. The default is the current instance.
    pub uid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StateAction {
    Start,
    Stop,
}

impl StateChange {
    pub const START: Self = Self {
        action: StateAction::Start,
        uid: None,
    };
    pub const STOP: Self = Self {
        action: StateAction::Stop,
        uid: None,
    };
}

/// The condition that is true while the instance runs an outdated template.
pub const RESTART_REQUIRED: &str = "RestartRequired";

/// The condition that is true while the instance or its pod cannot be created.
pub const FAILURE: &str = "Failure";
