//! Defines a normalized fingerprint of a VM's spec, which determines the least disruptive way to apply a spec
//! change.
//!
//! The fingerprint is stored on the pod and on its hibernation snapshots, because admission can mutate the
//! pod's spec. A new field needs a default that matches existing VMs.

use std::collections::BTreeMap;

use brood_api::{
    cocoonset::CocoonSet,
    machine::{Firmware, Os, Port},
    quantity,
    vm::{self, Annotation},
};
use k8s_openapi::{api::core::v1::EnvFromSource, apimachinery::pkg::api::resource::Quantity};
use serde::{Deserialize, Serialize};

use super::member_id::DesiredMember;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpecFingerprint {
    image: String,
    boot: BootConfig,
    pod: PodConfig,
    /// The node to which the pod is pinned.
    node: Option<String>,
}

/// The settings that take effect only when the guest boots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BootConfig {
    /// The vCPU count, the memory size in bytes and the storage size in bytes.
    size: [u64; 3],
    os: Os,
    firmware: Option<Firmware>,
    has_display: bool,
    env_from: Vec<EnvFromSource>,
    account: String,
}

/// The settings that are invisible to the guest but immutable in a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodConfig {
    /// The values are in milli-units.
    requests: BTreeMap<String, u64>,
    limits: BTreeMap<String, u64>,
    network: String,
    ports: Vec<Port>,
    vnc_port: Option<u16>,
    class: String,
}

impl Annotation for SpecFingerprint {
    const KEY: &'static str = "brood.dev/recipe.v1";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    None,
    /// The VM moves to a new pod and keeps its memory.
    Move,
    /// The VM reboots from its disk.
    Reboot,
    Replace,
}

impl SpecFingerprint {
    pub fn new(set: &CocoonSet, DesiredMember { image, vm, .. }: DesiredMember<'_>) -> Self {
        let resources = vm.resources.clone().unwrap_or_default();
        let quantity_or_default = |specified: Option<&Quantity>, default: &str| {
            quantity::parse_units(specified.unwrap_or(&Quantity(default.into()))).unwrap_or_default()
        };
        let to_millis = |amounts: &Option<BTreeMap<String, Quantity>>| {
            amounts
                .iter()
                .flatten()
                .map(|(name, quantity_or_default)| {
                    (
                        name.clone(),
                        quantity::parse_millis(quantity_or_default).unwrap_or_default(),
                    )
                })
                .collect()
        };
        let boot = BootConfig {
            size: [
                quantity_or_default(vm::effective_resource(Some(&resources), "cpu"), vm::DEFAULT_CPU),
                quantity_or_default(
                    vm::effective_resource(Some(&resources), "memory"),
                    vm::DEFAULT_MEMORY,
                ),
                quantity_or_default(vm.storage.as_ref(), vm::DEFAULT_STORAGE),
            ],
            os: vm.os,
            firmware: vm.firmware,
            has_display: vm.display_port().is_some(),
            env_from: vm.env_from.clone().unwrap_or_default(),
            account: vm.service_account_name.clone().unwrap_or_default(),
        };
        let pod = PodConfig {
            requests: to_millis(&resources.requests),
            limits: to_millis(&resources.limits),
            network: vm.network.clone().unwrap_or_default(),
            ports: vm.ports.clone().unwrap_or_default(),
            vnc_port: vm.display_port(),
            class: set.spec.snapshot_compatibility_class.clone().unwrap_or_default(),
        };
        Self {
            image: image.into(),
            boot,
            pod,
            node: set.spec.node_name.clone().filter(|name| !name.is_empty()),
        }
    }

    /// Returns the change that is required to reach `desired`. `node` is the VM's node, if it has been
    /// scheduled.
    pub fn required_change(&self, desired: &Self, node: Option<&str>) -> Change {
        let is_on_desired_node = match node {
            Some(node) => desired.node.as_deref().is_none_or(|desired| desired == node),
            None => self.node == desired.node,
        };
        if brood_api::names::saved_vm_name(&self.image) != brood_api::names::saved_vm_name(&desired.image) {
            Change::Replace
        } else if self.boot != desired.boot {
            Change::Reboot
        } else if self.pod != desired.pod || !is_on_desired_node {
            Change::Move
        } else {
            Change::None
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../../e2e/fixtures/golden/recipe-annotation.jsonl");
        let decoded: super::SpecFingerprint = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
