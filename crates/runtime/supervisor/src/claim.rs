//! A raw disk image or block device in a PersistentVolume on this host.

use std::{
    fs::File,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};

/// Opens and locks the disk, so that two VMs cannot write to it. If `size` is given, a missing or empty file
/// is created with that size.
pub fn open_disk(path: &Path, is_writable: bool, size: Option<u64>) -> Result<File> {
    // Other pods may write to the volume, so a symlink there must not be followed.
    let is_in_volume = path.ends_with(brood_hardware::CLAIM_FILE);
    let flags = libc::O_NONBLOCK | if is_in_volume { libc::O_NOFOLLOW } else { 0 };
    let size = size.filter(|_| is_writable && is_in_volume);
    let mut options = File::options();
    options
        .read(true)
        .write(is_writable)
        .create(size.is_some())
        .mode(0o600)
        .custom_flags(flags);
    let file = options
        .open(path)
        .with_context(|| format!("opening {}", path.display()))?;
    let metadata = file.metadata()?;
    ensure!(
        if is_in_volume {
            metadata.is_file()
        } else {
            metadata.file_type().is_block_device()
        },
        "{} is not a disk image or block device",
        path.display()
    );
    let locked = if is_writable {
        file.try_lock()
    } else {
        file.try_lock_shared()
    };
    locked
        .ok()
        .with_context(|| format!("another VM is using {}; stop that one first", path.display()))?;
    if let Some(size) = size.filter(|_| metadata.len() == 0) {
        file.set_len(size)?;
    }
    Ok(file)
}

/// Returns the file's mtime, or `None` for a block device, whose mtime does not track writes.
pub fn get_modified_time(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata()
        .ok()
        .filter(|metadata| metadata.is_file())?
        .modified()
        .ok()
}

/// Fails if the disk changed after the snapshot, because the guest's stale page cache would corrupt it.
pub fn check_unchanged(path: &Path, expected_time: SystemTime) -> Result<()> {
    ensure!(
        get_modified_time(path) == Some(expected_time),
        "{} was modified while the VM was hibernated; restart the VM, which discards its memory",
        path.display()
    );
    Ok(())
}
