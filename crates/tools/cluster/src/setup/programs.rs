//! Third-party server binaries, which are taken from `PATH` or downloaded into the assets directory.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use fs_err as fs;

use super::{packages, upstream};
use crate::{Home, Progress, host};

/// Programs that must have the same version, and so are resolved from one directory.
pub struct Bundle {
    pub name: &'static str,
    pub programs: &'static [&'static str],
    asset: &'static str,
    source: Source,
}

enum Source {
    Apt,
    CondaForge {
        specs: &'static [&'static str],
        fallback: fn(&[&str], &Path) -> Result<()>,
    },
}

pub const BUNDLES: [Bundle; 3] = [
    Bundle {
        name: "Kubernetes",
        programs: &[
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kube-proxy",
            "kubectl",
        ],
        asset: "kubernetes",
        source: Source::CondaForge {
            specs: &["kubernetes-server=1.34", "kubernetes-client=1.34"],
            fallback: |programs, output_dir| {
                upstream::download_kubernetes(upstream::KUBERNETES_URL, programs, output_dir)
            },
        },
    },
    Bundle {
        name: "etcd",
        programs: &["etcd"],
        asset: "etcd",
        source: Source::CondaForge {
            specs: &["etcd"],
            fallback: |_, output_dir| upstream::download_etcd(upstream::ETCD_URL, output_dir),
        },
    },
    Bundle {
        name: "docker-registry",
        programs: &["docker-registry"],
        asset: "bin",
        source: Source::Apt,
    },
];

pub const TEST_BUNDLES: [Bundle; 4] = [
    Bundle {
        name: "Helm",
        programs: &["helm"],
        asset: "helm",
        source: Source::CondaForge {
            specs: &["kubernetes-helm=4"],
            fallback: |_, output_dir| upstream::download_helm(upstream::HELM_URL, output_dir),
        },
    },
    Bundle {
        name: "kubelet",
        programs: &["kubelet"],
        asset: "kubelet",
        source: Source::CondaForge {
            specs: &["kubernetes-node=1.34"],
            fallback: |programs, output_dir| {
                upstream::download_kubernetes(upstream::KUBERNETES_URL, programs, output_dir)
            },
        },
    },
    Bundle {
        name: "containerd",
        programs: &["containerd", "containerd-shim-runc-v2"],
        asset: "containerd",
        source: Source::Apt,
    },
    Bundle {
        name: "runc",
        programs: &["runc"],
        asset: "runc",
        source: Source::Apt,
    },
];

pub fn locate_program(home: &Home, program: &str) -> Result<PathBuf> {
    let bundle = BUNDLES
        .iter()
        .chain(&TEST_BUNDLES)
        .find(|bundle| bundle.programs.contains(&program));
    let dir = bundle.and_then(|bundle| bundle.find_dir(home));
    Ok(dir
        .with_context(|| format!("{program} is missing; run `sudo brood setup`"))?
        .join(program))
}

impl Bundle {
    pub fn asset_dir(&self, home: &Home) -> PathBuf {
        home.assets_dir().join(self.asset)
    }

    pub fn find_dir(&self, home: &Home) -> Option<PathBuf> {
        host::find_dir_containing(
            self.programs,
            host::search_path().into_iter().chain([self.asset_dir(home)]),
        )
    }

    pub fn fetch(&self, scratch_dir: &Path, output_dir: &Path, progress: Progress) -> Result<()> {
        let root = scratch_dir.join("root");
        let prefix = root.join("usr");
        match self.source {
            Source::Apt => packages::unpack(self.name, scratch_dir, &root)?,
            Source::CondaForge { specs, fallback } => {
                if let Err(error) = conda_create(&prefix, specs) {
                    progress(&format!(
                        "Downloading the upstream release of {}: {error:#}",
                        self.name
                    ));
                    return fallback(self.programs, output_dir);
                }
            }
        }
        for program in self.programs {
            fs::rename(
                fs::canonicalize(prefix.join("bin").join(program))?,
                output_dir.join(program),
            )?;
        }
        Ok(())
    }
}

fn conda_create(prefix: &Path, specs: &[&str]) -> Result<()> {
    let conda = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(host::find_program);
    let mut command = Command::new(conda.context("micromamba, mamba and conda are not installed")?);
    command.args([
        "create",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    host::run_command(command.arg(prefix).args(specs)).map(drop)
}
