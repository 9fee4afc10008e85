//! Pushes a snapshot. The manifest is sent last, so it never references a missing pack.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use brood_registry::{Manifest, Repository, digest};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{CONFIG_TYPE, Config, Location, PACK_TYPE, Remote, RemotePack, Salt, create_descriptor};
use crate::{
    ChunkId, Error, Result, Snapshot,
    snapshot::{Record, encode_document},
};

const PARALLEL_UPLOADS: usize = 4;
const PARALLEL_CHECKS: usize = 16;
const MIN_PACK: u64 = 4 << 20;
const MAX_PACK: u64 = 32 << 20;
/// The bytes of old chunks that a push may resend to retire sparse packs, in addition to a quarter of its own
/// size.
const REPACK_ALLOWANCE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushResult {
    /// The manifest digest.
    pub digest: String,
    pub sent_bytes: u64,
}

impl Remote {
    /// Pushes a snapshot. `before_manifest` receives the digest and is awaited before the manifest is sent,
    /// because a registry collects unreferenced blobs but keeps an orphaned manifest.
    pub async fn push<F: Future<Output = ()>>(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        tag: &str,
        before_manifest: impl FnOnce(String) -> F,
    ) -> Result<PushResult> {
        let repository = self
            .registries
            .open(&format!("{}:{tag}", self.repository))
            .await?;
        let snapshot = snapshot.clone();
        let (record, ids) =
            spawn_blocking(move || Ok::<_, Error>((snapshot.seal()?, snapshot.chunk_ids()?))).await??;

        tracing::debug!("sealed");
        self.load_registered_manifests().await?;
        let upload_guard = self.upload_lock.lock().await;
        self.evict_missing_packs(&repository, &ids).await?;
        tracing::debug!("packs checked");
        let uploads =
            stream::iter(self.plan_packs(&ids)?).map(|ids| self.clone().upload_pack(repository.clone(), ids));
        let sizes: Vec<u64> = uploads.buffer_unordered(PARALLEL_UPLOADS).try_collect().await?;
        let config = self.build_config(record, &ids)?;
        drop(upload_guard);
        tracing::debug!("packs sent");

        let blob = self
            .wait_for_key()
            .await?
            .seal_config(&encode_document(&config)?)?;
        let sent_bytes = sizes.iter().sum::<u64>() + blob.len() as u64;
        let manifest = Manifest {
            media_type: Some("application/vnd.oci.image.manifest.v1+json".into()),
            config: create_descriptor(CONFIG_TYPE, digest(&blob), blob.len() as u64),
            layers: config
                .packs
                .iter()
                .map(|pack| create_descriptor(PACK_TYPE, pack.digest.clone(), pack.size))
                .collect(),
            ..Manifest::default()
        };
        repository.push_blob(&manifest.config.digest, blob.into()).await?;
        let manifest = serde_json::to_vec(&manifest).map_err(Error::corrupt)?;
        before_manifest(digest(&manifest)).await;
        let digest = repository.push_manifest(manifest.into()).await?;
        self.record_manifest(&digest, &config.packs);
        Ok(PushResult { digest, sent_bytes })
    }

    /// Evicts packs that the registry has garbage-collected, since a registry need not validate a manifest's
    /// blobs.
    async fn evict_missing_packs(&self, repository: &Repository, ids: &[ChunkId]) -> Result<()> {
        let evict_if_missing = |pack: Arc<RemotePack>| async move {
            if !repository.has_blob(&pack.digest).await? {
                self.catalog.lock().retain(|_, location| location.pack != pack);
            }
            Ok(())
        };
        let mut by_manifest = BTreeMap::<_, Vec<_>>::new();
        for pack in self.group_by_pack(ids).into_keys() {
            by_manifest
                .entry(self.pack_manifests.lock().get(&pack.digest).cloned())
                .or_default()
                .push(pack);
        }
        let mut unverified = Vec::new();
        for (manifest_digest, packs) in by_manifest {
            // A manifest keeps its packs alive, so one request verifies all of them.
            match manifest_digest {
                Some(digest) if self.open_by_digest(&digest).await?.fetch_manifest().await.is_ok() => {}
                _ => unverified.extend(packs),
            }
        }
        stream::iter(unverified)
            .map(evict_if_missing)
            .buffer_unordered(PARALLEL_CHECKS)
            .try_collect()
            .await
    }

    fn group_by_pack(&self, ids: &[ChunkId]) -> BTreeMap<Arc<RemotePack>, Vec<ChunkId>> {
        let catalog = self.catalog.lock();
        let mut packs = BTreeMap::<_, Vec<_>>::new();
        for (id, location) in ids.iter().filter_map(|id| Some((id, catalog.get(id)?))) {
            packs.entry(location.pack.clone()).or_default().push(*id);
        }
        packs
    }

    /// Groups the chunks to upload into packs.
    fn plan_packs(&self, ids: &[ChunkId]) -> Result<Vec<Vec<ChunkId>>> {
        let get_stored_length = |id: &ChunkId| self.store.chunks.stored_length(id).map(u64::from);
        let bytes = |ids: &[ChunkId]| ids.iter().map(get_stored_length).sum::<Option<u64>>();
        let catalog = self.catalog.lock();
        let mut sending: Vec<_> = ids
            .iter()
            .copied()
            .filter(|id| !catalog.contains_key(id))
            .collect();
        drop(catalog);
        let mut total =
            bytes(&sending).ok_or_else(|| Error::Missing(self.store.filter_missing(sending.clone())))?;

        // Each generation leaves a few live chunks in old packs. Repacking the smallest of these keeps the
        // manifest from growing with the snapshot's age.
        let max_total = total + total / 4 + REPACK_ALLOWANCE;
        let to_sparse_pack = |(pack, ids): (Arc<RemotePack>, Vec<ChunkId>)| {
            Some((
                bytes(&ids).filter(|live| live * 2 < pack.size || pack.size < REPACK_ALLOWANCE)?,
                ids,
            ))
        };
        let mut sparse_packs: Vec<_> = self
            .group_by_pack(ids)
            .into_iter()
            .filter_map(to_sparse_pack)
            .collect();
        sparse_packs.sort_by_key(|(live, _)| *live);
        for (live, ids) in sparse_packs {
            if total + live <= max_total {
                total += live;
                sending.extend(ids);
            }
        }

        let pack_size = total.div_ceil(2).clamp(MIN_PACK, MAX_PACK);
        let mut packs = BTreeMap::<u64, Vec<ChunkId>>::new();
        let mut position = 0;
        for id in sending {
            packs.entry(position / pack_size).or_default().push(id);
            position += get_stored_length(&id).unwrap_or_default();
        }
        Ok(packs.into_values().collect())
    }

    async fn upload_pack(self: Arc<Self>, repository: Repository, ids: Vec<ChunkId>) -> Result<u64> {
        let remote = self.clone();
        let key = self.wait_for_key().await?;
        let (pack, blob, spans) = spawn_blocking(move || {
            let salt: Salt = rand::random();
            let cipher = key.derive_cipher(&salt)?;
            let mut blob = Vec::new();
            let mut spans = Vec::new();
            for id in ids {
                let offset = blob.len();
                cipher.append(&mut blob, &remote.store.chunks.get_stored(&id)?)?;
                spans.push((
                    id,
                    offset as u64,
                    u32::try_from(blob.len() - offset).map_err(Error::corrupt)?,
                ));
            }
            Ok::<_, Error>((
                Arc::new(RemotePack {
                    digest: digest(&blob),
                    size: blob.len() as u64,
                    salt,
                }),
                blob,
                spans,
            ))
        })
        .await??;
        repository.push_blob(&pack.digest, blob.into()).await?;
        self.transferred_bytes
            .send_modify(|transferred| *transferred += pack.size);
        let located = spans.into_iter().map(|(id, offset, length)| {
            (
                id,
                Location {
                    pack: pack.clone(),
                    offset,
                    length,
                },
            )
        });
        self.catalog.lock().extend(located);
        Ok(pack.size)
    }

    fn build_config(&self, record: Record, ids: &[ChunkId]) -> Result<Config> {
        let catalog = self.catalog.lock();
        let found = ids
            .iter()
            .map(|id| catalog.get(id).ok_or(Error::Missing(vec![*id])))
            .collect::<Result<Vec<_>>>()?;
        let packs = Vec::from_iter(
            found
                .iter()
                .map(|location| location.pack.clone())
                .collect::<BTreeSet<_>>(),
        );
        let number = |location: &&Location| {
            (
                packs.partition_point(|pack| *pack < location.pack),
                location.offset,
                location.length,
            )
        };
        Ok(Config {
            record,
            locations: found.iter().map(number).collect(),
            packs,
        })
    }
}
