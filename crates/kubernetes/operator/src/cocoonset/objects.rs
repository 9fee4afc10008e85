//! Builds the objects that a CocoonSet owns.

use brood_api::{
    cocoonset::CocoonSet,
    fork::FORK_GENERATION_ANNOTATION,
    machine::{Port, VmSpec},
    names,
    probe::Probes,
    vm::{self, Annotation, MachineConfig, Request, SnapshotSource, Vnc},
};
use k8s_openapi::{
    api::core::v1::{
        Affinity, ConfigMap, ConfigMapVolumeSource, Container, ContainerPort, NodeAffinity, NodeSelector,
        NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, PreferredSchedulingTerm, Secret,
        SecretVolumeSource, Volume,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use super::{
    fingerprint::SpecFingerprint,
    member_id::{DesiredMember, MemberId},
};
use crate::{action::Action, vm_pod::vm_tolerations};

/// Describes the snapshot from which a new VM starts, if it does not start from its image.
#[derive(Default)]
pub struct StartSource<'a> {
    pub source: Option<SnapshotSource>,
    /// A node that already has the snapshot.
    pub preferred_node: Option<&'a str>,
}

fn build_metadata(set: &CocoonSet, name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: set.namespace(),
        labels: Some([(names::SET_LABEL.into(), set.name_any())].into()),
        owner_references: Some(set.controller_owner_ref(&()).into_iter().collect()),
        ..ObjectMeta::default()
    }
}

/// The name contains the set's UID so that it cannot collide with a user's ConfigMap.
pub fn hosts_config_map_name(set: &CocoonSet) -> String {
    format!("brood-hosts-{}", set.uid().unwrap_or_default())
}

pub fn build_hosts_config_map(set: &CocoonSet, text: String) -> ConfigMap {
    ConfigMap {
        metadata: build_metadata(set, hosts_config_map_name(set)),
        data: Some([(names::HOSTS_KEY.into(), text)].into()),
        ..ConfigMap::default()
    }
}

pub fn build_password_secret(set: &CocoonSet, vnc: &Vnc) -> Box<Secret> {
    Secret {
        metadata: build_metadata(set, vnc.secret.clone()),
        ..Secret::default()
    }
    .into()
}

pub fn create_pod(
    set: &CocoonSet,
    member_id: &MemberId,
    desired: DesiredMember<'_>,
    start: StartSource<'_>,
    request: &Request,
) -> Action {
    let name = member_id.pod_name(set);
    let vm = desired.vm;
    let vnc = vm.display_port().map(|port| Vnc {
        port,
        secret: names::vnc_secret_name(&name),
    });
    let secret = vnc.as_ref().map(|vnc| build_password_secret(set, vnc));
    let account = vm.service_account_name.clone().filter(|name| !name.is_empty());
    let class = set
        .spec
        .snapshot_compatibility_class
        .clone()
        .filter(|class| !class.is_empty());
    let selector = [
        (names::POOL_LABEL, Some(set.spec.node_pool.clone())),
        (names::SNAPSHOT_CLASS_LABEL, class),
    ];
    let spec = PodSpec {
        containers: vec![build_container(desired)],
        node_selector: Some(
            selector
                .into_iter()
                .filter_map(|(label, value)| Some((label.into(), value?)))
                .collect(),
        ),
        affinity: build_affinity(
            set.spec.node_name.as_deref().filter(|name| !name.is_empty()),
            start.preferred_node,
        ),
        tolerations: Some(vm_tolerations()),
        automount_service_account_token: Some(account.is_some()),
        service_account_name: account,
        enable_service_links: Some(false),
        image_pull_secrets: vm.image_pull_secrets.clone(),
        volumes: Some(build_volumes(set, vnc.as_ref())),
        ..PodSpec::default()
    };
    let machine = MachineConfig {
        mode: desired.mode,
        keep_alive: true,
        storage: vm.storage.clone(),
        network: vm.network.clone().filter(|name| !name.is_empty()),
        timeout_seconds: None,
        os: vm.os,
        firmware: vm.firmware,
        vnc,
        hosts: Some(hosts_config_map_name(set)),
        source: start.source,
        domain: None,
    };
    let mut pod = Pod {
        metadata: build_metadata(set, name),
        spec: Some(spec),
        status: None,
    };
    pod.labels_mut().extend([
        (names::ROLE_LABEL.into(), member_id.role().into()),
        (names::SLOT_LABEL.into(), member_id.to_string()),
    ]);
    pod.annotations_mut().extend([
        machine.to_entry(),
        request.to_entry(),
        SpecFingerprint::new(set, desired).to_entry(),
    ]);
    pod.annotations_mut().extend(
        Some(desired.probes())
            .filter(|probes| *probes != Probes::default())
            .map(|probes| probes.to_entry()),
    );
    if machine.source.is_some_and(|source| source.parent.is_some()) {
        let generation = set.metadata.generation.unwrap_or_default();
        pod.annotations_mut()
            .insert(FORK_GENERATION_ANNOTATION.into(), generation.to_string());
    }
    pod.finalizers_mut().push(names::FINALIZER.into());
    Action::CreatePod(pod.into(), secret)
}

fn build_container(DesiredMember { image, vm, .. }: DesiredMember<'_>) -> Container {
    // The pod must request the resources that the guest is given, so that the scheduler accounts for them.
    let mut resources = vm.resources.clone().unwrap_or_default();
    for (name, default) in [("cpu", vm::DEFAULT_CPU), ("memory", vm::DEFAULT_MEMORY)] {
        if vm::effective_resource(Some(&resources), name).is_none() {
            resources
                .requests
                .get_or_insert_default()
                .insert(name.into(), Quantity(default.into()));
        }
    }
    Container {
        name: names::AGENT_CONTAINER.into(),
        image: Some(image.into()),
        image_pull_policy: (vm.force_pull == Some(true)).then(|| "Always".into()),
        resources: Some(resources),
        env_from: vm.env_from.clone(),
        ports: build_ports(vm),
        ..Container::default()
    }
}

fn build_ports(vm: &VmSpec) -> Option<Vec<ContainerPort>> {
    let port = |port: &Port| ContainerPort {
        name: port.name.clone(),
        container_port: port.port,
        protocol: Some(port.protocol.as_str().into()),
        ..ContainerPort::default()
    };
    Some(vm.ports.as_ref()?.iter().map(port).collect())
}

/// The volumes are not mounted. They exist because the node authorizer lets a node read only objects that its
/// pods reference.
fn build_volumes(set: &CocoonSet, vnc: Option<&Vnc>) -> Vec<Volume> {
    let hosts = ConfigMapVolumeSource {
        name: hosts_config_map_name(set),
        optional: Some(true),
        ..Default::default()
    };
    let password = vnc.map(|vnc| Volume {
        name: "vnc".into(),
        secret: Some(SecretVolumeSource {
            secret_name: Some(vnc.secret.clone()),
            ..Default::default()
        }),
        ..Volume::default()
    });
    [Volume {
        name: "hosts".into(),
        config_map: Some(hosts),
        ..Volume::default()
    }]
    .into_iter()
    .chain(password)
    .collect()
}

fn build_affinity(required: Option<&str>, preferred: Option<&str>) -> Option<Affinity> {
    let name = NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "In".into(),
        values: Some(vec![required.or(preferred)?.into()]),
    };
    let term = NodeSelectorTerm {
        match_fields: Some(vec![name]),
        match_expressions: None,
    };
    let mut rules = NodeAffinity::default();
    if required.is_some() {
        rules.required_during_scheduling_ignored_during_execution = Some(NodeSelector {
            node_selector_terms: vec![term],
        });
    } else {
        rules.preferred_during_scheduling_ignored_during_execution = Some(vec![PreferredSchedulingTerm {
            preference: term,
            weight: 100,
        }]);
    }
    Some(Affinity {
        node_affinity: Some(rules),
        ..Affinity::default()
    })
}
