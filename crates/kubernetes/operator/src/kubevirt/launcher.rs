//! Builds the pod of a VirtualMachineInstance.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use brood_api::{
    kubevirt::{self, NAME_LABEL, TemplateMetadata, instance::InstanceSpec, volume::ContainerDisk},
    machine::Mode,
    names,
    probe::Probes,
    quantity,
    vm::{Annotation, MachineConfig},
};
use brood_hardware::DriveSource;
use k8s_openapi::{
    api::core::v1::{
        Affinity, Container, ContainerPort, LocalObjectReference, NodeSelectorRequirement,
        PersistentVolumeClaimVolumeSource, Pod, PodSpec, ResourceRequirements, Volume, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::api::ObjectMeta;

use super::{
    domain::{self, DomainParts},
    origin::InstanceOrigin,
};
use crate::vm_pod::vm_tolerations;

/// Two instance specs are equivalent if they produce equal launchers.
#[derive(PartialEq)]
pub struct Launcher {
    pub pod: Pod,
    pub machine: MachineConfig,
}

impl Launcher {
    /// `needs_claim` is called with the source and the name of each data volume that is a copy.
    pub fn new(
        name: &str,
        spec: &InstanceSpec,
        origin: &InstanceOrigin,
        needs_claim: impl Fn(&str, &str) -> bool,
    ) -> Result<Self> {
        let DomainParts { domain, mut files } = domain::build_domain(spec, origin)?;
        files.sort_by(|left, right| left.name.cmp(&right.name));
        let mounts = Vec::from_iter(files.iter().map(|volume| VolumeMount {
            name: volume.name.clone(),
            mount_path: brood_hardware::get_mount_path(&volume.name),
            ..VolumeMount::default()
        }));
        let claims = domain
            .drive_specs
            .values()
            .filter_map(|drive_spec| match &drive_spec.source {
                DriveSource::Claim(claim) => Some(claim),
                DriveSource::CopyOf(claim)
                    if needs_claim(claim, drive_spec.persistent_name.as_deref().unwrap_or_default()) =>
                {
                    Some(claim)
                }
                _ => None,
            });
        let claims = BTreeSet::from_iter(claims).into_iter().enumerate();
        files.extend(claims.map(|(index, claim)| Volume {
            name: format!("brood-claim-{index}"),
            persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
                claim_name: claim.clone(),
                read_only: None,
            }),
            ..Volume::default()
        }));

        let volume_of =
            |drive: &brood_hardware::Drive| spec.volumes.iter().find(|volume| volume.name == drive.name);
        let images = Vec::from_iter(
            domain
                .device_config
                .drives
                .iter()
                .filter_map(|drive| volume_of(drive)?.container_disk.as_ref()),
        );
        let secrets = BTreeSet::from_iter(images.iter().filter_map(|image| image.image_pull_secret.as_ref()));
        let [cpu, memory] = [
            ("cpu", u64::from(domain.device_config.vcpu_count())),
            ("memory", domain.memory),
        ]
        .map(|(name, guest_amount)| {
            let [request, limit] = domain::request_and_limit(&spec.domain, name)
                .map(|amount| amount.map(quantity::parse_millis).transpose());
            let limit = limit?;
            let guest_amount = guest_amount.saturating_mul(1000);
            let request = request?.unwrap_or(limit.map_or(guest_amount, |limit| limit.min(guest_amount)));
            anyhow::Ok([Some(request), limit].map(|amount| amount.map(format_quantity)))
        });
        let [cpu_request, cpu_limit] = cpu?;
        let [memory_request, memory_limit] = memory?;
        let to_resources = |cpu: Option<Quantity>, memory| {
            let amounts = [("cpu", cpu), ("memory", memory)].into_iter();
            BTreeMap::from_iter(amounts.filter_map(|(name, amount)| Some((name.to_owned(), amount?))))
        };
        let ports = spec
            .domain
            .devices
            .interfaces
            .iter()
            .flat_map(|interface| &interface.ports);
        let ports = ports.map(|port| ContainerPort {
            name: port.name.clone(),
            container_port: port.port.into(),
            protocol: Some(port.protocol.unwrap_or_default().as_str().into()),
            ..ContainerPort::default()
        });
        let container = Container {
            name: "compute".into(),
            image: Some(images.first().map_or("none", |image| &image.image).into()),
            image_pull_policy: pull_policy(&images).map(Into::into),
            resources: Some(ResourceRequirements {
                requests: Some(to_resources(cpu_request, memory_request)),
                limits: Some(to_resources(cpu_limit, memory_limit)),
                claims: None,
            }),
            ports: Some(ports.collect()),
            volume_mounts: Some(mounts),
            ..Container::default()
        };
        let account = spec
            .volumes
            .iter()
            .find_map(|volume| Some(volume.service_account.clone()?.service_account_name));
        let pod_spec = PodSpec {
            containers: vec![container],
            volumes: Some(files),
            image_pull_secrets: Some(
                secrets
                    .into_iter()
                    .map(|name| LocalObjectReference { name: name.clone() })
                    .collect(),
            ),
            restart_policy: Some("Never".into()),
            termination_grace_period_seconds: spec.termination_grace_period_seconds.or(Some(30)),
            service_account_name: account
                .or(spec.service_account_name.clone())
                .filter(|name| name != "default"),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            hostname: spec.hostname.clone().or(Some(name.replace('.', "-"))),
            subdomain: spec.subdomain.clone(),
            dns_policy: spec.dns_policy.clone().filter(|policy| policy != "ClusterFirst"),
            dns_config: spec.dns_config.clone(),
            node_selector: spec.node_selector.clone().filter(|selector| !selector.is_empty()),
            affinity: Some(require_vm_nodes(spec.affinity.clone().unwrap_or_default())),
            tolerations: Some(
                spec.tolerations
                    .iter()
                    .flatten()
                    .cloned()
                    .chain(vm_tolerations())
                    .collect(),
            ),
            topology_spread_constraints: spec.topology_spread_constraints.clone(),
            priority_class_name: spec.priority_class_name.clone(),
            scheduler_name: spec
                .scheduler_name
                .clone()
                .filter(|name| name != "default-scheduler"),
            ..PodSpec::default()
        };

        let TemplateMetadata {
            mut labels,
            mut annotations,
        } = origin.metadata.clone();
        let MachineConfig {
            timeout_seconds,
            network,
            ..
        } = match annotations.get(MachineConfig::KEY) {
            Some(text) => serde_json::from_str(text)
                .with_context(|| format!("the annotation {}", MachineConfig::KEY))?,
            None => MachineConfig::default(),
        };
        labels.extend(
            [("kubevirt.io", "virt-launcher"), (NAME_LABEL, name)]
                .map(|(key, value)| (key.into(), value.into())),
        );
        let probes = Probes {
            readiness_probe: spec.readiness_probe.clone(),
            liveness_probe: spec.liveness_probe.clone(),
            startup_probe: None,
        };
        annotations.extend((probes != Probes::default()).then(|| probes.to_entry()));
        let has_durable_disks =
            domain.persistent_drives().next().is_some() || domain.claim_names().next().is_some();
        let finalizers = [names::FINALIZER]
            .into_iter()
            .chain(has_durable_disks.then_some(names::DISKS_FINALIZER));
        let metadata = ObjectMeta {
            name: Some(kubevirt::pod_name(name)),
            labels: Some(labels),
            annotations: Some(annotations),
            finalizers: Some(finalizers.map(Into::into).collect()),
            ..ObjectMeta::default()
        };
        let mode = if origin.is_clone { Mode::Clone } else { Mode::Run };
        let machine = MachineConfig {
            mode,
            timeout_seconds,
            network,
            keep_alive: true,
            domain: Some(domain),
            ..MachineConfig::default()
        };
        Ok(Self {
            pod: Pod {
                metadata,
                spec: Some(pod_spec),
                status: None,
            },
            machine,
        })
    }
}

/// A pod has one pull policy for all its disks, so the most eager policy is used. Each disk has the
/// Kubernetes default.
fn pull_policy(disks: &[&ContainerDisk]) -> Option<&'static str> {
    let policy_of = |disk: &ContainerDisk| {
        let tag = disk
            .image
            .rsplit('/')
            .next()
            .and_then(|name| name.split_once(':'));
        let default = if tag.is_none_or(|(_, tag)| tag == "latest") {
            "Always"
        } else {
            "IfNotPresent"
        };
        disk.image_pull_policy.clone().unwrap_or(default.into())
    };
    ["Always", "IfNotPresent", "Never"]
        .into_iter()
        .find(|policy| disks.iter().any(|disk| policy_of(disk) == *policy))
}

/// Formats `amount`, which is in milli-units, in a canonical form.
fn format_quantity(amount: u64) -> Quantity {
    let units = [(1000 << 20, "Mi"), (1000, "")]
        .into_iter()
        .find(|(unit, _)| amount.is_multiple_of(*unit));
    let (unit, suffix) = units.unwrap_or((1, "m"));
    Quantity(format!("{}{suffix}", amount / unit))
}

/// Requires a VM node, because the toleration alone would also allow other nodes.
fn require_vm_nodes(mut affinity: Affinity) -> Affinity {
    let required = affinity
        .node_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution
        .get_or_insert_default();
    let terms = &mut required.node_selector_terms;
    terms.resize_with(terms.len().max(1), Default::default);
    for term in terms {
        let is_vm_node = NodeSelectorRequirement {
            key: names::ACCELERATOR_LABEL.into(),
            operator: "Exists".into(),
            values: None,
        };
        term.match_expressions.get_or_insert_default().push(is_vm_node);
    }
    affinity
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pull_policy_is_the_most_eager_of_all_disks() {
        let policy = |disks: serde_json::Value| {
            let disks: Vec<ContainerDisk> = serde_json::from_value(disks).unwrap();
            pull_policy(&Vec::from_iter(&disks)).unwrap()
        };
        let never = json!({ "image": "tools", "imagePullPolicy": "Never" });
        assert_eq!(policy(json!([never])), "Never");
        assert_eq!(
            policy(json!([never, { "image": "host:5000/os:1" }])),
            "IfNotPresent"
        );
        assert_eq!(
            policy(json!([{ "image": "tools@sha256:0" }, { "image": "host:5000/os" }])),
            "Always"
        );
    }
}
