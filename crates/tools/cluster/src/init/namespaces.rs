//! Anonymous namespaces that are kept alive by file descriptors, and so are destroyed when init exits.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use fs_err as fs;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
};

use crate::{
    dir::{PRIVATE_MODE, create_dir_with_mode},
    plan,
};

const NONE: Option<&str> = None;

pub struct Namespace(fs::File);

impl Namespace {
    fn current(kind: &str) -> Result<Self> {
        Ok(Self(fs::File::open(format!("/proc/thread-self/ns/{kind}"))?))
    }

    /// Creates a network namespace without leaving the current one.
    pub fn new_network() -> Result<Self> {
        Self::current("net")?.run_inside(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot create a network namespace")?;
            Self::current("net")
        })
    }

    /// Runs `action` in this network namespace, and returns to the current one.
    pub fn run_inside<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let original = Self::current("net")?;
        setns(&self.0, CloneFlags::CLONE_NEWNET)?;
        let result = action();
        setns(&original.0, CloneFlags::CLONE_NEWNET)?;
        result
    }

    /// Returns a path through which any process in the cluster can open the namespace.
    pub fn path(&self) -> String {
        format!("/proc/1/fd/{}", self.0.as_raw_fd())
    }
}

/// Handles to the host's original namespaces.
pub struct HostNamespaces {
    pub network: Namespace,
    pub mounts: Namespace,
    /// The PID of init in the host's PID namespace.
    pub init_pid: String,
}

/// Moves this process into new mount and network namespaces. The new network namespace is the hub, which
/// connects the nodes.
pub fn unshare_from_host(init_pid: String) -> Result<HostNamespaces> {
    let host = HostNamespaces {
        network: Namespace::current("net")?,
        mounts: Namespace::current("mnt")?,
        init_pid,
    };
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
        .context("cannot create namespaces; see `brood doctor`")?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
        .context("cannot set mount propagation to private")?;
    fs::create_dir_all(plan::RUN_DIR)?;
    for (kind, target, options) in [
        ("proc", "/proc", None),
        ("tmpfs", plan::RUN_DIR, Some("mode=755")),
    ] {
        mount(
            Some(kind),
            target,
            Some(kind),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
            options,
        )
        .with_context(|| format!("cannot mount {target}"))?;
    }
    create_dir_with_mode(plan::GENERATED_DIR.as_ref(), PRIVATE_MODE)?;
    Ok(host)
}

/// Bind-mounts `source` over `target` in the cluster's mount namespace.
pub fn bind_mount(source: &str, target: &str) -> Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)
        .with_context(|| format!("cannot bind-mount {source} over {target}"))
}
