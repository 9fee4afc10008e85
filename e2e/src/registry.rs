//! A docker-registry on the loopback interface of the calling thread's network namespace.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use brood_cluster::Home;
use brood_registry::{Registries, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::create_scratch_dir;

pub struct Registry {
    pub address: String,
    process: Option<Child>,
    directory: TempDir,
}

impl Registry {
    pub fn start(port: u16) -> Result<Self> {
        Self::start_with(port, |_| {})
    }

    pub fn start_with(port: u16, configure: impl FnOnce(&mut Value)) -> Result<Self> {
        let directory = create_scratch_dir()?;
        let address = format!("127.0.0.1:{port}");
        let mut config = json!({
            "version": "0.1",
            "log": { "accesslog": { "disabled": true } },
            "storage": { "filesystem": { "rootdirectory": "storage" }, "delete": { "enabled": true } },
            "http": { "addr": address },
        });
        configure(&mut config);
        fs_err::write(directory.path().join("config.yml"), config.to_string())?;
        let mut registry = Self {
            address,
            process: None,
            directory,
        };
        registry.restart().map(|()| registry)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn storage_dir(&self) -> PathBuf {
        self.directory.path().join("storage")
    }

    pub async fn push_busybox(&self) -> Result<()> {
        Self::push(
            &self.url(),
            &Home::from_env().assets_dir().join("images/busybox"),
            "busybox",
        )
        .await
    }

    /// Pushes an OCI layout to any registry.
    pub async fn push(url: &str, layout: &Path, name: &str) -> Result<()> {
        let registries = Registries::new(&Settings {
            local: Some(url.into()),
            ca_files: vec![],
        })?;
        brood_cluster::oci::push_layout(layout, &registries.open(&format!("brood.local/{name}")).await?).await
    }

    /// Deletes the blobs that no manifest references.
    pub fn collect_garbage(&mut self) -> Result<()> {
        self.kill()?;
        crate::run_with_input(&mut self.command("garbage-collect")?, b"")?;
        self.restart()
    }

    fn command(&self, subcommand: &str) -> Result<Command> {
        let mut command = Command::new(brood_cluster::locate_program(
            &Home::from_env(),
            "docker-registry",
        )?);
        command
            .args([subcommand, "config.yml"])
            .current_dir(self.directory.path());
        Ok(command)
    }

    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    pub fn restart(&mut self) -> Result<()> {
        self.kill()?;
        let process = self.command("serve")?.stderr(Stdio::piped()).spawn()?;
        let process = self.process.insert(process);
        let mut log = BufReader::new(process.stderr.take().context("the registry has no stderr pipe")?)
            .lines()
            .map_while(Result::ok);
        log.find(|line| line.contains("listening on"))
            .context("the registry did not start")?;
        std::thread::spawn(move || log.count());
        Ok(())
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
