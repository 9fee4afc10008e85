//! The root file system, and the agent's own directories and mounts.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use nix::mount::MsFlags;

/// A directory in memory, where it cannot conflict with the image's files.
pub const STATE_DIRECTORY: &str = "/dev/.brood";

/// The block device that holds a container image's file system.
pub const ROOT_DEVICE: &str = "/dev/vda";

nix::ioctl_write_ptr!(resize_ext4, b'f', 16, u64);

pub fn mount(source: &str, target: &str, kind: &str, options: &str) -> Result<()> {
    fs_err::create_dir_all(target)?;
    nix::mount::mount(Some(source), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("mounting {source} on {target}"))
}

/// Resizes the root file system to fill its disk.
pub fn grow_root() -> Result<()> {
    let root = File::open("/")?;
    let blocks =
        File::open(ROOT_DEVICE)?.seek(SeekFrom::End(0))? / nix::sys::statvfs::fstatvfs(&root)?.block_size();
    // SAFETY: The ioctl reads one `u64`.
    unsafe { resize_ext4(root.as_raw_fd(), &blocks) }.context("growing the root file system")?;
    Ok(())
}
