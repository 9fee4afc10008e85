//! Translates an instance's spec into a domain spec and the pod volumes that the domain uses.

use anyhow::{Context, Result, bail};
use brood_api::{
    kubevirt::{
        domain::{Disk, Domain},
        instance::InstanceSpec,
        volume::{self, DataVolumeTemplate, Volume},
    },
    machine::Protocol,
    quantity, vm,
};
use brood_hardware::{
    Bus, CloudInit, CloudInitContent, DeviceConfig, DomainSpec, Drive, DriveSource, DriveSpec,
    NetworkBinding, Nic, Port,
};
use k8s_openapi::{
    api::core::v1::{self, LocalObjectReference},
    apimachinery::pkg::api::resource::Quantity,
};

use super::origin::InstanceOrigin;

/// The underscore prevents a collision with any valid volume name.
const AGENT_DRIVE: &str = "_agent";

#[derive(Default)]
pub struct DomainParts {
    pub domain: DomainSpec,
    /// The pod volumes whose files populate a drive or a virtiofs share.
    pub files: Vec<v1::Volume>,
}

pub fn build_domain(spec: &InstanceSpec, origin: &InstanceOrigin) -> Result<DomainParts> {
    let domain = &spec.domain;
    let mut parts = DomainParts::default();
    let shares = Vec::from_iter(domain.devices.filesystems.iter().map(|share| share.name.clone()));
    let is_attached =
        |name: &String| shares.contains(name) || domain.devices.disks.iter().any(|disk| disk.name == *name);
    let unattached = spec.volumes.iter().filter(|volume| !is_attached(&volume.name));
    let unattached = unattached.map(|volume| Disk {
        name: volume.name.clone(),
        ..Disk::default()
    });
    let mut drives = Vec::from_iter(
        domain
            .devices
            .disks
            .iter()
            .cloned()
            .chain(unattached)
            .map(build_drive),
    );
    for volume in &spec.volumes {
        let drive_spec = parts
            .build_drive_spec(volume, &origin.disks)
            .with_context(|| format!("volume {}", volume.name))?;
        if let Some(drive) = drives.iter_mut().find(|drive| drive.name == volume.name) {
            drive.is_read_only |= volume
                .persistent_volume_claim
                .as_ref()
                .is_some_and(|claim| claim.read_only == Some(true));
            parts.domain.drive_specs.insert(volume.name.clone(), drive_spec);
        }
    }
    let firmware = domain.firmware.clone().unwrap_or_default();
    let identity = &origin.identity;
    let (nic, binding) = build_network(domain, origin)?;
    let mut devices = DeviceConfig {
        topology: cpu_topology(domain)?,
        uuid: firmware.uuid.map_or(identity.clone(), |uuid| uuid.to_lowercase()),
        serial: firmware.serial,
        is_uefi: firmware.bootloader.map(|loader| loader.efi.is_some()),
        has_rng: domain.devices.rng.is_some(),
        has_display: domain.devices.autoattach_graphics_device != Some(false),
        nic,
        drives,
        shares,
    };
    // A persistent boot disk receives no cloud-init data unless the user specified some.
    let drive_specs = &mut parts.domain.drive_specs;
    let is_ephemeral_image = devices
        .boot_drive()
        .and_then(|root| drive_specs.get(&root.name))
        .is_some_and(|root| root.persistent_name.is_none() && matches!(root.source, DriveSource::Image(_)));
    if (is_ephemeral_image || origin.is_clone)
        && !drive_specs
            .values()
            .any(|drive_spec| matches!(drive_spec.source, DriveSource::CloudInit(_)))
    {
        devices.drives.push(Drive {
            name: AGENT_DRIVE.into(),
            is_read_only: true,
            ..Drive::default()
        });
        drive_specs.insert(
            AGENT_DRIVE.into(),
            DriveSpec {
                source: DriveSource::CloudInit(CloudInit::default()),
                size: None,
                persistent_name: None,
            },
        );
    }
    let default = Quantity(vm::DEFAULT_MEMORY.into());
    let [request, limit] = request_and_limit(domain, "memory");
    let memory = domain
        .memory
        .as_ref()
        .and_then(|memory| memory.guest.as_ref())
        .or(request)
        .or(limit)
        .unwrap_or(&default);
    parts.domain = DomainSpec {
        machine_uuid: identity.clone(),
        memory: quantity::parse_units(memory)?,
        device_config: devices,
        binding,
        ..parts.domain
    };
    Ok(parts)
}

/// Returns the request and the limit of the resource `name`.
pub fn request_and_limit<'a>(domain: &'a Domain, name: &str) -> [Option<&'a Quantity>; 2] {
    let Some(resources) = &domain.resources else {
        return [None; 2];
    };
    [&resources.requests, &resources.limits].map(|amounts| amounts.as_ref()?.get(name))
}

fn cpu_topology(domain: &Domain) -> Result<[u32; 3]> {
    let cpu = domain.cpu.clone().unwrap_or_default();
    let counts = [cpu.sockets, cpu.cores, cpu.threads].map(Option::unwrap_or_default);
    let [request, limit] = request_and_limit(domain, "cpu");
    match limit.or(request).filter(|_| counts == [0; 3]) {
        Some(amount) => Ok([u32::try_from(quantity::parse_units(amount)?)?.max(1), 1, 1]),
        None => Ok(counts.map(|count| count.max(1))),
    }
}

fn build_drive(
    Disk {
        name,
        disk,
        cdrom,
        boot_order,
        serial,
    }: Disk,
) -> Drive {
    let disk = disk.unwrap_or_default();
    let bus = cdrom
        .as_ref()
        .map_or(disk.bus, |cdrom| cdrom.bus.or(Some(Bus::Sata)));
    let is_cdrom = cdrom.is_some();
    Drive {
        name,
        bus: bus.unwrap_or_default(),
        is_cdrom,
        is_read_only: is_cdrom || disk.readonly == Some(true),
        boot_order,
        serial,
    }
}

fn build_network(domain: &Domain, origin: &InstanceOrigin) -> Result<(Option<Nic>, NetworkBinding)> {
    let specified = domain.devices.interfaces.first();
    if specified.is_none() && domain.devices.autoattach_pod_interface == Some(false) {
        return Ok((None, NetworkBinding::default()));
    }
    let interface = specified.cloned().unwrap_or_default();
    let is_bridge = interface.bridge.is_some() || (interface.masquerade.is_none() && !origin.is_clone);
    let mac = match &interface.mac_address {
        Some(text) => {
            Some(u64::from_str_radix(&text.replace([':', '-'], ""), 16)?.to_be_bytes()[2..].try_into()?)
        }
        // The generated MAC address is unicast and locally administered. A clone keeps the address of its
        // template.
        None => (!origin.is_clone)
            .then(|| blake3::hash(origin.identity.as_bytes()))
            .map(|hash| std::array::from_fn(|index| if index == 0 { 2 } else { hash.as_bytes()[index] })),
    };
    let ports = interface.ports.iter().map(|port| {
        if port.protocol == Some(Protocol::Udp) {
            Port::Udp(port.port)
        } else {
            Port::Tcp(port.port)
        }
    });
    let binding = if is_bridge {
        NetworkBinding::Bridge
    } else {
        NetworkBinding::Masquerade(ports.collect())
    };
    Ok((
        Some(Nic {
            model: interface.model.unwrap_or_default(),
            mac,
        }),
        binding,
    ))
}

fn parse_disk_size(amount: &Quantity) -> Result<u64> {
    quantity::parse_units(amount)?
        .checked_next_multiple_of(1 << 20)
        .context("the size is too large")
}

fn persistent_drive_spec(template: &DataVolumeTemplate) -> Result<DriveSpec> {
    let spec = &template.spec;
    let name = &template.metadata.name;
    let source = match spec.source.clone().unwrap_or_default() {
        volume::DataSource { http: Some(http), .. } => DriveSource::Image(http.url),
        volume::DataSource {
            registry: Some(registry),
            ..
        } => DriveSource::Image(registry.url.trim_start_matches("docker://").into()),
        volume::DataSource { pvc: Some(claim), .. } => DriveSource::CopyOf(claim.name),
        _ => DriveSource::Blank,
    };
    let request = spec
        .storage
        .iter()
        .chain(&spec.pvc)
        .find_map(|storage| storage.resources.as_ref()?.requests.as_ref()?.get("storage"));
    Ok(DriveSpec {
        source,
        size: request.map(parse_disk_size).transpose()?,
        persistent_name: Some(name.clone()),
    })
}

fn secret_volume(secret_name: &str, optional: Option<bool>) -> v1::Volume {
    let source = v1::SecretVolumeSource {
        secret_name: Some(secret_name.into()),
        optional,
        ..Default::default()
    };
    v1::Volume {
        secret: Some(source),
        ..Default::default()
    }
}

/// Returns the projected volume that Kubernetes uses for an automounted service account token.
fn service_account_volume() -> v1::Volume {
    let token = v1::ServiceAccountTokenProjection {
        path: "token".into(),
        expiration_seconds: Some(3607),
        audience: None,
    };
    let root_ca = v1::ConfigMapProjection {
        name: "kube-root-ca.crt".into(),
        ..Default::default()
    };
    let namespace = v1::DownwardAPIVolumeFile {
        path: "namespace".into(),
        field_ref: Some(v1::ObjectFieldSelector {
            field_path: "metadata.namespace".into(),
            api_version: None,
        }),
        ..Default::default()
    };
    let sources = vec![
        v1::VolumeProjection {
            service_account_token: Some(token),
            ..Default::default()
        },
        v1::VolumeProjection {
            config_map: Some(root_ca),
            ..Default::default()
        },
        v1::VolumeProjection {
            downward_api: Some(v1::DownwardAPIProjection {
                items: Some(vec![namespace]),
            }),
            ..Default::default()
        },
    ];
    v1::Volume {
        projected: Some(v1::ProjectedVolumeSource {
            sources: Some(sources),
            default_mode: None,
        }),
        ..Default::default()
    }
}

impl DomainParts {
    fn build_drive_spec(&mut self, volume: &Volume, templates: &[DataVolumeTemplate]) -> Result<DriveSpec> {
        let claim = volume
            .persistent_volume_claim
            .as_ref()
            .map(|claim| &claim.claim_name);
        let claim = claim.or(volume.data_volume.as_ref().map(|disk| &disk.name));
        if let Some(template) = templates
            .iter()
            .find(|template| Some(&template.metadata.name) == claim)
        {
            return persistent_drive_spec(template);
        }
        let mut add_files = |source: v1::Volume, label: &Option<String>| {
            self.files.push(v1::Volume {
                name: volume.name.clone(),
                ..source
            });
            DriveSource::Files(label.clone().unwrap_or("cfgdata".into()))
        };
        let source = match volume {
            _ if let Some(name) = claim => DriveSource::Claim(name.clone()),
            Volume {
                container_disk: Some(disk),
                ..
            } => DriveSource::Image(disk.image.clone()),
            Volume {
                empty_disk: Some(_), ..
            } => DriveSource::Blank,
            Volume {
                config_map: Some(map),
                ..
            } => {
                let source = v1::ConfigMapVolumeSource {
                    name: map.name.clone(),
                    optional: Some(map.optional == Some(true)),
                    ..Default::default()
                };
                add_files(
                    v1::Volume {
                        config_map: Some(source),
                        ..Default::default()
                    },
                    &map.volume_label,
                )
            }
            Volume {
                secret: Some(secret), ..
            } => add_files(
                secret_volume(&secret.secret_name, Some(secret.optional == Some(true))),
                &secret.volume_label,
            ),
            Volume {
                service_account: Some(_),
                ..
            } => add_files(service_account_volume(), &None),
            Volume {
                cloud_init_no_cloud: Some(data),
                ..
            } => self.build_cloud_init(data, false),
            Volume {
                cloud_init_config_drive: Some(data),
                ..
            } => self.build_cloud_init(data, true),
            _ => bail!("the volume has no source"),
        };
        Ok(DriveSpec {
            source,
            size: volume
                .empty_disk
                .as_ref()
                .map(|disk| parse_disk_size(&disk.capacity))
                .transpose()?,
            persistent_name: None,
        })
    }

    fn build_cloud_init(&mut self, data: &volume::CloudInit, is_config_drive: bool) -> DriveSource {
        let mut content = |volume: &str,
                           text: &Option<String>,
                           base64: &Option<String>,
                           secret: &Option<LocalObjectReference>| {
            self.files.extend(secret.iter().map(|secret| v1::Volume {
                name: volume.into(),
                ..secret_volume(&secret.name, None)
            }));
            let inline = text
                .clone()
                .map(CloudInitContent::Text)
                .or(base64.clone().map(CloudInitContent::Base64));
            inline.or(secret.as_ref().map(|_| CloudInitContent::Secret(volume.into())))
        };
        DriveSource::CloudInit(CloudInit {
            is_config_drive,
            user_data: content(
                "brood-user-data",
                &data.user_data,
                &data.user_data_base64,
                &data.secret_ref,
            ),
            network_data: content(
                "brood-network-data",
                &data.network_data,
                &data.network_data_base64,
                &data.network_data_secret_ref,
            ),
        })
    }
}
