//! Defines the `kubevirt.io` and `pool.kubevirt.io` CRDs. `kubectl explain` shows the doc comments in this
//! module.
//!
//! The types contain the fields that Brood supports. Their schemas also list KubeVirt's other fields, each as
//! rejected or ignored, so that the API server never prunes one silently.

pub mod domain;
pub mod instance;
pub mod machine;
pub mod pool;
mod unsupported_fields;
pub mod volume;

use std::collections::BTreeMap;

pub use instance::VirtualMachineInstance;
pub use machine::VirtualMachine;
pub use pool::VirtualMachinePool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The value `clone` on a pool, VM or instance makes it start as a copy of one booted VM.
pub const START_ANNOTATION: &str = "brood.dev/start";
/// Labels each VM of a pool with the name of its ControllerRevision.
pub const REVISION_LABEL: &str = "kubevirt.io/vm-pool-revision-name";
/// Labels an instance's pod and VMSnapshots with the instance name.
pub const NAME_LABEL: &str = "vm.kubevirt.io/name";
const POD_PREFIX: &str = "virt-launcher-";

pub fn pod_name(instance: &str) -> String {
    format!("{POD_PREFIX}{instance}")
}

pub fn instance_name(pod: &str) -> Option<&str> {
    pod.strip_prefix(POD_PREFIX)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = crate::objects::remove_defaults, extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct TemplateMetadata {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// An option that has no settings, written as an empty object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EmptyObject {}

crate::impl_object!(VirtualMachine, VirtualMachineInstance, VirtualMachinePool);

/// Labels a pool's ControllerRevisions with the pool name.
pub const REVISION_POOL_LABEL: &str = "brood.dev/pool";

/// Annotates a VM whose data volumes are transferred to its replacement regardless of the pool's strategy,
/// and their VMSnapshots during the transfer.
pub const PRESERVE_ANNOTATION: &str = "brood.dev/preserve";
