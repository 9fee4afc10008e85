//! Connects a transport to a session, and decides when the connection ends.

use std::io;
use std::pin::pin;

use axum::http::StatusCode;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::frame::{Frame, StreamId};
use crate::limits::{HEARTBEAT_INTERVAL, LINGER_TIMEOUT, QUEUE_FRAMES};

/// The HTTP response to a request that cannot be upgraded.
pub type Rejection = (StatusCode, String);

pub fn bad_request(reason: impl ToString) -> Rejection {
    (StatusCode::BAD_REQUEST, reason.to_string())
}

/// A protocol that runs on top of the transport. An error closes the connection immediately.
pub trait Session: Send + 'static {
    fn run(self, incoming: Incoming, outgoing: Outgoing) -> impl Future<Output = io::Result<()>> + Send;
}

/// Receives the client's frames. Every frame that was read is delivered, even after the client disconnects.
pub type Incoming = mpsc::Receiver<Frame>;

/// Sends frames to the client. Frames are discarded after the client disconnects.
#[derive(Clone)]
pub struct Outgoing(mpsc::Sender<Frame>);

impl Outgoing {
    pub async fn send(&self, frame: Frame) {
        self.0.send(frame).await.ok();
    }

    pub async fn write(&self, stream: StreamId, data: impl Into<Bytes>) {
        for frame in Frame::chunks(stream, data.into()) {
            self.send(frame).await;
        }
    }

    /// Runs `work` until it completes or the client disconnects.
    pub async fn while_connected(&self, work: impl Future<Output = ()>) {
        tokio::select! {
            () = work => {}
            () = self.0.closed() => {}
        }
    }
}

/// The frames that a transport must write.
pub type Frames = BoxStream<'static, Frame>;

/// Runs `session` over a transport that reads `frames` and sends with `write`.
///
/// The client must close the connection first. If the server did, any further client data would trigger a TCP
/// reset from the server or the API server proxy, and a reset discards the output that the client has not
/// read.
pub async fn run<W: Future<Output = io::Result<()>>>(
    frames: impl Stream<Item = io::Result<Frame>>,
    write: impl FnOnce(Frames) -> W,
    session: impl Session,
) {
    let (to_session, incoming) = mpsc::channel(QUEUE_FRAMES);
    let (outgoing, from_session) = mpsc::channel(QUEUE_FRAMES);
    let (to_echo, echoes) = mpsc::channel(QUEUE_FRAMES);
    // The session has its own task so that it outlives the connection and delivers the client's last frames.
    let session = tokio::spawn(session.run(incoming, Outgoing(outgoing)));

    let reading = async {
        let mut frames = pin!(frames);
        while let Some(frame) = frames.try_next().await? {
            match frame {
                // The echo never blocks, so that a client that reads slowly can still send Ctrl-C.
                Frame::Ping(id) if id % 2 == 1 => drop(to_echo.try_send(frame)),
                Frame::Ping(_) => {}
                _ => drop(to_session.send(frame).await),
            }
        }
        Ok(())
    };
    let writing = async {
        write(with_pings(from_session, echoes).boxed()).await?;
        sleep(LINGER_TIMEOUT).await;
        Ok(())
    };
    let result = tokio::select! {
        result = reading => result,
        result = writing => result,
        Ok(Err(error)) = session => Err(error),
    };
    if let Err(error) = result {
        tracing::debug!(%error, "streaming connection failed");
    }
}

fn with_pings(frames: mpsc::Receiver<Frame>, echoes: mpsc::Receiver<Frame>) -> impl Stream<Item = Frame> {
    stream::unfold((frames, echoes), |(mut frames, mut echoes)| async {
        let frame = tokio::select! {
            biased;
            Some(echo) = echoes.recv() => echo,
            frame = frames.recv() => frame?,
            () = sleep(HEARTBEAT_INTERVAL) => Frame::Ping(2),
        };
        Some((frame, (frames, echoes)))
    })
}
