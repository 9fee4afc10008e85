//! Builds replacements for the images that a lab pulls, from Debian packages.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use brood_cluster::Home;
use brood_registry::Layout;
use fs_err as fs;
use serde_json::{Value, json};

use crate::{brood_command, run_with_input};

/// Returns a directory with the trees `stand-in`, `pause` and `docker`, and the layouts `tools.oci`,
/// `base.oci`, `registry.oci` and `stand-in.oci`. They are cached in the cargo target directory.
pub fn build_images() -> Result<PathBuf> {
    let scripts = [include_str!("make-trees.sh"), include_str!("stand-in.sh")];
    let version = &brood_registry::digest((scripts.concat() + include_str!("images.rs")).as_bytes())[7..15];
    let cache_dir = Path::new(brood_command().get_program()).with_file_name("../lab-images");
    fs::create_dir_all(&cache_dir)?;
    let lock = fs::File::open(&cache_dir)?;
    lock.lock()?;
    let output_dir = fs::canonicalize(&cache_dir)?.join(version);
    let staging_dir = cache_dir.join("draft");
    if output_dir.exists() {
        return Ok(output_dir);
    }
    fs::read_dir(&cache_dir)?.try_for_each(|old| fs::remove_dir_all(old?.path()))?;
    fs::create_dir(&staging_dir)?;
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--mount", "sh", "-c", scripts[0], "sh", scripts[1]])
        .current_dir(&staging_dir);
    for program in ["docker-registry", "containerd", "containerd-shim-runc-v2", "runc"] {
        unshare.arg(brood_cluster::ensure_program(
            &Home::from_env(),
            program,
            &|step| eprintln!("{step}"),
        )?);
    }
    run_with_input(&mut unshare, b"")?;
    let image_config = |user| json!({ "Entrypoint": ["/bin/stand-in"], "User": user });
    for (name, tree, settings) in [
        ("tools", "tools", json!({})),
        ("base", "base", json!({})),
        ("registry", "stand-in", image_config("0")),
        ("stand-in", "stand-in", image_config("999")),
    ] {
        let layout = Layout(staging_dir.join(format!("{name}.oci")));
        brood_cluster::oci::write_layout(&staging_dir.join(tree), "sh", &layout.0)?;
        configure_image(&layout, &settings)?;
    }
    fs::rename(staging_dir, &output_dir)?;
    Ok(output_dir)
}

/// Applies `settings` to the image config and adds a history, which buildah requires for layer caching.
fn configure_image(layout: &Layout, settings: &Value) -> Result<()> {
    let mut manifest: Value = serde_json::from_slice(&layout.read_manifest()?.1)?;
    let compressed = layout.get_blob_path(
        manifest["layers"][0]["digest"]
            .as_str()
            .context("the image has no layer")?,
    )?;
    // Debian's Docker does not support zstd layers.
    let uncompressed = Command::new("zstd").arg("-dc").arg(compressed).output()?.stdout;
    manifest["layers"][0] = layout.add_blob("application/vnd.oci.image.layer.v1.tar", &uncompressed)?;
    let old = layout.get_blob_path(
        manifest["config"]["digest"]
            .as_str()
            .context("the image has no configuration")?,
    )?;
    let mut config: Value = serde_json::from_slice(&fs::read(old)?)?;
    for (key, value) in settings.as_object().into_iter().flatten() {
        config["config"][key] = value.clone();
    }
    config["history"] = json!([{ "created": "2020-01-01T00:00:00Z", "created_by": "make-trees.sh" }]);
    manifest["config"] = layout.add_blob(
        "application/vnd.oci.image.config.v1+json",
        config.to_string().as_bytes(),
    )?;
    Ok(layout.set_manifest(manifest.to_string().as_bytes())?)
}
