//! Maps each page of a volume to the chunk that stores it.
//!
//! A map is self-contained, with no parent chain. It shares unchanged segments with its predecessor, so a
//! read costs the same in every generation.

use std::{collections::BTreeMap, sync::Arc};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    ChunkId, Error, PAGE, Result, WINDOW,
    chunks::ChunkStore,
    layer::{Layer, Pages},
};

const WINDOWS_IN_SEGMENT: u64 = 256;
/// A window whose chunks hold more pages than this, live or dead, is rewritten as one chunk. That bounds
/// space, read cost and amortized writes to twice the optimum.
const FLATTEN_THRESHOLD: u32 = 32;
static ZERO_PAGE: [u8; PAGE] = [0; PAGE];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Extent {
    chunk: ChunkId,
    /// The pages that the chunk stores, in ascending order.
    stored: Pages,
    /// The stored pages that have not been overwritten. A page that is live in no extent reads as zeros.
    live: Pages,
}

/// The extents of each window, keyed by its index in the segment.
type Table = BTreeMap<u8, Vec<Extent>>;

struct Segment {
    id: ChunkId,
    table: Table,
}

/// The stored form of a map: the chunk ID of each segment's table.
pub type Root = BTreeMap<u64, ChunkId>;

#[derive(Clone, Default)]
pub struct PageMap {
    segments: BTreeMap<u64, Arc<Segment>>,
}

impl PageMap {
    pub fn load(root: &Root, chunks: &ChunkStore) -> Result<Self> {
        let load = |(index, id): (&u64, &ChunkId)| {
            Ok((
                *index,
                Arc::new(Segment {
                    id: *id,
                    table: postcard::from_bytes(&chunks.get(id)?)?,
                }),
            ))
        };
        Ok(Self {
            segments: root.iter().map(load).collect::<Result<_>>()?,
        })
    }

    pub fn root(&self) -> Root {
        self.segments
            .iter()
            .map(|(index, segment)| (*index, segment.id))
            .collect()
    }

    pub fn table_ids(&self) -> impl Iterator<Item = ChunkId> {
        self.segments.values().map(|segment| segment.id)
    }

    /// Returns the data chunk IDs in volume order.
    pub fn data_ids(&self) -> impl Iterator<Item = ChunkId> {
        self.segments
            .values()
            .flat_map(|segment| segment.table.values().flatten())
            .map(|extent| extent.chunk)
    }

    pub fn window_ids(&self, window: u64) -> impl Iterator<Item = ChunkId> {
        self.get_extents(window).iter().map(|extent| extent.chunk)
    }

    fn get_extents(&self, window: u64) -> &[Extent] {
        let segment = self.segments.get(&(window / WINDOWS_IN_SEGMENT));
        segment
            .and_then(|segment| segment.table.get(&get_slot(window)))
            .map_or(&[], Vec::as_slice)
    }

    /// Copies the `requested` pages of a window to their offsets in `out`, which must be zeroed.
    pub fn read(&self, chunks: &ChunkStore, window: u64, requested: Pages, out: &mut [u8]) -> Result<()> {
        read_extents(chunks, self.get_extents(window), requested, out)
    }

    /// Stores the pages of `layer`, and returns a new map that includes them.
    pub fn with_layer(&self, layer: &dyn Layer, chunks: &ChunkStore) -> Result<Self> {
        let windows = layer.windows();
        let rebuild = |windows: &[u64]| {
            let index = windows[0] / WINDOWS_IN_SEGMENT;
            let mut table = self
                .segments
                .get(&index)
                .map(|segment| segment.table.clone())
                .unwrap_or_default();
            let mut buffer = vec![0; WINDOW];
            for &window in windows {
                let changed = layer.pages(window);
                layer.read(window, changed, &mut buffer)?;
                update_window(
                    table.entry(get_slot(window)).or_default(),
                    changed,
                    &mut buffer,
                    chunks,
                )?;
            }
            table.retain(|_, extents| !extents.is_empty());
            let id = (!table.is_empty())
                .then(|| chunks.put(&postcard::to_stdvec(&table)?))
                .transpose()?;
            Ok((index, id.map(|id| Arc::new(Segment { id, table }))))
        };
        let by_segment = windows.par_chunk_by(|a, b| a / WINDOWS_IN_SEGMENT == b / WINDOWS_IN_SEGMENT);
        let mut map = self.clone();
        for (index, segment) in by_segment.map(rebuild).collect::<Result<Vec<_>>>()? {
            match segment {
                Some(segment) => map.segments.insert(index, segment),
                None => map.segments.remove(&index),
            };
        }
        Ok(map)
    }
}

fn get_slot(window: u64) -> u8 {
    window.to_le_bytes()[0]
}

fn read_extents(chunks: &ChunkStore, extents: &[Extent], requested: Pages, out: &mut [u8]) -> Result<()> {
    let mut missing = Vec::new();
    for extent in extents
        .iter()
        .filter(|extent| !(extent.live & requested).is_empty())
    {
        let content = match chunks.get(&extent.chunk) {
            Err(Error::Missing(ids)) => {
                missing.extend(ids);
                continue;
            }
            other => other?,
        };
        if content.len() != extent.stored.count() as usize * PAGE || !(extent.live - extent.stored).is_empty()
        {
            return Err(Error::corrupt("a page table does not match its chunk"));
        }
        for (page, data) in extent.stored.iter().zip(content.chunks_exact(PAGE)) {
            if (extent.live & requested).contains(page) {
                out[page * PAGE..][..PAGE].copy_from_slice(data);
            }
        }
    }
    if missing.is_empty() {
        Ok(())
    } else {
        Err(Error::Missing(missing))
    }
}

/// Replaces the `changed` pages of one window with those in `buffer`.
fn update_window(
    extents: &mut Vec<Extent>,
    mut changed: Pages,
    buffer: &mut [u8],
    chunks: &ChunkStore,
) -> Result<()> {
    extents.retain_mut(|extent| {
        extent.live = extent.live - changed;
        !extent.live.is_empty()
    });
    if extents.iter().map(|extent| extent.stored.count()).sum::<u32>() + changed.count() > FLATTEN_THRESHOLD {
        match read_extents(chunks, extents, Pages::ALL, buffer) {
            Ok(()) => {
                changed = extents
                    .drain(..)
                    .fold(changed, |pages, extent| pages | extent.live)
            }
            // Flattening is skipped, because it does not justify a download.
            Err(Error::Missing(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let stored: Pages = changed
        .iter()
        .filter(|page| buffer[page * PAGE..][..PAGE] != ZERO_PAGE)
        .collect();
    if !stored.is_empty() {
        for (position, page) in stored
            .iter()
            .enumerate()
            .filter(|(position, page)| position != page)
        {
            buffer.copy_within(page * PAGE..(page + 1) * PAGE, position * PAGE);
        }
        let chunk = chunks.put(&buffer[..stored.count() as usize * PAGE])?;
        extents.push(Extent {
            chunk,
            stored,
            live: stored,
        });
    }
    Ok(())
}
