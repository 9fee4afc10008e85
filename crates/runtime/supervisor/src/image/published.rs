//! Imports a snapshot that is referenced as an image, from any repository.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use brood_image::Image;
use brood_registry::ProgressCallback;
use brood_store::{Error, Key, Remote, Store};
use brood_supervisor_api::stored::SnapshotMetadata;

use super::ImageRequest;
use crate::{host::run_blocking, snapshot::LoadedSnapshot};

impl ImageRequest<'_> {
    /// Imports through a temporary store, because a public snapshot is untrusted. It could otherwise
    /// reference chunks that it does not contain, and learn whether another tenant has them on this node.
    pub(super) async fn import(&self, image: &Image, meter: ProgressCallback) -> Result<Arc<LoadedSnapshot>> {
        let host = self.host;
        let size = image.download_size();
        ensure!(
            size < host.store.free_bytes()? / 4,
            "this node has insufficient disk space for {} MiB; free some of its disk",
            size >> 20
        );
        let directory = tempfile::tempdir_in(host.store.scratch())?;
        let staging_store = Store::open(directory.path())?;
        let (registries, repository) = image.repository.location();
        let remote = Remote::new(staging_store.clone(), registries, repository);
        remote.set_key(Key::PUBLIC);
        let mut snapshot = match remote.pull(&image.digest).await {
            Err(Error::WrongKey) => {
                remote.set_key(host.get_remote(&self.spec.tenant).wait_for_key().await?);
                remote.pull(&image.digest).await?
            }
            pulled => pulled?,
        };
        remote.with_progress(&*meter, remote.fetch_all(&snapshot)).await?;
        // Templates are keyed by this field, so the snapshot must not claim to be its source image.
        let metadata =
            serde_json::from_str(&snapshot.description).context("the snapshot metadata is corrupt")?;
        snapshot.description = serde_json::to_string(&SnapshotMetadata {
            image: image.digest.clone(),
            ..metadata
        })?;
        let store = host.store.clone();
        LoadedSnapshot::new(
            host,
            run_blocking(move || {
                store
                    .import(&snapshot, &staging_store)
                    .inspect(|_| drop(directory))
            })
            .await?,
            None,
            None,
        )
    }
}
