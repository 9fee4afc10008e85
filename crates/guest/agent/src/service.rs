//! Starts the agent as a service in a guest that booted its own init system.

use std::{
    os::{
        fd::{AsFd, FromRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
};

use anyhow::{Context, Result};
use brood_protocol::{CHANNEL_NAME, HEARTBEAT_PERIOD, Process};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{
    channel::Channel,
    context::GuestContext,
    filesystem::{self, ROOT_DEVICE, STATE_DIRECTORY, mount},
    network,
};

/// Regenerates SSH host keys, which clones must not share, and restarts journald, which caches the machine
/// ID.
const RENEW_IDENTITY_SCRIPT: &str = r#"
exec >/dev/null 2>&1
if [ "$1" = clone ]; then
  for key in /etc/ssh/ssh_host_*_key; do
    kind=${key#*ssh_host_}
    [ -e "$key" ] && rm -f "$key" "$key.pub" && kinds="$kinds ${kind%_key}"
  done
  for kind in $kinds; do ssh-keygen -q -t "$kind" -N '' -f "/etc/ssh/ssh_host_${kind}_key"; done
  # A recent sshd keeps its keys in memory.
  read -r pid </run/sshd.pid && kill -HUP "$pid"
fi
systemctl try-restart --no-block systemd-journald &"#;

pub fn start(manages_identity: bool) -> Result<GuestContext> {
    let cgroups = find_cgroup_root()?;
    // The agent moves to the root cgroup, which cannot be frozen.
    fs_err::write(cgroups.join("cgroup.procs"), "0")?;
    // A container image may have no network configuration and no tool that resizes its file system.
    if fs_err::metadata(ROOT_DEVICE).is_ok_and(|disk| {
        Path::new("/")
            .metadata()
            .is_ok_and(|root| root.dev() == disk.rdev())
    }) {
        for result in [network::configure(), filesystem::grow_root()] {
            result.unwrap_or_else(|error| eprintln!("brood-guest: {error:#}"));
        }
    }
    let mut context = GuestContext::new(
        open_channel()?,
        &cgroups,
        &std::env::current_exe()?,
        manages_identity,
    )?;
    // `Hello` is repeated, because a hibernation before the host reads it would lose it.
    let period = PollTimeout::try_from(HEARTBEAT_PERIOD)?;
    loop {
        context.channel.send_hello()?;
        if poll(
            &mut [PollFd::new(context.channel.as_fd(), PollFlags::POLLIN)],
            period,
        )? > 0
        {
            return Ok(context);
        }
    }
}

/// Returns the process to run after the identity changes under running services.
pub fn build_renewal_process(is_clone: bool) -> Process {
    Process {
        argv: [
            "sh",
            "-c",
            RENEW_IDENTITY_SCRIPT,
            "sh",
            if is_clone { "clone" } else { "booted" },
        ]
        .map(Into::into)
        .into(),
        env: vec![("PATH".into(), "/usr/bin:/bin".into())],
        ..Process::default()
    }
}

pub fn wait_for_process_exit(pid: i32) -> Result<()> {
    // SAFETY: The system call takes only integers. It fails if the process has exited.
    if let Ok(number @ 0..) = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }.try_into() {
        // SAFETY: The descriptor was just created, so it has no other owner.
        let process = unsafe { OwnedFd::from_raw_fd(number) };
        poll(
            &mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)],
            PollTimeout::NONE,
        )?;
    }
    Ok(())
}

fn find_cgroup_root() -> Result<std::path::PathBuf> {
    let fallback = format!("{STATE_DIRECTORY}/cgroup");
    // An existing mount is preferred, because mounting again would reset the init system's options.
    let mut candidates = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", &fallback]
        .map(Path::new)
        .into_iter();
    match candidates.find(|path| path.join("cgroup.controllers").exists()) {
        Some(mounted) => Ok(mounted.into()),
        None => mount("cgroup2", &fallback, "cgroup2", "").map(|()| Path::new(&fallback).into()),
    }
}

fn open_channel() -> Result<Channel> {
    let is_agent_port = |port: &fs_err::DirEntry| {
        std::fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim_end() == CHANNEL_NAME)
    };
    let port = fs_err::read_dir("/sys/class/virtio-ports")?
        .flatten()
        .find(is_agent_port);
    let path = format!(
        "/dev/{}",
        port.context("the virtio-serial port for the host channel was not found")?
            .file_name()
            .display()
    );
    Channel::open(&path).with_context(|| format!("opening {path}"))
}
