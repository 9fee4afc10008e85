//! Downloads and builds the runtime dependencies of an installed binary.
//!
//! Each asset is built in a scratch directory and renamed into place, so an asset that exists is complete.

pub(crate) mod container_image;
mod debian;
pub(crate) mod packages;
pub(crate) mod programs;
mod upstream;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use crate::{Home, Progress, host};

/// An asset that is built from Debian's packages.
pub(crate) struct BuiltAsset {
    pub name: &'static str,
    pub path: PathBuf,
    build: fn(scratch: &Path, out: &Path) -> Result<()>,
}

pub(crate) fn list_built_assets(home: &Home) -> [BuiltAsset; 5] {
    [
        BuiltAsset {
            name: "guest kernel",
            path: home.kernel_dir(),
            build: debian::build_kernel,
        },
        BuiltAsset {
            name: "busybox image",
            path: home.images_dir().join("busybox"),
            build: debian::build_busybox_image,
        },
        BuiltAsset {
            name: "debian image",
            path: home.images_dir().join("debian"),
            build: debian::build_debian_image,
        },
        BuiltAsset {
            name: "debian-systemd image",
            path: home.images_dir().join(debian::SYSTEMD_IMAGE),
            build: debian::build_systemd_image,
        },
        BuiltAsset {
            name: "debian-disk image",
            path: home.images_dir().join("debian-disk"),
            build: debian::build_disk_image,
        },
    ]
}

/// Installs the missing packages, programs and assets.
pub fn setup(home: &Home, progress: Progress) -> Result<()> {
    install(home, &[], &programs::BUNDLES, &list_built_assets(home), progress)
}

/// Installs the subset of dependencies that a VM node needs.
pub(crate) fn setup_node(home: &Home, progress: Progress) -> Result<()> {
    let [kernel, ..] = list_built_assets(home);
    install(home, &packages::CLUSTER_ONLY_PACKAGES, &[], &[kernel], progress)
}

fn install(
    home: &Home,
    excluded_packages: &[&str],
    bundles: &[programs::Bundle],
    assets: &[BuiltAsset],
    progress: Progress,
) -> Result<()> {
    host::require_root("set-up")?;
    ensure!(cfg!(target_arch = "x86_64"), "Brood runs only on x86-64 machines");
    let _lock = lock_assets(home, progress)?;
    packages::install_missing(excluded_packages, progress)?;
    bundles
        .iter()
        .try_for_each(|bundle| fetch_bundle(home, bundle, progress))?;
    for BuiltAsset { name, path, build } in assets.iter().filter(|asset| !asset.path.exists()) {
        progress(&format!("Building the {name}"));
        build_atomically(home, path, build)
            .with_context(|| format!("cannot build the {name} from Debian's archive"))?;
    }
    Ok(())
}

/// Returns the path of a third-party program for tests and benchmarks, and downloads it if necessary.
pub fn ensure_program(home: &Home, program: &str, progress: Progress) -> Result<PathBuf> {
    let _lock = lock_assets(home, progress)?;
    let mut bundles = programs::TEST_BUNDLES
        .iter()
        .filter(|bundle| bundle.programs.contains(&program));
    bundles.try_for_each(|bundle| fetch_bundle(home, bundle, progress))?;
    programs::locate_program(home, program)
}

fn lock_assets(home: &Home, progress: Progress) -> Result<fs::File> {
    fs::create_dir_all(home.images_dir())?;
    let lock = fs::File::open(home.assets_dir())?;
    if lock.try_lock().is_err() {
        progress("Waiting for another set-up to finish");
        lock.lock()?;
    }
    Ok(lock)
}

fn fetch_bundle(home: &Home, bundle: &programs::Bundle, progress: Progress) -> Result<()> {
    if bundle.find_dir(home).is_some() {
        return Ok(());
    }
    progress(&format!("Fetching {}", bundle.name));
    build_atomically(home, &bundle.asset_dir(home), |scratch_dir, output_dir| {
        bundle.fetch(scratch_dir, output_dir, progress)
    })
    .with_context(|| {
        format!(
            "cannot fetch {}; put {} on PATH instead",
            bundle.name,
            bundle.programs.join(", ")
        )
    })
}

fn build_atomically(
    home: &Home,
    asset: &Path,
    populate: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<()> {
    // The name is fixed so that the next run removes the leftovers of an interrupted one.
    let scratch_dir = home.assets_dir().join(".scratch");
    if scratch_dir.exists() {
        fs::remove_dir_all(&scratch_dir)?;
    }
    let output_dir = scratch_dir.join("out");
    fs::create_dir_all(&output_dir)?;
    let result = populate(&scratch_dir, &output_dir).and_then(|()| Ok(fs::rename(&output_dir, asset)?));
    result.and(fs::remove_dir_all(&scratch_dir).map_err(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asset_is_created_atomically() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home(dir.path().into());
        let failed = build_atomically(&home, &home.kernel_dir(), |_, output_dir| {
            fs::write(output_dir.join("half"), "")?;
            anyhow::bail!("interrupted")
        });
        assert!(failed.is_err());
        assert_eq!(fs::read_dir(home.assets_dir()).unwrap().count(), 0);

        build_atomically(&home, &home.kernel_dir(), |_, output_dir| {
            Ok(fs::write(output_dir.join("vmlinuz"), "")?)
        })
        .unwrap();
        assert!(home.kernel_dir().join("vmlinuz").exists());
    }
}
