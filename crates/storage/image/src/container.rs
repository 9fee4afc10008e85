//! Resolves and pulls an OCI image, and converts it to a disk.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use brood_registry::{Descriptor, Error, Login, Manifest, ProgressCallback, Registries, Repository};
use brood_store::{Store, Volume};
use brood_vmm::BootMode;
use futures::{StreamExt, TryStreamExt, stream};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use serde::Deserialize;

use crate::{
    BuiltImage, DEFAULT_SIZE, DISK, DiskSize, RunConfig, Workspace, disk, reference::list_candidates, system,
    unpack,
};

const PARALLEL_DOWNLOADS: usize = 4;
const MAX_CONFIG_SIZE: u64 = 4 << 20;
const MAX_LAYERS: usize = 256;
const CONFIG_TYPES: [&str; 2] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
];

#[derive(Deserialize)]
struct ImageConfig {
    os: String,
    architecture: String,
    config: Option<RunConfig>,
}

/// An image reference resolved to its current manifest.
pub struct Image {
    pub repository: Repository,
    manifest: Manifest,
    pub digest: String,
}

impl Image {
    /// Resolves `reference`. The next candidate is tried only if a registry reports that the image does not
    /// exist.
    pub async fn resolve(registries: &Registries, reference: &str, logins: &[Login]) -> Result<Self> {
        let mut errors = Vec::new();
        for candidate in list_candidates(reference) {
            match Self::find(registries, &candidate, logins).await {
                Ok(image) => return Ok(image),
                Err(not_found @ (Error::NotFound { .. } | Error::NoLocalRegistry)) => {
                    errors.push(not_found.to_string())
                }
                Err(error) => {
                    errors.push(error.to_string());
                    break;
                }
            }
        }
        bail!(errors.join(". Then "))
    }

    async fn find(registries: &Registries, reference: &str, logins: &[Login]) -> Result<Self, Error> {
        let read = async |repository: Repository| {
            repository.fetch_manifest().await.map(|(manifest, digest)| Self {
                repository,
                manifest,
                digest,
            })
        };
        for login in registries.filter_logins(reference, logins) {
            match read(registries.open_as(reference, login).await?).await {
                Err(Error::Denied { .. }) => {}
                result => return result,
            }
        }
        read(registries.open(reference).await?).await
    }

    pub fn is_snapshot(&self) -> bool {
        brood_store::is_snapshot(&self.manifest)
    }

    /// Returns the total size of the image's blobs in bytes.
    pub fn download_size(&self) -> u64 {
        brood_registry::layout::sum_blob_sizes(&self.manifest)
    }

    /// Builds the disk. Neither the download nor the unpacked files may exceed the disk size.
    pub async fn build(
        &self,
        store: &Arc<Store>,
        disk_size: DiskSize,
        on_progress: &ProgressCallback,
    ) -> Result<BuiltImage> {
        let run_config = self.fetch_run_config().await?;
        let workspace = Workspace::create(store, disk_size)?;
        ensure!(
            self.download_size() <= workspace.max_bytes,
            workspace.create_too_large_error()
        );
        self.unpack(&workspace, on_progress).await?;
        let built = match workspace
            .run_blocking(|workspace| system::detect_kind(&workspace.path("root")))
            .await?
        {
            system::ImageKind::ContainerDisk(path) => {
                workspace
                    .run_blocking(move |workspace| {
                        disk::build_disk(workspace, &workspace.path("root").join(path))
                    })
                    .await?
            }
            system::ImageKind::Container => BuiltImage {
                boot: BootMode::Agent,
                run_config,
                volumes: [build_file_system(&workspace).await?].into(),
            },
            system::ImageKind::FullOs(files) => {
                workspace
                    .run_blocking(|workspace| system::add_agent(&workspace.path("root")))
                    .await?;
                let boot_file = |(name, content): (&str, Vec<u8>)| {
                    Ok((name.to_owned(), Volume::from_bytes(store, &content)?))
                };
                let volumes = files
                    .into_iter()
                    .map(boot_file)
                    .chain([build_file_system(&workspace).await])
                    .collect::<Result<_>>()?;
                // The image's command is its init system, which the kernel starts.
                BuiltImage {
                    boot: BootMode::Kernel,
                    run_config: RunConfig {
                        entrypoint: None,
                        cmd: None,
                        ..run_config
                    },
                    volumes,
                }
            }
        };
        workspace.remove_in_background();
        Ok(built)
    }

    async fn fetch_run_config(&self) -> Result<RunConfig> {
        let kind = &self.manifest.config.media_type;
        ensure!(
            CONFIG_TYPES.contains(&kind.as_str()),
            "this is not a container image: its type is {kind}"
        );
        ensure!(
            self.manifest.layers.len() <= MAX_LAYERS,
            "the image has more than {MAX_LAYERS} layers"
        );
        let config = self
            .repository
            .fetch_blob(&self.manifest.config, MAX_CONFIG_SIZE)
            .await?;
        let ImageConfig {
            os,
            architecture,
            config,
        } = serde_json::from_slice(&config).context("reading the image's configuration")?;
        ensure!(
            os == "linux" && architecture == "amd64",
            "the image is for {os}/{architecture}, not linux/amd64"
        );
        Ok(config.unwrap_or_default())
    }

    async fn unpack(&self, workspace: &Arc<Workspace>, on_progress: &ProgressCallback) -> Result<()> {
        fs_err::create_dir(workspace.path("root"))?;
        let fetch = |(index, layer): (usize, Descriptor)| async move {
            let kind = &layer.media_type;
            ensure!(
                kind.contains(".tar"),
                "the image has a layer of type {kind}, which is not a tar archive"
            );
            let path = workspace.path(&index.to_string());
            self.repository.download(&layer, &path, on_progress).await?;
            Ok((path, layer.digest))
        };
        let mut layers = stream::iter(self.manifest.layers.clone())
            .enumerate()
            .map(fetch)
            .buffered(PARALLEL_DOWNLOADS);
        let mut remaining_bytes = workspace.max_bytes;
        while let Some((path, digest)) = layers.try_next().await? {
            let remainder = workspace
                .run_blocking(move |workspace| {
                    unpack::apply_layer(&path, &workspace.path("root"), remaining_bytes)
                })
                .await;
            remaining_bytes = remainder
                .with_context(|| format!("unpacking layer {digest}"))?
                .ok_or_else(|| workspace.create_too_large_error())?;
        }
        Ok(())
    }
}

async fn build_file_system(workspace: &Workspace) -> Result<(String, Arc<Volume>)> {
    let disk = workspace.create_blank_disk(DISK, DEFAULT_SIZE)?;
    let output = build_mke2fs_command(&workspace.path("root"), &workspace.path(DISK))?
        .output()
        .await
        .context("running mke2fs")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok((DISK.into(), workspace.create_volume(disk)?)),
        false if stderr.contains("Could not allocate") => Err(workspace.create_disk_size_error()),
        false => bail!("mke2fs failed: {}", stderr.trim()),
    }
}

fn build_mke2fs_command(root: &Path, disk: &Path) -> Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new("mke2fs");
    command
        .args([
            "-q",
            "-t",
            "ext4",
            "-b",
            "4096",
            "-m",
            "0",
            "-E",
            "lazy_itable_init=1,lazy_journal_init=1,nodiscard",
        ])
        // Features are listed explicitly, because the host's defaults may be too new for the guest kernel.
        .args([
            "-O",
            "none,has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize",
        ])
        .args([
            "-O",
            "sparse_super,large_file,filetype,dir_index,ext_attr",
            "-I",
            "256",
            "-d",
        ])
        .args([root, disk])
        .env("LC_ALL", "C")
        .kill_on_drop(true);
    // fsync is made a no-op, because the file is temporary and syncing it is slow.
    let filter = SeccompFilter::new(
        [(nix::libc::SYS_fsync, vec![])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(0),
        TargetArch::x86_64,
    )?;
    let filter = BpfProgram::try_from(filter)?;
    // SAFETY: Applying a filter makes two system calls and does not allocate.
    unsafe {
        command
            .pre_exec(move || seccompiler::apply_filter(&filter).map_err(|_| std::io::Error::last_os_error()))
    };
    Ok(command)
}
