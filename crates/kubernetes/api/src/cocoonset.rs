//! Defines the `cocoonset.cocoonstack.io/v1` CocoonSet CRD. `kubectl explain` shows the doc comments in this
//! file.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    machine::{ConnType, Mode, VmSpec},
    period::Period,
};

/// A main agent VM, and sub-agents forked from its live memory.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "cocoonset.cocoonstack.io",
    version = "v1",
    kind = "CocoonSet",
    namespaced,
    shortname = "cs",
    category = "cocoon",
    status = "CocoonSetStatus",
    derive = "PartialEq",
    doc = "A main agent VM, and sub-agents forked from its live memory.",
    scale(spec_replicas_path = ".spec.agent.replicas", status_replicas_path = ".status.replicas"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyAgents"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredAgents"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("size(self.metadata.name) <= 58")
        .message("metadata.name is at most 58 characters, so that each pod's name fits in a hostname"),
    validation = Rule::new("!has(self.spec.toolboxes) || self.spec.toolboxes.all(t, size(self.metadata.name) + size(t.name) < 63)")
        .message("metadata.name and a toolbox's name are at most 62 characters together, so that its pod's name fits in a hostname"),
)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new(
    "!has(oldSelf.snapshotCompatibilityClass) || oldSelf.snapshotCompatibilityClass == '' || \
     has(self.snapshotCompatibilityClass) && self.snapshotCompatibilityClass == oldSelf.snapshotCompatibilityClass"
).message("snapshotCompatibilityClass cannot change once it is set"))]
pub struct CocoonSetSpec {
    /// If true, every VM of the set is hibernated. Setting it to false resumes the VMs from their saved
    /// state.
    #[serde(default)]
    pub suspend: bool,
    /// Selects the VMs that are saved as snapshots before they are deleted.
    #[serde(default)]
    pub snapshot_policy: SnapshotPolicy,
    /// New VMs are scheduled on nodes whose cocoonstack.io/pool label has this value.
    #[serde(default = "default_pool")]
    pub node_pool: String,
    /// Whether suspended VMs keep their pods, and therefore their IP addresses and resource requests.
    #[serde(default)]
    pub hibernate_policy: HibernatePolicy,
    /// Migrates every VM to this node, preserving its memory.
    #[schemars(length(max = 253), regex(pattern = "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// VMs are scheduled only on nodes whose cocoonstack.io/snapshot-cpu-class label has this value.
    #[schemars(
        length(max = 63),
        regex(pattern = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$")
    )]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_compatibility_class: Option<String>,
    /// A VM with no streams, network traffic or CPU activity for this duration is hibernated until its next
    /// use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<Period>,
    /// The set is deleted this long after its creation, according to its snapshotPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Period>,
    /// The members start as copies of the members of this Checkpoint. The field has no effect after they have
    /// started.
    #[schemars(length(min = 1, max = 253))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_checkpoint: Option<String>,
    pub agent: AgentSpec,
    /// Companion VMs, each of which has its own pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub toolboxes: Vec<ToolboxSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HibernatePolicy {
    #[default]
    Retain,
    Release,
}

fn default_pool() -> String {
    "default".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SnapshotPolicy {
    #[default]
    Always,
    MainOnly,
    Never,
}

/// Configures the main agent and the number of sub-agents that are forked from it.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentSpec {
    /// The number of sub-agents to fork, not counting the main agent.
    #[serde(default)]
    #[schemars(range(min = 0, max = 9999))]
    pub replicas: i32,
    /// A container image, a containerDisk, the URL of a disk image, or a snapshot name.
    #[schemars(length(min = 1, max = 4096))]
    pub image: String,
    /// With run, the image boots. With clone, VMs start as copies of a snapshot, or of a template that boots
    /// once on each node.
    #[serde(default)]
    pub mode: Mode,
    #[serde(flatten)]
    pub vm: VmSpec,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("!self.name.matches('^[0-9]+$')")
        .message("a toolbox's name cannot be only digits, because its pod name would collide with an agent's"),
    validation = Rule::new("self.mode != 'static' || has(self.staticIP) && isIP(self.staticIP)")
        .message("a static toolbox needs staticIP, an IP address"),
    validation = Rule::new("self.mode != 'static' || has(self.staticVMID) && self.staticVMID != ''")
        .message("a static toolbox needs staticVMID"),
    validation = Rule::new("self.mode == 'static' || has(self.image) && self.image != ''")
        .message("a toolbox needs an image, unless its mode is static"),
)]
pub struct ToolboxSpec {
    /// The toolbox's pod is named SET-NAME. Other members can resolve both NAME and SET-NAME.
    #[schemars(length(min = 1, max = 61), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The image, in any format that agent.image accepts.
    #[schemars(length(max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// A static toolbox is an external machine and has no pod.
    #[serde(default)]
    pub mode: ToolboxMode,
    /// The IP address of a static toolbox.
    #[serde(rename = "staticIP")]
    #[schemars(length(max = 45))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub static_ip: Option<String>,
    /// The value that the status reports as the vmID of a static toolbox.
    #[serde(rename = "staticVMID")]
    #[schemars(length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub static_vm_id: Option<String>,
    #[serde(flatten)]
    pub vm: VmSpec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ToolboxMode {
    #[default]
    Run,
    Clone,
    Static,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct CocoonSetStatus {
    /// The generation of the spec that this status reflects.
    pub observed_generation: i64,
    /// The current phase. Failed is not terminal, because the failed step is retried.
    pub phase: Phase,
    /// The number of agents that are running and pass their readiness probe.
    pub ready_agents: i32,
    /// The desired number of agents, including the main agent.
    pub desired_agents: i32,
    /// The number of ready toolboxes. A static toolbox always counts as ready.
    pub ready_toolboxes: i32,
    pub desired_toolboxes: i32,
    /// The number of sub-agents that have a pod.
    pub replicas: i32,
    /// The status of the main agent, followed by that of each sub-agent.
    pub agents: Vec<AgentStatus>,
    pub toolboxes: Vec<ToolboxStatus>,
    /// The members whose pods have failed since they were last ready.
    pub rebuilds: Vec<Rebuild>,
    /// The Ready and Progressing conditions. Both report the reason for a failure.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Scaling,
    Running,
    Suspending,
    Suspended,
    Waking,
    Migrating,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::objects::remove_defaults)]
pub struct MemberStatus {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod_name: String,
    /// The name under which the VM's snapshots are saved.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vm_name: String,
    /// The guest's /etc/machine-id, which is preserved across hibernation and migration.
    #[serde(rename = "vmID", skip_serializing_if = "Option::is_none")]
    pub vm_id: Option<String>,
    /// The IP address at which the VM is reachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    /// The pod's phase, Hibernated, or Idle for a VM that is hibernated until its next use.
    pub phase: String,
    /// The digest of the image that the VM was created from.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conn_type: Option<ConnType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vnc_port: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    /// The agent's index. The main agent has slot 0.
    pub slot: i32,
    /// Either main or sub-agent.
    pub role: String,
    #[serde(flatten)]
    pub member: MemberStatus,
    /// The name of the VM that this one was forked from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolboxStatus {
    pub name: String,
    #[serde(flatten)]
    pub member: MemberStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rebuild {
    pub pod_name: String,
    /// The number of consecutive failures. Each failure doubles the delay before the next pod is created.
    pub failures: i32,
    /// The UID of the last pod whose failure was counted.
    pub last_pod: String,
}

crate::impl_object!(CocoonSet);
