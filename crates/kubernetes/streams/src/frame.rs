//! Defines the frames that transports and sessions exchange.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::limits::CHUNK_BYTES;

pub type StreamId = u32;

/// Header names are in lower case.
pub type Headers = BTreeMap<String, String>;

/// The header that identifies a stream's purpose.
pub const STREAM_TYPE: &str = "streamtype";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The client requests a stream. The response is `Accept` or `Reset`.
    Open(StreamId, Headers),
    Accept(StreamId),
    /// The payload is at most [`CHUNK_BYTES`] long.
    Data(StreamId, Bytes),
    /// The sender has no more data for the stream, and may still receive some.
    Finish(StreamId),
    /// The stream is aborted in both directions.
    Reset(StreamId),
    /// The client uses odd IDs and the server uses even IDs. The peer echoes each ping.
    Ping(u32),
}

impl Frame {
    pub fn open(stream: StreamId, headers: &[(&str, &str)]) -> Self {
        Self::Open(
            stream,
            headers
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// Splits `data` into frames without copying it.
    pub fn chunks(stream: StreamId, mut data: Bytes) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            (!data.is_empty()).then(|| Self::Data(stream, data.split_to(data.len().min(CHUNK_BYTES))))
        })
    }
}
