//! Classifies an unpacked image, and installs the agent in one that boots its own init system.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{INITRAMFS, KERNEL, unpack::run_in_chroot};

const MAX_BOOT_FILE: u64 = 512 << 20;
const AGENT_PATH: &str = "/usr/local/bin/brood-guest";
/// The unit starts last, so that a template captures a completed boot.
const AGENT_UNIT: &str = "\
[Unit]
Description=Brood's guest agent
After=systemd-user-sessions.service
StartLimitIntervalSec=0

[Service]
Type=idle
ExecStartPre=-/sbin/modprobe --all virtio_console virtio_net
ExecStart=/usr/local/bin/brood-guest serve
Restart=always
RestartSec=2
";

pub enum ImageKind {
    Container,
    /// An image with systemd. The value holds its kernel and optional initramfs, keyed by volume name.
    FullOs(Vec<(&'static str, Vec<u8>)>),
    /// A containerDisk. The value is the disk's path relative to the root, and contains no symlink.
    ContainerDisk(PathBuf),
}

pub fn detect_kind(root: &Path) -> Result<ImageKind> {
    run_in_chroot(root, || {
        if let Some(disk) = find_container_disk() {
            return Ok(ImageKind::ContainerDisk(disk));
        }
        let has_systemd = Path::new("/sbin/init")
            .canonicalize()
            .is_ok_and(|init| init.ends_with("systemd"));
        let Some(kernel) = find_newest_kernel().filter(|_| has_systemd) else {
            return Ok(ImageKind::Container);
        };
        let version = &kernel["vmlinuz".len()..];
        let initramfs = [
            format!("initrd.img{version}"),
            format!("initramfs{version}.img"),
            format!("initrd{version}"),
        ];
        let initramfs = initramfs
            .into_iter()
            .find(|name| Path::new("/boot").join(name).is_file());
        let read = |(volume, name): (&'static str, String)| {
            let path = Path::new("/boot").join(name);
            ensure!(
                path.metadata()?.len() <= MAX_BOOT_FILE,
                "{} exceeds {} MiB",
                path.display(),
                MAX_BOOT_FILE >> 20
            );
            Ok((volume, fs_err::read(path)?))
        };
        let files = [(KERNEL, kernel.clone())]
            .into_iter()
            .chain(initramfs.map(|name| (INITRAMFS, name)));
        Ok(ImageKind::FullOs(files.map(read).collect::<Result<_>>()?))
    })
}

/// Finds the single file in `/disk`. An image with `/bin` may use that directory for anything, so the file
/// must then have a disk extension.
fn find_container_disk() -> Option<PathBuf> {
    let entries = Vec::from_iter(std::fs::read_dir("disk").ok()?.flatten());
    let [entry] = &entries[..] else { return None };
    let has_disk_extension = entry
        .path()
        .extension()
        .is_some_and(|extension| ["qcow2", "img", "raw"].iter().any(|known| extension == *known));
    let is_disk = entry.file_type().ok()?.is_file() && (has_disk_extension || !Path::new("bin").exists());
    (is_disk && !Path::new("disk").is_symlink()).then(|| entry.path())
}

fn find_newest_kernel() -> Option<String> {
    let names = std::fs::read_dir("/boot")
        .ok()?
        .flatten()
        .filter(|entry| entry.path().is_file());
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let version = |name: &String| {
        Vec::from_iter(
            name.split(|c: char| !c.is_ascii_digit())
                .flat_map(str::parse::<u64>),
        )
    };
    names
        .filter(|name| name.starts_with("vmlinuz"))
        .max_by_key(version)
}

pub fn add_agent(root: &Path) -> Result<()> {
    let unit = "/etc/systemd/system/brood-guest.service";
    let wants_link = "/etc/systemd/system/multi-user.target.wants/brood-guest.service";
    run_in_chroot(root, || {
        for path in [AGENT_PATH, unit, wants_link].map(Path::new) {
            fs_err::create_dir_all(path.parent().unwrap_or(path))?;
            // An existing entry could be a device node, and writing to it would reach the host's device.
            crate::unpack::remove_path(path)?;
        }
        fs_err::write(AGENT_PATH, brood_vmm::AGENT_BINARY)?;
        fs_err::set_permissions(AGENT_PATH, PermissionsExt::from_mode(0o755))?;
        fs_err::write(unit, AGENT_UNIT)?;
        Ok(fs_err::os::unix::fs::symlink(unit, wants_link)?)
    })
}
