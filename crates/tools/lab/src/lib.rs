//! Provisions a bare machine as a GitOps node from one YAML file. `docs/lab.md` is the manual.
//!
//! ```text
//! upstream ──sync──► mirror ──pin──► Pipeline ──► registry
//!     ▲                │  ▲              │
//!     └─────flush──────┤  └───commit─────┘
//!                      └──► Argo CD ──► the runtime namespace
//! ```
//!
//! Each step compares the desired state with the observed state, and returns a [`Report`]. With
//! [`Mode::Apply`] it also applies the changes.

mod benchmark;
mod cluster;
pub mod config;
mod host;
mod image;
mod infra;
mod install;
mod k3s;
mod loader;
mod mirror;
mod pipeline;
mod proxy;
mod report;
mod tools;
mod yaml;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
pub use install::Product;
pub use report::{Finding, Report, State};
use tokio::sync::OnceCell;

use crate::{
    cluster::Cluster,
    config::{Config, Node, Target},
    host::Host,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Shows the pending changes without applying them.
    Plan,
    /// Shows the pending changes and also checks the health of existing resources.
    Status,
    Apply,
}

pub struct Options {
    /// Overrides the user's ssh configuration.
    pub ssh_config: Option<PathBuf>,
    /// `kubeconfig` and `context` override `kubeRoute`.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Overrides the timeouts in the configuration.
    pub timeout: Option<Duration>,
    /// The timeout for operations that have none in the configuration.
    pub default_timeout: Duration,
    /// Whether to wait until workloads are ready.
    pub wait: bool,
    /// A callback that receives each step's description and each line of a job's log.
    pub progress: fn(&str),
}

/// One target, with the connection to its node.
pub struct Lab {
    config: Config,
    node: Node,
    target: Target,
    options: Options,
    cluster: OnceCell<Cluster>,
}

impl Lab {
    pub fn new(config: Config, node: Option<&str>, lane: Option<&str>, options: Options) -> Result<Self> {
        let target = config.select_target(node, lane)?.clone();
        let node = config
            .nodes
            .get(&target.node)
            .context("the target has no node")?
            .clone();
        Ok(Self {
            config,
            node,
            target,
            options,
            cluster: OnceCell::new(),
        })
    }

    /// Runs every step in order. When applying, it stops at the first step that ends unhealthy.
    pub async fn reconcile_all(&self, mode: Mode) -> Result<Report> {
        let mut report = Report::default();
        macro_rules! step {
            ($name:literal, $work:expr) => {
                self.report_progress(concat!("== ", $name));
                report
                    .findings
                    .extend(Box::pin($work).await.context($name)?.findings);
                if mode == Mode::Apply && !report.is_healthy() {
                    return Ok(report);
                }
            };
        }
        step!("k3s", self.reconcile_k3s(mode));
        if mode != Mode::Apply && report.findings.iter().any(k3s::is_absent) {
            report.add(
                "the cluster",
                State::Create,
                "its objects can be compared once k3s runs",
            );
            return Ok(report);
        }
        step!("the registry and the proxy", self.reconcile_node_infra(mode));
        step!("the tools image", self.reconcile_tools_image(mode));
        step!("Tekton", self.reconcile_product(Product::Tekton, mode));
        step!("Argo CD", self.reconcile_product(Product::Argo, mode));
        step!("the mirror and the Pipeline", self.reconcile_target_infra(mode));
        step!("Brood", self.reconcile_vm_node(mode));
        step!("the build", self.run_build(None, mode));
        Ok(report)
    }

    fn host(&self) -> Host<'_> {
        Host {
            route: &self.node.route,
            options: &self.options,
        }
    }

    async fn cluster(&self) -> Result<&Cluster> {
        self.cluster.get_or_try_init(|| Cluster::connect(self)).await
    }

    fn report_progress(&self, text: &str) {
        (self.options.progress)(text);
    }
}

impl Options {
    fn effective_timeout(&self, configured_seconds: Option<u32>) -> Duration {
        let configured = configured_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        self.timeout.or(configured).unwrap_or(self.default_timeout)
    }
}

/// Returns the SHA-256 of `data` in hexadecimal.
fn sha256(data: impl AsRef<[u8]>) -> String {
    brood_registry::digest(data.as_ref()).split_off("sha256:".len())
}

/// Converts arbitrary text into a fragment of a Kubernetes name.
fn slugify(text: &str) -> String {
    text.to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
        .trim_matches('-')
        .into()
}

/// Returns the elements of a JSON array, or an empty slice for any other value.
fn json_array(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the content of a JSON string, or an empty string for any other value.
fn json_str(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
