//! The built-in guest kernel, and an initramfs with `brood-guest` and its kernel modules.

use std::{
    fs::File,
    io::{self, Cursor, Write},
    path::Path,
};

use cpio::NewcBuilder;
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};

/// The statically linked `brood-guest` executable.
pub const AGENT_BINARY: &[u8] = include_bytes!(env!("BROOD_GUEST"));

pub struct BootFiles {
    pub kernel: File,
    pub initramfs: File,
    fingerprint: String,
}

impl BootFiles {
    /// Loads `vmlinuz` and `boot-modules/` from `directory`. Module file names sort in load order.
    pub fn load_state(directory: &Path) -> io::Result<Self> {
        let entry = |name: &str, mode, content| (NewcBuilder::new(name).mode(mode), Cursor::new(content));
        let mut entries = vec![
            entry("init", libc::S_IFREG | 0o755, AGENT_BINARY.to_vec()),
            entry("modules", libc::S_IFDIR | 0o755, vec![]),
        ];
        for module in fs_err::read_dir(directory.join("boot-modules"))? {
            let module = module?;
            let name = format!("modules/{}", module.file_name().display());
            entries.push(entry(&name, libc::S_IFREG | 0o644, fs_err::read(module.path())?));
        }
        let archive = cpio::write_cpio(entries.into_iter(), Cursor::new(Vec::new()))?.into_inner();
        let kernel = fs_err::read(directory.join("vmlinuz"))?;
        let fingerprint = blake3::Hasher::new()
            .update(&kernel)
            .update(&archive)
            .finalize()
            .to_string();
        Ok(Self {
            kernel: create_sealed_memfd(&kernel)?,
            initramfs: create_sealed_memfd(&archive)?,
            fingerprint,
        })
    }

    /// Returns a hash that changes whenever the kernel or the agent changes.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}

/// Creates a sealed memfd, so that no VMM can modify the file that all of them share.
fn create_sealed_memfd(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(
        "boot",
        MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
    )?);
    file.write_all(content)?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK),
    )?;
    Ok(file)
}
