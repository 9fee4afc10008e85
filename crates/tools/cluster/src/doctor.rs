//! Read-only checks of the host's prerequisites. They do not require root.

use crate::setup::packages::path_if_exists;
use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
    thread,
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, unshare},
    unistd::geteuid,
};

use crate::{
    Home,
    setup::{list_built_assets, packages::PACKAGES, programs::BUNDLES},
};

#[derive(Clone, Debug)]
pub struct CheckResult {
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckStatus {
    Ok,
    /// A cluster can run, with the limitation described in `detail`.
    Warning,
    /// A prerequisite is missing, so no cluster can run.
    Missing,
}

impl CheckResult {
    fn ok(name: &str, detail: impl ToString) -> Self {
        Self {
            name: name.into(),
            status: CheckStatus::Ok,
            detail: detail.to_string(),
            fix: None,
        }
    }

    fn failed(name: &str, status: CheckStatus, detail: &str, fix: &str) -> Self {
        Self {
            name: name.into(),
            status,
            detail: detail.into(),
            fix: Some(fix.into()),
        }
    }

    fn from_path(name: &str, path: Option<PathBuf>, fix: &str) -> Self {
        match path {
            Some(path) => Self::ok(name, path.display()),
            None => Self::failed(name, CheckStatus::Missing, "not found", fix),
        }
    }
}

pub fn run_host_checks(home: &Home) -> Vec<CheckResult> {
    const SETUP: &str = "sudo brood setup";

    let mut results = vec![
        check_root(),
        check_architecture(),
        check_namespaces(),
        check_bridge_netfilter(),
        CheckResult::from_path("FUSE", path_if_exists("/dev/fuse"), "sudo modprobe fuse"),
        CheckResult::from_path("tap devices", path_if_exists("/dev/net/tun"), "sudo modprobe tun"),
    ];
    results.extend(PACKAGES.map(|package| CheckResult::from_path(package.name, (package.locate)(), SETUP)));
    results.extend(BUNDLES.map(|bundle| CheckResult::from_path(bundle.name, bundle.find_dir(home), SETUP)));
    results.extend(
        list_built_assets(home)
            .map(|asset| CheckResult::from_path(asset.name, path_if_exists(&asset.path), SETUP)),
    );
    results
}

fn check_root() -> CheckResult {
    if geteuid().is_root() {
        return CheckResult::ok("root", "yes");
    }
    CheckResult::failed(
        "root",
        CheckStatus::Warning,
        "setup, up and down need root",
        "run them with sudo",
    )
}

fn check_architecture() -> CheckResult {
    match ARCH {
        "x86_64" => CheckResult::ok("architecture", "x86-64"),
        other => CheckResult::failed(
            "architecture",
            CheckStatus::Missing,
            other,
            "use an x86-64 machine",
        ),
    }
}

fn check_namespaces() -> CheckResult {
    const NAME: &str = "namespaces";
    // The namespaces are created on a temporary thread so that they are destroyed when it exits.
    let clone_flags = CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET;
    match thread::spawn(move || unshare(clone_flags)).join() {
        Ok(Ok(())) => CheckResult::ok(NAME, "pid, mount and network"),
        Ok(Err(Errno::EPERM)) if !geteuid().is_root() => CheckResult::failed(
            NAME,
            CheckStatus::Warning,
            "only root can check them",
            "sudo brood doctor",
        ),
        _ => CheckResult::failed(
            NAME,
            CheckStatus::Missing,
            "PID, mount and network namespaces cannot be created",
            "run on the host, or in a privileged container",
        ),
    }
}

/// Checks for `br_netfilter` without loading it, because it changes filtering on the host's own bridges.
fn check_bridge_netfilter() -> CheckResult {
    const NAME: &str = "br_netfilter";
    if Path::new("/proc/sys/net/bridge").exists() {
        return CheckResult::ok(NAME, "loaded");
    }
    let limitation = "not loaded, so a VM cannot reach a VM on its own node through a Service";
    CheckResult::failed(
        NAME,
        CheckStatus::Warning,
        limitation,
        "sudo modprobe br_netfilter",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_asset_is_reported_with_fix() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home(dir.path().into());
        let check_kernel = || {
            run_host_checks(&home)
                .into_iter()
                .find(|result| result.name == "guest kernel")
                .unwrap()
        };
        assert_eq!(
            (check_kernel().status, check_kernel().fix.as_deref()),
            (CheckStatus::Missing, Some("sudo brood setup"))
        );
        fs_err::create_dir_all(home.kernel_dir()).unwrap();
        assert_eq!(
            (check_kernel().status, check_kernel().fix),
            (CheckStatus::Ok, None)
        );
    }
}
