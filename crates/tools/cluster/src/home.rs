//! The directory layout of an installation.

use std::{
    env,
    path::{self, PathBuf},
};

pub(crate) const HOME_VARIABLE: &str = "BROOD_HOME";

/// The root directory of one installation.
#[derive(Clone, Debug)]
pub struct Home(pub(crate) PathBuf);

impl Home {
    /// Returns `$BROOD_HOME`, or `/var/lib/brood` if it is unset.
    pub fn from_env() -> Self {
        Self::from_env_override().unwrap_or_else(|| Self("/var/lib/brood".into()))
    }

    pub(crate) fn from_env_override() -> Option<Self> {
        path::absolute(env::var_os(HOME_VARIABLE)?).ok().map(Self)
    }

    /// Returns the directory of downloaded and built assets, which all clusters share.
    pub fn assets_dir(&self) -> PathBuf {
        self.0.join("assets")
    }

    pub fn default_cluster_dir(&self) -> PathBuf {
        self.0.join("cluster")
    }

    /// Returns the data directory of a supervisor that runs outside `brood up`.
    pub fn default_node_dir(&self) -> PathBuf {
        self.0.join("node")
    }

    pub(crate) fn kernel_dir(&self) -> PathBuf {
        self.assets_dir().join("kernel")
    }

    pub(crate) fn images_dir(&self) -> PathBuf {
        self.assets_dir().join("images")
    }
}
