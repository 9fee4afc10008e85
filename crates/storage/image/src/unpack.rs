//! Applies one layer to a directory, following the OCI image specification.
//!
//! Unpacking runs on a chrooted thread. The kernel therefore confines every path and link, and links resolve
//! as they will in the guest.

use std::{
    cell::Cell,
    collections::HashSet,
    io::{self, BufReader, Read},
    os::unix::fs::{PermissionsExt, lchown},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use nix::{
    sched::{CloneFlags, unshare},
    sys::{
        stat::{Mode, SFlag, UtimensatFlags, makedev, mknod, umask, utimensat},
        time::TimeSpec,
    },
};
use tar::{Archive, Entry, EntryType};

use crate::compression::Compression;

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..opq";
/// The overhead charged against the size limit for each entry and each parent directory.
const ENTRY_COST: u64 = 1024;
/// The limit for long names and extended attributes, which the tar reader buffers in memory.
const MAX_HEADER_SIZE: u64 = 1 << 20;
const BUFFER_SIZE: usize = 1 << 17;

/// Applies and deletes the layer file. Returns the unused part of `remaining_bytes`, or `None` if the layer
/// exceeds it.
pub fn apply_layer(path: &Path, root: &Path, remaining_bytes: u64) -> Result<Option<u64>> {
    let mut file = BufReader::with_capacity(BUFFER_SIZE, fs_err::File::open(path)?);
    fs_err::remove_file(path)?;
    match Compression::detect(&mut file)? {
        Some(compression) => apply_in_chroot(compression.decompress(file)?, root, remaining_bytes),
        None => apply_in_chroot(file, root, remaining_bytes),
    }
}

/// Applies an uncompressed tar stream, with the same result as [`apply_layer`].
pub fn apply_in_chroot(stream: impl Read + Send, root: &Path, remaining_bytes: u64) -> Result<Option<u64>> {
    run_in_chroot(root, || {
        apply_entries(BufReader::with_capacity(BUFFER_SIZE, stream), remaining_bytes)
    })
}

/// Runs `operation` with `root` as its root and working directory.
pub fn run_in_chroot<T: Send>(root: &Path, operation: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let chrooted = || {
        unshare(CloneFlags::CLONE_FS)?;
        nix::unistd::chroot(root)?;
        std::env::set_current_dir("/")?;
        umask(Mode::from_bits_truncate(0o022));
        operation()
    };
    std::thread::scope(|scope| scope.spawn(chrooted).join()).map_err(|_| anyhow!("the unpacker panicked"))?
}

/// A reader that fails once its byte limit is exhausted.
struct LimitedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let remainder = self.1.get().checked_sub(length as u64);
        self.1
            .set(remainder.ok_or_else(|| io::Error::other("a file's name and attributes take over 1 MiB"))?);
        Ok(length)
    }
}

fn apply_entries(stream: impl Read, mut remaining_bytes: u64) -> Result<Option<u64>> {
    let read_limit = Cell::new(MAX_HEADER_SIZE);
    let mut archive = Archive::new(LimitedReader(stream, &read_limit));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    archive.set_unpack_xattrs(true);
    // Whiteouts apply only to entries from lower layers.
    let mut layer_paths = HashSet::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        read_limit.set(entry.size().saturating_add(MAX_HEADER_SIZE));
        let path = to_absolute(&entry.path()?);
        let new = path
            .ancestors()
            .take_while(|ancestor| !layer_paths.contains(*ancestor));
        let overhead: u64 = new
            .map(|ancestor| ENTRY_COST + ancestor.as_os_str().len() as u64)
            .sum();
        let Some(remainder) =
            remaining_bytes.checked_sub(entry.size().saturating_add(overhead.max(ENTRY_COST)))
        else {
            return Ok(None);
        };
        remaining_bytes = remainder;
        let directory = path.parent().unwrap_or(&path);
        match path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix(WHITEOUT))
        {
            Some(OPAQUE) => apply_opaque_whiteout(directory, &layer_paths),
            Some("" | "." | "..") => Ok(()),
            Some(name) if layer_paths.contains(&directory.join(name)) => Ok(()),
            Some(name) => remove_path(&directory.join(name)),
            None => {
                layer_paths.extend(path.ancestors().map(Path::to_owned));
                fs_err::create_dir_all(directory).and_then(|()| create_entry(&mut entry, &path))
            }
        }
        .with_context(|| format!("at {}", path.display()))?;
    }
    Ok(Some(remaining_bytes))
}

fn to_absolute(path: &Path) -> PathBuf {
    Path::new("/")
        .components()
        .chain(path.components().filter(|chunk| *chunk != Component::CurDir))
        .collect()
}

fn create_entry(entry: &mut Entry<impl Read>, path: &Path) -> io::Result<()> {
    let kind = entry.header().entry_type();
    if !(kind.is_dir() && path.symlink_metadata().is_ok_and(|existing| existing.is_dir())) {
        remove_path(path)?;
    }
    let special = match kind {
        EntryType::Link => {
            return fs_err::hard_link(to_absolute(&entry.link_name()?.unwrap_or_default()), path);
        }
        EntryType::Fifo => SFlag::S_IFIFO,
        EntryType::Char => SFlag::S_IFCHR,
        EntryType::Block => SFlag::S_IFBLK,
        _ => return entry.unpack(path).map(drop),
    };
    let header = entry.header();
    let number = |field: io::Result<Option<u32>>| u64::from(field.ok().flatten().unwrap_or_default());
    mknod(
        path,
        special,
        Mode::empty(),
        makedev(number(header.device_major()), number(header.device_minor())),
    )?;
    lchown(path, header.uid()?.try_into().ok(), header.gid()?.try_into().ok())?;
    let modified = TimeSpec::new(header.mtime()?.cast_signed(), 0);
    utimensat(
        nix::fcntl::AT_FDCWD,
        path,
        &modified,
        &modified,
        UtimensatFlags::NoFollowSymlink,
    )?;
    fs_err::set_permissions(path, PermissionsExt::from_mode(header.mode()?))
}

fn apply_opaque_whiteout(directory: &Path, layer_paths: &HashSet<PathBuf>) -> io::Result<()> {
    if !directory
        .symlink_metadata()
        .is_ok_and(|existing| existing.is_dir())
    {
        return Ok(());
    }
    for child in fs_err::read_dir(directory)? {
        let child = child?.path();
        if layer_paths.contains(&child) {
            apply_opaque_whiteout(&child, layer_paths)
        } else {
            remove_path(&child)
        }?;
    }
    Ok(())
}

pub fn remove_path(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(existing) if existing.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}
