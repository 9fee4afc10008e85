//! Relays one forwarded connection, whose two directions close independently.

use std::io;

use bytes::Bytes;
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use crate::connection::Outgoing;
use crate::frame::{Frame, StreamId};
use crate::limits::CHUNK_BYTES;

pub struct Tunnel {
    pub data: StreamId,
    pub errors: StreamId,
    pub reset: CancellationToken,
    pub outgoing: Outgoing,
}

impl Tunnel {
    /// Relays the connection and returns its data stream ID.
    ///
    /// Only a dial error is reported, because kubectl closes all of its connections at the first reported
    /// error.
    pub async fn run<S: AsyncRead + AsyncWrite>(
        self,
        dial: impl Future<Output = io::Result<S>>,
        queue: mpsc::Receiver<Bytes>,
    ) -> StreamId {
        match self.reset.run_until_cancelled(dial).await {
            Some(Ok(target)) => {
                let (reader, writer) = tokio::io::split(target);
                let downloading = async {
                    self.reset
                        .run_until_cancelled(self.outgoing.while_connected(self.download(reader)))
                        .await;
                    self.finish().await;
                };
                tokio::join!(downloading, self.reset.run_until_cancelled(upload(queue, writer)));
            }
            Some(Err(error)) => {
                self.outgoing.write(self.errors, error.to_string()).await;
                self.finish().await;
            }
            None => self.finish().await,
        }
        self.data
    }

    async fn download(&self, target: impl AsyncRead + Unpin) {
        let mut chunks = ReaderStream::with_capacity(target, CHUNK_BYTES);
        while let Some(Ok(chunk)) = chunks.next().await {
            self.outgoing.write(self.data, chunk).await;
        }
    }

    /// Closes the streams without waiting for the upload, because older clients end their upload only after
    /// the error stream closes.
    async fn finish(&self) {
        if !self.reset.is_cancelled() {
            self.outgoing.send(Frame::Finish(self.data)).await;
        }
        self.outgoing.send(Frame::Finish(self.errors)).await;
    }
}

/// A target that stops reading may still send a response, so an upload error does not affect the download.
async fn upload(mut queue: mpsc::Receiver<Bytes>, mut target: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(chunk) = queue.recv().await {
        target.write_all(&chunk).await?;
        if queue.is_empty() {
            target.flush().await?;
        }
    }
    target.shutdown().await
}
