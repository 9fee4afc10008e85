//! The observed state of a VM. It is persisted, so a new field needs a serde default.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    time::{Duration, SystemTime},
};

use brood_protocol::Address;
use brood_store::PushResult;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::DesiredState;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VmStatus {
    /// The ID of the request that this status reflects.
    pub request: String,
    pub phase: Phase,
    /// The error of the last failed operation, which is retried with backoff.
    #[serde(rename = "problem")]
    pub error: Option<VmError>,
    pub address: Option<Ipv4Addr>,
    /// The guest's `/etc/machine-id`, set from its first start.
    pub machine_id: Option<String>,
    /// The image, identified by digest.
    pub image: Option<String>,
    /// The current stage of a slow start.
    pub progress: Option<Progress>,
    /// Whether the guest runs, or was snapshotted, without an agent.
    #[serde(rename = "lacks_agent", default)]
    pub is_agentless: bool,
    /// Whether logs and attach use the serial console.
    #[serde(default)]
    pub has_console: bool,
    /// Whether the last start resumed running processes, as a wake or a fork does.
    #[serde(default)]
    pub is_restored: bool,
    pub started_at: Option<SystemTime>,
    #[serde(rename = "restarts")]
    pub restart_count: u32,
    #[serde(rename = "ending")]
    pub termination: Option<TerminationStatus>,
    /// The requested snapshots that have been taken.
    pub snapshots: BTreeMap<String, SnapshotStatus>,
    /// The ID and status of the last hibernation snapshot.
    pub hibernation: Option<(String, SnapshotStatus)>,
    /// The digest of the last pushed manifest, whose packs the next push can reuse.
    pub last_pushed: Option<String>,
    /// The address that the guest is configured with, if it is not the fixed address.
    #[serde(rename = "held", default)]
    pub bridge_address: Option<Address>,
    /// The token of the last network change that was applied.
    #[serde(rename = "rewired", default)]
    pub applied_network_change: Option<String>,
    #[serde(default)]
    pub disks: PersistentDiskStatus,
    /// The ID of the checkpoint snapshot after which the VM is paused.
    #[serde(rename = "paused", default)]
    pub paused_for: Option<String>,
    /// Whether the VM hibernated because it was idle, in which case it wakes on its next use.
    #[serde(default)]
    pub is_idle: bool,
    /// Rollback targets, oldest first. The node caches their chunks while it has space.
    #[serde(rename = "cached", default)]
    pub cached_checkpoints: Vec<String>,
}

/// The save state of a VM's persistent drives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PersistentDiskStatus {
    /// The last save that is durable on this node.
    pub saved: Option<DiskSave>,
    /// The last save that was pushed, and its manifest digest.
    pub pushed: Option<(DiskSave, String)>,
    /// Whether the guest has run since the last save.
    #[serde(rename = "are_behind")]
    pub has_unsaved_writes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskSave {
    pub id: String,
    /// The sequence number, starting at 1.
    pub number: u32,
}

impl PersistentDiskStatus {
    pub fn get_unpushed_save(&self) -> Option<&DiskSave> {
        self.saved
            .as_ref()
            .filter(|save| self.pushed.as_ref().is_none_or(|(pushed, _)| pushed != *save))
    }

    /// Returns the pushed save that does not have a VMSnapshot yet.
    pub fn get_unregistered_save(&self, desired: &DesiredState) -> Option<&(DiskSave, String)> {
        self.pushed.as_ref().filter(|(save, _)| {
            desired.persist_disks && desired.registered_disk_save.as_ref() != Some(&save.id)
        })
    }

    /// Returns whether all guest writes are pushed and registered, so that the VM's next pod will find them.
    pub fn is_synced(&self, desired: &DesiredState) -> bool {
        !desired.persist_disks
            || !(self.has_unsaved_writes
                || self.get_unpushed_save().is_some()
                || self.get_unregistered_save(desired).is_some())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Starting,
    Running,
    /// The VM is durable on this node. [`VmStatus::hibernation`] shows whether it has also been pushed.
    Hibernated,
    /// The guest or its command has exited, and will be restarted.
    Stopped,
    Finished,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SnapshotStatus {
    /// How long the guest's processes were frozen.
    #[serde(rename = "paused")]
    pub pause_duration: Duration,
    pub pushed: Option<PushResult>,
    /// Whether the VM resumed before the other members of its checkpoint had paused.
    #[serde(rename = "has_lapsed", default)]
    pub is_inconsistent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminationStatus {
    #[serde(rename = "code")]
    pub exit_code: i32,
    pub reason: TerminationReason,
    pub message: String,
    pub started_at: Option<SystemTime>,
    #[serde(rename = "at")]
    pub finished_at: SystemTime,
}

/// Why a run of the VM ended. The serialized names are shown as Kubernetes reasons.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, IntoStaticStr)]
pub enum TerminationReason {
    Completed,
    Error,
    StartError,
    /// The guest's memory was lost together with the supervisor.
    VMLost,
    /// The VMM exited, or the guest violated the agent protocol.
    VMStopped,
    Unhealthy,
    Rebooted,
}

/// A failed operation, which the supervisor retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct VmError {
    pub reason: ErrorReason,
    pub message: String,
}

/// The operation that failed. The serialized names are shown as Kubernetes reasons and metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, IntoStaticStr)]
pub enum ErrorReason {
    ErrImageNeverPull,
    ErrImagePull,
    FailedMount,
    HibernateFailed,
    IdleSleepFailed,
    NetworkFailed,
    /// The VM resumed before the other members of its checkpoint had paused.
    PauseLapsed,
    PushFailed,
    RestoreFailed,
    /// A network change failed.
    RewireFailed,
    /// A save of the persistent disks failed.
    SaveFailed,
    SnapshotFailed,
    StartFailed,
    TerminateFailed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    #[serde(rename = "reason")]
    pub stage: ProgressStage,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, IntoStaticStr)]
pub enum ProgressStage {
    Pulling,
    Pulled,
    Booting,
}
