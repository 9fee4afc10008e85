//! The size, boot mode and operating system of a guest.

use serde::{Deserialize, Serialize};

pub const VIDEO_MEMORY_SIZE: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VmResources {
    pub cpus: u32,
    /// The RAM size in bytes, a multiple of 1 MiB.
    pub memory: u64,
    /// The disk size in bytes, a multiple of 1 MiB.
    pub disk: u64,
}

impl std::fmt::Display for VmResources {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{} CPU, {}Mi of memory and {}Mi of storage",
            self.cpus,
            self.memory >> 20,
            self.disk >> 20
        )
    }
}

/// Selects a guest's standard devices. The profile, its devices and their addresses are part of the snapshot
/// format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineProfile {
    pub boot: BootMode,
    pub system: GuestOs,
    pub display: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BootMode {
    /// The built-in kernel, with the guest agent as PID 1.
    #[default]
    Agent,
    /// The image's kernel and init system.
    Kernel,
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestOs {
    #[default]
    Linux,
    Windows,
    Android,
}

impl BootMode {
    /// Returns whether the guest boots a full disk image, which may have no agent.
    pub fn is_firmware(self) -> bool {
        matches!(self, Self::Bios | Self::Uefi)
    }
}
