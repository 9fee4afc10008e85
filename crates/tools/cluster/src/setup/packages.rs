//! Dependencies that are installed with the system package manager.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use fs_err as fs;

use super::debian::KEYRING;
use crate::{Progress, host};

/// A system package. It is detected by its files instead of the dpkg database, so any installation method
/// works.
pub struct Package {
    pub name: &'static str,
    /// Returns the location of the package's files if they are installed.
    pub locate: fn() -> Option<PathBuf>,
}

pub const PACKAGES: [Package; 13] = [
    Package {
        name: "genisoimage",
        locate: || host::find_program("genisoimage"),
    },
    Package {
        name: "qemu-system-x86",
        locate: || host::find_program("qemu-system-x86_64"),
    },
    Package {
        name: "qemu-utils",
        locate: || host::find_program("qemu-img"),
    },
    Package {
        name: "ovmf",
        locate: || path_if_exists(brood_vmm_qemu::UEFI_FIRMWARE),
    },
    Package {
        name: "e2fsprogs",
        locate: || host::find_program("mke2fs"),
    },
    Package {
        name: "nftables",
        locate: || host::find_program("nft"),
    },
    Package {
        name: "iproute2",
        locate: || host::find_program("ip"),
    },
    Package {
        name: "util-linux",
        locate: || host::find_program("nsenter"),
    },
    Package {
        name: "slirp4netns",
        locate: || host::find_program("slirp4netns"),
    },
    Package {
        name: "mmdebstrap",
        locate: || host::find_program("mmdebstrap"),
    },
    Package {
        name: "ca-certificates",
        locate: || host::find_program("update-ca-certificates"),
    },
    Package {
        name: "debian-archive-keyring",
        locate: || path_if_exists(KEYRING),
    },
    Package {
        name: "containernetworking-plugins",
        locate: || host::find_dir_containing(&["bridge", "host-local"], host::cni_bin_dirs()),
    },
];

pub const CLUSTER_ONLY_PACKAGES: [&str; 1] = ["slirp4netns"];

pub fn path_if_exists(path: impl AsRef<Path>) -> Option<PathBuf> {
    path.as_ref().exists().then(|| path.as_ref().into())
}

pub fn install_missing(excluded_packages: &[&str], progress: Progress) -> Result<()> {
    // A second pass is needed because installing QEMU may remove a qemu-utils from a newer release.
    for _ in 0..2 {
        let missing = PACKAGES
            .iter()
            .filter(|package| !excluded_packages.contains(&package.name) && (package.locate)().is_none());
        let missing: Vec<_> = missing.map(|package| package.name).collect();
        if !missing.is_empty() {
            let names = missing.join(", ");
            progress(&format!("Installing {names}"));
            update_package_index();
            install(&missing)
                .with_context(|| format!("apt cannot install {names}; install them manually"))?;
        }
    }
    Ok(())
}

/// Extracts a package under `root`, because installing it would also start its services.
pub fn unpack(package: &str, scratch_dir: &Path, root: &Path) -> Result<()> {
    let downloads = scratch_dir.join("downloads");
    fs::create_dir(&downloads)?;
    update_package_index();
    host::run_command(apt_get().args(["download", package]).current_dir(&downloads))?;
    for archive in fs::read_dir(&downloads)? {
        host::run_command(
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(archive?.path())
                .arg(root),
        )?;
    }
    Ok(())
}

/// Errors are ignored, because one broken third-party source fails the whole update and the next step may
/// still succeed.
fn update_package_index() {
    let _ = host::run_command(apt_get().arg("update"));
}

fn install(packages: &[&str]) -> Result<()> {
    host::run_command(
        apt_get()
            .args(["install", "--yes", "--no-install-recommends"])
            .args(packages),
    )
    .map(drop)
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    // On a new machine, unattended upgrades often hold the dpkg lock.
    command
        .env("DEBIAN_FRONTEND", "noninteractive")
        .args(["-o", "DPkg::Lock::Timeout=300"]);
    command
}
