//! Packs the built-in images from directory trees and pushes them to a cluster's registry.

use std::{
    io,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use brood_registry::{Layout, Repository, layout};
use fs_err as fs;

/// Packs the tree at `root` into a one-layer image that runs `command`.
pub fn write_layout(root: &Path, command: &str, layout: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--file=-",
        "--sort=name",
        "--numeric-owner",
        "--exclude=./dev/*",
        ".",
    ]);
    let mut tar = tar
        .current_dir(root)
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run tar")?;
    let mut archive = tar.stdout.take().context("tar has no stdout pipe")?;
    Layout(layout.into()).write(&[command], |layer| io::copy(&mut archive, layer).map(drop))?;
    ensure!(tar.wait()?.success(), "tar cannot pack {}", root.display());
    Ok(())
}

pub async fn push_layout(layout: &Path, repository: &Repository) -> Result<()> {
    Layout(layout.into())
        .push(repository, &(Arc::new(|_| {}) as _))
        .await?;
    Ok(())
}

/// Hard-links the image's blobs into docker-registry's storage so that a push can skip them. Fails if
/// `layout` and `storage` are on different file systems.
pub(crate) fn link_blobs(layout: &Path, storage: &Path, name: &str) -> Result<()> {
    let layout = Layout(layout.into());
    let storage = storage.join("docker/registry/v2");
    for blob in layout::list_blobs(&layout.read_manifest()?.0) {
        let hex = blob.digest.trim_start_matches("sha256:");
        let data = storage.join(format!("blobs/sha256/{}/{hex}", &hex[..2]));
        let layer_link_dir = storage.join(format!("repositories/{name}/_layers/sha256/{hex}"));
        [&data, &layer_link_dir]
            .into_iter()
            .try_for_each(fs::create_dir_all)?;
        if !data.join("data").exists() {
            fs::hard_link(layout.get_blob_path(&blob.digest)?, data.join("data"))?;
        }
        fs::write(layer_link_dir.join("link"), &blob.digest)?;
    }
    Ok(())
}
