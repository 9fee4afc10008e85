//! Defines the CPU, memory, firmware and device fields of a VirtualMachineInstance.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use super::{EmptyObject, unsupported_fields::*};
use crate::machine::Protocol;

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("chassis launchSecurity"), transform = allow_only_values("rebootPolicy", "Reboot"))]
#[schemars(transform = ignore_fields("ioThreads ioThreadsPolicy"))]
pub struct Domain {
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    pub resources: Option<Resources>,
    /// The firmware. By default it is detected from the boot disk.
    pub firmware: Option<Firmware>,
    pub machine: Option<MachineType>,
    pub features: Option<Features>,
    pub clock: Option<Clock>,
    /// The disks, file systems and network interface.
    pub devices: Devices,
}

/// The vCPU topology. If it is omitted, the vCPU count is derived from the CPU resources.
#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("numa realtime"), transform = reject_lists("features"))]
#[schemars(transform = reject_flags("dedicatedCpuPlacement isolateEmulatorThread"), transform = ignore_fields("maxSockets"))]
#[schemars(transform = allow_only_values("model", "host-model host-passthrough"))]
pub struct Cpu {
    /// The number of sockets. The vCPU count is sockets * cores * threads.
    #[schemars(range(max = 128))]
    pub sockets: Option<u32>,
    /// The number of cores in each socket.
    #[schemars(range(max = 128))]
    pub cores: Option<u32>,
    /// The number of threads in each core.
    #[schemars(range(max = 128))]
    pub threads: Option<u32>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("hugepages reservedOverhead"), transform = ignore_fields("maxGuest"))]
pub struct Memory {
    /// The guest memory size. The default is the memory request, then the memory limit, then 512Mi.
    pub guest: Option<Quantity>,
}

/// The resource requests and limits of the VM's pod.
#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = ignore_fields("overcommitGuestOverhead"))]
pub struct Resources {
    /// The cpu and memory requests that the scheduler uses.
    pub requests: Option<BTreeMap<String, Quantity>>,
    /// The limits size the guest if no other field does. They do not throttle it.
    pub limits: Option<BTreeMap<String, Quantity>>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("acpi kernelBoot"))]
pub struct Firmware {
    /// The SMBIOS UUID. The default is stable for the lifetime of the VM.
    #[schemars(regex(pattern = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"))]
    pub uuid: Option<String>,
    /// The SMBIOS serial number.
    #[schemars(length(max = 64))]
    pub serial: Option<String>,
    /// The bootloader. By default it is detected from the boot disk's partition table.
    pub bootloader: Option<Bootloader>,
}

#[skip_serializing_none]
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.bios) || !has(self.efi)").message("choose one of bios and efi"))]
pub struct Bootloader {
    pub bios: Option<Bios>,
    pub efi: Option<Efi>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_flags("useSerial"))]
pub struct Bios {}

#[skip_serializing_none]
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_flags("persistent"))]
#[x_kube(validation = Rule::new("has(self.secureBoot) && !self.secureBoot")
    .message("secureBoot, which is on unless it is set, is not supported by Brood; set it to false"))]
pub struct Efi {
    /// This field must be explicitly set to false.
    pub secure_boot: Option<bool>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = allow_only_values("type", "q35"))]
pub struct MachineType {}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = require_enabled("acpi apic pvspinlock"), transform = reject_objects("hyperv hypervPassthrough kvm smm"))]
pub struct Features {}

/// The guest clock, which is always UTC.
#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("timer"), transform = allow_only_values("timezone", "UTC"))]
pub struct Clock {
    pub utc: Option<Utc>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_scalars("offsetSeconds"))]
pub struct Utc {}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("clientPassthrough downwardMetrics sound tpm video watchdog"))]
#[schemars(transform = reject_lists("gpus hostDevices panicDevices"), transform = reject_flags("autoattachVSOCK"))]
#[schemars(transform = require_true("autoattachSerialConsole logSerialConsole"))]
#[schemars(transform = ignore_fields("autoattachInputDevice autoattachMemBalloon blockMultiQueue disableHotplug inputs"))]
#[schemars(transform = ignore_fields("networkInterfaceMultiqueue useVirtioTransitional"))]
pub struct Devices {
    /// The disks. A volume that no disk references is attached as a virtio disk after these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub disks: Vec<Disk>,
    /// The virtiofs file systems. A VM that has any cannot hibernate or start as a clone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub filesystems: Vec<Filesystem>,
    /// The network interfaces. The default is one interface on the pod network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1))]
    pub interfaces: Vec<Interface>,
    pub rng: Option<EmptyObject>,
    /// If false, a VM that lists no interface has no NIC.
    pub autoattach_pod_interface: Option<bool>,
    /// If false, the VM has no display device.
    pub autoattach_graphics_device: Option<bool>,
}

#[skip_serializing_none]
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("blockSize lun"), transform = reject_flags("changedBlockTracking shareable"))]
#[schemars(transform = reject_scalars("tag"), transform = ignore_fields("cache dedicatedIOThread errorPolicy io"))]
#[x_kube(validation = Rule::new("!has(self.disk) || !has(self.cdrom)").message("choose one of disk and cdrom"))]
pub struct Disk {
    /// The name of a volume.
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Attaches the volume as a hard disk, which is the default.
    pub disk: Option<DiskTarget>,
    /// Attaches the volume as a read-only optical drive.
    pub cdrom: Option<CdromTarget>,
    /// The disk with the lowest value is tried first. If no disk sets it, the first disk boots.
    #[schemars(range(min = 1, max = 9999))]
    pub boot_order: Option<u16>,
    /// The serial number that the guest sees.
    #[schemars(regex(pattern = "^[-A-Za-z0-9_.+]{1,36}$"))]
    pub serial: Option<String>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_scalars("pciAddress"))]
pub struct DiskTarget {
    /// The disk bus. The default is virtio.
    #[schemars(with = "Option<String>", extend("enum" = ["virtio", "sata", "scsi", "usb"]))]
    pub bus: Option<brood_hardware::Bus>,
    /// If true, the guest cannot write to the disk.
    pub readonly: Option<bool>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = require_true("readonly"), transform = allow_only_values("tray", "closed"))]
pub struct CdromTarget {
    /// The drive bus. The default is sata.
    #[schemars(with = "Option<String>", extend("enum" = ["sata", "scsi"]))]
    pub bus: Option<brood_hardware::Bus>,
}

/// Shares a configMap, secret or serviceAccount volume with the guest. The volume name is the mount tag.
#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filesystem {
    /// The name of a volume, which is also the tag that the guest mounts.
    #[schemars(length(max = 36))]
    pub name: String,
    pub virtiofs: EmptyObject,
}

#[skip_serializing_none]
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("binding dhcpOptions macvtap passt passtBinding slirp sriov"), transform = reject_lists("portRanges"))]
#[schemars(transform = reject_scalars("acpiIndex bootOrder pciAddress tag"), transform = allow_only_values("state", "up"))]
#[x_kube(validation = Rule::new("!has(self.bridge) || !has(self.masquerade)").message("choose one of bridge and masquerade"))]
pub struct Interface {
    /// The name of a network.
    #[schemars(length(max = 63))]
    pub name: String,
    /// The guest is assigned the pod's IP address, and so cannot be a clone. This is the default for a VM
    /// that is not a clone.
    pub bridge: Option<EmptyObject>,
    /// The guest is assigned 192.0.0.2 behind NAT, and is reachable at the pod's IP address.
    pub masquerade: Option<EmptyObject>,
    /// With masquerade, only these ports are reachable. By default all ports are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub ports: Vec<Port>,
    /// The NIC model.
    #[schemars(with = "Option<String>", extend("enum" = ["virtio", "e1000", "e1000e", "ne2k_pci", "pcnet", "rtl8139"]))]
    pub model: Option<brood_hardware::NicModel>,
    /// The MAC address that the guest sees.
    #[schemars(regex(pattern = "^[0-9a-fA-F][02468aceACE]([:-][0-9a-fA-F]{2}){5}$"))]
    pub mac_address: Option<String>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    #[schemars(length(max = 15))]
    pub name: Option<String>,
    #[schemars(range(min = 1))]
    pub port: u16,
    pub protocol: Option<Protocol>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_objects("multus resourceClaim"))]
pub struct Network {
    /// The name by which an interface references this network.
    pub name: String,
    /// The pod network, which is the only supported network type.
    pub pod: Option<PodNetwork>,
}

#[skip_serializing_none]
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = reject_scalars("vmIPv6NetworkCIDR vmNetworkCIDR"))]
pub struct PodNetwork {}
