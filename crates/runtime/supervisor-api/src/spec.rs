//! The desired configuration and state of a VM. It is persisted, so a new field needs a serde default.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use brood_hardware::DomainSpec;
use brood_net::PodRef;
use brood_protocol::{File, Mount, Privileges, Volume};
use brood_registry::Login;
use brood_store::{Key, SnapshotName};
use brood_vmm::{BootMode, GuestOs, VmResources};
use serde::{Deserialize, Serialize};

use crate::VmPolicy;

/// Replaced in commands and environment values by the pod's address, which is unknown until the VM starts.
pub const POD_ADDRESS_PLACEHOLDER: &str = "\0pod address\0";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmSpec {
    /// The pod's UID is the VM's ID.
    pub pod: PodRef,
    /// The tenant whose snapshots the VM may read and create.
    pub tenant: String,
    /// The tenant's encryption key, once the node has it. It is never persisted.
    pub key: Option<Key>,
    #[serde(rename = "shape")]
    pub resources: VmResources,
    pub origin: Origin,
    #[serde(default)]
    pub startup: StartupOptions,
    pub hostname: String,
    /// Lines to append to `/etc/hosts`.
    pub extra_hosts: String,
    pub resolv_conf: String,
    pub network: Option<String>,
    pub workload: Workload,
    #[serde(default)]
    pub mounts: Vec<Mount>,
    /// The timeout for a guest agent response during a start or a snapshot.
    #[serde(rename = "patience")]
    pub agent_timeout: Duration,
    #[serde(rename = "wants")]
    pub desired: DesiredState,
    /// Opaque data with which the node registers the VM's last snapshot after its pod is deleted.
    #[serde(rename = "epitaph", default)]
    pub final_snapshot_metadata: Option<String>,
    /// Replaces the standard devices. `mounts` then supply the files for its drives and shares.
    #[serde(rename = "assembly", default)]
    pub domain: Option<DomainSpec>,
    /// The backing storage that the node resolved, keyed by drive name.
    #[serde(rename = "found", default)]
    pub resolved_drives: BTreeMap<String, ResolvedDrive>,
    /// Opaque data with which the node registers a save of the persistent drives.
    #[serde(rename = "ledger", default)]
    pub volume_owner: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ResolvedDrive {
    /// A raw disk on the host. A missing file is created with `size` bytes.
    Host { path: PathBuf, size: u64 },
    /// A persistent disk within a disk save.
    #[serde(rename = "Kept")]
    Persistent {
        snapshot: String,
        digest: String,
        disk: String,
    },
}

/// Options that control how the VM starts from its origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartupOptions {
    pub pull: PullPolicy,
    /// Registry credentials that are tried before the node's.
    pub logins: Vec<Login>,
    /// Boots the disk of a snapshot instead of restoring its memory.
    #[serde(rename = "boots")]
    pub cold_boot: bool,
    pub system: GuestOs,
    /// Overrides the firmware detected from the partition table.
    pub firmware: Option<BootMode>,
    pub vnc: Option<Vnc>,
}

/// Controls when an image reference is resolved against its registry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PullPolicy {
    #[default]
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vnc {
    pub port: u16,
    pub password: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Image {
        reference: String,
        /// Boots the image once for this tenant and these resources, and clones that template.
        from_template: bool,
    },
    Snapshot {
        id: String,
        /// The manifest digest. If it is `None`, the VM waits for the snapshot to be taken on this node.
        digest: Option<String>,
        /// Resumes the snapshotted VM under its identity, instead of starting a clone.
        keep_identity: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// Overrides the image's entry point.
    pub command: Option<Vec<String>>,
    /// Overrides the image's command.
    pub args: Option<Vec<String>>,
    pub env: Vec<(String, String)>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
    pub privileges: Privileges,
    pub stdin: bool,
    pub tty: bool,
    /// Keeps the VM running after the command exits.
    pub keep_alive: bool,
    pub restart: RestartPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DesiredState {
    /// An ID that is echoed in the status, so that the node can ignore stale statuses.
    pub request: String,
    pub power: PowerState,
    /// The snapshots to take. Each is retained while listed, and pushed to the registry if its value is true.
    pub snapshots: BTreeMap<String, bool>,
    #[serde(rename = "verdict", default)]
    pub probe_failure: Option<ProbeFailure>,
    /// A token. Each new value detaches the VM from its network and attaches it with the current CNI
    /// configuration.
    #[serde(rename = "rewire", default)]
    pub network_change: Option<String>,
    /// Saves the persistent drives periodically and when the VM stops.
    #[serde(rename = "keeps_disks", default)]
    pub persist_disks: bool,
    /// The ID of the last disk save that has a VMSnapshot. The next save is not pushed until the previous one
    /// has one.
    #[serde(rename = "recorded", default)]
    pub registered_disk_save: Option<String>,
    #[serde(default)]
    pub pause: Option<CheckpointPause>,
    /// The ID and digest of a snapshot that replaces the VM's hibernation snapshot.
    #[serde(rename = "revert", default)]
    pub rollback_target: Option<(String, String)>,
    /// The VM hibernates after this long without activity, and wakes on its next use.
    #[serde(rename = "idle", default)]
    pub idle_timeout: Option<Duration>,
}

/// Requests that the VM stay paused after a snapshot, so that several VMs form a consistent cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckpointPause {
    pub snapshot: String,
    /// After this timeout the VM resumes, and the snapshot is marked inconsistent.
    #[serde(rename = "limit")]
    pub timeout: Duration,
}

impl DesiredState {
    pub fn is_checkpoint(&self, snapshot: &str) -> bool {
        self.pause
            .as_ref()
            .is_some_and(|pause| pause.snapshot == snapshot)
    }

    /// Returns whether the VM stays paused after `snapshot`. A push request signals that all members have
    /// taken theirs.
    pub fn pauses_after(&self, snapshot: &str) -> bool {
        self.is_checkpoint(snapshot) && self.snapshots.get(snapshot) == Some(&false)
    }
}

/// Requests termination of one run of the VM, which has failed a probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeFailure {
    /// The restart count that identifies the failed run.
    #[serde(rename = "run")]
    pub restart_count: u32,
    #[serde(rename = "cause")]
    pub message: String,
    #[serde(rename = "grace")]
    pub grace_period: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PowerState {
    #[default]
    Run,
    Hibernate,
    /// Stops the VM permanently. The command gets SIGTERM and this grace period.
    Terminate(Duration),
}

impl VmSpec {
    pub fn policy(&self) -> VmPolicy {
        VmPolicy::for_domain(self.domain.as_ref())
    }

    /// Returns the mounts that the guest agent makes.
    pub fn guest_mounts(&self) -> &[Mount] {
        if self.policy().mounts_volumes_in_guest {
            &self.mounts
        } else {
            &[]
        }
    }

    /// Returns the files of the pod volume that backs a drive or a share.
    pub fn find_volume_files(&self, volume: &str) -> Option<&[File]> {
        let mount = self
            .mounts
            .iter()
            .find(|mount| mount.path == brood_hardware::get_mount_path(volume))?;
        if let Volume::Files(files) = &mount.volume {
            Some(files)
        } else {
            None
        }
    }

    pub fn has_persistent_drives(&self) -> bool {
        self.domain
            .as_ref()
            .is_some_and(|domain| domain.persistent_drives().next().is_some())
    }

    pub fn snapshot_name(&self, id: &str) -> SnapshotName {
        SnapshotName {
            tenant: self.tenant.clone(),
            id: id.to_owned(),
        }
    }
}
