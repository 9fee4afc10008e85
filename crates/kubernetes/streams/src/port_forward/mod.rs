//! Implements port-forward. For each connection the client opens an error stream and then a data stream,
//! paired by a request ID.
//!
//! All connections share one socket, and no client implements flow control. Each connection therefore has its
//! own queue, and a full queue blocks all input from the client. If that connection accepts no data for
//! [`STALL_TIMEOUT`] while others are open, it is reset. A single connection can stall indefinitely.

mod tunnel;

use std::collections::hash_map::{Entry, HashMap};
use std::num::NonZeroU16;
use std::{future, io};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::tunnel::Tunnel;
use crate::connection::{Incoming, Outgoing, Rejection, Session, bad_request};
use crate::frame::{Frame, Headers, STREAM_TYPE, StreamId};
use crate::limits::{MAX_TUNNELS, MAX_WEBSOCKET_PORTS, QUEUE_FRAMES, STALL_TIMEOUT};
use crate::spdy;
use crate::websocket::{self, Channels, V4, V4_BASE64};

const PORT: &str = "port";
const REQUEST_ID: &str = "requestid";

/// Responds to a port-forward request with an upgrade or a 4xx status, and calls `dial` for each forwarded
/// connection. A dial error is sent to the client as text.
pub fn serve_port_forward<F, Fut, S>(request: Request, dial: F) -> Response
where
    F: Fn(u16) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    if websocket::is_requested(&request) {
        build_channels(request.uri().query().unwrap_or_default())
            .and_then(|channels| websocket::accept(request, &[V4, V4_BASE64], channels, PortForward(dial)))
    } else {
        spdy::accept(request, &["portforward.k8s.io"], PortForward(dial))
    }
    .into_response()
}

/// Over WebSocket, each port in the query is one connection, on a pair of channels whose first message is the
/// port number.
fn build_channels(query: &str) -> Result<Channels, Rejection> {
    let lists: Vec<_> = form_urlencoded::parse(query.as_bytes())
        .filter(|(name, _)| name == PORT)
        .collect();
    let ports: Vec<_> = lists.iter().flat_map(|(_, list)| list.split(',')).collect();
    if !(1..=MAX_WEBSOCKET_PORTS).contains(&ports.len()) {
        return Err(bad_request(format!(
            "the query must name from 1 to {MAX_WEBSOCKET_PORTS} ports"
        )));
    }
    let mut channels = Channels::default();
    for (data, port) in (0..).step_by(2).zip(ports) {
        let number: NonZeroU16 = port
            .parse()
            .map_err(|_| bad_request(format!("{port:?} is not a port")))?;
        let open = |stream, kind| Frame::open(stream, &[(STREAM_TYPE, kind), (PORT, port)]);
        let port_frame = |stream| Frame::Data(stream, Bytes::copy_from_slice(&number.get().to_le_bytes()));
        channels
            .opens
            .extend([open(data + 1, "error"), open(data, "data")]);
        channels
            .initial_frames
            .extend([port_frame(data), port_frame(data + 1)]);
    }
    Ok(channels)
}

struct PortForward<F>(F);

impl<F, Fut, S> Session for PortForward<F>
where
    F: Fn(u16) -> Fut + Send + 'static,
    Fut: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Send + 'static,
{
    async fn run(self, mut incoming: Incoming, outgoing: Outgoing) -> io::Result<()> {
        let mut router = Router {
            outgoing,
            unpaired: HashMap::new(),
            routes: HashMap::new(),
            tunnels: JoinSet::new(),
        };
        while let Some(frame) = incoming.recv().await {
            router.remove_finished();
            match frame {
                Frame::Open(stream, headers) => {
                    if let Some((port, errors)) = router.pair_stream(stream, &headers).await {
                        router.start(stream, errors, (self.0)(port));
                    }
                }
                Frame::Data(stream, data) => router.upload(stream, data).await,
                Frame::Finish(stream) => router.finish(stream),
                Frame::Reset(stream) => router.reset(stream),
                Frame::Accept(_) | Frame::Ping(_) => {}
            }
        }
        // A client can disconnect right after sending, so the targets get time to read the queued data.
        router.routes.clear();
        timeout(STALL_TIMEOUT, router.tunnels.join_all()).await?;
        Ok(())
    }
}

struct Router {
    outgoing: Outgoing,
    /// The error streams that are waiting for their data streams, by request ID.
    unpaired: HashMap<String, StreamId>,
    /// The keys are data stream IDs.
    routes: HashMap<StreamId, Route>,
    tunnels: JoinSet<StreamId>,
}

struct Route {
    /// The sender is `None` after the client has finished sending.
    upload: Option<mpsc::Sender<Bytes>>,
    reset: CancellationToken,
}

impl Router {
    fn remove_finished(&mut self) {
        while let Some(Ok(stream)) = self.tunnels.try_join_next() {
            self.routes.remove(&stream);
        }
    }

    /// Accepts or resets a new stream. If the stream completes a pair, returns the port and the error stream.
    async fn pair_stream(&mut self, stream: StreamId, headers: &Headers) -> Option<(u16, StreamId)> {
        let header = |name: &str| headers.get(name).map_or("", String::as_str);
        let has_capacity = self.unpaired.len() + self.tunnels.len() < MAX_TUNNELS;
        let port = header(PORT).parse::<NonZeroU16>();
        let (response, pair) = match (
            header(STREAM_TYPE),
            port,
            self.unpaired.entry(header(REQUEST_ID).into()),
        ) {
            ("error", Ok(_), Entry::Vacant(errors)) if has_capacity => {
                errors.insert(stream);
                (Frame::Accept(stream), None)
            }
            ("data", Ok(port), Entry::Occupied(errors)) => {
                (Frame::Accept(stream), Some((port.get(), errors.remove())))
            }
            _ => (Frame::Reset(stream), None),
        };
        self.outgoing.send(response).await;
        pair
    }

    fn start<S: AsyncRead + AsyncWrite + Send + 'static>(
        &mut self,
        data: StreamId,
        errors: StreamId,
        dial: impl Future<Output = io::Result<S>> + Send + 'static,
    ) {
        let (upload, queue) = mpsc::channel(QUEUE_FRAMES);
        let reset = CancellationToken::new();
        self.routes.insert(
            data,
            Route {
                upload: Some(upload),
                reset: reset.clone(),
            },
        );
        self.tunnels.spawn(
            Tunnel {
                data,
                errors,
                reset,
                outgoing: self.outgoing.clone(),
            }
            .run(dial, queue),
        );
    }

    async fn upload(&mut self, stream: StreamId, data: Bytes) {
        let Some(Route {
            upload: Some(upload), ..
        }) = self.routes.get(&stream)
        else {
            return;
        };
        let stall_timeout = async {
            if self.routes.len() == 1 {
                self.outgoing.while_connected(future::pending()).await;
            }
            sleep(STALL_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            _ = upload.send(data) => return,
            () = stall_timeout => {}
        }
        tracing::warn!(
            stream,
            "reset a forwarded connection whose target stopped reading"
        );
        self.reset(stream);
        self.outgoing.send(Frame::Reset(stream)).await;
    }

    fn finish(&mut self, stream: StreamId) {
        if let Some(route) = self.routes.get_mut(&stream) {
            route.upload = None;
        }
    }

    fn reset(&mut self, stream: StreamId) {
        self.unpaired.retain(|_, errors| *errors != stream);
        if let Some(route) = self.routes.remove(&stream) {
            route.reset.cancel();
        }
    }
}
