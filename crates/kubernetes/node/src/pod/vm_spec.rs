//! Translates a pod into a `VmSpec`.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, ensure};
use brood_api::{
    client::Api,
    machine::{Firmware, Mode, Os},
    names,
    objects::is_terminated,
    quantity,
    vm::{self, Annotation, MachineConfig, Request},
};
use brood_hardware::{DomainSpec, MAX_DEVICES};
use brood_protocol::Privileges;
use brood_supervisor_api::{
    BootMode, CheckpointPause, DesiredState, GuestOs, Key, Origin, PodRef, PowerState, PullPolicy,
    RestartPolicy, StartupOptions, VmPolicy, VmResources, VmSpec, Vnc, Workload,
};
use k8s_openapi::{
    api::core::v1::{Container, Namespace, Pod},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use super::{
    dns, drives, environment,
    error::{PodError, PodErrorReason},
    image, is_released,
    sources::{Sources, single_container},
    unsupported,
    volumes::Volumes,
};
use crate::{Node, probe::resolve_probes};

const MIB: u64 = 1 << 20;
const MEMORY_RANGE: std::ops::RangeInclusive<u64> = 128 * MIB..=1 << 40;
const STORAGE_RANGE: std::ops::RangeInclusive<u64> = 16 * MIB..=1 << 42;
const MAX_CPUS: u32 = 128;
const DEFAULT_AGENT_TIMEOUT_SECONDS: u32 = 120;

pub enum SpecError {
    /// A dependency is missing and may be created later.
    Transient(PodError),
    /// The pod stays Pending, because failing it would only make its controller create another.
    Ignored(PodError),
    Permanent(PodError),
}

fn with_reason(reason: PodErrorReason) -> impl Fn(anyhow::Error) -> PodError {
    move |error| PodError {
        reason,
        message: brood_api::errors::format_error_chain(&*error),
    }
}

/// Builds the immutable parts of the spec. [`update_spec`] sets the rest.
pub async fn build_initial_spec(node: &Node, pod: &Pod, volumes: &mut Volumes) -> Result<VmSpec, SpecError> {
    if pod
        .owner_references()
        .iter()
        .any(|owner| owner.kind == "DaemonSet")
    {
        let error =
            anyhow::anyhow!("this node runs pods as VMs, and leaves DaemonSets to its host's kubelet");
        return Err(SpecError::Ignored(with_reason(PodErrorReason::NotAVM)(error)));
    }
    let mut vm_spec = translate_pod(pod)
        .map_err(with_reason(PodErrorReason::InvalidVM))
        .map_err(SpecError::Permanent)?;
    let complete = async {
        let namespaces = Api::<Namespace>::all(node.client.clone());
        let name = &vm_spec.pod.namespace;
        // The UID is never cached, because a recreated namespace must not get the snapshots of its
        // predecessor.
        let tenant = async {
            namespaces
                .get_metadata(name)
                .await?
                .uid()
                .context("the namespace has no UID")
        };
        let sources = Sources {
            node,
            pod,
            container: single_container(pod)?,
        };
        let (tenant, env, mounts) = tokio::try_join!(
            tenant,
            environment::resolve_environment(&sources),
            volumes.resolve(&sources)
        )?;
        let machine = MachineConfig::from_pod(pod)?;
        if let Some(domain) = &machine.domain {
            vm_spec.startup.logins = image::load_credentials(node, pod, true).await?;
            (vm_spec.resolved_drives, vm_spec.volume_owner) =
                drives::resolve_drives(&sources, domain).await?;
        } else if let (None, Origin::Image { reference, .. }) = (&machine.source, &vm_spec.origin) {
            vm_spec.startup.logins = image::load_credentials(node, pod, true).await?;
            if let Some(saved) = image::find_saved_vm(&sources, reference).await? {
                vm_spec.origin = saved;
            }
        }
        if let Some(vnc) = machine.vnc {
            let password = sources
                .read_secret(&vnc.secret, None)
                .await?
                .remove(names::VNC_PASSWORD_KEY)
                .filter(|text| !text.is_empty());
            let password = password
                .with_context(|| format!("the Secret {} has no {}", vnc.secret, names::VNC_PASSWORD_KEY))?;
            vm_spec.startup.vnc = Some(Vnc {
                port: vnc.port,
                password: String::from_utf8_lossy(&password).trim_end().into(),
            });
        }
        let config = &node.config;
        let spec = pod.spec.as_ref().context("the pod has no spec")?;
        let host_file = fs_err::read_to_string(&config.resolv_conf)?;
        vm_spec.resolv_conf = dns::render_resolv_conf(
            spec,
            name,
            &host_file,
            &config.cluster_dns,
            &config.cluster_domain,
        );
        vm_spec.tenant = tenant;
        vm_spec.mounts = mounts;
        let workload = &mut vm_spec.workload;
        for arg in [&mut workload.command, &mut workload.args]
            .into_iter()
            .flatten()
            .flatten()
        {
            *arg = environment::expand_references(arg, &env);
        }
        workload.env = env.into_iter().collect();
        Ok(())
    };
    complete
        .await
        .map_err(with_reason(PodErrorReason::CreateContainerConfigError))
        .map_err(SpecError::Transient)?;
    Ok(vm_spec)
}

/// Resolves the drives again after a failed start, because a newer snapshot may have replaced the source of a
/// cloned disk.
pub async fn refresh_drives(node: &Node, pod: &Pod, vm_spec: &mut VmSpec) {
    if let (Some(domain), Ok(container)) = (&vm_spec.domain, single_container(pod))
        && let Ok((found, _)) = drives::resolve_drives(&Sources { node, pod, container }, domain).await
    {
        vm_spec.resolved_drives = found;
    }
}

/// Updates the mutable parts of `vm_spec`. A malformed annotation leaves its fields unchanged.
pub fn update_spec(vm_spec: &mut VmSpec, pod: &Pod, keys: &HashMap<String, Key>, peers: Option<String>) {
    if let Some(peers) = peers {
        vm_spec.extra_hosts = format_host_aliases(pod) + &peers;
    }
    vm_spec.key = keys.get(&vm_spec.tenant).cloned();
    if let Some(source) = MachineConfig::from_pod(pod)
        .ok()
        .and_then(|machine| machine.source)
    {
        vm_spec.startup.cold_boot = source.is_cold_boot;
        vm_spec.origin = Origin::Snapshot {
            id: source.snapshot,
            digest: source.digest,
            keep_identity: source.keep_identity,
        };
    }
    if let Ok(Request {
        id,
        hibernate,
        snapshots,
        save_as,
        disk_owner,
        pause,
        revert,
        idle_seconds,
        ..
    }) = Request::from_pod(pod)
    {
        let power = if hibernate.is_some() {
            PowerState::Hibernate
        } else {
            PowerState::Run
        };
        let rewire = pod.annotations().get(vm::REWIRE).cloned();
        let recorded = vm_spec.desired.registered_disk_save.take();
        let persists_disks = disk_owner.is_some() && vm_spec.volume_owner.is_some();
        vm_spec.desired = DesiredState {
            request: id,
            power,
            snapshots,
            probe_failure: None,
            network_change: rewire,
            persist_disks: persists_disks,
            registered_disk_save: recorded,
            pause: pause.map(|snapshot| CheckpointPause {
                snapshot,
                timeout: vm::MAX_PAUSE,
            }),
            rollback_target: revert.map(|snapshot_ref| (snapshot_ref.snapshot, snapshot_ref.digest)),
            idle_timeout: idle_seconds.map(Duration::from_secs),
        };
        vm_spec.final_snapshot_metadata = save_as
            .filter(|_| !is_terminated(pod))
            .map(|owner| serde_json::json!(owner).to_string());
    }
    // Kubernetes fails the pods of a lost node, and their VMs then start elsewhere.
    if is_released(pod) || is_terminated(pod) {
        let grace = pod
            .metadata
            .deletion_grace_period_seconds
            .unwrap_or_default()
            .unsigned_abs();
        vm_spec.desired.power = PowerState::Terminate(Duration::from_secs(grace));
    }
}

fn translate_pod(pod: &Pod) -> Result<VmSpec> {
    let machine = MachineConfig::from_pod(pod)?;
    let container = single_container(pod)?;
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    unsupported::reject_unsupported_fields(pod)?;
    machine
        .domain
        .iter()
        .try_for_each(|domain| validate_domain(domain, &machine))?;
    let mut volumes = spec.volumes.iter().flatten();
    ensure!(
        VmPolicy::for_domain(machine.domain.as_ref()).supports_claims
            || volumes.all(|volume| volume.persistent_volume_claim.is_none()),
        "spec.volumes.persistentVolumeClaim is supported only as a disk of a VirtualMachine; remove it"
    );
    resolve_probes(pod, container)?;
    let name = pod.name_any();
    let short_name = name[..name.len().min(63)].trim_end_matches(['-', '.']).to_owned();
    let container_context = container.security_context.clone().unwrap_or_default();
    let pod_context = spec.security_context.clone().unwrap_or_default();
    let extra_groups = pod_context
        .supplemental_groups
        .into_iter()
        .flatten()
        .chain(pod_context.fs_group);
    Ok(VmSpec {
        pod: PodRef {
            namespace: pod.namespace().unwrap_or_default(),
            name,
            uid: pod.uid().unwrap_or_default(),
        },
        tenant: String::new(),
        key: None,
        resources: compute_resources(container, &machine)?,
        origin: Origin::Image {
            reference: container.image.clone().unwrap_or_default(),
            from_template: machine.mode == Mode::Clone,
        },
        startup: build_startup(container, &machine)?,
        hostname: spec.hostname.clone().unwrap_or(short_name),
        extra_hosts: format_host_aliases(pod),
        resolv_conf: String::new(),
        network: machine.network,
        workload: Workload {
            command: container.command.clone(),
            args: container.args.clone(),
            env: vec![],
            working_dir: container.working_dir.clone(),
            user: container_context
                .run_as_user
                .or(pod_context.run_as_user)
                .map(|uid| uid.to_string()),
            privileges: Privileges {
                group: container_context
                    .run_as_group
                    .or(pod_context.run_as_group)
                    .map(u32::try_from)
                    .transpose()?,
                extra_groups: extra_groups.map(u32::try_from).collect::<Result<_, _>>()?,
                require_non_root: container_context.run_as_non_root.or(pod_context.run_as_non_root)
                    == Some(true),
                no_new_privileges: container_context.allow_privilege_escalation == Some(false),
            },
            stdin: container.stdin == Some(true),
            tty: container.tty == Some(true),
            keep_alive: machine.keep_alive,
            restart: match spec.restart_policy.as_deref() {
                Some("Never") => RestartPolicy::Never,
                Some("OnFailure") => RestartPolicy::OnFailure,
                _ => RestartPolicy::Always,
            },
        },
        mounts: vec![],
        agent_timeout: Duration::from_secs(
            machine
                .timeout_seconds
                .unwrap_or(DEFAULT_AGENT_TIMEOUT_SECONDS)
                .max(1)
                .into(),
        ),
        desired: DesiredState::default(),
        final_snapshot_metadata: None,
        domain: machine.domain,
        resolved_drives: [].into(),
        volume_owner: None,
    })
}

/// Validates `domain`, which is untrusted because anyone who can create a pod can write the annotation.
fn validate_domain(domain: &DomainSpec, machine: &MachineConfig) -> Result<()> {
    let devices = &domain.device_config;
    for id in [&domain.machine_uuid, &devices.uuid] {
        uuid::Uuid::try_parse(id).with_context(|| format!("{id:?} is not a UUID"))?;
    }
    ensure!(
        devices.drives.len() + devices.shares.len() <= MAX_DEVICES + 1,
        "a VM takes at most {MAX_DEVICES} disks and filesystems"
    );
    for (drive, size) in domain
        .drive_specs
        .iter()
        .filter_map(|(drive, drive_spec)| Some((drive, drive_spec.size?)))
    {
        ensure!(
            size % MIB == 0 && (MIB..=*STORAGE_RANGE.end()).contains(&size),
            "volume {drive} must have from 1Mi to {}Gi",
            STORAGE_RANGE.end() >> 30
        );
    }
    match domain
        .find_clone_blocker()
        .filter(|_| machine.mode == Mode::Clone)
    {
        Some(blocker) => anyhow::bail!("the VM cannot start as a clone, because {blocker}"),
        None => Ok(()),
    }
}

fn format_host_aliases(pod: &Pod) -> String {
    let aliases = pod
        .spec
        .iter()
        .flat_map(|spec| spec.host_aliases.iter().flatten());
    aliases
        .map(|alias| {
            format!(
                "{}\t{}\n",
                alias.ip,
                alias.hostnames.clone().unwrap_or_default().join(" ")
            )
        })
        .collect()
}

fn build_startup(container: &Container, machine: &MachineConfig) -> Result<StartupOptions> {
    Ok(StartupOptions {
        pull: match container.image_pull_policy.as_deref() {
            Some("Never") => PullPolicy::Never,
            Some("IfNotPresent") => PullPolicy::IfNotPresent,
            _ => PullPolicy::Always,
        },
        cold_boot: machine.mode == Mode::Run,
        system: match machine.os {
            Os::Linux => GuestOs::Linux,
            Os::Windows => GuestOs::Windows,
            Os::Android => GuestOs::Android,
            Os::Macos => anyhow::bail!("os: macos is not supported; use linux, windows or android"),
        },
        firmware: machine.firmware.map(|firmware| {
            if firmware == Firmware::Uefi {
                BootMode::Uefi
            } else {
                BootMode::Bios
            }
        }),
        ..StartupOptions::default()
    })
}

fn compute_resources(container: &Container, machine: &MachineConfig) -> Result<VmResources> {
    let amount = |specified: Option<&Quantity>, default: &str| {
        quantity::parse_units(specified.unwrap_or(&Quantity(default.into())))
    };
    let size =
        |field: &str, specified: Option<&Quantity>, default: &str, range: std::ops::RangeInclusive<u64>| {
            let bytes = amount(specified, default).with_context(|| field.to_owned())?;
            let minimum = range.start() / MIB;
            let maximum = range.end() >> 30;
            let specified = specified.map_or(default, |quantity| &quantity.0);
            ensure!(
                range.contains(&bytes),
                "{field} is {specified}, and a VM needs at least {minimum}Mi and takes at most {maximum}Gi"
            );
            Ok(bytes.next_multiple_of(MIB))
        };
    let resources = container.resources.as_ref();
    let memory = vm::effective_resource(resources, "memory");
    let (cpus, memory) = match &machine.domain {
        None => (
            amount(vm::effective_resource(resources, "cpu"), vm::DEFAULT_CPU)?,
            size("resources: memory", memory, vm::DEFAULT_MEMORY, MEMORY_RANGE)?,
        ),
        Some(domain) => {
            let limit = resources
                .and_then(|all| all.limits.as_ref()?.get("memory"))
                .map(quantity::parse_units)
                .transpose()?;
            ensure!(
                limit.is_none_or(|limit| domain.memory <= limit),
                "the guest's memory is over its limit; increase the limit"
            );
            let guest = Quantity(domain.memory.to_string());
            (
                domain.device_config.vcpu_count().into(),
                size(
                    "the guest's memory",
                    Some(&guest),
                    "",
                    16 * MIB..=*MEMORY_RANGE.end(),
                )?,
            )
        }
    };
    Ok(VmResources {
        cpus: u32::try_from(cpus.max(1))
            .ok()
            .filter(|cpus| *cpus <= MAX_CPUS)
            .with_context(|| format!("resources: a VM takes at most {MAX_CPUS} CPUs"))?,
        memory,
        disk: size(
            "storage",
            machine.storage.as_ref(),
            vm::DEFAULT_STORAGE,
            STORAGE_RANGE,
        )?,
    })
}
