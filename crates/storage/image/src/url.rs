//! Downloads a disk image from a URL.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use brood_registry::{Hasher, ProgressCallback, Settings};
use brood_store::Store;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    runtime::Handle,
};

use crate::{BuiltImage, DiskSize, Workspace, disk};

pub struct Download(Arc<Workspace>);

/// Resolves names in the caller's network namespace, because the node's resolver may listen on loopback.
struct Resolver(Handle);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup = self
            .0
            .spawn(tokio::net::lookup_host((name.as_str().to_owned(), 0)));
        Box::pin(async { Ok(Box::new(lookup.await??) as Addrs) })
    }
}

impl Download {
    pub fn new(store: &Arc<Store>, disk_size: DiskSize) -> Result<Self> {
        Workspace::create(store, disk_size).map(Self)
    }

    /// Returns a future that downloads `url` and yields its digest. Run it in the pod's network namespace, so
    /// that the URL and its redirects reach only what the guest can. Proxies are disabled, because they would
    /// bypass that restriction.
    pub fn fetch(
        &self,
        url: &str,
        settings: &Settings,
        on_progress: ProgressCallback,
    ) -> Result<impl Future<Output = Result<String>> + use<>> {
        let workspace = self.0.clone();
        let url = reqwest::Url::parse(url).context("the image's URL is not valid")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "an image's URL must start with http:// or https://"
        );
        let client = settings
            .create_http_client_builder()?
            .no_proxy()
            .dns_resolver(Resolver(Handle::current()))
            .build()?;
        Ok(async move {
            let mut response = client.get(url).send().await?.error_for_status()?;
            ensure!(
                response
                    .content_length()
                    .is_none_or(|length| length <= workspace.max_bytes),
                workspace.create_too_large_error()
            );
            let mut file = BufWriter::with_capacity(
                1 << 20,
                tokio::fs::File::create(workspace.path("download")).await?,
            );
            let mut hasher = Hasher::default();
            let mut remaining_bytes = workspace.max_bytes;
            while let Some(chunk) = response.chunk().await? {
                remaining_bytes = remaining_bytes
                    .checked_sub(chunk.len() as u64)
                    .ok_or_else(|| workspace.create_too_large_error())?;
                hasher.update(&chunk);
                file.write_all(&chunk).await?;
                on_progress(chunk.len() as u64);
            }
            file.flush().await?;
            Ok(hasher.finish())
        })
    }

    pub async fn build(self) -> Result<BuiltImage> {
        let built = self
            .0
            .run_blocking(|workspace| disk::build_disk(workspace, &workspace.path("download")))
            .await;
        self.0.remove_in_background();
        built
    }
}
