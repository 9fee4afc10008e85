//! Builds Brood's container image from this binary, Debian's network tools, CA certificates and BusyBox.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use super::{build_atomically, debian, lock_assets, packages};
use crate::{Home, Progress, host, oci};

const INSTALL_DIR: &str = "usr/lib/brood";

/// Writes the image to `layout` as an OCI layout.
pub fn build_container_image(home: &Home, layout: &Path, progress: Progress) -> Result<()> {
    host::require_root("building the image")?;
    let is_writable_target =
        !layout.exists() || layout.join("oci-layout").exists() || fs::read_dir(layout)?.next().is_none();
    ensure!(
        is_writable_target,
        "{} is not empty and is not an OCI layout; choose another directory",
        layout.display()
    );
    let _lock = lock_assets(home, progress)?;
    let tools = home.assets_dir().join("image-tools");
    if !tools.exists() {
        packages::install_missing(&packages::CLUSTER_ONLY_PACKAGES, progress)?;
        progress("Building the image's tools");
        build_atomically(home, &tools, build_image_tools)
            .context("cannot build the image's tools from Debian's archive")?;
    }
    progress("Packing the image");
    let scratch_dir = tempfile::tempdir_in(home.assets_dir())?;
    let root = scratch_dir.path().join("root");
    host::run_command(
        Command::new("cp")
            .args(["--archive", "--link"])
            .args([&tools, &root]),
    )?;
    add_program(&root)?;
    oci::write_layout(&root, "brood", layout)
}

fn build_image_tools(scratch_dir: &Path, output_dir: &Path) -> Result<()> {
    let root = debian::bootstrap(
        scratch_dir,
        &[
            "--variant=extract",
            "--include=iproute2,nftables,iptables,busybox-static,ca-certificates",
        ],
    )?;
    // BusyBox applets are linked only under unused names, so `ip` remains iproute2's.
    let script = "set -e; for name in $(/bin/busybox --list); do [ -e /bin/$name ] || [ -e /sbin/$name ] || \
        /bin/busybox ln -s busybox /bin/$name; done; /bin/mkdir -p /etc/ssl/certs; /bin/cat /usr/share/ca-certificates/mozilla/*.crt >/etc/ssl/certs/ca-certificates.crt
        /bin/rm -rf /usr/share/man /usr/share/locale /var/cache /var/lib/apt /usr/lib/*/gconv";
    host::run_command(
        Command::new("chroot")
            .arg(&root)
            .args(["/bin/busybox", "sh", "-c", script]),
    )?;
    fs::remove_dir(output_dir)?;
    Ok(fs::rename(root, output_dir)?)
}

/// Copies this binary with its shared libraries, which may be newer than the image's.
fn add_program(root: &Path) -> Result<()> {
    let program = std::env::current_exe()?;
    let install_dir = root.join(INSTALL_DIR);
    fs::create_dir_all(&install_dir)?;
    fs::copy(&program, install_dir.join("brood"))?;
    let listing = String::from_utf8(host::run_command(Command::new("ldd").arg(&program))?)?;
    for library in listing
        .split_whitespace()
        .filter(|arg| arg.starts_with('/'))
        .map(Path::new)
    {
        fs::copy(
            library,
            install_dir.join(
                library
                    .file_name()
                    .context("ldd printed a library path with no file name")?,
            ),
        )?;
    }
    let command = root.join("bin/brood");
    fs::write(
        &command,
        format!(
            "#!/bin/sh\nexec /{INSTALL_DIR}/ld-linux-x86-64.so.2 --library-path /{INSTALL_DIR} /{INSTALL_DIR}/brood \"$@\"\n"
        ),
    )?;
    Ok([&install_dir, &command]
        .iter()
        .try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)))?)
}
