//! Switches from the initramfs to the image's root, and mounts the file systems that a container has.

use std::{
    os::{fd::AsRawFd, unix::fs::symlink},
    path::Path,
};

use anyhow::{Context, Result};
use brood_protocol::{DEFER_ROOT_OPTION, ToGuest, ToHost};
use nix::{
    kmod::{ModuleInitFlags, finit_module},
    mount::MsFlags,
    sys::socket::{AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket},
};

use crate::{
    channel::Channel,
    context::GuestContext,
    filesystem::{self, ROOT_DEVICE, STATE_DIRECTORY, mount},
    network,
};

const CHANNEL_DEVICE: &str = "/dev/vport0p1";
const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub fn boot() -> Result<GuestContext> {
    mount("devtmpfs", "/dev", "devtmpfs", "")?;
    let program = Path::new(STATE_DIRECTORY).join("brood-guest");
    fs_err::create_dir(STATE_DIRECTORY)?;
    fs_err::copy("/init", &program)?;
    load_modules()?;
    let mut channel = open_channel().context("opening the channel to the host")?;
    let defers_root = std::env::args().any(|arg| arg == DEFER_ROOT_OPTION);
    if defers_root {
        wait_for_root_disk(&mut channel)?;
    }
    enter_root()?;
    // Failure is not fatal, because the guest can run on the unresized file system.
    filesystem::grow_root().unwrap_or_else(|error| eprintln!("{error:#}"));
    network::configure().context("configuring the network")?;
    let mut context = GuestContext::new(channel, CGROUP_ROOT.as_ref(), &program, true)?;
    if defers_root {
        context.channel.send(&ToHost::Done)
    } else {
        context.channel.send_hello()
    }?;
    Ok(context)
}

/// Waits for `EnterRoot`. The host snapshots the guest here, and restores it with any image as its disk.
fn wait_for_root_disk(channel: &mut Channel) -> Result<()> {
    channel.send_hello()?;
    loop {
        for message in channel.receive()? {
            match message {
                ToGuest::EnterRoot => return Ok(()),
                _ => channel.send(&ToHost::Done)?,
            }
        }
    }
}

fn load_modules() -> Result<()> {
    let mut paths = fs_err::read_dir("/modules")?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        finit_module(fs_err::File::open(&path)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("loading {}", path.display()))?;
        fs_err::remove_file(path)?;
    }
    Ok(())
}

/// Opens the port, retrying on each uevent. The device appears after its driver loads, and can be opened only
/// shortly before the uevent that names it.
fn open_channel() -> Result<Channel> {
    let uevent_socket = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkKObjectUEvent,
    )?;
    bind(uevent_socket.as_raw_fd(), &NetlinkAddr::new(0, 1))?;
    loop {
        match Channel::open(CHANNEL_DEVICE) {
            Ok(channel) => return Ok(channel),
            Err(_) => nix::unistd::read(&uevent_socket, &mut [0; 256])?,
        };
    }
}

fn enter_root() -> Result<()> {
    // The inode tables already read as zeros, and initializing them would only enlarge snapshots.
    mount(ROOT_DEVICE, "/root", "ext4", "noinit_itable,discard")?;
    std::env::set_current_dir("/root")?;
    nix::mount::mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>)?;
    nix::unistd::chroot(".")?;

    mount("devtmpfs", "/dev", "devtmpfs", "")?;
    mount("devpts", "/dev/pts", "devpts", "gid=5,mode=620,ptmxmode=666")?;
    mount("shm", "/dev/shm", "tmpfs", "mode=1777")?;
    mount("mqueue", "/dev/mqueue", "mqueue", "")?;
    mount("proc", "/proc", "proc", "")?;
    mount("sysfs", "/sys", "sysfs", "")?;
    // Without `favordynmods`, each cgroup migration waits for an RCU grace period.
    mount("cgroup2", CGROUP_ROOT, "cgroup2", "favordynmods")?;
    for (link, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{link}"))?;
    }
    Ok(())
}
