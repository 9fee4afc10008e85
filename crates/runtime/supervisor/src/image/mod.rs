//! Resolves an image reference to a start source: a disk, a booted template, or a published snapshot.

mod domain;
mod progress;
mod published;
mod template;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use brood_image::{DiskSize, Download, Image, is_url};
use brood_store::{Snapshot, SnapshotName};
use brood_supervisor_api::{ErrorReason, PullPolicy, VmSpec};
use futures::{FutureExt, future::BoxFuture};
pub use progress::ProgressReporter;

use crate::{
    error::WithReason,
    host::{Host, run_blocking},
    network::Network,
    snapshot::LoadedSnapshot,
    snapshot_cache::SnapshotCache,
    standby::{StandbyPool, StandbyPools},
};

pub struct ImageRequest<'a> {
    pub host: &'a Arc<Host>,
    pub cache: &'a SnapshotCache,
    pub standby_pools: &'a StandbyPools,
    pub spec: &'a VmSpec,
    pub reference: &'a str,
    pub disk_size: DiskSize,
    pub pull: PullPolicy,
    pub from_template: bool,
    /// The pod's attached network. Only URL downloads and domains require it.
    pub network: Option<&'a Network>,
    pub progress: ProgressReporter,
    /// The pool that receives the template's VM as a standby. The standby is dropped with the pool.
    pub pool: OnceLock<Arc<StandbyPool>>,
}

impl ImageRequest<'_> {
    pub async fn resolve(&self) -> Result<Arc<LoadedSnapshot>> {
        if let Some(domain) = &self.spec.domain {
            return self.build_domain_source(domain).await;
        }
        let image = self.resolve_image().await?;
        if self.from_template && image.metadata.guest.is_none() {
            self.get_template(image).await
        } else {
            Ok(image)
        }
    }

    async fn resolve_image(&self) -> Result<Arc<LoadedSnapshot>> {
        Ok(if is_url(self.reference) {
            self.download().await
        } else {
            self.pull().await
        }
        .with_reason(ErrorReason::ErrImagePull)?)
    }

    async fn pull(&self) -> Result<Arc<LoadedSnapshot>> {
        let Self {
            host,
            spec,
            reference,
            ..
        } = *self;
        // The digest is cached per tenant, so that no tenant can start an image that only another may pull.
        let digest_record = spec.snapshot_name(&format!("reference {reference}"));
        let store = host.store.clone();
        let name = digest_record.clone();
        let cached_digest = run_blocking(move || store.load(&name))
            .await
            .ok()
            .flatten()
            .map(|digest_record| digest_record.description);
        if let Some(digest) = cached_digest.as_ref().filter(|_| self.pull != PullPolicy::Always) {
            for name in [self.disk_name(digest), self.snapshot_name(digest)] {
                if let Some(snapshot) = self.find_intact(&name).await? {
                    return Ok(snapshot);
                }
            }
        }
        self.check_pull_policy()?;
        let image = Image::resolve(&host.registries, reference, &spec.startup.logins).await?;
        let found = &image;
        let digest = &image.digest;
        let size = Some(image.download_size());
        let snapshot = if image.is_snapshot() {
            let import = self
                .progress
                .track_pull(reference, size, |meter| self.import(found, meter));
            self.get_or_create(self.snapshot_name(digest), import.boxed())
                .await?
        } else {
            let build = |meter| async move {
                LoadedSnapshot::from_image(
                    host,
                    digest,
                    found.build(&host.store, self.disk_size, &meter).await?,
                )
            };
            self.get_or_create(
                self.disk_name(digest),
                self.pull_while_booting_kernel(self.progress.track_pull(reference, size, build))
                    .boxed(),
            )
            .await?
        };
        if cached_digest.as_ref() != Some(digest) {
            let store = host.store.clone();
            let snapshot = Snapshot {
                description: image.digest,
                ..Snapshot::default()
            };
            host.background_tasks
                .spawn(run_blocking(move || store.commit(&digest_record, &snapshot)));
        }
        Ok(snapshot)
    }

    /// Downloads a disk. The result is cached per tenant, because tenants can reach different servers.
    async fn download(&self) -> Result<Arc<LoadedSnapshot>> {
        let Self {
            host,
            spec,
            reference,
            ..
        } = *self;
        let name = spec.snapshot_name(&self.disk_name(reference).id);
        if self.pull == PullPolicy::Always {
            self.cache.evict(&name).await?;
        }
        let fetch = |meter| async move {
            let download = Download::new(&host.store, self.disk_size)?;
            let fetch = download.fetch(reference, &host.registries.settings, meter)?;
            let digest = self
                .network
                .context("the pod has no network")?
                .namespace
                .run(fetch)
                .await?;
            LoadedSnapshot::from_image(host, &digest, download.build().await?)
        };
        self.get_or_create(
            name,
            async {
                self.check_pull_policy()
                    .map(|()| self.progress.track_pull(reference, None, fetch))?
                    .await
            }
            .boxed(),
        )
        .await
    }

    fn check_pull_policy(&self) -> Result<()> {
        if self.pull == PullPolicy::Never {
            let error = anyhow!(
                "{} is not on this node, and imagePullPolicy is Never",
                self.reference
            );
            Err::<(), _>(error).with_reason(ErrorReason::ErrImageNeverPull)?;
        }
        Ok(())
    }

    /// Returns the cache name, which all tenants share. It includes the agent's fingerprint, because a disk
    /// may embed the agent.
    fn disk_name(&self, digest: &str) -> SnapshotName {
        let disk_size = self.disk_size;
        let agent = self.host.boot_files.fingerprint();
        SnapshotName {
            tenant: String::new(),
            id: format!("image {digest} {disk_size} {agent}"),
        }
    }

    fn snapshot_name(&self, digest: &str) -> SnapshotName {
        self.spec.snapshot_name(&format!("published {digest}"))
    }

    /// Finds a cached snapshot. One with a corrupt chunk is evicted, so that it is rebuilt.
    async fn find_intact(&self, name: &SnapshotName) -> Result<Option<Arc<LoadedSnapshot>>> {
        match self.cache.find(name).await.ok().flatten() {
            Some(snapshot)
                if self
                    .host
                    .store
                    .has_corrupt_chunks(&snapshot.stored)
                    .unwrap_or(true) =>
            {
                self.cache.evict(name).await.map(|()| None)
            }
            found => Ok(found),
        }
    }

    /// Returns the cached snapshot, or creates and commits it. Concurrent callers share one creation.
    async fn get_or_create(
        &self,
        name: SnapshotName,
        create: BoxFuture<'_, Result<Arc<LoadedSnapshot>>>,
    ) -> Result<Arc<LoadedSnapshot>> {
        if let Some(snapshot) = self.find_intact(&name).await? {
            return Ok(snapshot);
        }
        let create_and_commit = async {
            let snapshot = create.await?;
            let committed = snapshot.clone();
            let name = name.clone();
            let shared_host = self.host.clone();
            self.host.background_tasks.spawn(async move {
                if let Err(error) = committed.commit(&shared_host, &name).await {
                    tracing::warn!("failed to cache {}: {error:#}", name.id);
                }
            });
            Ok(Some(snapshot))
        };
        self.cache
            .find_or_create(&name, create_and_commit)
            .await?
            .context("the image was not built")
    }
}
