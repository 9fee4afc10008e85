//! Fetches chunks from the registry, on demand and in the background.

use std::{sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use brood_registry::Repository;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{task::spawn_blocking, time::timeout};

use super::{Location, Remote};
use crate::{ChunkId, Error, Result, Snapshot};

const PARALLEL_REQUESTS: usize = 8;
const MAX_REQUEST: u64 = 4 << 20;
/// Downloading a gap of up to this size is cheaper than a second request.
const MAX_GAP: u64 = 128 << 10;
/// The background download starts once demand fetches have been idle for `DEMAND_IDLE_PERIOD`, or after
/// `MAX_BACKGROUND_DELAY`.
const DEMAND_IDLE_PERIOD: Duration = Duration::from_millis(500);
const MAX_BACKGROUND_DELAY: Duration = Duration::from_secs(1);

/// Nearby chunks of one pack, sorted by offset, which one range request fetches.
type ChunkRange = Vec<(ChunkId, Location)>;

impl Remote {
    /// Fetches chunks that a guest is blocked on. It retries through outages indefinitely, and fails only if
    /// a chunk is missing from the registry or corrupt.
    pub async fn fetch(self: &Arc<Self>, ids: Vec<ChunkId>) -> Result<()> {
        self.demand.send_replace(());
        self.fetch_with_retry(ids).await
    }

    pub async fn fetch_working_set(self: &Arc<Self>, snapshot: &Snapshot) -> Result<()> {
        self.fetch(snapshot.priority_chunk_ids()?).await
    }

    /// Fetches all missing chunks of a snapshot, after yielding briefly to demand fetches.
    pub async fn fetch_in_background(self: &Arc<Self>, snapshot: &Snapshot) -> Result<()> {
        let mut demand = self.demand.subscribe();
        let _ = timeout(MAX_BACKGROUND_DELAY, async {
            while timeout(DEMAND_IDLE_PERIOD, demand.changed()).await.is_ok() {}
        })
        .await;
        self.fetch_all(snapshot).await
    }

    pub async fn fetch_all(self: &Arc<Self>, snapshot: &Snapshot) -> Result<()> {
        let snapshot = snapshot.clone();
        self.fetch_with_retry(spawn_blocking(move || snapshot.chunk_ids()).await??)
            .await
    }

    async fn fetch_with_retry(self: &Arc<Self>, ids: Vec<ChunkId>) -> Result<()> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(2))
            .without_max_times();
        let attempt = || async {
            match self.fetch_once(ids.clone()).await {
                Err(Error::Missing(_)) => self.load_registered_manifests().await?,
                result => return result,
            }
            self.fetch_once(ids.clone()).await
        };
        attempt
            .retry(backoff)
            .when(Error::is_retryable)
            .notify(|error, _| tracing::warn!(%error, "chunk fetch failed; retrying"))
            .await
    }

    pub(super) async fn fetch_once(self: &Arc<Self>, ids: Vec<ChunkId>) -> Result<()> {
        let runs = self.group_into_ranges(self.store.filter_missing(ids))?;
        if runs.is_empty() {
            return Ok(());
        }
        let blobs = self.open_repository().await?;
        let requests = stream::iter(runs).map(|run| self.clone().fetch_range(blobs.clone(), run));
        requests.buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }

    fn group_into_ranges(&self, ids: Vec<ChunkId>) -> Result<Vec<ChunkRange>> {
        let catalog = self.catalog.lock();
        let locate = |id| Ok((id, catalog.get(&id).ok_or(Error::Missing(vec![id]))?.clone()));
        let mut chunks = ids.into_iter().map(locate).collect::<Result<ChunkRange>>()?;
        drop(catalog);
        chunks.sort_by(|(_, a), (_, b)| (&a.pack, a.offset).cmp(&(&b.pack, b.offset)));
        chunks.dedup_by_key(|(id, _)| *id);

        let mut runs: Vec<ChunkRange> = Vec::new();
        for (id, next) in chunks {
            let extends = |run: &&mut ChunkRange| {
                let first = &run[0].1;
                let last = &run[run.len() - 1].1;
                last.pack == next.pack
                    && (last.end()..=last.end() + MAX_GAP).contains(&next.offset)
                    && next.end() - first.offset <= MAX_REQUEST
            };
            match runs.last_mut().filter(extends) {
                Some(run) => run.push((id, next)),
                None => runs.push(vec![(id, next)]),
            }
        }
        Ok(runs)
    }

    async fn fetch_range(self: Arc<Self>, blobs: Repository, run: ChunkRange) -> Result<()> {
        let pack = run[0].1.pack.clone();
        let start = run[0].1.offset;
        let end = run[run.len() - 1].1.end();
        let mut bytes = blobs.fetch_blob_range(&pack.digest, start, end - start).await?;
        self.count_fetched(end - start);
        let cipher = self.wait_for_key().await?.derive_cipher(&pack.salt)?;
        spawn_blocking(move || {
            for (id, location) in run {
                let position = usize::try_from(location.offset - start).map_err(Error::corrupt)?;
                let stored = cipher.open(
                    location.offset,
                    &mut bytes[position..][..location.length as usize],
                );
                let stored = stored
                    .filter(|stored| id.decompress_and_verify(stored).is_some())
                    .ok_or_else(|| {
                        Error::corrupt(format!(
                            "chunk {id:?} in the registry's blob {} failed verification",
                            pack.digest
                        ))
                    })?;
                if self.store.chunks.stored_length(&id).is_none() {
                    self.store.chunks.put_stored(id, stored)?;
                }
            }
            Ok(())
        })
        .await?
    }
}

impl Location {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.length)
    }
}
