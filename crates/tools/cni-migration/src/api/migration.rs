//! Defines the `network.deckhouse.io/v1alpha1` CNIMigration and CNINodeMigration CRDs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Network;

/// This finalizer retains a deleted migration until it has rolled back.
pub const FINALIZER: &str = "brood.dev/cni-migration";
/// Annotates a Node that a migration cordoned, and may therefore uncordon.
pub const CORDONED: &str = "brood.dev/cordoned-by-cni-migration";

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "network.deckhouse.io",
    version = "v1alpha1",
    kind = "CNIMigration",
    shortname = "cnim",
    status = "CNIMigrationStatus",
    derive = "PartialEq",
    doc = "Switches the cluster's pod network, node by node. Deleting it midway rolls back.",
    printcolumn(name = "From", type_ = "string", json_path = ".status.currentCNI"),
    printcolumn(name = "To", type_ = "string", json_path = ".spec.targetCNI"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodesTotal"),
    printcolumn(name = "Succeeded", type_ = "integer", json_path = ".status.nodesSucceeded"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.nodesFailed"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct CNIMigrationSpec {
    /// The name of the CNIProvider to switch to.
    #[serde(rename = "targetCNI")]
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("targetCNI cannot change; roll back, and create another CNIMigration"))]
    pub target_cni: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = brood_api::objects::remove_defaults)]
pub struct CNIMigrationStatus {
    /// The CNI that the nodes used when the migration started.
    #[serde(rename = "currentCNI", skip_serializing_if = "String::is_empty")]
    pub current_cni: String,
    pub nodes_total: u32,
    /// The number of nodes whose pods are on the target network.
    pub nodes_succeeded: u32,
    pub nodes_failed: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_summary: Vec<FailedNode>,
    pub phase: Phase,
    pub conditions: Vec<Condition>,
    /// The plan that the preflight checks produced. Later changes to a provider do not affect it.
    #[serde(rename = "course", skip_serializing_if = "Option::is_none")]
    pub migration_plan: Option<MigrationPlan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedNode {
    pub node: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Blocked,
    Refused,
    Preparing,
    Migrating,
    Paused,
    Failed,
    AwaitingCleanup,
    CleaningUp,
    Succeeded,
    RollingBack,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MigrationPlan {
    pub source: Network,
    pub target: Network,
    pub stage: Stage,
}

/// The stage changes from `Moving` exactly once, and is persisted before the controller acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    Moving,
    CleaningUp,
    RollingBack,
}

impl MigrationPlan {
    pub fn is_rollback(&self) -> bool {
        self.stage == Stage::RollingBack
    }

    /// Returns the network that is retained and the network that is removed.
    pub fn retained_and_removed(&self) -> (&Network, &Network) {
        if self.is_rollback() {
            (&self.source, &self.target)
        } else {
            (&self.target, &self.source)
        }
    }
}

impl CNIMigration {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map_or(Phase::Pending, |status| status.phase)
    }

    pub fn migration_plan(&self) -> Option<&MigrationPlan> {
        self.status.as_ref()?.migration_plan.as_ref()
    }

    pub fn is_finished(&self) -> bool {
        matches!(
            self.phase(),
            Phase::Refused | Phase::Succeeded | Phase::RolledBack
        )
    }

    /// Returns the message that describes the current activity or the final result.
    pub fn message(&self) -> &str {
        let latest = self.status.as_ref().and_then(|status| status.conditions.last());
        latest.map_or("the operator has not reconciled the migration yet", |condition| {
            &condition.message
        })
    }
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "network.deckhouse.io",
    version = "v1alpha1",
    kind = "CNINodeMigration",
    shortname = "cninm",
    status = "CNINodeMigrationStatus",
    derive = "PartialEq",
    doc = "The progress of one node in a CNIMigration.",
    printcolumn(name = "Step", type_ = "string", json_path = ".status.conditions[-1:].type"),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[-1:].reason"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[-1:].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct CNINodeMigrationSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CNINodeMigrationStatus {
    /// One condition for each step that the node has reached, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl CNINodeMigration {
    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

/// The reason of a CNINodeMigration condition. The name of each variant is its user-visible spelling.
#[derive(Clone, Copy, Debug, PartialEq, strum::AsRefStr)]
pub enum StepReason {
    Pending,
    Waiting,
    InProgress,
    Failed,
    Done,
}
