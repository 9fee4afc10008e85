//! A standalone supervisor without Kubernetes. It runs in the calling thread's network namespace, which must
//! not be the host's.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result};
use brood_supervisor_api::Client;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{Process, brood_command, create_scratch_dir};

pub struct Node {
    pub supervisor: Client,
    arguments: Vec<String>,
    process: Option<Child>,
    directory: TempDir,
}

impl Node {
    /// Starts a supervisor with an empty store and the pod CIDR 10.250.`number`.0/24.
    pub async fn start(number: u8, arguments: &[&str]) -> Result<Self> {
        let directory = create_scratch_dir()?;
        let ipam = json!({
            "type": "host-local",
            "subnet": format!("10.250.{number}.0/24"),
            "routes": [{ "dst": "0.0.0.0/0" }],
            "dataDir": directory.path().join("addresses"),
        });
        let plugin = json!({ "type": "bridge", "bridge": format!("pods{number}"), "isGateway": true, "forceAddress": true, "ipam": ipam });
        let network = json!({ "cniVersion": "0.4.0", "name": "test", "plugins": [plugin] });
        fs_err::create_dir(directory.path().join("networks"))?;
        fs_err::write(
            directory.path().join("networks/test.conflist"),
            network.to_string(),
        )?;
        let supervisor = Client::new(&directory.path().join("run"));
        let mut node = Self {
            supervisor,
            arguments: arguments.iter().map(|arg| (*arg).into()).collect(),
            process: None,
            directory,
        };
        node.restart().await.map(|()| node)
    }

    /// Returns the working directory, which is also the supervisor's `DOCKER_CONFIG`.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn store_dir(&self) -> PathBuf {
        self.path().join("data/store")
    }

    pub fn process(&self) -> Result<Process> {
        Ok(Process(
            self.process
                .as_ref()
                .and_then(Child::id)
                .context("the supervisor is not running")?
                .cast_signed(),
        ))
    }

    pub async fn kill(&mut self) -> Result<()> {
        match self.process.take() {
            Some(mut process) => Ok(process.kill().await?),
            None => Ok(()),
        }
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        // A private mount namespace ensures that no mount outlives the supervisor.
        let mut process = Command::new("unshare")
            .arg("--mount")
            .arg(brood_command().get_program())
            .args([
                "supervisor",
                "run",
                "--run-dir",
                "run",
                "--data-dir",
                "data",
                "--cni-conf-dir",
                "networks",
            ])
            .args(&self.arguments)
            .current_dir(self.path())
            .env("DOCKER_CONFIG", self.path())
            .env("NO_PROXY", "*")
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut log = BufReader::new(
            process
                .stderr
                .take()
                .context("the supervisor has no stderr pipe")?,
        )
        .lines();
        let mut startup_log = String::new();
        while !startup_log.contains("serving") {
            startup_log += &log
                .next_line()
                .await?
                .with_context(|| format!("the supervisor did not start: {startup_log}"))?;
        }
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                if !line.contains(" INFO ") {
                    eprintln!("{line}");
                }
            }
        });
        self.process = Some(process);
        Ok(())
    }
}

impl Drop for Node {
    /// The supervisor must exit before its directory can be removed.
    fn drop(&mut self) {
        let _ = self.process().and_then(Process::kill);
    }
}
