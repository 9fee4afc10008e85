//! Defines the `brood.dev/v1alpha1` VMSnapshot CRD. `kubectl explain` shows the doc comments in this file.

use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{names, objects::is_deleted};

/// The name of the resource is the snapshot ID.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "brood.dev",
    version = "v1alpha1",
    kind = "VMSnapshot",
    namespaced,
    shortname = "vmsnap",
    derive = "PartialEq",
    doc = "A complete snapshot in the registry. The snapshot is retained for as long as this object exists.",
    printcolumn(name = "VM", type_ = "string", json_path = ".spec.vm"),
    printcolumn(name = "Purpose", type_ = "string", json_path = ".spec.purpose"),
    printcolumn(name = "Digest", type_ = "string", json_path = ".spec.digest", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct VMSnapshotSpec {
    /// The name of the source VM.
    pub vm: String,
    /// The digest of the snapshot's manifest in the namespace's repository.
    #[schemars(regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a snapshot's digest cannot change"))]
    pub digest: String,
    /// Fork: sub-agents on other nodes started from the snapshot. Resume: the slot resumes from it if its pod
    /// is replaced. Saved: a set or a pod can use the value of vm as an image. Disks: it contains the data
    /// volumes of a VirtualMachine, which are listed in its labels. Checkpoint: it is one member of the
    /// Checkpoint that owns it. Restore: the slot is about to start from it or roll back to it. Stray: the
    /// pod named in `vm` pushed it but no VMSnapshot was created, so it is deleted immediately.
    pub purpose: Purpose,
    /// The UID of the VM's set, or of its pod if it had no set. For a VirtualMachine, this is the VM's
    /// identity.
    pub set_uid: String,
    /// The VM's index in its set. The main agent has slot 0.
    pub slot: u32,
    /// The toolbox name, which replaces the slot for a toolbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolbox: Option<String>,
    /// The node on which the snapshot was taken, and on which it restores fastest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The creation time in microseconds since the Unix epoch. A VM name resolves to its most recent
    /// snapshot.
    pub recorded_at: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Purpose {
    Fork,
    Resume,
    Saved,
    Disks,
    Checkpoint,
    Restore,
    Stray,
}

/// Identifies the VM that a snapshot belongs to. The type is persisted in pod annotations, so a new field
/// needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotOwner {
    pub vm: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    pub set_uid: String,
    pub slot: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolbox: Option<String>,
}

impl VMSnapshot {
    pub fn from_ref(
        snapshot_ref: &SnapshotRef,
        owner: SnapshotOwner,
        purpose: Purpose,
        node: Option<&str>,
        now: Timestamp,
    ) -> Self {
        let SnapshotOwner {
            vm,
            set,
            set_uid,
            slot,
            toolbox,
        } = owner;
        let digest = snapshot_ref.digest.clone();
        let node = node.map(Into::into);
        let recorded_at = now.as_microsecond();
        let mut snapshot = Self::new(
            &snapshot_ref.snapshot,
            VMSnapshotSpec {
                vm,
                digest,
                purpose,
                set_uid,
                slot,
                toolbox,
                node,
                recorded_at,
            },
        );
        snapshot
            .labels_mut()
            .extend(set.map(|set| (names::SET_LABEL.into(), set)));
        snapshot.finalizers_mut().push(names::FINALIZER.into());
        snapshot
    }

    /// Returns the names of the data volumes in this snapshot.
    pub fn disk_names(&self) -> impl Iterator<Item = &str> {
        self.labels()
            .keys()
            .filter_map(|label| label.strip_prefix(names::DISK_LABEL))
    }

    /// Returns the most recent saved snapshot that `image` references.
    pub fn find_latest<'a>(snapshots: impl IntoIterator<Item = &'a Self>, image: &str) -> Option<&'a Self> {
        let is_named = |snapshot: &&Self| {
            snapshot.spec.purpose == Purpose::Saved && snapshot.spec.vm == names::saved_vm_name(image)
        };
        snapshots
            .into_iter()
            .filter(is_named)
            .filter(|snapshot| !is_deleted(*snapshot))
            .max_by_key(|snapshot| snapshot.spec.recorded_at)
    }
}

crate::impl_object!(VMSnapshot);

/// Identifies a snapshot whose manifest is in the registry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRef {
    pub snapshot: String,
    pub digest: String,
}
