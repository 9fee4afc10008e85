//! Decides which machine a spec describes, and whether a snapshot can serve as that machine on this host.

use anyhow::{Result, ensure};
use brood_hardware::{DeviceConfig, DomainSpec};
use brood_supervisor_api::{StartupOptions, VmSpec, stored::GuestMetadata};
use brood_vmm::{BootMode, GuestOs, MachineProfile, VmResources};

use crate::{host::Host, snapshot::LoadedSnapshot};

/// Selects the standard devices for an image with the given boot mode.
pub fn select_profile(spec: &VmSpec, boot: BootMode) -> Result<MachineProfile> {
    if let Some(DomainSpec { device_config, .. }) = &spec.domain {
        return Ok(MachineProfile {
            boot,
            system: GuestOs::Linux,
            display: boot.is_firmware() && device_config.has_display,
        });
    }
    let StartupOptions {
        system,
        firmware,
        vnc,
        ..
    } = &spec.startup;
    let needs_disk = |field: &str| {
        format!(
            "{field} needs a full disk image, by URL or as a containerDisk, but this is a container image"
        )
    };
    ensure!(boot.is_firmware() || firmware.is_none(), needs_disk("firmware"));
    ensure!(
        boot.is_firmware() || *system != GuestOs::Windows,
        needs_disk("os: windows")
    );
    // Some boot loaders hang on a machine without a display.
    let display = boot.is_firmware() || vnc.is_some() || *system != GuestOs::Linux;
    Ok(MachineProfile {
        boot: firmware.unwrap_or(boot),
        system: *system,
        display,
    })
}

pub fn check_guest_compatibility(host: &Host, guest: &GuestMetadata, spec: &VmSpec) -> Result<()> {
    let devices = |device_config: &DeviceConfig| DeviceConfig {
        uuid: String::new(),
        ..device_config.clone()
    };
    let requested = spec.domain.as_ref().map(|domain| devices(&domain.device_config));
    ensure!(
        guest.device_config.as_ref().map(devices) == requested,
        "the snapshot's devices differ from those that the pod requests"
    );
    let is_supported = guest.protocol <= brood_protocol::VERSION;
    ensure!(
        is_supported,
        "the snapshot's guest agent is newer than this node; upgrade Brood"
    );
    Ok(host.platform.check_compatibility(&guest.platform)?)
}

/// Rejects a snapshot that this node cannot run, or that does not match `spec`.
pub fn check_compatibility(host: &Host, snapshot: &LoadedSnapshot, spec: &VmSpec) -> Result<()> {
    let disk = if spec.policy().sizes_root_disk {
        spec.resources.disk
    } else {
        snapshot.disk.size()
    };
    let requested = VmResources {
        disk,
        ..spec.resources
    };
    let mut actual = VmResources {
        disk: snapshot.disk.size(),
        ..requested
    };
    let hint = "or boot its disk with `mode: run`";
    if let Some(guest) = &snapshot.metadata.guest {
        check_guest_compatibility(host, guest, spec)?;
        let has_display = guest.profile.display || spec.startup.vnc.is_none();
        ensure!(
            has_display,
            "the snapshot has no display; remove `vncPort`, {hint}"
        );
        actual = guest.resources;
    }
    ensure!(
        actual == requested,
        "the snapshot has {actual} and the pod requests {requested}; request the snapshot's resources, {hint}"
    );
    Ok(())
}
