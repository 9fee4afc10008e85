//! Implements the subset of SPDY/3.1 that Kubernetes uses: client-initiated streams without flow control.

mod codec;
mod headers;
#[cfg(test)]
mod tests;

use std::io;

use axum::extract::Request;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{SinkExt, StreamExt, TryFutureExt};
use hyper_util::rt::TokioIo;
use tokio_util::codec::Framed;

pub use self::codec::Codec;
use crate::connection::{self, Frames, Rejection, Session, bad_request};
use crate::limits::CHUNK_BYTES;

const SPDY: &str = "SPDY/3.1";
const PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");

/// Upgrades to the first of `protocols` that the client offers, and runs `session` on the connection.
pub fn accept(request: Request, protocols: &[&str], session: impl Session) -> Result<Response, Rejection> {
    let offers = |name: HeaderName, requested: &str| {
        let values = request
            .headers()
            .get_all(name)
            .into_iter()
            .filter_map(|value| value.to_str().ok());
        values
            .flat_map(|value| value.split(','))
            .any(|offer| offer.trim().eq_ignore_ascii_case(requested))
    };
    if !offers(header::UPGRADE, SPDY) {
        return Err(bad_request(format!(
            "the request must upgrade to {SPDY} or WebSocket"
        )));
    }
    let Some(&protocol) = protocols.iter().find(|protocol| offers(PROTOCOL, protocol)) else {
        return Err(bad_request(format!(
            "{PROTOCOL} must offer one of {}",
            protocols.join(", ")
        )));
    };

    tokio::spawn(serve(request, session).inspect_err(|error| tracing::debug!(%error, "upgrade failed")));
    let headers = [
        (header::CONNECTION, "Upgrade"),
        (header::UPGRADE, SPDY),
        (PROTOCOL, protocol),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

async fn serve(request: Request, session: impl Session) -> io::Result<()> {
    let socket = TokioIo::new(hyper::upgrade::on(request).await.map_err(io::Error::other)?);
    let (mut sink, frames) = Framed::with_capacity(socket, Codec::new()?, CHUNK_BYTES).split();
    let write = |frames: Frames| async move { sink.send_all(&mut frames.map(Ok)).await };
    connection::run(frames, write, session).await;
    Ok(())
}

fn invalid_data(reason: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
