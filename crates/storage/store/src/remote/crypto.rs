//! AES-256-GCM with a per-blob key, derived from the tenant's key and a random salt. The nonce is the
//! message's offset in the blob, so it never repeats under one key.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub type Salt = [u8; 32];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub [u8; 32]);

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(..)")
    }
}

pub struct BlobCipher(LessSafeKey);

impl Key {
    /// The well-known key of published snapshots, which anyone who can pull them can decrypt.
    pub const PUBLIC: Self = Self([0; 32]);

    pub(super) fn derive_cipher(&self, salt: &Salt) -> Result<BlobCipher> {
        let key = UnboundKey::new(&AES_256_GCM, blake3::keyed_hash(&self.0, salt).as_bytes());
        Ok(BlobCipher(LessSafeKey::new(key.map_err(Error::corrupt)?)))
    }

    /// Encrypts a configuration blob as the salt followed by one message.
    pub(super) fn seal_config(&self, plaintext: &[u8]) -> Result<Vec<u8>> {
        let salt: Salt = rand::random();
        let mut blob = salt.to_vec();
        self.derive_cipher(&salt)?.append(&mut blob, plaintext)?;
        Ok(blob)
    }

    pub(super) fn open_config(&self, mut blob: Vec<u8>) -> Result<Vec<u8>> {
        let (salt, sealed) = blob.split_first_chunk_mut().ok_or(Error::WrongKey)?;
        Ok(self
            .derive_cipher(salt)?
            .open(salt.len() as u64, sealed)
            .ok_or(Error::WrongKey)?
            .to_vec())
    }
}

impl BlobCipher {
    pub fn append(&self, blob: &mut Vec<u8>, plaintext: &[u8]) -> Result<()> {
        let offset = blob.len();
        blob.extend_from_slice(plaintext);
        let tag =
            self.0
                .seal_in_place_separate_tag(derive_nonce(offset as u64), Aad::empty(), &mut blob[offset..]);
        blob.extend_from_slice(tag.map_err(Error::corrupt)?.as_ref());
        Ok(())
    }

    pub fn open<'a>(&self, offset: u64, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        Some(
            self.0
                .open_in_place(derive_nonce(offset), Aad::empty(), sealed)
                .ok()?,
        )
    }
}

fn derive_nonce(offset: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&offset.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
