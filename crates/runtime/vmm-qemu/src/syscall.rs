//! Helpers for raw system calls.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

use nix::errno::Errno;

/// Converts the return value of a system call that creates a file descriptor.
pub fn to_owned_fd(result: libc::c_long) -> io::Result<OwnedFd> {
    let fd = i32::try_from(Errno::result(result)?).map_err(io::Error::other)?;
    // SAFETY: The descriptor was just created, so it has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
