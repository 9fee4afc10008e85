//! Defines labels, finalizers and object names.

/// The namespace that contains the snapshot encryption keys.
pub const SYSTEM_NAMESPACE: &str = "brood-system";
pub const OPERATOR_USER: &str = "brood:operator";

pub const POOL_LABEL: &str = "cocoonstack.io/pool";
/// Labels a VM node with its accelerator, `kvm` or `tcg`.
pub const ACCELERATOR_LABEL: &str = "brood.dev/accelerator";
/// An administrator sets this label to the same value on VM nodes whose CPUs are snapshot-compatible.
pub const SNAPSHOT_CLASS_LABEL: &str = "cocoonstack.io/snapshot-cpu-class";
/// A Node annotation with the comma-separated UIDs of the namespaces that have a VM on the node.
pub const TENANTS_ANNOTATION: &str = "brood.dev/tenants.v1";
/// A pod annotation with this prefix and a new ID requests a snapshot. Its value is the name under which the
/// snapshot is saved.
pub const SAVE_ANNOTATION: &str = "save.brood.dev/";
/// Bootstrap tokens in this group can join a node.
pub const BOOTSTRAP_GROUP: &str = "system:bootstrappers:brood";
pub const TAINT_KEY: &str = "virtual-kubelet.io/provider";
pub const TAINT_VALUE: &str = "cocoon";

pub const SET_LABEL: &str = "cocoonset.cocoonstack.io/name";
pub const ROLE_LABEL: &str = "cocoonset.cocoonstack.io/role";
pub const SLOT_LABEL: &str = "cocoonset.cocoonstack.io/slot";
pub const AGENT_CONTAINER: &str = "agent";

/// On a pod, this finalizer retains the VM until the operator has saved it. On a CocoonSet, it retains the
/// snapshot policy until then. On a VMSnapshot, it retains the object until the manifest is deleted from the
/// registry.
pub const FINALIZER: &str = "brood.dev/snapshots";

/// This pod finalizer blocks the successor pod until the disks are persisted.
pub const DISKS_FINALIZER: &str = "brood.dev/disks";
/// A VMSnapshot has one label with this prefix for each data volume that it contains.
pub const DISK_LABEL: &str = "disk.brood.dev/";

pub const VNC_PASSWORD_KEY: &str = "password";
/// The data key under which a namespace's encryption key is stored in its Secret.
pub const KEY_FIELD: &str = "key";
pub const HOSTS_KEY: &str = "hosts";

/// Returns the name of a member's pod. `member` is a slot number or a toolbox name.
pub fn member_pod_name(set: &str, member: impl std::fmt::Display) -> String {
    format!("{set}-{member}")
}

pub fn vnc_secret_name(pod: &str) -> String {
    format!("{pod}-vnc")
}

/// Returns the saved VM name that `image` would reference.
pub fn saved_vm_name(image: &str) -> &str {
    image.strip_suffix(":latest").unwrap_or(image)
}

pub fn vm_name(namespace: &str, pod: &str) -> String {
    format!("vk-{namespace}-{pod}")
}

/// Returns the name of the Secret that contains one namespace's encryption key.
pub fn key_secret_name(namespace_uid: &str) -> String {
    format!("snapshot-key-{namespace_uid}")
}

/// Returns the name of the Secret that contains the keys that `node` may use, indexed by namespace UID. The
/// corresponding Role has the same name.
pub fn node_keys_secret_name(node: &str) -> String {
    format!("node-keys-{node}")
}
