//! The `brood install` and `brood uninstall` commands. Doc comments in this file are the `--help` text.

use std::io::Write;

use anyhow::{Context, Result};
use brood_install::Values;
use clap::Args;

use crate::kube_options::KubeOptions;

#[derive(Args)]
pub struct Install {
    /// Print the objects as YAML without contacting a cluster
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    values: Values,
}

pub fn install(Install { dry_run, values }: Install, kube_options: &KubeOptions) -> Result<()> {
    values.validate()?;
    if dry_run {
        return Ok(std::io::stdout().write_all(brood_install::render_manifest(&values)?.as_bytes())?);
    }
    let summary = match &*values.image {
        "" => "Brood is installed without an operator. Run `brood operator`, or pass --image",
        _ => {
            "Brood is installed. Follow its operator with: kubectl rollout status -n brood-system deploy/brood-operator"
        }
    };
    apply_and_report(kube_options, summary, async |client| {
        brood_install::install(client, values).await
    })
}

pub fn uninstall(kube_options: &KubeOptions) -> Result<()> {
    apply_and_report(
        kube_options,
        "Brood is uninstalled. Resources, snapshots and keys are unchanged, and VMs keep running",
        brood_install::uninstall,
    )
}

/// Runs `operation`, which returns the names of the objects that it removed, and prints the result.
fn apply_and_report(
    kube_options: &KubeOptions,
    summary: &str,
    operation: impl AsyncFnOnce(&kube::Client) -> Result<Vec<String>>,
) -> Result<()> {
    let removed = kube_options.with_session(async |session| {
        let result = tokio::time::timeout(session.timeout, operation(&session.client)).await;
        result
            .ok()
            .with_context(|| format!("timed out after {:?}; run the command again", session.timeout))?
    })?;
    let lines = removed
        .iter()
        .map(|object_name| format!("{object_name} is removed"))
        .chain([summary.into()]);
    kube_options
        .output
        .print(&serde_json::json!({ "removed": removed }), lines)
}
