//! Lists, imports, publishes and removes images in the cluster's registry.

use std::{io::Read, os::fd::OwnedFd, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use brood_registry::{Error, LOCAL_HOST, Layout, Registries, Settings, layout};
use brood_store::{Key, Remote, Store};
use futures::{StreamExt, TryStreamExt, stream};
use nix::sched::{CloneFlags, setns};
use serde::Serialize;

use crate::{SavedSnapshot, progress::progress_bar};

const MAX_CONCURRENT_LOOKUPS: usize = 16;

pub struct Images {
    pub settings: Settings,
    /// The network namespace from which `brood.local` is reachable, if it is not the current one.
    pub network: Option<OwnedFd>,
    /// The parent repository of the per-namespace snapshot repositories.
    pub snapshot_repository: String,
}

#[derive(Serialize)]
pub struct ImageRow {
    pub name: String,
    pub digest: String,
    pub bytes: u64,
    /// One of image, snapshot or other. An index without a linux/amd64 manifest is other.
    pub kind: &'static str,
}

fn local_reference(name: &str) -> String {
    format!(
        "{LOCAL_HOST}/{}",
        name.strip_prefix(&format!("{LOCAL_HOST}/")).unwrap_or(name)
    )
}

/// Avoids /tmp by default, because that is often a tmpfs.
fn create_temp_directory() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(
        std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()),
    )?)
}

impl Images {
    /// `source` is a disk image file, an OCI layout, an OCI archive, or an image reference.
    pub fn import(&self, source: &str, name: &str) -> Result<ImageRow> {
        let directory = create_temp_directory()?;
        let path = Path::new(source);
        let mut layout = Layout(directory.path().into());
        let name = self.qualify_name(name)?;
        if path.is_dir() {
            layout = Layout(path.into());
        } else if path.exists() {
            read_file(path, &layout).with_context(|| format!("reading {source}"))?;
        } else {
            let is_reference = source
                .split_once('/')
                .is_some_and(|(host, _)| host.trim_start_matches('.').contains(['.', ':']));
            ensure!(
                is_reference && !source.contains("://"),
                "{source} is neither a file nor an image with a registry's host, as in docker.io/library/debian"
            );
            self.download(source, &layout)?;
        }
        self.upload(&layout, &name)
    }

    pub fn list(&self) -> Result<Vec<ImageRow>> {
        self.with_registries(LOCAL_HOST, async |registries| {
            let tags = async |name: String| match registries.open(&name).await?.list_tags().await {
                Err(Error::NotFound { .. }) => Ok(vec![]),
                tags => anyhow::Ok(Vec::from_iter(
                    tags?.into_iter().map(|tag| format!("{name}:{tag}")),
                )),
            };
            let row = async |name: String| {
                let repository = registries.open(&name).await?;
                match repository.fetch_manifest().await {
                    Ok((manifest, digest)) => anyhow::Ok(build_row(name, &manifest, digest)),
                    Err(error) if error.is_transient() => Err(error.into()),
                    Err(_) => Ok(ImageRow {
                        digest: repository.fetch_digest().await?,
                        name,
                        bytes: 0,
                        kind: "other",
                    }),
                }
            };
            let names = registries
                .list_local_repositories()
                .await?
                .into_iter()
                .map(|name| local_reference(&name));
            let names = stream::iter(names.filter(|name| !self.is_snapshot_repository(name)));
            let tagged: Vec<_> = names
                .map(tags)
                .buffered(MAX_CONCURRENT_LOOKUPS)
                .try_concat()
                .await?;
            stream::iter(tagged)
                .map(row)
                .buffered(MAX_CONCURRENT_LOOKUPS)
                .try_collect()
                .await
        })
    }

    /// Deletes the image and returns the removed tags. A registry deletes by digest, which removes every tag
    /// of the image.
    pub fn remove(&self, name: &str, all_tags: bool) -> Result<Vec<String>> {
        let name = self.qualify_name(name)?;
        self.with_registries(&name, async |registries| {
            let repository = registries.open(&name).await?;
            let digest = repository.fetch_digest().await?;
            let mut same_digest_tags = Vec::new();
            let repository_name = name.split([':', '@']).next().unwrap_or_default();
            for tag in repository.list_tags().await? {
                let tagged = format!("{repository_name}:{tag}");
                if registries.open(&tagged).await?.fetch_digest().await? == digest {
                    same_digest_tags.push(tagged);
                }
            }
            ensure!(
                all_tags || same_digest_tags.len() < 2,
                "{} are the same image, and a registry deletes all of its tags; give --all-tags",
                same_digest_tags.join(" and ")
            );
            registries
                .open(&format!("{repository_name}@{digest}"))
                .await?
                .delete_manifest()
                .await?;
            Ok(same_digest_tags)
        })
    }

    /// If `saved` has no key, the snapshot is copied with its original encryption, so only its own namespace
    /// can start it.
    pub fn publish(&self, saved: SavedSnapshot, target: &str) -> Result<ImageRow> {
        let has_host = target
            .split_once('/')
            .is_some_and(|(host, _)| host.contains(['.', ':']) && host != LOCAL_HOST);
        let target = &if has_host {
            target.into()
        } else {
            self.qualify_name(target)?
        };
        let directory = create_temp_directory()?;
        let repository = format!("{}/{}", self.snapshot_repository, saved.tenant);
        let source = &format!("{repository}@{}", saved.digest);
        let Some(key) = saved.key else {
            let layout = Layout(directory.path().into());
            return self
                .download(source, &layout)
                .and_then(|()| self.upload(&layout, target));
        };
        let store = Store::open(directory.path())?;
        let (snapshot, size) = self.with_registries(source, async |registries| {
            let size = layout::sum_blob_sizes(&registries.open(source).await?.fetch_manifest().await?.0);
            let remote = Remote::new(store.clone(), registries, repository);
            remote.set_key(key);
            let snapshot = remote.pull(&saved.digest).await?;
            remote
                .with_progress(&*progress_bar("Downloading", size)?, remote.fetch_all(&snapshot))
                .await?;
            Ok((snapshot, size))
        })?;
        self.with_registries(target, async |registries| {
            let repository = registries.open(target).await?;
            let (registries, name) = repository.location();
            let remote = Remote::new(store.clone(), registries, name);
            remote.set_key(Key::PUBLIC);
            let push = remote.push(
                &snapshot,
                repository.tag().context("give a tag, not a digest")?,
                |_| async {},
            );
            let pushed = remote
                .with_progress(&*progress_bar("Uploading", size)?, push)
                .await?;
            Ok(ImageRow {
                name: target.clone(),
                digest: pushed.digest,
                bytes: pushed.sent_bytes,
                kind: "snapshot",
            })
        })
    }

    fn download(&self, reference: &str, layout: &Layout) -> Result<()> {
        self.with_registries(reference, async |registries| {
            let repository = registries.open(reference).await?;
            let found = repository.fetch_manifest().await?;
            Ok(layout
                .pull(
                    &repository,
                    &found,
                    &progress_bar("Downloading", layout::sum_blob_sizes(&found.0))?,
                )
                .await?)
        })
    }

    fn upload(&self, layout: &Layout, reference: &str) -> Result<ImageRow> {
        let (manifest, _) = layout
            .read_manifest()
            .context("reading the source as an OCI layout")?;
        self.with_registries(reference, async |registries| {
            let digest = layout
                .push(
                    &registries.open(reference).await?,
                    &progress_bar("Uploading", layout::sum_blob_sizes(&manifest))?,
                )
                .await?;
            Ok(build_row(reference.into(), &manifest, digest))
        })
    }

    fn is_snapshot_repository(&self, name: &str) -> bool {
        name.starts_with(&format!("{}/", self.snapshot_repository))
    }

    /// Returns the fully qualified reference, and rejects the snapshot repositories.
    fn qualify_name(&self, name: &str) -> Result<String> {
        let name = local_reference(name);
        ensure!(
            !self.is_snapshot_repository(&name),
            "{name} is where VMs are saved; use `brood snapshot`"
        );
        Ok(name)
    }

    /// Runs `work` in the network namespace from which the registry of `reference` is reachable.
    fn with_registries<T: Send>(
        &self,
        reference: &str,
        work: impl AsyncFnOnce(Registries) -> Result<T> + Send,
    ) -> Result<T> {
        let network = self
            .network
            .as_ref()
            .filter(|_| reference.split('/').next() == Some(LOCAL_HOST));
        let run = || {
            network
                .into_iter()
                .try_for_each(|network| setns(network, CloneFlags::CLONE_NEWNET))?;
            tokio::runtime::Runtime::new()?.block_on(work(Registries::new(&self.settings)?))
        };
        std::thread::scope(|scope| scope.spawn(run).join()).map_err(|_| anyhow!("the transfer panicked"))?
    }
}

fn build_row(name: String, manifest: &brood_registry::Manifest, digest: String) -> ImageRow {
    let kind = if brood_store::is_snapshot(manifest) {
        "snapshot"
    } else {
        "image"
    };
    ImageRow {
        name,
        digest,
        bytes: layout::sum_blob_sizes(manifest),
        kind,
    }
}

/// Checks only the file format. The node checks whether a disk is bootable, because it can unpack and convert
/// the disk safely.
fn read_file(path: &Path, layout: &Layout) -> Result<()> {
    let mut head = Vec::new();
    fs_err::File::open(path)?.take(512).read_to_end(&mut head)?;
    let magic_numbers: [&[u8]; 4] = [b"QFI\xfb", b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];
    if head.get(257..262) == Some(b"ustar") {
        tar::Archive::new(fs_err::File::open(path)?).unpack(&layout.0)?;
        ensure!(
            layout.0.join("index.json").exists(),
            "the file is not an OCI archive; create one with `skopeo copy SOURCE oci-archive:FILE`"
        );
    } else if magic_numbers.iter().any(|magic| head.starts_with(magic))
        || head.get(510..) == Some(&[0x55, 0xaa])
    {
        layout.write_disk(path, &progress_bar("Packing", path.metadata()?.len())?)?;
    } else {
        bail!("the file is neither a disk (raw or qcow2, plain, gzip, xz or zstd) nor an OCI archive");
    }
    Ok(())
}
