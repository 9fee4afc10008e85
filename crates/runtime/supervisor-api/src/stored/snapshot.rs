//! Snapshot metadata. Its format version is that of the snapshot record that contains it.

use std::{collections::BTreeMap, net::Ipv4Addr};

use brood_hardware::DeviceConfig;
use brood_protocol::Address;
use brood_registry::RunConfig;
use brood_vmm::{BootMode, MachineProfile, Platform, VmResources};
use serde::{Deserialize, Serialize};

/// The JSON metadata of a snapshot. It is part of the snapshot format, so a new field needs a serde default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotMetadata {
    pub image: String,
    #[serde(default)]
    pub boot: BootMode,
    pub run_config: RunConfig,
    pub machine_id: Option<String>,
    /// This is present if the snapshot includes memory.
    pub guest: Option<GuestMetadata>,
    /// The boot metadata of each disk in a disk save. A disk's volumes are named `DISK/VOLUME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub disks: BTreeMap<String, SnapshotMetadata>,
}

impl SnapshotMetadata {
    /// Returns whether the snapshot has a running guest without an agent, which cannot get a new identity.
    pub fn is_agentless(&self) -> bool {
        self.guest.as_ref().is_some_and(|guest| guest.agent().is_none())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuestMetadata {
    #[serde(rename = "shape")]
    pub resources: VmResources,
    pub platform: Platform,
    #[serde(rename = "hardware", default)]
    pub profile: MachineProfile,
    /// The agent's protocol version, or 0 if the guest has no agent.
    pub protocol: u32,
    pub address: Option<Ipv4Addr>,
    pub command: CommandState,
    #[serde(default)]
    pub has_mounts: bool,
    /// Whether the agent still needs an identity.
    #[serde(rename = "isAnonymous", default)]
    pub needs_identity: bool,
    /// The extra `/etc/hosts` lines that were last sent to the guest.
    #[serde(default)]
    pub extra_hosts: String,
    #[serde(rename = "chassis", default, skip_serializing_if = "Option::is_none")]
    pub device_config: Option<DeviceConfig>,
    /// The address that the guest is configured with, if it is not the fixed address.
    #[serde(rename = "held", default, skip_serializing_if = "Option::is_none")]
    pub bridge_address: Option<Address>,
    /// The mtime of each host-file drive at the time of the snapshot.
    #[serde(rename = "claims", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claim_modified_times: BTreeMap<String, std::time::SystemTime>,
}

impl GuestMetadata {
    pub fn agent(&self) -> Option<u32> {
        Some(self.protocol).filter(|version| *version > 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CommandState {
    NotStarted,
    Running,
    #[serde(rename = "ended")]
    Exited,
}
