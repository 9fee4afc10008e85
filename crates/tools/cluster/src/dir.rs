//! A cluster's state directory and its persistent settings.

use std::{
    fs::Permissions,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use serde::{Deserialize, Serialize};

/// The presence of this file identifies a directory as a cluster directory.
const SETTINGS_FILE: &str = "brood-cluster.json";
const FORMAT_VERSION: u32 = 1;

// These subdirectories are accessible only to root.
pub const ETCD_DIR: &str = "etcd";
pub const KEYS_DIR: &str = "keys";
pub const LOGS_DIR: &str = "logs";
pub const NODES_DIR: &str = "nodes";
pub const REGISTRY_DIR: &str = "registry";

pub const PUBLIC_MODE: u32 = 0o755;
pub const PRIVATE_MODE: u32 = 0o700;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    format: u32,
    pub nodes: u8,
    pub egress: bool,
    /// The API server's port on the host's loopback interface, or 0 before the first start.
    pub port: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            format: FORMAT_VERSION,
            nodes: 1,
            egress: true,
            port: 0,
        }
    }
}

impl Settings {
    pub fn api_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }
}

pub struct ClusterDir(PathBuf);

impl ClusterDir {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(fs::canonicalize(path)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    pub fn kubectl(&self) -> PathBuf {
        self.0.join("bin/kubectl")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.0.join("init.pid")
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.0.join(LOGS_DIR).join(format!("{name}.log"))
    }

    /// Takes an exclusive lock that blocks any other `up` or `down` until the returned file is dropped.
    pub fn lock(&self) -> Result<fs::File> {
        let dir = fs::File::open(&self.0)?;
        dir.lock()?;
        Ok(dir)
    }

    /// Returns `None` for an empty directory, and an error for a directory that does not belong to a cluster.
    pub fn read_settings(&self) -> Result<Option<Settings>> {
        let path = self.0.join(SETTINGS_FILE);
        if !path.exists() {
            ensure!(
                fs::read_dir(&self.0)?.next().is_none(),
                "{} is not empty and is not a Brood cluster; choose another directory",
                self.0.display()
            );
            return Ok(None);
        }
        let corruption_message = || format!("{} is corrupt", path.display());
        let fields: serde_json::Value =
            serde_json::from_slice(&fs::read(&path)?).with_context(corruption_message)?;
        if fields["format"] != FORMAT_VERSION {
            bail!(
                "{} is not in format {FORMAT_VERSION}; use the version of Brood that wrote it",
                path.display()
            );
        }
        serde_json::from_value(fields).with_context(corruption_message)
    }

    pub fn save_settings(&self, settings: &Settings) -> Result<()> {
        write_file_atomically(&self.0.join(SETTINGS_FILE), serde_json::to_vec(settings)?, 0o644)
    }

    pub fn create_layout(&self) -> Result<()> {
        create_dir_with_mode(&self.0, PUBLIC_MODE)?;
        create_dir_with_mode(&self.0.join("bin"), PUBLIC_MODE)?;
        [ETCD_DIR, KEYS_DIR, LOGS_DIR, NODES_DIR, REGISTRY_DIR]
            .iter()
            .try_for_each(|name| create_dir_with_mode(&self.0.join(name), PRIVATE_MODE))
    }

    /// Deletes the directory. The settings file is removed last so that an interrupted deletion can be
    /// retried.
    pub fn delete(&self) -> Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.file_name() != SETTINGS_FILE {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(fs::remove_dir_all(&self.0)?)
    }
}

/// Creates a directory with exactly `mode`, regardless of the umask.
pub fn create_dir_with_mode(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(path)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

/// Replaces the file at `path` atomically, after syncing the new content to disk.
pub fn write_file_atomically(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let write = || -> Result<()> {
        let mut file =
            tempfile::NamedTempFile::new_in(path.parent().context("the path has no parent directory")?)?;
        file.write_all(content.as_ref())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_rejects_foreign_directory_and_unknown_format() {
        let temp = tempfile::tempdir().unwrap();
        let dir = ClusterDir::open(temp.path()).unwrap();
        assert_eq!(dir.read_settings().unwrap(), None);

        fs::write(temp.path().join("thesis.tex"), "").unwrap();
        assert!(
            dir.read_settings()
                .unwrap_err()
                .to_string()
                .contains("not a Brood cluster")
        );

        let settings = Settings {
            nodes: 3,
            ..Settings::default()
        };
        dir.save_settings(&settings).unwrap();
        assert_eq!(dir.read_settings().unwrap(), Some(settings));

        fs::write(temp.path().join(SETTINGS_FILE), r#"{"format":2}"#).unwrap();
        assert!(
            dir.read_settings()
                .unwrap_err()
                .to_string()
                .contains("not in format 1")
        );
    }

    #[test]
    fn released_format_round_trips() {
        let golden = include_str!("../../../../e2e/fixtures/golden/cluster-settings.jsonl");
        let decoded: super::Settings = serde_json::from_str(golden).unwrap();
        assert_eq!(serde_json::to_string(&decoded).unwrap(), golden.trim_end());
    }
}
