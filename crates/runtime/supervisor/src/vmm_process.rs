//! A VMM process and the FUSE files that the supervisor serves to it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::SystemTime};

use anyhow::{Context, Result};
use brood_hardware::Drive;
use brood_image::{INITRAMFS, KERNEL, SEED};
use brood_store::{Disk, Volume};
use brood_supervisor_api::{ResolvedDrive, VmSpec, stored::GuestMetadata};
use brood_vmm::{
    BootMode, Confinement, DeviceBackends, Devices, DriveBackend, GuestOs, LaunchConfig, StartMode,
};
use brood_vmm_qemu::QemuVm;

use crate::{
    claim,
    files::{FileContent, FileKind, FileSource, FuseFile},
    host::Host,
    network::Network,
    shares::VirtiofsShare,
    snapshot::{DISK, LoadedSnapshot, get_volume_name},
};

pub struct VmmProcess {
    pub vm: QemuVm,
    /// The disk files, keyed by volume name. On a restore their content is attached later.
    disk_files: BTreeMap<String, Arc<FuseFile>>,
    pub shares: Vec<VirtiofsShare>,
    pub memory_file: Option<Arc<FuseFile>>,
    /// The cloud-init seed, kernel and initramfs, if the image has them.
    boot_files: Vec<Arc<FuseFile>>,
    /// The host path of each PersistentVolumeClaim, keyed by drive name.
    claim_paths: BTreeMap<String, PathBuf>,
}

/// Writable disks, keyed by volume name.
pub type Disks = BTreeMap<String, Arc<Disk>>;

pub enum SpawnMode {
    /// Maps this memory file, which may still be empty, and waits for device state.
    Restore(Arc<FuseFile>),
    Boot,
    /// Boots up to the point where the guest would mount its root disk.
    DeferredRoot,
}

impl VmmProcess {
    /// Starts the VMM. On a restore, `snapshot` supplies only the immutable volumes. A domain requires
    /// `spec`.
    pub async fn spawn(
        host: &Host,
        snapshot: &LoadedSnapshot,
        guest: &GuestMetadata,
        network: &Network,
        mode: SpawnMode,
        spec: Option<&VmSpec>,
    ) -> Result<(Self, Disks)> {
        let uid = Confinement::random_uid();
        let mut disk_files = BTreeMap::new();
        let mut boot_files = Vec::new();
        let mut shares = Vec::new();
        let mut claim_paths = BTreeMap::new();
        let mut serve = |name: &str| {
            let served = snapshot.stored.volumes.get(name).map(|volume| {
                let file = host.files.create(FileKind::Disk, volume.size());
                file.set_source(create_writable_disk(volume, snapshot)?.1)?;
                anyhow::Ok(boot_files.push_mut(file).grant_access(uid))
            });
            served.transpose()
        };
        let (start, memory_file) = match (&mode, guest.profile.boot) {
            (SpawnMode::Restore(file), _) => (
                StartMode::Restore {
                    memory: file.grant_access(uid),
                    agent: guest.agent(),
                },
                Some(file.clone()),
            ),
            (SpawnMode::DeferredRoot, _) => (StartMode::DeferredRoot(&host.boot_files), None),
            (_, BootMode::Agent) => (StartMode::BuiltinKernel(&host.boot_files), None),
            (_, BootMode::Kernel) => (
                StartMode::Kernel {
                    kernel: serve(KERNEL)?.context("the image has no kernel")?,
                    initramfs: serve(INITRAMFS)?,
                },
                None,
            ),
            (_, BootMode::Bios | BootMode::Uefi) => (StartMode::Firmware, None),
        };
        let mut disk = |name: String| {
            let size = snapshot
                .stored
                .volumes
                .get(&name)
                .with_context(|| format!("the snapshot has no {name}"))?
                .size();
            anyhow::Ok(
                disk_files
                    .entry(name)
                    .or_insert(host.files.create(FileKind::Disk, size))
                    .grant_access(uid),
            )
        };
        let devices = match &guest.device_config {
            None => {
                let seed = if guest.profile.system == GuestOs::Linux {
                    serve(SEED)?
                } else {
                    None
                };
                Devices::Standard {
                    disk: disk(DISK.into())?,
                    seed,
                }
            }
            Some(device_config) => {
                let spec =
                    spec.context("only the VirtualMachine that the snapshot was taken of can run it")?;
                let claimed = |drive: &Drive| {
                    let drive_spec = spec.domain.as_ref()?.drive_specs.get(&drive.name)?;
                    spec.resolved_drives
                        .get(&drive.name)
                        .filter(|_| matches!(drive_spec.source, brood_hardware::DriveSource::Claim(_)))
                };
                let open_backend = |drive: &Drive| match claimed(drive) {
                    Some(ResolvedDrive::Host { path, size }) => {
                        if let Some(modified_at) = guest.claim_modified_times.get(&drive.name) {
                            claim::check_unchanged(path, *modified_at)?;
                        }
                        claim_paths.insert(drive.name.clone(), path.clone());
                        Ok(DriveBackend::HostFile(
                            claim::open_disk(path, !drive.is_read_only, Some(*size))?.into(),
                        ))
                    }
                    _ => disk(get_volume_name(device_config, &drive.name)).map(DriveBackend::Fuse),
                };
                let drives = device_config
                    .drives
                    .iter()
                    .map(open_backend)
                    .collect::<Result<_>>()?;
                let served = device_config
                    .shares
                    .iter()
                    .map(|volume| VirtiofsShare::serve(&host.share_dir, spec, volume));
                let sockets;
                (shares, sockets) = served.collect::<Result<_>>()?;
                Devices::Domain(DeviceBackends {
                    device_config,
                    drives,
                    shares: sockets,
                })
            }
        };
        let disks = if memory_file.is_none() {
            attach_disks(&disk_files, snapshot)?
        } else {
            Disks::new()
        };
        let cgroup = host
            .cgroups
            .as_ref()
            .ok()
            .map(|parent| parent.create_child(uid, guest.resources, guest.platform.accelerator));
        let launch = LaunchConfig {
            resources: guest.resources,
            platform: &guest.platform,
            host: &host.platform,
            start,
            profile: guest.profile,
            devices,
            address: guest.bridge_address,
            tap: network.namespace.tap()?,
            confinement: Confinement {
                uid,
                network_namespace: Some(network.namespace.handle()?),
                cgroup: cgroup.transpose().context("creating the VM's cgroup")?,
            },
        };
        let vm = QemuVm::spawn(launch).await;
        memory_file.iter().for_each(|file| file.revoke_access(uid));
        Ok((
            Self {
                vm: vm?,
                disk_files,
                shares,
                memory_file,
                boot_files,
                claim_paths,
            },
            disks,
        ))
    }

    pub fn get_claim_modified_times(&self) -> BTreeMap<String, SystemTime> {
        self.claim_paths
            .iter()
            .filter_map(|(drive, path)| Some((drive.clone(), claim::get_modified_time(path)?)))
            .collect()
    }

    /// Attaches the snapshot's disks to a VMM that is about to restore it.
    pub fn attach_disks(&self, snapshot: &LoadedSnapshot) -> Result<Disks> {
        attach_disks(&self.disk_files, snapshot)
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<FuseFile>> {
        self.memory_file
            .iter()
            .chain(self.disk_files.values())
            .chain(&self.boot_files)
    }

    pub async fn kill(&self) {
        let cancel_requests = async {
            self.disk_files
                .values()
                .chain(&self.boot_files)
                .for_each(|file| file.cancel_requests())
        };
        tokio::join!(biased; self.vm.process().kill(), cancel_requests);
    }
}

fn attach_disks(files: &BTreeMap<String, Arc<FuseFile>>, snapshot: &LoadedSnapshot) -> Result<Disks> {
    let attach = |(name, file): (&String, &Arc<FuseFile>)| {
        let (disk, source) = create_writable_disk(
            snapshot
                .stored
                .volumes
                .get(name)
                .context("the snapshot lacks a disk")?,
            snapshot,
        )?;
        file.set_source(source).map(|()| (name.clone(), disk))
    };
    files.iter().map(attach).collect()
}

/// Creates a writable overlay on one of the snapshot's volumes.
fn create_writable_disk(volume: &Arc<Volume>, snapshot: &LoadedSnapshot) -> Result<(Arc<Disk>, FileSource)> {
    let disk = Arc::new(Disk::new(volume.clone())?);
    Ok((
        disk.clone(),
        FileSource {
            content: FileContent::Disk(disk),
            remote: snapshot.remote.clone(),
        },
    ))
}
