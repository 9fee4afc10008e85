//! Defines a revision of a pool's template, and builds the VM for each index from it.

use brood_api::{
    kubevirt::{
        REVISION_LABEL, REVISION_POOL_LABEL, START_ANNOTATION, TemplateMetadata, VirtualMachine,
        VirtualMachinePool,
        machine::MachineSpec,
        pool::{MachineTemplate, NameGeneration},
    },
    names,
};
use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The data of a ControllerRevision. The type is persisted, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    virtual_machine_template: MachineTemplate,
    name_generation: NameGeneration,
}

impl Revision {
    pub fn from_pool(pool: &VirtualMachinePool) -> Self {
        let mut template = pool.spec.virtual_machine_template.clone();
        let start = pool
            .annotations()
            .get_key_value(START_ANNOTATION)
            .map(|(key, value)| (key.clone(), value.clone()));
        template
            .metadata
            .get_or_insert_default()
            .annotations
            .extend(start);
        Self {
            virtual_machine_template: template,
            name_generation: pool.spec.name_generation.clone().unwrap_or_default(),
        }
    }

    pub fn from_stored(stored_revision: &ControllerRevision) -> Option<Self> {
        Self::deserialize(&stored_revision.data.as_ref()?.0).ok()
    }

    pub fn to_stored(&self, pool: &VirtualMachinePool, number: i64) -> ControllerRevision {
        let hash = blake3::hash(json!([pool.uid(), self]).to_string().as_bytes()).to_hex();
        let name = pool.name_any();
        let metadata = ObjectMeta {
            // The name is also used as a label value, which is limited to 63 characters.
            name: Some(format!(
                "{}-{}",
                name[..name.len().min(52)].trim_end_matches('.'),
                &hash[..10]
            )),
            labels: Some([(REVISION_POOL_LABEL.into(), name)].into()),
            owner_references: Some(pool.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        };
        ControllerRevision {
            metadata,
            data: Some(RawExtension(json!(self))),
            revision: number,
        }
    }

    pub fn create_machine(&self, name: &str, pool: &VirtualMachinePool, index: u32) -> VirtualMachine {
        let mut machine = VirtualMachine::new(
            &names::member_pod_name(&pool.name_any(), index),
            MachineSpec::default(),
        );
        machine
            .owner_references_mut()
            .extend(pool.controller_owner_ref(&()));
        machine.finalizers_mut().push(names::FINALIZER.into());
        self.apply(name, &Self::default(), &mut machine, index);
        machine
    }

    /// Updates `machine` to this revision. Labels and annotations that `previous` did not set are retained,
    /// as is a manual start or stop.
    pub fn apply(&self, name: &str, previous: &Self, machine: &mut VirtualMachine, index: u32) {
        let [old, new] = [previous, self].map(|revision| {
            revision
                .virtual_machine_template
                .metadata
                .clone()
                .unwrap_or_default()
        });
        let TemplateMetadata { labels, annotations } = new;
        machine
            .labels_mut()
            .retain(|key, _| !old.labels.contains_key(key));
        machine
            .labels_mut()
            .extend(labels.into_iter().chain([(REVISION_LABEL.into(), name.into())]));
        machine
            .annotations_mut()
            .retain(|key, _| !old.annotations.contains_key(key));
        machine.annotations_mut().extend(annotations);
        let previous_spec = std::mem::replace(&mut machine.spec, self.spec_for_index(index));
        let [old, new] = [previous, self].map(|revision| &revision.virtual_machine_template.spec);
        if (old.running, old.run_strategy) == (new.running, new.run_strategy) {
            machine.spec.running = previous_spec.running;
            machine.spec.run_strategy = previous_spec.run_strategy;
        }
    }

    fn spec_for_index(&self, index: u32) -> MachineSpec {
        let mut spec = self.virtual_machine_template.spec.clone();
        let generation = &self.name_generation;
        let disks = Vec::from_iter(
            spec.data_volume_templates
                .iter()
                .map(|disk| disk.metadata.name.clone()),
        );
        let mut indexed = Vec::from_iter(
            spec.data_volume_templates
                .iter_mut()
                .map(|disk| &mut disk.metadata.name),
        );
        for volume in &mut spec.template.spec.volumes {
            let claims = volume
                .persistent_volume_claim
                .iter_mut()
                .map(|claim| &mut claim.claim_name);
            indexed.extend(
                claims
                    .chain(volume.data_volume.iter_mut().map(|disk| &mut disk.name))
                    .filter(|name| disks.contains(name)),
            );
            if generation.append_index_to_config_map_refs == Some(true) {
                indexed.extend(volume.config_map.iter_mut().map(|map| &mut map.name));
            }
            if generation.append_index_to_secret_refs == Some(true) {
                let data = volume
                    .cloud_init_no_cloud
                    .iter_mut()
                    .chain(&mut volume.cloud_init_config_drive);
                let secrets = data.flat_map(|data| {
                    data.secret_ref
                        .iter_mut()
                        .chain(&mut data.network_data_secret_ref)
                });
                indexed.extend(
                    secrets
                        .map(|secret| &mut secret.name)
                        .chain(volume.secret.iter_mut().map(|secret| &mut secret.secret_name)),
                );
            }
        }
        indexed.into_iter().for_each(|name| *name += &format!("-{index}"));
        spec
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../../../e2e/fixtures/golden/pool-revision.jsonl");
        let decoded: super::Revision = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
