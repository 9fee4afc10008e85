//! The local chunk store. A chunk is readable after `put`, and durable after `flush`.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use parking_lot::{Mutex, RwLock};

use crate::{
    ChunkId, Error, Result, chunk,
    pack::{self, ChunkLocation, PackWriter},
};

const PACK_SIZE: u64 = 64 << 20;

pub struct ChunkStore {
    directory: PathBuf,
    scratch: PathBuf,
    index: RwLock<HashMap<ChunkId, ChunkLocation>>,
    /// The chunks that failed verification.
    pub corrupt: Mutex<HashSet<ChunkId>>,
    /// The packs that are not durable yet. New chunks are appended to the last.
    open_packs: Mutex<Vec<PackWriter>>,
    /// This lock is held for a whole flush, so that a concurrent flush cannot return before these packs are
    /// durable.
    flushing: Mutex<Vec<PackWriter>>,
}

/// The packs to delete, and the live chunks to copy out of them first.
pub struct CompactionPlan {
    packs: Vec<PathBuf>,
    live_chunks: Vec<(ChunkId, ChunkLocation)>,
}

impl ChunkStore {
    pub fn open(directory: PathBuf, scratch: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(&directory)?;
        let mut index = HashMap::new();
        for entry in fs_err::read_dir(&directory)? {
            let path = entry?.path();
            match pack::read_index(&path) {
                Ok(locations) => index.extend(locations),
                // One corrupt pack must not make the node's other snapshots unreadable.
                Err(Error::Corrupt(error)) => {
                    tracing::error!(error, "quarantining a corrupt pack");
                    fs_err::rename(&path, directory.with_file_name("damaged-pack"))?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self {
            directory,
            scratch,
            index: index.into(),
            corrupt: Mutex::default(),
            open_packs: Mutex::default(),
            flushing: Mutex::default(),
        })
    }

    pub fn stored_length(&self, id: &ChunkId) -> Option<u32> {
        self.index.read().get(id).map(|location| location.length)
    }

    pub fn put(&self, content: &[u8]) -> Result<ChunkId> {
        let id = ChunkId::from_content(content);
        if self.stored_length(&id).is_none() {
            self.put_stored(id, &chunk::compress(content)?)?;
        }
        Ok(id)
    }

    /// Stores a compressed chunk that the caller has verified.
    pub fn put_stored(&self, id: ChunkId, stored: &[u8]) -> Result<()> {
        let mut open = self.open_packs.lock();
        let writer = match open.last_mut() {
            Some(writer) if writer.size < PACK_SIZE => writer,
            _ => open.push_mut(PackWriter::create(&self.scratch)?),
        };
        let location = writer.append(id, stored)?;
        self.index.write().insert(id, location);
        Ok(())
    }

    pub fn get(&self, id: &ChunkId) -> Result<Vec<u8>> {
        Ok(self.read_verified(id)?.1)
    }

    pub fn get_stored(&self, id: &ChunkId) -> Result<Vec<u8>> {
        Ok(self.read_verified(id)?.0)
    }

    /// Reads and verifies a chunk. A corrupt chunk is dropped from the index, so that it can be fetched
    /// again.
    fn read_verified(&self, id: &ChunkId) -> Result<(Vec<u8>, Vec<u8>)> {
        let missing = || Error::Missing(vec![*id]);
        let location = self.index.read().get(id).cloned().ok_or_else(missing)?;
        let stored = location.read()?;
        let Some(content) = id.decompress_and_verify(&stored) else {
            tracing::error!(?id, pack = location.pack.name, "a chunk failed verification");
            self.index.write().remove(id);
            self.corrupt.lock().insert(*id);
            return Err(missing());
        };
        Ok((stored, content))
    }

    pub fn flush(&self) -> Result<()> {
        let mut flushing = self.flushing.lock();
        flushing.append(&mut self.open_packs.lock());
        while let Some(writer) = flushing.last() {
            writer.finish(&self.directory)?;
            flushing.pop();
        }
        Ok(())
    }

    /// Selects the packs that are less than half live, and drops their dead chunks from the index.
    pub fn plan_compaction(&self, live: &HashSet<ChunkId>) -> Result<CompactionPlan> {
        let _flush_guard = self.flushing.lock();
        let mut sizes = HashMap::new();
        for entry in fs_err::read_dir(&self.directory)? {
            let entry = entry?;
            sizes.insert(
                entry.file_name().to_string_lossy().into_owned(),
                (0, entry.metadata()?.len()),
            );
        }
        let mut index = self.index.write();
        for location in live.iter().filter_map(|id| index.get(id)) {
            if let Some((live_bytes, _)) = sizes.get_mut(&location.pack.name) {
                *live_bytes += u64::from(location.length);
            }
        }
        sizes.retain(|_, (live_bytes, size)| *live_bytes * 2 < *size);
        index.retain(|id, location| live.contains(id) || !sizes.contains_key(&location.pack.name));
        let live_chunks = index
            .iter()
            .filter(|(_, location)| sizes.contains_key(&location.pack.name));
        Ok(CompactionPlan {
            live_chunks: live_chunks
                .map(|(id, location)| (*id, location.clone()))
                .collect(),
            packs: sizes.keys().map(|name| self.directory.join(name)).collect(),
        })
    }

    /// Copies the live chunks to a durable new pack, then deletes the old packs.
    pub fn compact(&self, compaction: CompactionPlan) -> Result<()> {
        for (id, location) in compaction.live_chunks {
            self.put_stored(id, &location.read()?)?;
        }
        self.flush()?;
        Ok(compaction.packs.iter().try_for_each(fs_err::remove_file)?)
    }
}
