//! Builds the guest kernel and the built-in images from Debian packages.

use std::{
    collections::HashSet,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use brood_registry::Layout;
use fs_err as fs;

use crate::{host, oci};

pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SUITE: &str = "bookworm";

/// The kernel modules that the guest agent loads before it mounts the root disk.
const BOOT_MODULES: [&str; 5] = [
    "virtio_pci",
    "virtio_blk",
    "virtio_net",
    "virtio_console",
    "tcp_diag",
];

pub const SYSTEMD_IMAGE: &str = "debian-systemd";

const MINIMAL_OPTIONS: [&str; 7] = [
    "--variant=minbase",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    // mmdebstrap copies these two from the host.
    r#"--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf""#,
];
const INCLUDE_TOOLS_OPTION: &str = "--include=python3,ca-certificates,procps,iproute2,curl";
/// The drivers for a Brood VM's devices and for the virtual network devices that containers use.
const DRIVERS: [&str; 24] = [
    "virtio/*",
    "block/*",
    "char/virtio_console.ko",
    "char/hw_random/*",
    "ata/*ahci.ko",
    "ata/libata.ko",
    "scsi/scsi_*.ko",
    "scsi/sd_mod.ko",
    "scsi/sr_mod.ko",
    "scsi/virtio_scsi.ko",
    "cdrom/*",
    "usb/storage/usb-storage.ko",
    "net/virtio_net.ko",
    "net/net_failover.ko",
    "net/tun.ko",
    "net/veth.ko",
    "net/ethernet/intel/e1000e/*",
    "usb/core/*",
    "usb/common/*",
    "usb/host/xhci*",
    "hid/*hid.ko",
    "hid/hid-generic.ko",
    "acpi/button.ko",
    "input/evdev.ko",
];

/// Creates `vmlinuz`, `boot-modules/NN-NAME.ko` in load order, and `lib/modules/VERSION` in `output_dir`.
pub fn build_kernel(scratch_dir: &Path, output_dir: &Path) -> Result<()> {
    let root = bootstrap(
        scratch_dir,
        &["--variant=extract", "--include=linux-image-cloud-amd64"],
    )?;
    let modules_dir = fs::read_dir(root.join("lib/modules"))?
        .next()
        .context("the kernel has no modules")??;
    let version = modules_dir.file_name().display().to_string();

    // kmod runs in the chroot, because the kernel package depends on it and the host may lack it.
    let kmod = |args: &[&str]| host::run_command(Command::new("chroot").arg(&root).args(args));
    kmod(&["/sbin/depmod", &version])?;
    let modprobe_output = [
        "/sbin/modprobe",
        "--set-version",
        &version,
        "--show-depends",
        "--all",
    ];
    let modprobe_output = String::from_utf8(kmod(&[modprobe_output, BOOT_MODULES].concat())?)?;
    let boot_modules = output_dir.join("boot-modules");
    fs::create_dir(&boot_modules)?;
    for (index, module) in parse_load_order(&modprobe_output).enumerate() {
        let name = module.rsplit('/').next().unwrap_or(module);
        fs::copy(root.join(module), boot_modules.join(format!("{index:02}-{name}")))?;
    }

    fs::rename(
        root.join(format!("boot/vmlinuz-{version}")),
        output_dir.join("vmlinuz"),
    )?;
    fs::create_dir_all(output_dir.join("lib/modules"))?;
    Ok(fs::rename(
        modules_dir.path(),
        output_dir.join("lib/modules").join(version),
    )?)
}

/// Returns the module paths in the output of `modprobe --show-depends`, without duplicates.
fn parse_load_order(modprobe_output: &str) -> impl Iterator<Item = &str> {
    let mut visited = HashSet::new();
    let files = modprobe_output
        .lines()
        .filter_map(|line| line.strip_prefix("insmod /")?.split(' ').next());
    files.filter(move |file| visited.insert(*file))
}

pub fn build_busybox_image(scratch_dir: &Path, output_dir: &Path) -> Result<()> {
    let package = bootstrap(scratch_dir, &["--variant=extract", "--include=busybox-static"])?;
    let root = scratch_dir.join("image");
    let directories = ["", "bin", "dev", "etc", "proc", "sys"].map(|name| (name, 0o755));
    for (name, mode) in directories.into_iter().chain([("root", 0o700), ("tmp", 0o1777)]) {
        fs::create_dir_all(root.join(name))?;
        fs::set_permissions(root.join(name), Permissions::from_mode(mode))?;
    }
    for (name, content) in [
        (
            "etc/passwd",
            "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
        ),
        ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ] {
        fs::write(root.join(name), content)?;
        fs::set_permissions(root.join(name), Permissions::from_mode(0o644))?;
    }
    fs::rename(package.join("bin/busybox"), root.join("bin/busybox"))?;
    host::run_command(
        Command::new("chroot")
            .arg(&root)
            .args(["/bin/busybox", "--install", "-s", "/bin"]),
    )?;
    oci::write_layout(&root, "sh", output_dir)
}

pub fn build_debian_image(scratch_dir: &Path, output_dir: &Path) -> Result<()> {
    oci::write_layout(
        &bootstrap(
            scratch_dir,
            &[&MINIMAL_OPTIONS[..], &[INCLUDE_TOOLS_OPTION]].concat(),
        )?,
        "bash",
        output_dir,
    )
}

/// Builds the systemd image with the generic kernel, because the cloud kernel lacks drivers for the `os:
/// windows` devices.
pub fn build_systemd_image(scratch_dir: &Path, output_dir: &Path) -> Result<()> {
    let system = "--include=systemd-sysv,systemd-resolved,udev,dbus,kmod,linux-image-amd64,cloud-init,cloud-guest-utils,\
        openssh-server,sudo,e2fsprogs,fdisk,grub-pc-bin,grub-efi-amd64-bin,mtools";
    let options = [
        INCLUDE_TOOLS_OPTION,
        system,
        "--dpkgopt=path-exclude=/lib/modules/*/kernel/drivers/*.ko",
        "--dpkgopt=path-exclude=/lib/modules/*/kernel/sound/*",
        r#"--setup-hook=mkdir -p "$1/etc/initramfs-tools/conf.d" && echo MODULES=list >"$1/etc/initramfs-tools/conf.d/brood""#,
    ];
    let drivers = DRIVERS.map(|path| format!("--dpkgopt=path-include=/lib/modules/*/kernel/drivers/{path}"));
    let root = bootstrap(
        scratch_dir,
        &[
            &MINIMAL_OPTIONS[..],
            &options,
            &drivers.each_ref().map(String::as_str),
        ]
        .concat(),
    )?;
    host::run_command(
        Command::new("chroot")
            .arg(&root)
            .args(["sh", "-ec", include_str!("make-system.sh")]),
    )?;
    oci::write_layout(&root, "/sbin/init", output_dir)
}

/// Converts the already built systemd image into a bootable disk image.
pub fn build_disk_image(scratch_dir: &Path, output_dir: &Path) -> Result<()> {
    let root = scratch_dir.join("root");
    let work_dir = scratch_dir.join("disk");
    let system = Layout(scratch_dir.with_file_name("images").join(SYSTEMD_IMAGE));
    let layer = system
        .read_manifest()?
        .0
        .layers
        .pop()
        .context("the image has no layer")?;
    let mut archive = tar::Archive::new(zstd::Decoder::new(fs::File::open(
        system.get_blob_path(&layer.digest)?,
    )?)?);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    archive.unpack(&root)?;
    fs::create_dir(&work_dir)?;

    let chroot_script = r#"mount -t tmpfs none "$1/mnt" && mkdir "$1/mnt/tree" "$1/mnt/out" &&
        mount --bind "$1" "$1/mnt/tree" && mount --bind "$2" "$1/mnt/out" && mount --rbind /dev "$1/dev" &&
        chroot "$1" sh -c "$3""#;
    let mut unshare = Command::new("unshare");
    host::run_command(
        unshare
            .args(["--mount", "sh", "-c", chroot_script, "sh"])
            .args([&root, &work_dir])
            .arg(include_str!("make-disk.sh")),
    )?;
    let mut convert = Command::new("qemu-img");
    host::run_command(
        convert
            .args(["convert", "-f", "raw", "-O", "qcow2", "disk", "disk.qcow2"])
            .current_dir(&work_dir),
    )?;
    Ok(Layout(output_dir.into()).write_disk(&work_dir.join("disk.qcow2"), &(Arc::new(|_| {}) as _))?)
}

/// Bootstraps a Debian root file system under `scratch_dir`, and returns its path.
pub fn bootstrap(scratch_dir: &Path, options: &[&str]) -> Result<PathBuf> {
    let root = scratch_dir.join("root");
    // A private mount namespace ensures that a killed mmdebstrap leaves no mounts for the cleanup to recurse
    // into.
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "mmdebstrap", "--keyring", KEYRING])
        .args(options)
        .arg(SUITE)
        .arg(&root);
    host::run_command(&mut command)?;
    Ok(root)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_order_is_deduplicated_with_dependencies_first() {
        let modprobe_output =
            "insmod /m/ring.ko \ninsmod /m/blk.ko \nbuiltin pci\ninsmod /m/ring.ko \ninsmod /m/net.ko x=1\n";
        assert_eq!(
            parse_load_order(modprobe_output).collect::<Vec<_>>(),
            ["m/ring.ko", "m/blk.ko", "m/net.ko"]
        );
    }
}
