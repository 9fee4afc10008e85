//! Garbage collection. Open volumes and retained records are roots, and other records form a bounded cache.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use crate::{ChunkId, Error, Result, SnapshotName, Store, snapshot::Record};

impl Store {
    /// Collects garbage. `retained` is called once loading and sealing are blocked. Other records are evicted
    /// in LRU order until they use at most `cache_bytes`. Only one collection may run at a time.
    pub fn collect_garbage(
        self: &Arc<Self>,
        retained: impl FnOnce() -> Vec<SnapshotName>,
        cache_bytes: u64,
    ) -> Result<()> {
        // Collection matters most on a full disk, so a failed flush does not abort it.
        if let Err(error) = self.chunks.flush() {
            tracing::warn!(%error, "failed to flush the store");
        }
        let gc_guard = self.gc_lock.write();
        // Open volumes are listed before records, so a volume that is committed and dropped concurrently
        // appears in one of the two.
        let mut live = self.list_chunks_in_use();
        let retained: HashSet<_> = retained().iter().map(|name| self.record_path(name)).collect();
        let mut records = Vec::new();
        for entry in fs_err::read_dir(self.directory.join("records"))? {
            let entry = entry?;
            records.push((
                !retained.contains(&entry.path()),
                Reverse(entry.metadata()?.modified()?),
                entry.path(),
            ));
        }
        records.sort();

        let mut remaining_bytes = cache_bytes;
        for (cached, _, path) in records {
            let ids = match self.list_record_chunks(&fs_err::read(&path)?) {
                Ok(ids) => ids,
                Err(Error::Missing(_) | Error::Corrupt(_)) if cached => {
                    fs_err::remove_file(path)?;
                    continue;
                }
                // The chunks of a retained record are unknown, so no chunk is safe to delete.
                Err(error) => return Err(error),
            };
            let added = ids.iter().filter(|id| cached && !live.contains(*id));
            match remaining_bytes.checked_sub(
                added
                    .filter_map(|id| self.chunks.stored_length(id))
                    .map(u64::from)
                    .sum(),
            ) {
                Some(remainder) => {
                    remaining_bytes = remainder;
                    live.extend(ids);
                }
                None => fs_err::remove_file(path)?,
            }
        }
        let compaction = self.chunks.plan_compaction(&live)?;
        drop(gc_guard);
        self.chunks.compact(compaction)
    }

    pub(crate) fn list_chunks_in_use(&self) -> HashSet<ChunkId> {
        let mut volumes = Vec::new();
        self.volumes
            .lock()
            .retain(|volume| volume.upgrade().map(|volume| volumes.push(volume)).is_some());
        let maps: Vec<_> = volumes.iter().filter_map(|volume| volume.map()).collect();
        maps.iter()
            .flat_map(|map| map.table_ids().chain(map.data_ids()))
            .collect()
    }

    fn list_record_chunks(self: &Arc<Self>, record: &[u8]) -> Result<Vec<ChunkId>> {
        Record::decode(record)?.open(self)?.chunk_ids()
    }
}
