//! The behaviour that differs between a VM that runs a workload and one that is a described machine.

/// Named properties of a VM. Code branches on these, so that a new kind of VM is one more constant here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VmPolicy {
    /// Whether the VM can be forked or saved as an image.
    pub supports_fork: bool,
    /// Whether the pod may have PersistentVolumeClaims, which can only back drives.
    pub supports_claims: bool,
    /// Whether the agent mounts the pod's volumes. Otherwise they back drives and virtiofs shares.
    pub mounts_volumes_in_guest: bool,
    /// Whether `resources.disk` sets the root disk's size. Otherwise each drive has its own size.
    pub sizes_root_disk: bool,
    /// Whether a guest reboot restarts the VM regardless of its restart policy.
    pub reboots_in_place: bool,
    /// Whether termination always shuts the guest OS down, even if the VM has a command.
    pub shuts_down_guest_os: bool,
    /// Whether pushes are journaled. Otherwise the node registers them from the VM's status.
    pub journals_pushes: bool,
    /// Whether the pod network must be attached while the image is prepared, for the user's cloud-init.
    pub prepares_on_pod_network: bool,
    /// Whether a clone counts as started only after it has regenerated its SSH host keys.
    pub awaits_host_keys: bool,
    /// Whether a VM whose node state was lost may start again from its origin. Otherwise that would replace
    /// its persistent disks with older content.
    pub restarts_from_origin: bool,
}

impl VmPolicy {
    /// A pod or an agent, which has the standard devices.
    pub const WORKLOAD: Self = Self {
        supports_fork: true,
        supports_claims: false,
        mounts_volumes_in_guest: true,
        sizes_root_disk: true,
        reboots_in_place: false,
        shuts_down_guest_os: false,
        journals_pushes: true,
        prepares_on_pod_network: false,
        awaits_host_keys: false,
        restarts_from_origin: true,
    };

    /// A VM with a `DomainSpec`, such as a KubeVirt VirtualMachineInstance.
    pub const DOMAIN: Self = Self {
        supports_fork: false,
        supports_claims: true,
        mounts_volumes_in_guest: false,
        sizes_root_disk: false,
        reboots_in_place: true,
        shuts_down_guest_os: true,
        journals_pushes: false,
        prepares_on_pod_network: true,
        awaits_host_keys: true,
        restarts_from_origin: false,
    };

    pub fn for_domain(domain: Option<&brood_hardware::DomainSpec>) -> Self {
        domain.map_or(Self::WORKLOAD, |_| Self::DOMAIN)
    }
}
