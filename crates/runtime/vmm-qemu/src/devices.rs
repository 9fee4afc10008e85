//! The standard virtual devices, selected by boot mode and guest OS.

use std::{io, os::fd::OwnedFd, path::Path};

use brood_protocol::GUEST_MAC;
use brood_vmm::{Accelerator, BootMode, GuestOs, MachineProfile, VIDEO_MEMORY_SIZE};
use serde_json::json;

use crate::{
    QemuCommand,
    command::{TAP_FD, path_to_str},
};

pub const UEFI_FIRMWARE: &str = "/usr/share/ovmf/OVMF.fd";

pub(crate) const VIRTIO_NIC: &str = "virtio-net-pci,guest_announce=off";
const HYPER_V_FLAGS: &str = "hv-relaxed=on,hv-vapic=on,hv-time=on,hv-spinlocks=0x1fff";

impl QemuCommand {
    /// Adds the disk, NIC and platform devices. Windows gets devices for which it has built-in drivers.
    pub fn add_standard_devices(
        &mut self,
        profile: MachineProfile,
        disk: &Path,
        tap: OwnedFd,
    ) -> io::Result<&mut Self> {
        let is_windows = profile.system == GuestOs::Windows;
        self.add_block_device("disk", disk, false)?;
        if is_windows {
            self.args([
                "-device",
                "ich9-ahci,addr=2,id=sata",
                "-device",
                "ide-hd,bus=sata.0,drive=disk",
            ]);
            // Windows keeps time by counting RTC interrupts, so lost ticks must be reinjected.
            self.args(["-rtc", "base=utc,driftfix=slew"]);
            if self.accelerator == Accelerator::Kvm {
                self.args(["-cpu", &format!("{},{HYPER_V_FLAGS}", self.cpu)]);
            }
        } else {
            self.args(["-device", "virtio-blk-pci,addr=2,drive=disk,num-queues=1"]);
        }

        self.add_nic(if is_windows { "e1000e" } else { VIRTIO_NIC }, GUEST_MAC, tap);
        let is_full_os = profile.boot != BootMode::Agent;
        Ok(self.add_platform_devices(profile, is_full_os, profile.boot == BootMode::Uefi))
    }

    pub(crate) fn add_nic(&mut self, model: &str, mac: [u8; 6], tap: OwnedFd) {
        self.inherited.push((TAP_FD, tap));
        let mac = brood_hardware::format_mac(mac);
        self.args([
            "-netdev",
            &format!("tap,id=net,fd={TAP_FD}"),
            "-global",
            "migration.announce-rounds=0",
        ]);
        self.args([
            "-device",
            &format!("{model},addr=3,netdev=net,mac={mac},romfile="),
        ]);
    }

    /// Adds all devices other than disks and the NIC.
    pub(crate) fn add_platform_devices(
        &mut self,
        profile: MachineProfile,
        has_rng: bool,
        is_uefi: bool,
    ) -> &mut Self {
        if profile.display {
            self.args(["-machine", "graphics=on,i8042=on", "-vnc", "none,password=on"]);
            self.args([
                "-device",
                &format!("VGA,addr=4,vgamem_mb={}", VIDEO_MEMORY_SIZE >> 20),
            ]);
            self.args(["-device", "qemu-xhci,addr=5", "-device", "usb-tablet"]);
        }
        if profile.boot != BootMode::Agent {
            // The generation ID changes on each restore, so the guest reseeds its RNG even without an agent.
            self.args(["-device", "vmgenid,guid=auto"]);
        }
        if has_rng {
            self.args(["-device", "virtio-rng-pci,addr=7"]);
        }
        if is_uefi {
            self.args(["-bios", UEFI_FIRMWARE]);
        }
        self
    }

    /// Adds the cloud-init seed drive.
    pub(crate) fn add_seed_drive(&mut self, path: &Path) -> io::Result<&mut Self> {
        Ok(self
            .add_block_device("seed", path, true)?
            .args(["-device", "virtio-blk-pci,addr=6,drive=seed,num-queues=1"]))
    }

    /// Adds a block node that ignores guest flushes, because snapshots provide durability.
    pub(crate) fn add_block_device(
        &mut self,
        name: &str,
        path: &Path,
        read_only: bool,
    ) -> io::Result<&mut Self> {
        let node = json!({
            "node-name": name,
            "driver": "raw",
            "file": { "driver": "file", "filename": path_to_str(path)?, "locking": "off" },
            "read-only": read_only,
            "discard": "unmap",
            "cache": { "no-flush": true },
        });
        Ok(self.args(["-blockdev", &node.to_string()]))
    }
}
