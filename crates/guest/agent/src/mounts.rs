//! Pod volumes. Each is an agent-managed directory that is bind-mounted at the pod's mount path.

use std::{
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use brood_protocol::{File, Mount, Volume};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

const MEMORY_VOLUME_ROOT: &str = "/dev/.brood/volumes";
const DISK_VOLUME_ROOT: &str = "/.brood-volumes";

#[derive(Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    /// Makes the mounts match `desired` exactly, so that a clone retains none of its parent's files.
    pub fn set(&mut self, mut desired: Vec<Mount>) -> Result<()> {
        desired.sort_by(|a, b| a.path.cmp(&b.path));
        for old in self
            .0
            .extract_if(.., |old| !desired.iter().any(|new| can_reuse_mount(old, new)))
        {
            // The user may already have unmounted it.
            let _ = umount2(old.path.as_str(), MntFlags::MNT_DETACH);
            if let Volume::Files(_) = old.volume {
                fs_err::remove_dir_all(get_backing_directory(&old))?;
            }
        }
        for new in desired {
            let existing_index = self.0.iter().position(|old| old.path == new.path);
            let prepare = || {
                populate_volume(&new).and_then(|()| {
                    if existing_index.is_none() {
                        bind_mount(&new)
                    } else {
                        Ok(())
                    }
                })
            };
            prepare().with_context(|| format!("mounting a volume on {}", new.path))?;
            self.0.retain(|old| old.path != new.path);
            self.0.push(new);
        }
        Ok(())
    }
}

/// Returns whether a mount can remain. A `subPath` is bound by inode, which an update replaces, so it is
/// remounted unless the volume no longer contains it.
fn can_reuse_mount(old: &Mount, new: &Mount) -> bool {
    let contains_sub_path =
        |file: &File| !new.sub_path.is_empty() && Path::new(&file.path).starts_with(&new.sub_path);
    let is_replaced =
        old != new && matches!(&new.volume, Volume::Files(files) if files.iter().any(contains_sub_path));
    let mount_key = |mount: &Mount| {
        (
            mount.path.clone(),
            get_backing_directory(mount),
            mount.sub_path.clone(),
            mount.read_only,
        )
    };
    mount_key(old) == mount_key(new) && !is_replaced
}

/// File volumes are keyed by mount path, because the name of a token volume differs between pods.
fn get_backing_directory(mount: &Mount) -> PathBuf {
    match &mount.volume {
        Volume::Files(_) => {
            Path::new(MEMORY_VOLUME_ROOT).join(mount.path.replace('%', "%25").replace('/', "%2f"))
        }
        Volume::Memory { name, .. } => Path::new(MEMORY_VOLUME_ROOT).join(name),
        Volume::Disk { name } => Path::new(DISK_VOLUME_ROOT).join(name),
    }
}

fn populate_volume(mount: &Mount) -> Result<()> {
    let directory = get_backing_directory(mount);
    let is_new = !directory.exists();
    fs_err::create_dir_all(&directory)?;
    match &mount.volume {
        Volume::Files(files) => {
            files
                .iter()
                .try_for_each(|file| write_file_atomically(&directory, file, mount.group))?;
            remove_stale_files(
                &directory,
                &files
                    .iter()
                    .map(|file| directory.join(&file.path))
                    .collect::<Vec<_>>(),
            )
        }
        Volume::Memory { size, .. } if is_new => {
            let options = size.map_or("mode=777".into(), |size| format!("mode=777,size={size}"));
            crate::filesystem::mount("tmpfs", &directory.to_string_lossy(), "tmpfs", &options)
        }
        Volume::Disk { .. } if is_new => Ok(fs_err::set_permissions(
            &directory,
            PermissionsExt::from_mode(0o777),
        )?),
        _ => Ok(()),
    }
}

/// Writes through a rename, so that a reader sees either the old or the new content.
fn write_file_atomically(directory: &Path, file: &File, group: Option<u32>) -> Result<()> {
    let path = directory.join(&file.path);
    let temporary_path = Path::new(MEMORY_VOLUME_ROOT).join(".draft");
    if std::fs::read(&path).is_ok_and(|content| content == file.content) {
        return Ok(());
    }
    fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
    fs_err::write(&temporary_path, &file.content)?;
    chown(&temporary_path, None, group)?;
    fs_err::set_permissions(
        &temporary_path,
        PermissionsExt::from_mode(file.mode | group.map_or(0, |_| 0o040)),
    )?;
    Ok(fs_err::rename(temporary_path, path)?)
}

fn remove_stale_files(directory: &Path, retained: &[PathBuf]) -> Result<()> {
    for entry in fs_err::read_dir(directory)? {
        let path = entry?.path();
        match (retained.iter().any(|file| file.starts_with(&path)), path.is_dir()) {
            (true, true) => remove_stale_files(&path, retained)?,
            (true, false) => {}
            (false, true) => fs_err::remove_dir_all(path)?,
            (false, false) => fs_err::remove_file(path)?,
        }
    }
    Ok(())
}

fn bind_mount(desired: &Mount) -> Result<()> {
    let source = get_backing_directory(desired).join(&desired.sub_path);
    let target = Path::new(&desired.path);
    if !source.exists() {
        fs_err::create_dir_all(&source)?;
        fs_err::set_permissions(&source, PermissionsExt::from_mode(0o777))?;
    }
    if source.is_dir() {
        fs_err::create_dir_all(target)?;
    } else if !target.exists() {
        fs_err::create_dir_all(target.parent().unwrap_or(target))?;
        fs_err::File::create(target)?;
    }
    mount(
        Some(&source),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )?;
    if desired.read_only {
        let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        mount(None::<&str>, target, None::<&str>, flags, None::<&str>)?;
    }
    Ok(())
}
