//! A snapshot and its stored record.

use std::{
    collections::{BTreeMap, HashSet},
    io::Write,
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    ChunkId, Error, PAGE, Result, Store, Volume,
    map::{PageMap, Root},
};

pub const FORMAT: u32 = 1;
const MAGIC: &[u8; 8] = b"broodsnp";
/// The limit fits the chunk list of about one terabyte of data.
pub const MAX_DOCUMENT_SIZE: usize = 256 << 20;
const MAX_VOLUME_SIZE: u64 = 1 << 44;

/// The name of a snapshot on a node. Names are scoped to a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SnapshotName {
    pub tenant: String,
    pub id: String,
}

impl SnapshotName {
    pub(crate) fn file_name(&self) -> String {
        let tenant = blake3::hash(self.tenant.as_bytes());
        blake3::keyed_hash(tenant.as_bytes(), self.id.as_bytes())
            .to_hex()
            .to_string()
    }
}

#[derive(Clone, Default)]
pub struct Snapshot {
    /// The machine's metadata as JSON. It and `devices` are opaque to the store.
    pub description: String,
    pub devices: Vec<u8>,
    pub volumes: BTreeMap<String, Arc<Volume>>,
    /// The windows that the guest will probably access first, keyed by volume name.
    pub working_set: BTreeMap<String, Vec<u64>>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    description: String,
    devices: Vec<u8>,
    volumes: BTreeMap<String, (u64, Root)>,
    working_set: BTreeMap<String, Vec<u64>>,
}

impl Snapshot {
    /// Writes the dirty pages to the chunk store. They are not durable until a commit or a push.
    pub fn store_layers(&self) -> Result<()> {
        self.seal_volumes().map(drop)
    }

    fn seal_volumes(&self) -> Result<Vec<Arc<PageMap>>> {
        self.volumes.values().map(|volume| volume.seal()).collect()
    }

    pub(crate) fn seal(&self) -> Result<Record> {
        let root = |(name, volume): (&String, &Arc<Volume>)| {
            Ok((name.clone(), (volume.size(), volume.seal()?.root())))
        };
        Ok(Record {
            description: self.description.clone(),
            devices: self.devices.clone(),
            volumes: self.volumes.iter().map(root).collect::<Result<_>>()?,
            working_set: self.working_set.clone(),
        })
    }

    /// Returns the chunks that a restore needs before the guest starts: the page tables, then the working
    /// set.
    pub(crate) fn priority_chunk_ids(&self) -> Result<Vec<ChunkId>> {
        let mut ids: Vec<_> = self
            .seal_volumes()?
            .iter()
            .flat_map(|map| map.table_ids())
            .collect();
        for (name, windows) in &self.working_set {
            if let Some(volume) = self.volumes.get(name) {
                let map = volume.seal()?;
                ids.extend(windows.iter().flat_map(|window| map.window_ids(*window)));
            }
        }
        Ok(deduplicate(ids))
    }

    /// Returns each chunk once, with the priority chunks first. The order is part of the format.
    pub(crate) fn chunk_ids(&self) -> Result<Vec<ChunkId>> {
        let mut ids = self.priority_chunk_ids()?;
        ids.extend(self.seal_volumes()?.iter().flat_map(|map| map.data_ids()));
        Ok(deduplicate(ids))
    }
}

impl Record {
    pub fn encode(&self) -> Result<Vec<u8>> {
        encode_document(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode_document(bytes)
    }

    /// Returns the page table chunks, which are a prefix of [`Snapshot::chunk_ids`] and all that
    /// [`Self::open`] reads.
    pub fn table_ids(&self) -> Vec<ChunkId> {
        deduplicate(
            self.volumes
                .values()
                .flat_map(|(_, root)| root.values().copied())
                .collect(),
        )
    }

    pub fn open(self, store: &Arc<Store>) -> Result<Snapshot> {
        let open = |(name, (size, root)): (String, (u64, Root))| {
            if size > MAX_VOLUME_SIZE || size % PAGE as u64 != 0 {
                return Err(Error::corrupt(format!(
                    "volume {name:?} has an invalid size of {size} bytes"
                )));
            }
            Ok((
                name,
                Volume::from_page_map(store, size, PageMap::load(&root, &store.chunks)?),
            ))
        };
        Ok(Snapshot {
            volumes: self.volumes.into_iter().map(open).collect::<Result<_>>()?,
            description: self.description,
            devices: self.devices,
            working_set: self.working_set,
        })
    }
}

fn deduplicate(mut ids: Vec<ChunkId>) -> Vec<ChunkId> {
    let mut seen = HashSet::with_capacity(ids.len());
    ids.retain(|id| seen.insert(*id));
    ids
}

/// Encodes the magic number, the format version and a checksummed zstd frame of postcard data.
pub fn encode_document(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new([&MAGIC[..], &FORMAT.to_le_bytes()].concat(), 1)?;
    encoder.include_checksum(true)?;
    encoder.write_all(&postcard::to_stdvec(value)?)?;
    Ok(encoder.finish()?)
}

pub fn decode_document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (format, body) = bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or(Error::NotASnapshot)?;
    match u32::from_le_bytes(*format) {
        FORMAT => Ok(postcard::from_bytes(
            &zstd::bulk::decompress(body, MAX_DOCUMENT_SIZE).map_err(Error::corrupt)?,
        )?),
        other => Err(Error::NewerFormat(other)),
    }
}
