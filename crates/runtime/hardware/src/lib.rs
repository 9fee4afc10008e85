//! The device-level description of a VM, as used for KubeVirt VMs. The operator writes it, the node resolves
//! the volumes that it references, and the supervisor builds the VM from it.
//!
//! These types are stored in pod annotations, node state and snapshots, so a new field needs a serde default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The maximum number of drives plus virtiofs shares. Each may occupy a PCI slot.
pub const MAX_DEVICES: usize = 20;
/// The name of the raw disk image in a filesystem-mode PersistentVolumeClaim.
pub const CLAIM_FILE: &str = "disk.img";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DomainSpec {
    /// A UUID that is stable for the lifetime of the VM. It becomes the guest's `/etc/machine-id`.
    #[serde(rename = "identity")]
    pub machine_uuid: String,
    /// The guest's RAM size in bytes.
    pub memory: u64,
    #[serde(rename = "chassis")]
    pub device_config: DeviceConfig,
    /// The content of each drive, keyed by drive name.
    #[serde(rename = "media")]
    pub drive_specs: BTreeMap<String, DriveSpec>,
    pub binding: NetworkBinding,
}

/// The virtual hardware that is visible to the guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConfig {
    /// The vCPU topology as sockets, cores and threads.
    pub topology: [u32; 3],
    pub uuid: String,
    /// The SMBIOS serial number. It defaults to `uuid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// By default, the firmware is detected from the boot disk's partition table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_uefi: Option<bool>,
    pub has_rng: bool,
    pub has_display: bool,
    #[serde(rename = "card")]
    pub nic: Option<Nic>,
    /// The drives, in the order in which the guest enumerates them.
    pub drives: Vec<Drive>,
    /// The virtiofs tags. Each exports the pod volume of the same name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub model: NicModel,
    /// The default is the fixed MAC address that all other guests have.
    pub mac: Option<[u8; 6]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NicModel {
    #[default]
    Virtio,
    E1000,
    E1000e,
    Ne2kPci,
    Pcnet,
    Rtl8139,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Drive {
    pub name: String,
    pub bus: Bus,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cdrom: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_read_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_order: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bus {
    #[default]
    Virtio,
    Sata,
    Scsi,
    Usb,
}

/// The content and size of a drive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriveSpec {
    pub source: DriveSource,
    /// The size in bytes. It defaults to the size of the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The name under which the disk persists beyond the pod. `source` is used only until the disk is first
    /// saved.
    #[serde(rename = "lastsAs", skip_serializing_if = "Option::is_none")]
    pub persistent_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DriveSource {
    /// An OCI image reference or a URL.
    Image(String),
    Blank,
    /// A PersistentVolumeClaim, which the guest writes directly.
    Claim(String),
    /// A copy of another VM's persistent disk or, if none has this name, of a PersistentVolumeClaim.
    CopyOf(String),
    /// A file system with this label, holding the files of the pod volume that has the drive's name.
    Files(String),
    CloudInit(CloudInit),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudInit {
    /// Selects the ConfigDrive data source instead of NoCloud.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_config_drive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<CloudInitContent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_data: Option<CloudInitContent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CloudInitContent {
    Text(String),
    Base64(String),
    /// The name of the pod volume that holds the Secret.
    Secret(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NetworkBinding {
    /// The guest has the fixed address behind NAT. If ports are listed, only those are reachable.
    Masquerade(Vec<Port>),
    /// The guest is configured with the pod's address.
    Bridge,
}

impl Default for NetworkBinding {
    fn default() -> Self {
        Self::Masquerade(vec![])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Port {
    Tcp(u16),
    Udp(u16),
}

/// Returns the pod's mount path for a volume that backs a drive or a share. The path is not mounted in the
/// guest.
pub fn get_mount_path(volume: &str) -> String {
    format!("/volumes/{volume}")
}

pub fn format_mac(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

impl DeviceConfig {
    pub fn vcpu_count(&self) -> u32 {
        self.topology.into_iter().fold(1, u32::saturating_mul)
    }

    /// Returns the drive with the lowest boot order.
    pub fn boot_drive(&self) -> Option<&Drive> {
        self.drives
            .iter()
            .min_by_key(|drive| drive.boot_order.unwrap_or(u16::MAX))
    }

    /// Returns the reason that the guest's memory cannot be snapshotted, if there is one.
    pub fn find_hibernation_blocker(&self) -> Option<String> {
        let share = self.shares.first()?;
        Some(format!(
            "filesystem {share} uses virtiofs, which shares guest memory with another process"
        ))
    }
}

impl DomainSpec {
    /// Returns the drive name and persistent name of each persistent drive.
    pub fn persistent_drives(&self) -> impl Iterator<Item = (&String, &String)> {
        self.drive_specs
            .iter()
            .filter_map(|(drive, drive_spec)| Some((drive, drive_spec.persistent_name.as_ref()?)))
    }

    pub fn claim_names(&self) -> impl Iterator<Item = &String> {
        self.drive_specs.values().filter_map(|drive_spec| {
            if let DriveSource::Claim(name) = &drive_spec.source {
                Some(name)
            } else {
                None
            }
        })
    }

    /// Returns the reason that the VM cannot start as a clone of a template, if there is one.
    pub fn find_clone_blocker(&self) -> Option<String> {
        let bridge = (self.binding == NetworkBinding::Bridge)
            .then(|| "its interface is a bridge, so the guest is configured with the pod's address".into());
        let claim = self
            .claim_names()
            .next()
            .map(|name| format!("it writes to the PersistentVolumeClaim {name}"));
        bridge.or(claim).or(self.device_config.find_hibernation_blocker())
    }
}
