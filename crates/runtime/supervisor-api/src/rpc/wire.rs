//! The typed sending and receiving halves of a connection.

use std::marker::PhantomData;

use brood_protocol::{Control, Event};
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::{
    UnixStream,
    unix::{OwnedReadHalf, OwnedWriteHalf},
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{LogEntry, Request, RpcError};

const MAX_FRAME_SIZE: usize = 64 << 20;

/// A type that is sent in one frame: as JSON or, for stream data, as postcard.
pub trait Message: Serialize + DeserializeOwned {
    const IS_BINARY: bool = false;
}

impl Message for Request {}
impl Message for crate::VmSpec {}
impl Message for crate::VmStatus {}
impl Message for crate::GuestHealth {}
impl<T: Serialize + DeserializeOwned> Message for Result<T, RpcError> {}

impl Message for Result<(), String> {}
impl Message for Control {
    const IS_BINARY: bool = true;
}

impl Message for LogEntry {
    const IS_BINARY: bool = true;
}

impl Message for Event {
    const IS_BINARY: bool = true;
}

pub struct Sender<T>(
    FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>,
    PhantomData<fn(T)>,
);
pub struct Receiver<T>(
    FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    PhantomData<fn() -> T>,
);

pub fn split<S, R>(stream: UnixStream) -> (Sender<S>, Receiver<R>) {
    let codec = || {
        LengthDelimitedCodec::builder()
            .max_frame_length(MAX_FRAME_SIZE)
            .new_codec()
    };
    let (reader, writer) = stream.into_split();
    (
        Sender(FramedWrite::new(writer, codec()), PhantomData),
        Receiver(FramedRead::new(reader, codec()), PhantomData),
    )
}

impl<T: Message> Sender<T> {
    pub async fn send(&mut self, message: &T) -> Result<(), RpcError> {
        self.feed(message).await?;
        SinkExt::<Bytes>::flush(&mut self.0)
            .await
            .map_err(RpcError::transport)
    }

    /// Buffers a message until the next `send`.
    pub(super) async fn feed(&mut self, message: &T) -> Result<(), RpcError> {
        let frame = if T::IS_BINARY {
            postcard::to_stdvec(message).map_err(RpcError::transport)?
        } else {
            serde_json::to_vec(message).map_err(RpcError::transport)?
        };
        self.0.feed(Bytes::from(frame)).await.map_err(RpcError::transport)
    }

    /// Changes the message type, for the next stage of a connection.
    pub fn retype<U>(self) -> Sender<U> {
        Sender(self.0, PhantomData)
    }
}

impl<T: Message> Receiver<T> {
    /// Returns the next message, or `None` once the peer has closed the connection. This is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<T>, RpcError> {
        let Some(frame) = self.0.try_next().await.map_err(RpcError::transport)? else {
            return Ok(None);
        };
        if T::IS_BINARY {
            postcard::from_bytes(&frame)
                .map(Some)
                .map_err(RpcError::transport)
        } else {
            serde_json::from_slice(&frame)
                .map(Some)
                .map_err(RpcError::transport)
        }
    }

    /// Changes the message type, for the next stage of a connection.
    pub fn retype<U>(self) -> Receiver<U> {
        Receiver(self.0, PhantomData)
    }
}
