//! Encodes and decodes header blocks, which consist of a count and length-prefixed names and values. The
//! blocks of one direction form a single zlib stream with a dictionary that the protocol defines.

use std::io::{self, Write};

use bytes::{Buf, BufMut};
use flate2::write::ZlibEncoder;
use flate2::{Compress, Compression, Decompress, FlushDecompress};
use spdystream_rs::dictionary::SPDY_DICT;

use super::invalid_data;
use crate::frame::Headers;
use crate::limits::MAX_CONTROL_BYTES;

pub struct Inflater(Decompress);

impl Inflater {
    pub fn new() -> Self {
        Self(Decompress::new(true))
    }

    pub fn read(&mut self, compressed: &[u8]) -> io::Result<Headers> {
        let mut block = &self.inflate(compressed)?[..];
        (0..block.try_get_u32()?)
            .map(|_| Ok((read_string(&mut block)?, read_string(&mut block)?)))
            .collect()
    }

    fn inflate(&mut self, compressed: &[u8]) -> io::Result<Vec<u8>> {
        // zlib never grows this buffer, so a decompression bomb uses only one byte more than the limit.
        let mut block = Vec::with_capacity(MAX_CONTROL_BYTES + 1);
        match self
            .0
            .decompress_vec(compressed, &mut block, FlushDecompress::Sync)
        {
            Err(error) if error.needs_dictionary().is_some() => {
                self.0.set_dictionary(SPDY_DICT)?;
                // zlib requests the dictionary after the stream header, which is at the start of the first
                // block.
                let read = usize::try_from(self.0.total_in()).map_err(invalid_data)?;
                let rest = compressed
                    .get(read..)
                    .ok_or_else(|| invalid_data("the zlib header is split"))?;
                self.0.decompress_vec(rest, &mut block, FlushDecompress::Sync)?
            }
            status => status?,
        };
        if block.len() > MAX_CONTROL_BYTES {
            return Err(invalid_data(format!(
                "a header block inflates past {MAX_CONTROL_BYTES} bytes"
            )));
        }
        Ok(block)
    }
}

fn read_string(block: &mut &[u8]) -> io::Result<String> {
    let length = block.try_get_u32()? as usize;
    let bytes = block
        .split_off(..length)
        .ok_or_else(|| invalid_data("a header overruns its block"))?;
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

pub struct Deflater(ZlibEncoder<Vec<u8>>);

impl Deflater {
    pub fn new() -> io::Result<Self> {
        let mut zlib = Compress::new(Compression::fast(), true);
        zlib.set_dictionary(SPDY_DICT)?;
        Ok(Self(ZlibEncoder::new_with_compress(Vec::new(), zlib)))
    }

    pub fn write(&mut self, headers: &Headers) -> io::Result<Vec<u8>> {
        let mut block = Vec::new();
        block.put_uint(headers.len() as u64, 4);
        for text in headers.iter().flat_map(|(name, value)| [name, value]) {
            block.put_uint(text.len() as u64, 4);
            block.put_slice(text.as_bytes());
        }
        self.0.write_all(&block)?;
        self.0.flush()?;
        Ok(std::mem::take(self.0.get_mut()))
    }
}
