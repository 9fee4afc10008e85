//! Defines the data that a VirtualMachineInstance inherits from its VirtualMachine.

use std::collections::BTreeMap;

use brood_api::{
    kubevirt::{
        START_ANNOTATION, TemplateMetadata, VirtualMachine, VirtualMachineInstance,
        volume::DataVolumeTemplate,
    },
    vm::Annotation,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// Annotates a VM that inherits the identity of an earlier VM with the same name. The identity of any other
/// VM is its UID.
pub const IDENTITY_ANNOTATION: &str = "brood.dev/identity";

/// The data that an instance inherits from its VM in addition to its spec. The type is persisted, so a new
/// field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceOrigin {
    pub identity: String,
    #[serde(rename = "clones", skip_serializing_if = "std::ops::Not::not")]
    pub is_clone: bool,
    #[serde(flatten)]
    pub metadata: TemplateMetadata,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DataVolumeTemplate>,
}

impl Annotation for InstanceOrigin {
    const KEY: &'static str = "brood.dev/provenance.v1";
}

fn requests_clone(annotations: &BTreeMap<String, String>) -> bool {
    annotations
        .get(START_ANNOTATION)
        .is_some_and(|start| start == "clone")
}

impl InstanceOrigin {
    pub fn from_machine(machine: &VirtualMachine) -> Self {
        let metadata = machine.spec.template.metadata.clone().unwrap_or_default();
        Self {
            identity: machine
                .annotations()
                .get(IDENTITY_ANNOTATION)
                .cloned()
                .or(machine.uid())
                .unwrap_or_default(),
            is_clone: requests_clone(machine.annotations()) || requests_clone(&metadata.annotations),
            metadata,
            disks: machine.spec.data_volume_templates.clone(),
        }
    }

    pub fn from_instance(instance: &VirtualMachineInstance) -> Self {
        let has_machine = !instance.owner_references().is_empty();
        Self::from_object(instance)
            .ok()
            .flatten()
            .filter(|_| has_machine)
            .unwrap_or_else(|| {
                let mut annotations = instance.annotations().clone();
                annotations.retain(|key, _| !key.starts_with("kubectl.kubernetes.io/"));
                Self {
                    identity: instance.uid().unwrap_or_default(),
                    is_clone: requests_clone(&annotations),
                    metadata: TemplateMetadata {
                        labels: instance.labels().clone(),
                        annotations,
                    },
                    disks: vec![],
                }
            })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../../e2e/fixtures/golden/provenance-annotation.jsonl");
        let decoded: super::InstanceOrigin = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
