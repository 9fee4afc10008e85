//! Lookup and execution of programs on the host.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access, geteuid};

/// Returns `PATH` followed by the `sbin` directories, which an unprivileged user's `PATH` omits.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).filter(|dir| dir.is_absolute());
    dirs.chain(["/usr/sbin".into(), "/sbin".into()]).collect()
}

/// Returns the first of `dirs` that contains all of `programs`.
pub fn find_dir_containing(programs: &[&str], dirs: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let is_program = |path: PathBuf| path.is_file() && access(&path, AccessFlags::X_OK).is_ok();
    dirs.into_iter()
        .find(|dir| programs.iter().all(|name| is_program(dir.join(name))))
}

pub fn find_program(program: &str) -> Option<PathBuf> {
    find_dir_containing(&[program], search_path()).map(|dir| dir.join(program))
}

/// Returns the existing CNI plugin directories in order of preference.
pub fn cni_bin_dirs() -> Vec<PathBuf> {
    ["/opt/cni/bin", "/usr/lib/cni"]
        .map(Path::new)
        .iter()
        .filter(|dir| dir.is_dir())
        .map(Into::into)
        .collect()
}

/// Runs `command` to completion and returns its standard output.
pub fn run_command(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed ({}):\n{}",
        output.status,
        tail_lines(&output.stderr)
    );
    Ok(output.stdout)
}

/// Returns the last lines of a program's output, which usually contain its error message.
pub fn tail_lines(output: &[u8]) -> String {
    const LINE_COUNT: usize = 15;
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(LINE_COUNT)..].join("\n")
}

pub fn require_root(action: &str) -> Result<()> {
    ensure!(geteuid().is_root(), "{action} requires root; run it with sudo");
    Ok(())
}

pub fn build_runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?)
}

#[cfg(test)]
mod tests {
    use std::{fs::Permissions, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn programs_are_resolved_from_one_directory() {
        let partial = tempfile::tempdir().unwrap();
        let complete = tempfile::tempdir().unwrap();
        for (dir, name) in [
            (&partial, "kubectl"),
            (&complete, "kubectl"),
            (&complete, "kube-proxy"),
        ] {
            let file = fs_err::File::create(dir.path().join(name)).unwrap();
            file.set_permissions(Permissions::from_mode(0o755)).unwrap();
        }
        let dirs = [partial.path().to_owned(), complete.path().to_owned()];
        assert_eq!(
            find_dir_containing(&["kubectl", "kube-proxy"], dirs.clone()).as_deref(),
            Some(complete.path())
        );
        assert_eq!(find_dir_containing(&["kubectl", "etcd"], dirs), None);
    }

    #[test]
    fn command_error_includes_stderr_tail() {
        let error = run_command(Command::new("sh").args(["-c", "seq 100 >&2; exit 3"]))
            .unwrap_err()
            .to_string();
        assert!(error.contains("exit status: 3):\n86\n"), "{error}");
        assert!(error.ends_with("\n100"), "{error}");
    }
}
