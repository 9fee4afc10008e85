//! Client access to the cluster: an admin kubeconfig and a kubectl wrapper that uses it.

use std::{
    env,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::pki::{ADMIN, Pki};
use crate::{
    Home,
    dir::{ClusterDir, PRIVATE_MODE, PUBLIC_MODE, Settings, create_dir_with_mode, write_file_atomically},
    setup::programs,
};

pub fn write_client_files(home: &Home, dir: &ClusterDir, pki: &Pki, settings: &Settings) -> Result<()> {
    let kubeconfig = dir.kubeconfig();
    let cache = dir.path().join("kubectl-cache");
    write_file_atomically(
        &kubeconfig,
        pki.render_kubeconfig(ADMIN, &settings.api_url())?,
        0o600,
    )?;
    create_dir_with_mode(&cache, PRIVATE_MODE)?;
    let [user, group] = ["SUDO_UID", "SUDO_GID"].map(|name| env::var(name).ok()?.parse().ok());
    for path in [&kubeconfig, &cache] {
        fs_err::os::unix::fs::lchown(path, user, group)?;
    }
    write_file_atomically(
        &dir.kubectl(),
        render_kubectl_wrapper(programs::locate_program(home, "kubectl")?, &kubeconfig, &cache)?,
        PUBLIC_MODE,
    )
}

/// Renders the wrapper script. kubectl uses the last value of a repeated flag, so the user can override
/// `--kubeconfig`.
fn render_kubectl_wrapper(kubectl: PathBuf, kubeconfig: &Path, cache: &Path) -> Result<Vec<u8>> {
    let args = [
        &*kubectl,
        "--kubeconfig".as_ref(),
        kubeconfig,
        "--cache-dir".as_ref(),
        cache,
    ];
    let command = shlex::bytes::try_join(args.map(|arg| arg.as_os_str().as_bytes()))?;
    Ok([b"#!/bin/sh\nexec ", &command[..], b" \"$@\"\n"].concat())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::host;

    #[test]
    fn wrapper_quotes_paths_and_arguments() {
        let special_path = "/it's a \"$HOME\" `id`/config";
        let script = String::from_utf8(
            render_kubectl_wrapper("echo".into(), special_path.as_ref(), "/c  d".as_ref()).unwrap(),
        );
        let output =
            host::run_command(Command::new("sh").args(["-c", &script.unwrap(), "kubectl", "a  *"])).unwrap();
        assert_eq!(
            output,
            format!("--kubeconfig {special_path} --cache-dir /c  d a  *\n").into_bytes()
        );
    }
}
