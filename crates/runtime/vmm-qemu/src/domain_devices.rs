//! QEMU arguments for a `DeviceConfig`. Device order and PCI addresses are part of the snapshot format.

use std::{io, os::fd::OwnedFd};

use brood_hardware::{Bus, Drive, NicModel};
use brood_vmm::{DeviceBackends, DriveBackend};
use serde_json::{Value, json};

use crate::QemuCommand;

/// The first PCI slot above those of the standard devices.
const FIRST_SLOT: usize = 8;
const SATA_PORTS: usize = 6;

impl QemuCommand {
    pub(crate) fn add_domain_devices(
        &mut self,
        DeviceBackends {
            device_config,
            drives,
            shares,
        }: DeviceBackends<'_>,
        tap: OwnedFd,
    ) -> io::Result<()> {
        let [sockets, cores, threads] = device_config.topology;
        let uuid = &device_config.uuid;
        // QEMU's option syntax escapes a comma by doubling it.
        let serial = device_config.serial.as_ref().unwrap_or(uuid).replace(',', ",,");
        self.args([
            "-smp",
            &format!("sockets={sockets},cores={cores},threads={threads}"),
        ]);
        self.args(["-uuid", uuid, "-smbios", &format!("type=1,serial={serial}")]);
        if let Some(nic) = device_config.nic {
            let model = match nic.model {
                NicModel::Virtio => crate::devices::VIRTIO_NIC,
                NicModel::E1000 => "e1000",
                NicModel::E1000e => "e1000e",
                NicModel::Ne2kPci => "ne2k_pci",
                NicModel::Pcnet => "pcnet",
                NicModel::Rtl8139 => "rtl8139",
            };
            self.add_nic(model, nic.mac.unwrap_or(brood_protocol::GUEST_MAC), tap);
        }
        let mut slots = (FIRST_SLOT..).map(|slot| format!("{slot:x}"));
        let root = device_config.boot_drive().map(|drive| &drive.name);
        for (index, (drive, backend)) in device_config.drives.iter().zip(drives).enumerate() {
            let node = format!("drive{index}");
            // By default QEMU pauses the guest on ENOSPC, and nothing would resume it.
            let on_error = matches!(backend, DriveBackend::HostFile(_)).then_some("report");
            match backend {
                DriveBackend::Fuse(path) => self.add_block_device(&node, &path, drive.is_read_only)?,
                DriveBackend::HostFile(file) => self.add_host_drive(&node, file, drive.is_read_only)?,
            };
            let position = device_config.drives[..index]
                .iter()
                .filter(|earlier| earlier.bus == drive.bus)
                .count();
            let mut device = self.add_drive_controller(drive, position, || slots.next());
            device["drive"] = node.into();
            let boot_order = drive.boot_order.or((root == Some(&drive.name)).then_some(1));
            for (name, value) in [
                ("bootindex", json!(boot_order)),
                ("serial", json!(drive.serial)),
                ("werror", json!(on_error)),
            ] {
                if !value.is_null() {
                    device[name] = value;
                }
            }
            self.add_device(&device);
        }
        for (tag, socket) in device_config.shares.iter().zip(shares) {
            let fd = self.inherit_fd(socket.into());
            self.args(["-chardev", &format!("socket,id=share{fd},fd={fd}")]);
            self.add_device(&json!({ "driver": "vhost-user-fs-pci", "addr": slots.next(), "chardev": format!("share{fd}"), "tag": tag }));
        }
        Ok(())
    }

    /// Returns the drive's device options, and adds a controller if the drive is its first. `position` is the
    /// drive's index on its bus.
    fn add_drive_controller(
        &mut self,
        drive: &Drive,
        position: usize,
        mut slot: impl FnMut() -> Option<String>,
    ) -> Value {
        let kind = if drive.is_cdrom { "cd" } else { "hd" };
        let (controller, ports, driver) = match drive.bus {
            Bus::Virtio => return json!({ "driver": "virtio-blk-pci", "addr": slot(), "num-queues": 1 }),
            Bus::Sata => ("ich9-ahci", SATA_PORTS, format!("ide-{kind}")),
            Bus::Scsi => ("virtio-scsi-pci", usize::MAX, format!("scsi-{kind}")),
            Bus::Usb => ("qemu-xhci", 1, "usb-storage".into()),
        };
        let id = format!("{controller}{}", position / ports);
        if position.is_multiple_of(ports) {
            self.add_device(&json!({ "driver": controller, "addr": slot(), "id": id }));
        }
        let port = if drive.bus == Bus::Sata {
            position % ports
        } else {
            0
        };
        json!({ "driver": driver, "bus": format!("{id}.{port}") })
    }

    fn add_device(&mut self, device: &Value) {
        self.args(["-device", &device.to_string()]);
    }

    /// Adds a drive that honours guest flushes. It does not use direct I/O, which bypasses dirty page
    /// tracking.
    fn add_host_drive(&mut self, name: &str, file: OwnedFd, read_only: bool) -> io::Result<&mut Self> {
        let is_file = nix::sys::stat::fstat(&file)?.st_mode & libc::S_IFMT == libc::S_IFREG;
        let fd = self.inherit_fd(file);
        let file = json!({ "driver": if is_file { "file" } else { "host_device" }, "filename": format!("/dev/fdset/{fd}"), "locking": "off" });
        let node = json!({ "node-name": name, "driver": "raw", "file": file, "read-only": read_only, "discard": "unmap" });
        Ok(self.args([
            "-add-fd",
            &format!("fd={fd},set={fd}"),
            "-blockdev",
            &node.to_string(),
        ]))
    }
}
