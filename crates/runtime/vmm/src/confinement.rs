//! The isolation of a VMM process from the host and from other VMs.

use std::os::fd::OwnedFd;

use crate::Cgroup;

/// The user, network namespace and cgroup of a VMM process.
pub struct Confinement {
    /// The UID and GID. No other process should use it.
    pub uid: u32,
    pub network_namespace: Option<OwnedFd>,
    pub cgroup: Option<Cgroup>,
}

impl Confinement {
    /// Picks a UID from a range that systemd and common subordinate ID configurations leave unused.
    pub fn random_uid() -> u32 {
        rand::random_range(0x7000_0000..0x7ffe_0000)
    }
}
