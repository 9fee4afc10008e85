//! A chunk is identified by the BLAKE3 hash of its content, and stored as one zstd frame.

use std::{cell::RefCell, fmt, io};

use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

/// The limit fits a segment table in which every page is a separate chunk.
pub const MAX_CHUNK_SIZE: usize = 256 << 10;
const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChunkId([u8; 32]);

impl ChunkId {
    pub(crate) fn from_content(content: &[u8]) -> Self {
        Self(blake3::hash(content).into())
    }

    /// Decompresses `stored`, and returns the content if it matches this ID.
    pub(crate) fn decompress_and_verify(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let content = DECOMPRESSOR
            .with_borrow_mut(|zstd| zstd.decompress(stored, MAX_CHUNK_SIZE))
            .ok()?;
        (Self::from_content(&content) == *self).then_some(content)
    }
}

impl fmt::Debug for ChunkId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0[..8]))
    }
}

pub fn compress(content: &[u8]) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|zstd| {
        zstd.set_compression_level(COMPRESSION_LEVEL)?;
        zstd.compress(content)
    })
}
