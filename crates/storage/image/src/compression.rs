//! Compression formats of image layers and disk images.

use std::io::{self, BufRead, Read};

/// The decoder's memory limit, which is enough for `xz -9`.
const MAX_DECODER_MEMORY: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    /// Detects the format by magic bytes. A URL has no media type, and some builders mislabel their layers.
    pub fn detect(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        Ok(match input.fill_buf()? {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        })
    }

    pub fn decompress(self, input: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Xz => {
                let stream = liblzma::stream::Stream::new_stream_decoder(
                    MAX_DECODER_MEMORY,
                    liblzma::stream::CONCATENATED,
                )?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        })
    }
}
