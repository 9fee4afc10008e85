//! A cluster that `brood up` starts, and that is destroyed on drop.

use std::{
    io::Write,
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use tempfile::TempDir;

use crate::{Process, worker};

/// These addresses are reachable only in the cluster's network namespace.
pub const REGISTRY: &str = "http://10.87.0.1:5000";

pub const API_SERVER: &str = "https://10.87.0.1:6443";

pub struct Cluster {
    directory: TempDir,
}

/// Returns a command for the `brood` binary in this executable's target directory.
pub fn brood_command() -> Command {
    let current_exe = std::env::current_exe().unwrap_or_default();
    Command::new(
        current_exe
            .ancestors()
            .map(|directory| directory.join("brood"))
            .find(|path| path.is_file())
            .unwrap_or("brood".into()),
    )
}

/// Creates a temporary directory outside /tmp, which is often a tmpfs. The name has a comma and spaces to
/// test quoting.
pub fn create_scratch_dir() -> Result<TempDir> {
    Ok(tempfile::Builder::new()
        .prefix("brood test, ")
        .tempdir_in("/var/tmp")?)
}

/// Runs `command` and returns its stdout, or an error that includes its stderr.
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Result<String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut stdin = child.stdin.take().context("the child has no stdin pipe")?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output()
    })?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed with {}: {stdout}{stderr}",
        output.status
    );
    Ok(stdout.trim_end().into())
}

impl Cluster {
    pub fn up(nodes: u8) -> Result<Self> {
        let cluster = Self::new()?;
        cluster.run_brood(&["up", "--no-egress", "--nodes", &nodes.to_string()])?;
        Ok(cluster)
    }

    /// Creates the cluster directory without starting the cluster.
    pub fn new() -> Result<Self> {
        Ok(Self {
            directory: create_scratch_dir()?,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Runs a `brood` subcommand with `--dir` set to this cluster.
    pub fn run_brood(&self, arguments: &[&str]) -> Result<String> {
        run_with_input(brood_command().args(arguments).arg("--dir").arg(self.path()), b"")
    }

    pub fn kubectl_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path().join("bin/kubectl"));
        command.args(arguments);
        command
    }

    /// Returns a command that prints every version of `KIND/NAME`, starting with the current one. It uses a
    /// field selector, because a watch by name misses a change between kubectl's initial read and its watch.
    pub fn watch_command(&self, object: &str, format: &str, seconds: u32) -> Command {
        let (kind, name) = object.split_once('/').expect("KIND/NAME");
        let selector = format!("--field-selector=metadata.name={name}");
        let timeout_flag = format!("--request-timeout={seconds}s");
        self.kubectl_command(&["get", kind, &selector, &timeout_flag, "--watch", "-o", format])
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        run_with_input(&mut self.kubectl_command(arguments), b"")
    }

    /// Returns a kubeconfig with a new bootstrap token, for use in the cluster's network namespace.
    pub fn create_bootstrap_kubeconfig(&self) -> Result<String> {
        let mut token = brood_command();
        token
            .args(["node", "token", "--server", API_SERVER, "--kubeconfig"])
            .arg(self.path().join("kubeconfig"));
        run_with_input(&mut token, b"")
    }

    /// Imports an OCI layout into the cluster's registry.
    pub fn push_layout(&self, layout: &Path, name: &str) -> Result<()> {
        self.run_brood(&["image", "import", &layout.to_string_lossy(), name])
            .map(drop)
    }

    pub fn push_tree(&self, root: &Path, command: &str, name: &str) -> Result<()> {
        let layout = create_scratch_dir()?;
        brood_cluster::oci::write_layout(root, command, layout.path())?;
        self.push_layout(layout.path(), name)
    }

    pub fn init_process(&self) -> Result<Process> {
        Ok(Process(
            fs_err::read_to_string(self.path().join("init.pid"))?
                .trim()
                .parse()?,
        ))
    }

    /// Returns the component whose command line contains all of `patterns`.
    pub fn find_component(&self, patterns: &[&str]) -> Result<Process> {
        let matches = |process: &Process| {
            patterns
                .iter()
                .all(|pattern| process.command_line().contains(pattern))
        };
        self.init_process()?
            .children()
            .into_iter()
            .find(matches)
            .with_context(|| format!("no component matches {patterns:?}"))
    }

    /// Lists all QEMU processes, including standbys.
    pub fn list_qemus(&self) -> Result<Vec<Process>> {
        let processes = self
            .init_process()?
            .children()
            .into_iter()
            .flat_map(Process::children);
        Ok(processes
            .filter(|process| process.read_proc_file("comm").starts_with("qemu-system"))
            .collect())
    }

    /// Converts a path in the cluster's mount namespace into a path that the host can open.
    pub fn resolve_path(&self, path: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root{path}", self.init_process()?.0).into())
    }

    pub fn supervisor_client(&self, name: &str) -> Result<brood_supervisor_api::Client> {
        Ok(brood_supervisor_api::Client::new(
            &self.resolve_path(&format!("/run/brood/{name}"))?,
        ))
    }

    /// Moves this thread into the network namespace from which pods, nodes and the registry are reachable.
    pub fn enter_network(&self) -> Result<()> {
        Ok(setns(
            fs_err::File::open(format!("/proc/{}/ns/net", self.init_process()?.0))?,
            CloneFlags::CLONE_NEWNET,
        )?)
    }

    pub fn run_in_network<T: Send>(&self, operation: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let result = std::thread::scope(|scope| {
            scope
                .spawn(|| self.enter_network().and_then(|()| operation()))
                .join()
        });
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub fn query_worker(&self, address: &str, request: &str) -> Result<String> {
        self.run_in_network(|| worker::send_request(TcpStream::connect((address, worker::PORT))?, request))
    }

    pub fn print_logs(&self) {
        for entry in std::fs::read_dir(self.path().join("logs"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            if ["supervisor", "kubelet", "operator", "init"]
                .iter()
                .any(|component| name.contains(component))
            {
                let log = std::fs::read_to_string(entry.path()).unwrap_or_default();
                let lines: Vec<_> = log
                    .lines()
                    .map(|line| &line[..line.floor_char_boundary(400)])
                    .collect();
                eprintln!(
                    "--- {name}\n{}",
                    lines[lines.len().saturating_sub(25)..].join("\n")
                );
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        if let Err(error) = self.run_brood(&["down", "--destroy"]) {
            eprintln!("{error:#}");
        }
    }
}
