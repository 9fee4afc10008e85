//! The agent's resources, which are the same whether it runs as PID 1 or as a service.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};

use crate::{
    channel::Channel,
    connections,
    filesystem::STATE_DIRECTORY,
    guest_info,
    identity::{Entropy, IdentityFiles},
    workload::Workload,
};

pub struct GuestContext {
    pub channel: Channel,
    pub entropy: Entropy,
    /// This is `None` if the guest OS manages its own identity.
    pub identity: Option<IdentityFiles>,
    pub sock_diag: File,
    pub workload: Workload,
    pub guest_info: guest_info::Server,
    /// Whether the agent runs as a service of the image's init system.
    pub is_service: bool,
}

impl GuestContext {
    /// `cgroups` is the root of the unified hierarchy, and `program` is the path of this executable.
    pub fn new(channel: Channel, cgroups: &Path, program: &Path, manages_identity: bool) -> Result<Self> {
        let is_service = std::process::id() != 1;
        fs_err::create_dir_all(STATE_DIRECTORY)?;
        Ok(Self {
            channel,
            entropy: Entropy::open()?,
            identity: manages_identity
                .then(IdentityFiles::install)
                .transpose()
                .context("preparing the identity files")?,
            sock_diag: connections::open_sock_diag()?,
            workload: Workload::create(cgroups, is_service).context("preparing the cgroup")?,
            guest_info: guest_info::Server::start(program).context("preparing guestinfo")?,
            is_service,
        })
    }
}
