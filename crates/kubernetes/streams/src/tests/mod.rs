//! Tests both transports against a real HTTP server. The connection is an in-memory pipe so that the tests
//! can use paused time, in which the clock advances only when both sides are blocked.

mod port_forward;
mod process;

use std::convert::Infallible;
use std::sync::Mutex;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::ClientRequestBuilder;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::codec::Framed;

use crate::frame::{Frame, StreamId};
use crate::limits::CHUNK_BYTES;
use crate::spdy::Codec;

/// Returns the client end of a connection whose single request is passed to `handler`.
fn serve(handler: impl FnOnce(Request) -> Response + Send + 'static) -> DuplexStream {
    let (client, server) = tokio::io::duplex(CHUNK_BYTES);
    let handler = Mutex::new(Some(handler));
    let service = service_fn(move |request: hyper::Request<_>| {
        let handler = handler.lock().unwrap().take().unwrap();
        std::future::ready(Ok::<_, Infallible>(handler(request.map(Body::new))))
    });
    tokio::spawn(
        http1::Builder::new()
            .serve_connection(TokioIo::new(server), service)
            .with_upgrades(),
    );
    client
}

/// Returns the status line and headers of the response.
async fn send_upgrade_request(
    socket: &mut DuplexStream,
    query: &str,
    upgrade: &str,
    protocol: &str,
) -> String {
    let headers =
        format!("Connection: Upgrade\r\nUpgrade: {upgrade}\r\nX-Stream-Protocol-Version: {protocol}");
    socket
        .write_all(format!("POST /?{query} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap().into());
    }
    head
}

fn data_frame(stream: StreamId, bytes: impl Into<Bytes>) -> Frame {
    Frame::Data(stream, bytes.into())
}

struct Spdy(Framed<DuplexStream, Codec>);

impl Spdy {
    async fn connect(mut socket: DuplexStream, query: &str, protocol: &str) -> Self {
        let head = send_upgrade_request(&mut socket, query, "SPDY/3.1", protocol).await;
        assert!(
            head.starts_with("HTTP/1.1 101") && head.contains(protocol),
            "{head}"
        );
        Self(Framed::new(socket, Codec::new().unwrap()))
    }

    async fn send(&mut self, frame: Frame) {
        self.0.send(frame).await.unwrap();
    }

    /// Returns the next frame that is not a heartbeat.
    async fn receive(&mut self) -> Option<Frame> {
        loop {
            match self.0.next().await?.unwrap() {
                Frame::Ping(id) if id % 2 == 0 => {}
                frame => return Some(frame),
            }
        }
    }

    async fn expect(&mut self, frames: impl IntoIterator<Item = Frame>) {
        for frame in frames {
            assert_eq!(self.receive().await, Some(frame));
        }
    }

    async fn open(&mut self, stream: StreamId, headers: &[(&str, &str)]) {
        self.send(Frame::open(stream, headers)).await;
        self.expect([Frame::Accept(stream)]).await;
    }
}

struct WebSocket(WebSocketStream<DuplexStream>);

impl WebSocket {
    async fn connect(socket: DuplexStream, query: &str, protocol: &str) -> tungstenite::Result<Self> {
        let request = ClientRequestBuilder::new(format!("ws://node/?{query}").parse().unwrap());
        Ok(Self(
            tokio_tungstenite::client_async(request.with_sub_protocol(protocol), socket)
                .await?
                .0,
        ))
    }

    async fn send(&mut self, message: impl Into<Bytes>) {
        self.0.send(Message::binary(message)).await.unwrap();
    }

    /// Returns every data message up to a clean close.
    async fn read_to_end(self) -> Vec<Bytes> {
        let mut messages: Vec<_> = self.0.map(Result::unwrap).collect().await;
        messages.retain(|message| message.is_binary() || message.is_text());
        messages.into_iter().map(Message::into_data).collect()
    }
}

fn is_rejected(connection: tungstenite::Result<WebSocket>) -> bool {
    matches!(connection, Err(tungstenite::Error::Http(response)) if response.status() == 400)
}
