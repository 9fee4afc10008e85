//! Builds the start source of a domain: one volume for each drive, or a template booted from those volumes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use brood_hardware::{CloudInit, CloudInitContent, DomainSpec, Drive, DriveSource, DriveSpec};
use brood_image::{BuiltImage, DiskSize, Seed, media};
use brood_protocol::{File, TEMPLATE_UUID};
use brood_store::Volume;
use brood_supervisor_api::{ErrorReason, PullPolicy, ResolvedDrive, VmSpec, stored::SnapshotMetadata};
use brood_vmm::BootMode;
use futures::{FutureExt, future::try_join_all};

use super::ImageRequest;
use crate::{
    claim,
    error::WithReason,
    host::run_blocking,
    snapshot::{DISK, LoadedSnapshot, Volumes, get_volume_name},
    workload::get_volume_files,
};

impl ImageRequest<'_> {
    pub(super) async fn build_domain_source(&self, domain: &DomainSpec) -> Result<Arc<LoadedSnapshot>> {
        let Self { host, spec, .. } = *self;
        let device_config = &domain.device_config;
        let drive_source = async |drive: &Drive| {
            let drive_spec = domain
                .drive_specs
                .get(&drive.name)
                .context("the drive has no source");
            async { self.build_drive(drive, drive_spec?).await }
                .await
                .with_context(|| format!("volume {}", drive.name))
        };
        let drive_sources = try_join_all(device_config.drives.iter().map(drive_source)).await?;
        let mut volumes = Volumes::from([(DISK.into(), Volume::zeros(&host.store, 0))]);
        let mut metadata = SnapshotMetadata {
            boot: BootMode::Bios,
            ..SnapshotMetadata::default()
        };
        for (index, (drive, drive_source)) in device_config.drives.iter().zip(&drive_sources).enumerate() {
            let (Some(drive_source), name) = (drive_source, get_volume_name(device_config, &drive.name))
            else {
                continue;
            };
            if name == DISK {
                let is_bootable = drive_source.metadata.boot.is_firmware()
                    || (index == 0 && drive.bus == Default::default());
                ensure!(
                    is_bootable,
                    "volume {} is a container image, which boots only as the first disk, on virtio",
                    drive.name
                );
                volumes.extend(drive_source.stored.volumes.clone());
                metadata = drive_source.metadata.clone();
            }
            volumes.insert(name, drive_source.disk.clone());
        }
        let drive_sources = Vec::from_iter(drive_sources.into_iter().flatten());
        let contents = Vec::from_iter(
            drive_sources
                .iter()
                .map(|drive_source| (drive_source.metadata.image.clone(), drive_source.disk.size())),
        );
        let combined =
            LoadedSnapshot::from_volumes(host, &metadata, volumes, Some(host.get_remote(&spec.tenant)))?;
        combined.retain_dependencies(drive_sources);
        if !self.from_template || !spec.resolved_drives.is_empty() {
            return Ok(combined);
        }

        let mut anonymized = domain.clone();
        if device_config.uuid == domain.machine_uuid {
            anonymized.device_config.uuid = TEMPLATE_UUID.into();
        }
        let name = self.get_template_name(
            &serde_json::to_string(&(contents, &anonymized.device_config))?,
            metadata.boot,
        )?;
        // The template boots on the pod's network, because the user's cloud-init may download packages.
        let create = async {
            let network = self.network.context("the pod has no network")?;
            let anonymized = VmSpec {
                domain: Some(anonymized),
                ..spec.clone()
            };
            let Some(mut machine) = self.boot_once(&combined, &anonymized, network).await? else {
                return Ok(combined.clone());
            };
            // A recorded address makes each clone reset its inherited connections.
            machine.metadata.address = Some(brood_protocol::GUEST_ADDRESS);
            let snapshot = machine.capture(host).await?.0;
            machine.kill().await;
            LoadedSnapshot::new(host, snapshot, None, None)
        };
        self.get_or_create(name, create.boxed()).await
    }

    /// Builds the content of one drive. Returns `None` for a PersistentVolumeClaim, which is used directly.
    async fn build_drive(
        &self,
        drive: &Drive,
        drive_spec: &DriveSpec,
    ) -> Result<Option<Arc<LoadedSnapshot>>> {
        let host = self.host;
        let size = drive_spec.size;
        let wrap_volume = |content: &str, disk| {
            let volumes = [(DISK.into(), disk)].into();
            LoadedSnapshot::from_image(
                host,
                content,
                BuiltImage {
                    boot: BootMode::Bios,
                    run_config: Default::default(),
                    volumes,
                },
            )
        };
        let build_from_files = async |label: &str, files: Vec<File>, is_iso: bool| {
            let content = blake3::hash(&postcard::to_stdvec(&(label, &files))?).to_string();
            let store = host.store.clone();
            let label = label.to_owned();
            let create = move || {
                let image = if is_iso {
                    media::build_iso_image(&label, &files, &store.scratch())
                } else {
                    media::build_fat_image(&label, &files)
                };
                anyhow::Ok(Volume::from_bytes(&store, &image?)?)
            };
            wrap_volume(&content, run_blocking(create).await?)
        };
        let drive_source = match (self.spec.resolved_drives.get(&drive.name), &drive_spec.source) {
            (
                Some(ResolvedDrive::Persistent {
                    snapshot,
                    digest,
                    disk,
                }),
                _,
            ) => self
                .load_persistent_disk(snapshot, digest, disk, size)
                .await
                .with_reason(ErrorReason::RestoreFailed)?,
            (Some(ResolvedDrive::Host { .. }), DriveSource::Claim(_)) => return Ok(None),
            (Some(ResolvedDrive::Host { path, .. }), _) => {
                let store = host.store.clone();
                let path = path.clone();
                LoadedSnapshot::from_image(
                    host,
                    "",
                    run_blocking(move || {
                        brood_image::copy_raw_disk(&store, claim::open_disk(&path, false, None)?, size)
                    })
                    .await?,
                )?
            }
            (None, DriveSource::Claim(name) | DriveSource::CopyOf(name)) => {
                anyhow::bail!("PersistentVolumeClaim or disk {name} was not resolved")
            }
            (None, DriveSource::Blank) => wrap_volume(
                "",
                Volume::zeros(&host.store, size.context("a blank disk needs a size")?),
            )?,
            (None, DriveSource::Files(label)) => {
                build_from_files(label, get_volume_files(self.spec, &drive.name)?.into(), true).await?
            }
            (None, DriveSource::CloudInit(data)) => {
                let seed = self.build_seed(data)?;
                build_from_files(seed.label(), seed.build_files(), drive.is_cdrom).await?
            }
            (None, DriveSource::Image(reference)) => {
                // A persistent disk is created only once, so it must use the current content of its source.
                let pull = if drive_spec.persistent_name.is_some() {
                    PullPolicy::Always
                } else {
                    self.pull
                };
                let progress = self.progress.clone();
                let pool = Default::default();
                let image = ImageRequest {
                    reference,
                    disk_size: DiskSize::Drive(size),
                    pull,
                    from_template: false,
                    progress,
                    pool,
                    ..*self
                }
                .resolve_image()
                .await?;
                ensure!(
                    image.memory.is_none(),
                    "{reference} is a saved VM, which only a CocoonSet or a pod can start from"
                );
                image
            }
        };
        Ok(Some(drive_source))
    }

    /// Loads a persistent disk from a disk save, and grows it to `size`. It never shrinks.
    async fn load_persistent_disk(
        &self,
        snapshot: &str,
        digest: &str,
        disk: &str,
        size: Option<u64>,
    ) -> Result<Arc<LoadedSnapshot>> {
        let host = self.host;
        let disk_save = self
            .cache
            .pull(&self.spec.snapshot_name(snapshot), digest)
            .await?
            .context("the disk save is missing")?;
        let metadata = disk_save
            .metadata
            .disks
            .get(disk)
            .with_context(|| format!("the disk save has no disk {disk}"))?;
        let strip_disk_prefix = |(name, volume): (&String, &Arc<Volume>)| {
            Some((
                name.strip_prefix(disk)?.strip_prefix('/')?.to_owned(),
                volume.clone(),
            ))
        };
        let mut volumes = Volumes::from_iter(disk_save.stored.volumes.iter().filter_map(strip_disk_prefix));
        if let Some((volume, size)) = volumes.get_mut(DISK).zip(size) {
            *volume = volume.grow_to(size)?;
        }
        let drive_source = LoadedSnapshot::from_volumes(
            host,
            &SnapshotMetadata {
                guest: None,
                ..metadata.clone()
            },
            volumes,
            None,
        )?;
        drive_source.retain_dependencies(vec![disk_save]);
        Ok(drive_source)
    }

    fn build_seed(&self, data: &CloudInit) -> Result<Seed> {
        let spec = self.spec;
        let read = |content: &Option<CloudInitContent>, key: &str| {
            let bytes = |content: &CloudInitContent| match content {
                CloudInitContent::Text(text) => Ok(text.clone().into_bytes()),
                CloudInitContent::Base64(text) => BASE64_STANDARD
                    .decode(String::from_iter(text.split_whitespace()))
                    .with_context(|| format!("{key} is not base64")),
                CloudInitContent::Secret(volume) => {
                    let file = get_volume_files(spec, volume)?
                        .iter()
                        .find(|file| file.path.eq_ignore_ascii_case(key));
                    file.map(|file| file.content.clone())
                        .with_context(|| format!("the Secret has no key {key}"))
                }
            };
            // cloud-init ignores user data that has a byte-order mark before `#cloud-config`.
            let strip_bom = |bytes: Vec<u8>| {
                bytes
                    .strip_prefix("\u{feff}".as_bytes())
                    .unwrap_or(&bytes)
                    .to_vec()
            };
            content
                .as_ref()
                .map(|content| bytes(content).map(strip_bom))
                .transpose()
        };
        // One Secret may hold both the user data and the network data.
        let shared_secret = data
            .user_data
            .clone()
            .filter(|content| matches!(content, CloudInitContent::Secret(_)));
        let uuid = spec
            .domain
            .as_ref()
            .map(|domain| domain.device_config.uuid.clone());
        Ok(Seed {
            is_config_drive: data.is_config_drive,
            instance: uuid
                .filter(|_| !self.from_template)
                .map(|uuid| (uuid, spec.hostname.clone())),
            user_data: read(&data.user_data, "userdata")?,
            network_data: read(&data.network_data, "networkdata")?
                .or_else(|| read(&shared_secret, "networkdata").ok()?),
        })
    }
}
