//! Encodes and decodes SPDY frames.
//!
//! ```text
//! control  │1│ version:15 │ kind:16 │ flags:8 │ length:24 │ body
//! data     │0│ stream:31            │ flags:8 │ length:24 │ data
//! ```

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use super::headers::{Deflater, Inflater};
use super::invalid_data;
use crate::frame::{Frame, Headers, StreamId};
use crate::limits::{CHUNK_BYTES, MAX_CONTROL_BYTES};

const HEAD_BYTES: usize = 8;
const CONTROL_BIT: u32 = 1 << 31;
const CONTROL: u32 = CONTROL_BIT | 3 << 16;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const HEADERS: u32 = CONTROL | 8;

const FLAG_FIN: u8 = 1;
const STATUS_CANCEL: u32 = 5;
/// The associated stream, priority and slot fields of a `SYN_STREAM`.
const UNUSED_FIELDS: [u8; 6] = [0; 6];

pub struct Codec {
    inflater: Inflater,
    deflater: Deflater,
    pending: PendingData,
}

/// The part of the current frame that has not been yielded yet. Data is yielded in chunks, so that a 16 MiB
/// frame is neither rejected nor buffered entirely.
#[derive(Default)]
struct PendingData {
    stream: StreamId,
    length: usize,
    has_fin: bool,
}

impl Codec {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inflater: Inflater::new(),
            deflater: Deflater::new()?,
            pending: PendingData::default(),
        })
    }

    /// Returns `None` for a control frame that sessions do not use.
    fn decode_control(&mut self, kind: u32, has_fin: bool, mut body: &[u8]) -> io::Result<Option<Frame>> {
        // The Go implementation neither sends nor honours window updates and settings, and closes the socket
        // after a GOAWAY.
        if ![SYN_STREAM, SYN_REPLY, RST_STREAM, PING, HEADERS].contains(&kind) {
            return Ok(None);
        }
        let id = body.try_get_u32()?;
        let stream = id & !CONTROL_BIT;
        match kind {
            PING => return Ok(Some(Frame::Ping(id))),
            RST_STREAM => return Ok(Some(Frame::Reset(stream))),
            SYN_STREAM => body.try_copy_to_slice(&mut { UNUSED_FIELDS })?,
            _ => {}
        }
        // All header blocks share one compression context, so unused blocks must also be inflated.
        let headers = self.inflater.read(body)?;
        self.pending = PendingData {
            stream,
            length: 0,
            has_fin,
        };
        Ok(match kind {
            SYN_STREAM => Some(Frame::Open(stream, headers)),
            SYN_REPLY => Some(Frame::Accept(stream)),
            _ => None,
        })
    }
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, source: &mut BytesMut) -> io::Result<Option<Frame>> {
        loop {
            if self.pending.length > 0 {
                let Some(chunk) = split_prefix(source, self.pending.length.min(CHUNK_BYTES)) else {
                    return Ok(None);
                };
                self.pending.length -= chunk.len();
                return Ok(Some(Frame::Data(self.pending.stream, chunk.freeze())));
            }
            if std::mem::take(&mut self.pending.has_fin) {
                return Ok(Some(Frame::Finish(self.pending.stream)));
            }

            let Some(mut head) = source.get(..HEAD_BYTES) else {
                return Ok(None);
            };
            let first = head.get_u32();
            let has_fin = head.get_u8() & FLAG_FIN != 0;
            let length = usize::try_from(head.get_uint(3)).map_err(invalid_data)?;
            if first & CONTROL_BIT == 0 {
                source.advance(HEAD_BYTES);
                self.pending = PendingData {
                    stream: first,
                    length,
                    has_fin,
                };
                continue;
            }
            if first >> 16 != CONTROL >> 16 {
                return Err(invalid_data("the frame is not of SPDY version 3"));
            }
            if length > MAX_CONTROL_BYTES {
                return Err(invalid_data(format!(
                    "a control frame exceeds {MAX_CONTROL_BYTES} bytes"
                )));
            }
            let Some(bytes) = split_prefix(source, HEAD_BYTES + length) else {
                return Ok(None);
            };
            if let Some(frame) = self.decode_control(first, has_fin, &bytes[HEAD_BYTES..])? {
                return Ok(Some(frame));
            }
        }
    }
}

/// Splits off `length` bytes, or reserves capacity so that they can arrive in one read.
fn split_prefix(source: &mut BytesMut, length: usize) -> Option<BytesMut> {
    source.reserve(length.saturating_sub(source.len()));
    (source.len() >= length).then(|| source.split_to(length))
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, target: &mut BytesMut) -> io::Result<()> {
        let mut put = |first: u32, flags: u8, body: &[&[u8]]| {
            target.put_u32(first);
            target.put_u8(flags);
            target.put_uint(body.iter().map(|part| part.len() as u64).sum(), 3);
            body.iter().for_each(|part| target.put_slice(part));
        };
        match frame {
            Frame::Open(stream, headers) => {
                put(
                    SYN_STREAM,
                    0,
                    &[
                        &stream.to_be_bytes(),
                        &UNUSED_FIELDS,
                        &self.deflater.write(&headers)?,
                    ],
                );
            }
            Frame::Accept(stream) => {
                put(
                    SYN_REPLY,
                    0,
                    &[&stream.to_be_bytes(), &self.deflater.write(&Headers::new())?],
                );
            }
            Frame::Data(stream, data) => put(stream, 0, &[&data]),
            Frame::Finish(stream) => put(stream, FLAG_FIN, &[]),
            Frame::Reset(stream) => put(
                RST_STREAM,
                0,
                &[&stream.to_be_bytes(), &STATUS_CANCEL.to_be_bytes()],
            ),
            Frame::Ping(id) => put(PING, 0, &[&id.to_be_bytes()]),
        }
        Ok(())
    }
}
