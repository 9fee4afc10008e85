//! A local pack file: concatenated chunks, followed by their index, the index length and a magic number.
//!
//! A pack is written in the scratch directory, and renamed only after it is complete and synced.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use fs_err::{File, os::unix::fs::FileExt};

use crate::{ChunkId, Error, Result};

const MAGIC: &[u8; 8] = b"broodpk1";
const TRAILER_SIZE: u64 = 16;

pub struct Pack {
    pub name: String,
    file: File,
}

/// The location of a chunk. It stays readable after its pack file is unlinked.
#[derive(Clone)]
pub struct ChunkLocation {
    pub pack: Arc<Pack>,
    offset: u64,
    pub length: u32,
}

impl ChunkLocation {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut stored = vec![0; self.length as usize];
        self.pack.file.read_exact_at(&mut stored, self.offset)?;
        Ok(stored)
    }
}

pub fn read_index(path: &Path) -> Result<Vec<(ChunkId, ChunkLocation)>> {
    let file = File::open(path)?;
    let not_a_pack = || Error::corrupt(format!("{} is not a pack", path.display()));
    let index_end = file
        .metadata()?
        .len()
        .checked_sub(TRAILER_SIZE)
        .ok_or_else(not_a_pack)?;
    let mut trailer = [[0; 8]; 2];
    file.read_exact_at(trailer.as_flattened_mut(), index_end)?;
    let length = u64::from_le_bytes(trailer[0]);
    let start = index_end
        .checked_sub(length)
        .filter(|_| trailer[1] == *MAGIC)
        .ok_or_else(not_a_pack)?;
    let mut index = vec![0; usize::try_from(length).map_err(Error::corrupt)?];
    file.read_exact_at(&mut index, start)?;

    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let pack = Arc::new(Pack { name, file });
    let mut end = 0;
    let location = |(id, length): (ChunkId, u32)| {
        end += u64::from(length);
        (
            id,
            ChunkLocation {
                pack: pack.clone(),
                offset: end - u64::from(length),
                length,
            },
        )
    };
    Ok(postcard::from_bytes::<Vec<_>>(&index)?
        .into_iter()
        .map(location)
        .collect())
}

pub struct PackWriter {
    pack: Arc<Pack>,
    path: PathBuf,
    index: Vec<(ChunkId, u32)>,
    pub size: u64,
}

impl PackWriter {
    pub fn create(scratch: &Path) -> io::Result<Self> {
        let name = hex::encode(rand::random::<[u8; 16]>());
        let path = scratch.join(&name);
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(&path)?;
        Ok(Self {
            pack: Arc::new(Pack { name, file }),
            path,
            index: Vec::new(),
            size: 0,
        })
    }

    pub fn append(&mut self, id: ChunkId, stored: &[u8]) -> io::Result<ChunkLocation> {
        let length = u32::try_from(stored.len()).map_err(io::Error::other)?;
        self.pack.file.write_all_at(stored, self.size)?;
        let location = ChunkLocation {
            pack: self.pack.clone(),
            offset: self.size,
            length,
        };
        self.index.push((id, length));
        self.size += u64::from(length);
        Ok(location)
    }

    /// Writes the index and makes the pack durable. It can be retried after a failure such as a full disk.
    pub fn finish(&self, directory: &Path) -> Result<()> {
        let index = postcard::to_stdvec(&self.index)?;
        let tail = [&index[..], &(index.len() as u64).to_le_bytes(), MAGIC].concat();
        self.pack.file.write_all_at(&tail, self.size)?;
        self.pack.file.set_len(self.size + tail.len() as u64)?;
        self.pack.file.sync_data()?;
        Ok(crate::rename_durably(
            &self.path,
            &directory.join(&self.pack.name),
        )?)
    }
}
